"""Each user's credentials, and the sessions that users and threads have apart."""

import asyncio
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import SecretStr
from support.command import tooldeck
from support.either_sdk import IS_MCP2
from support.model import call, script
from support.oauth_server import ProtectedServer, browse
from support.servers import is_alive, lab, lines, raw, wait_until, write_config
from support.tenants import TenantServer

from tooldeck import Agent, ConfigError, Toolbox, loop, secrets
from tooldeck.config.callers import Caller, entry_for
from tooldeck.config.servers import load_config
from tooldeck.toolbox.oauth.login import log_in
from tooldeck.toolbox.oauth.store import LoginFile
from tooldeck.toolbox.supervision.catalogue import Catalogue

if not IS_MCP2:
    from langchain_mcp_adapters.client import MultiServerMCPClient

needs_adapters = pytest.mark.skipif(IS_MCP2, reason="The adapters cannot be imported beside mcp 2.")
WHOSE, COUNT, PID = (script([call(name)]) for name in ("whose", "count", "pid"))


@pytest.fixture
def server():
    with TenantServer() as tenants:
        yield tenants
        tenants.gate.set()


def being(name):
    return {"user": name, "credentials": {"TOKEN": f"{name}-0123456789"}}


def filled(entry, user="ann", **credentials):
    return entry_for(load_config({"s": entry}).servers[0], Caller(user, credentials))


def test_each_user_reaches_the_server_as_themselves_and_sees_their_own_tools(model, server):
    with Agent({"crm": server.entry()}) as agent:
        for name in ("ann", "bob", "ann"):
            assert agent.run(WHOSE, **being(name)).answer == name
            assert [tool for tool in model.offered() if "for_" in tool] == [f"crm__for_{name}"]
        assert agent.batch("{task}", [{"task": WHOSE}], **being("bob"))[0].answer == "bob"
        assert len(server.sessions) == 2
        renewed = {"TOKEN": SecretStr("annie-0123456789")}
        assert agent.run(WHOSE, user="ann", credentials=renewed).answer == "annie"
    assert server.sessions == {}


def test_a_missing_credential_is_named_and_nothing_stands_in_for_it(model, server, monkeypatch):
    monkeypatch.setenv("TOKEN", "operator-0123456789")
    with Agent({"crm": server.entry()}) as agent:
        agent.run(WHOSE, **being("ann"))
        sent = len(server.requests)
        result = agent.run(WHOSE, user="ann", credentials={"TOKN": "ann-0123456789"})
        assert result.warnings == [
            'Server "crm" is unavailable: it needs TOKEN among the run\'s credentials. Did you mean "TOKN"?'
        ]
        assert (result.tool_calls[0].is_error, len(server.requests)) == (True, sent)
    with Agent({"crm": server.entry(required=True)}) as agent:
        assert "needs TOKEN" in agent.run(WHOSE, user="bob").error
        assert agent.run(WHOSE, **being("bob")).answer == "bob"


def test_credentials_reach_no_store_trace_log_or_model_and_a_resume_gives_them_again(model, server, caplog):
    class Trace(BaseCallbackHandler):
        def on_chain_start(self, *args, **details):
            traced.append(repr((args, details)))

        on_tool_start = on_tool_end = on_chain_end = on_chat_model_start = on_chain_start

    traced, config = [], {"crm": server.entry()}
    caplog.set_level(logging.DEBUG, "tooldeck")
    with Agent(config) as agent:
        task = script([call("echo")], [call("pay")])
        paused = agent.run(task, **being("ann"), config={"callbacks": [Trace()]})
        refused = agent.run(WHOSE, **being("expired"))
    with Agent(config) as agent:
        with pytest.raises(ConfigError, match=r"(?s)needs TOKEN.*still waits"):
            agent.resume(paused.thread_id, user="ann")
        done = agent.resume(paused.thread_id, **being("ann"))
    assert [made.result for made in done.tool_calls] == ["***", "ann"]
    assert "401" in refused.warnings[0]
    stored = [path.read_bytes() for path in Path(os.environ["TOOLDECK_HOME"]).rglob("*") if path.is_file()]
    assert all((traced, stored, caplog.text))
    assert "0123456789" not in repr([traced, stored, caplog.text, model.requests, paused, refused, done])


def test_a_users_credentials_are_not_remembered_after_their_session(model, server):
    with Agent({"crm": server.entry()}) as agent:
        agent.run(WHOSE, **being("zoe"))
        assert secrets.mask("zoe-0123456789") == "***"
    assert secrets.mask("zoe-0123456789") == "zoe-0123456789"


def test_a_process_gets_its_users_values_and_is_theirs_alone(model):
    entry = lab(env={"WHO": "${user.id}", "KEY": "${user.TOKEN}"})
    task = script([call("environment", name="WHO"), call("environment", name="KEY"), call("count")])
    with Agent({"lab": entry}) as agent:
        results = [agent.run(task, **being(name)) for name in ("ann", "张三", "ann")]
    answers = [[made.result for made in result.tool_calls] for result in results]
    assert answers == [["ann", "***", "1"], ["张三", "***", "1"], ["ann", "***", "2"]]


def test_a_session_for_each_user_needs_a_user_and_keeps_what_it_unlocks(model):
    with Agent({"lab": lab(session="user")}) as agent:
        assert "no user was named" in agent.run(COUNT).warnings[0]
        agent.run(script([call("grow")]), user="ann")
        assert agent.run(script([call("grown")]), user="ann").answer == "new"
        agent.run("hello", user="bob")
        assert "lab__grown" not in model.offered()
        assert agent.toolbox.tools() == []


@pytest.mark.parametrize(("said", "counts"), [({}, "111222"), ({"session": "shared"}, "123456")])
def test_users_are_kept_apart_unless_the_entry_says_shared(model, said, counts):
    with Agent({"lab": lab(**said)}) as agent:
        assert "".join(agent.run(COUNT, user=user).answer for user in ["ann", "bob", None] * 2) == counts


def test_by_default_a_users_server_starts_only_when_called_and_keeps_what_it_unlocks(model):
    with Agent({"lab": lab(env={"LAB_STARTS": "starts"})}) as agent:
        agent.run(script([call("grow")]), user="ann")
        assert agent.run(script([call("grown")]), user="ann").answer == "new"
        started = lines("starts")
        agent.run("hello", user="bob")
        assert "lab__grown" not in model.offered() and lines("starts") == started


def test_by_default_each_user_has_a_remote_session_under_the_entrys_own_key_and_login(model, server):
    entry = server.entry() | {"headers": {"Authorization": "Bearer team-0123456789"}}
    with Agent({"crm": entry}, defer_model_check=True) as agent:
        before = len(server.sessions)
        assert [agent.run(WHOSE, user=user).answer for user in ("ann", "bob", "ann")] == ["team"] * 3
        assert len(server.sessions) - before == 2
    assert LoginFile(filled({"url": entry["url"]})).path == LoginFile(filled({"url": entry["url"]}, None)).path


def test_an_optional_user_id_is_given_only_where_there_is_a_user():
    entry = {"command": "server", "env": {"WHO": "${user.id:-}"}, "session": "shared"}
    assert [filled(entry, user).env for user in ("a/b", None)] == [{"WHO": "a/b"}, {}]
    assert filled(entry).is_personal and not filled(entry, None).is_personal
    assert "whole value" in filled({"command": "server", "args": ["/data/${user.id:-}"]}).problem


def test_a_session_for_each_thread(model):
    with Agent({"lab": lab(session="thread")}) as agent:
        turns = [("ann", "a"), ("ann", "b"), ("bob", "a"), ("ann", "a")]
        assert [agent.run(COUNT, user=user, thread_id=thread).answer for user, thread in turns] == [*"1112"]
        agent.threads.delete("a", user="ann")
        assert agent.run(COUNT, user="ann", thread_id="a").answer == "1"

        alone = agent.run(PID).answer
        wait_until(lambda: not is_alive(alone))

        paused = agent.run(script([call("count")], [call("erase", log="")], [call("count")]))
        assert agent.resume(paused.thread_id).tool_calls[-1].result == "2"


def test_a_parents_thread_is_a_thread(model):
    with Agent({"lab": lab(session="thread")}) as agent:
        graph = StateGraph(MessagesState).add_node("a", agent.graph).add_edge(START, "a").compile(InMemorySaver())

        def count_in(thread):
            state = graph.invoke({"messages": [("user", COUNT)]}, {"configurable": {"thread_id": thread}})
            return state["messages"][-1].content

        assert [count_in(thread) for thread in "aba"] == ["1", "1", "2"]


def test_an_idle_session_ends_and_a_busy_one_does_not(model, server):
    with Agent({"crm": server.entry(idleTimeout=0.3)}) as agent, ThreadPoolExecutor() as pool:
        holding = pool.submit(agent.run, script([call("hold")]), **being("ann"))
        wait_until(lambda: server.held)
        agent.run(WHOSE, **being("bob"))
        wait_until(lambda: list(server.sessions.values()) == ["ann-0123456789"])
        server.gate.set()
        assert holding.result().answer == "ann"
        wait_until(lambda: not server.sessions)
        assert agent.run(WHOSE, **being("bob")).answer == "bob"


def test_the_cap_holds_under_load_and_no_call_is_lost_to_it(model, server):
    names = [f"user{number % 35}" for number in range(70)]
    with Agent({"crm": server.entry(maxSessions=3)}) as agent, ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda name: agent.run(WHOSE, **being(name)), names))
    assert [result.answer for result in results] == names
    assert server.most_sessions == 3


def test_the_session_unused_for_longest_makes_room(model, server):
    with Agent({"crm": server.entry(maxSessions=2)}) as agent:
        for name in ("ann", "bob", "ann", "cat"):
            agent.run(WHOSE, **being(name))
        assert sorted(server.sessions.values()) == ["ann-0123456789", "cat-0123456789"]


@needs_adapters
@pytest.mark.parametrize("session", ["shared", "user"])
def test_an_interceptors_sessions_keep_to_the_cap_and_its_headers_are_forgotten(model, server, session):
    async def as_the_user(request, handler):
        return await handler(request.override(headers={"Authorization": f"Bearer {request.runtime.context}-98765"}))

    def run_as(name):
        return agent.run(script([call("hold")], [call("echo")]), user=name, context=name).answer

    entry = server.entry(session=session, maxSessions=3, headers={"Authorization": "Bearer app-98765"})
    names = [f"user{number}" for number in range(6)]
    client = MultiServerMCPClient({"crm": entry}, tool_interceptors=[as_the_user])
    with Agent(client) as agent, ThreadPoolExecutor(6) as pool:
        answers = pool.map(run_as, names)
        wait_until(lambda: len(server.held) >= 2 and len(server.sessions) >= 3)
        assert secrets.mask(f"{server.held[0]}-98765") == "***"
        server.gate.set()
        assert [answer.splitlines()[:2] for answer in answers] == [[name, "***"] for name in names]
        assert secrets.mask("user0-98765") == "user0-98765"
    assert server.most_sessions == 3


@needs_adapters
def test_a_plain_word_in_an_interceptors_header_is_not_taken_out_of_data(model, server):
    async def as_the_tenant(request, handler):
        return await handler(request.override(headers={"X-Tenant-Key": "acmecorp"}))

    entry = server.entry(headers={"Authorization": "Bearer acmecorp-98765"})
    with Agent(MultiServerMCPClient({"crm": entry}, tool_interceptors=[as_the_tenant])) as agent:
        result = agent.run(WHOSE)
    assert (result.answer, result.warnings) == ("acmecorp", [])


def test_each_user_has_their_own_login(model):
    with ProtectedServer() as notes:
        config = {"notes": notes.entry(session="user")}
        shared = load_config({"notes": notes.entry()}).servers[0]
        loop.run(log_in(shared, browse))
        loop.run(log_in(entry_for(load_config(config).servers[0], Caller("ann")), browse))
        with Agent(config) as agent:
            assert agent.run(script([call("whoami")]), user="ann").tool_calls[0].result == "You are ***"
            assert "tooldeck login notes --user bob" in agent.run("hello", user="bob").warnings[0]


def test_a_value_stays_in_its_place():
    remote = {"url": "https://crm.example/${user.id}/mcp?key=${user.KEY}", "headers": {"X": "${user.KEY}"}}
    entry = filled(remote, "a/b?c", KEY="x&admin=${user.id}", id="root")
    assert entry.url == "https://crm.example/a%2Fb%3Fc/mcp?key=x%26admin%3D%24%7Buser.id%7D"
    assert entry.headers == {"X": "x&admin=${user.id}"}
    assert filled({"command": "run --as ${user.id}"}, "a b; c").args == ("--as", "a b; c")


@pytest.mark.parametrize(
    ("entry", "user", "key", "problem"),
    [
        ({"url": "http://h/", "headers": {"X": "${user.KEY}"}}, "ann", "a\r\nAdmin: 1", "HTTP forbids"),
        ({"url": "http://h/${user.id}/mcp"}, "..", "", "out of its place"),
        ({"command": "c", "args": ["--dir=/data/${user.id}"]}, "../bob", "", "out of its place"),
        ({"command": "c", "args": ["/data/${user.id}"]}, "./bob", "", "has a slash"),
        ({"command": "c", "args": ["${user.KEY}"]}, "ann", "--allow-all", "read as an option"),
        ({"command": "c", "env": {"K": "${user.KEY}"}}, "ann", "a\0b", "is not text"),
        ({"command": "c", "env": {"K": "${user.KEY}"}}, "ann", "a" * 20_000, "is not text"),
        ({"command": "c", "env": {"K": "${user.KEY:-shared}"}}, "ann", "", "A default would lend"),
        ({"command": "${user.KEY}"}, "ann", "sh", "is filled only in"),
        ({"command": "c", "session": "users"}, "ann", "", '"session" must be'),
    ],
    ids=range(10),
)
def test_a_value_that_would_leave_its_place_is_refused_and_not_shown(entry, user, key, problem):
    said = filled(entry, user, KEY=key).problem
    assert problem in said
    assert len(key) < 3 or key not in said


def test_a_toolbox_is_quiet_about_the_servers_that_need_a_user(server, caplog):
    with Toolbox({"crm": server.entry(required=True), "db": raw("query")}) as box:
        assert [tool.name for tool in box.tools()] == ["db__query"]
    assert (caplog.text, server.requests) == ("", [])


def test_the_commands_that_need_no_model_take_a_user_and_a_scope(model, server, monkeypatch):
    write_config(crm=server.entry(), db=raw("query", starts="db.log"), tabs=raw("open", entry={"session": "thread"}))
    monkeypatch.setenv("TOKEN", "ann-0123456789")
    ann = ["--user", "ann", "--credential", "TOKEN"]

    listed = tooldeck("tools", "--only", "crm__for_*,tabs", *ann)
    assert [line.split()[0] for line in listed.stdout.splitlines()] == ["crm__for_ann", "tabs__open"]
    assert lines("db.log") == []
    assert tooldeck("call", "whose", *ann).stdout == "ann\n"
    assert 'Server "crm" is left out: it needs TOKEN' in tooldeck("call", "whose").stderr
    assert [tooldeck("doctor", *flags).returncode for flags in ([], ["--user", "ann"])] == [0, 1]
    assert tooldeck("run", WHOSE, "--only", "crm", *ann).stdout == "ann\n"
    assert all(name.startswith("crm__") for name in model.offered())


def test_a_server_that_is_slow_to_end_a_session_never_has_more_than_the_cap(model):
    class Slow(TenantServer):
        def handle(self, request):
            if request.method == "DELETE" and "ann" in request.headers["authorization"]:
                time.sleep(3)  # longer than a goodbye is otherwise waited for
            return super().handle(request)

    with Slow() as slow, Agent({"crm": slow.entry(maxSessions=1)}) as agent:
        for user in ("ann", "bob"):
            assert agent.run(script([call("whose")]), user=user, credentials={"TOKEN": f"{user}-12345"}).answer == user
    assert slow.most_sessions == 1


@pytest.mark.anyio
async def test_a_crowd_far_over_the_cap_all_get_their_tools(server):
    names = [f"user{number}" for number in range(25)]
    async with Toolbox({"crm": server.entry(maxSessions=1)}) as box:
        views = [box.view(caller=Caller(**being(name))) for name in names]
        inventories = await asyncio.gather(*(view.inventory() for view in views))
    assert [name for name, own in zip(names, inventories, strict=True) if f"crm__for_{name}" not in own.tools] == []
    assert server.most_sessions == 1


def test_a_session_that_has_ended_takes_no_room(model):
    async def use_after_its_end(box):
        fleet, entry = box.fleet(), box.view(caller=Caller(thread="old")).entries["lab"]
        ended = fleet.server_for(entry)
        await fleet.end_thread(None, "old")
        await asyncio.sleep(0)
        ended.catalogue = Catalogue()  # as from the cache
        await ended.verify()

    with Agent({"lab": lab(session="thread", maxSessions=1)}) as agent:
        loop.run(use_after_its_end(agent.toolbox))
        assert agent.run(COUNT, timeout=30).answer == "1"


def test_a_node_for_another_user_does_not_take_the_contexts_credentials(model, server):
    with Agent({"crm": server.entry()}) as agent:

        def result_as(user):
            node = agent.as_node(lambda state: WHOSE, user=user, result="result")
            graph = StateGraph(dict).add_node("a", node).add_edge(START, "a").compile()
            return graph.invoke({}, context=being("ann"))["result"]

        assert result_as("ann")["answer"] == "ann"
        assert "needs TOKEN" in result_as("bob")["warnings"][0]


def test_a_long_credential_of_symbols_costs_no_long_pattern(monkeypatch):
    spelt, spell = [], secrets._spellings_of
    monkeypatch.setattr(secrets, "_spellings_of", lambda character: spelt.append(character) or spell(character))
    credential = "!#" * 8000
    hidden = secrets.Secrets(credentials=[credential])
    assert hidden.hide("hello") == "hello"
    assert hidden.hide(f"a {quote(credential)} b {credential} c") == "a *** b *** c"
    assert 0 < len(spelt) < 50


def test_a_long_credential_that_is_quoted_twice_is_hidden_to_its_end():
    credential = "a" + "%" * 40 + "tail"
    assert secrets.Secrets(credentials=[credential]).hide(quote(quote(credential))) == "***"


def test_a_login_is_renewed_without_blocking_a_loop(model, monkeypatch):
    on_the_loop, mkdir = [], os.mkdir

    def watched(path, *args, **options):
        if loop.is_ours():
            on_the_loop.append(path)
        mkdir(path, *args, **options)

    with ProtectedServer() as notes:
        entry = load_config({"notes": notes.entry()}).servers[0]
        loop.run(log_in(entry, browse))
        file = LoginFile(entry)
        stale = file.read().model_copy(update={"renew_at": 0})
        file.write(stale)
        monkeypatch.setattr(os, "mkdir", watched)
        with Agent({"notes": notes.entry()}) as agent:
            assert agent.run(script([call("whoami")])).tool_calls[0].result == "You are ***"
    assert file.read().access_token != stale.access_token
    assert on_the_loop == []


def test_login_tokens_are_hidden_while_they_are_in_use_and_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(secrets, "_tokens", ())
    for number in range(2100):
        secrets.remember_token(f"renewed-{number:04}")
        secrets.remember_token("still-in-use")
    assert secrets.Secrets().hide("renewed-0000 renewed-2099 still-in-use") == "renewed-0000 *** ***"


def test_what_a_run_with_no_user_unlocks_is_not_offered_to_a_user(model):
    with Agent({"lab": lab()}) as agent:
        assert agent.run(script([call("grow")], [call("grown")])).answer == "grew\nnew"
    with Agent({"lab": lab()}) as agent:
        agent.run("Hello", user="bob")
    assert "lab__grown" not in model.offered()
