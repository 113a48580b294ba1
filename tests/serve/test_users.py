"""Whom a request is for, on every kind of route."""

import contextlib
import json
import logging
from pathlib import Path

import httpx
import pytest
from mcp.shared.memory import create_connected_server_and_client_session
from support.command import tooldeck
from support.model import call, script
from support.servers import raw, write_config
from support.tenants import TenantServer
from support.web import API_KEY, Client

from tooldeck import Agent, Toolbox, loop
from tooldeck.serve.access import access_for
from tooldeck.serve.hosting import address, listen
from tooldeck.serve.mcp_server import AgentServer
from tooldeck.serve.mcp_transports import HttpFront

WHOSE = script([call("whose")])
ANN = {"TOKEN": "ann-0123456789"}


@pytest.fixture
def crm():
    with TenantServer() as server:
        yield server


@pytest.fixture
def clients(serve, provider, lab_box):
    """Starts a server, and gives a client with the shared key, then Ann's and Bob's."""
    with contextlib.ExitStack() as stack:

        def start(config=lab_box):
            api = serve(config, api_key=API_KEY, issuer=access_for("127.0.0.1").issuer)
            return api, *(stack.enter_context(Client(api.url, provider.token(user))) for user in ("ann", "bob"))

        yield start


def titles(client, **request):
    return [thread["title"] for thread in client.get("/threads", **request).json()]


def test_the_subject_owns_the_thread(clients):
    shared, ann, bob = clients()
    never_used = bob.get("/threads/t").json()
    ann.ok("/chat", message="Ann's", thread_id="t")
    assert bob.get("/threads/t").json() == bob.delete("/threads/t").json() == never_used
    assert titles(bob) == titles(shared) == []
    bob.all_events("/run/stream", task="Bob's", thread_id="t")
    shared.ok("/chat", message="Nobody's", thread_id="t")
    assert [titles(client) for client in (ann, bob, shared)] == [["Ann's"], ["Bob's"], ["Nobody's"]]
    assert bob.delete("/threads/t").status_code == 204
    assert [message["content"] for message in ann.get("/threads/t").json()["messages"]] == ["Ann's", "Ann's"]


def naming(user):
    return [
        {"json": {"message": "Hi", "user": user}},
        {"json": {"message": "Hi"}, "params": {"user": user}},
        {"json": {"message": "Hi"}, "headers": {"Tooldeck-User": user.encode()}},
    ]


def test_the_key_may_name_any_user_and_a_token_only_its_own(clients):
    shared, ann, bob = clients()
    for client, user, status in [(shared, "ann", 200), (ann, "ann", 200), (bob, "ann", 403), (shared, "安", 200)]:
        assert [client.post("/chat", **request).status_code for request in naming(user)] == [status] * 3
    assert [shared.post("/chat", **request).status_code for request in naming("")] == [400] * 3
    assert [len(titles(ann)), len(titles(shared, params={"user": "安"})), titles(bob), titles(shared)] == [6, 3, [], []]
    assert bob.get("/threads", params={"user": "ann"}).status_code == 403
    assert shared.get("/threads", headers=[("Tooldeck-User", "ann"), ("Tooldeck-User", "bob")]).status_code == 403
    assert shared.get("/threads", params={"user": "ann"}, headers={"Tooldeck-User": "bob"}).status_code == 403


def test_only_the_user_who_was_asked_answers(clients):
    shared, ann, bob = clients()
    with ann.events("/run/stream", task=script([call("interview")]), questions=True) as events:
        path = "/questions/" + next(event for event in events if event["type"] == "question")["question"]["id"]
        for other in (bob, shared):
            refused = other.post(path, json={"answer": {"name": "Bob"}})
            assert refused.json() == other.post("/questions/none", json={"answer": None}).json()
        assert ann.post(path, json={"answer": {"name": "Ann"}}).status_code == 204
        assert list(events)[-1]["result"]["answer"] == "Ann, 30"


def test_a_resume_streams_and_takes_a_run_s_options_and_no_credential_is_kept(clients, crm, model, caplog):
    caplog.set_level(logging.DEBUG, "tooldeck")
    shared, ann, bob = clients({"crm": crm.entry()})
    task = script([call("pay")], [call("echo")], "Done")
    decision = {"thread_id": ann.ok("/run", task=task, credentials=ANN)["thread_id"], "approve": True}
    for other in (bob, shared):
        assert other.post("/resume/stream", json={**decision, "credentials": ANN}).status_code == 404
    assert "needs TOKEN" in ann.post("/resume", json=decision).json()["error"]
    assert "at most 25" in ann.post("/resume", json={**decision, "max_steps": 26}).json()["error"]
    events = ann.all_events("/resume/stream", **decision, credentials={"TOKEN": "renewed-0123456789"}, max_steps=2)
    assert next(event["call"]["result"] for event in events if event["type"] == "tool_result") == "renewed"
    assert events[-1]["result"]["error_code"] == "max_steps"
    stored = b"".join(path.read_bytes() for path in Path("home").rglob("*") if path.is_file())
    assert "0123456789" not in "".join([stored.decode("latin-1"), caplog.text, str(events), str(model.requests)])


def test_openai_clients_give_credentials_and_their_pause_is_the_user_s(clients, crm):
    shared, ann, _ = clients({"crm": crm.entry()})

    def complete(client, task, headers=None, **more):
        body = {"messages": [{"role": "user", "content": task}], **more}
        return client.post("/v1/chat/completions", json=body, headers=headers).json()["choices"][0]["message"]

    assert complete(ann, WHOSE, credentials=ANN)["content"] == "ann"
    assert complete(ann, WHOSE, {"Tooldeck-Credentials": json.dumps(ANN)})["content"] == "ann"
    assert "--user ann`" in complete(ann, script([call("pay")]), credentials=ANN, user="bob")["content"]
    assert (len(titles(ann)), titles(shared), titles(shared, params={"user": "bob"})) == (1, [], [])


def test_the_catalogue_is_the_requester_s(clients, crm):
    shared, ann, bob = clients({"crm": crm.entry()})
    headers = {"Tooldeck-Credentials": json.dumps(ANN)}
    assert "for_ann" in [tool["tool"] for tool in ann.get("/tools", headers=headers).json()]
    assert ann.get("/servers", headers=headers).json()[0]["tools"] == 5
    for other in (bob, shared):
        assert other.get("/tools").json() == [] and other.get("/servers").json()[0]["tools"] == 0
    assert "needs TOKEN" in bob.get("/servers").json()[0]["problem"]


def test_wrong_credentials_are_refused_without_being_repeated(serve, caplog):
    api = serve({})
    for wrong in ("s3cret", ["s3cret"], {"TOKEN": ["s3cret"]}, {"TOKEN": {"s3cret": 1}}):
        replies = [
            api.post("/run", json={"task": "Hi", "credentials": wrong}),
            api.post("/v1/chat/completions", json={"messages": [{"role": "user"}], "credentials": wrong}),
            api.post("/run", json={"task": "Hi"}, headers={"Tooldeck-Credentials": json.dumps(wrong)}),
            api.get("/tools", headers={"Tooldeck-Credentials": b"TOKEN=s3cret\xff"}),
        ]
        assert [reply.status_code for reply in replies] == [422, 422, 400, 400]
        assert all("redentials" in reply.text and "s3cret" not in reply.text + caplog.text for reply in replies)


@contextlib.contextmanager
def serving_mcp(config):
    with Agent(config) as agent, listen("127.0.0.1", 0) as listener:
        server = AgentServer(agent, lambda thread_id, user: [f"approve as {user}"], 8, None)
        transport = HttpFront(server.mcp, access_for("127.0.0.1"))
        serving = loop.submit(transport.serve(listener))
        try:
            yield agent, f"{address(listener)}/mcp"
        finally:
            loop.run(transport.stop())
            serving.result()


def delegate(url, token, headers=None, **arguments):
    entry = {"url": url, "type": "http", "headers": {"Authorization": f"Bearer {token}", **(headers or {})}}
    with Toolbox({"helper": entry}) as box:
        return next(tool for tool in box.tools() if tool.name.endswith("run_task")).invoke(arguments)


def test_over_mcp_the_subject_is_the_user_and_keeps_its_session(provider, crm, model):
    with serving_mcp({"crm": crm.entry()}) as (agent, url):
        given = {"Tooldeck-Credentials": json.dumps(ANN)}
        assert "approve as ann" in delegate(
            url, provider.token("ann"), given, task=script([call("pay")]), thread_id="t"
        )
        delegate(url, provider.token("bob"), task="Bob's", thread_id="t", user="ann")
        assert [agent.threads.get("t", user=user).status for user in ("ann", "bob")] == ["paused", "ok"]

        def post(user, method, headers=None, **params):
            headers = {"accept": "application/json, text/event-stream", **(headers or {})}
            headers |= {"authorization": f"Bearer {provider.token(user)}"} if user else {}
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return httpx.post(url, json=body, headers=headers, trust_env=False, timeout=60)

        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        session = {"mcp-session-id": post("ann", "initialize", **hello).headers["mcp-session-id"]}
        assert [post(user, "ping", session).status_code for user in ("ann", "bob", None)] == [200, 404, 401]


def test_a_verified_token_is_a_credential_only_when_that_is_asked_for(provider, crm, model, monkeypatch):
    token, claimed = provider.token("ann"), {"Tooldeck-Credentials": json.dumps(ANN)}
    with serving_mcp({"crm": crm.entry()}) as (_, url):
        assert "needs TOKEN" in delegate(url, token, task="Hi") and crm.requests == []
    monkeypatch.setenv("TOOLDECK_JWT_FORWARD_AS", "TOKEN")
    monkeypatch.setenv("TOOLDECK_API_KEY", API_KEY)
    with serving_mcp({"crm": crm.entry()}) as (_, url):
        assert "needs TOKEN" in delegate(url, API_KEY, task="Hi")
        assert delegate(url, token, claimed, task=script([call("echo")])).startswith("***")
    assert {request.headers["authorization"] for request in crm.requests} == {f"Bearer {token}"}


def test_the_command_line_gives_credentials_here_to_a_server_and_over_stdio(serve, crm, model, monkeypatch):
    monkeypatch.setenv("TOKEN", ANN["TOKEN"])
    config, flags = write_config(crm=crm.entry()), ["--user", "ann", "--credential", "TOKEN"]
    api = serve(config)
    assert tooldeck("run", WHOSE, "--thread", "here", *flags).stdout == "ann\n"
    assert tooldeck("run", WHOSE, "--thread", "there", "--url", api.url, *flags).stdout == "ann\n"
    environment = {**model.environment, **ANN, "TOOLDECK_HOME": str(Path("home").absolute())}
    entry = {"command": "python", "args": ["-m", "tooldeck", "mcp", *flags], "env": environment, "startupTimeout": 120}
    with Toolbox({"helper": entry}) as box:
        (tool,) = (tool for tool in box.tools() if tool.name.endswith("run_task"))
        assert tool.invoke({"task": WHOSE, "thread_id": "stdio"}).startswith("ann")
    assert [thread["id"] for thread in api.get("/threads?user=ann").json()] == ["stdio", "there", "here"]
    assert "for stdio" in tooldeck("mcp", "--port", "0", *flags).stderr


def test_a_required_server_outside_a_requests_scope_does_not_refuse_it(serve):
    with Toolbox({"db": raw("query"), "down": {"command": "no-such-program"}}) as box:
        api = serve(box)
        down = box.config.servers[1]
        object.__setattr__(down, "required", True)  # as if it had gone down since the start
        assert api.post("/run", json={"task": "hello"}).status_code == 503
        assert api.post("/run", json={"task": "hello", "only": ["db"]}).json()["status"] == "ok"


@pytest.mark.anyio
async def test_the_agent_as_a_server_names_nothing_outside_its_scope(model):
    async with Agent({"db": raw("query"), "weather": raw("query_weather")}, only=["db"]) as agent:
        server = AgentServer(agent, lambda thread, user: [], 1, {})
        async with create_connected_server_and_client_session(server.mcp) as session:
            tools = (await session.list_tools()).tools
    assert tools[0].description.endswith("from: db.")
    assert [tool.name for tool in tools if "weather" in tool.name] == []
