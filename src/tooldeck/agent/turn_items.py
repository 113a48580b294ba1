"""What happened in a turn, read off its messages, as a list that a page can draw."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from langchain_core import messages as langchain
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from tooldeck.agent import approvals, builtins, history, ledger, long_results, output
from tooldeck.agent.result import ToolCall
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.threads import thoughts
from tooldeck.threads.messages import answer_in, is_answer, note, results_after, whole_of
from tooldeck.threads.notes import AskedQuestion, StoredPause, Thread

ShownState = Literal["running", "waiting", "done", "failed", "denied", "interrupted"]
TEMPLATES_PROGRAM = "program"  # the `parent` of its calls


@dataclass(frozen=True, kw_only=True)
class _Item:
    def to_dict(self) -> JsonObject:
        """Plain JSON data, without the fields that are empty."""
        given = {name: value for name, value in vars(self).items() if value}
        return {name: value.to_dict() if isinstance(value, ToolCall) else value for name, value in given.items()}


@dataclass(frozen=True, kw_only=True)
class TextItem(_Item):
    """What the model said or thought. An `output` is the structured answer as JSON text, which keeps every digit."""

    type: Literal["text", "reasoning", "output"]
    text: str
    cut: bool = False  # the reply never ended


@dataclass(frozen=True, kw_only=True)
class ProgramItem(_Item):
    """A template's program."""

    type: Literal["program"] = "program"
    code: str


@dataclass(frozen=True, kw_only=True)
class CallItem(_Item):
    """A tool call, with its whole result."""

    type: Literal["call"] = "call"
    call_id: str = ""
    call: ToolCall
    state: ShownState
    parent: str | None = None  # the id of the `run_code` that made it, or "program"
    approval: str | None = None  # for one that needs a decision: what binds that to this very call
    reason: str | None = None  # what whoever decides should know
    concerns: Sequence[JsonObject] = ()  # that reason as data; see `_concerns_about`
    parameters: JsonObject | None = None  # for one that needs a decision: the JSON Schema that an edit must fit
    fixed: Sequence[str] = ()  # for one that waits: the names of the arguments that nobody can change
    approved: bool = False  # it waits only for the calls ahead of it
    edited: bool = False  # its arguments are those of whoever approved it, and not the model's
    wrote: bool = False  # it is done, and its tool is not known to be a read
    cut: bool = False  # only the start of its result was stored
    question_declined: bool = False  # its server asked something meanwhile, and another run was using it

    @property
    def is_finished(self) -> bool:
        """Whether it has a result."""
        return self.state in ("done", "failed", "denied")


@dataclass(frozen=True, kw_only=True)
class QuestionItem(_Item):
    """What a server asked. The answer is not kept."""

    type: Literal["question"] = "question"
    question: JsonObject
    state: Literal["open", "answered", "declined"]
    reason: str | None = None  # why it was declined, unless by the user


Item = TextItem | ProgramItem | CallItem | QuestionItem


def items_in(turn: Sequence[BaseMessage], thread: Thread | None, *, is_running: bool = False) -> Iterator[Item]:
    """Yield a turn's items. Give the thread if this is its last turn, whose calls may be open."""
    parents = parents_in(turn)
    for position, message in enumerate(turn):
        if not isinstance(message, AIMessage) or note(message).rejected:
            continue
        yield from _said_in(message)
        results = results_after(turn, position)
        for call in message.tool_calls:
            result = results.get(call["id"] or "")
            if result and not note(result).running:
                item = finished(call["id"] or "", history.describe_call(call, result), result)
            else:
                item = _waiting(call, message, turn, thread) or _unfinished(call, thread, is_running=is_running)
            if call["name"] not in (output.TOOL, output.DECLINE_TOOL):  # an answer that was not accepted
                yield replace(item, parent=parents.get(note(message).program or ""))
                yield from questions_missed_by(item)


def finished(call_id: str, call: ToolCall, result: ToolMessage) -> CallItem:
    """Make the item of a call that has ended, without what only the model needs to be told."""
    noted = note(result)
    if noted.interrupted:
        return CallItem(call_id=call_id, call=_interrupted(call, was_sent=call.outcome_unknown), state="interrupted")
    state: ShownState = "denied" if noted.state == "denied" else "failed" if call.is_error else "done"
    whole = whole_of(result)
    is_cut = noted.cut and whole is None
    is_a_page = is_cut or (call.server, call.tool) == (builtins.SERVER, long_results.TOOL)
    text = long_results.without_notice(call.result) if is_a_page else whole or call.result
    item = CallItem(call_id=call_id, call=replace(call, result=text), state=state, cut=is_cut)
    wrote = state == "done" and noted.effect != "read" and call.server != builtins.SERVER
    return replace(item, wrote=wrote, edited=noted.edited is not None, question_declined=noted.question_declined)


def questions_missed_by(item: CallItem) -> Iterator[QuestionItem]:
    """Yield the question that a call may have missed, without its words, which may have been meant for another."""
    if item.question_declined:
        yield QuestionItem(question={"id": item.call_id, "server": item.call.server}, state="declined", reason="busy")


def parents_in(turn: Sequence[BaseMessage]) -> dict[str, str]:
    """Return the `parent` of each program's calls, by the program's id."""
    parents = {}
    for message in turn:
        noted = note(message)
        if noted.ran_by and noted.program:
            parents[noted.program] = TEMPLATES_PROGRAM
        elif isinstance(message, ToolMessage) and (code := noted.ran or (noted.begins or {}).get("id")):
            parents[code] = message.tool_call_id
    return parents


def program_begun_by(reply: BaseMessage) -> ProgramItem | None:
    """Return the template's program, if this reply is its first round."""
    begins = note(reply).begins
    return ProgramItem(code=begins["source"]) if begins else None


def with_questions(items: Sequence[Item], asked: Sequence[AskedQuestion], *, is_running: bool) -> list[Item]:
    """Put each question after the call that had last begun when it was asked."""
    merged: list[Item] = []
    for item in items:
        merged.append(item)
        for stored in asked:
            if isinstance(item, CallItem) and stored["after"] == item.call_id:
                reason = "expired" if stored.get("reason") == "timeout" else stored.get("reason")  # as format 2 had it
                question = QuestionItem(question=stored["question"], state=stored["state"], reason=reason)
                is_left_open = question.state == "open" and not is_running
                merged.append(replace(question, state="declined", reason="ended") if is_left_open else question)
    return merged


def as_output(value: Json) -> TextItem:
    """Make the item of a structured answer."""
    return TextItem(type="output", text=json.dumps(value, ensure_ascii=False, indent=2))


def _said_in(reply: AIMessage) -> Iterator[Item]:
    thought = note(reply).thought or thoughts.beside_text(reply) or thoughts.split(reply.text)[0]
    if thought.strip():
        yield TextItem(type="reasoning", text=thought)
    if answer_in(reply):
        yield TextItem(type="text", text=answer_in(reply), cut=not (reply.tool_calls or is_answer(reply)))
    program = program_begun_by(reply)
    if program:
        yield program


def _waiting(
    call: langchain.ToolCall, reply: AIMessage, turn: Sequence[BaseMessage], thread: Thread | None
) -> CallItem | None:
    """Make the item of a call that the thread is paused at, with the arguments that it will be sent with."""
    pause, call_id = thread.pause if thread else None, call["id"] or ""
    waiting = next((it for it in (*pause.pending, *pause.approved) if it["id"] == call_id), None) if pause else None
    if pause is None or waiting is None:
        return None
    fixed = waiting.get("fixed", {})
    shown = ToolCall(server=waiting["server"], tool=waiting["tool"], arguments=waiting["arguments"] | fixed)
    item = CallItem(call_id=call_id, call=shown, state="waiting", fixed=list(fixed))
    if waiting not in pause.pending:
        return replace(item, approved=True, edited=call_id in pause.edited)
    return replace(
        item,
        approval=approvals.token_of(waiting, turn),
        reason=waiting.get("reason"),
        concerns=list(_concerns_about(call_id, reply, pause)),
        parameters=pause.details[call_id]["parameters"] if call_id in pause.details else None,
    )


def _concerns_about(call_id: str, reply: AIMessage, pause: StoredPause) -> Iterator[JsonObject]:
    """Yield each reason why a person must see a call, with a `code` and the facts."""
    details = pause.details.get(call_id)
    if details and details["earlier_tool"]:
        yield {"code": "tool_changed", "before": details["earlier_tool"], "now": pause.tools[call_id]}
    if details and details["is_repeat"]:
        yield {"code": "may_repeat"}
    if values := (note(reply).suspects or {}).get(call_id):
        yield {"code": "suspect_values", "values": values}


def _unfinished(call: langchain.ToolCall, thread: Thread | None, *, is_running: bool) -> CallItem:
    call_id = call["id"] or ""
    sent = (thread.sent or {}).get(call_id) if thread else None
    if sent:
        shown = ToolCall(server=sent["server"], tool=sent["tool"], arguments=sent.get("edited", call["args"]))
    else:
        server, tool = ledger.names_in(call)
        shown = ToolCall(server=server, tool=tool, arguments=call["args"])
    if is_running:
        return CallItem(call_id=call_id, call=shown, state="running")
    if thread and thread.status == "paused":  # for a call ahead of it, or of its own code
        return CallItem(call_id=call_id, call=shown, state="waiting")
    return CallItem(call_id=call_id, call=_interrupted(shown, was_sent=bool(sent)), state="interrupted")


def _interrupted(call: ToolCall, *, was_sent: bool) -> ToolCall:
    return ToolCall(server=call.server, tool=call.tool, arguments=call.arguments, outcome_unknown=was_sent)
