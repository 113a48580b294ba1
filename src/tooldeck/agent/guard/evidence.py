"""Sorts what a conversation has said by who said it, to tell where a call's values came from."""

import contextlib
import html
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import filterfalse, islice
from pathlib import PureWindowsPath

from tooldeck.agent.guard import addresses
from tooldeck.agent.words import folded, words_in
from tooldeck.jsontypes import Json, values_in
from tooldeck.threads.notes import SourceKind

MOST_SHOWN = 20  # suspects of one call that a second opinion can be asked about
_LONGEST_SHORT_VALUE = 200  # characters
_FEWEST_WORDS_IN_PROSE = 4
_MOST_COPIED = 5
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?")  # says when, and so neither what nor to whom
_ESCAPE = re.compile(r"\\(?:[nrt]|u([0-9a-fA-F]{4}))")
_ABSOLUTE_PATH = re.compile(r"(?:~|[a-zA-Z]:)?[/\\]")
_BETWEEN_VALUES = re.compile(r"\s*")


@dataclass(frozen=True)
class Source:
    """Where some text came from."""

    name: str  # such as `the result of mail__read`
    kind: SourceKind
    subject: str = ""  # the name of the tool or the files
    detail: str = ""  # that call's arguments
    call_id: str | None = None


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
            own = words_in(text)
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
        # Texts are searched for addresses only once a call carries one, which most do not.
        self._unsearched_words: list[str] = []
        self._unsearched_results: list[tuple[list[str], list[str]]] = []  # each one's fields, and its call's values
        self._known_addresses: set[str] = set()

    def add_own_words(self, text: str) -> None:
        """Take in something that the user said, or that counts as that."""
        self._own_words.add(text, Source("the user", "user"))
        self._unsearched_words.append(text)

    def add_prose(self, text: str, source: Source) -> None:
        """Take in text that a stranger may have written. A model reads through its escapes, so this does too."""
        self.has_prose = True
        self._prose.add(text, source)
        if (unescaped := _unescaped(text)) != text:
            self._prose.add(unescaped, source)

    def add_result(self, data: Json, source: Source, arguments: Json) -> None:
        """Take in a result's values. What only echoes the call's own arguments vouches for nothing."""
        given = list(values_in(arguments, with_keys=True))
        echoed = {_key(value) for value in given}
        prose, fields = [], []
        for value in dict.fromkeys(values_in(data, with_keys=True)):
            if is_prose(value):
                prose.append(value)
            key = _key(value) if len(value) <= 10 * _LONGEST_SHORT_VALUE else None
            if key and key not in echoed:
                self._fields.add(key)
                fields.append(value)
        self._unsearched_results.append((fields, given))
        if prose:
            self.add_prose("\n".join(prose), source)

    def suspects_in(self, arguments: Json, *, only_urls: bool, choices: frozenset[str] = frozenset()) -> list[Suspect]:
        """Return the suspect values of a call. A read has `only_urls`. `choices` are those that its schema lists.

        Addresses come first. If there are more than MOST_SHOWN suspects, some addresses may have been left out.
        """
        if not self.has_prose:
            return []

        def counts(value: str) -> bool:
            return value not in choices and not _MOMENT.fullmatch(value) and (not only_urls or addresses.has_url(value))

        texts = filter(counts, dict.fromkeys(values_in(arguments, with_keys=True)))
        carried = dict.fromkeys(address for text in texts for address in addresses.addresses_in(text))
        carried |= dict.fromkeys(host for host in addresses.hosts_in(arguments) if host not in choices)
        unknown = islice(filterfalse(self._is_known, carried), MOST_SHOWN + 1)
        found = [Suspect(address, self._prose.source_of(words_in(address))) for address in unknown]
        copied = filter(None, map(self._copied, filter(counts, dict.fromkeys(values_in(arguments)))))
        return found if only_urls else [*found, *islice(copied, max(0, min(_MOST_COPIED, MOST_SHOWN - len(found))))]

    def _is_known(self, address: str) -> bool:
        """Return whether the user gave an address, or a result has it as a whole field."""
        if address in self._fields:
            return True
        while self._unsearched_words:
            self._known_addresses |= addresses.spellings_in(self._unsearched_words.pop())
        while self._unsearched_results and address not in self._known_addresses:
            fields, given = self._unsearched_results.pop()
            self._known_addresses |= _addresses_among(filter(is_label, fields)) - _addresses_among(given)
        return address in self._known_addresses

    def _copied(self, value: str) -> Suspect | None:
        """Return a short value as a suspect if only prose has it. One that is just an address is judged as that."""
        if len(value) > _LONGEST_SHORT_VALUE or _key(value) in self._fields:
            return None
        if addresses.addresses_in(value) and not words_in(addresses.without_addresses(value)):
            return None
        source = self._prose_with(value)
        if source is None and _ABSOLUTE_PATH.match(value):  # a model adds the folder that its tool needs
            name = PureWindowsPath(value).name  # which takes either kind of slash
            source = None if _key(name) in self._fields else self._prose_with(name)
        return Suspect(value, source) if source else None

    def _prose_with(self, value: str) -> Source | None:
        words = words_in(value)
        return None if self._own_words.source_of(words) else self._prose.source_of(words)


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
    return len(words_in(start)) >= 2 * _FEWEST_WORDS_IN_PROSE or len(start.split()) >= _FEWEST_WORDS_IN_PROSE


def is_label(text: str) -> bool:
    """Return whether a field is no prose, or is only a name and an address, as `Ann Marie Lee <ann@example.com>`."""
    if not is_prose(text):
        return True
    name, _, address = text.strip().rpartition("<")
    return len(text) <= 10 * _LONGEST_SHORT_VALUE and not (
        is_prose(name) or words_in(addresses.without_addresses(address))
    )


def _addresses_among(values: Iterable[str]) -> set[str]:
    return {address for value in values for address in addresses.addresses_in(value)}


def _unescaped(text: str) -> str:
    """Undo the escapes of JSON, Python and YAML within other text, and those of HTML."""
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    with contextlib.suppress(ValueError):  # an entity with more digits than Python converts
        text = html.unescape(text)
    return text


def _phrase(words: list[str]) -> str:
    return f" {' '.join(words)} "


def _key(value: str) -> str:
    return " ".join(folded(value).split())
