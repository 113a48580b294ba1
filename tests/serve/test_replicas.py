"""Detached runs across two `tooldeck serve` processes that share a database."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.model import ScriptedModel, call, delta, gated, script
from support.servers import lab, lines, wait_until, write_config
from support.web import serve_command


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def site(request, tmp_path_factory):
    """The model, two replicas, and a function that starts another."""
    folder = tmp_path_factory.mktemp("site")
    write_config(folder / "config.json", lab=lab())
    url = request.getfixturevalue("new_database")() if request.param == "postgres" else ""
    with ScriptedModel() as model, contextlib.ExitStack() as stack:
        environment = {**model.environment, "TOOLDECK_HOME": str(folder / "home"), "TOOLDECK_DATABASE_URL": url}

        def start():
            with contextlib.chdir(folder):
                return stack.enter_context(serve_command("--config", "config.json", environment=environment))

        one, other = start(), start()
        yield model, one, other, start
        assert "Traceback" not in one.stderr() + other.stderr()


@pytest.fixture
def log(tmp_path):
    return str(tmp_path / "log")


def turn_where(condition, events):
    return next(event["turn"] for event in events if event["type"] == "turn" and condition(event["turn"]))


def race(replicas, run_id, **body):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda replica: replica.start(run_id, **body), replicas * 2))
    assert len({(run["thread_id"], run["started"]) for run in runs}) == 1
    results = [replica.follow(runs[0])[-1]["result"] for replica in replicas]
    assert results[0] == results[1]
    return results[0]


def test_replicas_that_race_on_one_id_start_it_once(site, log):
    _, *replicas, _ = site
    message = script([call("record", log=log, text="first")], [call("erase", log=log)])
    paused = race(replicas, "raced", chat={"message": message})
    assert race(replicas, "approved", resume={"thread_id": paused["thread_id"], "approve": True})["status"] == "ok"
    assert (paused["status"], lines(log)) == ("paused", ["first", "erased"])


def test_another_replica_follows_a_run_answers_its_question_and_stops_it(site, log):
    _, one, other, _ = site
    message = script([call("interview")], [call("sleep", seconds=600, log=log)])
    run = one.start(chat={"message": message, "questions": True, "user": "ann"})
    assert other.post(f"/runs/{run['id']}/stop").status_code == 404
    ann = {"user": "ann"}
    with other.following(run, headers={"Tooldeck-User": "ann"}) as events:
        asked = turn_where(lambda turn: len(turn["items"]) == 2, events)["items"][1]["question"]
        assert other.thread(run, **ann)["run"] == {"id": run["id"], "started": run["started"], "after": -1}
        path = f"/questions/{asked['id']}"
        assert other.post(path, json={"answer": {"age": "old"}}, params=ann).status_code == 400
        assert other.post(path, json={"answer": {"name": "Lin"}}, params=ann).status_code == 204
        wait_until(lambda: lines(log))
        assert other.post(f"/runs/{run['id']}/stop", params=ann).status_code == 200
        turn = turn_where(lambda turn: turn["status"] != "running", events)
    assert [item["state"] for item in turn["items"]] == ["done", "answered", "interrupted"]
    assert (turn["stopped"], turn["items"][0]["call"]["result"]) == (True, "Lin, 30")
    assert one.thread(run, **ann)["turns"] == [turn]


def test_a_turn_that_belongs_to_a_request_shows_as_running_elsewhere(site):
    model, one, other, _ = site
    gate = threading.Event()
    model.replies = [gated("Once", gate, delta("stop"))]

    def seen():
        thread = other.get("/threads/tied").json()
        return thread["running"], thread["turns"][0]["status"], thread["run"]

    with one.events("/chat/stream", message="Tell", thread_id="tied"):
        assert seen() == (True, "running", None)
    wait_until(lambda: seen() == (False, "unfinished", None))
    gate.set()


def test_the_run_of_a_replica_that_is_killed_ends_unfinished(site, log):
    _, _, other, start = site
    doomed = start()
    body = {"message": script([call("add", a=1, b=2)], [call("sleep", seconds=600, log=log)]), "only": ["lab", "x"]}
    run = doomed.start(chat=body)
    wait_until(lambda: lines(log))
    with other.following(run) as events:
        assert next(events)["turn"]["status"] == "running"
        doomed.process.kill()
        *_, ending, last = events
    assert [item["state"] for item in ending["turn"]["items"]] == ["done", "interrupted"] and ending["turn"]["warnings"]
    assert last["result"]["status"] == other.start(run["id"], chat=body)["status"] == "unfinished"
    wait_until(lambda: not other.thread(run)["running"])
    assert other.ok("/chat", message="Next", thread_id=run["thread_id"])["answer"] == "Next"
    assert lines(log).count("started") == 1


def test_threads_are_renamed_and_found_by_any_text_in_any_case(site):
    _, one, other, _ = site
    for thread_id, message in [("Notes/2", "Привет, 100% 杭州"), ("plain", "Hello_world")]:
        one.ok("/chat", message=message, thread_id=thread_id, user="finder")

    def found(text, user="finder"):
        return [thread["id"] for thread in other.get("/threads", params={"q": text, "user": user}).json()]

    def rename(title, user="finder"):
        return other.patch("/threads/Notes/2", json={"title": title}, params={"user": user}).status_code

    assert [found(text) for text in ("привет", "%", "杭州", "notes/")] == [["Notes/2"]] * 4
    assert [found(text) for text in ("_", "finder", "\0", "")] == [["plain"], [], [], ["plain", "Notes/2"]]
    assert (rename(" \n"), rename("Mine", "bob"), rename(" New\n\0name ")) == (422, 404, 204)
    one.ok("/chat", message="Again", thread_id="Notes/2", user="finder")
    assert (found("new name"), found("new name", "bob")) == (["Notes/2"], [])


def test_an_id_that_is_used_again_gives_nothing_of_the_deleted_thread(site):
    _, one, other, _ = site
    run = one.start("again", chat={"message": "Deleted"})
    one.follow(run)
    other.delete(f"/threads/{run['thread_id']}")
    events = one.follow(other.start("again", chat={"message": "New"}))
    assert "Deleted" not in str(events) and events[-1]["result"]["answer"] == "New"


def asked_by(replica, *, seen_by):
    """A run, and the path at which its question is answered."""
    run = replica.start(chat={"message": script([call("interview")]), "questions": True})
    with seen_by.following(run) as events:
        question = turn_where(lambda turn: len(turn["items"]) == 2, events)["items"][1]["question"]
    return run, f"/questions/{question['id']}"


def test_an_answer_that_another_replica_accepts_is_the_one_that_counts(site):
    _, one, other, _ = site
    run, path = asked_by(one, seen_by=other)
    replies = [replica.post(path, json={"answer": {"name": name}}) for replica, name in [(other, "Lin"), (one, "Bo")]]
    assert [reply.status_code for reply in replies] == [204, 404]
    assert one.follow(run)[-1]["result"]["answer"] == "Lin, 30"
