"""A template's recorded runs in the thread store, as the runs that a program is written from and checked on."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from langchain_core.messages import BaseMessage

from tooldeck.agent import history, run_record
from tooldeck.compiler.recordings import Recording, Recordings, Unusable
from tooldeck.config.arguments import FixedArgument
from tooldeck.errors import ConfigError
from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.replay import Made
from tooldeck.prompts.template import Template
from tooldeck.threads.messages import answer_in, calls_with_results, note, record_of, whole_of
from tooldeck.threads.notes import RunDetails
from tooldeck.threads.recorded_runs import RecordedRun, RecordedRuns
from tooldeck.threads.store import Store
from tooldeck.threads.transcript import to_messages
from tooldeck.toolbox.inventory import Inventory

_MOST_READ = 100  # of those that can serve; fewer than half are ever shown or checked on


@dataclass(frozen=True)
class OwnedRun:
    """A recorded run, with its owner's table."""

    summary: RecordedRun
    owner: str | None
    table: RecordedRuns


def runs_of(template: Template, store: Store, *, of_all_users: bool) -> list[OwnedRun]:
    """Return the project's runs of a template and its translations, the latest first: the store's user's, or all."""
    runs: list[OwnedRun] = []
    for key in {store.recorded_runs.key_of_template(version.text) for version in template.versions}:
        for owner in store.recorded_runs.owners_of(key) if of_all_users else [store.user]:
            table = store.of(owner).recorded_runs
            runs += (OwnedRun(summary, owner, table) for summary in table.of_template(key))
    return sorted(runs, key=lambda run: -run.summary.updated)


class StoredRecordings(Recordings):
    """The recorded runs of a template's present text. They all had the same system prompt and output schema."""

    how_to_record = (
        "Run the template's present text with some different values, through `tooldeck run --template` or an Agent "
        "that has record=True. A user's runs need --user or --all-users, and a batch's need its output file."
    )
    prompt: str | None = None  # the system prompt
    _has_schema = False  # the runs' is known, even if they had none

    @classmethod
    def of(cls, stored: Sequence[OwnedRun], template: Template, inventory: Inventory, prompt: str | None) -> Self:
        """Read the runs. Raises ConfigError, also if too few can serve.

        They need the latest run's system prompt unless one is given, and its schema unless the template has one.
        """
        recordings = cls(template, [], Functions(map(Function.of, inventory.tools.values())))
        recordings.prompt, recordings._has_schema = prompt, template.output is not None
        recordings._read_from(stored)
        return recordings

    def _read_from(self, stored: Sequence[OwnedRun]) -> None:
        for recorded in stored:
            if len(self.runs) >= _MOST_READ and recorded.summary.ran_by != "both":
                continue
            try:
                run = self._recording_of(recorded.summary, recorded.table)
            except Unusable as why:
                self.left_out[str(why)] += 1
            except (ConfigError, LookupError, TypeError, ValueError, AttributeError):
                self.left_out["the record is damaged"] += 1
            else:
                if any(run.row == later.row and run.repeats(later) for later in self.runs):
                    self.left_out["a later run has the same values, so it could not count as unseen"] += 1
                else:
                    self.runs.append(run)
        self.runs.reverse()
        self.check_enough()

    def _recording_of(self, recorded: RecordedRun, table: RecordedRuns) -> Recording:
        if recorded.status != "ok":
            raise Unusable("it failed, or is not finished")
        if recorded.ran_by == "program":
            raise Unusable("a program did it, so it shows nothing new")
        details = table.details_of(recorded.id)
        if details is None:
            raise Unusable("it has just been deleted")
        task, *work = to_messages(recorded.id, details.messages)
        if why := run_record.why_unfit(details, task, work):
            raise Unusable(why)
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
            raise Unusable("it had another system prompt than the latest run, or than --prompt gives")
        if not self._has_schema:
            self.template = replace(self.template, output=details.schema)
        elif details.schema != self.template.output:
            raise Unusable("it had another output schema than the latest run, or than the template or --schema gives")
        self.prompt, self._has_schema = details.prompt, True

    def _calls_in(self, work: list[BaseMessage]) -> list[Made]:
        calls = []
        for asked, result in calls_with_results(work):
            if result is None:
                continue
            noted, call = note(result), history.describe_call(asked, result)
            text, values = whole_of(result) or call.result, {"0": json.loads(noted.value)} if noted.value else {}
            made = self.made(replace(call, result=text), "0", {"values": values})
            if made is None:
                continue
            texts = None if noted.texts is None else noted.texts or [text]
            calls.append(replace(made, reply=replace(made.reply, texts=texts)))
        return calls


def fixed_in_runs(stored: Sequence[OwnedRun]) -> tuple[FixedArgument, ...]:
    """Return the arguments that the latest run's caller fixed, as shown. A program's tools will lack them too."""
    for recorded in stored:
        with contextlib.suppress(ConfigError):
            details = recorded.table.details_of(recorded.summary.id) if recorded.summary.sample else None
            if details:
                kept = details.arguments
                return tuple(FixedArgument(it["pattern"], it["name"], it["shown"], it["shown"]) for it in kept)
    return ()
