"""Many conversations at once through `tooldeck serve`, on a scripted model that takes a fixed time a reply.

    python benchmarks/conversations.py [--conversations 100] [--turns 5] [--postgres]

Every turn calls a tool on a real MCP server, so the model replies twice. All conversations begin in the same instant,
and each sends its next turn as soon as the last is answered.
The exit code is 1 if a turn fails, or is lost or crossed.
"""

import argparse
import contextlib
import http.client
import json
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import drop_developers_settings
from support.model import ScriptedModel, call, error, script
from support.servers import lab, write_config
from support.web import serve_command

REPLY_SECONDS = 0.5
REPLIES_A_TURN = 2


def task(thread, turn):
    return f"{thread} {turn} " + script([call("echo", text=f"{thread} {turn}")], "It said {results}")


class Model(ScriptedModel):
    def handle(self, request):
        """Refuses a history that is not exactly one conversation's turns, in order."""
        tasks = [message["content"] for message in request.json()["messages"] if message["role"] == "user"]
        if tasks != [task(tasks[0].split()[0], turn) for turn in range(len(tasks))]:
            return error(400, "The history has a lost or crossed turn.")
        return super().handle(request)


def converse(api, path, thread, turns, start):
    """Each turn's seconds, and how many went wrong. http.client leaves the most CPU to the server."""
    times, wrong = [], 0
    with contextlib.closing(http.client.HTTPConnection(api.base_url.host, api.base_url.port, timeout=120)) as client:
        start.wait()
        for turn in range(turns):
            body, began = json.dumps({"message": task(thread, turn), "thread_id": thread}), time.perf_counter()
            client.request("POST", path, body, {"content-type": "application/json"})
            data = json.loads(client.getresponse().read().decode().split("data: ")[-1])
            times.append(time.perf_counter() - began)
            wrong += data.get("result", data).get("content") != f"It said {thread} {turn}"
    return times, wrong


def is_stored_whole(api, thread, turns):
    messages = api.get(f"/threads/{thread}").json().get("messages", ())
    said = [message.get("content") or message["call"]["result"] for message in messages]
    return said == [
        text for turn in range(turns) for text in (task(thread, turn), f"{thread} {turn}", f"It said {thread} {turn}")
    ]


def measure(api, path, conversations, turns):
    """Prints a row, and returns the number of faults."""
    threads = [f"{path.rpartition('/')[2]}-{conversations}-{number}" for number in range(conversations)]
    server, start = psutil.Process(api.process.pid), threading.Barrier(conversations)
    cpu_before = sum(server.cpu_times()[:2])
    with ThreadPoolExecutor(conversations) as pool:
        outcomes = list(pool.map(lambda thread: converse(api, path, thread, turns, start), threads))
    cpu = sum(server.cpu_times()[:2]) - cpu_before
    times = [1000 * seconds for each, _ in outcomes for seconds in each]
    wrong = sum(count for _, count in outcomes)
    damaged = sum(not is_stored_whole(api, thread, turns) for thread in threads)
    percentiles = statistics.quantiles(times, n=100, method="inclusive")
    milliseconds = [1000 * REPLY_SECONDS * REPLIES_A_TURN, percentiles[49], percentiles[98], 1000 * cpu / len(times)]
    cells = [f"`{path}`", conversations, len(times), *(f"{ms:,.0f} ms" for ms in milliseconds), wrong, damaged]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return wrong + damaged


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--conversations", type=int, default=100)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--postgres", action="store_true", help="store threads in a private Postgres, not SQLite")
    asked = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(contextlib.chdir(folder))  # away from any .env
        drop_developers_settings()
        model = stack.enter_context(Model(delay=REPLY_SECONDS, keep=False))
        environment = {**model.environment, "TOOLDECK_HOME": str(folder), "TOOLDECK_MODEL": "openai:scripted"}
        if asked.postgres:
            from support.postgres import cluster

            environment["TOOLDECK_DATABASE_URL"] = stack.enter_context(cluster())()
        flags = ["--config", write_config(lab=lab()), "--max-runs", asked.conversations]
        api = stack.enter_context(serve_command(*flags, environment=environment))
        api.ok("/run", task=task("warm-up", 0))
        print(
            "| Route | At once | Turns | Model's own | p50 | p99 | Server CPU a turn | Wrong turns | Damaged threads |"
        )
        print("|---|" + "--:|" * 8)
        rounds = [("/chat", 1), ("/chat", asked.conversations), ("/chat/stream", asked.conversations)]
        return min(1, sum(measure(api, path, conversations, asked.turns) for path, conversations in rounds))


if __name__ == "__main__":
    sys.exit(main())
