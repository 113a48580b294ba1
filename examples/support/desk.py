"""A support desk. One node finds a message's complaints, and another settles each, with the customer's own token.

A refund waits for a person, who may change its amount, in any later process. With shop.py running, and
langgraph-checkpoint-sqlite installed:

    export SHOP_URL=... SHOP_TOKEN=demo-token-ann
    python desk.py ann ticket-1 --message "The kettle came dented, and the lamp flickers."
    python desk.py ann ticket-1 --refund 1=10 --refund 2=25
"""

import argparse
import operator
import os
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send
from pydantic import BaseModel

from tooldeck import Agent

SERVERS = {"shop": {"url": "${SHOP_URL}", "headers": {"Authorization": "Bearer ${user.SHOP_TOKEN}"}, "required": True}}


@dataclass
class Customer:
    """The runtime context. Unlike the state it is never stored, so each call of the graph gives it again."""

    user: str
    credentials: dict[str, str] = field(repr=False)


class Complaint(BaseModel):
    order_id: int
    problem: str


class Triage(BaseModel):
    complaints: list[Complaint]


class Settlement(BaseModel):
    order_id: int
    refunded: float
    reply: str


class Ticket(TypedDict):
    message: str
    triage: Triage
    settlements: Annotated[list[Settlement], operator.add]


def each_complaint(ticket: Ticket) -> list[Send]:
    return [Send("settle", {"complaint": complaint}) for complaint in ticket["triage"].complaints]


def build(agent: Agent) -> StateGraph:
    triage = agent.as_node(
        "Find the order that each complaint in this message is about:\n\n{message}",
        read_only=True,
        output_type=Triage,
        output="triage",
    )
    settle = agent.as_node(
        "Settle a complaint about order {complaint.order_id}, with a refund if that is fair: {complaint.problem}",
        only=["shop__get_order", "shop__refund"],
        max_steps=6,
        output_type=Settlement,
        output="settlements",
    )
    builder = StateGraph(Ticket, context_schema=Customer)
    builder.add_node("triage", triage).add_node("settle", settle)
    builder.add_edge(START, "triage").add_conditional_edges("triage", each_complaint, ["settle"])
    return builder


def decision_on(arguments: dict, refunds: dict[int, float]) -> dict:
    amount = refunds.get(arguments["order_id"])
    if amount is None:
        return {"approved": False, "reason": "No refund is due for this order."}
    return {"approved": True, "arguments": {**arguments, "amount": amount}}


def refund_in(text: str) -> tuple[int, float]:
    order_id, amount = text.split("=")
    return int(order_id), float(amount)


def main() -> None:
    parser = argparse.ArgumentParser(description="Open a ticket with --message. Without it, decide its refunds.")
    parser.add_argument("user")
    parser.add_argument("ticket")
    parser.add_argument("--message")
    parser.add_argument("--refund", type=refund_in, action="append", default=[], metavar="ORDER=AMOUNT")
    args = parser.parse_args()
    customer = Customer(args.user, {"SHOP_TOKEN": os.environ["SHOP_TOKEN"]})
    config = {"configurable": {"thread_id": f"{args.user}/{args.ticket}"}}

    with Agent(SERVERS) as agent, SqliteSaver.from_conn_string("tickets.sqlite") as saver:
        saver.serde = JsonPlusSerializer(allowed_msgpack_modules=[Complaint, Triage, Settlement])
        graph = build(agent).compile(saver)
        if args.message:
            given = {"message": args.message}
        else:
            waiting, refunds = graph.get_state(config).interrupts, dict(args.refund)
            given = Command(resume={call.id: decision_on(call.value["arguments"], refunds) for call in waiting})
        ticket = graph.invoke(given, config, context=customer)

    for settlement in ticket.get("settlements", []):
        print(f"Order {settlement.order_id}, {settlement.refunded:g} refunded: {settlement.reply}")
    for call in ticket.get("__interrupt__", []):
        print(f"Waiting for approval: {call.value['tool']} {call.value['arguments']}")


if __name__ == "__main__":
    main()
