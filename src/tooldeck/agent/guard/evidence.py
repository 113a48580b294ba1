"""Sorts what a conversation has said by who said it, to tell where a call's values came from."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tooldeck.agent.guard import addresses
from tooldeck.jsontypes import Json, values_in

_LONGEST_SHORT_VALUE = 200  # characters
_FEWEST_WORDS_IN_PROSE = 4
_MOST_SUSPECTS = 5
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")  # Chinese has no spaces, so each character counts as one
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?")  # says when, and so neither what nor to whom
_BETWEEN_VALUES = re.compile(r"\s*")


@dataclass(frozen=True)
class Source:
    """Where some text came from."""

    name: str  # such as `the result of mail__read`
    detail: str = ""  # that call's arguments


@dataclass(frozen=True)
class Suspect:
    """A value in a call that the user did not give, and that is no whole field of a result."""

    value: str
    source: Source | None  # of the prose that has it, if any has it as it is written


class _Texts:
    """Texts in which a phrase can be looked for, whatever its case and punctuation. Each is split only when needed."""

    def __init__(self) -> None:
        self._unsplit: list[tuple[str, Source]] = []
        self._texts: list[tuple[str, Source]] = []
        self._words: set[str] = set()

    def add(self, text: str, source: Source) -> None:
        self._unsplit.append((text, source))

    def source_of(self, words: list[str]) -> Source | None:
        for text, source in self._unsplit:
            own = _words_in(text)
            self._words.update(own)
            self._texts.append((_phrase(own), source))
        self._unsplit.clear()
        if not (words and self._words.issuperset(words)):  # which spares most searches
            return None
        phrase = _phrase(words)
        return next((source for text, source in self._texts if phrase in text), None)  # later ones may echo it


class Evidence:
    """The user's own words, the whole fields of results, and the prose in which a stranger may have written."""

    def __init__(self) -> None:
        self.has_prose = False
        self._own_words, self._prose = _Texts(), _Texts()
        self._fields: set[str] = set()
        self._known_addresses: set[str] = set()

    def add_own_words(self, text: str) -> None:
        """Take in something that the user said, or that counts as that."""
        self._own_words.add(text, Source("the user"))
        self._known_addresses.update(addresses.addresses_in(text), addresses.numbers_in(text))

    def add_prose(self, text: str, source: Source) -> None:
        """Take in text that a stranger may have written."""
        self.has_prose = True
        self._prose.add(text, source)

    def add_result(self, data: Json, source: Source, arguments: Json) -> None:
        """Take in a result's values. One that only echoes the call's own arguments vouches for nothing."""
        echoed = {_key(value) for value in values_in(arguments)}
        prose = []
        for value in values_in(data, with_keys=True):
            if is_prose(value):
                prose.append(value)
            key = _key(value) if len(value) <= 10 * _LONGEST_SHORT_VALUE else None
            if key and key not in echoed:
                self._fields.add(key)
                if not is_prose(value):
                    self._known_addresses.update(addresses.addresses_in(value))
        if prose:
            self.add_prose("\n".join(prose), source)

    def suspects_in(self, arguments: Json, *, only_urls: bool, choices: frozenset[str] = frozenset()) -> list[Suspect]:
        """Return the suspect values of a call. A read has `only_urls`. `choices` are those that its schema lists."""
        found: dict[str, Suspect] = {}
        for value in values_in(arguments) if self.has_prose else ():
            if value not in choices and not _MOMENT.fullmatch(value) and (addresses.is_url(value) or not only_urls):
                found |= {suspect.value: suspect for suspect in self._suspects_in(value)}
            if len(found) >= _MOST_SUSPECTS:
                break
        return list(found.values())[:_MOST_SUSPECTS]

    def _suspects_in(self, value: str) -> Iterator[Suspect]:
        carried = addresses.addresses_in(value)
        unknown = [address for address in dict.fromkeys(carried) if address not in self._known_addresses]
        for address in unknown[:_MOST_SUSPECTS]:
            yield Suspect(address, self._prose.source_of(_words_in(address)))
        is_just_an_address = len(carried) == 1 and not is_prose(value)
        if unknown or is_just_an_address or len(value) > _LONGEST_SHORT_VALUE or _key(value) in self._fields:
            return
        words = _words_in(value)
        source = None if self._own_words.source_of(words) else self._prose.source_of(words)
        if source:
            yield Suspect(value, source)


def data_in(text: str) -> Json:
    """Return a result's JSON values if it is nothing but those, and otherwise its text.

    JSON in the middle of other text does not count, since a stranger could have written it there.
    """
    decoder, values, position = json.JSONDecoder(), [], 0
    text = text.strip()
    try:
        while position < len(text):
            value, end = decoder.raw_decode(text, position)
            values.append(value)
            position = end + len(next(_BETWEEN_VALUES.finditer(text, end))[0])
    except (ValueError, RecursionError):
        return text
    return values


def is_prose(text: str) -> bool:
    """Return whether a text has enough words to tell a model what to do."""
    start = text.lstrip()[: 20 * _LONGEST_SHORT_VALUE]
    if start.isascii():
        return len(start.split(maxsplit=_FEWEST_WORDS_IN_PROSE)) >= _FEWEST_WORDS_IN_PROSE or len(start) > 1000
    return len(_words_in(start)) >= 2 * _FEWEST_WORDS_IN_PROSE or len(start.split()) >= _FEWEST_WORDS_IN_PROSE


def _words_in(text: str) -> list[str]:
    return _WORD.findall(addresses.folded(text))


def _phrase(words: list[str]) -> str:
    return f" {' '.join(words)} "


def _key(value: str) -> str:
    return " ".join(addresses.folded(value).split())
