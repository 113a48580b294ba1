"""Stored conversations. The routes are sync, since the store blocks."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from tooldeck.agent import history
from tooldeck.agent.records import Turn, turns_in
from tooldeck.agent.result import PendingCall, ToolCall
from tooldeck.jsontypes import JsonObject
from tooldeck.serve.bodies import ERRORS
from tooldeck.serve.runs import json_response
from tooldeck.serve.service import Shared
from tooldeck.threads.store import Thread
from tooldeck.threads.transcript import to_messages

router = APIRouter(tags=["Threads"], responses=ERRORS)


class ThreadSummary(BaseModel):
    id: str
    title: str
    status: Literal["ok", "error", "paused", "limit", "unfinished"]
    updated: float = Field(description="Seconds since 1970.")


class Message(BaseModel):
    role: Literal["user", "assistant", "tool"]
    content: str = ""
    call_id: str | None = None
    call: ToolCall | None = None
    finished: bool = Field(True, description="False for a call that waits, is running or was interrupted.")


class WholeThread(ThreadSummary):
    pending: list[PendingCall]
    messages: list[Message]
    turns: list[Turn] = Field(description="How each turn ended: one for each message of the user's, in their order.")


@router.get("/threads", response_model=list[ThreadSummary])
def list_threads(service: Shared, limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> Response:
    """The most recently used first."""
    return json_response([_summary(thread) for thread in service.store.recent(limit)])


@router.get("/threads/{thread_id:path}", response_model=WholeThread)
def read_thread(thread_id: str, service: Shared) -> Response:
    """A thread's messages and tool calls, how each turn ended, and the calls that wait for approval."""
    thread, rows = service.store.load(thread_id)
    messages = to_messages(thread_id, rows)
    shown = [item.to_dict() for item in history.as_shown(messages)]
    turns = [turn.to_dict() for turn in turns_in(thread, messages)]
    return json_response(
        {**_summary(thread), "pending": thread.pause.get("pending", []), "messages": shown, "turns": turns}
    )


@router.delete("/threads/{thread_id:path}", status_code=204)
def delete_thread(thread_id: str, service: Shared) -> None:
    service.store.delete(thread_id)


def _summary(thread: Thread) -> JsonObject:
    return {name: getattr(thread, name) for name in ThreadSummary.model_fields}
