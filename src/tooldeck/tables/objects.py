"""JSON and JSON Lines: a list of objects, or objects one after another. Comments and trailing commas are allowed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO, TypeGuard

from tooldeck.config.syntax import COMMENT, MAX_DEPTH, depths, parse_json
from tooldeck.errors import ConfigError
from tooldeck.tables.rows import MAX_ROW_CHARACTERS, Row, fold, too_long

_CHUNK = 64 * 1024
_GAP = re.compile(rf"(?:[\s,\ufeff]++|{COMMENT}|#.*|```.*)*+")
_START = re.compile(rf'{_GAP.pattern}(\[{_GAP.pattern})?\{{\s*"')


def is_json(stream: TextIO) -> bool:
    """Return whether the text begins as a row of JSON does."""
    found = _START.match(stream.read(_CHUNK))
    stream.seek(0)
    return bool(found)


def read(stream: TextIO, source: str, wanted: Sequence[str]) -> Iterator[Row]:
    """Yield each object, or the objects that it wraps if those have more of the `wanted` keys."""
    for row in _Scanner(stream, source).objects():
        # An API's reply has its rows under a key, beside counts and the like.
        lists = [value for value in row.cells.values() if _is_list_of_objects(value)]
        if len(lists) == 1 and _count_of(wanted, lists[0][0]) > _count_of(wanted, row.cells):
            yield from (Row(f"{row.where}, item {number}", item) for number, item in enumerate(lists[0], 1))
        else:
            yield row


def _is_list_of_objects(value: object) -> TypeGuard[list[dict[str, object]]]:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _count_of(wanted: Sequence[str], keys: Iterable[str]) -> int:
    return len({*map(fold, wanted)} & {*map(fold, keys)})


class _Scanner:
    """Cuts a stream into its objects, holding little more than one at a time."""

    def __init__(self, stream: TextIO, source: str) -> None:
        self._stream, self._source = stream, source
        self._text, self._at, self._line = "", 0, 1

    @property
    def _where(self) -> str:
        return f"{self._source}, line {self._line}"

    def objects(self) -> Iterator[Row]:
        in_list = False
        for first in iter(self._next_character, ""):
            if first == ("]" if in_list else "["):
                in_list = not in_list
                self._move_to(self._at + 1)
            elif first == "{":
                end = self._object_end()
                text = self._text[self._at : end]
                yield Row(self._where, parse_json(text, self._source, first_line=self._line, parse_number=_as_typed))
                self._move_to(end)
            else:
                raise ConfigError(f'{self._where}: a row must be a JSON object, such as {{"city": "Oslo"}}.')
        if in_list:
            raise ConfigError(f"{self._source} ends before its list is closed. Check that it was saved whole.")

    def _next_character(self) -> str:
        while True:
            gap = _GAP.match(self._text, self._at)
            assert gap
            if gap.end() < len(self._text) - 2 or not self._read_more():  # the chunk may end within a comment's mark
                self._move_to(gap.end())
                return self._text[self._at : self._at + 1]

    def _object_end(self) -> int:
        while True:
            for end, depth in depths(self._text, self._at):
                if depth == 0:
                    return end
                if depth > MAX_DEPTH:
                    raise ConfigError(
                        f"{self._where} is nested more than {MAX_DEPTH} levels deep. Check for a missing }}."
                    )
            if not self._read_more():
                raise ConfigError(f"{self._where}: this row is never closed. Check for a missing }} or quote.")

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_ROW_CHARACTERS:
            raise too_long(self._where)
        more = self._stream.read(min(max(_CHUNK, held), MAX_ROW_CHARACTERS + 1 - held))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _as_typed(text: str, base: int = 10) -> int | float | str:
    """Return a number, or its text if Python would write it differently, as with 1.50 or JSON5's 0x10."""
    if base != 10 or not text[-1].isdigit():  # NaN and Infinity too
        return text
    number = int(text) if len(text) < 100 and text.lstrip("-").isdecimal() else float(text)
    return number if repr(number) == text else text
