"""A batch's records, as the runs that a program is written from and checked on."""

import datetime
import functools
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from tooldeck.agent import builtins, long_results
from tooldeck.agent.result import Result, ToolCall
from tooldeck.batch import tables
from tooldeck.batch.job import RECORDED_ROWS
from tooldeck.batch.journal import Record, is_record_of, parse_record
from tooldeck.batch.marks import marks_of
from tooldeck.batch.output import journal_beside
from tooldeck.batch.plan import values_in
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs import values
from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.program import Program
from tooldeck.programs.replay import Made, as_sent
from tooldeck.programs.results import plain_value
from tooldeck.programs.sandbox import Reply, Request
from tooldeck.prompts.template import Template
from tooldeck.secrets import Secrets, is_secret_name
from tooldeck.text import counted, encodable, shortened
from tooldeck.toolbox.names import alias

MOST_SHOWN = 6
_MOST_KEPT_BACK = 40
_SHORTEST_SECRET = 8
_LONGEST_LIST = 500
_UNANSWERED_IN_OLD_RECORDS = "The call was not repeated; if it had begun, it may have had effects."
_SURELY_SECRET = re.compile("pass|secret", re.IGNORECASE)  # a token or a signature may be a mere word


@dataclass(frozen=True)
class Recording:
    """One row that the agent did."""

    name: str  # for people, such as "row 3"
    row: JsonObject
    date: str
    calls: list[Made]
    answer: str
    output: Json = None
    was_handed_over: bool = False
    is_dated: bool = True  # if not, the date is its file's

    @property
    def tools(self) -> frozenset[str]:
        """The tools that it called with success."""
        return frozenset(str(call.request.tool) for call in self.calls if call.succeeded)

    def repeats(self, other: "Recording") -> bool:
        """Return whether it repeats a run with the same values. On another day, its calls and output must match too."""
        requests, others = ([call.request for call in run.calls] for run in (self, other))
        return self.date == other.date or (bool(self.row) and requests == others and self.output == other.output)


@dataclass
class Recordings:
    """The runs of one template that can serve, and why the others cannot."""

    template: Template
    versions: list[tuple[Template, str]]  # it and its translations, each with the digest that its records have
    functions: Functions
    runs: list[Recording] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # by reason
    how_to_record: ClassVar[str] = "Record some: tooldeck batch TEMPLATE ROWS --limit 8 --no-program -o runs.jsonl"

    def read(self, paths: Sequence[Path]) -> None:
        """Read the runs in batches' outputs. Raises ConfigError, also if too few can serve."""
        by_values: defaultdict[str, list[Recording]] = defaultdict(list)
        for path in map(_journal_of, paths):
            for record in _records_in(path):
                name = f"row {record['id']} of {path.name}" if len(paths) > 1 else f"row {record['id']}"
                try:
                    run = self._run_in(record, name, path)
                except Unusable as why:
                    self.left_out[str(why)] += 1
                except (LookupError, TypeError, ValueError, AttributeError):
                    self.left_out["the record is damaged"] += 1
                else:
                    alike = by_values[json.dumps(run.row, sort_keys=True)]
                    if any(map(run.repeats, alike)):
                        self.left_out["an earlier run has the same values, so it could not count as unseen"] += 1
                    else:
                        alike.append(run)
                        self.runs.append(run)
        self.check_enough()

    def leave_out(self, names: Sequence[str]) -> None:
        """Leave out the runs that the user names, as the report does or without the word "row". Raises ConfigError."""
        for name in dict.fromkeys(names):
            kept = [run for run in self.runs if run.name not in (name, f"row {name}")]
            if len(kept) == len(self.runs):
                known = shortened(", ".join(run.name for run in self.runs), _LONGEST_LIST)
                raise ConfigError(f'--without "{name}" names no run that can serve. Those are: {known}.')
            self.left_out["--without names it"] += len(self.runs) - len(kept)
            self.runs = kept
        self.check_enough()

    def check_enough(self) -> None:
        """Raise ConfigError if the runs are too few, or if any program would pass on them."""
        if len(self.runs) < 2:
            too_few = f"Compiling needs a run to show the model and another to check on, and has {len(self.runs)}."
            raise ConfigError("\n".join([too_few, *self.about_left_out(), self.how_to_record]))
        if self.template.output is None and not any(run.tools for run in self.runs):
            raise ConfigError(
                "These runs used no tool, and answers in words are not compared, so any program would pass. "
                "Give the template an output schema, and record again."
            )

    def about_left_out(self) -> list[str]:
        """Return a line for each reason why runs were left out."""
        return [f"Left out {counted(count, 'run')}: {why}." for why, count in self.left_out.most_common()]

    def hide_secrets(self, text: str) -> str:
        """Hide the secrets of the config and the environment, and what the runs hold under a secret's name."""
        return Secrets([text], self._named_secrets).hide(text)

    def without_secrets(self, run: Recording) -> Recording:
        """Hide a run's secrets before it is abridged, after which half of one could not be found."""

        def hidden(data: Json) -> Json:
            return Secrets([values.as_text(data)], self._named_secrets).hide_in(data)

        calls = [
            Made(
                Request(call.request.tool, hidden(call.request.arguments)),
                Reply(hidden(call.reply.value), hidden(call.reply.error)),
            )
            for call in run.calls
        ]
        return replace(run, row=hidden(run.row), calls=calls, answer=hidden(run.answer), output=hidden(run.output))

    @functools.cached_property
    def _named_secrets(self) -> set[str]:
        data = [[run.row, *([call.request.arguments, call.reply.value] for call in run.calls)] for run in self.runs]
        return set(_secrets_in(data))

    def divided(self) -> tuple[list[Recording], list[Recording]]:
        """Return the runs to show and those to keep back. Each kind of run is among both, if it can be."""
        kinds = defaultdict(list)
        for run in self.runs:
            kinds[run.was_handed_over, run.tools].append(run)
        groups = sorted(kinds.values(), key=lambda runs: not runs[0].was_handed_over)
        reserved = [runs.pop() for runs in groups if len(runs) > 1]
        others = [run for runs in itertools.zip_longest(*groups) for run in runs if run]
        count = min(MOST_SHOWN, len(self.runs) - max(1, len(self.runs) * 2 // 5))
        shown, kept_back = others[:count], [*reserved, *others[count:]][:_MOST_KEPT_BACK]
        return sorted(shown, key=self.runs.index), sorted(kept_back, key=self.runs.index)

    def _run_in(self, record: Record, name: str, path: Path) -> Recording:
        stamp, result = record["batch"], Result.from_dict(record)
        versions = [version for version, stamped in self.versions if stamped == stamp["template"]]
        if not versions:
            raise Unusable("it was made with another template, --schema, --prompt or --user than is given here")
        if not result.ok or stamp.get("redo"):
            raise Unusable("it failed, or is not finished")
        if result.ran_by == "program":
            raise Unusable("a program did it, so it shows nothing new")
        if "server_down" in marks_of(record):
            raise Unusable("a server was unavailable when it ran")
        row = _row_in(record, name, versions)
        calls = [self.made(call, str(position), stamp) for position, call in enumerate(result.tool_calls)]
        date = stamp.get("date") or datetime.date.fromtimestamp(path.stat().st_mtime).isoformat()
        return Recording(
            name,
            row,
            datetime.date.fromisoformat(date).isoformat(),
            list(filter(None, calls)),
            result.answer,
            result.output,
            was_handed_over=result.ran_by == "both",
            is_dated="date" in stamp,
        )

    def made(self, call: ToolCall, position: str, stamp: JsonObject) -> Made | None:
        """Return a call as a program would make it, or None if it is no part of the task, as a search for tools is."""
        function = self.functions.by_tool.get(alias(call.server, call.tool))
        if function is None and call.server == builtins.SERVER and call.tool == "read_resource":
            raise Unusable("it read a resource, which a program cannot do")
        if function is None and (call.is_error or call.server == builtins.SERVER):
            return None
        if function is None:
            raise Unusable(f'it called "{alias(call.server, call.tool)}", which is not available now')
        if call.outcome_unknown or (function.is_write and _is_old_and_unanswered(call)):
            raise Unusable("the outcome of one of its calls is unknown")
        request = Request(function.tool, as_sent(function, call.arguments))
        if call.is_error:
            return Made(request, Reply(error=call.result))
        if "values" not in stamp and not _text_is_all(function, call):
            raise Unusable(
                f'it has only the text of a result of "{function.tool}", and a program would get more '
                f"(whole results are kept for a batch's first {RECORDED_ROWS} rows, and were not by 0.1)"
            )
        value = stamp.get("values", {}).get(position, values.of_text(call.result))
        texts = _texts_behind(function, call, value)
        return Made(request, Reply(plain_value(function, value, texts), texts=texts))


class Unusable(Exception):
    """Why a record cannot serve."""


def _texts_behind(function: Function, call: ToolCall, value: Json) -> list[str] | None:
    """Return the blocks of text that a recorded value came as, but for the spacing of JSON, which no record keeps."""
    if function.returns or call.attachments:
        return None
    if value in (call.result, values.of_text(call.result)):
        return [call.result]
    was_cut = long_results.TOOL in call.result
    if isinstance(value, list) and not (was_cut and call.result.lstrip().startswith("[")):
        return [item if isinstance(item, str) else json.dumps(item, ensure_ascii=False) for item in value] or None
    return [values.as_text(value)] if was_cut else None


def _is_old_and_unanswered(call: ToolCall) -> bool:
    """Read the records of 0.1 and 0.2, which have no `effect`, and told of a time-out only in the result's text."""
    return call.effect is None and call.is_error and _UNANSWERED_IN_OLD_RECORDS in call.result


def _secrets_in(data: Json) -> Iterator[str]:
    """Such as the token that a login returned. A bare `key` is far more often an id."""
    if isinstance(data, list):
        for item in data:
            yield from _secrets_in(item)
    elif isinstance(data, dict):
        for name, value in data.items():
            is_long = isinstance(value, str) and len(value) >= _SHORTEST_SECRET
            looks_it = is_long and (re.search(r"\d", value) or _SURELY_SECRET.search(name))
            if looks_it and name.lower() != "key" and is_secret_name(name):
                yield value
            yield from _secrets_in(value)


def _row_in(record: Record, name: str, versions: Sequence[Template]) -> JsonObject:
    """Return the row as a program would get it. Translations of one text may differ in their defaults."""
    for version in versions:
        variables = values_in(version, record["input"], name, has_files=True)
        if is_record_of(record, encodable(version.fill(variables))):
            return Program.of(version, variables).row or {}
    raise Unusable("it was given files, which a program does not see, or its input has been edited")


def _text_is_all(function: Function, call: ToolCall) -> bool:
    is_whole_json_or_prose = values.of_text(call.result) != call.result or not call.result.startswith(("{", "["))
    was_cut = long_results.TOOL in call.result
    return is_whole_json_or_prose and not (function.returns or call.attachments or was_cut)


def _journal_of(path: Path) -> Path:
    """Return the file of records. A table has too little in it, but its records are beside it."""
    journal = journal_beside(path) if path.suffix.lower() in tables.WRITERS else path
    if not journal.is_file():
        raise ConfigError(f"There is no file {journal}. Give what `tooldeck batch -o` wrote, and not its rows.")
    return journal


def _records_in(path: Path) -> Iterator[Record]:
    """The latest of each row. A batch that is running, or was killed, may have left several, and half of one."""
    offsets = {}
    with path.open("rb") as file:
        for number, line in enumerate(iter(file.readline, b""), 1):
            record = parse_record(line)
            if record:
                offsets[record["batch"]["id"], record["batch"]["row"]] = file.tell() - len(line)
            elif line.strip() and (line.endswith(b"\n") or not offsets):
                raise ConfigError(f"{path}, line {number}, is not a record. Give what `tooldeck batch -o` wrote.")
        for offset in offsets.values():
            file.seek(offset)
            yield parse_record(file.readline()) or {}
