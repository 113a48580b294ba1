"""How a task that a parent graph retries goes on from the calls that finished.

Left alone, LangGraph starts each attempt afresh, whether the retry policy is on our own node, on a node that calls
`agent.run`, or on a subgraph further out. So each of the parent's tasks remembers the runs that were started under it.
A run in a later attempt takes over the earlier run that had the same task. Failing that, it inherits their writes.
"""

import threading
import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from tooldeck.agent import langgraph_internals as internals
from tooldeck.agent.graph.parent import values_of
from tooldeck.agent.ledger import EarlierWrites
from tooldeck.agent.run import Run
from tooldeck.text import digest_of
from tooldeck.threads.messages import is_answer


@dataclass(eq=False)
class Invocation:
    """One run that was started under a parent's task."""

    run: Run
    task: object  # equal for the runs that are given the same task
    position: str  # of its node
    namespace: int | None = None  # of its checkpoints, if it is a subgraph
    is_last: bool = True  # nothing was started after it in its attempt
    is_taken_over: bool = False


@dataclass
class _Memory:
    """What one of the parent's tasks has started, through all its attempts."""

    attempts: list[object] = field(default_factory=list)
    current: dict[Invocation, None] = field(default_factory=dict)  # in the latest attempt, in their order
    abandoned: list[Invocation] = field(default_factory=list)  # in the earlier ones
    writes: dict[tuple[str, str], EarlierWrites] = field(default_factory=dict)  # of those, by position and caller
    tasks: list[tuple[object, object, list[BaseMessage]]] = field(default_factory=list)  # a node, its input and task


# By an object that LangGraph makes for each task and keeps through its attempts, so a memory ends with its task.
_memories: weakref.WeakKeyDictionary[object, _Memory] = weakref.WeakKeyDictionary()
_lock = threading.RLock()  # a sync graph runs its nodes on several threads


class Retry:
    """What is remembered where the calling code runs. Outside any graph, that is nothing."""

    def __init__(self, config: RunnableConfig | None = None) -> None:
        with _lock:
            self._memories = [_memory_of(task) for task in internals.enclosing_tasks(config)]
        self._position = internals.position_in(config) if self._memories else ""

    @property
    def is_in_graph(self) -> bool:
        """Whether the calling code is in a node."""
        return bool(self._memories)

    def is_of_same_node(self, earlier: Invocation) -> bool:
        """Return whether the node that is being retried started that run itself, and not a subgraph of it."""
        return earlier in self._memories[0].abandoned

    def take(self, task: object, like: Run) -> Invocation | None:
        """Return the run that an earlier attempt started for the same task and user, and let no other take it."""
        with _lock:
            same = [earlier for earlier in self._left_here(like) if earlier.task == task]
            same.sort(key=lambda earlier: earlier.run.resources is not like.resources)  # an attempt may make its Agent
            if same:
                same[0].is_taken_over = True
        return same[0] if same else None

    def inherit(self, run: Run, also: Run | None = None) -> None:
        """Give the run the writes of this node's earlier runs that no other has taken over, and those of `also`."""
        with _lock:
            left = [*filter(None, [also]), *(earlier.run for earlier in self._left_here(run))]
            if left:
                writes = EarlierWrites(write for earlier in left for write in earlier.ledger.writes)
                run.ledger.inherit(self._memories[0].writes.setdefault((self._position, _caller_of(run)), writes))

    def remember(self, run: Run, task: object, namespace: int | None = None) -> None:
        """Keep the run for a later attempt. The graphs further out keep it only if it comes to write."""
        if not self._memories:
            return
        invocation, outer = Invocation(run, task, self._position, namespace), self._memories[1:]

        def forget_unless_written() -> None:
            if not run.ledger.writes:
                with _lock:
                    for memory in outer:
                        memory.current.pop(invocation, None)

        with _lock:
            if self._memories[0].current:
                next(reversed(self._memories[0].current)).is_last = False
            for memory in self._memories:
                memory.current[invocation] = None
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

    def _left_here(self, like: Run) -> Sequence[Invocation]:
        abandoned = dict.fromkeys(earlier for memory in self._memories for earlier in memory.abandoned)
        here = (self._position, _caller_of(like))
        return [it for it in abandoned if not it.is_taken_over and (it.position, _caller_of(it.run)) == here]


def join(run: Run, state: object, config: RunnableConfig | None) -> tuple[object, RunnableConfig | None]:
    """Return the state and config to start the agent's graph with. In a retry, the run takes over its earlier self."""
    retry = Retry(config)
    if not retry.is_in_graph:
        return state, config
    messages = values_of(state).get("messages")
    task = [_said_in(message) for message in (messages if isinstance(messages, list) else [messages])]
    earlier, namespace = retry.take(task, run), None
    if earlier is None:
        retry.inherit(run)
    elif retry.is_of_same_node(earlier):
        namespace = earlier.namespace  # after an interrupt, LangGraph resumes the first attempt's
    else:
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
    return state, internals.in_namespace(config, namespace)


def _caller_of(run: Run) -> str:
    """Return what is equal for the runs that may share work: their user, and the arguments that they fix."""
    return digest_of([run.settings.user, [[it.pattern, it.name, it.value] for it in run.settings.arguments]])


def _said_in(message: object) -> object:
    """A subgraph's new attempt gives the same messages new ids."""
    return (message.type, message.content) if isinstance(message, BaseMessage) else message


def _memory_of(task: internals.GraphTask) -> _Memory:
    memory = _memories.setdefault(task.key, _Memory())
    if task.attempt not in memory.attempts:
        memory.attempts.append(task.attempt)
        memory.abandoned += memory.current
        memory.current, memory.writes = {}, {}
    return memory
