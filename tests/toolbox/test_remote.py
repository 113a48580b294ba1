import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.loopback import LoopbackServer, Reply
from support.servers import RemoteLab, by_name, free_port, lines, status_of, wait_until

from tooldeck import Toolbox


def problem(entry):
    with Toolbox({"s": entry}) as box:
        return status_of(box).problem


@pytest.fixture(params=["sse", "http"])
def remote(request):
    with RemoteLab(request.param) as server:
        yield server


def test_a_session_is_kept_and_renewed_after_a_restart(remote):
    with Toolbox({"s": {"url": remote.url}}) as box:
        count = by_name(box)["count"]
        assert [count.invoke({}) for _ in range(3)] == ["1", "2", "3"]
        remote.kill()
        remote.start()
        assert count.invoke({}) == "1"


def test_death_in_a_call_fails_it_at_once_and_is_not_replayed(remote, tmp_path):
    with Toolbox({"s": {"url": remote.url, "toolTimeout": 600}}) as box, ThreadPoolExecutor() as threads:
        tools = by_name(box)
        waiting = threads.submit(tools["sleep"].invoke, {"seconds": 600, "log": str(tmp_path / "log")})
        wait_until(lambda: lines("log"))
        remote.kill()
        assert "was not repeated" in waiting.result(30)
        assert "cannot be reached" in tools["count"].invoke({})
        remote.start()
        assert tools["count"].invoke({}) == "1"
    assert lines("log") == ["started"]


def test_the_wrong_transport_is_named(remote):
    wrong, right = ("streamable_http", "sse") if remote.transport == "sse" else ("sse", "http")
    assert f'should be "type": "{right}"' in problem({"url": remote.url, "type": wrong})


def test_a_guessed_transport_falls_back():
    with RemoteLab("sse") as sse, Toolbox({"s": {"url": sse.url, "type": "http"}}) as box:
        assert by_name(box)["add"].invoke({"a": 1, "b": 2}) == "3"
        assert status_of(box).transport == "sse"


class Refuser(LoopbackServer):
    def __init__(self, reply):
        super().__init__()
        self.reply = reply

    def handle(self, request):
        return self.reply


@pytest.mark.parametrize("path", ["mcp", "sse"])
@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply({}, 401), "HTTP 401"),
        (Reply({}, 404), 'Check the path in "url"'),
        (Reply({}, 502), "HTTP 502"),
        (Reply("<html>", headers={"content-type": "text/html"}), '"url"'),
    ],
)
def test_refusals_are_explained_without_keys(reply, words, path, caplog):
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.DEBUG, "tooldeck")
    with Refuser(reply) as server:
        url = f"{server.origin}/0f1e2d3c4b5a69/{path}?key=query-secret"
        said = problem({"url": url, "headers": {"Authorization": "Bearer header-secret"}})
    assert words in said
    assert not [key for key in ("0f1e2d3c4b5a69", "query-secret", "header-secret") if key in said + caplog.text]


def test_nothing_listening():
    port = free_port()
    assert f"127.0.0.1:{port} cannot be reached" in problem({"url": f"http://127.0.0.1:{port}/mcp"})
