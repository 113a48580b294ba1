"""Reads a JSON-RPC message out of what a server sent, with the same tolerance over every transport."""

import contextlib
import json
import re
from itertools import islice

from tooldeck.jsontypes import JsonObject
from tooldeck.text import detect_encoding, encodable

_REPLY_ID = re.compile(rb'^\{(?:\s*"jsonrpc":\s*"2.0",)?\s*"id":\s*(\d+)|"id":\s*(\d+)\s*\}\s*$')
_MESSAGE_START = re.compile(r'\{\s*"(?:jsonrpc|result|error|method|params|id)"')
_FOLDED = "tooldeck/folded"  # holds, as text, a result that is nested too deeply for the SDK's parser


def read(data: bytes) -> tuple[JsonObject | None, bytes]:
    """Return the message in a line, a body or an event, and whatever else was there."""
    message, stray = _split(data)
    return message and _repaired(message), stray


def read_for_sdk(data: bytes) -> tuple[JsonObject | None, bytes]:
    """Return the message, and one line of it that the SDK's stricter parser takes. Pass its result to `unfolded`."""
    from pydantic_core import from_json  # the SDK's parser

    with contextlib.suppress(ValueError):
        whole = from_json(data)
        if isinstance(whole, dict) and "jsonrpc" in whole and _repaired(whole) is whole:
            return whole, data.replace(b"\r", b" ").replace(b"\n", b" ")
    message = read(data)[0]
    if message is None:
        return None, b""
    line = encodable(json.dumps(message, ensure_ascii=False)).encode()
    try:
        from_json(line)
    except ValueError:
        if "result" not in message:
            return None, b""
        line = json.dumps({**message, "result": {_FOLDED: json.dumps(message["result"])}}).encode()
    return message, line


def unfolded(result: JsonObject) -> JsonObject:
    """Return a result as its server sent it."""
    with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
        return dict(json.loads(result[_FOLDED]))
    return result


def is_reply(message: JsonObject | None, request_id: int | None) -> bool:
    """Return whether the message answers that request."""
    if message is None or "method" in message:
        return False
    return str(message.get("id")) == str(request_id) and ("result" in message or "error" in message)


def _repaired(message: JsonObject) -> JsonObject:
    """Return a reply in the shape that JSON-RPC prescribes. The SDK drops any other, and its call would wait."""
    if "method" in message or not ("result" in message or "error" in message):
        return message
    result, error = message.get("result"), message.get("error")
    if error is None:
        outcome = {"result": result if isinstance(result, dict) else {"content": result}}
    elif isinstance(error, dict) and isinstance(error.get("code"), int) and isinstance(error.get("message"), str):
        outcome = {"error": error}
    else:
        outcome = {"error": {"code": -32603, "message": json.dumps(error, ensure_ascii=False)}}
    repaired = {"jsonrpc": "2.0", "id": message.get("id"), **outcome}
    is_unchanged = message.keys() == repaired.keys() and all(message[key] is outcome[key] for key in outcome)
    return message if is_unchanged and message["jsonrpc"] == "2.0" else repaired


def _split(line: bytes) -> tuple[JsonObject | None, bytes]:
    """Split a line into its message and the rest: a print with no newline shares its line with the next message."""
    try:
        whole = json.loads(line)
        if isinstance(whole, dict) and "jsonrpc" in whole:
            return whole, b""
    except RecursionError:
        return _too_deep(line), b""
    except ValueError:
        pass
    # The print may be in the console's code page while the message after it is not.
    noise, brace, rest = line.partition(b'{"')
    text = decoded(brace + rest)
    for start in islice(_MESSAGE_START.finditer(text), 20):
        with contextlib.suppress(ValueError, RecursionError):
            found, end = json.JSONDecoder().raw_decode(text, start.start())
            if "jsonrpc" in found:
                return found, noise + (text[: start.start()] + text[end:]).encode(errors="replace")
    return None, line


def _too_deep(line: bytes) -> JsonObject | None:
    """Return an error in place of a reply that cannot be parsed. Its call then need not wait for its deadline."""
    found = _REPLY_ID.search(line[:100] + line[-100:])
    if not found or b'"result"' not in line[:100]:
        return None
    error = {"code": -32700, "message": "The tool ran, but its result is nested too deeply to read."}
    return {"jsonrpc": "2.0", "id": int(found[1] or found[2]), "error": error}


def decoded(data: bytes) -> str:
    """Return a server's output as text, in whatever encoding it has."""
    return data.decode(detect_encoding(data), "replace") if data else ""
