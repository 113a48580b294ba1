"""Holds a call whose values may have come from a stranger's text, unless a second opinion clearly allows it.

The verdict is noted on the reply. So it is stored with that, holds over a pause, and is never asked for twice.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp

from tooldeck import loop
from tooldeck.agent.failures import classify
from tooldeck.agent.guard import addresses, opinion
from tooldeck.agent.guard.evidence import MOST_SHOWN, Suspect, data_in, is_label
from tooldeck.agent.guard.reading import EvidenceReader, is_given_answer
from tooldeck.agent.programs import run_code
from tooldeck.agent.run import RUN_KEY, Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.codes import coded
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, values_in
from tooldeck.threads.messages import files_of, last_reply, long_texts, note, with_note
from tooldeck.threads.notes import Note
from tooldeck.toolbox.effects import effect_of

_MOST_OPINIONS = 50  # in one run; code that the model writes could otherwise ask for thousands
_QUICK_TO_READ = 4000  # characters


@dataclass
class _Opinions:
    left: int = _MOST_OPINIONS


async def around_model(run: Run, request: ModelRequest, ask: AskModel, *, ask_aside: AskModel) -> ModelResponse:
    """Note on the reply which of its calls must wait for a person. `ask_aside` leads straight to the model."""
    response = await ask(request)
    position = last_reply(response.result) if run.settings.is_guarded else None
    reply = None if position is None else response.result[position]
    if not (isinstance(reply, AIMessage) and reply.tool_calls and _may_be_misled(run)) or note(reply).ran_by:
        return response
    async with run.budget.in_time():
        tools = await asyncio.gather(*(_tool_of(run, request, call) for call in reply.tool_calls))
        calls = [(call, tool) for call, tool in zip(reply.tool_calls, tools, strict=True) if _can_act(call, tool)]
        suspect = await loop.in_thread_if(_is_long(run, reply), _suspect_among, run, calls) if calls else []
        allowed = await asyncio.gather(*(_is_allowed(run, request, ask_aside, *found) for found in suspect))
    held = {
        call["id"] or "": values for (call, values), is_allowed in zip(suspect, allowed, strict=True) if not is_allowed
    }
    if not held:
        return response
    facts = Note(
        held={call_id: opinion.reason_for(values) for call_id, values in held.items()},
        suspects={call_id: list(map(opinion.to_stored, values)) for call_id, values in held.items()},
    )
    noted = [with_note(made, facts) if made is reply else made for made in response.result]
    return ModelResponse(noted, response.structured_response)


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Note the fields of a result's structured content, where its text is not JSON and so does not show them."""
    result = await send(call)
    whole = call.whole_of(result) if isinstance(result, ToolMessage) and call.run.settings.is_guarded else None
    if not (isinstance(result, ToolMessage) and whole and whole[1]):
        return result
    fields = [value for value in dict.fromkeys(values_in(whole[1])) if is_label(value)]
    return with_note(result, Note(fields=fields)) if fields and isinstance(data_in(str(result.text)), str) else result


def _may_be_misled(run: Run) -> bool:
    transcript = run.transcript
    has_read = any(
        isinstance(message, ToolMessage) or files_of(message) or is_given_answer(message)
        for message in reversed(transcript.messages)
    )
    return has_read or transcript.summary is not None


def _is_long(run: Run, reply: AIMessage) -> bool:
    """Return whether there is so much to read that it could hold up the loop."""
    size = len(run.settings.prompt) + len(str(reply.tool_calls))
    for message in run.transcript.messages:
        size += len(message.text)
        if size > _QUICK_TO_READ or long_texts(message) or note(message).fields:
            return True
    return run.transcript.summary is not None


async def _tool_of(run: Run, request: ModelRequest, call: ToolCall) -> BaseTool | None:
    """Return None for a tool that cannot reach anything: the agent's own, or one that does not exist."""
    name = call["name"]
    own = next((tool for tool in request.tools if isinstance(tool, BaseTool) and tool.name == name), None)
    if own or name in run.builtins.by_name or name == run_code.TOOL:
        return own or (run.builtins.by_name[name] if name == "read_resource" else None)
    with contextlib.suppress(ConfigError):
        return await run.view.current(await run.view.find(name))
    return None


def _can_act(call: ToolCall, tool: BaseTool | None) -> bool:
    """Return whether a call could do harm. A read can give something away only through a URL."""
    if tool is None:
        return False
    if effect_of(tool, call["args"]) != "read":
        return True
    return any(addresses.hosts_in(call["args"])) or any(map(addresses.has_url, values_in(call["args"], with_keys=True)))


def _suspect_among(run: Run, calls: list[tuple[ToolCall, BaseTool | None]]) -> list[tuple[ToolCall, list[Suspect]]]:
    evidence = run.state(EvidenceReader).catch_up(run)
    found = []
    for call, tool in calls:
        is_read, choices = effect_of(tool, call["args"]) == "read", frozenset(_choices_in(getattr(tool, "args", None)))
        found.append((call, evidence.suspects_in(call["args"], only_urls=is_read, choices=choices)))
    return [(call, suspects) for call, suspects in found if suspects]


def _choices_in(schema: Json) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from values_in(schema.get("enum") if isinstance(schema.get("enum"), list) else None)
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _choices_in(part)


async def _is_allowed(run: Run, request: ModelRequest, ask: AskModel, call: ToolCall, suspects: list[Suspect]) -> bool:
    """Ask for a second opinion, through the user's middleware. It is neither streamed nor one of the steps."""
    opinions = run.state(_Opinions)
    if not opinions.left or len(suspects) > MOST_SHOWN:
        return False
    opinions.left -= 1
    question = opinion.question_about(call, suspects, run.transcript.messages)
    aside = request.override(messages=[question], system_message=None, tools=[])
    with run.aside(None, is_step=False) as asker:
        # This task has a context of its own, so nothing need be put back.
        var_child_runnable_config.set(
            merge_configs(var_child_runnable_config.get(), {"tags": [TAG_NOSTREAM], "configurable": {RUN_KEY: asker}})
        )
        try:
            run.budget.check_tokens()
            await run.budget.keep_pace()
            return opinion.is_clear_yes((await ask(aside)).result[-1])
        except GraphBubbleUp:
            raise
        except Exception as error:
            warning = f'No second opinion could be had on a call of "{call["name"]}", so it waits. {classify(error)}'
            run.warn(coded("no_second_opinion", warning, subject=call["name"]))
            return False
