"""Takes one program from reply to reply. Its sandbox stays live between steps, or else its journal is replayed."""

import contextlib
import json
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.tool import tool_call

from tooldeck import loop
from tooldeck.agent.approvals import remark_on
from tooldeck.agent.failures import Stopped
from tooldeck.agent.programs import journal, paused
from tooldeck.agent.run import Run
from tooldeck.codes import coded
from tooldeck.jsontypes import Json
from tooldeck.programs import values
from tooldeck.programs.functions import Functions
from tooldeck.programs.program import Program
from tooldeck.programs.sandbox import Ending, Interpreter, Reply, Request
from tooldeck.text import digest_of
from tooldeck.threads.messages import note, results_after, with_note
from tooldeck.threads.notes import Note

AskAll = Callable[[Sequence[Request]], Awaitable[list[Reply]]]


class Execution:
    """A program within a run. Its methods raise Stopped at a limit, and if a replay diverges."""

    def __init__(self, run: Run, program: Program, functions: Functions) -> None:
        self.program = program
        self.reply_id: str | None = None  # of the round that it waits at
        self._run = run
        self._interpreter = Interpreter(run.resources.sandbox, program, functions)
        self._round = 0
        self._unsure: list[Request] = []  # those whose outcome is unknown

    def take_over(self, kept: paused.Paused) -> None:
        """Go on in the sandbox of an earlier run, instead of beginning."""
        self._interpreter, self._round, self._unsure = kept.interpreter, kept.round, kept.unsure

    async def begin(self, rounds: Sequence[BaseMessage]) -> None:
        """Start it, and take it through the rounds that it has had."""
        interpreter = self._interpreter
        replies = [position for position, message in enumerate(rounds) if journal.is_round(message)]
        interpreter.is_replaying = bool(replies)
        await self._in_time(interpreter.start(check=not (self.program.has_template or replies)))
        for position in replies:
            noted = note(rounds[position])
            for answers in json.loads(noted.answers or "[]"):
                self._check(answers["digest"])
                await self._in_time(interpreter.go_on([Reply(**answer) for answer in answers["replies"]]))
            self._check(noted.digest if noted.round == self._round else None)
            interpreter.is_replaying = position != replies[-1]
            # Up to format 2, a program went on after an edit.
            await self.take(results_after(rounds, position), stops_at_edit=position == replies[-1])

    async def take(self, results: dict[str, ToolMessage], *, stops_at_edit: bool = True) -> None:
        """Give it the results of the round that it waits at.

        An edited call ends it, since it would go on as if its own arguments had been used.
        """
        self.reply_id, replies = None, []
        for index, request in enumerate(self._interpreter.requests):
            result = results.get(self._call_id(index))
            edited = note(result).edited if result and stops_at_edit else None
            if edited is not None:
                why = f'Its call of "{request.tool}" was edited. {remark_on(edited)}'
                self._interpreter.stop("handed_over", coded("program_call_edited", why))
                return
            if result is None or note(result).state == "unknown":
                self._unsure.append(request)
            replies.append(await reply_from(result))
        self._round += 1
        await self._in_time(self._interpreter.go_on(replies))

    async def next(self, ask_all: AskAll) -> AIMessage | Ending:
        """Return its next round or its ending, once the model has answered whatever it asks first."""
        interpreter, answers = self._interpreter, []
        while interpreter.requests and interpreter.requests[0].tool is None:
            replies = await ask_all(interpreter.requests)
            given = [{"value": reply.value, "error": reply.error} for reply in replies]
            answers.append({"digest": _digest(interpreter.requests), "replies": given})
            await self._in_time(interpreter.go_on(replies))
        again = next((request for request in interpreter.requests if request in self._unsure), None)
        if again:
            interpreter.stop("failed", f'It was about to repeat a call of "{again.tool}" whose outcome is unknown.')
        if interpreter.ending:
            return interpreter.ending
        calls = [
            tool_call(id=self._call_id(index), name=str(request.tool), args=request.arguments)
            for index, request in enumerate(interpreter.requests)
        ]
        is_template = self.program.has_template
        facts = Note(
            program=self.program.id,
            round=self._round,
            digest=_digest(interpreter.requests),  # a person or a middleware may edit the calls themselves
            model="program",  # so that any model is sent these calls under ids that it accepts
            answers=json.dumps(answers, ensure_ascii=False) if answers else None,
            ran_by="program" if is_template else None,
            begins=self.program.to_dict() if is_template and self._round == 0 else None,
        )
        self.reply_id = uuid.uuid4().hex
        return with_note(AIMessage("", id=self.reply_id, tool_calls=calls), facts)

    def close(self) -> None:
        """Give its sandbox back, or keep it for a resume if it waits at a round. Any thread may call it."""
        if self.reply_id is None:
            self._interpreter.close()
            return
        waiting = paused.Paused(self._interpreter, self._round, self._unsure, self._run.work)
        paused.keep(self._run.resources, self._run.settings.user, self.reply_id, waiting)

    def _call_id(self, index: int) -> str:
        return f"program_{self.program.id}_{self._round}_{index}"

    def _check(self, digest: str | None) -> None:
        if digest != _digest(self._interpreter.requests):
            ending = self._interpreter.ending
            raise diverged(f"It did not make its earlier calls again. {ending.why if ending else ''}")

    async def _in_time(self, step: Coroutine[object, object, None]) -> None:
        with contextlib.closing(step):  # there may be no time left to start it
            async with self._run.budget.in_time():
                await step


class Running:
    """Holds the program that stands in for a run's model, while there is one."""

    def __init__(self) -> None:
        self.execution: Execution | None = None

    def clear(self) -> None:
        """Close that program. Any thread may call it."""
        execution, self.execution = self.execution, None
        if execution:
            execution.close()


def diverged(why: str) -> Stopped:
    """The error for a program that cannot be brought back to where it was."""
    advice = "No call was repeated. Check what tool_calls shows it has done, and start the rest as a new task."
    return Stopped(f"The program was stopped, since its replay diverged. {why.strip()} {advice}", "diverged")


async def reply_from(result: ToolMessage | None) -> Reply:
    """Return what a program gets of a result."""
    if result is None:
        return Reply(error="The call has no result, so its outcome is unknown.")
    if result.status == "error":
        return Reply(error=str(result.text))
    noted = note(result)
    text = noted.value or str(result.text)
    value = await loop.in_thread_if(len(text) >= values.QUICK_TO_PARSE, _parsed, text)
    return Reply(value, texts=None if noted.texts is None else noted.texts or [str(result.text)])


def _parsed(text: str) -> Json:
    return values.as_json(values.of_text(text), otherwise=str)


def _digest(requests: Sequence[Request]) -> str:
    return digest_of([[request.tool, request.arguments] for request in requests])[:16]
