"""A legal assistant: a LlamaIndex ReActAgent that first learns the user's jurisdiction through an MCP server.

    python examples/legal_assistant.py "Can my landlord keep my deposit?"

    python servers/ipinfo_server.py --transport sse
    python examples/legal_assistant.py --transport sse "房东可以不退押金吗？"

With no question it holds a conversation. It needs `pip install ".[llamaindex]"`, and in the environment or .env:

    Azure OpenAI    AZURE_OPENAI_ENDPOINT, AZURE_OPENAI_API_KEY, AZURE_OPENAI_DEPLOYMENT, AZURE_OPENAI_API_VERSION
    or compatible   OPENAI_BASE_URL, OPENAI_API_KEY, MODEL
"""

import argparse
import asyncio
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dotenv import load_dotenv
from llama_index.core.agent.workflow import ReActAgent, ToolCallResult
from llama_index.core.llms import LLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.llms.azure_openai import AzureOpenAI
from llama_index.llms.openai_like import OpenAILike
from openai import OpenAIError
from workflows.errors import WorkflowRuntimeError

from tooldeck import ConfigError, Toolbox
from tooldeck.llamaindex import as_tools

ROOT = Path(__file__).resolve().parent.parent
MAX_STEPS = 20


def setting(name: str, default: str = "") -> str:
    value = os.environ.get(name) or default
    if not value:
        raise ConfigError(f"Set {name}. --help lists the settings.")
    return value


def choose_model() -> LLM:
    if os.environ.get("AZURE_OPENAI_ENDPOINT"):
        return AzureOpenAI(
            azure_endpoint=setting("AZURE_OPENAI_ENDPOINT"),
            api_key=setting("AZURE_OPENAI_API_KEY"),
            engine=setting("AZURE_OPENAI_DEPLOYMENT"),
            api_version=setting("AZURE_OPENAI_API_VERSION", setting("OPENAI_API_VERSION", "2024-10-21")),
            model="gpt-4o",  # only tells LlamaIndex the context size; the deployment decides the model
        )
    return OpenAILike(
        api_base=setting("OPENAI_BASE_URL", "https://api.openai.com/v1"),
        api_key=setting("OPENAI_API_KEY", "unused" if os.environ.get("OPENAI_BASE_URL") else ""),
        model=setting("MODEL", "gpt-6-luna"),
        is_chat_model=True,
        context_window=32_000,
    )


def ipinfo_server(transport: str, url: str) -> dict[str, Any]:
    if transport == "sse":
        return {"type": "sse", "url": url, "required": True}
    env = {name: f"${{{name}:-}}" for name in ("IPINFO_TOKEN", "IPINFO_BASE_URL")}
    return {"command": "python", "args": [str(ROOT / "servers" / "ipinfo_server.py")], "env": env, "required": True}


async def consult(server: dict[str, Any], questions: Iterable[str]) -> None:
    model = choose_model()
    prompt = (ROOT / "prompts" / "legal-assistant.md").read_text(encoding="utf-8").split("---\n", 2)[-1]
    async with Toolbox({"ipinfo": server}) as toolbox:
        agent = ReActAgent(tools=as_tools(toolbox), llm=model, system_prompt=prompt)
        memory = ChatMemoryBuffer.from_defaults(llm=model)
        for question in questions:
            run = agent.run(question, memory=memory, max_iterations=MAX_STEPS)
            async for event in run.stream_events():
                if isinstance(event, ToolCallResult):
                    print(f"[{event.tool_name}] {' '.join(event.tool_output.content.split())}", file=sys.stderr)
            print(await run, flush=True)


def typed_questions() -> Iterator[str]:
    print("Ask a legal question. An empty line ends the conversation.", file=sys.stderr)
    while question := sys.stdin.readline().strip():
        yield question


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", nargs="?")
    parser.add_argument("--transport", choices=["stdio", "sse"], default="stdio")
    parser.add_argument("--url", default="http://127.0.0.1:8000/sse", help="the ipinfo server, for --transport sse")
    given = parser.parse_args()
    load_dotenv(".env")
    questions = [given.question] if given.question else typed_questions()
    try:
        with asyncio.Runner() as runner:  # under asyncio.run, Ctrl-C would not interrupt the wait for a question
            runner.get_loop().run_until_complete(consult(ipinfo_server(given.transport, given.url), questions))
    except (ConfigError, OpenAIError, WorkflowRuntimeError) as error:
        sys.exit(f"error: {ConfigError(str(error))}")  # which hides any key that the endpoint echoed
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
