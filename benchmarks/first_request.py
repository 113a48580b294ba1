"""What a task's first request names, and its size: python benchmarks/first_request.py DATA_FOLDER [TASKS_FILE ...]

The folder is as for tool_search.py. Every server in its catalogue is started, with its real tool definitions.
TOOLDECK_TOOL_SEARCH=keywords gives the figures of an install without the embeddings extra.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

from llama_index.core.utils import get_tokenizer  # OpenAI's cl100k, with no download

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.model import ScriptedModel
from support.servers import raw

from tooldeck import Agent

LEVELS = ("in full", "declared", "named")


def tokens(data):
    return len(get_tokenizer()(json.dumps(data, ensure_ascii=False)))


def shown_in(request, tools):
    """The tools at each level, which takes in those before it."""
    specs = [spec for spec in request["tools"] if spec["function"]["name"] in tools]
    declared = [tools[spec["function"]["name"]] for spec in specs]
    in_full = [tool for tool in declared if tool.openai_spec in specs]
    lines = (line.partition(": ") for line in request["messages"][0]["content"].splitlines())
    listed = {(server, name) for server, _, names in lines for name in names.split()}
    return in_full, declared, declared + [tool for tool in tools.values() if (tool.server, tool.own_name) in listed]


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
    sizes = [tokens(request) for request in model.requests]
    print(f"  tokens    median {median(sizes):,}, most {max(sizes):,}", flush=True)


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


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
