"""Documents ranked by meaning, with their vectors cached on disk."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tooldeck.config.locations import home
from tooldeck.errors import describe
from tooldeck.files import replacing
from tooldeck.search.embeddings import Embedder
from tooldeck.search.encoder import Floats

log = logging.getLogger(__name__)

# The version is in the folder's name, so releases that share a home never read each other's files.
_FOLDER = "tool-vectors-v1"
_MAX_CACHED = 10_000
_PROBE = "Is this still the same model?"


class VectorIndex:
    """Scores documents against a query. `groups` names each document's kind, such as its server."""

    def __init__(self, embedder: Embedder, documents: Sequence[str], groups: Sequence[str]) -> None:
        self._embedder = embedder
        rows = cached_vectors(embedder, documents)
        # What all documents share tells none apart. Each group counts once, so a large one keeps its subject.
        sizes = Counter(groups)
        self._centre = np.average(rows, axis=0, weights=[1 / sizes[group] for group in groups]).astype(np.float32)
        rows -= self._centre
        self._rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)

    def scores(self, query: str) -> list[float]:
        """Return each document's similarity, in standard deviations from the average, so that models compare."""
        # Unlike @, einsum wakes no BLAS threads for so small a product.
        similarity = np.einsum("ij,j->i", self._rows, self._embedder.embed_query(query) - self._centre)
        scores: list[float] = ((similarity - similarity.mean()) / max(similarity.std(), 1e-6)).tolist()
        return scores


def cached_vectors(embedder: Embedder, texts: Sequence[str]) -> Floats:
    """Return what `embedder.embed(texts)` would, computing only what no earlier call has."""
    probe = embedder.embed([_PROBE])[0]
    known = _read(embedder.name, probe)
    keys = [_digest(text) for text in texts]
    new = {key: text for key, text in zip(keys, texts, strict=True) if key not in known}
    if new:
        known.update(zip(new, embedder.embed(list(new.values())), strict=True))
        current = {key: known.pop(key) for key in dict.fromkeys(keys)}
        older = list(known.items())[: max(0, _MAX_CACHED - len(current))]
        known = current | dict(older)
        try:
            _write(embedder.name, probe, known)
        except OSError as error:
            log.warning("Could not cache the tools' vectors, so each start computes them: %s", describe(error))
    return np.array([known[key] for key in keys], np.float32)


def _read(model: str, probe: Floats) -> dict[str, Floats]:
    # Damage shows as any of a dozen errors, the archive's checksum among them; all mean "compute it again".
    with suppress(Exception), _path(model).open("rb") as file, np.load(file) as stored:
        # A model can be replaced under the same name.
        if stored["probe"] @ probe > 0.9999:
            return dict(zip(stored["keys"].tolist(), stored["rows"], strict=True))
    return {}


def _write(model: str, probe: Floats, known: dict[str, Floats]) -> None:
    with replacing(_path(model)) as draft, draft.open("wb") as file:
        np.savez(file, probe=probe, keys=np.array(list(known)), rows=np.array(list(known.values())))


def _path(model: str) -> Path:
    return home("cache", _FOLDER) / f"{_digest(model)}.npz"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
