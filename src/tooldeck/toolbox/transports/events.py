"""Reads an event stream on its way to the SDK, which only logs an event that it cannot parse."""

from collections.abc import AsyncIterator, Callable

import httpx

from tooldeck.toolbox.transports import messages


class EventStream(httpx.AsyncByteStream):
    """A response's events, with each message in a form that the SDK takes.

    `on_end` is called if the stream ends or breaks before the reply to `request_id`, with the error if there was one.
    """

    def __init__(
        self,
        response: httpx.Response,
        request_id: int | None,
        on_end: Callable[["EventStream", httpx.RequestError | None], None],
    ) -> None:
        self._response, self.request_id, self._on_end = response, request_id, on_end
        self._is_waiting = request_id is not None
        self.last_event_id = ""  # from which the SDK will ask for the rest
        self.unread = b""  # the last event that held no message for this stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        event: list[bytes] = []
        try:
            async for line in _lines_in(self._response.aiter_bytes()):
                if line:
                    event.append(line)
                elif event:
                    yield self._rewritten(event)
                    event = []
        except httpx.RequestError as error:
            if self._is_waiting:
                self._on_end(self, error)
            raise
        if event:
            yield self._rewritten(event)
        if self._is_waiting:
            self._on_end(self, None)

    async def aclose(self) -> None:
        await self._response.aclose()

    def _rewritten(self, event: list[bytes]) -> bytes:
        if event[0].startswith(b"{"):  # plain JSON, under the wrong content type
            event = [b"data: " + line for line in event]
        fields = [(name, value.removeprefix(b" ")) for name, _, value in (line.partition(b":") for line in event)]
        named = dict(fields)
        self.last_event_id = named.get(b"id", b"").decode(errors="replace") or self.last_event_id
        data = b"\n".join(value for name, value in fields if name == b"data")
        if data and named.get(b"event", b"") in (b"", b"message"):
            event = [line for line, (name, _) in zip(event, fields, strict=True) if name != b"data"]
            event.append(b"data: " + self._message_in(data))
        return b"\n".join([*event, b"", b""])

    def _message_in(self, data: bytes) -> bytes:
        message, line = messages.read_for_sdk(data)
        if self.request_id is None or (message and "method" in message):
            return line
        if messages.is_reply(message, self.request_id):
            self._is_waiting = False
            return line
        self.unread = data  # the SDK would take another request's reply for this one's
        return b""


async def _lines_in(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield each line without its end, which may be CR, LF or both."""
    line, ended_in_cr = bytearray(), False
    async for chunk in chunks:
        pieces = (chunk.removeprefix(b"\n") if ended_in_cr else chunk).splitlines(keepends=True)
        ended_in_cr = chunk.endswith(b"\r")
        for piece in pieces:
            line += piece.rstrip(b"\r\n")
            if piece.endswith((b"\r", b"\n")):
                yield bytes(line).removeprefix(b"\xef\xbb\xbf")
                line.clear()
    if line:
        yield bytes(line)
