import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT
from support.model import call, script

from tooldeck import Agent

EXAMPLE = ROOT / "examples/support"
TOKEN = "demo-token-ann"


@pytest.fixture
def shop(monkeypatch):
    with subprocess.Popen([sys.executable, EXAMPLE / "shop.py"], stdout=subprocess.PIPE, encoding="utf-8") as process:
        url = process.stdout.readline().strip()
        monkeypatch.setenv("SHOP_URL", url)
        monkeypatch.setenv("SHOP_TOKEN", TOKEN)
        yield url
        process.kill()


def desk(*args):
    command = [sys.executable, EXAMPLE / "desk.py", "ann", "ticket-1", *args]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "")
    return sorted(done.stdout.splitlines())


def complaint(order_id, asked, given):
    """The stand-in for the model follows the script in each task, which here is the problem."""
    answer = call("final_answer", order_id=order_id, refunded=given, reply="Sorry.")
    steps = [call("get_order", order_id=order_id)], [call("refund", order_id=order_id, amount=asked)], [answer]
    return {"order_id": order_id, "problem": script(*steps)}


def test_a_ticket_waits_and_is_settled_by_another_process(shop, model):
    complaints = [complaint(1, asked=40, given=10), complaint(2, asked=25, given=0)]
    assert desk("--message", script([call("list_orders")], [call("final_answer", complaints=complaints)])) == [
        "Waiting for approval: refund {'order_id': 1, 'amount': 40}",
        "Waiting for approval: refund {'order_id': 2, 'amount': 25}",
    ]
    assert desk("--refund", "1=10") == ["Order 1, 10 refunded: Sorry.", "Order 2, 0 refunded: Sorry."]

    offered = [{name for name in model.offered(position) if "__" in name} for position in (0, -1)]
    assert offered == [{"shop__list_orders", "shop__get_order"}, {"shop__get_order", "shop__refund"}]
    assert (len(model.requests), model.refusals) == (8, [])
    assert "kettle" in model.requests[1]["messages"][-1]["content"]
    assert TOKEN not in json.dumps(model.requests)
    assert not any(TOKEN.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())
    with Agent({"shop": {"url": shop, "headers": {"Authorization": f"Bearer {TOKEN}"}}}) as agent:
        orders = agent.run(script([call("get_order", order_id=1), call("get_order", order_id=2)])).tool_calls
    assert [json.loads(order.result)["refunded"] for order in orders] == [10, 0]
