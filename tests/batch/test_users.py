"""Batches, workers, evaluations and compiling, for a user who has credentials."""

import json
import shlex
from pathlib import Path

import pytest
from support.batches import query, records, running, workers, write_rows
from support.command import tooldeck
from support.model import call, script
from support.servers import wait_until, write_config
from support.tenants import TenantServer

from tooldeck import Agent

BATCH = ("batch", "{text}", "rows.csv", "-o", "out.jsonl")
AS_ANN = ("--user", "ann lee", "--credential", "TOKEN")
TOKEN = "ann-0123456789"
OWN_SERVER = """
import os
from mcp.server.fastmcp import FastMCP

mcp = FastMCP("own")

@mcp.prompt()
def sign(text: str) -> str:
    return f"{text}, {os.environ['WHO']}"

mcp.run()
"""


@pytest.fixture(autouse=True)
def crm(model, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    with TenantServer() as server:
        write_config(crm=server.entry())
        yield server


def threads_of(*users):
    with Agent({}) as agent:
        return [len(agent.threads.list(user=user)) for user in users]


def test_rows_are_the_users_and_a_paused_one_is_approved_as_printed():
    write_rows([script([call("echo")]), script([call("pay")])])
    paused = tooldeck(*BATCH, *AS_ANN)
    assert (paused.returncode, threads_of("ann lee", None)) == (3, [1, 0])
    for other in ((), ("--user", "bob")):
        assert "user have changed" in tooldeck(*BATCH, *other).stderr
    assert tooldeck(*shlex.split(paused.stderr.rpartition(": tooldeck ")[2])).stdout == "ann\n"
    assert tooldeck(*BATCH, *AS_ANN).returncode == 0
    assert [record["answer"].split()[0] for record in records()] == ["***", "ann"]
    assert threads_of("ann lee", None) == [0, 0]
    assert not any(TOKEN.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_a_worker_gives_its_credentials_to_its_users_rows_alone(crm, postgres):
    write_rows([script([call("crm__whose")])])
    assert "workers decide --credential" in tooldeck(*BATCH, "--queue", *AS_ANN).stderr
    with workers(1, *AS_ANN):
        for out, user in (("bob.jsonl", ["--user", "bob"]), ("nobody.jsonl", [])):
            tooldeck(*BATCH[:-1], out, "--queue", *user)
            assert "it needs TOKEN" in records(out)[0]["warnings"][0]
        assert crm.requests == []
        write_rows([script([call("hold")])])
        with running(*BATCH, "--queue", "--user", "ann lee") as submitter:
            wait_until(lambda: crm.held)
            assert query(postgres, "SELECT owner FROM tooldeck_user_threads") == [("ann lee",)]
            assert TOKEN not in str(query(postgres, "SELECT * FROM tooldeck_rows"))
            crm.gate.set()
            assert submitter.wait(120) == 0
        wait_until(lambda: query(postgres, "SELECT * FROM tooldeck_user_threads") == [])
    assert records()[0]["answer"] == "ann"


def test_cases_are_scored_on_the_users_servers():
    case = {"task": script([call("whose")]), "tools": ["whose"], "answer": "ann"}
    Path("cases.jsonl").write_text(json.dumps(case), encoding="utf-8")
    assert "1 of 1 passed" in tooldeck("eval", "cases.jsonl", *AS_ANN).stdout


def test_a_prompt_of_a_users_server_is_listed_and_filled_for_that_user_alone():
    Path("own.py").write_text(OWN_SERVER, encoding="utf-8")
    write_config(own={"command": "python", "args": ["own.py"], "env": {"WHO": "${user.id}", "KEY": "${user.TOKEN}"}})
    assert "own:sign" not in tooldeck("prompts").stdout
    assert "own:sign" in tooldeck("prompts", *AS_ANN).stdout
    write_rows(["Yours"])
    assert "Yours, ann lee" in tooldeck("batch", "own:sign", "rows.csv", "--dry-run", *AS_ANN).stdout
