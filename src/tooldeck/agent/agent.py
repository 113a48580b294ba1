"""The Agent: what lasts from task to task, and every way of giving it one."""

import functools
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from tooldeck import loop
from tooldeck.agent import batches
from tooldeck.agent.audits import Audits
from tooldeck.agent.launcher import Launcher, audit_graph
from tooldeck.agent.long_results import LongResults
from tooldeck.agent.options import (
    Answers,
    Approve,
    Check,
    Emit,
    ResumeOptions,
    RunOptions,
    SharedOptions,
    check_names,
    checks_in,
    code_allowed,
    positive,
    share,
    switch,
    whole_number,
)
from tooldeck.agent.output import OutputType
from tooldeck.agent.resources import Resources
from tooldeck.agent.result import Event, Result
from tooldeck.agent.settings import Settings
from tooldeck.agent.threads import Threads
from tooldeck.config.arguments import Arguments, fixed_by_caller
from tooldeck.config.servers import ConfigSource
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.lifetime import closed
from tooldeck.models.choice import ModelChoice
from tooldeck.prompts.library import Library
from tooldeck.prompts.skills import SkillFolders, Skills
from tooldeck.prompts.template import Template
from tooldeck.threads.store import Store
from tooldeck.toolbox.listener import Elicit
from tooldeck.toolbox.meta import meta_in
from tooldeck.toolbox.scope import Only, Scope, name_of, pattern_for, patterns_in
from tooldeck.toolbox.toolbox import Toolbox
from tooldeck.toolbox.view import View

# Whatever needs LangChain is imported on first use, so that servers can start meanwhile and mistakes are told at once.
if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.runnables import Runnable

    from tooldeck.agent.graph.graph import AgentGraph
    from tooldeck.agent.graph.node import OfState, Task
    from tooldeck.agent.graph.sync_async import Middleware, UserTool


class Agent:
    """A ReAct agent over the servers of a config. One Agent serves any number of runs at once.

    A run returns a Result whatever goes wrong during it. Mistakes in set-up raise ConfigError.
    Of its attributes only `toolbox` and `threads` are promised; the front ends share the others.
    """

    def __init__(
        self,
        config: ConfigSource | Toolbox = None,
        *,
        model: "str | BaseChatModel | None" = None,
        fallback_model: "str | BaseChatModel | None" = None,
        prompt: str | os.PathLike[str] | None = None,
        skills: SkillFolders | None = None,
        max_steps: int = 25,
        timeout: float | None = None,
        max_total_tokens: int | None = None,
        approve: Approve | None = None,
        elicit: Elicit | None = None,
        check: Check | None = None,
        guard: bool = True,
        tools: "Sequence[UserTool]" = (),
        middleware: "Sequence[Middleware]" = (),
        temperature: float | None = None,
        top_p: float | None = None,
        max_tokens: int | None = None,
        reasoning_effort: str | None = None,
        streaming: bool | None = None,
        extra_body: Mapping[str, Json] | None = None,
        context_tokens: int | None = None,
        tool_tokens: int | None = None,
        only: Only | None = None,
        read_only: bool = False,
        arguments: Arguments | None = None,
        meta: Mapping[str, object] | None = None,
        code: bool | None = None,
        program: bool | None = None,
        record: bool = False,
        audit: float = 0.01,
        defer_model_check: bool = False,
    ) -> None:
        self._owns_toolbox = not isinstance(config, Toolbox)
        self.toolbox = config if isinstance(config, Toolbox) else Toolbox(config)
        scope = Scope().narrowed(_with_own_tools(only, tools, middleware, self.toolbox), read_only)
        self.templates = Library(self.toolbox.view(scope))
        self.store = Store(self.templates.project)
        self.threads = Threads(self.store)
        long_results = LongResults()
        self.store.on_delete += [long_results.forget, self.toolbox.end_thread]
        # Each run gets the servers' tools from the toolbox, with its own user's sessions and its fixed arguments.
        own_tools = [tool for tool in tools if not self.toolbox.offers(tool)]
        middleware = list(middleware)
        switch("program", program)
        switch("guard", guard)
        switch("record", record)
        expects_programs = self.templates.has_programs() if program is None else program
        whole_number("max_steps", 0 if max_steps is None else max_steps)
        positive("timeout", timeout)
        sampling: JsonObject = {
            "temperature": temperature,
            "top_p": top_p,
            "max_tokens": positive("max_tokens", max_tokens),
            "reasoning_effort": reasoning_effort,
        }
        needs_model = not defer_model_check and (bool(model) or not expects_programs)
        self.settings = Settings(
            model=ModelChoice(model, {**sampling, **(extra_body or {})}, streaming, required=needs_model),
            fallback=_fallback(fallback_model, sampling, streaming, required=not defer_model_check),
            context_tokens=positive("context_tokens", context_tokens, "TOOLDECK_CONTEXT_TOKENS"),
            tool_tokens=positive("tool_tokens", tool_tokens, "TOOLDECK_TOOL_TOKENS"),
            prompt=self.templates.system_prompt(prompt),
            default_prompt=self.templates.default_system_prompt(),
            project_prompt=self.templates.system_prompt(None),
            skills=Skills.find(skills, self.templates.project),
            max_steps=max_steps,
            timeout=timeout,
            max_total_tokens=whole_number("max_total_tokens", max_total_tokens),
            approve=approve,
            elicit=elicit or self.toolbox.elicit,
            is_guarded=guard is not False,
            checks=checks_in(check),
            scope=scope,
            arguments=fixed_by_caller(arguments),
            meta=meta_in(meta),
            code=code_allowed(code),
            uses_programs=program is not False,
            record=bool(record),
            audit=share("audit", audit),
        )
        has_model_object = any(not isinstance(given, str | None) for given in (model, fallback_model))
        self.resources = Resources(
            toolbox=self.toolbox,
            store=self.store,
            long_results=long_results,
            audits=Audits(uses_own_objects=has_model_object or bool(middleware)),
            make_audit_graph=functools.partial(audit_graph, own_tools, middleware),
            templates=self.templates,
            settings=self.settings,
            has_middleware=bool(middleware),
            wraps_model_calls=any(map(_wraps_model_calls, middleware)),
            reviewed_tools=frozenset(name for piece in middleware for name in getattr(piece, "interrupt_on", ())),
            expects_programs=expects_programs,
        )
        self.launcher = Launcher(self.resources, own_tools, middleware)

    def run(self, task: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Do a task, and return a Result that says how it ended. A mistake in the options raises ConfigError.

        Args:
            task: What to do, in plain words. It may be left out if there is a template or a file.
            template: A template's name or file, or a question that finds one. The task is added to it.
            variables: The values for the template's fields. With no template, they fill the task itself.
            files: Images, PDFs, Word and text files, as paths, bytes, or pairs of a name and bytes.
            output_type: A Pydantic model or a JSON Schema. The answer is checked against it and put in `output`.
            prompt: The system prompt, as text, a file or a template's name.
            thread_id: The conversation to add this turn to. Without one, a thread is made only if the run pauses.
            idempotent: Finish the thread's task, which must be this same one, if it has begun already.
            history: The conversation so far, for a run that has no thread.
            approve: True, False, or a function that decides each PendingCall. Without it, such a call pauses the run.
            elicit: A function that answers a server's Question. Without it, questions are declined.
            check: A function that is given the Result before it is final. If it returns text, the model is told that
                and goes on. The Agent's own check runs too.
            only: Servers' names, or globs over `server__tool`. The run can use no other tool.
            read_only: Use only the tools that are marked as reads.
            arguments: Values that the model neither sees nor sets, such as `{"crm__*": {"tenant_id": "t1"}}`.
            meta: Keys to send as each tool call's `_meta`.
            max_steps: The most model calls.
            timeout: The most seconds at work. Waiting for a person does not count.
            max_total_tokens: The most tokens, input and output together.
            rate_limiter: A LangChain rate limiter, which is waited for before each model call.
            code: Whether the model may write code that calls tools.
            program: False leaves the template's compiled program unused.
            user: Whom the run is for. That user owns its thread and its sessions.
            credentials: The values for `${user.NAME}` in the config. They are never stored.
            config: LangChain's config, for callbacks, tags and metadata.
            context: LangGraph's runtime context, for your own tools and middleware. It is never stored.

        `check`, `only`, `read_only`, `max_total_tokens` and `code` only narrow the Agent's own. `arguments` and
        `meta` add to them. The rest replace them.
        """
        return loop.run(self.arun(task, **options))

    async def arun(self, task: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Do a task, as `run` does, from async code."""
        return await self.launcher.start(task, options, None)

    def stream(self, task: str | None = None, **options: Unpack[RunOptions]) -> Generator[Event, None, None]:
        """Do a task and yield its Events, the last of which has the Result. Closing the stream cancels the run."""
        return loop.iterate(self.astream(task, **options))

    def astream(self, task: str | None = None, **options: Unpack[RunOptions]) -> AsyncGenerator[Event, None]:
        """Do a task and yield its Events, as `stream` does, from async code."""
        return _events(functools.partial(self.launcher.start, task, options))

    def resume(
        self,
        thread_id: str,
        approve: Answers = True,
        *,
        reason: str = "",
        output_type: "OutputType | None" = None,
        **options: Unpack[ResumeOptions],
    ) -> Result:
        """Go on with a paused run. `approve` decides every waiting call, or maps some of their ids to decisions.

        The decision `{"approved": True, "arguments": {...}}` runs a call with other arguments.
        """
        return loop.run(self.aresume(thread_id, approve, reason=reason, output_type=output_type, **options))

    async def aresume(
        self,
        thread_id: str,
        approve: Answers = True,
        *,
        reason: str = "",
        output_type: "OutputType | None" = None,
        **options: Unpack[ResumeOptions],
    ) -> Result:
        """Go on with a paused run, as `resume` does, from async code."""
        return await self.launcher.start_resume(thread_id, approve, reason, output_type, options, None)

    def stream_resume(
        self,
        thread_id: str,
        approve: Answers = True,
        *,
        reason: str = "",
        output_type: "OutputType | None" = None,
        **options: Unpack[ResumeOptions],
    ) -> Generator[Event, None, None]:
        """Go on with a paused run, as `resume` does, and yield its Events."""
        return loop.iterate(self.astream_resume(thread_id, approve, reason=reason, output_type=output_type, **options))

    def astream_resume(
        self,
        thread_id: str,
        approve: Answers = True,
        *,
        reason: str = "",
        output_type: "OutputType | None" = None,
        **options: Unpack[ResumeOptions],
    ) -> AsyncGenerator[Event, None]:
        """Go on with a paused run and yield its Events, from async code."""
        return _events(functools.partial(self.launcher.start_resume, thread_id, approve, reason, output_type, options))

    def batch(
        self,
        template: str | os.PathLike[str],
        rows: Iterable[Mapping[str, object]],
        *,
        concurrency: int = batches.CONCURRENCY,
        output_type: "OutputType | None" = None,
        file_column: str | Sequence[str] | None = None,
        max_batch_tokens: int | None = None,
        **options: Unpack[SharedOptions],
    ) -> list[Result]:
        """Run a template (a name, a file or text) for each row. The Results are in the rows' order.

        No row is started once `max_batch_tokens` are used. Those that are left have that as their `error_code`.
        """
        # Read on the caller's thread, which a database cursor insists on.
        return loop.run(
            self.abatch(
                template,
                list(rows),
                concurrency=concurrency,
                output_type=output_type,
                file_column=file_column,
                max_batch_tokens=max_batch_tokens,
                **options,
            )
        )

    async def abatch(
        self,
        template: str | os.PathLike[str],
        rows: Iterable[Mapping[str, object]],
        *,
        concurrency: int = batches.CONCURRENCY,
        output_type: "OutputType | None" = None,
        file_column: str | Sequence[str] | None = None,
        max_batch_tokens: int | None = None,
        **options: Unpack[SharedOptions],
    ) -> list[Result]:
        """Run a template for each row, as `batch` does, from async code."""
        check_names(options, SharedOptions.__annotations__)
        for_each_row = cast("RunOptions", {**options, "output_type": output_type})
        whole_number("concurrency", concurrency or 0)
        whole_number("max_batch_tokens", max_batch_tokens)
        found, checked = await batches.check_rows(self.resources, template, rows, file_column, for_each_row)
        await self.launcher.get_ready_for_rows(found, for_each_row)
        return await batches.run_rows(lambda row: self.arun(**row), checked, concurrency, max_batch_tokens)

    @property
    def graph(self) -> "AgentGraph":
        """The compiled graph: a node for any parent whose state has `messages`."""
        return self.launcher.graph

    def as_node(
        self,
        task: "Task" = None,
        *,
        output: str | None = "answer",
        result: str | None = None,
        template: "str | os.PathLike[str] | OfState | None" = None,
        output_type: "OutputType | None" = None,
        prompt: "str | os.PathLike[str] | OfState | None" = None,
        **options: Any,
    ) -> "Runnable[Any, JsonObject]":
        """Make a node for any state. The task is filled from the state, and the answer is written to the key `output`.

        The options are a run's. They and the task may be functions of the state, and of `runtime` if they name it.
        `user` and `credentials` come from the runtime context, unless they are given.
        A failed run raises RunError, unless `result` names a key to receive the Result as a dict.
        """
        loop.load("tooldeck.agent.graph.node")
        from tooldeck.agent.graph.node import Node

        options |= {"template": template, "output_type": output_type, "prompt": prompt}
        return Node(self.graph, task, output, result, options).runnable

    def close(self) -> None:
        """End its servers and connections, once its audits have ended. A Toolbox that was passed in stays open."""
        try:
            self.resources.audits.wait()
        finally:
            for closing in self._start_closing():
                loop.wait(closing)

    async def aclose(self) -> None:
        """End its servers and connections, from async code."""
        try:
            await self.resources.audits.await_all()
        finally:
            await closed(*self._start_closing())

    def __enter__(self) -> Self:
        return loop.run(self.__aenter__())

    def __exit__(self, kind: type[BaseException] | None = None, *error: object) -> None:
        self.close()
        if kind is None:
            self.settings.model.on_agent_exit()

    async def __aenter__(self) -> Self:
        if self._owns_toolbox:
            self.toolbox.reopen()
        try:
            await self.launcher.get_ready()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None = None, *error: object) -> None:
        await self.aclose()
        if kind is None:
            self.settings.model.on_agent_exit()

    def view(self) -> View:
        """Internal: the servers in the Agent's own scope."""
        return self.toolbox.view(self.settings.scope)

    def templates_for(self, options: RunOptions, template: Template | None = None) -> Library:
        """Internal: return the library as a run with these options sees it. Raises ConfigError."""
        return self.resources.templates_for(options, template)

    def _start_closing(self) -> list[Future[None]]:
        closings = [self.toolbox.start_closing()] if self._owns_toolbox else []
        closings += [model.close() for model in (self.settings.model, self.settings.fallback) if model]
        if self.resources.has_sandbox:
            closings.append(self.resources.sandbox.pool.close())
        return [*closings, self.store.start_closing()]


def _with_own_tools(
    only: Only | None, tools: "Sequence[UserTool]", middleware: "Sequence[Middleware]", toolbox: Toolbox
) -> list[str] | None:
    """Nobody gives an Agent a tool in order to shut it out."""
    if only is None:
        return None
    own = [*tools, *(tool for piece in middleware for tool in getattr(piece, "tools", ()))]
    return [*patterns_in(only), *(name_of(tool) if toolbox.offers(tool) else pattern_for(tool) for tool in own)]


def _fallback(
    model: "str | BaseChatModel | None", sampling: JsonObject, streaming: bool | None, *, required: bool
) -> ModelChoice | None:
    model = model or os.environ.get("TOOLDECK_FALLBACK_MODEL", "").strip()
    if not model:
        return None
    if isinstance(model, str):
        return ModelChoice(model, sampling, streaming, required=required)
    return ModelChoice(model, {}, None)


def _events(run: Callable[[Emit], Awaitable[Result]]) -> AsyncGenerator[Event, None]:
    async def produce(emit: Emit) -> None:
        emit(Event(type="result", result=await run(emit)))

    return loop.relay(produce)


def _wraps_model_calls(middleware: "Middleware") -> bool:
    from langchain.agents.middleware import AgentMiddleware  # whoever gives middleware has imported it already

    hooks = ("wrap_model_call", "awrap_model_call")
    return any(getattr(type(middleware), hook, None) is not getattr(AgentMiddleware, hook) for hook in hooks)
