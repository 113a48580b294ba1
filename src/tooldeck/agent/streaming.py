"""Turns the model's stream into Events: thoughts apart from the answer, and text taken back if it proves to be neither.

What may be the start of a tag or of a call written as text is held until that is known, and so is a reply's first
moment, since a gateway may deliver a whole reply in one burst. Once a reply has been judged, the tokens since the last
tool call, less those retracted, are its text.
"""

import asyncio
import re
from collections.abc import Callable, Sequence

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage

from tooldeck.agent.partial_reply import PartialReply
from tooldeck.agent.result import Event, Result
from tooldeck.agent.run import Run
from tooldeck.models import written_calls
from tooldeck.threads import thoughts
from tooldeck.threads.messages import answer_in

_FIRST_MOMENT = 0.15  # seconds
_SUSPECT = (*written_calls.MARKERS, *thoughts.LONE_CLOSERS)
_SUSPECT_START = re.compile(r"[<\[◁]")
_OPENING = re.compile(r"(`{1,3}\w*\s*)?\[?\s*")
_CALL_STARTS = tuple(f'{{"{key}"' for key in (*written_calls.NAME_KEYS, "type", "id", "tool_call", "tool_calls"))
_REJECTIONS = ("empty_reply", "broken_reply", "malformed_reply", "endless_reply", "filtered", "max_tokens")


class TokenStream:
    """The token Events of one run. Use it on the run's loop, and `close` it."""

    def __init__(self, run: Run, partial: PartialReply, emit: Callable[[Event], None]) -> None:
        self._run, self._partial, self._send = run, partial, emit
        partial.settled = {message.id for message in run.transcript.messages}
        self._reply: _Reply | None = None
        self._shown: list[str] = []
        self._waiting: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    def hear(self, message: BaseMessage) -> None:
        """Take in a chunk from the model, or a reply that it gave whole. Neither has been judged."""
        if not isinstance(message, AIMessage) or message.id in self._partial.settled:
            return
        if self._reply and self._reply.is_streamed and not isinstance(message, AIMessageChunk):
            return  # the same again, under another id
        if self._reply is None or self._reply.is_followed_by(message):
            self._show_exactly("")
            self._partial.thoughts = []  # those of a try that is being made again
            self._reply = _Reply(message.id, starts_thinking=self._run.settings.model.thinks_unopened)
        if isinstance(message, AIMessageChunk):
            thought, text = self._reply.add(message)
        else:
            thought, text = thoughts.beside_text(message) or thoughts.split(message.text)[0], ""
        if self._reply.was_mistaken:
            self._show_exactly("")
            self._reply.was_mistaken = False
        if thought:
            self._emit(Event(type="reasoning", text=thought))
        if text and not self._run.settings.output:
            self._show_soon(text)

    def settle(self, messages: Sequence[BaseMessage]) -> None:
        """Take in the conversation after a step of the graph, whose latest reply has been judged."""
        reply = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
        if reply is None or reply.id in self._partial.settled:
            return
        if self._reply and self._reply.is_streamed:
            self._run.settings.model.thinks_unopened = self._reply.had_lone_closer
        self._reply = None
        self._show_exactly(answer_in(reply) if reply.tool_calls or not self._run.settings.output else "")
        self._partial.settle(reply)
        if reply.tool_calls:
            self._shown = []

    def finish(self, result: Result) -> None:
        """Make the tokens match the Result. What was said before a provider failed or time ran out stays."""
        if result.error_code in _REJECTIONS or (result.ok and not self._run.settings.output):
            self._show_exactly(result.answer)
        else:
            self._show_waiting()

    def close(self) -> None:
        """Emit no more, and leave the run what was said of a reply that never ended."""
        self._partial.text += self._waiting
        self._stop_timer()

    def _emit(self, event: Event) -> None:
        self._partial.take(event)
        self._send(event)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _show_soon(self, text: str) -> None:
        self._waiting.append(text)
        if self._shown:
            self._show_waiting()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_FIRST_MOMENT, self._show_waiting)

    def _show_waiting(self) -> None:
        for text in self._waiting:
            self._emit(Event(type="token", text=text))
        self._shown += self._waiting
        self._waiting = []

    def _show_exactly(self, text: str) -> None:
        self._stop_timer()
        self._timer = None
        if text.startswith("".join([*self._shown, *self._waiting])):
            self._show_waiting()
        shown = "".join(self._shown)
        if not text.startswith(shown):
            self._emit(Event(type="retract", text=shown))
            shown, self._shown = "", []
        self._waiting = [text[len(shown) :]] if text != shown else []
        self._show_waiting()


class _Reply:
    """Sorts one reply's text as it comes."""

    def __init__(self, message_id: str | None, *, starts_thinking: bool) -> None:
        self.id = message_id
        self.is_streamed = self.has_ended = self.had_lone_closer = False
        self.was_mistaken = False  # what it gave as the answer has turned out to be thoughts
        self._closers: Sequence[str] = thoughts.LONE_CLOSERS if starts_thinking else ()  # it is in a thought
        self._is_guessing = starts_thinking
        self._held = ""
        self._answer: list[str] = []
        self._is_stopped = False  # the rest may be a call, so it waits for the verdict

    def is_followed_by(self, message: AIMessage) -> bool:
        """Whether that begins another try, or a fallback's reply."""
        has_words = message.text or thoughts.beside_text(message)
        return bool(has_words) and (self.has_ended or message.id != self.id)

    def add(self, chunk: AIMessageChunk) -> tuple[str, str]:
        """The thoughts and the answer's text that can now be shown."""
        self.is_streamed, self.has_ended = True, chunk.chunk_position == "last"
        thought = thoughts.beside_text(chunk)
        if self._is_stopped:
            return thought, ""
        self._held += chunk.text
        while True:
            if self._closers:
                thought += self._take_thought()
                if self._closers:
                    return thought, ""
            elif not self._opens_a_thought():
                closer = self._lone_closer()
                if closer is None:
                    return thought, self._take_answer()
                thought += closer.string[: closer.start()]
                self._held, self._answer = closer.string[closer.end() :], []
                self.was_mistaken = self.had_lone_closer = True

    def _take_thought(self) -> str:
        if self._is_guessing and self._opens_a_thought():
            self._is_guessing = False
        for closer in self._closers:
            thought, found, rest = self._held.partition(closer)
            if found:
                self.had_lone_closer = self.had_lone_closer or self._is_guessing
                self._held, self._closers, self._is_guessing = rest, (), False
                return thought
        return self._take_before([*self._closers, *thoughts.CLOSER_OF] if self._is_guessing else self._closers)

    def _opens_a_thought(self) -> bool:
        start = self._held.lstrip()
        opener = next((opener for opener in thoughts.CLOSER_OF if start.startswith(opener)), None)
        if self._answer or opener is None:
            return False
        self._held, self._closers = start.removeprefix(opener), (thoughts.CLOSER_OF[opener],)
        return True

    def _lone_closer(self) -> re.Match[str] | None:
        """What follows one helps to tell it from a mention, so that is waited for."""
        if self.had_lone_closer or (self._held.endswith(thoughts.LONE_CLOSERS) and not self.has_ended):
            return None
        is_near = any(closer in self._held for closer in thoughts.LONE_CLOSERS)
        return thoughts.lone_closer_in("".join(self._answer) + self._held) if is_near else None

    def _take_answer(self) -> str:
        if not self._answer:
            self._held = self._held.lstrip()
            start = "".join(self._held[:100].split())
            opening = _OPENING.match(start)
            body = start[opening.end() :] if opening else start
            self._is_stopped = body.startswith(_CALL_STARTS) or start.startswith("<|")
            self._is_stopped = self._is_stopped and not _may_become(start, list(thoughts.CLOSER_OF))
            if self._is_stopped or _may_become(body, _CALL_STARTS) or _may_become(start, list(thoughts.CLOSER_OF)):
                return ""
        text = self._take_before(_SUSPECT)
        self._is_stopped = self._held.startswith(written_calls.MARKERS)
        shown = text.rstrip()  # as the answer will be, if nothing follows
        self._held = text[len(shown) :] + self._held
        if shown:
            self._answer.append(shown)
        return shown

    def _take_before(self, tags: Sequence[str]) -> str:
        """Up to where one of them, or a call's markup, may be beginning."""
        starts = (found.start() for found in _SUSPECT_START.finditer(self._held))
        end = next((start for start in starts if self._is_suspect(self._held[start : start + 40], tags)), None)
        text, self._held = self._held[:end], "" if end is None else self._held[end:]
        return text

    def _is_suspect(self, rest: str, tags: Sequence[str]) -> bool:
        return _may_become(rest, tags) or (not self._closers and rest.startswith(written_calls.MARKERS))


def _may_become(text: str, starts: Sequence[str]) -> bool:
    return any(start.startswith(text) for start in starts)
