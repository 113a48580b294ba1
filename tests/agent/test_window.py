from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from tooldeck.agent.middleware.context_window import fit
from tooldeck.agent.middleware.normalize import INTERRUPTED, conversation
from tooldeck.threads.messages import is_task, tokens_in

texts = st.builds(lambda a, b: "字" * a + "x" * b, st.integers(0, 400), st.integers(1, 1500))


@st.composite
def conversations(draw):
    """With calls left open, results out of order, and the same ids in every step."""
    messages = [SystemMessage(draw(texts))] if draw(st.booleans()) else []
    for number in range(draw(st.integers(1, 6))):
        messages.append(HumanMessage(f"task {number}"))
        for _ in range(draw(st.integers(0, 3))):
            ids = [f"call_{it}" for it in range(draw(st.integers(1, 3)))]
            messages.append(AIMessage("", tool_calls=[{"id": it, "name": "tool", "args": {}} for it in ids]))
            answered = draw(st.lists(st.sampled_from(ids), unique=True))
            messages += [ToolMessage(draw(texts), tool_call_id=it) for it in answered]
        if draw(st.booleans()):
            messages.append(AIMessage(draw(texts)))
    return messages


def size(messages):
    return sum(map(tokens_in, messages))


@given(conversations(), st.integers(1, 5000))
def test_no_call_is_split_from_its_result(messages, budget):
    before = [message.model_copy(deep=True) for message in messages]
    waiting = []
    for message in fit(conversation(messages, "m"), budget):
        if isinstance(message, ToolMessage):
            assert message.tool_call_id == waiting.pop(0)
        else:
            assert not waiting
            waiting = [call["id"] for call in getattr(message, "tool_calls", ())]
    assert not waiting
    assert messages == before


def least_size(messages):
    """The last turn, with a notice in place of each result that is longer than one."""
    notice = ToolMessage("[The rest of this result was removed to fit the context.]", tool_call_id="")
    last_task = max(position for position, message in enumerate(messages) if is_task(message))
    kept = messages[last_task:]
    return sum(min(size([one]), size([notice])) if isinstance(one, ToolMessage) else size([one]) for one in kept)


@given(conversations(), st.integers(1, 5000))
def test_it_fits_whenever_the_last_turn_can(messages, budget):
    whole = conversation(messages, "m")
    kept = fit(whole, budget)
    assert size(kept) <= max(budget, least_size(whole))
    assert size(whole) > budget or kept == whole
    assert is_task(kept[0])
    for sent, stored in zip(kept, whole[-len(kept) :], strict=True):
        assert sent == stored or (
            isinstance(sent, ToolMessage) and stored.text.startswith(sent.text.split("[")[0][:-1])
        )


def test_the_start_moves_seldom_so_that_prompt_caches_hit():
    messages, starts = [], []
    for number in range(200):
        messages += [HumanMessage(f"task {number}"), AIMessage("x" * 400)]
        kept = fit(messages, 8000)
        starts.append(kept[0].text)
        assert size(kept) > min(size(messages) - 1, 5800)
    assert 2 < len(set(starts)) < 12


def test_an_open_call_is_closed_and_a_stray_result_dropped():
    asked = AIMessage("", tool_calls=[{"id": "a", "name": "tool", "args": {}}])
    closed = conversation([HumanMessage("go"), ToolMessage("stray", tool_call_id="z"), asked], "m")
    assert [message.text for message in closed] == ["go", "", INTERRUPTED]
