import asyncio
import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.model import call, script
from support.servers import lab, lines, wait_until

from tooldeck import ConfigError, Question, loop
from tooldeck.serve import questions, runs

INTERVIEW = script([call("interview")])


def slow(log, seconds=600):
    return script([call("sleep", seconds=seconds, log=str(log))])


@pytest.mark.parametrize("path", ["/chat", "/chat/stream"])
def test_a_client_that_leaves_cancels_its_run_and_the_thread_goes_on(api, tmp_path, path):
    log, connection = tmp_path / "log", http.client.HTTPConnection(api.base_url.host, api.base_url.port)
    body = json.dumps({"message": slow(log), "thread_id": "t"})
    connection.request("POST", path, body, {"content-type": "application/json"})
    wait_until(lambda: lines(log))
    connection.close()
    wait_until(lambda: lines(log) == ["started", "cancelled"])
    assert api.ok("/chat", message="Still there?", thread_id="t")["content"] == "Still there?"


def test_a_busy_thread_is_a_conflict(api, tmp_path):
    with api.events("/chat/stream", message=slow(tmp_path / "log"), thread_id="t"):
        for path in ("/chat", "/chat/stream"):
            response = api.post(path, json={"message": "Me too", "thread_id": "t"})
            assert response.status_code == 409 and "busy" in response.json()["error"]
        assert api.delete("/threads/t").status_code == 409


def test_runs_past_the_limit_are_refused_until_one_ends(serve, tmp_path):
    api = serve(max_runs=1)
    with api.events("/run/stream", task=slow(tmp_path / "log")):
        response = api.post("/run", json={"task": "One more"})
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert api.get("/health").json() == {"status": "ok"}
    wait_until(lambda: not api.server.service.runs)
    assert api.ok("/run", task="One more")["status"] == "ok"


def test_replies_are_not_held_back_by_nagles_algorithm(api):
    api.get("/health")
    (connection,) = api.server._host.server_state.connections
    assert connection.transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_quiet_stream_has_a_heartbeat(api, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "HEARTBEAT_SECONDS", 0.01)
    with api.stream("POST", "/run/stream", json={"task": slow(tmp_path / "log")}) as response:
        assert ": waiting" in response.iter_lines()


def test_runs_that_outlast_the_drain_are_told_so(api, tmp_path):
    with ThreadPoolExecutor() as pool, api.events("/run/stream", task=slow(tmp_path / "streamed")) as events:
        whole = pool.submit(api.post, "/run", json={"task": slow(tmp_path / "whole")})
        wait_until(lambda: lines(tmp_path / "whole"))
        loop.run(api.server.stop(0))
        result = list(events)[-1]["result"]
        assert "shutting down" in result["error"] and result["error_code"] == "unavailable"
        assert whole.result().status_code == 503


@pytest.fixture
def asking(serve):
    """A server of its own, since one that another run is using has its questions declined."""
    return serve({"lab": lab()})


def asked(events):
    return next(event["question"] for event in events if event["type"] == "question")


def test_a_question_stays_open_until_an_answer_fits(asking):
    with asking.events("/chat/stream", message=INTERVIEW, questions=True) as events:
        question = asked(events)
        assert (question["server"], question["message"]) == ("lab", "Who are you?")
        path = f"/questions/{question['id']}"
        assert "$.name" in asking.post(path, json={"answer": {"name": 1}}).json()["error"]
        assert asking.post(path, json={"answer": {"name": "小明"}}).status_code == 204
        assert asking.post(path, json={"answer": None}).status_code == 404
        assert list(events)[-1]["result"]["content"] == "小明, 30"


def test_a_slow_pattern_in_a_question_holds_up_nothing_else():
    async def answer_slowly():
        open_questions, shown = questions.Questions(), asyncio.Queue()
        question = Question("lab", "Name?", {"properties": {"name": {"pattern": r"^(a|aa)+$"}}})
        waiting = asyncio.create_task(open_questions.ask(None, shown.put_nowait, asyncio.current_task(), question))
        question_id = (await shown.get()).id
        checking = asyncio.create_task(open_questions.answer(None, question_id, {"name": "a" * 80 + "!"}))
        await asyncio.sleep(0)
        assert not checking.done()
        with pytest.raises(ConfigError, match="Simplify it"):
            await checking
        await open_questions.answer(None, question_id, {"name": "aa"})
        return await waiting

    assert asyncio.run(answer_slowly()) == {"name": "aa"}


def test_a_question_that_nobody_answers_is_declined(asking, monkeypatch):
    assert asking.ok("/chat", message=INTERVIEW, questions=True)["content"] == "decline"
    assert asking.all_events("/chat/stream", message=INTERVIEW)[-1]["result"]["content"] == "decline"
    monkeypatch.setattr(questions, "PATIENCE_SECONDS", 0.01)
    assert asking.all_events("/chat/stream", message=INTERVIEW, questions=True)[-1]["result"]["content"] == "decline"


def test_shutdown_declines_open_questions(asking):
    with asking.events("/chat/stream", message=INTERVIEW, questions=True) as events:
        asked(events)
        loop.run(asking.server.stop())
        assert list(events)[-1]["result"]["content"] == "decline"


def test_a_question_closes_when_its_client_leaves(asking):
    with asking.events("/chat/stream", message=INTERVIEW, questions=True) as events:
        path = f"/questions/{asked(events)['id']}"
    wait_until(lambda: asking.post(path, json={"answer": {}}).status_code == 404, 10)
    with asking.events("/chat/stream", message=INTERVIEW, questions=True) as events:
        asking.post(f"/questions/{asked(events)['id']}", json={"answer": {"name": "Next"}})
        assert list(events)[-1]["result"]["content"] == "Next, 30"
