"""A template's program does its task, from every front end, until it asks or hands over."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pytest
from langchain.agents.middleware import wrap_model_call
from langgraph.graph import START, StateGraph
from mcp.server.fastmcp import FastMCP
from support.batches import records, workers, write_rows
from support.command import tooldeck
from support.model import KEY, call, error, script
from support.programs import ledger, with_ledger, write_program
from support.servers import lab, shop, wait_until, write_config
from support.web import serving

from tooldeck import Agent, ConfigError, extras, loop
from tooldeck.programs.functions import Function
from tooldeck.programs.program import Header, Program
from tooldeck.prompts.template import MAX_BYTES, Template

SHIPS = """
left = (await stock(item=row["name"]))["left"]
await ship(ledger=LEDGER, text=row["name"])
{"left": left}
"""
LEFT = "output: {type: object, properties: {left: {type: integer}}, required: [left]}"
ANN = {"name": "Ann"}


def said(model):
    return [(message["role"], message["content"]) for message in model.requests[-1]["messages"][1:]]


def test_it_needs_no_model_and_its_value_is_the_answer(box):
    write_program(SHIPS, matter=LEFT)
    with Agent(box, program=True) as agent:
        result = agent.run(template="prompts/job.md", variables=ANN)
        rows = agent.batch("prompts/job.md", [{"name": "x" * n} for n in range(1, 21)])
        with pytest.raises(ConfigError, match="model"):
            agent.run("Anything else")
    assert (result.status, result.output, result.ran_by, result.usage.model_calls) == ("ok", {"left": 3}, "program", 0)
    assert [(made.server, made.tool) for made in result.tool_calls] == [("shop", "stock"), ("shop", "ship")]
    assert [row.output["left"] for row in rows] == list(range(1, 21)) and len(ledger()) == 21


def test_a_row_has_its_variables_as_given_and_their_defaults(agent):
    path = write_program("[row, len(today)]", "{name} {ids} {tone}", "variables: {tone: '007'}")
    result = agent.run(template=path, variables={"name": "Ann", "ids": [1, 10**30], "unused": object()})
    assert json.loads(result.answer) == [{"name": "Ann", "ids": [1, 10**30], "tone": "007"}, 10]


def test_a_field_of_a_value_keeps_its_type_and_a_dataclass_is_data(agent):
    @dataclass
    class Ticket:
        id: int
        tags: list

    path = write_program("row", "{ticket} {ticket.id} {ticket.tags}")
    result = agent.run(template=path, variables={"ticket": Ticket(7, ["new"])})
    assert json.loads(result.answer) == {"ticket": {"id": 7, "tags": ["new"]}, "ticket.id": 7, "ticket.tags": ["new"]}


def test_an_own_tool_s_empty_list_and_picture_reach_the_program(box, model):
    def search() -> list:
        """Finds nothing."""
        return []

    def draw() -> list:
        """A picture."""
        return [{"type": "image", "base64": "QUJD", "mime_type": "image/png"}]

    with Agent(box, tools=[search, draw]) as agent:
        result = agent.run(template=write_program("[await search(), await draw()]"), variables=ANN)
    assert json.loads(result.answer) == [[], "QUJD"]


def test_with_no_value_the_answer_says_which_calls_were_made(agent):
    path = write_program("done = await add(a=1, b=2)")
    events = list(agent.stream(template=path, variables=ANN))
    assert events[-1].result.answer == 'The program called lab__add.\n- lab__add {"a": 1, "b": 2}'
    assert [event.type for event in events] == ["tool_call", "tool_result", "token", "result"]


@pytest.mark.parametrize("options", [{"program": False}, {"task": "And be quick."}, {"files": [("a.txt", b"Hi")]}])
def test_the_agent_runs_if_it_is_turned_off_or_more_is_given(agent, options):
    result = agent.run(template=write_program(SHIPS), variables=ANN, **options)
    assert (result.ran_by, result.usage.model_calls, ledger()) == ("agent", 1, [])


def test_the_user_s_own_tools_are_functions_too(box, model):
    def double(number: int) -> dict:
        """Twice."""
        return {"is": number * 2}

    with Agent(box, tools=[double]) as agent:
        assert agent.run(template=write_program("(await double(number='4'))['is']"), variables=ANN).answer == "8"


def test_ask_is_one_model_call_with_no_tools_through_the_user_s_middleware(box, model):
    seen = []

    @wrap_model_call
    def watch(request, handler):
        seen.append(request.messages[-1].text)
        return handler(request)

    structured = script([call("final_answer", value=7)])
    source = f"[await ask('Greet ' + row['name']), await ask({structured!r}, {{'type': 'integer'}})]"
    with Agent(box, middleware=[watch], max_steps=2) as agent:
        events = list(agent.stream(template=write_program(source), variables=ANN))
    result = events[-1].result
    assert (result.answer, result.usage.model_calls, result.ran_by) == ('["Greet Ann", 7]', 2, "program")
    assert (model.offered(0), model.offered(1)) == ([], ["cannot_answer", "final_answer"])
    assert [event.text for event in events[:-1]] == [result.answer] and seen[0] == "Greet Ann"


def test_asks_count_as_steps_even_when_gathered(agent, model):
    path = write_program("import asyncio\nawait asyncio.gather(*[ask(str(n)) for n in range(5)])")
    assert json.loads(agent.run(template=path, variables=ANN, max_steps=5).answer) == list("01234")
    model.requests.clear()
    result = agent.run(template=path, variables=ANN, max_steps=3)
    assert (result.error_code, result.ran_by) == ("max_steps", "program") and len(model.requests) <= 3


def test_a_model_that_declines_raises_and_one_that_fails_ends_the_run(agent, model):
    declines = script([call("cannot_answer", reason="unknown")])
    path = write_program(f"try:\n    await ask({declines!r}, {{}})\nexcept RuntimeError as e:\n    why = str(e)\nwhy")
    assert agent.run(template=path, variables=ANN).answer == "The model gave no answer: unknown"
    model.replies = [error(400, "out of credit")]
    assert agent.run(template=path, variables=ANN).error_code == "model_failed"


@pytest.mark.parametrize(
    ("ending", "why"),
    [("hand_over('two are called Ann')", "two are called Ann"), ("{}['x']", "Line 2: KeyError"), ("'three'", "schema")],
)
def test_the_agent_takes_over_knowing_the_calls_and_repeats_none(agent, model, ending, why):
    path = write_program(f"await ship(ledger=LEDGER, text='a')\n{ending}", matter=LEFT)
    same, other = (call("ship", ledger=str(Path("ledger").absolute()), text=text) for text in "ab")
    model.steps = [[same, other], [call("final_answer", left=1)]]
    result = agent.run(template=path, variables=ANN)
    assert (result.output, result.ran_by, ledger()) == ({"left": 1}, "both", ["a", "b"])
    assert why in result.warnings[0] and "had made this same call" in result.tool_calls[1].result
    assert said(model)[:3] == [("user", "Handle Ann."), ("assistant", ""), ("tool", "done a")]
    assert why in next(text for _, text in said(model) if "handed it over" in str(text))


def test_after_a_hand_over_the_model_gets_long_results_cut_and_the_caller_whole(agent, model):
    path = write_program("await query(sql='SELECT * FROM orders')\nfor n in range(30):\n    await add(a=n, b=0)\n1 / 0")
    result = agent.run(template=path, variables=ANN, max_steps=1)
    results = [text for role, text in said(model) if role == "tool"]
    assert result.ok and "[Cut:" in results[0] and results[1:] == [str(n) for n in range(30)]
    assert "customer-01227" in result.tool_calls[0].result and "read_result" in model.offered()


def test_a_provider_gets_a_program_s_calls_as_it_would_another_model_s(box, model, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.setenv("GEMINI_BASE_URL", model.url)
    with Agent(box, model="gemini:any") as agent:
        assert agent.run(template=write_program("await add(a=1, b=2)\nhand_over('odd')"), variables=ANN).ok
    made = model.requests[0]["messages"][2]["tool_calls"][0]
    assert "skip_thought_signature_validator" in str(made) and len(made["id"]) == 9  # Mistral takes no other length


def test_a_hand_over_with_no_model_says_both_things(box):
    with Agent(box, program=True) as agent:
        result = agent.run(template=write_program("await add(a=1, b=2)\nhand_over('odd')"), variables=ANN)
    assert (result.error_code, result.ran_by, len(result.tool_calls)) == ("bad_setup", "both", 1)
    assert result.warnings == ["The program job.py handed over to the agent: odd"]


def test_a_later_turn_sees_the_answer_and_not_the_calls(agent, model):
    agent.run(template=write_program(SHIPS), variables=ANN, thread_id="t")
    assert agent.run("Thanks", thread_id="t").ran_by == "agent"
    assert said(model) == [("user", "Handle Ann."), ("assistant", '{"left": 3}'), ("user", "Thanks")]


def test_a_header_holds_a_program_to_its_writes_and_sets_a_stale_one_aside(agent):
    result = agent.run(template=write_program(f"# /// tooldeck\n# writes = []\n# ///\n{SHIPS}"), variables=ANN)
    assert (result.ran_by, [made.tool for made in result.tool_calls], ledger()) == ("both", ["stock"], [])
    result = agent.run(
        template=write_program(f'# /// tooldeck\n# tools.shop__ship = "0"\n# ///\n{SHIPS}'), variables=ANN
    )
    assert (result.ran_by, result.tool_calls) == ("agent", [])
    assert 'set aside, since the schema of "shop__ship" has changed' in result.warnings[0]


def test_a_header_made_from_the_real_tools_holds_until_the_template_changes(agent):
    tools = loop.run(agent.view().inventory()).tools
    header = Header.of(
        Template.read(write_program(SHIPS)), [Function.of(tools[f"shop__{n}"]) for n in ("stock", "ship")]
    )
    source = str(header) + SHIPS
    assert agent.run(template=write_program(source), variables=ANN).ran_by == "program"
    result = agent.run(template=write_program(source, "Cancel {name}."), variables=ANN)
    assert (result.ran_by, ledger()) == ("agent", ["Ann"]) and "its template has changed" in result.warnings[0]


def test_without_the_extra_the_agent_runs_and_says_how_to_get_it(agent, monkeypatch):
    monkeypatch.setitem(extras._PROOF, "code", "not_installed")
    result = agent.run(template=write_program(SHIPS), variables=ANN)
    assert result.ran_by == "agent" and 'needs the "code" extra. Run: ' in result.warnings[0]
    with pytest.raises(ConfigError, match='needs the "code" extra'):
        agent.run("Hi", code=True)


def test_a_template_s_scope_binds_its_program(agent):
    result = agent.run(template=write_program(SHIPS, matter="read_only: true"), variables=ANN)
    assert result.ran_by == "both" and "no tool in scope" in result.warnings[0] and ledger() == []


def test_calls_get_the_run_s_credentials():
    path = write_program("await environment(name='TEAM')")
    with Agent({"lab": lab(env={"TEAM": "${user.TEAM}"}, session="user")}, program=True) as agent:
        for team in ("red", "blue"):
            assert agent.run(template=path, variables=ANN, user=team, credentials={"TEAM": team}).answer == team


@pytest.mark.parametrize(
    "source", ["while True:\n    pass", "import time\ntime.sleep(500)", "await sleep(seconds=500)"]
)
def test_the_run_s_time_limit_ends_it_and_closing_leaves_no_worker(box, monkeypatch, source):
    def running():
        return {
            child for child in psutil.Process().children() if "monty" in child.name() and child.status() != "zombie"
        }

    monkeypatch.setenv("TOOLDECK_PROGRAM_SECONDS", "500")
    before = running()
    with Agent(box, program=True) as agent:
        assert agent.run(template=write_program("row"), variables=ANN).ok and running() - before
        assert agent.run(template=write_program(source), variables=ANN, timeout=1).error_code == "timeout"
        assert agent.run(template=write_program("row"), variables=ANN).ok
    wait_until(lambda: not running() - before)


def test_a_node_uses_it(agent, model):
    node = agent.as_node(template=write_program(SHIPS, matter=LEFT), result="result")
    state = StateGraph(dict).add_node("ship", node).add_edge(START, "ship").compile().invoke(ANN)
    assert (state["answer"], state["result"]["ran_by"], model.requests) == ({"left": 3}, "program", [])


def test_http_uses_it_unless_either_side_says_no(model):
    write_program(SHIPS)
    config = write_config(shop=shop())
    with serving(config) as client:
        assert client.ok("/run", template="job", variables=ANN)["ran_by"] == "program"
        assert client.ok("/run", template="job", variables=ANN, program=False)["ran_by"] == "agent"
    with serving(config, program=False) as client:
        assert client.ok("/run", template="job", variables=ANN, program=True)["ran_by"] == "agent"


def test_the_commands_use_it_with_no_key():
    write_program(SHIPS, matter=LEFT)
    write_config(shop=shop())
    write_rows([{"Name": " Bo "}, {"Name": "Cyril"}])
    assert json.loads(tooldeck("run", "-t", "job", "--var", "name=Ann").stdout) == {"left": 3}
    assert tooldeck("batch", "job", "rows.csv", "-o", "out.jsonl").returncode == 0
    assert sorted((row["ran_by"], row["output"]["left"]) for row in records()) == [("program", 2), ("program", 5)]
    refused = tooldeck("run", "-t", "job", "--var", "name=Ann", "--no-program")
    assert refused.returncode == 2 and sorted(ledger()) == ["Ann", "Bo", "Cyril"]


def test_a_worker_gets_the_program_with_the_row(postgres):
    path = write_program(SHIPS, matter=LEFT).parent.rename("elsewhere") / "job.md"
    write_config(shop=shop())
    write_rows([ANN])
    with workers(1, "--program"):
        assert tooldeck("batch", path, "rows.csv", "-o", "out.jsonl", "--queue").returncode == 0
    assert [(row["ran_by"], row["output"]) for row in records()] == [("program", {"left": 3})]


def test_a_row_that_failed_after_its_program_wrote_goes_on_from_there(model):
    write_program("await ship(ledger=LEDGER, text='once')\nhand_over('odd')")
    write_config(shop=shop())
    write_rows([ANN])
    model.replies = [error(400, "out of credit")]
    assert [tooldeck("batch", "job", "rows.csv", "-o", "out.jsonl").returncode for _ in range(2)] == [1, 0]
    assert (records()[-1]["ran_by"], ledger()) == ("both", ["once"])


@pytest.mark.parametrize(
    "source",
    [
        "# To do",
        '"""A helper for this template."""',
        "def main():\n    return 0\nmain()",
        "for row in [1, 2]:\n    print(row)\n[row for row in 'ab']",
        "open('notes.txt').read()",
        "def rows():\n    yield 1\nlist(rows())",
        "import os.path\ndef tidy(rows):\n    return [os.path.basename(row) for row in rows]\nLIMIT = 5",
        "def main():\n    print('Hello')\nif __name__ == '__main__':\n    main()",
        "from tooldeck import Agent\nprint(Agent().run(template='job').answer)",
        "async def main():\n    await ship(ledger=LEDGER, text=row['name'])",
    ],
)
def test_a_file_that_is_no_program_does_not_stand_for_the_task(agent, model, source):
    result = agent.run(template=write_program(source), variables=ANN)
    assert (result.ran_by, said(model)) == ("agent", [("user", "Handle Ann.")])
    assert "job.py was set aside" in result.warnings[0]


@pytest.mark.parametrize("source", ["row = row['name']\nrow", "def name(row):\n    return row['name']\nname(row)"])
def test_a_program_may_use_only_its_row_and_bind_that_name_too(agent, source):
    result = agent.run(template=write_program(source), variables=ANN)
    assert (result.ran_by, result.answer) == ("program", "Ann")


def test_a_program_may_find_that_a_row_needs_nothing(agent):
    result = agent.run(template=write_program("if row['name'] == 'Bob':\n    await add(a=1, b=2)"), variables=ANN)
    assert (result.ran_by, result.answer) == ("program", "The program made no calls.")


def test_a_file_that_cannot_be_read_leaves_the_template_usable(agent, caplog):
    result = agent.run(template=write_program("#" * (MAX_BYTES + 1)), variables=ANN)
    assert (result.status, result.ran_by) == ("ok", "agent") and "job.py is over the limit" in caplog.text


def test_the_model_s_code_cannot_repeat_a_write_after_a_hand_over(agent, model):
    ships = "await ship(ledger=LEDGER, text='{}')\n".format
    model.steps = [[call("run_code", code=with_ledger(ships("b") + ships("b") + ships("a")))], "Done."]
    result = agent.run(template=write_program(ships("a") + "hand_over('unsure')"), variables=ANN, code=True)
    assert (result.answer, ledger()) == ("Done.", ["a", "b", "b"])
    assert "the program had made this same call" in said(model)[-1][1]


def test_a_later_turn_is_told_the_calls_of_a_program_that_did_not_finish(agent, model):
    path = write_program("await ship(ledger=LEDGER, text='a')\nawait refund(ledger=LEDGER, text='b')")
    assert agent.run(template=path, variables=ANN, thread_id="left").status == "paused"
    agent.run("Do it another way.", thread_id="left")
    assert [role for role, _ in said(model)] == ["user", "assistant", "user"]
    assert "did not finish. The program called shop__ship, shop__refund (failed or not run)." in said(model)[1][1]


def test_ask_is_told_the_program_s_day_after_a_pause(agent, model):
    path = write_program("await refund(ledger=LEDGER, text='a')\nawait ask('Which day is it?')\ntoday")
    program = replace(Program.of(Template.read(path), ANN), now="2020-02-29T23:59:59+08:00")
    agent.run(template=path, variables=ANN, program=program, thread_id="overnight")
    assert agent.resume("overnight", approve=True).answer == "2020-02-29"
    assert "Today is Saturday, 2020-02-29." in model.requests[-1]["messages"][0]["content"]


def test_every_tool_has_a_name_whatever_providers_allow(model):
    def server(*names):
        made = FastMCP("names")
        for name in names:
            made.add_tool(lambda 名字="": 名字, name=name)
        return made

    def called(*names):
        path = write_program("\n".join(f"await {name}(名字='a')" for name in names))
        result = agent.run(template=path, variables=ANN)
        return [f"{made.server} {made.tool}" for made in result.tool_calls], " ".join(result.warnings)

    long = "x" * 70
    with Agent({"crm": server("查询", "a.b", "m²", long, "get-it", "get_it"), "客户": server("查询")}) as agent:
        made, warnings = called("crm__查询", "客户__查询", "crm__a_b", "m2", f"crm__{long}")
        assert (warnings, made) == ("", ["crm 查询", "客户 查询", "crm a.b", "crm m²", f"crm {long}"])
        assert "Use crm__查询 or 客户__查询." in called("查询")[1]
        suggested = re.findall(r"(\w+) \(for", called("crm__get_it")[1])
        assert sorted(called(*suggested)[0]) == ["crm get-it", "crm get_it"]


def test_a_denied_call_is_told_as_a_denial_and_not_as_an_exception(agent):
    source = "await erase(log=LEDGER, text='a')"
    paused = agent.run(template=write_program(source), variables=ANN)
    (warning,) = agent.resume(paused.thread_id, False, reason="Not today.").warnings
    said = 'It stopped at its call of "erase". The user denied this call, so it was not run.'
    assert warning == f"The program job.py handed over to the agent: {said} Their reason: Not today."
    coded = agent.run(script([call("run_code", code=with_ledger(source))]), code=True, approve=False)
    assert coded.answer.startswith(said) and ledger() == []


def test_a_system_prompt_that_its_header_does_not_name_sets_it_aside(agent):
    path, rehearse = write_program(SHIPS), "This is a rehearsal. Change nothing."
    result = agent.run(template=path, variables=ANN, prompt=rehearse)
    assert (result.ran_by, ledger()) == ("agent", [])
    line = re.search(r'prompt = "\w+"', result.warnings[0])[0]
    write_program(f"# /// tooldeck\n# format = 1\n# {line}\n# ///\n{SHIPS}")
    assert agent.run(template=path, variables=ANN, prompt=rehearse).ran_by == "program"
