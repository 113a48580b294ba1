"""What a tool step keeps in a parent graph's checkpointer, so that a graph which is resumed again repeats nothing.

LangGraph stores a task's writes only when it ends, and keeps a bare `Command(resume=...)` for whichever interrupt comes
next. Left alone, a graph that was killed during an approved call would send it again, or approve a call never shown.
"""

import dataclasses
import uuid
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config, var_child_runnable_config
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINT_MAP,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_TASK_ID,
    INTERRUPT,
    NULL_TASK_ID,
    RESUME,
)
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, PendingWrite
from langgraph.config import get_config
from langgraph.types import interrupt
from pydantic import AfterValidator

from tooldeck import loop
from tooldeck.agent.decisions import list_in
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.threads.store import SentCall

_SENT, _TAKEN_BACK = "tooldeck_sent", "tooldeck_taken_back"

Place = tuple[str, str]  # a checkpoint's namespace and id


def has_checkpointer(config: RunnableConfig) -> bool:
    """Whether a graph that is given this config inherits one."""
    return isinstance(config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER), BaseCheckpointSaver)


class Checkpoints:
    """Those of the step that is running. With no checkpointer there are none, and nothing is kept."""

    def __init__(self, *, is_blocking: bool) -> None:
        self._config, self._is_blocking = get_config(), is_blocking  # a checkpointer may be sync only, or async only
        self._known = self._config["configurable"]
        self._saver: BaseCheckpointSaver[int] = self._known[CONFIG_KEY_CHECKPOINTER]
        self._is_kept = has_checkpointer(self._config)
        self._places: list[Place] = list(self._known[CONFIG_KEY_CHECKPOINT_MAP].items())  # the outermost first
        self._attempt = 0

    @property
    def latest(self) -> str:
        """The id of the one that this step began from."""
        return self._places[-1][1]

    async def messages_at(self, checkpoint_id: str) -> list[BaseMessage]:
        """Those of our own graph's state then. There are none if that checkpoint is not stored."""
        stored = await self._get((self._places[-1][0], checkpoint_id))
        return list(stored.checkpoint["channel_values"].get("messages", ())) if stored else []

    @property
    def are_its_own(self) -> bool:
        """Whether the agent's graph has a checkpointer and no parent, as under `langgraph dev`."""
        return self._is_kept and len(self._places) == 1

    async def sent_call(self) -> SentCall | None:
        """This step's call, if any process has sent it."""
        written = {task: value for task, _, value in await self._read(self._places[-1]) or ()}
        while self._key(_TAKEN_BACK) in written:
            self._attempt += 1
        claim = written.get(self._key(_SENT))
        return claim["call"] if claim else None

    async def finished_calls(self) -> set[str]:
        """The ids of this step's calls whose results are stored. A graph that resumes does not run those again."""
        values = [value for _, _, value in await self._read(self._places[-1]) or ()]
        results = [result for value in values for result in (value if isinstance(value, list) else [value])]
        return {result.tool_call_id for result in results if isinstance(result, ToolMessage)}

    async def claim(self, call: SentCall) -> SentCall | None:
        """Note that it is being sent. If another process did so first, its note: a checkpointer keeps that write."""
        token = uuid.uuid4().hex
        await self._write(self._places[-1], self._key(_SENT), _SENT, {"token": token, "call": call})
        claims = [value for task, _, value in await self._read(self._places[-1]) or () if task == self._key(_SENT)]
        return next((claim["call"] for claim in claims if claim["token"] != token), None)

    async def take_back(self) -> None:
        """For a call that never left, or whose tool interrupted the graph and so expects to be called again."""
        await self._write(self._places[-1], self._key(_TAKEN_BACK), _TAKEN_BACK, True)

    async def shown(self, call_id: str) -> dict[str, JsonObject]:
        """The calls that the graph paused at, by id. If this is not one of them, a bare decision is forgotten."""
        for place in self._places:
            written = await self._read(place)
            if written is None:
                continue
            asked = [shown.value for _, channel, interrupts in written if channel == INTERRUPT for shown in interrupts]
            calls = {
                value["id"]: value for value in asked if isinstance(value, dict) and "server" in value and "id" in value
            }
            if call_id not in calls and any(write[:2] == (NULL_TASK_ID, RESUME) for write in written):
                await self._write(place, NULL_TASK_ID, RESUME, None)  # or `invoke(None)` would use it again
            return calls
        return {}

    async def ask(self, review: JsonObject, ids_in_reply: Sequence[str], check: Callable[[object], object]) -> object:
        """LangGraph's `interrupt`, but a decision that names no interrupt counts only for a call that was shown.

        Of a list with one for each call that was shown, it gets its own. `check` may block, and raise ValueError.
        """
        scratchpad = self._known[CONFIG_KEY_SCRATCHPAD]
        shown = await self.shown(review["id"])
        waiting = [call_id for call_id in ids_in_reply if call_id in shown]
        if review["id"] not in waiting:
            scratchpad = dataclasses.replace(scratchpad, get_null_resume=lambda consume: None)
        elif scratchpad.resume and len(list_in(scratchpad.resume[0])) == len(waiting):
            scratchpad.resume[0] = list_in(scratchpad.resume[0])[waiting.index(review["id"])]

        def checked(answer: object) -> object:
            check(answer)
            return answer

        def wait() -> object:
            var_child_runnable_config.set(patch_config(self._config, configurable={CONFIG_KEY_SCRATCHPAD: scratchpad}))
            schema: Any = Annotated[Any, AfterValidator(checked)]
            return interrupt(review, response_schema=schema)

        return await loop.in_thread(wait)

    async def keep(self, decision: object) -> None:
        """For `ask` to give again when the graph is next resumed. LangGraph keeps one only beside a new interrupt."""
        await self._write(self._places[-1], self._known[CONFIG_KEY_TASK_ID], RESUME, [decision])

    def _key(self, channel: str) -> str:
        """The id of a task that does not exist, so that LangGraph takes no notice of its writes."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self._known[CONFIG_KEY_TASK_ID]} {channel} {self._attempt}"))

    async def _get(self, place: Place) -> CheckpointTuple | None:
        if not self._is_kept:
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
        if self._is_kept and self._is_blocking:
            await loop.in_thread(self._saver.put_writes, self._config_of(place), [(channel, value)], task)
        elif self._is_kept:
            await self._saver.aput_writes(self._config_of(place), [(channel, value)], task)

    def _config_of(self, place: Place) -> RunnableConfig:
        return {"configurable": {**self._known, "checkpoint_ns": place[0], "checkpoint_id": place[1]}}
