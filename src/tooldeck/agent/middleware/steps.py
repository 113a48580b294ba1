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
from tooldeck.agent.result import Event, ToolCall
from tooldeck.agent.run import Run
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.threads.messages import last_reply, note, with_note
from tooldeck.toolbox.effects import needs_approval
from tooldeck.toolbox.listener import Delivery
from tooldeck.toolbox.results import Outcome

ModelRequest = langchain.ModelRequest[Any]
ModelResponse = langchain.ModelResponse[Any]
ToolResponse = ToolMessage | Command[Any]


@dataclass
class Call:
    """One tool call on its way through the chain. Its tool is known once `tools.around_tool` has found it."""

    run: Run
    request: langchain.ToolCallRequest
    is_blocking: bool  # its graph was called as sync code
    tool: BaseTool | None = None
    began: float | None = None
    is_edited: bool = False  # whoever approved it changed its arguments
    is_outcome_unknown: bool = False  # from when it is sent until its server answers
    delivery: Delivery = field(default_factory=Delivery)
    outcomes: list[Outcome] = field(default_factory=list)  # its server's, before any middleware saw them

    @property
    def id(self) -> str:
        """Unique within its conversation."""
        return self.request.tool_call["id"] or ""

    @property
    def arguments(self) -> JsonObject:
        """As they will be sent."""
        return self.request.tool_call["args"]

    @functools.cached_property
    def reply(self) -> AIMessage | None:
        """The one that made it."""
        said = self.request.state["messages"]
        position = last_reply(said)
        return None if position is None else said[position]

    @property
    def calls_of_reply(self) -> list[messages.ToolCall]:
        """Itself and those made with it, in their order."""
        return self.reply.tool_calls if self.reply else []

    @property
    def metadata(self) -> JsonObject:
        """Its tool's."""
        return (self.tool.metadata if self.tool else None) or {}

    @property
    def server(self) -> str:
        """Empty for the user's own tool, and for one that does not exist."""
        return str(self.metadata.get("server", ""))

    @property
    def tool_name(self) -> str:
        """Its server's name for it."""
        return str(self.metadata.get("tool", self.request.tool_call["name"]))

    @property
    def needs_approval(self) -> bool:
        """A call that waited for it does so whatever the config says now."""
        return needs_approval(self.tool, self.arguments) or self.id in self.run.decisions

    @property
    def program(self) -> str | None:
        """The id of the program that made it, if the model did not."""
        return note(self.reply).get("program") if self.reply else None

    @functools.cached_property
    def checkpoints(self) -> Checkpoints:
        """A parent graph's, if it has any."""
        return Checkpoints(is_blocking=self.is_blocking)

    def begin(self) -> float:
        """Announce it, once, and say when that was. A call that is refused is announced just before its result."""
        if self.began is None:
            self.began = time.monotonic()
            shown = ToolCall(server=self.server, tool=self.tool_name, arguments=self.arguments)
            self.run.emit(Event(type="tool_call", call_id=self.id, call=shown))
        return self.began

    def whole_of(self, result: ToolMessage) -> Json:
        """All that its server sent. None if a middleware has changed the text, as one that redacts it does."""
        return next((outcome.whole for outcome in reversed(self.outcomes) if outcome.text == result.content), None)

    def refused(self, why: str) -> ToolMessage:
        """An error result, for the model to read."""
        return ToolMessage(why, tool_call_id=self.id, name=self.request.tool_call["name"], status="error")


def with_replies_noted(response: ModelResponse, **facts: object) -> ModelResponse:
    """A copy, with that recorded about each of its replies."""
    noted = [with_note(made, **facts) if isinstance(made, AIMessage) else made for made in response.result]
    return ModelResponse(noted, response.structured_response)


AskModel = Callable[[ModelRequest], Awaitable[ModelResponse]]
AskAs = Callable[[Run, ModelRequest], Awaitable[ModelResponse]]  # for that run, with the request's own tools
CallTool = Callable[[Call], Awaitable[ToolResponse]]
AroundModel = Callable[[Run, ModelRequest, AskModel], Awaitable[ModelResponse]]
AroundTool = Callable[[Call, CallTool], Awaitable[ToolResponse]]
