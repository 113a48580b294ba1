"""Lists the skills in the system prompt, and offers the tool that reads them."""

from langchain_core.messages import SystemMessage

from tooldeck.agent.builtins import READ_SKILL
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse
from tooldeck.codes import coded
from tooldeck.toolbox.scope import name_of

_INSTRUCTION = (
    f"These skills are instructions for particular kinds of task. If one fits the task, call {READ_SKILL} with its "
    "name before you begin, and follow it. You can read a skill's scripts, but that does not run them."
)


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Add the skills to the request. With none, or if the user has a tool of the same name, it stays as it is."""
    skills = run.settings.skills
    for warning in skills.warnings:
        run.warn(coded("skill_left_out", warning))
    if not skills.by_name or READ_SKILL in map(name_of, request.tools):
        return await ask(request)
    listing = skills.listing((await run.shares()).tools)
    prompt = SystemMessage(f"{request.system_prompt}\n\n{_INSTRUCTION}\n{listing}")
    return await ask(request.override(tools=[*request.tools, run.builtins.by_name[READ_SKILL]], system_message=prompt))
