"""Takes one program from reply to reply. Its sandbox stays live between steps, or else its journal is replayed."""

import contextlib
import json
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import asdict

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.tool import tool_call

from tooldeck import loop
from tooldeck.agent.failures import Stopped
from tooldeck.agent.meters import OutOfTime
from tooldeck.agent.middleware.limits import out_of_time
from tooldeck.agent.programs import journal
from tooldeck.agent.run import Run
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs import values
from tooldeck.programs.functions import Functions
from tooldeck.programs.program import Program
from tooldeck.programs.sandbox import Ending, Execution, Reply, Request
from tooldeck.text import digest_of
from tooldeck.threads.messages import note, results_after, with_note

AskAll = Callable[[Sequence[Request]], Awaitable[list[Reply]]]


class Playing:
    """A program within a run. Its methods raise Stopped at a limit, and if a replay diverges."""

    def __init__(self, run: Run, program: Program, functions: Functions) -> None:
        self.program = program
        self.reply_id: str | None = None  # of the round that it waits at
        self._run = run
        self._execution = Execution(run.agent.sandbox, program, functions)
        self._round = 0
        self._unsure: list[Request] = []  # those whose outcome is unknown

    async def begin(self, rounds: Sequence[BaseMessage]) -> None:
        """Start it, and take it through the rounds that it has had."""
        execution = self._execution
        replies = [position for position, message in enumerate(rounds) if journal.is_round(message)]
        execution.is_replaying = bool(replies)
        await self._in_time(execution.start(check=not (self.program.has_template or replies)))
        for position in replies:
            noted = note(rounds[position])
            for answers in json.loads(noted.get("answers", "[]")):
                self._check(answers["digest"])
                await self._in_time(execution.go_on([Reply(**answer) for answer in answers["replies"]]))
            self._check(noted["digest"] if noted["round"] == self._round else None)
            execution.is_replaying = position != replies[-1]
            await self.take(results_after(rounds, position))

    async def take(self, results: dict[str, ToolMessage]) -> None:
        """Give it the results of the round that it waits at."""
        replies = []
        for index, request in enumerate(self._execution.requests):
            result = results.get(self._call_id(index))
            if result is None or note(result).get("outcome_unknown"):
                self._unsure.append(request)
            replies.append(await _reply_from(result))
        self._round += 1
        await self._in_time(self._execution.go_on(replies))

    async def next(self, ask_all: AskAll) -> AIMessage | Ending:
        """Its next round, once the model has answered whatever it asks first."""
        execution, answers = self._execution, []
        while execution.requests and execution.requests[0].tool is None:
            replies = await ask_all(execution.requests)
            answers.append({"digest": _digest(execution.requests), "replies": [asdict(reply) for reply in replies]})
            await self._in_time(execution.go_on(replies))
        again = next((request for request in execution.requests if request in self._unsure), None)
        if again:
            execution.stop("failed", f'It was about to repeat a call of "{again.tool}" whose outcome is unknown.')
        if execution.ending:
            return execution.ending
        calls = [
            tool_call(id=self._call_id(index), name=str(request.tool), args=request.arguments)
            for index, request in enumerate(execution.requests)
        ]
        facts: JsonObject = {
            "program": self.program.id,
            "round": self._round,
            "digest": _digest(execution.requests),  # a person or a middleware may edit the calls themselves
            "model": "program",  # so that any model is sent these calls under ids that it accepts
        }
        if answers:
            facts |= {"answers": json.dumps(answers, ensure_ascii=False), "spent": self._run.spent}
        if self.program.has_template:
            facts["ran_by"] = "program"
            if self._round == 0:
                facts["begins"] = self.program.to_dict()
        self.reply_id = uuid.uuid4().hex
        return with_note(AIMessage("", id=self.reply_id, tool_calls=calls), **facts)

    def close(self) -> None:
        """From any thread."""
        self._execution.close()

    def _call_id(self, index: int) -> str:
        return f"program_{self.program.id}_{self._round}_{index}"

    def _check(self, digest: str | None) -> None:
        if digest != _digest(self._execution.requests):
            ending = self._execution.ending
            raise diverged(f"It did not make its earlier calls again. {ending.why if ending else ''}")

    async def _in_time(self, step: Coroutine[object, object, None]) -> None:
        try:
            with contextlib.closing(step):  # there may be no time left to start it
                async with self._run.clock.limited():
                    await step
        except OutOfTime:
            raise out_of_time(self._run) from None


def diverged(why: str) -> Stopped:
    """The error for a program that cannot be brought back to where it was."""
    advice = "No call was repeated. Check what tool_calls shows it has done, and start the rest as a new task."
    return Stopped(f"The program was stopped, since its replay diverged. {why.strip()} {advice}", "diverged")


async def _reply_from(result: ToolMessage | None) -> Reply:
    if result is None:
        return Reply(error="The call has no result, so its outcome is unknown.")
    if result.status == "error":
        return Reply(error=str(result.text))
    text = note(result).get("value", str(result.text))
    return Reply(_parsed(text) if len(text) < values.QUICK_TO_PARSE else await loop.in_thread(_parsed, text))


def _parsed(text: str) -> Json:
    return values.as_json(values.of_text(text), otherwise=str)


def _digest(requests: Sequence[Request]) -> str:
    return digest_of([[request.tool, request.arguments] for request in requests])[:16]
