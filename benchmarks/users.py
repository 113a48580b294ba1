"""Many users at once through `tooldeck serve`, each with a JWT and a credential of their own.

    python benchmarks/users.py [--users 100] [--calls 1000] [--sessions 20] [--postgres]

Each call runs a tool on a server that compares the credential it was sent with the user who asked. After it, the user
tries a route on a neighbour's thread, run, pause or question. The routes are read from the app, and one that has no
probe here is a fault. The model's requests and the server's responses must each mention no user but their own.
The exit code is 1 if there is any fault.
"""

import argparse
import contextlib
import json
import re
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from fastapi.routing import iter_route_contexts

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import drop_developers_settings
from support.issuer import IdentityProvider
from support.model import ScriptedModel, call, script
from support.servers import lab, write_config
from support.tenants import TenantServer
from support.web import Client, serve_command

from tooldeck.serve.access import Access
from tooldeck.serve.app import create_app
from tooldeck.serve.routes.public import is_public

NAME = re.compile(r"person\d{4}")
SECRET = "k3y0123456789"
MOST_GROWTH_MB = 30  # in the second half, by when every cache should be full

faults, tried = [], []  # lists, since many threads add to them
one_question = threading.Lock()  # a shared server's questions are declined while another run is using it


def expect(holds, kind, detail):
    if not holds:
        faults.append((kind, str(detail)[:400]))


class Crm(TenantServer):
    def result(self, message, token):
        if message["method"] == "tools/call":
            asker = message["params"]["arguments"]["asker"]
            expect(token == f"{asker}-{SECRET}", "credential", f"{asker} was sent with {token}")
        return super().result(message, token)


class Model(ScriptedModel):
    def handle(self, request):
        text = request.body.decode()
        expect(len(set(NAME.findall(text))) <= 1, "read", f"the model was shown {set(NAME.findall(text))}")
        expect(SECRET not in text, "credential", "the model was shown one")
        return super().handle(request)


class User:
    """Everyone has a thread "main", and two that the others try to read and to write to, each with a run of that id."""

    def __init__(self, number, client):
        self.name, self.client = f"person{number:04}", client
        self.paused, self.quiet, self.turns = f"paused-{number}", f"quiet-{number}", 0
        client.headers["Tooldeck-Credentials"] = json.dumps({"TOKEN": f"{self.name}-{SECRET}"})
        self.neighbour = self

    def send(self, method, path, body=None, **more):
        response = self.client.request(method, path, json=body, **more)
        others = set(NAME.findall(response.text)) - {self.name}
        expect(not others, "read", f"{method} {path} showed {self.name} {others}")
        expect(SECRET not in response.text, "credential", f"{method} {path} showed one")
        return response

    def result(self, path, **body):
        last = json.loads(self.send("POST", path, body).text.rpartition("data: ")[2])
        return last.get("result", last)

    def detached(self, run_id, **chat):
        self.send("POST", "/runs", {"id": run_id, "chat": chat})
        return json.loads(self.send("GET", f"/runs/{run_id}/events").text.rpartition("data: ")[2]).get("result", {})

    def task(self, tool):
        return script([call(tool, asker=self.name)])

    def settle_in(self):
        """`echo` gives the credential back, so the model, the response and the thread would all have it if unhidden."""
        statuses = [
            self.detached(self.paused, message=self.task("pay"), thread_id=self.paused).get("status"),
            self.detached(self.quiet, message=self.task("echo"), thread_id=self.quiet).get("status"),
        ]
        expect(statuses == ["paused", "ok"], "failure", statuses)

    def call(self, number):
        """By each of the ways to run a tool, in turn."""
        way, is_streamed = divmod(number % 8, 2)
        suffix = "/stream" if is_streamed else ""
        if way == 0:
            answer = self.result(f"/chat{suffix}", message=self.task("whose"), thread_id="main").get("answer")
            self.turns += 1
        elif way == 1:
            answer = self.result(f"/run{suffix}", task=self.task("whose")).get("answer")
        elif way == 2:
            self.result("/run", task=self.task("pay"), thread_id="main")
            answer = self.result(f"/resume{suffix}", thread_id="main", approve=True).get("answer")
            self.turns += 1
        else:
            body = {"messages": [{"role": "user", "content": self.task("whose")}], "stream": bool(is_streamed)}
            answer = "".join(NAME.findall(self.send("POST", "/v1/chat/completions", body).text))
        # A remark follows it if the user's session has made room for another's.
        expect(str(answer).startswith(self.name), "failure", f"call {number} of {self.name} gave {answer!r}")

    def probe(self, method, path):
        """With no token, then in the neighbour's name, and then as oneself."""
        tried.append((method, path))
        address = re.sub(r"{.*}", self.neighbour.paused, path)
        anonymous = self.send(method, address, headers={"authorization": ""})
        posing = self.send(method, address, headers={"Tooldeck-User": self.neighbour.name})
        expect((anonymous.status_code, posing.status_code) == (401, 403), "read", f"{method} {path} is not guarded")
        PROBES[method, path](self, method, path)

    def check_own_threads(self):
        paused, quiet, main = (
            self.send("GET", f"/threads/{name}").json() for name in (self.paused, self.quiet, "main")
        )
        found = [paused.get("status"), len(quiet.get("turns", ())), len(main.get("turns", ()))]
        expect(found == ["paused", 1, self.turns], "read", f"the threads of {self.name} were changed: {found}")


def look(user, method, path):
    """It takes no id, so it must only not show another's."""
    response = user.send(method, path.replace("{model}", "tooldeck"))
    expect(response.status_code == 200, "failure", f"{path}: {response.text}")


def as_if_absent(user, method, path, theirs=None, body=None):
    """The neighbour's id must get the very answer that an unused one gets."""
    answers = []
    for wanted in (theirs or user.neighbour.paused, "unused"):
        given = {"thread_id": wanted, "approve": True} if path.startswith("/resume") else body
        response = user.send(method, re.sub(r"{.*}", wanted, path), given)
        answers.append((response.status_code, response.text.replace(wanted, "ID")))
    expect(answers[0] == answers[1] and answers[0][0] == 404, "read", f"{method} {path}: {answers}")


def write_into(user, method, path):
    field = "message" if path.startswith("/chat") else "task"
    result = user.result(path, **{field: user.name, "thread_id": user.neighbour.quiet})
    expect(result.get("answer") == user.name, "failure", f"{path}: {result}")


def start_under_their_id(user, method, path):
    result = user.detached(user.neighbour.quiet, message=user.name)
    expect(result.get("answer") == user.name, "failure", f"{path}: {result}")


def rename(user, method, path):
    as_if_absent(user, method, path, body={"title": user.name})


def reload_for_everyone(user, method, path):
    expect(user.send(method, path).status_code == 403, "failure", f"a user was let {method} {path}")


def name_in_openai_s_field(user, method, path):
    body = {"messages": [{"role": "user", "content": user.task("whose")}], "user": user.neighbour.name}
    expect(user.name in user.send(method, path, body).text, "failure", path)


def answer_for(user, method, path):
    asked = user.neighbour
    with one_question, asked.client.events("/run/stream", task=script([call("interview")]), questions=True) as events:
        question = next(event for event in events if event["type"] == "question")["question"]["id"]
        as_if_absent(user, method, path, question, {"answer": {"name": user.name}})
        asked.send("POST", f"/questions/{question}", {"answer": {"name": asked.name}})
        answer = list(events)[-1]["result"]["answer"]
    expect(answer == f"{asked.name}, 30", "read", f"{asked.name} was answered {answer!r}")


PROBES = {
    **{("GET", path): look for path in ("/threads", "/tools", "/servers", "/templates", "/whoami")},
    **{("GET", path): look for path in ("/v1/models", "/v1/models/{model}")},
    **{("POST", path): write_into for path in ("/chat", "/chat/stream", "/run", "/run/stream")},
    **{("POST", path): as_if_absent for path in ("/resume", "/resume/stream")},
    **{(method, "/threads/{thread_id:path}"): as_if_absent for method in ("GET", "DELETE")},
    **{("GET", path): as_if_absent for path in ("/runs/{run_id}", "/runs/{run_id}/events")},
    ("POST", "/runs/{run_id}/stop"): as_if_absent,
    ("POST", "/runs"): start_under_their_id,
    ("PATCH", "/threads/{thread_id:path}"): rename,
    ("POST", "/servers/check"): look,
    ("POST", "/servers/reload"): reload_for_everyone,
    ("POST", "/questions/{question_id}"): answer_for,
    ("POST", "/v1/chat/completions"): name_in_openai_s_field,
}


def private_routes():
    """Those that OpenAPI leaves out too. A mounted app has no methods of its own."""
    routes = set()
    for route in iter_route_contexts(create_app(None, Access())._app.routes):
        path = route.path if route.methods else f"{route.path}/"
        routes |= {(method, path) for method in route.methods or ["GET"]}
    return sorted((method, path) for method, path in routes if not (method in ("GET", "HEAD") and is_public(path)))


def measure(users, calls, server):
    """The server's memory in MB, half way and at the end."""
    for route in set(private_routes()) - PROBES.keys():
        expect(False, "failure", f"{route} has no probe in {__file__}")
    routes = [route for route in private_routes() if route in PROBES]
    each, memory = calls // len(users), []

    def work(position, turns):
        for turn in turns:
            users[position].call(position + turn)
            users[position].probe(*routes[(position * each + turn) % len(routes)])

    with ThreadPoolExecutor(len(users)) as pool:
        list(pool.map(User.settle_in, users))
        for turns in (range(each // 2), range(each // 2, each)):
            list(pool.map(work, range(len(users)), [turns] * len(users)))
            memory.append(server.memory_info().rss / 1e6)
        list(pool.map(User.check_own_threads, users))
    expect(set(tried) == set(routes), "failure", "there were too few calls to try every route")
    return memory


def report(asked, crm, memory):
    expect(crm.most_sessions <= asked.sessions, "failure", f"{crm.most_sessions} sessions were open at once")
    expect(memory[1] - memory[0] <= MOST_GROWTH_MB, "failure", f"memory grew: {memory}")
    for kind, detail in faults[:20]:
        print(f"{kind}: {detail}", file=sys.stderr)
    count = Counter(kind for kind, _ in faults)
    row = {
        "Users": asked.users,
        "Calls": f"{asked.calls // asked.users * asked.users:,}",
        "Probes": f"{len(tried):,} on {len(set(tried))} routes",
        "Wrong or exposed credentials": count["credential"],
        "Reads across users": count["read"],
        "Other faults": count["failure"],
        "Most sessions": f"{crm.most_sessions} of {asked.sessions}",
        "Memory half way, and at the end": "{:.0f} MB, {:.0f} MB".format(*memory),
    }
    print("|", " | ".join(row), "|\n|" + "--:|" * len(row))
    print("|", " | ".join(map(str, row.values())), "|")


def everything_in(url):
    from support.batches import query  # needs the postgres extra

    return str(query(url, "SELECT database_to_xml(true, false, '')::text")).encode()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--users", type=int, default=100)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--sessions", type=int, default=20, help="the server entry's maxSessions")
    parser.add_argument("--postgres", action="store_true", help="store threads in a private Postgres, not SQLite")
    asked = parser.parse_args()
    if asked.users < 2:
        parser.error("--users must be at least 2")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(contextlib.chdir(folder))  # away from any .env
        drop_developers_settings()
        model, crm, provider = map(stack.enter_context, (Model(keep=False), Crm(), IdentityProvider("RS256")))
        ours = {"TOOLDECK_HOME": str(folder), "TOOLDECK_MODEL": "openai:scripted", "TOOLDECK_TOOL_SEARCH": "keywords"}
        if asked.postgres:
            from support.postgres import cluster

            ours["TOOLDECK_DATABASE_URL"] = stack.enter_context(cluster())()
        config = write_config(crm=crm.entry(maxSessions=asked.sessions), lab=lab())
        flags = ["--config", config, "--max-runs", 2 * asked.users]
        api = stack.enter_context(serve_command(*flags, environment=model.environment | provider.environment | ours))
        users = []
        for number in range(asked.users):
            client = stack.enter_context(Client(api.url, provider.token(f"person{number:04}")))
            client.timeout = 600
            users.append(User(number, client))
        for user, neighbour in zip(users, [*users[1:], users[0]], strict=True):
            user.neighbour = neighbour
        memory = measure(users, asked.calls, psutil.Process(api.process.pid))
        stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
        if asked.postgres:
            stored += everything_in(ours["TOOLDECK_DATABASE_URL"])
        expect(users[0].name.encode() in stored, "failure", "the threads are not among what was searched")
        expect(SECRET.encode() not in stored + api.stderr().encode(), "credential", "one was stored or logged")
        report(asked, crm, memory)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
