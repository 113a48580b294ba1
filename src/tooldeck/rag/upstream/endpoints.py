"""GraphRAG's settings objects, its embedding client, and what its providers' errors mean."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import tiktoken
from graphrag.config.models.graph_rag_config import GraphRagConfig
from graphrag_llm.config import ModelConfig
from graphrag_llm.embedding import create_embedding, lite_llm_embedding
from graphrag_llm.tokenizer import Tokenizer
from pydantic import ValidationError

from tooldeck.errors import ConfigError, describe
from tooldeck.models import failures
from tooldeck.rag.index.contents import Floats
from tooldeck.rag.models import Endpoint, ProviderError
from tooldeck.rag.settings import Project, explain
from tooldeck.rag.upstream.retries import RETRY_TYPE

_SECTIONS = (
    *("concurrent_requests", "extract_graph", "summarize_descriptions", "extract_claims", "cluster_graph"),
    *("community_reports", "snapshots", "local_search", "global_search", "drift_search", "basic_search"),
)
_PREFIXES = re.compile(r"^((litellm\.)?\w+(Error|Exception)\s*[:-]\s*)+")


class _PlainTokenizer(Tokenizer):
    """Takes a special token such as <|endoftext|> for plain text, where GraphRAG's own tokenizer raises."""

    def __init__(self) -> None:
        self._encoding = tiktoken.get_encoding("o200k_base")

    def encode(self, text: str) -> list[int]:
        return self._encoding.encode_ordinary(text)

    def decode(self, tokens: list[int]) -> str:
        return self._encoding.decode(tokens, errors="ignore")


TOKENIZER = _PlainTokenizer()

# GraphRAG insists on `index` and `usage`, which some compatible endpoints leave out.
vars(lite_llm_embedding)["LLMEmbeddingResponse"] = lambda data, **_: SimpleNamespace(
    embeddings=[item["embedding"] for item in sorted(data, key=lambda item: item.get("index") or 0)]
)


def graphrag_config(project: Project) -> GraphRagConfig:
    """Build GraphRAG's config from the settings directly, since its own loader changes the working folder."""
    settings = {name: project.settings[name] for name in _SECTIONS if name in project.settings}
    try:
        config = GraphRagConfig(**{"concurrent_requests": 8, "async_mode": "asyncio", **settings})
    except ValidationError as error:
        raise ConfigError(explain(project.file, error)) from None
    # GraphRAG's default leaves out every entity that is not in the graph's largest piece.
    config.cluster_graph.use_lcc = config.cluster_graph.use_lcc and project.get("cluster_graph.use_lcc") is not None
    config.community_reports.text_prompt = None  # never used here, but read from the working folder if set
    return config


def model_config(endpoint: Endpoint, file: Path, **changes: Any) -> ModelConfig:
    """Return the endpoint as GraphRAG's settings, with retries. Raises ConfigError, naming `file`."""
    entry = {"model_provider": "openai", "retry": {"type": RETRY_TYPE}, **endpoint.entry, "metrics": None}
    try:
        config = ModelConfig.model_validate(entry | {"type": "litellm"})
    except ValidationError as error:
        raise ConfigError(explain(file, error, f"the model {endpoint.model}")) from None
    if config.retry:
        config.retry = config.retry.model_copy(update={"type": RETRY_TYPE})
        config.call_args = {"max_retries": 0, **config.call_args}  # or the HTTP client would multiply the tries
    return config.model_copy(update=changes)


def embedding_function(endpoint: Endpoint, file: Path) -> Callable[[list[str]], Floats]:
    """Return a function that gives a row for each text, or raises ProviderError."""
    config = model_config(endpoint, file)
    config.call_args.setdefault("timeout", 60)
    if config.model_provider == "openai":
        config.call_args.setdefault("encoding_format", "float")  # DashScope knows no other
    model = create_embedding(config, tokenizer=TOKENIZER)

    def embed(texts: list[str]) -> Floats:
        try:
            with ThreadPoolExecutor(1) as thread:  # on the main thread, LiteLLM leaves an event loop open
                response = thread.submit(model.embedding, input=texts).result()
            return np.array(response.embeddings, np.float32).reshape(len(texts), -1)
        except Exception as error:
            raise provider_error(error, endpoint.model, endpoint.fix) from None

    return embed


def provider_error(error: Exception, model: str, fix: str) -> ProviderError:
    """Return LiteLLM's error, in words that name the model and the setting to check."""
    reason = _PREFIXES.sub("", describe(error)).split("\n")[0][:400].rstrip(". ")
    failure = failures.of_error(error)
    code = f" with HTTP {failure.status}" if failure and failure.status else ""
    advice = "Check the account's credit and limits." if failure and failure.cause == "credit" else f"Check {fix}."
    return ProviderError(f"The provider of {model} failed{code}: {reason}. {advice}", failure, reason)
