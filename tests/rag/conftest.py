import asyncio
import sys

import pytest
from support import set_variables
from support.rag_endpoint import RagEndpoint
from support.rag_projects import Heard, write_project

from tooldeck.rag.index.build import build_index
from tooldeck.rag.knowledge import KnowledgeBase
from tooldeck.search.embeddings import FALLBACK_MODEL

KEPT_CLIENTS = {}


@pytest.fixture(autouse=True)
def small_embedder(isolated, monkeypatch):
    monkeypatch.setenv("TOOLDECK_EMBEDDING_MODEL", FALLBACK_MODEL)


@pytest.fixture(autouse=True)
def _keep_clients():
    """LiteLLM drops its oldest clients unclosed, and their warnings would fail whichever test next collects garbage."""
    yield
    if "litellm" in sys.modules:
        cached = sys.modules["litellm"].in_memory_llm_clients_cache.cache_dict.values()
        KEPT_CLIENTS.update({id(client): client for client in cached})


@pytest.fixture
def endpoint():
    with RagEndpoint() as server:
        yield server
        server.go_on.set()


@pytest.fixture
def provider(endpoint, monkeypatch):
    """The endpoint, as the agent's provider."""
    set_variables(monkeypatch, endpoint.environment)
    return endpoint


@pytest.fixture
def root(tmp_path):
    return write_project(tmp_path / "ragroot")


@pytest.fixture
def index():
    """Builds an index, and returns what the user was told."""

    def build(root, **options):
        heard = Heard()
        build_index(root, heard, **options)
        return heard.said

    return build


@pytest.fixture
def indexed(root, provider, index):
    index(root)
    provider.reset()
    return root


@pytest.fixture
def search():
    return lambda root, question, k=5: KnowledgeBase(root).search(question, k, Heard())


@pytest.fixture
def ask():
    """The answer and any notes, or None if nothing is relevant."""

    def answer(root, question, method="local"):
        pieces, heard = [], Heard()
        found = asyncio.run(KnowledgeBase(root).answer(question, method, "One sentence", heard, pieces.append))
        return "".join(pieces) + heard.said if found else None

    return answer
