"""A scripted OpenAI-compatible endpoint that plays every part in GraphRAG, from extraction to embeddings."""

import base64
import itertools
import json
import re
import threading
import zlib

import numpy as np

from support.loopback import LoopbackServer, Reply
from tooldeck.search.keywords import tokenize

KEY = "sk-scripted-0123456789"
# The entities that it knows. Told to answer in English, it translates them, as a real model does.
NAMES = {
    "贾元春": "Jia Yuanchun",
    "大观园": "Grand View Garden",
    "贾母": "Grandmother Jia",
    "贾宝玉": "Jia Baoyu",
    **{name: name for name in ("Ada Marsh", "Tidewater Press", "Lisbon", "Omar Reyes", "Kestrel", "Nora Quill")},
}
_PARTS = {
    "glean": "MANY entities and relationships were missed",
    "claims": "extract all entities that match the entity specification",
    "extract": "identify all entities of those types",
    "summarise": "generating a comprehensive summary of the data",
    "report": "Write a comprehensive report of a community",
    "guess": "Create a hypothetical answer",
    "prime": "reason over a knowledge graph",
    "follow": "follow_up_queries",
    "map": "list of key points that responds",
    "reduce": "synthesizing perspectives from multiple analysts",
}


def refuse(message, status=400, code=None):
    return Reply({"error": {"message": message, "type": "invalid_request_error", "code": code}}, status)


class RagEndpoint(LoopbackServer):
    """Set the attributes to make it behave as particular providers do."""

    def __init__(self):
        super().__init__()
        self.url = f"{self.origin}/v1"
        self.environment = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": self.url, "TOOLDECK_MODEL": "scripted"}
        self.reset()

    def reset(self):
        self.calls = []  # (part, request)
        self.formats = {"json_schema", "json_object"}
        self.only_streams = False
        self.reasons = False  # and so takes no sampling settings
        self.embeds = True
        self.terse = False  # leaves `index` and `usage` out of its embeddings
        self.dimensions = 256
        self.refuses_to_embed = lambda texts: None  # or a Reply
        self.finish_reasons = {}  # by part
        self.overrides = {}  # part -> a Reply, the text of one, or a function of the prompt that gives either or None
        self.reached, self.go_on, self.pause_at = threading.Event(), threading.Event(), None

    def prompts(self, part):
        return [
            "\n".join(message["content"] for message in body["messages"]) for name, body in self.calls if name == part
        ]

    def chat_calls(self):
        return sum(part != "embed" for part, _ in self.calls)

    def handle(self, request):
        key = request.headers.get("api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if key != KEY:
            return refuse(f"Incorrect API key provided: {key}", 401, "invalid_api_key")
        body = request.json()
        return self.embed(body) if request.path.endswith("/embeddings") else self.chat(body)

    def embed(self, body):
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        if not self.embeds:
            return refuse(f"The model {body['model']} does not exist", 404, "model_not_found")
        if len(texts) > 10 or not all(isinstance(text, str) and text for text in texts):
            return refuse("batch size is invalid, it should not be larger than 10")
        if refusal := self.refuses_to_embed(texts):
            return refusal
        self.calls.append(("embed", body))
        data = []
        for index, text in enumerate(texts):
            vector = np.full(self.dimensions, 1e-3, np.float32)
            for token in set(tokenize(text)):
                vector[zlib.crc32(token.encode()) % self.dimensions] += 1
            vector /= np.linalg.norm(vector)
            packed = body.get("encoding_format") == "base64"
            embedding = base64.b64encode(vector.tobytes()).decode() if packed else vector.tolist()
            data.append({"object": "embedding", "index": index, "embedding": embedding})
        if self.terse:
            return Reply({"object": "list", "data": [{"embedding": item["embedding"]} for item in data]})
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        return Reply({"object": "list", "model": body["model"], "data": data, "usage": usage})

    def chat(self, body):
        prompt = "\n".join(message["content"] for message in body["messages"])
        kind = (body.get("response_format") or {}).get("type")
        if kind and kind not in self.formats:
            return refuse("This response_format type is unavailable now")
        if kind == "json_object" and "json" not in prompt.lower():
            return refuse("'messages' must contain the word 'json' in some form")
        for name in ("temperature", "top_p"):
            if self.reasons and name in body:
                return refuse(f"Unsupported parameter: '{name}' is not supported with this model.")
        if self.only_streams and not body.get("stream"):
            return refuse("parameter.enable_thinking must be set to false for non-streaming calls")
        part = next((part for part, sign in _PARTS.items() if sign in prompt), "answer")
        self.calls.append((part, body))
        if part == self.pause_at:
            self.reached.set()
            self.go_on.wait(120)
        text = self.overrides.get(part)
        text = text(prompt) if callable(text) else text
        if isinstance(text, Reply):
            return text
        if text is None:
            text = getattr(_Script(prompt, body["messages"][-1]["content"]), part)()
        if not isinstance(text, str):
            text = json.dumps(text, ensure_ascii=False)
            text = text if kind else f"Here it is:\n```json\n{text}\n```"
        return _completion(body, text, self.finish_reasons.get(part, "stop"))


class _Script:
    """What a model would say, worked out from the prompt. It cites only records that it was shown."""

    def __init__(self, prompt, question):
        self.prompt, self.question = prompt, question
        self.words = {word for word in tokenize(question) if len(word) > 3 or not word.isascii()}

    def extract(self):
        text = self.prompt.rpartition("Text:")[2]
        english = "Return output in English" in self.prompt
        names = [NAMES[name] if english else name for name in NAMES if name in text]
        quote = " ".join(text.partition("\n######")[0].replace("#", "").split())[:150]
        records = [f'("entity"<|>{name}<|>PERSON<|>{name}: {quote})' for name in names]
        records += [f'("relationship"<|>{a}<|>{b}<|>{a} and {b}: {quote}<|>5)' for a, b in itertools.pairwise(names)]
        return "\n##\n".join([*records, "<|COMPLETE|>"])

    def glean(self):
        return ""

    def claims(self):
        claim = "(ADA MARSH<|>NONE<|>FOUNDING<|>TRUE<|>NONE<|>NONE<|>She founded a press<|>founded)"
        return claim if "Ada Marsh founded" in self.prompt else "<|COMPLETE|>"

    def summarise(self):
        return " ".join(json.loads(re.search(r"Description List: (.*)", self.prompt)[1]))[:400]

    def report(self):
        data = self.prompt.rpartition("Real Data")[2].upper()
        names = ", ".join(name for name in NAMES if name.upper() in data)
        findings = [{"summary": "Ties", "explanation": f"{names} belong together."}]
        return {"title": names, "summary": names, "rating": 5, "rating_explanation": "Fair", "findings": findings}

    def guess(self):
        return "Perhaps the documents say."

    def prime(self):
        question = re.search(r"For the query:\s*(.*)", self.prompt)[1]
        return {"intermediate_answer": "A start.", "score": 50, "follow_up_queries": [f"More: {question}"]}

    def follow(self):
        return {"response": self.answer(), "score": 70, "follow_up_queries": []}

    def map(self):
        rows = self.matching(self.prompt.partition("---Data tables---")[2])
        return {"points": [{"description": f"See [Data: Reports ({row})]", "score": 80} for row in rows[:2]]}

    def reduce(self):
        return "Overall: " + " ".join(re.findall(r"See (\[Data: Reports \(\d+\)\])", self.prompt))

    def answer(self):
        if earlier := re.findall(r"Found: \[Data: Sources \(\d+\)\]", self.prompt):
            return earlier[0]
        if rows := self.matching(self.prompt.partition("-----Sources-----")[2]):
            return f"Found: [Data: Sources ({rows[0]})]"
        told = re.search(r"reply with exactly this.*?: (.*)", self.prompt)
        return told[1] if told else "I do not know."

    def matching(self, table):
        """The ids of the rows that share a word with the question."""
        cells = re.split(r"(?m)^(\d+)\|", re.split(r"\n---(?:Goal|Target)", table)[0])
        return [row for row, text in zip(cells[1::2], cells[2::2], strict=True) if self.words & set(tokenize(text))]


def _completion(body, text, reason):
    common = {"id": "chatcmpl-1", "created": 1, "model": body["model"]}
    if not body.get("stream"):
        choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        return Reply(common | {"object": "chat.completion", "choices": [choice], "usage": usage})
    deltas = [[{"index": 0, "delta": {"content": text[start : start + 7]}}] for start in range(0, len(text), 7)]
    # Azure opens with a chunk that has no choices.
    choices = [[], *deltas, [{"index": 0, "delta": {}, "finish_reason": reason}]]
    events = [json.dumps(common | {"object": "chat.completion.chunk", "choices": each}) for each in choices]
    return Reply((f"data: {event}\n\n" for event in [*events, "[DONE]"]), headers={"content-type": "text/event-stream"})
