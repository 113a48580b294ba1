"""Takes the indentation out of JSON results, which costs tokens and tells the model nothing."""

import json
import re

from langchain_core.messages import ToolMessage

from tooldeck import loop
from tooldeck.agent.programs import recording
from tooldeck.agent.steps import Call, CallTool, ToolResponse
from tooldeck.jsontypes import JsonObject, values_in
from tooldeck.toolbox.results import names_a_json_file

_QUICK = 50_000  # characters; starting a thread would take longer
# Numbers are only checked, never converted, so none is too large.
_CHECKER = json.JSONDecoder(parse_int=len, parse_float=len)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_WORDS_FOR_FILES = frozenset(
    _WORD.findall("file files filename filepath path paths uri url content contents text source raw blob cat")
)
_OTHER_FILE = re.compile(r"\.(xls[xm]?|csv|tsv|docx|pptx|pdf|db|sqlite3?|parquet)$", re.IGNORECASE)


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Put each JSON value of a result on one line, unless the result may be a file's own text, or is the answer."""
    result = await send(call)
    if not isinstance(result, ToolMessage) or (call.tool and call.tool.return_direct):
        return result
    text = result.content
    if not (isinstance(text, str) and "\n" in text and text.startswith(("{", "[")) and text.endswith(("}", "]"))):
        return result
    if _may_read_a_file(call.tool_name, call.arguments):
        return result
    shorter = await loop.in_thread_if(len(text) >= _QUICK, without_indentation, text)
    recording.note_shown(call, shorter)
    return result.model_copy(update={"content": shorter})


def without_indentation(text: str) -> str:
    """Return JSON values, which start on lines of their own, with one line for each. Other text is returned as it is.

    No JSON string holds a line break, so the white space around one is never part of a value. Nothing else is touched.
    """
    values, start = [], 0
    while start < len(text):
        try:
            _, end = _CHECKER.raw_decode(text, start)
        except (ValueError, RecursionError):
            return text
        if text[end : end + 1] not in ("", "\n"):
            return text
        values.append("".join(line.strip(" \t\r") for line in text[start:end].split("\n")))
        start = end + 1
    return "\n".join(values)


def _may_read_a_file(tool: str, arguments: JsonObject) -> bool:
    """Return whether the result may be text that the model will quote to an edit tool, which needs its exact spaces."""
    if names_a_json_file(arguments):
        return True
    if any(map(_OTHER_FILE.search, values_in(arguments))):  # the server made the JSON from it
        return False
    return any(word.lower() in _WORDS_FOR_FILES for word in _WORD.findall(" ".join([tool, *arguments])))
