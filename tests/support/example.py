"""Runs the Python in its first argument, and notes in endings.txt how each run that it starts ends.

A failed run returns a Result like any other, so an example's exit code does not show it.
"""

import functools
import inspect
import sys
from pathlib import Path

from langgraph.pregel import Pregel

import tooldeck

RUNNERS = {
    tooldeck: ("run", "arun"),
    tooldeck.Agent: ("run", "arun", "stream", "astream", "resume", "aresume", "batch", "abatch"),
    Pregel: ("invoke", "ainvoke", "stream", "astream"),
}
is_running = False  # these call one another, and only the example's own call counts


def endings_of(outcome):
    if isinstance(outcome, list):
        return [ending for part in outcome for ending in endings_of(part)]
    if isinstance(outcome, tooldeck.Event):
        return endings_of(outcome.result)
    if isinstance(outcome, tooldeck.Result):
        return [f"{outcome.status}: {outcome.error}" if outcome.error else outcome.status]
    # A graph's state, or the last part of its stream. If a node had failed, it would have raised.
    return ["paused" if isinstance(outcome, dict) and "__interrupt__" in outcome else "ok"]


def leave(outcome):
    global is_running
    is_running = False
    with Path("endings.txt").open("a", encoding="utf-8") as file:
        file.writelines(f"{ending}\n" for ending in endings_of(outcome))
    return outcome


def watched(function):
    def stream(parts):
        last = None
        for last in parts:
            yield last
        leave(last)

    async def astream(parts):
        last = None
        async for last in parts:
            yield last
        leave(last)

    async def wait(coroutine):
        return leave(await coroutine)

    @functools.wraps(function)
    def call(*args, **options):
        global is_running
        if is_running:
            return function(*args, **options)
        is_running = True
        outcome = function(*args, **options)
        if inspect.isgenerator(outcome):
            return stream(outcome)
        if inspect.isasyncgen(outcome):
            return astream(outcome)
        return wait(outcome) if inspect.iscoroutine(outcome) else leave(outcome)

    return call


for owner, names in RUNNERS.items():
    for name in names:
        setattr(owner, name, watched(getattr(owner, name)))
del sys.path[0]  # an example must not be able to import the modules beside this one
exec(sys.argv[1], {"__name__": "__main__"})
