"""Puts a reply's tool calls together from their pieces, as hosts and gateways really send them."""

import itertools
import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from langchain_core.messages import InvalidToolCall, ToolCall
from langchain_core.messages.tool import invalid_tool_call, tool_call

from tooldeck.jsontypes import Json, JsonObject

RUN_TOGETHER = "(several calls)"  # the arguments of an invalid call that holds those of several
_DEEPEST = 100  # much deeper, and the message could not be stored
_DECODER = json.JSONDecoder(strict=False)


@dataclass
class _Call:
    index: int | None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    signature: Json = None

    @property
    def arguments(self) -> JsonObject | None:
        """Some gateways send all the text so far in every piece, or all of it once more in the last."""
        whole = parse_arguments("".join(self.pieces))
        if whole is None and all(later.startswith(earlier) for earlier, later in itertools.pairwise(self.pieces)):
            return parse_arguments(self.pieces[-1])
        return whole

    @property
    def holds_several(self) -> bool:
        """Whether later calls came under its index with no name, so that their tools are not known."""
        try:
            return sum(isinstance(value, dict) for value in _values_in("".join(self.pieces))) > 1
        except (ValueError, RecursionError):
            return False

    @property
    def is_complete(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and self.arguments is not None


class StreamedCalls:
    """The calls of one reply."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []

    def __bool__(self) -> bool:
        return bool(self._calls)

    def add(self, part: JsonObject, *, is_whole: bool = False) -> None:
        """Take in a call or a piece of one, in OpenAI's form."""
        function = part.get("function") or {}
        index, call_id, name = part.get("index"), str(part.get("id") or ""), str(function.get("name") or "")
        given = function.get("arguments")
        text = (given or "") if isinstance(given, str | None) else json.dumps(given)
        if not (call_id or name or text or part.get("extra_content")):
            return
        call = None if is_whole else self._continued_by(index, call_id, name, text)
        if call is None:
            call = _Call(index)
            self._calls.append(call)
        if name != call.name and not (call.name and call.pieces):  # a name may come in pieces too
            call.name = name if name.startswith(call.name) else call.name + name
        if text:
            call.pieces.append(text)
        call.id = call.id or call_id
        call.signature = call.signature or part.get("extra_content")

    def gathered(self, *, has_finished: bool) -> tuple[list[ToolCall], list[InvalidToolCall], JsonObject]:
        """The valid calls, the invalid ones, and their signatures by id.

        Unless the reply said that it `has_finished`, a last call with no arguments may have been cut before them.
        """
        valid: list[ToolCall] = []
        invalid: list[InvalidToolCall] = []
        signatures: JsonObject = {}
        used_ids = {""}
        for call in self._calls:
            call_id = new_id() if call.id in used_ids else call.id
            used_ids.add(call_id)
            if call.signature:
                signatures[call_id] = call.signature
            arguments = call.arguments
            may_be_cut = not has_finished and not call.pieces and call is self._calls[-1]
            if arguments is None or may_be_cut:
                text = RUN_TOGETHER if call.holds_several else "".join(call.pieces)
                invalid.append(invalid_tool_call(id=call_id, name=call.name, args=text))
            else:
                valid.append(tool_call(id=call_id, name=call.name, args=arguments))
        return valid, invalid, signatures

    def _continued_by(self, index: int | None, call_id: str, name: str, text: str) -> _Call | None:
        """An id may be repeated, blank or new in each piece. An index may be missing, always 0, or new in each."""
        at_index = [call for call in reversed(self._calls) if index in (None, call.index)]
        if not at_index:
            last = self._calls[-1] if self._calls else None
            is_stray = last and not name and call_id in ("", last.id) and not last.is_complete
            return last if is_stray else None
        call = next((call for call in at_index if call_id and call.id == call_id), at_index[0])
        if not (name and call.name):
            return call
        has_other_id = call_id not in ("", call.id)
        if name != call.name:
            is_more_of_name = not call.pieces and not has_other_id and (index is not None or bool(call_id))
            return call if is_more_of_name else None
        if not call.is_complete:
            return call if text or not has_other_id else None
        if has_other_id or (index is None and not call_id):
            return None
        has_other_arguments = text.startswith("{") and parse_arguments(text) != call.arguments
        return None if call.arguments and has_other_arguments else call


def new_id() -> str:
    """Nine letters and digits, which every provider accepts, and the only form that Mistral does."""
    return uuid.uuid4().hex[:9]


def parse_arguments(text: str) -> JsonObject | None:
    """Strictly: completing cut-off JSON would run a call that the model never made."""
    try:
        values = [json.loads(value, strict=False) if isinstance(value, str) else value for value in _values_in(text)]
    except (ValueError, RecursionError):
        return None
    # Gateways put an empty object before or after the real one, or send it twice.
    given = [value for value in values if value not in ({}, None)] or [{}]
    is_one_object = isinstance(given[0], dict) and all(value == given[0] for value in given)
    return given[0] if is_one_object and can_be_kept(given[0]) else None


def can_be_kept(arguments: JsonObject) -> bool:
    """Whether they can be stored, and sent back as JSON."""
    level: list[Json] = [arguments]
    for _ in range(_DEEPEST):
        members = (value.values() if isinstance(value, dict) else value for value in level)
        level = [member for member in itertools.chain.from_iterable(members) if isinstance(member, dict | list)]
        if not level:
            break
    try:
        return not level and bool(json.dumps(arguments, ensure_ascii=False, allow_nan=False, default=str).encode())
    except ValueError:
        return False


def _values_in(text: str) -> Iterator[Json]:
    rest = text.strip()
    while rest:
        value, end = _DECODER.raw_decode(rest)
        yield value
        rest = rest[end:].lstrip()
