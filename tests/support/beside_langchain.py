"""An application on `langchain[mcp]`, whose graph has a `create_agent` node and a tooldeck node on the same server.

Arguments: the server's script, then `start`, which stops at an approval, or `resume`. It works in the current folder.
"""

import asyncio
import json
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from tooldeck import Agent
from tooldeck.testing import ScriptedModel, call


class State(MessagesState):
    report: str


async def main(script, step):
    config = {"mcpServers": {"shop": {"command": sys.executable, "args": [script, "modern"]}}}
    replies = [[call("erase", log=str(Path("log").absolute()))], ["Erased."]][step == "resume"]
    thread = {"configurable": {"thread_id": "1"}}
    async with (
        MCPAdapter(config) as adapter,
        Agent(config, model=ScriptedModel(replies)) as agent,
        AsyncSqliteSaver.from_conn_string("checkpoints.sqlite") as saver,
    ):
        looker = create_agent(ScriptedModel([call("revision"), "Looked."]), await adapter.list_tools())
        builder = (
            StateGraph(State).add_node("look", looker).add_node("act", agent.as_node("Erase it.", output="report"))
        )
        graph = builder.add_edge(START, "look").add_edge("look", "act").compile(saver)
        given = {"messages": [("user", "Look.")]} if step == "start" else Command(resume=True)
        state = await graph.ainvoke(given, thread)
    waiting = [pause.value["tool"] for pause in state.get("__interrupt__", ())]
    print(json.dumps([state["messages"][2].text, waiting, state.get("report")]))


asyncio.run(main(*sys.argv[1:]))
