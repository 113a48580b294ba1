"""Gets tokens through the SDK's providers.

They are driven here, apart from the MCP connection. Attached to it, a provider holds one lock over every request, so
calls would run one at a time, and it would start a browser login in the middle of any of them.
"""

import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

import httpx
from mcp.client.auth import OAuthClientProvider
from mcp.client.auth.utils import extract_field_from_www_auth
from mcp.shared.auth import OAuthClientInformationFull, OAuthClientMetadata

from tooldeck.config.entry import ServerEntry
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.net import new_client
from tooldeck.text import read_text
from tooldeck.toolbox.oauth.store import Login, Machine, PublishedResource
from tooldeck.toolbox.sdk import installed as sdk

_LARGEST_KEY = 64 * 1024
_OFFLINE = "offline_access"  # the scope that many providers want before they give a refresh token


class _NativeClient(OAuthClientMetadata):
    """Registers as a native app.

    OpenID providers take a client for a web app unless told otherwise, and then refuse a loopback address.
    """

    application_type: str = "native"


def field_of(challenge: str, name: str) -> str:
    """Return one field of a WWW-Authenticate header, or nothing."""
    return extract_field_from_www_auth(sdk.AuthResponse(401, headers={"www-authenticate": challenge}), name) or ""


async def send(request: httpx.Request) -> httpx.Response:
    """Send one of a provider's requests.

    Each has a client of its own, since the authorisation server may need the proxy when the MCP server does not.
    """
    async with new_client(str(request.url), timeout=20) as client:
        # Built again to get the client's timeout and User-Agent; some hosts refuse requests without one.
        response = await client.request(
            request.method, str(request.url), headers=request.headers.raw, content=request.read()
        )
    headers = [(name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"]
    answer = sdk.AuthResponse(response.status_code, headers=headers, content=response.content, request=request)
    if response.next_request:  # which a provider follows within the same origin
        after = response.next_request
        answer.next_request = sdk.AuthRequest(
            after.method, str(after.url), headers=after.headers.raw, content=after.read()
        )
    return answer


async def by_person(
    entry: ServerEntry, challenge: str, scope: str, redirect_uri: str, visit: Callable[[str], Awaitable[dict[str, str]]]
) -> Login:
    """Log in through a browser. `visit` takes the person to a page, and returns the query that they come back with."""
    answer: dict[str, str] = {}
    metadata: JsonObject = {}
    client = {"client_name": "tooldeck", "redirect_uris": [redirect_uri]}
    login = Login()
    if "client_id" in entry.oauth:
        given = {key: entry.oauth.get(key) for key in ("client_id", "client_secret")}
        login.client = OAuthClientInformationFull.model_validate(client | given)

    async def redirect(url: str) -> None:
        _choose_how_to_send_the_secret(provider)
        if _OFFLINE in (provider.context.client_metadata.scope or "").split() and "prompt=" not in url:
            url += "&prompt=consent"  # without which OpenID providers ignore that scope
        answer.update(await visit(url))
        _check_issuer(answer.get("iss"), metadata)
        if "error" in answer:
            raise ConfigError(f"the provider answered {answer['error']!r} {answer.get('error_description', '')!r}.")

    async def callback() -> Any:
        return sdk.authorization_answer(answer)

    provider = sdk.OAuthProvider(entry.url, _NativeClient.model_validate(client), login, redirect, callback)
    return await _authorise(provider, login, challenge, scope, metadata, asks_offline="scope" not in entry.oauth)


async def by_machine(entry: ServerEntry, challenge: str, scope: str, machine: Machine) -> Login:
    """Log in with the config's client secret or a private key."""
    from mcp.client.auth.extensions import client_credentials as credentials  # loads cryptography

    # The challenge is kept, since it may be all that says where the server's metadata is.
    login = Login(machine=machine, challenge=challenge)
    provider: OAuthClientProvider
    client_id, secret = entry.oauth.get("client_id"), entry.oauth.get("client_secret")
    if client_id and machine.private_key:
        key = read_text(machine.private_key, max_bytes=_LARGEST_KEY)
        signer = credentials.SignedJWTParameters(
            issuer=client_id, subject=client_id, signing_key=key, signing_algorithm=_algorithm_of(key)
        )
        assertion = signer.create_assertion_provider()
        provider = credentials.PrivateKeyJWTOAuthProvider(entry.url, login, client_id, assertion, issuer=machine.issuer)
    elif client_id and secret:
        provider = credentials.ClientCredentialsOAuthProvider(
            entry.url, login, client_id, secret, issuer=machine.issuer
        )
    else:
        raise ConfigError('its "oauth" needs a "client_id", with a "client_secret" or --private-key.')
    return await _authorise(provider, login, challenge, scope, {}, asks_offline=False)


async def refresh(entry: ServerEntry, login: Login) -> None:
    """Replace a login's tokens, or remove them if they are refused. Other failures raise, and may pass."""
    assert login.client
    provider = sdk.OAuthProvider(entry.url, login.client, login)
    context, kept = provider.context, login.tokens
    context.oauth_metadata, context.protected_resource_metadata = login.authority, login.resource
    context.token_expiry_time = 1  # long past, so the flow begins with a refresh
    original = sdk.AuthRequest("POST", entry.url)
    async with contextlib.aclosing(provider.async_auth_flow(original)) as flow:
        request = await anext(flow)
        while request is not original:
            response = await send(request)
            if response.status_code in (400, 401):
                login.tokens = login.renew_at = None
                return
            request = await flow.asend(response)
    if login.tokens is kept:
        raise ConfigError(f"{response.url.host} answered HTTP {response.status_code} with no token.")


async def _authorise(
    provider: OAuthClientProvider, login: Login, challenge: str, scope: str, metadata: JsonObject, *, asks_offline: bool
) -> Login:
    """Show the provider the server's refusal, and send what it asks for until it would try the server again.

    `metadata` is filled with the authorisation server's, as it was sent.
    """
    context, resource = provider.context, None
    async with contextlib.aclosing(provider.async_auth_flow(sdk.AuthRequest("POST", context.server_url))) as flow:
        original = await anext(flow)
        refusal = sdk.AuthResponse(401, headers={"www-authenticate": _challenge(challenge, scope)}, request=original)
        request = await flow.asend(refusal)
        while request is not original:
            response = await send(request)
            document = _document_in(response)
            if "authorization_endpoint" in document or "token_endpoint" in document:
                metadata.update(document)
                # Where the server names no scope, the SDK would ask for every one that its provider has.
                offered = document.pop("scopes_supported", None) or ()
                response = sdk.AuthResponse(200, content=json.dumps(document), request=request)
                scope = scope or " ".join((resource and resource.scopes_supported) or ())
                if asks_offline and scope and _OFFLINE in offered and _OFFLINE not in scope.split():
                    scope += f" {_OFFLINE}"
                refusal.headers["www-authenticate"] = _challenge(challenge, scope)  # the SDK reads its scope next
            request = await flow.asend(response)
            if context.protected_resource_metadata and not resource:
                resource = context.protected_resource_metadata = PublishedResource.model_validate(document)
    login.authority, login.resource = context.oauth_metadata, resource
    login.scope = context.client_metadata.scope or ""
    return login


def _challenge(original: str, scope: str) -> str:
    fields = {"scope": scope, "resource_metadata": field_of(original, "resource_metadata")}
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)


def _document_in(response: httpx.Response) -> JsonObject:
    """Return the metadata that a response holds, or nothing."""
    if response.request.method == "GET" and response.is_success:
        with contextlib.suppress(ValueError, TypeError):
            return dict(response.json())
    return {}


def _check_issuer(named: str | None, metadata: JsonObject) -> None:
    """Check the issuer by RFC 9207.

    The metadata is used as it was sent, since the SDK's model drops the flag and rewrites the address.
    """
    expected = metadata.get("issuer")
    if named is None and metadata.get("authorization_response_iss_parameter_supported") is True:
        raise ConfigError(f'the answer has no "iss", which {expected} says it always sends, so its code was not used.')
    if named is not None and expected is not None and named != expected:
        raise ConfigError(f"the answer came from {named!r}, not from {expected}, so its code was not used.")


def _choose_how_to_send_the_secret(provider: OAuthClientProvider) -> None:
    """Choose how the client secret is sent.

    The SDK would not send it at all, unless a registration named the method.
    """
    client, authority = provider.context.client_info, provider.context.oauth_metadata
    if client and client.client_secret and not client.token_endpoint_auth_method:
        methods = (authority and authority.token_endpoint_auth_methods_supported) or ["client_secret_basic"]
        basic = "client_secret_basic" in methods
        client.token_endpoint_auth_method = "client_secret_basic" if basic else "client_secret_post"


def _algorithm_of(pem: str) -> str:
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        key = load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError):
        raise ConfigError("--private-key must be an RSA or P-256 key in PEM, with no password.") from None
    return "ES256" if isinstance(key, ec.EllipticCurvePrivateKey) else "RS256"
