"""The project's agent. Import `graph` into a larger graph, or run a task: python agent.py "What is 201 * 419?" """

import sys
from pathlib import Path

from tooldeck import Agent, ConfigError, load_dotenv

HERE = Path(__file__).parent

try:
    load_dotenv(HERE / ".env")
    agent = Agent(HERE / "servers_config.json", defer_model_check=True)  # importing it needs no key
    graph = agent.graph  # named in langgraph.json; no server starts until it runs

    if __name__ == "__main__":
        with agent:
            result = agent.run(" ".join(sys.argv[1:]))
        if result.pending:
            sys.exit(f"A call needs approval. Run: tooldeck approve {result.thread_id}")
        if not result.ok:
            sys.exit(result.error)
        print(result.answer)
except ConfigError as error:
    if __name__ != "__main__":
        raise
    sys.exit(f"error: {error}")
