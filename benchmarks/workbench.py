"""Compiles 24 of WorkBench's templates, and scores their programs on the rows that were not recorded.

    python benchmarks/workbench.py DATA SERVER [--relay FOLDER | --model NAME] [--keep FOLDER] [--changes]

DATA has templates.json and WorkBench's tables. SERVER is a script that serves its tools: `SERVER DATA --frozen`.
The templates are a seeded sample. Of each, `tooldeck batch` records five rows, `tooldeck compile --yes` writes the
program, and `tooldeck batch` runs the other rows, but for those that repeat a recorded one. The commands run in this
process, with its clock set to the data's date.

The model that compiles is the environment's, or is reached through a relay (relay.py). The agent that is recorded is a
stand-in, which makes the reads in workbench_reads.py and then the data's right writes. That flatters programs, since a
real agent's runs are less regular and some are wrong. With --record-with-model, the model is recorded instead.
Without that option, a recorded.jsonl that is already in a template's folder under --keep is used as it is, whoever made
it. With --reviewed, a recorded run whose writes are not the data's is left out, as by a person who has read the runs.

A row is right if the program alone made the data's writes, in any order and ignoring case. It is wrong if the program
made any other write, or ended without making them all. No agent finishes the rows that are handed over. A write that
sets a field to the value that it has does not count, and the data's backslash-n is the same as a line break.

With --changes, the programs then meet changed results (workbench_changes.py), on the rows that they got right. The
kinds of change take turns, and each draws a template, a tool and a field by a seed. A change is kept if it makes some
row wrong for the program without the `results` of its header. It is caught if no row is wrong with them.
"""

import argparse
import contextlib
import csv
import datetime
import json
import os
import random
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import time_machine
import workbench_changes
from relay import Relay
from support.model import ScriptedModel, error, text_of
from typer.testing import CliRunner
from workbench_reads import READS, TODAY

from tooldeck import ConfigError
from tooldeck.cli import app
from tooldeck.prompts.template import Template

SEED, TEMPLATES, RECORDED, CHANGES = 15, 24, 5, 20
RECORDS = {}  # the tables' rows, by the name and value of their id
OUTCOMES = ("right", "handed over", "wrong", "no program")


@dataclass
class Compiled:
    """A template that has a program, with the rows that it got right and their records."""

    number: int
    folder: Path
    rows: list
    records: list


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


def batch(name, rows, environment, *, is_fresh=True):
    if is_fresh:
        Path(f"{name}.jsonl").unlink(missing_ok=True)
    Path(f"{name}.json").write_text(json.dumps([row["variables"] for row in rows]), encoding="utf-8")
    tooldeck("batch", "task", f"{name}.json", "-o", f"{name}.jsonl", "--yes", environment=environment)
    return records_in(f"{name}.jsonl")


def records_in(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def configure(options, change=()):
    arguments = [str(options.server), str(options.data), "--frozen"]
    if change:
        arguments = [workbench_changes.__file__, *change, sys.executable, *arguments]
    servers = {"workplace": {"command": sys.executable, "args": arguments}}
    Path("servers_config.json").write_text(json.dumps({"mcpServers": servers}), encoding="utf-8")


def read_tables(data):
    for path in (data / "processed").glob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            for record in csv.DictReader(file):
                key = next(iter(record))
                RECORDS[key, record[key]] = record


def changes_nothing(arguments):
    """Return whether the call sets a field to the value that it has."""
    records = (RECORDS.get((name, str(value)), {}) for name, value in arguments.items())
    return "field" in arguments and any(it.get(arguments["field"]) == arguments["new_value"] for it in records)


def as_counted(calls):
    def as_text(call):
        arguments = {name: str(value).replace("\\n", "\n") for name, value in call["arguments"].items()}
        return json.dumps([call["tool"], arguments], sort_keys=True).lower()

    return Counter(as_text(call) for call in calls if not changes_nothing(call["arguments"]))


def writes_in(record):
    return as_counted(
        call for call in record["tool_calls"] if call["effect"] != "read" and call["server"] == "workplace"
    )


def outcome_of(record, row):
    made, wanted = writes_in(record), as_counted(row["writes"])
    if record["ran_by"] != "both":
        assert (record["status"], record["ran_by"]) == ("ok", "program"), f"The program did not run: {record}"
        return "right" if made == wanted else "wrong"
    return "handed over" if made <= wanted else "wrong"


def outcomes_of(records, rows):
    return [outcome_of(record, row) for record, row in zip(records, rows, strict=True)]


def record_runs(number, template, options, stand_in, environment):
    rows = template["rows"][:RECORDED]
    if options.record_with_model:
        return batch("recorded", rows, environment, is_fresh=False)
    if Path("recorded.jsonl").exists():
        return records_in("recorded.jsonl")
    if number not in READS:
        sys.exit(f"The stand-in has no reads for template {number}. Add --record-with-model.")
    stand_in.teach(number, template["template"], rows)
    records = batch("recorded", rows, stand_in.environment)
    stand_in.teach(number, template["template"], [])
    return records


def right_runs_among(records, template):
    wanted = {json.dumps(row["variables"], sort_keys=True): as_counted(row["writes"]) for row in template["rows"]}
    return [record for record in records if writes_in(record) == wanted[json.dumps(record["input"], sort_keys=True)]]


def measure(number, template, data, options, stand_in, environment):
    """In the template's own folder. Its recordings are kept, and all else is done again."""
    configure(options)
    Path("rules.md").write_text(data["rules"], encoding="utf-8")
    Path("prompts").mkdir(exist_ok=True)
    Path("prompts/task.md").write_text(template["template"], encoding="utf-8")
    Path("prompts/task.py").unlink(missing_ok=True)
    recorded = record_runs(number, template, options, stand_in, environment)
    others = [row for row in template["rows"] if all(row["variables"] != seen["input"] for seen in recorded)]
    right = right_runs_among(recorded, template)
    if len(right) < len(recorded):
        print(f"{number:2} has {len(recorded) - len(right)} of {len(recorded)} recorded runs with other writes")
    Path("reviewed.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in right), encoding="utf-8")

    runs = "reviewed.jsonl" if options.reviewed else "recorded.jsonl"
    compiled = tooldeck("compile", "task", runs, "--yes", environment=environment)
    # A real agent may leave too few good runs. Any other refusal says nothing about programs.
    has_bad_runs = len(right) < len(recorded) or any(record["status"] != "ok" for record in recorded)
    if compiled.exception and not isinstance(
        compiled.exception, (SystemExit | ConfigError) if has_bad_runs else SystemExit
    ):
        raise compiled.exception
    if compiled.exit_code:
        return Counter({"no program": len(others)}), None
    records = batch("others", others, stand_in.environment)
    outcomes = outcomes_of(records, others)
    kept = [position for position, outcome in enumerate(outcomes) if outcome == "right"]
    return Counter(outcomes), Compiled(number, Path.cwd(), [others[at] for at in kept], [records[at] for at in kept])


def drawn_changes(programs, seed):
    """Return, for each kind, the changes that alter a result which some program reads, in a seeded order."""
    by_kind = {kind: [] for kind in workbench_changes.KINDS}
    for program in programs:
        source = (program.folder / "prompts/task.py").read_text(encoding="utf-8").partition("# ///\n")[2]
        reads = [call for record in program.records for call in record["tool_calls"] if call["effect"] == "read"]
        for tool in sorted({call["tool"] for call in reads}):
            results = [parsed(call["result"]) for call in reads if call["tool"] == tool]
            for change in workbench_changes.changes_of(tool, results, source):
                by_kind[change.kind].append((program, change))
    chance = random.Random(seed)
    return [chance.sample(changes, len(changes)) for changes in chance.sample([*by_kind.values()], len(by_kind))]


def outcomes_under(change, program, options, stand_in, *, is_checked):
    with contextlib.chdir(program.folder):
        path = Path("prompts/task.py")
        whole = path.read_text(encoding="utf-8")
        unchecked = re.sub(r"(?ms)^# \[results\..*?^(?=# ///$)", "", whole)
        assert unchecked != whole
        try:
            configure(options, change)
            path.write_text(whole if is_checked else unchecked, encoding="utf-8")
            # A program that pages through changed results may never come to their end.
            records = batch("changed", program.rows, stand_in.environment | {"TOOLDECK_PROGRAM_CALLS": "60"})
            return Counter(outcomes_of(records, program.rows))
        finally:
            configure(options)
            path.write_text(whole, encoding="utf-8")


def measure_changes(programs, options, stand_in):
    kinds, tried, caught = drawn_changes(programs, options.seed), 0, []
    while kinds and len(caught) < options.changes:
        waiting = kinds.pop(0)
        while waiting:
            program, change = waiting.pop()
            tried += 1
            harmed = outcomes_under(change, program, options, stand_in, is_checked=False)["wrong"]
            if harmed:
                wrong = outcomes_under(change, program, options, stand_in, is_checked=True)["wrong"]
                caught.append(not wrong)
                about = f"{program.number:2} {change.kind}: {change.tool} {change.field}"
                print(f"{'MISSED' if wrong else 'caught'} {about:72} wrong rows: {harmed}, then {wrong}", flush=True)
                kinds.append(waiting)
                break
    print(f"Of {tried} changes, {len(caught)} made the unchecked program act wrongly.")
    print(f"  handed over before a wrong write: {sum(caught)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("server", type=lambda path: Path(path).resolve())
    parser.add_argument("--relay", type=lambda path: Path(path).resolve(), help="the folder of requests and replies")
    parser.add_argument("--model", help="as for tooldeck")
    parser.add_argument("--record-with-model", action="store_true")
    parser.add_argument("--keep", type=lambda path: Path(path).resolve(), help="a folder for the runs and programs")
    parser.add_argument("--first", type=int, help="only so many of the templates")
    parser.add_argument("--templates", type=int, nargs="+", help="these, by their positions in templates.json")
    parser.add_argument("--reviewed", action="store_true", help="leave out the recorded runs that are wrong")
    parser.add_argument("--changes", type=int, nargs="?", const=CHANGES, help="find so many harmful changes, or 20")
    parser.add_argument("--seed", type=int, default=SEED, help="draws the changes")
    options = parser.parse_args()
    data = json.loads((options.data / "templates.json").read_text(encoding="utf-8"))
    read_tables(options.data)
    sample = sorted(random.Random(SEED).sample(range(len(data["templates"])), TEMPLATES))
    chosen = (options.templates or sample)[: options.first]
    for name in ("TOOLDECK_DATABASE_URL", "TOOLDECK_FALLBACK_MODEL", "LANGSMITH_TRACING"):
        os.environ.pop(name, None)

    total, programs = Counter(), []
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
                counts, program = measure(number, template, data, options, stand_in, environment)
            total += counts
            programs += [program] if program else []
            listed = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome])
            print(f"{number:2} {listed:32} {template['template'][:80]}", flush=True)

        if relay and relay.waiting:
            print(f"Not final: {len(relay.waiting)} requests wait. Put each one's reply beside it, and run this again.")
            print(*relay.waiting, sep="\n")
            sys.exit(3)
        print(f"{len(programs)} of {len(chosen)} templates have a program. Of the {total.total()} new rows:")
        for outcome in OUTCOMES:
            print(f"  {outcome}: {total[outcome]} ({total[outcome] / total.total():.1%})")
        if options.changes:
            measure_changes(programs, options, stand_in)


if __name__ == "__main__":
    main()
