"""Sets up one of GraphRAG's four search engines for a question."""

from dataclasses import dataclass
from typing import Any, cast

from graphrag.prompts.query.basic_search_system_prompt import BASIC_SEARCH_SYSTEM_PROMPT
from graphrag.prompts.query.drift_search_system_prompt import DRIFT_LOCAL_SYSTEM_PROMPT, DRIFT_REDUCE_PROMPT
from graphrag.prompts.query.global_search_map_system_prompt import MAP_SYSTEM_PROMPT
from graphrag.prompts.query.global_search_reduce_system_prompt import NO_DATA_ANSWER, REDUCE_SYSTEM_PROMPT
from graphrag.prompts.query.local_search_system_prompt import LOCAL_SEARCH_SYSTEM_PROMPT
from graphrag.query.context_builder.builders import ContextBuilderResult
from graphrag.query.context_builder.community_context import build_community_context
from graphrag.query.structured_search.base import BaseSearch
from graphrag.query.structured_search.basic_search.search import BasicSearch
from graphrag.query.structured_search.global_search.search import GlobalSearch
from graphrag.query.structured_search.local_search.search import LocalSearch
from graphrag_llm.completion import create_completion

from tooldeck.errors import ConfigError
from tooldeck.progress import Progress
from tooldeck.rag.models import Endpoint
from tooldeck.rag.search.ranking import Ranking
from tooldeck.rag.upstream.chat import chat_config
from tooldeck.rag.upstream.contexts import Prepared, PreparedReports, Records
from tooldeck.rag.upstream.drift import Drift, DriftContext
from tooldeck.rag.upstream.endpoints import TOKENIZER, graphrag_config
from tooldeck.rag.upstream.prompts import load_prompt

# Global search says this by itself. The other engines are told to, so that one test finds "nothing relevant".
NOTHING = NO_DATA_ANSWER
_LANGUAGE = "\nAnswer in the language of the question."
_CLOSING = f"{_LANGUAGE} If nothing in the data bears on the question, reply with exactly this, in English: {NOTHING}\n"
# The local model reads a few dozen tokens a second.
_LOCAL_TOKENS, _LOCAL_CALLS = 1500, 2


@dataclass(frozen=True)
class Engine:
    """A search that is ready for one question."""

    search: BaseSearch[Any]
    calls: int  # the most that it will make


class Engines:
    """Makes an engine for each question. That is cheap, given the records, so no state passes from one to the next."""

    def __init__(self, records: Records, endpoint: Endpoint, ranking: Ranking, progress: Progress) -> None:
        self._records, self._ranking, self._progress = records, ranking, progress
        self._project = records.snapshot.project
        self._config = graphrag_config(self._project)
        self._model = create_completion(chat_config(endpoint, self._project.file), tokenizer=TOKENIZER)
        self._small = endpoint.context_tokens is not None

    def make(self, method: str, response_type: str) -> Engine:
        """Return the engine for local, global, drift or basic search."""
        makers = {"local": self._local, "global": self._global, "drift": self._drift, "basic": self._basic}
        return makers[method](response_type)

    def _local(self, response_type: str) -> Engine:
        settings = self._config.local_search
        if settings.text_unit_prop + settings.community_prop > 1:
            raise ConfigError(f"{self._project.file}: local_search's two proportions must add up to 1 or less.")
        context = self._records.local_context(
            self._ranking,
            top_k_mapped_entities=3 if self._small else settings.top_k_entities,
            top_k_relationships=settings.top_k_relationships,
            max_context_tokens=self._tokens(settings.max_context_tokens),
            text_unit_prop=settings.text_unit_prop,
            community_prop=settings.community_prop,
            include_entity_rank=True,
            include_relationship_weight=True,
        )
        prompt = self._answer_prompt("local_search.prompt", LOCAL_SEARCH_SYSTEM_PROMPT, "context_data")
        builder = cast(Any, Prepared(context))
        return Engine(LocalSearch(self._model, builder, system_prompt=prompt, response_type=response_type), 1)

    def _basic(self, response_type: str) -> Engine:
        settings = self._config.basic_search
        sources = self._records.sources(self._ranking, self._tokens(settings.max_context_tokens), settings.k)
        prompt = self._answer_prompt("basic_search.prompt", BASIC_SEARCH_SYSTEM_PROMPT, "context_data")
        builder = cast(Any, Prepared(ContextBuilderResult(*sources)))
        return Engine(BasicSearch(self._model, builder, system_prompt=prompt, response_type=response_type), 1)

    def _global(self, response_type: str) -> Engine:
        """Make the engine for global search.

        GraphRAG reads every report, whatever the question. Past the limit on calls, the closest are read.
        """
        settings, reports = self._config.global_search, self._records.reports(self._ranking)
        if not reports:
            return self._basic(response_type)
        tokens = self._tokens(settings.max_context_tokens)
        limit = _LOCAL_CALLS if self._small else self._project.options.global_search_calls
        room, chosen = tokens * limit, []
        for report in reports:
            content = TOKENIZER.encode(report.full_content)[: tokens * 3 // 4]
            report.full_content = TOKENIZER.decode(content)
            chosen.append(report)
            room -= len(content)
            if room <= 0:
                break
        batches, _ = build_community_context(
            chosen,
            tokenizer=TOKENIZER,
            use_community_summary=False,
            shuffle_data=False,
            include_community_rank=True,
            max_context_tokens=tokens,
            single_batch=False,
        )
        if len(batches) > limit or len(chosen) < len(reports):
            self._progress.say(f"Read only the closest of {len(reports):,} reports, in {limit} model calls.")
        search = GlobalSearch(
            self._model,
            cast(Any, PreparedReports(list(batches[:limit]))),
            map_system_prompt=self._prompt("global_search.map_prompt", MAP_SYSTEM_PROMPT, "context_data max_length"),
            reduce_system_prompt=self._answer_prompt(
                "global_search.reduce_prompt", REDUCE_SYSTEM_PROMPT, "report_data max_length"
            ),
            response_type=response_type,
            json_mode=False,  # the map step asks for JSON anyway, and would then ask twice
            max_data_tokens=self._tokens(settings.data_max_tokens),
            map_max_length=settings.map_max_length,
            reduce_max_length=settings.reduce_max_length,
            concurrent_coroutines=1 if self._small else self._config.concurrent_requests,
        )
        return Engine(search, len(batches[:limit]) + 1)

    def _drift(self, response_type: str) -> Engine:
        settings, reports = self._config.drift_search, self._records.reports(self._ranking)
        if not reports:
            return self._basic(response_type)
        settings.local_search_max_data_tokens = self._tokens(settings.local_search_max_data_tokens)
        if self._small:
            settings.drift_k_followups, settings.primer_folds, settings.n_depth = _LOCAL_CALLS, 1, 1
        fields = "context_data response_type global_query followups"
        context = DriftContext(
            self._records,
            model=self._model,
            config=settings,
            reports=reports,
            local_system_prompt=self._prompt("drift_search.prompt", DRIFT_LOCAL_SYSTEM_PROMPT, fields),
            reduce_system_prompt=self._answer_prompt("drift_search.reduce_prompt", DRIFT_REDUCE_PROMPT, "context_data"),
            response_type=response_type,
        )
        calls = 2 + settings.primer_folds + settings.n_depth * settings.drift_k_followups
        return Engine(Drift(self._model, context), calls)

    def _tokens(self, setting: int) -> int:
        return min(setting, _LOCAL_TOKENS) if self._small else setting

    def _prompt(self, setting: str, default: str, fields: str) -> str:
        return load_prompt(self._project, setting, default, fields, self._progress)

    def _answer_prompt(self, setting: str, default: str, fields: str) -> str:
        return self._prompt(setting, default, f"{fields} response_type") + _CLOSING
