"""Which JWTs are accepted, and what happens as their issuer's keys come and go."""

import base64
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from support.issuer import AUDIENCE, IdentityProvider
from support.loopback import Reply
from support.servers import wait_until
from support.web import API_KEY

from tooldeck import ConfigError
from tooldeck.serve import tokens
from tooldeck.serve.access import access_for


@pytest.fixture
def api(serve, provider):
    return serve({}, issuer=access_for("127.0.0.1").issuer, api_key=API_KEY)


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(tokens, "FETCH_AT_MOST_EVERY", 0)


def reply_to(api, token):
    return api.get("/threads", headers={"authorization": f"Bearer {token}".strip()})


def status(api, token):
    return reply_to(api, token).status_code


def encoded(data):
    return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).decode().rstrip("=")


def test_each_kind_of_key_is_accepted_with_or_without_its_id(api, provider, eager):
    for algorithm in ("RS256", "ES256", "EdDSA"):
        provider.rotate(algorithm)
        assert status(api, provider.token("ann", aud=["other", AUDIENCE])) == 200
        assert status(api, jwt.encode(provider.claims("ann"), provider.key, algorithm)) == 200


def test_an_rsa_key_that_names_no_algorithm_has_them_all_and_one_that_does_has_only_that(api, provider, eager):
    provider.rotate("RS256")
    provider.algorithm = "PS256"
    assert status(api, provider.token("ann")) == 200
    provider.rotate("RS256")
    provider.algorithm, provider.published[-1]["alg"] = "PS256", "RS256"
    assert status(api, provider.token("ann")) == 401


def test_an_access_token_with_no_audience_must_name_this_app(api, provider):
    def status_with(**claims):
        return status(
            api, provider.token("ann", **{"aud": None, "token_use": "access", "client_id": AUDIENCE} | claims)
        )

    assert status_with() == 200
    assert [status_with(client_id="other"), status_with(token_use=None), status_with(aud="other")] == [401] * 3


def test_wrong_claims_are_refused_by_name(api, provider):
    now = int(time.time())
    for changes, why in [
        ({"exp": now - 60}, "expired"),
        ({"exp": None}, '"exp"'),
        ({"nbf": now + 600}, "not yet valid"),
        ({"iss": provider.origin[:-1]}, "issuer"),
        ({"iss": None}, '"iss"'),
        ({"aud": AUDIENCE + "2"}, "Audience"),
        ({"aud": None}, '"aud"'),
        ({"sub": None}, '"sub"'),
        ({"sub": 7}, "Subject must be"),
        ({"sub": ""}, "subject is the user"),
        ({"sub": "ann\nt"}, "subject is the user"),
        ({"sub": "a" * 256}, "subject is the user"),
    ]:
        reply = reply_to(api, provider.token("ann", **changes))
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
        assert why in reply.json()["error"]


def test_only_the_issuer_s_private_key_makes_a_token(api, provider):
    provider.rotate("RS256")
    shared = b"s" * 32
    provider.published.append({"kty": "oct", "kid": "shared", "k": encoded(shared)})
    public = provider.key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    claims = encoded(provider.claims("ann"))
    header, _, signature = provider.token("bob").split(".")
    wrong = [f"{header}.{claims}.{signature}", "", "a.b.c", "not-a-token", API_KEY[:-1]]
    for algorithm in ("none", "None", None, ["RS256"]):
        wrong.append(f"{encoded({'alg': algorithm, 'kid': provider.key_id})}.{claims}.")
    for key_id, secret in [(provider.key_id, public), ("shared", shared), ([], shared)]:
        signed = f"{encoded({'alg': 'HS256', 'kid': key_id})}.{claims}"
        wrong.append(f"{signed}.{encoded(hmac.digest(secret, signed.encode(), 'sha256'))}")
    with IdentityProvider() as other:
        other.rotate("RS256", provider.key_id)
        wrong.append(other.token("ann", iss=provider.origin))
    assert [status(api, token) for token in wrong] == [401] * len(wrong)
    assert status(api, provider.token("ann")) == 200


@pytest.mark.filterwarnings("ignore:.*key is 1024 bits")
def test_a_weak_key_and_one_for_encryption_are_not_used(api, provider, eager):
    provider.published[-1]["use"] = "enc"
    for_encryption = provider.token("ann")
    provider.rotate("RS256", key=rsa.generate_private_key(65537, 1024))
    assert (status(api, for_encryption), status(api, provider.token("ann"))) == (401, 401)


def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(api, provider, eager, monkeypatch):
    old = provider.token("ann")
    assert [status(api, old), status(api, old), provider.fetches] == [200, 200, 1]
    provider.rotate(key_id=provider.key_id)
    assert [status(api, provider.token("ann")), status(api, old), provider.fetches] == [200, 200, 2]
    del provider.published[0]
    monkeypatch.setattr(tokens, "FRESH_FOR", 0)
    wait_until(lambda: status(api, old) == 401)
    assert status(api, provider.token("ann")) == 200


@pytest.mark.parametrize(("reply", "refusal"), [(None, 401), (Reply("down", 500), 503)])
def test_unknown_keys_do_not_flood_the_issuer(api, provider, monkeypatch, reply, refusal):
    monkeypatch.setattr(tokens, "FETCH_AT_MOST_EVERY", 3600)
    provider.reply = reply
    unknown = [jwt.encode(provider.claims("ann"), provider.key, "ES256", {"kid": str(n)}) for n in range(40)]
    with ThreadPoolExecutor(10) as pool:
        assert set(pool.map(lambda token: status(api, token), unknown)) == {refusal}
    assert provider.fetches == 1


def test_known_keys_outlast_their_host_s_trouble_but_not_for_ever(api, provider, eager, monkeypatch, caplog):
    known = provider.token("ann")
    assert status(api, known) == 200
    monkeypatch.setattr(tokens, "FRESH_FOR", 0)
    moved = Reply("", 302, {"location": provider.url})
    for provider.reply in (Reply("down", 503), moved, Reply("<html>"), Reply({"keys": [7]}), Reply(" " * 2_000_000)):
        before = provider.fetches
        wait_until(lambda before=before: status(api, known) != 200 or provider.fetches > before + 1)
        assert status(api, known) == 200
    assert caplog.text.count("TOOLDECK_JWKS_URL cannot be fetched: it answered 503") == 1
    monkeypatch.setattr(tokens, "TRUSTED_FOR", 0)
    assert (status(api, known), status(api, API_KEY)) == (503, 200)
    monkeypatch.setattr(tokens, "TRUSTED_FOR", 3600)
    provider.reply = None
    provider.rotate()
    wait_until(lambda: status(api, provider.token("ann")) == 200)


def test_a_slow_host_holds_up_only_those_who_need_a_new_key(api, provider, eager, monkeypatch):
    monkeypatch.setattr(tokens, "FETCH_TIMEOUT", 120)
    known = provider.token("ann")
    assert status(api, known) == 200
    monkeypatch.setattr(tokens, "FRESH_FOR", 0)
    provider.gate.clear()
    provider.rotate()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(status, api, provider.token("bob"))
        wait_until(lambda: provider.fetches == 2)
        assert api.post("/run", json={"task": "Hi"}, headers={"authorization": f"Bearer {known}"}).json()["answer"]
        assert (waiting.done(), provider.fetches) == (False, 2)
        provider.gate.set()
        assert waiting.result() == 200


def test_a_host_that_never_answers_is_given_up(api, provider, monkeypatch):
    monkeypatch.setattr(tokens, "FETCH_TIMEOUT", 0.2)
    provider.gate.clear()
    assert status(api, provider.token("ann")) == 503


def test_jwts_allow_any_host_and_half_a_set_up_is_refused(provider, monkeypatch, caplog):
    assert access_for("0.0.0.0").needs_token and not caplog.text
    monkeypatch.setenv("TOOLDECK_JWKS_URL", "http://login.invalid/keys")
    assert access_for("0.0.0.0").issuer and "not https" in caplog.text
    for url in ("login.invalid/keys", "file:///keys.json", "https://["):
        monkeypatch.setenv("TOOLDECK_JWKS_URL", url)
        with pytest.raises(ConfigError, match="must look like"):
            access_for("127.0.0.1")
    monkeypatch.delenv("TOOLDECK_JWT_AUDIENCE")
    with pytest.raises(ConfigError, match="also set TOOLDECK_JWT_AUDIENCE"):
        access_for("127.0.0.1")


def test_an_issuer_that_publishes_no_keys_has_withdrawn_them(api, provider, eager, monkeypatch, caplog):
    token = provider.token("ann")
    assert status(api, token) == 200
    provider.published.clear()
    monkeypatch.setattr(tokens, "FRESH_FOR", 0)
    wait_until(lambda: status(api, token) == 401)
    assert "cannot be fetched" not in caplog.text and caplog.text.count("so no JWT is accepted") == 1


def test_a_record_can_be_deleted_only_with_its_own_user_s_token(serve, provider):
    api = serve({}, issuer=access_for("127.0.0.1").issuer, api_key=API_KEY, record=True)
    ann, bob = ({"authorization": f"Bearer {provider.token(user)}"} for user in ("ann", "bob"))
    record_id = api.post("/run", json={"task": "Hello"}, headers=ann).json()["record_id"]
    for headers in (bob, {}):
        assert api.get(f"/threads/{record_id}", headers=headers).status_code == 404
        assert api.delete(f"/threads/{record_id}", headers=headers).status_code == 404
        assert api.delete("/threads/", params={"id": f"ann\n{record_id}"}, headers=headers).is_client_error
    assert api.delete(f"/threads/{record_id}", headers=ann).status_code == 204
