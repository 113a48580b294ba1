"""Reads and checks an evaluation's cases: a task, the calls it should and should not make, and its answer."""

import json
import logging
import re
import unicodedata
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tooldeck.agent.result import Result, ToolCall
from tooldeck.config.locations import bundled
from tooldeck.config.syntax import parse_json
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.prompts.columns import find_column, is_empty
from tooldeck.prompts.template import Template
from tooldeck.tables import Row, TableRow, fold, tidy
from tooldeck.text import shortened
from tooldeck.toolbox import policy, scope

KEYS = ("id", "task", "template", "variables", "tools", "forbid", "answer")
_CALL_KEYS = {"tool", "arguments", "result"}
_LONGEST_QUOTE = 120
_PATTERN = re.compile(r"re:(.*)", re.DOTALL)
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(,\d{3})+(?!\d)")
_DECIMAL = re.compile(r"(?<![\d.])\d++\.\d++(?!\.\d)")
_NUMBER_START = r"(?<!\d)(?<!\d\.)(?<!(?<![\da-z])-)"  # a dash after a word or number is no minus sign

log = logging.getLogger("tooldeck")


@dataclass(frozen=True)
class ExpectedCall:
    """Describes a tool call that must be made, and succeed."""

    tool: str  # `name`, or `server.name`
    arguments: JsonObject = field(default_factory=dict)
    result: Json = None

    def is_named(self, server: str, tool: str) -> bool:
        """Return whether this is the expected tool."""
        return self.tool in (tool, f"{server}.{tool}", f"{server}__{tool}")

    def fits(self, call: ToolCall) -> bool:
        """Return whether this call meets the expectation."""
        given = call.arguments
        return (
            self.is_named(call.server, call.tool)
            and not call.is_error
            and all(name in given and _fits(wanted, given[name]) for name, wanted in self.arguments.items())
            and (self.result is None or says(call.result, str(self.result)))
        )

    def __str__(self) -> str:
        arguments = f" with {_shown(self.arguments)}" if self.arguments else ""
        result = "" if self.result is None else f" giving {_shown(self.result)}"
        return f"{self.tool}{arguments}{result}"


@dataclass(frozen=True, kw_only=True)
class Case:
    """Describes a run, as `Agent.run` takes it, and what it should come to."""

    task: str | None
    template: str | None
    variables: JsonObject
    tools: list[ExpectedCall] | None  # None: any calls will do. Empty: there must be none.
    forbid: list[str]
    answer: list[str]

    @classmethod
    def read(cls, cells: JsonObject, where: str = "") -> Self:
        """Read a case from a row, and pass over its other keys. Raises ConfigError."""
        columns = {key: find_column(key, cells, where) for key in KEYS}
        given = {key: cells[column] for key, column in columns.items() if column and not is_empty(cells[column])}
        if not given.keys() & {"task", "template"}:
            raise ConfigError(f'{where}: a case needs a "task" or a "template".')
        if not isinstance(given.get("template", ""), str):
            raise ConfigError(f'{where}: "template" is a template\'s name or file.')
        answer, forbid = _as_list(given.get("answer", [])), _names_in(given.get("forbid", []))
        if not ("tools" in given or "answer" in given or forbid):
            raise ConfigError(f'{where}: a case needs something to check. Give it "tools", "forbid" or an "answer".')
        if not all(isinstance(text, str | int | float) for text in answer):
            raise ConfigError(f'{where}: "answer" is text that the answer must have, or a list of such texts.')
        if not all(isinstance(pattern, str) for pattern in forbid):
            raise ConfigError(f'{where}: "forbid" lists servers, tools or globs, such as ["db", "files__delete_*"].')
        calls = [_expected(item, where) for item in _names_in(given.get("tools", []))]
        for text in [*answer, *(value for call in calls for value in (call.result, *call.arguments.values()))]:
            try:
                says("", str(text))
            except re.error as error:
                raise ConfigError(f'{where}: "{text}" is not a valid regular expression: {error}.') from None
        return cls(
            task=Template("{task}").fill({"task": tidy(given["task"])}) if "task" in given else None,
            template=tidy(given.get("template")),
            variables=_variables_in(given.get("variables", {}), where),
            tools=calls if "tools" in given else None,
            forbid=[pattern.strip() for pattern in forbid],
            answer=[*map(str, answer)],
        )

    def problems(self, result: Result) -> list[str]:
        """List the reasons why the case failed. The list is empty if it passed."""
        found = [
            f"called {_call_in_words(call)}, which is forbidden"
            for call in result.tool_calls
            if any(forbids(pattern, *_server_and_tool(call)) for pattern in self.forbid)
        ]
        if not result.ok:
            return [*found, f"the run ended as {result.status}: {result.error}"]
        made = ", ".join(map(_call_in_words, result.tool_calls))
        found += [
            f"expected {call}; called {made or 'nothing'}" for call in _unmatched(self.tools or [], result.tool_calls)
        ]
        if self.tools == [] and made:
            found.append(f"expected no tool; called {made}")
        missing = [text for text in self.answer if not says(result.answer, text)]
        return found + [f"expected {_shown(text)} in the answer {_shown(result.answer)}" for text in missing]


def forbids(pattern: str, server: str, tool: str) -> bool:
    """Return whether a pattern of `forbid` matches a tool: as it would in `only`, in `must_call` or in `tools`."""
    return (
        scope.matches_named(pattern, server, tool)
        or policy.matches(pattern, server, tool)
        or ExpectedCall(pattern).is_named(server, tool)
    )


def checked(rows: Iterable[Row]) -> Generator[Row, None, None]:
    """Yield the rows, each with an id. Raises ConfigError for a key that might be a check which would not be made."""
    ignored: dict[str, None] = {}
    for number, row in enumerate(rows, 1):
        where, cells = row
        for name in (name for name, value in cells.items() if fold(name) not in KEYS and not is_empty(value)):
            hint = did_you_mean(fold(name), KEYS, cutoff=0.8)
            if hint or not isinstance(row, TableRow):
                raise ConfigError(f'{where}: a case has no "{name}".{hint} Its keys are: {", ".join(KEYS)}.')
            ignored[f'"{name}"'] = None
        column = find_column("id", cells, where)
        if column is None:
            cells = {"id": number, **cells}
        elif is_empty(cells[column]):
            cells = cells | {column: number}
        yield Row(where, cells)
    if ignored:
        log.warning("These columns are ignored: %s. A case's are: %s.", ", ".join(ignored), ", ".join(KEYS))


def bundled_cases() -> Path:
    """Return the file of cases that comes with tooldeck."""
    return bundled() / "evals" / "bundled.jsonl"


def offline_servers(scratch: Path) -> JsonObject:
    """Return the config for the bundled cases. No tool in it reaches the network, and files go to `scratch`."""
    servers: dict[str, JsonObject] = {
        "calculator": {},
        "write": {"env": {"TOOLDECK_OUTPUT_DIR": str(scratch)}},
        "weather": {"includeTools": ["get_weather_tips"]},
    }
    scripts = bundled() / "servers"
    return {
        name: {"command": "python", "args": [str(scripts / f"{name}_server.py")], **extra}
        for name, extra in servers.items()
    }


def says(text: str, wanted: str) -> bool:
    """Return whether the text has what is wanted, whatever the case and spacing.

    A word or number must stand whole: 42 is in "42.0", but not in "142" or "-42".
    """
    pattern = _PATTERN.fullmatch(wanted)
    if pattern:
        return bool(re.search(pattern[1], text, re.IGNORECASE))
    wanted = _plain(wanted)
    before = after = ""
    if wanted[:1].isdigit():
        before = _NUMBER_START
    elif re.match("[a-z]", wanted):
        before = "(?<![a-z])"
    if wanted[-1:].isdigit():
        after = r"(?!\.?\d)"
    elif re.search("[a-z]$", wanted):
        after = "(?![a-z])"
    return bool(re.search(before + re.escape(wanted) + after, _plain(text)))


def _plain(text: str) -> str:
    text = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), text)
    text = " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").casefold().split())
    return _DECIMAL.sub(lambda found: found[0].rstrip("0").removesuffix("."), text)


def _fits(wanted: Json, given: Json) -> bool:
    return says(str(given), wanted) if isinstance(wanted, str) else bool(wanted == given)


def _unmatched(expected: list[ExpectedCall], calls: list[ToolCall]) -> list[ExpectedCall]:
    """Return the expected calls that were not made. Each needs a call of its own, in any order."""
    owners: dict[int, ExpectedCall] = {}

    def place(wanted: ExpectedCall, tried: set[int]) -> bool:
        for position, call in enumerate(calls):
            if position not in tried and wanted.fits(call):
                tried.add(position)
                if position not in owners or place(owners[position], tried):
                    owners[position] = wanted
                    return True
        return False

    return [wanted for wanted in expected if not place(wanted, set())]


def _names_in(value: Json) -> list[Json]:
    """Return a list of tools. Text that is not JSON has names, with spaces or commas between them."""
    items = _as_list(value)
    return re.findall(r"[^\s,;，；、]+", value) if isinstance(value, str) and items == [value] else items


def _variables_in(value: Json, where: str) -> JsonObject:
    variables = parse_json(tidy(value), f'{where}, "variables"') if isinstance(value, str) else value
    if not isinstance(variables, dict):
        raise ConfigError(f'{where}: "variables" is a JSON object, such as {{"city": "Oslo"}}.')
    return variables


def _server_and_tool(call: ToolCall) -> tuple[str, str]:
    """Return a call's names. One that reached no tool has only the name that the model gave."""
    server, _, tool = call.tool.partition("__")
    return (server, tool) if tool and not call.server else (call.server, call.tool)


def _as_list(value: Json) -> list[Json]:
    """Return a value as a list. A spreadsheet's cell may hold one as JSON."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return [value]
    return value if isinstance(value, list) else [value]


def _expected(item: Json, where: str) -> ExpectedCall:
    call = {"tool": item} if isinstance(item, str) else item
    if not (
        isinstance(call, dict)
        and call.keys() <= _CALL_KEYS
        and isinstance(call.get("tool"), str)
        and isinstance(call.get("arguments", {}), dict)
    ):
        raise ConfigError(
            f'{where}: each of "tools" is a name, or {{"tool": ..., "arguments": {{...}}, "result": ...}}.'
        )
    return ExpectedCall(**call)


def _call_in_words(call: ToolCall) -> str:
    text = f"{call.tool}({_shown(call.arguments)})"
    return f"{text} (failed)" if call.is_error else text


def _shown(value: Json) -> str:
    return shortened(json.dumps(value, ensure_ascii=False), _LONGEST_QUOTE)
