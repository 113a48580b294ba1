"""Decides whether a call may run, and with which arguments."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool

from tooldeck import loop
from tooldeck.agent import approvals
from tooldeck.agent.approvals import BadDecision, Decision
from tooldeck.agent.fixed_arguments import why_changed
from tooldeck.agent.ledger import fingerprint_of
from tooldeck.agent.result import PendingCall
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.codes import coded
from tooldeck.jsontypes import JsonObject
from tooldeck.threads.messages import as_it_ran, note, results_after, with_note, with_text_added
from tooldeck.threads.notes import Note
from tooldeck.toolbox.effects import needs_approval
from tooldeck.toolbox.fixed import fixed_of

_WAS_UNKNOWN = "An earlier turn made this same call, and its outcome is unknown. Approve it only to send it again."


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Show the model each edited call as it ran. Its stored reply keeps what it asked for."""
    if all(note(message).edited is None for message in request.messages):
        return await ask(request)
    messages = [_with_edits(request.messages, position) for position in range(len(request.messages))]
    return await ask(request.override(messages=messages))


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Get a decision on a call that needs one. With nobody to ask, the graph pauses."""
    run, given = call.run, call.run.approvals.of(call.id)
    if given and not given.is_approved:  # which needs no tool
        return call.refused(given.denial, "denied")
    assert call.tool
    pending = pending_for(call, call.tool, call.arguments)
    if change := await _change_since_shown(call, call.tool):
        run.approvals.withdraw(call.id)
        given, pending = None, replace(pending, reason=f"{change} {pending.reason}".strip())
    needs_decision = given is not None or must_ask(run, call.tool, pending)
    if call.undone_ahead and not _is_for_a_person(call, needs_decision=needs_decision):
        name, result = call.undone_ahead
        refusal = call.refused(
            f'Not run: it was to follow the call of "{name}", which was not done. '
            "Make it again only if it is still right without that."
        )
        return with_note(refusal, Note(follows_denial=note(result).state == "denied"))
    if not needs_decision:
        return await send(call)
    try:
        decision = given or await _decision_on(call, pending)
        edited = await loop.in_thread(decision.edit_of, pending, call.tool) if decision.is_edit else None
    except BadDecision as error:
        run.warn(coded("edit_unusable", f'A call of "{call.tool_name}" was not run. {error}', subject=call.tool_name))
        return call.refused(f"Not run: the user changed this call, and the change could not be used. {error}")
    if not decision.is_approved:
        return call.refused(decision.denial, "denied")
    if edited is not None:
        call.change_arguments(edited)
        call.is_edited = True
    return await send(call)


def pending_for(call: Call, tool: BaseTool, arguments: JsonObject) -> PendingCall:
    """Describe the call for whoever decides on it, with the reason if a person must see it."""
    known = tool.metadata or {}
    server, name = known.get("server", ""), known.get("tool", tool.name)
    fixed, arguments = fixed_of(tool).shown, fixed_of(tool).shown_with(arguments)
    is_repeat = _is_repeat(call.run, server, name, arguments)
    held = (note(call.reply).held or {}).get(call.id) if call.reply else None
    reason = " ".join(filter(None, [_WAS_UNKNOWN if is_repeat else None, held]))
    return PendingCall(id=call.id, server=server, tool=name, arguments=arguments, reason=reason, fixed=fixed)


def must_ask(run: Run, tool: BaseTool, pending: PendingCall) -> bool:
    """Return whether a call needs a decision. `approve=True` is one for every call that has no `reason`."""
    return bool(pending.reason) or (run.settings.approve is not True and needs_approval(tool, pending.arguments))


def can_pause(run: Run) -> bool:
    """Return whether a call that needs a decision pauses the graph, as against being decided at once."""
    return run.settings.approve is None or run.settings.approve is True


async def interrupt_for(call: Call, pending: PendingCall, tool: BaseTool) -> object:
    """Return the answer that the graph was resumed with. One that cannot be obeyed fails, and the call still waits."""
    own: ToolCall = {**call.request.tool_call, "args": pending.arguments}
    listed = await _asking_in_reply(call) if call.checkpoints.are_its_own else [own]
    is_repeat = _is_repeat(call.run, pending.server, pending.tool, pending.arguments)
    shown = call.run.approvals.show(pending, tool, is_repeat=is_repeat)
    review, ids = approvals.review_of(pending, listed, shown), [made["id"] or "" for made in call.calls_of_reply]
    # Other fixed arguments are the caller's mistake, and must not move the task to another tenant. So the resume is
    # refused, where a changed tool, which the caller cannot undo, is asked about again.
    before = await _last_shown(call) or review
    why = why_changed(pending.tool, before.get("fixed", {}), pending.fixed)

    def check(answer: object) -> None:
        decision = Decision.parse(answer)
        if decision.is_approved and why:
            raise BadDecision(why)
        decision.edit_of(pending, tool)

    # An answer that is kept until its call's turn outlasts its interrupt, so it must say what it was about.
    decisions = approvals.list_in(await call.checkpoints.ask(review, ids, check))
    return {"decisions": decisions, "fixed": pending.fixed, "definition": shown}


async def hold_for_credentials(call: Call) -> None:
    """Accept only a denial from a graph that is resumed without the context that a waiting call's server needs."""
    lacking = {name for name, entry in call.run.view.entries.items() if entry.is_personal and entry.problem}
    review = (await call.checkpoints.shown(call.id)).get(call.id) if lacking and not call.run.has_replied else None
    if review is None or review["server"] not in lacking:
        return

    def check(answer: object) -> None:
        if Decision.parse(answer).is_approved:
            why = f'Server "{review["server"]}": {call.run.view.entries[review["server"]].problem}'
            raise BadDecision(f"{why} Nothing was run. Resume again, with the graph's runtime context.")

    ids = [made["id"] or "" for made in call.calls_of_reply]
    call.run.approvals.give({call.id: Decision.parse(await call.checkpoints.ask(review, ids, check))})


def _is_repeat(run: Run, server: str, tool: str, arguments: JsonObject) -> bool:
    return run.ledger.was_unknown_before(fingerprint_of(server, tool, arguments))


async def _last_shown(call: Call) -> JsonObject:
    """Return what a parent's checkpointer has of the call as it was shown, if the run was resumed at it."""
    return {} if call.run.has_replied else await call.checkpoints.last_shown(call.id) or {}


async def _change_since_shown(call: Call, tool: BaseTool) -> str:
    """Say how the tool has changed since the run paused at this call, which no earlier decision then covers."""
    if call.run.has_replied:
        return ""
    before = (await _last_shown(call)).get("definition") or call.run.approvals.tools.get(call.id)
    return approvals.about_change(before, approvals.as_shown(tool, call.arguments)) if before else ""


def _is_for_a_person(call: Call, *, needs_decision: bool) -> bool:
    """Return whether a person or a callback decides on this call. One that a run was resumed at has been shown."""
    run = call.run
    if call.tool and call.tool.name in run.resources.reviewed_tools:
        return True
    return needs_decision and not (can_pause(run) and run.has_replied)


async def _decision_on(call: Call, pending: PendingCall) -> Decision:
    run, approve = call.run, call.run.settings.approve
    assert call.tool
    if approve is None or approve is True:
        return Decision.parse(await interrupt_for(call, pending, call.tool))
    with run.budget.off_the_clock():
        return await approvals.ask(approve, pending)


async def _asking_in_reply(call: Call) -> list[ToolCall]:
    """A client such as Agent Chat UI names no interrupt when it answers, so it must answer for all of these at once."""
    tools: dict[str, BaseTool] = {**(await call.run.view.inventory(insist=False)).tools}
    tools |= {tool.name: tool for tool in call.request.runtime.tools if call.run.settings.scope.allows(tool)}
    finished = await call.checkpoints.finished_calls()
    waiting = [made for made in call.calls_of_reply if made["id"] not in finished]
    asking = {call.id, *((note(call.reply).held or ()) if call.reply else ())}
    listed = [it for it in waiting if it["id"] in asking or needs_approval(tools.get(it["name"]), it["args"])]
    return [{**made, "args": fixed_of(tools.get(made["name"])).shown_with(made["args"])} for made in listed]


def _with_edits(messages: Sequence[AnyMessage], position: int) -> AnyMessage:
    message = messages[position]
    if isinstance(message, AIMessage) and message.tool_calls:
        results = results_after(messages, position)
        calls = [as_it_ran(made, results.get(made["id"] or "")) for made in message.tool_calls]
        return message.model_copy(update={"tool_calls": calls})
    edited = note(message).edited
    if isinstance(message, ToolMessage) and edited is not None:
        return with_text_added(message, approvals.remark_on(edited))
    return message
