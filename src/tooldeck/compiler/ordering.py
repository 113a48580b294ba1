"""Says which orders of writes the recorded runs allow."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tooldeck.programs.functions import Functions
from tooldeck.programs.replay import holds_sql
from tooldeck.programs.sandbox import Request

_WORD = re.compile(r"\w+")
_OPENING_OF_SQL = 3  # words, as in INSERT INTO refunds


_Kind = tuple[str, ...]  # a write's tool, and the words in it that say what it does


@dataclass(frozen=True)
class _Succession:
    """A write of one kind came before a write of another."""

    earlier: _Kind
    later: _Kind
    is_about_one_thing: bool  # they share a word that varies between runs, such as an id


class Orders:
    """Two kinds of write may come in an order if any run has them so. Writes of one kind may come in any.

    Writes about the same thing are judged apart from others. A run that archives and removes one order and then another
    has a removal before an archiving, and does not show that an order may be removed before it is archived.
    """

    def __init__(self, functions: Functions, runs: Sequence[Sequence[Request]]) -> None:
        """Learn from the successful writes of each run, in their order."""
        self._functions = functions
        words_by_tool: defaultdict[str, list[set[str]]] = defaultdict(list)
        for writes in runs:
            for tool in {str(write.tool) for write in writes}:
                words_by_tool[tool].append({word for one in writes if one.tool == tool for word in _words_in(one)})
        self._constant = {tool: set.intersection(*words) for tool, words in words_by_tool.items() if len(words) > 1}
        self._seen = {succession for writes in runs for succession, _, _ in self._successions_in(writes)}
        # What is allowed for writes about one thing is allowed for any.
        self._seen |= {replace(succession, is_about_one_thing=False) for succession in self._seen}

    def first_breach(self, writes: Sequence[Request]) -> tuple[Request, Request] | None:
        """Return two of these writes, in their order, if no run has any like them in that order."""
        pairs = (
            (one, other) for succession, one, other in self._successions_in(writes) if succession not in self._seen
        )
        return next(pairs, None)

    def _successions_in(self, writes: Sequence[Request]) -> Iterator[tuple[_Succession, Request, Request]]:
        """Yield how each write follows each other kind, with an earlier write that shows it and then itself."""
        latest: dict[_Kind, Request] = {}
        by_word: dict[tuple[_Kind, str], Request] = {}
        for write in writes:
            kind, about = self._kind_and_subject_of(write)
            for other, last in latest.items():
                if other != kind:
                    related = next((by_word[other, word] for word in about if (other, word) in by_word), None)
                    yield _Succession(other, kind, related is not None), related or last, write
            latest[kind] = write
            by_word |= {(kind, word): write for word in about}

    def _kind_and_subject_of(self, write: Request) -> tuple[_Kind, list[str]]:
        tool, words = str(write.tool), _words_in(write)
        function, constant = self._functions.by_tool[tool], self._constant.get(tool, set())
        statements = [text for name, text in write.arguments.items() if holds_sql(function, name, text)]
        openings = [word for text in statements for word in _WORD.findall(text.lower())[:_OPENING_OF_SQL]]
        kind = (tool, *(openings or sorted(words & constant)))
        return kind, sorted(words - constant - set(openings))


def _words_in(write: Request) -> set[str]:
    return set(_WORD.findall(json.dumps(list(write.arguments.values()), ensure_ascii=False).lower()))
