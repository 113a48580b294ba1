"""The agent does some of a program's runs again, with no tool in reach, and repeated disagreements set it aside."""

import asyncio
import json
import subprocess
import sys
import threading
from pathlib import Path
from typing import TypedDict

import pytest
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    after_agent,
    wrap_model_call,
    wrap_tool_call,
)
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from pydantic import SecretStr
from support.command import tooldeck
from support.model import KEY, call, chat_openai, error
from support.programs import ledger, write_program
from support.servers import raw, shop, write_config

import tooldeck as library
from tooldeck import Agent, loop, testing
from tooldeck.agent.programs.agreement import Comparison
from tooldeck.agent.programs.counting import Counter, key_of_program
from tooldeck.agent.programs.oversight import is_due
from tooldeck.threads.store import Store

SHIPS = """
left = (await stock(item=row["name"]))["left"]
await ship(ledger=LEDGER, text=row["name"])
{"left": left}
"""
LEFT = "output: {type: object, properties: {left: {type: integer}, note: {type: string}}, required: [left]}"
ANN = {"template": "prompts/job.md", "variables": {"name": "Ann"}}
LOOK = [call("stock", item="Ann")]


class State(TypedDict, total=False):
    name: str
    answer: str


def ships(text="Ann", tool="ship"):
    return [call(tool, ledger=str(Path("ledger").absolute()), text=text)]


def counts():
    """Those that this process keeps of the program."""
    key = key_of_program("job", Path("prompts/job.py").read_text(encoding="utf-8"))
    return loop.run(Counter(key, Store(Path.cwd()).counts, is_stored=False).read())


def verdicts():
    found = counts()
    return found.audits, found.agreements, found.disagreements


def run_once(box, **options):
    """Return the Result, once the run's audit has ended."""
    return library.run(config=box, **ANN, **{"audit": 1, **options})


def parent_of(agent):
    node = agent.as_node(template="prompts/job.md")
    return StateGraph(State).add_node("job", node).add_edge(START, "job").compile(checkpointer=InMemorySaver())


@pytest.mark.parametrize(
    ("share", "due"), [(0.01, [100, 200]), (0, []), (0.007, [143, 286]), (1, list(range(1, 300))), (1e-9, [])]
)
def test_which_runs_are_audited_is_a_matter_of_counting(share, due):
    assert [number for number in range(1, 300) if is_due(number, share)] == due


def test_the_hundredth_run_is_audited_and_nothing_is_sent_for_it(box, model):
    write_program(SHIPS)
    model.steps = [LOOK, ships(), "Done."]
    with Agent(box) as agent:
        results = agent.batch("prompts/job.md", [{"name": "Ann"}] * 99)
    assert model.requests == []
    results.append(library.run(config=box, **ANN))
    assert {(result.ran_by, result.usage.total_tokens, *result.warnings) for result in results} == {("program", 0)}
    assert (len(model.requests), len(ledger()), verdicts()) == (3, 100, (1, 1, 0))
    seen = [message["content"] for message in model.requests[-1]["messages"][1:] if message["content"]]
    assert [seen[0], json.loads(seen[1]), seen[2]] == ["Handle Ann.", {"item": "Ann", "left": 3}, "done Ann"]


@pytest.mark.parametrize(
    ("steps", "expected", "logged"),
    [
        (lambda: [ships(), LOOK, "Other words."], (1, 1, 0), None),
        (lambda: [LOOK, ships("Bob")], (1, 0, 1), 'gave {"text": "Ann"}, and the agent gave {"text": "Bob"}'),
        (lambda: [LOOK, "Nothing to do."], (1, 0, 1), "the program called shop__ship, and the agent did not"),
        (lambda: [ships(), ships(tool="refund")], (1, 0, 1), "a call of shop__refund that the program did not"),
        (lambda: [[call("stock", item="Bob")], ships("Bob")], (1, 0, 0), None),
        (lambda: [[call("multiply", a=1, b=2)], [call("read_resource", server="lab", uri="x")]], (1, 0, 0), None),
    ],
)
def test_what_an_audit_finds(box, model, caplog, steps, expected, logged):
    write_program(SHIPS)
    model.steps = steps()
    result = run_once(box, approve=lambda pending: pytest.fail("Nobody is to be asked."))
    assert (result.status, result.ran_by, result.warnings, ledger()) == ("ok", "program", [], ["Ann"])
    assert verdicts() == expected
    assert logged in caplog.text if logged else caplog.text == ""
    assert "Ann" not in counts().last_disagreement


@pytest.mark.parametrize(
    ("output", "expected"),
    [({"left": 3, "note": "There are a few left."}, (1, 1, 0)), ({"left": 0}, (1, 0, 1))],
)
def test_structured_output_is_compared(box, model, output, expected):
    write_program(SHIPS, matter=LEFT)
    model.steps = [LOOK, ships(), [call("final_answer", **output)]]
    assert run_once(box).output == {"left": 3}
    assert verdicts() == expected


def test_a_run_with_nothing_to_compare_or_a_model_that_fails_proves_nothing(box, model):
    write_program('(await stock(item="Ann"))["left"]')
    model.steps = [LOOK, "Three."]
    run_once(box)
    model.replies = [error(400, "No.")]
    assert run_once(box).ok and verdicts() == (2, 0, 0)


@pytest.mark.parametrize(
    ("agents", "programs", "is_same"),
    [
        ("Your parcel is on its way, Ann.", "We have shipped order 7.", True),
        ("Arrives in 2 days", "Order 7 has shipped", True),
        ("Thanks!", "Thank you", True),
        ("您的包裹已经发出，请注意查收", "订单已发货，感谢您的耐心等待", True),
        ("shipped.", "Shipped", True),
        ("25.00", "25", True),
        (None, "Refund for a lost parcel", True),
        (["b@x.com", "a@x.com"], ["a@x.com", "b@x.com"], True),
        (["It was late", "It was wet"], ["Late and wet"], True),
        ("INSERT INTO refunds (id, sum) VALUES (7, 25)", "insert into refunds(sum, id) values (25.0, 7)", True),
        ("INSERT INTO notes VALUES (7, 'due in 2 days')", "INSERT INTO notes VALUES (7, 'parcel 9 sent')", True),
        ("INSERT INTO refunds (id, sum) VALUES (7, 25)", "insert into refunds(sum, id) values (0, 7)", False),
        ("UPDATE orders SET state = 'lost' WHERE id = 7", "UPDATE orders SET state = 'sent' WHERE id = 7", False),
        ("DELETE FROM orders WHERE id = 7", "UPDATE orders SET gone = 1 WHERE id = 7", False),
        ("Refunded 25 for order 7", "Refunded 0 for order 7", False),
        ("Write to ann@x.com", "Write to bob@x.com", False),
        ("Ann Lee", "Bob Ray", False),
        ("张三", "李四", False),
        ("lost", "sent", False),
        (25, 0, False),
        (None, "high", False),
        (["a@x.com"], ["a@x.com", "b@x.com"], False),
    ],
)
def test_wording_is_no_disagreement_but_a_value_is(agents, programs, is_same):
    comparison = Comparison(['[{"name": "Ann Lee"}, {"name": "Bob Ray"}]'])
    assert (comparison.differing_keys({"it": agents}, {"it": programs}) == []) is is_same
    assert (comparison.differing_keys({"it": programs}, {"it": agents}) == []) is is_same


def test_three_disagreements_in_five_set_it_aside_until_its_file_changes(box, model, caplog):
    write_program(SHIPS)
    for text in ["Bob", "Ann", "Ann", "Ann", "Bob", "Bob", "Ann"]:
        model.steps = [ships(text), "Done."]
        assert run_once(box).ran_by == "program"
    assert "set aside" not in caplog.text
    model.steps = [ships("Bob"), "Done."]
    assert run_once(box).ran_by == "program" and "job.py was set aside" in caplog.text

    result = run_once(box)
    assert (result.ran_by, ledger()[-1]) == ("agent", "Bob") and "change the file or compile" in result.warnings[0]
    write_program(f"# Checked.{SHIPS}")
    assert run_once(box, audit=0).ran_by == "program"
    assert not Path("home/threads.sqlite").exists()


def test_no_tool_of_the_user_s_is_reached_and_nobody_is_asked(box, model):
    happened = []

    def send_card(to: str) -> str:
        """Send a card."""
        happened.append(f"card to {to}")
        return "Sent to ann@example.com"

    def delete_all() -> str:
        """Delete everything."""
        happened.append("deleted")
        return "Gone"

    @wrap_tool_call
    def watch(request, handler):
        happened.append("wrapped")
        return handler(request)

    @after_agent
    def notify(state, runtime):
        happened.append("notified")

    @wrap_model_call
    def search_the_web(request, handler):
        return handler(request.override(tools=[*request.tools, {"type": "web_search"}]))

    write_program('await send_card(to=row["name"])')
    model.steps = [[call("send_card", to="Ann")], [call("delete_all")]]
    asks = HumanInTheLoopMiddleware({"delete_all": True})
    run_once(
        box, tools=[send_card, delete_all], middleware=[watch, notify, asks, search_the_web], check=happened.append
    )
    assert [it for it in happened if isinstance(it, str)] == ["wrapped", "card to Ann", "notified"]
    assert len(happened) == 4 and verdicts() == (1, 0, 1)
    assert "web_search" not in json.dumps(model.requests)


def test_middleware_still_redacts_what_the_model_is_sent(box, model):
    write_program('await ship(ledger=LEDGER, text="x" + "@example.com")')
    model.steps = [ships("x@example.com"), "Done."]
    run_once(box, middleware=[PIIMiddleware("email", apply_to_tool_results=True)])
    assert model.requests[-1]["messages"][-1]["content"] == "done [REDACTED_EMAIL]"


def test_an_audit_starts_no_server_and_needs_none(model):
    write_program(SHIPS)
    model.steps, model.delay = [LOOK, ships(), "Done."], 0.05
    with library.Toolbox({"shop": shop()}) as own:
        agent = Agent(own, audit=1)
        agent.run(**ANN)
    agent.close()
    assert verdicts() == (1, 1, 0)


def test_the_agent_s_code_gets_the_values_that_the_program_got(box, model):
    write_program('await ship(ledger=LEDGER, text=str(len(await query(sql="SELECT id FROM orders"))))')
    model.steps = [[call("run_code", code=Path("prompts/job.py").read_text(encoding="utf-8"))], "Done."]
    run_once(box, code=True)
    assert (verdicts(), ledger()) == ((1, 1, 0), ["1228"])


def test_the_caller_does_not_wait_and_ctrl_c_does_not_either(box, model):
    write_program(SHIPS)
    asked, gate = threading.Event(), threading.Event()

    @wrap_model_call
    def hold(request, handler):
        asked.set()
        assert gate.wait(60)
        return handler(request)

    with pytest.raises(KeyboardInterrupt), Agent(box, audit=1, middleware=[hold]) as agent:
        assert agent.run(**ANN).ok and asked.wait(60)
        raise KeyboardInterrupt
    assert verdicts() == (0, 0, 0)
    gate.set()


@pytest.mark.parametrize("is_async", [False, True])
def test_nothing_of_it_reaches_a_parent_graph(box, model, is_async):
    write_program(SHIPS)
    model.steps = [LOOK, ships(), "The audit's words."]
    heard = []

    class Listener(BaseCallbackHandler):
        def on_chat_model_start(self, *given, **details):
            heard.append(given)

    config = {"configurable": {"thread_id": "t"}, "callbacks": [Listener()]}
    how = {"stream_mode": ["messages", "custom", "values"], "subgraphs": True}
    agent = Agent(box, audit=1, model=chat_openai())
    parent = parent_of(agent)

    async def stream():
        async with agent:
            return [part async for part in parent.astream({"name": "Ann"}, config, **how)]

    parts = asyncio.run(stream()) if is_async else list(parent.stream({"name": "Ann"}, config, **how))
    agent.close()
    assert verdicts() == (1, 1, 0) and heard == []
    assert "audit's" not in str(parts) + str(list(parent.checkpointer.list(None)))


def test_it_outlasts_the_caller_s_loop(box, model):
    write_program(SHIPS)
    model.steps = [LOOK, ships(), "Done."]
    with Agent(box, audit=1) as agent:
        asyncio.run(agent.arun(**ANN))
    assert verdicts() == (1, 1, 0)


def test_closing_on_the_loop_that_an_audit_needs_cancels_it(box, model):
    write_program(SHIPS)

    async def main():
        with Agent(box, audit=1, model=chat_openai()) as agent:
            return await agent.arun(**ANN)

    assert asyncio.run(main()).ok and verdicts() == (0, 0, 0)


def test_a_run_that_paused_is_audited_when_it_ends_unless_a_call_was_denied(box, model):
    write_program('try:\n    await refund(ledger=LEDGER, text="Ann")\nexcept RuntimeError:\n    pass\n"Done."')
    model.steps = [ships(tool="refund"), "Done."]
    for approve in (False, True):
        thread_id = run_once(box).thread_id
        with Agent(box, audit=1) as agent:
            assert agent.resume(thread_id, approve).ok
    assert (counts().runs, verdicts(), ledger()) == (2, (1, 1, 0), ["Ann"])


def test_there_is_none_with_no_model_or_with_a_scripted_one(box, caplog):
    write_program(SHIPS)
    with testing.ScriptedModel([]) as scripted:
        assert run_once(box).ok and run_once(box, model=scripted).ok
    assert (counts().runs, verdicts(), scripted.requests, caplog.text) == (2, (0, 0, 0), [], "")


def test_a_process_that_never_closes_its_agent_finishes_the_audit_at_exit(model):
    write_program(SHIPS)
    write_config(shop=shop())
    model.steps, model.delay = [LOOK, ships("Bob")], 0.2
    source = f"import tooldeck; print(tooldeck.Agent(audit=1, record=True).run(**{ANN}).ran_by)"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True, timeout=120)
    assert done.stdout == "program\n" and done.stderr.startswith("An audit of job.py disagreed")
    assert len(done.stderr.splitlines()) == 1
    assert json.loads(tooldeck("prompts", "job", "--json").stdout)[0]["program"]["disagreements"] == 1


def test_a_node_s_program_that_is_set_aside_is_logged_once(box, model, caplog):
    write_program(f'# /// tooldeck\n# template = "old"\n# ///{SHIPS}')
    with Agent(box) as agent:
        assert "set aside" in agent.run(**ANN).warnings[0] and caplog.text == ""
        for thread_id in "ab":
            parent_of(agent).invoke({"name": "Ann"}, {"configurable": {"thread_id": thread_id}})
    (record,) = caplog.records
    assert record.levelname == "WARNING" and "job.py was set aside, since its template has changed" in record.message


def test_the_log_of_a_disagreement_has_none_of_the_run_s_secrets(box, model, caplog):
    secrets = ["variable-secret-42", "credential-4711", "fixed-secret-0815", KEY]
    write_program('await ship(ledger=LEDGER, text=row["api_token"] + row["name"])', "Send {api_token} to {name}.")
    model.steps = ["Nothing to do."]
    with Agent(box, audit=1) as agent:
        agent.run(
            template="job",
            variables={"api_token": secrets[0], "name": " ".join(secrets[1:])},
            credentials={"CRM": secrets[1]},
            arguments={"shop__refund": {"text": SecretStr(secrets[2])}},
        )
    assert "disagreed" in caplog.text and [secret for secret in secrets if secret in caplog.text] == []


def test_a_value_that_middleware_redacts_reaches_neither_an_audit_nor_a_record(box, model, caplog):
    write_program('await ship(ledger=LEDGER, text=row["name"][:3])')
    with Agent(box, audit=1, record=True, middleware=[PIIMiddleware("email")]) as agent:
        result = agent.run(template="job", variables={"name": "ann@example.com"})
        assert agent.threads.get(result.record_id).turns[0]["status"] == "ok"
        assert "ann@" not in str(agent.store.recorded_runs.details_of(result.record_id))
    assert (result.ran_by, model.requests, caplog.text) == ("program", [], "")


def test_an_agent_may_find_its_tools_in_a_list(model):
    write_program('await ship(ledger=LEDGER, text=row["name"])')
    others = [
        {"name": f"get_{n}", "description": "A thing. " * 30, "inputSchema": {"type": "object"}} for n in range(80)
    ]
    listed = {"name": "shop__ship", "arguments": {"ledger": str(Path("ledger").absolute()), "text": "Ann"}}
    model.steps = [[call("call_tool", nome="?")], [call("find_tools", query="ship")], [call("call_tool", **listed)]]
    run_once({"shop": shop(), "other": raw(*others)})
    assert (verdicts(), ledger()) == ((1, 1, 0), ["Ann"])
