"""A template's recorded runs in the thread store, as the runs that a program is written from and checked on."""

import contextlib
import json
from dataclasses import replace
from typing import Self

from langchain_core.messages import BaseMessage

from tooldeck.agent import history, run_record
from tooldeck.compiler.recordings import Recording, Recordings, _Unusable
from tooldeck.config.arguments import FixedArgument
from tooldeck.errors import ConfigError
from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.replay import Made
from tooldeck.prompts.template import Template
from tooldeck.threads.messages import answer_in, calls_with_results, note, record_of, whole_of
from tooldeck.threads.notes import RunDetails
from tooldeck.threads.recorded_runs import RecordedRun, RecordedRuns
from tooldeck.threads.transcript import to_messages
from tooldeck.toolbox.inventory import Inventory

_MOST_READ = 100  # of those that can serve; fewer than half are ever shown or checked on


class StoredRecordings(Recordings):
    """The recorded runs of a template's present text. They all had the same system prompt and output schema."""

    prompt: str | None = None  # the system prompt
    _has_schema = False  # the runs' is known, even if they had none

    @classmethod
    def of(cls, table: RecordedRuns, template: Template, inventory: Inventory, prompt: str | None) -> Self:
        """Read one user's runs. Raises ConfigError, also if too few can serve.

        They need the latest run's system prompt unless one is given, and its schema unless the template has one.
        """
        recordings = cls(template, [], Functions(map(Function.of, inventory.tools.values())))
        recordings.prompt, recordings._has_schema = prompt, template.output is not None
        recordings._read_from(table)
        return recordings

    def _read_from(self, table: RecordedRuns) -> None:
        for recorded in _runs_of(self.template, table):
            if len(self.runs) >= _MOST_READ and recorded.ran_by != "both":
                continue
            try:
                run = self._recording_of(recorded, table)
            except _Unusable as why:
                self.left_out[str(why)] += 1
            except (ConfigError, LookupError, TypeError, ValueError, AttributeError):
                self.left_out["the record is damaged"] += 1
            else:
                if any(run.row == later.row and run.repeats(later) for later in self.runs):
                    self.left_out["a later run has the same values, so it could not count as unseen"] += 1
                else:
                    self.runs.append(run)
        self.runs.reverse()
        self._check_enough()

    def _check_enough(self) -> None:
        if len(self.runs) < 2:
            too_few = (
                "Compiling needs a run to show the model and another to check on, "
                f"and {len(self.runs)} of this template's present text can serve."
            )
            fix = (
                "Run it with some different values, through `tooldeck run --template` or an Agent that has "
                "record=True. A user's own runs need --user, and a batch's need its output file."
            )
            raise ConfigError("\n".join([too_few, *self.about_left_out(), fix]))
        if self.template.output is None and not any(run.tools for run in self.runs):
            raise ConfigError("These runs used no tool. Give the template an output schema, and run it again.")

    def _recording_of(self, recorded: RecordedRun, table: RecordedRuns) -> Recording:
        if recorded.status != "ok":
            raise _Unusable("it failed, or is not finished")
        if recorded.ran_by == "program":
            raise _Unusable("a program did it, so it shows nothing new")
        details = table.details_of(recorded.id)
        if details is None:
            raise _Unusable("it has just been deleted")
        task, *work = to_messages(recorded.id, details.messages)
        if why := run_record.why_unfit(details, task):
            raise _Unusable(why)
        calls, ending = self._calls_in(work), record_of(task)
        self._require_same_settings(details)
        return Recording(
            recorded.id,
            details.row or {},
            details.date,
            calls,
            answer_in(work[-1]),
            ending.output if ending else None,
            was_handed_over=recorded.ran_by == "both",
        )

    def _require_same_settings(self, details: RunDetails) -> None:
        if self.prompt not in (None, details.prompt):
            raise _Unusable("it had another system prompt than the latest run, or than --prompt gives")
        if not self._has_schema:
            self.template = replace(self.template, output=details.schema)
        elif details.schema != self.template.output:
            raise _Unusable("it had another output schema than the latest run, or than the template or --schema gives")
        self.prompt, self._has_schema = details.prompt, True

    def _calls_in(self, work: list[BaseMessage]) -> list[Made]:
        calls = []
        for asked, result in calls_with_results(work):
            if result is None:
                continue
            noted, call = note(result), history.describe_call(asked, result)
            is_whole = noted.today or noted.program
            values = {"0": json.loads(noted.value)} if noted.value else {}
            made = self._made(replace(call, result=whole_of(result) or call.result), "0", {"values": values})
            if made and not (is_whole or call.is_error):
                raise _Unusable("a result was not recorded whole, as after a kill or a middleware's edit")
            calls.append(made)
        return list(filter(None, calls))


def fixed_in_runs(template: Template, table: RecordedRuns) -> tuple[FixedArgument, ...]:
    """Return the arguments that the latest run's caller fixed, as shown. A program's tools will lack them too."""
    for recorded in _runs_of(template, table):
        with contextlib.suppress(ConfigError):
            details = table.details_of(recorded.id) if recorded.sample else None
            if details:
                kept = details.arguments
                return tuple(FixedArgument(it["pattern"], it["name"], it["shown"], it["shown"]) for it in kept)
    return ()


def _runs_of(template: Template, table: RecordedRuns) -> list[RecordedRun]:
    """Return its runs and those of its translations, the latest first."""
    digests = {run_record.digest_of_text(version) for version in template.versions}
    return sorted((run for digest in digests for run in table.of_template(digest)), key=lambda run: -run.updated)
