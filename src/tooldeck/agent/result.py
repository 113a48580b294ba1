"""What a run gives back: Events as it goes, and a Result at the end."""

import time
from collections.abc import Awaitable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, Self

from tooldeck.config.entry import Effect
from tooldeck.jsontypes import JsonObject
from tooldeck.threads.notes import RanBy, WaitingCall

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from tooldeck.toolbox.results import Outcome
    from tooldeck.toolbox.tool import McpTool

Status = Literal["ok", "error", "paused", "limit"]
UNCONFIRMED = ("write_failed", "check_failed")  # these runs have a whole answer, which a person should still see
ErrorCode = Literal[
    "max_steps",
    "timeout",
    "max_tokens",
    "max_total_tokens",
    "max_batch_tokens",
    "repeating",
    "no_answer",
    "invalid_output",
    "empty_reply",
    "broken_reply",
    "malformed_reply",
    "endless_reply",
    "filtered",
    "model_failed",
    "write_failed",
    "check_failed",
    "diverged",
    "bad_setup",
    "thread_busy",
    "store_failed",
    "unavailable",
    "internal",
]


@dataclass(frozen=True, kw_only=True)
class PendingCall:
    """A tool call that waits for a person's approval."""

    id: str
    server: str
    tool: str
    arguments: JsonObject
    reason: str = ""  # what whoever decides should know. Blanket approval does not cover a call that has one.
    fixed: JsonObject = field(default_factory=dict)  # those of its arguments that the caller or the config fixed

    def to_dict(self) -> WaitingCall:
        """Return it as plain JSON data."""
        call: WaitingCall = {"id": self.id, "server": self.server, "tool": self.tool, "arguments": self.arguments}
        if self.fixed:
            call["fixed"] = self.fixed
        return {**call, "reason": self.reason} if self.reason else call


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """A call that the model made, and what came of it."""

    server: str
    tool: str
    arguments: JsonObject
    result: str = ""
    is_error: bool = False
    seconds: float = 0
    outcome_unknown: bool = False  # it was sent, and no result came: it may or may not have had effects
    effect: Effect | None = None  # what the tool does; None until the call has ended, and in older records
    attachments: list[dict[str, str]] = field(default_factory=list, repr=False)  # `mime_type`, and base64 `data`

    def to_dict(self) -> JsonObject:
        """Plain JSON data."""
        left_out_if_empty = ("attachments", "outcome_unknown", "effect")
        return {key: value for key, value in vars(self).items() if value or key not in left_out_if_empty}


@dataclass(frozen=True, kw_only=True)
class Usage:
    """The tokens and cost of every model call that was made for a run."""

    input_tokens: int = 0
    output_tokens: int = 0
    model_calls: int = 0
    cached_tokens: int = 0  # those of the input that were read from the provider's cache
    reasoning_tokens: int = 0  # those of the output that were thoughts
    cost: float | None = None  # in US dollars; None unless the price of every call is known
    estimated_tokens: int = 0  # of the calls whose provider counted none

    @property
    def total_tokens(self) -> int:
        """What counts against a budget."""
        return self.input_tokens + self.output_tokens + self.estimated_tokens

    def to_dict(self) -> JsonObject:
        """Plain JSON data."""
        return {key: value for key, value in vars(self).items() if value or key != "estimated_tokens"}

    @classmethod
    def from_dict(cls, data: JsonObject) -> Self:
        """Read what `to_dict` gave, ignoring keys that a Usage does not have."""
        return cls(**_known(cls, data))

    def __add__(self, other: Self) -> Self:
        counts = {name: count + getattr(other, name) for name, count in vars(self).items() if name != "cost"}
        costs = [part.cost for part in (self, other) if part.model_calls or part.cost is not None]
        known = [cost for cost in costs if cost is not None]
        return type(self)(**counts, cost=round(sum(known), 12) if known and known == costs else None)


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a run ended. `tool_calls` and `usage` have the work that was done, whatever the status."""

    status: Status
    answer: str = ""
    output: Any = None  # an instance of `output_type`, or data that fits its JSON Schema
    error: str | None = None
    error_code: ErrorCode | None = None
    thread_id: str | None = None
    pending: list[PendingCall] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: Usage = Usage()
    ran_by: RanBy = "agent"  # or its template's program; both if that handed over
    servers_down: list[str] = field(default_factory=list)  # those in scope that were unavailable
    record_id: str | None = None  # if the run was recorded; `threads show` takes it

    @property
    def ok(self) -> bool:
        """Whether the task was done: it was answered, no write failed, and every check passed."""
        return self.status == "ok"

    def to_dict(self) -> JsonObject:
        """Plain JSON data."""
        return {
            **{key: value for key, value in vars(self).items() if value or key not in ("servers_down", "record_id")},
            "output": self.output.model_dump(mode="json") if hasattr(self.output, "model_dump") else self.output,
            "pending": [call.to_dict() for call in self.pending],
            "tool_calls": [call.to_dict() for call in self.tool_calls],
            "usage": self.usage.to_dict(),
        }

    @classmethod
    def from_dict(cls, data: JsonObject) -> Self:
        """Keys that a Result does not have are ignored."""
        nested: JsonObject = {
            "pending": [PendingCall(**_known(PendingCall, call)) for call in data.get("pending", ())],
            "tool_calls": [ToolCall(**_known(ToolCall, call)) for call in data.get("tool_calls", ())],
            "usage": Usage.from_dict(data.get("usage", {})),
        }
        return cls(**_known(cls, data) | nested)


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened in a run. Later releases may add types, so ignore those you do not know."""

    type: Literal["token", "reasoning", "retract", "tool_call", "tool_result", "progress", "log", "warning", "result"]
    text: str = ""
    call_id: str | None = None  # ties a call's progress, logs and result to it
    call: ToolCall | None = None
    progress: float | None = None  # 0 to 1, where the server knows
    result: Result | None = None

    def to_dict(self) -> JsonObject:
        """Plain JSON data, without the fields that are empty."""
        fields: JsonObject = {**vars(self), "text": str(self.text)}  # a warning's text has a class of its own
        given = {key: value for key, value in fields.items() if value not in (None, "")}
        return {key: value.to_dict() if key in ("call", "result") else value for key, value in given.items()}


class RunError(Exception):
    """Raised by a graph node whose run failed. `result` has the work so far."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return str(self.result.error)


async def timed_call(tool: "McpTool", arguments: JsonObject, calling: "Awaitable[Outcome]") -> ToolCall:
    """The record of a call that is made outside any run."""
    began = time.monotonic()
    outcome = await calling
    return ToolCall(
        server=tool.server,
        tool=tool.own_name,
        arguments=arguments,
        result=outcome.text,
        is_error=outcome.is_error,
        seconds=round(time.monotonic() - began, 3),
        attachments=outcome.attachments,
    )


def error_code_for(http_status: int) -> ErrorCode:
    """The code of a run that `tooldeck serve` refused or gave up."""
    if http_status == 409:
        return "thread_busy"
    if http_status in (429, 503):
        return "unavailable"
    return "bad_setup" if http_status < 500 else "internal"


def _known(kind: "type[DataclassInstance]", data: JsonObject) -> JsonObject:
    return {known.name: data[known.name] for known in fields(kind) if known.name in data}
