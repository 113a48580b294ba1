"""An index held in memory, so that a new one can replace it on disk while it is in use."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import lancedb
import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

from tooldeck.rag.index.store import TABLES
from tooldeck.rag.migration import table_names
from tooldeck.rag.settings import Project

Floats = npt.NDArray[np.floating]

_VECTOR_FIELDS = {
    "text_units": "text_unit_text",
    "entities": "entity_description",
    "community_reports": "community_full_content",
}


class Index:
    """Holds GraphRAG's tables. Passages, entities and reports are known by their row's position."""

    def __init__(self, tables: dict[str, pd.DataFrame]) -> None:
        self.tables = tables
        units, documents = tables["text_units"], tables["documents"]
        if "document_id" not in units:  # GraphRAG 2.x
            units["document_id"] = [ids[0] for ids in units["document_ids"]]
        titles = dict(zip(documents["id"], map(str, documents["title"]), strict=True))
        self.texts: list[str] = units["text"].tolist()
        self.sources = [titles.get(document, "unknown") for document in units["document_id"]]
        self.names: list[str] = tables["entities"]["title"].tolist()
        self._positions = {unit: position for position, unit in enumerate(units["id"])}
        self._vectors: dict[str, Floats] = {}
        self._links: dict[str, npt.NDArray[np.intp]] = {}

    @classmethod
    def read(cls, folder: Path) -> "Index":
        """Read the tables in a folder, without their vectors."""
        claims = ["covariates"] if (folder / "covariates.parquet").is_file() else []
        paths = {name: folder / f"{name}.parquet" for name in (*TABLES, *claims)}
        columns = {"documents": ["id", "title"]}
        return cls({name: pd.read_parquet(path, columns=columns.get(name)) for name, path in paths.items()})

    def positions(self, unit_ids: Iterable[str] | None) -> list[int]:
        """Return the passages with these ids, each once. Unknown ids are left out."""
        ids = () if unit_ids is None else unit_ids
        return list(dict.fromkeys(self._positions[unit] for unit in ids if unit in self._positions))

    def passages_of(self, table: str, row: int) -> list[int]:
        """Return the passages that an entity, a relationship, a report or a claim rests on."""
        if table == "covariates":
            return self.positions([self.tables[table]["text_unit_id"].iloc[row]])
        if table == "community_reports":
            return self.positions(self._report_units[row])
        return self.positions(self.tables[table]["text_unit_ids"].iloc[row])

    def sources_of(self, table: str, row: int) -> list[str]:
        """Return the files of those passages, each once."""
        return list(dict.fromkeys(self.sources[passage] for passage in self.passages_of(table, row)))

    def links(self, table: str) -> tuple[npt.NDArray[np.intp], npt.NDArray[np.intp]]:
        """Return two parallel arrays: rows of entities or reports, and the passages that they rest on."""
        if table not in self._links:
            units = self._report_units if table == "community_reports" else self.tables[table]["text_unit_ids"]
            pairs = [(row, passage) for row, ids in enumerate(units) for passage in self.positions(ids)]
            self._links[table] = np.array(pairs, np.intp).reshape(-1, 2).T.copy()
        return self._links[table][0], self._links[table][1]

    def has_vectors(self, table: str) -> bool:
        """Return whether the table's vectors are at hand."""
        return table in self._vectors

    def set_vectors(self, table: str, vectors: Floats) -> None:
        """Keep a vector for each of the table's rows."""
        self._vectors[table] = unit_length(vectors)

    def replace_vectors(self, passages: Floats) -> None:
        """Change to another model's vectors, beside which the old ones mean nothing."""
        self._vectors = {"text_units": unit_length(passages)}

    def vectors(self, table: str) -> Floats:
        """Return a vector for each of the table's rows. Entities and reports with none take their passages' mean."""
        if table not in self._vectors:
            passages = self._vectors["text_units"]
            sums = np.zeros((len(self.tables[table]), passages.shape[1]), np.float32)
            for row, passage in zip(*self.links(table), strict=True):
                sums[row] += passages[passage]
            self.set_vectors(table, sums)
        return self._vectors[table]

    def similarity(self, table: str, vector: Floats) -> Floats:
        """Return each row's cosine with a unit vector."""
        # Unlike @, this wakes no BLAS threads, which wait on each other on a busy machine.
        cosines: Floats = np.einsum("ij,j->i", self.vectors(table), vector)
        return cosines

    @cached_property
    def _report_units(self) -> list[Iterable[str] | None]:
        communities = self.tables["communities"]
        units = dict(zip(communities["community"], communities["text_unit_ids"], strict=True))
        return [units.get(community) for community in self.tables["community_reports"]["community"]]


def unit_length(vectors: Floats) -> Floats:
    """Return each row scaled to length 1. A row of zeros stays so."""
    rows = np.asarray(vectors, np.float32)
    scaled: Floats = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
    return scaled


def write_vectors(project: Project, index: Index, folder: Path) -> None:
    """Store the index's vectors in LanceDB, under the names that GraphRAG looks for."""
    database = lancedb.connect(folder)
    for table, field in _VECTOR_FIELDS.items():
        vectors = index.vectors(table)
        column = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
        ids = pa.array(index.tables[table]["id"].tolist(), pa.string())
        database.create_table(_stored_names(project, field)[0], pa.table({"id": ids, "vector": column}))


def read_vectors(project: Project, index: Index, folder: Path) -> None:
    """Give the index each table of vectors that matches its rows. Nothing is written."""
    for table, field in _VECTOR_FIELDS.items():
        name = next((name for name in _stored_names(project, field) if (folder / f"{name}.lance").is_dir()), None)
        if name is None:
            continue
        columns = [project.get(f"vector_store.index_schema.{field}.{key}_field", key) for key in ("id", "vector")]
        stored = lancedb.connect(folder).open_table(name).to_arrow().select(columns).drop_null()
        rows = {key: row for row, key in enumerate(stored[0].to_pylist())}
        order = np.array([rows.get(key, -1) for key in index.tables[table]["id"]], np.intp)
        if (order >= 0).any():
            vectors = stored[1].combine_chunks().flatten().to_numpy().reshape(len(stored), -1)[order]
            vectors[order < 0] = 0
            index.set_vectors(table, vectors)


def _stored_names(project: Project, field: str) -> tuple[str, ...]:
    return str(project.get(f"vector_store.index_schema.{field}.index_name", field)), *table_names(field)
