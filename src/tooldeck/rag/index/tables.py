"""The tables of GraphRAG's that are made without a model: documents, passages, a graph, and reports that quote."""

import json
import math
from collections import Counter
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from tooldeck.errors import ConfigError
from tooldeck.progress import Progress
from tooldeck.rag.index import chunks
from tooldeck.rag.index.cache import fingerprint
from tooldeck.rag.index.documents import read_documents
from tooldeck.rag.index.extraction import extract
from tooldeck.rag.settings import Project

COMMUNITY_COLUMNS = [
    *("id", "human_readable_id", "community", "level", "parent", "children", "title"),
    *("entity_ids", "relationship_ids", "text_unit_ids", "period", "size"),
]
_REPORT_COLUMNS = [
    *("id", "human_readable_id", "community", "level", "parent", "children", "title", "summary", "full_content"),
    *("rank", "rating_explanation", "findings", "full_content_json", "period", "size"),
]
_FINDINGS = 6


def read_input(project: Project, files: dict[str, Path], progress: Progress) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the documents, and the reason for each file that was skipped."""
    columns = {name: project.get(f"input.{name}") for name in ("text_column", "title_column")}
    rows, skipped = [], {}
    for done, (name, path) in enumerate(files.items()):
        progress.step("Reading files", done, len(files))
        try:
            texts = read_documents(path, **columns)
        except ConfigError as error:
            skipped[name] = str(error).replace(str(path), name)
            progress.say(f"Skipped: {skipped[name]}")
            continue
        changed = datetime.fromtimestamp(path.stat().st_mtime, UTC).strftime("%Y-%m-%d %H:%M:%S %z")
        rows += [(fingerprint(name, place, text), name, text, changed) for place, text in enumerate(texts)]
    documents = pd.DataFrame(rows, columns=["id", "title", "text", "creation_date"])
    return documents.assign(human_readable_id=range(len(rows)), raw_data=None), skipped


def cut_passages(documents: pd.DataFrame, size: int, overlap: int, count: Callable[[str], int]) -> pd.DataFrame:
    """Return the text units. Each document learns the ids of its own."""
    rows, owned = [], []
    for document, text in zip(documents["id"], documents["text"], strict=True):
        passages = chunks.passages(text, size, overlap, count)
        owned.append([fingerprint(document, place)[:32] for place in range(len(passages))])
        rows += [(key, document, passage, count(passage)) for key, passage in zip(owned[-1], passages, strict=True)]
    documents["text_unit_ids"] = owned
    return pd.DataFrame(rows, columns=["id", "document_id", "text", "n_tokens"])


def local_graph(units: pd.DataFrame, sources: list[str]) -> dict[str, pd.DataFrame]:
    """Return the finished tables of entities, relationships and text units."""
    texts, unit_ids = units["text"].tolist(), units["id"].tolist()
    graph = extract(texts, [chunks.subject(text, source) for text, source in zip(texts, sources, strict=True)])
    degree = Counter(name for pair in graph.relationships for name in pair)
    entities = pd.DataFrame(
        [
            (graph.names[name], graph.kinds[name], " ".join(seen.quotes), len(seen.passages), degree[name])
            for name, seen in graph.entities.items()
        ],
        columns=["title", "type", "description", "frequency", "degree"],
    )
    relationships = pd.DataFrame(
        [
            (graph.names[one], graph.names[two], seen.quotes[0], float(len(seen.passages)), degree[one] + degree[two])
            for (one, two), seen in graph.relationships.items()
        ],
        columns=["source", "target", "description", "weight", "combined_degree"],
    )
    for kind, table, found in (
        ("entity", entities, graph.entities.values()),
        ("relationship", relationships, graph.relationships.values()),
    ):
        ids = [f"{kind}-{row}" for row in range(len(table))]
        table.insert(0, "id", ids)
        table.insert(1, "human_readable_id", range(len(table)))
        table["text_unit_ids"] = [[unit_ids[passage] for passage in seen.passages] for seen in found]
        held: list[list[str]] = [[] for _ in texts]
        for key, seen in zip(ids, found, strict=True):
            for passage in seen.passages:
                held[passage].append(key)
        units[f"{kind}_ids"] = held
    units = units.assign(human_readable_id=range(len(units)), covariate_ids=[[] for _ in texts])
    return {"entities": entities, "relationships": relationships, "text_units": units}


def extractive_reports(tables: dict[str, pd.DataFrame], done: Collection[int] = ()) -> pd.DataFrame:
    """Return a report for each community that is not among those `done`, from the sentences that hold it together."""
    entities = _by_id(tables["entities"], "frequency", "degree", "title", "description")
    relationships = _by_id(tables["relationships"], "weight", "source", "target", "description")
    rows = []
    for community in tables["communities"].to_dict("records"):
        if community["community"] in done:
            continue
        members = sorted((entities[key] for key in community["entity_ids"]), reverse=True)
        ties = sorted((relationships[key] for key in community["relationship_ids"]), reverse=True)
        passages = len(community["text_unit_ids"])
        title, summary = ", ".join(member[2] for member in members[:3]), members[0][3] or ""
        quotes: dict[str, str] = {}
        for _, source, target, quote in ties:
            if quote and quote not in summary and len(quotes) < _FINDINGS:
                quotes.setdefault(quote, f"{source}, {target}")
        findings = [{"summary": pair, "explanation": quote} for quote, pair in quotes.items()]
        rating = round(min(10, 1 + math.log2(max(1, passages))), 1)
        report = {"title": title, "summary": summary, "findings": findings}
        report["rating_explanation"] = f"Rated by its number of passages, {passages}."
        content = "\n\n".join([f"# {title}", summary, *(f"## {pair}\n\n{quote}" for quote, pair in quotes.items())])
        row = {str(key): value for key, value in community.items()} | report
        row |= {"id": fingerprint(community["community"], content), "rank": rating, "full_content": content}
        rows.append(row | {"full_content_json": json.dumps(report | {"rating": rating}, ensure_ascii=False)})
    return pd.DataFrame(rows, columns=_REPORT_COLUMNS)


def _by_id(table: pd.DataFrame, *columns: str) -> dict[str, tuple[Any, ...]]:
    values = zip(*(table[column].fillna("").tolist() for column in columns), strict=True)
    return dict(zip(table["id"].tolist(), values, strict=True))
