"""Says how a write or an output of the agent's differs from a program's, leaving out the wording of free text."""

import json
import re
from collections.abc import Collection
from decimal import Decimal

from tooldeck.agent.words import folded, words_in
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs.replay import is_same_value
from tooldeck.toolbox import sql

_SHORTEST_UNSPACED_PROSE = 10  # characters, in a language that is written with no spaces
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
# An email address, a single word in quotes, or a number.
_VALUE = re.compile(rf"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+|'[^'\s]+'|{_NUMBER.pattern}")
_QUOTED = re.compile(r"'[^']*'")
_MAY_BE_SQL = sql.Parameters(("text",), are_certain=False, at_least="read")


class Comparison:
    """Compares values of one run. `given` is the text of all that they could be copied from, such as its results."""

    def __init__(self, given: Collection[str]) -> None:
        self._given = given

    def differing_keys(self, agents: JsonObject, programs: JsonObject) -> list[str]:
        """Return the keys whose values differ in more than wording."""
        return [key for key in {**programs, **agents} if not self._agree(agents.get(key), programs.get(key))]

    def is_reworded(self, agents: str, programs: str) -> bool:
        """Return whether two texts that differ may be two ways of saying the same thing."""
        if _plain(agents) == _plain(programs):
            return True
        if not (self._is_free_text(agents) or self._is_free_text(programs)):
            return False
        if _words_around_values(agents) == _words_around_values(programs):
            return _values_in(agents) == _values_in(programs)
        if _is_sql(agents) and _is_sql(programs):
            return _is_alike_as_sql(agents, programs)
        return True

    def _agree(self, agents: Json, programs: Json) -> bool:
        if self._is_only_wording(agents) and self._is_only_wording(programs) and not isinstance(agents, type(programs)):
            return True  # one of them left out an optional remark
        if isinstance(agents, list) and isinstance(programs, list):
            if agents and programs and self._is_only_wording(agents) and self._is_only_wording(programs):
                return len(agents) != len(programs) or is_same_value(agents, programs, self.is_reworded)
            if is_same_value(sorted(agents, key=str), sorted(programs, key=str)):
                return True
        return is_same_value(agents, programs, self.is_reworded)

    def _is_only_wording(self, value: Json) -> bool:
        texts = value if isinstance(value, list) else [] if value is None else [value]
        return all(isinstance(text, str) and self._is_free_text(text) and not _is_sql(text) for text in texts)

    def _is_free_text(self, text: str) -> bool:
        """Return whether it has several words and was composed, as against a name or a status that was copied."""
        text = text.strip()
        has_words = len(text.split()) > 1 or (len(text) >= _SHORTEST_UNSPACED_PROSE and bool(_UNSPACED.search(text)))
        as_json = json.dumps(text, ensure_ascii=False)[1:-1]
        return has_words and not any(text in source or as_json in source for source in self._given)


def _plain(text: str) -> str | Decimal:
    """Return a text without its case and its final punctuation, or the number that it is."""
    return _as_value(folded(text).strip().rstrip(".!。"))


def _as_value(text: str) -> str | Decimal:
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def _values_in(text: str) -> list[str | Decimal]:
    return [_as_value(found.strip("'")) for found in _VALUE.findall(folded(text))]


def _words_around_values(text: str) -> list[str]:
    return words_in(_VALUE.sub(" ", text))


def _is_sql(text: str) -> bool:
    return _MAY_BE_SQL.effect_of({"text": text}) is not None


def _is_alike_as_sql(one: str, other: str) -> bool:
    """Return whether two statements are of one kind, and one has all the values of the other."""
    first, second = (set(_values_in(_QUOTED.sub(_unless_prose, text))) for text in (one, other))
    return words_in(one)[:1] == words_in(other)[:1] and (first <= second or second <= first)


def _unless_prose(quoted: re.Match[str]) -> str:
    return "" if " " in quoted[0] else quoted[0]
