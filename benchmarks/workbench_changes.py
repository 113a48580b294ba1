"""The ways in which workbench.py changes a server's results, and a stdio proxy that serves one of them.

    python benchmarks/workbench_changes.py KIND TOOL FIELD COMMAND...

The kinds were written down before the check that they measure. They include some that leave the shape as it was,
such as another unit or another order. No tool's schema changes.
"""

import contextlib
import datetime
import json
import re
import subprocess
import sys
from typing import NamedTuple

WHOLE = "-"  # in place of a field: the result itself
DATE = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?")
SYNONYMS = {
    "Backlog": "Queued",
    "Completed": "Done",
    "Front end": "Frontend",
    "In Progress": "Doing",
    "Lead": "Prospect",
    "Proposal": "Offer",
    "Qualified": "Vetted",
    "Services": "Support",
    "Software": "Apps",
    "Won": "Closed",
    "inbox": "received",
}


def is_number(value):
    return isinstance(value, int | float) and not isinstance(value, bool)


def of_numbers(change):
    return lambda value: change(value) if is_number(value) else value


def of_texts(change, pattern=r"(?s).*"):
    return lambda value: change(value) if isinstance(value, str) and re.fullmatch(pattern, value) else value


def as_moment(text):
    return datetime.datetime.fromisoformat(text).replace(tzinfo=datetime.UTC)


def as_table(result):
    if not (isinstance(result, list) and result and isinstance(result[0], dict)):
        return result
    return [list(result[0]), *(list(record.values()) for record in result)]


def as_records(result):
    return [{"date": day, "value": value} for day, value in result.items()] if isinstance(result, dict) else result


# Each is given a record and the name of one of its fields.
OF_A_FIELD = {
    "renamed field": lambda record, field: {f"{key}_v2" if key == field else key: record[key] for key in record},
    "dropped field": lambda record, field: {key: record[key] for key in record if key != field},
    "null field": lambda record, field: record | {field: None},
    "nested field": lambda record, field: record | {field: {"value": record[field]}},
}
# Each is given one field's value, or each key and item of a result that has no records.
OF_A_VALUE = {
    "number as text": of_numbers(str),
    "text as number": of_texts(int, r"\d+"),
    "decimal comma": of_numbers(lambda number: f"{number:.2f}".replace(".", ",")),
    "another unit": of_numbers(lambda number: number * 1000),
    "upper case": of_texts(str.upper),
    "lower case": of_texts(str.lower),
    "other vocabulary": of_texts(lambda text: SYNONYMS.get(text, text)),
    "day first": of_texts(lambda text: f"{as_moment(text):%d/%m/%Y}{text[10:]}", DATE),
    "ISO time": of_texts(lambda text: f"{as_moment(text):%Y-%m-%dT%H:%M:%SZ}", DATE),
    "Unix time": of_texts(lambda text: int(as_moment(text).timestamp()), DATE),
    "address with a name": of_texts(lambda text: f"{text.partition('.')[0].title()} <{text}>", r"\S+@\S+"),
}
OF_A_RESULT = {
    "wrapped result": lambda result: {"results": result},
    "records as a table": as_table,
    "map as records": as_records,
    "reversed order": lambda result: result[::-1] if isinstance(result, list) else result,
    "error as text": lambda _: "The service is busy. Please try again later.",
    "error as data": lambda _: {"error": {"code": 429, "message": "Too many requests"}},
}
KINDS = [*OF_A_FIELD, *OF_A_VALUE, *OF_A_RESULT]


class Change(NamedTuple):
    kind: str
    tool: str
    field: str = WHOLE

    def applied_to(self, result):
        if self.kind in OF_A_RESULT:
            return OF_A_RESULT[self.kind](result)
        if isinstance(result, list):
            return [self._applied_to_item(item) for item in result]
        if isinstance(result, dict) and self.field == WHOLE and not fields_in(result):
            change = OF_A_VALUE[self.kind]
            return {str(change(key)): change(value) for key, value in result.items()}
        return self._applied_to_item(result) if isinstance(result, dict) else result

    def _applied_to_item(self, item):
        if not isinstance(item, dict):
            return OF_A_VALUE[self.kind](item) if self.field == WHOLE else item
        if self.field not in item:
            return item
        if self.kind in OF_A_FIELD:
            return OF_A_FIELD[self.kind](item, self.field)
        return item | {self.field: OF_A_VALUE[self.kind](item[self.field])}


def fields_in(result):
    records = result if isinstance(result, list) else [result]
    return {key for record in records if isinstance(record, dict) for key in record if not DATE.fullmatch(key)}


def changes_of(tool, results, source):
    """Return every change that alters one of these results, in a field that the program mentions."""
    fields = sorted({field for result in results for field in fields_in(result) if field in source})
    possible = [Change(kind, tool, field) for kind in [*OF_A_FIELD, *OF_A_VALUE] for field in fields]
    possible += [Change(kind, tool) for kind in [*OF_A_VALUE, *OF_A_RESULT]]
    return [change for change in possible if any(change.applied_to(result) != result for result in results)]


def serve(change, command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        for line in sys.stdin:
            print(line, end="", file=server.stdin, flush=True)
            request = json.loads(line)
            if "id" not in request:
                continue
            reply = json.loads(server.stdout.readline())
            if request["method"] == "tools/call" and request["params"]["name"] == change.tool:
                block = reply["result"]["content"][0]
                with contextlib.suppress(json.JSONDecodeError):  # the tool's own error stays as it is
                    changed = change.applied_to(json.loads(block["text"]))
                    block["text"] = changed if change.kind == "error as text" else json.dumps(changed)
            print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve(Change(*sys.argv[1:4]), sys.argv[4:])
