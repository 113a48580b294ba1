"""What a tool step keeps in a parent graph's checkpointer, so that a graph which is resumed again repeats nothing.

LangGraph stores a task's writes only when it ends, and keeps a bare `Command(resume=...)` for whichever interrupt comes
next. Left alone, a graph that was killed during an approved call would send it again, or approve a call never shown.
"""

import uuid
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite
from langgraph.config import get_config
from langgraph.types import interrupt
from pydantic import AfterValidator

from tooldeck import loop
from tooldeck.agent import langgraph_internals as internals
from tooldeck.agent.approvals import call_in_interrupt, list_in
from tooldeck.agent.langgraph_internals import INTERRUPT, NULL_TASK_ID, RESUME, Place
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.threads.notes import Claim, SentCall, SubgraphRun

_SENT, _TAKEN_BACK, _RETRIED = "tooldeck_sent", "tooldeck_taken_back", "tooldeck_retried"


class Checkpoints:
    """The checkpoints of the step that is running. With no checkpointer there are none, and nothing is kept."""

    def __init__(self, *, is_blocking: bool) -> None:
        self._config, self._is_blocking = get_config(), is_blocking  # a checkpointer may be sync only, or async only
        self._saver = internals.checkpointer_in(self._config)
        self._places = internals.places_in(self._config)
        self._task_id = internals.task_id_in(self._config)
        self._attempt = 0

    @property
    def are_kept(self) -> bool:
        """Whether there is a checkpointer."""
        return self._saver is not None

    @property
    def is_in_subgraph(self) -> bool:
        """Whether they are kept, and there is a subgraph between the outermost graph and the agent's."""
        return self.are_kept and len(self.nodes) > 1

    @property
    def path(self) -> list[str]:
        """The tasks that lead to the agent's graph, each followed by the number of the subgraph that it started."""
        return internals.path_in(self._config)[:-2]

    @property
    def nodes(self) -> list[str]:
        """The names of the nodes that lead from the outermost graph to the agent's."""
        return internals.nodes_in(self._config)[:-1]

    @property
    def latest(self) -> str:
        """The id of the checkpoint that this step began from."""
        return self._places[-1][1]

    async def messages_at(self, checkpoint_id: str) -> list[BaseMessage]:
        """Return the messages of our own graph's state at a checkpoint, or none if that is not stored."""
        stored = await self._get((self._places[-1][0], checkpoint_id))
        return list(stored.checkpoint["channel_values"].get("messages", ())) if stored else []

    @property
    def are_its_own(self) -> bool:
        """Whether the agent's graph has a checkpointer and no parent, as under `langgraph dev`."""
        return self.are_kept and len(self._places) == 1

    async def sent_call(self) -> SentCall | None:
        """Return the note of this step's call, if any process has sent it."""
        written = {task: value for task, _, value in await self._read(self._places[-1]) or ()}
        while self._key(_TAKEN_BACK) in written:
            self._attempt += 1
        claim = written.get(self._key(_SENT))
        return claim["call"] if claim else None

    async def finished_calls(self) -> dict[str, ToolMessage]:
        """Return this step's results that are stored, by call id. A graph that resumes does not run those again."""
        values = [value for _, _, value in await self._read(self._places[-1]) or ()]
        results = [result for value in values for result in (value if isinstance(value, list) else [value])]
        return {result.tool_call_id: result for result in results if isinstance(result, ToolMessage)}

    async def claim(self, call: SentCall) -> SentCall | None:
        """Note that the call is being sent. If another process did so first, return its note, which is the one kept."""
        own: Claim = {"token": uuid.uuid4().hex, "call": call}
        await self._write(self._places[-1], self._key(_SENT), _SENT, own)
        written = await self._read(self._places[-1]) or ()
        claims: list[Claim] = [value for task, _, value in written if task == self._key(_SENT)]
        return next((claim["call"] for claim in claims if claim["token"] != own["token"]), None)

    async def keep_subgraph_run(self, record: SubgraphRun) -> None:
        """Keep a record with the outermost graph's checkpoint, which all attempts of the subgraphs have in common."""
        await self._write(self._places[0], str(uuid.uuid4()), _RETRIED, record)

    async def subgraph_runs(self) -> list[SubgraphRun]:
        """Return all that `keep_subgraph_run` has kept there."""
        return [value for _, channel, value in await self._read(self._places[0]) or () if channel == _RETRIED]

    async def take_back(self) -> None:
        """Undo `claim`, so that the call may be sent after all."""
        await self._write(self._places[-1], self._key(_TAKEN_BACK), _TAKEN_BACK, True)

    async def shown(self, call_id: str) -> dict[str, JsonObject]:
        """Return the calls that the graph paused at, by id. If this is not among them, forget a bare decision."""
        for place in self._places:
            written = await self._read(place)
            if written is None:
                continue
            asked = [shown.value for _, channel, interrupts in written if channel == INTERRUPT for shown in interrupts]
            calls = {value["id"]: value for value in asked if call_in_interrupt(value)}
            if call_id not in calls and any(write[:2] == (NULL_TASK_ID, RESUME) for write in written):
                await self._write(place, NULL_TASK_ID, RESUME, None)  # or `invoke(None)` would use it again
            return calls
        return {}

    async def last_shown(self, call_id: str) -> JsonObject | None:
        """Return the `definition` and `fixed` that a call was shown with, from its interrupt or its kept answer."""
        answers = internals.resume_values_in(self._config)
        kept = next((answer for answer in answers if isinstance(answer, dict) and "definition" in answer), None)
        return (await self.shown(call_id)).get(call_id, kept)

    async def ask(self, review: JsonObject, ids_in_reply: Sequence[str], check: Callable[[object], object]) -> object:
        """Interrupt the graph for a decision. One that names no interrupt counts only for a call that was shown.

        Of a list with one for each call that was shown, it gets its own. `check` may block, and raise ValueError.
        """
        config, answers = self._config, internals.resume_values_in(self._config)
        shown = await self.shown(review["id"])
        if (await self.last_shown(review["id"]) or {}).get("definition") not in (None, review["definition"]):
            answers.clear()  # they were given about a tool that has changed since
            await self._write(self._places[-1], self._task_id, RESUME, [])
            await self._write(self._places[0], NULL_TASK_ID, RESUME, None)
            shown.pop(review["id"], None)
        waiting = [call_id for call_id in ids_in_reply if call_id in shown]
        if review["id"] not in waiting:
            config = internals.without_bare_resume(config)
        elif answers and len(list_in(answers[0])) == len(waiting):
            answers[0] = list_in(answers[0])[waiting.index(review["id"])]

        def checked(answer: object) -> object:
            check(answer)
            return answer

        def wait() -> object:
            var_child_runnable_config.set(config)
            schema: Any = Annotated[Any, AfterValidator(checked)]
            return interrupt(review, response_schema=schema)

        return await loop.in_thread(wait)

    async def keep(self, decision: object) -> None:
        """Store a decision for `ask` to give at the next resume. LangGraph keeps one only beside a new interrupt."""
        await self._write(self._places[-1], self._task_id, RESUME, [decision])

    def _key(self, channel: str) -> str:
        """Return the id of a task that does not exist, so that LangGraph takes no notice of its writes."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self._task_id} {channel} {self._attempt}"))

    async def _get(self, place: Place) -> CheckpointTuple | None:
        if self._saver is None:
            return None
        if self._is_blocking:
            return await loop.in_thread(self._saver.get_tuple, self._config_of(place))
        return await self._saver.aget_tuple(self._config_of(place))

    async def _read(self, place: Place) -> Sequence[PendingWrite] | None:
        stored = await self._get(place)
        if stored is None:
            return None
        return [(str(task), channel, value) for task, channel, value in stored.pending_writes or ()]

    async def _write(self, place: Place, task: str, channel: str, value: Json) -> None:
        if self._saver is not None and self._is_blocking:
            await loop.in_thread(self._saver.put_writes, self._config_of(place), [(channel, value)], task)
        elif self._saver is not None:
            await self._saver.aput_writes(self._config_of(place), [(channel, value)], task)

    def _config_of(self, place: Place) -> RunnableConfig:
        return {"configurable": {**self._config["configurable"], "checkpoint_ns": place[0], "checkpoint_id": place[1]}}
