"""What programs cost: rows a second, the time of a call or an approval as a program grows, and memory over many runs.

    python benchmarks/programs.py [--rows 1000] [--calls 100 1000] [--approvals 150] [--runs 10000] [--only PART]

There is no model. The server is the chaos test's, which answers at once, and shares this machine.
"""

import argparse
import contextlib
import gc
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import drop_developers_settings

from tooldeck import Agent

SERVER = {"command": sys.executable, "args": ["-S", str(Path(__file__).resolve().parent / "chaos_server.py")]}
THREE_CALLS = "await look()\nawait look()\nawait note(tag=row['n'])"
MANY_CALLS = "for n in range(row['n']):\n    await note(tag=n)\n'done'"
TWO_KILOBYTES = "await look()\nrow['n'] + ' word' * 400"


def timed(work, *arguments):
    """Seconds on the clock, and of this process's CPU."""
    began, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    return time.perf_counter() - began, time.process_time() - cpu


def measure(agent, rows, counts):
    def batch(count):
        results = agent.batch("three.md", [{"n": n} for n in range(count)])
        assert all(result.ok and len(result.tool_calls) == 3 for result in results), results[0]

    def alone(count):
        assert agent.run(template="many.md", variables={"n": count}).answer == "done"

    def in_a_thread(count):
        assert agent.run(template="many.md", variables={"n": count}, thread_id=str(count)).answer == "done"

    def under_a_checkpointer(count):
        with SqliteSaver.from_conn_string(f"{count}.sqlite") as saver:
            builder = StateGraph(dict).add_node("work", agent.as_node(template="many.md")).add_edge(START, "work")
            assert builder.compile(saver).invoke({"n": count}, {"configurable": {"thread_id": "1"}})["answer"] == "done"

    batch(8)
    seconds, cpu = timed(batch, rows)
    print(f"{rows} rows: {rows / seconds:.0f} a second, {cpu / rows * 1000:.1f} ms of CPU each")
    for work in (alone, in_a_thread, under_a_checkpointer):
        for count in counts:
            seconds, cpu = timed(work, count)
            print(
                f"{count} calls {work.__name__}: {seconds / count * 1000:.1f} ms each, {cpu / count * 1000:.1f} of CPU"
            )
    for count in counts:
        print(f"{count} calls: {Path(f'{count}.sqlite').stat().st_size / count / 1000:.0f} KB of checkpoints each")


def measure_approvals(agent, count):
    def approve():
        assert agent.resume("approvals", True).status in ("paused", "ok")

    agent.run(template="many.md", variables={"n": count}, thread_id="approvals")
    costs = [timed(approve)[1] * 1000 for _ in range(count)]
    print(f"An approval: {median(costs[5:15]):.0f} ms of CPU at the 10th, {median(costs[-10:]):.0f} at the {count}th")


def measure_memory(agent, runs):
    """Resident memory after each tenth of the runs, whose rows and answers all differ."""
    for n in range(runs + 1):
        assert agent.run(template="long.md", variables={"n": f"{n} " + "x" * 2000}).ran_by == "program"
        if n % max(runs // 10, 1) == 0:
            gc.collect()
            own, workers = psutil.Process().memory_info().rss, []
            for child in psutil.Process().children():
                with contextlib.suppress(psutil.NoSuchProcess):  # Monty replaces a worker after 1,000 runs
                    workers += [child.memory_info().rss] if "monty" in child.name() else []
            print(f"After {n + 1} runs: {own / 1e6:.1f} MB, and {sum(workers) / 1e6:.1f} MB in {len(workers)} workers")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--calls", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--approvals", type=int, default=150)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--only", choices=["speed", "approvals", "memory"])
    options = parser.parse_args()
    drop_developers_settings()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["TOOLDECK_HOME"] = folder
        for name, source in (("three", THREE_CALLS), ("many", MANY_CALLS), ("long", TWO_KILOBYTES)):
            Path(f"{name}.md").write_text("Do {n}.", encoding="utf-8")
            Path(f"{name}.py").write_text(source, encoding="utf-8")
        parts = {
            "speed": ({}, lambda agent: measure(agent, options.rows, options.calls)),
            "approvals": ({"approval": "ask"}, lambda agent: measure_approvals(agent, options.approvals)),
            "memory": ({}, lambda agent: measure_memory(agent, options.runs)),
        }
        for name, (entry, part) in parts.items():
            if options.only in (None, name):
                with Agent({"bank": SERVER | {"cwd": folder} | entry}, program=True) as agent:
                    part(agent)


if __name__ == "__main__":
    main()
