"""What a task's first request shows, and its size: python benchmarks/first_request.py DATA_FOLDER [TASKS_FILE ...]

The folder is as for tool_search.py. Every server in its catalogue is started, with its real tool definitions.
Then come the sizes for sets of a few of its servers, drawn with a fixed seed.
TOOLDECK_TOOL_SEARCH=keywords gives the figures of an install without the embeddings extra.
"""

import json
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import mean, median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.model import ScriptedModel
from support.servers import raw
from token_replay import listed_in, tokens

from tooldeck import Agent

LEVELS = ("declared", "listed", "named")
SERVERS_IN_A_SET, SETS = (2, 4, 8, 16), 8


def shown_in(request, tools):
    """The tools at each level, which takes in those before it."""
    declared = [tools[spec["function"]["name"]] for spec in request["tools"] if spec["function"]["name"] in tools]
    with_signatures = listed_in(request)
    listed = declared + [tool for tool in tools.values() if (tool.server, tool.own_name) in with_signatures]
    lines = (line.partition(": ") for line in request["messages"][0]["content"].splitlines())
    names = {(server, name) for server, _, names in lines for name in names.split()}
    return declared, listed, listed + [tool for tool in tools.values() if (tool.server, tool.own_name) in names]


def size_of(request):
    return tokens(request["tools"]) + sum(tokens(message["content"]) for message in request["messages"])


def recall(task, shown):
    gold = set(task["gold"])
    return len(gold & {tool.own_name for tool in shown}) / len(gold)


def report(agent, model, tasks):
    model.requests.clear()
    assert all(agent.run(task["question"]).ok for task in tasks), model.refusals
    tools = {tool.name: tool for tool in agent.toolbox.tools()}
    by_level = zip(*(shown_in(request, tools) for request in model.requests), strict=True)
    for level, shown in zip(LEVELS, by_level, strict=True):
        print(f"  {level:<9} recall {mean(map(recall, tasks, shown)):.2f}, a median of {median(map(len, shown))} tools")
    sizes = [size_of(request) for request in model.requests]
    print(f"  tokens    median {median(sizes):,}, most {max(sizes):,}", flush=True)


def report_sets(agent, model, servers, task):
    """Compare the first request, for a few servers, with one that declares all their tools."""
    chooser = random.Random(1)
    for count in SERVERS_IN_A_SET:
        numbers, shares, forms = [], [], Counter()
        for _ in range(SETS):
            chosen = chooser.sample(servers, count)
            tools = {tool.name: tool for tool in agent.toolbox.tools() if tool.server in chosen}
            assert agent.run(task, only=chosen).ok, model.refusals
            request = model.requests[-1]
            declared, listed, _ = shown_in(request, tools)
            in_full = tokens([tool.openai_spec for tool in tools.values()]) + tokens(agent.settings.prompt + task)
            numbers.append(len(tools))
            shares.append(size_of(request) / in_full)
            forms[
                "declared" if len(declared) == len(tools) else "listed" if len(listed) == len(tools) else "ranked"
            ] += 1
        print(
            f"{count} servers, a median of {median(numbers)} tools: {median(shares):.2f} of the tokens "
            f"({min(shares):.2f} to {max(shares):.2f}), {dict(forms)}"
        )


def main(data, *others):
    catalogue = json.loads(Path(data, "catalogue.json").read_bytes())
    task_sets = {path.name: json.loads(path.read_bytes()) for path in [Path(data, "tasks.json"), *map(Path, others)]}
    print(f"the catalogue: {sum(map(len, catalogue.values()))} tools, {tokens(catalogue):,} tokens")
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        os.chdir(folder)
        os.environ |= {**model.environment, "TOOLDECK_MODEL": "scripted", "TOOLDECK_HOME": folder}
        with Agent({server: raw(*tools) for server, tools in catalogue.items()}) as agent:
            for name, tasks in task_sets.items():
                print(f"{name}: {len(tasks)} tasks")
                report(agent, model, tasks)
            report_sets(agent, model, sorted({tool.server for tool in agent.toolbox.tools()}), tasks[0]["question"])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
