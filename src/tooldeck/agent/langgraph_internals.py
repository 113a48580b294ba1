"""Every use of LangGraph's private names. The tests of retried nodes and of the ledger are their contract."""

import dataclasses
import functools
import inspect
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs, patch_config
from langgraph._internal._config import ensure_config
from langgraph._internal._constants import (
    CONFIG_KEY_CALL,
    CONFIG_KEY_CHECKPOINT_MAP,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_READ,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_TASK_ID,
    INTERRUPT,
    NULL_TASK_ID,
    RESUME,
)
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel._write import ChannelWrite
from langgraph.runtime import Runtime

from tooldeck.jsontypes import Json

__all__ = ["INTERRUPT", "NULL_TASK_ID", "RESUME"]

Channels = Mapping[str, BaseChannel[Any, Any, Any]]
Place = tuple[str, str]  # a checkpoint's namespace and id


@dataclass(frozen=True)
class GraphTask:
    """One execution of a node, told by objects that LangGraph makes for it."""

    key: object  # the same through all its attempts; it allows weak references, and dies with the task
    attempt: object  # another for each attempt


def enclosing_tasks(config: RunnableConfig | None) -> list[GraphTask]:
    """Return the task that the calling code is in, and those of the graphs around it, the innermost first."""
    return [GraphTask(it.get_null_resume, it.interrupt_counter) for it in _scratchpads_in(config)]


def steps_in(config: RunnableConfig | None) -> list[int]:
    """Return the step that each graph around the calling code is at, the innermost first."""
    return [scratchpad.step for scratchpad in _scratchpads_in(config)]


def attempt_numbers_in(config: RunnableConfig | None) -> list[int]:
    """Return the attempt that each task in `path_in` is in. A resumed task counts from 1 again."""
    numbers, known = {}, _known_in(config)
    while CONFIG_KEY_CALL in known:
        numbers[known[CONFIG_KEY_TASK_ID]] = known[CONFIG_KEY_RUNTIME].execution_info.node_attempt
        # A graph's loop has the config of the task that started that graph.
        known = _call_in(known).keywords["schedule_task"].__self__.config["configurable"]
    # Nothing leads from a `@task` to the function that called it.
    return [numbers.get(task.rpartition(":")[2], 1) for task in path_in(config)[::2]]


def nodes_in(config: RunnableConfig | None) -> list[str]:
    """Return the names of the nodes that the calling code is in, the outermost first."""
    segments = _known_in(config).get("checkpoint_ns", "").split("|")
    return [segment.partition(":")[0] for segment in segments if not segment.isdecimal()]


def branch_in(config: RunnableConfig | None) -> str:
    """Return what tells the calling code's task from others of its node that were fanned out, by their order."""
    return str(ensure_config(config)["metadata"].get("langgraph_path"))


def path_in(config: RunnableConfig | None) -> list[str]:
    """Return each enclosing task, the outermost first, followed by how many subgraphs it had started before."""
    levels = re.findall(r"([^|]+)(?:\|(\d+)(?=\|))?", _known_in(config).get("checkpoint_ns", ""))
    return [part for task, number in levels for part in (task, number or "0")]


def next_namespace(config: RunnableConfig | None) -> int:
    """Take the number that tells the checkpoints of a subgraph from those of others that the same task starts."""
    return int(_known_in(config)[CONFIG_KEY_SCRATCHPAD].subgraph_counter())


def in_namespace(config: RunnableConfig | None, number: int) -> RunnableConfig:
    """Return a config with which a subgraph keeps its checkpoints under that number."""
    pinned = dataclasses.replace(_known_in(config)[CONFIG_KEY_SCRATCHPAD], subgraph_counter=lambda: number)
    return merge_configs(config, {"configurable": {CONFIG_KEY_SCRATCHPAD: pinned}})


def resuming_at(config: RunnableConfig, path: Sequence[str]) -> RunnableConfig:
    """Return a config with which a subgraph goes on from the checkpoints at a path, such as `path_in` gives."""
    namespace = "|".join(part for part in path[:-1] if part != "0")
    pinned = in_namespace(config, int(path[-1]))["configurable"]
    return patch_config(config, configurable=pinned | {"checkpoint_ns": namespace, CONFIG_KEY_RESUMING: True})


def runtime_in(config: RunnableConfig | None) -> Runtime[Any]:
    """Return the runtime of the graph around the calling code, or an empty one."""
    runtime: Runtime[Any] | None = _known_in(config).get(CONFIG_KEY_RUNTIME)
    return runtime or Runtime()


def channels_written_by(node: object, config: RunnableConfig) -> Channels:
    """Return the keys of the parent's state. None are known if it takes any, or if other code gets the output first."""
    known = config.get("configurable", {})
    if CONFIG_KEY_CALL not in known:
        return {}
    steps = getattr(_call_in(known).args[0]().proc, "steps", [])
    if not any(step is node and isinstance(after, ChannelWrite) for step, after in itertools.pairwise(steps)):
        return {}
    channels = known[CONFIG_KEY_READ].args[1]
    return {key: channel for key, channel in channels.items() if not key.startswith(("__", "branch:", "join:"))}


def checkpointer_in(config: RunnableConfig) -> BaseCheckpointSaver[int] | None:
    """Return the checkpointer that a graph which is given this config inherits."""
    saver = config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER)
    return saver if isinstance(saver, BaseCheckpointSaver) else None


def places_in(config: RunnableConfig) -> list[Place]:
    """Return the checkpoints that a step and the graphs around it began from, the outermost first."""
    return list(config["configurable"][CONFIG_KEY_CHECKPOINT_MAP].items())


def task_id_in(config: RunnableConfig) -> str:
    """Return the id of a step's task."""
    return str(config["configurable"][CONFIG_KEY_TASK_ID])


def resume_values_in(config: RunnableConfig) -> list[Json]:
    """Return the list of the answers that a step's task was resumed with. `interrupt` sees any change to it."""
    values: list[Json] = config["configurable"][CONFIG_KEY_SCRATCHPAD].resume
    return values


def without_bare_resume(config: RunnableConfig) -> RunnableConfig:
    """Return a config in which `interrupt` ignores an answer that names no interrupt."""
    deaf = dataclasses.replace(config["configurable"][CONFIG_KEY_SCRATCHPAD], get_null_resume=lambda consume: None)
    return patch_config(config, configurable={CONFIG_KEY_SCRATCHPAD: deaf})


def _scratchpads_in(config: RunnableConfig | None) -> list[PregelScratchpad]:
    scratchpads = []
    scratchpad = _known_in(config).get(CONFIG_KEY_SCRATCHPAD)
    while scratchpad is not None:
        scratchpads.append(scratchpad)
        scratchpad = inspect.getclosurevars(scratchpad.get_null_resume).nonlocals.get("parent_scratchpad")
    return scratchpads


def _call_in(known: Mapping[str, Json]) -> functools.partial[object]:
    """Return the function by which a task starts others, whose arguments lead to that task and its graph's loop."""
    call = known[CONFIG_KEY_CALL]
    while not isinstance(call, functools.partial):  # a node's time-out puts a guard around it
        call = inspect.getclosurevars(call).nonlocals["call"]
    return call


def _known_in(config: RunnableConfig | None) -> Mapping[str, Json]:
    return ensure_config(config)["configurable"]
