"""Only the toolbox, under LangGraph's own agent."""

import os

from langchain_openai import ChatOpenAI
from langgraph.prebuilt import create_react_agent

from tooldeck import Toolbox

with Toolbox() as box:
    agent = create_react_agent(ChatOpenAI(model=os.environ.get("MODEL", "gpt-6-luna")), box.tools())
    print(agent.invoke({"messages": [("user", "What is 201 * 419?")]})["messages"][-1].content)
