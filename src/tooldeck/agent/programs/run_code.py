"""With `code`, offers the model `run_code`. That tool only takes the code down: the next model step runs it."""

from langchain_core.messages import SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException

from tooldeck import loop
from tooldeck.agent import builtins
from tooldeck.agent.programs import journal
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.jsontypes import Json
from tooldeck.threads.messages import with_note
from tooldeck.threads.notes import Note

TOOL = "run_code"
_DESCRIPTION = (
    "Run Python that calls the other tools, and get back only what it prints and its last expression. Use it to move "
    "or work through more data than you should read or retype, and for loops of calls. Each tool is an async function: "
    "`rows = await server__tool(name=value)`. A result is its JSON, parsed, or else its text, and is never cut. Binary "
    "content is base64, which can be passed on as it is. A tool's error raises RuntimeError. Nothing is kept from one "
    "run_code to the next. If you do not know a result's shape, end with a small sample of it. "
    "There are no files and no network. You may import asyncio (gather), base64, collections, csv, datetime, decimal, "
    "hashlib, itertools, json, math, re and statistics. There is no io, del or yield."
)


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
    if not run.settings.code or any(tool.name == TOOL for tool in tools):
        return await ask(request)
    await loop.aload("tooldeck.programs.functions")  # most runs have no use for it
    from tooldeck.programs.functions import Function

    own = run.builtins.by_name
    stubs = [Function.of(tool).stub() for tool in tools if own.get(tool.name) is not tool and not tool.return_direct]
    prompt = "\n".join([f"{request.system_prompt}\n\nIn {TOOL}, the tools are these functions:", *stubs])
    return await ask(request.override(tools=[RUN_CODE, *request.tools], system_message=SystemMessage(prompt)))


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Take the code down as it reached the tool, so that the user's middleware may change or refuse it."""
    if call.request.tool is None and call.request.tool_call["name"] == TOOL and call.run.settings.code:
        call.tool = RUN_CODE
    result = await send(call)
    if call.tool is not RUN_CODE or not isinstance(result, ToolMessage) or result.status == "error":
        return result
    if not isinstance(result.artifact, dict) or "code" not in result.artifact:
        return result
    await loop.aload("tooldeck.programs.program")
    from tooldeck.programs.program import Program

    begins = Program(result.artifact["code"]).to_dict()
    return with_note(result.model_copy(update={"artifact": None}), Note(running=True, begins=begins))
