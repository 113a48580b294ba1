"""Runs an evaluation as a batch in which each row, a case, may have a template of its own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tooldeck import loop
from tooldeck.batch.batch import Batch
from tooldeck.batch.cases import Case, checked, forbids
from tooldeck.batch.changes import Changes
from tooldeck.batch.job import Job
from tooldeck.batch.plan import Entry, Plan, digest, no_rows, template_digest
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.programs.program import Program
from tooldeck.prompts.library import Library
from tooldeck.prompts.template import Template
from tooldeck.tables import Row
from tooldeck.text import shortened
from tooldeck.toolbox.view import View

_LONGEST_LIST = 200  # characters


class CasePlan(Plan):
    """Holds the cases, in their order."""

    def __init__(self, *, limit: int | None, settings: object, user: str | None) -> None:
        super().__init__(Template("{task}"), id_column="id", limit=limit, settings=settings, user=user)
        self.templates: dict[str, Template] = {}  # as the cases name them

    def add(self, rows: Iterable[Row], source: Path, library: Library, file_columns: Sequence[str] = ()) -> None:
        """Check, fill in and store the cases. Raises ConfigError for the first that cannot be run."""
        for row in checked(rows):
            case = Case.read(row.cells, row.where)
            try:
                if case.template and case.template not in self.templates:
                    self.templates[case.template] = loop.run(library.for_rows(case.template))
                template = self.templates.get(case.template or "")
                task = loop.run(library.task_from(case.task, template, case.variables or None))
                also = [_digest_of(template, _program_of(case, template))] if template else []
            except ConfigError as error:
                raise ConfigError(f"{row.where}: {error}") from None
            self.store(row, task, {}, also)
        if not self.size:
            raise no_rows(source)

    def check_tools(self, in_scope: View, whole: View) -> None:
        """Raise ConfigError for an expected tool that is not on offer, or a forbidden one that does not exist.

        The first would count against the model, and the second would let it pass.
        """
        offered = _tools_in(in_scope)
        for entry in self.chosen():
            case = Case.read(entry.input)
            for expected in case.tools or ():
                if not any(expected.is_named(*names) for names in offered):
                    raise _no_such_tool(f'Case {entry.id} expects the tool "{expected.tool}"', expected.tool, in_scope)
            for pattern in case.forbid:
                # The other servers are asked only when those in scope have no such tool.
                existing = (names for view in (in_scope, whole) for names in _tools_in(view, with_excluded=True))
                if not any(forbids(pattern, *names) for names in existing):
                    raise _no_such_tool(f'Case {entry.id} forbids "{pattern}"', pattern, whole)

    def refuse_repeated_writes(self, changes: Changes) -> None:
        """Raise ConfigError if a new case could be one that wrote before it was changed or renumbered."""
        ids = changes.ids_that_wrote() if any(entry.is_new for entry in self.entries()) else []
        if ids:
            listed = shortened(", ".join(ids), _LONGEST_LIST)
            raise ConfigError(
                f"Cases that have changed made writes when they last ran (id {listed}). "
                "Nothing was run. To run them again, writes and all, add --repeat-writes."
            )


class Evaluation(Batch):
    """Runs the cases that have no good record yet."""

    plan: CasePlan

    def _job_of(self, entry: Entry) -> Job:
        case = Case.read(entry.input)
        if not case.template:
            return super()._job_of(entry)
        template = self.plan.templates[case.template]
        # A batch's job would look for the program's values among the row's columns.
        job = Job.of(entry, replace(template, program=""), self.output.state.id, self.plan.user)
        program = _program_of(case, template)
        return replace(job, program=program.to_dict() if program else None)


def _program_of(case: Case, template: Template) -> Program | None:
    """Return the template's program, unless the case adds a task, which that would not see."""
    return Program.of(template, case.variables) if template.program and not case.task else None


def _digest_of(template: Template, program: Program | None) -> str:
    """Return the digest of all that a template decides about a run, since any of it may be what is under test."""
    limits = [template.only, template.read_only, template.must_call, template.max_total_tokens, template.code]
    return digest([template_digest(template, limits, None), template.servers, program.source if program else None])


def _tools_in(view: View, *, with_excluded: bool = False) -> list[tuple[str, str]]:
    """Return each tool's server and own name. `with_excluded` adds those that the config or the scope keeps out."""
    inventory = loop.run(view.inventory())
    if with_excluded:
        return [(server, tool["name"]) for server, listed in inventory.catalogues.items() for tool in listed.tools]
    return [(tool.server, tool.own_name) for tool in inventory.tools.values()]


def _no_such_tool(what: str, name: str, view: View) -> ConfigError:
    hint = did_you_mean(name, [known for names in _tools_in(view) for known in (names[1], ".".join(names))])
    why = "".join(f" {warning}" for warning in loop.run(view.inventory()).warnings)
    return ConfigError(f"{what}, which no server offers.{hint}{why} List them: tooldeck tools")
