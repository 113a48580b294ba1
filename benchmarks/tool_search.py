"""Recall and speed of tool search: python benchmarks/tool_search.py DATA_FOLDER [--tasks FILE]

The folder holds LiveMCPBench (icip-cas/LiveMCPBench, Apache-2.0) as two files:
catalogue.json, {server: [{name, description, inputSchema}]}, and tasks.json, [{question, searches, gold}].
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean, median
from typing import Any
from unittest.mock import patch

from langchain.agents.middleware import BM25ToolRetriever
from langchain_core._api import suppress_langchain_beta_warning
from langchain_core.tools import StructuredTool

from tooldeck.errors import ConfigError
from tooldeck.search import tools as ranking
from tooldeck.search.embeddings import Embedder
from tooldeck.search.tools import ToolIndex, ToolText

K = 5

Search = Callable[[str], Iterable[str]]
Task = dict[str, Any]
Recall = tuple[float, float]


def recalls(search: Search, tasks: list[Task]) -> list[Recall]:
    """For each task, the share of its gold names found from the question, and from all its searches."""

    def found(task: Task, queries: list[str]) -> float:
        gold = set(task["gold"])
        return len(gold & {name for query in queries for name in search(query)}) / len(gold)

    return [(found(task, [task["question"]]), found(task, task["searches"])) for task in tasks]


def average(rows: Iterable[Recall]) -> Recall:
    question, pooled = zip(*rows, strict=True)
    return mean(question), mean(pooled)


def langchain(tools: list[ToolText]) -> Search:
    with suppress_langchain_beta_warning():
        retriever = BM25ToolRetriever(k=K)
    wrapped = [
        StructuredTool(
            name=tool.name,
            description=tool.description,
            args_schema={"properties": {}, **tool.schema},
            metadata={"mcp": {"server": tool.server}},
        )
        for tool in tools
    ]
    return lambda query: [hit.tool.name for hit in retriever.retrieve(query, wrapped, None)]


def tooldeck(tools: list[ToolText], mode: str) -> Search:
    with patch.dict(os.environ, TOOLDECK_TOOL_SEARCH=mode):
        index = ToolIndex(tools)
    return lambda query: [tools[position].name for position in index.search(query, K)]


def seconds(search: Search, query: str) -> float:
    start = time.perf_counter()
    search(query)
    return time.perf_counter() - start


def report(label: str, build: Callable[[], Search], tasks: list[Task]) -> None:
    start = time.perf_counter()
    search = build()
    search("warm up")
    ready = time.perf_counter() - start
    question, pooled = average(recalls(search, tasks))
    query = median(seconds(search, task["question"]) for task in tasks)
    print(f"{label:<26}{question:>9.3f}{pooled:>9.3f}{ready:>9.2f}{query * 1000:>10.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with catalogue.json and tasks.json")
    parser.add_argument("--tasks", type=Path, help="other tasks, such as a translation")
    options = parser.parse_args()
    try:
        catalogue = json.loads((options.data / "catalogue.json").read_bytes())
        tasks = json.loads((options.tasks or options.data / "tasks.json").read_bytes())
    except (OSError, ValueError) as error:
        parser.error(str(error))
    tools = [
        ToolText(server, tool["name"], tool.get("description") or "", tool["inputSchema"])
        for server, listed in catalogue.items()
        for tool in listed
    ]
    print(f"{len(tools)} tools, {len(tasks)} tasks, recall at {K} results a query")
    print(f"{'':<26}{'question':>9}{'pooled':>9}{'index s':>9}{'query ms':>10}")
    report("LangChain's BM25", lambda: langchain(tools), tasks)
    report("keywords", lambda: tooldeck(tools, "keywords"), tasks)
    try:
        # Any download happens here, outside the timings.
        model = Embedder().name
    except ConfigError as error:
        parser.exit(1, f"No hybrid figures. {error}\n")
    with (
        tempfile.TemporaryDirectory() as home,
        patch.dict(os.environ, TOOLDECK_HOME=home, TOOLDECK_EMBEDDING_MODEL=model),
    ):
        for label in ("hybrid, first start", "hybrid, vectors cached"):
            # Each row loads the model, as a new process would.
            ranking._shared_embedder.cache_clear()
            report(label, lambda: tooldeck(tools, "auto"), tasks)
    print(f"model: {model}")


if __name__ == "__main__":
    main()
