"""Decisions on calls. The one parser reads our forms, and those of LangChain's human-in-the-loop middleware."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Interrupt

from tooldeck import loop
from tooldeck.agent.options import Approve
from tooldeck.agent.result import PendingCall
from tooldeck.codes import Coded, meaning_of
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.text import digest_of, in_quotes
from tooldeck.threads.notes import CallDetails, ShownTool, WaitingCall
from tooldeck.toolbox.coercion import fit
from tooldeck.toolbox.effects import effect_of
from tooldeck.toolbox.fixed import fixed_of
from tooldeck.toolbox.tool import McpTool

DENIED = "The user denied this call, so it was not run."
_YES = ("y", "yes", "approve", "approved")
_MOST_PROBLEMS = 10
_LONGEST_QUOTE = 1000


class BadDecision(ConfigError, ValueError):
    """A decision cannot be carried out. As a ValueError, it makes LangGraph keep the interrupt for another answer."""


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What a person or a callback has decided about one call."""

    is_approved: bool
    reason: str = ""  # for a denial
    is_edit: bool = False
    arguments: object = None  # an edit's, not yet checked
    tool: object = None  # the one that an edit names, if it does
    token: object = None  # binds it to the call as a turn showed that; see `token_of`

    @classmethod
    def parse(cls, given: object, reason: str = "") -> Self:
        """Read a decision in any form. Only a clear yes approves, and other text is the reason. Raises BadDecision."""
        listed = list_in(given)
        if len(listed) > 1:
            raise BadDecision(f"{len(listed)} decisions were given. Give one, or one for each of a reply's calls.")
        given = listed[0]
        if isinstance(given, str):
            return cls(is_approved=given.strip().lower() in _YES, reason=given or reason)
        if not isinstance(given, Mapping):
            return cls(is_approved=given is True, reason=reason)
        decision = cls(
            is_approved=given.get("approved") is True or given.get("type") in ("approve", "edit"),
            reason=str(given.get("reason") or given.get("message") or reason),
            is_edit="arguments" in given,
            arguments=given.get("arguments"),
            token=given.get("approval"),
        )
        if given.get("type") != "edit":
            return decision
        action = given.get("edited_action")
        action = action if isinstance(action, Mapping) else {}
        return replace(decision, is_edit=True, arguments=action.get("args"), tool=action.get("name"))

    @property
    def denial(self) -> str:
        """What the model is told of a call that is not approved."""
        return f"{DENIED} Their reason: {self.reason}" if self.reason else DENIED

    def edit_of(self, call: PendingCall, tool: BaseTool) -> JsonObject | None:
        """Return the arguments that it gives the call in place of its own, if any. Blocks. Raises BadDecision."""
        if not (self.is_approved and self.is_edit):
            return None
        if self.tool not in (None, tool.name, call.tool):
            raise BadDecision(f'An edit may change the arguments of "{call.tool}", but not the tool. Deny it instead.')
        if self.arguments == call.arguments:
            return None
        fitted = _checked(self.arguments, call, tool)
        return None if fitted == fixed_of(tool).others_in(call.arguments) else fitted


class Approvals:
    """The decisions that a run has been given on the calls that it paused at."""

    def __init__(self) -> None:
        self.early: list[PendingCall] = []  # approved, and waiting only for the calls ahead of them
        self.tools: dict[str, ShownTool] = {}  # by call id, as each was when its call was last shown
        self.details: dict[str, CallDetails] = {}  # by call id, for those that this run has shown
        self.edited: list[str] = []  # the ids of the early ones whose arguments were changed
        self._by_id: dict[str, Decision] = {}

    def show(self, call: PendingCall, tool: BaseTool, *, is_repeat: bool) -> ShownTool:
        """Note what a call's tool is as a person is asked about it, and return that."""
        shown, earlier = as_shown(tool, call.arguments), self.tools.get(call.id)
        self.tools[call.id] = shown
        self.details[call.id] = {
            "parameters": _parameters_of(tool),
            "is_repeat": is_repeat,
            "earlier_tool": None if earlier == shown else earlier,
        }
        return shown

    def give(self, decisions: Mapping[str, Decision]) -> None:
        """Take decisions, by their calls' ids."""
        self._by_id |= decisions

    def of(self, call_id: str) -> Decision | None:
        """Return the decision on a call, if one was given."""
        return self._by_id.get(call_id)

    def withdraw(self, call_id: str) -> None:
        """Forget the decision on a call, which must be asked about again."""
        self._by_id.pop(call_id, None)

    def denies(self, call_id: str) -> bool:
        """Return whether the call has been denied."""
        return call_id in self._by_id and not self._by_id[call_id].is_approved

    def keep_early(self, call: PendingCall, edited: JsonObject | None) -> None:
        """Remember an approved call, with its final arguments, until its turn comes."""
        self.early.append(call if edited is None else replace(call, arguments=edited))
        if edited is not None:
            self.edited.append(call.id)

    def begin_reply(self) -> None:
        """Forget the decisions, since a provider may use the same ids in its next reply."""
        self._by_id, self.tools, self.details = {}, {}, {}


def call_in_interrupt(value: object) -> PendingCall | None:
    """Return the call that an interrupt asks about, or None if the interrupt is not ours."""
    if not (isinstance(value, dict) and value.keys() >= {"id", "server", "tool", "arguments"}):
        return None
    return PendingCall(**{name: value[name] for name in PendingCall.__dataclass_fields__ if name in value})


def as_shown(tool: BaseTool, arguments: JsonObject) -> ShownTool:
    """Return the facts about a tool on which a decision rests."""
    schema = tool.input_schema_as_given if isinstance(tool, McpTool) else tool.args
    return {"description": tool.description, "parameters": digest_of(schema)[:16], "effect": effect_of(tool, arguments)}


def about_change(before: ShownTool, now: ShownTool) -> str:
    """Say how a tool has changed since its call was shown. The text is empty if it has not."""
    changes = [
        f"Its {fact} was {in_quotes(old, _LONGEST_QUOTE)}, and is now {in_quotes(new, _LONGEST_QUOTE)}."
        for fact, old, new in (
            ("description", before["description"], now["description"]),
            ("effect", before["effect"], now["effect"]),
        )
        if old != new
    ]
    if before["parameters"] != now["parameters"]:
        changes.append("Its parameters are not the same.")
    return " ".join(["The tool has changed since this call was shown.", *changes]) if changes else ""


def review_of(call: PendingCall, listed: Sequence[ToolCall], tool: ShownTool) -> JsonObject:
    """Make an interrupt's value: the call, and what LangChain's clients need to offer buttons for those `listed`."""
    names = dict.fromkeys(made["name"] for made in listed)
    review: JsonObject = {
        **call.to_dict(),
        "definition": tool,
        "action_requests": [{"name": made["name"], "args": made["args"]} for made in listed],
        "review_configs": [{"action_name": name, "allowed_decisions": ["approve", "edit", "reject"]} for name in names],
    }
    if len(listed) > 1:
        review["call_ids"] = [made["id"] for made in listed]
    return review


def by_interrupt(listed: Sequence[Json], waiting: Sequence[Interrupt]) -> JsonObject:
    """Share a list of decisions out among the interrupts that wait, by their ids. The result is empty if none fit.

    The list has one for each call that an interrupt named, though some may have ended since, or one for each interrupt.
    """
    reviews = {asked.id: asked.value for asked in waiting if isinstance(asked.value, dict)}
    for review in reviews.values():
        if len(review.get("call_ids", ())) == len(listed):
            by_call = dict(zip(review["call_ids"], listed, strict=True))
            return {key: by_call[shown["id"]] for key, shown in reviews.items() if shown.get("id") in by_call}
    if len(listed) != len(waiting):
        return {}
    return {asked.id: decision for asked, decision in zip(waiting, listed, strict=True)}


async def ask(approve: Approve, call: PendingCall) -> Decision:
    """Get a callback's decision. It gets a copy, and changing the arguments there is an edit. Raises BadDecision."""
    if not callable(approve):
        return Decision.parse(approve)
    shown = copy.deepcopy(call)
    decision = Decision.parse(await loop.ask(approve, shown))
    return decision if shown == call or decision.is_edit else replace(decision, is_edit=True, arguments=shown.arguments)


def list_in(answer: object) -> Sequence[Json]:
    """Return LangChain's `decisions`, or else the answer as the only one."""
    listed = answer.get("decisions") if isinstance(answer, Mapping) else None
    return listed if isinstance(listed, list | tuple) and listed else [answer]


def token_of(pending: WaitingCall, turn: Sequence[BaseMessage]) -> str:
    """Name one waiting call for good. Its id does not: a provider may use that again, in a thread of the same name."""
    replies = sum(isinstance(message, AIMessage) for message in turn)
    return digest_of([turn[0].id, replies, pending])[:24]


def remark_on(edited: JsonObject) -> str:
    """Return what the model is told after the result of an edited call."""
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
    for name, value in call.fixed.items():
        if data.get(name, value) != value:
            raise BadDecision(f'An edit cannot change "{name}", which is fixed. Leave it as it is, or deny the call.')
    offered = _parameters_of(tool)
    schema = tool.input_schema_left if isinstance(tool, McpTool) else offered
    fitted: JsonObject = fit(fixed_of(tool).others_in(data), schema)
    problems = [*_unknown_names(fitted, call, offered), *_problems_in(fitted, schema)]
    if problems:
        raise BadDecision(Coded.of(f"{refusal}: {' '.join(problems[:_MOST_PROBLEMS])}", meaning_of(problems[0])))
    return fitted


def _parameters_of(tool: BaseTool) -> JsonObject:
    parameters: JsonObject = convert_to_openai_tool(tool)["function"]["parameters"]
    return parameters


def _unknown_names(arguments: JsonObject, call: PendingCall, schema: JsonObject) -> list[str]:
    """Most servers ignore them, so a misspelt one would run the call with a default that nobody chose."""
    known = [*schema.get("properties", ()), *call.arguments]
    if not schema.get("properties") or schema.get("additionalProperties") or schema.get("patternProperties"):
        return []
    return [f'It has no "{name}".{did_you_mean(name, known)}' for name in arguments if name not in known]


def _problems_in(arguments: JsonObject, schema: Json) -> list[str]:
    loop.load("tooldeck.validation")  # most runs check no schema
    from tooldeck.validation import Schema, bad_value

    try:
        problems = Schema(schema).problems(arguments)
    except Exception:  # the server's schema is broken, so only the server can tell
        return []
    return [bad_value(problem, f"{problem.json_path}: {problem.message[:200]}.") for problem in problems]
