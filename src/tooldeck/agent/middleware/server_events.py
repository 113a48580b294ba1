"""While a call is out, passes its server's progress, logs, questions and model requests to the run that made it.

What the model should know about a result is noted beside it and added to each request, so the result stays as it came.
"""

import asyncio
import contextvars
from dataclasses import dataclass, field
from typing import Literal

from langchain_core.messages import AnyMessage, ToolMessage

from tooldeck import loop
from tooldeck.agent.result import Event
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.codes import coded
from tooldeck.threads.messages import answer_in, note, with_note, with_text_added
from tooldeck.threads.notes import Note
from tooldeck.threads.transcript import StoredTranscript
from tooldeck.toolbox.allowance import Allowance
from tooldeck.toolbox.listener import Answer, Listener, Question, current_listener


@dataclass
class _Heard:
    session: str | None = None
    remarks: list[str] = field(default_factory=list)
    declined: str = ""  # why a question that may have been this call's was not asked


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Add to each result the remarks that were noted on it."""
    return await ask(request.override(messages=[_with_remarks(message) for message in request.messages]))


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Announce the call, and listen to its server until it ends."""
    call.begin()
    heard = _Heard()
    token = current_listener.set(_listener_for(call, heard))
    try:
        result = await send(call)
    finally:
        current_listener.reset(token)
    if not isinstance(result, ToolMessage):
        return result
    if heard.declined and result.status == "error":  # one that succeeded had no need of an answer
        result = with_note(result, Note(question_declined=True))
        heard.remarks.append(f"{heard.declined} Try again.")
    if heard.session and _may_have_state(call):
        result = with_note(result, Note(session=heard.session))
        if _last_session(call) not in (None, heard.session):
            heard.remarks.append(
                f'Server "{call.server}" was restarted before this call. Whatever it held in memory from earlier '
                "calls, such as a login, an open page or a transaction, is gone."
            )
    return with_note(result, Note(remarks=heard.remarks)) if heard.remarks else result


def _with_remarks(message: AnyMessage) -> AnyMessage:
    remarks = note(message).remarks
    return with_text_added(message, f"[{' '.join(remarks)}]") if remarks else message


def _may_have_state(call: Call) -> bool:
    """Calls that only read leave nothing to lose."""
    return call.effect != "read" or _last_session(call) is not None


def _last_session(call: Call) -> str | None:
    notes = map(note, reversed(call.run.transcript.messages))
    return next((noted.session for noted in notes if noted.server == call.server and noted.session), None)


def _listener_for(call: Call, heard: _Heard) -> Listener:
    """Make a call's listener. It is called on our loop, and goes back to the call's context for streams and tracers."""
    run, elicit = call.run, call.run.settings.elicit
    context, graph_loop = contextvars.copy_context(), asyncio.get_running_loop()
    notices = Allowance(burst=500, per_second=50)

    def warn(text: str) -> None:
        if text not in heard.remarks:
            heard.remarks.append(str(text))
        context.copy().run(run.warn, text)  # a copy, as this one is also called on the graph's loop

    def on_session(session: str) -> None:
        heard.session = session

    def on_declined(why: str) -> None:
        heard.declined = why
        context.copy().run(run.warn, coded("server_busy", why, subject=call.server))

    def notify(kind: Literal["progress", "log"], text: str, progress: float | None = None) -> None:
        if notices.take():
            context.copy().run(run.emit, Event(type=kind, call_id=call.id, text=text, progress=progress))
        else:
            warning = f'Server "{call.server}" sent too many logs or progress reports to show all.'
            context.copy().run(run.warn, coded("server_too_noisy", warning, subject=call.server))

    async def ask(question: Question) -> Answer:
        assert elicit
        # An async callback expects its caller's loop.
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(loop.ask(elicit, question), graph_loop))

    async def complete(messages: list[tuple[str, str]], max_tokens: int) -> str:
        chat = (await run.settings.model.connect()).chat
        return answer_in(await chat.ainvoke(messages, {"tags": ["nostream"]}, max_tokens=max_tokens))

    async def sample(messages: list[tuple[str, str]], max_tokens: int, *, traced: bool) -> str:
        within = context.copy() if traced else contextvars.Context()
        started = within.run(asyncio.run_coroutine_threadsafe, complete(messages, max_tokens), graph_loop)
        return await asyncio.wrap_future(started)

    return Listener(
        run,
        notify,
        ask if elicit else None,
        sample,
        runtime=call.request.runtime,
        model=run.settings.model,
        warn=warn,
        on_session=on_session,
        on_declined=on_declined,
        on_outcome=call.outcomes.append,
        thread=run.transcript.identity if isinstance(run.transcript, StoredTranscript) else None,
        meta=run.settings.meta,
        delivery=call.delivery,
    )
