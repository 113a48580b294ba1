import json

import pytest
from support.model import call, script
from support.servers import raw

from tooldeck import Agent, Toolbox
from tooldeck.text import count_tokens

READ = {"readOnlyHint": True}
SPECIAL = {"forecast": "查询城市的天气预报", "send_mail": "Send an email to a person.", "resize": "Resize an image."}


def filler(number):
    properties = {f"field{n}": {"type": "string", "description": "A field of the record. " * 3} for n in range(5)}
    return {
        "name": f"record{number}",
        "description": f"Edit ledger {number}.",
        "inputSchema": {"properties": properties},
    }


@pytest.fixture
def box():
    special = [{"name": name, "description": text, "annotations": READ} for name, text in SPECIAL.items()]
    with Toolbox({"big": raw(*map(filler, range(520)), *special)}) as box:
        yield box


def test_search_gives_the_same_objects_best_first(box):
    found = box.search("天气", k=3)
    assert found[0].metadata["tool"] == "forecast" and any(found[0] is tool for tool in box.tools())
    assert len(box.search("ledger", k=3)) == 3 and len(box.tools()) == 523


def test_past_the_budget_the_best_are_offered_with_a_search(box, model):
    model.steps = [[call("find_tools", query="email")], [call("send_mail")], [call("big__resize")]]
    with Agent(box) as agent:
        result = agent.run("北京的天气, and edit ledger 7")
    assert result.ok and not any(made.is_error for made in result.tool_calls)
    first, second, _, last = (model.offered(position) for position in range(4))
    assert {"find_tools", "big__forecast", "big__record7"} <= set(first)
    assert count_tokens(json.dumps(model.requests[0], ensure_ascii=False)) < 5000
    # Only ever added to at the end, under an unchanged system prompt.
    assert (second, last) == ([*first, "big__send_mail"], [*second, "big__resize"])
    assert len({request["messages"][0]["content"] for request in model.requests}) == 1


def test_the_offer_stays_within_the_budget(box, model):
    with Agent(box, tool_tokens=2000) as agent:
        agent.run(script(*[[call("find_tools", query=f"ledger {n}")] for n in range(100, 120)]))
    assert "big__record119" in model.offered() and "big__record100" not in model.offered()
    assert count_tokens(json.dumps(model.requests[-1]["tools"])) < 2200


def test_the_budget_follows_the_model(model):
    with Toolbox({"s": raw(*map(filler, range(12)))}) as box:
        for context in (None, 4096):
            with Agent(box, context_tokens=context) as agent:
                agent.run("ledger")
    assert len(model.offered(0)) == 12 and "find_tools" in model.offered(1)


def test_more_than_a_provider_takes_is_searched_however_small(model):
    with Agent({"s": raw(*(f"t{n}" for n in range(200)))}) as agent:
        assert agent.run("hi").ok
    assert "find_tools" in model.offered()
