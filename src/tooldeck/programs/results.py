"""Gives a program each result in the form that its tool returns, and stops the program rather than guess that form.

A result does not always say what it is. `1.10` may be a version or a number, and Python's MCP SDK sends a list of one
item exactly as it sends that item. The header's `returns` settles that, and so does a source that leaves no doubt.
"""

from collections.abc import Sequence

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs import forms, uses, values
from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.program import Program, Returns
from tooldeck.text import digest_of

_ADD_A_TYPE = "Or give the tool a return type, such as list[dict] or str"


class Unclear(Exception):
    """A result could be read in two ways, and nothing says which is meant."""


class Results:
    """The results of one program. It remembers the texts that it parsed, so that they can be passed on unchanged."""

    def __init__(self, program: Program, source: str, functions: Functions) -> None:
        """`source` is the program's as it runs, in which the positions of calls are counted."""
        self._program, self._source, self._functions = program, source, functions
        self._returns = {  # the header may name a tool as the source does
            functions.by_name[name].tool if name in functions.by_name else name: form
            for name, form in program.header.returns.items()
        }
        self._texts: dict[str, set[str]] = {}  # by the digest of what they were parsed to

    def check_before_write(self, position: int, function: Function) -> None:
        """Raise Unclear now if the result might, since a write cannot be made again for its result."""
        if function.is_write and function.hides_lists and function.tool not in self._returns:
            found, items = self._uses_at(position, function)
            if _may_need_a_list(found) and not (items or "wrapped" in found):
                raise _ask_for_form(function, "was not called, since its result could be one value or a list of one")

    def value_at(self, position: int, function: Function, value: Json, texts: Sequence[str] | None) -> Json:
        """Return what the call at that position in the source gives. Raises Unclear.

        `texts` are the result's blocks, if it had nothing but text.
        """
        stated = self._returns.get(function.tool)
        if stated:
            given = in_form(stated, function, value, texts)
        else:
            given = _for_uses(*self._uses_at(position, function), function, value, texts)
        text = only_text_of(value, texts)
        if text is not None and not isinstance(given, str):
            self._texts.setdefault(digest_of(given), set()).add(text)
        return given

    def with_texts_restored(self, function: Function, arguments: JsonObject) -> JsonObject:
        """Return the arguments, with a result's own text wherever its data is given for text. Raises Unclear."""
        restored = dict(arguments)
        for name, value in arguments.items():
            if self._texts and not isinstance(value, str) and _takes_only_text(function, name, value):
                texts = self._texts.get(digest_of(value), ())
                if len(texts) > 1:
                    raise Unclear(f'"{name}" could be any of several texts with the same data. Use str() on the result')
                restored[name] = next(iter(texts), value)
        return restored

    def _uses_at(self, position: int, function: Function) -> tuple[set[str], uses.Items | None]:
        """Return the uses of a call's result, and its use as a list unless another use contradicts that."""
        at_call = uses.by_call(self._source).get(position, ["open"])
        found = {use for use in at_call if isinstance(use, str)}
        found |= {self._use_as_argument(*use) for use in at_call if isinstance(use, tuple)}
        items = next((use for use in at_call if isinstance(use, uses.Items)), None)
        # A write's reply is passed on as it came, and the model that wrote the code is told the shape of what it gets.
        if function.is_write or not self._program.has_template:
            found.discard("answer")
        return found, None if found & {"text", "data"} else items

    def _use_as_argument(self, name: str, parameter: str) -> str:
        function = self._functions.by_name.get(name)
        kinds = function.types_of(parameter) - {"null"} if function else set()
        if kinds == {"string"}:
            return "text"
        return "data" if kinds and kinds <= {"object", "number", "integer", "boolean"} else "open"


def plain_value(function: Function, value: Json, texts: Sequence[str] | None) -> Json:
    """Return a result as it was sent. Blocks of prose are one text, but Python's SDK sends a list that way."""
    if function.hides_lists and texts and len(texts) == 1 and isinstance(value, str):
        return texts[0]  # that SDK adds no quotes, so any are the text's own
    is_prose = texts and len(texts) > 1 and isinstance(value, list) and any(isinstance(it, str) for it in value)
    return "\n".join(texts or ()) if is_prose and not function.hides_lists else value


def only_text_of(value: Json, texts: Sequence[str] | None) -> str | None:
    """Return the text of a result that is one block of text, or a structured string."""
    if texts is None:
        return value if isinstance(value, str) else None
    return texts[0] if len(texts) == 1 else None


def in_form(form: Returns, function: Function, value: Json, texts: Sequence[str] | None) -> Json:
    """Return a result as a tool that returns that form means it. Raises Unclear if it does not fit."""
    value, text = plain_value(function, value, texts), only_text_of(value, texts)
    if function.returns and text is None:
        return value
    if form == "data":
        return _as_data(value, texts)
    if form == "text":
        if text is None and isinstance(value, list):
            raise Unclear(f'"{function.tool}" gave a list, where the program expects one text')
        return value if text is None or isinstance(value, str) else text
    if value is None or isinstance(value, list):
        return value or []
    is_words = isinstance(value, str) and forms.kind_of(value) in (forms.TEXT, forms.EMPTY)  # unlike a date or address
    if is_words and form == "list or text":
        return value
    if forms.reports_an_error(value):
        raise Unclear(f'"{function.tool}" gave what reads as an error, where the program expects a list')
    if is_words and form == "list":
        raise Unclear(
            f'"{function.tool}" gave one text, which may be a list of one or a message such as "Nothing found". '
            'In the header, say that it returns "list of texts" if it never sends a message, or "list or text" to get '
            f"a lone text as it is. {_ADD_A_TYPE}"
        )
    return [value]


def _for_uses(
    found: set[str], items: uses.Items | None, function: Function, value: Json, texts: Sequence[str] | None
) -> Json:
    """Return a result of a tool that the header says nothing about. Raises Unclear."""
    form, plain = _form_needed_by(found), plain_value(function, value, texts)
    if items and plain is None and not texts and not function.returns:
        return None if items.allows_none else []
    if items and (records := _as_records(items, function, plain, texts)) is not None:
        return records
    if "wrapped" in found and (isinstance(plain, dict) or (plain is None and "truth" in found)):
        return plain
    if form is None:
        if _may_need_a_list(found) and function.hides_lists and not isinstance(plain, list):
            sent = "nothing, which may be an empty list" if plain is None else "one value, which may be a list of one"
            raise _ask_for_form(function, f"gave {sent}")
        if found - {"answer"} and _as_data(plain, texts) != plain:
            raise _ask_for_form(function, "gave text that may be meant as JSON")
        return plain
    if form == "text" and texts and len(texts) > 1:
        return "\n".join(texts)
    given = in_form(form, function, value, texts)
    if "truth" in found and given and not _as_data(plain, texts):
        raise _ask_for_form(function, "gave text that is false as JSON, and the program tests its truth")
    return given


def _as_records(items: uses.Items, function: Function, value: Json, texts: Sequence[str] | None) -> list[Json] | None:
    """Return the list that a text holds, or a lone record as a list of one. Return None if it may be neither."""
    if isinstance(value, str):
        data = _as_data(value, texts)
        return data if items.fields and isinstance(data, list) else None
    may_be_item = texts and not function.returns and (items.fields or function.hides_lists)
    # An object without the fields that the program reads may be a message, or a page around the records.
    is_record = isinstance(value, dict) and items.fields <= value.keys() and not forms.reports_an_error(value)
    return [value] if may_be_item and is_record else None


def _may_need_a_list(found: set[str]) -> bool:
    return "open" in found or found == {"answer"}


def _form_needed_by(found: set[str]) -> Returns | None:
    """Return the form that all these uses need, if there is one."""
    needed = found - {"truth", "answer"}
    if needed == {"text"}:
        return "text"
    return "data" if needed == {"data"} or (not needed and "truth" in found) else None


def _as_data(value: Json, texts: Sequence[str] | None) -> Json:
    """Parse what was left as text. A structured string is parsed only to an object or a list."""
    if not isinstance(value, str) or (texts is not None and list(texts) != [value]):
        return value
    data = values.of_item(value) if texts is None else values.of_text(value)
    return value if isinstance(data, str) else data


def _ask_for_form(function: Function, doubt: str) -> Unclear:
    choices = '"list", "text" or "data"' if function.hides_lists else '"text" or "data"'
    example = "list" if function.hides_lists else "text"  # if it is copied and is wrong, an error follows
    return Unclear(
        f'"{function.tool}" {doubt}. Say in a header at the top of the program whether it returns {choices} '
        f'(one parsed value), like this:\n# /// tooldeck\n# returns."{function.tool}" = "{example}"\n# ///\n'
        + (_ADD_A_TYPE if function.hides_lists else "Or use json.loads() or str() of the result")
    )


def _takes_only_text(function: Function, parameter: str, value: Json) -> bool:
    kinds = function.types_of(parameter)
    return kinds == {"string"} or (kinds == {"string", "null"} and value is not None)
