"""Fits texts to a hosted embedding model, whose limits are known only from its refusals."""

import sys
from collections.abc import Callable

import numpy as np

from tooldeck.models import causes
from tooldeck.rag.index import chunks
from tooldeck.rag.index.contents import Floats, unit_length
from tooldeck.rag.models import ProviderError

_SHORTEST_WINDOW = 16  # tokens; a model that refuses so few has some other complaint
_PLACEHOLDER = "(refused)"


def mean_of(parts: list[str], vectors: list[Floats]) -> Floats:
    """Return the vector of a text from those of its parts, weighted by their length."""
    return unit_length(np.average(vectors, axis=0, weights=[len(part) or 1 for part in parts]))


class FittedEmbedder:
    """Sends what a model refuses again in smaller pieces. Several threads may use it."""

    def __init__(self, send: Callable[[list[str]], Floats]) -> None:
        self._send = send
        self._window = sys.maxsize  # lowered once a shorter one has worked
        self.filtered: list[str] = []

    def documents(self, texts: list[str]) -> Floats:
        """Return a row for each text. One that a content filter refuses gets a placeholder's, and is noted."""
        return self._embed(texts, self._window, self.filtered)

    def query(self, text: str) -> Floats:
        """Return a question's vector. Raises ProviderError if it is filtered."""
        vector: Floats = self._embed([text], self._window, None)[0]
        return vector

    def _embed(self, texts: list[str], window: int, filtered: list[str] | None) -> Floats:
        window = min(window, self._window)
        if any(chunks.rough_tokens(text) > window for text in texts):
            return np.array([self._in_parts(text, window, filtered) for text in texts])
        try:
            return unit_length(self._send(texts))
        except ProviderError as error:
            is_about_a_text = error.cause in ("overflow", "filtered")
            if len(texts) > 1 and (is_about_a_text or causes.is_about_batch_size(error.complaint)):
                halves = texts[: len(texts) // 2], texts[len(texts) // 2 :]
                return np.concatenate([self._embed(half, window, filtered) for half in halves])
            if error.cause == "filtered" and filtered is not None:
                filtered += texts
                return self._embed([_PLACEHOLDER], window, None)
            shorter = chunks.rough_tokens(texts[0]) * 2 // 3
            if error.cause != "overflow" or shorter < _SHORTEST_WINDOW:
                raise
        vectors = self._embed(texts, shorter, filtered)
        self._window = min(self._window, shorter)
        return vectors

    def _in_parts(self, text: str, window: int, filtered: list[str] | None) -> Floats:
        parts = chunks.split(text, window) if chunks.rough_tokens(text) > window else [text]
        return mean_of(parts, [self._embed([part], window, filtered)[0] for part in parts])
