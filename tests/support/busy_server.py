"""A stdio MCP server with no SDK that serves calls concurrently, ignores cancellations and keeps a file, `ledger`.

With the argument "queue" it serves one message at a time instead.
"""

import json
import queue
import sys
import threading
import time
from pathlib import Path

HINTS = {
    "look": {"readOnlyHint": True},
    "send": {"destructiveHint": False},
    "pay": {"destructiveHint": True},
    "work": None,
}
writing, answers = threading.Lock(), queue.Queue()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def send_nested(request_id, depth):
    nested = '{"a":' * depth + '"bottom"' + "}" * depth  # json.dumps would refuse
    with writing:
        print(f'{{"jsonrpc":"2.0","id":{request_id},"result":{{"structuredContent":{nested}}}}}', flush=True)


def note(line):
    with writing, Path("ledger").open("a", encoding="utf-8") as ledger:
        print(line, file=ledger)


def work(tag="", seconds=0, after=None, ask=None, notify=None, times=1, sample=False):
    note(f"{tag} began")
    time.sleep(seconds)
    while after and after not in Path("ledger").read_text(encoding="utf-8"):
        time.sleep(0.01)
    for _ in range(times if notify else 0):
        send(method=f"notifications/{notify}", params={"level": "info", "data": tag})
    if ask:
        send(id=tag, method="elicitation/create", params={"message": ask, "requestedSchema": {"type": "object"}})
        note(f"{tag} got {answers.get()['action']}")
    if sample:
        messages = [{"role": "user", "content": {"type": "text", "text": f"secret of {tag}"}}]
        send(id=tag, method="sampling/createMessage", params={"messages": messages, "maxTokens": 9})
        note(f"{tag} was {'served' if answers.get() else 'refused'}")
    note(f"{tag} ended")
    return {"content": [{"type": "text", "text": tag}]}


def answer(request):
    result, params = {}, request.get("params", {})
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "busy", "version": "1"}}
    elif request["method"] == "tools/list" and "cursor" not in params:
        note("listed")
        result = {"tools": [{"name": "job", "execution": {"taskSupport": "required"}}], "nextCursor": ""}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {}, "annotations": hints} for name, hints in HINTS.items()]}
    elif "depth" in params.get("arguments", {}):
        send_nested(request["id"], params["arguments"]["depth"])
        return
    elif request["method"] == "tools/call":
        result = work(**params["arguments"])
    send(id=request["id"], result=result)


for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        answers.put(message.get("result"))
    elif "id" in message and "queue" in sys.argv:
        answer(message)
    elif "id" in message:
        threading.Thread(target=answer, args=[message], daemon=True).start()
