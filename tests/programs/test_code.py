"""`code=True`: the model writes a program, and sees only what comes of it."""

import asyncio
import csv
import json
from pathlib import Path

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from support import ROOT
from support.command import tooldeck
from support.media import GREEN, RED, camera, colours_in, image
from support.model import call, script
from support.programs import ledger, with_ledger
from support.servers import lab, raw, shop, write_config
from support.shop_server import ORDERS
from support.web import serving

from tooldeck import Agent, ConfigError

EXPORT = """
rows = await query(sql="SELECT * FROM orders")
lines = [",".join(rows[0])]
for row in rows:
    lines.append(",".join('"' + str(value).replace('"', '""') + '"' for value in row.values()))
await write_file(path="orders.csv", content="\\n".join(lines))
len(rows)
"""


def code(source):
    return [call("run_code", code=with_ledger(source))]


def told(model, position=-1):
    return [message["content"] for message in model.requests[position]["messages"] if message["role"] == "tool"]


def test_1228_rows_are_exported_in_three_model_calls_and_never_enter_the_prompt(model):
    write_config(shop=shop(), files={"command": "python", "args": [str(ROOT / "servers/write_server.py")]})
    model.steps = [code('(await query(sql="SELECT * FROM orders"))[0]'), code(EXPORT), "Exported."]
    done = tooldeck("run", "Export the orders to orders.csv", "--code", "--json")
    result = json.loads(done.stdout)
    assert (result["status"], result["usage"]["model_calls"], model.refusals) == ("ok", 3, [])
    with Path("output/orders.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file))[1:] == [list(map(str, order)) for order in ORDERS]
    assert [made["tool"] for made in result["tool_calls"]] == ["run_code", "query", "run_code", "query", "write_file"]
    assert len(result["tool_calls"][3]["result"]) > 189_000
    sent = json.dumps(model.requests)
    assert "customer-00001" not in sent and len(sent) < 30_000
    assert 'gave: list[{"id": int, "customer": str, "address": str, "total": float}]' in told(model, 1)[0]
    assert told(model)[1].startswith("1228\n[The program called shop__query, files__write_file.")


def test_it_is_offered_only_when_asked_for_with_stubs_of_the_tools_in_scope(agent, model):
    result = agent.run(script(code("await ship(ledger=LEDGER, text='a')")))
    assert "run_code" not in model.offered() and result.tool_calls[0].is_error and ledger() == []
    result = agent.run(script(code("await ship(ledger=LEDGER, text='a')")), code=True, read_only=True)
    system = model.requests[-1]["messages"][0]["content"]
    assert 'async def shop__stock(*, item: str) -> {"item": str, "left": int}: ...' in system
    assert "async def shop__query(*, sql: str) -> list[dict]: ..." in system and "ship" not in system
    assert "no tool in scope has that name" in result.answer and ledger() == []
    assert model.requests[-2]["messages"][0]["content"] == system


def test_a_direct_call_teaches_its_shape_to_this_conversation_alone(agent, model):
    agent.run(script([call("query", sql="SELECT 1 AS unusual")]), code=True)
    assert told(model)[0].endswith('[In code, shop__query gave: list[{"unusual": int}]]')
    agent.run("Hello", code=True)
    assert "unusual" not in json.dumps(model.requests[-1])


def test_a_picture_passes_from_tool_to_tool_unchanged_and_unseen(agent, model):
    source = (
        "import base64\ndata = await picture()\n"
        "[await is_the_picture(data=data), await is_the_picture(data=base64.b64decode(data))]"
    )
    result = agent.run(script(code(source)), code=True)
    assert result.tool_calls[0].result == "[true, true]" and result.tool_calls[1].attachments
    assert "iVBOR" not in json.dumps(model.requests)


def test_events_put_the_program_s_calls_inside_run_code(agent):
    events = list(agent.stream(script(code("await report()\nprint('hi')\nawait add(a=1, b=2)"), "Done"), code=True))
    seen = [(event.type, event.call.tool if event.call else event.text) for event in events[:-1]]
    assert seen == [
        ("tool_call", "run_code"),
        ("tool_call", "report"),
        ("progress", "half way"),
        ("log", "info: working"),
        ("tool_result", "report"),
        ("tool_call", "add"),
        ("tool_result", "add"),
        ("tool_result", "run_code"),
        ("token", "Done"),
    ]
    assert events[-3].call.result == "hi\n3" and events[-1].result.ran_by == "agent"


def test_after_an_error_the_model_knows_which_calls_stand(agent, model):
    result = agent.run(script(code("await ship(ledger=LEDGER, text='first')\nawait fail()")), code=True)
    assert result.ok and result.tool_calls[0].is_error and ledger() == ["first"]
    assert "Line 2: RuntimeError" in result.answer and "it broke" in result.answer
    assert "- shop__ship {" in result.answer and "- lab__fail {} (failed or not run)" in result.answer


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ({"code": "await ship(ledger='ledger', text='a')\nawait add(a=1, c=2)"}, "Argument `c`"),
        ({"code": "hand_over('no')"}, "NameError"),
        ({"script": "1"}, 'as "code"'),
    ],
)
def test_bad_code_makes_no_call(agent, given, why):
    result = agent.run(script([call("run_code", **given)]), code=True)
    assert [made.is_error for made in result.tool_calls] == [True] and why in result.answer


def test_a_long_value_is_cut_like_any_result(agent, model):
    result = agent.run(script(code("await query(sql='SELECT * FROM orders')")), code=True)
    assert "[Cut:" in result.answer and "read_result" in model.offered()


def test_programs_run_in_the_order_given_whichever_is_taken_down_first(box, model):
    second_is_down = asyncio.Event()

    @wrap_tool_call
    async def hold_the_first(request, handler):
        source = request.tool_call["args"].get("code", "")
        if "'a'" in source:
            await second_is_down.wait()
        result = await handler(request)
        if "'b'" in source:
            second_is_down.set()
        return result

    reply = [made for text in "ab" for made in code(f"await ship(ledger=LEDGER, text='{text}')")]
    with Agent(box, code=True, middleware=[hold_the_first]) as agent:
        assert agent.run(script(reply)).ok and ledger() == ["a", "b"]


def test_two_programs_in_one_reply_run_in_turn_and_long_ones_cost_no_steps(agent, model):
    polls = "for n in range(30):\n    await stock(item='same')\nawait ship(ledger=LEDGER, text='{}')"
    reply = [*code(polls.format("a")), call("add", a=1, b=1), *code(polls.format("b"))]
    result = agent.run(script(reply), code=True, max_steps=2)
    assert result.ok and len(result.tool_calls) == 65 and ledger() == ["a", "b"]
    assert [text.splitlines()[0] for text in told(model)] == ["done a", "2", "done b"]


def test_a_model_that_runs_the_same_code_for_ever_is_stopped(agent):
    assert agent.run(script(*[code("await stock(item='a')")] * 9), code=True).error_code == "repeating"


def test_code_pauses_and_goes_on_under_an_agent_that_was_not_given_code(agent, box, model):
    source = "await ship(ledger=LEDGER, text='a')\nawait refund(ledger=LEDGER, text='b')"
    paused = agent.run(script(code(source)), code=True)
    assert [made.tool for made in paused.tool_calls] == ["ship"] and paused.pending[0].tool == "refund"
    with Agent(box) as other:
        result = other.resume(paused.thread_id)
    assert result.answer.startswith("done b") and ledger() == ["a", "b"] and "run_code" in model.offered()


def test_a_new_message_instead_of_an_approval_leaves_the_model_knowing_what_ran(agent, model):
    source = "await ship(ledger=LEDGER, text='a')\nawait refund(ledger=LEDGER, text='b')"
    paused = agent.run(script(code(source)), code=True)
    assert agent.run("Never mind", thread_id=paused.thread_id, code=True).answer == "Never mind"
    assert told(model)[0].startswith("The program did not finish. The program called shop__ship, shop__refund (failed")
    assert ledger() == ["a"]


def test_the_user_s_middleware_can_refuse_code_and_redact_its_calls(box, model):
    @wrap_tool_call
    def censor(request, handler):
        if "forbidden" in str(request.tool_call["args"]):
            return ToolMessage("Refused.", tool_call_id=request.tool_call["id"])
        result = handler(request)
        result.content = result.content.replace("private", "xxx")
        return result

    with Agent(box, code=True, middleware=[censor]) as agent:
        assert agent.run(script(code("await ship(ledger=LEDGER, text='forbidden')"))).answer == "Refused."
        result = agent.run(script(code("(await stock(item='private'))['item'].upper()")))
    assert result.tool_calls[0].result == "XXX" and ledger() == []


def test_code_cannot_dig_a_secret_out_of_a_result(model):
    secret = "tok-0123456789-abcdef"
    results = {"leak": {"content": [], "structuredContent": {secret: [secret]}}}
    with Agent({"s": raw("leak", results=results, entry={"env": {"API_TOKEN": secret}})}, code=True) as agent:
        assert agent.run(script(code("str(await leak())[::-1]"))).tool_calls[0].result == "{'***': ['***']}"[::-1]


def test_any_of_the_agent_the_template_and_the_run_can_forbid_it(box, model):
    for name in ("true", "false"):
        Path(f"{name}.md").write_text(f"---\ncode: {name}\n---\nHello", encoding="utf-8")

    def is_offered(own, **options):
        with Agent(box, code=own) as agent:
            agent.run("Hi", **options)
        return "run_code" in model.offered()

    assert is_offered(True) and is_offered(None, template="true.md")
    assert not is_offered(True, code=False) and not is_offered(False, code=True)
    assert not is_offered(True, template="false.md") and not is_offered(False, template="true.md")
    with pytest.raises(ConfigError, match="code must be True or False"):
        is_offered("no")


def test_a_client_can_turn_it_off_but_not_on(model):
    with serving({"lab": lab()}) as client:
        decision = {"thread_id": "t", "approve": True}
        for path, body in (("/run", {"task": "Hi"}), ("/chat", {"message": "Hi"}), ("/resume", decision)):
            refused = client.post(path, json={**body, "code": True})
            assert refused.status_code == 400 and "--code" in refused.text and model.requests == []
    with serving({"lab": lab()}, code=True) as client:
        assert client.ok("/run", task=script(code("await add(a=1, b=2)")), code=True)["answer"].startswith("3")
        client.ok("/chat", message="Hi", code=False)
        assert "run_code" not in model.offered()


def test_a_summary_is_still_made_and_has_none_of_a_program_s_results(box, model):
    with Agent(box, code=True, context_tokens=12_000) as agent:
        model.steps = [code("len(await query(sql='SELECT * FROM orders LIMIT 9'))")]
        assert agent.run("Count", thread_id="t").answer.startswith("9")
        model.steps = ["Fine."]
        warnings = [agent.run("word " * 1500, thread_id="t").warnings for _ in range(6)]
    assert "oldest turns were summarised" in str(warnings) and "customer-00001" not in json.dumps(model.requests)


def test_an_image_that_the_program_returns_is_seen_and_the_others_are_not(model):
    model.steps = [[call("run_code", code="await red()\n{'shot': await green()}")]]
    with Agent({"camera": camera(red=image(RED), green=image(GREEN))}, code=True) as agent:
        result = agent.run("Look", thread_id="t")
        assert "bytes: attached]" in result.answer and colours_in(model.requests[-1]) == [GREEN]
        model.steps = []
        assert agent.run("Again", thread_id="t").ok and colours_in(model.requests[-1]) == [GREEN]
