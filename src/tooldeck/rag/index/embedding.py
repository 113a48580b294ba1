"""Turns passages and questions into vectors, on this computer or at a provider."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from tooldeck.errors import ConfigError
from tooldeck.models.providers import choose_provider
from tooldeck.progress import Progress
from tooldeck.rag.index import chunks
from tooldeck.rag.index.cache import Cache, fingerprint
from tooldeck.rag.index.contents import Floats, unit_length
from tooldeck.rag.index.embedding_limits import FittedEmbedder, mean_of
from tooldeck.rag.index.store import Embedding
from tooldeck.rag.models import Endpoint, ProviderError, provider_embedding, provider_endpoint
from tooldeck.rag.settings import Project, index_command
from tooldeck.rag.words import HAN, WORD
from tooldeck.search.embeddings import FALLBACK_MODEL, Embedder

_NO_SUCH_SERVICE = (400, 403, 404, 405, 422, 501)


@dataclass(frozen=True)
class Vectoriser:
    """An embedding model, and the sizes of work that it takes."""

    embedding: Embedding
    documents: Callable[[list[str]], Floats]
    query: Callable[[str], Floats]
    window: int  # tokens that the model is sure to read
    batch: int
    workers: int
    filtered: list[str] = field(default_factory=list)  # the texts that its provider has refused to embed

    def understands(self, question: str) -> bool:
        """Return whether the model can read a question. An English one finds all Chinese alike, and only adds noise."""
        return self.embedding.model != FALLBACK_MODEL or len(HAN.findall(question)) < len(WORD.findall(question))

    def embed(self, texts: Sequence[str], cache: Cache, progress: Progress, step: str) -> Floats:
        """Return a unit row for each text. A long text is the mean of its windows, weighted by their length."""
        windows = [
            [text] if chunks.rough_tokens(text) <= self.window else chunks.split(text, self.window) for text in texts
        ]
        keys = {window: fingerprint(self.embedding.model, window) for parts in windows for window in parts}
        known = {window: cache.get(key) for window, key in keys.items()}
        missing = sorted((window for window, vector in known.items() if vector is None), key=len)
        batches = [missing[start : start + self.batch] for start in range(0, len(missing), self.batch)]
        pool = ThreadPoolExecutor(self.workers)
        try:
            for number, (batch, vectors) in enumerate(zip(batches, pool.map(self.documents, batches), strict=True)):
                fresh = {window: vector.tobytes() for window, vector in zip(batch, unit_length(vectors), strict=True)}
                cache.put({keys[window]: vector for window, vector in fresh.items()})
                known |= fresh
                progress.step(step, number * self.batch + len(batch), len(missing))
        finally:
            pool.shutdown(cancel_futures=True)
        rows = {window: np.frombuffer(vector or b"", np.float32) for window, vector in known.items()}
        return np.array([mean_of(parts, [rows[part] for part in parts]) for parts in windows], np.float32)


def choose_vectoriser(project: Project, method: str, spec: str | None, progress: Progress) -> Vectoriser:
    """Choose the embedding model for a new index."""
    if method == "local" or project.options.embedding_model:
        return local_vectoriser(project.options.embedding_model)
    if project.get("embedding_models"):
        return _from_settings(project)
    model = provider_embedding(spec)
    if model:
        vectoriser = _from_provider(project, model)
        try:
            vectoriser.query("Is this model served?")
        except ProviderError as error:
            if error.status not in _NO_SUCH_SERVICE:
                raise
            progress.say(f"The provider does not serve {model}, so embeddings are made on this computer.")
        else:
            return vectoriser
    return local_vectoriser(None)


def open_vectoriser(project: Project, embedding: Embedding | None) -> Vectoriser:
    """Return the model that made an index's vectors, or without a record of that, the one in the settings."""
    if embedding and embedding.origin == "local":
        return local_vectoriser(embedding.model)
    if embedding and embedding.origin == "provider":
        return _from_provider(project, embedding.model)
    vectoriser = _from_settings(project)
    if embedding and vectoriser.embedding != embedding:
        raise ConfigError(
            f"The index was embedded by {embedding.model}, but {project.file} now names another model. "
            f"Run: {index_command(project.root)}"
        )
    return vectoriser


def local_vectoriser(model: str | None) -> Vectoriser:
    """Return a model on this computer: the one named, or the default."""
    embedder = Embedder(model)
    embedding = Embedding(origin="local", model=embedder.name)
    return Vectoriser(embedding, embedder.embed, embedder.embed_query, window=400, batch=32, workers=1)


def _from_provider(project: Project, model: str) -> Vectoriser:
    return _remote(project, Embedding(origin="provider", model=model), provider_endpoint(choose_provider(model)))


def _from_settings(project: Project) -> Vectoriser:
    entry = project.model("embedding", "embed_text")
    if entry is None:
        raise ConfigError(f"{project.file} no longer names an embedding model. Run: {index_command(project.root)}")
    endpoint = Endpoint(entry, f"embedding_models in {project.file}")
    return _remote(project, Embedding(origin="settings", model=endpoint.model), endpoint)


def _remote(project: Project, embedding: Embedding, endpoint: Endpoint) -> Vectoriser:
    from tooldeck.rag.upstream.endpoints import embedding_function  # GraphRAG takes seconds to import

    model = FittedEmbedder(embedding_function(endpoint, project.file))
    batch = project.number("embed_text.batch_size", 10)  # DashScope takes no more than ten
    return Vectoriser(
        embedding, model.documents, model.query, window=1800, batch=batch, workers=4, filtered=model.filtered
    )
