"""Learns from the runs whether each tool returns text, data or a list, where one result alone cannot say."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tooldeck.compiler.recordings import Recording
from tooldeck.programs import forms, values
from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.program import Returns
from tooldeck.programs.replay import Made
from tooldeck.programs.results import Unclear, in_form, only_text_of
from tooldeck.programs.sandbox import Reply


def returns_in(runs: Iterable[Recording], functions: Functions) -> dict[str, Returns]:
    """Return the form of each tool that the runs used, unless its output schema leaves no doubt."""
    replies: defaultdict[str, list[Reply]] = defaultdict(list)
    for call in (call for run in runs for call in run.calls if call.succeeded):
        replies[str(call.request.tool)].append(call.reply)
    found = {tool: _form_of(functions.by_tool[tool], replies[tool]) for tool in sorted(replies)}
    return {tool: form for tool, form in found.items() if form}


def as_a_program_gets(run: Recording, returns: Mapping[str, Returns], functions: Functions) -> Recording:
    """Return a run with each result in its tool's form. One that would hand over stays as it was sent."""

    def formed(call: Made) -> Made:
        tool, reply = str(call.request.tool), call.reply
        with contextlib.suppress(Unclear):
            if call.succeeded and tool in returns:
                reply = Reply(in_form(returns[tool], functions.by_tool[tool], reply.value, reply.texts))
        return Made(call.request, reply)

    return replace(run, calls=list(map(formed, run.calls)))


def _form_of(function: Function, replies: Sequence[Reply]) -> Returns | None:
    has_text = any(isinstance(reply.value, str) for reply in replies)
    if function.returns:
        return "text" if has_text else None
    lists = [reply.value for reply in replies if isinstance(reply.value, list) and _had_blocks(function, reply)]
    if any(isinstance(item, str) for items in lists for item in items):
        # A lone text may be an item or a message, unless the tool is seen to send an empty list when it finds nothing.
        return "list of texts" if any(reply.value is None for reply in replies) else "list"
    if lists:
        return "list or text" if has_text else "list"
    # Digits stay text, since 1.10 may follow 1.9. An object or a list is never text to a compiled program, so none can
    # depend on the layout of JSON, which a batch's records do not keep.
    kinds = {forms.kind_of(values.of_text(text)) for reply in replies for text in reply.texts or ()}
    return "text" if "number" in kinds and kinds <= {"number", forms.TEXT} else "data"


def _had_blocks(function: Function, reply: Reply) -> bool:
    """Return whether a list came as a block for each item, and not as one piece of JSON."""
    return only_text_of(reply.value, reply.texts) is None and (function.hides_lists or reply.texts is not None)
