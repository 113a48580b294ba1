"""An MCP tool as a LlamaIndex FunctionTool."""

import copy
import uuid
from dataclasses import dataclass, field, replace

from llama_index.core.tools import FunctionTool, ToolMetadata, ToolOutput
from pydantic import ValidationError

from tooldeck import loop
from tooldeck.agent.approvals import BadDecision, ask, remark_on
from tooldeck.agent.options import Approve
from tooldeck.agent.result import PendingCall, timed_call
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.llamaindex.arguments import Arguments, problems_in
from tooldeck.toolbox.effects import needs_approval
from tooldeck.toolbox.results import Outcome
from tooldeck.toolbox.tool import McpTool
from tooldeck.toolbox.view import View


@dataclass
class _Metadata(ToolMetadata):
    parameters: JsonObject = field(default_factory=dict)

    def get_parameters_dict(self) -> JsonObject:
        """Return the plain schema that every provider accepts; Pydantic's own has references, titles and nulls."""
        return copy.deepcopy(self.parameters)  # LlamaIndex edits it


class McpFunctionTool(FunctionTool):
    """A server's tool, for LlamaIndex. A failure is an output with `is_error`, and `raw_output` is a ToolCall."""

    def __init__(self, tool: McpTool, view: View, approve: Approve | None) -> None:
        self._tool, self._view, self._approve = tool, view, approve
        self._arguments = Arguments(tool.name, tool.input_schema_left, tool.args_schema)
        spec = tool.openai_spec["function"]

        def text(*values: Json, **named: Json) -> str:
            return self.call(*values, **named).content

        async def atext(*values: Json, **named: Json) -> str:
            return (await self.acall(*values, **named)).content

        metadata = _Metadata(spec["description"], tool.name, self._arguments.model, parameters=spec["parameters"])
        super().__init__(text, metadata, atext)

    # `self` is positional-only, so that any argument name gets through.
    def __call__(self, /, *values: Json, **named: Json) -> ToolOutput:
        return self.call(*values, **named)

    def call(self, /, *values: Json, **named: Json) -> ToolOutput:
        """Call the tool."""
        return loop.run(self.acall(*values, **named))

    async def acall(self, /, *values: Json, **named: Json) -> ToolOutput:
        """Call the tool, as `call` does, for async callers."""
        # LlamaIndex passes a lone argument by position.
        given = dict(zip(self._tool.args_schema["properties"], values, strict=False)) | named
        call = await timed_call(self._tool, given, self._outcome(given))
        raw_input = {"args": (), "kwargs": given}
        return ToolOutput(self._tool.name, call.result, raw_input=raw_input, raw_output=call, is_error=call.is_error)

    async def _outcome(self, given: JsonObject) -> Outcome:
        try:
            arguments = await loop.in_thread(self._arguments.checked, given)  # a server's pattern may be slow
        except ValidationError as error:
            return Outcome(f"The call was not run. Mend its arguments:\n{problems_in(error)}", is_error=True)
        try:
            current = await self._view.current(self._tool)
        except ConfigError as error:
            return Outcome(str(error), is_error=True)
        if not needs_approval(current, current.fitted(arguments)):
            return await current.outcome_of(arguments)
        server, tool = self._tool.server, self._tool.own_name
        if self._approve is None:
            refusal = (
                "This call needs approval and nobody can be asked, so it was not run. To allow it, pass approve= to "
                f'as_tools, or set "approval": {{"{tool}": "allow"}} on the server "{server}".'
            )
            return Outcome(refusal, is_error=True)
        shown, fixed = current.fixed.shown_with(arguments), current.fixed.shown
        call = PendingCall(id=uuid.uuid4().hex, server=server, tool=tool, arguments=shown, fixed=fixed)
        return await self._decided(current, call, self._approve)

    async def _decided(self, tool: McpTool, call: PendingCall, approve: Approve) -> Outcome:
        try:
            decision = await ask(approve, call)
            edited = await loop.in_thread(decision.edit_of, call, tool)
        except BadDecision as error:
            return Outcome(f"The call was not run. {error}", is_error=True)
        if not decision.is_approved:
            return Outcome(decision.denial, is_error=True)
        if edited is None:
            return await tool.outcome_of(call.arguments)
        outcome = await tool.outcome_of(edited)
        return replace(outcome, text=f"{outcome.text}\n{remark_on(edited)}")
