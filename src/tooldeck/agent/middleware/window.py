"""Keeps what the model is sent within its context. Stored messages are never trimmed, but a long result is cut."""

import hashlib
import math

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AnyMessage, ToolMessage

from tooldeck import loop
from tooldeck.agent import long_results
from tooldeck.agent.middleware import memory, sendable, vision
from tooldeck.agent.middleware.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.agent.run import Run
from tooldeck.models import images
from tooldeck.text import count_tokens, start_of
from tooldeck.threads.messages import is_task, kept_texts, tokens_in, whole_of, with_note
from tooldeck.threads.transcript import StoredTranscript

_DROPPED = "[The rest of this result was removed to fit the context.]"
_REFUSED = "The conversation was too long for the model, so its oldest parts were left out or summarised."
_LEFT_OUT = "The conversation does not fit the model's context, so some earlier turns were left out of the request."
_SHORTENED = "This task's tool results do not all fit the model's context, so the oldest were shortened in the request."
_MOST_STORED = 2_000_000  # characters of a result that a thread keeps whole, beside the page that the model is sent
_TOKENS_OF_OTHER_TOOLS = 100  # only MCP tools know their own size


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Token counts are estimates, so a request that the provider finds too long is halved and sent again."""
    context = (await run.budgets()).context
    request = request.override(system_message=sendable.one_system_message(request.system_message, request.messages))
    fixed = count_tokens(request.system_prompt or "")
    fixed += sum(getattr(tool, "tokens", _TOKENS_OF_OTHER_TOOLS) for tool in request.tools)
    # A fifth is left for the reply, and for the estimate's error.
    budget = max(context * 4 // 5 - fixed, context // 4)
    messages = await _remembered(run, request, ask, budget)
    while True:
        try:
            return memory.with_summary_noted(run, await ask(request.override(messages=messages)))
        except ContextOverflowError:
            size = sum(map(_size, messages))
            if len(messages) > 1:
                run.warn(_REFUSED)
            messages = await _remembered(run, request, ask, size // 2)
            if sum(map(_size, messages)) >= size:
                raise


async def _remembered(run: Run, request: ModelRequest, ask: AskModel, budget: int) -> list[AnyMessage]:
    """The summary and the latest turns. Half the budget is freed at a time, so that many turns need no new summary."""
    messages, is_whole = _fitted(run, request, budget)
    if not is_whole:
        latest = fit(sendable.conversation(request.messages, sendable.name_of(request.model)), budget // 2)
        await memory.summarise(run, request, ask, latest[0], budget)
        messages, is_whole = _fitted(run, request, budget)
    if not is_whole:
        run.warn(_LEFT_OUT)
    if any(isinstance(message, ToolMessage) and message.text.endswith(_DROPPED) for message in messages):
        run.warn(_SHORTENED)
    return messages


def _fitted(run: Run, request: ModelRequest, budget: int) -> tuple[list[AnyMessage], bool]:
    """What to send, and whether every turn is in it or in its summary."""
    summary, recent = memory.recall(run, request.messages, budget)
    whole = sendable.conversation(recent, sendable.name_of(request.model))
    kept = fit(whole, max(budget - sum(map(tokens_in, summary)), 1))
    return [*summary, *kept], len(kept) == len(whole) and not run.transcript.has_unread_turns


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """A long result is cut to its first page, and the model can read the rest with a tool, in this conversation."""
    if call.request.tool_call["name"] == long_results.TOOL and call.request.tool is None:
        key = str(call.arguments.get("id"))
        if not await _can_read(call.run, key):
            return call.refused(long_results.not_kept(key))
    result = await send(call)
    return await cut(call.run, result) if isinstance(result, ToolMessage) else result


async def _can_read(run: Run, key: str) -> bool:
    """One that this process does not have is taken from the thread."""
    kept, user = run.agent.long_results, run.settings.user
    given = next((message for message in run.transcript.messages if key in kept_texts(message)), None)
    if given is None:
        return False
    whole = whole_of(given) if isinstance(run.transcript, StoredTranscript) else None
    if whole and not kept.is_kept_for(user, key):
        await loop.in_thread(kept.keep, key, whole, (await run.budgets()).result, user, run.thread_id)
    return kept.is_kept_for(user, key)


async def cut(run: Run, result: ToolMessage) -> ToolMessage:
    """Its first page, or itself if it is short."""
    budget = (await run.budgets()).result
    if not isinstance(result.content, str) or len(result.content) <= budget:
        return result
    first = await loop.in_thread(run.agent.long_results.cut, result.content, budget, run.settings.user, run.thread_id)
    if first is None:
        return result
    digest = hashlib.sha256(result.content.encode(errors="replace")).hexdigest()[:16]
    page = with_note(result.model_copy(update={"content": first.page}), cut=True, digest=digest, result_id=first.key)
    is_stored = isinstance(run.transcript, StoredTranscript) and len(result.content) <= _MOST_STORED
    return with_note(page, whole=result.content) if is_stored else page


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
            kept[position] = message.model_copy(update={"content": shorter})
            excess -= _size(message) - _size(kept[position])
    return kept


def _size(message: AnyMessage) -> int:
    return tokens_in(message) + images.tokens_in(message)


def _shortened(text: str, tokens: int) -> str:
    start = start_of(text, tokens - count_tokens(_DROPPED) - 2)  # for the line break, and for rounding
    return f"{start}\n{_DROPPED}" if start else _DROPPED
