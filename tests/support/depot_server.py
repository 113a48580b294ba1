"""A FastMCP server whose tools declare no types, so that a result's text is all there is to go by."""

import json
from pathlib import Path

from mcp.server.fastmcp import FastMCP

mcp = FastMCP("depot", log_level="ERROR")


@mcp.tool()
def get_parcel(name: str, notes: int = 0):
    """Look a parcel up. Its status is in a file, for a test to change."""
    status = Path("status").read_text(encoding="utf-8") if len(name) % 2 else "arrived"
    return {"name": name, "status": status, "notes": [{"text": f"备注 {n}"} for n in range(notes)]}


@mcp.tool()
def get_label(name: str):
    """Return a label's text, which happens to be JSON."""
    return json.dumps({"to": name, "price": "19.90"}, indent=1)


@mcp.tool()
def send_note(text: str):
    """Write to the customer."""
    with Path("ledger").open("a", encoding="utf-8") as file:
        print(text, file=file)
    return "sent"


if __name__ == "__main__":
    mcp.run()
