"""Model calls for 1,000 calls of one node in a running process, with recording, compiling and audits included.

    python benchmarks/live_node.py [--calls 1000] [--skip-agent]

The template and the scripted model are those of compiled_batch.py, so this counts what is asked of a model, and says
nothing of how well a real one writes programs. After the node's first calls, `tooldeck compile` learns from their
records in another process, and the node takes the program up without a restart. Every hundredth call is one that the
program hands over. Model calls are counted at the endpoint, and writes in the server's ledger.
"""

import argparse
import contextlib
import json
import os
import tempfile
import time
from pathlib import Path
from typing import TypedDict

from compiled_batch import PROGRAM, RECORDED, TEMPLATE, as_agent
from langgraph.graph import START, StateGraph
from support import drop_developers_settings
from support.command import tooldeck
from support.compiling import Author
from support.servers import lines, shop, write_config

from tooldeck import Agent

MOST_CALLS_PER_THOUSAND = 100


class State(TypedDict, total=False):
    order: int
    item: str
    result: dict


def graph_of(agent):
    node = agent.as_node(template="ship", result="result")
    return StateGraph(State).add_node("ship", node).add_edge(START, "ship").compile()


def call_node(graph, rows):
    results = [graph.invoke(row)["result"] for row in rows]
    assert all(result["status"] == "ok" for result in results)
    return results


def command(*arguments):
    done = tooldeck(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def measure(model, count, with_agent):
    rows = [{"order": n % 1228, "item": "x" if n % 100 == 99 else f"item{n}"} for n in range(count)]
    wanted = sorted(f"{row['item']} to customer-{row['order']:05}" for row in rows)
    write_config(shop=shop(cwd=str(Path.cwd())))
    Path("prompts").mkdir()
    Path("prompts/ship.md").write_text(TEMPLATE, encoding="utf-8")
    if with_agent:
        with Agent() as agent:
            tokens = sum(map(tokens_of, call_node(graph_of(agent), rows)))
        assert sorted(lines("ledger")) == wanted
        print(f"The agent alone: {model.count:,} model calls, {tokens:,} tokens")
        Path("ledger").unlink()
        model.count = 0

    with Agent(record=True) as agent:
        graph = graph_of(agent)
        call_node(graph, rows[:RECORDED])
        recording = model.count
        command("compile", "ship", "--yes")
        compiling, began = model.count - recording, time.perf_counter()
        results = call_node(graph, rows[RECORDED:])
        seconds = time.perf_counter() - began
    assert sorted(lines("ledger")) == wanted
    counts = json.loads(command("prompts", "ship", "--json"))[0]["program"]
    handing_over = sum(result["usage"]["model_calls"] for result in results)
    parts = {
        "recording": recording,
        "compiling": compiling,
        f"{counts['hand_overs']} hand-overs": handing_over,
        f"{counts['audits']} audits": model.count - recording - compiling - handing_over,
    }
    print(f"Recorded, compiled and audited: {model.count} model calls {json.dumps(parts)}")
    print(
        f"The other {len(results):,} calls: {len(results) / seconds:.0f} a second, and by `tooldeck prompts`: {counts}"
    )
    assert count < 1000 or model.count <= MOST_CALLS_PER_THOUSAND * count / 1000


def tokens_of(result):
    return result["usage"]["input_tokens"] + result["usage"]["output_tokens"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--skip-agent", action="store_true", help="leave out the calls with no program")
    options = parser.parse_args()
    drop_developers_settings()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), Author(keep=False) as model:
        os.environ.update(model.environment, TOOLDECK_HOME=folder)
        model.plan, model.drafts = as_agent, [PROGRAM]
        measure(model, options.calls, not options.skip_agent)


if __name__ == "__main__":
    main()
