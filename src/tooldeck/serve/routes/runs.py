"""Runs that outlive their requests: started, followed and stopped by the id that their client gave them."""

import functools
from typing import Annotated

from fastapi import APIRouter, Header, Path, Query, Response
from fastapi.responses import StreamingResponse

from tooldeck import loop
from tooldeck.agent.handle import RunHandle
from tooldeck.agent.result import Result
from tooldeck.serve import bodies, snapshots
from tooldeck.serve.detached.feed import UNNUMBERED
from tooldeck.serve.orders import starter_for
from tooldeck.serve.routes import tasks
from tooldeck.serve.runs import STREAM_HEADERS, json_response
from tooldeck.serve.service import Service, Shared
from tooldeck.threads.store import new_id
from tooldeck.toolbox.listener import Elicit

router = APIRouter(tags=["Detached runs"], responses=bodies.ERRORS)

RunId = Annotated[str, Path(pattern=bodies.RUN_ID)]


@router.post("/runs", status_code=202, response_model=bodies.RunState)
async def start_run(body: bodies.NewRun, service: Shared) -> Response:
    """Start a run that goes on when its client leaves. The same id again starts nothing, and gives that run."""
    service = service.saying(body.order.user, body.order.credentials)
    seen = await service.detached.start(service.store, body.id, functools.partial(_begin, body.order, service))
    return json_response(seen.to_dict(), 202)


@router.get("/runs/{run_id}", response_model=bodies.RunState)
async def read_run(run_id: RunId, service: Shared) -> Response:
    """The run, with its `result` once it has ended."""
    return json_response((await service.detached.look(service.store, run_id)).to_dict())


@router.get("/runs/{run_id}/events", response_class=Response, responses={200: tasks.EVENTS})
async def follow_run(
    run_id: RunId,
    service: Shared,
    after: Annotated[int, Query(ge=UNNUMBERED, description="The id of the last event that you have.")] = 0,
    last_event_id: Annotated[int | None, Header(ge=UNNUMBERED, description="In place of `after`.")] = None,
) -> Response:
    """The run's events from any point. Leaving does not stop it."""
    run = await loop.in_thread(snapshots.find_run, service.store, run_id)
    texts = service.detached.follow(service.store, run, after if last_event_id is None else last_event_id)
    return StreamingResponse((text.encode(errors="replace") async for text in texts), headers=STREAM_HEADERS)


@router.post("/runs/{run_id}/stop", response_model=bodies.RunState)
async def stop_run(run_id: RunId, service: Shared) -> Response:
    """What it has done and said is kept. One that has ended stays as it is."""
    return json_response((await service.detached.stop(service.store, run_id)).to_dict())


async def _begin(order: bodies.Order, service: Service, handle: RunHandle, ask: Elicit) -> Result:
    start = await starter_for(order.model_copy(update={"thread_id": order.thread_id or new_id()}), service)
    return await start(handle.emit, ask if order.questions else None, handle)
