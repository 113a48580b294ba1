"""BM25 over English and Chinese text."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

import snowballstemmer

from tooldeck.search.phrasing import CJK

_K1, _B = 1.2, 0.75  # BM25's usual constants
_RUN = re.compile(rf"([{CJK}]+)|([^\W_{CJK}]+)")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


@lru_cache(maxsize=65536)
def _stem(word: str) -> str:
    return str(snowballstemmer.stemmer("english").stemWord(word))


def tokenize(text: str) -> list[str]:
    """Split a text into stemmed words, and into character pairs for the scripts that have no spaces."""
    tokens: list[str] = []
    for wide, word in _RUN.findall(_CAMEL_HUMP.sub(" ", text).casefold()):
        tokens += [_stem(word)] if word else [wide[i : i + 2] for i in range(max(1, len(wide) - 1))]
    return tokens


class KeywordIndex:
    """Scores documents against a query. A document is known by its position."""

    def __init__(self, documents: Sequence[str]) -> None:
        counts = [Counter(tokenize(document)) for document in documents]
        average = sum(count.total() for count in counts) / max(1, len(counts)) or 1
        self._postings: dict[str, dict[int, float]] = defaultdict(dict)
        self._size = len(counts)
        for position, count in enumerate(counts):
            norm = _K1 * (1 - _B + _B * count.total() / average)
            for token, times in count.items():
                self._postings[token][position] = times * (_K1 + 1) / (times + norm)

    def scores(self, query: str) -> dict[int, float]:
        """Return the score of each document that shares a token with the query, by position."""
        scores: dict[int, float] = defaultdict(float)
        for token in dict.fromkeys(tokenize(query)):
            postings = self._postings.get(token, {})
            rarity = math.log(1 + (self._size - len(postings) + 0.5) / (len(postings) + 0.5))
            for position, weight in postings.items():
                scores[position] += rarity * weight
        return dict(scores)
