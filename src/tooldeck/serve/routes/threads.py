"""Stored conversations, and whose they are."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel, Field

from tooldeck import loop
from tooldeck.agent.result import PendingCall, ToolCall
from tooldeck.agent.turn import Turn, turns_in
from tooldeck.agent.turn_items import CallItem
from tooldeck.jsontypes import JsonObject
from tooldeck.serve import snapshots
from tooldeck.serve.bodies import ERRORS, Renaming
from tooldeck.serve.detached.feed import UNNUMBERED
from tooldeck.serve.runs import json_response
from tooldeck.serve.service import Shared
from tooldeck.serve.snapshots import ThreadSnapshot
from tooldeck.threads.messages import is_task
from tooldeck.threads.notes import Thread

router = APIRouter(tags=["Threads"], responses=ERRORS)


class ThreadSummary(BaseModel):
    id: str
    title: str
    status: Literal["ok", "error", "paused", "limit", "unfinished"]
    updated: float = Field(description="Seconds since 1970.")
    running: bool = Field(description="Whether a turn is going on in it, in any process.")


class ListedThread(ThreadSummary):
    asking: bool = Field(description="Whether a detached run of this replica waits in it for the answer to a question.")


class Message(BaseModel):
    role: Literal["user", "assistant", "tool"]
    content: str = ""
    call_id: str | None = None
    call: ToolCall | None = None
    finished: bool = Field(True, description="False for a call that waits, is running or was interrupted.")


class Going(BaseModel):
    id: str
    started: float
    after: int = Field(description="`turns` hold its events up to this one, so follow it from there.")


class WhoAmI(BaseModel):
    user: str | None


class ThreadDetails(ThreadSummary):
    pending: list[PendingCall]
    messages: list[Message]
    turns: list[Turn] = Field(description="One for each message of the user's, in their order.")
    first: int = Field(description="How many earlier turns are left out.")
    run: Going | None = Field(description="The detached run that is going on in it.")


def _thread_named(
    thread_id: str,
    by_query: Annotated[
        str, Query(alias="id", description='With an empty path, the id. Clients drop "." and ".." from a path.')
    ] = "",
) -> str:
    return thread_id or by_query


NamedThread = Annotated[str, Depends(_thread_named)]


@router.get("/whoami")
async def whoami(service: Shared) -> WhoAmI:
    """The user whose threads and runs this request would reach."""
    return WhoAmI(user=service.requester.user)


@router.get("/threads", response_model=list[ListedThread])
def list_threads(
    service: Shared,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    q: Annotated[str, Query(description="Only those with each of these words in their title or id, in any case.")] = "",
) -> Response:
    """The most recently used first."""
    threads = service.store.recent(limit, q.strip())
    running, asking = service.store.running_among(threads), service.detached.threads_asking(service.store)
    return json_response([{**_summary(it, is_running=it.id in running), "asking": it.id in asking} for it in threads])


@router.get("/threads/{thread_id:path}", response_model=ThreadDetails)
async def read_thread(
    thread_id: NamedThread,
    service: Shared,
    first: Annotated[int, Query(description="The first turn to give: from 0, or back from the end if below 0.")] = 0,
) -> Response:
    """A thread's messages, the record of each turn, and the calls that wait for approval."""
    seen = await loop.in_thread(snapshots.of_thread, service.store, thread_id)
    whole = await loop.in_thread(_whole, seen, first)
    if seen.run:
        latest = service.detached.latest_of(service.store, seen.run.id)
        whole["run"] = {"id": seen.run.id, "started": seen.run.started, "after": latest[0] if latest else UNNUMBERED}
        if latest and whole["turns"]:
            whole["turns"][-1] = latest[1]
    return await loop.in_thread(json_response, whole)


@router.patch("/threads/{thread_id:path}", status_code=204)
def rename_thread(thread_id: NamedThread, body: Renaming, service: Shared) -> None:
    service.store.rename(thread_id, body.title)


@router.delete("/threads/{thread_id:path}", status_code=204)
def delete_thread(thread_id: NamedThread, service: Shared) -> None:
    service.store.delete(thread_id)


def _whole(seen: ThreadSnapshot, first: int) -> JsonObject:
    starts = [position for position, message in enumerate(seen.messages) if is_task(message)]
    left_out = len(starts[:first])
    messages = seen.messages[[*starts, len(seen.messages)][left_out] :] if left_out else seen.messages
    turns = turns_in(seen.thread, messages, is_running=seen.is_running)
    return {
        **_summary(seen.thread, is_running=seen.is_running),
        "pending": list(seen.thread.pending),
        "messages": [_message(*line) for turn in turns for line in turn.lines()],
        "turns": [turn.to_dict() for turn in turns],
        "first": left_out,
        "run": None,
    }


def _message(role: str, said: str | CallItem) -> JsonObject:
    if isinstance(said, str):
        return {"role": role, "content": said}
    return {"role": role, "call_id": said.call_id, "call": said.call.to_dict(), "finished": said.is_finished}


def _summary(thread: Thread, *, is_running: bool) -> JsonObject:
    return {**{name: getattr(thread, name) for name in ("id", "title", "status", "updated")}, "running": is_running}
