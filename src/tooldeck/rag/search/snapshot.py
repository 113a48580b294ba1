"""One version of an index, loaded and ready to search."""

import threading
from contextlib import closing
from functools import cached_property

import numpy as np

from tooldeck.config import locations
from tooldeck.errors import ConfigError
from tooldeck.progress import Progress
from tooldeck.rag.index import chunks, store
from tooldeck.rag.index.cache import Cache
from tooldeck.rag.index.contents import Floats, Index, read_vectors
from tooldeck.rag.index.embedding import Vectoriser, local_vectoriser, open_vectoriser
from tooldeck.rag.models import ProviderError
from tooldeck.rag.search import Passage
from tooldeck.rag.search.citations import Citations
from tooldeck.rag.search.ranking import Ranker, Ranking, best, interleave
from tooldeck.rag.settings import Project, index_command
from tooldeck.rag.status import damaged
from tooldeck.rag.words import HAN, content_words

# Questions about unrelated things show how alike this model finds a question and a passage by mere chance.
_DECOYS = {
    "English": ("How do I descale a kettle?", "Why do cats purr?", "How is a bowline tied?", "What makes bread rise?"),
    "Chinese": ("水壶里的水垢怎么清除？", "猫为什么会打呼噜？", "称人结怎么打？", "面包为什么会发起来？"),
}
_ABOVE_CHANCE = 0.2  # of the way from chance to a perfect match
_SILENT = Progress()


class Snapshot:
    """An index in memory, which never changes, whatever happens on disk.

    Making one raises ConfigError if the project has no whole index.
    """

    def __init__(self, project: Project) -> None:
        self.project = project
        folder = store.require(project)
        self._manifest = store.read_manifest(folder)
        try:
            self.index = Index.read(folder)
            if self._manifest:
                read_vectors(project, self.index, folder / "lancedb")
            elif project.get("embedding_models"):
                read_vectors(project, self.index, project.path("vector_store.db_uri", str(folder / "lancedb")))
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise damaged(project, error) from None
        self._lock = threading.Lock()
        self._vectoriser: Vectoriser | None = None
        self._chance: dict[str, float] = {}

    @cached_property
    def ranker(self) -> Ranker:
        """The ranker, which is built on first use, since drawing the graph needs none."""
        return Ranker(self.index)

    def type_of(self, entity: int) -> str:
        """Return the type that a model gave an entity, or "" for the local method's guesses, fit only for ranking."""
        if self._manifest and self._manifest.method == "local":
            return ""
        given = self.index.tables["entities"]["type"].iloc[entity]
        return given.lower() if isinstance(given, str) else ""

    def embed(self, question: str, progress: Progress = _SILENT) -> Floats | None:
        """Return the question's vector, or None if the model cannot read its language."""
        with self._lock:
            self._vectoriser = self._vectoriser or self._open_vectoriser(progress)
        if not self._vectoriser.understands(question):
            return None
        vector = self._vectoriser.query(question)
        stored = self.index.vectors("text_units").shape[1]
        if len(vector) != stored:
            raise ConfigError(
                f"The index has vectors of {stored} numbers, but {self._vectoriser.embedding.model} gives "
                f"{len(vector)}. Name the model that made them, or run: {index_command(self.project.root)}"
            )
        return vector

    def rank(self, question: str, progress: Progress = _SILENT) -> Ranking:
        """Return every passage's relevance to the question."""
        return self.ranker.rank(question, self.embed(question, progress))

    def search(self, question: str, k: int, progress: Progress) -> list[Passage]:
        """Return the best passages, or none if nothing is relevant.

        Keywords and the graph still work without vectors.
        """
        failure: ConfigError | ProviderError | None = None
        try:
            vector = self.embed(question, progress)
        except (ConfigError, ProviderError) as error:
            vector, failure = None, error
        ranking = self.ranker.rank(question, vector)
        if not self._is_relevant(question, ranking):
            if failure:  # a search by meaning might have found something
                raise failure
            return []
        if failure:
            progress.say(f"Searched by keywords and the graph only. {failure}")
        found: dict[str, Passage] = {}
        for position in best(ranking.passages, 4 * k):  # the same text may be in several files
            text, score = self.index.texts[position], round(float(ranking.passages[position]), 6)
            found.setdefault(text, Passage(self.index.sources[position], text, score))
        return list(found.values())[:k]

    def overview(self, question: str, k: int, progress: Progress) -> list[Passage]:
        """Return the closest community reports, or the best passages if there are no reports."""
        ranking = self.rank(question, progress)
        citations, reports = Citations(self.index, ranking.passages), self.index.tables["community_reports"]
        found = []
        for row in self.closest_reports(ranking)[:k]:
            sources = citations.documents(self.index.passages_of("community_reports", row))
            report = reports.iloc[row]
            found.append(Passage(sources, citations.resolve(report["full_content"][:1500]), float(report["rank"])))
        return found or self.search(question, k, progress)

    def closest_entities(self, ranking: Ranking, count: int) -> list[int]:
        """Return the entities that the question names, and then the closest."""
        return list(dict.fromkeys(ranking.named + self._closest("entities", ranking, count)))[:count]

    def closest_reports(self, ranking: Ranking) -> list[int]:
        """Return every report, the closest first."""
        return self._closest("community_reports", ranking, len(self.index.tables["community_reports"]))

    def _closest(self, table: str, ranking: Ranking, count: int) -> list[int]:
        """Return, by turns, the rows whose passages the walk visits and those that are close in meaning."""
        rows, passages = self.index.links(table)
        size = len(self.index.tables[table])
        breadth = np.sqrt(np.maximum(np.bincount(rows, minlength=size), 1))
        visited = best(np.bincount(rows, ranking.passages[passages], size) / breadth, count)
        if ranking.vector is None:
            return visited
        return interleave(visited, best(self.index.similarity(table, ranking.vector), count))

    def _is_relevant(self, question: str, ranking: Ranking) -> bool:
        """Return whether the best passages have half of the question's words, a name from it, or its meaning."""
        words, top = set(content_words(question)), best(ranking.passages, 5)
        shared = sum(bool(np.isin(top, self.ranker.holders(word)).any()) for word in words)
        kinds = self.index.tables["entities"]["type"]
        if (words and 2 * shared >= len(words)) or any(kinds.iloc[name] != "TOPIC" for name in ranking.named):
            return True
        if ranking.vector is None:
            return not words and bool(self.ranker.keywords.scores(question))
        language = "Chinese" if HAN.search(question) else "English"
        if language not in self._chance:
            vectors = [vector for vector in map(self.embed, _DECOYS[language]) if vector is not None]
            self._chance[language] = float(np.median([self._nearest(vector) for vector in vectors] or [0]))
        chance = self._chance[language]
        return self._nearest(ranking.vector) > chance + _ABOVE_CHANCE * (1 - chance)

    def _nearest(self, vector: Floats) -> float:
        return float(self.index.similarity("text_units", vector).max())

    def _open_vectoriser(self, progress: Progress) -> Vectoriser:
        if self.index.has_vectors("text_units"):
            return open_vectoriser(self.project, self._manifest.embedding if self._manifest else None)
        # The project is someone else's work, so the vectors that it lacks are kept outside it.
        vectoriser = local_vectoriser(self.project.options.embedding_model)
        texts = [chunks.with_subject(*unit) for unit in zip(self.index.texts, self.index.sources, strict=True)]
        with closing(Cache(locations.home("rag"))) as cache:
            self.index.replace_vectors(vectoriser.embed(texts, cache, progress, "Embedding passages"))
        return vectoriser
