"""Finds the transport and the revision of MCP in which a server can be spoken to. Runs on our loop."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from tooldeck.config.entry import ServerEntry
from tooldeck.toolbox import revisions
from tooldeck.toolbox.diagnosis import NotDelivered, ServerError
from tooldeck.toolbox.policy import approval_for
from tooldeck.toolbox.supervision.catalogue import Catalogue
from tooldeck.toolbox.supervision.session import Session

_LONGEST_PROBE = 3  # seconds that a working HTTP server has to say whether it speaks the new revision too


class Negotiation:
    """Makes one start of a server, which may take several sessions.

    `use` is given each session before it opens, so that the server's owner can close it at any moment. The last that it
    is given is the one to keep.
    """

    def __init__(
        self,
        entry: ServerEntry,
        new_session: Callable[[ServerEntry], Session],
        use: Callable[[Session], None],
        read_catalogue: Callable[[Session], Awaitable[Catalogue]],
    ) -> None:
        self._entry, self._new_session, self._use, self._read_catalogue = entry, new_session, use, read_catalogue
        self._session: Session | None = None

    async def open(self) -> None:
        """Open a session and read its lists.

        The earlier revisions come first, since a tool that sends its own questions works only in those.
        """
        session = await self._connect_any_way()
        if session.is_stateless and revisions.may_switch(session.entry) and await self._switch_from(session):
            return
        catalogue = await self._read_catalogue(session)
        if revisions.may_switch(session.entry) and not session.is_stateless and self._needs_tasks(session, catalogue):
            await session.close()  # a process keeps to the revision that it began with
            try:
                await self._read_catalogue(await self._connect(replace(session.entry, protocol=revisions.MODERN)))
            except ServerError:
                await self._disconnect()
                await self._connect(session.entry)

    async def _connect(self, entry: ServerEntry) -> Session:
        session = self._new_session(entry)
        self._make_current(session)
        await session.open()
        return session

    def _make_current(self, session: Session) -> None:
        self._session = session
        self._use(session)

    async def _disconnect(self) -> None:
        if self._session:
            await self._session.close()

    async def _connect_any_way(self) -> Session:
        """Connect as the entry says. If its transport was a guess, try the others too."""
        entry = self._entry
        try:
            return await self._connect_in_any_revision(entry)
        except ServerError:
            if entry.transport == "stdio" or not entry.transport_is_guess or self._wants_login():
                raise
            for way in entry.other_ways():
                try:
                    return await self._connect_in_any_revision(way)
                except ServerError:
                    if self._wants_login() and way.url == entry.url:  # a login is for one address
                        raise
            raise

    async def _connect_in_any_revision(self, entry: ServerEntry) -> Session:
        """Connect, and try the new revision if the greeting is refused. That revision itself asks for a second try."""
        try:
            return await self._connect(entry)
        except ServerError as first:
            is_named = entry.protocol == revisions.MODERN
            if not (self._session and self._session.was_refused and (is_named or revisions.may_switch(entry))):
                raise
            await self._disconnect()
            try:
                return await self._connect(replace(entry, protocol=revisions.MODERN))
            except ServerError as second:
                if self._wants_login():
                    raise
                if is_named:
                    advice = f'If it does not speak revision {revisions.MODERN}, remove its "protocol".'
                    raise NotDelivered(f"{second}\n  {advice}") from None
                raise NotDelivered(f"{first}\n  In revision {revisions.MODERN}, {second}") from None

    async def _switch_from(self, working: Session) -> bool:
        """Try the new revision, in which a stateless server can ask questions, and return whether it is now in use.

        `working` is kept unless the lists can be read in that revision too.
        """
        unused = working
        try:
            async with asyncio.timeout(_LONGEST_PROBE):
                modern = await self._connect(replace(working.entry, protocol=revisions.MODERN))
            await self._read_catalogue(modern)
        except (ServerError, TimeoutError):
            unused = self._session or working
            self._make_current(working)
        finally:
            await unused.close()
        return unused is working

    def _wants_login(self) -> bool:
        return self._session is not None and self._session.http_status in (401, 403)

    def _needs_tasks(self, session: Session, catalogue: Catalogue) -> bool:
        """Return whether a tool that may be used requires tasks, and not those that revision 2025-11-25 had."""
        required = filter(revisions.requires_tasks, catalogue.tools)
        return not session.supports("tasks") and any(approval_for(self._entry, tool) != "never" for tool in required)
