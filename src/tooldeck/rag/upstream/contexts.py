"""Chooses what GraphRAG's engines show the model, by tooldeck's ranking."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, cast

import pandas as pd
from graphrag.data_model.community_report import CommunityReport
from graphrag.data_model.text_unit import TextUnit
from graphrag.query import indexer_adapters as adapters
from graphrag.query.context_builder.builders import ContextBuilderResult
from graphrag.query.context_builder.source_context import build_text_unit_context
from graphrag.query.structured_search.local_search.mixed_context import LocalSearchMixedContext

from tooldeck.rag.search.ranking import Ranking, best
from tooldeck.rag.search.snapshot import Snapshot
from tooldeck.rag.upstream.endpoints import TOKENIZER

_MOST_PASSAGES = 30


class Records:
    """An index's rows as GraphRAG's objects. Making them is the slow part of an engine, so they are kept."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        tables = snapshot.index.tables
        # With a level, the entities that are in no community would be left out.
        names = tables["entities"]
        entities = [] if names.empty else adapters.read_indexer_entities(names, tables["communities"], None)
        by_id = {entity.id: entity for entity in entities}
        self.entities = [by_id[key] for key in names["id"]]
        self.units = adapters.read_indexer_text_units(tables["text_units"].reset_index(drop=True))
        self.claims = adapters.read_indexer_covariates(tables["covariates"]) if "covariates" in tables else []
        self._ties = defaultdict(list)
        for tie in adapters.read_indexer_relationships(tables["relationships"]):
            self._ties[tie.source].append(tie)
            self._ties[tie.target].append(tie)
        reports = tables["community_reports"]
        level = snapshot.project.options.community_level
        found = [] if reports.empty else adapters.read_indexer_reports(reports, tables["communities"], level)
        rows = {str(community): row for row, community in enumerate(reports["community"])}
        self._reports = {rows[report.community_id]: report for report in found}

    def reports(self, ranking: Ranking) -> list[CommunityReport]:
        """Return the reports of the chosen level and above, the closest first, as copies that GraphRAG may mark."""
        return [replace(self._reports[row]) for row in self.snapshot.closest_reports(ranking) if row in self._reports]

    def sources(
        self, ranking: Ranking, budget: int, count: int = _MOST_PASSAGES
    ) -> tuple[str, dict[str, pd.DataFrame]]:
        """Return the best passages in order. A long one is cut to fit, where GraphRAG would give none at all."""
        units: list[TextUnit] = []
        for position in best(ranking.passages, count):
            unit = self.units[position]
            units.append(replace(unit, text=TOKENIZER.decode(TOKENIZER.encode(unit.text)[: max(1, budget - 20)])))
        return build_text_unit_context(units, TOKENIZER, shuffle_data=False, max_context_tokens=budget)

    def local_context(self, ranking: Ranking, *, top_k_mapped_entities: int, **limits: Any) -> ContextBuilderResult:
        """Return GraphRAG's tables for the closest entities. It scans all that it is given, so it gets only theirs."""
        entities = [self.entities[row] for row in self.snapshot.closest_entities(ranking, top_k_mapped_entities)]
        names = [entity.title for entity in entities]
        communities = {community for entity in entities for community in entity.community_ids or ()}
        builder = LocalSearchMixedContext(
            entities=entities,
            entity_text_embeddings=cast(Any, None),  # neither is used for an empty query
            text_embedder=cast(Any, None),
            community_reports=[replace(each) for each in self._reports.values() if each.community_id in communities],
            relationships=[replace(tie) for name in names for tie in self._ties[name]],
            covariates={"claims": self.claims} if self.claims else None,
            tokenizer=TOKENIZER,
        )
        graph = builder.build_context("", include_entity_names=names, top_k_mapped_entities=0, **limits)
        text, records = self.sources(ranking, int(limits["max_context_tokens"] * limits["text_unit_prop"]))
        return ContextBuilderResult(f"{graph.context_chunks}\n\n{text}", graph.context_records | records)


class Prepared:
    """A context builder whose work was done beforehand, in a thread. GraphRAG's would block the event loop."""

    def __init__(self, context: ContextBuilderResult) -> None:
        self._context = context

    def build_context(self, *_: object, **__: object) -> ContextBuilderResult:
        """Return the prepared context, whatever is asked."""
        return self._context


class PreparedReports:
    """The same, for global search, which awaits its builder."""

    def __init__(self, batches: list[str]) -> None:
        self._batches = batches

    async def build_context(self, *_: object, **__: object) -> ContextBuilderResult:
        """Return the prepared batches, whatever is asked."""
        return ContextBuilderResult(self._batches, {"reports": pd.DataFrame()})
