"""Judges each reply: what may run, what is the answer, what the model must be told, and when to give up on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, InvalidToolCall, ToolCall, ToolMessage
from langchain_core.messages.tool import tool_call

from tooldeck import loop
from tooldeck.agent import output
from tooldeck.agent.failures import Stopped
from tooldeck.agent.middleware import reply_faults, users_middleware
from tooldeck.agent.middleware.normalize import legal_name
from tooldeck.agent.middleware.reply_faults import ReplyFault
from tooldeck.agent.middleware.stream_guard import MOST_CHARACTERS
from tooldeck.agent.middleware.tool_selection import WITHHELD
from tooldeck.agent.output import OutputSpec
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse
from tooldeck.codes import coded
from tooldeck.errors import describe
from tooldeck.jsontypes import JsonObject
from tooldeck.models.calls import RUN_TOGETHER
from tooldeck.models.model_errors import RequestFiltered
from tooldeck.threads.messages import answer_in, note, with_note, with_note_replaced
from tooldeck.threads.notes import Note

TRIES = 4
_INVALID = "Not run: the arguments were not a complete JSON object. Make the call again with valid JSON."
_CUT = "Not run: the reply reached its length limit before this call was complete. Make it again, shorter."
_ONLY_WITHHELD = replace(reply_faults.BAD_CALL, error="The model kept calling tools that your middleware had removed.")
_SLIPS = ("empty_reply", "broken_reply", "malformed_reply", "endless_reply", "invalid_output")
_THOUGHT_EXTRAS = ("reasoning_content", "reasoning_field")


@dataclass(frozen=True)
class Verdict:
    """What to keep of a reply, with what the model is told of it. With a fault, nothing in it runs or answers."""

    messages: list[BaseMessage]
    fault: ReplyFault | None = None


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Ask until a reply is acceptable, since the graph would end at one that is not. Raises Stopped."""
    made: list[BaseMessage] = []
    seen: list[ReplyFault] = []
    spec = run.settings.output
    while True:
        response = await _ask(run, request.override(messages=[*request.messages, *made]), ask)  # type: ignore[list-item]
        *others, reply = response.result
        if not isinstance(reply, AIMessage):  # a middleware answered the calls itself
            return ModelResponse([*made, *response.result])
        if note(reply).written_call == "perhaps" and reply_faults.WRITTEN_CALL in seen:
            warning = "The answer looks like a call of a tool that the model was not offered. Nothing was run for it."
            run.warn(coded("call_in_answer", warning))
            reply = with_note_replaced(reply, replace(note(reply), written_call=None))
        withheld = users_middleware.withheld_among(run, reply)
        verdict = await loop.in_thread(judge, reply, spec, withheld) if spec else judge(reply, None, withheld)
        if verdict.fault is None:
            return ModelResponse([*made, *others, *verdict.messages])
        seen.append(verdict.fault)
        is_final = verdict.fault.correction is None or len(seen) == TRIES
        if is_final and _falls_back(run, verdict.fault):
            seen.clear()
            continue
        if is_final or len(seen) > 1 or not _may_be_chance(verdict.fault, reply):
            made += [*others, *verdict.messages]
            run.transcript.merge(made)  # the work so far, should the next try fail
        if is_final:
            _give_up(run, verdict, reply)
        if _was_spoilt_by_streaming(reply):
            request = request.override(model_settings={**request.model_settings, "stream": False})


async def _ask(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """A turn that a filter refuses is marked, or every later request of its thread would be refused too."""
    try:
        return await ask(request)
    except RequestFiltered as error:
        run.transcript.merge([with_note(AIMessage(""), Note(rejected=True, turn_refused=True))])
        raise Stopped(f"{reply_faults.FILTERED.error} {describe(error)}", reply_faults.FILTERED.code) from error


def judge(reply: AIMessage, spec: OutputSpec | None, withheld: Sequence[ToolCall] = ()) -> Verdict:
    """Judge one reply, whose `withheld` calls must not run. A `spec` runs the user's validators, which may block."""
    ending = (
        reply_faults.ENDLESS
        if len(reply.text) > MOST_CHARACTERS
        else reply_faults.in_refusal(reply) or reply_faults.in_ending(reply)
    )
    if (reply.tool_calls or reply.invalid_tool_calls) and ending in (None, reply_faults.CUT):
        return _judge_calls(reply, spec, withheld, was_cut=ending is not None)
    text = answer_in(reply)
    if ending is reply_faults.CUT:
        is_prose = text and not spec and not note(reply).written_call
        return Verdict([with_note(reply, Note(incomplete=True))] if is_prose else [], ending)
    if ending:
        return _rejected(_emptied(reply), ending)
    if note(reply).refused_call:
        correction = f"{reply_faults.BAD_CALL.correction}\n{note(reply).refused_call}"
        return _rejected(reply, replace(reply_faults.BAD_CALL, correction=correction))
    if _lost_its_calls(reply):
        return _rejected(reply, reply_faults.BAD_CALL)
    if not text:
        return _rejected(reply, reply_faults.EMPTY)
    if spec:
        return _judge_text_as_output(reply, spec)
    return _rejected(reply, reply_faults.WRITTEN_CALL) if note(reply).written_call else Verdict([reply])


def _judge_calls(reply: AIMessage, spec: OutputSpec | None, withheld: Sequence[ToolCall], *, was_cut: bool) -> Verdict:
    """The calls that must not run are given their results here."""
    valid = [_legal(call, call["args"]) for call in reply.tool_calls]
    invalid = [_legal(call, {}) for call in reply.invalid_tool_calls]
    calls = [*valid, *invalid]
    reply = reply.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []})
    refused = {call["id"]: _CUT if was_cut else _INVALID for call in invalid}
    if was_cut and not invalid:  # other clients complete cut-off JSON, so that it looks whole
        refused[valid[-1]["id"]] = _CUT
    fault = replace(reply_faults.CUT, correction=_CUT) if was_cut else reply_faults.BAD_CALL
    if withheld:
        fault = fault if refused else _ONLY_WITHHELD
        refused |= {call["id"]: WITHHELD for call in withheld}
    for call in calls:
        if spec is None or call["name"] not in (output.TOOL, output.DECLINE_TOOL) or call["id"] in refused:
            continue
        try:
            if len(calls) > 1:
                raise ValueError("it must be the only call, made after the others have answered")
            if call["name"] == output.DECLINE_TOOL:
                reason = str(call["args"].get("reason") or answer_in(reply) or "It gave no reason.")
                return Verdict([with_note(_as_text(reply, reason), Note(incomplete=True))], _declined(reason))
            return Verdict([_as_text(reply, spec.from_call(call["args"]))])
        except ValueError as error:
            refused[call["id"]] = f"Not accepted: {error}"
            fault = _unfit(error)
    results = [
        ToolMessage(refused[call["id"]], tool_call_id=call["id"], name=call["name"], status="error")
        for call in calls
        if call["id"] in refused
    ]
    return Verdict([reply, *results], fault if len(results) == len(calls) else None)


def _judge_text_as_output(reply: AIMessage, spec: OutputSpec) -> Verdict:
    text = answer_in(reply)
    try:
        return Verdict([reply.model_copy(update={"content": spec.from_text(text)})])
    except ValueError as error:
        if note(reply).written_call == "meant":
            return _rejected(reply, reply_faults.WRITTEN_CALL)
        is_json = text.startswith(("{", "[", "```"))
        return _rejected(reply, _unfit(error) if is_json else replace(_declined(text), correction=output.INSTRUCTION))


def _rejected(reply: AIMessage, fault: ReplyFault) -> Verdict:
    if fault.correction is None:
        return Verdict([], fault)
    return Verdict(
        [with_note(reply, Note(rejected=True)), with_note(HumanMessage(fault.correction), Note(correction=True))], fault
    )


def _declined(reason: str) -> ReplyFault:
    return ReplyFault("no_answer", f"The model gave no answer: {reason[: reply_faults.LONGEST_REASON]}")


def _unfit(error: ValueError) -> ReplyFault:
    correction = f"Not accepted: {error}\n{output.INSTRUCTION}"
    return ReplyFault("invalid_output", f"The model's answers did not fit the output schema: {error}", correction)


def _falls_back(run: Run, fault: ReplyFault) -> bool:
    """A refusal or a limit is not the model's slip, and stands."""
    fallback = run.settings.fallback
    if fallback is None or run.has_fallen_back or fault.code not in _SLIPS:
        return False
    if not run.budget.has_steps_left:  # it could not be asked, and the limit would hide the cause
        return False
    run.fall_back()
    warning = f"The fallback model {fallback.name} was used. {fault.error}"
    run.warn(coded("fallback_used", warning, subject=fallback.name))
    return True


def _may_be_chance(fault: ReplyFault, reply: AIMessage) -> bool:
    """Then the same request is first sent again, and nothing is said to the model."""
    has_no_calls = not (reply.tool_calls or reply.invalid_tool_calls)
    return fault in (reply_faults.EMPTY, reply_faults.BROKEN) or (has_no_calls and fault.is_unreadable_call)


def _was_spoilt_by_streaming(reply: AIMessage) -> bool:
    """Return whether the same host is likely to send the reply properly when it is not streamed."""
    has_run_together = any(call["args"] == RUN_TOGETHER for call in reply.invalid_tool_calls)
    return has_run_together or _lost_its_calls(reply) or reply_faults.finish_reason(reply) == reply_faults.UNCONFIRMED


def _lost_its_calls(reply: AIMessage) -> bool:
    """Return whether the client discarded the reply's calls, as it may when a gateway streams them in its own form."""
    says_so = reply_faults.finish_reason(reply).startswith(("tool_call", "tool_use", "function_call"))
    return says_so and not (reply.tool_calls or reply.invalid_tool_calls or answer_in(reply))


def _give_up(run: Run, verdict: Verdict, reply: AIMessage) -> NoReturn:
    assert verdict.fault
    fault, reason = verdict.fault, reply_faults.finish_reason(reply)
    why = fault.error
    if note(reply).refused_call:
        why += f" {note(reply).refused_call}"
    elif reply_faults.in_ending(reply):
        why += f' Its finish reason was "{reason}".'
    answer = answer_in(reply) if fault is reply_faults.CUT and verdict.messages else ""
    if answer:
        run.warn(coded("answer_cut", "The answer was cut at max_tokens, so it is incomplete."))
    raise Stopped(why, fault.code, fault.status, answer)


def _legal(call: ToolCall | InvalidToolCall, arguments: JsonObject) -> ToolCall:
    return tool_call(id=call["id"], name=legal_name(call["name"]), args=arguments)


def _emptied(reply: AIMessage) -> AIMessage:
    return reply.model_copy(update={"content": "", "tool_calls": [], "invalid_tool_calls": [], "additional_kwargs": {}})


def _as_text(reply: AIMessage, text: str) -> AIMessage:
    extras = {key: value for key, value in reply.additional_kwargs.items() if key in _THOUGHT_EXTRAS}
    return reply.model_copy(update={"content": text, "tool_calls": [], "additional_kwargs": extras})
