"""A store that 0.3.0 left: Ann's threads, and the recorded runs and counts of a project that was in /srv/shop.

The agent did that project's template eight times, which brought the offer to compile it. Its program then ran twice.
"""

import json
import shutil
from pathlib import Path

import pytest
from support.compiling import Author
from support.model import call
from support.needs import need_extra
from support.released import OFFICE, STORED, command, counts, digest_of_folder, installing, move_pause
from support.servers import raw, write_config

from tooldeck import Agent, ConfigError

STORE = STORED / "shop/threads.sqlite"
SHOP = json.loads((STORED / "shop/server.json").read_bytes())
FOLDER = "/srv/shop"
SECRET = "made-up.value-42"


@pytest.fixture(params=["sqlite", "postgres"])
def office(request, model):
    """Yield a recording Agent that has the threads' server, but none of their middleware or credentials."""
    entry = raw(*OFFICE["tools"], results=OFFICE["results"])
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with installing(STORE, postgres=postgres) as copy:
        move_pause(copy, "code", entry)
    with Agent({"office": entry | {"arguments": {"delete_customer": {"region": "north"}}}}, record=True) as agent:
        yield agent
    assert model.refusals == []


def test_a_threads_secret_is_hidden_in_its_case_and_in_a_later_turns_record(office, model):
    case = command("threads", "export", "secret", "--case", "--user", "ann").stdout
    assert "Log in with ***" in case and SECRET not in case
    model.steps = [[call("ship", name=SECRET)], "Done."]
    result = office.run("Again", thread_id="secret", user="ann")
    (turn,) = office.threads.get(result.record_id, user="ann").turns
    assert result.tool_calls[0].arguments == {"name": SECRET}
    assert turn["items"][0]["call"]["arguments"] == {"name": "***"} and SECRET not in str(turn)


def test_the_models_code_keeps_its_returns_and_is_refused_a_withheld_tool(office):
    """It waits to delete a customer. Then it reads the inbox, whose JSON it asked for as text, and calls `stock`."""
    need_extra("code")
    result = office.resume("code", True, user="ann")
    assert [made.tool for made in result.tool_calls if not made.is_error] == ["delete_customer", "read_inbox"]
    assert "The inbox is a str" in result.answer and "not available" in result.answer


def install_project(orders=2):
    """Copy the template and its program, and set up their server with that many orders."""
    shutil.copytree(STORED / "shop/prompts", "prompts")
    write_config(
        shop=raw(*SHOP["tools"], results={"orders": {"content": SHOP["results"]["orders"]["content"][:orders]}})
    )


def move_to_this_project(connection):
    """Change the digest that the keys begin with. The stored ones prove that the rule is right."""
    digests = {"then": f"{digest_of_folder(FOLDER)} ", "now": f"{digest_of_folder(Path.cwd())} "}
    for table, key in [("recorded_runs", "template"), ("counts", "id"), ("compile_offers", "id")]:
        update = f"UPDATE tooldeck_{table} SET {key} = replace({key}, :then, :now) WHERE instr({key}, :then) = 1"
        assert connection.execute(update, digests).rowcount


def run_job():
    with Agent(record=True, audit=0) as agent:
        return agent.run(template="job", variables={"name": "Zed"}, prompt="Ship kindly.")


@pytest.mark.skipif(str(Path(FOLDER).resolve()) != FOLDER, reason="That folder has another name here, as on Windows.")
def test_another_project_is_told_the_folder_and_reads_its_runs_and_counts(start_host):
    install_project()
    with installing(STORE):
        pass
    author = start_host(Author)
    author.drafts = [Path("prompts/job.py").read_text(encoding="utf-8").partition("# ///\n")[2]]
    assert counts()["runs"] == 0 and f"add --project {FOLDER}" in command("prompts", "job").stderr
    with pytest.raises(ConfigError, match=f"add --project {FOLDER}$"):
        command("compile", "job", "--yes")

    stored = counts("--project", FOLDER)
    assert (stored["runs"], stored["tokens_saved"]) == (2, 600)
    assert command("compile", "job", "--yes", "--project", FOLDER).stderr.count("passed:") == 8
    assert 'returns."shop__orders" = "list"' in Path("prompts/job.py").read_text(encoding="utf-8")


@pytest.mark.parametrize("orders", [1, 2])
def test_the_program_gets_even_one_order_as_a_list_and_its_counts_go_on(orders, model):
    install_project(orders)
    with installing(STORE) as copy:
        move_to_this_project(copy)
    before, result = counts(), run_job()
    assert (result.error, result.ran_by, model.requests) == (None, "program", [])
    assert result.tool_calls[1].arguments == {"name": "Zed", "count": orders}
    assert counts() == before | {"runs": 3, "tokens_saved": 900}


@pytest.mark.parametrize("was_offered", [True, False])
def test_the_runs_count_towards_an_offer_to_compile_which_is_made_only_once(was_offered, model, caplog):
    install_project()
    Path("prompts/job.py").unlink()
    with installing(STORE) as copy:
        move_to_this_project(copy)
        if not was_offered:
            copy.execute("DELETE FROM tooldeck_compile_offers")
    model.steps = [[call("orders", name="Zed")], [call("ship", name="Zed", count=2)], "Shipped."]
    assert run_job().ok
    offers = [message.partition(",")[0] for message in caplog.messages]
    assert offers == ([] if was_offered else ['The template "job" has 9 recorded runs'])
