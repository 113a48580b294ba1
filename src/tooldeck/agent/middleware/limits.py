"""Holds a run to its steps, its tokens, its time and its rate."""

import time

from tooldeck.agent.failures import Stopped
from tooldeck.agent.meters import OutOfTime
from tooldeck.agent.middleware.steps import (
    AskModel,
    Call,
    CallTool,
    ModelRequest,
    ModelResponse,
    ToolResponse,
    with_replies_noted,
)
from tooldeck.agent.run import Run


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Raises Stopped at a limit."""
    steps_before, estimated_before = run.steps, run.meter.usage.estimated_tokens
    try:
        async with run.clock.limited():
            check_steps(run)
            await keep_pace(run)
            began = time.monotonic()
            response = await ask(request)
    except OutOfTime:
        raise out_of_time(run) from None
    run.steps = max(run.steps, steps_before + 1)  # the user's middleware may have asked several times
    # Noted, so that a thread whose process was killed can tell how much of its time and tokens is left.
    facts: dict[str, object] = {"seconds": round(time.monotonic() - began, 3)}
    if run.meter.usage.estimated_tokens > estimated_before:
        facts["estimated_tokens"] = run.meter.usage.estimated_tokens - estimated_before
    return with_replies_noted(response, **facts)


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """The call is cancelled at the time limit. The next model step then ends the run."""
    try:
        async with call.run.clock.limited():
            return await send(call)
    except OutOfTime:
        was_not_run = call.began is None or call.delivery.is_withdrawn
        effects = "it was not run" if was_not_run else "the call may have had effects"
        return call.refused(f"Stopped at the run's time limit; {effects}.")


def check_steps(run: Run) -> None:
    """Raises Stopped if the run may ask the model no more."""
    if run.steps >= run.settings.max_steps:
        why = f"Stopped after {run.settings.max_steps} model calls with no answer. Raise max_steps (--max-steps)."
        raise Stopped(why, "max_steps", "limit")
    check_tokens(run)


def check_tokens(run: Run) -> None:
    """Raises Stopped once the budget is spent. What a call costs is known only afterwards, so the last may pass it."""
    most, usage = run.settings.max_total_tokens, run.meter.usage
    if most is not None and usage.total_tokens >= most:
        used = f"about {usage.total_tokens:,}" if usage.estimated_tokens else f"{usage.total_tokens:,}"
        why = f"Stopped after {used} tokens, at the limit of {most:,}. Raise max_total_tokens (--max-total-tokens)."
        raise Stopped(why, "max_total_tokens", "limit")


async def keep_pace(run: Run) -> None:
    """Wait, off the clock, until the rate allows another model call."""
    if run.settings.rate_limiter:
        with run.clock.paused():
            await run.settings.rate_limiter.aacquire()


def out_of_time(run: Run) -> Stopped:
    """The error for a run whose clock has run out."""
    why = f"Stopped at the time limit of {run.settings.timeout:g} s. Raise timeout (--timeout)."
    return Stopped(why, "timeout", "limit")
