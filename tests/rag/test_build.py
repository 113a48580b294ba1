"""GraphRAG's real workflows, against a scripted endpoint."""

import json
import re
import shutil
import subprocess

import pandas as pd
import pytest
from support import set_variables
from support.rag_endpoint import KEY, refuse
from support.rag_projects import command, contents, write_project

from tooldeck.errors import ConfigError
from tooldeck.rag.index.store import TABLES
from tooldeck.rag.models import ProviderError
from tooldeck.rag.status import index_status


def table(root, name):
    return pd.read_parquet(root / "output" / f"{name}.parquet")


@pytest.mark.parametrize("method", ["standard", "local"])
def test_both_methods_write_graphrags_tables(root, provider, index, method):
    import tooldeck.rag.upstream  # noqa: F401, I001 (prepares the next import)
    from graphrag.data_model import schemas

    index(root, method=method)
    for name in TABLES:
        assert set(table(root, name)) == set(getattr(schemas, f"{name.upper()}_FINAL_COLUMNS"))
    assert {"贾元春", "大观园", "TIDEWATER PRESS"} <= set(table(root, "entities")["title"])
    # The yacht is in a piece of the graph of its own.
    assert table(root, "community_reports")["full_content"].str.contains("Kestrel").any()
    assert bool(provider.calls) == (method == "standard")


def test_the_method_follows_the_provider_unless_set(root, endpoint, index, monkeypatch):
    assert "no model calls" in index(root, dry_run=True)
    monkeypatch.setenv("TOOLDECK_MODEL", "local")
    assert "no model calls" in index(root, dry_run=True)
    set_variables(monkeypatch, endpoint.environment)
    assert "with scripted" in index(root, dry_run=True)
    write_project(root, settings="tooldeck: {method: local}")
    assert "no model calls" in index(root, dry_run=True)


def test_the_calls_are_announced_before_they_are_spent(root, provider, index):
    expected = int(re.search(r"Expect (\d+) model calls", index(root, dry_run=True))[1])
    assert not provider.calls
    assert not (root / "output").exists()
    said = index(root)
    assert len(provider.prompts("extract") + provider.prompts("glean")) == expected == 8
    assert f"Made {provider.chat_calls()} model calls" in said


def test_only_changed_text_is_extracted_again(indexed, provider, index, search):
    assert "up to date" in index(indexed)
    assert not provider.calls
    write_project(indexed, {"boat.txt": "Nora Quill sold the Kestrel.", "new/map.md": "Omar Reyes mapped Lisbon."})
    (indexed / "input/省亲.txt").unlink()
    changes = {"added": ["new/map.md"], "edited": ["boat.txt"], "deleted": ["省亲.txt"]}
    assert index_status(indexed)["changes"] == changes
    said = index(indexed)
    assert "added new/map.md; edited boat.txt; deleted 省亲.txt" in said
    assert "2 new passages" in said
    assert len(provider.prompts("extract")) == 2
    assert "贾元春" not in set(table(indexed, "entities")["title"])
    assert search(indexed, "Kestrel")[0].text == "Nora Quill sold the Kestrel."
    assert sorted(path.name for path in indexed.iterdir()) == ["cache", "input", "output"]


def files_with(root, text):
    return [path.name for path, data in contents(root).items() if text.encode() in data]


@pytest.mark.parametrize("is_published", [True, False])
def test_a_deleted_documents_text_leaves_the_disk_and_the_others_replies_stay(indexed, provider, index, is_published):
    write_project(indexed, {"secret.txt": "Ada Marsh met Zeno Quark in Lisbon."})
    if is_published:
        index(indexed)
    else:
        provider.overrides["report"] = refuse("The key has expired", 401)
        with pytest.raises(ProviderError):
            index(indexed)
    assert "tooldeck.sqlite" in files_with(indexed, "Zeno Quark")
    (indexed / "input/secret.txt").unlink()
    provider.reset()
    index(indexed)
    assert files_with(indexed, "Zeno Quark") + files_with(indexed, "ZENO QUARK") == []
    assert "up to date" in index(indexed)
    shutil.rmtree(indexed / "output")
    index(indexed)
    assert provider.chat_calls() == 0


def test_a_local_index_of_an_edited_file_keeps_the_replies_that_were_paid_for(indexed, provider, index):
    edited = min((indexed / "input").iterdir())
    text = edited.read_bytes()
    edited.write_bytes(text + b" Ada Marsh left.")
    index(indexed, method="local")
    assert "up to date" in index(indexed, method="local")
    edited.write_bytes(text)
    provider.reset()
    index(indexed)
    assert provider.chat_calls() == 0


def test_projects_that_share_a_cache_keep_each_others_replies(tmp_path, provider, index):
    settings = "cache:\n  storage:\n    base_dir: ../cache\n"
    first, second = (write_project(tmp_path / name, settings=settings) for name in ("first", "second"))
    write_project(first, {"own.txt": "Ada Marsh met Cy Vance in Oslo."})
    write_project(second, {"secret.txt": "Ada Marsh met Zeno Quark in Lisbon."})
    index(first)
    index(second)
    (second / "input/secret.txt").unlink()
    index(second)
    assert files_with(tmp_path / "cache", "Zeno Quark") == []
    provider.reset()
    assert "up to date" in index(first)
    shutil.rmtree(first / "output")
    index(first)
    assert provider.chat_calls() == 0


def test_paid_replies_outlast_an_index_by_another_method(indexed, provider, index):
    index(indexed, method="local")
    index(indexed, method="standard")
    assert provider.chat_calls() == 0


def test_an_unreadable_file_is_named_and_skipped(root, provider, index):
    write_project(root, {"scan.pdf": b"%PDF-1.4 torn", "photo.png": b"\x89PNG", ".DS_Store": b"\0", "~$a.docx": b"\0"})
    for said in (index(root), index(root)):
        assert re.findall(r"Skipped: (\S+)", said) == ["photo.png", "scan.pdf"]
    assert index_status(root)["documents"] == 4


@pytest.mark.parametrize("part", ["extract", "summarise", "report"])
def test_a_failed_run_says_why_and_leaves_the_previous_index(indexed, provider, index, part):
    before = contents(indexed / "output")
    write_project(indexed, {"more.txt": "Ada Marsh met Omar Reyes and Nora Quill in Lisbon."})
    provider.overrides[part] = refuse(f"The key {KEY} has expired", 401)
    with pytest.raises(ProviderError, match=r"HTTP 401: The key \*\*\* has expired. Check OPENAI_API_KEY"):
        index(indexed)
    assert contents(indexed / "output") == before


def test_a_killed_run_leaves_the_previous_index_and_its_paid_calls(indexed, provider, index, search):
    before = contents(indexed / "output")
    write_project(indexed, {"more.txt": "Ada Marsh met Nora Quill at a regatta."})
    provider.pause_at = "report"
    with subprocess.Popen(command("index"), stderr=subprocess.DEVNULL) as run:
        try:
            assert provider.reached.wait(200)
            with pytest.raises(ConfigError, match="Another run is indexing"):
                index(indexed)
        finally:
            run.kill()
    provider.go_on.set()
    assert contents(indexed / "output") == before
    provider.reset()
    assert "Expect 0 model calls" in index(indexed)
    assert not provider.prompts("extract")
    assert search(indexed, "regatta")[0].source == "more.txt"


def test_a_run_killed_between_its_two_renames_loses_nothing(indexed, index, search):
    (indexed / "output").rename(indexed / "output.previous")
    assert search(indexed, "Kestrel")[0].source == "boat.txt"
    index(indexed)
    assert sorted(path.name for path in indexed.iterdir()) == ["cache", "input", "output"]


def test_a_damaged_index_is_reported_and_rebuilt_for_free(indexed, provider, index, search):
    (indexed / "output/entities.parquet").write_bytes(b"torn")
    with pytest.raises(ConfigError, match=r"incomplete .* Run: tooldeck rag index$"):
        search(indexed, "Kestrel")
    index(indexed)
    assert provider.chat_calls() == 0
    assert search(indexed, "Kestrel")[0].source == "boat.txt"


@pytest.mark.parametrize(
    "quirk", [{"formats": {"json_object"}}, {"formats": set()}, {"only_streams": True}, {"terse": True}]
)
def test_endpoints_with_quirks_give_the_same_reports(root, provider, index, quirk):
    vars(provider).update(quirk)
    index(root)
    assert set(table(root, "community_reports")["rating_explanation"]) == {"Fair"}


def test_unusable_reports_are_quoted_and_then_retried(root, provider, index):
    provider.overrides["report"] = "I would rather not."
    assert "not valid JSON" in index(root)
    assert len(table(root, "community_reports")) == len(table(root, "communities"))
    provider.reset()
    index(root)
    assert provider.chat_calls() == len(provider.prompts("report")) > 0


def test_a_filtered_passage_does_not_stop_the_run(root, provider, index, search):
    filtered = refuse("Input data may contain inappropriate content.", code="data_inspection_failed")
    provider.overrides["extract"] = lambda prompt: filtered if "crimson" in prompt else None
    assert "filtered by the provider" in index(root)
    assert search(root, "crimson sails")[0].source == "boat.txt"


def test_a_model_that_extracts_nothing_is_an_error(root, provider, index):
    provider.overrides["extract"] = "What a nice text."
    with pytest.raises(ProviderError, match="--method local"):
        index(root)


def test_a_provider_without_embeddings_gets_local_ones(root, provider, index, search):
    provider.embeds = False
    assert "embeddings are made on this computer" in index(root)
    assert search(root, "a fast sailing vessel")[0].source == "boat.txt"


def test_settings_name_the_models_in_place_of_the_agents(root, provider, index, search):
    model = f"{{model_provider: openai, api_base: '{provider.url}', api_key: '${{GRAPHRAG_API_KEY}}', model: "
    settings = f"completion_models: {{mine: {model}big}}}}\nembedding_models: {{mine: {model}vec}}}}\n"
    write_project(root, settings=settings + "extract_claims: {enabled: true}")
    with pytest.raises(ConfigError, match="needs GRAPHRAG_API_KEY"):
        index(root)
    (root / ".env").write_text(f"GRAPHRAG_API_KEY={KEY}", encoding="utf-16")
    index(root)
    assert {body["model"] for _, body in provider.calls} == {"big", "vec"}
    assert "ADA MARSH" in set(table(root, "covariates")["subject_id"])
    assert not any(KEY.encode() in data for path, data in contents(root).items() if path.name != ".env")


def test_azures_classic_api(root, endpoint, index, ask, monkeypatch):
    settings = {"ENDPOINT": endpoint.origin, "API_KEY": KEY, "DEPLOYMENT": "ours", "API_VERSION": "2024-10-21"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AZURE_OPENAI_{name}", value)
    index(root)
    assert ask(root, "Who built the Kestrel?") == "Found: [Source: boat.txt]"


def test_many_passages_are_embedded_ten_at_a_time(tmp_path, provider, index):
    records = [{"title": f"Log {day}", "text": f"Ada Marsh sailed to Lisbon on day {day}."} for day in range(25)]
    index(write_project(tmp_path / "logs", {"logs.json": json.dumps(records)}))
    assert max(len(body["input"]) for part, body in provider.calls if part == "embed") == 10


@pytest.mark.parametrize("text", ["42", "hello", "x <|endoftext|> {y} and Ada Marsh of Lisbon", "没有"])
def test_every_search_works_on_a_corpus_with_hardly_a_graph(tmp_path, provider, index, search, ask, text):
    root = write_project(tmp_path / "tiny", {"1.txt": text})
    index(root, method="local")
    assert search(root, text)[0].text == text
    provider.overrides = {"answer": "Yes", "reduce": "Yes", "map": {"points": [{"description": "Yes", "score": 9}]}}
    for method in ("local", "global", "drift", "basic"):
        assert ask(root, text, method).startswith("Yes")


def test_a_missing_prompt_file_is_mentioned(root, provider, index):
    assert "gone.txt, which is missing" in index(write_project(root, settings="extract_graph: {prompt: gone.txt}"))


def test_files_that_the_user_put_in_output_are_kept(indexed, index):
    (indexed / "output/notes.txt").write_text("mine", encoding="utf-8")
    assert "output.kept-1" in index(indexed, method="local")
    assert (indexed / "output.kept-1/notes.txt").read_text(encoding="utf-8") == "mine"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("output_storage: {base_dir: .}", "a folder of its own"),
        ("input_storage: {base_dir: nowhere}", "no documents in"),
        ("chunking: {size: lots}", "chunking.size must be a whole number"),
        ("chunking: {size: 100, overlap: 100}", "at most half"),
        ("cluster_graph: {max_cluster_size: big}", "cluster_graph.max_cluster_size"),
        ("extract_graph: {prompt: settings.yaml}", "braces that are not one of its fields"),
    ],
)
def test_bad_settings_are_refused_before_any_call(root, provider, index, settings, message):
    with pytest.raises(ConfigError, match=message):
        index(write_project(root, settings=settings))
    assert not provider.calls
    assert len(contents(root / "input")) == 4
