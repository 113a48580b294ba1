"""Indexes that this release did not write: GraphRAG's own, and those of earlier and later releases."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import lancedb
import pandas as pd
import pytest
from support.rag_endpoint import KEY, RagEndpoint
from support.rag_projects import contents, write_project

from tooldeck.errors import ConfigError
from tooldeck.rag.status import describe_status, index_status

KESTREL = "Who built the Kestrel?"
VERSION_3 = """
completion_models:
  default_completion_model: {model_provider: openai, model: chat, api_key: $KEY, api_base: $URL}
embedding_models:
  default_embedding_model: {model_provider: openai, model: vec, api_key: $KEY, api_base: $URL}
"""
VERSION_2 = """
models:
  default_chat_model: {type: openai_chat, model: chat, api_key: $KEY, api_base: $URL, model_supports_json: true}
  default_embedding_model: {type: openai_embedding, model: vec, api_key: $KEY, api_base: $URL}
extract_graph: {model_id: default_chat_model, prompt: extract.txt}
community_reports: {text_prompt: prompts/community_report_text.txt}
vector_store:
  default_vector_store: {type: lancedb, db_uri: output\\lancedb, container_name: default}
"""


def graphrag(*arguments, url):
    environment = os.environ | {"KEY": KEY, "URL": url, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    command = [sys.executable, "-m", "graphrag", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=True).stdout


@pytest.fixture(scope="module")
def made_by_graphrag(tmp_path_factory):
    root = write_project(tmp_path_factory.mktemp("upstream"), settings=VERSION_3)
    with RagEndpoint() as endpoint:
        graphrag("index", "--root", root, url=endpoint.url)
    return root


@pytest.fixture
def theirs(made_by_graphrag, tmp_path, endpoint):
    root = shutil.copytree(made_by_graphrag, tmp_path / "theirs")
    (root / ".env").write_text(f"KEY={KEY}\nURL={endpoint.url}", encoding="utf-8")
    return root


def make_version_2(root):
    """2.x differs in its settings, a prompt's fields, one column, and the names of its vector tables."""
    write_project(root, settings=VERSION_2)
    prompt = "identify all entities of those types{tuple_delimiter}{record_delimiter} Text: {input_text}"
    (root / "extract.txt").write_text(prompt, encoding="utf-8")
    units = pd.read_parquet(root / "output/text_units.parquet")
    units["document_ids"] = [[key] for key in units.pop("document_id")]
    units.to_parquet(root / "output/text_units.parquet")
    database = lancedb.connect(root / "output/lancedb")
    for old in ("entity-description", "text_unit-text", "community-full_content"):
        database.create_table(f"default-{old}", database.open_table(old.replace("-", "_")).to_arrow())
        database.drop_table(old.replace("-", "_"))


@pytest.mark.parametrize("version", [2, 3])
def test_graphrags_own_project_opens_as_it_is(theirs, endpoint, ask, search, index, version):
    if version == 2:
        make_version_2(theirs)
    before = contents(theirs)
    assert search(theirs, KESTREL)[0].source == "boat.txt"
    assert [body["input"] for _, body in endpoint.calls] == [[KESTREL]]  # its own vectors were used
    for method in ("local", "drift", "basic"):
        assert "[Source: boat.txt]" in ask(theirs, KESTREL, method)
    assert ".txt]" in ask(theirs, "Lisbon 大观园", "global")  # it reports on only its graph's largest piece
    assert "made by GraphRAG itself" in describe_status(index_status(theirs))
    assert contents(theirs) == before

    assert "kept in" in index(theirs)
    assert contents(theirs / "output.kept-1").keys() == {
        theirs / "output.kept-1" / path.relative_to(theirs / "output") for path in before if "output" in path.parts
    }
    assert "[Source: boat.txt]" in ask(theirs, KESTREL)


def test_tables_without_vectors_or_settings_are_embedded_elsewhere(theirs, provider, ask, search):
    shutil.rmtree(theirs / "output/lancedb")
    (theirs / "settings.yaml").unlink()
    before = contents(theirs)
    assert search(theirs, "a fast sailing vessel")[0].source == "boat.txt"
    assert "[Source: boat.txt]" in ask(theirs, KESTREL, "drift")
    assert contents(theirs) == before


def test_graphrag_itself_can_search_our_index(theirs, endpoint, index):
    index(theirs)
    assert "Found: [Data: Sources (0)]" in graphrag("query", KESTREL, "--root", theirs, "-m", "local", url=endpoint.url)


def test_format_1_opens_and_a_newer_format_is_refused(tmp_path, provider, ask, index):
    root = write_project(tmp_path / "old")
    shutil.unpack_archive(Path(__file__).with_name("index_format_1.zip"), root / "output")
    assert "[Source: boat.txt]" in ask(root, KESTREL, "drift")
    assert describe_status(index_status(root)).endswith("Up to date.")
    (root / "output/tooldeck.json").write_text(json.dumps({"format": 2}), encoding="utf-8")
    for use in (lambda: ask(root, KESTREL), lambda: index_status(root), lambda: index(root)):
        with pytest.raises(ConfigError, match="newer tooldeck"):
            use()


def test_the_replies_and_vectors_that_0_1_cached_are_not_paid_for_again(root, provider, index):
    (root / "cache").mkdir()
    shutil.copy(Path(__file__).with_name("cache_format_1.sqlite"), root / "cache/tooldeck.sqlite")
    index(root)
    assert [body.get("input") for _, body in provider.calls] == [["Is this model served?"]]
