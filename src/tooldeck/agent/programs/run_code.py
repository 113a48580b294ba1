"""Offers the model `run_code`, if `code` is on or a result is large.

That tool only takes the code down: the next model step runs it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import BaseMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException

from tooldeck import loop
from tooldeck.agent import builtins
from tooldeck.agent.programs import journal, large_results
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.errors import ConfigError
from tooldeck.extras import has_extra
from tooldeck.jsontypes import Json
from tooldeck.models import claude
from tooldeck.threads.messages import with_note
from tooldeck.threads.notes import Note

TOOL = "run_code"
_DESCRIPTION = (
    "Run Python that calls the other tools, and get back only what it prints and its last expression. Use it to move "
    "or work through more data than you should read or retype, and for loops of calls. Each tool is an async function: "
    "`rows = await server__tool(name=value)`, with _ for a hyphen. A result is its JSON, parsed, or else its text, and "
    "is never cut. Binary content is base64, which can be passed on as it is. A tool's error raises RuntimeError. "
    "Nothing is kept from one run_code to the next. If you do not know a result's shape, end with a small sample of "
    "it. There are no files and no network. You may import asyncio (gather), base64, collections, csv, datetime, "
    "decimal, hashlib, itertools, json, math, re and statistics. There is no io, del or yield."
)
_LISTED_TOO = "# Each tool that is listed above is a function: await server__tool(name=value)"
_HIDES_LISTS = "  # untyped"
_ABOUT_RETURNS = """\
An untyped tool sends a list of one as it sends a lone value. To use its result, begin the code by saying whether it \
returns "list", "text" or "data" (one parsed value):
# /// tooldeck
# returns.server__tool = "list"
# ///"""


@dataclass
class _Offer:
    is_early: bool | None = None
    is_name_taken: bool = False  # by one of the user's own tools


async def run_code(code: Json = None, **others: Json) -> builtins.TextAndArtifact:
    """A placeholder for its result, and the code."""
    if not isinstance(code, str) or not code.strip():
        raise ToolException('Give the Python to run as "code".')
    return journal.UNFINISHED, {"code": code}


# It counts as a read, since each call that the code makes is judged by itself.
RUN_CODE = builtins.make_tool(run_code, _DESCRIPTION, required={"code": "string"})


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Offer `run_code`, with a stub for each tool. Shapes learnt later go with the results, so that caches work."""
    tools = [tool for tool in request.tools if isinstance(tool, BaseTool)]
    run.state(_Offer).is_name_taken = any(tool.name == TOOL for tool in tools)
    if not await _is_offered(run, request.messages):
        return await ask(request)
    if not run.settings.code:  # with no stubs, so that the system prompt stays as it is
        return await ask(request.override(tools=[*request.tools, RUN_CODE]) if request.tools else request)
    await loop.aload("tooldeck.programs.functions")  # most runs have no use for it
    from tooldeck.programs.functions import Function

    own = run.builtins.by_name | {builtins.CALL_TOOL.name: builtins.CALL_TOOL}
    functions = [Function.of(tool) for tool in tools if own.get(tool.name) is not tool and not tool.return_direct]
    stubs = [function.stub() + (_HIDES_LISTS if function.hides_lists else "") for function in functions]
    if any(function.hides_lists for function in functions):
        stubs.append(_ABOUT_RETURNS)
    if any(tool is builtins.CALL_TOOL for tool in tools):
        stubs.append(_LISTED_TOO)
    prompt = "\n".join([f"{request.system_prompt}\n\nIn {TOOL}, the tools are these functions:", *stubs])
    return await ask(request.override(tools=[RUN_CODE, *request.tools], system_message=SystemMessage(prompt)))


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Take the code down as it reached the tool, so that the user's middleware may change or refuse it."""
    run, is_named = call.run, call.request.tool is None and call.request.tool_call["name"] == TOOL
    if is_named and await _is_offered(run, run.transcript.messages):
        call.tool = RUN_CODE
    result = await send(call)
    if not isinstance(result, ToolMessage) or result.status == "error":
        return result
    if call.tool is not RUN_CODE:
        is_for_code = not call.program and large_results.is_large(result) and await _is_offered(run, [result])
        return await loop.in_thread(large_results.with_variable_named, result) if is_for_code else result
    if not isinstance(result.artifact, dict) or "code" not in result.artifact:
        return result
    await loop.aload("tooldeck.programs.program")
    from tooldeck.programs.program import Header, Program

    code = result.artifact["code"]
    try:
        header = Header(returns=Header.read(code, "The code was not run").returns)
    except ConfigError as error:
        raise ToolException(str(error)) from None
    source = await loop.in_thread(large_results.with_variables_set, run, code)
    begins = Program(source, header=header).to_dict()
    return with_note(result.model_copy(update={"artifact": None}), Note(running=True, begins=begins))


async def _is_offered(run: Run, messages: Sequence[BaseMessage]) -> bool:
    """Return whether the model may write code. Unless the user chose, a large model may once a result is large."""
    offer = run.state(_Offer)
    if offer.is_name_taken:
        return False
    if run.settings.code is not None:
        return run.settings.code
    if run.resources.wraps_model_calls:  # it may hide tools or judge calls, and would not see those that code makes
        return False
    if offer.is_early is None:  # a tool that appeared later would cost Claude its cache and its thoughts so far
        offer.is_early = claude.is_claude((await run.connect(run.settings.model)).chat)
    is_wanted = offer.is_early or any(map(large_results.is_large, messages))
    return is_wanted and has_extra("code") and (await run.shares()).is_large
