"""A program's journal is the conversation itself, so whatever keeps a conversation keeps that too.

A round is a reply that holds the calls which the program waits for, followed by their results. A template's program is
noted on its first round, and a model's on the result of its `run_code`, which is a placeholder until the program ends.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from tooldeck.text import shortened
from tooldeck.threads.messages import as_it_ran, calls_with_results, note, with_note
from tooldeck.threads.notes import Note

Message = TypeVar("Message", bound=BaseMessage)
Made = tuple[ToolCall, ToolMessage | None]

UNFINISHED = "The program did not finish."
_FIRST_LISTED, _LAST_LISTED = 5, 15
_LONGEST_ARGUMENTS = 200


def is_round(message: BaseMessage) -> bool:
    """Return whether it is a reply that holds a program's calls."""
    return note(message).round is not None


def is_running(message: BaseMessage) -> bool:
    """Return whether it is the placeholder for the result of a `run_code`."""
    return note(message).running


def ends_at(reply: BaseMessage, work: Sequence[BaseMessage]) -> bool:
    """Return whether nothing but results has followed that reply."""
    return next((message.id for message in reversed(work) if not isinstance(message, ToolMessage)), None) == reply.id


def next_to_run(work: Sequence[BaseMessage]) -> ToolMessage | None:
    """The first placeholder in the order of the calls, since results are stored as they come."""
    return next((result for _, result in calls_with_results(work) if result and is_running(result)), None)


def is_hand_over(message: BaseMessage) -> bool:
    """Return whether it is the message that ends a template's program, and tells the model why."""
    return note(message).ran_by == "both"


def hand_over(program_id: str, why: str) -> HumanMessage:
    """The message for that."""
    text = (
        f"A program began this task, and has handed it over to you: {why}\n"
        "Any calls above since the task were the program's. Do not repeat them. Finish the task from here."
    )
    return with_note(HumanMessage(text), Note(program=program_id, ran_by="both"))


def handed_over_in(work: Sequence[BaseMessage]) -> str | None:
    """Return the id of the program that handed the task over, if any. That comes before the model's first reply."""
    for message in work:
        if is_hand_over(message):
            return note(message).program
        if isinstance(message, AIMessage) and not is_round(message):
            break
    return None


def with_programs(messages: Sequence[Message]) -> Iterator[tuple[Message, str | None]]:
    """Each message, with the id of the program whose round it is part of, if any."""
    program_id = None
    for message in messages:
        if not isinstance(message, ToolMessage):
            program_id = note(message).program if is_round(message) else None
        yield message, program_id


def rounds_of(program_id: str | None, messages: Sequence[Message]) -> list[Message]:
    """The replies and their results."""
    return [message for message, owner in with_programs(messages) if owner and owner == program_id]


def calls_of(program_id: str, messages: Sequence[BaseMessage]) -> list[Made]:
    """Return a program's calls with their results, in the order made."""
    return list(calls_with_results(rounds_of(program_id, messages)))


def for_model(messages: Sequence[Message]) -> list[Message]:
    """Leave out programs' rounds, but for those that were handed over, whose long results are then cut.

    A program whose turn was cut short leaves a list of its calls, so that a later turn does not make them again.
    """
    handed_over = {note(message).program for message in messages if is_hand_over(message)}
    accounted_for = {note(message).program for message in messages if _ends_a_template_s_program(message)}
    shown = []
    for message, program_id in with_programs(messages):
        noted = note(message)
        if noted.running and noted.begins:
            made = about_calls(calls_of(noted.begins["id"], messages))
            shown.append(message.model_copy(update={"content": f"{UNFINISHED} {made}", "status": "error"}))
        elif program_id and noted.ran_by and program_id not in accounted_for:
            accounted_for.add(program_id)
            made = about_calls(calls_of(program_id, messages))
            shown.append(message.model_copy(update={"content": f"{UNFINISHED} {made}", "tool_calls": []}))
        elif program_id is None or program_id in handed_over:
            shown.append(message if noted.page is None else message.model_copy(update={"content": noted.page}))
    return shown


def tally(calls: Sequence[Made]) -> str:
    """How many calls were made, of which tools."""
    counts = Counter(f"{call['name']}{_fate(result)}" for call, result in calls)
    listed = ", ".join(name if count == 1 else f"{name} {count:,} times" for name, count in counts.items())
    return f"The program called {listed}." if calls else "The program made no calls."


def about_calls(calls: Sequence[Made]) -> str:
    """The tally, and then the calls with the start of their arguments. Their results are not in it."""
    lines = [f"- {call['name']} {_arguments_of(as_it_ran(call, result))}{_fate(result)}" for call, result in calls]
    left_out = len(lines) - _FIRST_LISTED - _LAST_LISTED
    if left_out > 1:
        lines[_FIRST_LISTED:-_LAST_LISTED] = [f"- ({left_out:,} more)"]
    return "\n".join([tally(calls), *lines])


def _ends_a_template_s_program(message: BaseMessage) -> bool:
    """Return whether it is such a program's answer or hand-over."""
    return note(message).ran_by is not None and not is_round(message)


def _arguments_of(call: ToolCall) -> str:
    return shortened(json.dumps(call["args"], ensure_ascii=False), _LONGEST_ARGUMENTS)


def _fate(result: ToolMessage | None) -> str:
    state = note(result).state if result else "unknown"
    if state == "unknown":
        return " (outcome unknown)"
    return "" if state == "done" else " (failed or not run)"
