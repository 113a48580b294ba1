import threading
from pathlib import Path

import openai
import pytest
from pydantic import BaseModel
from support.model import call, delta, error, event_stream, gated, opening, script
from support.servers import lab, lines
from support.web import API_KEY

ADD = script([call("add", a=1, b=2)], "It is {results}")


@pytest.fixture
def client(serve):
    api = serve(api_key=API_KEY, max_steps=2)
    with openai.OpenAI(base_url=f"{api.url}/v1", api_key=API_KEY) as made:
        made.api = api
        yield made


def user(content):
    return {"role": "user", "content": content}


def ask(client, *messages, stream=False):
    if not stream:
        return client.chat.completions.create(model="any", messages=messages, temperature=0)
    with client.chat.completions.stream(model="any", messages=messages, stream_options={"include_usage": True}) as it:
        list(it)
        return it.current_completion_snapshot


both_ways = pytest.mark.parametrize("stream", [False, True])


def test_the_agent_is_the_one_model(client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("tooldeck").id] == ["tooldeck"]


@both_ways
def test_it_uses_its_tools_and_the_clients_history(client, model, stream):
    Path("private.md").write_text("confidential", encoding="utf-8")
    earlier = [user("你好"), {"role": "assistant", "content": "Hello"}]
    system = {"role": "system", "content": "private.md"}
    completion = ask(client, system, *earlier, user([{"type": "text", "text": ADD}]), stream=stream)
    choice = completion.choices[0]
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", "It is 3", "stop")
    assert completion.usage.completion_tokens == 14
    prompt, *sent = model.requests[0]["messages"]
    assert sent == [*earlier, user(ADD)]
    assert "private.md" in prompt["content"] and "confidential" not in prompt["content"]
    assert client.api.get("/threads").json() == []


def test_thoughts_are_streamed_apart_from_the_answer(client, model):
    model.replies.append(event_stream(delta(content="<think>Bergen?"), delta("stop", content="</think>Oslo")))
    message = ask(client, user("Capital?"), stream=True).choices[0].message
    assert (message.role, message.reasoning_content, message.content) == ("assistant", "Bergen?", "Oslo")


def test_rejected_text_is_set_apart_from_the_answer(client, model):
    gate = threading.Event()
    model.replies.append(gated("Half an", gate, delta("error")))
    chunks = opening(gate, client.chat.completions.create(model="any", messages=[user("Whole")], stream=True))
    half, notice, answer = "".join(chunk.choices[0].delta.content or "" for chunk in chunks).split("\n\n")
    assert (half, answer) == ("Half an", "Whole") and "withdrawn" in notice


def test_text_before_a_call_is_its_own_paragraph(client, model):
    made = {"index": 0, "id": "c", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}
    model.replies.append(event_stream(delta(content="Adding."), delta("tool_calls", tool_calls=[made]), "[DONE]"))
    assert ask(client, user(ADD), stream=True).choices[0].message.content == "Adding.\n\nIt is 3"


def test_structured_output(client):
    class Sum(BaseModel):
        total: int

    messages = [user(script([call("final_answer", total=3)]))]
    completion = client.chat.completions.parse(model="tooldeck", messages=messages, response_format=Sum)
    assert completion.choices[0].message.parsed == Sum(total=3)


@both_ways
def test_a_limit_is_a_length_finish(client, stream):
    choice = ask(client, user(script([call("count")], [call("count")])), stream=stream).choices[0]
    assert choice.finish_reason == "length" and "Stopped after 2 model calls" in choice.message.content


@both_ways
def test_a_pause_names_the_thread_that_resumes_it(client, tmp_path, stream):
    log = str(tmp_path / "log")
    text = ask(client, user(script([call("erase", log=log)])), stream=stream).choices[0].message.content
    (thread,) = client.api.get("/threads").json()
    assert f"tooldeck approve {thread['id']}" in text and not lines(log)
    assert client.api.ok("/resume", thread_id=thread["id"], approve=True)["content"] == "erased"


@both_ways
def test_a_failed_run_raises_and_is_not_tried_again(client, model, stream):
    model.replies.append(error(400, "No such model"))
    with pytest.raises(openai.InternalServerError, match="No such model"):
        ask(client, user("Hello"), stream=stream)
    assert len(model.requests) == 1


def test_a_failure_in_mid_stream_raises(client, model):
    model.replies += [event_stream(delta(content="Half")) for _ in range(4)]
    with pytest.raises(openai.APIError, match="cut off"):
        ask(client, user("Hello"), stream=True)


def test_refusals_have_openais_shape(client):
    with pytest.raises(openai.AuthenticationError) as refused:
        client.with_options(api_key="wrong").models.list()
    assert "API key" in refused.value.body["message"]
    with pytest.raises(openai.BadRequestError, match="only text"):
        ask(client, user([{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]))
    with pytest.raises(openai.BadRequestError, match="message from the user"):
        ask(client, {"role": "assistant", "content": "Hello"})


@both_ways
def test_usage_has_the_cost_or_null(client, monkeypatch, stream):
    assert ask(client, user(ADD), stream=stream).usage.cost is None
    monkeypatch.setenv("TOOLDECK_PRICES", '{"scripted": {"input": 0, "output": 1000}}')
    assert ask(client, user(ADD), stream=stream).usage.cost == pytest.approx(0.014)


def complete(api, task, **fields):
    return api.post("/v1/chat/completions", json={"messages": [user(task)], **fields})


def test_the_fields_that_narrow_a_run_apply_here_too(serve, model):
    api = serve(max_steps=2)
    assert complete(api, ADD, only=["lab__echo"]).status_code == 200
    assert model.offered() == ["lab__echo"]
    complete(api, "Hello", read_only=True)
    assert "lab__erase" not in model.offered()
    assert complete(api, ADD, max_steps=1).json()["choices"][0]["finish_reason"] == "length"
    refused = [{"max_steps": 3}, {"only": "lab"}, {"read_only": "perhaps"}]
    assert [complete(api, ADD, **fields).status_code for fields in refused] == [400, 422, 422]


def test_the_user_field_keeps_a_gateways_users_apart(serve):
    api, count = serve({"lab": lab()}), script([call("count")])
    replies = [complete(api, count, user=name).json() for name in ("ann", "bob", "ann", "", {"id": "ann"})]
    assert [reply["choices"][0]["message"]["content"] for reply in replies] == ["1", "1", "2", "1", "2"]


@both_ways
def test_warnings_reach_the_client_and_the_log_and_an_unknown_outcome_the_reader(serve, caplog, stream):
    api = serve({"lab": lab(toolTimeout=0.5, effects={"sleep": "write"}), "bad": {"command": "no-such-program"}})
    task = script([call("lab__sleep", seconds=5)], "All done.")
    with openai.OpenAI(base_url=f"{api.url}/v1", api_key="any") as client:
        reply = client.chat.completions.create(model="any", messages=[user(task)], stream=stream)
        if stream:
            chunks = list(reply)
            text, warnings = "".join(chunk.choices[0].delta.content or "" for chunk in chunks), chunks[-1].warnings
        else:
            text, warnings = reply.choices[0].message.content, reply.warnings
    assert text.startswith("All done.\n\n[") and '"sleep" has an unknown outcome' in text
    assert '"bad" is unavailable' in warnings[0] and all(warning in caplog.text for warning in warnings)
