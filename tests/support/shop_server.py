"""A FastMCP server with a database, pictures and a ledger, for programs to call."""

import base64
import hashlib
import random
import sqlite3
from pathlib import Path
from typing import Any

from mcp.server.fastmcp import FastMCP, Image
from mcp.types import ToolAnnotations
from pydantic import BaseModel

mcp = FastMCP("shop", log_level="ERROR")
READS = ToolAnnotations(readOnlyHint=True)
PICTURE = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(30_000)

database = sqlite3.connect(":memory:")
database.row_factory = sqlite3.Row
database.execute("CREATE TABLE orders (id, customer, address, total)")
ORDERS = [(n, f"customer-{n:05}", f'{n} "Long" Street, 北京市朝阳区, {"far " * 12}away', n * 1.25) for n in range(1228)]
database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", ORDERS)


class Stock(BaseModel):
    item: str
    left: int


def write(ledger, text):
    with Path(ledger).open("a", encoding="utf-8") as file:
        print(text, file=file)
    return f"done {text}"


@mcp.tool(annotations=READS)
def query(sql: str) -> list[dict[str, Any]]:
    """Run a query."""
    return [dict(row) for row in database.execute(sql)]


@mcp.tool(annotations=READS)
def stock(item: str) -> Stock:
    """How many are left."""
    return Stock(item=item, left=len(item))


@mcp.tool(annotations=READS)
def picture() -> Image:
    """The shop's front."""
    return Image(data=PICTURE, format="png")


@mcp.tool(annotations=READS)
def is_the_picture(data: str) -> bool:
    """Whether that base64 is of the shop's front."""
    return hashlib.sha256(base64.b64decode(data)).digest() == hashlib.sha256(PICTURE).digest()


@mcp.tool()
def ship(ledger: str, text: str) -> str:
    """Send an order."""
    return write(ledger, text)


@mcp.tool(annotations=ToolAnnotations(destructiveHint=True))
def refund(ledger: str, text: str) -> str:
    """Pay money back."""
    return write(ledger, text)


if __name__ == "__main__":
    mcp.run()
