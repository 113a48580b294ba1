"""Holds each model call and each tool call to the run's Budget."""

from tooldeck.agent.budget import OutOfTime
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.threads.notes import CallState


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Count the call as a step. Raises Stopped at a limit."""
    async with run.budget.in_time():
        with run.budget.step():
            await run.budget.keep_pace()
            return await ask(request)


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Cancel the call at the time limit. The next model step then ends the run."""
    try:
        async with call.run.budget.in_time():
            return await send(call)
    except OutOfTime:
        if call.began is None or call.delivery.is_withdrawn:
            return call.refused("Stopped at the run's time limit; it was not run.")
        if call.is_safe_to_repeat:
            return call.refused("Stopped at the run's time limit.", "failed")
        # Its answer may have come just before the limit, and been lost on the way here.
        state: CallState = "unknown" if call.run.ledger.state_of(call.id) == "done" else "failed"
        return call.refused("Stopped at the run's time limit; the call may have had effects.", state)
