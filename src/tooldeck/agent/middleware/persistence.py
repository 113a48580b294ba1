"""Stores each reply and each result as it comes, and turns any failure into one that has the work so far."""

import contextlib
import time
from dataclasses import replace
from typing import TypeVar, cast

from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.types import Command

from tooldeck.agent import history
from tooldeck.agent.ledger import unknown_result
from tooldeck.agent.result import Event, RunError
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.errors import ConfigError, describe, report_unexpected
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.messages import note, results_of_last_reply, with_note
from tooldeck.threads.notes import Note
from tooldeck.threads.store import ThreadBusy

Part = TypeVar("Part")

_UNKNOWN = "The outcome of this call is unknown. It may or may not have had effects, so do not make it again."


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Store the reply before its calls run. Raises RunError for whatever ends the run."""
    if run.goes_on_without_reply(request.messages):
        return ModelResponse(result=[])  # the graph goes on from the last one
    try:
        await run.save()
        response = await ask(request)
        await run.add_reply(response.result)
    except GraphBubbleUp:
        raise
    except Exception as error:
        raise RunError(run.failure(error)) from error
    return response


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Give the call a result whatever happens to it, and store that. One that an earlier run sent is not sent again."""
    run = call.run
    recorded = results_of_last_reply(run.transcript.messages).get(call.id)
    if recorded:  # a parent is retrying its node
        return recorded
    sent = await run.ledger.sent_earlier(call.id, None if run.has_replied else call.checkpoints)
    if sent:
        response: ToolResponse = unknown_result(call.request.tool_call, sent)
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
    run, began, noted = call.run, call.begin(), note(response)
    facts = Note(
        state=noted.state,
        server=call.server,
        tool=noted.tool or call.tool_name,
        effect=call.effect if call.tool else None,
        edited=call.arguments if call.is_edited else None,
        dropped=call.dropped,
        program=call.program,
        seconds=round(time.monotonic() - began, 3),
    )
    if run.ledger.state_of(call.id) == "sent" and not any(got.text == response.content for got in call.outcomes):
        facts = replace(facts, remarks=[*noted.remarks, _UNKNOWN])  # its text is not the toolbox's, which says so
    result = run.ledger.settle(call.request.tool_call, with_note(response, facts))
    if isinstance(result.artifact, dict) and call.server:  # the text already says the rest
        result.artifact = {key: part for key, part in result.artifact.items() if part and key != "structured_content"}
    run.transcript.merge([result])
    # The other calls must finish. The next model step saves again, or fails.
    with contextlib.suppress(StoreUnusable, ThreadBusy):
        await run.save()
    if not note(result).running:
        made = history.describe_call(call.request.tool_call, result)
        run.emit(Event(type="tool_result", call_id=call.id, call=made))
    return result


async def _response_to(call: Call, send: CallTool) -> ToolResponse:
    try:
        return await send(call)
    except GraphBubbleUp:
        raise
    except (ConfigError, ToolException) as error:
        why = describe(error)
    except Exception as error:
        if is_invalid_resume(error):  # the person must answer again; the model can do nothing about it
            raise
        why = report_unexpected(error, f'The call of "{call.tool_name}"')
    was_done = call.delivery.has_returned or any(not outcome.is_error for outcome in call.outcomes)
    if was_done and not call.is_safe_to_repeat:
        return call.refused(f"{why}\n{_UNKNOWN}", "unknown")  # the write was done, and then its result was lost
    return call.refused(why, "unsent" if call.began is None else "failed")
