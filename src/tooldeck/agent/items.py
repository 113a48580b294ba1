"""What happened in a turn, read off its messages, as a list that a page can draw."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from langchain_core import messages as langchain
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from tooldeck.agent import builtins, decisions, history, long_results, output
from tooldeck.agent.programs import journal
from tooldeck.agent.result import ToolCall
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.threads import thoughts
from tooldeck.threads.messages import answer_in, is_answer, note, results_after, whole_of
from tooldeck.threads.store import Thread

CallState = Literal["running", "waiting", "done", "failed", "denied", "interrupted"]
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
    state: CallState
    parent: str | None = None  # the id of the `run_code` that made it, or "program"
    approval: str | None = None  # for one that needs a decision: what binds that to this very call
    cut: bool = False  # only the start of its result was stored
    question_declined: bool = False  # its server asked something meanwhile, and another run was using it


@dataclass(frozen=True, kw_only=True)
class QuestionItem(_Item):
    """What a server asked. The answer is not kept."""

    type: Literal["question"] = "question"
    question: JsonObject
    state: Literal["open", "answered", "declined"]
    reason: str | None = None  # why it was declined, unless by the user


Item = TextItem | ProgramItem | CallItem | QuestionItem


def items_in(turn: Sequence[BaseMessage], thread: Thread | None, *, is_running: bool = False) -> Iterator[Item]:
    """The turn begins with its task. Give the thread if this is its last turn, whose calls may be open."""
    parents = parents_in(turn)
    for position, message in enumerate(turn):
        if not isinstance(message, AIMessage) or note(message).get("rejected"):
            continue
        yield from _said_in(message)
        results = results_after(turn, position)
        for call in message.tool_calls:
            result = results.get(call["id"] or "")
            if result and not journal.is_running(result):
                item = finished(call["id"] or "", history.describe_call(call, result), result)
            else:
                item = _unfinished(call, turn, thread, is_running=is_running)
            if call["name"] not in (output.TOOL, output.DECLINE_TOOL):  # an answer that was not accepted
                yield replace(item, parent=parents.get(note(message).get("program", "")))
                yield from questions_missed_by(item)


def finished(call_id: str, call: ToolCall, result: ToolMessage) -> CallItem:
    """Without what only the model needs to be told."""
    noted = note(result)
    state: CallState = "done"
    if call.is_error:
        state = noted.get("failure") or _failure_in_0_1(call.result)
    if state == "interrupted":
        return CallItem(call_id=call_id, call=_interrupted(call, was_sent=call.outcome_unknown), state=state)
    whole = whole_of(result)
    is_cut = bool(noted.get("cut")) and whole is None
    is_a_page = is_cut or (call.server, call.tool) == (builtins.SERVER, long_results.TOOL)
    text = long_results.without_notice(call.result) if is_a_page else whole or call.result
    item = CallItem(call_id=call_id, call=replace(call, result=text), state=state, cut=is_cut)
    return replace(item, question_declined=noted.get("question_declined", False))


def questions_missed_by(item: CallItem) -> Iterator[QuestionItem]:
    """Without its words, since it may have been meant for someone else."""
    if item.question_declined:
        yield QuestionItem(question={"id": item.call_id, "server": item.call.server}, state="declined", reason="busy")


def parents_in(turn: Sequence[BaseMessage]) -> dict[str, str]:
    """The `parent` of each program's calls, by the program's id."""
    parents = {}
    for message in turn:
        noted = note(message)
        if "ran_by" in noted:
            parents[noted["program"]] = TEMPLATES_PROGRAM
        elif isinstance(message, ToolMessage) and (noted.get("begins") or "ran" in noted):
            parents[noted.get("ran") or noted["begins"]["id"]] = message.tool_call_id
    return parents


def program_begun_by(reply: BaseMessage) -> ProgramItem | None:
    """A template's program is noted on its first round."""
    begins = note(reply).get("begins")
    return ProgramItem(code=begins["source"]) if begins else None


def with_questions(items: Sequence[Item], asked: Sequence[Mapping[str, Json]], *, is_running: bool) -> list[Item]:
    """Each comes after the call that had last begun when it was asked."""
    merged: list[Item] = []
    for item in items:
        merged.append(item)
        for stored in asked:
            if isinstance(item, CallItem) and stored["after"] == item.call_id:
                question = QuestionItem(question=stored["question"], state=stored["state"], reason=stored.get("reason"))
                is_left_open = question.state == "open" and not is_running
                merged.append(replace(question, state="declined", reason="ended") if is_left_open else question)
    return merged


def as_output(value: Json) -> TextItem:
    """The item of a structured answer."""
    return TextItem(type="output", text=json.dumps(value, ensure_ascii=False, indent=2))


def _failure_in_0_1(text: str) -> CallState:
    """It noted none, so its words must tell."""
    if text.startswith("Interrupted: the user sent a new message"):
        return "interrupted"
    return "denied" if text.startswith(decisions.DENIED) else "failed"


def _said_in(reply: AIMessage) -> Iterator[Item]:
    thought = note(reply).get("thought") or thoughts.beside_text(reply) or thoughts.split(reply.text)[0]
    if thought.strip():
        yield TextItem(type="reasoning", text=thought)
    if answer_in(reply):
        yield TextItem(type="text", text=answer_in(reply), cut=not (reply.tool_calls or is_answer(reply)))
    program = program_begun_by(reply)
    if program:
        yield program


def _unfinished(
    call: langchain.ToolCall, turn: Sequence[BaseMessage], thread: Thread | None, *, is_running: bool
) -> CallItem:
    call_id = call["id"] or ""
    for pending in thread.pause.get("pending", ()) if thread else ():
        if pending["id"] == call_id:
            shown = ToolCall(server=pending["server"], tool=pending["tool"], arguments=pending["arguments"])
            return CallItem(call_id=call_id, call=shown, state="waiting", approval=decisions.token_of(pending, turn))
    sent = (thread.sent or {}).get(call_id) if thread else None
    if sent:
        shown = ToolCall(server=sent["server"], tool=sent["tool"], arguments=sent.get("edited", call["args"]))
    else:  # nothing has recorded its server yet, but the name that the model used has it
        server, found, tool = call["name"].partition("__")
        shown = ToolCall(server=server if found else "", tool=tool or server, arguments=call["args"])
    if is_running:
        return CallItem(call_id=call_id, call=shown, state="running")
    if thread and thread.status == "paused":  # for a call ahead of it, or of its own code
        return CallItem(call_id=call_id, call=shown, state="waiting")
    return CallItem(call_id=call_id, call=_interrupted(shown, was_sent=bool(sent)), state="interrupted")


def _interrupted(call: ToolCall, *, was_sent: bool) -> ToolCall:
    return ToolCall(server=call.server, tool=call.tool, arguments=call.arguments, outcome_unknown=was_sent)
