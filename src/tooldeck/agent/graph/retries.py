"""How a task that a parent graph retries goes on from the calls that finished.

Left alone, LangGraph starts each attempt afresh, whether the retry policy is on our own node, on a node that calls
`agent.run`, or on a subgraph further out. So each of the parent's tasks remembers the runs that were started under it.
A run in a later attempt takes over the earlier run that had the same task. Failing that, it inherits their writes.
"""

import threading
import uuid
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from tooldeck.agent import langgraph_internals as internals
from tooldeck.agent.graph.last_attempt import InSubgraph, is_of_another_round
from tooldeck.agent.graph.parent import values_of
from tooldeck.agent.ledger import EarlierWrites
from tooldeck.agent.middleware.retried_subgraphs import Progress
from tooldeck.agent.run import Run
from tooldeck.text import digest_of
from tooldeck.threads.messages import is_answer


class Position(NamedTuple):
    """Where a run was started, and for whom. It is the same in every attempt."""

    nodes: tuple[str, ...]
    user: str | None
    fixed: str  # a digest of the arguments that it fixes, which may name a tenant
    branch: str  # of a node that was fanned out


@dataclass(eq=False)
class Invocation:
    """One run that was started under a parent's task."""

    run: Run
    task: object  # equal for the runs that are given the same task
    position: Position
    namespace: int | None = None  # of its checkpoints, if it is a subgraph
    is_last: bool = True  # nothing was started after it in its attempt
    is_taken_over: bool = False


@dataclass
class _Memory:
    """What one of the parent's tasks has started, through all its attempts."""

    attempts: list[object] = field(default_factory=list)
    current: dict[Invocation, None] = field(default_factory=dict)  # in the latest attempt, in their order
    abandoned: dict[Invocation, int] = field(default_factory=dict)  # in the earlier ones, with that attempt's number
    writes: dict[Position, EarlierWrites] = field(default_factory=dict)  # of those
    last_tasks: dict[Position, object] = field(default_factory=dict)  # even of the runs that wrote nothing
    tasks: list[tuple[object, object, list[BaseMessage]]] = field(default_factory=list)  # a node, its input and task


# By an object that LangGraph makes for each task and keeps through its attempts, so a memory ends with its task.
_memories: weakref.WeakKeyDictionary[object, _Memory] = weakref.WeakKeyDictionary()
_lock = threading.RLock()  # a sync graph runs its nodes on several threads


class Retry:
    """What is remembered where the calling code runs. Outside any graph, that is nothing."""

    def __init__(self, config: RunnableConfig | None = None) -> None:
        with _lock:
            self._memories = [_memory_of(task) for task in internals.enclosing_tasks(config)]
        self._nodes, self._branch = tuple(internals.nodes_in(config)), internals.branch_in(config)
        self._steps = internals.steps_in(config)
        self._taken: Invocation | None = None

    @property
    def is_in_graph(self) -> bool:
        """Whether the calling code is in a node."""
        return bool(self._memories)

    @property
    def is_in_subgraph(self) -> bool:
        """Whether that node's graph is inside another."""
        return len(self._memories) > 1

    def is_of_same_node(self, earlier: Invocation) -> bool:
        """Return whether the node that is being retried started that run itself, and not a subgraph of it."""
        return earlier in self._memories[0].abandoned

    def take(self, task: object, like: Run) -> Invocation | None:
        """Return the run that an earlier attempt started for the same task and user, and let no other take it."""
        with _lock:
            here = self.position_of(like)
            # The next attempt may fan the same tasks out in another order.
            may_have_moved = all(memory.last_tasks.get(here) != task for memory in self._memories)
            left = [earlier for earlier in self._left() if earlier.task == task]
            left = [earlier for earlier in left if not is_of_another_round(earlier.run, self._steps)]
            same = [earlier for earlier in left if earlier.position == here]
            if may_have_moved and not same:
                same = [earlier for earlier in left if earlier.position._replace(branch=here.branch) == here]
            same.sort(key=lambda earlier: earlier.run.resources is not like.resources)  # an attempt may make its Agent
            if same:
                self._taken = same[0]
                self._taken.is_taken_over = True
        return self._taken

    def inherit(self, run: Run, also: Run | None = None) -> None:
        """Give a run that starts afresh the writes of `also`, and those that its task's earlier run had inherited.

        If its task is new, it gets those of this node's earlier runs that no other has taken over.
        """
        with _lock:
            if also:
                run.ledger.inherit(_writes_of([also]))
            if self._taken:
                self._taken.run.ledger.start_again()
                return
            here = self.position_of(run)
            left = [earlier.run for earlier in self._left() if earlier.position == here]
            if left:
                run.ledger.inherit(self._memories[0].writes.setdefault(here, _writes_of(left)))

    def remember(self, run: Run, task: object, namespace: int | None = None) -> None:
        """Keep the run for a later attempt. The graphs further out keep it only if it comes to write."""
        if not self._memories:
            return
        invocation, outer = Invocation(run, task, self.position_of(run), namespace), self._memories[1:]

        def forget_unless_written() -> None:
            if not run.ledger.writes:
                with _lock:
                    for memory in outer:
                        memory.current.pop(invocation, None)

        with _lock:
            if self._taken:
                run.ledger.follow(self._taken.run.ledger)
                run.ledger.inherit(_writes_of(self._runs_since(self._taken)))
            if self._memories[0].current:
                next(reversed(self._memories[0].current)).is_last = False
            for memory in self._memories:
                memory.current[invocation] = None
                memory.last_tasks[invocation.position] = task
        if outer:
            run.on_end(forget_unless_written)

    def first_task(self, node: object, state: object, task: list[BaseMessage]) -> list[BaseMessage]:
        """Return the task that this node made of this state at its first attempt, since a user's function may vary."""
        if not self._memories:
            return task
        memory = self._memories[0]
        if len(memory.attempts) == 1:
            memory.tasks.append((node, state, task))
            return task
        earlier = [made for made_by, made_of, made in memory.tasks if made_by is node and made_of is state]
        return earlier[0] if len(earlier) == 1 else task

    def position_of(self, run: Run) -> Position:
        """Return where the run is being started."""
        fixed = digest_of([[it.pattern, it.name, it.value] for it in run.settings.arguments])
        return Position(self._nodes, run.settings.user, fixed, self._branch)

    def _runs_since(self, taken: Invocation) -> list[Run]:
        """Return the runs that stood in its place in later attempts. Those of its own attempt had other work."""
        numbers = [memory.abandoned for memory in self._memories if taken in memory.abandoned]
        later = (it for it in self._left() if any(number.get(it, 0) > number[taken] for number in numbers))
        return [it.run for it in later if it.position == taken.position]

    def _left(self) -> list[Invocation]:
        abandoned = dict.fromkeys(earlier for memory in self._memories for earlier in memory.abandoned)
        return [earlier for earlier in abandoned if not earlier.is_taken_over]


def join(run: Run, state: object, config: RunnableConfig | None) -> tuple[object, RunnableConfig | None]:
    """Return the state and config to start the agent's graph with. In a retry, the run takes over its earlier self."""
    retry = Retry(config)
    if not retry.is_in_graph:
        return state, config
    messages = values_of(state).get("messages")
    task = [_said_in(message) for message in (messages if isinstance(messages, list) else [messages])]
    earlier, namespace = retry.take(task, run), None
    if earlier is None or not earlier.run.work:
        retry.inherit(run)
    if earlier and retry.is_of_same_node(earlier):
        namespace = earlier.namespace  # after an interrupt, LangGraph resumes the first attempt's
    elif earlier:
        namespace = uuid.uuid4().int >> 96  # a subgraph's new attempt must not find an older one's checkpoints
    if earlier and earlier.run.work:
        run.take_over(earlier.run, keeps_counters=True)
        if earlier.is_last and retry.is_of_same_node(earlier) and is_answer(run.work[-1]):
            # The node failed after its last answer, which it may have rejected. A checkpoint would repeat that.
            run.forget_answer()
            namespace = None
        state = {**values_of(state), "messages": list(run.transcript.messages)}
    if namespace is None:
        namespace = internals.next_namespace(config)
    retry.remember(run, task, namespace)
    config = internals.in_namespace(config, namespace)
    if retry.is_in_subgraph and internals.checkpointer_in(config):
        started = run.state(InSubgraph)
        started.task, started.position, started.namespace = task, retry.position_of(run), namespace
        started.taken_over = earlier.run.state(Progress) if earlier else None
    return state, config


def _writes_of(runs: Iterable[Run]) -> EarlierWrites:
    return EarlierWrites(write for run in runs for write in run.ledger.writes)


def _said_in(message: object) -> object:
    """A subgraph's new attempt gives the same messages new ids."""
    return (message.type, message.content) if isinstance(message, BaseMessage) else message


def _memory_of(task: internals.GraphTask) -> _Memory:
    memory = _memories.setdefault(task.key, _Memory())
    if task.attempt not in memory.attempts:
        memory.attempts.append(task.attempt)
        memory.abandoned |= dict.fromkeys(memory.current, len(memory.attempts))
        memory.current, memory.writes = {}, {}
    return memory
