import os
import re
import subprocess
import sys

import pytest
from support import set_variables
from support.command import tooldeck
from support.ipinfo import IPInfo
from support.model import KEY, ScriptedModel, call, script
from support.servers import write_config

from tooldeck.config.locations import bundled

ROOT = bundled()


class Lawyer(ScriptedModel):
    """Speaks LlamaIndex's ReAct text, as OpenAI or as Azure. It looks the user up only if the prompt says to."""

    is_endless = False

    def is_authorised(self, request):
        self.last = request
        if request.path.startswith("/openai/"):
            return request.headers.get("api-key") == KEY and "api-version" in request.query
        return super().is_authorised(request)

    def compose(self, body):
        prompt, *rest = [message["content"] for message in body["messages"]]
        city = re.search(r'"city": "(\w+)"|of (Beijing)', "\n".join(rest))
        if self.is_endless or (not city and "call the fetch_ipinfo tool" in prompt):
            text = f"Thought: Where?\nAction: {re.search(r'Tool Name: (.+)', prompt)[1]}\nAction Input: {{}}"
        else:
            text = f"Thought: I can answer.\nAnswer: Under the law of {city and (city[1] or city[2])}, no."
        return {"role": "assistant", "content": text}


@pytest.fixture
def ipinfo(monkeypatch):
    with IPInfo() as stand_in:
        set_variables(monkeypatch, stand_in.environment)
        yield stand_in


@pytest.fixture
def lawyer(ipinfo):
    with Lawyer() as made:
        yield made


def example(*args, env, typed=""):
    command = [sys.executable, ROOT / "examples/legal_assistant.py", *args]
    done = subprocess.run(
        command, input=typed, env=os.environ | env, capture_output=True, encoding="utf-8", timeout=240
    )
    assert "Traceback" not in done.stderr and "Warning" not in done.stderr, done.stderr
    return done


def test_a_conversation_over_stdio_on_a_compatible_endpoint(lawyer, ipinfo):
    done = example(env=lawyer.environment, typed="房东可以不退押金吗？\nAnd the interest?\n")
    assert done.stdout == "Under the law of Beijing, no.\n" * 2
    assert len(ipinfo.requests) == 1
    assert "kind: system" not in lawyer.requests[0]["messages"][0]["content"]


def test_one_question_over_sse_on_azure(lawyer):
    azure = {"AZURE_OPENAI_ENDPOINT": lawyer.origin, "AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_DEPLOYMENT": "mine"}
    command = [sys.executable, ROOT / "servers/ipinfo_server.py", "--transport", "sse", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            done = example("--transport", "sse", "--url", server.stderr.readline().split()[-1], "May he?", env=azure)
        finally:
            server.kill()
    assert done.stdout == "Under the law of Beijing, no.\n"
    assert lawyer.last.path == "/openai/deployments/mine/chat/completions"


def test_it_stops_after_twenty_steps(lawyer):
    lawyer.is_endless = True
    done = example("May he?", env=lawyer.environment)
    assert (done.returncode, len(lawyer.requests)) == (1, 20) and "20" in done.stderr.splitlines()[-1]


def test_a_wrong_key_is_one_line_without_the_key(lawyer):
    done = example("May he?", env=lawyer.environment | {"OPENAI_API_KEY": "sk-wrong-0123456789"})
    assert done.returncode == 1 and "401" in done.stderr and "sk-wrong" not in done.stderr


def test_the_prompt_works_with_tooldeck_run(model, ipinfo):
    write_config(
        ipinfo={"command": "python", "args": [str(ROOT / "servers/ipinfo_server.py")], "env": ipinfo.environment}
    )
    assert "Beijing" in tooldeck("run", "--prompt", "legal-assistant", script([call("fetch_ipinfo")])).stdout
    assert model.requests[0]["messages"][0]["content"].startswith("You are a legal assistant.")
