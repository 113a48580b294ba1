"""Structured output, asked for as a tool call, which every provider with tools can make."""

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from tooldeck import loop
from tooldeck.errors import ConfigError, describe
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.toolbox.coercion import fit
from tooldeck.toolbox.schemas import SchemaTooLarge, normalise

if TYPE_CHECKING:
    from pydantic import BaseModel

OutputType: TypeAlias = "type[BaseModel] | Mapping[str, Json]"

TOOL = "final_answer"
DECLINE_TOOL = "cannot_answer"
INSTRUCTION = (
    f"When you have the answer, give it by calling the {TOOL} tool, not as text. "
    f"If the task has no true answer, call {DECLINE_TOOL} and say why."
)
_DECLINE = {
    "name": DECLINE_TOOL,
    "description": "End the task with no answer, when one cannot be found and would have to be made up.",
    "parameters": {"type": "object", "properties": {"reason": {"type": "string"}}, "required": ["reason"]},
}
_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL)


class OutputSpec:
    """A Pydantic model or a JSON Schema. Its methods run the user's patterns and validators, so they may block."""

    def __init__(self, output_type: OutputType) -> None:
        loop.load("tooldeck.validation")  # most runs have no schema
        from tooldeck.validation import Schema

        self._model: type[BaseModel] | None = None
        if isinstance(output_type, Mapping):
            self.schema: JsonObject = dict(output_type)
        elif hasattr(output_type, "model_json_schema"):
            self._model, self.schema = output_type, output_type.model_json_schema()
        else:
            raise ConfigError("output_type must be a Pydantic model or a JSON Schema.")
        self._validator = Schema(self.schema)
        flaw = self._validator.flaw()
        if flaw:
            raise ConfigError(f"The output schema is not valid JSON Schema at {flaw}")
        # A tool's arguments are an object, so anything else travels inside one.
        self._is_boxed = self.schema.get("type", "object") != "object"
        try:
            parameters = normalise(_boxed(self.schema) if self._is_boxed else self.schema)
        except SchemaTooLarge:
            raise ConfigError("The output schema is too large to send. Ask for less at once.") from None
        description = f"Give the final answer. {self.schema.get('description', '')}".strip()[:1024]
        function = {"name": TOOL, "description": description, "parameters": parameters}
        self.tools: list[JsonObject] = [{"type": "function", "function": tool} for tool in (_DECLINE, function)]

    def from_call(self, arguments: JsonObject) -> str:
        """The answer as JSON. Raises ValueError, in words for the model."""
        return self.from_value(arguments.get("value") if self._is_boxed else arguments)

    def from_value(self, value: Json) -> str:
        """The answer as JSON. Raises ValueError."""
        return self._checked(json.dumps(fit(value, self.schema), ensure_ascii=False))

    def from_text(self, text: str) -> str:
        """Some models write the JSON out instead, often in a code fence. Raises ValueError."""
        fenced = _FENCED.search(text)
        text = fenced[1].strip() if fenced and text[0] not in "{[" else text
        try:
            value = json.loads(text)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        fitted = fit(value, self.schema)
        return self._checked(text if fitted is value else json.dumps(fitted, ensure_ascii=False))

    def parse(self, text: str) -> Any:
        """The value for `Result.output`."""
        return self._model.model_validate_json(text) if self._model else json.loads(text)

    def _checked(self, text: str) -> str:
        try:
            value = self.parse(text)
        except ValueError as error:
            raise ValueError(re.sub(r"\n\s*For further information.*", "", describe(error))[:2000]) from None
        problems = [] if self._model else self._validator.problems(value)
        if problems:
            raise ValueError("; ".join(f"{problem.json_path}: {problem.message[:200]}" for problem in problems[:10]))
        return text


def _boxed(schema: JsonObject) -> JsonObject:
    shared: JsonObject = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    return {"type": "object", "properties": {"value": schema}, "required": ["value"], **shared}
