"""A scripted OpenAI-compatible endpoint that refuses what real providers refuse.

A task carries its own script: `script([call("add", a=1, b=2)], "It is {results}")` is one step of tool calls and then
an answer. With no answer in the script, the answer is the turn's tool results, one a line, or else the task's text.
"""

import json
import re
import time
import uuid

from support.loopback import LoopbackServer, Reply

KEY = "sk-scripted-0123456789"
_MARK = "SCRIPT="
_LEGAL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def call(tool, /, **arguments):
    return [tool, arguments]


def script(*steps):
    """A step is a list of calls, or the answer's text. A call's arguments may be a string, which is sent as it is."""
    return _MARK + json.dumps(steps, ensure_ascii=False)


def chat_openai(**options):
    """LangChain's own client. Nothing closes it, so it must keep no connection."""
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="scripted", default_headers={"Connection": "close"}, **options)


def text_of(content):
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content


def _is_task(message):
    text = text_of(message["content"]) if message["role"] == "user" else None
    corrections = ("final_answer tool", "from the tool results above", "without repeating what has been done")
    return text is not None and not any(words in text for words in corrections)


def error(status, message, **headers):
    return Reply({"error": {"message": message}}, status, {name.replace("_", "-"): it for name, it in headers.items()})


def event_stream(*pieces):
    lines = (f"data: {piece if isinstance(piece, str) else json.dumps(piece)}\n\n" for piece in pieces)
    return Reply(lines, headers={"content-type": "text/event-stream"})


def gated(first, gate, *rest):
    """A stream that stops after its first piece until the gate opens."""

    def pieces():
        yield f"data: {json.dumps(delta(content=first))}\n\n"
        assert gate.wait(60)
        for piece in rest:
            yield f"data: {json.dumps(piece)}\n\n"

    return Reply(pieces(), headers={"content-type": "text/event-stream"})


def opening(gate, events):
    """Opens the gate at the first event."""
    for event in events:
        gate.set()
        yield event


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


class ScriptedModel(LoopbackServer):
    """`replies` are sent first, one a request. `steps` is the script for tasks that carry none."""

    longest_description = 1024

    def __init__(self, *, delay=0.0, keep=True, context_characters=None):
        super().__init__()
        self.url = f"{self.origin}/v1"
        self.environment = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": KEY, "MODEL": "scripted"}
        self.delay, self.keep, self.context_characters = delay, keep, context_characters
        self.requests, self.refusals, self.replies, self.steps = [], [], [], []
        self.usage = None  # what every reply reports, in place of its real size

    def handle(self, request):
        if not self.is_authorised(request):
            return error(401, f"Incorrect API key provided: {request.headers.get('authorization')}")
        if not request.path.endswith("/chat/completions"):
            return error(404, "Unknown path")
        body = request.json()
        if self.keep:
            self.requests.append(body)
        if why := next(self.objections(body), None):
            self.refusals.append(why)
            return error(400, why)
        if self.replies:
            return self.replies.pop(0)
        time.sleep(self.delay)
        message = self.compose(body)
        usage = {"prompt_tokens": len(request.body) // 4, "completion_tokens": 7} if self.usage is None else self.usage
        if body.get("stream"):
            counted = [{"choices": [], "usage": usage}] if body.get("stream_options") else []
            return event_stream(*self.deltas(message), *counted, "[DONE]")
        finish = "tool_calls" if "tool_calls" in message else "stop"
        return Reply({"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage})

    def is_authorised(self, request):
        return request.headers.get("authorization") == f"Bearer {KEY}"

    def offered(self, position=-1):
        return [tool["function"]["name"] for tool in self.requests[position].get("tools", [])]

    def objections(self, body):
        tools = [tool["function"] for tool in body.get("tools", [])]
        if len({tool["name"] for tool in tools}) != len(tools) or len(tools) > 128 or body.get("tools") == []:
            yield "tools must be 1 to 128, each with its own name"
        for tool in tools:
            parameters = tool["parameters"]
            if not _LEGAL_NAME.fullmatch(tool["name"]) or len(tool.get("description", "")) > self.longest_description:
                yield f"bad name or description: {tool['name']}"
            if "properties" not in parameters or parameters.keys() & {"anyOf", "oneOf", "allOf"}:
                yield f"parameters must be a plain object with properties: {tool['name']}"
        waiting = set()
        for message in body["messages"]:
            if message["role"] == "tool":
                if message["tool_call_id"] not in waiting or not isinstance(message["content"], str):
                    yield "a tool message must answer a call, with a string"
                waiting.discard(message["tool_call_id"])
            elif waiting:
                yield "a tool call was left unanswered"
            for part in message["content"] if isinstance(message["content"], list) else ():
                if part["type"] == "image_url" and (message["role"] != "user" or part.keys() != {"type", "image_url"}):
                    yield "Image URLs are only allowed for messages with role 'user', and take no other fields"
                if part["type"] not in ("text", "image_url"):
                    yield f"Invalid value: '{part['type']}'"
            for made in message.get("tool_calls", []):
                waiting.add(made["id"])
                if not _LEGAL_NAME.fullmatch(made["function"]["name"]):
                    yield "bad tool name in the history"
        if waiting:
            yield "a tool call was left unanswered"
        if self.context_characters and len(json.dumps(body["messages"])) > self.context_characters:
            yield "This model's maximum context length was exceeded"

    def compose(self, body):
        messages = body["messages"]
        tasks = [position for position, message in enumerate(messages) if _is_task(message)]
        task, turn = text_of(messages[tasks[-1]]["content"]), messages[tasks[-1] :]
        text, _, own = task.partition(_MARK)
        steps = json.JSONDecoder().raw_decode(own)[0] if own else self.steps
        results = [text_of(message["content"]) for message in turn if message["role"] == "tool"]
        done = sum(message["role"] == "assistant" and message["content"] != "Show me the images." for message in turn)
        step = steps[done] if done < len(steps) else "{results}" if results else text.strip()
        if isinstance(step, str):
            return {"role": "assistant", "content": step.replace("{results}", "\n".join(results))}
        names = [tool["function"]["name"] for tool in body.get("tools", [])]
        last = json.dumps(results[-1] if results else "")[1:-1]
        calls = [
            {
                "id": f"call_{uuid.uuid4().hex[:10]}",
                "type": "function",
                "function": {
                    "name": next((name for name in names if name.endswith(f"__{tool}")), tool),
                    "arguments": given if isinstance(given, str) else json.dumps(given).replace("{last}", last),
                },
            }
            for tool, given in step
        ]
        return {"role": "assistant", "content": None, "tool_calls": calls}

    def deltas(self, message):
        for word in re.findall(r"\s*\S+|\s+", message["content"] or ""):
            yield delta(content=word)
        for index, made in enumerate(message.get("tool_calls", [])):
            arguments = made["function"]["arguments"]
            yield delta(
                tool_calls=[{**made, "index": index, "function": {**made["function"], "arguments": arguments[:3]}}]
            )
            yield delta(tool_calls=[{"index": index, "function": {"arguments": arguments[3:]}}])
        yield delta("tool_calls" if "tool_calls" in message else "stop")
