"""What a compiled program's results looked like when it was checked, and how a later result differs from that.

A place in a result has a path, such as `$[].status`. Only the places that the program can depend on have one: the
result itself, the items of lists, the fields that its source names, and the keys and values of an object used as a map.
`$()` is the data in a result that is text, but prints like a list or a dict.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Required, TypedDict

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs import forms
from tooldeck.programs.mentions import Mentions, mentions_in
from tooldeck.secrets import is_secret_name
from tooldeck.text import digest_of

ROOT, ITEMS, KEYS, VALUES, PARSED = "$", "[]", ".*~", ".*", "()"
_LONGEST_QUOTE = 60
# So many texts share a digest of this length that none can be worked back, and a new label rarely has an old one's.
_DIGEST_LENGTH = 3
_SAYS_THERE_IS_MORE = re.compile(r"(?i)has_?(more|next(_?page)?)|next_?(cursor|page|(page_?)?token)|(is_?)?truncated")
_FILE_PATH = re.compile(r"(?:\b[A-Za-z]:|~)?[/\\](?:.*[/\\])?[^\s，。]*")
_FAR_LARGER = 10  # times; cents for dollars are 100 times as large
_TYPES = {"is_map": bool, "is_partial": bool, "sorted_by": str, "largest": int | float, "case": str}


class Expected(TypedDict, total=False):
    """What was seen at one place. This is stored in programs' headers."""

    kinds: Required[list[str]]  # as `forms` names them
    fields: list[list[str]]  # of an object: each set of the fields named in the source that one had
    is_map: bool  # of an object: its keys are data
    is_partial: bool  # of a whole result: some said that there was more
    sorted_by: str  # of a list of objects: a field of dates, after a "-" if the latest comes first
    largest: float  # of numbers: the size of the largest, to one digit
    case: str  # of text that the program compares, if all had the same
    words: list[str]  # of text outside any field: the source's literals that it had, and never in another case
    values: list[str]  # of text that has few values: their digests
    codes: list[str]  # the same, of numbers that are labels


Expectations = dict[str, Expected]  # of one tool's results, by path


@dataclass(frozen=True)
class Given:
    """The texts that a call was made with or for. A result that repeats one of them shows nothing new."""

    texts: frozenset[str]

    @classmethod
    def of(cls, arguments: JsonObject, row: JsonObject | None) -> "Given":
        """Gather them from a call's arguments and its program's row."""
        return cls(frozenset(_texts_in([arguments, row])))

    def has(self, text: str) -> bool:
        """Return whether the text is one of them, in any case."""
        return text.casefold() in map(str.casefold, self.texts)

    def digest(self, text: str, path: str) -> str:
        """Return what stands for a value in a header. A whole result is a message, so only its wording counts."""
        if path == ROOT:
            text = _FILE_PATH.sub("0", text)  # which differs wherever the project is deployed
            for part in sorted(filter(None, self.texts), key=lambda part: (-len(part), part)):
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(part)}(?![A-Za-z0-9])", "0", text) if part in text else text
            text = re.sub(r"[A-Za-z0-9_-]*\d[A-Za-z0-9_-]*", "0", text)
        return digest_of(text)[:_DIGEST_LENGTH]


def path_to(path: str, field: str) -> str:
    """Return the path of an object's field."""
    return f"{path}.{field}" if field.isidentifier() else f"{path}[{json.dumps(field, ensure_ascii=False)}]"


def kind_at(path: str, value: Json) -> str:
    """Return the kind of the value at a place. Only a whole result can be an error, or printed data."""
    if path in (ROOT, ROOT + PARSED) and forms.reports_an_error(value):
        return forms.ERROR
    return forms.PRINTED if path == ROOT and forms.is_printed(value) else forms.kind_of(value)


def is_partial(path: str, value: Json) -> bool:
    """Return whether a value is a whole result, and says that it is only one page of the answer."""
    is_whole = path in (ROOT, ROOT + PARSED) and isinstance(value, dict)
    return is_whole and any(member and _SAYS_THERE_IS_MORE.fullmatch(key) for key, member in value.items())


def texts_at(path: str, found: Iterable[Json]) -> list[str]:
    """Return the distinct texts among the values at a place, without those that are empty or are looked into."""
    texts = dict.fromkeys(value for value in found if isinstance(value, str) and value)
    return [text for text in texts if not (path == ROOT and forms.is_printed(text))]


def sizes_among(found: Iterable[Json]) -> list[float]:
    """Return the absolute values of the numbers, without 0, which is the same in any unit."""
    return [abs(value) for value in found if forms.kind_of(value) == "number" and value]


def dates_in(items: Json, field: str) -> list[str]:
    """Return the ISO dates that a list's objects have in a field."""
    found = [item.get(field) for item in items if isinstance(item, dict)] if isinstance(items, list) else []
    return [date for date in found if isinstance(date, str) and re.match(r"\d{4}-\d\d-\d\d", date)]


def is_sorted(dates: list[str], order: str) -> bool:
    """Return whether dates are in the direction that `sorted_by` gives."""
    return dates == sorted(dates, reverse=order.startswith("-"))


def spellings_of(word: str, texts: Iterable[str]) -> set[str]:
    """Return the ways in which these texts write a word, in whatever case."""
    pattern = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)", re.IGNORECASE)
    return {spelling for text in texts for spelling in pattern.findall(text)}


def parts_of(path: str, value: Json, mentions: Mentions, *, is_map: bool) -> Iterator[tuple[str, str | None, Json]]:
    """Yield the path, the field's name if it has one, and the value of each place directly within a value."""
    if isinstance(value, list):
        yield from ((path + ITEMS, None, item) for item in value)
    elif isinstance(value, dict):
        for key, member in value.items():
            if is_map:
                yield from [(path + KEYS, None, key), (path + VALUES, None, member)]
            elif key in mentions.texts:
                yield path_to(path, key), key, member
    elif path == ROOT and forms.is_printed(value) and (data := forms.data_printed_in(value)) is not None:
        yield path + PARSED, None, data


def change_in(result: Json, expectations: Expectations | None, source: str, given: Given) -> str | None:
    """Say how a result differs from those that the program was checked on, or return None if it does not."""
    if not expectations:
        data = forms.data_printed_in(result) if forms.is_printed(result) else result
        return "it reads as an error" if forms.reports_an_error(data) else None
    mentions = mentions_in(source)
    level: dict[str, list[Json]] = {ROOT: [result]}
    while level:
        below: defaultdict[str, list[Json]] = defaultdict(list)
        for path, found in level.items():
            expected = expectations.get(path)
            if expected is None and path.endswith((ITEMS, KEYS, VALUES)):
                return f"{path.removesuffix(ITEMS).removesuffix(KEYS)} is not empty, and it always was"
            if expected is None:  # a field that no checked result had, or one that was added to the program since
                continue
            change = (
                _change_in_shape(path, found, expected)
                or _change_in_meaning(path, found, expected, mentions, given)
                or _change_in_text(path, found, expected, mentions, given)
            )
            if change:
                return change
            for value in found:
                for part, _, member in parts_of(path, value, mentions, is_map=expected.get("is_map", False)):
                    below[part].append(member)
        level = below
    return None


def problem_in(results: Mapping[str, object]) -> str | None:
    """Say what is wrong with the `results` of a header, which a person may have edited."""
    for tool, places in results.items():
        if not isinstance(places, dict):
            return f'"results.{tool}" must be a table of paths'
        for path, expected in places.items():
            if not _is_expected(expected):
                return f'"results.{tool}.{path}" must have kinds, and only what compiling writes besides'
    return None


def _change_in_shape(path: str, found: list[Json], expected: Expected) -> str | None:
    kinds, field_sets = expected["kinds"], expected.get("fields")
    for value in found:
        kind = kind_at(path, value)
        is_alike = (forms.TEXT in kinds and forms.is_text(kind)) or (forms.PRINTED in kinds and value in ([], {}))
        if kind not in kinds and not is_alike:
            return f'{path} is of the kind "{kind}", and was only "{" or ".join(kinds)}"'
        if field_sets and kind == "object" and not any(value.keys() >= set(fields) for fields in field_sets):
            missing = min((set(fields) - value.keys() for fields in field_sets), key=len)
            return f"{path} has no field {' or '.join(map(json.dumps, sorted(missing)))}"
    return None


def _change_in_meaning(
    path: str, found: list[Json], expected: Expected, mentions: Mentions, given: Given
) -> str | None:
    """Look for paging, a new code, another sort order or another unit, which leave the shape as it was."""
    if not expected.get("is_partial") and any(is_partial(path, value) for value in found):
        return f"{path} says that there is more, and never did"
    for code in [value for value in found if forms.kind_of(value) == "number"] if "codes" in expected else ():
        if not (code in mentions.numbers or given.has(str(code)) or given.digest(str(code), path) in expected["codes"]):
            return f"{path} has a new value"
    if "sorted_by" in expected:
        order = expected["sorted_by"]
        if not all(is_sorted(dates_in(items, order.removeprefix("-")), order) for items in found):
            return f'{path} is no longer sorted by "{order.removeprefix("-")}" as it was'
    sizes = sizes_among(found) if "largest" in expected else []
    if sizes and min(sizes) > _FAR_LARGER * expected["largest"]:
        return f"{path} is over {_FAR_LARGER} times as large as it ever was"
    return None


def _change_in_text(path: str, found: list[Json], expected: Expected, mentions: Mentions, given: Given) -> str | None:
    texts = texts_at(path, found)
    for word in expected.get("words", ()):
        others = spellings_of(word, texts) - {word} - given.texts
        if others:
            return f'{path} has "{min(others)}", which was only written "{word}"'
    if "case" in expected:
        cases = {forms.case_of(text) for text in texts if text not in given.texts} - {None}
        # A server that changes the case changes it everywhere. One name in capitals among others is no change.
        if cases and expected["case"] not in map(forms.case_of, texts):
            return f"{path} is in {min(map(str, cases))} case, and was only in {expected['case']} case"
    for text in texts if "values" in expected else ():
        if not (text in mentions.texts or given.has(text) or given.digest(text, path) in expected["values"]):
            return f"{path} has a new value{_quoted(text, path)}"
    return None


def _quoted(text: str, path: str) -> str:
    """Quote a label. Longer text, or text with digits, may be private, and a warning goes to logs."""
    is_label = len(text) <= _LONGEST_QUOTE and not re.search(r"[\d@]", text) and not is_secret_name(path)
    return f", {json.dumps(text, ensure_ascii=False)}" if is_label else ""


def _texts_in(data: Json) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, list | dict):
        for member in data.values() if isinstance(data, dict) else data:
            yield from _texts_in(member)


def _is_expected(expected: object) -> bool:
    def are_texts(items: object) -> bool:
        return isinstance(items, list) and all(isinstance(item, str) for item in items)

    if not isinstance(expected, dict) or expected.keys() - Expected.__annotations__.keys():
        return False
    fields = expected.get("fields", [])
    lists = [expected.get("kinds"), *(expected.get(key, []) for key in ("words", "values", "codes"))]
    has_lists = isinstance(fields, list) and all(map(are_texts, [*lists, *fields]))
    return has_lists and all(isinstance(expected[key], kind) for key, kind in _TYPES.items() if key in expected)
