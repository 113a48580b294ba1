"""An OpenAI-compatible endpoint on loopback, for a model that cannot be reached over a network.

Each request becomes DIGEST.request.txt in a folder, and is answered with DIGEST.reply.txt. A reply is text, or the
JSON that calls tools. A request that has no reply yet is refused, so whatever made it can be run again later.

An agent's conversation needs many replies in a row, so there is also a form that waits for each:

    python benchmarks/relay.py run FOLDER [--lanes N] -- COMMAND...    # runs the command with the relay as its model
    python benchmarks/relay.py next FOLDER/0                           # waits for a request, and prints it
    python benchmarks/relay.py reply FOLDER/0 < reply.txt              # answers that one, and prints the next

Conversations are dealt out to the lanes in turn, so that each lane can have a model that sees none of the others.
"""

import argparse
import contextlib
import hashlib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.loopback import LoopbackServer, Reply
from support.model import delta, error, event_stream, text_of

HOW_TO_CALL = 'To call tools, reply with nothing but {"tool_calls": [{"name": "...", "arguments": {...}}]}.'
LONGEST_PRINTED = 25_000  # characters; a terminal may cut more


class Relay(LoopbackServer):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.waiting = Path(folder), []
        self.folder.mkdir(parents=True, exist_ok=True)
        self.environment = {"OPENAI_BASE_URL": f"{self.origin}/v1", "OPENAI_API_KEY": "none", "TOOLDECK_MODEL": "relay"}

    def handle(self, request):
        body = request.json()
        text = as_text(body)
        digest, folder = hashlib.sha256(text.encode()).hexdigest()[:12], self.folder_for(body)
        asked, answered = folder / f"{digest}.request.txt", folder / f"{digest}.reply.txt"
        write(asked, text)
        if not self.is_answered(answered):
            self.waiting.append(asked)
            return error(400, f"The relay waits for {answered}")
        message = as_message(answered.read_text(encoding="utf-8"), digest)
        finish = "tool_calls" if "tool_calls" in message else "stop"
        if body.get("stream"):
            return event_stream(delta(**message), delta(finish), "[DONE]")
        return Reply({"choices": [{"index": 0, "message": message, "finish_reason": finish}]})

    def folder_for(self, body):
        return self.folder

    def is_answered(self, reply):
        return reply.exists()


class WaitingRelay(Relay):
    def __init__(self, folder, lanes):
        super().__init__(folder)
        self.lanes = [self.folder / str(number) for number in range(lanes)]
        self.tasks, self.dealing = {}, threading.Lock()
        for lane in self.lanes:
            lane.mkdir(exist_ok=True)
            (lane / "done").unlink(missing_ok=True)

    def folder_for(self, body):
        task = next(text_of(message["content"]) for message in body["messages"] if message["role"] == "user")
        with self.dealing:
            return self.tasks.setdefault(task, self.lanes[len(self.tasks) % len(self.lanes)])

    def is_answered(self, reply):
        while not reply.exists():
            time.sleep(0.2)
        return True

    def __exit__(self, *failure):
        for lane in self.lanes:
            (lane / "done").touch()
        super().__exit__(*failure)


def write(path, text):
    """Write the file at once, since another process may be waiting to read it."""
    path.with_suffix(".part").write_text(text, encoding="utf-8")
    path.with_suffix(".part").replace(path)


def as_text(body):
    """Return the request as a model reads it, with the tools first."""
    tools = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in body.get("tools") or ())
    parts = [f"===== tools =====\n{tools}\n{HOW_TO_CALL}\n"] if tools else []
    for message in body["messages"]:
        calls = [
            f"{call['function']['name']} {call['function']['arguments']}" for call in message.get("tool_calls", ())
        ]
        said = "\n".join(filter(None, [text_of(message["content"]), *calls]))
        parts.append(f"===== {message['role']} =====\n{said}\n")
    return "\n".join(parts)


def as_message(reply, digest):
    with contextlib.suppress(ValueError, TypeError, KeyError):
        calls = [
            {
                "index": number,
                "id": f"call_{digest}_{number}",
                "type": "function",
                "function": {"name": call["name"], "arguments": json.dumps(call["arguments"], ensure_ascii=False)},
            }
            for number, call in enumerate(json.loads(reply)["tool_calls"])
        ]
        return {"role": "assistant", "content": None, "tool_calls": calls}
    return {"role": "assistant", "content": reply}


def reply_to(request):
    return request.with_name(request.name.replace(".request.", ".reply."))


def show_next(lane):
    """Print the oldest request that has no reply, without the lines at its start that the one before it had."""
    while not (waiting := [request for request in lane.glob("*.request.txt") if not reply_to(request).exists()]):
        if (lane / "done").exists():
            print("There are no more requests.")
            return
        time.sleep(0.2)
    request, shown = min(waiting, key=lambda path: path.stat().st_mtime), lane / "shown"
    lines = request.read_text(encoding="utf-8").splitlines()
    before = lane / shown.read_text(encoding="utf-8") if shown.exists() else request
    known = [] if before == request else before.read_text(encoding="utf-8").splitlines()
    same = list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(lines, known, strict=False)))
    shown.write_text(request.name, encoding="utf-8")
    heading = [f"[The first {len(same)} lines are those of the request before this one.]"] if same else []
    text = "\n".join([*heading, *lines[len(same) :]])
    write(lane / "long.txt", text)
    print(text if len(text) <= LONGEST_PRINTED else f"The request is long. Read all of {lane / 'long.txt'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["run", "next", "reply"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lanes", type=int, default=1)
    parser.add_argument("command", nargs="*")
    options = parser.parse_intermixed_args()
    if options.action == "run":
        with WaitingRelay(options.folder, options.lanes) as relay:
            sys.exit(subprocess.run(options.command, env=os.environ | relay.environment).returncode)
    if options.action == "reply":
        request = options.folder / (options.folder / "shown").read_text(encoding="utf-8")
        write(reply_to(request), sys.stdin.read().strip())
    show_next(options.folder)


if __name__ == "__main__":
    main()
