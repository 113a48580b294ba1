"""`ok` is evidence that the task was done: a failed write, or a check that refuses, ends a run otherwise."""

from pathlib import Path

import pytest
from langchain_core.tools import ToolException, tool
from langgraph.graph import START, MessagesState, StateGraph
from support.command import tooldeck
from support.model import call, script, text_of
from support.programs import write_program
from support.servers import lab, lines, raw, write_config

from tooldeck import Agent, ConfigError, RunError
from tooldeck.toolbox.names import alias

VOUCHER = call("create_voucher", order="7", amount=5)
CLAIM = "The voucher has been made."


def shop(*failing):
    tools = ("create_voucher", "create_credit", "send_note", "get_order", "delete_order")
    return {"shop": raw(*tools, errors=list(failing))}


def template(matter):
    Path("prompts").mkdir()
    Path("prompts/job.md").write_text(f"---\n{matter}\n---\nMake a voucher for order {{order}}.", encoding="utf-8")
    return {"template": "job", "variables": {"order": "7"}}


@pytest.mark.parametrize(
    ("later", "code"),
    [
        ([], "write_failed"),
        ([[call("get_order", order="7", amount=5)]], "write_failed"),
        ([[call("send_note", text="It failed.", order="7")]], "write_failed"),
        ([[call("create_credit", order="7", amount=5)]], None),
    ],
)
def test_a_failed_write_is_not_ok_unless_the_work_was_done_another_way(model, later, code):
    with Agent(shop("create_voucher")) as agent:
        result = agent.run(script([VOUCHER], *later, CLAIM))
    assert (result.error_code, result.answer) == (code, CLAIM)


def test_a_corrected_call_makes_up_for_one_failure_only(agent, log):
    wrong, right = [call("erase", text=text) for text in "ab"], call("erase", log=log, text="a")
    assert agent.run(script(wrong[:1], [right]), approve=True).ok
    assert agent.run(script(wrong, [right]), approve=True).error_code == "write_failed"


def test_the_next_order_does_not_make_up_for_a_failed_one(model):
    @tool
    def create_voucher(order: str, amount: int) -> str:
        """Make a voucher."""
        if order == "7":
            raise ToolException("The order is locked.")
        return "Made."

    with Agent({}, tools=[create_voucher]) as agent:
        result = agent.run(script([VOUCHER], [call("create_voucher", order="8", amount=5)], CLAIM))
    assert result.error_code == "write_failed"


def test_a_failed_read_and_a_denial_are_no_failures(model):
    with Agent(shop("get_order")) as agent:
        assert agent.run(script([call("get_order")], [call("delete_order"), VOUCHER], "No."), approve=False).ok


@pytest.mark.parametrize("form", ["node", "graph"])
def test_a_failed_write_does_not_flow_on_through_a_graph(model, form):
    with Agent(shop("create_voucher")) as agent:
        builder = StateGraph(MessagesState).add_node(
            "work",
            agent.as_node(lambda state: state["messages"][-1].text, output="messages")
            if form == "node"
            else agent.graph,
        )
        with pytest.raises(RunError, match='"create_voucher" failed') as raised:
            builder.add_edge(START, "work").compile().invoke({"messages": [("user", script([VOUCHER], CLAIM))]})
    assert raised.value.result.answer == CLAIM


def test_the_command_line_fails_and_keeps_the_answer_out_of_a_pipe(model):
    write_config(**shop("create_voucher"))
    done = tooldeck("run", script([VOUCHER], CLAIM))
    assert (
        (done.returncode, done.stdout) == (1, "") and CLAIM in done.stderr and '"create_voucher" failed' in done.stderr
    )


def test_a_check_sends_the_model_back_and_no_write_is_repeated(agent, model, log):
    first, second = call("record", log=log, text="a"), call("record", log=log, text="b")
    model.steps = [[first], "Done.", [first], [second], "Both done."]
    result = agent.run("Record a and b.", check=lambda _: None if "b" in lines(log) else "b is missing.")
    assert (result.answer, lines(log)) == ("Both done.", ["a", "b"])
    assert "b is missing." in text_of(model.requests[2]["messages"][-1]["content"])


def test_three_refusals_end_the_run(agent, model):
    model.steps, seen = ["Done."] * 3, []
    result = agent.run("Work.", check=lambda result: seen.append(result.answer) or "Not yet.")
    assert (result.error_code, result.answer, seen) == ("check_failed", "Done.", ["Done."] * 3)


def test_refusals_count_against_the_runs_limits(agent, model):
    model.steps = ["Done."]
    assert agent.run("Work.", check=lambda _: "Not yet.", max_steps=2).error_code == "max_steps"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_check_may_call_tools(agent, box, model, is_async):
    add = next(tool for tool in box.tools() if tool.name == "lab__add")

    def check(result):
        return None if result.answer == add.invoke({"a": 1, "b": 2}) else "Wrong."

    async def acheck(result):
        return None if result.answer == await add.ainvoke({"a": 1, "b": 2}) else "Wrong."

    assert agent.run(script("3"), check=acheck if is_async else check).ok


def test_a_check_that_raises_is_not_passed(agent):
    assert not agent.run("Work.", check=lambda result: 1 / 0).ok


def test_a_check_holds_over_a_pause_or_the_resume_is_refused(model, log):
    with Agent({"lab": lab()}) as agent, Agent({"lab": lab()}) as elsewhere:
        agent.run(script([call("erase", log=log)], "Done."), thread_id="t", check=lambda _: "Never.")
        with pytest.raises(ConfigError, match="give check= again"):
            elsewhere.resume("t", True)
        assert not lines(log) and agent.resume("t", True).error_code == "check_failed"


@pytest.mark.parametrize(("steps", "code"), [([CLAIM], "check_failed"), ([[VOUCHER], CLAIM], None)])
def test_must_call_holds_in_a_run_and_in_a_batch(model, steps, code):
    model.steps, options = steps, template("must_call: create_voucher")
    with Agent(shop()) as agent:
        assert agent.run(**options).error_code == code
        assert [result.error_code for result in agent.batch("job", [{"order": "7"}])] == [code]


@pytest.mark.parametrize(
    ("server", "pattern"),
    [("write", "write*"), ("write", "*__write*"), ("文件", alias("文件", "write_file")), ("文件", "文件__write_*")],
)
def test_must_call_is_met_by_the_tool_that_it_names_and_no_other_of_its_server(model, server, pattern):
    options = template(f"must_call: '{pattern}'")
    with Agent({server: raw("write_file", "list_files")}) as agent:
        model.steps = [[call("list_files")], CLAIM]
        assert agent.run(**options).error_code == "check_failed"
        model.steps = [[call("write_file")], CLAIM]
        assert agent.run(**options).ok


def test_must_call_holds_on_the_command_line(model):
    write_config(**shop())
    template("must_call: create_voucher")
    command = ("run", "--template", "job", "--var", "order=7")
    model.steps = [[call("get_order")], CLAIM]
    done = tooldeck(*command)
    assert (done.returncode, done.stdout) == (1, "")
    assert "needs a successful call of create_voucher" in done.stderr
    model.steps = [[VOUCHER], CLAIM]
    done = tooldeck(*command)
    assert (done.returncode, done.stdout) == (0, f"{CLAIM}\n")


def test_a_misspelt_must_call_is_refused_before_the_model_is_asked(model):
    with Agent(shop()) as agent:
        result = agent.run(**template("must_call: create_vuocher"))
    assert "create_voucher" in result.error and not model.requests


def test_a_program_that_fails_its_check_hands_over(model):
    write_program(
        "await get_order(order='7')\n'Done.'", text="Make a voucher for order 7.", matter="must_call: create_voucher"
    )
    model.steps = [[VOUCHER], CLAIM]
    with Agent(shop()) as agent:
        result = agent.run(template="job")
    assert (result.ok, result.ran_by, result.tool_calls[-1].tool) == (True, "both", "create_voucher")


def test_a_runs_own_check_is_not_lost_to_an_agent_that_has_another(model, log):
    with Agent({"lab": lab()}, check=lambda _: None) as agent, Agent({"lab": lab()}, check=lambda _: None) as elsewhere:
        agent.run(script([call("erase", log=log)], "Done."), thread_id="t", check=lambda _: "Never.")
        with pytest.raises(ConfigError, match="give check= again"):
            elsewhere.resume("t", True)


def test_a_tool_that_returns_directly_is_checked_too(model):
    @tool(return_direct=True)
    def get_total() -> str:
        """Get the total."""
        return "0"

    with Agent({}, tools=[get_total]) as agent:
        result = agent.run(script([call("get_total")]), check=lambda _: "It cannot be 0.")
    assert (result.error_code, result.answer) == ("check_failed", "0")
