"""What a caller may choose for a run, and the settings that come of it."""

import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, Self, TypedDict, runtime_checkable

from tooldeck.agent.output import OutputSpec, OutputType
from tooldeck.agent.result import PendingCall
from tooldeck.config.callers import Caller
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.extras import require_extra
from tooldeck.media.attached import Attached, Files, read_files
from tooldeck.models.choice import ModelChoice
from tooldeck.prompts.library import Library
from tooldeck.prompts.template import Template
from tooldeck.threads.store import check_user
from tooldeck.toolbox.listener import Elicit
from tooldeck.toolbox.scope import Only, Scope

if TYPE_CHECKING:
    from langchain_core.messages import MessageLikeRepresentation
    from langchain_core.rate_limiters import BaseRateLimiter

    from tooldeck.programs.program import Program

Decision = bool | str | Mapping[str, object] | None  # yes, no, the reason for a no, or a form that `decisions` reads
Approve = bool | Callable[[PendingCall], Decision | Awaitable[Decision]]
Answers = bool | Mapping[str, object]  # for every waiting call, or decisions by call id, or LangChain's `decisions`


@runtime_checkable
class _Secret(Protocol):
    """Pydantic's SecretStr."""

    def get_secret_value(self) -> object: ...


class UserOptions(TypedDict, total=False):
    """Whom a run is for."""

    user: str | None  # owns the thread, and any session of its own
    credentials: Mapping[str, str] | None  # fill ${user.NAME} in the config; never stored


class SharedOptions(UserOptions, total=False):
    """Those that a run, a resume and a batch all take."""

    config: Mapping[str, Any] | None  # LangChain's: callbacks, tags, metadata
    rate_limiter: "BaseRateLimiter | None"  # waited for before each model call, off the run's clock
    context: object  # LangGraph's runtime context, for tools, middleware and interceptors; never stored
    # These narrow the Agent's own, and so do a template's.
    max_total_tokens: int | None
    only: Only | None  # servers' names, or globs over server__tool
    read_only: bool | None
    code: bool | None  # offers run_code, unless the Agent or the template says False
    # These replace the Agent's own for this run.
    prompt: str | os.PathLike[str] | None
    max_steps: int | None
    timeout: float | None
    elicit: Elicit | None


class ResumeOptions(SharedOptions, total=False):
    """The keyword arguments of `resume` and its twins."""

    approve_later: Approve | None  # a run's `approve`, for the calls that are not decided here


class RunOptions(SharedOptions, total=False):
    """The keyword arguments of `run`, `stream` and their twins."""

    variables: Mapping[str, object] | None  # makes the task a template, and fills it
    template: str | os.PathLike[str] | Template | None  # a name, a file or a question; the task is added to it
    files: Files | None  # images, PDFs, Word and text files: paths, bytes, or (name, bytes)
    thread_id: str | None
    idempotent: bool | None  # a thread that has begun is finished, and the task is not added again
    history: "Sequence[MessageLikeRepresentation] | None"  # the conversation so far, for a run with no thread
    program: "bool | Program | None"  # False leaves a template's program unused
    output_type: "OutputType | None"
    approve: Approve | None


_TAKEN_AS_GIVEN = ("max_steps", "timeout", "approve", "elicit", "rate_limiter", "context")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a run is to go. An Agent has its own, from which each run's are made."""

    model: ModelChoice
    fallback: ModelChoice | None
    context_tokens: int | None
    tool_tokens: int | None
    prompt: str
    max_steps: int
    timeout: float | None
    approve: Approve | None
    elicit: Elicit | None
    max_total_tokens: int | None = None
    output: OutputSpec | None = None
    files: tuple[Attached, ...] = ()
    subject: str = ""  # chooses the tools and the prompt's language in place of the task, so that rows share them
    servers: tuple[str, ...] = ()  # their tools are offered first when not all fit
    rate_limiter: "BaseRateLimiter | None" = None
    scope: Scope = field(default_factory=Scope)
    code: bool | None = None
    uses_programs: bool = True
    program: "Program | None" = None  # its template's
    is_recorded: bool = False
    user: str | None = None
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    context: object = field(default=None, repr=False)

    def with_options(self, options: RunOptions, library: Library, template: Template | None = None) -> Self:
        """Raises ConfigError. Blocks if the options name a prompt, a schema or files."""
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        for name in ("max_steps", "timeout"):
            positive(name, given.get(name))
        changes = {name: given[name] for name in _TAKEN_AS_GIVEN if name in given}
        changes["max_total_tokens"] = lowest(
            self.max_total_tokens,
            template.max_total_tokens if template else None,
            token_limit("max_total_tokens", given.get("max_total_tokens")),
        )
        changes["code"] = code_allowed(self.code, template.code if template else None, given.get("code"))
        changes["is_recorded"] = bool(template and template.is_recorded)
        if "prompt" in given:
            changes["prompt"] = library.system_prompt(given["prompt"])
        if "files" in given:
            changes["files"] = read_files(given["files"])
        schema = given.get("output_type", template.output if template else None)
        if schema is not None:
            changes["output"] = OutputSpec(schema)
        return replace(self.reaching(options, template), servers=template.servers if template else (), **changes)

    def program_for(self, task: str | None, options: RunOptions, template: Template | None) -> "Program | None":
        """None if more was said or given than the template, which its program would not see. Raises ConfigError."""
        chosen = options.get("program")
        if not self.uses_programs or chosen is False or template is None or task or options.get("files"):
            return None
        if not (template.program or chosen):
            return None
        from tooldeck.programs.program import Program  # most runs have none

        if isinstance(chosen, Program):  # a batch's row comes with its own
            return chosen
        switch("program", chosen)
        return Program.of(template, options.get("variables") or {}) if template.program else None

    def reaching(self, options: RunOptions, template: Template | None = None) -> Self:
        """With just the options that decide what it may reach, and as whom. Raises ConfigError."""
        user, credentials = options.get("user"), options.get("credentials")
        if user is not None:
            check_user(user)
        scope = self.scope.narrowed(options.get("only"), options.get("read_only"))
        return replace(
            self,
            scope=scope.narrowed(template.only, template.read_only) if template else scope,
            user=user or self.user,
            credentials=self.credentials if credentials is None else _copy_of_credentials(credentials),
        )

    def caller(self, thread: str | None = None) -> Caller:
        """Whom the run is for."""
        return Caller(self.user, self.credentials, thread)


def check_names(options: Mapping[str, object], known: Collection[str]) -> None:
    """Raises TypeError for a misspelt option, as Python would."""
    for name in options.keys() - known:
        raise TypeError(f'A run has no option "{name}".{did_you_mean(name, known)}')


def _copy_of_credentials(credentials: object) -> dict[str, str]:
    example = 'credentials must map names to text, such as {"CRM_TOKEN": "..."}.'
    if not isinstance(credentials, Mapping):
        raise ConfigError(example)
    copy = {}
    for name, given in credentials.items():
        value = given.get_secret_value() if isinstance(given, _Secret) else given
        if not (isinstance(name, str) and isinstance(value, str | None)):
            raise ConfigError(example)
        copy[name] = value or ""
    return copy


def token_limit(name: str, value: int | None) -> int | None:
    """Raises ConfigError unless it is None or a whole number above 0."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, int) or value < 1):
        raise ConfigError(f"{name} must be a whole number above 0.")
    return value


def switch(name: str, value: object) -> None:
    """Raises ConfigError unless it is True, False or None."""
    if not isinstance(value, bool | None):
        raise ConfigError(f"{name} must be True or False.")


def code_allowed(*choices: bool | None) -> bool | None:
    """Any may turn it on, and any may forbid it. Raises ConfigError."""
    for choice in choices:
        switch("code", choice)
    if False in choices:
        return False
    if True in choices:
        require_extra("code", "run_code")
        return True
    return None


def lowest(*limits: int | None) -> int | None:
    """None is no limit."""
    return min((limit for limit in limits if limit is not None), default=None)


def positive(name: str, value: float | None, setting: str = "") -> int | None:
    """An argument, else the environment's setting. Raises ConfigError unless it is above 0."""
    text = os.environ.get(setting, "").strip()
    if value is None and text:
        name, value = setting, int(text) if text.isdecimal() else 0
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise ConfigError(f"{name} must be a number above 0.")
    return None if value is None else int(value)
