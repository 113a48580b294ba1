"""Gives a program each result in the form that it uses, where the result itself leaves the form open.

Where its use would suit two forms and mean something else for each, the program is stopped instead.
"""

from collections.abc import Sequence

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs import forms, uses, values
from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.mentions import mentions_in
from tooldeck.programs.uses import Use
from tooldeck.text import digest_of

_AS_A_SEQUENCE = Use.INDEXED | Use.KEYED | Use.LOOPED | Use.COUNTED  # a text allows these too
_AS_A_LIST = _AS_A_SEQUENCE | Use.ITEMS | Use.RECORDS | Use.CHARACTERS


class Unclear(Exception):
    """A value could be read in two ways, and the program would act differently on each."""


class Results:
    """The results of one program. It remembers the texts that it parsed, so that they can be passed on unchanged."""

    def __init__(self, source: str, functions: Functions) -> None:
        self._source, self._functions = source, functions
        self._texts: dict[str, set[str]] = {}  # by the digest of what they were parsed to

    def as_used(self, tool: str, position: int, value: Json, texts: Sequence[str] | None) -> Json:
        """Return what the call at that position in the source is to give. Raises Unclear.

        `texts` are the result's blocks, if it had nothing but text.
        """
        function, use = self._functions.by_tool[tool], self._use_at(position)
        if isinstance(value, str) and Use.COMPARED in use and value in mentions_in(self._source).texts:
            return value  # a message that the program looks out for, such as "No results"
        if texts is None and isinstance(value, str):
            texts, given = [value], _of_declared_text(function, value, use)
        elif function.returns:
            return value
        else:
            given = _of_undeclared(function, plain_value(function, value, texts), texts, use)
        if texts and len(texts) == 1 and not isinstance(given, str):
            self._texts.setdefault(digest_of(given), set()).add(texts[0])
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

    def _use_at(self, position: int) -> Use:
        found = Use(0)
        for use in uses.by_call(self._source).get(position, ()):
            found |= use if isinstance(use, Use) else self._use_as_argument(*use)
        return found

    def _use_as_argument(self, name: str, parameter: str) -> Use:
        function = self._functions.by_name.get(name)
        kinds = function.types_of(parameter) - {"null"} if function else None
        return Use.SENT if kinds == {"string"} else Use.ITEMS if kinds == {"array"} else Use.OTHER


def plain_value(function: Function, value: Json, texts: Sequence[str] | None) -> Json:
    """Return a result whatever its use. Blocks of prose are one text, but Python's SDK sends a list that way."""
    is_prose = texts and len(texts) > 1 and isinstance(value, list) and any(isinstance(it, str) for it in value)
    return "\n".join(texts or ()) if is_prose and not function.is_of_python_sdk else value


def _of_declared_text(function: Function, text: str, use: Use) -> Json:
    """Keep it text, unless it holds a JSON object or list and is used as no text could be. Raises Unclear."""
    may_be_data = use & (_AS_A_LIST | Use.DATA | Use.TESTED) and not _needs_text(use)
    data = values.of_text(text) if may_be_data else text
    if not isinstance(data, dict | list):
        return text if function.returns else _of_undeclared(function, text, None, use)
    if use & (Use.DATA | Use.ITEMS | Use.RECORDS) or (Use.KEYED in use and isinstance(data, dict)):
        return data
    is_measured = Use.COUNTED in use or (Use.TESTED in use and not data)
    is_taken_apart = use & (Use.INDEXED | Use.KEYED | Use.LOOPED | Use.CHARACTERS)
    if Use.INSPECTED not in use and (is_taken_apart or (is_measured and Use.SENT not in use)):
        raise Unclear(f'"{function.tool}" gave JSON as text. Use str() of it, or json.loads() of it')
    return text


def _of_undeclared(function: Function, value: Json, texts: Sequence[str] | None, use: Use) -> Json:
    """Choose between the text, its data, and a list of its blocks. Raises Unclear."""
    if Use.INSPECTED in use or (value is None and Use.OPTIONAL in use):
        return value
    if value is None and not texts:
        return [] if use & _AS_A_LIST else None
    if texts:
        text = "\n".join(texts)
        if isinstance(value, str) and function.is_of_python_sdk:  # any quotes are the text's own
            value = text
        if Use.TEXT | Use.LOOPED in use and (function.is_of_python_sdk or len(texts) > 1):
            raise Unclear(f'The result of "{function.tool}" is used both as text and as a list')
        tests_passed_by_both = Use.OPTIONAL | Use.TESTED if value else Use.OPTIONAL
        if _needs_text(use) or _is_only(use & ~tests_passed_by_both, Use.QUOTED | Use.SENT | Use.COMPARED):
            return value if isinstance(value, str) else text
        if len(texts) > 1 and isinstance(value, str):
            return list(map(values.of_item, texts)) if use & _AS_A_LIST else value
        if value == text and use & (Use.DATA | Use.ADDED) and forms.kind_of(values.of_text(text)) == "number":
            if Use.DATA not in use:
                raise Unclear(f'"{function.tool}" gave digits, which may be a number. Add float() or str() of them')
            return values.of_text(text)
    if not _is_a_list_of_one(function, value, use):
        return value
    if forms.reports_an_error(value):
        raise Unclear(f'"{function.tool}" gave what reads as an error, where the program expects a list')
    return [value]


def _is_a_list_of_one(function: Function, value: Json, use: Use) -> bool:
    """Return whether the program takes the value for a list's only item. Raises Unclear."""
    if value is None or isinstance(value, list) or not use & _AS_A_LIST or Use.DATA in use:
        return False
    if isinstance(value, dict):
        if use & (Use.ITEMS | Use.RECORDS | Use.INDEXED | Use.ADDED):
            return True
        if Use.KEYED in use or not function.is_of_python_sdk:
            return False
    elif not isinstance(value, str):
        return True
    elif use & (Use.TEXT | Use.RECORDS):
        return False
    elif use & (Use.ITEMS | Use.LOOPED) or Use.ONE | Use.INDEXED in use:
        if function.is_of_python_sdk:
            return True
    elif Use.SENT in use or not function.is_of_python_sdk:
        return False
    kind, explicit = ("text", "str() of it") if isinstance(value, str) else ("object", "its .keys()")
    raise Unclear(
        f'"{function.tool}" gave one {kind}, which may be a list of one. Give the tool a return type such as '
        f"list[dict] or list[str], or use {explicit} if it is no list"
    )


def _needs_text(use: Use) -> bool:
    return Use.TEXT in use and Use.INSPECTED not in use


def _is_only(use: Use, among: Use) -> bool:
    return bool(use) and use in among


def _takes_only_text(function: Function, parameter: str, value: Json) -> bool:
    kinds = function.types_of(parameter)
    return kinds == {"string"} or (kinds == {"string", "null"} and value is not None)
