"""How a run is to go: the Agent's own settings, changed by its template and by the caller's options."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from tooldeck.agent.context_shares import ContextShares
from tooldeck.agent.options import (
    Approve,
    Check,
    RunOptions,
    checks_in,
    code_allowed,
    lowest,
    positive,
    switch,
    whole_number,
)
from tooldeck.agent.output import OutputSpec
from tooldeck.config.arguments import FixedArgument, SecretValue, fixed_by_caller
from tooldeck.config.callers import Caller
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.media.attached import Attached, read_files
from tooldeck.models.choice import ModelChoice
from tooldeck.prompts.library import Library
from tooldeck.prompts.skills import Skills
from tooldeck.prompts.template import Template
from tooldeck.threads.notes import FilledTemplate
from tooldeck.threads.store import check_user
from tooldeck.toolbox.listener import Elicit
from tooldeck.toolbox.meta import meta_in
from tooldeck.toolbox.scope import Scope

if TYPE_CHECKING:
    from langchain_core.rate_limiters import BaseRateLimiter

    from tooldeck.programs.program import Program

_TAKEN_AS_GIVEN = ("max_steps", "timeout", "approve", "elicit", "rate_limiter", "context")
_LONGEST_IN_TITLE = 40  # characters of one value


@dataclass(frozen=True)
class Filled:
    """The template that a task was made from, with what was given for it."""

    template: Template
    variables: Mapping[str, object]
    added: str | None

    @property
    def title(self) -> str:
        """A title for its thread. The values that were chosen tell it from the template's other runs."""
        values = self.template.values(self.variables)
        chosen = [value for name, value in values.items() if value != self.template.defaults.get(name)]
        shown = ", ".join(value[:_LONGEST_IN_TITLE] for value in [*(chosen or values.values()), self.added] if value)
        return ": ".join(filter(None, [self.template.title or self.template.name, shown]))

    def to_stored(self) -> FilledTemplate:
        """What a turn's record keeps of it."""
        return {"template": self.template.name, "variables": self.template.values(self.variables), "added": self.added}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a run is to go. An Agent has its own, from which each run's are made."""

    model: ModelChoice
    fallback: ModelChoice | None
    context_tokens: int | None
    tool_tokens: int | None
    prompt: str
    default_prompt: str  # tooldeck's
    project_prompt: str  # what a run has if none is given
    max_steps: int
    timeout: float | None
    approve: Approve | None
    elicit: Elicit | None
    max_total_tokens: int | None = None
    is_guarded: bool = True
    checks: tuple[Check, ...] = ()  # the Agent's, then the run's
    must_call: tuple[str, ...] = ()  # its template's
    output: OutputSpec | None = None
    files: tuple[Attached, ...] = ()
    subject: str = ""  # chooses the tools and the prompt's language in place of the task, so that rows share them
    servers: tuple[str, ...] = ()  # their tools are offered first when not all fit
    rate_limiter: "BaseRateLimiter | None" = None
    scope: Scope = field(default_factory=Scope)
    skills: Skills = field(default_factory=Skills)
    code: bool | None = None
    uses_programs: bool = True
    program: "Program | None" = None  # its template's
    audit: float = 0.01  # the share of a program's runs that the agent does again
    record: bool = False  # whether the run, and what is counted of its program, may be written to the store
    keeps_whole_results: bool = False  # its thread notes what a program would get of each, for a batch's output
    filled: Filled | None = None
    can_keep_summary: bool = True  # if not, every run would pay for the same summary again
    arguments: tuple[FixedArgument, ...] = ()  # the Agent's, then the run's
    meta: JsonObject = field(default_factory=dict)
    user: str | None = None
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    context: object = field(default=None, repr=False)

    def with_options(self, options: RunOptions, library: Library, template: Template | None = None) -> Self:
        """Return the settings as a run's options change them. May block on files. Raises ConfigError."""
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        for name in ("max_steps", "timeout"):
            positive(name, given.get(name))
        changes = {name: given[name] for name in _TAKEN_AS_GIVEN if name in given}
        changes["max_total_tokens"] = lowest(
            self.max_total_tokens,
            template.max_total_tokens if template else None,
            whole_number("max_total_tokens", given.get("max_total_tokens")),
        )
        changes["code"] = code_allowed(self.code, template.code if template else None, given.get("code"))
        changes["checks"] = (*self.checks, *checks_in(given.get("check")))
        changes["meta"] = self.meta | meta_in(given.get("meta"))
        changes["must_call"] = template.must_call if template else ()
        changes["keeps_whole_results"] = bool(template and template.keeps_whole_results)
        if "prompt" in given:
            changes["prompt"] = library.system_prompt(given["prompt"])
        if "files" in given:
            changes["files"] = read_files(given["files"])
        schema = given.get("output_type", template.output if template else None)
        if schema is not None:
            changes["output"] = OutputSpec(schema)
        return replace(self.reaching(options, template), servers=template.servers if template else (), **changes)

    def program_for(self, task: str | None, options: RunOptions, template: Template | None) -> "Program | None":
        """Return the template's program, unless the run has a task or files that it would not see. Raises ConfigError.

        A program does not see the system prompt either, so it is set aside under any but the one that it was made for.
        """
        chosen = options.get("program")
        if not self.uses_programs or chosen is False or template is None or task or options.get("files"):
            return None
        if not (template.program or chosen):
            return None
        from tooldeck.programs.program import Program  # most runs have none

        if not isinstance(chosen, Program):  # a batch's row comes with its own
            switch("program", chosen)
            if not template.program:
                return None
            chosen = Program.of(template, options.get("variables") or {})
        prompt = self.prompt
        return chosen.under(prompt, is_default=prompt == self.default_prompt, is_projects=prompt == self.project_prompt)

    def reaching(self, options: RunOptions, template: Template | None = None) -> Self:
        """Apply only the options that decide what the run may reach, and as whom. Raises ConfigError."""
        user, credentials = options.get("user"), options.get("credentials")
        if user is not None:
            check_user(user)
        scope = self.scope.narrowed(options.get("only"), options.get("read_only"))
        return replace(
            self,
            scope=scope.narrowed(template.only, template.read_only) if template else scope,
            arguments=(*self.arguments, *fixed_by_caller(options.get("arguments"))),
            user=user or self.user,
            credentials=self.credentials if credentials is None else _copy_of_credentials(credentials),
        )

    async def shares(self) -> ContextShares:
        """Return how the context is shared out. Unless its size was given, that connects to the model."""
        context = self.context_tokens or (await self.model.connect()).context_tokens
        return ContextShares.within(context, self.tool_tokens)

    def caller(self, thread: str | None = None) -> Caller:
        """Whom the run is for."""
        return Caller(self.user, self.credentials, thread, arguments=self.arguments)


def _copy_of_credentials(credentials: object) -> dict[str, str]:
    example = 'credentials must map names to text, such as {"CRM_TOKEN": "..."}.'
    if not isinstance(credentials, Mapping):
        raise ConfigError(example)
    copy = {}
    for name, given in credentials.items():
        value = given.get_secret_value() if isinstance(given, SecretValue) else given
        if not (isinstance(name, str) and isinstance(value, str | None)):
            raise ConfigError(example)
        copy[name] = value or ""
    return copy
