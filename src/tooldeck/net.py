"""What every HTTP client here has in common. No client is imported until needed, so `run --url` starts at once."""

import functools
import ipaddress
import os
from typing import TYPE_CHECKING

from tooldeck.errors import ConfigError

if TYPE_CHECKING:
    import ssl

    import httpx


def is_loopback(host: str | None) -> bool:
    """Return whether the host is this machine."""
    try:
        return ipaddress.ip_address((host or "").strip("[]")).is_loopback
    except ValueError:
        return (host or "").lower() == "localhost"


def new_client(
    url: str,
    timeout: "httpx.Timeout | float",
    headers: dict[str, str] | None = None,
    auth: "httpx.Auth | None" = None,
) -> "httpx.AsyncClient":
    """Make a client for that address. It follows no redirect, which could carry a key to another host."""
    import httpx

    address = httpx.URL(url)
    try:
        return httpx.AsyncClient(
            timeout=timeout,
            headers=headers,
            auth=auth,
            verify=_trusted(),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
            trust_env=not is_loopback(address.host),  # a proxy set for the internet cannot reach this machine
        )
    except ValueError as error:
        if "proxy" not in str(error):
            raise
        raise ConfigError(
            "ALL_PROXY, HTTPS_PROXY and HTTP_PROXY must start with http://, https:// or socks5://."
        ) from None


@functools.cache  # reading the certificates takes longer than many a request
def _trusted() -> "ssl.SSLContext":
    """Return the certificates that the environment names, or else the system's and certifi's.

    A system may have none of its own.
    """
    import ssl

    import certifi
    import httpx
    import truststore

    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        return httpx.create_ssl_context()
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())
    return context
