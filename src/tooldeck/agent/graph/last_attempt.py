"""Lets a resumed graph go on from the last attempt of a subgraph that was retried.

LangGraph numbers a subgraph's attempts, and always resumes the first, whichever one paused. A run there would ask the
model again, and then the person. So each run notes where its checkpoints are, and after a resume the same run of
another attempt uses the latest. It waits at the very interrupt that was answered, or gives the answer that it gave.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from tooldeck.agent import langgraph_internals as internals
from tooldeck.agent.checkpoints import Checkpoints
from tooldeck.agent.middleware.retried_subgraphs import Execution, Progress, execution_of, fork_of
from tooldeck.agent.run import RUN_KEY, Run
from tooldeck.errors import ConfigError
from tooldeck.text import digest_of
from tooldeck.threads.notes import SubgraphRun, SubgraphStart


@dataclass
class InSubgraph:
    """How a run was started inside a subgraph that has checkpoints. It is empty for any other run."""

    task: object = None
    position: object = None  # the same in every attempt
    namespace: int = 0
    steps: Sequence[int] = ()  # of the graphs around it, which tell a loop's rounds apart
    execution: Execution | None = None
    taken_over: Progress | None = None  # of a run of this same execution, which is later than any that was stored


def applies_to(config: RunnableConfig) -> bool:
    """Return whether the config's run was started inside a subgraph that has checkpoints."""
    return config["configurable"][RUN_KEY].state(InSubgraph).position is not None


def is_of_another_round(earlier: Run, steps: Sequence[int]) -> bool:
    """Return whether a loop's round at these steps had its own run of the task, and the earlier run is not that."""
    started = earlier.state(InSubgraph)
    if started.execution is None or started.steps == steps:
        return False
    place = _place_of(started.position, steps)
    task = _task_at(place, started.task)
    return any(record["start"]["task"] == task for record in started.execution.starts[place])


async def resuming(config: RunnableConfig, *, is_blocking: bool) -> RunnableConfig:
    """Return the config with which its run's graph finds the checkpoints of its last attempt.

    Raises ConfigError if LangGraph would resume a subgraph around it with another call's state.
    """
    run: Run = config["configurable"][RUN_KEY]
    started, progress = run.state(InSubgraph), run.state(Progress)
    token = var_child_runnable_config.set(config)
    try:
        checkpoints = Checkpoints(is_blocking=is_blocking)
        execution = await execution_of(checkpoints)
    finally:
        var_child_runnable_config.reset(token)
    attempts = execution.attempts(config)
    path = [*internals.path_in(config)[:-1], str(started.namespace)]
    started.steps, started.execution = internals.steps_in(config), execution
    place = _place_of(started.position, started.steps)
    task = _task_at(place, started.task)
    execution.note_attempts(path, attempts)
    _check_numbering(path, execution)
    progress.origin = started.taken_over.origin if started.taken_over else path
    if started.taken_over:
        execution.heirs[tuple(progress.origin)] = path
    starts = execution.starts[place]
    # Never from a run with another task, whose answer would pass for this one's.
    same = [record for record in starts if record["start"]["task"] == task]
    last = None if started.taken_over else _of_last_attempt(path, same, execution)
    last = last or _latest([record for record in starts if record["path"] == path])
    task, kept_at = (last["start"]["task"], last["start"]["kept_at"]) if last else (task, path)
    start = SubgraphStart(place=place, task=task, number=execution.last_number + 1, kept_at=kept_at)
    record = SubgraphRun(task=task, path=path, execution=execution.id, attempts=attempts, start=start)
    execution.note(record)
    progress.began = record
    if kept_at == path:
        progress.start = start
        return config
    await checkpoints.keep_subgraph_run(record)
    progress.attempts = next((it["attempts"] for it in starts if it["path"] == kept_at), None)
    return internals.resuming_at(config, kept_at)


def _place_of(position: object, steps: Sequence[int]) -> str:
    return digest_of([position, steps])[:24]


def _task_at(place: str, task: object) -> str:
    return digest_of([place, task])[:24]


def _check_numbering(path: Sequence[str], execution: Execution) -> None:
    """Refuse to go on where a node's second call of a subgraph would silently get the input or answer of its first."""
    for end in range(1, len(path) - 1, 2):
        if execution.is_misnumbered(path[:end]):
            raise ConfigError(
                f'The node "{path[end - 1].partition(":")[0]}" calls several subgraphs, and paused after it was '
                "retried. LangGraph would resume one call with another's state, so the task was stopped. Check what "
                "it has done so far, give each call a node of its own, and start it again."
            )


def _of_last_attempt(path: Sequence[str], starts: Sequence[SubgraphRun], execution: Execution) -> SubgraphRun | None:
    """Return the last of the starts, if it is of another attempt of a subgraph, and from before the graph resumed."""
    last = _latest(starts)
    if last is None or (last["execution"] == execution.id and last["start"]["kept_at"] == last["path"]):
        return None
    if fork_of(path, last["path"]) == len(path) - 1 or not execution.are_of_other_attempts(path, last["path"]):
        return None
    return None if any(_is_beside(last, other, execution) for other in starts) else last


def _is_beside(one: SubgraphRun, other: SubgraphRun, execution: Execution) -> bool:
    """Return whether two starts are separate runs of one attempt, which nothing would then tell apart."""
    return one["path"] != other["path"] and not execution.were_in_other_attempts(one, other)


def _latest(starts: Sequence[SubgraphRun]) -> SubgraphRun | None:
    return max(starts, key=lambda record: record["start"]["number"], default=None)
