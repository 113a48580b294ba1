"""Compares calls with those of a recorded run, and answers them from it. Nothing here can reach a tool."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs import values
from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.sandbox import Reply, Request
from tooldeck.toolbox import sql
from tooldeck.toolbox.coercion import fit

SameText = Callable[[str, str], bool]  # given a new text and a recorded one that differ, says whether to let that pass

_SQL_TOKEN = re.compile(r"""\w*(?:'[^']*'|"[^"]*"|`[^`]*`)+|\[[^\]]*\]|(?:--|#|//).*|[\w.@$]+|[<>!]=|<>|\|\||::|\S""")
_SQL_OF_ONE_DIALECT = re.compile(r"\\|\$\w*\$|/\*")  # with these, where quoted text ends depends on the database


@dataclass(frozen=True)
class Made:
    """A recorded call."""

    request: Request
    reply: Reply

    @property
    def succeeded(self) -> bool:
        """Whether the tool gave a result, and not an error."""
        return self.reply.error is None


class Replay:
    """Stands in for the tools of one recorded run, and notes which of its writes have been made again.

    Two runs made the same writes if `answer` has a reply for every write of the second, and `missing_writes` is then
    empty. `reads` names tools to count as reads although they are not known to be.
    """

    def __init__(
        self,
        functions: Functions,
        calls: Sequence[Made],
        *,
        reads: Collection[str] = (),
        same_text: SameText | None = None,
    ) -> None:
        self.calls = calls
        self.written: list[int] = []  # the positions in `calls` of the writes made so far, in the order made
        self.has_moved_a_read = False  # whether a read was made on the other side of a write than in the recording
        self._functions, self._reads, self._same_text = functions, reads, same_text
        self.writes = [position for position, call in enumerate(calls) if self.is_write(call.request)]
        self._unmade = dict.fromkeys(self.writes)
        self._sent = [_in_servers_types(functions, call.request) for call in calls]
        self._times_read: Counter[int] = Counter()

    def is_write(self, request: Request) -> bool:
        """Return whether a call may change anything. A tool that takes SQL is judged call by call."""
        function = self._functions.by_tool.get(str(request.tool))
        if function is None:
            return request.tool is not None
        is_excused = function.tool in self._reads or not function.is_write
        return not is_excused and function.assessment.effect_of(request.arguments) != "read"

    def answer(self, request: Request) -> Reply | None:
        """Return the recorded reply to a call, or None if there is none. A recorded write answers only once."""
        sent = _in_servers_types(self._functions, request)
        return self._answer_write(sent) if self.is_write(sent) else self._answer_read(sent)

    def missing_writes(self) -> list[Request]:
        """Return the recorded writes that succeeded and have not been made again."""
        return [self.calls[position].request for position in self._unmade if self.calls[position].succeeded]

    def _answer_write(self, request: Request) -> Reply | None:
        # A write that had to be tried twice need not fail again.
        for position in sorted(self._unmade, key=lambda position: not self.calls[position].succeeded):
            if _is_same_as_sent(self._functions, request, self._sent[position], self._same_text):
                del self._unmade[position]
                self.written.append(position)
                return self.calls[position].reply
        return None

    def _answer_read(self, request: Request) -> Reply | None:
        """Answer a read that was made several times as it was after as many writes, and then in order."""
        by_writes: dict[int, list[int]] = {}
        for position, recorded in enumerate(self._sent):
            if _is_same_as_sent(self._functions, request, recorded):
                before = sum(write < position and self.calls[write].succeeded for write in self.writes)
                by_writes.setdefault(before, []).append(position)
        if not by_writes:
            return None
        stage = max((before for before in by_writes if before <= len(self.written)), default=min(by_writes))
        self.has_moved_a_read |= stage != len(self.written)
        positions = [position for position in by_writes[stage] if self.calls[position].succeeded] or by_writes[stage]
        self._times_read[positions[0]] += 1
        return self.calls[positions[min(self._times_read[positions[0]], len(positions)) - 1]].reply


def is_same_call(functions: Functions, made: Request, recorded: Request, same_text: SameText | None = None) -> bool:
    """Return whether two calls ask the same of one tool. Spelt-out defaults and spacing in SQL or JSON do not count."""
    return made.tool == recorded.tool and _is_same_as_sent(
        functions, _in_servers_types(functions, made), _in_servers_types(functions, recorded), same_text
    )


def is_same_value(made: Json, recorded: Json, same_text: SameText | None = None) -> bool:
    """Return whether two values are equal. Texts that hold a JSON object or list are compared by what they hold."""
    if isinstance(made, dict) and isinstance(recorded, dict):
        return made.keys() == recorded.keys() and all(is_same_value(made[k], recorded[k], same_text) for k in made)
    if isinstance(made, list) and isinstance(recorded, list):
        pairs = zip(made, recorded, strict=False)
        return len(made) == len(recorded) and all(is_same_value(one, other, same_text) for one, other in pairs)
    if made == recorded:
        return isinstance(made, bool) == isinstance(recorded, bool)
    if not (isinstance(made, str) and isinstance(recorded, str)):
        return False
    held = values.of_text(made) if made.lstrip().startswith(("{", "[")) else None
    if isinstance(held, dict | list) and is_same_value(held, values.of_text(recorded), same_text):
        return True
    return same_text is not None and same_text(made, recorded)


def as_sent(function: Function, arguments: JsonObject) -> JsonObject:
    """Return the arguments in the server's types, without those that only spell out a default."""
    fitted = fit(arguments, function.as_given)
    fields, required = function.parameters.get("properties") or {}, function.parameters.get("required") or ()
    defaults = {name: spec.get("default") for name, spec in fields.items() if name not in required}
    return {name: value for name, value in fitted.items() if name not in defaults or value != defaults[name]}


def holds_sql(function: Function, name: str, value: Json) -> bool:
    """Return whether the argument of that name is a text of SQL."""
    parameters = function.assessment.sql_parameters or sql.parameters_among([(name, "")], function.own_name, "")
    return isinstance(value, str) and parameters is not None and parameters.effect_of({name: value}) is not None


def _in_servers_types(functions: Functions, request: Request) -> Request:
    function = functions.by_tool.get(str(request.tool))
    return Request(request.tool, as_sent(function, request.arguments)) if function else request


def _is_same_as_sent(functions: Functions, made: Request, recorded: Request, same_text: SameText | None = None) -> bool:
    if made.tool != recorded.tool or made.arguments.keys() != recorded.arguments.keys():
        return False
    function = functions.by_tool.get(str(made.tool))
    return all(
        is_same_value(value, recorded.arguments[name], same_text)
        or (function is not None and _is_same_sql(function, name, value, recorded.arguments[name]))
        for name, value in made.arguments.items()
    )


def _is_same_sql(function: Function, name: str, made: Json, recorded: Json) -> bool:
    if isinstance(made, list) and isinstance(recorded, list) and len(made) == len(recorded):
        return all(_is_same_sql(function, name, one, other) for one, other in zip(made, recorded, strict=True))
    if not (isinstance(made, str) and isinstance(recorded, str)):
        return False
    return _sql_tokens(made) == _sql_tokens(recorded) and holds_sql(function, name, recorded)


def _sql_tokens(text: str) -> list[str]:
    """Split SQL at the places where spacing means nothing. Spacing within quotes is data, and is kept."""
    text = text.strip().removesuffix(";")
    return [text] if _SQL_OF_ONE_DIALECT.search(text) else _SQL_TOKEN.findall(text)
