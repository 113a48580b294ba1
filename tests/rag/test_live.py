"""The sample corpus with the real local model, and no key."""

import json
import shutil
import subprocess
import sys

import pytest
from support.rag_projects import rag

from tooldeck.config.locations import bundled

pytestmark = [pytest.mark.live, pytest.mark.timeout(3600)]  # the first run downloads the model


@pytest.fixture(autouse=True)
def sample(small_embedder, tmp_path):
    shutil.copytree(bundled() / "ragroot/input", tmp_path / "ragroot/input")
    assert rag("index").returncode == 0


def test_the_agent_gets_the_right_passage_through_the_server():
    task = "Search my documents: who rescues Qiaojie?"
    command = [sys.executable, "-m", "tooldeck", "run", "--model", "local", "--json", task]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout)
    assert result["tool_calls"][0]["server"] == "graphrag"
    assert "she rescues Qiaojie" in result["tool_calls"][0]["result"]
    # SmolLM2 misreads most passages, so the answer's truth is not checked: only that it is no recital of them.
    assert 0 < len(result["answer"]) < 500


def test_a_query_is_answered_with_its_source():
    answer = rag("query", "Who rescues Qiaojie?", "--model", "local", "--response-type", "One sentence").stdout
    assert "Liu" in answer
    assert "main-events.md" in answer
