import re

from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from support.model import KEY, ScriptedModel, call, script

from tooldeck import Agent
from tooldeck.agent.middleware.normalize import conversation

texts = st.sampled_from(["", " \n", "words"])
ids = st.sampled_from(["call_0", "call_1", "functions.add:0", "x" * 60])
calls = st.lists(st.fixed_dictionaries({"id": ids, "name": st.sampled_from(["add", "a b"]), "args": st.just({})}))
anything = st.one_of(
    st.builds(HumanMessage, texts),
    st.builds(SystemMessage, texts),
    st.builds(ToolMessage, texts, tool_call_id=ids),
    st.builds(AIMessage, texts, tool_calls=calls),
    st.builds(AIMessage, texts, invalid_tool_calls=st.just([{"id": "bad", "name": "add", "args": "{"}])),
)


@given(st.lists(anything, max_size=8))
def test_whatever_was_stored_the_strictest_provider_accepts_it(stored):
    sent = conversation([*stored, HumanMessage("next")], "m")
    shape = "".join("c" if getattr(message, "tool_calls", None) else message.type[0] for message in sent)
    assert re.fullmatch("(h(ct+)*a)*h", shape)
    assert all(message.text.strip() or message.tool_calls for message in sent)
    made = [made for message in sent for made in getattr(message, "tool_calls", ())]
    assert [one["id"] for one in made] == [message.tool_call_id for message in sent if message.type == "tool"]
    assert len({one["id"] for one in made}) == len(made)
    assert all(re.fullmatch(r"[\w-]{1,40}", one["id"]) and " " not in one["name"] for one in made)
    assert not any(getattr(message, "invalid_tool_calls", None) for message in sent)
    assert conversation([*stored, HumanMessage("next"), AIMessage("more")], "m")[:-2] == sent


def test_a_model_gets_its_own_ids_back_and_another_gets_plain_ones(model, lab_box, monkeypatch):
    with Agent(lab_box) as agent:
        agent.run(script([call("add", a=1, b=2)]), thread_id="t")
    assert model.requests[1]["messages"][-1]["tool_call_id"].startswith("call_")
    with ScriptedModel() as other:
        monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
        monkeypatch.setenv("DEEPSEEK_BASE_URL", other.url)
        with Agent(lab_box, model="deepseek:other") as agent:
            assert agent.run("hello", thread_id="t").ok
    assert re.fullmatch("[a-z0-9]{9}", other.requests[0]["messages"][3]["tool_call_id"])


def test_system_messages_are_sent_as_one(model):
    with Agent({}, prompt="Be brief.") as agent:
        agent.graph.invoke({"messages": [("system", "In Norwegian."), ("user", "Hi"), ("system", "Be kind.")]})
    system, user = model.requests[0]["messages"]
    assert (
        re.fullmatch(r"Be brief\..*In Norwegian\.\n\nBe kind\.", system["content"], re.DOTALL)
        and user["content"] == "Hi"
    )
