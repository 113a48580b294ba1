"""Supervises one server: starts it when needed, and again after it dies. Runs on our loop."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from tooldeck import loop
from tooldeck.config.entry import ServerEntry, TransportName
from tooldeck.errors import describe
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox.allowance import Allowance
from tooldeck.toolbox.diagnosis import NotDelivered, Rejected, ServerError
from tooldeck.toolbox.hiding import secrets_among, secrets_of, with_secrets
from tooldeck.toolbox.listener import Listener
from tooldeck.toolbox.policy import approval_for
from tooldeck.toolbox.supervision.catalogue import Catalogue, CatalogueCache, Hang, has_name
from tooldeck.toolbox.supervision.negotiation import Negotiation
from tooldeck.toolbox.supervision.session import Session

if TYPE_CHECKING:
    from langchain_mcp_adapters.client import MultiServerMCPClient

State = Literal["ready", "idle", "starting", "failed", "skipped", "disabled"]

Admit = Callable[["Server"], contextlib.AbstractAsyncContextManager[object]]
CheckCatalogue = Callable[[Catalogue], None]  # raises NotDelivered to keep a request from being sent

CLOSED = "its Toolbox is closed."
RESOURCE_LISTS = (("resources/list", "resources"), ("resources/templates/list", "resourceTemplates"))
_MAX_PAGES = 200
_LONGEST_BACKOFF = 30
_LONGEST_RELISTING = 5  # seconds that runs wait for a changed list; then they go on with the old one
_LONGEST_WAIT = 2  # a call waits out a short backoff, and fails at once during a long one


@dataclass(frozen=True)
class ServerStatus:
    """How a server is now."""

    name: str
    transport: TransportName
    state: State
    tools: int = 0
    seconds: float | None = None  # its last start took this long
    problem: str | None = None


class Server:
    """Supervises one server. It starts inside `admit`, which bounds how many start, or are open, at once."""

    def __init__(self, entry: ServerEntry, client: "MultiServerMCPClient | None", admit: Admit) -> None:
        self.entry, self._client, self._admit = entry, client, admit
        self.catalogue: Catalogue | None = None
        self.problem = entry.problem
        self._cache = CatalogueCache(entry)
        self._session: Session | None = None
        self._listing: asyncio.Task[None] | None = None  # work that may change the catalogue
        self._starting: asyncio.Task[None] | None = None
        self._relisting: asyncio.Task[None] | None = None
        self._is_stale = False  # it has said that a list changed
        self._relistings = Allowance(burst=5, per_second=0.5)
        self._seconds: float | None = None
        self._failures, self._retry_at = 0, 0.0
        self._callers = 0
        self._closed = False

    @property
    def is_connected(self) -> bool:
        """Whether it has a session that has not ended."""
        return self._session is not None and not self._session.lost

    @property
    def is_busy(self) -> bool:
        """Whether anyone is using its session, or waiting for one."""
        tasks = (self._listing, self._starting, self._relisting)
        return self._callers > 0 or any(task and not task.done() for task in tasks)

    @property
    def is_settled(self) -> bool:
        """Whether `settle` has nothing to do. Any thread may ask."""
        has_listed = self._listing is not None and self._listing.done()
        return not self.entry.is_usable or (has_listed and not self._retry_is_due() and not self._relisting_is_due())

    @property
    def is_up_to_date(self) -> bool:
        """Whether its catalogue is the one that its running session gives. Any thread may ask."""
        is_listing = self._listing is not None and not self._listing.done()
        return self.is_connected and not (self._is_starting() or is_listing or self._is_stale)

    def launch(self, *, lazy: bool) -> None:
        """Begin to find out what it offers: from the cache if `lazy` allows, else by starting it."""
        if self.entry.is_usable and self._listing is None and not self._closed:
            self._listing = loop.detached(self._recall_or_start(lazy=lazy and not self.entry.required))

    async def settle(self) -> None:
        """Wait until its catalogue is known, or it is known to be down."""
        if self._retry_is_due():
            self._start()  # not waited for: a server that hangs must not delay every run
        if self._listing:
            await asyncio.wait([self._listing])
        if self._relisting_is_due() and self._relistings.take():
            self._start_relisting()
        if self._listing:
            await asyncio.wait([self._listing])

    async def refresh(self) -> None:
        """Start it if it is not running, and read its lists again if they have changed. A failure sets `problem`."""
        with contextlib.suppress(NotDelivered), self._in_use():
            await self._connected()
            await self._catch_up()

    async def finish_starting(self) -> None:
        """Wait for its start, even one that hung before, because a run needs it."""
        if self._starting and self.catalogue is None:
            await asyncio.wait([self._starting])

    async def verify(self) -> None:
        """Start it if its catalogue came from the cache, and so may be stale."""
        if self.catalogue is not None and self._session is None:
            await asyncio.wait([self._start()])
        elif not self._failures:
            await self.finish_starting()

    async def check(self) -> None:
        """Ask for its lists again, or else start it, whatever its backoff. One that is at work is left to it."""
        if not self.entry.is_usable or self._callers:
            return
        self.launch(lazy=False)
        if self._session and self.catalogue and self.is_connected and not self._is_starting():
            with contextlib.suppress(ServerError), self._in_use():
                await self._read_catalogue(self._session, self.catalogue, is_new=False)
                return
        if not self._callers:
            self._retry_at = 0
            await asyncio.wait([self._start()])

    async def request(
        self, method: str, params: JsonObject, listener: Listener | None = None, check: CheckCatalogue | None = None
    ) -> JsonObject:
        """Send a request and return its result. `check` first sees what the server offers now. Raises ServerError."""
        with self._in_use():
            session = await self._checked(check)
            with contextlib.suppress(NotDelivered):
                return await session.request(method, params, self.entry.tool_timeout, listener)
            return await (await self._checked(check)).request(method, params, self.entry.tool_timeout, listener)

    async def request_with(
        self, headers: Mapping[str, str], method: str, params: JsonObject, listener: Listener | None
    ) -> JsonObject:
        """Send a request in a session of its own, since other headers may mean another person."""
        if self._closed:
            raise NotDelivered(CLOSED)
        entry = self._session.entry if self._session and not self.problem else self.entry
        entry = with_secrets(entry, secrets_among(headers))
        merged = {name.lower(): value for name, value in [*entry.headers.items(), *headers.items()]}
        session = Session(replace(entry, headers=merged), self._client, lambda: None)
        try:
            await session.open()
            once = listener and replace(listener, on_session=None)  # it never had state to lose
            return await session.request(method, params, entry.tool_timeout, once)
        finally:
            await session.close()

    async def list_all(self, method: str, key: str) -> list[JsonObject]:
        """Return every page of a list. Raises ServerError."""
        with self._in_use():
            return await self._list(await self._connected(), method, key)

    async def disconnect(self, patience: float | None = None) -> None:
        """End its session and keep its catalogue. The next call starts another."""
        if self._session:
            await self._session.close(patience)

    async def close(self) -> None:
        """Close it for good."""
        self._closed = True
        for task in filter(None, (self._starting, self._listing, self._relisting)):
            task.cancel()
        await self.disconnect()

    def status(self) -> ServerStatus:
        """Return how it is now. Any thread may ask."""
        entry, session = self.entry, self._session
        tools = sum(approval_for(entry, tool) != "never" for tool in self.catalogue.tools) if self.catalogue else 0
        transport = session.entry.transport if session and not self.problem else entry.transport
        state, problem = self._state()
        return ServerStatus(entry.name, transport, state, tools, self._seconds, problem)

    def _state(self) -> tuple[State, str | None]:
        if not self.entry.enabled:
            return "disabled", None
        if self.entry.problem:
            return "skipped", self.problem
        is_recalling = self.catalogue is None and self._listing is not None and not self._listing.done()
        if self._is_starting() or is_recalling:
            return "starting", self.problem
        if self.problem:
            return "failed", self.problem
        if self._session is None or self._closed:
            return "idle", None
        if self._session.lost:
            return "failed", self._session.lost
        return "ready", self._session.remark or None

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        self._callers += 1
        try:
            yield
        finally:
            self._callers -= 1

    def _is_starting(self) -> bool:
        return self._starting is not None and not self._starting.done()

    def _retry_is_due(self) -> bool:
        """Return whether to try a failed server again.

        No model calls a server that it was told is down, so it is tried again as runs go by.
        """
        return self._failures > 0 and not self._is_starting() and time.monotonic() > self._retry_at + _LONGEST_WAIT

    def _relisting_is_due(self) -> bool:
        """Return whether a run should read its lists again.

        Lists are read again only when they are wanted, so any number of notices costs one listing.
        """
        return self._can_relist() and not self._relistings.is_spent

    def _can_relist(self) -> bool:
        is_busy = self._is_starting() or (self._relisting is not None and not self._relisting.done())
        return self._is_stale and not is_busy

    def _start_relisting(self) -> None:
        self._relisting = loop.detached(self._relist())
        self._listing = loop.detached(_wait_briefly(self._relisting))

    async def _catch_up(self) -> None:
        """Read a changed list before a call. This needs no allowance, since our own calls bound how often it is."""
        if self._listing and not self._listing.done():
            await asyncio.wait([self._listing])
        if self._can_relist():
            self._start_relisting()
        if self._listing and not self._listing.done():
            await asyncio.wait([self._listing])

    async def _checked(self, check: CheckCatalogue | None) -> Session:
        session = await self._connected()
        if check:
            await self._catch_up()
            check(self.catalogue or Catalogue())
        return session

    async def _recall_or_start(self, *, lazy: bool) -> None:
        known = await loop.in_thread(self._cache.load) if lazy else None
        if isinstance(known, Catalogue):
            self.catalogue = self.catalogue or known  # a call may have started it meanwhile
        elif isinstance(known, Hang) and known.seconds == self.entry.startup_timeout:
            self.problem = f"at its last start, {known.problem} It is being tried again."
            self._start()
        elif self.catalogue is None:
            await asyncio.wait([self._start()])

    async def _connected(self) -> Session:
        if self._session and self._session.checkup and not self._session.checkup.done():
            await asyncio.wait([self._session.checkup])
        if self._closed or self.entry.problem:
            raise NotDelivered(self.entry.problem or CLOSED)
        if self._is_starting() or not self._session or self._session.lost:
            if self._retry_at - time.monotonic() < _LONGEST_WAIT:
                await asyncio.wait([self._start()])
            if self.problem or not self._session:
                raise NotDelivered(self.problem or CLOSED)
        return self._session

    def _start(self) -> asyncio.Task[None]:
        """Start it. Concurrent callers share one attempt."""
        if self._starting is None or self._starting.done():
            self._starting = loop.detached(self._attempt())
        return self._starting

    async def _attempt(self) -> None:
        if self._closed:  # it would take a place in its Pool, and never give it back
            return
        await self.disconnect()
        await asyncio.sleep(self._retry_at - time.monotonic())
        async with self._admit(self):
            began = time.monotonic()
            try:
                await Negotiation(self.entry, self._new_session, self._use, self._read_first_catalogue).open()
            except Exception as error:
                self.problem = describe(error)
                self._failures += 1
                self._retry_at = time.monotonic() + min(_LONGEST_BACKOFF, 0.1 * 2 ** min(self._failures, 10))
                if time.monotonic() - began >= self.entry.startup_timeout:
                    await loop.in_thread(self._cache.save, Hang(self.problem, self.entry.startup_timeout))
                else:
                    await loop.in_thread(self._cache.forget)
                await self.disconnect()
            else:
                self.problem, self._failures, self._seconds = None, 0, time.monotonic() - began

    def _new_session(self, entry: ServerEntry) -> Session:
        return Session(entry, self._client, self._list_changed)

    def _use(self, session: Session) -> None:
        self._session = session

    async def _read_first_catalogue(self, session: Session) -> Catalogue:
        instructions = (await session.open()).get("instructions") or ""
        await self._read_catalogue(session, Catalogue(instructions=str(instructions)), is_new=True)
        return self.catalogue or Catalogue()

    async def _read_catalogue(self, session: Session, base: Catalogue, *, is_new: bool) -> None:
        self._is_stale = False
        if not base.has_resources:  # FastMCP declares resources whether it has any or not
            base = replace(base, has_resources=any([await self._list(session, *names) for names in RESOURCE_LISTS]))
        tools = await self._list(session, "tools/list", "tools")
        if session.is_modern:  # where any tool may be called, and its server decides whether that makes a task
            tools = [{key: value for key, value in tool.items() if key != "execution"} for tool in tools]
        catalogue = replace(base, tools=tools, prompts=await self._list(session, "prompts/list", "prompts"))
        catalogue = catalogue.without(secrets_of(self.entry))
        if catalogue != self.catalogue:
            self.catalogue = catalogue
        # What one session's calls have unlocked is not for the next user to see.
        if is_new or not (self.entry.is_personal or self.entry.keeps_users_apart):
            await loop.in_thread(self._cache.save, catalogue)

    async def _list(self, session: Session, method: str, key: str) -> list[JsonObject]:
        items: list[JsonObject] = []
        params: JsonObject = {}
        cursors: list[object] = []
        if not session.supports(method.partition("/")[0]):
            return items
        for _ in range(_MAX_PAGES):
            try:
                page = await session.request(method, params, self.entry.startup_timeout)
            except Rejected:
                # An empty cursor is a cursor, but some servers mean the end by it, and refuse it or start again.
                if key == "tools" and params.get("cursor") != "":
                    raise
                break
            found = list(filter(has_name, page.get(key) or ()))
            if params.get("cursor") == "" and found and found[0] in items:
                break
            items += found
            cursor = page.get("nextCursor")
            if cursor is None or cursor in cursors:
                break
            cursors.append(cursor)
            params = {"cursor": cursor}
        return items

    def _list_changed(self) -> None:
        self._is_stale = True

    async def _relist(self) -> None:
        self._is_stale = False
        if self._session and self.catalogue:
            try:
                await self._read_catalogue(self._session, self.catalogue, is_new=False)
            except ServerError:
                self._is_stale = not self._session.lost


async def _wait_briefly(task: asyncio.Task[None]) -> None:
    await asyncio.wait([task], timeout=_LONGEST_RELISTING)
