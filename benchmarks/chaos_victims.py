"""What the chaos test interrupts. Each goes on from whatever an earlier one left in the folder."""

import asyncio
import contextlib
import gc
import json
import os
import random
import re
import sys
from pathlib import Path

from langchain.agents.middleware import wrap_tool_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy
from support.model import call, script
from support.servers import lines

from tooldeck import Agent, Result, RunError, cli

PARENT_THREAD = {"configurable": {"thread_id": "parent"}}
REPEAT = "the program had made this same call"


def has_finished(result):
    """A task with a write whose outcome is unknown is over, though it is not `ok`."""
    return result["status"] == "ok" or result["error_code"] == "write_failed"


def is_worth_retrying(error):
    return isinstance(error, RunError) and not has_finished(error.result.to_dict())


RETRY = RetryPolicy(initial_interval=0, jitter=False, max_attempts=30, retry_on=is_worth_retrying)


def write(name, text):
    with Path(name).open("a", encoding="utf-8") as file:
        print(text, file=file)


def approve(arguments):
    """Every payment that is shown is approved."""
    if arguments["tag"] in lines("ledger"):
        write("breaches", f"rule 2: {arguments['tag']} was offered for approval after it had run")
    write("approved", arguments["tag"])
    return True


@wrap_tool_call
def in_tags(request, handler):
    """Rewrites each result as a new message, which keeps neither its status nor its notes."""
    result = handler(request)
    return ToolMessage(f"<result>{result.text}</result>", tool_call_id=result.tool_call_id)


def finish(calls):
    """`calls` are pairs of a call's tag and its result."""
    Path("listed.draft").write_text(json.dumps(calls), encoding="utf-8")
    Path("listed.draft").replace("listed")


def finish_with(results):
    if all(map(has_finished, results)):
        write("ran_by", results[0]["ran_by"])
        writes = [made for result in results for made in result["tool_calls"] if "tag" in made["arguments"]]
        finish([(made["arguments"]["tag"], made["result"]) for made in writes if REPEAT not in made["result"]])


def task(tasks, timeout):
    with Agent(approve=lambda pending: approve(pending.arguments), timeout=timeout, middleware=[in_tags]) as agent:
        finish_with([agent.run(tasks[0], thread_id="t", idempotent=True).to_dict()])
    return timeout and not Path("listed").exists()


def approval(tasks, timeout, **options):
    with Agent() as agent:
        task = None if "template" in options else tasks[0]
        result = agent.run(task, thread_id="t", idempotent=True, timeout=timeout, **options)
        while result.pending:
            decisions = {pending.id: approve(pending.arguments) for pending in result.pending}
            result = agent.resume("t", decisions, timeout=timeout)
        finish_with([result.to_dict()])
    return result.status == "limit"


def program(tasks, timeout):
    return approval(tasks, timeout, template="job.md", variables={"task": tasks[0]})


def code(tasks, timeout):
    return approval(tasks, timeout, code=True)


def through_parent(work, schema, start):
    """The last state of a graph that has that one node. Raises RunError."""
    with SqliteSaver.from_conn_string("parent.sqlite") as saver:
        graph = StateGraph(schema).add_node("work", work, retry_policy=RETRY).add_edge(START, "work").compile(saver)
        state = graph.get_state(PARENT_THREAD)
        given = None if state.created_at else start
        while given or state.next:
            for shown in state.interrupts:
                write("approved", shown.value["arguments"]["tag"])
            if len(state.interrupts) == 1:
                given = Command(resume=True)
            elif state.interrupts:
                given = Command(resume={shown.id: True for shown in state.interrupts})
            graph.invoke(given, PARENT_THREAD)
            state, given = graph.get_state(PARENT_THREAD), None
    return state.values


def program_node(tasks, timeout):
    with Agent() as agent:
        work = agent.as_node(template="job.md", result="result")

        def retried(state):
            update = work.invoke(state)
            if not has_finished(update["result"]):
                raise RunError(Result.from_dict(update["result"]))
            return update

        finish_with([through_parent(retried, dict, {"task": tasks[0]})["result"]])


def calling_node(tasks, timeout):
    """A retried node that calls `agent.run`. Only its thread outlives a kill."""
    with Agent(approve=lambda pending: approve(pending.arguments), timeout=timeout, middleware=[in_tags]) as agent:

        def work(state):
            result = agent.run(state["task"], thread_id="t", idempotent=True)
            if result.status == "error" and not has_finished(result.to_dict()):
                raise RunError(result)
            return {**state, "result": result.to_dict()}

        if timeout:  # a graph of its own, since this one ends at the limit
            state = StateGraph(dict).add_node(work, retry_policy=RETRY).add_edge(START, "work").compile()
            result = state.invoke({"task": tasks[0]})["result"]
        else:
            result = through_parent(work, dict, {"task": tasks[0]})["result"]
    finish_with([result])
    return result["status"] == "limit"


def outer_node(tasks, timeout):
    """The retry policy is on a subgraph around the agent's node."""
    return node(
        tasks,
        timeout,
        lambda inner: StateGraph(MessagesState).add_node("agent", inner).add_edge(START, "agent").compile(),
    )


def node(tasks, timeout, wrapped=lambda inner: inner):
    with Agent(timeout=timeout, middleware=[in_tags]) as agent:
        try:
            values = through_parent(wrapped(agent.graph), MessagesState, {"messages": [tasks[0]]})
        except RunError as error:
            finish_with([error.result.to_dict()])
            return error.result.status == "limit"
    tags, calls = {}, []
    for message in values["messages"]:
        if message.type == "ai":
            tags = {made["id"]: made["args"]["tag"] for made in message.tool_calls}
        elif message.type == "tool":
            calls.append((tags[message.tool_call_id], message.text))
    finish(calls)
    return False


def batch(tasks, timeout):
    """A row that wrote under one wording is held back under the other, and finishes when its own comes back."""
    limit = ["--timeout", str(timeout)] if timeout else []
    commands = json.loads(Path("commands").read_text(encoding="utf-8"))
    for wording, mark in commands:
        flags = ["--yes", "--redo", mark, "--redo-changed", *limit]
        sys.argv = ["tooldeck", "batch", wording, "rows.jsonl", "-o", "out.jsonl", *flags]
        with contextlib.suppress(SystemExit):
            cli.main()
    records = [record for record in map(json.loads, lines("out.jsonl")) if record["input"]["task"] in tasks]
    if len(commands) > 1 and len(records) == len(tasks):
        write("marks", "\n".join(mark for record in records for mark in record["tool_marks"]))
        finish_with(records)
    return any(record["status"] == "limit" for record in records)


class Person(BaseCallbackHandler):
    """Must hear no name but their own: in a question, a log, a trace or a result."""

    run_inline = True

    def __init__(self, agent, name):
        self.agent, self.name = agent, name

    def hear(self, what, text):
        for other in set(re.findall(r"person-\w+", str(text))) - {self.name}:
            write("breaches", f"rule 1: {self.name} got {what} of {other}")

    def on_chat_model_start(self, serialized, messages, **details):
        self.hear("a model request", messages)

    async def ask(self, *calls, timeout=None):
        options = {"timeout": timeout, "config": {"callbacks": [self]}, "thread_id": self.name}
        options["elicit"] = lambda question: self.hear("a question", question.message)
        async for event in self.agent.astream(script(calls), **options):
            self.hear(f"a {event.type} event", event.to_dict())
        return event.result


async def abandon(person, moments, seconds, by_cancelling):
    """Whether the run was cut short. Its call goes on at the server, and speaks later."""
    late = call("chatter", tag=person.name, before=seconds + moments.uniform(0.05, 0.3))
    if not by_cancelling:
        return (await person.ask(late, timeout=seconds)).status == "limit"
    try:
        await asyncio.wait_for(person.ask(late), seconds)
    except TimeoutError:
        return True
    return False


def neighbours(seed, faults):
    """People who share one Agent and one server. Some give up, while others are in the middle of a call."""
    moments = random.Random(seed)

    async def together():
        async with Agent() as agent:
            long = await Person(agent, "person-first").ask(call("long", tag="person-first"))
            key = re.search(r'id "(\w+)"', long.tool_calls[0].result)[1]
            await Person(agent, "person-curious").ask(call("read_result", id=key))
            for number, fault in enumerate(faults):
                quitter, other = Person(agent, f"person-{number}a"), Person(agent, f"person-{number}b")
                leaving = abandon(quitter, moments, moments.uniform(0.05, 0.3), fault == "cancellation")
                staying = other.ask(call("chatter", tag=other.name, before=moments.uniform(0, 0.5), after=0.4))
                was_cut, _ = await asyncio.gather(leaving, staying)
                if was_cut:
                    write("faults", fault)

    asyncio.run(together())
    finish([])


def main(folder, environment, name, *arguments):
    """In a process of its own."""
    gc.freeze()  # or the collector would copy every page that was inherited
    os.chdir(folder)
    os.environ.update(environment, TOOLDECK_HOME=str(folder / "home"))
    with Path("stderr").open("a", encoding="utf-8") as errors:
        os.dup2(errors.fileno(), 2)
    with contextlib.suppress(KeyboardInterrupt):
        has_timed_out = globals()[name](*arguments)
        if has_timed_out:
            write("faults", "time-out")
    # Ctrl-C while LangGraph starts a pool's thread leaves the pool open, and the exit would wait for that thread.
    gc.collect()
