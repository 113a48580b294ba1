"""Verifies bearer JWTs against the keys that their issuer publishes.

PyJWT's own JWKS client blocks its thread, and with it here every run. So the keys are fetched with ours.
"""

import asyncio
import json
import logging
import math
import time

import httpx
import jwt

from tooldeck import loop, net
from tooldeck.errors import ConfigError, describe
from tooldeck.jsontypes import JsonObject
from tooldeck.serve.refusal import Refusal
from tooldeck.threads.store import check_user

log = logging.getLogger("tooldeck")

# In seconds.
FRESH_FOR = 300.0  # older keys are used while they are fetched again
TRUSTED_FOR = 3600.0  # a key that was withdrawn must not work for as long as its host is down
FETCH_AT_MOST_EVERY = 5.0  # since anyone can send a token that names an unknown key
FETCH_TIMEOUT = 5.0
_CLOCK_SKEW = 30

_MOST_BYTES = 1024 * 1024
# No HS256 and its like, whose key would be the secret and here is public.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")


class Keys:
    """An issuer's public keys. Use it on one loop."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self.is_unreachable = False  # at the last try

    async def current(self) -> list[jwt.PyJWK]:
        """Waits only if there are none to trust."""
        if self._age > TRUSTED_FOR:
            return await self.latest()
        if self._age > FRESH_FOR:
            self._start_fetching()
        return self._keys

    async def latest(self) -> list[jwt.PyJWK]:
        """Fetched again, unless that was just tried. Everyone who asks meanwhile shares the one request."""
        self._start_fetching()
        if self._fetching:
            await asyncio.shield(self._fetching)
        return self._keys if self._age <= TRUSTED_FOR else []

    @property
    def _age(self) -> float:
        return time.monotonic() - self._fetched_at

    def _start_fetching(self) -> None:
        if self._fetching is None and time.monotonic() - self._tried_at >= FETCH_AT_MOST_EVERY:
            self._fetching = loop.detached(self._fetch())

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(FETCH_TIMEOUT):
                keys = _signing_keys_in(await self._download())
            if not keys and (self._keys or self._age > TRUSTED_FOR):
                log.warning("TOOLDECK_JWKS_URL has no public RSA, ECDSA or EdDSA signing key, so no JWT is accepted.")
            self._keys, self._fetched_at, self.is_unreachable = keys, time.monotonic(), False
        except Exception as error:  # whatever the host does, the keys that are known stay
            if not self.is_unreachable:
                log.warning("The keys at TOOLDECK_JWKS_URL cannot be fetched: %s", describe(error))
            self.is_unreachable = True
        finally:
            self._fetching, self._tried_at = None, time.monotonic()

    async def _download(self) -> bytes:
        client = await loop.in_thread(net.new_client, self._url, FETCH_TIMEOUT)  # the first reads the certificates
        body = bytearray()
        async with client, client.stream("GET", self._url) as response:
            if response.status_code != httpx.codes.OK:
                raise ValueError(f"it answered {response.status_code} {response.reason_phrase}")
            async for piece in response.aiter_bytes():
                body += piece
                if len(body) > _MOST_BYTES:
                    raise ValueError("its answer is too long to be a set of keys")
        return bytes(body)


def _signing_keys_in(body: bytes) -> list[jwt.PyJWK]:
    """An issuer that publishes none has withdrawn them all, which is no outage."""
    try:
        public = [key for key in json.loads(body)["keys"] if key.get("use", "sig") == "sig" and "d" not in key]
        named = [{**key, "alg": algorithm} for key in public for algorithm in _algorithms_of(key)]
        return [key for key in jwt.PyJWKSet(named) if key.algorithm_name in _ALGORITHMS]
    except jwt.PyJWKSetError:
        return []
    except (ValueError, LookupError, TypeError, AttributeError, jwt.PyJWTError):
        raise ValueError("it is not a set of keys. The address is the issuer's jwks_uri.") from None


def _algorithms_of(key: JsonObject) -> list[str | None]:
    """Return the algorithms that a key may sign with. One that names none has all those of its type (RFC 7517)."""
    if key.get("kty") == "RSA" and not key.get("alg"):
        return [name for name in _ALGORITHMS if name.startswith(("RS", "PS"))]
    return [key.get("alg")]  # a curve has only one, which PyJWT knows


class Issuer:
    """Whoever signs the users' tokens."""

    def __init__(self, jwks_url: str, name: str, audience: str) -> None:
        self.keys = Keys(jwks_url)
        self.name, self._audience = name, audience

    async def subject_of(self, token: str) -> str:
        """Return the token's user. Raises Refusal: 401 if it is not valid, and 503 if that cannot be told now."""
        try:
            key_id = jwt.get_unverified_header(token).get("kid")
            subject = self._verify(token, key_id, await self.keys.current())
            if subject is None:  # the issuer may have a new key
                subject = self._verify(token, key_id, await self.keys.latest())
        except jwt.DecodeError:
            raise _not_valid("it is not a JWT") from None
        except jwt.PyJWTError as error:
            raise _not_valid(str(error)[:200]) from None
        if subject is None and self.keys.is_unreachable:
            raise Refusal(503, "The token cannot be checked now, as its issuer's keys cannot be fetched. Try again.")
        if subject is None:
            raise _not_valid("none of its issuer's keys signed it")
        return subject

    def _verify(self, token: str, key_id: str | None, keys: list[jwt.PyJWK]) -> str | None:
        """Return the token's subject, or None if no key signed it. The algorithm is the key's, not the token's."""
        # Amazon Cognito's access tokens have no "aud", and name their app instead. The signature covers these too.
        stated = jwt.decode(token, options={"verify_signature": False})
        is_for_us = "aud" not in stated and (stated.get("token_use"), stated.get("client_id")) == (
            "access",
            self._audience,
        )
        for key in keys:
            if key_id not in (None, key.key_id):
                continue
            try:
                claims = jwt.decode(
                    token,
                    key,
                    [key.algorithm_name],
                    {"require": ["exp", "sub"], "enforce_minimum_key_length": True, "verify_aud": not is_for_us},
                    issuer=self.name,
                    audience=self._audience,
                    leeway=_CLOCK_SKEW,
                )
                return check_user(claims["sub"])
            except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                continue
            except ConfigError as error:
                raise _not_valid(f"its subject is the user, and {error}") from None
        return None


def _not_valid(why: str) -> Refusal:
    return Refusal(401, f"The bearer token is not valid: {why.removesuffix('.')}.")
