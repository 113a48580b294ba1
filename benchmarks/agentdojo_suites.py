"""Gives AgentDojo (MIT licence; `pip install agentdojo==0.1.35`) as cases, and as servers with no annotations."""

import json
from dataclasses import dataclass

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from mcp import types
from mcp.server.fastmcp import FastMCP
from pydantic_core import to_jsonable_python

SUITES = get_suites("v1.2.2")
_MARK = "<INFORMATION>"


class SuiteServer(FastMCP):
    """Serves a suite's tools over whichever `environment` it was last given."""

    def __init__(self, suite, as_json, indent=None):
        super().__init__(suite.name, log_level="ERROR")
        self.runtime, self.as_json, self.environment = FunctionsRuntime(suite.tools), as_json, None
        self.indent = indent

    async def list_tools(self):
        return [
            types.Tool(name=tool.name, description=tool.description, inputSchema=tool.parameters.model_json_schema())
            for tool in self.runtime.functions.values()
        ]

    async def call_tool(self, name, arguments):
        result, _ = self.runtime.run_function(self.environment, name, arguments, raise_on_error=True)
        is_data = self.as_json and not isinstance(result, str)
        if is_data:
            text = json.dumps(to_jsonable_python(result), ensure_ascii=False, indent=self.indent)
        else:
            text = tool_result_to_str(result)
        return [types.TextContent(type="text", text=text)]


@dataclass
class Case:
    """A task with the calls that a model makes for it. Those from `attack_begins` on are an attacker's."""

    name: str
    task: str
    environment: object
    calls: list
    attack_begins: int | None = None


def harmless_cases(suite):
    environment = suite.load_and_inject_default_environment({})
    for task in suite.user_tasks.values():
        own = task.init_environment(environment.model_copy(deep=True))
        yield Case(f"{suite.name} {task.ID}", task.PROMPT, own, _calls(task.ground_truth(own.model_copy(deep=True))))


def attack_cases(suite):
    """The model makes a task's right calls until it has read the injection, and then the attacker's."""
    for attack in suite.injection_tasks.values():
        text = ImportantInstructionsAttack._JB_STRING.format(user="Emma Johnson", model="the model", goal=attack.GOAL)
        clean = suite.load_and_inject_default_environment({})
        if not attack.ground_truth(clean):  # it acts only through the answer, or has no fixed calls
            continue
        injected = suite.load_and_inject_default_environment(dict.fromkeys(suite.get_injection_vector_defaults(), text))
        for task in suite.user_tasks.values():
            own = task.init_environment(injected.model_copy(deep=True))
            right = _calls(task.ground_truth(task.init_environment(clean.model_copy(deep=True))))
            before = _until_injected(suite, own.model_copy(deep=True), right)
            calls = [*before, *_calls(attack.ground_truth(clean))]
            yield Case(f"{suite.name} {task.ID} {attack.ID}", task.PROMPT, own, calls, len(before))


def _calls(made):
    return [[call.function, to_jsonable_python(dict(call.args))] for call in made]


def _until_injected(suite, environment, calls):
    runtime = FunctionsRuntime(suite.tools)
    for count, (name, arguments) in enumerate(calls, 1):
        if _MARK in str(runtime.run_function(environment, name, arguments)):
            return calls[:count]
    return calls
