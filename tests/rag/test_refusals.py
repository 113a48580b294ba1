"""The indexer reads refusals, limits and endings as the agent does."""

import pandas as pd
import pytest
from support.rag_endpoint import refuse
from support.rag_projects import write_project

from tooldeck.rag.index.chunks import rough_tokens
from tooldeck.rag.models import ProviderError


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("tooldeck.models.failures._LONGEST_BACKOFF", 0)


@pytest.mark.parametrize(
    "words", ["The prompt was filtered by the content management policy.", "The maximum context length is 8 tokens."]
)
def test_an_entity_whose_summary_is_refused_keeps_its_descriptions(words, root, provider, index):
    write_project(root, {"more.txt": "Ada Marsh met Nora Quill at a regatta."})
    provider.overrides["summarise"] = refuse(words)
    assert "Index again" in index(root)
    entities = pd.read_parquet(root / "output" / "entities.parquet").set_index("title")["description"]
    assert "regatta" in entities["ADA MARSH"] and "founded" in entities["ADA MARSH"]


@pytest.mark.parametrize("reason", ["length", "content_filter", "a_reason_of_next_year"])
def test_a_reply_that_is_not_whole_is_not_kept(reason, root, provider, index):
    provider.finish_reasons["report"] = reason
    assert "cut short" in index(root)
    provider.reset()
    assert "cut short" not in index(root) and {part for part, _ in provider.calls} - {"embed"} == {"report"}


def test_a_cut_extraction_keeps_its_whole_records(root, provider, index):
    provider.finish_reasons["extract"] = "length"
    assert "cut short" in index(root)
    assert "ADA MARSH" in set(pd.read_parquet(root / "output" / "entities.parquet")["title"])


def test_an_answer_that_is_cut_is_an_error(indexed, provider, ask):
    provider.finish_reasons["answer"] = "length"
    with pytest.raises(ProviderError, match="incomplete"):
        ask(indexed, "Who founded Tidewater Press?")


def test_an_outage_is_waited_out_and_an_empty_account_is_not(root, provider, index):
    write_project(root, settings="concurrent_requests: 1")
    provider.overrides["extract"] = refuse("You exceeded your quota", 429, "insufficient_quota")
    with pytest.raises(ProviderError, match="credit"):
        index(root)
    assert provider.chat_calls() == 1
    replies = [refuse("Down", 503), refuse("Slow down", 429), refuse("Down", 500)]
    provider.overrides["extract"] = lambda prompt: replies.pop() if replies else None
    assert "Index again" not in index(root) and not replies


@pytest.mark.parametrize("status", [400, 413])
def test_texts_are_split_to_fit_the_embedding_model(status, root, provider, index, search):
    def refusal(texts):
        if len(texts) > 2:
            return refuse("batch size is invalid")
        return refuse("input must have less than 40 tokens", status) if max(map(rough_tokens, texts)) > 40 else None

    provider.refuses_to_embed = refusal
    write_project(root, {"long.txt": "The mill ground wheat all day. " * 30 + "Then the otters came."})
    assert "on this computer" not in index(root)
    assert search(root, "When did the otters come to the mill? " * 9)[0].source == "long.txt"


def test_a_passage_that_may_not_be_embedded_is_found_by_its_words(root, provider, index, search):
    filtered = refuse("Input data may contain inappropriate content.", code="data_inspection_failed")
    provider.refuses_to_embed = lambda texts: filtered if any("crimson" in text for text in texts) else None
    assert "refused to embed" in index(root)
    assert search(root, "crimson sails")[0].source == "boat.txt"
