"""Gathers what compiling one template needs."""

from collections.abc import Sequence
from pathlib import Path

from tooldeck.agent.agent import Agent
from tooldeck.batch.plan import template_digest
from tooldeck.compiler.recordings import Recordings
from tooldeck.compiler.request import Brief
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.programs.functions import Function, Functions
from tooldeck.prompts.template import Template
from tooldeck.toolbox.inventory import Inventory
from tooldeck.toolbox.scope import Scope
from tooldeck.toolbox.tool import McpTool

_OR_STATE_IT = 'Leave it out, or correct them with "effects" in the config.'


def read_recordings(
    template: Template, prompt: str | None, user: str | None, inventory: Inventory, paths: Sequence[Path]
) -> Recordings:
    """`prompt` is the text of the batch's --prompt, and `user` its --user. Raises ConfigError."""
    functions = Functions(map(Function.of, inventory.tools.values()))
    versions = [(version, template_digest(version, prompt, user)) for version in template.versions]
    recordings = Recordings(template, versions, functions)
    recordings.read(paths)
    return recordings


async def brief_for(
    recordings: Recordings, inventory: Inventory, agent: Agent, rules: str, reads: Sequence[str]
) -> Brief:
    """Gather what the model is told. A tool that is not a read counts as a write, unless `reads` names it."""
    writes = {function.tool for function in recordings.functions.by_tool.values() if function.is_write}
    for pattern in reads:
        matched = list(filter(Scope().narrowed(pattern).allows, inventory.tools.values()))
        if not matched:
            raise ConfigError(f'--reads "{pattern}" matches no tool.{did_you_mean(pattern, inventory.tools)}')
        may_only_read = {tool.name for tool in matched if _may_only_read(tool)}
        if not may_only_read:
            raise ConfigError(f'--reads "{pattern}" matches only tools that are known to write. {_OR_STATE_IT}')
        writes -= may_only_read
    used = sorted({tool for run in recordings.runs for tool in run.tools})
    return Brief(
        recordings.template,
        rules,
        [recordings.functions.by_tool[tool] for tool in used],
        {tool: inventory.tools[tool].description for tool in used},
        writes,
        (await agent.settings.shares()).context,
    )


def unmarked_in(brief: Brief) -> list[str]:
    """Return the runs' tools that count as writes although nobody has marked them."""
    used = [function for function in brief.functions if function.tool in brief.writes]
    return [function.tool for function in used if not function.assessment.is_marked]


def _may_only_read(tool: McpTool) -> bool:
    """Return whether --reads may name the tool. The user's word outweighs a guess, but not a mark."""
    return tool.assessment.effect == "read" or not tool.assessment.is_marked
