"""What reaches the model of a task's files and of tools' images."""

import json
import logging
import re

import pytest
from langchain_core.tools import tool
from support import native, providers
from support.media import BLUE, GREEN, RED, camera, colours_in, encoded, image, pdf, pictures_in, word
from support.model import ScriptedModel, call, chat_openai, error, script
from support.servers import raw

import tooldeck
from tooldeck import Agent, Toolbox

TWO_SHOTS = script([call("red"), call("green")], "Seen.")
TOLD = "You cannot be shown images"


class Blind(ScriptedModel):
    refusal = (400, "Failed to deserialize the JSON body: unknown variant `image_url`, expected `text`")
    most = 0

    def handle(self, request):
        if len(pictures_in(request.json())) > self.most:
            self.refusals.append(self.refusal)
            return error(*self.refusal)
        return super().handle(request)


class Mistral(ScriptedModel):
    def objections(self, body):
        yield from super().objections(body)
        if "tool user" in " ".join(message["role"] for message in body["messages"]):
            yield "Unexpected role 'user' after role 'tool'"


@pytest.fixture
def box():
    shots = {"red": image(RED), "green": image(GREEN, kind="BMP"), "huge": image(BLUE, (3000, 1500)), "bad": b"\0" * 9}
    with Toolbox({"camera": camera(**shots)}) as toolbox:
        yield toolbox


def last_sent(host):
    return json.dumps(host.requests[-1])


@pytest.mark.parametrize(
    ("kind", "holder"),
    [
        (ScriptedModel, lambda body: [said for said in body["messages"] if said["role"] == "user"][1]),
        (providers.Gemini, lambda body: body["messages"][-1]),
        (Mistral, lambda body: body["messages"][-1]),
        (native.Responses, lambda body: [item.get("output") for item in body["input"]]),
        (native.Anthropic, lambda body: [block["content"] for block in body["messages"][-1]["content"]]),
        (native.Bedrock, lambda body: [block.get("toolResult") for block in body["messages"][-1]["content"]]),
        (native.Google, lambda body: body["contents"][-1]),
    ],
)
def test_each_provider_gets_images_where_it_takes_them(kind, holder, start_host, box):
    host = start_host(kind)
    with Agent(box, model=getattr(host, "spec", None)) as agent:
        result = agent.run(TWO_SHOTS, files=[image(BLUE)])
    assert (result.error, result.answer, result.warnings) == (None, "Seen.", [])
    assert colours_in(host.requests[-1]) == [BLUE, RED, GREEN] and colours_in(holder(host.requests[-1])) == [RED, GREEN]
    assert len(host.refusals) == (kind is Mistral) and "not shown" not in last_sent(host)
    assert result.tool_calls[0].attachments == [{"mime_type": "image/png", "data": encoded(image(RED))}]


def test_a_users_own_model_and_own_tool(model, box):
    @tool
    def draw() -> list:
        """Draws."""
        return [{"type": "image", "mime_type": "image/png", "base64": encoded(image(BLUE))}]

    for chosen in (chat_openai(), None):
        result = tooldeck.run(script([call("red"), call("draw")], "Seen."), box, model=chosen, tools=[draw])
        assert (result.answer, colours_in(model.requests[-1]), model.refusals) == ("Seen.", [RED, BLUE], [])


def test_a_thread_with_images_goes_on_with_other_providers(start_host, box):
    for turn, kind in enumerate([native.Anthropic, ScriptedModel, Blind, native.Google, native.Responses]):
        host = start_host(kind)
        with Agent(box, model=getattr(host, "spec", None)) as agent:
            given = {"task": "Again"} if turn else {"task": TWO_SHOTS, "files": [("cat.png", image(BLUE))]}
            assert agent.run(**given, thread_id="t").error is None
        assert colours_in(host.requests[-1]) == ([] if kind is Blind else [BLUE, RED, GREEN])


def test_a_large_image_is_scaled_for_the_model_alone_and_a_broken_one_is_explained(model, box):
    result = tooldeck.run(script([call("huge"), call("bad")]), box)
    assert [picture.size for picture in pictures_in(model.requests[-1])] == [(2000, 1000)]
    assert "scaled from 3000x1500 to 2000x1000" in result.answer and "It is not an image" in result.answer
    assert result.tool_calls[0].attachments[0]["data"] == encoded(image(BLUE, (3000, 1500)))


@pytest.mark.parametrize(
    "refusal",
    [
        Blind.refusal,
        (404, "No endpoints found that support image input"),
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
        (400, "scripted is not a multimodal model"),
        (400, "messages[3].content must be a string"),
    ],
)
def test_a_model_that_cannot_see_is_told_once_and_the_run_goes_on(refusal, start_host, box):
    host = start_host(Blind)
    host.refusal = refusal
    with Agent(box) as agent:
        for _ in range(2):
            result = agent.run(script([call("red"), call("green")], [call("huge")], "Done."))
            assert result.answer == "Done." and len(result.warnings) == 1 and "cannot see" in result.warnings[0]
            assert last_sent(host).count(TOLD) == 1 and last_sent(host).count("not shown here") == 3
    assert len(host.refusals) == 1


@pytest.mark.parametrize("setting", ["", "off"])
def test_a_model_known_not_to_see_is_sent_no_image(setting, model, box, monkeypatch):
    monkeypatch.setenv("TOOLDECK_VISION", setting)
    chosen = None if setting else chat_openai(profile={"image_inputs": False})
    assert tooldeck.run(TWO_SHOTS, box, model=chosen).ok and not pictures_in(model.requests)
    assert "cannot see the task's image" in tooldeck.run("What is it?", box, model=chosen, files=[image()]).error


def test_a_refusal_for_another_cause_costs_only_that_run_its_images(start_host, box):
    host = start_host(Blind)
    host.refusal = (422, "Provider returned error")
    with Agent(box) as agent:
        first = agent.run(TWO_SHOTS)
        host.most = 1
        host.refusal = (400, "At most 1 image(s) may be provided in one request")
        second = agent.run(TWO_SHOTS)
    assert first.ok and "Provider returned error" in first.warnings[0]
    assert second.ok and "At most 1" in second.warnings[0] and colours_in(host.requests[-1]) == [GREEN]


def test_a_users_image_is_never_passed_off_as_seen_and_does_not_spoil_its_thread(start_host):
    host = start_host(Blind)
    with Agent({}) as agent:
        refused = agent.run("What is it?", files=[image()], thread_id="t")
        assert (refused.error_code, refused.answer, host.requests) == ("model_failed", "", [])
        assert "cannot see the task's image. Choose a model" in refused.error
        later = agent.run("Never mind", thread_id="t")
    assert later.ok and "cannot see" in later.warnings[0] and TOLD in last_sent(host)


def test_a_fallback_that_can_see_takes_a_users_image(start_host):
    claude = start_host(native.Anthropic)
    start_host(Blind)
    result = tooldeck.run("What is it?", {}, files=[image()], fallback_model=claude.spec)
    assert result.ok and colours_in(claude.requests) == [RED]


def test_documents_reach_a_text_only_model_as_one_string(start_host):
    host = start_host(providers.DashScope)
    files = [("a.pdf", pdf("Kestrel", None)), ("b.docx", word("Osprey {x}")), b"Merlin"]
    with Agent({}) as agent:
        result = list(agent.stream("Compare {what}", variables={"what": "them"}, files=files, thread_id="t"))[-1].result
        assert agent.store.find("t").title == "Compare them"
    sent = host.requests[-1]["messages"][-1]["content"]
    assert re.fullmatch(r'Compare them.*"a.pdf".*Kestrel.*"b.docx".*Osprey \{x}.*"file 3".*Merlin.*', sent, re.DOTALL)
    assert result.ok and "not read: scans or drawings on page 2" in result.warnings[0]


def test_a_document_longer_than_the_context_can_be_searched(model):
    text = f"{'Nothing here. ' * 9000}The key is 4711. {'Nor here. ' * 99}".encode()
    with Agent({}, context_tokens=8000) as agent:
        first = agent.run("Read", files=[("long.txt", text), ("short.txt", b"Brief. " * 1100)], thread_id="t")
        key = re.search(r'with id \\"(\w+)', last_sent(model))[1]
        assert last_sent(model).count("Brief.") == 1100 and "read_result" in model.offered()
        search = script([call("read_result", id=key, search="key is")])
        assert "4711" in agent.run(search, thread_id="t").answer and "4711" not in agent.run(search).answer
    assert len(first.warnings) == 1 and '"long.txt" is too long for the context' in first.warnings[0]


def test_old_images_leave_the_window_before_any_text(model, box):
    with Agent(box, context_tokens=12_000) as agent:
        agent.run("My name is Ada", thread_id="t", files=[image(RED, (1500, 1000))])
        for turn in range(4):
            agent.run(f"{turn} " + script([call("huge")], "Seen."), thread_id="t")
        agent.run(script([call("huge")], "Seen."), thread_id="t", files=[image(GREEN, (1500, 1000))])
    colours = colours_in(model.requests[-1])
    assert colours[-2:] == [GREEN, BLUE] and RED not in colours and len(colours) <= 3
    assert "My name is Ada" in last_sent(model) and "no longer shown" in last_sent(model)


def test_an_image_larger_than_the_whole_context_is_left_out(model, box):
    result = tooldeck.run(script([call("huge")]), box, context_tokens=2000)
    assert "no longer shown" in result.answer and not pictures_in(model.requests)
    assert "image was left out" in result.warnings[0]


def test_images_outlast_a_pause_and_come_from_a_parents_messages_too(model):
    with Agent({"camera": camera(red=image(RED)) | {"approval": "ask"}}) as agent:
        paused = agent.run(script([call("red")], "Seen."), files=[image(BLUE)])
        assert agent.resume(paused.thread_id).answer == "Seen." and colours_in(model.requests[-1]) == [BLUE, RED]
        shown = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(image(GREEN))}"}}
        agent.graph.invoke({"messages": [("user", [{"type": "text", "text": "Look"}, shown])]})
    assert model.requests[-1]["messages"][-1]["content"][1] == shown


def test_a_request_has_at_most_twenty_images_and_they_leave_in_tens(model, box):
    steps = [[call("red", n=step, m=shot) for shot in range(4)] for step in range(7)]
    assert tooldeck.run(script(*steps, "Done."), box).ok
    assert [len(pictures_in(body)) for body in model.requests] == [0, 4, 8, 12, 16, 20, 14, 18]


def test_an_image_that_a_refusal_quotes_is_not_in_the_error_or_the_log(model, caplog):
    caplog.set_level(logging.DEBUG, "tooldeck")
    for chosen in (None, chat_openai()):
        model.replies.append(error(400, f"Invalid image: data:image/png;base64,{encoded(image())}"))
        result = tooldeck.run("What is it?", {}, model=chosen, files=[image()])
        assert "Invalid image" in result.error and "iVBOR" not in result.error + caplog.text


@pytest.mark.parametrize("kind", [ScriptedModel, native.Responses, native.Anthropic])
def test_a_call_that_failed_keeps_its_image(kind, start_host):
    host, shot = start_host(kind), {"type": "image", "mimeType": "image/png", "data": encoded(image(RED))}
    failure = {"content": [{"type": "text", "text": "No such button"}, shot], "isError": True}
    with Agent({"page": raw("click", results={"click": failure})}, model=getattr(host, "spec", None)) as agent:
        result = agent.run(script([call("click")], "Seen."))
        assert (result.warnings, host.refusals, colours_in(host.requests[-1])) == ([], [], [RED])
        blocking = agent.graph.invoke({"messages": [script([call("click")], "Seen.")]})["messages"][2]
    attachments = [{"mime_type": "image/png", "data": shot["data"]}]
    assert (result.tool_calls[0].is_error, result.tool_calls[0].attachments) == (True, attachments)
    assert (blocking.status, blocking.artifact) == ("error", {"attachments": attachments})
    assert ("This call failed" in last_sent(host)) == (kind is native.Anthropic)
