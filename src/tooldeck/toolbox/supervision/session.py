"""One connection to one server, from its start to its end. Everything here runs on our loop."""

import asyncio
import functools
import json
import logging
import math
import time
import uuid
import weakref
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

import anyio

from tooldeck import loop
from tooldeck.config.entry import ServerEntry
from tooldeck.errors import describe
from tooldeck.jsontypes import JsonObject
from tooldeck.secrets import mask
from tooldeck.toolbox import diagnosis, revisions
from tooldeck.toolbox.diagnosis import ErrorReply, HttpRefusal, NotDelivered, Rejected, ServerError
from tooldeck.toolbox.hiding import secrets_of
from tooldeck.toolbox.listener import Listener, OnProgress
from tooldeck.toolbox.supervision.calls import CallsInFlight
from tooldeck.toolbox.supervision.rounds import Rounds
from tooldeck.toolbox.transports import messages
from tooldeck.toolbox.transports.interface import Transport
from tooldeck.toolbox.transports.stdio import Stdio

if TYPE_CHECKING:
    from langchain_mcp_adapters.client import MultiServerMCPClient

    from tooldeck.toolbox.sdk.common import Peer
    from tooldeck.toolbox.supervision.requests import Requests

log = logging.getLogger("tooldeck.traffic")
_PING_SECONDS = 2
_LONGEST_RESUBSCRIBE = 30  # seconds
_CLOSED = "it was closed."


class Session:
    """One connection to a server, begun as soon as it is made. `client` is the user's own, if they gave one."""

    _requests: "Requests"

    def __init__(
        self, entry: ServerEntry, client: "MultiServerMCPClient | None", on_list_changed: Callable[[], None]
    ) -> None:
        self.entry, self._client, self._on_list_changed = entry, client, on_list_changed
        self.id = uuid.uuid4().hex[:12]
        self.lost: str | None = None  # why it ended
        self.http_status: int | None = None
        self.was_refused = False  # the server understood its greeting, and said no
        self.checkup: asyncio.Task[object] | None = None
        self._transport: Transport | None = None
        self._peer: Peer | None = None
        self._calls = CallsInFlight()
        self._last_reply_at, self._replied = time.monotonic(), asyncio.Event()
        # When each run may next call a tool that was refused with Retry-After.
        self._not_before: weakref.WeakKeyDictionary[object, dict[str, float]] = weakref.WeakKeyDictionary()
        self._chores: set[asyncio.Task[object]] = set()
        self._unfinished_tasks: list[JsonObject] = []
        self._scope = anyio.CancelScope()
        self._ended = asyncio.Event()
        self._greeting: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        # The SDK's contexts must be entered and left by one task, which no caller's cancellation may touch.
        self._owner = loop.detached(self._live())

    async def open(self) -> JsonObject:
        """Wait for the server's greeting, and return it. Raises ServerError."""
        either: list[asyncio.Future[Any]] = [self._greeting, self._owner]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._greeting.done():
            raise NotDelivered(self.lost)
        return self._greeting.result()

    def supports(self, capability: str) -> bool:
        """Return whether the server may have a capability.

        Hand-written servers often declare nothing, and have tools all the same.
        """
        return capability in (self._greeting.result().get("capabilities") or {"tools"})

    @property
    def is_modern(self) -> bool:
        """Whether it speaks revision 2026-07-28."""
        return self.entry.protocol == revisions.MODERN

    @property
    def is_stateless(self) -> bool:
        """Whether its server keeps no session, and so cannot send requests of its own."""
        return self._transport is not None and self._transport.is_stateless

    @property
    def remark(self) -> str:
        """A sentence about a fault that the session survives, or nothing."""
        return self._transport.remark if self._transport and self._greeting.done() else ""

    async def request(
        self, method: str, params: JsonObject, seconds: float, listener: Listener | None = None
    ) -> JsonObject:
        """Send a request and return its final result. Raises ServerError."""
        if listener:
            await self._prepare_for(listener, str(params.get("name")), seconds)
        if self.lost or not self._peer:
            raise NotDelivered(self.lost)
        if listener and not listener.delivery.send():
            raise Rejected("the call was withdrawn.")
        began = time.monotonic()
        try:
            result = await self._exchange(method, params, seconds, listener)
            if self.is_modern:
                rounds = self._rounds_for(listener, seconds - (time.monotonic() - began))
                return await rounds.finish(method, params, result)
        except TimeoutError:
            raise ServerError(self._silence(seconds, "toolTimeout")) from None
        except ErrorReply as error:
            raise ErrorReply(secrets_of(self.entry).hide(str(error)) + self._about_asking(str(error))) from None
        except ServerError as error:
            raise type(error)(secrets_of(self.entry).hide(str(error))) from None
        fix = self._about_asking(str(result.get("content"))) if result.get("isError") else ""
        if fix and isinstance(result["content"], list):
            return {**result, "content": [*result["content"], {"type": "text", "text": fix.strip()}]}
        return result

    def _about_asking(self, failure: str) -> str:
        return diagnosis.about_asking(failure) if self.is_stateless and not self.is_modern else ""

    def _rounds_for(self, listener: Listener | None, seconds: float) -> Rounds:
        def on_status(text: str) -> None:
            if listener and listener.notify:
                listener.notify("progress", mask(text)[:2000])

        send = functools.partial(self._exchange, listener=listener)
        answer = functools.partial(self._requests.answer, listener)
        return Rounds(send, answer, self._chore, on_status, seconds, self._unfinished_tasks)

    async def _exchange(
        self, method: str, params: JsonObject, seconds: float, listener: Listener | None = None
    ) -> JsonObject:
        """Send one message and return the reply's result. Raises ServerError, or TimeoutError."""
        if self.lost or not (self._peer and self._transport):
            raise NotDelivered(self.lost)
        request_id = self._peer.next_request_id
        self._trace("->", {"method": method, "params": params})
        try:
            async with self._calls.in_flight(request_id, seconds, listener):
                result = await self._peer.request(method, params, _progress_for(listener))
        except asyncio.CancelledError:
            self._chore(self._cancel(request_id))
            raise
        except HttpRefusal as refusal:
            if listener and refusal.seconds_to_wait:
                waits = self._not_before.setdefault(listener.owner, {})
                waits[str(params.get("name"))] = time.monotonic() + refusal.seconds_to_wait
            # A gateway's 5xx does not say whether the server behind it ran the call.
            failure = Rejected if refusal.status < 500 else ServerError
            raise failure(diagnosis.explain_refusal(self.entry, refusal)) from None
        except (TimeoutError, ConnectionError, Rejected) as error:
            if isinstance(error, ConnectionError):
                self.lose("it closed the connection.")
            if isinstance(error, BrokenPipeError) or (self.lost and self._transport.never_ran(request_id)):
                raise NotDelivered(self.lost) from None
            if self.lost:
                raise ServerError(self.lost) from None
            if isinstance(error, Rejected):
                raise
            if method != self._ping:
                self._chore(self._cancel(request_id))
                self.doubt()  # a tool that blocks its server's only thread can be ended only with the server
            raise
        result = messages.unfolded(result)
        self._trace("<-", result)
        return result

    async def close(self, patience: float | None = None) -> None:
        """End the session, and wait until its process has ended. The server has `patience` seconds to let go."""
        self.lose(_CLOSED)
        if self.lost == _CLOSED and self._greeting.done():
            self._scope.deadline = asyncio.get_running_loop().time() + (patience or _PING_SECONDS)
        await asyncio.wait([self._owner])

    def lose(self, cause: str | Exception) -> None:
        """End the session, in the one way that it ends: every waiting call fails at once, and the owner cleans up."""
        if self.lost:
            return
        self.lost = diagnosis.explain(self.entry, cause)
        if self._transport and cause != _CLOSED:
            self.lost = self._transport.with_evidence(self.lost)
        self.http_status = diagnosis.http_status(cause)
        self.was_refused = not self._greeting.done() and diagnosis.is_refusal(cause)
        log.debug("%s ended: %s", self.entry.name, self.lost)
        self._calls.fail_all()
        self._ended.set()
        self._replied.set()  # a checkup has nothing more to wait for
        self._scope.deadline = asyncio.get_running_loop().time() + (_PING_SECONDS if self._greeting.done() else 0)

    def doubt(self) -> None:
        """Find out whether the server still answers."""
        if self.checkup is None or self.checkup.done():
            self.checkup = self._chore(self._check())

    def refuse(self, request_id: int, cause: Exception) -> None:
        """Fail one request, and no other."""
        if not self._peer:  # it can only be the greeting
            self.lose(cause)
        if self.lost:
            return
        failure = cause if isinstance(cause, HttpRefusal | ServerError) else Rejected(describe(cause))
        self._calls.fail(request_id, failure)
        if isinstance(failure, HttpRefusal) and failure.status >= 500:  # the call may be running behind a gateway
            self._replied.set()
        elif isinstance(failure, HttpRefusal | Rejected):  # after a broken connection, too, it may be running
            self._on_reply(request_id)

    async def _prepare_for(self, listener: Listener, tool: str, seconds: float) -> None:
        wait = self._not_before.get(listener.owner, {}).get(tool, 0) - time.monotonic()
        if wait > seconds:
            raise Rejected(f"it asked for no such call for another {wait:.0f} s, so this one was not sent.")
        if wait > 0:
            await asyncio.sleep(wait)
        if self._calls.is_spoiled:
            self.lose("it was restarted, since it never finished a call that was given up.")
        if listener.on_session and not self.lost:
            listener.on_session(self.id)

    def _on_reply(self, request_id: int) -> None:
        self._calls.answered(request_id)
        self._last_reply_at = time.monotonic()
        self._replied.set()

    async def _live(self) -> None:
        try:
            revisions.check(self.entry)
            self._transport = await _transport_for(self.entry)
            await self._transport.start(self)
            with self._scope:
                await self._converse(self._transport)
        except Exception as error:
            self.lose(error)
        finally:
            for chore in self._chores:
                chore.cancel()
            if self._transport:
                await self._transport.stop(gently=self._greeting.done() and self.lost == _CLOSED)

    async def _converse(self, transport: Transport) -> None:
        # The SDK takes half a second to import, which a run with no call to make is spared.
        await loop.aload("tooldeck.toolbox.sdk")
        await loop.aload("tooldeck.toolbox.supervision.requests")
        from tooldeck.toolbox.sdk.common import SessionSetup
        from tooldeck.toolbox.supervision.requests import Requests

        self._requests = Requests(self.entry, self._calls, self._client, self._on_list_changed)
        setup = SessionSetup(self._client, self._requests.session_options(), self._chore, self._on_reply)
        seconds = self.entry.startup_timeout
        alarm = asyncio.get_running_loop().call_later(seconds, self.lose, self._silence(seconds, "startupTimeout"))
        try:
            async with transport.connect(setup) as peer:
                method = revisions.DISCOVER if self.is_modern else "initialize"
                self._trace("->", {"method": method, "transport": self.entry.transport})
                greeting = await peer.greet(self.entry.protocol)
                alarm.cancel()
                self._peer = peer
                if self.is_modern:
                    await self._subscribe(greeting.get("capabilities") or {})
                self._greeting.set_result(greeting)
                await self._ended.wait()
                if self.lost == _CLOSED:  # a remote server would go on with its tasks
                    cancels = [peer.request("tasks/cancel", named, None) for named in self._unfinished_tasks]
                    await asyncio.gather(*cancels, return_exceptions=True)
        finally:
            alarm.cancel()

    async def _subscribe(self, capabilities: JsonObject) -> None:
        """Ask to hear of changed lists, and wait briefly for the server to agree, so that no change is missed."""
        lists = [
            name for name in ("tools", "prompts", "resources") if (capabilities.get(name) or {}).get("listChanged")
        ]
        if lists:
            listening = self._chore(self._listen({f"{name}ListChanged": True for name in lists}))
            agreed = self._chore(self._requests.subscribed.wait())
            await asyncio.wait([listening, agreed], timeout=_PING_SECONDS, return_when=asyncio.FIRST_COMPLETED)

    async def _listen(self, wanted: JsonObject) -> None:
        """Hold a subscription open, and open it again whenever it ends, unless the server refuses it outright."""
        pause = 0.5
        while not self.lost:
            try:
                await self._exchange("subscriptions/listen", {"notifications": wanted}, math.inf)
            except Rejected:
                if not self._requests.subscribed.is_set():
                    return
            except ServerError as error:
                log.debug("%s stopped telling of changes: %s", self.entry.name, error)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_RESUBSCRIBE)
            self._on_list_changed()  # as one may have, in between

    @property
    def _ping(self) -> str:
        return revisions.DISCOVER if self.is_modern else "ping"

    def _silence(self, seconds: float, setting: str) -> str:
        cause = f'it did not answer within {seconds:g} s. If it needs longer, raise its "{setting}".'
        return f"{cause} {self.remark}".strip()

    async def _check(self) -> None:
        """Ping the server.

        A ping waits in a busy server's queue, so any reply will do, and the job in hand is given a call's time.
        """
        seconds = max(0, self._last_reply_at + self.entry.tool_timeout - time.monotonic()) + _PING_SECONDS
        self._replied.clear()
        self._chore(self.request(self._ping, {}, seconds))
        with anyio.move_on_after(seconds):
            await self._replied.wait()
        if not self._replied.is_set():
            self.lose("it stopped responding.")

    async def _cancel(self, request_id: int) -> None:
        assert self._peer
        with anyio.move_on_after(_PING_SECONDS):
            await self._peer.cancel(request_id)
        if self.is_modern and self.is_stateless:  # its stream is closed, so nothing more can come of it
            self._calls.answered(request_id)

    def _chore(self, work: Coroutine[object, object, object]) -> asyncio.Task[object]:
        task = loop.detached(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        task.add_done_callback(loop.ignore_failure)  # it fails only if the session has
        return task

    def _trace(self, arrow: str, message: object) -> None:
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s %s %s", self.entry.name, arrow, mask(json.dumps(message, ensure_ascii=False))[:2000])


async def _transport_for(entry: ServerEntry) -> Transport:
    if entry.transport == "stdio":
        return Stdio(entry)
    if entry.server:
        await loop.aload("tooldeck.toolbox.transports.in_process")
        from tooldeck.toolbox.transports.in_process import InProcess

        return InProcess(entry.server)
    await loop.aload("tooldeck.toolbox.transports.http")
    from tooldeck.toolbox.transports.http import Http

    return Http(entry)


def _progress_for(listener: Listener | None) -> OnProgress | None:
    if listener is None or not (listener.notify or listener.on_progress):
        return None

    async def report(progress: float, total: float | None, message: str | None) -> None:
        if listener.notify:
            listener.notify("progress", mask(message or ""), progress / total if total else None)
        if listener.on_progress:
            await listener.on_progress(progress, total, message)

    return report
