"""An OpenAI-compatible endpoint on loopback, for a model that cannot be reached over a network.

Each request becomes DIGEST.request.txt in a folder, and is answered with DIGEST.reply.txt. Until that file is there the
request is refused, so whatever made it can be run again later, provided that it asks the same.
"""

import hashlib
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.loopback import LoopbackServer, Reply
from support.model import delta, error, event_stream, text_of


class Relay(LoopbackServer):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.waiting = Path(folder), []
        self.folder.mkdir(parents=True, exist_ok=True)
        self.environment = {"OPENAI_BASE_URL": f"{self.origin}/v1", "OPENAI_API_KEY": "none", "TOOLDECK_MODEL": "relay"}

    def handle(self, request):
        body = request.json()
        text = as_text(body)
        digest = hashlib.sha256(text.encode()).hexdigest()[:12]
        asked, answered = self.folder / f"{digest}.request.txt", self.folder / f"{digest}.reply.txt"
        asked.write_text(text, encoding="utf-8")
        if not answered.exists():
            self.waiting.append(asked)
            return error(400, f"The relay waits for {answered}")
        reply = answered.read_text(encoding="utf-8")
        if body.get("stream"):
            return event_stream(delta(content=reply), delta("stop"), "[DONE]")
        message = {"role": "assistant", "content": reply}
        return Reply({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})


def as_text(body):
    parts = [f"===== {message['role']} =====\n{text_of(message['content'])}\n" for message in body["messages"]]
    if body.get("tools"):
        how = "To call one, reply with nothing but its arguments, as JSON."
        parts.append(f"===== tools =====\n{json.dumps(body['tools'], ensure_ascii=False)}\n{how}\n")
    return "\n".join(parts)
