"""How replies are read over HTTP, and what is sent with a call."""

import asyncio
import json
import random

import pytest
from support.loopback import LoopbackServer, Reply
from support.servers import by_name

from tooldeck import Toolbox, loop
from tooldeck.toolbox.listener import Listener
from tooldeck.toolbox.transports.events import _lines_in

STREAM = {"content-type": "text/event-stream"}
WHOLE = '{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"type": "text", "text": "whole"}]}}'


class Verbatim(LoopbackServer):
    """Answers a call with `reply`, in which ID stands for the call's id, and a resumption with `rest`."""

    def __init__(self, reply, rest=None, session="s"):
        super().__init__()
        self.reply, self.rest, self.calls = reply, rest, []
        self.headers = {"mcp-session-id": session} if session else {}

    def handle(self, request):
        if self.rest and "last-event-id" in request.headers:
            return self.filled(self.rest)
        message = request.json() if request.method == "POST" else {}
        if "id" not in message:
            return Reply("", 202 if message else 405)
        if message["method"] == "tools/call":
            self.calls.append(message)
            return self.filled(self.reply)
        greeting = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "v", "version": "1"}}
        result = greeting if message["method"] == "initialize" else {"tools": [{"name": "t"}]}
        return Reply({"jsonrpc": "2.0", "id": message["id"], "result": result}, headers=self.headers)

    def filled(self, reply):
        return Reply(reply.body.replace("ID", str(self.calls[-1]["id"])), reply.status, reply.headers)


def result_of(*replies, **options):
    with Verbatim(*replies, **options) as server, Toolbox({"s": {"url": server.origin, "toolTimeout": 20}}) as box:
        said = by_name(box)["t"].invoke({})
    assert len(server.calls) == 1
    return said


@pytest.mark.parametrize("as_event", [False, True])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        (f"\ufeff{WHOLE}", "whole"),
        (f"Warning: deprecated {WHOLE}", "whole"),
        (WHOLE.replace("whole", "whole \\ud83d"), "whole"),
        (WHOLE.replace('"content"', f'"extra": {"[" * 300}{"]" * 300}, "content"'), "whole"),
        (WHOLE.replace('"result"', '"error": null, "result"'), "whole"),
        (WHOLE.replace('"content"', '"_meta": [], "content"'), "whole"),
        (WHOLE.replace("whole", "whole " * 200_000), "whole"),
        ('{"jsonrpc": "2.0", "id": ID, "result": "whole"}', "whole"),
        ('{"jsonrpc": "2.0", "id": ID, "error": "no funds"}', 'Server "s": it answered with an error: "no funds"'),
    ],
    ids=["mark", "noise", "surrogate", "deep", "null error", "odd meta", "large", "bare result", "bare error"],
)
def test_an_odd_reply_is_read(body, words, as_event):
    assert result_of(Reply(f"data: {body}\r\n\r\n", headers=STREAM) if as_event else Reply(body)).startswith(words)


def test_plain_json_that_is_labelled_as_a_stream_is_read():
    assert result_of(Reply(WHOLE, headers=STREAM)) == "whole"


def test_an_event_may_span_lines_and_lack_its_last_blank_line():
    assert result_of(Reply("data: " + WHOLE.replace(", ", ",\ndata: "), headers=STREAM)) == "whole"


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([Reply(": hi\n\n", headers=STREAM)], "ended its event stream with no reply."),
        ([Reply("data: Over quota\n\n", headers=STREAM)], "It said: Over quota"),
        ([Reply(f"data: {WHOLE.replace('ID', '999')}\n\n", headers=STREAM)], "with no reply"),
        ([Reply("id: 1\nretry: 10\ndata:\n\n", headers=STREAM), Reply("", 410)], "the rest, it answered HTTP 410"),
        ([Reply("", 202)], "HTTP 202 holds no MCP reply"),
        ([Reply("", 303, {"location": "/done"})], "HTTP 303"),
        ([Reply("", 307)], "HTTP 307"),
    ],
)
def test_a_reply_that_can_never_come_fails_with_its_cause(replies, cause):
    said = result_of(*replies, session=None)
    assert cause in said and "may have had effects" in said


def test_an_accepted_call_fails_if_its_session_has_no_stream_for_the_reply():
    said = result_of(Reply("", 202))
    assert "offers no event stream" in said and "may have had effects" in said


def test_a_stream_that_is_cut_is_resumed():
    cut, rest = Reply("id: 1\nretry: 10\ndata:\n\n", headers=STREAM), Reply(f"data: {WHOLE}\n\n", headers=STREAM)
    assert result_of(cut, rest) == "whole"


def test_lines_are_the_same_wherever_the_chunks_end():
    async def lines_in(pieces):
        async def chunks():
            for piece in pieces:
                yield piece

        return [line async for line in _lines_in(chunks())]

    dice = random.Random(0)
    for _ in range(300):
        data = bytes(dice.choices(b"ab\r\n", k=30))
        cuts = [0, *sorted(dice.sample(range(1, 30), 8)), 30]
        pieces = [data[cuts[place] : cuts[place + 1]] for place in range(9)]
        assert asyncio.run(lines_in(pieces)) == data.splitlines()


def test_a_calls_meta_is_sent_with_the_progress_token_and_left_as_it_was():
    meta = {"request_id": "r7", "traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    params = {"name": "t", "arguments": {"cleared": None}, "_meta": meta}
    before = json.dumps(params)
    with Verbatim(Reply(WHOLE)) as server, Toolbox({"s": {"url": server.origin}}) as box:
        listener = Listener(box, notify=lambda *event: None)
        loop.run(box._dispatcher.call(box.config.servers[0], params, listener, check=lambda catalogue: None))
    (sent,) = server.calls
    assert sent["params"] == {**params, "_meta": {**meta, "progressToken": sent["id"]}}
    assert json.dumps(params) == before
