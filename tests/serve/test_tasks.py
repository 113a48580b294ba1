import json
from pathlib import Path

import pytest
from support.model import call, error, script
from support.servers import crm, lines, raw, write_config

from tooldeck import Result

ADD = script([call("add", a=1, b=2)], "It is {results}")


def test_a_chat_starts_a_thread_and_goes_on_in_it(api, model):
    first = api.ok("/chat", message="我叫小明")
    assert (first["status"], first["content"], first["answer"]) == ("ok", "我叫小明", "我叫小明")
    second = api.ok("/chat", message=ADD, thread_id=first["thread_id"])
    assert (second["content"], second["thread_id"]) == ("It is 3", first["thread_id"])
    assert model.requests[-1]["messages"][1]["content"] == "我叫小明"
    assert api.ok("/chat", message="Another")["thread_id"] != first["thread_id"]


def test_a_run_gives_the_result_and_stores_nothing(api):
    data = api.ok("/run", task=ADD)
    assert Result.from_dict(data).to_dict() == data
    assert (data["answer"], data["thread_id"], data["tool_calls"][0]["tool"]) == ("It is 3", None, "add")
    assert api.get("/threads").json() == []


@pytest.mark.parametrize(("path", "field"), [("/chat/stream", "message"), ("/run/stream", "task")])
def test_a_stream_has_every_kind_of_event_and_ends_with_the_result(api, path, field):
    events = api.all_events(path, **{field: script([call("report")], "One\u2028line, 完成")})
    kinds = list(dict.fromkeys(event["type"] for event in events))
    assert kinds == ["tool_call", "progress", "log", "tool_result", "token", "result"]
    assert "".join(it["text"] for it in events if it["type"] == "token") == "One\u2028line, 完成"
    assert events[-1]["result"]["answer"] == "One\u2028line, 完成"


def test_a_client_cannot_change_what_the_config_fixes(serve, tmp_path):
    api, log = serve({"crm": crm(arguments={"*": {"tenant_id": "${user.id}"}})}), str(tmp_path / "log")
    body = {"task": script([call("delete_customer", log=log, name="a", tenant_id="bob")]), "user": "ann"}
    assert api.post("/run", json=body | {"arguments": {"crm": {"tenant_id": "bob"}}}).is_client_error
    paused = api.ok("/run", **body, credentials={"id": "bob"})
    (pending,), where = paused["pending"], {"thread_id": paused["thread_id"], "user": "ann"}
    edit = {pending["id"]: {"approved": True, "arguments": pending["arguments"] | {"tenant_id": "bob"}}}
    assert pending["fixed"] == {"tenant_id": "ann"}
    assert "which is fixed" in api.post("/resume", json=where | {"approve": edit}).json()["error"]
    assert api.ok("/resume", **where, approve=True)["status"] == "ok" and lines(log) == ["ann a"]


def test_a_failed_run_is_a_result(api, model):
    model.replies.append(error(400, "No such model"))
    result = api.ok("/run", task="Hello")
    assert result["status"] == "error" and "No such model" in result["error"]


def test_output_fits_the_schema(api):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    assert api.ok("/run", task=script([call("final_answer", n=3)]), output_schema=schema)["output"] == {"n": 3}


def test_nan_in_arguments_is_still_json(api):
    response = api.post("/run", json={"task": script([["echo", '{"text": NaN}']])})
    assert json.loads(response.text, parse_constant=pytest.fail)["tool_calls"]


def test_a_client_can_lower_the_limits_but_not_raise_them(serve):
    api = serve(max_steps=3, timeout=30, max_total_tokens=2_000_000)
    assert api.ok("/run", task=ADD, max_total_tokens=1)["error_code"] == "max_total_tokens"
    assert api.ok("/run", task=ADD, max_steps=1, timeout=30)["status"] == "limit"
    for name, asked in (("max_steps", 4), ("timeout", 31), ("max_total_tokens", 2_000_001)):
        response = api.post("/run", json={"task": ADD, name: asked})
        assert response.status_code == 400 and f"{name} of at most" in response.json()["error"]


def test_a_template_is_a_name_or_a_question_and_never_a_path(serve, model, tmp_path):
    Path("prompts").mkdir()
    Path("prompts/greet.md").write_text("---\nquestions: [Salute a colleague]\n---\nHello {who}", encoding="utf-8")
    for name in ("private.md", "private", "私人 文件.txt"):
        Path(name).write_text("confidential", encoding="utf-8")
    api = serve(write_config(one=raw("ping")))
    for wanted in ("greet", "please salute my colleague"):
        assert api.ok("/run", template=wanted, variables={"who": "小红"})["answer"] == "Hello 小红"
    listed = {it["name"]: it for it in api.get("/templates").json()}
    assert listed["greet"]["variables"] == {"who": None} and "system" not in listed
    for path in ("private.md", "private", "私人 文件.txt", str(tmp_path / "private.md"), "prompts/../private.md"):
        assert "confidential" not in api.post("/run", json={"template": path}).text
    assert "confidential" not in json.dumps(model.requests)
    assert 'Did you mean "greet"' in api.post("/run", json={"template": "gret"}).json()["error"]
    assert "needs a value for: who" in api.post("/run/stream", json={"template": "greet"}).json()["error"]


def nested(depth):
    return '{"not":' * depth + "{}" + "}" * depth


@pytest.mark.parametrize(
    ("path", "body", "status", "says"),
    [
        ("/chat", "{}", 422, '"message": Field required'),
        ("/chat", '{"message": 1}', 422, '"message"'),
        ("/chat", '{"message": " "}', 400, "empty"),
        ("/chat/stream", '{"message": " "}', 400, "empty"),
        ("/chat", '{"message": "a",}', 422, "not valid JSON"),
        ("/chat", "[]", 422, "JSON object"),
        ("/chat", '{"message": "你好"}'.encode("gbk"), 400, "UTF-8"),
        ("/chat", '{"message": "a", "thread": "t"}', 422, 'no field "thread"'),
        ("/chat", r'{"message": "a", "thread_id": "\u0000"}', 400, "printable"),
        ("/run", '{"task": "a", "prompt": "private.md"}', 422, 'no field "prompt"'),
        ("/run", '{"task": "a", "timeout": NaN}', 422, '"timeout"'),
        ("/run", '{"task": "a", "output_schema": {"type": 1}}', 400, "not valid JSON Schema"),
        ("/run", '{"task": "a", "output_schema": {"$schema": []}}', 400, "not valid JSON Schema"),
        pytest.param("/run", f'{{"task": "a", "output_schema": {nested(500)}}}', 422, "nesting", id="deep"),
        ("/resume", '{"thread_id": "t", "approve": "no"}', 422, '"approve'),
        ("/resume", '{"thread_id": "t", "approve": true}', 404, 'no thread "t"'),
        ("/nowhere", "{}", 404, "/docs"),
        ("/health", "{}", 405, "Method Not Allowed"),
    ],
)
def test_bad_input_is_explained(api, model, path, body, status, says):
    response = api.post(path, content=body, headers={"content-type": "application/json"})
    assert (response.status_code, response.json().keys() - {"code", "subject"}) == (status, {"error"})
    assert says in response.json()["error"] and not model.requests


def test_a_forgotten_content_type_is_named(api):
    response = api.post("/chat", content='{"message": "a"}', headers={"content-type": "text/plain"})
    assert "Content-Type: application/json" in response.json()["error"]


def test_an_approved_call_runs_once_even_on_a_later_server(serve, tmp_path):
    log = str(tmp_path / "log")
    paused = serve().ok("/run", task=script([call("record", log=log, text="other"), call("erase", log=log)]))
    assert (paused["status"], paused["pending"][0]["tool"], lines(log)) == ("paused", "erase", ["other"])
    later, decision = serve(), {"thread_id": paused["thread_id"], "approve": True}
    assert later.get(f"/threads/{paused['thread_id']}").json()["pending"] == paused["pending"]
    assert later.all_events("/resume/stream", **decision)[-1]["result"]["status"] == "ok"
    assert later.post("/resume", json=decision).status_code == 409
    assert lines(log) == ["other", "erased"]


def test_an_edited_call_runs_and_an_edit_that_does_not_fit_is_refused(api, tmp_path):
    log = str(tmp_path / "log")
    (waiting,) = api.ok("/chat", message=script([call("erase", log=log)]), thread_id="t")["pending"]

    def edit(**arguments):
        return {"thread_id": "t", "approve": {waiting["id"]: {"approved": True, "arguments": arguments}}}

    refused = api.post("/resume", json=edit(text="edited"))
    assert (refused.status_code, "'log' is a required property" in refused.json()["error"]) == (400, True)
    edited = {"log": log, "text": "edited"}
    assert api.ok("/resume", **edit(**edited))["tool_calls"][0]["arguments"] == edited
    assert (api.get("/threads/t").json()["messages"][1]["call"]["arguments"], lines(log)) == (edited, ["edited"])


def test_calls_are_decided_one_by_one_and_a_denial_has_its_reason(api, tmp_path):
    log = str(tmp_path / "log")
    task = script([call("erase", log=log, text="a"), call("erase", log=log, text="b")])
    first, second = api.ok("/chat", message=task, thread_id="t")["pending"]
    assert api.ok("/resume", thread_id="t", approve={first["id"]: True})["pending"] == [second]
    assert (
        "Their reason: 不要"
        in api.ok("/resume", thread_id="t", approve={second["id"]: False}, reason="不要")["content"]
    )
    assert lines(log) == ["a"]


def test_a_decision_with_no_ids_that_is_sent_twice_does_not_decide_the_next_call(api, tmp_path):
    log = str(tmp_path / "log")
    api.ok("/chat", message=script(*([call("erase", log=log, text=text)] for text in "ab")), thread_id="t")
    (second,) = api.ok("/resume", thread_id="t", approve=True)["pending"]
    again = api.post("/resume", json={"thread_id": "t", "approve": True})
    assert (again.status_code, second["id"] in again.json()["error"], lines(log)) == (409, True, ["a"])
    api.ok("/chat", message=script([call("erase", log=log, text="c")]), thread_id="t")
    assert api.ok("/resume", thread_id="t", approve=True)["status"] == "ok"
