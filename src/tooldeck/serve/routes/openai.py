"""The agent as a model for any OpenAI client. It runs its own tools, and the client keeps the conversation."""

import logging
import re
import shlex
import time
import uuid
from typing import Literal

from fastapi import APIRouter, Request, Response
from langchain_core.messages import AIMessage, BaseMessage
from pydantic import BaseModel, Field

from tooldeck import loop
from tooldeck.agent.options import RunOptions
from tooldeck.agent.result import UNCONFIRMED, Event, Result
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.media.attached import MAX_FILES, NO_TASK
from tooldeck.serve.bodies import Credentials, RunLimits, ShallowObject
from tooldeck.serve.open_webui import is_chore
from tooldeck.serve.orders import limits_in, starter_for_task
from tooldeck.serve.questions import Asked
from tooldeck.serve.refusal import Refusal
from tooldeck.serve.runs import Format, sse
from tooldeck.serve.service import Shared
from tooldeck.serve.uploads import Upload, contents_of, earlier_message

log = logging.getLogger("tooldeck")

MODEL = "tooldeck"
_TEXT_PARTS, _FILE_PARTS = ("text", "refusal"), ("image_url", "file")
_WITHDRAWN = "[The text above was withdrawn: it is not the answer.]"
_UNKNOWN = "[The outcome of `{}` is unknown. Check whether it took effect before you ask again.]"
_CONTINUE = (
    "Continue your last message from exactly where it stops, in its language. What you write is added to its end, "
    "so repeat none of it, and do not redo what it says was done."
)
_END_OF_A_WORD = re.compile(r"[a-zA-Z)][,.:;!?]?\Z")

router = APIRouter(prefix="/v1", tags=["OpenAI"], responses={"4XX": {"description": "Refused, in OpenAI's shape."}})


class ImageUrl(BaseModel):
    url: str = Field(description="A data URL. Others are never fetched.")


class File(BaseModel):
    filename: str | None = Field(None, max_length=1000)
    file_data: str = Field("", description="A data URL, or base64.")


class Part(BaseModel):
    type: str
    text: str = ""
    image_url: ImageUrl | str | None = None
    file: File | None = None

    @property
    def upload(self) -> Upload:
        if self.file:
            return Upload(name=self.file.filename or "", data=self.file.file_data)
        return Upload(data=self.image_url.url if isinstance(self.image_url, ImageUrl) else self.image_url or "")


class CompletionMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        taken = (*_TEXT_PARTS, *_FILE_PARTS) if self.role == "user" else _TEXT_PARTS
        if any(part.type not in taken for part in self.content):
            raise Refusal(400, "The agent takes only text, and image_url and file parts from the user.")
        return "\n".join(part.text for part in self.content if part.type in _TEXT_PARTS)

    @property
    def is_an_answer(self) -> bool:
        return self.role == "assistant" and bool(self.text.strip())

    @property
    def uploads(self) -> list[Upload]:
        parts = self.content if isinstance(self.content, list) else []
        return [part.upload for part in parts if part.type in _FILE_PARTS]


class NamedSchema(BaseModel):
    schema_: ShallowObject = Field({"type": "object"}, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema = NamedSchema.model_validate({})


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class CompletionRequest(RunLimits):
    """Other fields, such as `model`, `temperature` and `tools`, are accepted and ignored."""

    messages: list[CompletionMessage] = Field(min_length=1, examples=[[{"role": "user", "content": "Hello"}]])
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    tool_choice: str | ShallowObject | None = Field(None, description='With "none", the agent uses no tool.')
    credentials: Credentials = None
    user: str | ShallowObject | None = Field(None, description="Whom it is for, unless a JWT or the header says.")


@router.get("/models")
async def list_models() -> JsonObject:
    return {"object": "list", "data": [await read_model(MODEL)]}


@router.get("/models/{model}")
async def read_model(model: str) -> JsonObject:
    if model != MODEL:
        raise Refusal(404, f'The one model here is "{MODEL}".')
    return {"id": MODEL, "object": "model", "created": 0, "owned_by": MODEL}


@router.post("/chat/completions", responses={200: {"content": {"text/event-stream": {}}}})
async def complete(body: CompletionRequest, request: Request, service: Shared) -> Response:
    """System messages are added to the agent's own prompt. A last message that is the assistant's is continued."""
    if service.requester.user is None and isinstance(body.user, str) and body.user:
        service = service.saying(body.user)
    said = [message for message in body.messages if message.role == "user" or message.is_an_answer]
    if not any(message.role == "user" for message in said):
        raise Refusal(400, "There must be a message from the user.")
    continued = said[-1].text if said[-1].is_an_answer else ""
    if continued:  # few providers will go on with a message of their own
        said.append(CompletionMessage(role="user", content=_CONTINUE))
    has_files = any(message.uploads for message in said)
    earlier = await loop.in_thread(_history, said[:-1]) if has_files else _history(said[:-1])
    options: RunOptions = {**limits_in(body, service), "history": earlier}
    if said[-1].uploads:
        options["files"] = await loop.in_thread(contents_of, said[-1].uploads)
    instructions = [message.text for message in body.messages if message.role in ("system", "developer")]
    if instructions:
        # Coming after ours, a client's text is never taken for the name of a file.
        options["prompt"] = "\n\n".join([service.agent.settings.prompt, *instructions])
    texts = [message.text for message in said]
    if body.tool_choice == "none" or is_chore(request.headers, "".join(instructions), texts):
        options["only"], options["code"] = [], False
    if body.response_format and body.response_format.type != "text":
        options["output_type"] = body.response_format.json_schema.schema_
    usage = bool(body.stream_options and body.stream_options.include_usage)
    form = _Completion(
        tokens="output_type" not in options, usage=usage, user=service.requester.user, continued=continued
    )
    start = starter_for_task(said[-1].text, options, service.saying(None, body.credentials))
    return service.respond(start, form, stream=bool(body.stream))


def _history(said: list[CompletionMessage]) -> list[BaseMessage]:
    """Turn the earlier messages into a history. Only the latest files are read, as many as one task may have."""
    messages: list[BaseMessage] = []
    files_from_here = sum(len(message.uploads) for message in said)
    for message in said:
        if message.role == "user" and (message.text or message.uploads):
            is_recent = files_from_here <= MAX_FILES
            messages.append(earlier_message(message.text or NO_TASK, message.uploads, is_recent=is_recent))
        elif message.text:
            messages.append(AIMessage(message.text))
        files_from_here -= len(message.uploads)
    return messages


class _Completion(Format):
    def __init__(self, *, tokens: bool, usage: bool, user: str | None, continued: str) -> None:
        self._continued = continued
        self._sends_tokens, self._sends_usage, self._user = tokens, usage, user
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": MODEL}
        self._begun = self._in_paragraph = self._has_role = False

    def check(self, result: Result) -> None:
        for warning in result.warnings:  # a chat page shows only the text
            log.warning("/v1 %s: %s", self._head["id"], warning)
        has_doubtful_answer = result.error_code in UNCONFIRMED and self._sends_tokens
        if result.status == "error" and not has_doubtful_answer:
            raise Refusal(502, "\n".join([str(result.error), *result.warnings]))

    def whole(self, result: Result) -> JsonObject:
        text = "\n\n".join([self._opening(_text(result, self._user)), *self._doubts(result)])
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(result)}
        completion = {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(result)}
        return completion | _own_fields(result)

    def piece(self, event: Event | Asked) -> str:
        if isinstance(event, Event) and event.type == "token" and self._sends_tokens:
            return self._say(event.text)
        if isinstance(event, Event) and event.type == "reasoning":
            return self._delta({"reasoning_content": event.text})
        if isinstance(event, Event) and event.type == "retract":  # this protocol cannot take text back
            self._in_paragraph = False
            notice = self._say(_WITHDRAWN)
            self._in_paragraph = False
            return notice
        if isinstance(event, Event) and event.type == "tool_call":
            self._in_paragraph = False
        # A comment keeps the connection alive while tools report what this protocol cannot carry.
        return ": working\n\n" if isinstance(event, Event) and event.call_id else ""

    def last(self, result: Result) -> str:
        self._in_paragraph = self._in_paragraph and bool(result.ok or result.answer)
        unsaid = "" if self._in_paragraph else self._say(_text(result, self._user))
        for doubt in self._doubts(result):
            self._in_paragraph = False
            unsaid += self._say(doubt)
        finish = self._chunk(
            [{"index": 0, "delta": {}, "finish_reason": _finish_reason(result)}], **_own_fields(result)
        )
        usage = self._chunk([], usage=_usage(result)) if self._sends_usage else ""
        return f"{unsaid}{finish}{usage}data: [DONE]\n\n"

    def failure(self, refusal: Refusal) -> str:
        return sse(refusal.body("/v1/"))

    def _doubts(self, result: Result) -> list[str]:
        """Return what the reader must know whatever the model says, unless the text has to be JSON."""
        if result.error_code in UNCONFIRMED and result.answer:
            return [f"[{result.error}]"]
        unknown = dict.fromkeys(call.tool for call in result.tool_calls if call.outcome_unknown)
        return [_UNKNOWN.format(tool) for tool in unknown] if self._sends_tokens else []

    def _say(self, text: str) -> str:
        """What the model says before and after its tool calls is one message here, so a blank line parts them."""
        if not self._begun:
            text = self._opening(text)
        gap = "\n\n" if self._begun and not self._in_paragraph else ""
        self._begun = self._in_paragraph = True
        return self._delta({"content": gap + text})

    def _opening(self, text: str) -> str:
        """A client joins it to the message that it continues, and a model begins with no space."""
        needs_space = _END_OF_A_WORD.search(self._continued[-2:]) and text[:1].isascii() and text[:1].isalnum()
        return f" {text}" if needs_space else text

    def _delta(self, fields: JsonObject) -> str:
        delta = fields if self._has_role else {**fields, "role": "assistant"}
        self._has_role = True
        return self._chunk([{"index": 0, "delta": delta, "finish_reason": None}])

    def _chunk(self, choices: list[Json], **more: Json) -> str:
        return sse({**self._head, "object": "chat.completion.chunk", "choices": choices, **more})


def _text(result: Result, user: str | None) -> str:
    if not result.pending:
        return result.answer or result.error or ""
    tools = ", ".join(f"`{call.tool}`" for call in result.pending)
    command = f"tooldeck approve {result.thread_id}"
    if user is not None:
        command += f" --user {shlex.quote(user)}"
    reasons = "".join(f" {call.reason}" for call in result.pending if call.reason)
    return f"Waiting for approval to run {tools}.{reasons} Decide in tooldeck's web page, or run: `{command}`"


def _own_fields(result: Result) -> JsonObject:
    """Return the fields of tooldeck's own that have something to say."""
    fields: JsonObject = {"warnings": result.warnings, "error_code": result.error_code}
    return {name: value for name, value in fields.items() if value}


def _finish_reason(result: Result) -> str:
    return "length" if result.status == "limit" else "stop"


def _usage(result: Result) -> JsonObject:
    usage = result.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "cost": usage.cost,
    }
