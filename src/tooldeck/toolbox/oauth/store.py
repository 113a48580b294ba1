"""One server's OAuth tokens, in a file that only its owner can read and that any number of processes share."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator
from pathlib import Path

from mcp.shared.auth import OAuthClientInformationFull, OAuthMetadata, OAuthToken, ProtectedResourceMetadata
from pydantic import BaseModel, ConfigDict

from tooldeck import files, loop, secrets
from tooldeck.config.entry import ServerEntry
from tooldeck.config.locations import home, in_home
from tooldeck.errors import ConfigError
from tooldeck.text import digest_of
from tooldeck.toolbox.diagnosis import login_command

FORMAT = 1
_EARLY_SECONDS = 30  # so that a token does not expire on its way to the server


class Machine(BaseModel, defer_build=True):
    """How to log in as a program, with no person and no browser: the client-credentials grant."""

    issuer: str  # the only authorisation server that gets the credentials
    private_key: Path | None = None  # without one, the config's client_secret is used


class PublishedResource(ProtectedResourceMetadata):
    """A server's metadata, with no slash added to a bare origin: providers compare the address letter by letter."""

    model_config = ConfigDict(url_preserve_empty_path=True, defer_build=True)


class Login(BaseModel, defer_build=True):
    """The SDK's TokenStorage, with what the SDK forgets: when the token expires, and where to renew it."""

    format: int = FORMAT
    tokens: OAuthToken | None = None
    renew_at: float | None = None
    client: OAuthClientInformationFull | None = None
    authority: OAuthMetadata | None = None
    resource: PublishedResource | None = None
    machine: Machine | None = None
    scope: str = ""  # as asked for
    challenge: str = ""  # the WWW-Authenticate of the last refusal, which the next login answers

    @property
    def access_token(self) -> str | None:
        """The access token, or None if nobody is logged in."""
        return self.tokens.access_token if self.tokens else None

    @property
    def is_due(self) -> bool:
        """Whether it is time to renew the token."""
        return self.renew_at is not None and time.time() >= self.renew_at

    def hide_secrets(self) -> None:
        """Keep its tokens out of all output."""
        secrets.remember_token(self.access_token)
        secrets.remember_token(self.tokens.refresh_token if self.tokens else None)
        secrets.remember(self.client.client_secret if self.client else None)

    async def get_tokens(self) -> OAuthToken | None:
        return self.tokens

    async def set_tokens(self, tokens: OAuthToken) -> None:
        if self.tokens and not tokens.refresh_token:  # a server that does not rotate it sends it only once
            tokens.refresh_token = self.tokens.refresh_token
        self.tokens, life = tokens, tokens.expires_in
        self.renew_at = time.time() + life - min(_EARLY_SECONDS, life / 2) if life else None
        self.hide_secrets()

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return self.client

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self.client = client_info
        self.hide_secrets()


class LoginFile:
    """Where one server's Login is kept."""

    def __init__(self, entry: ServerEntry) -> None:
        self._entry = entry
        # The URL is part of the name, so a config that reuses a server's name cannot collect its token.
        identity = [entry.name, entry.url, entry.oauth.get("client_id"), *filter(None, [entry.user])]
        self._name = digest_of(identity)[:32]
        self.path = in_home("oauth", f"{self._name}.json")

    def read(self) -> Login:
        """Return the stored login. A damaged file is no login. Raises ConfigError for a newer format."""
        try:
            data = json.loads(self.path.read_bytes())
            if data["format"] > FORMAT:
                raise ConfigError(
                    f"A newer tooldeck stored this login, in format {data['format']}. Upgrade tooldeck, "
                    f"or run: {login_command(self._entry)} --forget"
                )
            login = Login.model_validate(data)
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            return Login()
        if login.client and "client_secret" in self._entry.oauth:
            login.client.client_secret = self._entry.oauth["client_secret"]
        login.hide_secrets()
        return login

    def write(self, login: Login) -> None:
        """Store the login. Blocks. Hold `locked`. A secret that the config gives stays there."""
        left_out = {"client": {"client_secret"}} if "client_secret" in self._entry.oauth else None
        with files.replacing(home("oauth") / self.path.name, mode=0o600) as draft:
            draft.write_text(login.model_dump_json(exclude=left_out), encoding="utf-8")

    def forget(self) -> bool:
        """Delete the login, and return whether there was one."""
        existed = self.path.exists()
        self.path.unlink(missing_ok=True)
        return existed

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Hold the login's lock. A refresh token may work only once, and using it twice may end the login."""
        path = await loop.in_thread(home, "locks") / f"oauth-{self._name}"
        held = contextlib.ExitStack()
        try:
            while True:
                with contextlib.suppress(files.Locked):
                    await loop.in_thread(held.enter_context, files.locked(path, patience=0))
                    break
                await asyncio.sleep(0.02)
            yield
        finally:
            await loop.in_thread(held.close)
