"""Gathers a run's evidence from its messages, each of them once."""

import json

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolCall, ToolMessage

from tooldeck.agent import builtins
from tooldeck.agent.fixed_arguments import words_in_fixed
from tooldeck.agent.guard.evidence import Evidence, Source, data_in
from tooldeck.agent.run import Run
from tooldeck.text import shortened
from tooldeck.threads.messages import files_of, is_answer, is_task, long_texts, note, words_of

_LONGEST_ARGUMENTS = 120
_READ_RESULT = builtins.Builtins.read_result.__name__
_SUMMARY = Source("the summary of earlier turns", "summary")
_EARLIER_ANSWER = Source("an earlier answer", "answer")


class EvidenceReader:
    """Keeps one run's Evidence up to date."""

    def __init__(self) -> None:
        self._evidence = Evidence()
        self._calls: dict[str | None, ToolCall] = {}
        self._read: set[object] = set()

    def catch_up(self, run: Run) -> Evidence:
        """Read the messages that are new, and return the evidence. Blocks for as long as those take."""
        transcript = run.transcript
        if not self._read:
            self._evidence.add_own_words(run.settings.prompt)
            self._evidence.add_own_words(words_in_fixed(run.view.entries.values(), run.settings.arguments))
        if transcript.summary and _SUMMARY not in self._read:  # it may repeat what tools returned
            self._read.add(_SUMMARY)
            self._evidence.add_prose(transcript.summary["text"], _SUMMARY)
        for message in transcript.messages:
            if message.id not in self._read and not note(message).running:
                self._read.add(message.id)
                self._take(run, message)
        return self._evidence

    def _take(self, run: Run, message: BaseMessage) -> None:
        if isinstance(message, AIMessage):
            self._calls |= {call["id"]: call for call in message.tool_calls}
            if is_given_answer(message):
                self._evidence.add_prose(str(message.text), _EARLIER_ANSWER)
        elif isinstance(message, SystemMessage):
            self._evidence.add_own_words(str(message.text))
        elif isinstance(message, ToolMessage):
            self._take_result(run, message)
        elif is_task(message):
            words = words_of(message)
            self._evidence.add_own_words(words)
            if files_of(message):
                names = ", ".join(file["name"] for file in files_of(message))
                source = Source(f"the attached {names}", "files", names)
                self._evidence.add_prose("\n".join([message.text[len(words) :], *_wholes(run, message)]), source)

    def _take_result(self, run: Run, result: ToolMessage) -> None:
        noted, evidence = note(result), self._evidence
        if noted.edited is not None:
            evidence.add_own_words(json.dumps(noted.edited, ensure_ascii=False))
        own_tool = noted.tool if noted.server == builtins.SERVER else None
        if noted.state not in ("done", "failed") or own_tool == builtins.FIND_TOOLS:
            return
        call = self._calls.get(result.tool_call_id)
        name, arguments = (call["name"], call["args"]) if call else (result.name or "a tool", {})
        detail = shortened(json.dumps(arguments, ensure_ascii=False, default=str), _LONGEST_ARGUMENTS)
        source = Source(f"the result of {name}", "result", name, detail, result.tool_call_id)
        text = next(iter(_wholes(run, result)), str(result.text))
        entry = run.view.entries.get(noted.server)
        is_trusted = (entry and not entry.is_guarded) or own_tool == builtins.READ_SKILL
        if is_trusted and not evidence.suspects_in(arguments, only_urls=False):  # which it might repeat
            evidence.add_own_words(text)
            return
        is_fragment = noted.ran or own_tool == _READ_RESULT  # the model chose it, so any value could pass for a field
        has_images = isinstance(result.artifact, dict) and result.artifact.get("attachments")
        if has_images or not isinstance(result.content, str) or is_fragment:
            evidence.add_prose(text, source)
        if not is_fragment:
            evidence.add_result([data_in(text), noted.fields], source, arguments)


def is_given_answer(message: BaseMessage) -> bool:
    """Return whether it is an answer that came with the history, without the results that it may repeat."""
    return is_answer(message) and note(message).model is None and note(message).ran_by is None


def _wholes(run: Run, message: BaseMessage) -> list[str]:
    kept, user = run.resources.long_results, run.settings.user
    return list(filter(None, (whole or kept.whole(user, key) for key, whole in long_texts(message).items())))
