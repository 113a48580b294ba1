"""Notices a model that goes round in circles: its calls, and their results, have all been seen before in this task."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from tooldeck.agent.failures import Stopped
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.threads.messages import calls_with_results, note, with_note, without_programs
from tooldeck.threads.notes import Note

_MOST_IDLE_ROUNDS = 4
_ADVICE = (
    "[You are repeating yourself: you made this same call before, and got this same result. "
    "Do not make it again. Do something else, or give your answer.]"
)

Round = list[tuple[ToolCall, ToolMessage | None]]


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Stop the run if the model has been told that it repeats itself, and has gone on."""
    rounds = _rounds_in(run.work)
    if _ends_idle(rounds, _MOST_IDLE_ROUNDS):
        names = ", ".join(dict.fromkeys(call["name"] for call, _ in rounds[-1]))
        why = f"Stopped, since the model kept calling {names} in the same way and getting the same result."
        raise Stopped(f"{why} Reword the task, or choose another model (--model).", "repeating", "limit")
    return await ask(request)


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Tell the model of its second repeat, in a note that only it is shown. The first may be a check."""
    result = await send(call)
    earlier = _rounds_in(call.run.work)[:-1]
    if (
        isinstance(result, ToolMessage)
        and _ends_idle(earlier, 1)
        and _is_repeat(earlier, call.request.tool_call, result)
    ):
        return with_note(result, Note(advice=_ADVICE))
    return result


def _rounds_in(work: Sequence[BaseMessage]) -> list[Round]:
    work = without_programs(work)
    starts = [
        position for position, message in enumerate(work) if isinstance(message, AIMessage) and message.tool_calls
    ]
    ends = [*starts[1:], len(work)]
    return [list(calls_with_results(work[start:end])) for start, end in zip(starts, ends, strict=False)]


def _ends_idle(rounds: list[Round], count: int) -> bool:
    """Whether that many of the last rounds brought nothing new."""
    if len(rounds) <= count:
        return False
    latest = range(len(rounds) - 1, len(rounds) - 1 - count, -1)
    return all(_is_repeat(rounds[:number], call, result) for number in latest for call, result in rounds[number])


def _is_repeat(rounds: list[Round], call: ToolCall, result: ToolMessage | None) -> bool:
    """Whether the call got the same result when it was last made. A polled value may well return to an earlier one."""
    same = (call["name"], call["args"])
    for calls in reversed(rounds):
        results = [_gist(got) for made, got in calls if got and (made["name"], made["args"]) == same]
        if results:
            return result is not None and _gist(result) in results
    return False


def _gist(result: ToolMessage) -> object:
    """A result that was cut names a new key each time, so it is known by a digest of the whole."""
    return note(result).digest or result.content
