"""`tooldeck compile` with no batch, from the runs that were recorded in the store."""

import contextlib
import json
import shlex
from pathlib import Path
from typing import TypedDict

import pytest
from langchain.agents.middleware import before_model
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from pydantic import BaseModel
from support import set_variables
from support.command import tooldeck as in_a_process
from support.compiling import LOOK, SHIP, Author, ships
from support.model import call, error
from support.programs import ledger
from support.servers import shop, write_config
from typer.testing import CliRunner

from tooldeck import Agent, ConfigError, loop
from tooldeck.agent.programs.counting import Counter, key_of_program
from tooldeck.cli import app
from tooldeck.threads.counts import Counts

NAMES = ["Ann", "Bert", "Carla", "Dmitri", "Eleanor", "Fay", "Gustav", "Hal"]


class State(TypedDict, total=False):
    name: str
    result: dict


@pytest.fixture
def author(monkeypatch):
    write_config(shop=shop(cwd=str(Path.cwd())))
    Path("prompts").mkdir()
    Path("prompts/job.md").write_text("Ship {name}", encoding="utf-8")
    with Author() as model:
        set_variables(monkeypatch, model.environment)
        model.drafts, model.plan = [LOOK + SHIP], lambda task: ships(task.split()[1])
        yield model


@pytest.fixture
def agent(author):
    with Agent(record=True, audit=0) as made:
        yield made


def run(agent, *names, **options):
    return [agent.run(template="job", variables={"name": name}, **options) for name in names]


def compiled(*flags):
    return CliRunner().invoke(app, ["compile", "job", "--yes", *flags], catch_exceptions=False)


def test_a_running_node_is_offered_a_program_once_and_then_uses_it(agent, author, caplog):
    node = agent.as_node(template="job", result="result")
    graph = StateGraph(State).add_node("ship", node).add_edge(START, "ship").compile()
    for name in [*NAMES[:7], "Ann"]:
        graph.invoke({"name": name})
    assert caplog.messages == []
    graph.invoke({"name": "Hal"})
    (offer,) = caplog.messages
    assert "8 recorded runs" in offer and "3.0 model calls" in offer and offer.endswith("tooldeck compile job")
    assert "compile" not in in_a_process("run", "-t", "job", "--var", "name=Ida").stderr

    before = ledger()
    done = compiled()
    assert (
        done.exit_code == 0 and "Left out 1 run: a later run has the same values" in done.stderr and ledger() == before
    )
    asked = author.count
    assert graph.invoke({"name": "Zed"})["result"]["ran_by"] == "program"
    assert (author.count, ledger()[-1]) == (asked, "Zed 3")


def test_a_command_makes_the_offer_on_stderr(agent):
    run(agent, *NAMES[:7], user="ann")
    done = in_a_process("run", "-t", "prompts/job.md", "--var", "name=Hal", "--user", "ann")
    assert done.stdout.endswith("done Hal 3\n")
    assert "note: The template" in done.stderr and "warning" not in done.stderr
    assert done.stderr.rstrip().endswith("tooldeck compile prompts/job.md --user ann")


def test_only_this_users_runs_of_the_present_text_serve(agent, author):
    run(agent, "Olga", "Otto", user="ann")
    Path("prompts/job.md").write_text("Send {name}", encoding="utf-8")
    with pytest.raises(ConfigError, match=r"and has 0\.\nRun the template's present text"):
        compiled("--user", "ann")
    run(agent, "Nobody", "Noone")
    run(agent, "Ann", "Bert", "Carla", user="ann")
    run(agent, "Wordy", user="ann", task="And hurry.")
    run(agent, "Later", user="ann", history=[("user", "Hello there"), ("assistant", "Hello")])
    author.replies = [error(400, "out of credit")]
    run(agent, "Failed", user="ann")
    said = compiled("--user", "ann").stderr
    assert [name for name in ("Olga", "Nobody", "Wordy", "Later", "Failed", "Carla") if name in said] == ["Carla"]
    assert said.count("Left out 1 run:") == 3


def test_a_run_that_was_handed_over_is_learnt_from(agent, author):
    run(agent, *NAMES[:3])
    author.drafts = [f'{LOOK}if left > 6:\n    hand_over("So many.")\n{SHIP}']
    assert compiled().exit_code == 0
    assert [result.ran_by for result in run(agent, "Fay", "Eleanor")] == ["program", "both"]
    author.drafts = [LOOK + SHIP]
    assert "Left out 1 run: a program did it" in compiled().stderr
    assert 'gave {"item": "Eleanor", "left": 7}' in author.briefs[-1]
    assert run(agent, "Maximilian")[0].ran_by == "program"


def test_the_runs_own_prompt_schema_and_fixed_arguments_need_no_flags(agent, author):
    class Left(BaseModel):
        left: int

    def plan(task):
        name = task.split()[1]
        return [
            [call("query", sql=f"SELECT {len(name)} AS n")],
            [call("ship", text=name)],
            [call("final_answer", left=len(name))],
        ]

    author.plan = plan
    options = {"prompt": "Ship kindly.", "output_type": Left, "arguments": {"shop__ship": {"ledger": "ledger"}}}
    run(agent, "Rude", **options | {"prompt": "Ship rudely."})
    run(agent, *NAMES[:3], **options)
    # One row is a list to a program, though the model's text shows only the row.
    look = "rows = await query(sql=f\"SELECT {len(row['name'])} AS n\")\n"
    author.drafts = [look + 'await ship(text=row["name"])\n{"left": rows[0]["n"]}']
    done = compiled()
    assert done.exit_code == 0 and "another system prompt" in done.stderr, done.stderr
    assert "Ship kindly." in author.briefs[0]
    (result,) = run(agent, "Zoltan", **options)
    assert (result.ran_by, result.output, ledger()[-1]) == ("program", Left(left=6), "Zoltan")


def test_a_run_that_waited_for_approval_serves(agent, author):
    author.plan = lambda task: [ships(task[5:])[0], [call("refund", ledger="ledger", text=str(len(task[5:])))]]
    for paused in run(agent, *NAMES[:3]):
        assert agent.resume(paused.thread_id).ok
    author.drafts = [LOOK + 'await refund(ledger="ledger", text=str(left))']
    done = compiled()
    assert done.exit_code == 0 and "Left out" not in done.stderr


@before_model
def redact_customers(state, runtime):
    last = state["messages"][-1]
    return {"messages": [last.model_copy(update={"content": last.content.replace("customer-", "?")})]}


def test_a_program_s_result_that_a_hook_redacts_is_recorded_as_redacted(author):
    Path("prompts/job.py").write_text(
        f'await query(sql="SELECT * FROM orders LIMIT 1")\n{LOOK}{SHIP}', encoding="utf-8"
    )
    with Agent(record=True, middleware=[redact_customers]) as agent:
        (result,) = run(agent, "Ann")
        recorded = str(agent.store.recorded_runs.details_of(result.record_id))
    assert result.ran_by == "program" and "?00000" in recorded and "customer-" not in recorded


@pytest.mark.parametrize("why", ["on no server", "not recorded whole"])
def test_runs_that_cannot_be_compiled_bring_no_offer(why, author, caplog):
    @tool
    def look(name: str) -> str:
        """Look."""
        return name

    step = call("look", name="Ann") if why == "on no server" else call("query", sql="SELECT * FROM orders LIMIT 1")
    author.plan = lambda task: [[step]]
    with Agent(record=True, tools=[look], middleware=[redact_customers]) as agent:
        assert all(result.ok for result in run(agent, *NAMES))
    assert caplog.messages == []
    with pytest.raises(ConfigError, match=why):
        compiled()


def test_runs_in_which_the_model_wrote_code_serve(agent, author):
    author.plan = lambda task: [[call("run_code", code=f"row = {{'name': {task[5:]!r}}}\n{LOOK}{SHIP}")]]
    assert all(result.ok for result in run(agent, *NAMES[:3], code=True))
    done = compiled()
    assert done.exit_code == 0 and "Left out" not in done.stderr


@pytest.fixture
def other_project(author):
    """A folder with the same template, whose server has the same name and tools."""
    Path("other/prompts").mkdir(parents=True)
    with contextlib.chdir("other"):
        write_config(shop=shop(cwd=str(Path.cwd())))
        Path("prompts/job.md").write_text("Ship {name}", encoding="utf-8")
    return Path("other").absolute()


def test_another_project_s_runs_are_neither_offered_nor_learnt_from(agent, author, other_project, caplog):
    run(agent, *NAMES[:4])
    with contextlib.chdir(other_project), Agent(record=True) as other:
        run(other, *NAMES[4:], prompt="Ship rudely.")
        run(other, "Ida", "Jo", "Kim", "Lu")
        assert caplog.messages == []
        run(other, *NAMES[4:])
    assert len(caplog.messages) == 1 and str(other_project) in caplog.messages[0]
    done = compiled()
    assert done.exit_code == 0 and "Left out" not in done.stderr
    assert [name for name in NAMES if name in done.stderr + author.briefs[0]] == NAMES[:4]


def test_another_project_s_copy_of_a_program_has_counts_of_its_own(agent, other_project):
    for folder in (Path(), other_project):
        (folder / "prompts/job.py").write_text(LOOK + SHIP, encoding="utf-8")
    key = key_of_program("job", LOOK + SHIP)
    with contextlib.chdir(other_project), Agent(record=True) as other:
        other.store.counts.add(key, Counts(runs=300, verdicts=(False,) * 3))
        assert run(other, "Ann")[0].ran_by == "agent"
    assert run(agent, "Ann")[0].ran_by == "program"
    counts = json.loads(CliRunner().invoke(app, ["prompts", "job", "--json"]).stdout)[0]["program"]
    assert (counts["runs"], counts["set_aside"], counts["tokens_saved"]) == (1, False, None)


def test_that_also_holds_for_agents_in_one_process_that_record_nothing(other_project):
    for folder in (Path(), other_project):
        (folder / "prompts/job.py").write_text(LOOK + SHIP, encoding="utf-8")
    with Agent() as ours, Agent(other_project / "servers_config.json") as other:
        counter = Counter(key_of_program("job", LOOK + SHIP), other.store.counts, is_stored=False)
        loop.run(counter.add(Counts(verdicts=(False,) * 3)))
        assert [run(it, "Ann")[0].ran_by for it in (other, ours)] == ["agent", "program"]


@pytest.fixture
def elsewhere(author):
    """A service's working folder, which has a link to the project."""
    Path("service").mkdir()
    Path("service/link").symlink_to(Path.cwd(), target_is_directory=True)
    return Path("service").absolute()


def serve(folder, config, template, names):
    with contextlib.chdir(folder), Agent(config, record=True, audit=0) as service:
        return [service.run(template=template, variables={"name": name}).ran_by for name in names]


def listed(*flags):
    done = CliRunner().invoke(app, ["prompts", "job", "--json", *flags])
    return json.loads(done.stdout)[0]["program"]["runs"], done.stderr


@pytest.mark.parametrize("template", ["job", "link/prompts/job.md"])
def test_a_service_that_names_the_config_is_the_same_project_from_any_folder(template, elsewhere):
    serve(elsewhere, "link/servers_config.json", template, NAMES[:3])
    assert compiled().exit_code == 0
    assert serve(elsewhere, "link/servers_config.json", template, ["Zed"]) == ["program"] and listed() == (1, "")


def test_runs_that_only_another_project_has_are_named_with_the_flag_that_reads_them(elsewhere):
    config, flags = {"shop": shop(cwd=str(Path.cwd()))}, ["--project", str(elsewhere)]
    serve(elsewhere, config, "link/prompts/job.md", NAMES[:3])
    with pytest.raises(ConfigError, match="has some in another") as refusal:
        compiled()
    assert str(refusal.value).endswith(shlex.join(flags)) and compiled(*flags).exit_code == 0
    assert serve(elsewhere, config, "link/prompts/job.md", ["Zed"]) == ["program"]
    assert listed() == (0, f"warning: {refusal.value}\n") and listed(*flags) == (1, "")


@pytest.mark.parametrize("config", ["link/servers_config.json", "link/shop.json", None])
def test_the_offer_s_command_works_as_it_is_given(config, elsewhere, caplog):
    file = Path("servers_config.json").rename(Path(config or "shop.json").name).absolute()
    serve(elsewhere, config or json.loads(file.read_text(encoding="utf-8")), "link/prompts/job.md", NAMES)
    folder, _, command = caplog.messages[0].partition("run this in ")[2].partition(": tooldeck ")
    with contextlib.chdir(folder):
        words = [str(file) if word == "FILE" else word for word in shlex.split(command)]
        assert CliRunner().invoke(app, [*words, "--yes"], catch_exceptions=False).exit_code == 0
    assert Path("prompts/job.py").exists()


def test_a_service_s_runs_in_postgres_are_compiled_from_any_checkout(postgres, agent, other_project):
    run(agent, *NAMES[:3])
    with contextlib.chdir(other_project):
        assert compiled().exit_code == 0


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_node_with_many_users_is_offered_a_program_from_all_their_runs(database, agent, author, caplog, request):
    if database == "postgres":
        request.getfixturevalue("postgres")
    node = agent.as_node(template="job", result="result")
    graph = StateGraph(State).add_node("ship", node).add_edge(START, "ship").compile()
    for number, name in enumerate([*NAMES, "Ida"]):
        graph.invoke({"name": name}, context={"user": f"user{number}" if number else None})
    (offer,) = caplog.messages
    assert "8 recorded runs" in offer and offer.endswith("tooldeck compile job --all-users")
    for flags in ([], ["--user", "user1"]):
        with pytest.raises(ConfigError, match=r"(?s)and has 1\..*--all-users"):
            compiled(*flags)
    assert "learnt from the runs of 8 users, and it will serve every user" in compiled("--all-users").stderr
    assert not any(word in Path("prompts/job.py").read_text(encoding="utf-8") for word in [*NAMES, "user1"])
    assert graph.invoke({"name": "Zed"}, context={"user": "new"})["result"]["ran_by"] == "program"
    assert [it.title for it in agent.store.of("user1").recorded_runs.recent(9)] == ["job: Bert"]


def test_runs_that_each_had_their_own_prompt_bring_no_offer(agent, caplog):
    for name in NAMES:
        run(agent, name, user=name, prompt=f"You work for {name}.")
    assert caplog.messages == []


def test_all_users_is_refused_for_a_batch_s_output(author):
    with pytest.raises(ConfigError, match="--all-users is for recorded runs"):
        compiled("out.jsonl", "--all-users")
