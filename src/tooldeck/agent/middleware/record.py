"""Records each reply and each result as it comes, and turns any failure into one that has the work so far."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar, cast

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.types import Command

from tooldeck.agent import history
from tooldeck.agent.middleware.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.agent.programs import journal
from tooldeck.agent.result import Event, RunError
from tooldeck.agent.run import Run
from tooldeck.errors import ConfigError, describe, report_unexpected
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.messages import calls_with_results, current_turn, is_answer, last_reply, note, with_note
from tooldeck.threads.store import ThreadBusy
from tooldeck.toolbox.effects import effect_of

Part = TypeVar("Part")


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Raises RunError for whatever ends the run."""
    is_resuming, run.is_resuming = run.is_resuming, False
    if is_resuming and _needs_no_reply(current_turn(request.messages)):
        return ModelResponse(result=[])  # the graph goes on from the last one
    try:
        await run.transcript.save()
        response = await ask(request)
        run.has_replied, run.decisions, run.transcript.sent = True, {}, {}
        run.transcript.merge(response.result)
        await run.transcript.save()  # before its calls run
    except GraphBubbleUp:
        raise
    except Exception as error:
        raise RunError(run.failure(error)) from error
    return response


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Every call gets a result, whatever happens to it."""
    run = call.run
    work = run.work[last_reply(run.work) :] if call.program else run.work  # a program's may be thousands
    earlier = [result for made, result in calls_with_results(work) if made["id"] == call.id]
    if earlier and earlier[-1]:  # a parent is retrying its node
        return earlier[-1]
    if call.id in run.transcript.sent:
        response: ToolResponse = history.unknown_result(call.request.tool_call, run.transcript.sent[call.id])
    else:
        with run.calling_a_tool():
            response = await _response_to(call, send)
    return await _with_result_recorded(call, response)


async def _with_result_recorded(call: Call, response: Part) -> Part:
    """A user's tool may return a Command, or several, with the result among the messages that it adds."""
    recorded: object = response
    if isinstance(response, ToolMessage) and response.tool_call_id == call.id:
        recorded = await _record(call, response)
    elif isinstance(response, list):
        recorded = [await _with_result_recorded(call, part) for part in response]
    elif isinstance(response, Command) and isinstance(response.update, dict) and "messages" in response.update:
        given = response.update["messages"]
        messages = await _with_result_recorded(call, convert_to_messages(given) if isinstance(given, list) else given)
        recorded = replace(response, update={**response.update, "messages": messages})
    return cast("Part", recorded)


async def _record(call: Call, response: ToolMessage) -> ToolMessage:
    run, began = call.run, call.begin()
    facts = {"server": call.server, "tool": call.tool_name, **run.transcript.sent.get(call.id, {})}
    if call.tool:
        facts["effect"] = effect_of(call.tool, call.arguments)
    if call.is_edited:
        facts["edited"] = call.arguments
    if call.program:
        facts["program"] = call.program
    if call.is_outcome_unknown:
        facts["outcome_unknown"] = True
    if response.status == "error":
        facts["failure"] = note(response).get("failure", "failed")
    result = with_note(response, **facts, seconds=round(time.monotonic() - began, 3))
    if isinstance(result.artifact, dict) and call.server:  # the text already says the rest
        result.artifact = {key: part for key, part in result.artifact.items() if part and key != "structured_content"}
    run.transcript.merge([result])
    # The other calls must finish. The next model step saves again, or fails.
    with contextlib.suppress(StoreUnusable, ThreadBusy):
        await run.transcript.save()
    if not journal.is_running(result):
        made = history.describe_call(call.request.tool_call, result)
        run.emit(Event(type="tool_result", call_id=call.id, call=made))
    return result


async def _response_to(call: Call, send: CallTool) -> ToolResponse:
    try:
        return await send(call)
    except GraphBubbleUp:
        raise
    except (ConfigError, ToolException) as error:
        return call.refused(describe(error))
    except Exception as error:
        if is_invalid_resume(error):  # the person must answer again; the model can do nothing about it
            raise
        return call.refused(report_unexpected(error, f'The call of "{call.tool_name}"'))


def _needs_no_reply(turn: Sequence[BaseMessage]) -> bool:
    has_open_calls = any(result is None for _, result in calls_with_results(turn))
    return has_open_calls or (bool(turn) and is_answer(turn[-1]))
