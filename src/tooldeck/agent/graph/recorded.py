"""Records the run of a node, or of a graph that someone else invokes. A Runner records its own."""

import contextlib
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from tooldeck import loop
from tooldeck.agent import langgraph_internals as internals
from tooldeck.agent import run_record
from tooldeck.agent.result import Result, RunError
from tooldeck.agent.run import RUN_KEY, Run
from tooldeck.agent.run_record import GivenTask
from tooldeck.errors import describe
from tooldeck.jsontypes import Json
from tooldeck.threads.messages import is_answer, is_task, open_calls


@dataclass
class NodeTask:
    """What a node was asked. It records its run's Result itself, and any other ending is recorded here."""

    asked: GivenTask | None = None


class RecordKeeper(BaseCallbackHandler):
    """One invocation of the graph. It hears the final state, which a middleware's `after_*` hook may have redacted."""

    run_inline = True

    def __init__(self, run: Run, config: RunnableConfig, *, is_kept: bool) -> None:
        node = run.state(NodeTask)
        self._run, self._is_node = run, node.asked is not None
        self._asked = node.asked = replace(node.asked or GivenTask(), place=_place_of(config, is_kept=is_kept))
        self._final: list[BaseMessage] = []
        # Only the callbacks are merged, since a merge also puts back the enclosing node's limit and namespace.
        self._config = config.copy()
        if not self._is_node:
            self._config["callbacks"] = merge_configs(config, {"callbacks": [self]})["callbacks"]

    def __enter__(self) -> RunnableConfig:
        return self._config

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A generator that was dropped is closed by the collector, on any thread and at any time.
        if not sys.is_finalizing():
            ending = loop.submit(self._end(error))
            if not loop.is_ours():
                loop.wait(ending)

    async def __aenter__(self) -> RunnableConfig:
        return self._config

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._end(error)

    def on_chain_end(self, outputs: Json, **others: object) -> None:
        """Note a step's output. The last to come is the graph's."""
        self._final = outputs.get("messages", []) if isinstance(outputs, Mapping) else []

    async def _end(self, error: BaseException | None) -> None:
        """Record how the graph ended, and tell a RunError which record that is."""
        run, messages = self._run, self._run.transcript.messages
        if not messages or (error is None and self._is_node):
            return
        if isinstance(error, RunError):
            error.result = await run_record.keep(run, error.result, self._asked)
        elif error is None or (isinstance(error, GeneratorExit) and is_answer(messages[-1])):
            await run_record.keep(run, await self._result(is_whole=error is None), self._asked)
        elif isinstance(error, GraphInterrupt):
            await run_record.keep(run, replace(run.so_far(), status="paused"), self._asked)
        elif isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            await run_record.keep(run, replace(run.so_far(), error=describe(error), error_code="internal"), self._asked)
        else:
            await run_record.keep(run, run.so_far(), self._asked, is_unfinished=True)

    async def _result(self, *, is_whole: bool) -> Result:
        """A graph that has no parent returns when it is interrupted, as it does when it is done."""
        run = self._run
        if is_whole and isinstance(self._final, list) and all(isinstance(it, BaseMessage) for it in self._final):
            run.observe(self._final)
        messages = run.transcript.messages
        if open_calls(messages) or is_task(messages[-1]):
            return replace(run.so_far(), status="paused")
        return await run.result({"messages": messages})


def recording_of(
    given: Run | None, config: RunnableConfig, checkpointer: object
) -> RecordKeeper | contextlib.nullcontext[RunnableConfig]:
    """Return a context, sync or async, that records the invocation inside it and gives that its config.

    `given` is the Run that the graph's caller made, if any.
    """
    run: Run = config["configurable"][RUN_KEY]
    if run.is_to_be_recorded and (given is None or run.state(NodeTask).asked):
        return RecordKeeper(run, config, is_kept=bool(checkpointer))
    return contextlib.nullcontext(config)


def _place_of(config: RunnableConfig, *, is_kept: bool) -> str:
    """Return what is the same when this invocation is resumed or retried, and differs for any other."""
    known = ensure_config(config)["configurable"]
    if internals.enclosing_tasks(config):
        return f"{known.get('thread_id')} {known.get('checkpoint_ns')} {internals.next_namespace(config)}"
    return f"thread {known.get('thread_id')}" if is_kept else uuid.uuid4().hex
