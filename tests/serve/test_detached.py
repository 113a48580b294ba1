"""Runs that outlive their requests, on one server."""

import gc
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp.server.fastmcp import Context, FastMCP
from support.model import call, delta, error, event_stream, gated, script
from support.servers import busy, lab, lines, wait_until

from tooldeck import loop, secrets
from tooldeck.config.locations import home
from tooldeck.serve import questions
from tooldeck.serve.detached import feed, registry
from tooldeck.threads.runs import RunTable
from tooldeck.threads.store import Store


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


@pytest.fixture
def log(tmp_path):
    return str(tmp_path / "log")


def chat(*steps, **body):
    return {"message": script(*steps), **body}


def until(kind, events):
    return next(event for event in events if event["type"] == kind)


def words_in(events):
    return "".join(event["text"] for event in events if event["type"] == "token")


def test_a_run_goes_on_when_its_client_leaves_and_is_followed_from_any_point(api, model, gate):
    model.replies = [gated("Once", gate, delta(content=" upon"), delta("stop", content=" a time"))]
    run = api.start(chat={"message": "Tell"})
    assert run["status"] == "running" and run["started"] > 0
    with api.following(run) as events:
        assert next(events) == {"type": "token", "text": "Once", "id": 1}
    thread = api.thread(run)
    assert thread["run"] == {"id": run["id"], "started": run["started"], "after": 1}
    assert (thread["running"], thread["turns"][0]["status"]) == (True, "running")
    assert thread["turns"][0]["items"] == [{"type": "text", "text": "Once"}]
    assert [listed["running"] for listed in api.get("/threads").json()] == [True]
    with api.following(run) as whole, api.following(run, headers={"Last-Event-ID": "1"}) as rest:
        gate.set()
        whole, rest = list(whole), list(rest)
    assert (words_in(whole), rest) == ("Once upon a time", whole[1:])
    assert api.follow(run, 2) == whole[2:]
    assert [event["type"] for event in whole[-2:]] == ["turn", "result"]
    thread = api.thread(run)
    assert (thread["run"], thread["running"], thread["turns"]) == (None, False, [whole[-2]["turn"]])
    assert api.get(f"/runs/{run['id']}").json() == {**run, "status": "ok", "result": whole[-1]["result"]}


@pytest.mark.parametrize(
    "body",
    [
        {"task": script([call("add", a=1, b=2), call("fail")])},
        {"task": script([call("add", a=1, b=2)]), "max_steps": 1, "only": ["lab", "absent"]},
        {"task": script([call("final_answer", n=7)]), "output_schema": {"type": "object"}},
    ],
)
def test_its_result_is_the_one_that_a_request_would_get(api, body):
    def comparable(result):
        calls = [{**made, "seconds": 0} for made in result["tool_calls"]]
        return {**result, "tool_calls": calls, "thread_id": None, "content": result["answer"]}

    requested = api.all_events("/run/stream", **body)[-1]["result"]
    assert comparable(api.follow(api.start(run=body))[-1]["result"]) == comparable(requested)


def test_the_same_id_starts_nothing_more_even_after_a_restart(serve, model, log):
    api, body = serve(), chat([call("record", log=log, text="x")])
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda _: api.start("once", chat=body), range(6)))
    result = api.follow(runs[0])[-1]["result"]
    api.ok("/chat", message="Later", thread_id=runs[0]["thread_id"])
    again = serve().start("once", chat=body)
    assert (again["status"], again["result"]) == ("ok", result)
    assert {run["thread_id"] for run in runs} == {again["thread_id"]}
    assert (lines(log), len(api.get("/threads").json()), len(api.thread(again)["turns"])) == (["x"], 1, 2)


def test_a_run_that_is_refused_leaves_its_id_unused(serve, model, gate):
    api = serve(max_runs=2)
    model.replies = [gated("One", gate, delta("stop")), gated("Two", gate, delta("stop"))]
    first = api.start(chat={"message": "First", "thread_id": "busy"})

    def status_of(**body):
        return api.post("/runs", json={"id": "mine", **body}).status_code

    assert status_of(chat={"message": "Hi", "thread_id": "busy"}) == 409
    assert status_of(run={"task": "Hi {name}", "variables": {}}) == 400
    assert status_of(resume={"thread_id": "absent", "approve": True}) == 404
    assert status_of() == status_of(chat={"message": "Hi"}, run={"task": "Hi"}) == 422
    second = api.start(chat={"message": "Second"})
    assert status_of(chat={"message": "Hi"}) == api.post("/chat", json={"message": "Hi"}).status_code == 429
    assert api.start(first["id"], chat={"message": "First"}) == first
    assert api.get("/runs/mine").status_code == 404
    wait_until(lambda: not model.replies)
    gate.set()
    api.follow(first), api.follow(second)
    assert words_in(api.follow(api.start("mine", chat={"message": "Hi"}))) == "Hi"


def test_a_stop_keeps_what_was_said_for_the_page_and_the_model(api, model, gate):
    model.replies = [gated("Once upon", gate)]
    run = api.start(chat={"message": "Tell"})
    with api.following(run) as events:
        next(events)
        stopped = api.ok(f"/runs/{run['id']}/stop")
        turn = until("turn", events)["turn"]
    assert (stopped["status"], turn["stopped"], turn["error"]) == ("unfinished", True, None)
    assert turn["items"] == [{"type": "text", "text": "Once upon", "cut": True}]
    assert api.ok(f"/runs/{run['id']}/stop") == stopped
    api.follow(api.start(chat={"message": "Go on", "thread_id": run["thread_id"]}))
    assert [message["content"] for message in model.requests[-1]["messages"][1:]] == ["Tell", "Once upon", "Go on"]
    assert api.thread(run)["turns"][0] == turn


def test_a_stop_cancels_a_call_whose_record_the_next_turn_leaves_as_it_was(serve, log):
    api = serve({"lab": lab()})
    run = api.start(chat=chat([call("sleep", seconds=600, log=log)]))
    wait_until(lambda: lines(log))
    assert [item["state"] for item in api.thread(run)["turns"][0]["items"]] == ["running"]
    api.ok(f"/runs/{run['id']}/stop")
    wait_until(lambda: lines(log) == ["started", "cancelled"])
    (turn,) = api.thread(run)["turns"]
    assert [(item["state"], item["call"]["outcome_unknown"]) for item in turn["items"]] == [("interrupted", True)]
    api.ok("/chat", message="Next", thread_id=run["thread_id"])
    assert api.thread(run)["turns"][0] == turn


def test_a_reader_who_missed_dropped_events_is_given_the_turn(api, model, gate, monkeypatch):
    monkeypatch.setattr(feed, "MOST_CHARACTERS", 200)
    model.replies = [
        event_stream(delta(content="Adding."), delta("tool_calls", tool_calls=[tool_call("lab__add", a=1, b=2)])),
        gated("It is " * 50, gate, delta("stop", content="3")),
    ]
    run = api.start(chat={"message": "Add"})
    wait_until(lambda: len(api.thread(run)["turns"][0]["items"]) == 3)
    with api.following(run) as events:
        items = next(events)["turn"]["items"]
        gate.set()
        rest = list(events)
    assert [item["type"] for item in items] == ["text", "call", "text"]
    assert items[-1]["text"] + words_in(rest) == rest[-1]["result"]["answer"] == "It is " * 50 + "3"


def tool_call(name, call_id="call_0", **arguments):
    return {"index": 0, "id": call_id, "function": {"name": name, "arguments": json.dumps(arguments)}}


def test_a_thread_read_at_any_moment_and_the_events_after_it_make_the_whole(api):
    answer = " ".join(map(str, range(300)))
    run = api.start(chat=chat(*([call("add", a=a, b=1)] for a in range(12)), answer))
    seen = []
    while not seen or seen[-1]["run"]:
        seen.append(api.thread(run))
    events = api.follow(run)
    assert len(seen) > 1
    for thread in seen[:-1]:
        if thread["run"]["after"] >= 0:
            items = thread["turns"][0]["items"]
            later = [event for event in events if event["id"] > thread["run"]["after"]]
            assert "".join(item["text"] for item in items if item["type"] == "text") + words_in(later) == answer
            done = [item for item in [*items, *later] if item.get("state") == "done"]
            assert len({item["call_id"] for item in done}) == 12


def test_an_ended_run_is_let_go_with_its_credentials(api, model, gate, monkeypatch):
    monkeypatch.setattr(registry, "MOST_KEPT", 1)
    model.replies = [gated("Hi", gate, delta("stop"))]
    run = api.start(chat={"message": "Hi", "credentials": {"TOKEN": "credential-0123456789"}})
    ticket = weakref.ref(api.server.service.detached._going[None, run["id"]].handle)
    gate.set()
    assert words_in(api.follow(run)) == "Hi"
    wait_until(lambda: gc.collect() is None or ticket() is None)
    api.follow(api.start(chat={"message": "Another"}))
    assert [event["type"] for event in api.follow(run)] == ["turn", "result"]
    assert not any(b"credential-0123456789" in path.read_bytes() for path in home().glob("threads.sqlite*"))


def test_a_run_is_its_user_s_alone_and_goes_with_its_thread(api, model, gate):
    model.replies = [gated("Ann's", gate, delta("stop"))]
    ann = {"Tooldeck-User": "ann"}
    run = api.start("same", chat={"message": "Hi", "user": "ann"})
    for other in ({}, {"Tooldeck-User": "bob"}):
        for method, path in [("GET", ""), ("GET", "/events"), ("POST", "/stop")]:
            assert api.request(method, f"/runs/same{path}", headers=other).status_code == 404
    wait_until(lambda: model.requests)
    assert words_in(api.follow(api.start("same", chat={"message": "Nobody's"}))) == "Nobody's"
    gate.set()
    assert api.follow(run, headers=ann)[-1]["result"]["answer"] == "Ann's"
    assert [api.get("/whoami", headers=headers).json() for headers in (ann, {})] == [{"user": "ann"}, {"user": None}]
    api.delete(f"/threads/{run['thread_id']}", headers=ann)
    assert [api.get("/runs/same/events", headers=headers).status_code for headers in (ann, {})] == [404, 200]


def test_a_question_stays_open_over_a_reload_and_is_recorded_without_its_answer(api):
    run = api.start(chat=chat([call("interview")], "Done", questions=True))
    with api.following(run) as events:
        asked = until("question", events)
    thread = api.thread(run)
    assert thread["turns"][0]["items"][1] == {name: asked[name] for name in ("type", "question", "state")}
    path = f"/questions/{asked['question']['id']}"
    assert api.post(path, json={"answer": {"name": "Lin"}}, params={"user": "bob"}).status_code == 404
    assert api.post(path, json={"answer": {"name": "Lin"}}).status_code == 204
    closed, result, *_ = api.follow(run, thread["run"]["after"])
    assert (closed["state"], result["call"]["result"]) == ("answered", "Lin, 30")
    assert api.thread(run)["turns"][0]["items"][1] == {**thread["turns"][0]["items"][1], "state": "answered"}
    assert api.post(path, json={"answer": None}).status_code == 404


@pytest.mark.parametrize("reason", [None, "expired", "ended"])
def test_a_question_that_is_declined_says_why(serve, monkeypatch, reason):
    monkeypatch.setattr(questions, "PATIENCE_SECONDS", 0.1 if reason == "expired" else 600)
    api = serve({"lab": lab()}) if reason == "ended" else serve()
    run = api.start(chat=chat([call("interview")], questions=True))
    with api.following(run) as events:
        asked = until("question", events)["question"]
        if reason == "ended":
            api.ok(f"/runs/{run['id']}/stop")
        elif reason is None:
            api.post(f"/questions/{asked['id']}", json={"answer": None})
        item = until("turn", events)["turn"]["items"][1]
    assert (item["state"], item.get("reason")) == ("declined", reason)


def test_a_decision_binds_to_the_call_that_was_shown(api, model, log):
    def pause(text):
        model.replies = [event_stream(delta("tool_calls", tool_calls=[tool_call("lab__erase", log=log, text=text)]))]
        return until("turn", api.follow(api.start(chat={"message": "Erase", "thread_id": "t"})))["turn"]["items"][0]

    def decision(shown, **verdict):
        return {"thread_id": "t", "approve": {shown["call_id"]: {"approval": shown["approval"], **verdict}}}

    stale = pause("seen")
    api.delete("/threads/t")
    shown = pause("unseen")
    assert (stale["call_id"], shown["state"]) == (shown["call_id"], "waiting")
    for approved in (True, False):
        assert api.post("/runs", json={"id": "r", "resume": decision(stale, approved=approved)}).status_code == 409
        assert api.post("/resume", json=decision(stale, approved=approved)).status_code == 409
    edit = decision(shown, approved=True, arguments={"log": log, "text": "edited"})
    assert api.follow(api.start("r", resume=edit))[0]["call"]["arguments"]["text"] == "edited"
    assert (api.start("r", resume=edit)["status"], lines(log)) == ("ok", ["edited"])


def test_a_call_that_still_waits_keeps_its_approval(serve, log):
    api = serve({"lab": lab(parallel=True)})
    run = api.start(chat=chat([call("erase", log=log, text="a"), call("erase", log=log, text="b")]))
    for shown, approved in zip(api.follow(run)[-2]["turn"]["items"], (False, True), strict=True):
        approve = {shown["call_id"]: {"approved": approved, "approval": shown["approval"]}}
        events = api.follow(api.start(resume={"thread_id": run["thread_id"], "approve": approve, "reason": "No"}))
        assert until("tool_result", events)["state"] == ("done" if approved else "denied")
    assert ([item["state"] for item in events[-2]["turn"]["items"][:2]], lines(log)) == (["denied", "done"], ["b"])


@pytest.mark.parametrize("is_patient", [True, False])
def test_shutdown_waits_for_a_run_that_nobody_follows_or_records_why_not(serve, model, gate, is_patient):
    api = serve()
    model.replies = [gated("Once", gate, delta("stop", content=" upon"))]
    run = api.start(chat={"message": "Tell"})
    wait_until(lambda: api.thread(run)["turns"][0]["items"])
    stopping = loop.submit(api.server.stop(60 if is_patient else 0))
    wait_until(api.server.serving.done)
    if is_patient:
        assert not stopping.done()
        gate.set()
    stopping.result(60)
    (turn,) = serve().thread(run)["turns"]
    ending = ("ok", None, "Once upon") if is_patient else ("unfinished", "unavailable", "Once")
    assert (turn["status"], turn["error_code"], turn["items"][0]["text"], turn["stopped"]) == (*ending, False)


def test_a_run_can_be_stopped_before_its_task_is_stored(api, model, monkeypatch):
    monkeypatch.setattr(registry, "_PATIENCE_SECONDS", 0.1)
    with ThreadPoolExecutor(1) as pool, api.server.service.store.lock_run("early"):  # as another replica might
        starting = pool.submit(api.post, "/runs", json={"id": "early", "chat": {"message": "Hi"}})
        wait_until(lambda: len(api.server.service.runs))
        api.post("/runs/early/stop")
        assert "stopped before it began" in starting.result().json()["error"]
    assert (len(api.server.service.runs), model.requests, api.get("/threads").json()) == (0, [], [])


def test_a_provider_s_failure_is_the_run_s_result(api, model):
    model.replies = [error(400, "Not today")]
    result = api.follow(api.start(chat={"message": "Hi"}))[-1]["result"]
    assert (result["status"], result["error_code"]) == ("error", "model_failed") and "Not today" in result["error"]


def test_an_answer_that_no_replica_takes_is_not_left_in_the_database(serve, monkeypatch):
    monkeypatch.setattr(registry, "_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(RunTable, "asked_among", lambda table, runs: [])  # as if the one that has the run were frozen
    one, other = serve({"lab": lab()}), serve()
    run = one.start(chat=chat([call("interview")], questions=True))
    wait_until(lambda: len(other.thread(run)["turns"][0]["items"]) == 2)
    question = other.thread(run)["turns"][0]["items"][1]["question"]
    assert other.post(f"/questions/{question['id']}", json={"answer": {"name": "Lin"}}).status_code == 503
    assert other.server.service.store.runs.find(run["id"]).answer is None


def test_a_page_to_visit_is_shown_whole_and_stored_without_its_secret(serve):
    server, key = FastMCP("door"), "own-key-0123456789"
    secrets.remember(key, own=True)

    @server.tool()
    async def visit(ctx: Context) -> str:
        return (await ctx.elicit_url("Go there", f"https://example.com/?key={key}", "1")).action

    api = serve({"door": server})
    run = api.start(chat=chat([call("visit")], questions=True))
    with api.following(run) as events:
        asked = until("question", events)["question"]
        assert api.thread(run)["turns"][0]["items"][1]["question"] == asked and asked["url"].endswith(key)
        api.post(f"/questions/{asked['id']}", json={"answer": {}})
        assert until("turn", events)["turn"]["items"][1]["question"]["url"] == "https://example.com/?key=***"
    assert not any(key.encode() in path.read_bytes() for path in home().glob("threads.sqlite*"))


def test_a_turn_that_begins_while_its_thread_is_read_is_not_given_the_last_one_s_status(api, model, gate, monkeypatch):
    def find_then_begin(store, thread_id, find=Store.find):
        thread = find(store, thread_id)
        monkeypatch.setattr(Store, "find", find)
        api.start(chat={"message": "Second", "thread_id": "t"})
        return thread

    api.ok("/chat", message="First", thread_id="t")
    model.replies = [gated("Once", gate)]
    monkeypatch.setattr(Store, "find", find_then_begin)
    thread = api.get("/threads/t").json()
    assert ([turn["status"] for turn in thread["turns"]], thread["running"]) == (["ok", "running"], True)


def test_a_turn_that_ends_while_its_earlier_run_is_read_is_not_unfinished(api, model, gate, log, monkeypatch):
    def find_then_end(store, thread_id, find=Store.find):
        thread = find(store, thread_id)
        monkeypatch.setattr(Store, "find", find)
        gate.set()
        api.follow(resumed)
        return thread

    paused = api.start(chat=chat([call("erase", log=log)]))
    api.follow(paused)
    model.replies = [gated("Done", gate, delta("stop"))]
    resumed = api.start(resume={"thread_id": paused["thread_id"], "approve": True})
    monkeypatch.setattr(Store, "find", find_then_end)
    assert api.get(f"/runs/{paused['id']}").json()["status"] == "ok"


def test_a_call_that_a_stop_cut_off_is_warned_of_once(serve):
    api = serve({"s": busy()})
    run = api.start(chat={"message": script([call("work", tag="a", after="never")])})
    wait_until(lambda: "a began" in lines("ledger"))
    api.post(f"/runs/{run['id']}/stop")
    api.ok("/chat", message="What happened?", thread_id=run["thread_id"])
    assert [str(turn["warnings"]).count("is unknown") for turn in api.thread(run)["turns"]] == [1, 0]
