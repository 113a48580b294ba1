"""Model calls for 1,000 rows of a three-call template, with and without `tooldeck compile`; and the rows a second.

    python benchmarks/compiled_batch.py [--rows 1000] [--skip-agent]

The model is scripted: as the agent it makes the three calls in turn and answers, and asked for a program it gives the
one below. So this counts what the commands ask of a model, and says nothing of how well a real one writes programs.
Every hundredth row is one that the program hands over. Calls are counted at the endpoint, and writes in the server's
ledger. The times are of whole commands, with their start-up.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support import drop_developers_settings
from support.batches import records, write_rows
from support.command import tooldeck
from support.compiling import Author
from support.model import call
from support.servers import lines, shop, write_config

RECORDED = 8
TEMPLATE = "Look up order {order} and the stock of {item}, and ship it to its customer."
PROGRAM = """
orders = await query(sql=f"SELECT customer FROM orders WHERE id = {int(row['order'])}")
left = (await stock(item=row["item"]))["left"]
if len(orders) != 1 or left < 2:
    hand_over("there is no such order, or the stock is low")
await ship(ledger="ledger", text=f"{row['item']} to {orders[0]['customer']}")
"Shipped."
"""


def as_agent(task):
    words = task.replace(",", "").split()
    order, item = int(words[3]), words[8]
    return [
        [call("query", sql=f"SELECT customer FROM orders WHERE id = {order}")],
        [call("stock", item=item)],
        [call("ship", ledger="ledger", text=f"{item} to customer-{order:05}")],
        "Shipped.",
    ]


def timed(model, *arguments):
    before, began = model.count, time.perf_counter()
    done = tooldeck(*arguments, timeout=3600)
    assert done.returncode == 0, done.stderr
    return model.count - before, time.perf_counter() - began


def measure(model, count, with_agent):
    rows = [{"order": n % 1228, "item": "x" if n % 100 == 99 else f"item{n}"} for n in range(count)]
    wanted = sorted(f"{row['item']} to customer-{row['order']:05}" for row in rows)
    write_rows(rows)
    write_config(shop=shop(cwd=str(Path.cwd())))
    Path("ship.md").write_text(TEMPLATE, encoding="utf-8")
    if with_agent:
        calls, seconds = timed(model, "batch", "ship.md", "rows.csv", "-o", "agent.jsonl")
        assert sorted(lines("ledger")) == wanted
        Path("ledger").unlink()
        print(f"The agent alone: {calls:,} model calls, {count / seconds:.0f} rows a second")

    recording, _ = timed(model, "batch", "ship.md", "rows.csv", "-o", "out.jsonl", "--limit", RECORDED)
    compiling, _ = timed(model, "compile", "ship.md", "out.jsonl", "--yes")
    running, seconds = timed(model, "batch", "ship.md", "rows.csv", "-o", "out.jsonl")
    assert sorted(lines("ledger")) == wanted
    handed_over = sum(record["ran_by"] == "both" for record in records())
    handing_over = sum(record["usage"]["model_calls"] for record in records() if record["ran_by"] == "both")
    parts = {"recording": recording, "compiling": compiling, f"{handed_over} rows handed over": handing_over}
    parts["audits"] = running - handing_over
    print(f"Compiled: {sum(parts.values())} model calls {json.dumps(parts)}")
    print(f"The other {count - RECORDED:,} rows: {(count - RECORDED) / seconds:.0f} a second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--skip-agent", action="store_true", help="leave out the run with no program")
    options = parser.parse_args()
    drop_developers_settings()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), Author(keep=False) as model:
        os.environ.update(model.environment, TOOLDECK_HOME=folder)
        model.plan, model.drafts = as_agent, [PROGRAM]
        measure(model, options.rows, not options.skip_agent)


if __name__ == "__main__":
    main()
