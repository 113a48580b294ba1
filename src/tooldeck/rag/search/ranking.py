"""Ranks passages for a question by keywords, by meaning and by a walk over the graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tooldeck.rag.index.chunks import plain_title, subject, with_subject
from tooldeck.rag.index.contents import Floats, Index
from tooldeck.rag.words import COMMON, WORD, Gazetteer, content_words, name_key, outermost
from tooldeck.search.keywords import KeywordIndex

_DAMPING = 0.5  # as in HippoRAG
_STEPS = 6  # by now all but 2% of the walkers have restarted
_WORDS_KEPT = 4096


@dataclass(frozen=True)
class Ranking:
    """How an index bears on one question."""

    passages: Floats  # each passage's share of the walk
    named: list[int]  # the entities that the question names
    vector: Floats | None


class Ranker:
    """Ranks by personalised PageRank, over passages and the entities that they share.

    Walkers start at the passages that match the question and at the entities that it names. From an entity they go on
    to a passage about that entity, or to one that matches the question too, and never straight back. So they find the
    second step of "Who founded the publisher of X?", which shares few words with the question.
    """

    def __init__(self, index: Index) -> None:
        units = list(zip(index.texts, index.sources, strict=True))
        self.keywords = KeywordIndex([with_subject(*unit) for unit in units])
        self.gazetteer = Gazetteer(index.names)
        self._index = index
        self._entity, self._passage = index.links("entities")
        self._size = len(units)
        self._spread = np.bincount(self._entity, minlength=len(index.names))
        about = np.array([self.gazetteer.positions.get(name_key(plain_title(subject(*unit))), -1) for unit in units])
        # A passage about an entity counts as much as all the passages that mention it.
        self._pull = np.where(about[self._passage] == self._entity, self._spread[self._entity], 1.0)
        # Most entities are in one passage only, and lead nowhere.
        self._shared = np.flatnonzero(self._spread[self._entity] > 1)
        self._from = self._passage[self._shared]
        self._through = np.unique(self._entity[self._shared], return_inverse=True)[1]
        self._leave = 1 / np.bincount(self._from)[self._from]
        self.holders = lru_cache(_WORDS_KEPT)(lambda word: np.fromiter(self.keywords.scores(word), np.int32))

    def keyword_scores(self, question: str) -> Floats:
        """Return each passage's BM25 score."""
        # In a small corpus even "are" can be rare, and would count for much.
        meaningful = WORD.sub(
            lambda word: "" if word[0].lower() in COMMON and not word[0].isupper() else word[0], question
        )
        found = self.keywords.scores(meaningful if any(map(str.isalnum, meaningful)) else question)
        scores = np.zeros(self._size)
        scores[list(found)] = list(found.values())
        return scores

    def match(self, question: str, vector: Floats | None) -> Floats:
        """Return how well each passage matches, in standard deviations.

        Keywords count as much as meaning, less for each word that the corpus lacks.
        """
        keywords = _standardised(self.keyword_scores(question))
        if vector is None:
            return keywords
        words = set(content_words(question))
        weight = sum(len(self.holders(word)) > 0 for word in words) / len(words) if words else 1
        return (weight * keywords + _standardised(self._index.similarity("text_units", vector))) / (weight + 1)

    def rank(self, question: str, vector: Floats | None) -> Ranking:
        """Walk from the question's matches. Without a vector, only keywords and names count."""
        match = self.match(question, vector)
        start = np.exp(np.maximum(match - match.max(), -50))
        start /= start.sum()
        arrive = _shares(self._pull * start[self._passage], self._entity)
        named = self._named(question)
        if named:
            seeds = np.zeros(len(self._spread))
            seeds[list(named)] = list(named.values())
            start = (start + np.bincount(self._passage, seeds[self._entity] * arrive, self._size) / seeds.sum()) / 2
        visits = self._walk(start, arrive[self._shared])
        return Ranking(visits / visits.sum(), list(named), vector)

    def _walk(self, start: Floats, arrive: Floats) -> Floats:
        visits, onward = start, self._leave / np.maximum(1 - arrive, 1e-9)
        for _ in range(_STEPS):
            flow = visits[self._from] * onward
            from_others = np.maximum(np.bincount(self._through, flow)[self._through] - flow, 0)
            visits = (1 - _DAMPING) * start + _DAMPING * np.bincount(self._from, from_others * arrive, self._size)
        return visits

    def _named(self, question: str) -> dict[int, float]:
        """Return the question's entities. A rare one weighs more, and an everyday word is not rare."""
        weights = {}
        for mention in outermost(self.gazetteer.find(question)):
            spelt = question[mention.start : mention.end]
            uses = len(self.holders(spelt.lower())) if spelt.isascii() and spelt.isalnum() else 1
            weights[mention.name] = 1 / max(int(self._spread[mention.name]), uses, 1)
        return weights


def best(scores: Floats, count: int) -> list[int]:
    """Return the positions of the highest scores; the earlier wins a tie."""
    order: list[int] = np.argsort(-scores, kind="stable")[:count].tolist()
    return order


def interleave(*orders: Sequence[int]) -> list[int]:
    """Return the first of each order, then the second of each, and so on, without repeats."""
    places = [(place, item) for order in orders for place, item in enumerate(order)]
    return list(dict.fromkeys(item for _, item in sorted(places, key=lambda pair: pair[0])))


def _standardised(scores: Floats) -> Floats:
    standard: Floats = (scores - scores.mean()) / (scores.std() or 1)
    return standard


def _shares(weights: Floats, groups: np.ndarray) -> Floats:
    """Return the weights, scaled to add up to one in each group."""
    totals = np.bincount(groups, weights)[groups]
    shares: Floats = weights / np.where(totals > 0, totals, 1)
    return shares
