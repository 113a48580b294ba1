"""A program pauses, is killed or is retried, and goes on by replaying its journal. No finished call runs again."""

import asyncio
import json
from pathlib import Path

import psutil
import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy
from support.batches import running
from support.command import tooldeck
from support.model import call, error, script
from support.programs import ledger, with_ledger, write_program
from support.servers import lab, shop, wait_until, write_config

from tooldeck import Agent, RunError
from tooldeck.programs.sandbox import Interpreter

ANN = {"name": "Ann"}
THREAD = {"configurable": {"thread_id": "1"}}
PAUSES = """
import datetime, random
stamp = f"{random.random()} {datetime.datetime.now()}"
await ship(ledger=LEDGER, text=stamp)
await refund(ledger=LEDGER, text="first")
await refund(ledger=LEDGER, text="second")
stamp
"""
LONG = """
total = 0
for n in range(COUNT):
    total += (await stock(item="x" * n))["left"]
    if n % 25 == 0:
        await ship(ledger=LEDGER, text=str(n))
await refund(ledger=LEDGER, text="last")
total
"""


def parent_of(node, saver, state=dict, **options):
    return StateGraph(state).add_node("work", node, **options).add_edge(START, "work").compile(saver)


def test_it_goes_on_in_other_processes_as_it_began_with_no_key():
    path = write_program(PAUSES).parent.rename("elsewhere") / "job.md"
    write_config(shop=shop())
    assert tooldeck("run", "-t", path, "--var", "name=Ann", "--thread", "t").returncode == 3
    path.with_suffix(".py").write_text("'edited meanwhile'", encoding="utf-8")
    assert tooldeck("approve", "t").returncode == 3
    result = json.loads(tooldeck("approve", "t", "--json").stdout)
    assert ledger() == [result["answer"], "first", "second"]
    assert (result["ran_by"], len(result["tool_calls"]), result["usage"]["model_calls"]) == ("program", 3, 0)


def test_a_replay_asks_nothing_again(agent, model):
    path = write_program("word = await ask('one')\nawait refund(ledger=LEDGER, text=word)\nword + await ask('two')")
    result = agent.resume(agent.run(template=path, variables=ANN).thread_id)
    assert (result.answer, result.usage.model_calls, len(model.requests), ledger()) == ("onetwo", 2, 2, ["one"])


def test_gathered_calls_are_decided_together_and_a_denial_raises(agent):
    source = """
    import asyncio
    async def tried(text):
        try:
            return await refund(ledger=LEDGER, text=text)
        except RuntimeError as error:
            return str(error)
    await asyncio.gather(*[tried(text) for text in "abc"])
    """
    paused = agent.run(template=write_program(source), variables=ANN)
    decisions = {made.id: made.arguments["text"] != "b" for made in paused.pending}
    answers = json.loads(agent.resume(paused.thread_id, decisions, reason="too much").answer)
    assert answers[::2] == ["done a", "done c"] and "too much" in answers[1] and ledger() == ["a", "c"]


def test_a_replay_that_diverges_stops(agent, model):
    path = write_program(
        "await add(a=1, b=1)\nawait refund(ledger=LEDGER, text='a')\nawait ship(ledger=LEDGER, text='b')"
    )
    result = agent.resume(agent.run(template=path, variables=ANN).thread_id, only=["shop"])
    assert (result.error_code, len(result.tool_calls), ledger(), model.requests) == ("diverged", 2, ["a"], [])
    assert "name 'add' is not defined" in result.error


def test_a_call_that_was_out_at_a_kill_is_not_sent_again_even_by_a_retry_loop(model):
    source = """
    await record(log=LEDGER, text="before")
    for attempt in range(3):
        try:
            await sleep(seconds=200, log=LEDGER)
        except RuntimeError:
            pass
    """
    write_program(source)
    config = write_config(lab=lab())
    with running("run", "-t", "job", "--var", "name=Ann", "--thread", "t"):
        wait_until(lambda: "started" in ledger())
    model.steps = [[call("sleep", seconds=200, log=str(Path("ledger").absolute()))], "Please check."]
    with Agent(config) as agent:
        result = agent.run(template="job", variables=ANN, thread_id="t", idempotent=True)
    assert (result.answer, result.ran_by, result.usage.model_calls) == ("Please check.", "both", 2)
    assert [made.outcome_unknown for made in result.tool_calls] == [False, True, False]
    assert [line for line in ledger() if line != "cancelled"] == ["before", "started"]


@pytest.mark.parametrize("count", [3, 70])
def test_a_parent_s_checkpointer_keeps_the_journal(box, count):
    path = write_program(LONG.replace("COUNT", str(count)))
    for given in (ANN, Command(resume=True)):
        with Agent(box, program=True) as agent, SqliteSaver.from_conn_string("parent.sqlite") as saver:
            state = parent_of(agent.as_node(template=path, result="result"), saver).invoke(given, THREAD)
    shipped = [str(n) for n in range(0, count, 25)]
    assert (state["answer"], ledger()) == (str(sum(range(count))), [*shipped, "last"])
    assert len(state["result"]["tool_calls"]) == count + len(shipped) + 1


def test_results_that_a_parent_stored_in_an_earlier_invocation_reach_the_program(agent, model):
    source = "import asyncio\nawait asyncio.gather(ship(ledger=LEDGER, text='a'), refund(ledger=LEDGER, text='b'))"
    graph = parent_of(agent.as_node(template=write_program(source), result="result"), InMemorySaver())
    graph.invoke(ANN, THREAD)
    state = graph.invoke(Command(resume=True), THREAD)
    assert (state["answer"], ledger(), model.requests) == ('["done a", "done b"]', ["a", "b"], [])
    assert [made["tool"] for made in state["result"]["tool_calls"]] == ["ship", "refund"]


@pytest.mark.parametrize("durability", [None, "exit"])
def test_a_model_s_long_code_goes_on_under_an_async_parent(box, model, durability):
    task = script([call("run_code", code=with_ledger(LONG.replace("COUNT", "50")))])

    async def twice():
        saver = InMemorySaver()
        for given in ({"messages": [task]}, Command(resume=True)):
            async with Agent(box, code=True) as agent:
                state = await parent_of(agent.graph, saver, MessagesState).ainvoke(given, THREAD, durability=durability)
        return state["messages"]

    messages = asyncio.run(twice())
    assert messages[-1].text.startswith("1225\n") and ledger() == ["0", "25", "last"]
    assert [message.type for message in messages] == ["human", *["ai", "tool"] * 54, "ai"]
    assert len(model.requests[-1]["messages"]) == 4 and model.refusals == []


def test_checkpoints_grow_with_the_calls_and_not_with_their_square(box):
    def stored(count):
        path = write_program(f"for n in range({count}):\n    await stock(item=str(n))")
        with Agent(box, program=True) as agent, SqliteSaver.from_conn_string(":memory:") as saver:
            parent_of(agent.as_node(template=path), saver).invoke(ANN, THREAD | {"recursion_limit": 5})
            return saver.conn.execute("SELECT sum(length(checkpoint)) FROM checkpoints").fetchone()[0]

    assert stored(160) < 4.5 * stored(40)


def test_a_journal_whose_checkpoints_were_pruned_stops(box):
    path = write_program(LONG.replace("COUNT", "30"))
    with Agent(box, program=True) as agent, SqliteSaver.from_conn_string(":memory:") as saver:
        graph = parent_of(agent.as_node(template=path), saver)
        graph.invoke(ANN, THREAD)
        latest = "SELECT max(checkpoint_id) FROM checkpoints GROUP BY checkpoint_ns"
        saver.conn.execute(f"DELETE FROM checkpoints WHERE checkpoint_id NOT IN ({latest})")
        with pytest.raises(RunError, match="replay diverged"):
            graph.invoke(Command(resume=True), THREAD)
    assert ledger() == ["0", "25", "last"]


@pytest.mark.parametrize("saver", [None, InMemorySaver], ids=["alone", "checkpointed"])
@pytest.mark.parametrize("ending", ["await ask('done')", "hand_over('odd')"])
def test_a_retried_node_goes_on(agent, model, saver, ending):
    path = write_program(f"for n in range(25):\n    await ship(ledger=LEDGER, text=str(n))\n{ending}")
    model.replies = [error(400, "a hiccup")]
    retry = RetryPolicy(initial_interval=0, retry_on=RunError)
    parent_of(agent.as_node(template=path), saver and saver(), retry_policy=retry).invoke(ANN, THREAD)
    assert ledger() == [str(n) for n in range(25)] and len(model.requests) == 2
    assert model.requests[1] == model.requests[0]
    assert len(model.requests[1]["messages"]) == (2 if "ask" in ending else 54)


def test_langchain_s_own_approval_can_edit_a_program_s_call(box):
    path = write_program("await ship(ledger=LEDGER, text='draft')\nawait ship(ledger=LEDGER, text='next')")
    edited = {"name": "shop__ship", "args": {"ledger": str(Path("ledger").absolute()), "text": "edited"}}
    with Agent(box, program=True, middleware=[HumanInTheLoopMiddleware({"shop__ship": True})]) as agent:
        graph = parent_of(agent.as_node(template=path), InMemorySaver())
        graph.invoke(ANN, THREAD)
        graph.invoke(Command(resume={"decisions": [{"type": "edit", "edited_action": edited}]}), THREAD)
        graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert ledger() == ["edited", "next"]


def test_an_edit_hands_over_and_the_model_is_told(agent, model):
    paused = agent.run(template=write_program(PAUSES), variables=ANN)
    edit = {"approved": True, "arguments": {**paused.pending[0].arguments, "text": "less"}}
    result = agent.resume(paused.thread_id, {paused.pending[0].id: edit})
    assert (result.status, result.ran_by, ledger()[1:]) == ("ok", "both", ["less"])
    assert "The user changed this call's arguments" in model.requests[-1]["messages"][-1]["content"]


def test_an_edit_ends_the_model_s_code_and_the_model_is_told(agent):
    code = with_ledger('await refund(ledger=LEDGER, text="wrong")\n"Saved as wrong"')
    paused = agent.run(script([call("run_code", code=code)]), code=True)
    edit = {"approved": True, "arguments": {**paused.pending[0].arguments, "text": "right"}}
    answer = agent.resume(paused.thread_id, {paused.pending[0].id: edit}).answer
    assert ledger() == ["right"] and "The user changed" in answer and "Saved as wrong" not in answer


REFUNDS = """
done = []
for n in range(COUNT):
    await stock(item="a")
    done.append(await refund(ledger=LEDGER, text=str(n)))
len(done)
"""


@pytest.fixture
def starts(monkeypatch):
    """The programs that were run from their first line."""
    started, start = [], Interpreter.start

    def counted(interpreter, **options):
        started.append(interpreter.program.id)
        return start(interpreter, **options)

    monkeypatch.setattr(Interpreter, "start", counted)
    return started


def refunds(count):
    return write_program(REFUNDS.replace("COUNT", str(count)))


def approved(agent, times, thread_id="t"):
    return [agent.resume(thread_id, True) for _ in range(times)][-1]


def workers():
    return {child for child in psutil.Process().children() if "monty" in child.name() and child.status() != "zombie"}


def test_a_long_program_is_not_replayed_at_each_approval(agent, starts):
    agent.run(template=refunds(25), variables=ANN, thread_id="t")
    result = approved(agent, 25)
    assert (result.answer, len(result.tool_calls), ledger()) == ("25", 50, [str(n) for n in range(25)])
    assert len(starts) == 3  # while it was still short


def test_nor_is_it_under_a_parent_s_checkpointer(agent, starts):
    graph = parent_of(agent.as_node(template=refunds(25), result="result"), InMemorySaver())
    state = graph.invoke(ANN, THREAD)
    while "__interrupt__" in state:
        state = graph.invoke(Command(resume=True), THREAD)
    assert [made["tool"] for made in state["result"]["tool_calls"]] == ["stock", "refund"] * 25
    assert (state["answer"], ledger(), len(starts)) == ("25", [str(n) for n in range(25)], 3)


def test_a_model_s_long_code_is_approved_call_by_call(agent, model, starts):
    agent.run(script([call("run_code", code=with_ledger(REFUNDS.replace("COUNT", "8")))]), code=True, thread_id="t")
    assert approved(agent, 8).answer.startswith("8\n[The program called shop__stock 8 times, shop__refund 8 times.")
    assert (len(starts), len(model.requests[-1]["messages"]), model.refusals) == (3, 4, [])


def test_a_kept_sandbox_is_not_used_once_it_is_behind_or_dead(box):
    before = workers()
    with Agent(box, program=True) as first, Agent(box, program=True) as second:
        first.run(template=refunds(10), variables=ANN, thread_id="t")
        for agent, times in ((first, 4), (second, 2), (first, 2)):
            approved(agent, times)
        for worker in workers() - before:
            worker.kill()
        wait_until(lambda: not workers() - before)
        result = approved(first, 2)
    assert (result.answer, result.ran_by, ledger()) == ("10", "program", [str(n) for n in range(10)])


def test_two_users_kept_sandboxes_stay_apart_and_an_edit_ends_only_its_own(agent, model, starts):
    source = "for n in range(6):\n    await add(a=n, b=1)\nawait refund(ledger=LEDGER, text=row['name'])\nrow['name']"
    path = write_program(source)
    paused = {user: agent.run(template=path, variables={"name": user}, thread_id="t", user=user) for user in "ab"}
    (made,) = paused["a"].pending
    model.steps = ["It was edited."]
    edit = {"approved": True, "arguments": made.arguments | {"text": "edited"}}
    edited = agent.resume("t", {made.id: edit}, user="a")
    other = agent.resume("t", True, user="b")
    assert (edited.ran_by, other.ran_by, other.answer) == ("both", "program", "b")
    assert (ledger(), len(starts)) == (["edited", "b"], 2)


def test_a_sandbox_that_was_pushed_out_has_its_program_replayed(agent, starts, monkeypatch):
    monkeypatch.setattr("tooldeck.agent.programs.paused._MOST_KEPT", 1)
    path = write_program("for n in range(6):\n    await add(a=n, b=1)\nawait refund(ledger=LEDGER, text=row['name'])")
    for name in "ab":
        agent.run(template=path, variables={"name": name}, thread_id=name)
    assert [agent.resume(name, True).ran_by for name in "ba"] == ["program"] * 2
    assert (ledger(), len(starts)) == (["b", "a"], 3)


def test_a_kept_sandbox_is_not_used_with_other_tools(agent):
    path = write_program("for n in range(6):\n    await add(a=n, b=1)\nawait refund(ledger=LEDGER, text='a')")
    assert agent.resume(agent.run(template=path, variables=ANN).thread_id, only=["shop"]).error_code == "diverged"


def test_a_new_task_after_a_long_program_s_pause_is_told_all_its_calls(agent, model):
    agent.run(template=refunds(9), variables=ANN, thread_id="t")
    approved(agent, 4)
    agent.run("Never mind", thread_id="t")
    assert "shop__stock 5 times, shop__refund 4 times" in model.requests[-1]["messages"][2]["content"]
