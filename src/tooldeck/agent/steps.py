"""What a piece of middleware is given: the run, the call, and the rest of the chain."""

import functools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from langchain.agents import middleware as langchain
from langchain_core import messages
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command

from tooldeck.agent.checkpoints import Checkpoints
from tooldeck.agent.ledger import fingerprint_of
from tooldeck.agent.result import Event, ToolCall
from tooldeck.agent.run import Run
from tooldeck.config.entry import Effect
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.threads.messages import last_reply, note, with_note
from tooldeck.threads.notes import CallState, Note
from tooldeck.toolbox.effects import effect_of, needs_approval
from tooldeck.toolbox.fixed import fixed_of
from tooldeck.toolbox.listener import Delivery
from tooldeck.toolbox.results import Outcome

ModelRequest = langchain.ModelRequest[Any]
ModelResponse = langchain.ModelResponse[Any]
ToolResponse = ToolMessage | Command[Any]


@dataclass
class Call:
    """One tool call on its way through the chain. Its tool is known once `tool_selection` has found it."""

    run: Run
    request: langchain.ToolCallRequest
    tool: BaseTool | None = None
    began: float | None = None
    is_edited: bool = False  # whoever approved it changed its arguments
    undone_ahead: tuple[str, ToolMessage] | None = None  # the name and result of a write ahead that was not done
    outcomes: list[Outcome] = field(default_factory=list)  # its server's, before any middleware saw them

    @property
    def id(self) -> str:
        """The call's id, which is unique within its conversation."""
        return self.request.tool_call["id"] or ""

    @property
    def arguments(self) -> JsonObject:
        """The call's arguments, as they will be sent."""
        return self.request.tool_call["args"]

    @functools.cached_property
    def reply(self) -> AIMessage | None:
        """The reply that made it."""
        said = self.request.state["messages"]
        position = last_reply(said)
        return None if position is None else said[position]

    @property
    def calls_of_reply(self) -> list[messages.ToolCall]:
        """All the calls of that reply, in their order."""
        return self.reply.tool_calls if self.reply else []

    @property
    def metadata(self) -> JsonObject:
        """The metadata of the call's tool."""
        return (self.tool.metadata if self.tool else None) or {}

    @property
    def server(self) -> str:
        """The server's name, which is empty for the user's own tool and for one that does not exist."""
        return str(self.metadata.get("server", ""))

    @property
    def tool_name(self) -> str:
        """The name that the server gives the tool."""
        return str(self.metadata.get("tool", self.request.tool_call["name"]))

    @property
    def effect(self) -> Effect:
        """What it does, with its arguments as they are now."""
        return effect_of(self.tool, self.arguments)

    @property
    def is_safe_to_repeat(self) -> bool:
        """Whether it only reads. One that a person had to approve is sent once all the same."""
        is_decided = self.run.approvals.of(self.id) is not None
        return self.effect == "read" and not (is_decided or needs_approval(self.tool, self.arguments))

    @functools.cached_property
    def fingerprint(self) -> str:
        """What it has in common with any call that it would repeat."""
        return fingerprint_of(self.server, self.tool_name, fixed_of(self.tool).shown_with(self.arguments))

    @property
    def dropped(self) -> tuple[str, ...]:
        """The arguments that its reply gave it although they are fixed."""
        fixed = fixed_of(self.tool)
        made = (made["args"] for made in self.calls_of_reply if fixed.barred and made["id"] == self.id)
        return tuple(name for arguments in made for name in arguments if name not in fixed.others_in(arguments))

    @property
    def program(self) -> str | None:
        """The id of the program that made it, if the model did not."""
        return note(self.reply).program if self.reply else None

    @functools.cached_property
    def delivery(self) -> Delivery:
        """Whether its request has reached its server, and been answered."""
        return Delivery(at_most_once=not self.is_safe_to_repeat)

    @functools.cached_property
    def checkpoints(self) -> Checkpoints:
        """The checkpoints of a parent graph, if it has any."""
        return Checkpoints(is_blocking=self.run.is_blocking)

    def begin(self) -> float:
        """Announce it, once, and say when that was. A call that is refused is announced just before its result."""
        if self.began is None:
            self.began = time.monotonic()
            shown = ToolCall(server=self.server, tool=self.tool_name, arguments=self.arguments)
            self.run.emit(Event(type="tool_call", call_id=self.id, call=shown))
        return self.began

    def whole_of(self, result: ToolMessage) -> Json:
        """Return all that its server sent, or None if a middleware has changed the text, as by redacting it."""
        return next((outcome.whole for outcome in reversed(self.outcomes) if outcome.text == result.content), None)

    def change_arguments(self, arguments: JsonObject) -> None:
        """Give it these in place of its own."""
        self.request = self.request.override(tool_call={**self.request.tool_call, "args": arguments})
        vars(self).pop("fingerprint", None)

    def refused(self, why: str, state: CallState = "unsent") -> ToolMessage:
        """Make an error result for the model to read."""
        result = ToolMessage(why, tool_call_id=self.id, name=self.request.tool_call["name"], status="error")
        return with_note(result, Note(state=state))


def with_replies_noted(response: ModelResponse, facts: Note) -> ModelResponse:
    """Return a copy with that recorded about each of its replies."""
    noted = [with_note(made, facts) if isinstance(made, AIMessage) else made for made in response.result]
    return ModelResponse(noted, response.structured_response)


AskModel = Callable[[ModelRequest], Awaitable[ModelResponse]]
AskAs = Callable[[Run, ModelRequest], Awaitable[ModelResponse]]  # for that run, with the request's own tools
CallTool = Callable[[Call], Awaitable[ToolResponse]]
AroundModel = Callable[[Run, ModelRequest, AskModel], Awaitable[ModelResponse]]
AroundTool = Callable[[Call, CallTool], Awaitable[ToolResponse]]
