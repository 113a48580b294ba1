"""The CPU time that recording adds to a run, through Python, the command line and HTTP.

    python benchmarks/recording.py [--runs 60] [--commands 7]

A run is a template that makes one call and answers. Its result is JSON, of 100 bytes or of 1 MB. Runs with and without
a record take turns, in a store that is full already, so that each record also pushes an old one out. The model is
scripted. Only in the first rows is its endpoint in the process that is measured. Servers' time is not counted, except
on the command line, which starts them.
"""

import argparse
import contextlib
import os
import resource
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support import drop_developers_settings
from support.command import tooldeck
from support.model import ScriptedModel, call
from support.servers import shop, write_config
from support.web import serve_command

from tooldeck import Agent
from tooldeck.threads.recorded_runs import MOST_RUNS

ROWS = {"small": 1, "large": 10_000}


def steps_for(rows):
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})"
    return [[call("query", sql=f"{numbers} SELECT i, printf('%075d', i) AS text FROM n")], "Done."]


def compare(way, model, count, without, with_record):
    """Each of the two is a function that does a run, and one that reads the CPU clock."""
    for size, rows in ROWS.items():
        model.steps, costs = steps_for(rows), ([], [])
        for number in range(1 + (count if rows == 1 else max(5, count // 6))):
            for spent, (run, clock) in zip(costs, (without, with_record), strict=True):
                began = clock()
                run(str(number))
                spent.append(1000 * (clock() - began))
        average = statistics.mean if way == "HTTP" else statistics.median  # that clock ticks every 10 ms
        off, on = (average(spent[1:]) for spent in costs)
        print(f"{way:<13}{size:<7}{off:>9.1f}{on:>9.1f}{on - off:>+8.1f}", flush=True)


def in_python(agent):
    def run(name):
        assert agent.run(template="job", variables={"name": name}).ok

    return run, time.process_time


def as_command(*flags):
    def run(name):
        assert tooldeck("run", "-t", "job", "--var", f"name={name}", *flags).returncode == 0

    return run, lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def over_http(api):
    def run(name):
        assert api.ok("/run", template="job", variables={"name": name})["status"] == "ok"

    return run, lambda: sum(psutil.Process(api.process.pid).cpu_times()[:2])


def fill_store(agent):
    table = agent.store.recorded_runs
    run = table.find(agent.run("Hello").record_id)
    for number in range(MOST_RUNS):
        table.save(replace(run, id=str(number)), "x" * 3000)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--commands", type=int, default=7)
    chosen = parser.parse_args()
    drop_developers_settings()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), ScriptedModel(keep=False) as model:
        os.environ |= model.environment | {"TOOLDECK_HOME": str(Path(folder, "home"))}
        write_config(shop=shop())
        Path("prompts").mkdir()
        Path("prompts/job.md").write_text("List the orders of {name}.", encoding="utf-8")
        print(f"{'ms of CPU':<20}{'without':>9}{'with':>9}{'added':>8}")
        with Agent(program=False) as plain, Agent(program=False, record=True) as recording:
            fill_store(recording)
            compare("Python", model, chosen.runs, in_python(plain), in_python(recording))
        with serve_command("--no-record") as plain, serve_command() as recording:
            compare("HTTP", model, chosen.runs, over_http(plain), over_http(recording))
        if chosen.commands:
            compare("Command line", model, chosen.commands, as_command("--no-record"), as_command())


if __name__ == "__main__":
    main()
