"""The fields of the JSON that tooldeck takes and gives, found by running it."""

import json
import os
import shutil
from pathlib import Path

from support import ROOT
from support.batches import records, write_rows
from support.command import tooldeck
from support.model import ScriptedModel, call, script
from support.rag_endpoint import RagEndpoint
from support.rag_projects import write_project
from support.servers import lab, raw, write_config
from support.surface_keys import empty_project, printed_json
from support.web import serve_command

# What is inside these is the user's, a server's or LangChain's.
_OPAQUE = {"arguments", "data", "input", "input_schema", "labels", "output", "parameters", "schema", "variables"}
_PICTURE = {"content": [{"type": "image", "mimeType": "image/png", "data": "aGk="}]}
_SHELF = """
from mcp.server.fastmcp import FastMCP
server = FastMCP("shelf", log_level="ERROR")
server.resource("shelf://cover", name="cover", mime_type="image/png")(lambda: b"hi")
server.run()
"""
_ERASE = script([call("picture"), call("erase", log="")])


def json_fields():
    with empty_project(), ScriptedModel() as model:
        os.environ.update(model.environment)
        shelf = {"command": "python", "args": ["-c", _SHELF]}
        write_config(lab=lab(), camera=raw("picture", results={"picture": _PICTURE}), shelf=shelf, broken={})
        with serve_command() as client:
            lines = [*_openapi(client.get("/openapi.json").json())]
            samples = [*_replies(client), *_outputs(), *_rag_outputs()]
    return lines + [f"{name} gives {path}" for name, data in samples for path in _paths(data)]


def _paths(data, prefix=""):
    if isinstance(data, list):
        for item in data:
            yield from _paths(item, prefix)
    elif isinstance(data, dict):
        for key, value in data.items():
            yield prefix + key
            if key not in _OPAQUE:
                yield from _paths(value, f"{prefix}{key}.")


def _outputs():
    Path("cases.jsonl").write_text(json.dumps({"id": "a", "task": "Hi", "answer": "Hi"}), encoding="utf-8")
    for command, arguments in [
        ("run", [_ERASE, "--thread", "first"]),
        ("threads show", ["first"]),
        ("threads list", []),
        ("approve", ["first"]),
        ("deny", ["second"]),
        ("call", ["picture"]),
        ("tools", []),
        ("servers", []),
        ("doctor", []),
        ("prompts", []),
        ("resources", []),
        ("resources", ["shelf", "shelf://cover"]),
        ("eval", ["cases.jsonl"]),
    ]:
        yield f"tooldeck {command} --json", printed_json(*command.split(), *arguments)
    yield "tooldeck threads export", json.loads(tooldeck("threads", "export", "first").stdout)
    write_rows([_ERASE])
    tooldeck("batch", "{text}", "rows.csv", "-o", "out.jsonl")
    yield "tooldeck batch", records()


def _rag_outputs():
    root = write_project(Path("ragroot"))
    shutil.unpack_archive(ROOT / "tests/rag/index_format_1.zip", root / "output")
    with RagEndpoint() as provider:
        os.environ.update(provider.environment)
        yield "tooldeck rag search --json", printed_json("rag", "search", "Who built the Kestrel?")
        yield "tooldeck rag status --json", printed_json("rag", "status")


def _replies(client):
    """What OpenAPI does not describe. An Event and a Result are sent as their `to_dict()`."""
    steps = script([call("report")], [call("picture"), call("erase", log="")])
    events = client.all_events("/run/stream", task=steps, thread_id="second")
    for event in [*events, *client.all_events("/run/stream", task="Hi")]:
        yield f"{event['type']} event", event
    with client.events("/run/stream", task=script([call("interview")]), questions=True) as events:
        yield "question event", next(event for event in events if event["type"] == "question")
    yield "GET /health", client.get("/health").json()
    yield "GET /v1/models/{model}", client.get("/v1/models/tooldeck").json()
    yield "GET /v1/models", client.get("/v1/models").json()
    chat = {"model": "tooldeck", "messages": [{"role": "user", "content": "Hi"}]}
    yield "POST /v1/chat/completions", client.ok("/v1/chat/completions", **chat)


def _openapi(document):
    schemas = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield route
            yield from (f"{route} takes {given['in']} {given['name']}" for given in operation.get("parameters", []))
            for body in _bodies(operation.get("requestBody", {})):
                yield from (f"{route} takes {field}" for field in _described(body, schemas))
                yield f"{route} needs only ({', '.join(sorted(_resolved(body, schemas).get('required', [])))})"
            for status, response in operation["responses"].items():
                verb = "gives" if status.startswith("2") else "refuses with"
                for body in _bodies(response):
                    yield from (f"{route} {verb} {field}" for field in _described(body, schemas))


def _bodies(message):
    return [form["schema"] for form in message.get("content", {}).values() if "schema" in form]


def _resolved(schema, schemas):
    return schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _described(schema, schemas, path=""):
    """Each field's path, and each of its fixed values."""
    schema = _resolved(schema, schemas)
    yield from (f"{path}={value}" for value in schema.get("enum", []))
    if "const" in schema:
        yield f"{path}={schema['const']}"
    for part in schema.get("anyOf", []):
        yield from _described(part, schemas, path)
    if "items" in schema:
        yield from _described(schema["items"], schemas, path)
    for name, field in schema.get("properties", {}).items():
        inner = f"{path}.{name}" if path else name
        yield inner
        yield from _described(field, schemas, inner)
