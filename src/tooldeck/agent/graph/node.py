"""The agent as a node of a graph with any state."""

import functools
import inspect
import operator
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, cast

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import merge_configs
from langgraph.graph import add_messages

from tooldeck import loop
from tooldeck.agent import checks, run_record
from tooldeck.agent import langgraph_internals as internals
from tooldeck.agent.graph import parent
from tooldeck.agent.graph.graph import AgentGraph
from tooldeck.agent.graph.recorded import NodeTask
from tooldeck.agent.graph.retries import Retry
from tooldeck.agent.langgraph_internals import Channels
from tooldeck.agent.middleware import summarization
from tooldeck.agent.options import RunOptions, check_names
from tooldeck.agent.result import Result, RunError
from tooldeck.agent.run import Run
from tooldeck.agent.task import task_message
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import Json, JsonObject

OfState = Callable[..., str | Awaitable[str]]
Task = str | OfState | None

_OWN_STEPS: RunnableConfig = {"recursion_limit": 9999}  # the parent's limit is for its nodes; max_steps bounds these
_OF_THREADS = ("thread_id", "idempotent")
_FROM_DISK = ("prompt", "files")  # an earlier node may write them
_CALLABLE_OPTIONS = ("approve", "elicit", "check", "output_type", "context")  # any other function is one of the state
_JOINS_LISTS = (operator.add, operator.iadd, operator.concat, operator.iconcat)


@dataclass(frozen=True)
class _Start:
    """What one visit to the node gives the graph."""

    run: Run
    state: JsonObject
    config: RunnableConfig
    channels: Channels  # the parent's


class _NodeRunnable(RunnableLambda[Any, JsonObject]):
    def with_retry(self, **options: Any) -> NoReturn:
        """Refuse, since LangChain would begin the task afresh and repeat its writes."""
        raise ConfigError("with_retry would repeat writes. Give add_node a retry_policy=RetryPolicy() instead.")


class Node:
    """What `as_node` makes. `output` and `result` are keys of the parent's state. Raises ConfigError for a mistake."""

    def __init__(
        self, graph: AgentGraph, task: Task, output: str | None, result: str | None, options: JsonObject
    ) -> None:
        check_names(options, RunOptions.__annotations__)
        if task is None and options.get("template") is None and options.get("files") is None:
            raise ConfigError('as_node needs a task, such as "Weather in {city}?", or a template.')
        for name in options.keys() & _OF_THREADS:
            raise ConfigError(f'A node takes no "{name}". Compile its graph with a checkpointer, which keeps its work.')
        fixed = {name: value for name, value in options.items() if not callable(value) and name not in _FROM_DISK}
        graph.resources.settings_for(cast("RunOptions", fixed))  # so that mistakes are told now
        self._graph, self._task, self._options = graph, task, options
        self._output, self._result = output, result

        # Both functions name `graph`, which is how LangGraph finds a subgraph to draw and to show the state of.
        def invoke(state: object, config: RunnableConfig) -> JsonObject:
            start = loop.run(self._start(state, config))
            try:
                final = graph.invoke(start.state, start.config, run=start.run)
            except RunError as error:
                return self._failed(error)
            return loop.run(self._update(start, final))

        async def ainvoke(state: object, config: RunnableConfig) -> JsonObject:
            start = await self._start(state, config)
            try:
                final = await graph.ainvoke(start.state, start.config, run=start.run)
            except RunError as error:
                return self._failed(error)
            return await self._update(start, final)

        self.runnable: RunnableLambda[Any, JsonObject] = _NodeRunnable(invoke, ainvoke, name="tooldeck")

    async def _start(self, state: object, config: RunnableConfig) -> _Start:
        channels = internals.channels_written_by(self.runnable, config)
        _check_key("result", self._result, channels)
        if self._output != "answer" or self._result is None:  # which would hold the answer
            _check_key("output", self._output, channels)
        values = parent.values_of(state)
        options = await self._options_for(state, config)
        if options.get("template") or not callable(self._task):
            # A key with no value is named too, so that `{ticket.id}` is not taken for plain text.
            options["variables"] = {**dict.fromkeys(channels), **values, **(options.get("variables") or {})}
        if isinstance(self._options.get("files"), str | list):
            options["files"] = _files_from(options["files"], values)
        task = await _of_state(self._task, state, config) if callable(self._task) else self._task
        resources = self._graph.resources
        text, settings = await resources.prepare(task, options)
        settings = replace(settings, can_keep_summary=_takes_messages(self._output, channels))
        run = Run(resources, settings, parent_state=values)
        run.state(NodeTask).asked = run_record.GivenTask(text, options.get("template"), options.get("variables") or {})
        opening = _with_ids([*convert_to_messages(options.get("history") or ()), await task_message(run, text)])
        messages = Retry(config).first_task(self, state, opening)
        graph = self._graph.builder
        declared = {key: values[key] for key in graph.schemas[graph.input_schema] if key in values}  # by middleware
        config = merge_configs(config, cast("RunnableConfig", options.get("config")), _OWN_STEPS)
        return _Start(run, {**declared, "messages": messages}, config, channels)

    async def _options_for(self, state: object, config: RunnableConfig) -> RunOptions:
        given = {name: value for name, value in self._options.items() if value is not None}
        for name, value in given.items():
            if callable(value) and name not in _CALLABLE_OPTIONS:
                given[name] = await _of_state(value, state, config)
        if given.get("arguments", {}) is None:  # the model would choose what the function failed to find
            raise ConfigError("The node's function for arguments returned None. To fix none, return {}.")
        context = given.get("context", internals.runtime_in(config).context)
        identity = parent.identity_in(context)
        if "user" in identity and given.get("user", identity["user"]) != identity["user"]:
            identity = {}  # its credentials are someone else's
        return cast("RunOptions", {**identity, **given})

    def _failed(self, error: RunError) -> JsonObject:
        if self._result is None:
            raise error
        return {self._result: error.result.to_dict()}

    async def _update(self, start: _Start, final: JsonObject) -> JsonObject:
        asked = start.run.state(NodeTask).asked
        assert asked
        if not start.run.transcript.messages:  # its checkpoints had the whole task, which is still its own work
            start.run.resume()
        ending = await run_record.keep(start.run, await checks.result_of(start.run, final), asked)
        if not ending.ok:
            return self._failed(RunError(ending))
        update: JsonObject = {}
        if self._output is not None:
            said = AIMessage(ending.answer, id=final["messages"][-1].id)  # under the id that it was streamed with
            said = summarization.passed_on(start.run, said)
            update[self._output] = _answer_for(self._output, start.channels, ending, said)
        if self._result is not None:
            update[self._result] = ending.to_dict()
        return update


def _check_key(option: str, key: str | None, channels: Channels) -> None:
    """LangGraph drops a key that its state lacks, and says nothing."""
    if channels and key is not None and key not in channels:
        raise ConfigError(
            f'The node writes to "{key}", which its graph\'s state does not have.{did_you_mean(key, channels)} '
            f"Add that key, or set {option}= to None or to one of: {', '.join(channels)}."
        )


async def _of_state(function: Callable[..., Json], state: object, config: RunnableConfig) -> Json:
    """Call it as LangGraph calls a node: with `runtime`, `store` or `config` too, if it asks for them."""
    runtime = internals.runtime_in(config)
    offered = {"runtime": runtime, "store": runtime.store, "config": config}
    try:
        _, *others = inspect.signature(function).parameters.values()
    except ValueError:  # it is built in, as `str` is
        others = []
    asked = {
        other.name: offered[other.name]
        for other in others
        if other.name in offered and (other.default is other.empty or other.default is None)
    }
    return await loop.ask(functools.partial(function, **asked), state)


def _files_from(given: Json, values: Mapping[str, Json]) -> list[Json]:
    """Return the files, with that key's file or files in place of "{key}"."""
    files = []
    for file in given if isinstance(given, list) else [given]:
        is_key = isinstance(file, str) and file.startswith("{") and file.endswith("}")
        if is_key and file[1:-1] not in values:
            raise ConfigError(f"The node's files need a value for: {file[1:-1]}.{did_you_mean(file[1:-1], values)}")
        value = values[file[1:-1]] if is_key else file
        files += value if isinstance(value, list) else [value]
    return [file for file in files if file not in (None, "")]


def _with_ids(messages: list[BaseMessage]) -> list[BaseMessage]:
    """Copies, whose ids are the same in every attempt, since a retry is recognised by its messages."""
    return [message.model_copy(update={"id": message.id or f"given-{i}"}) for i, message in enumerate(messages)]


def _takes_messages(key: str | None, channels: Channels) -> bool:
    channel = channels.get(key or "")
    has_their_reducer = getattr(channel, "operator", None) is add_messages
    return has_their_reducer or (key == "messages" and getattr(channel, "typ", None) is not str)


def _answer_for(key: str, channels: Channels, ending: Result, reply: BaseMessage) -> Json:
    """Return the answer in the form that the key takes: as a message, as one more item of a list, or as it is."""
    if _takes_messages(key, channels):
        return [reply]
    channel = channels.get(key)
    reducer = getattr(channel, "operator", None)
    answer = ending.answer if ending.output is None else ending.output
    is_list = channel and reducer in _JOINS_LISTS and channel.is_available() and isinstance(channel.get(), list)
    return [answer] if is_list and not isinstance(answer, list) else answer
