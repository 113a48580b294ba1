"""The chaos test's MCP server. It has no SDK, so it starts at once. Each effect is a line in the file `ledger`."""

import json
import os
import sys
import threading
import time
import uuid
from pathlib import Path

TOOLS = {
    "pay": {"destructiveHint": True},
    "jot": {"destructiveHint": False},
    "send_mail": {},  # only its name says that it writes
    "note": {},  # nothing says what it does
    "look": {"readOnlyHint": True},
    "chatter": {},
    "long": {},
}
writing = threading.Lock()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def run_tool(name, arguments):
    """It ignores cancellation, as many servers do."""
    if name == "look":
        return "seen"
    tag = arguments["tag"]
    time.sleep(arguments.get("before", 0))
    if name == "long":
        return f"{tag} " * 20_000
    if name == "chatter":
        form = {"type": "object", "properties": {"name": {"type": "string"}}}
        prompt = [{"role": "user", "content": {"type": "text", "text": tag}}]
        send(method="notifications/message", params={"level": "info", "data": tag})
        send(id=uuid.uuid4().hex, method="elicitation/create", params={"message": tag, "requestedSchema": form})
        send(id=uuid.uuid4().hex, method="sampling/createMessage", params={"maxTokens": 9, "messages": prompt})
    else:
        with writing, Path("ledger").open("a", encoding="utf-8") as ledger:
            print(tag, file=ledger)
    if arguments.get("crashes"):
        os._exit(1)
    time.sleep(arguments.get("after", 0))
    return f"done {tag}"


def answer(request):
    method, result = request["method"], {}
    if method == "initialize":
        info = {"name": "bank", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    elif method == "tools/list":
        schema = {"type": "object"}
        tools = [{"name": name, "inputSchema": schema, "annotations": hints} for name, hints in TOOLS.items()]
        result = {"tools": tools}
    elif method == "tools/call":
        text = run_tool(request["params"]["name"], request["params"]["arguments"])
        result = {"content": [{"type": "text", "text": text}]}
    send(id=request["id"], result=result)


for line in sys.stdin:
    received = json.loads(line)
    if "id" in received and "method" in received:
        threading.Thread(target=answer, args=[received], daemon=True).start()
