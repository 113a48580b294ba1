"""What can be wrong with a reply, what the model is then told, and how the run ends if it does no better."""

from dataclasses import dataclass

from langchain_core.messages import BaseMessage

from tooldeck.agent.result import ErrorCode, Status
from tooldeck.models.endings import Ending, ending_of


@dataclass(frozen=True)
class ReplyFault:
    """Something wrong with a reply. With no `correction`, asking again would end the same way."""

    code: ErrorCode
    error: str
    correction: str | None = None
    status: Status = "error"
    is_unreadable_call: bool = False


LONGEST_REASON = 2000
_OTHER_MODEL = "Try again, or choose another model (--model)."

EMPTY = ReplyFault(
    "empty_reply",
    f"The model's replies were empty. {_OTHER_MODEL}",
    "Your reply was empty. Go on with the task: call a tool, or give your answer.",
)
BROKEN = ReplyFault(
    "broken_reply",
    f"The provider broke off the model's replies. {_OTHER_MODEL}",
    "Your reply was broken off. Give it again, whole.",
)
BAD_CALL = ReplyFault(
    "malformed_reply",
    f"The model could not write a valid tool call. {_OTHER_MODEL}",
    "Your tool call could not be read, so nothing was run. Make it again, with a listed tool and valid JSON arguments.",
    is_unreadable_call=True,
)
WRITTEN_CALL = ReplyFault(
    "malformed_reply",
    "The model kept writing tool calls as text. Turn on its host's tool-call parser, or choose another model.",
    "You wrote a tool call as text, so nothing was run. To use a listed tool, reply with the call and nothing else. "
    "If no listed tool fits, answer in plain words. If the user asked for an example, say that it is one.",
)
CUT = ReplyFault("max_tokens", "The model reached its length limit. Raise max_tokens (--max-tokens).", status="limit")
ENDLESS = ReplyFault("endless_reply", f"The model's reply went on without end, so it was stopped. {_OTHER_MODEL}")
FILTERED = ReplyFault("filtered", "The provider's filter stopped the reply. Reword the task, or choose another model.")

_ENDINGS: dict[Ending, ReplyFault] = {
    "filtered": FILTERED,
    "cut": CUT,
    "endless": ENDLESS,
    "bad_call": BAD_CALL,
    "broken": BROKEN,
}
UNCONFIRMED = "not given"  # the finish reason of a stream that may or may not have been whole


def finish_reason(reply: BaseMessage) -> str:
    """Under whichever name its provider gives it. Empty if it gives none."""
    metadata = reply.response_metadata
    details = metadata.get("incomplete_details")
    given = [details.get("reason") if isinstance(details, dict) else None]  # says more than "incomplete" does
    given += [metadata.get(key) for key in ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")]
    return next((reason for reason in given if reason and isinstance(reason, str)), "")


def in_ending(reply: BaseMessage) -> ReplyFault | None:
    """What the provider says of how the reply ended."""
    return _ENDINGS.get(ending_of(finish_reason(reply)))


def in_refusal(reply: BaseMessage) -> ReplyFault | None:
    """OpenAI's models say that they will not do a task in a field, or a block, of its own."""
    blocks = [block.get("refusal") for block in reply.content if isinstance(block, dict)]
    words = "".join(part for part in (reply.additional_kwargs.get("refusal"), *blocks) if isinstance(part, str))
    return ReplyFault("filtered", f"The model refused the task: {words[:LONGEST_REASON]}") if words else None
