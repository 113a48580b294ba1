from itertools import pairwise

import pytest
from support import native, set_variables
from support.rag_endpoint import KEY, refuse
from support.rag_projects import Heard, write_project

from tooldeck.errors import ConfigError
from tooldeck.rag.knowledge import KnowledgeBase
from tooldeck.rag.models import ProviderError

METHODS = ("local", "global", "drift", "basic")


@pytest.mark.parametrize("built_by", ["standard", "local"])
def test_every_search_cites_the_document_or_finds_nothing(root, provider, index, ask, built_by):
    index(root, method=built_by)
    for method in METHODS:
        assert "[Source: boat.txt]" in ask(root, "Who built the Kestrel?", method)
        assert "[Source: 省亲.txt]" in ask(root, "贾元春做了什么？", method)
        assert ask(root, "Explain photosynthesis", method) is None


def test_a_failure_in_any_step_is_never_nothing_relevant(indexed, provider, ask):
    steps = {"local": ["answer"], "basic": ["answer"], "global": ["map", "reduce"]}
    for method, parts in (steps | {"drift": ["guess", "prime", "follow", "answer"]}).items():
        for part in parts:
            provider.overrides = {part: refuse("Your account is in arrears", 403)}
            with pytest.raises(ProviderError, match="HTTP 403: Your account is in arrears"):
                ask(indexed, "Who built the Kestrel?", method)


@pytest.mark.parametrize(
    ("method", "part", "reply"), [("global", "map", "Sure!"), ("drift", "prime", "Sure!"), ("local", "answer", "")]
)
def test_useless_replies_are_never_nothing_relevant(indexed, provider, ask, method, part, reply):
    provider.overrides[part] = reply
    with pytest.raises(ProviderError, match="Try again"):
        ask(indexed, "Who built the Kestrel?", method)


def test_searches_suit_an_endpoint_without_json_formats(indexed, provider, ask):
    provider.formats = set()
    for method in ("global", "drift"):
        assert "[Source: boat.txt]" in ask(indexed, "Who built the Kestrel?", method)


def test_drift_suits_a_reasoning_model(indexed, provider, ask):
    provider.reasons = True
    assert "[Source: boat.txt]" in ask(indexed, "Who built the Kestrel?", "drift")


def test_an_answer_without_a_true_citation_says_so(indexed, provider, ask):
    provider.overrides["answer"] = "Nora did [Data: Sources (999)]."
    answer = ask(indexed, "Who built the Kestrel?")
    assert answer.startswith("Nora did [Source: none in the documents].\n\n[No source was cited. Closest: boat.txt")


def test_a_small_budget_still_shows_the_best_source(root, provider, index, ask):
    long = "Nora Quill painted the Kestrel. " + "The paint dried slowly in the damp shed. " * 50
    budgets = "local_search: {max_context_tokens: 300}\nbasic_search: {max_context_tokens: 150}"
    index(write_project(root, {"zebra.txt": long}, budgets))
    for method in ("local", "basic"):
        assert ask(root, "Which paint dried slowly?", method) == "Found: [Source: zebra.txt]"


def test_an_entity_in_no_community_reaches_local_search(root, provider, index, ask):
    index(write_project(root, {"boat.txt": "Nora Quill lives alone."}))
    ask(root, "Who is Nora Quill?")
    assert "|NORA QUILL|" in provider.prompts("answer")[0]


def test_global_search_reads_the_closest_reports_within_its_limit(indexed, provider, ask):
    write_project(indexed, settings="tooldeck: {global_search_calls: 1}\nglobal_search: {max_context_tokens: 60}")
    answer = ask(indexed, "Who built the Kestrel?", "global")
    assert "[Source: boat.txt]" in answer
    assert "Read only the closest" in answer
    assert len(provider.prompts("map")) == 1


def test_the_community_level_is_a_setting(root, provider, index, ask):
    crew = [f"Sailor{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    chain = " ".join(f"Then {one} met {other}." for one, other in pairwise(crew))
    shown = []
    for level in (0, 2):
        settings = f"cluster_graph: {{max_cluster_size: 3}}\ntooldeck: {{community_level: {level}}}"
        index(write_project(root, {"1.txt": chain}, settings), method="local")
        ask(root, "Who met whom?", "global")
        shown.append(provider.prompts("map")[-1].count('|"# '))
    assert 0 < shown[0] < shown[1]


def test_passages_are_still_found_when_the_embedding_provider_is_down(indexed, provider):
    provider.embeds = False
    knowledge, heard = KnowledgeBase(indexed), Heard()
    assert knowledge.search("Kestrel", 1, heard)[0].source == "boat.txt"
    assert "keywords and the graph only" in heard.said
    with pytest.raises(ProviderError, match="HTTP 404"):
        knowledge.search("a fast vessel", 1, heard)


def test_vectors_of_another_model_are_refused(indexed, provider, ask):
    provider.dimensions = 32
    with pytest.raises(ConfigError, match=r"vectors of 256 numbers, but .* gives 32"):
        ask(indexed, "Who built the Kestrel?")


def test_a_provider_with_its_own_package_answers_too(indexed, ask, monkeypatch):
    with native.Anthropic() as claude:
        claude.serves = lambda request: KEY in str(request.headers)
        claude.steps = ["Nora did."]
        set_variables(monkeypatch, {**claude.environment, "TOOLDECK_MODEL": claude.spec})
        assert "Nora did." in ask(indexed, "Who built the Kestrel?", "basic")
