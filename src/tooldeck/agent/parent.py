"""What a node learns from its parent graph, and how one that is retried goes on from the calls that finished.

Left alone, LangGraph starts each attempt afresh in a new checkpoint namespace, and after an interrupt resumes the first
namespace. So finished calls would run again, and an approval would reach an attempt that never showed the call.
Every use of LangGraph's private names is here or in checkpoints.py, under contract tests.
"""

import dataclasses
import itertools
import uuid
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph._internal._config import ensure_config
from langgraph._internal._constants import CONFIG_KEY_CALL, CONFIG_KEY_READ, CONFIG_KEY_RUNTIME, CONFIG_KEY_SCRATCHPAD
from langgraph.channels import BaseChannel
from langgraph.pregel._write import ChannelWrite
from langgraph.runtime import Runtime
from pydantic import BaseModel, SecretStr

from tooldeck.agent.options import RunOptions
from tooldeck.agent.run import Run
from tooldeck.jsontypes import Json
from tooldeck.threads.messages import is_answer

Channels = Mapping[str, BaseChannel[Any, Any, Any]]


@dataclass
class _Invocation:
    run: Run
    given: list[object]  # the messages that it was started with
    namespace: int
    attempt: int


@dataclass
class _Memory:
    """Of one task of the parent, through all its attempts."""

    invocations: list[_Invocation] = field(default_factory=list)
    tasks: list[tuple[object, object, list[BaseMessage]]] = field(default_factory=list)  # a node, its input and task


# By an object that LangGraph makes for each task and keeps through its attempts, so a memory ends with its task.
_memories: weakref.WeakKeyDictionary[object, _Memory] = weakref.WeakKeyDictionary()


def join(run: Run, state: object, config: RunnableConfig | None) -> tuple[object, RunnableConfig | None]:
    """The state and config to start the graph with. In a retry, the run takes over from its earlier attempt."""
    inherited = ensure_config(config)["configurable"]
    memory = _memory_in(inherited)
    if memory is None:
        return state, config
    scratchpad, attempt = inherited[CONFIG_KEY_SCRATCHPAD], _attempt_in(inherited)
    messages = values_of(state).get("messages")
    given = list(messages) if isinstance(messages, list) else [messages]
    for invocation in memory.invocations:
        is_same_caller = invocation.run.agent is run.agent and invocation.run.settings.user == run.settings.user
        if invocation.attempt < attempt and is_same_caller and invocation.given == given:
            invocation.attempt = attempt  # a second, with the same messages, has its own to take over
            if invocation.run.work:
                run.go_on_from(invocation.run)
                if invocation is memory.invocations[-1] and is_answer(run.work[-1]):
                    # The node failed after its last answer, which it may have rejected. A checkpoint would repeat it.
                    run.forget_answer()
                    invocation.namespace = scratchpad.subgraph_counter()
                state = {**values_of(state), "messages": list(run.transcript.messages)}
            invocation.run = run
            break
    else:
        invocation = _Invocation(run, given, scratchpad.subgraph_counter(), attempt)
        memory.invocations.append(invocation)
    pinned = dataclasses.replace(scratchpad, subgraph_counter=lambda: invocation.namespace)
    return state, merge_configs(config, {"configurable": {CONFIG_KEY_SCRATCHPAD: pinned}})


def first_messages(node: object, state: object, task: list[BaseMessage], config: RunnableConfig) -> list[BaseMessage]:
    """The task that this node made of this state at its first attempt, since a user's function may vary."""
    inherited = ensure_config(config)["configurable"]
    memory = _memory_in(inherited)
    if memory is None:
        return task
    if _attempt_in(inherited) == 1:
        memory.tasks.append((node, state, task))
        return task
    earlier = [made for made_by, made_of, made in memory.tasks if made_by is node and made_of is state]
    return earlier[0] if len(earlier) == 1 else task


def values_of(state: object) -> Mapping[str, Json]:
    """The fields of a graph's state: a TypedDict, a Pydantic model, a dataclass or a plain object."""
    if isinstance(state, Mapping):
        return state
    if isinstance(state, BaseModel):
        return dict(state)
    if dataclasses.is_dataclass(state):  # which may have slots
        return {known.name: getattr(state, known.name) for known in dataclasses.fields(state)}
    return getattr(state, "__dict__", {})


def runtime_in(config: RunnableConfig | None) -> Runtime[Any]:
    """That of the graph around it, or an empty one."""
    runtime: Runtime[Any] | None = ensure_config(config)["configurable"].get(CONFIG_KEY_RUNTIME)
    return runtime or Runtime()


def identity_in(context: object) -> RunOptions:
    """The `user` and `credentials` of a runtime context. A field of that name and another type is the host's own."""
    user, credentials = (
        context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
        for name in ("user", "credentials")
    )
    identity: RunOptions = {}
    if isinstance(user, str | int | uuid.UUID) and user != "":
        identity["user"] = str(user)
    if isinstance(credentials, Mapping):
        given = credentials.items()
        identity["credentials"] = {name: value for name, value in given if isinstance(value, str | SecretStr)}  # type: ignore[misc]
    return identity


def channels_written_by(node: object, config: RunnableConfig) -> Channels:
    """The keys of the parent's state. None are known if it takes any, or if other code gets the node's output first."""
    inherited = config.get("configurable", {})
    if CONFIG_KEY_CALL not in inherited:
        return {}
    steps = getattr(inherited[CONFIG_KEY_CALL].args[0]().proc, "steps", [])
    if not any(step is node and isinstance(after, ChannelWrite) for step, after in itertools.pairwise(steps)):
        return {}
    channels = inherited[CONFIG_KEY_READ].args[1]
    return {key: channel for key, channel in channels.items() if not key.startswith(("__", "branch:", "join:"))}


def _memory_in(inherited: Mapping[str, Json]) -> _Memory | None:
    scratchpad = inherited.get(CONFIG_KEY_SCRATCHPAD)
    return _memories.setdefault(scratchpad.get_null_resume, _Memory()) if scratchpad else None


def _attempt_in(inherited: Mapping[str, Json]) -> int:
    details = getattr(inherited.get(CONFIG_KEY_RUNTIME), "execution_info", None)
    return int(details.node_attempt) if details else 1
