"""An MCP server that says where an IP address is, through ipinfo.io. IPINFO_TOKEN is optional."""

import contextlib
import ipaddress
import os
from typing import Any, Self

import httpx
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field
from transports import FastMCP, ToolError, serve

mcp = FastMCP("ipinfo", log_level="WARNING")


class IPInfo(BaseModel):
    """Whatever ipinfo.io does not know is null."""

    ip: str
    bogon: bool = Field(default=False, description="A private or reserved address, which has no location.")
    hostname: str | None = None
    city: str | None = None
    region: str | None = None
    country: str | None = Field(default=None, description="A two-letter code.")
    latitude: float | None = None
    longitude: float | None = None
    org: str | None = None
    postal: str | None = None
    timezone: str | None = None

    @classmethod
    def from_reply(cls, reply: dict[str, Any]) -> Self:
        """Read the JSON of either of ipinfo.io's two APIs."""
        if "country_code" in reply:  # the Lite API, whose `country` is a name
            org = " ".join(filter(None, [reply.get("asn"), reply.get("as_name")]))
            reply |= {"country": reply["country_code"], "org": org or None}
        latitude, _, longitude = reply.get("loc", "").partition(",")
        return cls.model_validate(reply | {"latitude": latitude or None, "longitude": longitude or None})


@mcp.tool(annotations=ToolAnnotations(readOnlyHint=True, openWorldHint=True))
async def fetch_ipinfo(ip: str | None = None) -> IPInfo:
    """Find the location and owner of an IP address. Leave out ip for this computer's own."""
    ip = (ip or "").strip()
    if ip:
        try:
            address = ipaddress.ip_address(ip.strip("[]").partition("%")[0])
        except ValueError:
            raise ToolError(f"{ip!r} is not an IP address. Give one such as 8.8.8.8, or leave ip out.") from None
        ip = str(address)
        if not address.is_global or address.is_multicast:  # nobody outside needs to hear of a private address
            return IPInfo(ip=ip, bogon=True)
    reply = await ask(ip)
    if not reply.is_success:
        raise ToolError(f"ipinfo.io answered HTTP {reply.status_code}. {advice(reply.status_code)}")
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        return IPInfo.from_reply(reply.json())
    raise ToolError("The reply is not ipinfo.io's JSON. Check IPINFO_BASE_URL and the network.")


async def ask(ip: str) -> httpx.Response:
    """Return the service's reply about `ip`, or about this computer if that is empty."""
    token, base = (os.environ.get(name, "").strip().rstrip("/") for name in ("IPINFO_TOKEN", "IPINFO_BASE_URL"))
    try:
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"} if token else {}, timeout=15) as web:
            reply = await web.get((base or "https://ipinfo.io") + (f"/{ip}/json" if ip else "/json"))
            if token and reply.status_code == 403:  # a token for the Lite plan may be good there only
                return await web.get(f"{base or 'https://api.ipinfo.io'}/lite/{ip or 'me'}")
            return reply
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:  # their text can hold the token
        raise ToolError(
            f"Cannot reach ipinfo.io ({type(error).__name__}). Check the network, IPINFO_BASE_URL and IPINFO_TOKEN."
        ) from None


def advice(status: int) -> str:
    """Return what to do about a refusal."""
    if status in (401, 403):
        return "Set IPINFO_TOKEN to a valid token."
    if status == 429:
        return "The allowance is used up: try again later, or set IPINFO_TOKEN for a larger one."
    return "Check the address and IPINFO_BASE_URL." if status < 500 else "Try again later."


if __name__ == "__main__":
    serve(mcp)
