"""Keeps what the model is sent within its context. Stored messages are never trimmed, but a long result is cut."""

import math

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AnyMessage, ToolMessage

from tooldeck.agent import long_results, paging
from tooldeck.agent.middleware import normalize, summarization, vision
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.codes import coded
from tooldeck.models import images
from tooldeck.text import count_tokens, start_of
from tooldeck.threads.messages import is_task, tokens_in

_DROPPED = "[The rest of this result was removed to fit the context.]"
_REFUSED = "The conversation was too long for the model, so its oldest parts were left out or summarised."
_LEFT_OUT = "The conversation does not fit the model's context, so some earlier turns were left out of the request."
_SHORTENED = "This task's tool results do not all fit the model's context, so the oldest were shortened in the request."
_WAS_SHORTENED = "tooldeck_shortened"  # marks a request's own copy of a result
_TOKENS_OF_OTHER_TOOLS = 100  # only MCP tools know their own size


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Fit the request to the context. Counts are estimates, so one that is refused as too long is halved."""
    context = (await run.shares()).context
    request = request.override(system_message=normalize.one_system_message(request.system_message, request.messages))
    fixed = count_tokens(request.system_prompt or "")
    fixed += sum(getattr(tool, "tokens", _TOKENS_OF_OTHER_TOOLS) for tool in request.tools)
    # A fifth is left for the reply, and for the estimate's error.
    budget = max(context * 4 // 5 - fixed, context // 4)
    messages = await _remembered(run, request, ask, budget)
    while True:
        try:
            return summarization.with_summary_noted(run, await ask(request.override(messages=messages)))
        except ContextOverflowError:
            size = sum(map(_size, messages))
            run.transcript.squeeze()
            if len(messages) > 1:
                run.warn(coded("turns_left_out", _REFUSED))
            messages = await _remembered(run, request, ask, size // 2)
            if sum(map(_size, messages)) >= size:
                raise


async def _remembered(run: Run, request: ModelRequest, ask: AskModel, budget: int) -> list[AnyMessage]:
    """The summary and the latest turns. Half the budget is freed at a time, so that many turns need no new summary."""
    messages, is_whole = _fitted(run, request, budget)
    if not is_whole:
        latest = fit(normalize.conversation(request.messages, normalize.name_of(request.model)), budget // 2)
        await summarization.summarise(run, request, ask, latest[0], budget)
        messages, is_whole = _fitted(run, request, budget)
    if not is_whole:
        run.warn(coded("turns_left_out", _LEFT_OUT))
    if any(_WAS_SHORTENED in message.response_metadata for message in messages):
        run.warn(coded("results_shortened", _SHORTENED))
    return messages


def _fitted(run: Run, request: ModelRequest, budget: int) -> tuple[list[AnyMessage], bool]:
    """What to send, and whether every turn is in it or in its summary."""
    summary, recent = summarization.recall(run, request.messages, budget)
    whole = normalize.conversation(recent, normalize.name_of(request.model))
    kept = fit(whole, max(budget - sum(map(tokens_in, summary)), 1))
    return [*summary, *kept], len(kept) == len(whole) and not run.transcript.has_unread_turns


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Cut a long result to its first page. The model can read the rest with a tool, in this conversation."""
    if call.request.tool_call["name"] == long_results.TOOL and call.request.tool is None:
        key = str(call.arguments.get("id"))
        if not await paging.can_read(call.run, key):
            return call.refused(long_results.not_kept(key))
    result = await send(call)
    return await paging.cut(call.run, result) if isinstance(result, ToolMessage) else result


def fit(messages: list[AnyMessage], budget: int) -> list[AnyMessage]:
    """Drop the oldest images, then the oldest turns whole, then the oldest results of this one."""
    messages = vision.make_room(messages, sum(map(_size, messages)), budget)
    sizes = [_size(message) for message in messages]
    excess = sum(sizes) - budget
    if excess <= 0:
        return messages
    # Dropping in large steps leaves the start unchanged for many turns, which providers' caches need.
    step = max(1, budget // 4)
    to_drop = math.ceil(excess / step) * step
    start = dropped = 0
    for task in (position for position, message in enumerate(messages) if is_task(message)):
        dropped += sum(sizes[start:task])
        start = task
        if dropped >= to_drop:
            break
    kept = messages[start:]
    excess -= dropped
    for position, message in enumerate(kept):
        if excess > 0 and isinstance(message, ToolMessage) and count_tokens(message.text) > count_tokens(_DROPPED):
            shorter = _shortened(message.text, count_tokens(message.text) - excess)
            marked = {**message.response_metadata, _WAS_SHORTENED: True}
            kept[position] = message.model_copy(update={"content": shorter, "response_metadata": marked})
            excess -= _size(message) - _size(kept[position])
    return kept


def _size(message: AnyMessage) -> int:
    return tokens_in(message) + images.tokens_in(message)


def _shortened(text: str, tokens: int) -> str:
    start = start_of(text, tokens - count_tokens(_DROPPED) - 2)  # for the line break, and for rounding
    return f"{start}\n{_DROPPED}" if start else _DROPPED
