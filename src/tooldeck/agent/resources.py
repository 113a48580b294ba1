"""What an Agent's runs share, and how a caller's options become one run's settings."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tooldeck import loop
from tooldeck.agent.audits import Audits
from tooldeck.agent.long_results import LongResults
from tooldeck.agent.options import Check, RunOptions, check_names
from tooldeck.agent.recorder import Recorder
from tooldeck.agent.settings import Filled, Settings
from tooldeck.errors import ConfigError
from tooldeck.media.attached import NO_TASK
from tooldeck.prompts.library import Library
from tooldeck.prompts.template import Template, subject_of
from tooldeck.threads.store import Store
from tooldeck.toolbox.toolbox import Toolbox

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware
    from langgraph.graph.state import CompiledStateGraph

    from tooldeck.programs.sandbox import Sandbox

_MOST_PAUSED_CHECKS = 1000


@dataclass(frozen=True, kw_only=True, eq=False)
class Resources:
    """The parts of an Agent that a run may use, so that nothing below the Agent needs the Agent itself."""

    toolbox: Toolbox
    store: Store
    long_results: LongResults
    audits: Audits
    # Given the middleware that stands in for the tools.
    make_audit_graph: "Callable[[Resources, AgentMiddleware[Any, Any]], CompiledStateGraph[Any, Any, Any, Any]]"
    templates: Library
    settings: Settings  # the Agent's own
    has_middleware: bool  # of the user's
    wraps_model_calls: bool  # whether any of that does, and so may read or change a request
    reviewed_tools: frozenset[str]  # those that LangChain's human-in-the-loop middleware asks a person about
    expects_programs: bool  # if so, a model is needed only by a run that comes to use one
    # The checks of the latest runs that paused, by user and thread, since no store can hold a function.
    paused_checks: dict[tuple[str | None, str], tuple[Check, ...]] = field(default_factory=dict)
    logged_warnings: set[str] = field(default_factory=set)  # those that a node gives at each call are logged once
    recorder: Recorder = field(default_factory=Recorder)

    @functools.cached_property
    def sandbox(self) -> "Sandbox":
        """Where programs run. Raises ConfigError."""
        from tooldeck.programs.sandbox import Sandbox  # needs an extra

        return Sandbox()

    @property
    def has_sandbox(self) -> bool:
        """Whether any run has needed one."""
        return "sandbox" in vars(self)

    def keep_checks(self, thread_id: str, settings: Settings) -> None:
        """Remember a paused run's checks, for a resume in this process."""
        self.paused_checks[settings.user, thread_id] = settings.checks
        while len(self.paused_checks) > _MOST_PAUSED_CHECKS:
            del self.paused_checks[next(iter(self.paused_checks))]

    def templates_for(self, options: RunOptions, template: Template | None = None) -> Library:
        """Return the library as a run with these options sees it. Raises ConfigError."""
        settings = self.settings.reaching(options, template)
        return Library(self.toolbox.view(settings.scope, settings.caller()))

    def settings_for(self, options: RunOptions, template: Template | None = None) -> Settings:
        """Return the Agent's settings as these options change them. May block. Raises ConfigError."""
        return self.settings.with_options(options, self.templates, template)

    async def prepare(self, task: str | None, options: RunOptions) -> tuple[str, Settings]:
        """Return the task's text and the run's settings. Raises ConfigError before anything is sent."""
        check_names(options, RunOptions.__annotations__)
        if options.get("history") and options.get("thread_id") is not None:
            raise ConfigError("A thread has its own history. Give history or thread_id, not both.")
        wanted = options.get("template")
        if options.get("files") and not (task or wanted):
            task = NO_TASK
        template = await self.templates_for(options).find(wanted) if wanted else None
        text = await self.templates_for(options, template).task_from(task, template, options.get("variables"))
        choose = functools.partial(self.settings_for, options, template)
        may_block = template or any(options.get(name) is not None for name in ("prompt", "output_type", "files"))
        settings = await loop.in_thread(choose) if may_block else choose()
        subject = subject_of(task, template, has_variables=options.get("variables") is not None)
        filled = Filled(template, options.get("variables") or {}, task) if template and template.name else None
        program = settings.program_for(task, options, template)
        return text, replace(settings, subject=subject, filled=filled, program=program)
