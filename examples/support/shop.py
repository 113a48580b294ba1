"""A shop's MCP server, over HTTP. The bearer token says which customer is asking. Run: python shop.py [PORT]"""

import socket
import sys

import uvicorn
from mcp.server.fastmcp import Context, FastMCP
from mcp.types import ToolAnnotations
from pydantic import BaseModel


class Order(BaseModel):
    id: int
    item: str
    price: float
    refunded: float = 0


ORDERS_BY_TOKEN = {
    "demo-token-ann": [Order(id=1, item="kettle", price=40), Order(id=2, item="lamp", price=25)],
    "demo-token-bob": [Order(id=3, item="desk", price=180)],
}

shop = FastMCP("shop", log_level="WARNING")


def orders_of(ctx: Context) -> list[Order]:
    token = ctx.request_context.request.headers.get("authorization", "").removeprefix("Bearer ")
    if token not in ORDERS_BY_TOKEN:
        raise PermissionError("This token is not a customer's.")
    return ORDERS_BY_TOKEN[token]


@shop.tool(annotations=ToolAnnotations(readOnlyHint=True))
def list_orders(ctx: Context) -> list[Order]:
    """The customer's orders."""
    return orders_of(ctx)


@shop.tool(annotations=ToolAnnotations(readOnlyHint=True))
def get_order(order_id: int, ctx: Context) -> Order:
    """One of the customer's orders."""
    for order in orders_of(ctx):
        if order.id == order_id:
            return order
    raise LookupError(f"The customer has no order {order_id}.")


@shop.tool(annotations=ToolAnnotations(destructiveHint=True))
def refund(order_id: int, amount: float, ctx: Context) -> Order:
    """Pay back some or all of an order's price."""
    order = get_order(order_id, ctx)
    if not 0 < amount <= order.price - order.refunded:
        raise ValueError(f"At most {order.price - order.refunded} can be refunded.")
    order.refunded += amount
    return order


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(shop.streamable_http_app(), log_level="warning")).run([listener])
