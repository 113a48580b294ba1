"""Reads the tool calls that a model wrote as text, which a host with no parser for them passes on as the answer."""

import ast
import json
import re
from collections.abc import Callable
from typing import NamedTuple

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.models.calls import parse_arguments
from tooldeck.syntax import parse_python

# How models' own markup for a call begins.
MARKERS = (
    "<tool_call",
    "<seed:tool_call",
    "<minimax:tool_call",
    "<function=",
    "<function_call",
    "<invoke name=",
    "<TOOLCALL>",
    "[TOOL_CALLS]",
    "[TOOL_REQUEST]",
    "<|tool_call",
    "<|python_tag|>",
    "<|channel|>commentary",
    "<｜tool▁call",
    "<｜DSML｜",
)
NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "action_input", "tool_input")
_LONGEST_PYTHON = 20_000

_MARKER = re.compile("|".join(map(re.escape, MARKERS)))
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]+`|^ *>[^\n]*", re.DOTALL | re.MULTILINE)
_JSON_CALL = re.compile(rf'{{\s*"(?:{"|".join(NAME_KEYS)})"\s*:\s*"([^"]+)"\s*,\s*"(?:{"|".join(_ARGUMENT_KEYS)})"')
_INTENT = re.compile(
    r"\b(I will|I'll|I need to|I am going to|I'm going to|I would like|let me|let's|correct(ed)? (tool )?call)\b"
    r"|我[将来会要]|让我",
    re.IGNORECASE,
)
_EXAMPLE = re.compile(r"example|e\.g\.|for instance|looks? like|would|[示举]例|例如|比如", re.IGNORECASE)
_WRAPPING = re.compile(
    r"(?:[\s,;]|```(?:json|xml|tool_\w+)?|\[/?(?:TOOL_CALLS|(?:END_)?TOOL_REQUEST)\]|</function>"
    r"|</?(?:\w+:|｜DSML｜)?(?:tool_calls?|tool_use|function_calls?|tools|TOOLCALL)>"
    r"|<\|start\|>assistant|<\|channel\|>commentary|<\|\w+\|>|<｜tool▁calls?▁\w+｜>)*+"
)
_NAME = r"([\w.-]{1,200})"
_NAME_BEFORE_JSON = re.compile(
    rf"<function={_NAME}>?\s*(?={{)|function<｜tool▁sep｜>{_NAME}\s*```json\s*|{_NAME}<｜tool▁sep｜>|{_NAME}\[ARGS\]"
    rf"|{_NAME}:\d+\s*<\|tool_call_argument_begin\|>\s*|to={_NAME}[^{{]{{0,60}}<\|message\|>"
)
# With so little markup, these count only for a tool's name. The labels are ReAct's and Qwen-Agent's.
_PLAIN_NAME_BEFORE_JSON = re.compile(rf"{_NAME}\s*\(?(?={{)")
_NAME_STARTING_A_LINE = re.compile(f"^{_PLAIN_NAME_BEFORE_JSON.pattern}", re.MULTILINE)
_LABELLED_NAME = re.compile(rf"^(?:Action|✿FUNCTION✿): *{_NAME}\s*(?:Action Input|✿ARGS✿):\s*", re.MULTILINE)
# The start of a call, one argument, and its end.
_TAGGED = [
    (rf"<function={_NAME}>", r"\s*<parameter=([^>]+)>\n?(.*?)\n?</parameter>", r"\s*</function>"),
    (
        rf'<(?:｜DSML｜)?invoke name="{_NAME}">',
        r'\s*<(?:｜DSML｜)?parameter name="([^"]+)"[^>]*>(.*?)</(?:｜DSML｜)?parameter>',
        r"\s*</(?:｜DSML｜)?invoke>",
    ),
    (rf"(?<=<tool_call>){_NAME}", r"\s*<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>", r"\s*</tool_call>"),
]


class Written(NamedTuple):
    """A call. Between tags every value is text, until it is fitted to the tool's schema."""

    name: str
    arguments: JsonObject


def read(text: str, is_tool: Callable[[str], bool]) -> list[Written]:
    """The calls, if the text is nothing else. A name with no arguments beside it counts only if it `is_tool`."""
    calls: list[Written] = []
    position = _past_wrapping(text, 0)
    try:
        while position < len(text):
            found, position = _next_calls(text, position, is_tool)
            calls += found
            position = _past_wrapping(text, position)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return []
    return calls


def has_markup(text: str) -> bool:
    """Whether it tries to make a call in a model's own markup. What is quoted, or named in a sentence, does not."""
    if not _MARKER.search(text):
        return False
    prose = _CODE.sub("…", text)
    for marker in _MARKER.finditer(prose):
        before, after = prose[max(0, marker.start() - 1) : marker.start()], prose[marker.end() : marker.end() + 200]
        has_body = re.match(r"""[^\s{<]*\s*([{<]|\[\s*{|\Z)|[>\]]?[\w.-]+\[ARGS|\s+to=""", after)
        if not before or (has_body and before not in "\"'“" and not _introduces_example(prose[: marker.start()])):
            return True
    return False


def has_json_call(text: str, is_tool: Callable[[str], bool]) -> bool:
    """Whether it tries a call in plain JSON: at its start, after saying that it will, or unquoted at its end."""
    prose = _CODE.sub("…", text)
    for named in (*_LABELLED_NAME.finditer(prose), *_NAME_STARTING_A_LINE.finditer(prose)):
        if is_tool(named[1]) and not _introduces_example(prose[: named.start()]):
            return True
    call = next((call for call in _JSON_CALL.finditer(text) if is_tool(call[1])), None)
    if call is None:
        return False
    before = text[: call.start()]
    is_in_code = before.count("`") % 2 or before.endswith(("> ", '"', "'"))
    if not before.removeprefix("```").removeprefix("json").strip("[ \n"):
        return not is_in_code or text.count("```") == 1 or text.endswith("```")
    if _EXAMPLE.search(before):
        return False
    return bool(_INTENT.search(before)) or (not is_in_code and text.endswith(("}", "]")))


def _introduces_example(before: str) -> bool:
    lead = before[-300:]
    return bool(_EXAMPLE.search(lead)) and not _INTENT.search(lead)


def _past_wrapping(text: str, position: int) -> int:
    wrapping = _WRAPPING.match(text, position)
    return wrapping.end() if wrapping else position


def _next_calls(text: str, position: int, is_tool: Callable[[str], bool]) -> tuple[list[Written], int]:
    """And where they end. Raises if something else is there."""
    decoder = json.JSONDecoder(strict=False)
    head = _NAME_BEFORE_JSON.match(text, position)
    if head:
        arguments, end = decoder.raw_decode(text, head.end())
        return [Written(next(filter(None, head.groups())), _as_arguments(arguments))], end
    head = _LABELLED_NAME.match(text, position) or _PLAIN_NAME_BEFORE_JSON.match(text, position)
    if head and is_tool(head[1]):
        arguments, end = decoder.raw_decode(text, head.end())
        is_bracketed = head[0].endswith("(") and text.startswith(")", end)
        return [Written(head[1], _as_arguments(arguments))], end + 1 if is_bracketed else end
    for forms in _TAGGED:
        opening, argument, closing = (re.compile(form, re.DOTALL) for form in forms)
        head = opening.match(text, position)
        if head:
            arguments, end = {}, head.end()
            while given := argument.match(text, end):
                arguments[given[1]], end = given[2], given.end()
            tail = closing.match(text, end)
            if tail:
                return [Written(head[1], arguments)], tail.end()
    if re.match(r"\[?\s*{", text[position : position + 100]):
        data, end = decoder.raw_decode(text, position)
        return _from_json(data, is_tool), end
    source = text[position:].partition("<|tool_call_end|>")[0].removesuffix("</tool_call>")
    return _from_python(source.removesuffix("```"), is_tool), position + len(source)


def _from_json(data: Json, is_tool: Callable[[str], bool]) -> list[Written]:
    if isinstance(data, list):
        return [call for item in data for call in _from_json(item, is_tool)]
    if not isinstance(data, dict):
        raise TypeError
    fields = {key: value for key, value in data.items() if key not in ("type", "id", "index")}
    for wrapper in ("function", "function_call", "tool_call", "tool_calls"):
        if fields.keys() == {wrapper} and not isinstance(fields[wrapper], str):
            return _from_json(fields[wrapper], is_tool)
    names = [fields.pop(key) for key in NAME_KEYS if key in fields]
    given = [fields.pop(key) for key in _ARGUMENT_KEYS if key in fields]
    if fields or len(names) != 1 or not isinstance(names[0], str) or len(given) > 1:
        raise ValueError
    # With no arguments, `{"tool": "erase"}` is as likely the answer to which tool would do it.
    if not given and not ("name" in data and is_tool(names[0])):
        raise ValueError
    return [Written(names[0], _as_arguments(given[0] if given else {}))]


def _from_python(source: str, is_tool: Callable[[str], bool]) -> list[Written]:
    """Llama's form, `[add(a=1, b=2)]`. With any other name than a tool's, it is a line of code."""
    start = re.match(rf"\[?\s*{_NAME}\(", source)
    if not start or not is_tool(start[1]) or len(source) > _LONGEST_PYTHON:
        raise ValueError
    statement, *others = parse_python(source.strip()).body
    if others or not isinstance(statement, ast.Expr):
        raise ValueError
    tree, calls = statement.value, []
    for node in tree.elts if isinstance(tree, ast.List) else [tree]:
        if not isinstance(node, ast.Call) or node.args or not all(keyword.arg for keyword in node.keywords):
            raise ValueError
        arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
        calls.append(Written(ast.unparse(node.func), _as_arguments(arguments)))
    return calls


def _as_arguments(given: Json) -> JsonObject:
    arguments = parse_arguments(given if isinstance(given, str) else json.dumps(given))
    if arguments is None:
        raise ValueError
    return arguments
