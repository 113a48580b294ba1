"""In a run that may be compiled, notes what a program would have got of each result. The model's text is not that."""

import json
from dataclasses import dataclass

from langchain_core.messages import ToolMessage

from tooldeck import loop
from tooldeck.agent.steps import Call, CallTool, ToolResponse
from tooldeck.jsontypes import Json
from tooldeck.programs import values
from tooldeck.threads.messages import with_note
from tooldeck.threads.notes import Note


@dataclass
class WholeResult:
    """A result before it was cut or redacted."""

    text: str  # as a program would be given it
    sent: Json  # all that its server sent, unless a middleware changed the text
    shown: str  # the text without indentation, if the model is given it so


class WholeResults(dict[str, WholeResult]):
    """Holds each result by its call's id, for the run's record.

    They stay out of the messages, which a parent's checkpointer writes again at every step.
    """


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Note the value of the result of a model's call. A program's own calls have theirs noted already."""
    result = await send(call)
    if call.program or not isinstance(result, ToolMessage):
        return result
    if call.run.is_to_be_recorded:
        text = str(result.text)
        call.run.state(WholeResults)[call.id] = WholeResult(text, call.whole_of(result), shown=text)
    if not call.run.settings.keeps_whole_results:
        return result
    result = with_note(result, Note(today=call.run.today.isoformat()))
    whole = call.whole_of(result)
    if result.status == "error" or not whole:
        return result
    # As text, since a checkpointer cannot store every number.
    return with_note(result, Note(value=await loop.in_thread(lambda: json.dumps(values.of_result(*whole)))))


def note_shown(call: Call, text: str) -> None:
    """Note the form in which the model is given a result. A record tells by it whether the result was edited later."""
    if call.run.is_to_be_recorded and (whole := call.run.state(WholeResults).get(call.id)):
        whole.shown = text
