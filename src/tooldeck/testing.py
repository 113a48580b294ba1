"""A model for your own tests: it follows a script, needs no key, and fails the test when the script does not fit."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, PrivateAttr

from tooldeck.agent import output
from tooldeck.errors import ScriptError, did_you_mean
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.models.calls import new_id
from tooldeck.text import count_tokens, shortened
from tooldeck.threads.messages import note, start_of_turn
from tooldeck.toolbox.coercion import fit
from tooldeck.validation import Schema

__all__ = ["ScriptError", "ScriptedModel", "call"]

_LONGEST_QUOTE = 300


@dataclass(frozen=True, repr=False)
class _Call:
    tool: str
    arguments: JsonObject

    def __repr__(self) -> str:
        return f"call({', '.join([repr(self.tool), *(f'{name}={value!r}' for name, value in self.arguments.items())])})"


_Reply: TypeAlias = str | _Call | Sequence[_Call] | Mapping[str, Json] | BaseModel | Exception
_Step: TypeAlias = _Reply | Callable[[list[BaseMessage]], _Reply]


def call(tool: str, /, **arguments: Json) -> _Call:
    """Make a step that calls a tool: `server__tool`, or the tool's own name if only one server offers it."""
    return _Call(tool, arguments)


@dataclass(frozen=True)
class _Request:
    """What the model was sent."""

    messages: list[BaseMessage]
    tools: list[str]


@dataclass
class _Script:
    steps: Sequence[_Step]
    phrase: str | None = None
    played: int = 0

    @property
    def title(self) -> str:
        return "The script" if self.phrase is None else f"The script for {self.phrase!r}"


class ScriptedModel(BaseChatModel):
    """A chat model whose replies are the steps of a script.

    A list of steps is played in order. A dict gives each task its own list, by a phrase in the task, and that list is
    played from its start for every such task. A step is the answer's text, a `call`, a list of calls, a structured
    answer (a dict or a Pydantic object), an exception to raise, an AIMessage to give unchecked, or a function from the
    request's messages to one of these.

    Steps that are left over fail the test at the end of its `with` block, or else of its Agent's.
    """

    _scripts: list[_Script] = PrivateAttr()
    _requests: list[_Request] = PrivateAttr(default_factory=list)
    _failures: list[ScriptError] = PrivateAttr(default_factory=list)
    _playing: threading.Lock = PrivateAttr(default_factory=threading.Lock)
    _is_entered: bool = PrivateAttr(default=False)

    def __init__(self, script: Sequence[_Step] | Mapping[str, Sequence[_Step]], /, **fields: Any) -> None:
        super().__init__(cache=False, **fields)
        by_phrase = script.items() if isinstance(script, Mapping) else [(None, script)]
        if not all(isinstance(steps, list | tuple) for _, steps in by_phrase):
            raise TypeError('A script is a list of steps, such as [call("add", a=1, b=2), "3"], or a dict of lists.')
        self._scripts = [_Script(list(steps), phrase) for phrase, steps in by_phrase]

    @property
    def requests(self) -> list[_Request]:
        """The requests so far. Each has the `messages` that were sent, and the names of the `tools` on offer."""
        return list(self._requests)

    def check(self) -> None:
        """Raise ScriptError if steps are left over, or if something caught an earlier one."""
        self.raise_failure()
        for script in self._scripts:
            left = script.steps[script.played :]
            if left:
                raise ScriptError(f"{script.title} has steps left over: {_quote(list(left))}")

    def raise_failure(self) -> None:
        """Internal: raise the script's first failure, if it has had one, so that no retry can get past that."""
        if self._failures:
            raise self._failures[0]

    def on_agent_exit(self) -> None:
        """Internal: check the script, unless the model has a `with` block of its own and so may serve another Agent."""
        if not self._is_entered:
            self.check()

    def __enter__(self) -> Self:
        self._is_entered = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self._is_entered = False
        if kind is None:
            self.check()

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[LanguageModelInput, AIMessage]:
        """Return the model with these tools offered, as any chat model does."""
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    @property
    def _llm_type(self) -> str:
        return "scripted"

    # LangChain makes the async forms of these two, on a thread, so a step that is a function may block.
    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, options.get("tools", ())))])

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        for chunk in _chunks_of(self._reply(messages, options.get("tools", ()))):
            yield ChatGenerationChunk(message=chunk)

    def _reply(self, messages: list[BaseMessage], tools: Sequence[JsonObject]) -> AIMessage:
        offered = {
            tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in tools if "function" in tool
        }
        self.raise_failure()
        if note(messages[-1]).asks_opinion:  # the guard's question is no step, and gets no opinion
            return AIMessage("", response_metadata={"finish_reason": "stop"})
        try:
            with self._playing:
                self._requests.append(_Request(list(messages), list(offered)))
                step = self._next_step(messages)
            reply = _as_message(_outcome_of(step, messages), offered)
        except ScriptError as failure:
            self._failures.append(failure)
            raise
        finish = {"finish_reason": "tool_calls" if reply.tool_calls else "stop", **reply.response_metadata}
        usage = reply.usage_metadata or _usage_of([*messages, *tools], reply)
        return reply.model_copy(update={"response_metadata": finish, "usage_metadata": usage})

    def _next_step(self, messages: list[BaseMessage]) -> _Step:
        start = start_of_turn(messages)
        script = self._script_for(messages[start].text)
        replies = sum(isinstance(message, AIMessage) for message in messages[start:])
        position = script.played if script.phrase is None else replies
        if position >= len(script.steps):
            raise ScriptError(
                f"{script.title} ran out: the model was asked for reply {position + 1}, "
                f"after the {messages[-1].type} message {_quote(str(messages[-1].text))}"
            )
        script.played = max(script.played, position + 1)
        return script.steps[position]

    def _script_for(self, task: str) -> _Script:
        """Return the script whose phrase is in the task. A task with "order 71" is not taken for "order 7"."""
        found = [script for script in self._scripts if (script.phrase or "") in task]
        longest = max(found, key=lambda script: len(script.phrase or ""), default=None)
        if longest is None or any((script.phrase or "") not in (longest.phrase or "") for script in found):
            phrases = [script.phrase for script in self._scripts]
            raise ScriptError(f"The task {_quote(str(task))} must hold exactly one of the phrases {_quote(phrases)}")
        return longest


def _outcome_of(step: _Step, messages: list[BaseMessage]) -> _Reply:
    if not callable(step):
        return step
    try:
        return step(messages)
    except Exception as error:  # such as a failed assertion, which the run would take for the model's own failure
        raise ScriptError(f"A function in the script raised {error!r}") from error


def _as_message(reply: _Reply, offered: Mapping[str, JsonObject]) -> AIMessage:
    if isinstance(reply, Exception):
        raise reply
    if isinstance(reply, AIMessage):
        return reply
    if isinstance(reply, str):
        return AIMessage(reply)
    if isinstance(reply, BaseModel | Mapping):
        if output.TOOL not in offered:
            raise ScriptError(f"The step {_quote(reply)} is a structured answer, but the run has no output_type.")
        data = reply.model_dump(mode="json", by_alias=True) if isinstance(reply, BaseModel) else reply
        reply = call(output.TOOL, **data)
    calls = [reply] if isinstance(reply, _Call) else reply
    if not (isinstance(calls, list | tuple) and calls and all(isinstance(made, _Call) for made in calls)):
        raise ScriptError(f"{_quote(reply)} is not a step. Give text, a call, a list of calls or a structured answer.")
    return AIMessage("", tool_calls=[_checked(made, offered) for made in calls])


def _checked(made: _Call, offered: Mapping[str, JsonObject]) -> ToolCall:
    names = [made.tool] if made.tool in offered else [name for name in offered if name.endswith(f"__{made.tool}")]
    if len(names) > 1:
        raise ScriptError(f"{made!r} could be any of {', '.join(names)}. Name one in full.")
    if not names:
        hint = did_you_mean(made.tool, offered)
        raise ScriptError(f"{made!r} names a tool that was not offered.{hint} These were: {_quote(list(offered))}")
    schema = offered[names[0]]
    # A schema is made plain for providers, which takes away its nulls.
    errors = Schema(schema).problems(fit(made.arguments, schema))
    problems = [f"{error.json_path}: {error.message}" for error in errors if error.instance is not None]
    if schema.get("properties") and not schema.get("additionalProperties"):
        problems += [f"it has no argument {name!r}" for name in made.arguments if name not in schema["properties"]]
    if problems:
        raise ScriptError(f"{made!r} does not fit {names[0]}: {'; '.join(problems)}")
    return tool_call(id=new_id(), name=names[0], args=json.loads(_as_json(made)))


def _as_json(made: _Call) -> str:
    try:
        return json.dumps(made.arguments)
    except (TypeError, ValueError) as error:
        raise ScriptError(f"{made!r} has an argument that is not JSON data: {error}") from None


def _chunks_of(reply: AIMessage) -> Iterator[AIMessageChunk]:
    """Yield a reply's text word by word, and then all the rest of it."""
    is_text = isinstance(reply.content, str)
    for word in re.findall(r"\s*\S+|\s+", reply.text if is_text else ""):
        yield AIMessageChunk(content=word)
    calls = [
        tool_call_chunk(id=made["id"], name=made["name"], args=json.dumps(made["args"]), index=index)
        for index, made in enumerate(reply.tool_calls)
    ]
    yield AIMessageChunk(
        content="" if is_text else reply.content,
        tool_call_chunks=calls,
        additional_kwargs=reply.additional_kwargs,
        response_metadata=reply.response_metadata,
        usage_metadata=reply.usage_metadata,
        chunk_position="last",
    )


def _usage_of(sent: Sequence[BaseMessage | JsonObject], reply: AIMessage) -> UsageMetadata:
    """Estimate a reply's usage, so that a limit on tokens can be tested."""
    read = sum(count_tokens(part.text if isinstance(part, BaseMessage) else json.dumps(part)) for part in sent)
    written = count_tokens(reply.text) + sum(count_tokens(json.dumps(made["args"])) for made in reply.tool_calls)
    return {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}


def _quote(value: object) -> str:
    return shortened(repr(value), _LONGEST_QUOTE)
