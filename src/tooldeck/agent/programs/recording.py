"""In a run that may be compiled, notes what a program would have got of each result. The model's text is not that."""

import json

from langchain_core.messages import ToolMessage

from tooldeck import loop
from tooldeck.agent.steps import Call, CallTool, ToolResponse
from tooldeck.programs import values
from tooldeck.threads.messages import with_note
from tooldeck.threads.notes import Note


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Note the value of the result of a model's call. A program's own calls have theirs noted already."""
    result = await send(call)
    if call.program or not call.run.settings.keeps_whole_results or not isinstance(result, ToolMessage):
        return result
    result = with_note(result, Note(today=call.run.today.isoformat()))
    whole = call.whole_of(result)
    if result.status == "error" or not whole:
        return result
    # As text, since a checkpointer cannot store every number.
    return with_note(result, Note(value=await loop.in_thread(lambda: json.dumps(values.of_result(*whole)))))
