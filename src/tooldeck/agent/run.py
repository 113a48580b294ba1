"""One task, from its first message to its Result."""

import asyncio
import contextlib
import copy
import datetime
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self, TypeVar, cast

from langchain_core.messages import BaseMessage
from langgraph.config import get_config, get_stream_writer
from langgraph.types import Interrupt

from tooldeck import loop
from tooldeck.agent import failures, history, verdict
from tooldeck.agent.approvals import Approvals, call_in_interrupt
from tooldeck.agent.budget import Budget, counters_read_off
from tooldeck.agent.builtins import Builtins
from tooldeck.agent.context_shares import ContextShares
from tooldeck.agent.ledger import CallLedger, warning_about
from tooldeck.agent.output import OutputSpec
from tooldeck.agent.resources import Resources
from tooldeck.agent.result import Event, PendingCall, Result, ToolCall
from tooldeck.agent.settings import Settings
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json
from tooldeck.models.choice import Connected, ModelChoice
from tooldeck.threads.messages import answer_in, calls_with_results, current_turn, is_answer, ran_by
from tooldeck.threads.notes import Counters, RanBy
from tooldeck.threads.store import new_id
from tooldeck.threads.transcript import Transcript
from tooldeck.toolbox.inventory import Inventory
from tooldeck.toolbox.view import View

State = TypeVar("State")

RUN_KEY = "__tooldeck_run"  # in the graph's config; the underscores keep it out of checkpoints and traces


class Run:
    """One task's frozen settings and its state. Every piece of middleware is given it, and changes it by its methods.

    `parent_state` is the state of the graph that it is a node of. `thread_id` names its own sessions and long results.
    """

    def __init__(
        self,
        resources: Resources,
        settings: Settings,
        transcript: Transcript | None = None,
        *,
        thread_id: str | None = None,
        parent_state: Mapping[str, Json] | None = None,
    ) -> None:
        self.resources, self.settings, self.thread_id = resources, settings, thread_id
        self.parent_state = parent_state or {}
        self.transcript = transcript or Transcript()
        self.stored_in = thread_id if self.transcript.is_stored else None  # the thread that has its messages
        self.budget = Budget(settings)
        self.ledger = CallLedger(self.transcript, self.save)
        self.approvals = Approvals()
        self.today = datetime.date.today()  # so that midnight does not change the system prompt under it
        self.warnings: list[str] = []
        self.has_replied = False  # until then, its calls are those of a reply that was stored
        self.has_fallen_back = False  # for good, since the chosen model's replies were no use
        self.is_blocking = False  # its graph was called as sync code
        self._is_resuming = False
        self._start: int | None = None  # where its own work begins in the transcript
        self._earlier_turns: Sequence[BaseMessage] = ()
        self._doer: RanBy = "agent"
        self._servers_down: set[str] = set()
        self._states: dict[type, object] = {}
        self._on_end: list[Callable[[], None]] = []
        self._tool_tasks: set[asyncio.Task[object]] = set()
        self._has_ended = False

    @functools.cached_property
    def view(self) -> View:
        """The only way by which it reaches servers."""
        return self.resources.toolbox.view(self.settings.scope, self.settings.caller(self.thread_id))

    @functools.cached_property
    def builtins(self) -> Builtins:
        """The agent's own tools."""
        return Builtins(self.view, self.resources.long_results, self.settings.skills)

    @property
    def work(self) -> Sequence[BaseMessage]:
        """The replies and results that it has produced."""
        return [] if self._start is None else self.transcript.messages[self._start :]

    @property
    def is_to_be_recorded(self) -> bool:
        """Whether a record of it is kept when it ends."""
        filled = self.settings.filled
        return self.settings.record and not (filled and filled.template.is_batch_row)

    @property
    def counters(self) -> Counters:
        """What is stored for another run to go on from."""
        return {**self.budget.counters, "has_fallen_back": self.has_fallen_back}

    def state(self, kind: type[State]) -> State:
        """Return what a piece of middleware keeps for this run. The piece owns the class, made on first use."""
        if kind not in self._states:
            self._states[kind] = kind()
        return cast("State", self._states[kind])

    # How it begins

    def use_parents_thread(self, parents_thread: object) -> None:
        """Name its sessions after a parent graph's thread. If that has none, they end with the run."""
        if self.thread_id is None:
            self.thread_id = new_id() if parents_thread is None else f"parent {parents_thread}"
            if parents_thread is None:
                self.on_end(self.end_thread)

    def mark_blocking(self) -> None:
        """Note that its graph was called as sync code, so that a checkpointer is called that way too."""
        self.is_blocking = True

    def resume(self) -> None:
        """Make it go on from the messages that it has, with no new task."""
        self._is_resuming = True

    def observe(
        self, messages: Sequence[BaseMessage], counters: Counters | None = None, unknown: Iterable[str] = ()
    ) -> None:
        """Take in the graph's messages. If the first that it sees end in an unfinished turn, it takes that turn up.

        `counters` and `unknown` are what was stored of that turn's budget and ledger.
        """
        self.transcript.merge(messages)
        if self._start is not None:
            return
        known = self.transcript.messages
        is_finished = bool(known) and is_answer(known[-1]) and not self._is_resuming
        unfinished = [] if is_finished else current_turn(known)
        self._start = len(known) - len(unfinished)
        self.ledger.take_up(known[: self._start], unfinished, unknown if unfinished else ())
        if unfinished:
            self._count(counters or counters_read_off(unfinished))

    def take_over(self, earlier: Self, *, keeps_counters: bool) -> None:
        """Go on with the work of an attempt that a parent graph is retrying."""
        self.transcript, self._start, self.warnings = earlier.transcript, earlier._start, earlier.warnings
        self.ledger = CallLedger(self.transcript, self.save)
        self.ledger.take_over(earlier.ledger)
        self.resume()
        if keeps_counters:
            self._count(earlier.counters)

    def forget_answer(self) -> None:
        """Drop its answer, so that the model is asked for another, with the work as it stands."""
        self.transcript.drop_last()
        self.budget.give_step_back()

    @contextlib.contextmanager
    def aside(self, output: OutputSpec | None, *, is_step: bool = True) -> Iterator[Self]:
        """Yield a run for one question with no tools. It shares this run's limits and warnings, but no message."""
        with self.budget.branch(is_step=is_step) as budget:
            asker = copy.copy(self)
            asker.settings, asker.budget = replace(self.settings, output=output), budget
            asker.transcript = Transcript()
            yield asker

    # While it runs

    def goes_on_without_reply(self, messages: Sequence[BaseMessage]) -> bool:
        """Return, at a model step, whether the run was resumed at a reply that it has yet to act on."""
        is_resuming, self._is_resuming = self._is_resuming, False
        turn = current_turn(messages) if is_resuming else ()
        return bool(turn) and (is_answer(turn[-1]) or any(result is None for _, result in calls_with_results(turn)))

    async def add_reply(self, messages: Sequence[BaseMessage]) -> None:
        """Take in a model step's messages, and store them before any of their calls run."""
        self.has_replied = True
        self.approvals.begin_reply()
        self.ledger.begin_reply()
        self.transcript.merge(messages)
        await self.save()

    async def save(self) -> None:
        """Write what has changed to its thread, if it has one. Raises StoreUnusable or ThreadBusy."""
        await self.transcript.save(self.counters if self.transcript.is_stored else None)

    async def connect(self, model: ModelChoice) -> Connected:
        """Connect to a model. A first download does not count against the time limit."""
        with self.budget.off_the_clock():
            return await model.connect()

    async def shares(self) -> ContextShares:
        """Return how its context is shared out."""
        with self.budget.off_the_clock():
            return await self.settings.shares()

    async def earlier_turns(self) -> Sequence[BaseMessage]:
        """Return the turns that the model needs and the graph lacks, since the thread was read for a program."""
        if self.transcript.is_glance and self._start is not None:
            added = await self.transcript.read_earlier((await self.shares()).context)
            self._start += added
            self._earlier_turns = self.transcript.messages[:added]
        return self._earlier_turns

    async def inventory(self, own_tools: Sequence[object]) -> Inventory:
        """Return what the servers offer, and warn of what is missing. Raises ConfigError if a required one is down."""
        await self.view.wait_for(self.settings.servers)
        inventory = await self.view.inventory()
        self._servers_down |= inventory.unavailable.keys() - inventory.dormant
        for warning in [*inventory.warnings, *inventory.mistakes_in_scope(own_tools)]:
            self.warn(warning)
        return inventory

    def fall_back(self) -> None:
        """Use the fallback model for the rest of the task."""
        self.has_fallen_back = True

    def credit(self, doer: RanBy) -> None:
        """Say who is doing the task, for a run that ends before any message shows it."""
        self._doer = doer

    def emit(self, event: Event) -> None:
        """Send an Event to whoever streams the graph. Call it from inside one of the graph's steps."""
        get_stream_writer()(event)

    def warn(self, text: str) -> None:
        """Give a warning, once. Call it from inside one of the graph's steps."""
        if text not in self.warnings:
            self.warnings.append(text)
            self.emit(Event(type="warning", text=text))

    def add_warnings(self, texts: Iterable[str]) -> None:
        """Add warnings to the Result alone, before the graph has started."""
        self.warnings += texts

    @contextlib.contextmanager
    def calling_a_tool(self) -> Iterator[None]:
        """Tie the call inside to the run, so that it cannot outlive it, wherever in the graph a cancellation lands."""
        task = asyncio.current_task()
        if self._has_ended or task is None:
            raise asyncio.CancelledError
        self._tool_tasks.add(task)
        try:
            yield
        finally:
            self._tool_tasks.discard(task)

    # How it ends

    def on_end(self, clean_up: Callable[[], None]) -> None:
        """Have a function called, on any thread, when the run ends."""
        self._on_end.append(clean_up)

    def end(self) -> None:
        """Stop the clock, cancel the calls that are out, and clean up. Any thread may call it."""
        self._has_ended = True
        self.budget.stop()
        for task in list(self._tool_tasks):
            with contextlib.suppress(RuntimeError):  # its loop is closed
                task.get_loop().call_soon_threadsafe(task.cancel)
        while self._on_end:
            self._on_end.pop()()

    def mark_stored(self) -> None:
        """Note that it has been given a thread, in which it waits for a decision."""
        self.stored_in = self.thread_id

    def end_thread(self) -> None:
        """Close the sessions that its thread had to itself, for a thread that ends with the run."""
        if self.thread_id:
            self.resources.toolbox.end_thread(self.settings.user, self.thread_id)

    async def result(self, state: Mapping[str, Json]) -> Result:
        """Make the Result from the state that the graph ended or paused in."""
        self.observe(state["messages"])
        if state.get("__interrupt__"):
            return self._with_work(Result(status="paused", pending=self._pending(state["__interrupt__"])))
        result = await self.answered(answer_in(state["messages"][-1]))
        why = verdict.about_failed_writes(self.work, self.resources.reviewed_tools)
        return result if why is None else replace(result, status="error", error=why, error_code="write_failed")

    async def answered(self, answer: str) -> Result:
        """Make the Result of a run that has this answer."""
        output = await loop.in_thread(self.settings.output.parse, answer) if self.settings.output else None
        return self._with_work(Result(status="ok", answer=answer, output=output))

    def failure(self, error: Exception) -> Result:
        """Make the Result of a run that this error has ended."""
        stopped = failures.classify(error)
        ending = Result(status=stopped.status, answer=stopped.answer, error=str(stopped), error_code=stopped.code)
        return self._with_work(ending)

    def so_far(self) -> Result:
        """Make the Result of a run that was cancelled, which has no status of its own."""
        return self._with_work(Result(status="error"))

    def with_codes(self, result: Result) -> list[str]:
        """Return the warnings of one of its Results, which has them as plain text, with their codes."""
        known = {warning: warning for warning in self._warnings_after(result.tool_calls)}
        return [known.get(warning, warning) for warning in result.warnings]

    def _warnings_after(self, calls: Sequence[ToolCall]) -> list[str]:
        unknown = [warning_about(call.tool) for call in calls if call.outcome_unknown]
        return list(dict.fromkeys([*self.warnings, *unknown]))

    def _with_work(self, ending: Result) -> Result:
        calls = history.finished_calls(self.work, self.transcript.sent)
        shown = ran_by(self.work)
        return replace(
            ending,
            warnings=[str(warning) for warning in self._warnings_after(calls)],
            tool_calls=calls,
            usage=self.budget.usage,
            ran_by=self._doer if shown == "agent" else shown,
            servers_down=sorted(self._servers_down),
        )

    def _pending(self, interrupts: Sequence[Interrupt]) -> list[PendingCall]:
        pending = list(filter(None, (call_in_interrupt(interrupt.value) for interrupt in interrupts)))
        if len(pending) < len(interrupts):
            raise ConfigError("A middleware interrupted the run. Use agent.graph in a parent that has a checkpointer.")
        order = [call["id"] for call, result in calls_with_results(self.work) if result is None]
        return sorted(pending, key=lambda call: order.index(call.id))

    def _count(self, counters: Counters) -> None:
        self.budget.add(counters)
        self.has_fallen_back = counters.get("has_fallen_back", False)


def current_run() -> Run | None:
    """Return the run of the graph's step that calls this."""
    run: Run | None = get_config()["configurable"].get(RUN_KEY)
    return run
