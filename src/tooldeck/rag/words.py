"""Words and names in English and Chinese text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tooldeck.search.phrasing import CJK

WORD = re.compile(rf"[^\W_{CJK}]+")
HAN = re.compile("[\u3400-\u9fff]+")
_TOKEN = re.compile(rf"[{CJK}]|{WORD.pattern}")

_COMMON = """
a about above according across after again against all along also although always am among an and another any are
around as at be because been before being below between both but by can could d despite did do does doing done down
due during each either even ever every few following for from further had has have having he her here hers herself him
himself his how however i if in including into is it its itself just later like ll m many may me might more most much
must my neither never no nor not now of off often oh on once one only or other others our out over own per please re s
same several shall she should since so some still such t tell than that the their them themselves then there therefore
these they this those though through throughout thus to today too under unlike until up upon us ve very via was we well
were what when where whether which while who whom whose why will with within without would yes yet you your
什么 怎么 怎样 怎么样 如何 哪些 哪个 哪里 哪儿 为什么 多少 是否 请问 介绍 告诉 一下 一个
这个 那个 关于 可以 时候 东西 事情
"""
COMMON = frozenset(_COMMON.split())


class Mention(NamedTuple):
    """Where a text has the name at that position in the gazetteer."""

    name: int
    start: int
    end: int


@lru_cache(maxsize=65536)
def _fold(token: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFKD", token.casefold()) if not unicodedata.combining(char))


def name_key(name: str) -> str:
    """Return a key that is equal for spellings that differ only in case, accents, spacing or punctuation."""
    return " ".join(map(_fold, _TOKEN.findall(name)))


def tag_chinese(text: str) -> list[tuple[str, str]]:
    """Return each Chinese word of two or more characters, with its part of speech in jieba's notation."""
    runs = HAN.findall(text)
    if not runs:
        return []
    import rjieba  # loads its dictionary

    return [(word, tag) for run in runs for word, tag in rjieba.tag(run) if len(word) > 1]


def content_words(text: str) -> list[str]:
    """Return the words that carry a text's meaning, in lower case."""
    chinese = [word for word, tag in tag_chinese(text) if tag[0] not in "cdfmpqruy"]
    return [word for word in WORD.findall(text.casefold()) + chinese if word not in COMMON]


class Gazetteer:
    """Finds known names in text. A name is given by its position in the list."""

    def __init__(self, names: Iterable[str]) -> None:
        self.positions: dict[str, int] = {}
        self._beginnings: set[str] = set()
        for position, name in enumerate(names):
            key = name_key(name)
            if len(key) > 1 and key not in COMMON:
                self.positions.setdefault(key, position)
                self._beginnings.update(key[: gap.start()] for gap in re.finditer(" ", key))

    def find(self, text: str) -> list[Mention]:
        """Return every mention in order, a longer one before those inside it."""
        tokens = list(_TOKEN.finditer(text))
        folded = [_fold(token[0]) for token in tokens]
        found = []
        for first, key in enumerate(folded):
            for last in range(first, len(tokens)):
                key = key if last == first else f"{key} {folded[last]}"
                if key in self.positions:
                    found.append(Mention(self.positions[key], tokens[first].start(), tokens[last].end()))
                if key not in self._beginnings:
                    break
        return sorted(found, key=lambda mention: (mention.start, -mention.end))


def outermost(mentions: Iterable[Mention]) -> list[Mention]:
    """Drop the mentions that lie inside another."""
    kept: list[Mention] = []
    for mention in mentions:
        if not kept or mention.end > kept[-1].end:
            kept.append(mention)
    return kept


def listed(names: Sequence[str], most: int) -> str:
    """Return the first few names, and how many more there are."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
