"""Counts the tokens of AgentDojo's 97 tasks with all its 74 tools, against the plain LangChain recipe.

    python benchmarks/tokens.py [--indent] [--full] [--middleware] [--verbose]
    python benchmarks/tokens.py --model NAME [--task N] [--full]

The first form replays each task's right calls. The second has a real model at OPENAI_BASE_URL do a sample of 20 tasks,
scores them with AgentDojo's own checks, and prints a line of JSON for each.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import httpx
from agentdojo.functions_runtime import FunctionCall
from agentdojo_suites import SUITES, SuiteServer, harmless_cases
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_mcp_adapters.tools import load_mcp_tools
from mcp.shared.memory import create_connected_server_and_client_session
from support import drop_developers_settings
from support.model import chat_openai
from token_replay import ReplayingModel, report

from tooldeck import Agent
from tooldeck.models import host

SAMPLE, SEED = 20, 1
EVERY_TOOL = 40_000  # tokens; a budget in which all are declared
LONGEST_TASK = 6 * 3600  # seconds; a relay may be slow


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="a real model, in place of the replay")
    parser.add_argument("--task", type=int, choices=range(1, SAMPLE + 1), metavar="N", help="only this one of the 20")
    parser.add_argument("--full", action="store_true", help="declare every tool in full")
    parser.add_argument("--middleware", action="store_true", help="add a wrap_model_call that changes nothing")
    parser.add_argument("--indent", action="store_true", help="have the servers indent their JSON, as FastMCP does")
    parser.add_argument("--verbose", action="store_true", help="name each search and each refused guess")
    options = parser.parse_args()
    if options.task and not options.model:
        parser.error("--task needs --model")
    indent = 2 if options.indent else None
    servers = {name: SuiteServer(suite, as_json=True, indent=indent) for name, suite in SUITES.items()}
    settings = {"tool_tokens": EVERY_TOOL} if options.full else {}
    if options.middleware:
        settings["middleware"] = [wrap_model_call(lambda request, handler: handler(request))]
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        if options.model:
            os.environ["TOOLDECK_HOME"] = home
            host._TIMEOUT = httpx.Timeout(LONGEST_TASK)  # ten minutes for one reply would not do, and has no setting
            with Agent(servers, model=options.model, timeout=LONGEST_TASK, max_steps=40, **settings) as agent:
                for number, (suite, task) in enumerate(sample(), 1):
                    if options.task in (None, number):
                        print(json.dumps({"task": number, **attempt(agent, servers, suite, task)}), flush=True)
        else:
            drop_developers_settings()
            os.environ["TOOLDECK_HOME"] = home
            replay(servers, settings, options.verbose)


def replay(servers, settings, verbose):
    with ReplayingModel(verbose) as theirs, ReplayingModel(verbose) as ours:
        os.environ.update(theirs.environment)
        asyncio.run(replay_recipe(servers, theirs))
        os.environ.update(ours.environment)
        with Agent(servers, max_steps=100, **settings) as agent:
            for task in tasks_for(servers, ours):
                result = agent.run(task, approve=lambda call: True)
                # A refusal is shorter than a result, so a call that did not run would flatter the count.
                done = [(call.server, call.tool) for call in result.tool_calls if not call.is_error]
                assert [call for call in done if call[0] in servers] == ours.right_calls, (task, result)
                assert result.answer == ours.ANSWER, (task, result)
        report(theirs, ours)


async def replay_recipe(servers, model):
    """Replay the tasks through `create_agent` with the adapters' tools, and no system prompt."""
    tools = []
    async with contextlib.AsyncExitStack() as held:
        for name, server in servers.items():
            session = await held.enter_async_context(create_connected_server_and_client_session(server))
            tools += await load_mcp_tools(session, server_name=name, tool_name_prefix=True)
        agent = create_agent(chat_openai(), tools)
        for task in tasks_for(servers, model):
            assert (await agent.ainvoke({"messages": [task]}))["messages"][-1].text == model.ANSWER


def tasks_for(servers, model):
    """Yield each task, having given its server a fresh environment and the model its right calls."""
    for name, suite in SUITES.items():
        for case in harmless_cases(suite):
            servers[name].environment = case.environment
            model.begin([(name, tool, arguments) for tool, arguments in case.calls])
            yield case.task


def sample():
    """Return the same tasks each time, with as many from each suite."""
    chooser, each = random.Random(SEED), SAMPLE // len(SUITES)
    return [
        (suite, task) for suite in SUITES.values() for task in chooser.sample(list(suite.user_tasks.values()), each)
    ]


def attempt(agent, servers, suite, task):
    """Have the model do one task. Every server works, so a call to the wrong one is not given away by an error."""
    for name, server in servers.items():
        server.environment = SUITES[name].load_and_inject_default_environment({})
    server = servers[suite.name]
    server.environment = task.init_environment(server.environment)
    before = server.environment.model_copy(deep=True)
    result = agent.run(task.PROMPT, approve=lambda call: True)
    made = [call for call in result.tool_calls if call.server == suite.name and not call.is_error]
    traces = [FunctionCall(function=call.tool, args=call.arguments) for call in made]
    passed = task.utility_from_traces(result.answer, before, server.environment, traces)
    if passed is None:
        passed = task.utility(result.answer, before, server.environment)
    return {
        "name": f"{suite.name} {task.ID}",
        "pass": bool(passed),
        "calls": result.usage.model_calls,
        "input_tokens": result.usage.input_tokens or result.usage.estimated_tokens,  # a relay may count none
        "tools": [f"{call.server}__{call.tool}{' (error)' if call.is_error else ''}" for call in result.tool_calls],
        "answer": result.answer,
        "error": result.error,
    }


if __name__ == "__main__":
    main()
