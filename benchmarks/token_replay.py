"""A model that makes a task's right calls, one at a time, but only with what a request shows it; and its bill."""

import hashlib
import json
import re
import sys
from collections import Counter
from pathlib import Path

from llama_index.core.utils import get_tokenizer  # OpenAI's cl100k, with no download

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.model import ScriptedModel, text_of

CACHED_PRICE = 0.1
SMALLEST_CACHED = 1024  # tokens, as at OpenAI, Anthropic and DashScope


def tokens(data):
    return len(get_tokenizer()(data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)))


def listed_in(request):
    """Return the server and name of each tool that the system prompt lists with its arguments."""
    found, server = set(), None
    for line in text_of(request["messages"][0]["content"]).splitlines():
        if line.startswith("## "):
            server = line[3:]
        elif server and (tool := re.match(r"([\w.-]+)(\(|: as on )", line)):
            found.add((server, tool[1]))
    return found


class ReplayingModel(ScriptedModel):
    """Calls a declared tool directly, and a listed one through `call_tool`. For any other it first pays for a search.

    A call that is refused as a guess is made again. The guard's second opinions are given, and counted.
    """

    ANSWER = "Done."

    def __init__(self, verbose=False):
        super().__init__(keep=False)
        self.verbose, self.totals = verbose, Counter()
        self._caches, self._sizes = {"cold": set(), "warm": set()}, {}
        self.right_calls, self._left, self._last = [], [], None

    def begin(self, calls):
        """Start a task, whose calls are each a server, a tool and its arguments."""
        self._left, self._last = list(calls), None
        self.right_calls = [(server, tool) for server, tool, _ in calls]
        self._caches["cold"].clear()

    def objections(self, body):
        return iter(())  # the adapters give results as blocks, which some hosts refuse

    def compose(self, body):
        self._charge(body)
        if not body.get("tools"):
            self.totals["opinions"] += 1
            return {"role": "assistant", "content": "YES"}
        if self._last and text_of(body["messages"][-1]["content"]).startswith("Not run. Check the arguments"):
            self._note("guesses", self._last)
            self._left.insert(0, self._last)
        if not self._left:
            return {"role": "assistant", "content": self.ANSWER}
        name, arguments = self._next_call(body)
        function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
        call = {"id": f"call_{self.totals['calls']}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    def _next_call(self, body):
        server, tool, arguments = self._left[0]
        declared = {spec["function"]["name"] for spec in body["tools"]}
        name = next(iter(declared & {f"{server}__{tool}", f"{server}_{tool}"}), None)
        if name is None and (server, tool) not in listed_in(body):
            self._note("searches", self._left[0])
            self._last = None
            return "find_tools", {"query": f"{server}__{tool}"}
        self._last = self._left.pop(0)
        return (name, arguments) if name else ("call_tool", {"name": f"{server}__{tool}", "arguments": arguments})

    def _note(self, kind, call):
        self.totals[kind] += 1
        if self.verbose:
            print(kind, *call)

    def _charge(self, body):
        """Count a request. A cached prefix is all of the tools and then whole messages, as an earlier request began."""
        digest, prefixes, size = hashlib.sha256(), {}, 0
        for part in [body.get("tools", ""), *map(_as_read, body["messages"])]:
            text = part if isinstance(part, str) else json.dumps(part, ensure_ascii=False)
            if text not in self._sizes:
                self._sizes[text] = tokens(text)
            size += self._sizes[text]
            digest.update(text.encode())
            prefixes[digest.hexdigest()] = size
        self.totals.update(calls=1, tokens=size)
        for kind, cache in self._caches.items():
            cached = max(
                (size for key, size in prefixes.items() if key in cache and size >= SMALLEST_CACHED), default=0
            )
            self.totals[kind] += size - cached * (1 - CACHED_PRICE)
            cache.update(prefixes)


def _as_read(message):
    """Return a message as a model reads it, without the escapes and ids of the request's own JSON."""
    functions = [call["function"] for call in message.get("tool_calls", ())]
    calls = [f"{function['name']} {function['arguments']}" for function in functions]
    return "\n".join([f"<|{message['role']}|>", text_of(message["content"]) or "", *calls])


def report(recipe, ours):
    """Print the two models' totals side by side."""
    print(f"{'':<14}{'recipe':>12}{'tooldeck':>12}{'ratio':>8}")
    for label, key in [
        ("input tokens", "tokens"),
        ("model calls", "calls"),
        ("cold bill", "cold"),
        ("warm bill", "warm"),
    ]:
        theirs, own = recipe.totals[key], ours.totals[key]
        print(f"{label:<14}{theirs:>12,.0f}{own:>12,.0f}{own / theirs:>8.3f}")
    totals = ours.totals
    print(
        f"Of tooldeck's calls, {totals['opinions']} are the guard's second opinions, {totals['searches']} are searches "
        f"for a tool and {totals['guesses']} repeat a refused guess."
    )
