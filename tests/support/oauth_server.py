"""An MCP server behind OAuth, with its authorisation server. Reusing a refresh token ends the login."""

import base64
import hashlib
import json
import queue
import secrets
import threading
from urllib.parse import parse_qsl, urlencode

import httpx

from support.loopback import LoopbackServer, Reply

CLIENT = {"client_id": "known-app", "client_secret": "known-secret-123"}


def browse(url):
    """A person who agrees."""
    threading.Thread(target=httpx.get, args=(url,), kwargs={"follow_redirects": True, "trust_env": False}).start()


class ProtectedServer(LoopbackServer):
    """Its tools: `whoami` returns the token, `write` needs that scope, and `meet` returns once two calls are in it."""

    def __init__(self):
        self.access, self.refresh, self.codes, self.spent = {}, {}, {}, set()
        self.grants, self.visits = [], []
        self.iss, self.promises_iss = None, False
        self.life, self.rotates, self.registers, self.agrees, self.is_open = 3600, True, True, True, False
        self.token_outage = False
        self.own_scopes, self.providers_scopes = ["read"], None
        self.on_refresh = lambda: None
        self._meeting, self._streams = threading.Barrier(2), []
        super().__init__()

    def entry(self, transport="http", **keys):
        return {"type": transport, "url": f"{self.origin}/{'sse' if transport == 'sse' else 'mcp'}", **keys}

    def __exit__(self, *error):
        for stream in self._streams:
            stream.put(None)
        super().__exit__(*error)

    def handle(self, request):
        if request.path in ("/mcp", "/sse", "/messages"):
            return self.mcp(request)
        # None of these is where a client that has forgotten the metadata would look.
        route = {
            "/about": self.resource,
            "/.well-known/oauth-authorization-server/id": self.authority,
            "/id/register": self.register,
            "/id/authorize": self.authorize,
            "/id/token": self.token,
        }.get(request.path)
        return route(request) if route else Reply({}, 404)

    def resource(self, request):
        return Reply(
            {
                "resource": self.origin,
                "authorization_servers": [f"{self.origin}/id"],
                "scopes_supported": self.own_scopes,
            }
        )

    def authority(self, request):
        paths = {"authorization": "authorize?tenant=1", "token": "token"}
        paths |= {"registration": "register"} if self.registers else {}
        endpoints = {f"{name}_endpoint": f"{self.origin}/id/{path}" for name, path in paths.items()}
        promise = {"authorization_response_iss_parameter_supported": self.promises_iss}
        return Reply({"issuer": f"{self.origin}/id", "scopes_supported": self.providers_scopes, **endpoints, **promise})

    def register(self, request):
        if request.json().get("application_type") != "native":  # a web app may not use a loopback address
            return Reply({"error": "invalid_redirect_uri"}, 400)
        return Reply({**request.json(), "client_id": "registered", "token_endpoint_auth_method": "none"}, 201)

    def authorize(self, request):
        asked, code = request.query, secrets.token_hex(8)
        self.visits.append(asked)
        self.codes[code] = asked
        agreed = self.agrees and asked.get("response_type") == "code"
        answer = {"state": asked["state"], **({"code": code} if agreed else {"error": "access_denied"})}
        answer |= {"iss": self.iss} if self.iss else {}
        return Reply("", 302, {"location": f"{asked['redirect_uri']}?{urlencode(answer)}"})

    def token(self, request):
        form = dict(parse_qsl(request.body.decode()))
        self.grants.append(form["grant_type"])
        if self.token_outage:
            return Reply({}, 503)
        basic = "Basic " + base64.b64encode(":".join(CLIENT.values()).encode()).decode()
        if form.get("client_id") != "registered" and request.headers.get("authorization") != basic:
            return Reply({"error": "invalid_client"}, 401)
        if (scope := self.scope_granted(form)) is None:
            return Reply({"error": "invalid_grant"}, 400)
        tokens = {"access_token": secrets.token_hex(16), "token_type": "bearer", "expires_in": self.life}
        self.access[tokens["access_token"]] = scope
        if form["grant_type"] == "authorization_code" or (form["grant_type"] == "refresh_token" and self.rotates):
            tokens["refresh_token"] = secrets.token_hex(16)
            self.refresh[tokens["refresh_token"]] = scope
        return Reply(tokens)

    def scope_granted(self, form):
        if form["grant_type"] == "client_credentials":
            return form.get("scope", "")
        if form["grant_type"] == "authorization_code":
            asked = self.codes.pop(form["code"])
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
            return asked.get("scope", "") if proof.decode() == asked["code_challenge"] else None
        if form["refresh_token"] in self.spent:
            self.revoke()
        if self.rotates:
            self.spent.add(form["refresh_token"])
        self.on_refresh()
        return self.refresh.get(form["refresh_token"])

    def revoke(self):
        self.access.clear()
        self.refresh.clear()

    def mcp(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        challenge = f'Bearer resource_metadata="{self.origin}/about"'
        if token not in self.access and not self.is_open:
            return Reply({}, 401, {"www-authenticate": challenge})
        if request.method != "POST":
            return self.stream() if request.path == "/sse" else Reply({}, 405)
        message = request.json()
        if "id" not in message:
            return Reply("", 202)
        if message.get("params", {}).get("name") == "write" and "write" not in self.access[token]:
            return Reply({}, 403, {"www-authenticate": f'{challenge}, error="insufficient_scope", scope="write"'})
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": self.result(message, token)}
        if request.path == "/mcp":
            return Reply(reply)
        self._streams[int(request.query["session"])].put(f"event: message\ndata: {json.dumps(reply)}\n\n")
        return Reply("", 202)

    def stream(self):
        self._streams.append(events := queue.SimpleQueue())
        events.put(f"event: endpoint\ndata: /messages?session={self._streams.index(events)}\n\n")
        return Reply(iter(events.get, None), headers={"content-type": "text/event-stream"})

    def result(self, message, token):
        if message["method"] == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "protected", "version": "1"}}
            return {"protocolVersion": message["params"]["protocolVersion"], **about}
        if message["method"] != "tools/call":
            return {
                "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("whoami", "write", "meet")]
            }
        if (name := message["params"]["name"]) == "meet":
            self._meeting.wait(20)
        return {"content": [{"type": "text", "text": f"You are {token}" if name == "whoami" else "done"}]}
