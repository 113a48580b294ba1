"""Gives a program each result in the form that it uses, where the result itself leaves the form open."""

import re
from collections.abc import Sequence

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs import uses, values
from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.uses import Use
from tooldeck.text import digest_of

_NAMED_AS_A_LIST = re.compile(r"(?<![a-z])(list|search|find|query|all)(?![a-z])|列出|列表|搜索")
_AS_A_LIST = Use.ITEMS | Use.INDEXED | Use.LOOPED | Use.CHARACTERS | Use.COUNTED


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
        if texts is None and isinstance(value, str):
            texts, given = [value], _of_declared_text(function, value, use)
        elif function.returns:
            return value
        else:
            given = _of_undeclared(function, value, texts, use)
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


def _of_declared_text(function: Function, text: str, use: Use) -> Json:
    """Keep it text, unless it holds a JSON object or list that the program uses as one. Raises Unclear."""
    is_only_measured = _is_only(use, Use.TESTED | Use.COUNTED)
    is_data = is_only_measured or use & (Use.DATA | Use.ITEMS | Use.INDEXED | Use.LOOPED)
    data = values.of_text(text) if is_data and not _needs_text(use) else text
    if not isinstance(data, dict | list):
        return text if function.returns else _of_undeclared(function, text, None, use)
    if is_only_measured and Use.COUNTED in use:
        raise Unclear(f'"{function.tool}" gave JSON as text. Count str() of it, or json.loads() of it')
    return data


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
        tests_passed_by_both = Use.OPTIONAL | Use.TESTED if value else Use.OPTIONAL
        if _needs_text(use) or _is_only(use & ~tests_passed_by_both, Use.QUOTED | Use.SENT | Use.COMPARED):
            return value if isinstance(value, str) else text
        if len(texts) > 1 and isinstance(value, str):
            return list(map(_item, texts)) if function.is_of_python_sdk or use & _AS_A_LIST else value
        if Use.DATA in use and value == text:
            number = values.of_text(text)
            return number if isinstance(number, int | float) else text
    return [value] if _is_a_list_of_one(function, value, use) else value


def _is_a_list_of_one(function: Function, value: Json, use: Use) -> bool:
    """Raises Unclear. A dict can be counted and looped over too, and a text can be counted and indexed."""
    if value is None or isinstance(value, list) or not use & _AS_A_LIST or Use.DATA in use:
        return False
    if isinstance(value, str):
        if use & (Use.TEXT | Use.CHARACTERS | Use.SENT | Use.COMPARED):
            return False
        if use & (Use.ITEMS | Use.LOOPED) or Use.COUNTED | Use.INDEXED in use:
            return True
        if Use.QUOTED in use or "\n" in value:
            return False
    elif not isinstance(value, dict) or use & (Use.ITEMS | Use.INDEXED):
        return True
    if not function.is_of_python_sdk:
        return False
    if _NAMED_AS_A_LIST.search(function.own_name):
        return True
    kind, explicit = ("text", "str() of it") if isinstance(value, str) else ("object", "its .keys()")
    raise Unclear(
        f'"{function.tool}" gave one {kind}, which may be a list of one. Give the tool a return type such as '
        f"list[dict] or list[str], or use {explicit} if it is no list"
    )


def _needs_text(use: Use) -> bool:
    return Use.TEXT in use and Use.INSPECTED not in use


def _is_only(use: Use, among: Use) -> bool:
    return bool(use) and use in among


def _item(text: str) -> Json:
    data = values.of_text(text)
    return data if isinstance(data, dict | list) else text


def _takes_only_text(function: Function, parameter: str, value: Json) -> bool:
    kinds = function.types_of(parameter)
    return kinds == {"string"} or (kinds == {"string", "null"} and value is not None)
