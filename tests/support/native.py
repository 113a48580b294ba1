"""Stand-ins for the providers' own APIs. Each signs its model's thoughts, and refuses what its provider does."""

import base64
import hashlib
import json
import re
import uuid

from support.loopback import Reply
from support.model import KEY, ScriptedModel, error

THOUGHT = "Let me see."


def events(items):
    lines = (f"event: {item['type']}\ndata: {json.dumps(item)}\n\n" for item in items)
    return Reply(lines, headers={"content-type": "text/event-stream"})


def _said(role, text):
    return {"role": role, "content": text}


def _nodes(schema):
    """A schema, and every schema inside it."""
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", schema.get("any_of", []))]
    for node in [*inner, *filter(None, [schema.get("items")])]:
        yield from _nodes(node)


def _claudes_objections(schemas):
    for position, schema in enumerate(schemas):
        if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in schema.get("properties", {})):
            yield f"tools.{position}.custom.input_schema.properties: Property keys should match pattern"
        if schema.keys() & {"anyOf", "oneOf", "allOf"}:
            yield f"tools.{position}.custom.input_schema: does not support oneOf, allOf, or anyOf at the top level"


class _Native(ScriptedModel):
    """Subclasses turn a request into a chat completion's messages, for the script, and its reply back."""

    def handle(self, request):
        self.last = request
        if not self.serves(request):
            return error(404, "Resource not found")
        body = request.json()
        self.requests.append(body)
        why = next(self.faults(body), None)
        if why:
            self.refusals.append(why)
            return self.refusal(why)
        if self.replies:
            return self.replies.pop(0)
        tools = [{"function": {"name": name}} for name in self.tool_names(body)]
        message = self.compose({"messages": list(self.history(body)), "tools": tools})
        calls = [
            (made["id"], made["function"]["name"], made["function"]["arguments"])
            for made in message.get("tool_calls", [])
        ]
        return self.answer(body, message["content"], calls)

    def tool_names(self, body):
        return [tool["name"] for tool in body.get("tools", [])]

    def refusal(self, why):
        return Reply({"type": "error", "error": {"type": "invalid_request_error", "message": why}}, 400)


class Responses(_Native):
    """A reasoning model behind OpenAI's or Azure's Responses API."""

    FIELDS = ("model", "input", "tools", "stream", "store", "include", "reasoning", "max_output_tokens")

    def __init__(self):
        super().__init__()
        self.seal = uuid.uuid4().hex
        self.environment |= {"TOOLDECK_OPENAI_API": "responses", "MODEL": "gpt-6-luna"}

    def serves(self, request):
        paths = ("/openai/responses",) if "api-version" in request.query else ("/v1/responses", "/openai/v1/responses")
        return request.path in paths and self.is_authorised(request)

    def faults(self, body):
        for name in body.keys() - self.FIELDS:
            yield f"Unsupported parameter: '{name}' is not supported with this model."
        if any("function" in tool or tool.get("strict") is not False for tool in body.get("tools", [])):
            yield "Invalid schema for a function"
        calls = [item["call_id"] for item in body["input"] if item["type"] == "function_call"]
        if calls != [item["call_id"] for item in body["input"] if item["type"] == "function_call_output"]:
            yield "No tool output found for function call"
        for item in body["input"]:
            parts = item.get("content") if item.get("role") == "user" else item.get("output")
            for part in parts if isinstance(parts, list) else ():
                if part["type"] not in ("input_text", "input_image"):
                    yield f"Invalid value: '{part['type']}'"
            if item["type"] == "reasoning" and item.get("encrypted_content") != self.seal:
                yield "The encrypted content for item rs_1 could not be verified."
            if item["type"] != "reasoning" and "id" in item and not body.get("store", True):
                yield "Items are not persisted when `store` is set to false."

    def history(self, body):
        was_model = False
        for item in body["input"]:
            is_model = item["type"] in ("reasoning", "function_call") or item.get("role") == "assistant"
            if item["type"] == "function_call_output":
                yield _said("tool", item["output"])
            elif not is_model:
                yield item
            elif not was_model:
                yield _said("assistant", "")
            was_model = is_model

    def answer(self, body, text, calls):
        thought = {"type": "reasoning", "id": f"rs_{uuid.uuid4().hex}", "summary": []}
        if "reasoning.encrypted_content" in body.get("include", []):
            thought["encrypted_content"] = self.seal
        if body.get("reasoning", {}).get("summary"):
            thought["summary"] = [{"type": "summary_text", "text": THOUGHT}]
        output = [thought]
        output += [
            {"type": "function_call", "id": "fc_1", "call_id": i, "name": n, "arguments": a} for i, n, a in calls
        ]
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
        usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
        usage |= {"input_tokens_details": {"cached_tokens": 500}, "output_tokens_details": {"reasoning_tokens": 40}}
        response = {"id": "resp_1", "model": "gpt-6-luna", "status": "completed", "output": output, "usage": usage}
        if not body.get("stream"):
            return Reply(response)
        return events(
            [
                {"type": "response.created", "response": response | {"status": "in_progress", "output": []}},
                *({"type": "response.reasoning_summary_text.delta", "delta": s["text"]} for s in thought["summary"]),
                *({"type": "response.output_text.delta", "delta": letter} for letter in text or ""),
                {"type": "response.completed", "response": response},
            ]
        )


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Anthropic(_Native):
    """A Claude whose thoughts are bound to the system prompt, the tools and the messages before them."""

    BLOCKS = ("text", "image", "thinking", "tool_use", "tool_result")

    def __init__(self):
        super().__init__()
        self.environment = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": self.origin}
        self.spec = "anthropic:claude-sonnet-5-5"

    def serves(self, request):
        return request.path == "/v1/messages" and self.is_authorised(request)

    def signature(self, body, position):
        prefix = [body.get("system"), body.get("tools"), [_blocks(message) for message in body["messages"][:position]]]
        return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()

    def thoughts_sent(self):
        return sum(b["type"] == "thinking" for message in self.requests[-1]["messages"] for b in _blocks(message))

    def faults(self, body):
        yield from _claudes_objections(tool["input_schema"] for tool in body.get("tools", []))
        if body["messages"][-1]["role"] == "assistant":
            yield "This model does not support assistant message prefill."
        waiting = set()
        for position, message in enumerate(body["messages"]):
            blocks = _blocks(message)
            if waiting != {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}:
                yield "Each tool_use block must have a tool_result block in the next message"
            waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
            for block in blocks:
                if block["type"] not in self.BLOCKS or block.get("text") == "":
                    yield f"messages.{position}: not a valid block"
                for inner in _blocks(block) if block["type"] == "tool_result" else [block]:
                    if inner["type"] == "image" and inner.keys() - {"type", "source", "cache_control"}:
                        yield f"messages.{position}: Extra inputs are not permitted"
                    if block.get("is_error") and inner["type"] != "text":
                        yield f"messages.{position}: all content must be type `text` if `is_error` is true"
                if block["type"] == "thinking" and block["signature"] != self.signature(body, position):
                    yield "Invalid `signature` in `thinking` block. The block is bound to a different conversation."

    def history(self, body):
        for message in body["messages"]:
            if message["role"] == "assistant":
                yield _said("assistant", "")
                continue
            blocks = _blocks(message)
            yield from (_said("tool", block["content"]) for block in blocks if block["type"] == "tool_result")
            if any(block["type"] == "text" for block in blocks):
                yield _said("user", blocks)

    def answer(self, body, text, calls):
        signature = self.signature(body, len(body["messages"]))
        content = [{"type": "thinking", "thinking": THOUGHT, "signature": signature}]
        content += [{"type": "tool_use", "id": i, "name": n, "input": json.loads(a)} for i, n, a in calls]
        content += [{"type": "text", "text": text}] if text else []
        cached = 500 if "cache_control" in body else 0
        usage = {"input_tokens": 1000 - cached, "cache_read_input_tokens": cached, "output_tokens": 100}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "usage": usage}
        ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
        if not body.get("stream"):
            return Reply(message | ending | {"content": content})
        return events(
            [
                {"type": "message_start", "message": message | {"content": []}},
                *(event | {"index": index} for index, block in enumerate(content) for event in self.streamed(block)),
                {"type": "message_delta", "delta": ending, "usage": usage},
                {"type": "message_stop"},
            ]
        )

    def streamed(self, block):
        fields = [name for name in ("thinking", "signature", "text") if name in block]
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in fields]
        start = block | dict.fromkeys(fields, "")
        if "input" in block:
            start["input"] = {}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield {"type": "content_block_start", "content_block": start}
        yield from ({"type": "content_block_delta", "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop"}


class Bedrock(_Native):
    """The Converse API, not streamed."""

    def __init__(self):
        super().__init__()
        self.environment = {
            "AWS_ACCESS_KEY_ID": "scripted",
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.origin,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.spec = "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0"

    def serves(self, request):
        return request.path.endswith("/converse") and "Credential=scripted/" in request.headers["authorization"]

    def tool_names(self, body):
        return [tool["toolSpec"]["name"] for tool in body.get("toolConfig", {}).get("tools", []) if "toolSpec" in tool]

    def failure(self, status, kind, words):
        return Reply({"message": words}, status, {"x-amzn-errortype": kind})

    def refusal(self, why):
        return self.failure(400, "ValidationException", why)

    def faults(self, body):
        tools = [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", []) if "toolSpec" in tool]
        yield from _claudes_objections(tool["inputSchema"]["json"] for tool in tools)
        if not tools and any("toolUse" in block for message in body["messages"] for block in message["content"]):
            yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."
        if any(
            block.get("text") == "" or "reasoningContent" in block for m in body["messages"] for block in m["content"]
        ):
            yield "A content block is blank, or is not this model's"

    def history(self, body):
        for message in body["messages"]:
            if message["role"] == "assistant":
                yield _said("assistant", "")
                continue
            for block in message["content"]:
                if "toolResult" in block:
                    yield _said("tool", block["toolResult"]["content"][0]["text"])
            if any("text" in block for block in message["content"]):
                yield _said("user", message["content"])

    def answer(self, body, text, calls):
        content = [{"toolUse": {"toolUseId": i, "name": n, "input": json.loads(a)}} for i, n, a in calls]
        cached = 500 if "cachePoint" in body["messages"][-1]["content"][-1] else 0
        usage = {"inputTokens": 1000 - cached, "cacheReadInputTokens": cached, "outputTokens": 100, "totalTokens": 1100}
        output = {"message": {"role": "assistant", "content": content or [{"text": text}]}}
        ending = {"stopReason": "tool_use" if calls else "end_turn", "metrics": {"latencyMs": 1}}
        return Reply({"output": output, "usage": usage, **ending})


class Google(_Native):
    """Gemini's own API."""

    SIGNATURE = base64.b64encode(b"signed").decode()

    def __init__(self):
        super().__init__()
        self.environment = {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": self.origin}
        self.spec = "google_genai:gemini-3.8-flash"

    def serves(self, request):
        return "enerateContent" in request.path and request.headers.get("x-goog-api-key") == KEY

    def tool_names(self, body):
        return [function["name"] for tool in body.get("tools", []) for function in tool["functionDeclarations"]]

    def failure(self, status, words, *details):
        return Reply({"error": {"code": status, "message": words, "status": "FAILED", "details": details}}, status)

    def refusal(self, why):
        return self.failure(400, why)

    def faults(self, body):
        functions = [function for tool in body.get("tools", []) for function in tool["functionDeclarations"]]
        for position, function in enumerate(functions):
            where = f"* GenerateContentRequest.tools[0].function_declarations[{position}].parameters"
            for node in _nodes(function.get("parameters") or {}):
                if node.get("type") == "ARRAY" and not node.get("items"):
                    yield f"{where}.items: missing field."
                if "enum" in node and (node.get("type") != "STRING" or "" in node["enum"]):
                    yield f"{where}.enum: only allowed for STRING type, and cannot be empty"
                if set(node.get("required", ())) - node.get("properties", {}).keys():
                    yield f"{where}.required[0]: property is not defined"
        for message in body["contents"]:
            calls = [part for part in message["parts"] if "functionCall" in part]
            if calls and message is body["contents"][-2] and calls[0].get("thoughtSignature") != self.SIGNATURE:
                yield "Function call is missing a thought_signature"

    def history(self, body):
        for message in body["contents"]:
            if message["role"] == "model":
                yield _said("assistant", "")
                continue
            for part in message["parts"]:
                if "functionResponse" in part:
                    response = part["functionResponse"]["response"]  # a JSON object comes as it is
                    yield _said("tool", str(response["output"]) if "output" in response else json.dumps(response))
            if any("text" in part for part in message["parts"]):
                yield _said("user", message["parts"])

    def answer(self, body, text, calls):
        parts = [{"functionCall": {"name": name, "args": json.loads(given)}} for _, name, given in calls]
        parts = parts or [{"text": text}]
        parts[0]["thoughtSignature"] = self.SIGNATURE
        content = {"role": "model", "parts": [{"text": THOUGHT, "thought": True}, *parts]}
        usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 500, "totalTokenCount": 1100}
        usage |= {"candidatesTokenCount": 60, "thoughtsTokenCount": 40}
        reply = {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}
        reply["modelVersion"] = "gemini-3.8-flash"
        if "stream" not in self.last.path:
            return Reply(reply)
        return Reply(iter([f"data: {json.dumps(reply)}\n\n"]), headers={"content-type": "text/event-stream"})
