"""Runs GraphRAG's indexing workflows over a folder of tables."""

import asyncio
import tempfile
from pathlib import Path

from graphrag.callbacks.noop_workflow_callbacks import NoopWorkflowCallbacks
from graphrag.index.run.utils import create_run_context
from graphrag.index.workflows.factory import PipelineFactory
from graphrag.logger.progress import Progress as Tick
from graphrag_storage.file_storage import FileStorage

from tooldeck.errors import describe
from tooldeck.progress import Progress
from tooldeck.rag.index.cache import Cache
from tooldeck.rag.models import ChatModels, ProviderError
from tooldeck.rag.settings import Project
from tooldeck.rag.upstream.chat import Calls, chat_config, reply_key
from tooldeck.rag.upstream.endpoints import graphrag_config
from tooldeck.rag.upstream.prompts import STEPS, indexing_prompt

_LABELS = {
    "extract_graph": "Extracting entities",
    "finalize_graph": "Joining the graph",
    "extract_covariates": "Extracting claims",
    "create_communities": "Finding communities",
    "create_final_text_units": "Linking passages",
    "create_community_reports": "Writing reports",
}


class _Callbacks(NoopWorkflowCallbacks):
    def __init__(self, progress: Progress, label: str) -> None:
        self._progress, self._label = progress, label

    def progress(self, progress: Tick) -> None:
        self._progress.step(self._label, progress.completed_items or 0, progress.total_items)


class Pipeline:
    """Calls the workflows itself: GraphRAG's runner traces memory, at ten times the cost, and hides errors."""

    def __init__(self, project: Project, folder: Path, cache: Cache, progress: Progress) -> None:
        self.calls = Calls(cache)
        self.config = graphrag_config(project)
        self._project, self._folder, self._cache, self._progress = project, folder, cache, progress
        self._steps = [step for step in STEPS if step != "extract_claims" or self.config.extract_claims.enabled]
        self._prompts: dict[str, str] = {}

    def extraction_calls(self, texts: list[str], models: ChatModels) -> tuple[int, int]:
        """Return how many of the passages the model has not seen, and the most calls that extracting them takes."""
        self._prompts = {step: indexing_prompt(self._project, step, self._progress) for step in self._steps}
        model, settings = models.name(self._project, "extract_graph"), self.config.extract_graph
        prompt, kinds = self._prompts["extract_graph"], ",".join(settings.entity_types)
        requests = (prompt.format(input_text=text.strip(), entity_types=kinds) for text in texts)
        new = sum(self._cache.get(reply_key(model, [{"role": "user", "content": text}])) is None for text in requests)
        rounds = [getattr(self.config, step).max_gleanings for step in self._steps if step.startswith("extract")]
        return new, new * sum(max(1, 2 * gleanings) for gleanings in rounds)

    def connect(self, models: ChatModels) -> None:
        """Give each step its chat model."""
        self.config.completion_models = {}
        for step in self._steps:
            endpoint = models.endpoint(self._project, step)
            self.config.completion_models[step] = chat_config(endpoint, self._project.file)
            getattr(self.config, step).completion_model_id = step
            if endpoint.context_tokens:
                self.config.concurrent_requests = 1
                self.config.community_reports.max_input_length = endpoint.context_tokens // 4

    async def run(self, *workflows: str) -> None:
        """Run the workflows in order. Raises ProviderError if the model fails."""
        with tempfile.TemporaryDirectory() as scratch:
            for step, prompt in self._prompts.items():  # GraphRAG takes prompts only as files
                path = Path(scratch, step)
                await asyncio.to_thread(path.write_text, prompt, encoding="utf-8")
                setattr(getattr(self.config, step), STEPS[step][0], str(path))
            for name in workflows:
                await self._run(name)

    async def _run(self, name: str) -> None:
        self._progress.step(_LABELS[name])
        callbacks = _Callbacks(self._progress, _LABELS[name])
        context = create_run_context(output_storage=FileStorage(str(self._folder)), callbacks=callbacks)
        with self.calls.raising_failure():
            try:
                await PipelineFactory.workflows[name](self.config, context)
            except KeyError:
                # With no usable report at all, GraphRAG fails on its own empty table.
                if name != "create_community_reports" or not self.calls.unusable:
                    raise
            except ValueError as error:
                if "Graph Extraction failed" not in str(error):
                    raise
                raise ProviderError(
                    f"The model's replies gave no graph. {describe(error)} Use a stronger model, or --method local."
                ) from None
