"""An MCP tool as a LangChain tool."""

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from pydantic import BaseModel, PrivateAttr

from tooldeck import loop, secrets
from tooldeck.config.arguments import FixedArgument
from tooldeck.config.entry import STRICTEST_FIRST, ServerEntry
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.text import count_tokens
from tooldeck.toolbox import names, policy, schemas
from tooldeck.toolbox.coercion import fit
from tooldeck.toolbox.diagnosis import NotDelivered, Rejected, ServerError
from tooldeck.toolbox.dispatcher import Dispatcher
from tooldeck.toolbox.effects import Assessment, annotations_of
from tooldeck.toolbox.fixed import Fixed, matching, schema_without, with_nothing_lost
from tooldeck.toolbox.hiding import about_hidden, secrets_of, with_secrets
from tooldeck.toolbox.results import Outcome, to_outcome
from tooldeck.toolbox.signatures import Signature, signature_of
from tooldeck.toolbox.supervision.catalogue import Catalogue

if TYPE_CHECKING:
    from tooldeck.validation import Schema

_MAY_HAVE_RUN = "The call was not repeated; if it had begun, it may have had effects."
_LONGEST_DESCRIPTION = 1024  # OpenAI and Azure refuse more
_FAILED = "tooldeck_failed"  # in an artifact, since LangChain gives none to the result of a ToolException
_QUICK_TO_CHECK = 2000  # characters; starting a thread would take longer


class _AnyArguments(BaseModel, extra="allow"):
    pass


class McpTool(BaseTool):
    """A server's tool, as a LangChain tool.

    `metadata` has `server`, `tool` (the server's name for it), `approval` and the server's `annotations`.
    """

    metadata: JsonObject
    args_schema: JsonObject
    response_format: Literal["content_and_artifact"] = "content_and_artifact"
    handle_tool_error: bool = True

    _dispatcher: Dispatcher = PrivateAttr()
    _entry: ServerEntry = PrivateAttr()  # says whose session it calls
    _definition: JsonObject = PrivateAttr()
    _assessment: Assessment = PrivateAttr()
    _fixed: Fixed = PrivateAttr(Fixed())

    @classmethod
    def of(
        cls, dispatcher: Dispatcher, entry: ServerEntry, definition: JsonObject, arguments: Sequence[FixedArgument] = ()
    ) -> Self:
        """Make the tool from the server's definition. A caller may fix `arguments`. Raises SchemaTooLarge."""
        own_name = definition["name"]
        name = names.alias(entry.name, own_name)
        description = str(definition.get("description") or definition.get("title") or own_name).strip()
        if name != f"{entry.name}__{own_name}":  # the alias lost some of what the names say
            description = f"({entry.label or entry.name}: {own_name}) {description}"
        schema = schemas.normalise(definition.get("inputSchema"))
        fixed = Fixed.of(matching([*entry.arguments, *arguments], entry.name, own_name), schema)
        assessment = replace(policy.assessment_for(entry, definition), fixed=fixed.values)
        hints, approval = annotations_of(definition), assessment.approval_of()
        tool = cls(
            name=name,
            description=description,
            args_schema=schema_without(schema, fixed.sent),
            metadata={"server": entry.name, "tool": own_name, "approval": approval, "annotations": hints},
        )
        tool._dispatcher, tool._entry, tool._definition = dispatcher, entry, definition
        tool._assessment, tool._fixed = assessment, fixed
        return tool

    def with_fixed(self, arguments: Sequence[FixedArgument]) -> Self:
        """Internal: return the tool as a caller who fixes these arguments has it."""
        if not matching(arguments, self.server, self.own_name):
            return self
        return self.of(self._dispatcher, self._entry, self._definition, arguments)

    @property
    def fixed(self) -> Fixed:
        """Internal: the arguments that it adds to each call, and that nobody else can give."""
        return self._fixed

    @property
    def dispatcher(self) -> Dispatcher:
        """Internal: what sends its calls, which tells whose Toolbox it is from."""
        return self._dispatcher

    @property
    def server(self) -> str:
        """The name of its server in the config."""
        return str(self.metadata["server"])

    @property
    def own_name(self) -> str:
        """The name that its server gives it."""
        return str(self.metadata["tool"])

    @property
    def summary(self) -> dict[str, str]:
        """The names and description that a listing shows."""
        return {"name": self.name, "server": self.server, "tool": self.own_name, "description": self.description}

    @property
    def input_schema_as_given(self) -> Json:
        """The server's input schema, before it was made plain for providers."""
        return self._definition.get("inputSchema")

    @functools.cached_property
    def input_schema_left(self) -> Json:
        """Internal: the server's input schema, without the arguments that are fixed."""
        return schema_without(self.input_schema_as_given, self._fixed.sent)

    @property
    def output_schema_as_given(self) -> Json:
        """The server's output schema, or None if it gave none."""
        return self._definition.get("outputSchema")

    @property
    def assessment(self) -> Assessment:
        """Internal: what its calls do, and whether they ask. The functions of `toolbox.effects` read this."""
        return self._assessment

    @functools.cached_property
    def signature(self) -> Signature:
        """Internal: its line in a list of tools."""
        is_read = self._assessment.effect == "read"
        return signature_of(self.own_name, self.description, self.args_schema, is_read=is_read)

    @functools.cached_property
    def openai_spec(self) -> JsonObject:
        """The declaration in OpenAI's form. It is made once, as LangChain would convert it for every model call."""
        head, rest = self.description[:_LONGEST_DESCRIPTION], self.description[_LONGEST_DESCRIPTION:]
        parameters = {**self.args_schema, "description": rest} if rest else self.args_schema
        return {"type": "function", "function": {"name": self.name, "description": head, "parameters": parameters}}

    @functools.cached_property
    def tokens(self) -> int:
        """What offering it costs a request."""
        return count_tokens(json.dumps(self.openai_spec, ensure_ascii=False))

    @functools.cached_property
    def search_text(self) -> str:
        """The fields of a `ToolText`, as JSON."""
        return json.dumps([self.server, self.own_name, self.description, self.args_schema])

    def get_input_schema(self, config: object = None) -> type[BaseModel]:
        """Return a model that takes any arguments. The default builds a new model class on every call."""
        return _AnyArguments

    def fitted(self, arguments: JsonObject) -> JsonObject:
        """Return the arguments in the server's types, without any that are fixed, or blanks that it would refuse."""
        arguments = self._fixed.others_in(arguments)
        fitted = fit(arguments, self.input_schema_left)
        return fitted if isinstance(fitted, dict) else arguments

    async def outcome_of(self, arguments: JsonObject) -> Outcome:
        """Call it, from any loop. A server's failure is an Outcome too."""
        secrets.borrow(self._fixed.secrets)
        try:
            outcome = await self._send(self._with_fixed_values(self.fitted(arguments)))
        except (Rejected, NotDelivered) as error:
            return Outcome(f'Server "{self.server}": {error}', is_error=True)
        except ServerError as error:
            return Outcome(f'Server "{self.server}": {error}\n{_MAY_HAVE_RUN}', is_error=True)
        finally:
            secrets.give_back(self._fixed.secrets)
        if outcome.hides_a_secret:
            self._dispatcher.listener().warn(about_hidden(f'the result of "{self.name}"'))
        if not await self._fits_output_schema(outcome):
            return replace(outcome, text=f"{outcome.text}\n[This result does not match the tool's own output schema.]")
        return outcome

    def run(self, *given: Any, **options: Any) -> Any:
        """Call the tool as LangChain does, except that a failure keeps its attachments."""
        return _with_status(super().run(*given, **options))

    async def arun(self, *given: Any, **options: Any) -> Any:
        """Call the tool as `run` does, for async callers."""
        return _with_status(await super().arun(*given, **options))

    # `self` is positional-only, and nothing else is named, so that any argument name gets through.
    def _run(self, /, **arguments: Json) -> tuple[object, JsonObject | None]:
        return loop.run(self._arun(**arguments))

    async def _arun(self, /, **arguments: Json) -> tuple[object, JsonObject | None]:
        outcome = await self.outcome_of(arguments)
        on_outcome = self._dispatcher.listener().on_outcome
        if on_outcome:
            on_outcome(outcome)
        if outcome.stand_in is not None:
            return outcome.stand_in, None
        if outcome.is_error and outcome.attachments and self.handle_tool_error is True:
            return outcome.text, {"attachments": outcome.attachments, _FAILED: True}
        if outcome.is_error:
            raise ToolException(outcome.text)
        return outcome.text, {"structured_content": outcome.structured, "attachments": outcome.attachments}

    def _with_fixed_values(self, arguments: JsonObject) -> JsonObject:
        """Add the fixed values in the server's types, since a variable is always text. No blank is left out."""
        values = self._fixed.values
        fitted = fit(arguments | values, self.input_schema_as_given) if values else {}
        whole: JsonObject = with_nothing_lost(values, fitted)
        return arguments | whole

    async def _send(self, arguments: JsonObject) -> Outcome:
        client, listener = self._dispatcher.client, self._dispatcher.listener()
        check = functools.partial(self._refuse_if_stricter, arguments)
        call = functools.partial(self._dispatcher.call, self._entry, check=check)
        with_all_secrets = with_secrets(self._entry, self._fixed.secrets)
        if client is not None:  # only then are the adapters imported this early
            await loop.aload("tooldeck.toolbox.interceptors")
            from tooldeck.toolbox.interceptors import call_through

            return await call_through(client, call, with_all_secrets, self.own_name, arguments, listener)
        result = await call({"name": self.own_name, "arguments": arguments}, listener)
        return to_outcome(result, secrets_of(with_all_secrets), arguments)

    def _refuse_if_stricter(self, arguments: JsonObject, catalogue: Catalogue) -> None:
        """Raise NotDelivered if the running server's definition restricts the call more than this one does."""
        name = self.own_name
        definition = next((tool for tool in catalogue.tools if tool["name"] == name), {"name": name})
        if definition == self._definition:
            return
        now = policy.assessment_for(self._entry, definition).approval_of(arguments)
        if STRICTEST_FIRST.index(now) < STRICTEST_FIRST.index(self._assessment.approval_of(arguments)):
            change = "the config now forbids it" if now == "never" else "it now needs approval"
            raise NotDelivered(f'"{name}" was not run: it has changed, and {change}. List the tools again.')

    async def _fits_output_schema(self, outcome: Outcome) -> bool:
        if outcome.structured is None or outcome.is_error or not self._definition.get("outputSchema"):
            return True
        await loop.aload("tooldeck.validation")
        try:
            schema = self._output_schema
            may_be_slow = schema.may_be_slow or len(str(outcome.structured)) > _QUICK_TO_CHECK
            return not await loop.in_thread_if(may_be_slow, schema.problems, outcome.structured)
        except Exception:  # a broken output schema is no reason to doubt the result
            return True

    @functools.cached_property
    def _output_schema(self) -> "Schema":
        from tooldeck.validation import Schema

        return Schema(self._definition["outputSchema"])


def _with_status(result: object) -> object:
    if isinstance(result, ToolMessage) and isinstance(result.artifact, dict) and result.artifact.pop(_FAILED, False):
        result.status = "error"
    return result
