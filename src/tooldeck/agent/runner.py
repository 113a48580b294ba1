"""Takes a task through the graph for a caller who is not a graph, and keeps its thread."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables.config import var_child_runnable_config

from tooldeck import loop
from tooldeck.agent import checks, fixed_arguments, paging, run_record, turn_record
from tooldeck.agent.graph.graph import AgentGraph
from tooldeck.agent.graph.retries import Retry
from tooldeck.agent.handle import RunHandle
from tooldeck.agent.options import Answers, Emit, RunOptions
from tooldeck.agent.partial_reply import PartialReply
from tooldeck.agent.pause import NothingPending, Pause, pause_of
from tooldeck.agent.programs import compaction
from tooldeck.agent.result import Event, Result, RunError
from tooldeck.agent.run import Run
from tooldeck.agent.run_record import GivenTask
from tooldeck.agent.settings import Settings
from tooldeck.agent.streaming import TokenStream
from tooldeck.agent.task import is_same_task, task_message
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.messages import is_answer, note, start_of_turn, with_note
from tooldeck.threads.notes import Counters, Note
from tooldeck.threads.store import NoSuchThread, ThreadBusy, check_id, new_id
from tooldeck.threads.transcript import StoredTranscript


@dataclass(frozen=True)
class Runner:
    """Does one call of `run` or `resume`. Each Event goes to `emit`. A run that outlives its request has a `handle`."""

    graph: AgentGraph
    settings: Settings
    options: RunOptions
    emit: Emit | None = None
    handle: RunHandle | None = None

    async def start(self, task: str) -> Result:
        """Do a new task. With no thread, nothing is stored unless it pauses or is to be recorded."""
        thread_id, retry = self.options.get("thread_id"), Retry()
        run = Run(self.graph.resources, replace(self.settings, can_keep_summary=False), thread_id=new_id())
        history = [message.model_copy() for message in convert_to_messages(self.options.get("history") or ())]
        identity = (task, thread_id, self.settings.files, [(message.type, message.content) for message in history])
        earlier = retry.take(identity, run)
        before = earlier.run if earlier else None
        if before and before.stored_in and (before.ledger.writes or not before.transcript.is_stored):
            return await self._in_thread(before.stored_in, task, retry, identity, before)
        if thread_id is not None:
            return await self._in_thread(thread_id, task, retry, identity, None)
        if earlier and earlier.run.ledger.writes:  # with none, a retry may as well start afresh
            run.take_over(earlier.run, keeps_counters=False)
            if earlier.is_last and retry.is_of_same_node(earlier) and is_answer(run.work[-1]):
                run.forget_answer()  # which the node may have rejected
        else:
            retry.inherit(run)
            run.observe([*history, await task_message(run, task)])
        retry.remember(run, identity)
        return await self._without_thread(run, self._asked(task))

    async def resume(self, thread_id: str, answers: Answers, reason: str, *, first_pause_only: bool) -> Result:
        """Go on with a paused thread. Raises ConfigError, with the thread as it was, if that cannot be done."""
        retry = Retry()

        async def take_turn(transcript: StoredTranscript) -> Result:
            stored = transcript.thread.pause
            if not transcript.messages:
                raise NoSuchThread(thread_id, self.settings.user)
            if stored is None:
                nothing = f'Thread "{thread_id}" has no call waiting for approval.'
                raise NothingPending(" ".join([nothing, *turn_record.warnings_left_by(transcript)]))
            pause = Pause(stored, transcript)
            if first_pause_only:
                pause.require_first()
            if not stored.in_program:
                await self.settings.model.connect()
            remembered = self.graph.resources.paused_checks.get((self.settings.user, thread_id), ())
            settings = await pause.settings(self.settings, self.options, remembered)
            run = Run(self.graph.resources, settings, transcript, thread_id=thread_id)
            await run.view.require_servers()
            run.approvals.give(await pause.decide(run.view, answers, reason))
            run.approvals.tools = dict(stored.tools)
            run.resume()
            retry.remember(run, task=object())  # it is never taken over, but its writes are inherited
            return await self._stored_turn(run, transcript, [], transcript.thread.counters, GivenTask(is_resume=True))

        return await self._holding(thread_id, take_turn, may_be_a_program=self.graph.resources.expects_programs)

    async def _in_thread(self, thread_id: str, task: str, retry: Retry, identity: object, before: Run | None) -> Result:
        """Add the task to a thread, or finish it if the thread has it. `before` is the attempt that put it there."""

        async def take_turn(transcript: StoredTranscript) -> Result:
            settings, thread, asked = self.settings, transcript.thread, self._asked(task)
            is_begun = self._has_begun(transcript, task, before)
            if is_begun:  # with other fixed arguments, it would be another tenant's task
                kept = (thread.pause or note(transcript.messages[start_of_turn(transcript.messages)])).arguments
                settings = replace(settings, arguments=fixed_arguments.resumed(kept, settings.arguments))
            if is_begun and thread.pause:  # however it is taken up, it stays within the scope that it paused with
                settings = replace(settings, scope=settings.scope.within(thread.pause.scope))
                settings = replace(settings, meta=thread.pause.meta | settings.meta)
            run = Run(self.graph.resources, settings, transcript, thread_id=thread_id)
            retry.remember(run, identity)
            if is_begun:
                run.resume()
                counters = turn_record.counters_of(transcript, are_limits_new=before is not None)
                return await self._stored_turn(run, transcript, turn_record.sending_back(transcript), counters, asked)
            retry.inherit(run, before)
            run.add_warnings(turn_record.warnings_left_by(transcript, unless_told=True))
            added = paging.with_whole_texts(run, await task_message(run, task))
            if settings.arguments:
                added = with_note(added, Note(arguments=fixed_arguments.to_stored(settings.arguments)))
            return await self._stored_turn(run, transcript, [*turn_record.loose_ends(transcript), added], None, asked)

        return await self._holding(thread_id, take_turn, may_be_a_program=self.settings.program is not None)

    def _asked(self, task: str) -> GivenTask:
        return GivenTask(task, self.options.get("template"), self.options.get("variables") or {})

    def _has_begun(self, transcript: StoredTranscript, task: str, before: Run | None) -> bool:
        if not transcript.messages:
            return False
        last = transcript.messages[start_of_turn(transcript.messages)]
        if not self.options.get("idempotent"):
            known = before.transcript.messages if before else []
            return bool(known) and known[start_of_turn(known)].id == last.id
        if not is_same_task(last, task, self.settings.files):
            raise ConfigError(
                f'Thread "{transcript.thread.id}" has another task, so idempotent=True would give that one\'s answer. '
                "Give the same task again, or use another thread_id."
            )
        return True

    async def _holding(
        self, thread_id: str, work: Callable[[StoredTranscript], Awaitable[Result]], *, may_be_a_program: bool
    ) -> Result:
        """Do the work while holding the thread, of which only as much is read as fits the context."""
        if self.graph.has_hooks_before_model:
            tokens = None
        elif may_be_a_program:  # there may be no model, so its turns are read only if it comes to be asked
            tokens = 0
        else:
            tokens = (await self.settings.shares()).context
        store = self.graph.resources.store.of(self.settings.user)
        try:
            async with StoredTranscript(store, check_id(thread_id), tokens) as transcript:
                return await work(transcript)
        except ThreadBusy as error:
            return Result(status="error", error=str(error), error_code="thread_busy", thread_id=thread_id)

    async def _stored_turn(
        self,
        run: Run,
        transcript: StoredTranscript,
        added: Sequence[BaseMessage],
        counters: Counters | None,
        asked: GivenTask,
    ) -> Result:
        run.observe(added, counters)
        # Stored before anything runs, so that an approval cannot be used twice, even after a crash.
        turn_record.begin(run, transcript, asked.variables)
        try:
            await (self.handle.store_task(run, transcript) if self.handle else run.save())
            result = await self._through_graph(run)
            try:
                await _store_ending(run, transcript, result)
            except (StoreUnusable, ThreadBusy) as error:
                result = run.failure(error)
                if self.handle and isinstance(error, StoreUnusable):  # whose caller may never see this Result
                    turn_record.end(run, transcript, result)
                    self.handle.store_ending_later()
        except asyncio.CancelledError:
            is_unfinished = not transcript.record.recorded  # or it had just ended by itself
            if is_unfinished:
                turn_record.end_cancelled(run, transcript, self.handle.stop_cause if self.handle else None)
            with contextlib.suppress(StoreUnusable, ThreadBusy):
                await run.save()
            await run_record.keep(run, run.so_far() if is_unfinished else result, asked, is_unfinished=is_unfinished)
            raise
        # While the thread is held, so that deleting it leaves no record behind.
        return await run_record.keep(run, replace(result, thread_id=transcript.thread.id), asked)

    async def _without_thread(self, run: Run, asked: GivenTask) -> Result:
        with contextlib.ExitStack() as ending:
            ending.callback(run.end_thread)
            try:
                result = await self._through_graph(run)
            except asyncio.CancelledError:
                await run_record.keep(run, run.so_far(), asked, is_unfinished=True)
                raise
            if result.pending:
                ending.pop_all()
                result = await _store_in_new_thread(run, result, asked)
        return await run_record.keep(run, result, asked)

    async def _through_graph(self, run: Run) -> Result:
        # Inside another graph's node, take its callbacks but not its checkpointer: this run pauses by itself.
        outer: Mapping[str, Json] = var_child_runnable_config.get() or {}
        config: Any = {key: outer[key] for key in ("callbacks", "tags") if key in outer}
        config |= {"run_name": "tooldeck", **(self.options.get("config") or {})}
        token = var_child_runnable_config.set(None)
        try:
            start = {"messages": compaction.first_state(run.transcript.messages)}
            if self.emit is None:
                return await checks.result_of(run, await self.graph.ainvoke(start, config, run=run))
            return await self._streamed(run, start, config, self.emit)
        except RunError as error:
            return error.result
        except Exception as error:
            return run.failure(error)
        finally:
            var_child_runnable_config.reset(token)

    async def _streamed(self, run: Run, start: JsonObject, config: Any, emit: Emit) -> Result:
        parts: Any = self.graph.astream(start, config, run=run, stream_mode=["messages", "custom", "values"])
        with contextlib.closing(TokenStream(run, run.state(PartialReply), emit)) as tokens:
            try:
                result = await checks.result_of(run, await _final_state(parts, emit, tokens))
            except RunError as error:
                result = error.result
            tokens.finish(result)
        return result


async def _final_state(parts: Any, emit: Emit, tokens: TokenStream) -> JsonObject:
    """Emit the graph's Events and what the model says, and return the state that it ends in."""
    state: JsonObject = {}
    interrupts: JsonObject = {}
    async with contextlib.aclosing(parts):
        async for mode, part in parts:
            if mode == "values":
                interrupts |= {interrupt.id: interrupt for interrupt in part.get("__interrupt__", ())}
                state |= part
                tokens.settle(part.get("messages", ()))
            elif isinstance(part, Event):
                emit(part)
            elif mode == "messages" and part[1].get("langgraph_node") == "model":
                tokens.hear(part[0])
    return {**state, "__interrupt__": list(interrupts.values())}


async def _store_in_new_thread(run: Run, result: Result, asked: GivenTask) -> Result:
    """Give a run that has paused a thread to wait in."""
    assert run.thread_id
    try:
        async with StoredTranscript(run.resources.store.of(run.settings.user), run.thread_id) as transcript:
            transcript.merge([paging.with_whole_texts(run, message) for message in run.transcript.messages])
            transcript.sent = run.transcript.sent
            turn_record.begin(run, transcript, asked.variables)
            await _store_ending(run, transcript, result)
    except (ConfigError, OSError, ThreadBusy) as error:  # calls have run, so the caller must get a Result
        return run.failure(error)
    run.mark_stored()
    return replace(result, thread_id=run.thread_id)


async def _store_ending(run: Run, transcript: StoredTranscript, result: Result) -> None:
    pause = await loop.in_thread(pause_of, run, transcript.thread.id, result) if result.pending else None
    if pause and pause.check_count:
        run.resources.keep_checks(transcript.thread.id, run.settings)
    else:
        run.resources.paused_checks.pop((run.settings.user, transcript.thread.id), None)
    turn_record.end(run, transcript, result, pause)
    await transcript.save(run.counters)
