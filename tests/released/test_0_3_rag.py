"""The cache of an index that 0.3.0 built from two documents. With no index beside it, only it knows of them."""

import shutil
from pathlib import Path

import pytest
from support.rag_endpoint import RagEndpoint
from support.rag_projects import Heard, write_project

from tooldeck.rag.index.build import build_index
from tooldeck.search.embeddings import FALLBACK_MODEL


@pytest.fixture
def provider(start_host, monkeypatch):
    monkeypatch.setenv("TOOLDECK_EMBEDDING_MODEL", FALLBACK_MODEL)
    return start_host(RagEndpoint)


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(Path(__file__).with_name("0.3") / "rag", tmp_path / "stored")


def is_cached(root, text):
    return text.lower().encode() in (root / "cache/tooldeck.sqlite").read_bytes().lower()


def test_its_sources_let_a_deleted_documents_text_be_erased(root, provider):
    assert is_cached(root, "Zeno Quark")
    (root / "input/secret.txt").unlink()
    build_index(root, Heard())
    assert not is_cached(root, "Zeno Quark") and is_cached(root, "Tidewater Press")


def test_the_keys_that_it_needs_outlast_another_projects_erasing(root, provider, tmp_path):
    documents = {"boat.txt": "Nora Quill built the Kestrel.", "trip.txt": "Nora Quill met Cy Vance in Oslo."}
    other = write_project(tmp_path / "other", documents, "cache:\n  storage:\n    base_dir: ../stored/cache\n")
    build_index(other, Heard())
    assert is_cached(root, "Cy Vance")
    (other / "input/trip.txt").unlink()
    build_index(other, Heard())
    assert not is_cached(root, "Cy Vance")
    provider.reset()
    build_index(root, Heard())
    assert [body.get("input") for _, body in provider.calls] == [["Is this model served?"]]
