"""The CPU time of a run with each feature, through Python, HTTP and the command line, on a small and a large input.

    python benchmarks/features.py [--runs 60] [--commands 3] [--only FEATURE...]

A run is a template that reads a result and then makes one write. The result has 100 bytes or 1 MB, and is JSON except
for the guard, which gets prose. For listed tools the result is small, and there are 60 tools or 600 instead of two.
The model is scripted, and its endpoint shares the process only in the Python column. The server answers from a file,
and its time counts only on the command line, which starts it.
"""

import argparse
import contextlib
import json
import os
import random
import resource
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support import drop_developers_settings
from support.command import tooldeck
from support.compiling import Author
from support.model import call
from support.servers import raw, write_config
from support.web import serve_command

from tooldeck import Agent
from tooldeck.threads.recorded_runs import MOST_RUNS

PROGRAM = 'await list_orders(text=row["name"])\nawait create_note(text=row["name"])\n"Done."'
WORDS = ["order", "customer", "invoice", "parcel", "refund", "address", "payment", "account", "report", "stock"]


@dataclass(frozen=True)
class Feature:
    record: bool = False
    program: bool = False
    audit: float = 0
    is_prose: bool = False
    has_many_tools: bool = False

    @property
    def flags(self):
        on_or_off = ["--program" if self.program else "--no-program", *([] if self.record else ["--no-record"])]
        return [*on_or_off, "--audit", self.audit]

    @property
    def model_calls(self):
        return 0 if self.program and not self.audit else 3


FEATURES = {
    "plain": Feature(),
    "record": Feature(record=True),
    "program": Feature(program=True),
    "audit": Feature(program=True, audit=1),
    "guard": Feature(is_prose=True),
    "listed": Feature(has_many_tools=True),
}


def tool(name, description):
    schema = {"type": "object", "properties": {"text": {"type": "string", "description": description}}}
    return {"name": name, "description": description, "inputSchema": schema}


def write_project(feature, is_large):
    def sentence():
        return " ".join(f"{word}{chance.randrange(1000)}" for word in chance.sample(WORDS, 8)) + "."

    chance = random.Random(1)
    sentences = [sentence() for _ in range(10_000 if is_large and not feature.has_many_tools else 1)]
    orders = [{"id": number, "text": text} for number, text in enumerate(sentences)]
    result = " ".join(sentences) if feature.is_prose else json.dumps(orders, indent=1)
    tools = [tool("list_orders", "List the orders of a customer."), tool("create_note", "Note the orders.")]
    if feature.has_many_tools:
        tools += [tool(f"get_thing_{number}", sentence()) for number in range(598 if is_large else 58)]
    write_config(shop=raw(*tools, results={"list_orders": {"content": [{"type": "text", "text": result}]}}))
    Path("prompts").mkdir(exist_ok=True)
    Path("prompts/job.md").write_text("List and note the orders of {name}", encoding="utf-8")
    Path("prompts/job.py").write_text(PROGRAM, encoding="utf-8")


def as_agent(task):
    name = task.split()[-1]
    return [[call("shop__list_orders", text=name)], [call("shop__create_note", text=name)], "Done."]


@contextlib.contextmanager
def in_python(feature):
    with Agent(record=feature.record, program=feature.program, audit=feature.audit) as agent:
        yield lambda name: agent.run(template="job", variables={"name": name}).status, time.process_time


@contextlib.contextmanager
def over_http(feature):
    with serve_command(*feature.flags) as api:
        process = psutil.Process(api.process.pid)
        yield (
            lambda name: api.ok("/run", template="job", variables={"name": name})["status"],
            lambda: sum(process.cpu_times()[:2]),
        )


@contextlib.contextmanager
def as_command(feature):
    def run(name):
        done = tooldeck("run", "-t", "job", "--var", f"name={name}", "--json", *feature.flags)
        return json.loads(done.stdout)["status"]

    yield run, lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def milliseconds(interface, feature, model, count):
    """Return the mean CPU time of the runs after the first."""

    def run_and_wait(number):
        wanted = model.count + feature.model_calls
        assert run(f"customer{number}") == "ok"
        while model.count < wanted:  # for its audit
            time.sleep(0.01)
        assert model.count == wanted

    with interface(feature) as (run, clock):
        run_and_wait(0)
        began = clock()
        for number in range(count):
            run_and_wait(number + 1)
        return 1000 * (clock() - began) / count


def fill_store():
    """Fill the store, so that each record also pushes an old one out."""
    with Agent({}, record=True) as agent:
        table = agent.store.recorded_runs
        run = table.find(agent.run("Hello").record_id)
        for number in range(MOST_RUNS):
            table.save(replace(run, id=str(number)), "x" * 3000)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=60, help="a sixth of these are made with a large input")
    parser.add_argument("--commands", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=FEATURES, default=FEATURES)
    chosen = parser.parse_args()
    drop_developers_settings()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), Author(keep=False) as model:
        os.environ |= model.environment | {"TOOLDECK_HOME": str(Path(folder, "home"))}
        os.environ["TOOLDECK_TOOL_SEARCH"] = "keywords"
        fill_store()
        model.plan = as_agent
        print(f"{'ms of CPU':<16}{'Python':>9}{'HTTP':>9}{'Command':>9}")
        for name in chosen.only:
            for size, runs in (("small", chosen.runs), ("large", max(chosen.runs // 6, 1))):
                write_project(FEATURES[name], size == "large")
                counts = {in_python: runs, over_http: runs, as_command: chosen.commands}
                times = [milliseconds(way, FEATURES[name], model, count) for way, count in counts.items() if count]
                print(f"{name:<9}{size:<7}" + "".join(f"{each:>9.1f}" for each in times), flush=True)


if __name__ == "__main__":
    main()
