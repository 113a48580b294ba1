"""What programs cost: rows a second for a template of three calls, and the time of one call as a program grows.

    python benchmarks/programs.py [--rows 1000] [--calls 100 1000]

There is no model. The server is the chaos test's, which answers at once, and shares this machine.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import drop_developers_settings

from tooldeck import Agent

SERVER = {"command": sys.executable, "args": ["-S", str(Path(__file__).resolve().parent / "chaos_server.py")]}
THREE_CALLS = "await look()\nawait look()\nawait note(tag=row['n'])"
MANY_CALLS = "for n in range(row['n']):\n    await note(tag=n)\n'done'"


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--calls", type=int, nargs="+", default=[100, 1000])
    options = parser.parse_args()
    drop_developers_settings()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["TOOLDECK_HOME"] = folder
        for name, source in (("three", THREE_CALLS), ("many", MANY_CALLS)):
            Path(f"{name}.md").write_text("Do {n}.", encoding="utf-8")
            Path(f"{name}.py").write_text(source, encoding="utf-8")
        with Agent({"bank": SERVER | {"cwd": folder}}, program=True) as agent:
            measure(agent, options.rows, options.calls)


if __name__ == "__main__":
    main()
