"""Takes a run through the graph for a caller who is not a graph, and keeps its thread."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langchain_core.runnables.config import var_child_runnable_config

from tooldeck import loop
from tooldeck.agent import history, pauses, records
from tooldeck.agent.narration import Narrator
from tooldeck.agent.options import Answers, RunOptions
from tooldeck.agent.result import Event, Result, RunError
from tooldeck.agent.run import Run, Spent
from tooldeck.agent.settings import Settings
from tooldeck.agent.task import task_message
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.messages import note
from tooldeck.threads.store import NoSuchThread, ThreadBusy, check_id, new_id
from tooldeck.threads.transcript import StoredTranscript

if TYPE_CHECKING:
    from tooldeck.agent.agent import Agent

Emit = Callable[[Event], None]


async def start(agent: "Agent", task: str, settings: Settings, options: RunOptions, emit: Emit | None) -> Result:
    """A new task. With no thread, nothing is stored unless it pauses."""
    thread_id = options.get("thread_id")
    if thread_id is None:
        return await _without_thread(Run(agent, settings), task, options, emit)

    async def take_turn(transcript: StoredTranscript) -> Result:
        is_resuming = bool(options.get("idempotent") and transcript.messages)
        scope = pauses.scope_of(transcript.thread, settings) if is_resuming else settings.scope
        run = Run(agent, replace(settings, scope=scope), transcript)
        run.is_resuming = is_resuming
        added = [] if run.is_resuming else [*_loose_ends(run, transcript), await task_message(run, task)]
        return await _stored_turn(run, transcript, added, None, options, emit)

    return await _holding(agent, settings, thread_id, take_turn, may_be_a_program=settings.program is not None)


async def resume(
    agent: "Agent",
    thread_id: str,
    answers: Answers,
    reason: str,
    settings: Settings,
    options: RunOptions,
    emit: Emit | None,
) -> Result:
    """Go on with a paused thread. Raises ConfigError, with the thread as it was, if that cannot be done."""

    async def take_turn(transcript: StoredTranscript) -> Result:
        thread = transcript.thread
        if not transcript.messages:
            raise NoSuchThread(thread.id, settings.user)
        if thread.status != "paused":
            nothing = f'Thread "{thread.id}" has no call waiting for approval.'
            raise pauses.NothingPending(" ".join([nothing, *_warnings_about(transcript)]))
        if not thread.pause.get("in_program"):
            await settings.model.connect()
        run = Run(agent, await pauses.settings_of(thread, settings, options), transcript)
        await run.view.insist()
        run.is_resuming, run.decisions = True, await pauses.decide(run.view, transcript, answers, reason)
        return await _stored_turn(run, transcript, [], thread.pause.get("spent"), options, emit)

    return await _holding(agent, settings, thread_id, take_turn, may_be_a_program=agent.expects_programs)


async def _without_thread(run: Run, task: str, options: RunOptions, emit: Emit | None) -> Result:
    run.thread_id = new_id()  # the one that it will have, should it pause
    run.summary_calls_left = 0  # with nowhere to keep a summary, every run would pay for it again
    run.observe([*_copies_of(options.get("history") or ()), await task_message(run, task)])
    with contextlib.ExitStack() as ending:
        ending.callback(run.end_thread)
        result = await _through_graph(run, options, emit)
        if result.pending:
            ending.pop_all()
            return await _keep_in_new_thread(run, run.thread_id, result)
    return result


def _loose_ends(run: Run, transcript: StoredTranscript) -> list[ToolMessage]:
    """The results of the calls that the last turn left open."""
    run.warnings += _warnings_about(transcript)
    return [*history.unknown_results(transcript.messages, transcript.sent), *pauses.passed_over(transcript.thread)]


def _warnings_about(transcript: StoredTranscript) -> list[str]:
    unknown = history.unknown_results(transcript.messages, transcript.sent)
    return [history.warning_of(note(result)["tool"]) for result in unknown]


async def _holding(
    agent: "Agent",
    settings: Settings,
    thread_id: str,
    work: Callable[[StoredTranscript], Awaitable[Result]],
    *,
    may_be_a_program: bool,
) -> Result:
    # A budget needs the model, which a program may never use.
    reads_all = agent.reads_whole_threads or may_be_a_program
    tokens = None if reads_all else (await Run(agent, settings).budgets()).context
    try:
        async with StoredTranscript(agent.store.of(settings.user), check_id(thread_id), tokens) as transcript:
            return await work(transcript)
    except ThreadBusy as error:
        return Result(status="error", error=str(error), error_code="thread_busy", thread_id=thread_id)


async def _stored_turn(
    run: Run,
    transcript: StoredTranscript,
    added: Sequence[BaseMessage],
    spent: Spent | None,
    options: RunOptions,
    emit: Emit | None,
) -> Result:
    run.observe(added, spent)
    # Written before anything runs, so that an approval cannot be used twice, even after a crash.
    transcript.thread.status, transcript.thread.pause = "unfinished", {}
    records.begin(run, transcript)
    try:
        await _store_task(run, transcript)
        result = await _through_graph(run, options, emit)
        try:
            await _keep(run, transcript, result)
        except (StoreUnusable, ThreadBusy) as error:
            result = run.failure(error)
    except asyncio.CancelledError:
        if not transcript.record["recorded"]:  # or it had just ended by itself
            records.keep(run, transcript, run.so_far(), is_cancelled=True)
        with contextlib.suppress(StoreUnusable, ThreadBusy):
            await transcript.save()
        raise
    return replace(result, thread_id=transcript.thread.id)


async def _store_task(run: Run, transcript: StoredTranscript) -> None:
    ticket = run.settings.ticket
    if ticket is None:
        await transcript.save()
        return
    ticket.begin(run, transcript)
    await transcript.save(begins=(ticket.id, ticket.started))
    ticket.stored.set()


async def _keep_in_new_thread(run: Run, thread_id: str, result: Result) -> Result:
    try:
        async with StoredTranscript(run.agent.store.of(run.settings.user), thread_id) as transcript:
            transcript.merge(run.transcript.messages)
            transcript.sent = run.transcript.sent
            records.begin(run, transcript)
            await _keep(run, transcript, result)
    except (ConfigError, OSError, ThreadBusy) as error:  # calls have run, so the caller must get a Result
        return run.failure(error)
    return replace(result, thread_id=transcript.thread.id)


async def _keep(run: Run, transcript: StoredTranscript, result: Result) -> None:
    if result.pending:
        transcript.thread.pause = await loop.in_thread(pauses.describe, run, transcript.thread.id, result.pending)
    transcript.thread.status = result.status
    records.keep(run, transcript, result)
    await transcript.save()


async def _through_graph(run: Run, options: RunOptions, emit: Emit | None) -> Result:
    # Inside another graph's node, take its callbacks but not its checkpointer: this run pauses by itself.
    outer: Mapping[str, Json] = var_child_runnable_config.get() or {}
    config: Any = {key: outer[key] for key in ("callbacks", "tags") if key in outer}
    config |= {"run_name": "tooldeck", **(options.get("config") or {})}
    token = var_child_runnable_config.set(None)
    try:
        start = {"messages": list(run.transcript.messages)}
        if emit is None:
            return await run.result(await run.agent.graph.ainvoke(start, config, run=run))
        return await _narrated(run, start, config, emit)
    except RunError as error:
        return error.result
    except Exception as error:
        return run.failure(error)
    finally:
        var_child_runnable_config.reset(token)


async def _narrated(run: Run, start: JsonObject, config: Any, emit: Emit) -> Result:
    with contextlib.closing(Narrator(run, emit)) as narrator:
        try:
            result = await run.result(await _stream(run, start, config, emit, narrator))
        except RunError as error:
            result = error.result
        narrator.finish(result)
    return result


async def _stream(run: Run, start: JsonObject, config: Any, emit: Emit, narrator: Narrator) -> JsonObject:
    """Emit the graph's Events and what the model says, and return its final state."""
    state: JsonObject = {}
    interrupts: JsonObject = {}
    parts: Any = run.agent.graph.astream(start, config, run=run, stream_mode=["messages", "custom", "values"])
    async with contextlib.aclosing(parts):
        async for mode, part in parts:
            if mode == "values":
                interrupts |= {interrupt.id: interrupt for interrupt in part.get("__interrupt__", ())}
                state |= part
                narrator.settle(part.get("messages", ()))
            elif isinstance(part, Event):
                emit(part)
            elif mode == "messages" and part[1].get("langgraph_node") == "model":
                narrator.hear(part[0])
    return {**state, "__interrupt__": list(interrupts.values())}


def _copies_of(messages: Sequence[Any]) -> list[BaseMessage]:
    """They are about to be given ids, and the originals are the user's."""
    return [message.model_copy() for message in convert_to_messages(messages)]
