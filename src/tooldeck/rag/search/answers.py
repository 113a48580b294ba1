"""Answers a question with one of GraphRAG's searches and a chat model."""

import asyncio
from collections.abc import AsyncIterator, Callable

from tooldeck.errors import describe
from tooldeck.progress import Progress
from tooldeck.rag.models import ChatModels, ProviderError
from tooldeck.rag.search.citations import Citations
from tooldeck.rag.search.ranking import Ranking, best
from tooldeck.rag.search.snapshot import Snapshot
from tooldeck.rag.upstream.chat import Calls
from tooldeck.rag.upstream.contexts import Records
from tooldeck.rag.upstream.engines import NOTHING, Engine, Engines

_UNUSABLE = "The model's replies could not be used{}. Try again, or use a stronger model."


class Answerer:
    """Keeps what GraphRAG needs of one snapshot from question to question."""

    def __init__(self, snapshot: Snapshot, models: ChatModels) -> None:
        self._snapshot, self._models = snapshot, models
        self._records = Records(snapshot)

    async def answer(
        self, question: str, method: str, response_type: str, progress: Progress, write: Callable[[str], object]
    ) -> bool:
        """Write the answer as it comes. False, with nothing written, if the documents hold nothing relevant."""
        ranking, engine = await asyncio.to_thread(self._prepare, question, method, response_type, progress)
        citations = Citations(self._snapshot.index, ranking.passages)
        calls = Calls(on_call=lambda: progress.step("Asking the model", calls.made, engine.calls))
        calls.on_call()
        answered = False
        with calls.raising_failure():
            try:
                async for text in _unless_nothing(engine.search.stream_search(question)):
                    answered = True
                    write(citations.feed(text))
            except (AttributeError, KeyError, TypeError, ValueError) as error:  # GraphRAG trusts the JSON's shape
                detail = "they were not the JSON asked for" if calls.unusable else describe(error)
                raise ProviderError(_UNUSABLE.format(f" ({detail})")) from None
        if not answered:
            if calls.unusable:
                raise ProviderError(_UNUSABLE.format(" (they were filtered, too long, or not the JSON asked for)"))
            return False
        write(citations.finish())
        if not citations.cited:
            write(f"\n\n[No source was cited. Closest: {citations.documents(best(ranking.passages, 3))}]")
        if calls.unusable:
            progress.say(f"{calls.unusable} of the model's replies could not be used, so the answer may have gaps.")
        return True

    def _prepare(self, question: str, method: str, response_type: str, progress: Progress) -> tuple[Ranking, Engine]:
        endpoint = self._models.endpoint(self._snapshot.project, f"{method}_search")
        ranking = self._snapshot.rank(question, progress)
        return ranking, Engines(self._records, endpoint, ranking, progress).make(method, response_type)


async def _unless_nothing(pieces: AsyncIterator[str]) -> AsyncIterator[str]:
    """Hold the text back for as long as it may still be the sentence that means "nothing relevant"."""
    held: str | None = ""
    async for piece in pieces:
        if held is None:
            yield piece
            continue
        held += piece
        if not NOTHING.startswith(held.strip(' \n"*')):
            yield held.lstrip()
            held = None
    if held is not None and not held.strip():
        raise ProviderError("The model gave an empty answer. Try again, or use another model.")
    if held is not None and len(held.strip(' \n"*')) < len(NOTHING) - 1:
        yield held
