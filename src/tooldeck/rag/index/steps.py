"""The steps from input files to a complete index, in a staging folder."""

from pathlib import Path

import pandas as pd

from tooldeck.errors import ConfigError
from tooldeck.progress import Progress
from tooldeck.rag.index import chunks
from tooldeck.rag.index.cache import Cache
from tooldeck.rag.index.contents import Index, write_vectors
from tooldeck.rag.index.embedding import choose_vectoriser
from tooldeck.rag.index.store import Embedding
from tooldeck.rag.index.tables import COMMUNITY_COLUMNS, cut_passages, extractive_reports, local_graph, read_input
from tooldeck.rag.models import ChatModels
from tooldeck.rag.settings import Project
from tooldeck.rag.upstream.endpoints import TOKENIZER
from tooldeck.rag.upstream.pipeline import Pipeline

# Short passages are found more exactly; longer ones need fewer model calls.
_PASSAGE_TOKENS = {"local": 300, "standard": 600}
# A summary for each entity that recurs, and a report for each community. A Christmas Carol took one for 180 tokens.
_TOKENS_PER_FURTHER_CALL = 180


class Steps:
    """Builds an index in steps. Each needs those above it to have run, and only one of the two ways to extract."""

    def __init__(self, project: Project, folder: Path, cache: Cache, progress: Progress) -> None:
        self._project, self._folder, self._cache, self._progress = project, folder, cache, progress
        self._pipeline = Pipeline(project, folder, cache, progress)

    @property
    def has_gaps(self) -> bool:
        """Whether some of the model's replies could not be used."""
        return self._pipeline.calls.unusable > 0

    def read(self, files: dict[str, Path], method: str) -> dict[str, str]:
        """Write the documents and their passages, and return why each file that was skipped was."""
        size = self._project.number("chunking.size", _PASSAGE_TOKENS[method], least=20)
        overlap = self._project.number("chunking.overlap", 0, least=0)
        if overlap > size // 2:
            raise ConfigError(f"{self._project.file}: chunking.overlap must be at most half of chunking.size, {size}.")
        documents, skipped = read_input(self._project, files, self._progress)
        if documents.empty:
            raise ConfigError(f"No file in {self._project.input} could be read, so the index is unchanged.")
        self._units = cut_passages(documents, size, overlap, TOKENIZER.num_tokens)
        self._sources = self._units["document_id"].map(documents.set_index("id")["title"]).tolist()
        self._write(documents=documents, text_units=self._units)
        return skipped

    def announce(self, models: ChatModels | None) -> None:
        """Say how much there is to index, and how many model calls to expect."""
        texts = self._units["text"].tolist()
        size = f"{len(texts):,} passages from {len(set(self._sources)):,} files"
        if models is None:
            self._progress.say(f"Indexing {size} on this computer, with no model calls.")
            return
        new, calls = self._pipeline.extraction_calls(texts, models)
        further = max(len(texts), round(self._units["n_tokens"].sum() / _TOKENS_PER_FURTHER_CALL))
        self._progress.say(
            f"Indexing {size} with {models.name(self._project, 'extract_graph')}. Expect {calls:,} model calls to "
            f"extract from {new:,} new passages, then {'about' if new == len(texts) else 'up to about'} {further:,} "
            "for summaries and reports."
        )

    def embed_passages(self, method: str, model: str | None) -> None:
        """Choose the embedding model, and make the passages' vectors."""
        self._progress.step("Loading the embedding model")
        self._vectoriser = choose_vectoriser(self._project, method, model, self._progress)
        texts = [chunks.with_subject(*unit) for unit in zip(self._units["text"], self._sources, strict=True)]
        self._vectors = self._vectoriser.embed(texts, self._cache, self._progress, "Embedding passages")

    async def extract_locally(self) -> None:
        """Write the graph, its communities and their reports, with no model."""
        self._progress.step("Extracting entities")
        graph = local_graph(self._units, self._sources)
        self._write(**graph)
        if graph["relationships"].empty:
            self._write(communities=pd.DataFrame(columns=COMMUNITY_COLUMNS))
        else:
            await self._pipeline.run("create_communities")
        self._progress.step("Writing reports")
        self._write(community_reports=extractive_reports(graph | self._read("communities")))

    async def extract_with_model(self, models: ChatModels) -> None:
        """Write the same through GraphRAG. A report that the model fails to give quotes the documents."""
        self._pipeline.connect(models)
        await self._pipeline.run(
            *("extract_graph", "finalize_graph", "extract_covariates", "create_communities"),
            *("create_final_text_units", "create_community_reports"),
        )
        calls = self._pipeline.calls
        self._progress.say(f"Made {calls.made:,} model calls.")
        if self.has_gaps:
            self._progress.say(
                f"{calls.unusable:,} replies were filtered by the provider, were cut short or were not valid JSON, or "
                "their requests were too long. Their passages stay searchable, and missing summaries and reports quote "
                "the documents. Index again to retry just those."
            )
            written = (self._folder / "community_reports.parquet").is_file()
            reports = list(self._read("community_reports").values()) if written else []
            done = {community for table in reports for community in table["community"]}
            quoted = extractive_reports(self._read("entities", "relationships", "communities"), done)
            if not quoted.empty:
                self._write(community_reports=pd.concat([*reports, quoted], ignore_index=True))

    def write_vectors(self, method: str) -> Embedding:
        """Store every table's vectors, and return which model made them."""
        index = Index.read(self._folder)
        index.set_vectors("text_units", self._vectors)
        # What the local method says of an entity is quoted from its passages, whose vectors serve for it.
        if method == "standard":
            entities, reports = index.tables["entities"], index.tables["community_reports"]
            for table, texts in (
                ("entities", entities["title"] + ":" + entities["description"].fillna("")),
                ("community_reports", reports["full_content"]),
            ):
                step = f"Embedding {table.removeprefix('community_')}"
                index.set_vectors(table, self._vectoriser.embed(texts.tolist(), self._cache, self._progress, step))
        if self._vectoriser.filtered:
            count = len(self._vectoriser.filtered)
            self._progress.say(f"The provider's filter refused to embed {count:,} texts. Only keywords will find them.")
        self._progress.step("Saving vectors")
        write_vectors(self._project, index, self._folder / "lancedb")
        return self._vectoriser.embedding

    def _read(self, *names: str) -> dict[str, pd.DataFrame]:
        return {name: pd.read_parquet(self._folder / f"{name}.parquet") for name in names}

    def _write(self, **tables: pd.DataFrame) -> None:
        for name, table in tables.items():
            table.to_parquet(self._folder / f"{name}.parquet")
