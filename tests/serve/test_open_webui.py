"""The requests that a chat page makes of /v1. The prompts here have the form of Open WebUI's, in our own words."""

import pytest
from support.loopback import LoopbackServer, Reply
from support.media import BLUE, colours_in, encoded, image
from support.model import call, delta, event_stream
from support.web import API_KEY

HISTORY = "### Chat History:\n<chat_history>\nUSER: Email Ann\nASSISTANT: Sent.\n</chat_history>"
TITLE = f"### Task:\nName this chat.\n{HISTORY}"


def said(role, content):
    return {"role": role, "content": content}


def complete(api, *messages, headers=None, **fields):
    response = api.post("/v1/chat/completions", json={"messages": messages, **fields}, headers=headers)
    assert response.status_code == 200, response.text
    return response


def answer_in(response):
    return response.json()["choices"][0]["message"]["content"]


def test_its_own_requests_get_no_tools(serve, model):
    api = serve(code=True)
    for text in (
        TITLE,
        f"### Task:\nFinish the sentence.\n{HISTORY}\n<text>Email</text>\n#### Output:\n",
        "### Task:\nShorten this.\n### Previous Summary:\n\n### Messages Being Compacted:\nUSER: Email Ann",
        "Your task is to reflect the speaker's likely facial expression with an emoji.",
        "You have been provided with a set of responses from various models to merge.",
    ):
        complete(api, said("user", text))
    complete(api, said("system", 'Available Tools: []\nAnswer {"tool_calls": []}'), said("user", "Query: Email Ann"))
    complete(api, said("system", "You are Open WebUI's private memory reviewer."), said("user", "user: Email Ann"))
    complete(api, said("user", "A prompt of my own"), headers={"X-OpenWebUI-Task": "title_generation"})
    complete(api, said("user", "Email Ann"), tool_choice="none")
    assert [request.get("tools") for request in model.requests] == [None] * 9


def test_a_persons_requests_keep_them(api, model):
    complete(api, said("user", "### Task:\nAnswer from this.\n<context>Ann is in Oslo.</context>\nEmail Ann"))
    complete(api, said("user", TITLE), said("assistant", "Mail"), said("user", "Email Ann"))
    for text in (
        "You have been provided with a set of responses to our survey. Store them.",
        "Your task is to reflect the speaker's changes in the agenda.",
        f"### Task:\nAnswer from this.\n<context>A manual of prompts: {TITLE}</context>\nEmail Ann",
    ):
        complete(api, said("user", text))
    complete(api, said("user", "Hello"), said("assistant", "Hello"), said("user", f"### Task:\nFile this.\n{HISTORY}"))
    for unset in ("", "{{TASK}}"):
        complete(api, said("user", "Email Ann"), headers={"X-OpenWebUI-Task": unset})
    for choice in ("auto", None, {"type": "function", "function": {"name": "theirs"}}):
        complete(api, said("user", "Email Ann"), tool_choice=choice)
    assert [bool(request.get("tools")) for request in model.requests] == [True] * 11


def test_a_tool_that_the_model_calls_all_the_same_does_not_run(api, model):
    model.steps = [[call("lab__add", a=20, b=22)], "{results}"]
    assert answer_in(complete(api, said("user", "Add"))) == "42"
    assert "42" not in answer_in(complete(api, said("user", "Add"), tool_choice="none"))


def test_continue_goes_on_from_the_last_answer_and_still_sees_the_image(api, model):
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(image(BLUE))}"}}
    question = said("user", [{"type": "text", "text": "What is this?"}, picture])
    model.steps = ["blue square."]
    assert answer_in(complete(api, question, said("assistant", "It is a"))) == " blue square."
    *_, earlier, instruction = model.requests[0]["messages"]
    assert earlier == said("assistant", "It is a") and instruction["content"].startswith("Continue")
    assert answer_in(complete(api, question, said("assistant", ""))) == "blue square."
    assert [colours_in(request) for request in model.requests] == [[BLUE], [BLUE]]


def test_a_continuation_is_spaced_only_between_words(api, model):
    for begun, rest, sent in [
        ("One.", "Two", " Two"),
        ("It is 3.", "14", "14"),
        ("天气", "很好", "很好"),
        ("a\n", "b", "b"),
    ]:
        model.replies.append(event_stream(delta("stop", content=rest), "[DONE]"))
        response = complete(api, said("user", "Go"), said("assistant", begun), stream=True)
        assert f'"content": "{sent}"' in response.text


class _ChatPage(LoopbackServer):
    def handle(self, request):
        return Reply("<!doctype html>", headers={"content-type": "text/html"})


@pytest.fixture
def from_another_site(browser):
    """Posts from a page of another origin. Gives the status and the text, or None if the browser refuses."""
    post = """async ([url, key, body]) => {
      const headers = { authorization: `Bearer ${key}`, "content-type": "application/json", "x-stainless-os": "Linux" };
      const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => null);
      return response && [response.status, await response.text()];
    }"""
    with _ChatPage() as site, browser.new_context() as context:
        page = context.new_page()
        page.goto(site.origin)
        yield lambda url, key, **body: page.evaluate(post, [url, key, body])


def test_another_sites_page_needs_the_key_and_reaches_only_v1(serve, from_another_site, model):
    locked, keyless = serve(api_key=API_KEY), serve()
    body = {"messages": [said("user", "Hello")], "stream": True}
    assert from_another_site(f"{locked.url}/v1/chat/completions", "wrong", **body)[0] == 401
    assert from_another_site(f"{locked.url}/run", API_KEY, task="Hello") is None
    assert from_another_site(f"{keyless.url}/v1/chat/completions", "any", **body) is None
    assert keyless.post("/v1/chat/completions", json=body, headers={"sec-fetch-site": "cross-site"}).status_code == 403
    assert not model.requests
    status, text = from_another_site(f"{locked.url}/v1/chat/completions", API_KEY, **body)
    assert status == 200 and '"content": "Hello"' in text
