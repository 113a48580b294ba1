"""Makes the record of a run that has ended or paused, and stores it. Nothing is written while the run works."""

import logging
import os
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from langchain_core.messages import BaseMessage, ToolMessage

from tooldeck.agent import builtins, fixed_arguments, long_results, record_limits
from tooldeck.agent.programs.recording import WholeResults
from tooldeck.agent.programs.result_values import value_and_note
from tooldeck.agent.result import Result
from tooldeck.agent.run import Run
from tooldeck.agent.run_secrets import hidden_before, secrets_of
from tooldeck.config.locations import bundled
from tooldeck.config.servers import DEFAULT_NAME
from tooldeck.programs.program import Program
from tooldeck.text import digest_of
from tooldeck.threads.messages import (
    files_of,
    is_task,
    note,
    record_of,
    start_of_turn,
    whole_of,
    with_note,
    words_of,
)
from tooldeck.threads.notes import FilledTemplate, Note, RunDetails, TurnRecord
from tooldeck.threads.recorded_runs import ID_PREFIX, RecordedRun, RecordedRuns
from tooldeck.threads.store import title_from
from tooldeck.threads.transcript import StoredTranscript, to_messages, to_row

log = logging.getLogger("tooldeck")

ENOUGH_TO_COMPILE = 8  # runs with different values


@dataclass(frozen=True)
class GivenTask:
    """How a run was asked for."""

    text: str = ""  # its task, before any middleware saw it
    template: object = None  # as the caller named it
    variables: Mapping[str, object] = field(default_factory=dict, repr=False)
    place: str = ""  # where it is in a parent graph, whose tasks need not have ids of their own
    is_resume: bool = False  # of a paused thread, which is recorded only if its beginning was


async def keep(run: Run, result: Result, asked: GivenTask, *, is_unfinished: bool = False) -> Result:
    """Record the run if it is to be recorded, and return the Result with the record's id. This never raises.

    A run that was paused or retried has the same id each time, so its record tells how it last ended.
    """
    if not (run.is_to_be_recorded and run.transcript.messages):
        return result
    draft = _Draft(run, result, asked, "unfinished" if is_unfinished else result.status)
    return replace(result, record_id=draft.id) if await run.resources.recorder.attempt(draft.save) else result


def id_of(task: BaseMessage, place: str = "") -> str:
    """Return the id of the record of the run that has this task, at that place in a parent graph."""
    return f"{ID_PREFIX}{digest_of([place, task.id])[:16]}"


def why_unfit(details: RunDetails, task: BaseMessage, work: Sequence[BaseMessage]) -> str | None:
    """Return why no program could be learnt from a template's run, however it ended, or None if one could."""
    record = record_of(task)
    if files_of(task) or (record and record.task and record.task["added"]):
        return "it was given files or more words, which a program does not see"
    if details.follows_turns:
        return "it was part of a longer conversation, which a program does not see"
    if details.servers_down:
        return "a server was unavailable when it ran"
    if details.hides_secret:
        return "a secret was hidden in its record"
    if details.is_abridged:
        return "it was too large to record whole"
    for result in work:
        if isinstance(result, ToolMessage) and result.status != "error" and (why := _why_unfit_result(note(result))):
            return why
    return None


def _why_unfit_result(noted: Note) -> str | None:
    if noted.server == builtins.SERVER:
        return "it read a resource, which a program cannot do" if noted.tool == "read_resource" else None
    if not noted.server:
        return "it called a tool that is on no server, which compiling cannot see"
    is_whole = noted.today or noted.program
    return None if is_whole else "a result was not recorded whole, as after a kill or a middleware's edit"


class _Draft:
    """A run as it was when it ended. `save` does the slow work, on another thread."""

    def __init__(self, run: Run, result: Result, asked: GivenTask, status: str) -> None:
        self._run, self._result, self._asked, self._status = run, result, asked, status
        messages = run.transcript.messages
        start = start_of_turn(messages)
        self._task, *self._work = messages[start:]
        self._follows_turns = any(map(is_task, messages[:start])) or run.transcript.has_unread_turns
        self._sent, self._wholes = dict(run.transcript.sent), dict(run.state(WholeResults))
        is_reworded = words_of(self._task) != asked.text  # as by redacting it, which the values would undo
        self._filled = None if is_reworded else run.settings.filled
        self._threads_secrets = run.transcript.thread.secrets if isinstance(run.transcript, StoredTranscript) else None
        self.id = id_of(self._task, asked.place)

    def save(self) -> bool:
        """Write the record, and return whether there is one."""
        table = self._run.resources.store.of(self._run.settings.user).recorded_runs
        earlier = table.details_of(self.id)
        if self._asked.is_resume and earlier is None:
            return False
        whole = self._details(earlier, table)
        details, text = record_limits.fit_to_store(whole, self._secrets(whole, earlier))
        recorded = self._summary(details)
        table.save(recorded, text)
        if recorded.sample:
            self._offer_to_compile(table, details)
        return True

    def _details(self, earlier: RunDetails | None, table: RecordedRuns) -> RunDetails:
        run, filled = self._run, self._filled
        known = earlier or RunDetails(messages=[], prompt="", model="", date=run.today.isoformat())
        before = to_messages(self.id, known.messages)
        begun = record_of(before[0]) if before else None
        task = filled.to_stored() if filled else begun.task if begun else None
        if filled and not filled.template.source:
            row = Program.of(replace(filled.template, program=""), filled.variables).row
            project = str(run.resources.store.project.resolve())
            known = replace(known, template=table.key_of_template(filled.template.text), project=project, row=row)
        results = {message.tool_call_id: message for message in before if isinstance(message, ToolMessage)}
        work = [
            self._made_whole(message, results, with_value=known.template is not None)
            if isinstance(message, ToolMessage)
            else self._without_redacted_row(message)
            for message in self._work
        ]
        settings = run.settings
        return replace(
            known,
            messages=[to_row(self._task, self._ending(task, begun)), *(to_row(message, None) for message in work)],
            prompt=settings.prompt,
            model=(settings.fallback if run.has_fallen_back and settings.fallback else settings.model).name,
            schema=settings.output.schema if settings.output else None,
            arguments=fixed_arguments.to_stored(settings.arguments),
            sent=self._sent,
            servers_down=sorted({*known.servers_down, *self._result.servers_down}),
            follows_turns=self._follows_turns,
        )

    def _ending(self, task: FilledTemplate | None, begun: TurnRecord | None) -> TurnRecord:
        result = self._result
        return TurnRecord(
            status=self._status,
            error=result.error,
            error_code=result.error_code,
            warnings=list(dict.fromkeys([*(begun.warnings if begun else ()), *result.warnings])),
            usage=result.usage.to_dict(),
            output=replace(result, tool_calls=[]).to_dict()["output"],
            task=task,
        )

    def _without_redacted_row(self, reply: BaseMessage) -> BaseMessage:
        """Drop a program's own copy of the template's values, unless they are known not to have been redacted."""
        begins = note(reply).begins
        return with_note(reply, Note(begins=begins | {"row": "{}"})) if begins and not self._filled else reply

    def _made_whole(self, result: ToolMessage, earlier: dict[str, ToolMessage], *, with_value: bool) -> ToolMessage:
        """Return a result with its whole text, and with what a program would have got of it."""
        before = earlier.get(result.tool_call_id)
        if result.tool_call_id not in self._wholes and before and before.content == result.content:
            return before
        noted, got = note(result), self._wholes.get(result.tool_call_id)
        if noted.cut and whole_of(result) is None:
            kept = self._run.resources.long_results.whole(self._run.settings.user, noted.result_id)
            whole = kept or (got.shown if got else "")
            if whole and whole.startswith(long_results.without_notice(str(result.text))):  # or it has been redacted
                result = with_note(result, Note(whole=whole))
        shown = whole_of(result) or str(result.text)
        if not with_value or got is None or shown != got.shown:
            return result
        _, facts = value_and_note(got.sent, got.text, shown)
        return with_note(result, replace(facts, today=self._run.today.isoformat()))

    def _secrets(self, whole: RunDetails, earlier: RunDetails | None) -> list[str]:
        """Return the secrets that the run was given, before any pause too, and those of its thread's other turns."""
        return [
            *secrets_of(self._run, self._asked.variables),
            *(hidden_before(earlier, whole) if earlier else ()),
            *(self._threads_secrets or ()),
        ]

    def _summary(self, details: RunDetails) -> RecordedRun:
        result = self._result
        task, *work = to_messages(self.id, details.messages if details.template else details.messages[:1])
        has_work = bool(result.tool_calls or details.schema)  # answers in words are not compared
        is_sample = self._status == "ok" and result.ran_by != "program" and has_work
        is_sample = is_sample and bool(details.template) and not why_unfit(details, task, work)
        return RecordedRun(
            id=self.id,
            title=_title_of(task),
            status=self._status,
            updated=time.time(),
            error_code=result.error_code,
            ran_by=result.ran_by,
            model_calls=result.usage.model_calls,
            tokens=result.usage.total_tokens,
            thread_id=self._run.stored_in,
            template=details.template,
            sample=f"{_digest_of_settings(details)} {digest_of(details.row)[:16]}" if is_sample else None,
        )

    def _offer_to_compile(self, table: RecordedRuns, details: RunDetails) -> None:
        settings = self._run.settings
        if not self._filled or self._filled.template.program or not settings.uses_programs:
            return
        template = self._filled.template
        samples = table.claim_offer(
            table.key_of_template(template.text), _digest_of_settings(details), ENOUGH_TO_COMPILE
        )
        if samples:
            name = (template.original or template).name
            owner = [] if settings.user is None else ["--user", settings.user]
            log.warning(
                'The template "%s" has %d recorded runs, which is enough to compile it. A program would save up to '
                "%.1f model calls and %s tokens on each run. To see one before you decide, %s",
                name,
                samples.count,
                samples.model_calls,
                f"{samples.tokens:,.0f}",
                self._how_to_compile(name, ["--all-users"] if samples.owners > 1 else owner),
                extra={"label": "note"},  # it is a warning only so that a library's user sees it
            )

    def _how_to_compile(self, name: str, whose: Sequence[str]) -> str:
        """Say which command finds this run's template, servers and records, and where to run it."""
        project, config, given = self._run.resources.store.project, self._run.view.config.path, self._asked.template

        def from_project(path: Path) -> str:
            return str(path.relative_to(project) if path.is_relative_to(project) else path)

        if isinstance(given, os.PathLike) or (isinstance(given, str) and given.endswith(".md")):
            name = from_project(Path(given).expanduser().absolute())
        command = ["tooldeck", "compile", name, *whose]
        if config is None:
            command += ["--project", ".", "--config", "FILE"]
            return f"list the servers in a FILE, and run this in {project}: {shlex.join(command)}"
        if config.parent != bundled() and config != project / DEFAULT_NAME:
            command += ["--config", from_project(config)]
        return f"run this in {project}: {shlex.join(command)}"


def _digest_of_settings(details: RunDetails) -> str:
    """Return a digest of what the runs that one program is learnt from must have in common."""
    return digest_of([details.prompt, details.schema])[:8]


def _title_of(task: BaseMessage) -> str:
    record = record_of(task)
    if record is None or record.task is None:
        return title_from(words_of(task))
    return title_from(f"{record.task['template']}: {', '.join(record.task['variables'].values())}".removesuffix(": "))
