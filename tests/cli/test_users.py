"""--user and --credential."""

import json
import shlex

import pytest
from support.command import tooldeck
from support.model import call, script
from support.servers import lab, lines, write_config

from tooldeck import Agent, ConfigError
from tooldeck.cli.options import OnBehalf


def test_a_user_s_pause_is_approved_with_the_command_that_is_printed(model, monkeypatch):
    write_config(lab=lab())
    monkeypatch.setenv("CRM", "token-of-ann")
    task = script([call("erase", log="log")])
    paused = tooldeck("run", task, "--thread", "t", "--user", "ann lee", "--credential", "CRM")
    command = shlex.split(paused.stderr.partition("To allow:  tooldeck ")[2].splitlines()[0])
    assert command == ["approve", "t", "--user", "ann lee", "--credential", "CRM"]
    assert "There is no thread" in tooldeck("approve", "t").stderr
    assert 'User "bob" has no thread' in tooldeck("deny", "t", "--user", "bob").stderr
    assert (tooldeck(*command).stdout, lines("log")) == ("erased\n", ["erased"])


def test_threads_and_chat_see_one_owner_s(model):
    write_config(lab=lab())
    with Agent({}) as agent:
        agent.run("Nobody's", thread_id="t")
        agent.run("Other", thread_id="other")
        chat = tooldeck("chat", "--thread", "t", "--user", "ann", input="Ann's\n/threads\n")
        assert "Nobody's" not in chat.stdout and "Other" not in chat.stdout and "--thread t --user ann" in chat.stderr
        assert [row["title"] for row in json.loads(tooldeck("threads", "--user", "ann", "--json").stdout)] == ["Ann's"]
        assert json.loads(tooldeck("threads", "show", "t", "--user", "ann", "--json").stdout)["title"] == "Ann's"
        assert tooldeck("threads", "--user", "ann", "delete", "t").returncode == 0
        assert (len(agent.threads.list()), agent.threads.list(user="ann")) == (2, [])


def test_a_credential_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "s3cret")
    assert OnBehalf("ann", ["CRM_TOKEN"]).options == {"user": "ann", "credentials": {"CRM_TOKEN": "s3cret"}}
    with pytest.raises(ConfigError, match="OTHER_TOKEN is not set"):
        OnBehalf("ann", ["OTHER_TOKEN"])


@pytest.mark.parametrize("given", ["CRM_TOKEN=s3cret", "ghp_s3cret", "s3cret.abc"])
def test_a_value_given_in_place_of_its_name_is_refused_and_not_repeated(given):
    with pytest.raises(ConfigError, match="never the value") as raised:
        OnBehalf("ann", [given])
    assert "s3cret" not in str(raised.value)
