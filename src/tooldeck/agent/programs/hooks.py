"""Lets a program stand in for the model, and keeps its calls out of what the model is sent."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.errors import GraphBubbleUp

from tooldeck import loop
from tooldeck.agent.programs import compaction, journal, large_results, oversight
from tooldeck.agent.programs.result_values import value_and_note
from tooldeck.agent.run import Run
from tooldeck.agent.steps import (
    AskAs,
    AskModel,
    Call,
    CallTool,
    ModelRequest,
    ModelResponse,
    ToolResponse,
)
from tooldeck.extras import has_extra, install_command, require_extra
from tooldeck.programs import values
from tooldeck.threads.messages import (
    answer_in,
    current_turn,
    is_answer,
    last_reply,
    note,
    ran_by,
    with_note,
    with_remark,
)
from tooldeck.threads.notes import Note

# Each of a program's calls may be a step of the graph. Its own limit on calls bounds them.
_MOST_GRAPH_STEPS = 10_000_000
_USUAL_GRAPH_STEPS = 9_999  # LangChain's default for an agent


def recursion_limit(run: Run, given: int | None) -> int | None:
    """Return the limit on the graph's steps. Code that nobody asked for does not lift a low one that a caller gave."""
    expects_one = run.settings.code or run.settings.program or ran_by(run.work) != "agent"
    may_have_one = run.settings.code is None and (given is None or given >= _USUAL_GRAPH_STEPS)
    return _MOST_GRAPH_STEPS if expects_one or may_have_one else given


async def around_model(run: Run, request: ModelRequest, ask: AskModel, *, ask_as: AskAs) -> ModelResponse:
    """Let a program reply if it is its turn, and otherwise ask the model. `ask_as` is for a program's questions."""
    try:
        response = await _reply(run, request, ask, ask_as)
    except GraphBubbleUp:
        raise
    except Exception:
        await oversight.count_ending(run, request, None)
        raise
    if response.result and is_answer(response.result[-1]):
        await oversight.count_ending(run, request, answer_in(response.result[-1]))
    return response


async def _reply(run: Run, request: ModelRequest, ask: AskModel, ask_as: AskAs) -> ModelResponse:
    state: Sequence[BaseMessage] = request.messages
    if not await _has_a_program(run, state):
        return await _ask_model(run, request, state, ask)
    await loop.aload("tooldeck.agent.programs.step")  # most runs never need the sandbox
    from tooldeck.agent.programs import step

    reply, has_ended = await step.take_step(run, request, ask_as)
    if reply and not has_ended:
        return ModelResponse(await compaction.compact(run, state, reply))
    await step.cut_handed_over(run)
    whole = compaction.caught_up(state, run.work)
    if reply:
        return ModelResponse([*compaction.update(state, whole), reply])
    await run.save()
    response = await _ask_model(run, request, whole, ask)
    return ModelResponse([*compaction.update(state, whole), *response.result], response.structured_response)


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Note what a program gets of a result."""
    result = await send(call)
    if not (call.program or call.run.settings.code) or not isinstance(result, ToolMessage) or result.status == "error":
        return result
    await loop.aload("tooldeck.programs.functions")
    is_quick = len(result.content) < values.QUICK_TO_PARSE and not any(got.attachments for got in call.outcomes)
    return await loop.in_thread_if(not is_quick, _with_value, call, result)


async def _has_a_program(run: Run, state: Sequence[BaseMessage]) -> bool:
    """Whether one is to begin, or the graph's latest step was one's."""
    turn = current_turn(state)
    position = last_reply(turn)
    if position is not None:
        is_under_way = journal.is_round(turn[position]) or any(map(journal.is_running, turn[position:]))
        if is_under_way and not has_extra("code"):
            await loop.in_thread(require_extra, "code", "Going on with a program")
        return is_under_way
    program = run.settings.program
    if program is None or has_extra("code"):
        return program is not None
    install = await loop.in_thread(install_command, "code")
    why = f'it needs the "code" extra. Run: {install}'
    oversight.warn_set_aside(run, f"The program {program.name}.py was set aside, since {why}")
    return False


async def _ask_model(run: Run, request: ModelRequest, messages: Sequence[BaseMessage], ask: AskModel) -> ModelResponse:
    messages = [*await run.earlier_turns(), *messages]
    return await ask(request.override(messages=journal.for_model(messages)))  # type: ignore[arg-type]


def _with_value(call: Call, result: ToolMessage) -> ToolMessage:
    """Where a middleware has changed the text, the program gets that and no more."""
    from tooldeck.programs.functions import Function

    value, facts = value_and_note(call.whole_of(result), result.content, str(result.text))
    if (call.run.settings.code or call.run.settings.program is None) and large_results.looks_like_data(value):
        shape = f"In code, {result.name} gave: {large_results.shape_of(value)}"
        if isinstance(value, dict) and call.tool and Function.of(call.tool).hides_lists:
            shape += ", alone or as a list's only item"
        if call.program:
            result = with_note(result, Note(shape=shape))
        elif not any(shape in note(message).remarks for message in call.run.work):
            result = with_remark(result, shape)
    return with_note(result, facts) if call.program else result
