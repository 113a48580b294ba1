"""The LangGraph side: the compiled graph, the agent as a node, and what a parent's retries need."""
