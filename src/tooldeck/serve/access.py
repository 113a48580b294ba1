"""Who may call over HTTP, and whom each request is for."""

import contextlib
import hmac
import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from tooldeck import secrets
from tooldeck.agent.options import UserOptions
from tooldeck.errors import ConfigError
from tooldeck.net import is_loopback
from tooldeck.serve.refusal import Refusal
from tooldeck.threads.store import check_user

if TYPE_CHECKING:
    from tooldeck.serve.tokens import Issuer

log = logging.getLogger("tooldeck")

USER_HEADER, CREDENTIALS_HEADER = "Tooldeck-User", "Tooldeck-Credentials"
_JWT_SETTINGS = ("TOOLDECK_JWKS_URL", "TOOLDECK_JWT_ISSUER", "TOOLDECK_JWT_AUDIENCE")


@dataclass(frozen=True)
class Requester:
    """Whom a request is for. Once it has a user, nothing else in the request can name another."""

    user: str | None = None
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def options(self) -> UserOptions:
        """The options that make a run this requester's."""
        return {"user": self.user, "credentials": self.credentials}

    def saying(self, user: str | None, credentials: Mapping[str, str] | None = None) -> Self:
        """Add the user and credentials that one more part of the request gives. Raises Refusal for another user."""
        if user is not None:
            try:
                check_user(user)
            except ConfigError as error:
                raise Refusal(400, str(error)) from None
            if self.user not in (None, user):
                raise Refusal(403, f'This request is for user "{self.user}", and cannot name another.')
        return replace(self, user=self.user or user, credentials={**(credentials or {}), **self.credentials})


@dataclass(frozen=True)
class Access:
    """The shared key is trusted to name any user, and a JWT is its subject's. With neither set, anyone may call."""

    api_key: str | None = field(default=None, repr=False)
    issuer: "Issuer | None" = None
    forward_as: str | None = None  # the credential that a verified token fills

    @property
    def needs_token(self) -> bool:
        """Whether callers must prove who they are."""
        return bool(self.api_key or self.issuer)

    async def identify(self, headers: Headers) -> Requester:
        """Return who is asking, according to the request's headers. Raises Refusal."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        requester = await self._bearer_of(token.strip() if scheme.lower() == "bearer" else "")
        for user in _values_of(USER_HEADER, headers):  # a proxy's and a client's may both arrive
            requester = requester.saying(user)
        for text in _values_of(CREDENTIALS_HEADER, headers):
            requester = requester.saying(None, _credentials_in(text))
        return requester

    async def _bearer_of(self, token: str) -> Requester:
        if not self.needs_token or (self.api_key and hmac.compare_digest(token.encode(), self.api_key.encode())):
            return Requester()
        if self.issuer is None:
            raise Refusal(401, "The API key is missing or wrong. Send: Authorization: Bearer <TOOLDECK_API_KEY>")
        if not token:
            raise Refusal(401, "A token is needed. Send: Authorization: Bearer <JWT>")
        return Requester(await self.issuer.subject_of(token), {self.forward_as: token} if self.forward_as else {})


def access_for(host: str) -> Access:
    """Read from the environment who may call. Raises ConfigError, also if `host` would expose the tools to anyone."""
    key = _setting("TOOLDECK_API_KEY")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError("TOOLDECK_API_KEY travels in a header, so it can hold only printable ASCII characters.")
    secrets.remember(key)
    forward_as = _setting("TOOLDECK_JWT_FORWARD_AS")
    has_jwts = forward_as or any(map(_setting, _JWT_SETTINGS))
    access = Access(key or None, _issuer() if has_jwts else None, forward_as or None)
    if not access.needs_token and not is_loopback(host):
        raise ConfigError(
            f'Listening on "{host}" would let other machines run your tools. '
            "Set TOOLDECK_API_KEY to a long random secret, or TOOLDECK_JWKS_URL, or use --host 127.0.0.1."
        )
    return access


def _issuer() -> "Issuer":
    from tooldeck.serve.tokens import Issuer  # its cryptography is slow to import

    missing = [name for name in _JWT_SETTINGS if not _setting(name)]
    if missing:
        raise ConfigError(f"To verify JWTs, also set {' and '.join(missing)}.")
    url, name, audience = map(_setting, _JWT_SETTINGS)
    with contextlib.suppress(ValueError):
        address = urlsplit(url)
        if address.scheme in ("http", "https") and address.hostname:
            secrets.remember_url(url)
            if address.scheme == "http" and not is_loopback(address.hostname):
                log.warning("TOOLDECK_JWKS_URL is not https, so whoever can alter that traffic can pass for any user.")
            return Issuer(url, name, audience)
    raise ConfigError("TOOLDECK_JWKS_URL must look like https://login.example.com/.well-known/jwks.json.")


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _values_of(name: str, headers: Headers) -> list[str]:
    try:
        return [value.encode("latin-1").decode() for value in headers.getlist(name)]  # Starlette's are Latin-1
    except UnicodeError:
        raise Refusal(400, f"The header {name} must be in UTF-8.") from None


def _credentials_in(text: str) -> dict[str, str]:
    with contextlib.suppress(ValueError, RecursionError):
        given = json.loads(text)
        if isinstance(given, dict) and all(isinstance(value, str) for value in given.values()):
            return given
    raise Refusal(400, f'The header {CREDENTIALS_HEADER} must be a JSON object of texts, as {{"CRM_TOKEN": "..."}}.')
