"""Runs a template's `must_call` and the caller's checks on an answer, before that is final."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from langchain_core.messages import ToolMessage

from tooldeck import loop
from tooldeck.agent import verdict
from tooldeck.agent.failures import Stopped
from tooldeck.agent.result import Result
from tooldeck.agent.run import Run
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import Json
from tooldeck.toolbox.policy import matches
from tooldeck.toolbox.scope import name_of


async def refusal_of(run: Run, answer: str) -> str | None:
    """Return why the task is not done, or None if every check passes. Raises Stopped if that cannot be mended."""
    missing = verdict.uncalled(run.settings.must_call, run.work)
    if missing:
        why = f"The task needs a successful call of {', '.join(missing)}."
        if verdict.uncalled(missing, run.work, "denied") != missing:  # to ask again would only pester
            raise Stopped(f"{why} That call was denied.", "check_failed", answer=answer)
        return why
    for check in run.settings.checks:
        result = await run.answered(answer)
        async with run.budget.in_time():
            said = await loop.ask(check, result)
        if not isinstance(said, str | bool | None):
            raise ConfigError(f"A check returns None, or text that says what is missing, not {type(said).__name__}.")
        if said is False or (isinstance(said, str) and said):
            return said or "It gave no reason."
    return None


async def result_of(run: Run, state: Mapping[str, Json]) -> Result:
    """Make the Result of a graph that has ended. If a tool with `return_direct` gave the answer, check that now."""
    result = await run.result(state)
    if not (result.ok and isinstance(state["messages"][-1], ToolMessage)):
        return result
    try:
        why = await refusal_of(run, result.answer)
    except Exception as error:
        return run.failure(error)
    error_text = f"The answer was refused by the task's check: {why}"
    return result if why is None else replace(result, status="error", error=error_text, error_code="check_failed")


async def require_tools(run: Run, own_tools: Sequence[object]) -> None:
    """Raise ConfigError if `must_call` names a tool that the run does not have, and so could never be met."""
    tools = (await run.inventory(own_tools)).tools.values()
    names = [*((tool.server, tool.own_name) for tool in tools), *(("", name_of(tool)) for tool in own_tools)]
    for pattern in run.settings.must_call:
        if not any(matches(pattern, *name) for name in names):
            hint = did_you_mean(pattern, [tool.name for tool in tools]) or " List them with: tooldeck tools"
            raise ConfigError(f'must_call names "{pattern}", which is not among this run\'s tools.{hint}')
