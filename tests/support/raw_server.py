"""A stdio MCP server with no SDK, so that it starts at once and can send what an SDK would refuse to.

Its argument is a JSON file: `tools` (definitions), and optionally `results` (by tool name; the default echoes the
call), `errors` (tools that get a JSON-RPC error), `noise` (hex bytes printed before every reply), `stderr_bytes`,
`instructions`, `resources` (URIs), `hang` (never answer) and `starts` (a file that gets a line for every start).
"""

import json
import os
import sys
from pathlib import Path

plan = json.loads(Path(sys.argv[1]).read_bytes())
if "starts" in plan:
    with Path(plan["starts"]).open("a", encoding="utf-8") as starts:
        print(os.getpid(), file=starts)
sys.stderr.write("x" * plan.get("stderr_bytes", 0))


def answer(method, params):
    if method == "initialize":
        info = {"name": "raw", "version": "1"}
        offers = {"tools": {}, "resources": {}} if "resources" in plan else {"tools": {}}
        greeting = {"protocolVersion": "2025-06-18", "capabilities": offers, "serverInfo": info}
        return {"result": {**greeting, "instructions": plan.get("instructions")}}
    if method == "resources/list":
        return {"result": {"resources": [{"uri": uri, "name": uri} for uri in plan["resources"]]}}
    if method == "resources/read":
        return {"result": {"contents": [{"uri": params["uri"], "text": "its content"}]}}
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 100)} if start + 100 < len(plan["tools"]) else {}
        return {"result": {"tools": plan["tools"][start : start + 100], **more}}
    if method != "tools/call" or params["name"] in plan.get("errors", []):
        return {"error": {"code": -32603, "message": "refused on purpose"}}
    echo = json.dumps({"name": params["name"], "arguments": params["arguments"]})
    return {"result": plan.get("results", {}).get(params["name"], {"content": [{"type": "text", "text": echo}]})}


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request:
        sys.stdout.buffer.write(bytes.fromhex(plan.get("noise", "")))
        if not plan.get("hang"):
            reply = {"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params", {}))}
            sys.stdout.buffer.write(json.dumps(reply).encode() + b"\n")
        sys.stdout.buffer.flush()
