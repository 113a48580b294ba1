"""Times tooldeck beside other agents, and its command line: python benchmarks/speed.py

The task is three tool calls in a row, on a model that answers at once, with three FastMCP servers configured.
openai-agents is installed into a temporary environment.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import drop_developers_settings
from support.model import ScriptedModel, call, script
from support.servers import write_config

CONTENDERS = Path(__file__).parent.absolute() / "contenders"
BIN = Path(sys.executable).parent
ROUNDS, WARM_TASKS = 5, 50
TASK = script([call("sum0", a=1, b=2)], [call("sum0", a=3, b=4)], [call("sum0", a=5, b=6)])
SERVER = """
from mcp.server.fastmcp import FastMCP
server = FastMCP(log_level="ERROR")
@server.tool(description="The sum of a and b.")
def sum{number}(a: int, b: int) -> int:
    return a + b
server.run()
"""


class AnyContent(ScriptedModel):
    """The others send tool results as blocks, which the strict model would refuse."""

    def objections(self, body):
        for message in body["messages"]:
            if isinstance(message.get("content"), list):
                message["content"] = "".join(block["text"] for block in message["content"])
        return super().objections(body)


def configure(count):
    for number in range(count):
        path = Path(f"s{number}.py")
        if not path.exists():
            path.write_text(SERVER.format(number=number), encoding="utf-8")
    servers = {f"s{n}": {"command": sys.executable, "args": [f"s{n}.py"]} for n in range(count)}
    return write_config(f"{count}.json", **servers)


def timed(*command, expect):
    began = time.perf_counter()
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    seconds = time.perf_counter() - began
    assert done.returncode == 0 and expect in done.stdout, done.stderr or done.stdout
    return seconds, done.stdout


def race(config):
    subprocess.run([BIN / "uv", "venv", "-q", "-p", sys.executable, "peer"], check=True)
    subprocess.run(
        [BIN / "uv", "pip", "install", "-q", "--compile-bytecode", "-p", "peer", "openai-agents"], check=True
    )
    pythons = {"tooldeck": sys.executable, "langgraph": sys.executable, "openai_agents": "peer/bin/python"}
    figures = {name: ([], [], []) for name in pythons}
    for _ in range(ROUNDS):  # interleaved, so that a busy moment hits them all
        for name, (warm, cold, peak) in figures.items():
            command = pythons[name], CONTENDERS / f"with_{name}.py", config, TASK
            report = json.loads(timed(*command, WARM_TASKS, expect="runs")[1])
            assert all(re.findall(r"\d+", run["answer"]) == ["3", "7", "11"] for run in report["runs"]), report
            warm += [1000 * run["seconds"] for run in report["runs"][1:]]
            peak.append(report["peak_mb"])
            cold.append(timed(*command, 1, expect="11")[0])
    for name, samples in figures.items():
        print("{:14} warm {:5.1f} ms   cold {:.2f} s   peak {:.0f} MB".format(name, *map(statistics.median, samples)))


def command_line(config):
    def report(label, *args, expect="11"):
        seconds = [timed(BIN / "tooldeck", *args, expect=expect)[0] for _ in range(ROUNDS + 1)]
        print(f"{label:24} {statistics.median(seconds[1:]):.2f} s   (first run {seconds[0]:.2f} s)")

    report("--help", "--help", expect="Usage")
    report("run, 1 server", "run", TASK, "--config", configure(1))
    report("run, 30 servers", "run", TASK, "--config", configure(30))
    serve = [BIN / "tooldeck", "serve", "--port", "0", "--config", config]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(url for line in server.stderr for url in re.findall(r"http://[\d.:]+", line))
            report("run --url", "run", TASK, "--url", url)
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, AnyContent(keep=False) as model:
        os.chdir(folder)
        drop_developers_settings()
        os.environ |= {**model.environment, "TOOLDECK_MODEL": "scripted", "TOOLDECK_HOME": f"{folder}/home"}
        race(configure(3))
        command_line(configure(3))
