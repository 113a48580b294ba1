"""Declares tools in a plainer form when a provider refuses their schemas, so that no tool can fail the others."""

import contextlib
import enum
import re
from collections.abc import Mapping, Sequence
from typing import Self

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import PrivateAttr

from tooldeck.agent.middleware.current_model import choice_behind
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse
from tooldeck.jsontypes import JsonObject
from tooldeck.models.calls import parse_arguments
from tooldeck.models.model_errors import SchemaRefused
from tooldeck.toolbox import scope
from tooldeck.toolbox.plain_schemas import BOX, PlainSchema, boxed
from tooldeck.toolbox.schemas import SchemaTooLarge, normalise

Tool = BaseTool | JsonObject

# As in "tools.3.custom", "tools[3].function" and "tools[0].function_declarations[3]", where the last one counts.
_POSITION = re.compile(r"(?:tools\[\d+\]\.function_?declarations|tools)[.\[](\d+)", re.IGNORECASE)


class Form(enum.IntEnum):
    """How a tool is declared."""

    AS_GIVEN = 0
    PLAIN = 1
    BOXED = 2


class Redeclared(BaseTool):
    """A tool's name and metadata with a plainer schema. `repair` turns a call of it into one of the original."""

    openai_spec: JsonObject
    _original: Tool = PrivateAttr()
    _plain: PlainSchema | None = PrivateAttr()

    @classmethod
    def of(cls, tool: Tool, function: JsonObject, form: Form) -> Self:
        """Make it from a tool and its declaration. A schema that is too large to make plain is boxed."""
        given = function.get("parameters") or {}
        plain = None
        if form is Form.PLAIN:
            # The rest of a long description travels with the parameters.
            described = {"description": given["description"]} if "description" in given else {}
            with contextlib.suppress(SchemaTooLarge):
                plain = PlainSchema(normalise(given) | described)
        parameters = plain.schema if plain else boxed(given)
        made = cls(
            name=function["name"],
            description=function.get("description", ""),
            metadata=getattr(tool, "metadata", None),
            args_schema=parameters,
            openai_spec={"type": "function", "function": function | {"parameters": parameters}},
        )
        made._original, made._plain = tool, plain
        return made

    @property
    def original(self) -> Tool:
        """The tool that it stands for."""
        return self._original

    def restore(self, arguments: JsonObject) -> JsonObject | None:
        """Return a call's arguments as the original takes them, or None if they cannot be read."""
        if self._plain:
            return self._plain.restore(arguments)
        if arguments.keys() != {BOX}:  # the model wrote them as the earlier calls in its history are
            return arguments
        inside = arguments[BOX]
        return inside if isinstance(inside, dict) else parse_arguments(str(inside))

    def _run(self) -> None:
        raise NotImplementedError("Calls go to the original, which is found by its name.")


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Send the request, with plainer schemas after each refusal. The forms that worked are kept for the model."""
    learned = choice_behind(run, request).schema_forms
    forms = {name: Form(form) for name, form in learned.items()}
    while True:
        tools = [_in_form(tool, forms.get(scope.name_of(tool), Form.AS_GIVEN)) for tool in request.tools]
        try:
            response = await ask(request.override(tools=tools) if forms else request)
        except SchemaRefused as error:
            plainer = _plainer(request.tools, forms, str(error))
            if not plainer:
                raise
            forms |= plainer
        else:
            learned.update(forms)
            return response


def _in_form(tool: Tool, form: Form) -> Tool:
    function = declaration_of(tool) if form else None
    return Redeclared.of(tool, function, form) if function else tool


def _plainer(tools: Sequence[Tool], forms: Mapping[str, Form], complaint: str) -> dict[str, Form]:
    """Return the next forms to try: plain for all, then boxed for the tools that are blamed, then boxed for all."""
    left = {
        position: tool
        for position, tool in enumerate(tools)
        if declaration_of(tool) and forms.get(scope.name_of(tool)) != Form.BOXED
    }
    names = {position: scope.name_of(tool) for position, tool in left.items()}
    untried = (position for position in left if names[position] not in forms)
    plain = [names[at] for at in untried if declaration_of(_in_form(left[at], Form.PLAIN)) != declaration_of(left[at])]
    if plain:
        return dict.fromkeys(plain, Form.PLAIN)
    positions, words = set(map(int, _POSITION.findall(complaint))), re.findall(r"[\w-]+", complaint)
    blamed = [name for position, name in names.items() if position in positions or name in words]
    return dict.fromkeys(blamed or names.values(), Form.BOXED)


def declaration_of(tool: Tool) -> JsonObject | None:
    """Return a tool's declaration. A provider's built-in tool has none."""
    if isinstance(tool, dict):
        return tool.get("function")
    if isinstance(tool.args_schema, dict) and not hasattr(tool, "openai_spec"):  # LangChain cannot convert every one
        return {"name": tool.name, "description": tool.description, "parameters": tool.args_schema}
    return (getattr(tool, "openai_spec", None) or convert_to_openai_tool(tool)).get("function")
