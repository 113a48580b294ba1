"""Finding the tools that suit a request. docs/tool-search.md explains the ranking."""

import logging
import os
import re
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

from tooldeck.errors import ConfigError
from tooldeck.extras import has_extra
from tooldeck.jsontypes import Json
from tooldeck.search import phrasing
from tooldeck.search.embeddings import Embedder
from tooldeck.search.keywords import KeywordIndex

if TYPE_CHECKING:
    from tooldeck.search.vectors import VectorIndex


@dataclass(frozen=True)
class ToolText:
    """What a tool is searched by."""

    server: str
    name: str
    description: str
    schema: Mapping[str, Json]


# Weights, in standard deviations of similarity by meaning, where a good match scores about 4.
_GOOD_MATCH = 4.0
_KEYWORDS = 2.0

_EMBEDDED_CHARACTERS = 500
_INDEXED_CHARACTERS = 10_000
_IDENTIFIER = re.compile(r"[a-zA-Z0-9]+(?:[_.-]+[a-zA-Z0-9]+)+|[a-z]+[A-Z][a-zA-Z0-9]*")

log = logging.getLogger(__name__)
_loading = threading.Lock()


class ToolIndex:
    """Ranks by keywords, and also by meaning with the `embeddings` extra. The first search loads the model."""

    def __init__(self, tools: Sequence[ToolText]) -> None:
        mode = os.environ.get("TOOLDECK_TOOL_SEARCH", "").strip().lower() or "auto"
        if mode not in {"auto", "keywords"}:
            raise ConfigError(f'TOOLDECK_TOOL_SEARCH is "{mode}". Set it to "auto" or "keywords".')
        self._by_meaning = mode == "auto" and has_extra("embeddings")
        self._tools = tuple(tools)
        self._lock = threading.Lock()

        texts = [_full_text(tool) for tool in tools]
        self._words = KeywordIndex(texts)
        self._texts = [text.casefold() for text in texts]
        self._chinese = [phrasing.is_chinese(tool.description[:_INDEXED_CHARACTERS]) for tool in tools]
        self._named: dict[str, list[int]] = defaultdict(list)
        for position, tool in enumerate(tools):
            for name in (tool.name, tool.server + tool.name):
                self._named[_bare(name)].append(position)

    def search(self, query: str, k: int) -> list[int]:
        """Return the positions of up to `k` tools, best first. It blocks, and is thread-safe."""
        query = phrasing.clip(query)
        if k <= 0 or not self._tools or not _bare(query):
            return []
        with self._lock:
            vectors = self._vectors
        scores = self._matches(phrasing.generalize(query), vectors)
        literal = self._literal_matches(query)
        return sorted(scores | literal, key=lambda at: (-literal.get(at, 0), -scores.get(at, 0), at))[:k]

    def _matches(self, text: str, vectors: "VectorIndex | None") -> dict[int, float]:
        keywords = self._keyword_matches(text)
        if vectors is None:
            return keywords
        chinese = phrasing.is_chinese(text)
        scores = {}
        for position, meaning in enumerate(vectors.scores(text)):
            match = keywords.get(position, 0)
            if self._chinese[position] != chinese:
                # Keywords cannot cross languages, so meaning stands in for them, at half the confidence.
                match = max(match, meaning / _GOOD_MATCH / 2)
            scores[position] = meaning + _KEYWORDS * match
        return scores

    def _keyword_matches(self, text: str) -> dict[int, float]:
        """Return each tool's BM25 score, as a fraction of the best."""
        scores = self._words.scores(phrasing.without_filler(text))
        best = max(scores.values(), default=1)
        return {position: score / best for position, score in scores.items()}

    def _literal_matches(self, query: str) -> dict[int, float]:
        """Rank the tools that outrank all others: those the query names, then those whose text contains it."""
        phrase = query.casefold()
        whole = re.compile(rf"(?<![a-z0-9]){re.escape(phrase)}(?![a-z0-9])" if phrase.isascii() else "")
        ranks = {at: 1.0 for at, text in enumerate(self._texts) if phrase in text and whole.search(text)}
        for rank, names in ((2, _IDENTIFIER.findall(query)), (3, [query])):
            for name in names:
                for position in self._named.get(_bare(name), ()):
                    ranks[position] = rank + 1 if self._tools[position].name == query else rank
        return ranks

    @cached_property
    def _vectors(self) -> "VectorIndex | None":
        if not self._by_meaning:
            return None
        with _loading:
            embedder = _shared_embedder(os.environ.get("TOOLDECK_EMBEDDING_MODEL", "").strip())
        if embedder is None:
            return None
        from tooldeck.search.vectors import VectorIndex  # needs the extra

        return VectorIndex(embedder, [_summary(tool) for tool in self._tools], [tool.server for tool in self._tools])


@cache
def _shared_embedder(model: str) -> Embedder | None:
    """Return the embedder, which is loaded once, with at most one warning, however often the tools change."""
    try:
        return Embedder(model or None)
    except ConfigError as error:
        log.warning("Searching tools by keywords only. %s", error)
        return None


def _summary(tool: ToolText) -> str:
    """Return the text to embed for a tool. Its purpose comes first, and later usage notes would blur its vector."""
    return f"{tool.server} {tool.name}: {' '.join(tool.description.split())[:_EMBEDDED_CHARACTERS]}"


def _full_text(tool: ToolText) -> str:
    parts = [tool.server, tool.name, tool.description]
    properties = tool.schema.get("properties")
    if isinstance(properties, Mapping):
        for name, schema in properties.items():
            parts += [name, str(schema.get("description") or "") if isinstance(schema, Mapping) else ""]
    return " ".join(parts)[:_INDEXED_CHARACTERS]


def _bare(name: str) -> str:
    """Return a name in the one form that get_weather, getWeather and "get weather" share."""
    return re.sub(r"[\W_]+", "", name.casefold())
