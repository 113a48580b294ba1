"""An MCP server over HTTP whose tools depend on the caller's token, and that counts its sessions."""

import threading
import uuid

from support.loopback import LoopbackServer, Reply


class TenantServer(LoopbackServer):
    """`whose` answers with the token's first word, `echo` with the token, and `hold` when `gate` opens."""

    def __init__(self):
        super().__init__()
        self.requests, self.sessions, self.most_sessions = [], {}, 0
        self.gate, self.held = threading.Event(), []

    def entry(self, **keys):
        headers = {"Authorization": "Bearer ${user.TOKEN}"}
        return {"type": "streamable_http", "url": f"{self.origin}/mcp", "headers": headers, **keys}

    def handle(self, request):
        self.requests.append(request)
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        session = request.headers.get("mcp-session-id")
        if token.startswith("expired"):
            return Reply({"error": f"{token} has expired"}, 401)
        if request.method == "DELETE":
            del self.sessions[session]
        if request.method != "POST":
            return Reply({}, 200 if request.method == "DELETE" else 405)
        message = request.json()
        if message["method"] == "initialize":
            session = uuid.uuid4().hex
            self.sessions[session] = token
            self.most_sessions = max(self.most_sessions, len(self.sessions))
        if self.sessions.get(session) != token:
            return Reply({"error": "not this caller's session"}, 403)
        if "id" not in message:
            return Reply("", 202)
        answer = {"jsonrpc": "2.0", "id": message["id"], "result": self.result(message, token)}
        return Reply(answer, headers={"mcp-session-id": session})

    def result(self, message, token):
        owner = token.partition("-")[0]
        if message["method"] == "initialize":
            info = {"name": "tenants", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        if message["method"] == "tools/list":
            names = ["whose", "echo", "hold", f"for_{owner}"]
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
            pay = {"name": "pay", "inputSchema": {"type": "object"}, "annotations": {"destructiveHint": True}}
            return {"tools": [*tools, pay]}
        name = message["params"]["name"]
        if name == "hold":
            self.held.append(owner)
            assert self.gate.wait(60)
        return {"content": [{"type": "text", "text": token if name == "echo" else owner}]}
