"""Lets a program stand in for the model, and keeps its calls out of what the model is sent. See `agent/programs/`."""

import json
from collections.abc import Sequence

from langchain_core.messages import BaseMessage, ToolMessage

from tooldeck import loop
from tooldeck.agent.middleware.steps import (
    AskAs,
    AskModel,
    Call,
    CallTool,
    ModelRequest,
    ModelResponse,
    ToolResponse,
)
from tooldeck.agent.programs import folding, journal
from tooldeck.agent.run import Run
from tooldeck.extras import has_extra, install_command, require_extra
from tooldeck.programs import shapes, values
from tooldeck.threads.messages import current_turn, last_reply, note, with_note
from tooldeck.toolbox.scope import is_read_only
from tooldeck.toolbox.tool import McpTool


async def around_model(run: Run, request: ModelRequest, ask: AskModel, *, ask_as: AskAs) -> ModelResponse:
    """`ask_as` is for a program's own questions."""
    state: Sequence[BaseMessage] = request.messages
    if not await _has_a_program(run, state):
        return await _ask_model(request, state, ask)
    await loop.aload("tooldeck.agent.programs.standing_in")  # most runs never need the sandbox
    from tooldeck.agent.programs import standing_in

    reply, has_ended = await standing_in.stand_in(run, request, ask_as)
    if reply and not has_ended:
        return ModelResponse(await folding.fold(run, state, reply))
    await standing_in.cut_handed_over(run)
    whole = folding.caught_up(state, run.work)
    if reply:
        return ModelResponse([*folding.update(state, whole), reply])
    await run.transcript.save()
    response = await _ask_model(request, whole, ask)
    return ModelResponse([*folding.update(state, whole), *response.result], response.structured_response)


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Notes what a program gets of a result. After a hand-over, neither the model nor its code repeats a write."""
    earlier = _same_by_the_program(call)
    if earlier is not None:
        return call.refused(f"Not run: the program had made this same call. Its result was:\n{earlier}")
    result = await send(call)
    if not (call.program or call.run.settings.code) or not isinstance(result, ToolMessage) or result.status == "error":
        return result
    is_quick = len(result.content) < values.QUICK_TO_PARSE and not any(got.attachments for got in call.outcomes)
    return _with_value(call, result) if is_quick else await loop.in_thread(_with_value, call, result)


async def _has_a_program(run: Run, state: Sequence[BaseMessage]) -> bool:
    """Whether one is to begin, or the graph's latest step was one's."""
    turn = current_turn(state)
    position = last_reply(turn)
    if position is not None:
        is_under_way = journal.is_round(turn[position]) or any(map(journal.is_running, turn[position:]))
        if is_under_way and run.playing is None and not has_extra("code"):
            await loop.in_thread(require_extra, "code", "Going on with a program")
        return is_under_way
    program = run.settings.program
    if program is None or has_extra("code"):
        return program is not None
    install = await loop.in_thread(install_command, "code")
    run.warn(f'The program {program.name}.py was set aside, since it needs the "code" extra. Run: {install}')
    return False


async def _ask_model(request: ModelRequest, messages: Sequence[BaseMessage], ask: AskModel) -> ModelResponse:
    return await ask(request.override(messages=journal.for_model(messages)))  # type: ignore[arg-type]


def _with_value(call: Call, result: ToolMessage) -> ToolMessage:
    """Where a middleware has changed the text, the program gets that and no more."""
    whole = call.whole_of(result)
    plain = values.of_text(str(result.text))
    if whole:
        value = values.of_result(*whole)
    elif isinstance(result.content, list):  # the user's own tool gave content blocks, or an empty list
        blocks = [block if isinstance(block, dict) else {"text": block} for block in result.content]
        value = values.of_result(blocks, None) if blocks else []
    else:
        value = plain
    if call.run.settings.code and isinstance(value, dict | list):
        shape = f"In code, {result.name} gave: {shapes.of_value(value)}"
        if call.program:
            result = with_note(result, shape=shape)
        elif not any(shape in note(message).get("remarks", ()) for message in call.run.work):
            result = with_note(result, remarks=[*note(result).get("remarks", ()), shape])
    if not call.program:
        return result
    # As text, since a checkpointer cannot store every number.
    return result if value == plain else with_note(result, value=json.dumps(value))


def _same_by_the_program(call: Call) -> str | None:
    """The result of the same call, if that may have had an effect."""
    tool, playing = call.tool, call.run.playing
    if tool is None or is_read_only(tool):
        return None
    if playing and playing.program.has_template:  # it has not handed over, and may have made thousands
        return None
    work = call.run.work
    hand_over = journal.hand_over_in(work)
    if hand_over is None:
        return None
    for made, result in journal.calls_of(note(hand_over)["program"], work):
        noted = note(result) if result else {}
        has_failed = result and result.status == "error" and not noted.get("outcome_unknown")
        if made["name"] == tool.name and not has_failed:
            asked = tool.fitted(made["args"]) if isinstance(tool, McpTool) else made["args"]
            if call.arguments in (asked, noted.get("edited")):
                return str(result.text) if result else "unknown"
    return None
