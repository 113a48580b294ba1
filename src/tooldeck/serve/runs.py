"""Ties a run to its request: counted, sent whole or as it goes, and cancelled if the client leaves."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Awaitable, Callable

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from tooldeck import loop
from tooldeck.agent.result import Event, Result, error_code_for
from tooldeck.codes import coded
from tooldeck.jsontypes import JsonObject
from tooldeck.serve.errors import refusal_for
from tooldeck.serve.questions import Asked
from tooldeck.serve.refusal import Refusal

HEARTBEAT_SECONDS = 15.0  # proxies drop a connection that is silent for long

Emit = Callable[[Event | Asked], None]
Work = Callable[[Emit | None], Awaitable[Result]]

STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "x-accel-buffering": "no",
}


class Runs:
    """The runs that are going on, up to a limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._running: set[asyncio.Future[Result]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Work, emit: Emit | None) -> asyncio.Future[Result]:
        """Start a run. Raises Refusal at the limit."""
        if len(self) >= self._limit:
            raise Refusal(429, f"The server is at its limit of {self._limit} runs at once (--max-runs). Try again.")
        run = asyncio.ensure_future(work(emit))
        self._running.add(run)
        run.add_done_callback(self._running.discard)
        return run

    async def wait(self) -> None:
        """Until none is going on."""
        while self._running:
            await asyncio.wait(self._running)

    def going(self) -> list[asyncio.Future[Result]]:
        """Return the runs that are going on now."""
        return list(self._running)

    def cancel(self) -> None:
        """Stop them all."""
        for run in self._running:
            run.cancel()


class Format:
    """How a run is written out. This is tooldeck's own; a subclass speaks another protocol."""

    def check(self, result: Result) -> None:
        """Raise Refusal for a Result that is an HTTP error."""
        if result.error_code == "thread_busy":
            raise Refusal(409, coded("thread_busy", str(result.error)))

    def whole(self, result: Result) -> JsonObject:
        """The body of a response that is not streamed."""
        return result.to_dict()

    def piece(self, event: Event | Asked) -> str:
        """An event in a stream, or nothing to leave it out."""
        return sse(event.to_dict())

    def last(self, result: Result) -> str:
        """The end of a stream."""
        return sse({"type": "result", "result": self.whole(result)})

    def failure(self, refusal: Refusal) -> str:
        """Return the end of a stream that fails after its status has been sent."""
        return self.last(Result(status="error", error=str(refusal), error_code=error_code_for(refusal.status)))


class RunResponse(Response):
    """Does the run while it is being sent."""

    def __init__(self, runs: Runs, work: Work, form: Format, *, stream: bool) -> None:
        super().__init__()
        self._runs, self._work, self._form, self._stream = runs, work, form, stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._stream:
            await self._send_stream(receive, send)
        else:
            result = await self._run(receive, None, while_waiting=lambda: None)
            await json_response(self._form.whole(result))(scope, receive, send)

    async def _send_stream(self, receive: Receive, send: Send) -> None:
        """The status waits for the first piece, so that a run which cannot start is refused like any request."""
        begun, ending = False, ""
        try:
            async with contextlib.aclosing(loop.relay(functools.partial(self._write_pieces, receive))) as pieces:
                async for text in pieces:
                    if not begun:
                        begun = True
                        await send(
                            {"type": "http.response.start", "status": 200, "headers": Headers(STREAM_HEADERS).raw}
                        )
                    await send(_body(text, more=True))
        except Exception as error:
            if not begun:
                raise
            ending = self._form.failure(refusal_for(error))
        await send(_body(ending, more=False))

    async def _write_pieces(self, receive: Receive, write: Callable[[str], None]) -> None:
        def emit(event: Event | Asked) -> None:
            text = self._form.piece(event)
            if text:
                write(text)

        result = await self._run(receive, emit, while_waiting=lambda: write(": waiting\n\n"))
        write(self._form.last(result))

    async def _run(self, receive: Receive, emit: Emit | None, while_waiting: Callable[[], None]) -> Result:
        run = self._runs.start(self._work, emit)
        left = asyncio.ensure_future(receive())  # the body has been read, so only a disconnect can come
        left.add_done_callback(lambda _: run.cancel())
        try:
            while not run.done():
                await asyncio.wait([run], timeout=HEARTBEAT_SECONDS)
                if not run.done():
                    while_waiting()
        finally:
            left.cancel()
        if run.cancelled():  # otherwise the client has left, and nobody reads this
            raise Refusal(503, "The server is shutting down, so the run was stopped.")
        self._form.check(run.result())
        return run.result()


def _body(text: str, *, more: bool) -> Message:
    return {"type": "http.response.body", "body": text.encode(errors="replace"), "more_body": more}


def sse(data: object) -> str:
    """One server-sent event."""
    # Some clients also end a line at these.
    text = _json(data).replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")
    return f"data: {text}\n\n"


def json_response(data: object, status: int = 200) -> Response:
    """JSON that any client can parse, whatever a model wrote."""
    return Response(_json(data).encode(errors="replace"), status, media_type="application/json")


def _json(data: object) -> str:
    try:
        return json.dumps(data, ensure_ascii=False, allow_nan=False)
    except ValueError:  # a model may write NaN in a call's arguments, which no browser would parse
        return _json(json.loads(json.dumps(data), parse_constant=str))
