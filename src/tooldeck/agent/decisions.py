"""Reads a person's decision on a call: in our forms, and in those of LangChain's human-in-the-loop middleware."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Interrupt

from tooldeck import loop
from tooldeck.agent.options import Approve
from tooldeck.agent.result import PendingCall
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.text import digest_of
from tooldeck.toolbox.coercion import fit
from tooldeck.toolbox.tool import McpTool

DENIED = "The user denied this call, so it was not run."
_YES = ("y", "yes", "approve", "approved")
_MOST_PROBLEMS = 10


class BadDecision(ConfigError, ValueError):
    """It cannot be carried out. As a ValueError, it makes LangGraph keep the interrupt for another answer."""


def review_of(call: PendingCall, listed: Sequence[ToolCall]) -> JsonObject:
    """An interrupt's value: the call, and what LangChain's clients need to offer buttons for those `listed`."""
    names = dict.fromkeys(made["name"] for made in listed)
    review = {
        **asdict(call),
        "action_requests": [{"name": made["name"], "args": made["args"]} for made in listed],
        "review_configs": [{"action_name": name, "allowed_decisions": ["approve", "edit", "reject"]} for name in names],
    }
    if len(listed) > 1:
        review["call_ids"] = [made["id"] for made in listed]
    return review


def by_interrupt(listed: Sequence[Json], waiting: Sequence[Interrupt]) -> JsonObject:
    """A client decides each call that an interrupt lists, though some may have ended since. Empty if none fit.

    Otherwise there may be one decision for each interrupt. Those are in the order of their calls.
    """
    reviews = {asked.id: asked.value for asked in waiting if isinstance(asked.value, dict)}
    for review in reviews.values():
        if len(review.get("call_ids", ())) == len(listed):
            by_call = dict(zip(review["call_ids"], listed, strict=True))
            return {key: by_call[shown["id"]] for key, shown in reviews.items() if shown.get("id") in by_call}
    if len(listed) != len(waiting):
        return {}
    return {asked.id: decision for asked, decision in zip(waiting, listed, strict=True)}


async def ask(approve: Approve, call: PendingCall) -> object:
    """A callback gets a copy. If it changes the arguments there and approves, that is an edit like any other."""
    if not callable(approve):
        return approve
    shown = replace(call, arguments=copy.deepcopy(call.arguments))
    decision = await loop.ask(approve, shown)
    if shown == call or denial_in(decision):
        return decision
    given = list_in(decision)[0]
    return {"approved": True, "arguments": shown.arguments, **(given if isinstance(given, Mapping) else {})}


def list_in(answer: object) -> Sequence[Json]:
    """LangChain's `decisions`, or else the answer as the only one."""
    listed = answer.get("decisions") if isinstance(answer, Mapping) else None
    return listed if isinstance(listed, list | tuple) and listed else [answer]


def denial_in(decision: object) -> str | None:
    """What to tell the model instead of running the call. Only a clear yes approves; other text is the reason."""
    decision = list_in(decision)[0]
    reason = decision if isinstance(decision, str) else ""
    if isinstance(decision, Mapping):
        reason = str(decision.get("reason") or decision.get("message") or "")
        decision = decision.get("approved") is True or decision.get("type") in ("approve", "edit")
    if decision is True or (isinstance(decision, str) and decision.strip().lower() in _YES):
        return None
    return f"{DENIED} Their reason: {reason}" if reason else DENIED


def token_of(pending: JsonObject, turn: Sequence[BaseMessage]) -> str:
    """Names one waiting call for good. Its id does not: a provider may use that again, in a thread of the same name."""
    replies = sum(isinstance(message, AIMessage) for message in turn)
    return digest_of([turn[0].id, replies, pending])[:24]


def edit_in(decision: object, call: PendingCall, tool: BaseTool) -> JsonObject | None:
    """The arguments that an approval gives the call in place of its own, fitted. Blocks. Raises BadDecision."""
    listed = list_in(decision)
    if len(listed) > 1:
        raise BadDecision(f"{len(listed)} decisions were given. Give one, or one for each of a reply's calls.")
    given = listed[0]
    if denial_in(given) or not isinstance(given, Mapping):
        return None
    arguments = given.get("arguments", call.arguments)
    if given.get("type") == "edit":
        action = given.get("edited_action")
        action = action if isinstance(action, Mapping) else {}
        if action.get("name", tool.name) not in (tool.name, call.tool):
            raise BadDecision(f'An edit may change the arguments of "{call.tool}", but not the tool. Deny it instead.')
        arguments = action.get("args")
    if arguments == call.arguments:
        return None
    fitted = _checked(arguments, call, tool)
    return None if fitted == call.arguments else fitted


def remark_on(edited: JsonObject) -> str:
    """For the model, after the result of an edited call."""
    arguments = json.dumps(edited, ensure_ascii=False)
    return f"[The user changed this call's arguments to {arguments} and then approved it. Do not undo that.]"


def _checked(arguments: object, call: PendingCall, tool: BaseTool) -> JsonObject:
    refusal = f'The edited arguments do not fit "{call.tool}"'
    if not isinstance(arguments, dict):
        raise BadDecision(f"{refusal}: they must be an object that has all of them.")
    try:
        data = json.loads(json.dumps(arguments, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise BadDecision(f"{refusal}: they must be JSON data. {error}.") from None
    offered = convert_to_openai_tool(tool)["function"]["parameters"]
    schema = tool.input_schema_as_given if isinstance(tool, McpTool) else offered
    fitted: JsonObject = fit(data, schema)
    problems = [*_unknown_names(fitted, call, offered), *_problems_in(fitted, schema)]
    if problems:
        raise BadDecision(f"{refusal}: {' '.join(problems[:_MOST_PROBLEMS])}")
    return fitted


def _unknown_names(arguments: JsonObject, call: PendingCall, schema: JsonObject) -> list[str]:
    """Most servers ignore them, so a misspelt one would run the call with a default that nobody chose."""
    known = [*schema.get("properties", ()), *call.arguments]
    if not schema.get("properties") or schema.get("additionalProperties") or schema.get("patternProperties"):
        return []
    return [f'It has no "{name}".{did_you_mean(name, known)}' for name in arguments if name not in known]


def _problems_in(arguments: JsonObject, schema: Json) -> list[str]:
    loop.load("tooldeck.validation")  # most runs check no schema
    from tooldeck.validation import Schema

    try:
        problems = Schema(schema).problems(arguments)
    except Exception:  # the server's schema is broken, so only the server can tell
        return []
    return [f"{problem.json_path}: {problem.message[:200]}." for problem in problems]
