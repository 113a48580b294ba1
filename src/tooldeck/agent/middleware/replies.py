"""Judges each reply: what may run, what is the answer, what the model must be told, and when to give up on it."""

from dataclasses import dataclass, replace
from typing import NoReturn

from langchain_core.exceptions import ModelError
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, InvalidToolCall, ToolCall, ToolMessage
from langchain_core.messages.tool import tool_call

from tooldeck import loop
from tooldeck.agent import flaws, output
from tooldeck.agent.failures import Stopped
from tooldeck.agent.flaws import Flaw
from tooldeck.agent.middleware.sendable import legal_name
from tooldeck.agent.middleware.steps import AskModel, ModelRequest, ModelResponse
from tooldeck.agent.middleware.watching import MOST_CHARACTERS
from tooldeck.agent.output import OutputSpec
from tooldeck.agent.run import Run
from tooldeck.errors import describe
from tooldeck.jsontypes import JsonObject
from tooldeck.models import causes
from tooldeck.models.calls import new_id
from tooldeck.threads.messages import answer_in, note, with_note

TRIES = 4
_INVALID = "Not run: the arguments were not a complete JSON object. Make the call again with valid JSON."
_CUT = "Not run: the reply reached its length limit before this call was complete. Make it again, shorter."
_SLIPS = ("empty_reply", "broken_reply", "malformed_reply", "endless_reply", "invalid_output")
_THOUGHT_EXTRAS = ("reasoning_content", "reasoning_field")


@dataclass(frozen=True)
class Verdict:
    """What to keep of a reply, with what the model is told of it. With a flaw, nothing in it runs or answers."""

    messages: list[BaseMessage]
    flaw: Flaw | None = None


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """A flawed reply is followed by another at once, since the graph would end at it. Raises Stopped."""
    made: list[BaseMessage] = []
    seen: list[Flaw] = []
    spec = run.settings.output
    while True:
        response = await _ask(run, request.override(messages=[*request.messages, *made]), ask)  # type: ignore[list-item]
        *others, reply = response.result
        if not isinstance(reply, AIMessage):  # a middleware answered the calls itself
            return ModelResponse([*made, *response.result])
        if note(reply).get("written_call") == "perhaps" and flaws.WRITTEN_CALL in seen:
            run.warn("The answer looks like a call of a tool that the model was not offered. Nothing was run for it.")
            reply = with_note(reply, written_call=None)
        verdict = await loop.in_thread(judge, reply, spec) if spec else judge(reply, None)
        if verdict.flaw is None:
            return ModelResponse([*made, *others, *verdict.messages])
        seen.append(verdict.flaw)
        is_final = verdict.flaw.correction is None or len(seen) == TRIES
        if is_final and _falls_back(run, verdict.flaw):
            seen.clear()
            continue
        if is_final or len(seen) > 1 or not _may_be_chance(verdict.flaw, reply):
            made += [*others, *verdict.messages]
            run.transcript.merge(made)  # the work so far, should the next try fail
        if is_final:
            _give_up(run, verdict, reply)
        if _lost_its_calls(reply):
            request = request.override(model_settings={**request.model_settings, "stream": False})


async def _ask(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """A turn that a filter refuses is marked, or every later request of its thread would be refused too."""
    try:
        return await ask(request)
    except ModelError as error:
        if not causes.is_filtered(str(error)):
            raise
        run.transcript.merge([with_note(AIMessage(""), rejected=True, turn_refused=True)])
        raise Stopped(f"{flaws.FILTERED.error} {describe(error)}", flaws.FILTERED.code) from error


def judge(reply: AIMessage, spec: OutputSpec | None) -> Verdict:
    """With a `spec` it runs the user's validators, so it may block."""
    ending = flaws.ENDLESS if len(reply.text) > MOST_CHARACTERS else flaws.in_refusal(reply) or flaws.in_ending(reply)
    if (reply.tool_calls or reply.invalid_tool_calls) and ending in (None, flaws.CUT):
        return _judge_calls(reply, spec, was_cut=ending is not None)
    text = answer_in(reply)
    if ending is flaws.CUT:
        is_prose = text and not spec and not note(reply).get("written_call")
        return Verdict([with_note(reply, incomplete=True)] if is_prose else [], ending)
    if ending:
        return _rejected(_emptied(reply), ending)
    if "refused_call" in note(reply):
        correction = f"{flaws.BAD_CALL.correction}\n{note(reply)['refused_call']}"
        return _rejected(reply, replace(flaws.BAD_CALL, correction=correction))
    if _lost_its_calls(reply):
        return _rejected(reply, flaws.BAD_CALL)
    if not text:
        return _rejected(reply, flaws.EMPTY)
    if spec:
        return _judge_text_as_output(reply, spec)
    return _rejected(reply, flaws.WRITTEN_CALL) if note(reply).get("written_call") else Verdict([reply])


def _judge_calls(reply: AIMessage, spec: OutputSpec | None, *, was_cut: bool) -> Verdict:
    """The calls that must not run are given their results here."""
    used_ids: set[str | None] = {None, ""}
    valid = [_legal(call, call["args"], used_ids) for call in reply.tool_calls]
    invalid = [_legal(call, {}, used_ids) for call in reply.invalid_tool_calls]
    calls = [*valid, *invalid]
    reply = reply.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []})
    refused = {call["id"]: _CUT if was_cut else _INVALID for call in invalid}
    if was_cut and not invalid:  # other clients complete cut-off JSON, so that it looks whole
        refused[valid[-1]["id"]] = _CUT
    flaw = replace(flaws.CUT, correction=_CUT) if was_cut else flaws.BAD_CALL
    for call in calls:
        if spec is None or call["name"] not in (output.TOOL, output.DECLINE_TOOL) or call["id"] in refused:
            continue
        try:
            if len(calls) > 1:
                raise ValueError("it must be the only call, made after the others have answered")
            if call["name"] == output.DECLINE_TOOL:
                reason = str(call["args"].get("reason") or answer_in(reply) or "It gave no reason.")
                return Verdict([with_note(_as_text(reply, reason), incomplete=True)], _declined(reason))
            return Verdict([_as_text(reply, spec.from_call(call["args"]))])
        except ValueError as error:
            refused[call["id"]] = f"Not accepted: {error}"
            flaw = _unfit(error)
    results = [
        ToolMessage(refused[call["id"]], tool_call_id=call["id"], name=call["name"], status="error")
        for call in calls
        if call["id"] in refused
    ]
    return Verdict([reply, *results], flaw if len(results) == len(calls) else None)


def _judge_text_as_output(reply: AIMessage, spec: OutputSpec) -> Verdict:
    text = answer_in(reply)
    try:
        return Verdict([reply.model_copy(update={"content": spec.from_text(text)})])
    except ValueError as error:
        if note(reply).get("written_call") == "meant":
            return _rejected(reply, flaws.WRITTEN_CALL)
        is_json = text.startswith(("{", "[", "```"))
        return _rejected(reply, _unfit(error) if is_json else replace(_declined(text), correction=output.INSTRUCTION))


def _rejected(reply: AIMessage, flaw: Flaw) -> Verdict:
    if flaw.correction is None:
        return Verdict([], flaw)
    return Verdict([with_note(reply, rejected=True), with_note(HumanMessage(flaw.correction), correction=True)], flaw)


def _declined(reason: str) -> Flaw:
    return Flaw("no_answer", f"The model gave no answer: {reason[: flaws.LONGEST_REASON]}")


def _unfit(error: ValueError) -> Flaw:
    correction = f"Not accepted: {error}\n{output.INSTRUCTION}"
    return Flaw("invalid_output", f"The model's answers did not fit the output schema: {error}", correction)


def _falls_back(run: Run, flaw: Flaw) -> bool:
    """A refusal or a limit is not the model's slip, and stands."""
    fallback = run.settings.fallback
    if fallback is None or run.has_fallen_back or flaw.code not in _SLIPS:
        return False
    if run.steps >= run.settings.max_steps:  # it could not be asked, and the limit would hide the cause
        return False
    run.has_fallen_back = True
    run.warn(f"The fallback model {fallback.name} was used. {flaw.error}")
    return True


def _may_be_chance(flaw: Flaw, reply: AIMessage) -> bool:
    """Then the same request is first sent again, and nothing is said to the model."""
    has_no_calls = not (reply.tool_calls or reply.invalid_tool_calls)
    return flaw in (flaws.EMPTY, flaws.BROKEN) or (has_no_calls and flaw.error == flaws.BAD_CALL.error)


def _lost_its_calls(reply: AIMessage) -> bool:
    """A client may discard calls that a gateway streams in a form of its own."""
    says_so = flaws.finish_reason(reply).startswith(("tool_call", "tool_use", "function_call"))
    return says_so and not (reply.tool_calls or reply.invalid_tool_calls or answer_in(reply))


def _give_up(run: Run, verdict: Verdict, reply: AIMessage) -> NoReturn:
    assert verdict.flaw
    flaw, reason = verdict.flaw, flaws.finish_reason(reply)
    why = flaw.error
    if "refused_call" in note(reply):
        why += f" {note(reply)['refused_call']}"
    elif flaws.in_ending(reply):
        why += f' Its finish reason was "{reason}".'
    answer = answer_in(reply) if flaw is flaws.CUT and verdict.messages else ""
    if answer:
        run.warn("The answer was cut at max_tokens, so it is incomplete.")
    raise Stopped(why, flaw.code, flaw.status, answer)


def _legal(call: ToolCall | InvalidToolCall, arguments: JsonObject, used_ids: set[str | None]) -> ToolCall:
    call_id = new_id() if call["id"] in used_ids else call["id"]
    used_ids.add(call_id)
    return tool_call(id=call_id, name=legal_name(call["name"]), args=arguments)


def _emptied(reply: AIMessage) -> AIMessage:
    return reply.model_copy(update={"content": "", "tool_calls": [], "invalid_tool_calls": [], "additional_kwargs": {}})


def _as_text(reply: AIMessage, text: str) -> AIMessage:
    extras = {key: value for key, value in reply.additional_kwargs.items() if key in _THOUGHT_EXTRAS}
    return reply.model_copy(update={"content": text, "tool_calls": [], "additional_kwargs": extras})
