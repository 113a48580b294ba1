"""GraphRAG's DRIFT search, over tooldeck's ranking."""

import asyncio
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any, cast

import pandas as pd
from graphrag.query.structured_search.base import SearchResult
from graphrag.query.structured_search.drift_search import primer, search
from graphrag.query.structured_search.drift_search.action import DriftAction
from graphrag.query.structured_search.drift_search.drift_context import DRIFTSearchContextBuilder
from graphrag.query.structured_search.local_search.search import LocalSearch

from tooldeck.jsontypes import JsonObject
from tooldeck.rag.upstream.contexts import Prepared, Records

# These draw progress bars of their own.
for _module in (primer, search):
    vars(_module)["tqdm_asyncio"] = SimpleNamespace(gather=lambda *tasks, leave: asyncio.gather(*tasks))


class DriftContext(DRIFTSearchContextBuilder):
    """Chooses the reports that a search starts from."""

    def __init__(self, records: Records, **settings: Any) -> None:
        unused = cast(Any, None)
        super().__init__(text_embedder=unused, entity_text_embeddings=unused, entities=[], **settings)
        self.records = records

    async def build_context(self, query: str, **_: Any) -> tuple[pd.DataFrame, dict[str, int]]:
        """Return the reports that are closest to the question together with the model's guess at an answer."""
        expander = primer.PrimerQueryProcessor(self.model, self.text_embedder, self.reports or [], self.tokenizer)
        guess, usage = await expander.expand_query(query)
        ranking = await asyncio.to_thread(self.records.snapshot.rank, f"{query}\n{guess}"[:2000])
        reports = self.records.reports(ranking)[: self.config.drift_k_followups]
        self.config.primer_folds = min(self.config.primer_folds, len(reports))  # an empty fold costs a call too
        return pd.DataFrame([asdict(report) for report in reports]), usage


class _FollowUp:
    """Answers one follow-up question with a local search."""

    def __init__(self, records: Records, template: LocalSearch) -> None:
        self._records, self._template = records, template

    async def search(self, query: str, **arguments: Any) -> SearchResult:
        records, template = self._records, self._template
        limits = template.context_builder_params
        context = await asyncio.to_thread(lambda: records.local_context(records.snapshot.rank(str(query)), **limits))
        builder = cast(Any, Prepared(context))
        engine = LocalSearch(
            template.model, builder, system_prompt=template.system_prompt, model_params=template.model_params
        )
        return await engine.search(str(query), **arguments)


class Drift(search.DRIFTSearch):
    """A DRIFT search. It remembers its follow-up questions, so each question needs a new one."""

    def init_local_search(self) -> Any:
        """Return what answers the follow-up questions."""
        return _FollowUp(cast(DriftContext, self.context_builder).records, super().init_local_search())

    def _process_primer_results(self, query: str, search_results: SearchResult) -> DriftAction:
        replies = cast(list[JsonObject], search_results.response)
        if not any(reply["follow_up_queries"] for reply in replies):  # GraphRAG would raise
            replies[0]["follow_up_queries"] = [f"What do the sources say? {query}"]
        return super()._process_primer_results(query, search_results)
