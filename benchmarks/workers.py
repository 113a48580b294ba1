"""Rows a second through `tooldeck batch --queue`, for 1, 2 and 4 workers. Needs PostgreSQL's initdb.

    python benchmarks/workers.py [--workers 1 2 4] [--jobs 8] [--delay 0.5] [--seconds 20]

A row is two replies of a scripted model with a call to the calculator between them. The time is that of the whole
submitting command. Postgres, the model and the workers all share this machine.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support import drop_developers_settings
from support.batches import records, running, workers, write_rows
from support.model import ScriptedModel, call, script
from support.postgres import cluster
from support.servers import write_config

from tooldeck.config.locations import bundled


def cpu_seconds(processes) -> float:
    return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes)


def measure(count: int, jobs: int, rows: int) -> str:
    write_rows(script([call("calculate", expression=f"{n} + 1")]) for n in range(rows))
    out = f"{count}.jsonl"
    with workers(count, "-j", jobs) as started:
        cpu_before, began = cpu_seconds(started), time.perf_counter()
        with running("batch", "{text}", "rows.csv", "-o", out, "--queue") as submitter:
            assert submitter.wait() == 0, submitter.said()
        seconds, cpu = time.perf_counter() - began, cpu_seconds(started) - cpu_before
        megabytes = max(psutil.Process(worker.pid).memory_info().rss for worker in started) / 1e6
    assert [record["answer"] for record in records(out)] == [str(n + 1) for n in range(rows)]
    return f"{rows / seconds:13.1f}  {cpu / rows * 1000:19.0f}  {megabytes:11.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--jobs", type=int, default=8, help="rows at once in a worker")
    parser.add_argument("--delay", type=float, default=0.5, help="seconds for a reply")
    parser.add_argument("--seconds", type=float, default=20, help="how long a run would take at the model's limit")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        cluster() as new_database,
        ScriptedModel(delay=args.delay, keep=False) as model,
    ):
        write_config(calculator={"command": "python", "args": [str(bundled() / "servers" / "calculator_server.py")]})
        drop_developers_settings()
        os.environ.update(model.environment, TOOLDECK_MODEL="openai:scripted", TOOLDECK_HOME=folder)
        print("workers  model's limit  rows a second  worker CPU ms a row  MB a worker")
        for count in args.workers:
            os.environ["TOOLDECK_DATABASE_URL"] = new_database()
            limit = count * args.jobs / (2 * args.delay)
            print(f"{count:7}  {limit:13.0f}  {measure(count, args.jobs, round(limit * args.seconds))}", flush=True)


if __name__ == "__main__":
    main()
