"""Notes what the results looked like on which a program passed its checks, for its header."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs import forms
from tooldeck.programs.expectations import (
    ROOT,
    Expectations,
    Expected,
    Given,
    dates_in,
    is_partial,
    is_sorted,
    kind_at,
    parts_of,
    sizes_among,
    spellings_of,
    texts_at,
)
from tooldeck.programs.mentions import Mentions, mentions_in
from tooldeck.programs.replay import Made
from tooldeck.secrets import is_secret_name
from tooldeck.toolbox.wording import words_in

_MOST_VALUES = 12
_LARGEST_AMOUNT = 1e300  # JSON allows integers that no float holds
_FEWEST_NUMBERS = 5  # to say how large they get
_ODDS_AGAINST_CHANCE = 1000  # that lists were sorted by accident
_LONGEST_MESSAGE = 200
_LABEL = re.compile(r"[^\W\d_]+\d?([ _/.-][^\W\d_]+\d?){0,3}")
# A field whose name ends in one of these holds a person or a thing, of which there are always more.
_NAMING = {"id", "name", "user", "username", "owner", "author", "assignee", "sender", "by", "to", "title", "subject"}
# A number in a field whose name ends in one of these is a label, and no amount.
_CODES = {"status", "state", "stage", "type", "kind", "code", "level", "priority", "category"}


@dataclass(frozen=True)
class Sample:
    """A successful call that a program made on a run that it passed."""

    call: Made
    row: JsonObject
    is_write: bool


@dataclass(frozen=True)
class _Seen:
    """One value at one place."""

    value: Json
    given: Given
    sample: Sample
    field: str | None = None  # the name of the innermost field that holds it
    within: Json = None  # the list or object that holds it


def expectations_from(
    samples: Iterable[Sample], source: str, hide_secrets: Callable[[str], str]
) -> dict[str, Expectations]:
    """Return the expectations of each tool. They hold no text of a result but the names of fields."""
    by_tool: defaultdict[str, list[_Seen]] = defaultdict(list)
    for sample in samples:
        given = Given.of(sample.call.request.arguments, sample.row)
        by_tool[str(sample.call.request.tool)].append(_Seen(sample.call.reply.value, given, sample))
    mentions = mentions_in(source)
    return {tool: _at_and_below(ROOT, by_tool[tool], mentions, hide_secrets) for tool in sorted(by_tool)}


def _at_and_below(
    path: str, seen: Sequence[_Seen], mentions: Mentions, hide_secrets: Callable[[str], str]
) -> Expectations:
    kinds = _kinds_of(path, seen)
    expected: Expected = {"kinds": kinds}
    objects = [one.value for one in seen if kind_at(path, one.value) == "object"]
    field_sets = {frozenset(mentions.texts.intersection(one)) for one in objects}
    if objects and _is_map(objects, mentions):
        expected["is_map"] = True
    elif field_sets and all(field_sets):
        expected["fields"] = sorted(sorted(one) for one in field_sets if not any(other < one for other in field_sets))
    if order := _order_of([one.value for one in seen if isinstance(one.value, list)]):
        expected["sorted_by"] = order
    sizes = sizes_among(one.value for one in seen)
    field = seen[0].field or ""
    if any(is_partial(path, one.value) for one in seen):
        expected["is_partial"] = True
    if field in mentions.compared and not _CODES.isdisjoint(words_in(field)[-1:]) and not is_secret_name(field):
        codes = [replace(one, value=str(one.value)) for one in seen if forms.kind_of(one.value) == "number"]
        if codes and _seem_few(path, codes, by_run=False):
            expected["codes"] = sorted({one.given.digest(one.value, path) for one in codes})
    is_an_amount = not (seen[0].sample.is_write or _names_things(field) or is_secret_name(field))
    if is_an_amount and len(sizes) >= _FEWEST_NUMBERS and max(sizes) < _LARGEST_AMOUNT:
        expected["largest"] = float(f"{max(sizes):.1g}")
    texts = [one for one in seen if texts_at(path, [one.value])]
    if texts:
        expected |= _about_text(path, texts, kinds, mentions, hide_secrets)

    below: defaultdict[str, list[_Seen]] = defaultdict(list)
    for one in seen:
        for part, name, member in parts_of(path, one.value, mentions, is_map=expected.get("is_map", False)):
            below[part].append(_Seen(member, one.given, one.sample, name or one.field, one.value))
    found = {path: expected}
    for part in sorted(below):
        found |= _at_and_below(part, below[part], mentions, hide_secrets)
    return found


def _kinds_of(path: str, seen: Sequence[_Seen]) -> list[str]:
    """Text that is not always in one format, or empty, is simply text."""
    kinds = {kind_at(path, one.value) for one in seen}
    formats = set(filter(forms.is_text, kinds))
    families = {kind.split()[0] for kind in formats - {forms.EMPTY}}  # such as "date"
    if formats and (forms.TEXT in formats or len(families) != 1):
        kinds = kinds - formats | {forms.TEXT}
    return sorted(kinds)


def _names_things(field: str | None) -> bool:
    return not _NAMING.isdisjoint(words_in(field or "")[-1:])


def _order_of(lists: Sequence[list[Json]]) -> str | None:
    """Return the field of dates by which all these lists are sorted, if there are too many for that to be chance."""
    fields = {key for items in lists for item in items[:1] if isinstance(item, dict) for key in item}
    for field in sorted(filter(str.isidentifier, fields)):
        distinct = {tuple(dates_in(items, field)) for items in lists}
        # Of the ways to arrange a list's distinct dates, one is sorted.
        odds = math.prod(math.factorial(min(len(set(dates)), 10)) for dates in distinct)
        for order in (field, f"-{field}") if odds >= _ODDS_AGAINST_CHANCE else ():
            if all(is_sorted(list(dates), order) for dates in distinct):
                return order
    return None


def _is_map(objects: Sequence[JsonObject], mentions: Mentions) -> bool:
    """Return whether the keys of these objects are data, such as dates, and not the names of fields."""
    keys = {key for one in objects for key in one}
    if all(forms.kind_of(key) != forms.TEXT for key in keys):
        return True
    if keys & mentions.texts:
        return False
    kinds = {type(value) for one in objects for value in one.values()}
    is_uniform = len(kinds) == 1 or kinds == {int, float}
    return is_uniform and (mentions.walks_objects or not keys.intersection(*objects))


def _about_text(
    path: str, texts: Sequence[_Seen], kinds: Sequence[str], mentions: Mentions, hide_secrets: Callable[[str], str]
) -> Expected:
    found: Expected = {"kinds": list(kinds)}
    field, distinct = texts[0].field, {one.value for one in texts}
    is_named = not set(map(str.casefold, distinct)).isdisjoint(map(str.casefold, mentions.texts))
    # A tool that gives data may say "Nothing found" instead, and a write says "Sent". Other words may be an error.
    is_message = path == ROOT and (texts[0].sample.is_write or not {"list", "object", forms.PRINTED}.isdisjoint(kinds))
    is_compared = is_named or field in mentions.compared
    cases = {forms.case_of(text) for text in distinct} - {None}
    if is_compared and len(cases) == 1 and all(len(text) <= _LONGEST_MESSAGE for text in distinct):
        found["case"] = str(cases.pop())
    literals = sorted(word for word in mentions.compared if field is None and len(word) > 2 and forms.case_of(word))
    if words := [word for word in literals if spellings_of(word, distinct) == {word}]:
        found["words"] = words

    names_things = _names_things(field)
    if is_message:
        may_be_few = all(len(text) <= _LONGEST_MESSAGE for text in distinct)
    else:
        may_be_few = (is_named or (is_compared and not names_things)) and all(map(_LABEL.fullmatch, distinct))
    if may_be_few and not is_secret_name(field or "") and all(hide_secrets(text) == text for text in distinct):
        is_remark = is_message and not texts[0].sample.is_write  # there is rarely more than one of those to count
        if is_remark or _seem_few(path, texts, by_run=is_message or (is_named and not names_things)):
            found["values"] = sorted({one.given.digest(one.value, path) for one in texts})
    return found


def _seem_few(path: str, texts: Sequence[_Seen], *, by_run: bool) -> bool:
    """Return whether most of a place's values have been seen, leaving aside those that were asked for.

    The share of sightings whose value was seen only once estimates how often the next one will be new (Good-Turing).
    A record that one call gives in every run is one sighting, or with `by_run` one for each run.
    """
    records: dict[int, str] = {}
    sightings = set()
    for one in texts:
        if not one.given.has(one.value):
            if id(one.within) not in records:
                records[id(one.within)] = json.dumps(one.within)
            call = json.dumps(one.sample.row if by_run else one.sample.call.request.arguments)
            sightings.add((one.given.digest(one.value, path), call, records[id(one.within)]))
    counts = Counter(digest for digest, _, _ in sightings)
    seen_once = sum(count == 1 for count in counts.values())
    return len(counts) <= _MOST_VALUES and 2 * seen_once <= len(sightings)
