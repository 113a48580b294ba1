"""Gets an Agent's graph, servers and model ready, and starts its runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from tooldeck import loop
from tooldeck.agent.options import Answers, Emit, ResumeOptions, RunOptions, check_names
from tooldeck.agent.output import OutputType
from tooldeck.agent.resources import Resources
from tooldeck.agent.result import Result
from tooldeck.agent.settings import Settings
from tooldeck.config.callers import Caller
from tooldeck.prompts.template import Template

# Whatever needs LangChain is imported on first use, so that servers can start meanwhile and mistakes are told at once.
if TYPE_CHECKING:
    from tooldeck.agent.graph.graph import AgentGraph
    from tooldeck.agent.graph.sync_async import Middleware, UserTool
    from tooldeck.agent.handle import RunHandle


class Launcher:
    """Starts the runs of one Agent, which has these tools and this middleware of the user's."""

    def __init__(self, resources: Resources, tools: "Sequence[UserTool]", middleware: "Sequence[Middleware]") -> None:
        self.resources, self._tools, self._middleware = resources, tools, middleware
        self._graph: AgentGraph | None = None

    @property
    def graph(self) -> "AgentGraph":
        """The graph, which is compiled on first use."""
        if self._graph is None:
            loop.load("tooldeck.agent.graph.graph")
            from tooldeck.agent.graph.graph import build_graph

            self._graph = build_graph(self.resources, self._tools, self._middleware)
        return self._graph

    async def get_ready(self, settings: Settings | None = None) -> None:
        """Raise ConfigError for what would fail every run. Given a run's settings, start its servers."""
        chosen = settings or self.resources.settings
        view = self.resources.toolbox.view(chosen.scope, Caller(is_just_looking=True, arguments=chosen.arguments))
        if settings and self._graph is None:
            await view.launch()  # while LangChain is imported
        await self._load(needs_model=settings.program is None if settings else not self.resources.expects_programs)
        await view.insist()
        # The tools of a server that serves each caller apart are known only to the run, which checks again.
        if settings and settings.arguments and not any(entry.is_personal for entry in view.entries.values()):
            await view.inventory()

    async def get_ready_for_rows(self, template: Template, options: RunOptions) -> None:
        """Raise ConfigError once for what would fail every row of a batch."""
        settings = self.resources.settings.reaching(options, template)
        any_row: RunOptions = {**options, "variables": dict.fromkeys(template.names, "")}
        await self.get_ready(replace(settings, program=settings.program_for(None, any_row, template)))
        await self.resources.templates_for(options, template).check_servers(template)

    async def start(
        self, task: str | None, options: RunOptions, emit: Emit | None, handle: "RunHandle | None" = None
    ) -> Result:
        """Do what `Agent.arun` does, and give each Event to `emit`."""
        text, settings = await self.resources.prepare(task, options)
        await self.get_ready(settings)
        from tooldeck.agent.runner import Runner

        return await Runner(self.graph, settings, options, emit, handle).start(text)

    async def start_resume(
        self,
        thread_id: str,
        approve: Answers,
        reason: str,
        output_type: "OutputType | None",
        given: ResumeOptions,
        emit: Emit | None,
        handle: "RunHandle | None" = None,
        *,
        first_pause_only: bool = False,
    ) -> Result:
        """Do what `Agent.aresume` does, and give each Event to `emit`."""
        check_names(given, ResumeOptions.__annotations__)
        options = cast("RunOptions", {**given, "approve": given.get("approve_later"), "output_type": output_type})
        settings = await loop.in_thread(self.resources.settings_for, options)
        await self._load(needs_model=not self.resources.expects_programs)  # the pause says which servers it may start
        from tooldeck.agent.runner import Runner

        runner = Runner(self.graph, settings, options, emit, handle)
        return await runner.resume(thread_id, approve, reason, first_pause_only=first_pause_only)

    async def _load(self, *, needs_model: bool) -> None:
        if self._graph is None:
            await loop.in_thread(getattr, self, "graph")
        await loop.aload("tooldeck.agent.runner")
        if needs_model:
            await self.resources.settings.model.connect()


def audit_graph(
    tools: "Sequence[UserTool]", middleware: "Sequence[Middleware]", resources: Resources, stand_in: "Middleware"
) -> "AgentGraph":
    """Compile the graph of one audit, in which `stand_in` answers every call."""
    from tooldeck.agent.graph.audit import build_audit_graph

    return build_audit_graph(resources, tools, middleware, stand_in)
