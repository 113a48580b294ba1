"""Signs a remote server's requests with its stored login, and renews that. It never opens a browser."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from typing import TypeVar

import httpx

from tooldeck import loop
from tooldeck.config.entry import ServerEntry
from tooldeck.errors import ConfigError, describe
from tooldeck.toolbox.oauth import grants
from tooldeck.toolbox.oauth.store import Login, LoginFile

T = TypeVar("T")


def auth_for(entry: ServerEntry) -> httpx.Auth | None:
    """Return what signs the server's requests, unless the config does."""
    try:
        return None if entry.has_own_key else StoredLogin(entry)
    except OSError:  # no state folder can be made, so there is no login in it
        return None


def scope_for(entry: ServerEntry, login: Login, challenge: str) -> str:
    """Return the config's scope, else the one that the server asks for. A demand for more adds to the login's."""
    asked, chosen = grants.field_of(challenge, "scope"), entry.oauth.get("scope", "")
    parts = [chosen, login.scope, asked] if _wants_more(challenge) else [chosen or asked]
    return " ".join(dict.fromkeys(" ".join(parts).split()))


class StoredLogin(httpx.Auth):
    """Signs requests with a stored login.

    The file is read for every request, so a login or renewal by another process counts at once.
    """

    def __init__(self, entry: ServerEntry) -> None:
        self._entry, self._file = entry, LoginFile(entry)

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        """Sign the request, and once more with a renewed token if it is refused."""
        login = self._file.read()
        if login.is_due:
            login = await _to_its_end(self._renew(login, ""))
        response = yield _signed(request, login)
        challenge = _challenge_in(response)
        if challenge is None:
            return
        if response.status_code == 401 or login.machine:
            renewed = await _to_its_end(self._renew(login, challenge))
            if renewed.access_token not in (None, login.access_token):
                challenge = _challenge_in((yield _signed(request, renewed)))
        if challenge:
            await _to_its_end(self._note(challenge))

    async def _renew(self, stale: Login, challenge: str) -> Login:
        entry = self._entry
        async with self._file.locked():
            login = self._file.read()
            if login.access_token != stale.access_token:  # another request or process was first
                return login
            try:
                if login.machine:
                    scope = scope_for(entry, login, challenge) if _wants_more(challenge) else login.scope
                    login = await grants.by_machine(entry, challenge or login.challenge, scope, login.machine)
                elif login.client and login.tokens and login.tokens.refresh_token:
                    await grants.refresh(entry, login)
                else:
                    return login
            except Exception as error:
                raise ConfigError(f"it got no OAuth token: {describe(error)}") from None
            await loop.in_thread(self._file.write, login)
            return login

    async def _note(self, challenge: str) -> None:
        """Store what the server demanded.

        Some servers refuse only certain calls, so `tooldeck login` could not find this out by itself.
        """
        async with self._file.locked():
            login = self._file.read()
            if login.challenge != challenge and (_wants_more(challenge) or not _wants_more(login.challenge)):
                await loop.in_thread(self._file.write, login.model_copy(update={"challenge": challenge}))


async def _to_its_end(change: Coroutine[object, object, T]) -> T:
    """Finish the work even if its request is cancelled: a new refresh token must be stored, under the lock."""
    task = asyncio.create_task(change)
    task.add_done_callback(loop.ignore_failure)
    return await asyncio.shield(task)


def _signed(request: httpx.Request, login: Login) -> httpx.Request:
    if login.access_token:
        request.headers["authorization"] = f"Bearer {login.access_token}"
    return request


def _challenge_in(response: httpx.Response) -> str | None:
    """Return the response's challenge, or None unless a better token would change the answer."""
    challenge: str = response.headers.get("www-authenticate", "")
    lacks_scope = response.status_code == 403 and _wants_more(challenge)
    return challenge if response.status_code == 401 or lacks_scope else None


def _wants_more(challenge: str) -> bool:
    return grants.field_of(challenge, "error") == "insufficient_scope"
