"""A knowledge base that stays loaded, and notices when its index is replaced.

This module is public: users' copies of graphrag_server.py import it. It loads quickly, and without the `rag` extra,
because the modules that need pandas or GraphRAG are imported when a question first needs them.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tooldeck.config.locations import bundled
from tooldeck.errors import ConfigError
from tooldeck.extras import require_extra
from tooldeck.progress import Progress
from tooldeck.rag.index import store
from tooldeck.rag.models import ChatModels
from tooldeck.rag.search import Passage
from tooldeck.rag.search.entities import describe_entity
from tooldeck.rag.settings import Project
from tooldeck.rag.status import describe_status, index_status
from tooldeck.text import encodable

if TYPE_CHECKING:
    from tooldeck.rag.search.answers import Answerer
    from tooldeck.rag.search.snapshot import Snapshot

__all__ = ["KnowledgeBase", "Passage", "Progress", "find_root"]

_LONGEST_QUESTION = 4000
_LOADS = 3


def find_root(project: Path | None = None) -> Path:
    """Return TOOLDECK_RAG_ROOT, else ./ragroot. A `project` keeps to its own ragroot in a folder that has none."""
    chosen = Path(os.environ.get("TOOLDECK_RAG_ROOT") or "ragroot")
    if project is None or chosen.name != "ragroot" or chosen.exists():
        return chosen
    own = project / "ragroot"
    return own if project != bundled() or (own / "output").is_dir() else chosen


class KnowledgeBase:
    """The index in `root`. `model` answers in place of the configured one. Its methods are thread-safe."""

    def __init__(self, root: Path, model: str | None = None) -> None:
        require_extra("rag", "Searching documents")
        self._root = root
        self._models = ChatModels(model)
        self._lock = threading.RLock()
        self._loaded: tuple[object, Snapshot] | None = None
        self._answerer: tuple[Snapshot, Answerer] | None = None

    def snapshot(self, progress: Progress) -> "Snapshot":
        """Internal: return the current index. One that was replaced while it was being read is read again."""
        with self._lock:
            from tooldeck.rag.search.snapshot import Snapshot

            project = Project.open(self._root)
            for attempt in range(1, _LOADS + 1):
                stamp = (project, store.stamp(project))
                if self._loaded and self._loaded[0] == stamp:
                    return self._loaded[1]
                progress.step("Loading the index")
                try:
                    self._loaded = stamp, Snapshot(project)
                except ConfigError:
                    if attempt == _LOADS or stamp[1] == store.stamp(project):
                        raise
            raise ConfigError(f"The index in {project.output} is being rewritten. Ask again when that has finished.")

    def search(self, question: str, k: int, progress: Progress) -> list[Passage]:
        """Return the best passages, with no chat call. The list is empty if nothing is relevant."""
        question = _checked(question)
        return self.snapshot(progress).search(question, k, progress)

    def overview(self, question: str, k: int, progress: Progress) -> list[Passage]:
        """Return the closest community reports, with no chat call."""
        question = _checked(question)
        return self.snapshot(progress).overview(question, k, progress)

    def entity(self, name: str, progress: Progress) -> str:
        """Return a description of the entity and its neighbours."""
        return describe_entity(self.snapshot(progress), name)

    def status(self) -> str:
        """Return what the index holds, and which documents have changed since."""
        return describe_status(index_status(self._root))

    def has_remote_model(self) -> bool:
        """Return whether a chat model other than the embedded one is configured."""
        return self._models.is_remote(Project.open(self._root))

    async def answer(
        self, question: str, method: str, response_type: str, progress: Progress, write: Callable[[str], object]
    ) -> bool:
        """Write the answer as it comes. False if nothing is relevant; ProviderError if the model fails."""
        question = _checked(question)
        answerer = await asyncio.to_thread(self._warm_answerer, method, progress)
        return await answerer.answer(question, method, response_type, progress, write)

    def close(self) -> None:
        """Stop the embedded model, if an answer started it."""
        self._models.close()

    def _warm_answerer(self, method: str, progress: Progress) -> "Answerer":
        snapshot = self.snapshot(progress)
        self._models.name(snapshot.project, f"{method}_search")  # a missing key is told before the slow import
        if self._answerer is None:
            progress.step("Loading GraphRAG")
        from tooldeck.rag.search.answers import Answerer

        with self._lock:
            if self._answerer is None or self._answerer[0] is not snapshot:
                self._answerer = snapshot, Answerer(snapshot, self._models)
            return self._answerer[1]


def _checked(question: str) -> str:
    question = encodable(question).strip()
    if not question:
        raise ConfigError("The question is empty. Say what to look for.")
    if len(question) > _LONGEST_QUESTION:
        raise ConfigError(f"The question is over the limit of {_LONGEST_QUESTION:,} characters. Shorten it.")
    return question
