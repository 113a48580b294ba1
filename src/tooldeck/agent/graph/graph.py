"""The ReAct graph. It is compiled with no model and no MCP tools; our middleware supplies them at each step."""

import contextlib
import weakref
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs
from langgraph.config import get_config
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Interrupt

from tooldeck import loop
from tooldeck.agent import approvals
from tooldeck.agent import langgraph_internals as internals
from tooldeck.agent.graph import last_attempt, parent, recorded, retries
from tooldeck.agent.graph.adapter import PRIVATE_KEYS, ResultReading, Tooldeck
from tooldeck.agent.graph.sync_async import Middleware, UserTool, adopt_middleware, adopt_tool
from tooldeck.agent.programs import hooks as programs
from tooldeck.agent.resources import Resources
from tooldeck.agent.run import RUN_KEY, Run, current_run

# A sync graph's steps share a pool of this size, in which a tool may wait for another. Threads start only as needed.
_UNPOOLED: RunnableConfig = {"max_concurrency": 10_000}


class AgentGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """`create_agent`'s graph, in which every invocation has a Run. `invoke` and the rest go through these two."""

    def __init__(self, *, resources: Resources, **compiled: Any) -> None:
        super().__init__(**compiled)
        self.resources = resources

    @property
    def has_hooks_before_model(self) -> bool:
        """Whether a middleware sees the messages before they are fitted to the context, as to summarise them."""
        return any(node.endswith((".before_agent", ".before_model")) for node in self.nodes)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, *, run: Run | None = None, **options: Any
    ) -> Iterator[Any]:
        """Stream the graph as LangGraph does. Without `run`, it has the Agent's own settings."""
        if config and _has_several_decisions(input):
            input = _by_interrupt(input, self.get_state(config).interrupts)
        with self._invocation(run, input, config, options) as (input, config):
            if last_attempt.applies_to(config):
                config = loop.run(last_attempt.resuming(config, is_blocking=True))
            with recorded.recording_of(run, config, self.checkpointer) as config:
                yield from super().stream(input, merge_configs(_UNPOOLED, config), **options)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, *, run: Run | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        """Stream the graph as LangGraph does. Without `run`, it has the Agent's own settings."""
        if config and _has_several_decisions(input):
            input = _by_interrupt(input, (await self.aget_state(config)).interrupts)
        with self._invocation(run, input, config, options) as (input, config):
            if last_attempt.applies_to(config):
                config = await last_attempt.resuming(config, is_blocking=False)
            async with recorded.recording_of(run, config, self.checkpointer) as config:
                parts: Any = super().astream(input, config, **options)
                async with contextlib.aclosing(parts):
                    async for part in parts:
                        yield part

    @contextlib.contextmanager
    def _invocation(
        self, run: Run | None, state: object, config: RunnableConfig | None, options: dict[str, Any]
    ) -> Iterator[tuple[object, RunnableConfig]]:
        is_kept = self.checkpointer or internals.checkpointer_in(ensure_config(config)) is not None
        if is_kept:
            # A reply is stored before its calls are sent. Lost in a kill, it would be asked for and carried out again.
            options["durability"] = options.get("durability") or "sync"
        if run is None:
            context = options.get("context") or internals.runtime_in(config).context
            run = _new_run(self.resources, context, None if isinstance(state, Command) else state)
            # With a checkpointer of its own it is a chat, as under `langgraph dev`, and a person reads the answer.
            is_chat = is_kept and not internals.enclosing_tasks(config)
            run.state(ResultReading).is_unread = not is_chat
        elif run.settings.context is not None:
            options["context"] = run.settings.context
        most_steps = programs.recursion_limit(run, (config or {}).get("recursion_limit"))
        state, config = retries.join(run, state, config)
        with contextlib.ExitStack() as ending:
            ending.callback(run.end)
            run.use_parents_thread(ensure_config(config)["configurable"].get("thread_id"))
            config = merge_configs(config, {"callbacks": [run.budget.meter], "configurable": {RUN_KEY: run}})
            if most_steps:  # each merge puts an enclosing graph's limit back
                config["recursion_limit"] = most_steps
            yield state, config


def build_graph(resources: Resources, tools: Sequence[UserTool], middleware: Sequence[Middleware]) -> AgentGraph:
    """Compile the graph. Our middleware is outermost, so that the user's sees the MCP tools and may change anything."""
    ours, no_model = Tooldeck(_StepRuns(resources).current), cast("BaseChatModel", None)
    compiled = create_agent(no_model, [*map(adopt_tool, tools)], middleware=[ours, *adopt_middleware(middleware)])
    parts = {name: value for name, value in vars(compiled).items() if name != "__orig_class__"}  # as `copy` takes them
    parts["stream_channels"] = [name for name in compiled.stream_channels_list if name not in PRIVATE_KEYS]
    return AgentGraph(resources=resources, **parts)


class _StepRuns:
    """Finds a step's Run. A graph that was compiled again from our builder starts none, so each step gets its own."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._by_step: weakref.WeakValueDictionary[object, Run] = weakref.WeakValueDictionary()

    def current(self, context: object) -> Run:
        run = current_run()
        if run is None:
            step = internals.places_in(get_config())[-1]  # the calls of one reply share it, and so keep their order
            run = self._by_step.setdefault(step, _new_run(self._resources, context, None))
        return run


def _has_several_decisions(given: object) -> bool:
    return isinstance(given, Command) and len(approvals.list_in(given.resume)) > 1


def _by_interrupt(command: Command[Any], waiting: Sequence[Interrupt]) -> Command[Any]:
    """LangGraph refuses one answer to several interrupts."""
    answers = approvals.by_interrupt(approvals.list_in(command.resume), waiting)
    return replace(command, resume=answers) if answers else command


def _new_run(resources: Resources, context: object, state: object) -> Run:
    """Make a run with the Agent's own settings, for whoever the runtime context names."""
    return Run(resources, resources.settings_for(parent.identity_in(context)), parent_state=parent.values_of(state))
