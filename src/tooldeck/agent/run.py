"""One task, from its first message to its Result."""

import asyncio
import contextlib
import datetime
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, NotRequired, Self, TypedDict

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.config import get_config, get_stream_writer
from langgraph.types import Interrupt

from tooldeck import loop
from tooldeck.agent import failures, history
from tooldeck.agent.builtins import Builtins
from tooldeck.agent.draft import Draft
from tooldeck.agent.meters import Clock, ModelMeter, usage_of
from tooldeck.agent.options import Decision
from tooldeck.agent.programs import journal
from tooldeck.agent.result import Event, PendingCall, Result, Status, Usage
from tooldeck.agent.settings import Settings
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.models.choice import Connected, ModelChoice
from tooldeck.threads.messages import answer_in, calls_with_results, current_turn, is_answer, note
from tooldeck.threads.transcript import StoredTranscript, Transcript
from tooldeck.toolbox.view import View

if TYPE_CHECKING:
    from tooldeck.agent.agent import Agent
    from tooldeck.agent.programs.playing import Playing
    from tooldeck.media.images import Picture

RUN_KEY = "__tooldeck_run"  # in the graph's config; the underscores keep it out of checkpoints and traces
_MOST_TOOL_TOKENS = 10_000
_MOST_RESULT_TOKENS = 8_000
_MOST_SUMMARY_CALLS = 8  # a thread that is far behind catches up over several turns


class Spent(TypedDict):
    """A run's counters, as they are stored for it to go on from."""

    steps: int
    seconds: float
    usage: dict[str, Json]
    has_fallen_back: NotRequired[bool]


@dataclass(frozen=True)
class Budgets:
    """In tokens. They follow the model's context, so a small model gets small ones."""

    context: int
    tools: int
    result: int

    @classmethod
    def within(cls, context: int, tools: int | None) -> Self:
        """`tools` is the user's own choice, if any."""
        return cls(context, tools or min(_MOST_TOOL_TOKENS, context // 3), min(_MOST_RESULT_TOKENS, context // 5))


@dataclass
class Sight:
    """What a run has found out about images."""

    pictures: "dict[str, Picture | str]" = field(default_factory=dict)  # by a tool's base64; or why it cannot be shown
    most_images: dict[str, int] = field(default_factory=dict)  # by model, for those that have refused more
    needs_turns: bool = False  # its host takes an image only from the user, and only after a reply


class Run:
    """One task's frozen settings, and its state. Every piece of middleware is given it."""

    def __init__(self, agent: "Agent", settings: Settings, transcript: Transcript | None = None) -> None:
        self.agent, self.settings = agent, settings
        self.transcript = transcript or Transcript()
        self.thread_id = transcript.thread.id if isinstance(transcript, StoredTranscript) else None
        self.clock, self.meter = Clock(settings.timeout), ModelMeter()
        self.today = datetime.date.today()  # so that midnight does not change the system prompt under it
        self.steps = 0
        self.summary_calls_left = _MOST_SUMMARY_CALLS
        self.warnings: list[str] = []
        self.servers_down: set[str] = set()
        self.draft = Draft()
        self.parent_state: Mapping[str, Json] = {}  # of the graph that it is a node of
        self.is_resuming = False  # if so, it goes on from its messages, with no new task
        self.decisions: dict[str, Decision] = {}  # on the calls that it paused at, by id
        self.approved_early: list[PendingCall] = []  # these wait only for the calls ahead of them
        self.has_replied = False  # until then, its calls are those of a reply that was stored
        self.has_fallen_back = False  # for good, since the chosen model's replies were no use
        self.call_ends: dict[tuple[str | None, str], asyncio.Future[str]] = {}  # by the ids of a reply and its call
        self.sight = Sight()
        self.playing: Playing | None = None  # the program that stands in for the model
        self.is_blocking = False  # its graph was called as sync code
        self._start: int | None = None  # where its own work begins in the transcript
        self._tool_tasks: set[asyncio.Task[object]] = set()
        self._has_ended = False

    @functools.cached_property
    def view(self) -> View:
        """The only way by which it reaches servers."""
        return self.agent.toolbox.view(self.settings.scope, self.settings.caller(self.thread_id))

    @functools.cached_property
    def builtins(self) -> Builtins:
        """The agent's own tools."""
        return Builtins(self.view, self.agent.long_results)

    @property
    def work(self) -> Sequence[BaseMessage]:
        """The replies and results that it has produced."""
        return [] if self._start is None else self.transcript.messages[self._start :]

    @property
    def spent(self) -> Spent:
        """Its counters now."""
        spent: Spent = {"steps": self.steps, "seconds": self.clock.seconds, "usage": asdict(self.meter.usage)}
        return {**spent, "has_fallen_back": True} if self.has_fallen_back else spent

    def observe(self, messages: Sequence[BaseMessage], spent: Spent | None = None) -> None:
        """Take in the graph's messages. If the first that it sees end in an unfinished turn, it takes that turn up."""
        self.transcript.merge(messages)
        if self._start is not None:
            return
        known = self.transcript.messages
        is_finished = bool(known) and is_answer(known[-1]) and not self.is_resuming
        unfinished = [] if is_finished else current_turn(known)
        self._start = len(known) - len(unfinished)
        if unfinished:
            self._count(spent or _spent_on(unfinished))

    def go_on_from(self, earlier: Self) -> None:
        """Take over the work of an attempt that a parent graph is retrying."""
        self.transcript, self._start, self.warnings = earlier.transcript, earlier._start, earlier.warnings
        self.is_resuming = True
        self._count(earlier.spent)

    def forget_answer(self) -> None:
        """So that the model is asked for another, with the work as it stands."""
        earlier, self.transcript = self.transcript, Transcript()
        self.transcript.merge(earlier.messages[:-1])
        self.transcript.summary = earlier.summary
        self.steps -= 1

    async def connect(self, model: ModelChoice) -> Connected:
        """A first download does not count against the time limit."""
        with self.clock.paused():
            return await model.connect()

    async def budgets(self) -> Budgets:
        """Those chosen, else the model's."""
        context = self.settings.context_tokens or (await self.connect(self.settings.model)).context_tokens
        return Budgets.within(context, self.settings.tool_tokens)

    def emit(self, event: Event) -> None:
        """To whoever streams the graph. From inside one of its steps."""
        get_stream_writer()(event)

    def warn(self, text: str) -> None:
        """Each warning is given once."""
        if text not in self.warnings:
            self.warnings.append(text)
            self.emit(Event(type="warning", text=text))

    @contextlib.contextmanager
    def calling_a_tool(self) -> Iterator[None]:
        """No tool call may outlive its run, wherever in the graph a cancellation landed."""
        task = asyncio.current_task()
        if self._has_ended or task is None:
            raise asyncio.CancelledError
        self._tool_tasks.add(task)
        try:
            yield
        finally:
            self._tool_tasks.discard(task)

    def end(self) -> None:
        """From any thread."""
        self._has_ended = True
        self.clock.stop()
        if self.playing:
            self.playing.close()
        for task in list(self._tool_tasks):
            with contextlib.suppress(RuntimeError):  # its loop is closed
                task.get_loop().call_soon_threadsafe(task.cancel)

    def end_thread(self) -> None:
        """For a thread that ends with the run: close the sessions that it had to itself."""
        if self.thread_id:
            self.agent.toolbox.end_thread(self.settings.user, self.thread_id)

    async def result(self, state: Mapping[str, Json]) -> Result:
        """For the state that the graph ended or paused in."""
        self.observe(state["messages"])
        if state.get("__interrupt__"):
            return self._ending("paused", pending=self._pending(state["__interrupt__"]))
        answer = answer_in(state["messages"][-1])
        output = await loop.in_thread(self.settings.output.parse, answer) if self.settings.output else None
        return self._ending("ok", answer=answer, output=output)

    def failure(self, error: Exception) -> Result:
        """With the work so far."""
        stopped = failures.classify(error)
        return self._ending(stopped.status, answer=stopped.answer, error=str(stopped), error_code=stopped.code)

    def so_far(self) -> Result:
        """For a run that was cancelled, which has no status of its own."""
        return self._ending("error")

    def _ending(self, status: Status, **details: Json) -> Result:
        calls = history.finished_calls([*self.work, *history.unknown_results(self.work, self.transcript.sent)])
        unknown = [history.warning_of(call.tool) for call in calls if call.outcome_unknown]
        warnings = list(dict.fromkeys([*self.warnings, *unknown]))
        is_in_program = self.playing is not None and self.playing.program.has_template
        details["ran_by"] = journal.ran_by(self.work) or ("program" if is_in_program else "agent")
        details["servers_down"] = sorted(self.servers_down)
        return Result(status=status, warnings=warnings, tool_calls=calls, usage=self.meter.usage, **details)

    def _pending(self, interrupts: Sequence[Interrupt]) -> list[PendingCall]:
        asked = [interrupt.value for interrupt in interrupts]
        keys = PendingCall.__dataclass_fields__.keys()
        if not all(isinstance(call, dict) and call.keys() >= keys for call in asked):
            raise ConfigError("A middleware interrupted the run. Use agent.graph in a parent that has a checkpointer.")
        order = [call["id"] for call, result in calls_with_results(self.work) if result is None]
        pending = [PendingCall(**{key: call[key] for key in keys}) for call in asked]
        return sorted(pending, key=lambda call: order.index(call.id))

    def _count(self, spent: Spent) -> None:
        self.steps += spent["steps"]
        self.clock.add(spent["seconds"])
        self.meter.add(Usage(**spent["usage"]))
        self.has_fallen_back = spent.get("has_fallen_back", False)


def current_run() -> Run | None:
    """From inside a step of the graph."""
    run: Run | None = get_config()["configurable"].get(RUN_KEY)
    return run


def _spent_on(turn: Sequence[BaseMessage]) -> Spent:
    """For a turn whose counters were not stored."""
    replies = [message for message in turn if isinstance(message, AIMessage) and "program" not in note(message)]
    # A template's program notes the counters when it has asked the model, and it comes before any reply.
    asked: JsonObject = next((note(message)["spent"] for message in reversed(turn) if "spent" in note(message)), {})
    usage = sum(map(usage_of, replies), Usage(**asked.get("usage", {})))
    steps = len(replies) + asked.get("steps", 0)
    return {"steps": steps, "seconds": history.seconds_spent(turn), "usage": asdict(usage)}
