"""One field of a server's question: how it is put to a person, and how what they type becomes its value."""

import math
import re
import unicodedata
from dataclasses import dataclass

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.validation import Schema

YES = ("y", "yes", "是", "好")
NO = ("n", "no", "否", "不")

_KINDS = {"integer": "a whole number", "number": "a number", "boolean": "y or n", "array": "separated by commas"}


@dataclass(frozen=True)
class Field:
    """One property of a question's schema."""

    name: str
    schema: JsonObject
    required: bool

    @classmethod
    def all_in(cls, schema: JsonObject) -> "list[Field]":
        """A question's fields, in order."""
        properties, required = schema.get("properties") or {}, schema.get("required") or ()
        return [cls(name, _without_null(part), name in required) for name, part in properties.items()]

    def label(self) -> str:
        """The prompt: its title, its kind and its default."""
        label, default = str(self.schema.get("title") or self.name), self.schema.get("default")
        kind = _KINDS.get(str(self.schema.get("type"))) or self.schema.get("format")
        notes = [str(kind)] if kind else []
        if not self.required and default is None:
            notes.append("optional")
        if notes:
            label += f" ({', '.join(notes)})"
        if default is not None:
            label += f" [{self._in_words(default)}]"
        return label

    def hints(self) -> list[str]:
        """The lines to show above the prompt."""
        numbered = [f"{number}. {title}" for number, (_, title) in enumerate(self._choices(), 1)]
        return [str(hint) for hint in (self.schema.get("description"), *numbered) if hint]

    def parse(self, typed: str) -> Json:
        """Return the value, or None to leave the field out. Raises ValueError, in words for the person."""
        if not typed:
            if self.required and self.schema.get("default") is None:
                raise ValueError("This one is needed. Ctrl-D declines the whole question.")
            return self.schema.get("default")
        if self.schema.get("type") == "array":
            items = (item.strip() for item in re.split("[,，、]", typed))
            value: Json = [self._one(item, _without_null(self.schema.get("items"))) for item in items if item]
        else:
            value = self._one(typed, self.schema)
        problem = self._problem(value)
        if problem:
            raise ValueError(problem)
        return value

    def _in_words(self, value: Json) -> str:
        titles = {"True": "y", "False": "n"} if isinstance(value, bool) else {}
        titles |= {str(choice): title for choice, title in self._choices()}
        items = value if isinstance(value, list) else [value]
        return ", ".join(titles.get(str(item), str(item)) for item in items)

    def _one(self, typed: str, schema: JsonObject) -> Json:
        kind, plain = schema.get("type"), unicodedata.normalize("NFKC", typed).casefold()  # input methods type １２
        choices = self._choices()
        if choices:
            # A choice that is itself a number wins over the numbering.
            by_word = {str(number): value for number, (value, _) in enumerate(choices, 1)}
            by_word |= {str(word).casefold(): value for value, title in choices for word in (title, value)}
            for word in (typed.casefold(), plain):
                if word in by_word:
                    return by_word[word]
            raise ValueError(f"Choose from 1 to {len(choices)}.")
        if kind == "boolean":
            if plain not in (*YES, *NO, "true", "false"):
                raise ValueError("Type y or n.")
            return plain in (*YES, "true")
        if kind in ("integer", "number"):
            if re.fullmatch(r"[+-]?\d{1,100}", plain):
                return int(plain)
            if kind == "number" and re.fullmatch(r"[+-]?\d*\.?\d+(e[+-]?\d+)?", plain) and math.isfinite(float(plain)):
                return float(plain)
            raise ValueError(f"Type {_KINDS[kind]}.")
        return typed

    def _choices(self) -> list[tuple[Json, str]]:
        """Values and their titles, in any of the ways that MCP lists them."""
        schema = _without_null(self.schema.get("items", self.schema))
        values = schema.get("enum")
        if values:
            titles = schema.get("enumNames") or ()
            return list(zip(values, map(str, titles if len(titles) == len(values) else values), strict=True))
        options = schema.get("oneOf") or schema.get("anyOf") or ()
        return [(option["const"], str(option.get("title", option["const"]))) for option in options if "const" in option]

    def _problem(self, value: Json) -> str | None:
        try:
            problems = Schema(self.schema, check_formats=True).problems(value)
        except Exception:  # a broken schema is the server's to complain about
            return None
        return problems[0].message if problems else None


def _without_null(schema: Json) -> JsonObject:
    """Pydantic writes an optional field as a choice between its type and null."""
    if not isinstance(schema, dict):
        return {}
    others = [choice for choice in schema.get("anyOf") or () if choice != {"type": "null"}]
    if len(others) == 1 and "const" not in others[0]:
        return {**others[0], **{key: value for key, value in schema.items() if key != "anyOf"}}
    return schema
