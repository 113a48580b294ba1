"""Peak memory and speed of `tooldeck batch` at 1,000 and 10,000 rows.

    python benchmarks/batch_memory.py [--rows 1000 10000] [--output csv]

A row is 1 KB of text, which a scripted model gives back at once. On Linux, mapped files are not counted: the system
drops them during a long run, which would hide growth.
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
from support.batches import running, write_rows
from support.model import ScriptedModel
from support.servers import raw, write_config


def measure(rows: int, suffix: str) -> str:
    write_rows(f"{n:09} " * 100 for n in range(rows))
    began, peak, cpu = time.perf_counter(), 0, 0.0
    with running("batch", "{text}", "rows.csv", "-o", f"{rows}.{suffix}") as batch:
        process = psutil.Process(batch.pid)
        while batch.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                memory, cpu = process.memory_info(), sum(process.cpu_times()[:2])
                peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.02)
        assert batch.returncode == 0, batch.said()
    return f"{peak / 1e6:7.1f}  {rows / (time.perf_counter() - began):13.0f}  {cpu / rows * 1000:12.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--output", choices=["jsonl", "csv", "xlsx"], default="csv")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), ScriptedModel(keep=False) as model:
        drop_developers_settings()
        os.environ.update(model.environment, TOOLDECK_MODEL="openai:scripted")
        write_config(quick=raw("echo"))
        print("   rows  peak MB  rows a second  CPU ms a row")
        for rows in args.rows:
            os.environ["TOOLDECK_HOME"] = f"home-{rows}"  # a cached list of tools would spare later runs some memory
            print(f"{rows:7}  {measure(rows, args.output)}", flush=True)


if __name__ == "__main__":
    main()
