"""The HTTP server, in this process or as `tooldeck serve`, on a loopback port that the OS picks."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import httpx

from support.needs import need_extra
from support.servers import wait_until
from tooldeck import Agent, loop

API_KEY = "web-key-0123456789"


class Client(httpx.Client):
    def __init__(self, url, api_key=None):
        headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
        super().__init__(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)
        self.url = url

    def ok(self, path, **body):
        response = self.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    @contextlib.contextmanager
    def events(self, path, **body):
        with self.stream("POST", path, json=body) as response:
            assert response.status_code == 200, response.read()
            assert response.headers["content-type"].startswith("text/event-stream")
            yield (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))

    def all_events(self, path, **body):
        with self.events(path, **body) as events:
            return list(events)

    def start(self, run_id=None, **body):
        """A detached run, as `/runs` gives it."""
        response = self.post("/runs", json={"id": run_id or uuid.uuid4().hex, **body})
        assert response.status_code == 202, response.text
        return response.json()

    @contextlib.contextmanager
    def following(self, run, after=0, **options):
        """Its events, each with its `id`."""

        def events(lines):
            for line in lines:
                if line.startswith("id: "):
                    number = int(line[4:])
                elif line.startswith("data: "):
                    yield {**json.loads(line[6:]), "id": number}

        with self.stream("GET", f"/runs/{run['id']}/events", params={"after": after}, **options) as response:
            assert response.status_code == 200, response.read()
            yield events(response.iter_lines())

    def follow(self, run, after=0, **options):
        with self.following(run, after, **options) as events:
            return list(events)

    def thread(self, run, **query):
        response = self.get(f"/threads/{run['thread_id']}", params=query)
        assert response.status_code == 200, response.text
        return response.json()


@contextlib.contextmanager
def serving(config, *, api_key=None, issuer=None, max_runs=256, **settings):
    """Yields a Client, whose `server` is the WebServer."""
    need_extra("web")
    from tooldeck.serve.access import Access
    from tooldeck.serve.hosting import address, listen
    from tooldeck.serve.server import WebServer

    with Agent(config, **settings) as agent, listen("127.0.0.1", 0) as listener:
        server = WebServer(agent, listener, access=Access(api_key, issuer), max_runs=max_runs)
        try:
            with Client(address(listener), api_key) as client:
                client.server = server
                yield client
        finally:
            loop.run(server.stop(0))


@contextlib.contextmanager
def serve_command(*flags, environment=None):
    """Yields a Client, with the `process` and a function `stderr` that gives its output so far."""
    need_extra("web")
    environment = {**os.environ, **(environment or {})}
    command = [sys.executable, "-m", "tooldeck", "serve", "--port", "0", *map(str, flags)]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "stderr").open("wb") as log:

        def stderr():
            return Path(log.name).read_text(encoding="utf-8")

        process = subprocess.Popen(command, env=environment, stderr=log)
        try:
            wait_until(lambda: "Ctrl-C" in stderr() or process.poll() is not None)
            found = re.search(r"Serving on (\S+)", stderr())
            assert found, stderr()
            with Client(found[1], environment.get("TOOLDECK_API_KEY")) as client:
                client.process, client.stderr = process, stderr
                yield client
        finally:
            process.terminate()
            process.wait(60)
