import pytest
from support.either_sdk import as_sent
from support.ipinfo import IPInfo
from support.loopback import Reply


@pytest.fixture(scope="module")
def running():
    with IPInfo() as service:
        yield service


@pytest.fixture
def service(running):
    running.requests, running.override, running.limited = [], None, False
    return running


@pytest.fixture(scope="module")
def client(connect, running):
    with connect("ipinfo", running.environment) as client:
        yield client
    assert client.stderr() == ""


def known(result):
    return {field: value for field, value in as_sent(result)["structuredContent"].items() if value}


@pytest.mark.parametrize("ip", ["8.8.8.8", "2001:4860:4860::8888"])
def test_the_result_is_structured(client, service, ip):
    place = {"city": "Oslo", "region": "Oslo", "country": "NO", "latitude": 59.9, "longitude": 10.7}
    assert known(client.call("fetch_ipinfo", ip=f" {ip} ")) == {"ip": ip, "org": "AS64500 Example Net", **place}
    assert "latitude" in as_sent(client.tools()["fetch_ipinfo"])["outputSchema"]["properties"]


@pytest.mark.parametrize("arguments", [{}, {"ip": None}, {"ip": ""}])
def test_no_address_means_the_callers(client, service, arguments):
    assert known(client.call("fetch_ipinfo", **arguments))["city"] == "Beijing"


def test_private_and_malformed_addresses_are_never_sent(client, service):
    assert known(client.call("fetch_ipinfo", ip="10.1.2.3")) == {"ip": "10.1.2.3", "bogon": True}
    for text in ("example.com", "../lite/me", "1.2.3"):
        assert "not an IP address" in client.error("fetch_ipinfo", ip=text)
    assert service.requests == []


def test_the_rate_limit_is_named(client, service):
    service.limited = True
    assert "allowance is used up" in client.error("fetch_ipinfo")


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply("Rate limit exceeded.", 429), "allowance is used up"),
        (Reply("<h1>Oops</h1>", 503), "HTTP 503. Try again later"),
        (Reply("<h1>Sign in</h1>"), "not ipinfo.io's JSON"),
        (Reply([]), "not ipinfo.io's JSON"),
    ],
)
def test_failures_are_put_into_words(client, service, reply, reason):
    service.override = reply
    assert reason in client.error("fetch_ipinfo")


@pytest.mark.parametrize(("token", "city"), [(IPInfo.token, "Oslo"), (IPInfo.lite_token, None)])
def test_either_kind_of_token_works_and_stays_out_of_the_url(connect, service, token, city):
    with connect("ipinfo", service.environment | {"IPINFO_TOKEN": token}) as client:
        found = as_sent(client.call("fetch_ipinfo", ip="8.8.8.8"))["structuredContent"]
    assert (found["city"], found["country"], found["org"]) == (city, "NO", "AS64500 Example Net")
    assert (service.requests[-1].headers["authorization"], service.requests[-1].query) == (f"Bearer {token}", {})


@pytest.mark.parametrize("token", ["wrong-token", "wrong-token\nsecond line"])
def test_a_wrong_token_is_refused_and_never_shown(connect, service, token):
    with connect("ipinfo", service.environment | {"IPINFO_TOKEN": token}) as client:
        error = client.error("fetch_ipinfo")
    assert "IPINFO_TOKEN" in error
    assert "wrong-token" not in error + client.stderr()
