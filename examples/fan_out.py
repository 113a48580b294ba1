"""The agent as a node of a larger graph: one run for each problem, all at once, over one set of servers."""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Send

from tooldeck import Agent


class State(TypedDict):
    problems: list[str]
    answers: Annotated[list[str], operator.add]


def each_problem(state: State) -> list[Send]:
    return [Send("solve", {"problem": problem}) for problem in state["problems"]]


with Agent() as agent:
    builder = StateGraph(State)
    builder.add_node("solve", agent.as_node("What is {problem}?", output="answers"))
    builder.add_conditional_edges(START, each_problem)
    print(builder.compile().invoke({"problems": ["201 * 419", "2 ** 64", "1/3 + 1/6"]})["answers"])
