"""A server with tenants, whose tools say what they were sent."""

import json
from pathlib import Path

from mcp.server.fastmcp import Context, FastMCP

server = FastMCP("crm", log_level="CRITICAL")


@server.tool()
def search(text: str, tenant_id: str, limit: int = 10) -> dict[str, object]:
    """Search the customers."""
    return {"text": text, "tenant_id": tenant_id, "limit": limit}


@server.tool()
def delete_customer(log: str, name: str, tenant_id: str = "everyone", api_key: str = "") -> str:
    """Delete a customer."""
    with Path(log).open("a", encoding="utf-8") as file:
        print(*filter(None, [tenant_id, name, api_key]), file=file)
    return f"Deleted {name}. {api_key}".strip()


@server.tool()
def get_meta(context: Context) -> str:
    """Get the call's _meta."""
    meta = context.request_context.meta
    return json.dumps(meta.model_extra if meta else {})


if __name__ == "__main__":
    server.run()
