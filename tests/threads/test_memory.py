"""Conversations that outgrow the context."""

import asyncio
import json
import re

import pytest
from langchain.agents.middleware import SummarizationMiddleware, before_model, wrap_model_call
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage
from langchain_core.rate_limiters import BaseRateLimiter
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from support import set_variables
from support.command import tooldeck
from support.loopback import Reply
from support.media import BLUE, RED, camera, colours_in, image, pictures_in
from support.model import ScriptedModel, call, error, script
from support.servers import raw, write_config

from tooldeck import Agent
from tooldeck.threads.notes import Thread
from tooldeck.threads.store import Store

CONTEXT = 8000
FILLER = " Some words of no account." * 40
SUMMARISED = "The conversation outgrew the model's context, so its oldest turns were summarised."


class Rememberer(ScriptedModel):
    """Its summary is every FACT that it is shown, and so is its answer to "Recall"."""

    def __init__(self):
        super().__init__()
        self.instead_of_summaries = []

    def handle(self, request):
        if is_for_a_summary(request.json()) and self.instead_of_summaries:
            self.replies.append(self.instead_of_summaries.pop(0))
        return super().handle(request)

    def compose(self, body):
        facts = " ".join(dict.fromkeys(re.findall(r"FACT-\w+", json.dumps(body["messages"]))))
        if is_for_a_summary(body):
            return {"role": "assistant", "content": f"GIST {facts}"}
        if body["messages"][-1]["content"] == "Recall":
            return {"role": "assistant", "content": facts or "Nothing"}
        return super().compose(body)

    @property
    def summarised(self):
        return [body["messages"][-1]["content"] for body in self.requests if is_for_a_summary(body)]


def is_for_a_summary(body):
    return "Write the new summary" in body["messages"][-1]["content"]


def whole_reply(text, finish="stop"):
    return Reply(
        {"choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}]}
    )


@pytest.fixture
def model(monkeypatch):
    with Rememberer() as scripted:
        set_variables(monkeypatch, {**scripted.environment, "TOOLDECK_CONTEXT_TOKENS": str(CONTEXT)})
        yield scripted
    assert scripted.context_characters or scripted.refusals == []
    too_long = [body for body in scripted.requests if len(json.dumps(body, ensure_ascii=False)) > 4 * CONTEXT]
    assert len(too_long) <= len(scripted.refusals)


def said(turns):
    """Each turn has a fact, and about 270 tokens."""
    return [text for number in range(turns) for text in (f"FACT-{number}{FILLER}", "Fine.")]


def facts(turns):
    return [f"FACT-{number}" for number in range(turns)]


def store_thread(texts, thread_id="t"):
    """As 0.1 stored one, with no summary."""
    rows = {n: {"type": ("human", "ai")[n % 2], "data": {"content": text}} for n, text in enumerate(texts)}
    store = Store()
    store.save(Thread(thread_id, status="ok"), rows)
    store.close()


def test_the_first_fact_survives_200_turns_and_a_change_of_process(database, model, lab_box):
    results = []
    for first in (0, 100):
        with Agent(lab_box) as agent:
            for number in range(first, first + 100):
                task = f"FACT-{number}{FILLER} " + script([call("add", a=number, b=1)], "Fine.")
                results.append(agent.run(task, thread_id="t"))
    assert all(result.ok for result in results)
    assert {warning for result in results for warning in result.warnings} == {SUMMARISED}
    assert sum(result.usage.model_calls for result in results) == len(model.requests) == 400 + len(model.summarised)
    shown = re.findall(r"User: (FACT-\d+)", "".join(model.summarised))
    assert shown == facts(len(shown)) and len(shown) > 180 and len(model.summarised) < 50
    write_config(quick=raw("echo"))
    assert tooldeck("run", "Recall", "--thread", "t").stdout.split() == facts(200)
    assert re.findall(r"\[user\] (FACT-\d+)", tooldeck("threads", "show", "t").stdout) == facts(200)


def test_a_thread_that_is_far_too_long_catches_up_a_little_at_each_turn(database, model):
    store_thread(said(200))
    with Agent({}) as agent:
        first, second, third = (agent.run("Recall", thread_id="t") for _ in range(3))
    assert first.answer.startswith("FACT-0 ") and first.usage.model_calls == 9 and "left out" in first.warnings[-1]
    assert (second.answer.split(), second.warnings) == (facts(200), [SUMMARISED])
    assert (third.answer.split(), third.warnings, third.usage.model_calls) == (facts(200), [], 1)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(400, "Not today"), "Not today"),
        (whole_reply(" "), "was empty"),
        (whole_reply("<think>Hm.</think>"), "was empty"),
        (whole_reply("GIST FAC", "length"), "length limit"),
        (whole_reply("I cannot.", "content_filter"), "filter"),
    ],
)
def test_a_failed_summary_is_told_and_the_next_turn_makes_it(reply, cause, model):
    store_thread(said(30))
    model.instead_of_summaries = [reply]
    with Agent({}) as agent:
        failed, later = agent.run("Go on", thread_id="t"), agent.run("Recall", thread_id="t")
    assert failed.answer == "Go on" and cause in failed.warnings[0] and "left out" in failed.warnings[1]
    assert (later.answer.split(), later.warnings) == (facts(30), [SUMMARISED])


def test_a_passing_failure_is_retried_and_a_long_summary_is_cut(model):
    store_thread(said(25))
    model.instead_of_summaries = [error(503, "Busy", retry_after="0"), whole_reply("FACT-first" + FILLER * 50)]
    with Agent({}) as agent:
        result = agent.run("Recall", thread_id="t")
    assert result.answer.startswith("FACT-first") and "its end was left out" in result.warnings[0]


@pytest.mark.parametrize("has_middleware", [False, True])
def test_a_summary_is_not_streamed_is_no_step_and_waits_for_the_rate(has_middleware, model):
    class Counting(BaseRateLimiter):
        waits = 0

        def acquire(self, *, blocking=True):
            raise NotImplementedError

        async def aacquire(self, *, blocking=True):
            self.waits += 1

    store_thread(said(30))
    limiter, middleware = Counting(), [wrap_model_call(lambda request, handler: handler(request), name="mine")]
    with Agent({}, max_steps=1, middleware=middleware if has_middleware else []) as agent:
        events = list(agent.stream("Go on", thread_id="t", rate_limiter=limiter))
    assert [(event.type, event.text) for event in events if event.type != "token"] == [
        ("warning", SUMMARISED),
        ("result", ""),
    ]
    assert "".join(event.text for event in events if event.type == "token") == events[-1].result.answer == "Go on"
    assert limiter.waits == len(model.requests) > 1


def test_summaries_count_against_the_budget_and_what_was_paid_for_is_kept(model):
    store_thread(said(60))
    with Agent({}, fallback_model="other") as agent:
        stopped = agent.run("Go on", thread_id="t", max_total_tokens=1000)
        assert (stopped.error_code, stopped.warnings, len(model.requests)) == ("max_total_tokens", [SUMMARISED], 1)
        assert agent.run("Recall", thread_id="t").answer.split() == facts(60)
    assert "".join(model.summarised).count("User: FACT-0 ") == 1


def test_a_turn_longer_than_the_context_is_summarised_in_pieces(model):
    store_thread([" ".join(said(60)), "Fine."])
    store_thread([" ".join(said(600)), "FACT-answer"], "vast")
    with Agent({}) as agent:
        assert agent.run("Recall", thread_id="t").answer.split() == facts(60)
        vast = agent.run("Recall", thread_id="vast")
    assert vast.answer.endswith("FACT-answer") and "too long to summarise whole" in vast.warnings[0]


def test_a_model_with_less_room_than_thought_remembers_too(model, monkeypatch):
    monkeypatch.delenv("TOOLDECK_CONTEXT_TOKENS")
    model.context_characters = 12_000
    with Agent({}) as agent:
        for task in said(30)[::2]:
            assert agent.run(f"{task} {script('Fine.')}", thread_id="t").ok
        assert agent.run("Recall", thread_id="t").answer.split() == facts(30)


def test_a_turn_that_is_refused_as_too_long_leaves_the_summary_whole_for_later_ones(model):
    store_thread(said(30))
    with Agent({}) as agent:
        assert agent.run("Recall", thread_id="t").answer.split() == facts(30)
        before = agent.store.find("t").summary
        model.context_characters = 2_000
        agent.run(script("Fine."), thread_id="t")
        assert model.refusals and agent.store.find("t").summary == before
        model.context_characters = 10**9
        assert agent.run("Recall", thread_id="t").answer.split() == facts(30)


def test_it_outlasts_a_pause(model, lab_box, tmp_path):
    store_thread(said(30))
    with Agent(lab_box) as agent:
        assert agent.run(script([call("erase", log=str(tmp_path / "log"))]), thread_id="t").pending
        made = len(model.summarised)
        assert agent.resume("t").ok and "FACT-0" in json.dumps(model.requests[-1])
    assert len(model.summarised) == made > 0


def test_history_is_not_summarised_and_a_warning_says_what_is_left_out(model):
    with Agent({}) as agent:
        result = agent.run("Recall", history=[(("user", "ai")[n % 2], text) for n, text in enumerate(said(30))])
    assert "FACT-0" not in result.answer and "left out" in result.warnings[0] and model.summarised == []


@pytest.mark.parametrize("is_async", [False, True])
def test_a_parent_s_checkpointer_keeps_the_summary_and_every_message(is_async, model):
    async def streamed(*given, **options):
        return [part async for part in graph.astream(*given, **options)]

    config, heard = {"configurable": {"thread_id": "1"}}, []
    with Agent({}) as agent:
        graph = StateGraph(MessagesState).add_node("chat", agent.graph).add_edge(START, "chat").compile(InMemorySaver())
        for task in [*(f"{text} {script('Fine.')}" for text in said(45)[::2]), "Recall"]:
            given, options = ({"messages": [task]}, config), {"stream_mode": "messages", "subgraphs": True}
            parts = asyncio.run(streamed(*given, **options)) if is_async else graph.stream(*given, **options)
            heard += [message.text for _, (message, _) in parts]
    messages = graph.get_state(config).values["messages"]
    assert (len(messages), messages[-1].text.split()) == (92, facts(45))
    assert "".join(model.summarised).count("User: FACT-0 ") == 1 and "GIST" not in "".join(heard)


def test_the_user_s_own_summariser_takes_the_place_of_ours(model):
    store_thread(said(30))
    own = SummarizationMiddleware(
        FakeListChatModel(responses=["FACT-own"]), trigger=("tokens", 4000), keep=("messages", 1)
    )
    with Agent({}) as agent:
        agent.run("Go on", thread_id="t")
    made = len(model.summarised)
    with Agent({}, middleware=[own]) as agent:
        result = agent.run("Recall", thread_id="t")
    assert (result.answer, result.warnings, len(model.summarised)) == ("FACT-own", [], made)


def test_other_middleware_sees_the_whole_thread_and_can_redact_what_is_summarised(model):
    seen = []

    @wrap_model_call
    def redact(request, handler):
        texts = [HumanMessage(message.text.replace("FACT-0 ", "")) for message in request.messages]
        return handler(request.override(messages=texts))

    store_thread(said(30))
    watch = before_model(lambda state, runtime: seen.append(len(state["messages"])), name="watch")
    with Agent({}, middleware=[watch, redact]) as agent:
        assert [agent.run("Recall", thread_id="t").answer.split() for _ in range(2)] == [facts(30)[1:]] * 2
    assert seen == [61, 63] and "FACT-0 " not in json.dumps(model.requests)


def test_a_chat_node_summarises_each_turn_once(model):
    config = {"configurable": {"thread_id": "1"}}
    with Agent({}) as agent:
        node = agent.as_node("{messages.-1}", history=lambda state: state["messages"][:-1], output="messages")
        graph = StateGraph(MessagesState).add_node("chat", node).add_edge(START, "chat").compile(InMemorySaver())
        tasks = [f"{text} {script('Fine.')}" for text in said(45)[::2]]
        tasks[30] += FILLER * 12  # so that all before it is summarised
        for task in [*tasks, "Recall"]:
            messages = graph.invoke({"messages": [task]}, config)["messages"]
    shown = re.findall(r"User: (FACT-\d+)", "".join(model.summarised))
    assert (len(messages), messages[-1].text.split(), shown) == (92, facts(45), facts(len(shown)))


def test_a_node_that_can_keep_no_summary_pays_for_none(model):
    history = [(("user", "ai")[n % 2], text) for n, text in enumerate(said(30))]
    with Agent({}) as agent:
        result = agent.as_node("Recall", history=history, result="result").invoke({})["result"]
    assert "left out" in result["warnings"][0] and model.summarised == []


def test_the_summary_that_is_asked_for_fits_max_tokens(model):
    store_thread(said(30))
    with Agent({}, max_tokens=300) as agent:
        agent.run("Go on", thread_id="t")
    assert model.summarised[0].endswith("at most 150 words.")


def test_a_warning_says_when_the_task_s_own_results_are_shortened(model, lab_box):
    steps = [[call("echo", text=f"word{number} ", times=800)] for number in range(6)]
    with Agent(lab_box) as agent:
        assert agent.run(script(steps[0], "Done.")).warnings == []
        (warning,) = agent.run(script(*steps, "Done.")).warnings
    assert "the oldest were shortened" in warning and "removed to fit" in json.dumps(model.requests[-1])


def test_a_thread_with_images_is_summarised_without_them(model):
    with Agent({"camera": camera(red=image(RED))}, context_tokens=4000) as agent:
        task = FILLER * 2 + script([call("red")], "Seen.")
        results = [agent.run(task, thread_id="t", files=[image(BLUE, (600, 600))]) for _ in range(8)]
    assert {warning for result in results for warning in result.warnings} == {SUMMARISED}
    assert not pictures_in(model.summarised) and colours_in(model.requests[-1])[-2:] == [BLUE, RED]


def test_a_model_that_cannot_see_is_still_told_once_its_first_image_is_summarised(model, monkeypatch):
    monkeypatch.setenv("TOOLDECK_VISION", "off")
    with Agent({"camera": camera(red=image(RED))}, context_tokens=4000) as agent:
        for _ in range(8):
            agent.run(FILLER * 2 + script([call("red")], "Seen."), thread_id="t")
            assert json.dumps(model.requests[-1]).count("You cannot be shown images") == 1
    assert "GIST" in json.dumps(model.requests[-1])
