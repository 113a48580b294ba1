"""What servers have asked the user, from the event that shows it to the request that answers it."""

import asyncio
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass

from jsonschema.exceptions import best_match

from tooldeck import loop
from tooldeck.agent.result import Result
from tooldeck.jsontypes import JsonObject
from tooldeck.serve.refusal import Refusal
from tooldeck.toolbox.listener import Question
from tooldeck.validation import Schema, bad_value

PATIENCE_SECONDS = 600.0
NOT_OPEN = "That question is not open: it was answered, or its run has ended."

Answer = JsonObject | None
_Key = tuple[str | None, str]  # the user who was asked, and the question's id


@dataclass(frozen=True)
class Asked:
    """A question, with the id to answer it by."""

    id: str
    question: Question

    def to_dict(self) -> JsonObject:
        """Return the question as an event of the stream."""
        return {"type": "question", "question": {"id": self.id, **asdict(self.question)}}


class Questions:
    """The servers' questions that wait for an answer."""

    def __init__(self) -> None:
        self._open: dict[_Key, tuple[Question, asyncio.Future[Answer]]] = {}
        self.is_closed = False

    async def ask(
        self, user: str | None, emit: Callable[[Asked], None], run: asyncio.Future[Result], question: Question
    ) -> Answer:
        """Declines if the run ends first, or nobody answers in time."""
        if self.is_closed:
            return None
        asked, answer = Asked(uuid.uuid4().hex, question), asyncio.get_running_loop().create_future()
        self._open[user, asked.id] = question, answer
        emit(asked)
        try:
            await asyncio.wait([answer, run], timeout=PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            return answer.result() if answer.done() else None
        finally:
            self._open.pop((user, asked.id), None)

    async def answer(self, user: str | None, question_id: str, answer: Answer) -> None:
        """An answer that does not fit leaves the question open."""
        key = (user, question_id)
        if answer is not None:
            question, _ = self._find(key)
            answer = await loop.in_thread(completed, answer, question.schema)
        _, waiting = self._find(key)  # it may have closed during the check
        del self._open[key]
        waiting.set_result(answer)

    def close(self) -> None:
        """Decline them all, since no answer can reach a server that has stopped listening."""
        self.is_closed = True
        for _, waiting in self._open.values():
            waiting.set_result(None)
        self._open.clear()

    def _find(self, key: _Key) -> tuple[Question, asyncio.Future[Answer]]:
        if key not in self._open:
            raise Refusal(404, NOT_OPEN)
        return self._open[key]


def completed(answer: JsonObject, schema: JsonObject) -> JsonObject:
    """Return the answer with the schema's defaults. Raises Refusal if it does not fit. Checking that may be slow."""
    fields = schema.get("properties", {})
    answer = {name: field["default"] for name, field in fields.items() if "default" in field} | answer
    problem = best_match(Schema(schema).problems(answer))
    if problem:
        raise Refusal(
            400, bad_value(problem, f"The answer does not fit at {problem.json_path}: {problem.message[:200]}.")
        )
    return answer
