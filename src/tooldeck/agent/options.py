"""What a caller may choose for a run, and how a choice is checked."""

import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from tooldeck.agent.output import OutputType
from tooldeck.agent.result import Event, PendingCall, Result
from tooldeck.config.arguments import Arguments
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.extras import require_extra
from tooldeck.media.attached import Files
from tooldeck.prompts.template import Template
from tooldeck.toolbox.listener import Elicit
from tooldeck.toolbox.scope import Only

if TYPE_CHECKING:
    from langchain_core.messages import MessageLikeRepresentation
    from langchain_core.rate_limiters import BaseRateLimiter

    from tooldeck.programs.program import Program

GivenDecision = bool | str | Mapping[str, object] | None  # yes, no, the reason for a no, or a form that has more
Approve = bool | Callable[[PendingCall], GivenDecision | Awaitable[GivenDecision]]
Answers = bool | str | Mapping[str, object]  # one for every waiting call, or by call id, or LangChain's `decisions`
Finding = str | bool | None  # what is missing, if anything
Check = Callable[[Result], Finding | Awaitable[Finding]]
Emit = Callable[[Event], None]


class UserOptions(TypedDict, total=False):
    """Whom a run is for."""

    user: str | None  # owns the thread, and any session of its own
    credentials: Mapping[str, str] | None  # fill ${user.NAME} in the config; never stored


class SharedOptions(UserOptions, total=False):
    """The options that a run, a resume and a batch all take."""

    config: Mapping[str, Any] | None  # LangChain's: callbacks, tags, metadata
    rate_limiter: "BaseRateLimiter | None"  # waited for before each model call, off the run's clock
    context: object  # LangGraph's runtime context, for tools, middleware and interceptors; never stored
    # These narrow the Agent's own, and so do a template's.
    max_total_tokens: int | None
    only: Only | None  # servers' names, or globs over server__tool
    read_only: bool | None
    code: bool | None  # offers run_code, unless the Agent or the template says False
    check: Check | None  # is given the Result before that is final
    # These add to the Agent's own.
    arguments: Arguments | None  # by pattern, as in `only`: values that the model neither sees nor sets
    meta: Mapping[str, object] | None  # sent as each tool call's _meta
    # These replace the Agent's own for this run.
    prompt: str | os.PathLike[str] | None
    max_steps: int | None
    timeout: float | None
    elicit: Elicit | None


class ResumeOptions(SharedOptions, total=False):
    """The keyword arguments of `resume` and its other forms."""

    approve_later: Approve | None  # a run's `approve`, for the calls that are not decided here


class RunOptions(SharedOptions, total=False):
    """The keyword arguments of `run`, `stream` and their async forms."""

    variables: Mapping[str, object] | None  # makes the task a template, and fills it
    template: str | os.PathLike[str] | Template | None  # a name, a file or a question; the task is added to it
    files: Files | None  # images, PDFs, Word and text files: paths, bytes, or (name, bytes)
    thread_id: str | None
    idempotent: bool | None  # a thread that has begun is finished, and the task is not added again
    history: "Sequence[MessageLikeRepresentation] | None"  # the conversation so far, for a run with no thread
    program: "bool | Program | None"  # False leaves a template's program unused
    output_type: "OutputType | None"
    approve: Approve | None


def check_names(options: Mapping[str, object], known: Collection[str]) -> None:
    """Raise TypeError for a misspelt option, as Python would."""
    for name in options.keys() - known:
        raise TypeError(f'A run has no option "{name}".{did_you_mean(name, known)}')


def whole_number(name: str, value: int | None) -> int | None:
    """Return the value. Raises ConfigError unless it is None or a whole number above 0."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, int) or value < 1):
        raise ConfigError(f"{name} must be a whole number above 0.")
    return value


def switch(name: str, value: object) -> None:
    """Raise ConfigError unless the value is True, False or None."""
    if not isinstance(value, bool | None):
        raise ConfigError(f"{name} must be True or False.")


def share(name: str, value: float) -> float:
    """Return the value. Raises ConfigError unless it is a number from 0 to 1."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ConfigError(f"{name} must be a number from 0 to 1, such as 0.01 for one run in a hundred.")
    return value


def checks_in(check: Check | None) -> tuple[Check, ...]:
    """Return the option `check` as a tuple. Raises ConfigError unless it is a function or None."""
    if not (check is None or callable(check)):
        raise ConfigError("check must be a function that takes the Result, and returns None or what is missing.")
    return () if check is None else (check,)


def code_allowed(*choices: bool | None) -> bool | None:
    """Combine the choices for `code`: any may turn it on, and any may forbid it. Raises ConfigError."""
    for choice in choices:
        switch("code", choice)
    if False in choices:
        return False
    if True in choices:
        require_extra("code", "run_code")
        return True
    return None


def lowest(*limits: int | None) -> int | None:
    """Return the lowest of the limits, where None is no limit."""
    return min((limit for limit in limits if limit is not None), default=None)


def positive(name: str, value: float | None, setting: str = "") -> int | None:
    """Return the argument, or else the environment's setting. Raises ConfigError unless it is above 0."""
    text = os.environ.get(setting, "").strip()
    if value is None and text:
        name, value = setting, int(text) if text.isdecimal() else 0
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise ConfigError(f"{name} must be a number above 0.")
    return None if value is None else int(value)
