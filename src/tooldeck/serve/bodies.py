"""The JSON that goes in and comes out, as OpenAPI describes it."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from tooldeck.agent.options import Answers
from tooldeck.agent.result import ErrorCode, PendingCall, Status, ToolCall, Usage
from tooldeck.agent.turn import TurnStatus
from tooldeck.codes import Code
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.serve.refusal import Refusal
from tooldeck.serve.uploads import Upload
from tooldeck.threads.notes import RanBy
from tooldeck.threads.store import MAX_ID_LENGTH, title_from

MAX_DEPTH = 64
RUN_ID = r"^[A-Za-z0-9_-]{1,100}$"


def _shallow(data: JsonObject) -> JsonObject:
    level: list[Json] = [data]
    for _ in range(MAX_DEPTH):
        inside = (item for node in level for item in (node.values() if isinstance(node, dict) else node))
        level = [item for item in inside if isinstance(item, dict | list)]
    if level:
        raise ValueError(f"JSON is limited to {MAX_DEPTH} levels of nesting")
    return data


def _title(text: str) -> str:
    if not title_from(text):
        raise ValueError("it must not be blank")
    return text


ShallowObject = Annotated[JsonObject, AfterValidator(_shallow)]
ThreadId = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]
Credentials = Annotated[
    dict[str, str] | None, Field(repr=False, description="Each fills `${user.NAME}` in the config. Never stored.")
]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class RunLimits(BaseModel):
    """The fields that narrow a run, on every route that starts one."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    only: list[str] | None = None
    """Servers' names, or globs over `server__tool`. It narrows the server's own scope."""
    read_only: bool | None = None
    """Use only the tools that are marked read-only."""
    max_steps: int | None = Field(None, ge=1)
    """At most the server's own."""
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Seconds; at most the server's own."""
    max_total_tokens: int | None = Field(None, ge=1)
    """At most the server's own."""
    code: bool | None = None
    """Whether the model may write code that calls tools. Only the server or its template can allow that."""


class RunBody(RunLimits, _Body):
    """What a new run and a resumed one both take."""

    user: str | None = None
    """Whom it is for. With a JWT, that is the token's subject."""
    credentials: Credentials = None
    questions: bool = False
    """In a stream, send a server's questions as events. Otherwise they are declined."""


class ChatBody(RunBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"message": "What is 201 * 419?"}]})

    message: str = Field(min_length=1)
    files: list[Upload] | None = None
    """Images, PDFs, Word and text files."""
    thread_id: ThreadId | None = None
    """Without it, a new thread is started."""


class TaskBody(RunBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"task": "What is 201 * 419?"}]})

    task: str | None = None
    template: str | None = Field(None, max_length=1000)
    """A name from /templates, or a question to find the nearest. Never a path."""
    variables: ShallowObject | None = None
    files: list[Upload] | None = None
    """Images, PDFs, Word and text files."""
    program: bool | None = None
    """False leaves the template's program unused."""
    output_schema: ShallowObject | None = None
    """A JSON Schema that `output` must fit."""
    thread_id: ThreadId | None = None
    """Without it, nothing is stored unless the run pauses."""


class CallDecision(_Body):
    approved: bool
    arguments: ShallowObject | None = None
    """The call runs with these in place of its own."""
    approval: str | None = None
    """The `approval` of the call as its turn showed it. If that call no longer waits, nothing is run."""


class ResumeBody(RunBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"thread_id": "t1", "approve": True}]})

    thread_id: ThreadId
    approve: bool | dict[str, bool | CallDecision]
    """Decisions by call id; calls left out go on waiting. At a turn's first pause, one decision for all will do."""
    reason: str = ""
    """What the model is told about a denial."""
    output_schema: ShallowObject | None = None
    """In place of the one that the run paused with."""

    @property
    def decisions(self) -> Answers:
        """Return the decisions in the form that the Agent takes."""
        if isinstance(self.approve, bool):
            return self.approve
        return {
            call_id: given if isinstance(given, bool) else {name: value for name, value in given if value is not None}
            for call_id, given in self.approve.items()
        }


Order = ChatBody | TaskBody | ResumeBody


class NewRun(_Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"id": "r1", "chat": {"message": "What is 201 * 419?"}}]})

    id: str = Field(pattern=RUN_ID)
    """Make a new one for each run, and send the same again if you got no reply."""
    chat: ChatBody | None = None
    run: TaskBody | None = None
    resume: ResumeBody | None = None

    @property
    def order(self) -> Order:
        """The one that was given."""
        order = self.chat or self.run or self.resume
        assert order
        return order

    @model_validator(mode="after")
    def _has_one_order(self) -> Self:
        if [self.chat, self.run, self.resume].count(None) != 2:
            raise Refusal(422, 'Give one of "chat", "run" and "resume", with the body of that route.')
        return self


class Renaming(_Body):
    title: Annotated[str, Field(max_length=1000), AfterValidator(_title)]
    """Its first 80 characters are kept, on one line."""


class AnswerBody(_Body):
    answer: ShallowObject | None
    """Values that fit the question's schema, or null to decline."""


class RunResult(BaseModel):
    status: Status
    answer: str
    output: Json
    error: str | None
    error_code: ErrorCode | None
    thread_id: str | None
    pending: list[PendingCall]
    warnings: list[str]
    tool_calls: list[ToolCall]
    usage: Usage
    ran_by: RanBy
    servers_down: list[str] = []
    record_id: str | None = None


class ChatResult(RunResult):
    content: str = Field(description="The same as `answer`.")


class DetachedResult(ChatResult):
    status: Status | Literal["unfinished"]  # type: ignore[assignment]


class RunState(BaseModel):
    id: str
    thread_id: str
    started: float = Field(description="Seconds since 1970.")
    status: TurnStatus
    result: DetachedResult | None = Field(None, description="Once it has ended.")


class Error(BaseModel):
    error: str
    code: Code | None = Field(None, description="The cause, for a client that says it in its own words.")
    subject: str | None = Field(None, description="The file, field or server that it is about.")


ERRORS: dict[int | str, JsonObject] = {"4XX": {"model": Error, "description": "Refused; `error` says why."}}
