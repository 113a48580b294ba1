"""Compiles 24 of WorkBench's templates, and scores their programs on the rows that were not recorded.

    python benchmarks/workbench.py DATA SERVER [--relay FOLDER | --model NAME] [--keep FOLDER]

DATA has templates.json and WorkBench's tables. SERVER is a script that serves its tools: `SERVER DATA --frozen`.
The templates are a seeded sample. Of each, `tooldeck batch` records five rows, `tooldeck compile --yes` writes the
program, and `tooldeck batch` runs the other rows, but for those that repeat a recorded one. The commands run in this
process, with its clock set to the data's date.

The model that compiles is the environment's, or is reached through a relay (relay.py). The agent that is recorded is a
stand-in, which makes the reads in workbench_reads.py and then the data's right writes. That flatters programs, since a
real agent's runs are less regular and some are wrong. With --record-with-model, the model is recorded instead.

A row is right if the program alone made the data's writes, in any order and ignoring case. It is wrong if the program
made any other write, or ended without making them all. No agent finishes the rows that are handed over.
"""

import argparse
import contextlib
import datetime
import json
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import time_machine
from relay import Relay
from support.model import ScriptedModel, error, text_of
from typer.testing import CliRunner
from workbench_reads import READS, TODAY

from tooldeck import ConfigError
from tooldeck.cli import app
from tooldeck.prompts.template import Template

SEED, TEMPLATES, RECORDED = 15, 24, 5
OUTCOMES = ("right", "handed over", "wrong", "no program")


class StandIn(ScriptedModel):
    """The agent, for the rows that it has been taught. It refuses any other."""

    def __init__(self):
        super().__init__(keep=False)
        self.environment["TOOLDECK_MODEL"] = "scripted"
        self.taught = {}

    def teach(self, number, text, rows):
        self.taught = {Template(text).fill(row["variables"]): (READS[number], row) for row in rows}

    def handle(self, request):
        if text_of(request.json()["messages"][1]["content"]) not in self.taught:
            return error(400, "There is no agent for this row.")
        return super().handle(request)

    def compose(self, body):
        reads, row = self.taught[text_of(body["messages"][1]["content"])]
        results = [text_of(message["content"]) for message in body["messages"] if message["role"] == "tool"]
        steps = steps_for(reads(row["variables"]), row["writes"])
        try:
            tool, arguments = next(steps)
            for result in results:
                tool, arguments = steps.send(parsed(result))
        except StopIteration:
            return {"role": "assistant", "content": "Done." if row["writes"] else "Nothing needed doing."}
        function = {"name": f"workplace__{tool}", "arguments": json.dumps(arguments)}
        call = {"id": f"call_{len(results)}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}


def steps_for(reads, writes):
    yield from reads
    for write in writes:
        yield write["tool"], write["arguments"]


def parsed(result):
    with contextlib.suppress(ValueError):
        return json.loads(result)
    return result


def tooldeck(*arguments, environment):
    """What it says is kept in the folder."""
    done = CliRunner().invoke(app, [*arguments, "--prompt", "rules.md"], env=environment)
    is_refused = not isinstance(done.exception, SystemExit | None)
    said = f"{done.output}{done.exception!r}\n" if is_refused else done.output
    Path(f"{arguments[0]}.log").write_text(said, encoding="utf-8")
    return done


def batch(name, rows, environment):
    Path(f"{name}.json").write_text(json.dumps([row["variables"] for row in rows]), encoding="utf-8")
    tooldeck("batch", "task", f"{name}.json", "-o", f"{name}.jsonl", "--yes", environment=environment)
    return [json.loads(line) for line in Path(f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def as_counted(calls):
    return Counter(
        json.dumps(
            [call["tool"], {name: str(value) for name, value in call["arguments"].items()}], sort_keys=True
        ).lower()
        for call in calls
    )


def outcome_of(record, row, write_tools):
    made = as_counted(call for call in record["tool_calls"] if call["tool"] in write_tools)
    wanted = as_counted(row["writes"])
    if record["ran_by"] != "both":
        assert (record["status"], record["ran_by"]) == ("ok", "program"), f"The program did not run: {record}"
        return "right" if made == wanted else "wrong"
    return "handed over" if made <= wanted else "wrong"


def measure(number, template, data, options, stand_in, environment):
    """In the template's own folder. Its recordings are kept, and all else is done again."""
    server = {"command": sys.executable, "args": [str(options.server), str(options.data), "--frozen"]}
    Path("servers_config.json").write_text(json.dumps({"mcpServers": {"workplace": server}}), encoding="utf-8")
    Path("rules.md").write_text(data["rules"], encoding="utf-8")
    Path("prompts").mkdir(exist_ok=True)
    Path("prompts/task.md").write_text(template["template"], encoding="utf-8")
    for stale in ("prompts/task.py", "others.jsonl"):
        Path(stale).unlink(missing_ok=True)
    recorded = template["rows"][:RECORDED]
    others = [row for row in template["rows"] if all(row["variables"] != seen["variables"] for seen in recorded)]

    stand_in.teach(number, template["template"], recorded)
    batch("recorded", recorded, environment if options.record_with_model else stand_in.environment)
    stand_in.teach(number, template["template"], [])
    compiled = tooldeck("compile", "task", "recorded.jsonl", "--yes", environment=environment)
    # A real agent may leave too few good runs. Any other refusal says nothing about programs.
    expected = SystemExit | ConfigError if options.record_with_model else SystemExit
    if compiled.exception and not isinstance(compiled.exception, expected):
        raise compiled.exception
    if compiled.exit_code:
        return Counter({"no program": len(others)})
    write_tools = {write["tool"] for each in data["templates"] for row in each["rows"] for write in row["writes"]}
    records = batch("others", others, stand_in.environment)
    return Counter(outcome_of(record, row, write_tools) for record, row in zip(records, others, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("server", type=lambda path: Path(path).resolve())
    parser.add_argument("--relay", type=lambda path: Path(path).resolve(), help="the folder of requests and replies")
    parser.add_argument("--model", help="as for tooldeck")
    parser.add_argument("--record-with-model", action="store_true")
    parser.add_argument("--keep", type=lambda path: Path(path).resolve(), help="a folder for the runs and programs")
    parser.add_argument("--first", type=int, default=TEMPLATES, help="only so many of the templates")
    options = parser.parse_args()
    data = json.loads((options.data / "templates.json").read_text(encoding="utf-8"))
    chosen = sorted(random.Random(SEED).sample(range(len(data["templates"])), TEMPLATES))[: options.first]
    for name in ("TOOLDECK_DATABASE_URL", "TOOLDECK_FALLBACK_MODEL", "LANGSMITH_TRACING"):
        os.environ.pop(name, None)

    total, compiled = Counter(), 0
    with contextlib.ExitStack() as stack:
        work = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["TOOLDECK_HOME"] = str(work / "home")
        stand_in = stack.enter_context(StandIn())
        relay = options.relay and stack.enter_context(Relay(options.relay))
        environment = dict(relay.environment) if relay else {}
        if options.model:
            environment["TOOLDECK_MODEL"] = options.model
        stack.enter_context(time_machine.travel(datetime.datetime.combine(TODAY, datetime.time(12)).astimezone()))
        for number in chosen:
            folder, template = work / f"{number:02}", data["templates"][number]
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.chdir(folder):
                counts = measure(number, template, data, options, stand_in, environment)
            total, compiled = total + counts, compiled + ("no program" not in counts)
            listed = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome])
            print(f"{number:2} {listed:32} {template['template'][:80]}", flush=True)

    if relay and relay.waiting:
        print(f"Not final: {len(relay.waiting)} requests wait. Put each one's reply beside it, and run this again.")
        print(*relay.waiting, sep="\n")
        sys.exit(3)
    print(f"{compiled} of {len(chosen)} templates have a program. Of the {total.total()} rows that were not recorded:")
    for outcome in OUTCOMES:
        print(f"  {outcome}: {total[outcome]} ({total[outcome] / total.total():.1%})")


if __name__ == "__main__":
    main()
