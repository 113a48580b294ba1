"""The ReAct graph. It is compiled with no model and no MCP tools; our middleware supplies them at each step."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Interrupt

from tooldeck.agent import checkpoints, decisions, parent
from tooldeck.agent.middleware.chain import COUNTERS, Tooldeck
from tooldeck.agent.middleware.twins import Middleware, UserTool, adopt_middleware, adopt_tool
from tooldeck.agent.programs import journal
from tooldeck.agent.run import RUN_KEY, Run
from tooldeck.threads.store import new_id

if TYPE_CHECKING:
    from tooldeck.agent.agent import Agent

# A sync graph's steps share a pool of this size, in which a tool may wait for another. Threads start only as needed.
_UNPOOLED: RunnableConfig = {"max_concurrency": 10_000}
# Each of a program's calls may be a step. Its own limit on calls bounds them, as max_steps does the model's.
_STEPS_WITH_PROGRAMS = 10_000_000


class AgentGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """`create_agent`'s graph, in which every invocation has a Run. `invoke` and the rest go through these two."""

    def __init__(self, *, new_run: Callable[[object], Run], **compiled: Any) -> None:
        super().__init__(**compiled)
        self.new_run = new_run

    def stream(
        self, input: Any, config: RunnableConfig | None = None, *, run: Run | None = None, **options: Any
    ) -> Iterator[Any]:
        """As LangGraph's. Without `run`, it has the Agent's own settings."""
        if config and _has_several_decisions(input):
            input = _by_interrupt(input, self.get_state(config).interrupts)
        with self._invocation(run, input, config, options) as (input, config):
            yield from super().stream(input, merge_configs(_UNPOOLED, config), **options)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, *, run: Run | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        """As LangGraph's. Without `run`, it has the Agent's own settings."""
        if config and _has_several_decisions(input):
            input = _by_interrupt(input, (await self.aget_state(config)).interrupts)
        with self._invocation(run, input, config, options) as (input, config):
            parts: Any = super().astream(input, config, **options)
            async with contextlib.aclosing(parts):
                async for part in parts:
                    yield part

    @contextlib.contextmanager
    def _invocation(
        self, run: Run | None, state: object, config: RunnableConfig | None, options: dict[str, Any]
    ) -> Iterator[tuple[object, RunnableConfig]]:
        if self.checkpointer or checkpoints.has_checkpointer(ensure_config(config)):
            # A reply is stored before its calls are sent. Lost in a kill, it would be asked for and carried out again.
            options["durability"] = options.get("durability") or "sync"
        if run is None:
            run = self.new_run(options.get("context") or parent.runtime_in(config).context)
            run.parent_state = parent.values_of(state) if not isinstance(state, Command) else {}
        elif run.settings.context is not None:
            options["context"] = run.settings.context
        has_programs = run.settings.code or run.settings.program or journal.ran_by(run.work)
        most_steps = _STEPS_WITH_PROGRAMS if has_programs else (config or {}).get("recursion_limit")
        state, config = parent.join(run, state, config)
        with contextlib.ExitStack() as ending:
            if run.thread_id is None:
                parents_thread = ensure_config(config)["configurable"].get("thread_id")
                run.thread_id = new_id() if parents_thread is None else f"parent {parents_thread}"
                if parents_thread is None:
                    ending.callback(run.end_thread)
            ending.callback(run.end)
            config = merge_configs(config, {"callbacks": [run.meter], "configurable": {RUN_KEY: run}})
            if most_steps:  # each merge puts an enclosing graph's limit back
                config["recursion_limit"] = most_steps
            yield state, config


def build_graph(agent: "Agent", tools: Sequence[UserTool], middleware: Sequence[Middleware]) -> AgentGraph:
    """Ours is outermost, so that the user's middleware sees the MCP tools and may change anything."""
    new_run = functools.partial(_run_within, agent)
    no_model = cast("BaseChatModel", None)
    compiled = create_agent(
        no_model, [*map(adopt_tool, tools)], middleware=[Tooldeck(new_run), *adopt_middleware(middleware)]
    )
    parts = {name: value for name, value in vars(compiled).items() if name != "__orig_class__"}  # as `copy` takes them
    parts["stream_channels"] = [name for name in compiled.stream_channels_list if name != COUNTERS]
    return AgentGraph(new_run=new_run, **parts)


def _has_several_decisions(given: object) -> bool:
    return isinstance(given, Command) and len(decisions.list_in(given.resume)) > 1


def _by_interrupt(command: Command[Any], waiting: Sequence[Interrupt]) -> Command[Any]:
    """LangGraph refuses one answer to several interrupts."""
    answers = decisions.by_interrupt(decisions.list_in(command.resume), waiting)
    return replace(command, resume=answers) if answers else command


def _run_within(agent: "Agent", context: object) -> Run:
    """With the Agent's own settings, for whoever the runtime context names."""
    return Run(agent, agent.settings.with_options(parent.identity_in(context), agent.templates))
