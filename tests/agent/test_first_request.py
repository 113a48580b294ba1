import json
from pathlib import Path
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph
from support.batches import records, workers, write_rows
from support.command import tooldeck
from support.model import call, script
from support.needs import need_extra
from support.servers import raw, write_config

from tooldeck import Agent, Toolbox
from tooldeck.text import count_tokens

ARGUMENTS = {
    "account": {"type": "integer", "description": "The number on the first page of the book."},
    "unit": {"type": "string", "enum": ["cents", "euros"], "description": "What amounts are counted in."},
    "tags": {"type": "array", "items": {"type": "string", "description": "A label."}},
}
TOPICS = ["forecast", "email", "image", "calendar", "invoice", "music", "train", "recipe"]
TEMPLATE = "Edit the ledger about {topic}."
ROWS = [{"topic": topic} for topic in [*TOPICS[:7], "请查询北京明天的天气预报，并且告诉我出门要不要带一把雨伞"]]
LISTED, NAMED = "books__entry20", "books__entry150"


def tool(name, description, required=("account",), **more):
    schema = {"type": "object", "properties": ARGUMENTS, "required": list(required)}
    return {"name": name, "description": description, "inputSchema": schema, **more}


def servers(required=("account",), **more):
    """Equal matches rank in their order, so the first five are the best."""
    entries = [tool(f"entry{number}", "Edit a ledger.", required, **more) for number in range(200)]
    return {"books": raw(*entries), "other": raw(*(tool(f"do_{topic}", f"Handle a {topic}.") for topic in TOPICS))}


@pytest.fixture
def box():
    with Toolbox(servers()) as box:
        yield box


def declared(request):
    return {spec["function"]["name"]: spec["function"] for spec in request["tools"]}


def is_declared(request, name):
    return "first page" in json.dumps(declared(request).get(name))


def prompt_of(request):
    return request["messages"][0]["content"]


def prefixes(requests):
    return {json.dumps([request["messages"][0], request["tools"]]) for request in requests}


def test_the_best_are_declared_the_next_listed_and_more_named(box, model):
    with Agent(box) as agent:
        assert agent.run("ledger").ok
    (request,) = model.requests
    assert model.offered() == ["find_tools", "call_tool", *(f"books__entry{number}" for number in range(5))]
    assert (
        'entry20(account: integer "The number on the first page of the book.", unit?: "cents"|"euros" '
        '"What amounts are counted in.", tags?: [string "A label."]) "Edit a ledger."'
    ) in prompt_of(request).splitlines()
    named = prompt_of(request).split()
    assert "entry150" in named and "entry20" not in named
    assert "do_music" in named  # it shares no word with the task
    assert count_tokens(json.dumps(request)) < 5400


@pytest.mark.parametrize("context", [32_000, 128_000])
def test_every_declared_tool_has_its_description(box, model, context):
    with Agent(box, context_tokens=context) as agent:
        assert agent.run("ledger").ok
    ledgers = [spec for name, spec in declared(model.requests[0]).items() if name.startswith("books__")]
    assert {spec["description"] for spec in ledgers} == {"Edit a ledger."}


def test_a_small_model_is_given_declarations_and_names_but_no_list(box, model):
    with Agent(box, context_tokens=32_000) as agent:
        assert agent.run("ledger").ok
    (request,) = model.requests
    assert all(is_declared(request, name) for name in model.offered()[1:]) and LISTED in model.offered()
    assert "call_tool" not in json.dumps(request) and "entry150" in prompt_of(request).split()


def test_a_listed_tool_runs_at_once_and_leaves_the_prefix_alone(box, model):
    model.steps = [[call(LISTED, account="7", unit="cents")]]
    with Agent(box) as agent:
        (made,) = agent.run("ledger").tool_calls
    assert json.loads(made.result) == {"name": "entry20", "arguments": {"account": 7, "unit": "cents"}}
    assert len(model.requests) == 2 and len(prefixes(model.requests)) == 1


def test_a_servers_notes_are_given_once_its_listed_tool_is_used(model):
    books = raw(*(tool(f"entry{number}", "Edit a ledger.") for number in range(10)))
    config = {"books": books, "bank": raw(tool("book", "Edit a ledger."), instructions="Amounts are in cents.")}
    config["other"] = raw(*(tool(f"do{number}", "Handle it.") for number in range(200)))
    model.steps = [[call("bank__book", account=1)]]
    with Agent(config) as agent:
        assert agent.run("ledger").ok
    assert not any(is_declared(request, "bank__book") for request in model.requests)
    assert ["in cents." in request["messages"][0]["content"] for request in model.requests] == [False, True]


@pytest.mark.parametrize("context", [32_000, 128_000])
def test_the_tools_that_a_servers_notes_name_are_declared(model, context):
    config = servers()
    entries = [tool(f"entry{number}", "Edit a ledger.") for number in range(200)]
    config["books"] = raw(*entries, tool("log_in", "Start."), instructions="Always call log_in first.")
    with Agent(config, context_tokens=context) as agent:
        assert agent.run("ledger").ok
    assert is_declared(model.requests[0], "books__log_in") and "call log_in first" in prompt_of(model.requests[0])


def test_a_named_read_runs_when_called_and_is_found_by_its_name(model):
    model.steps = [[call(NAMED, account=1)], [call("find_tools", query="entry160")]]
    with Agent(servers(annotations={"readOnlyHint": True})) as agent:
        assert not any(made.is_error for made in agent.run("ledger").tool_calls)
    assert is_declared(model.requests[1], NAMED) and is_declared(model.requests[2], "books__entry160")


@pytest.mark.parametrize("name", [LISTED, NAMED, "entry150"])
@pytest.mark.parametrize("guess", [{}, {"account": "mine"}, {"account": 1, "unit": "yen"}, {"account": 1, "tag": "a"}])
def test_a_wrong_guess_gets_the_definition_and_does_not_run(box, model, name, guess):
    model.steps = [[call(name, **guess)], [call(name, account=1)]]
    with Agent(box) as agent:
        wrong, right = agent.run("ledger").tool_calls
    assert wrong.is_error and wrong.result.startswith("Not run") and "first page of the book" in wrong.result
    assert json.loads(right.result)["arguments"] == {"account": 1}
    assert is_declared(model.requests[1], f"books__{right.tool}")


def test_a_tool_shown_in_full_is_judged_by_its_server(box, model):
    model.steps = [[call("books__entry0", tag="a")]]
    with Agent(box) as agent:
        assert not agent.run("ledger").tool_calls[0].is_error


@pytest.mark.parametrize("hints", [{}, {"destructiveHint": False}, {"destructiveHint": True}])
def test_what_may_write_is_never_run_or_put_to_anyone_unseen(model, hints):
    asked = []
    model.steps = [[call(NAMED, account=1)], [call(NAMED, account=2)]]
    config = servers(annotations=hints)
    config["books"]["approval"] = "ask"
    with Agent(config) as agent:
        unseen, seen = agent.run("ledger", approve=lambda call: asked.append(call.arguments) or True).tool_calls
    assert (unseen.is_error, seen.is_error, asked) == (True, False, [{"account": 2}])


@pytest.mark.parametrize(("hints", "runs"), [({}, False), ({"readOnlyHint": True}, True)])
def test_a_blind_call_with_no_arguments_runs_only_a_read(model, hints, runs):
    model.steps = [[call(NAMED)]]
    with Agent(servers(required=(), annotations=hints)) as agent:
        assert agent.run("ledger").tool_calls[0].is_error is not runs


def test_a_definition_is_given_once_even_with_no_room_to_keep_it(model):
    both = [call(NAMED, account=1), call(LISTED, account=1)]
    model.steps = [both, both]
    with Agent(servers(annotations={"destructiveHint": False}), tool_tokens=1) as agent:
        assert [made.is_error for made in agent.run("ledger").tool_calls] == [True, True, False, False]


def test_code_calls_any_tool_with_no_definition_first(model):
    need_extra("code")
    model.steps = [[call("run_code", code=f"await {NAMED}(account=3)")]]
    with Agent(servers(annotations={"destructiveHint": False})) as agent:
        result = agent.run("ledger", code=True)
    assert [(made.arguments, made.is_error) for made in result.tool_calls if made.server == "books"] == [
        ({"account": 3}, False)
    ]


def test_nothing_outside_the_scope_is_named_or_defined(model):
    model.steps = [[call("other__do_music")], [call("books__entry99")]]
    with Agent(servers(), tool_tokens=2000) as agent:
        result = agent.run("ledger music", only=["books__entry1*"])
    assert all("outside the scope" in made.result for made in result.tool_calls)
    first = json.dumps(model.requests[0])
    assert "entry150" in first and not any(word in first for word in ("do_music", "entry99", "other:", "entry20"))


def test_the_users_own_tools_count_towards_a_providers_limit(model):
    def own(number):
        def work() -> str:
            """Do nothing."""
            return ""

        work.__name__ = f"own{number}"
        return work

    model.steps = [[call("find_tools", query=f"entry{number}") for number in range(100, 200, 5)]]
    for count in (0, 100):
        with Agent(servers(), tools=[own(number) for number in range(count)], tool_tokens=30_000) as agent:
            assert agent.run("ledger").ok, model.refusals
        assert "books__entry195" in model.offered()


def test_a_follow_up_keeps_the_tools_of_the_task_before(box, model):
    with Agent(box) as agent:
        for task in ("ledger", "Now some music"):
            agent.run(task, thread_id="t")
    assert {"books__entry0", "other__do_music"} <= set(model.offered())
    assert "entry20(account" in prompt_of(model.requests[-1])


class Row(TypedDict):
    topic: str
    answer: str


def as_batch(agent):
    agent.batch(TEMPLATE, ROWS)


def as_runs_with_variables(agent):
    for row in ROWS:
        agent.run(TEMPLATE, variables=row)


def as_runs_of_a_file(agent):
    Path("edit.md").write_text(TEMPLATE, encoding="utf-8")
    for row in ROWS:
        agent.run(template="edit.md", variables=row)


def as_node(agent):
    graph = StateGraph(Row).add_node("edit", agent.as_node(TEMPLATE)).add_edge(START, "edit").compile()
    for row in ROWS:
        graph.invoke(row)


@pytest.mark.parametrize("run_rows", [as_batch, as_runs_with_variables, as_runs_of_a_file, as_node])
def test_eight_rows_share_one_prefix(box, model, run_rows):
    with Agent(box) as agent:
        run_rows(agent)
    assert len(model.requests) == 8 and len(prefixes(model.requests)) == 1
    assert is_declared(model.requests[0], "books__entry0")


def test_the_batch_command_and_workers_send_that_same_prefix(model, postgres):
    config = write_config(**servers())
    write_rows(ROWS)
    with Agent(config) as agent:
        agent.run(TEMPLATE, variables=ROWS[0])
    assert tooldeck("batch", TEMPLATE, "rows.csv", "-o", "here.jsonl").returncode == 0
    with workers(1):
        assert tooldeck("batch", TEMPLATE, "rows.csv", "-o", "out.jsonl", "--queue").returncode == 0
    assert len(records()) == 8
    assert len(model.requests) == 17 and len(prefixes(model.requests)) == 1


def test_a_row_keeps_the_prefix_through_a_pause(model):
    config = servers()
    config["books"]["approval"] = "ask"
    with Agent(config) as agent:
        paused = agent.run(TEMPLATE, variables={"topic": "music " + script([call("books__entry0", account=1)])})
        assert agent.resume(paused.thread_id).ok
    assert len(model.requests) == 2 and len(prefixes(model.requests)) == 1


def test_a_row_whose_values_need_another_tool_finds_it(box, model):
    steps = script([call("find_tools", query="music")], [call("do_music", account=1)])
    with Agent(box) as agent:
        (result,) = agent.batch(TEMPLATE, [{"topic": f"music {steps}"}])
    assert "other__do_music" not in model.offered(0) and is_declared(model.requests[1], "other__do_music")
    assert not any(made.is_error for made in result.tool_calls)


def test_a_template_with_no_words_goes_by_its_row(box, model):
    with Agent(box) as agent:
        agent.batch("{question}", [{"question": "music"}])
    assert is_declared(model.requests[0], "other__do_music")


def test_words_added_to_a_template_count(box, model):
    Path("edit.md").write_text(TEMPLATE, encoding="utf-8")
    with Agent(box) as agent:
        agent.run("Then do_music.", template="edit.md", variables=ROWS[0])
    assert is_declared(model.requests[0], "other__do_music")


@pytest.mark.parametrize(
    ("template", "value", "start"),
    [
        ("总结{the_customers_whole_message}", "The parcel came late, and its box was torn. " * 5, "你是"),
        ("{the_customers_whole_message} Reply.", "包裹来晚了，箱子也破了，请尽快给我退款", "You are"),
        ("{the_customers_whole_message}", "包裹来晚了，箱子也破了，请尽快给我退款", "你是"),
    ],
)
def test_the_prompts_language_is_the_templates(model, template, value, start):
    with Agent({}) as agent:
        agent.batch(template, [{"the_customers_whole_message": value}])
    assert model.requests[0]["messages"][0]["content"].startswith(start)
