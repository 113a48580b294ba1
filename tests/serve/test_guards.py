import pytest
from support.web import API_KEY, Client

from tooldeck import ConfigError
from tooldeck.serve.access import access_for
from tooldeck.serve.guards import MAX_BODY_BYTES

TASK = {"task": "Hello"}


def test_with_a_key_only_the_page_and_health_are_open(serve, model):
    api = serve(api_key=API_KEY)
    with Client(api.url) as stranger:
        open_paths = set()
        for path, operations in stranger.get("/openapi.json").json()["paths"].items():
            open_paths |= {path for method in operations if stranger.request(method, path).status_code != 401}
        assert open_paths == {"/health"}
        assert stranger.get("/").status_code == stranger.get("/static/main.js").status_code == 200
        for wrong in ("Bearer", "Bearer wrong", f"Basic {API_KEY}", "Bearer 密钥".encode()):
            assert stranger.post("/run", json=TASK, headers={"authorization": wrong}).status_code == 401
    assert not model.requests
    assert api.post("/run", json=TASK, headers={"host": "agent.example"}).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, 200),
        ({"host": "other.example", "origin": "http://other.example", "sec-fetch-site": "same-origin"}, 403),
        ({"host": "localhost.other.example"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
    ],
)
def test_another_sites_page_cannot_drive_it(api, model, headers, status):
    assert api.post("/run", json=TASK, headers=headers).status_code == status
    assert bool(model.requests) == (status == 200)


def test_no_cache_may_keep_what_needs_the_key(serve):
    api = serve(api_key=API_KEY)
    api.ok("/chat", message="Hello", thread_id="t")
    replies = [api.get(path) for path in ("/whoami", "/threads", "/threads/t", "/threads/none", "/tools", "/v1/models")]
    replies.append(api.post("/run/stream", json=TASK))
    assert {reply.headers["cache-control"] for reply in replies} == {"no-store"}


def test_a_proxy_that_adds_the_key_does_not_open_v1_to_other_sites(serve, model):
    proxied, path = serve(api_key=API_KEY), "/v1/chat/completions"
    page = {"origin": "https://other.example", "sec-fetch-site": "cross-site"}
    preflight = proxied.options(path, headers={**page, "access-control-request-method": "POST"})
    assert preflight.status_code == 403 and "access-control-allow-origin" not in preflight.headers
    body = b'{"messages": [{"role": "user", "content": "Hello"}]}'
    for unasked in ({}, {"content-type": "text/plain; application/json"}):
        assert proxied.post(path, content=body, headers=page | unasked).status_code == 403
    assert not model.requests


def test_a_link_from_another_site_opens_the_page(api):
    assert api.get("/", headers={"sec-fetch-site": "cross-site"}).status_code == 200


@pytest.mark.parametrize("chunked", [False, True])
def test_the_body_is_limited(api, chunked):
    for size, status in ((MAX_BODY_BYTES, 200), (MAX_BODY_BYTES + 1, 413)):
        body = b'{"task": "Hello"}'.ljust(size)
        content = iter([body[:9], body[9:]]) if chunked else body
        assert api.post("/run", content=content, headers={"content-type": "application/json"}).status_code == status


def test_beyond_loopback_needs_a_key(monkeypatch):
    assert [access_for(host).api_key for host in ("127.0.0.1", "::1", "localhost")] == [None] * 3
    for host in ("0.0.0.0", "::", "", "agent.example"):
        with pytest.raises(ConfigError, match="Set TOOLDECK_API_KEY"):
            access_for(host)
    monkeypatch.setenv("TOOLDECK_API_KEY", API_KEY)
    assert access_for("0.0.0.0").api_key == API_KEY
    monkeypatch.setenv("TOOLDECK_API_KEY", "密钥")
    with pytest.raises(ConfigError, match="ASCII"):
        access_for("127.0.0.1")
