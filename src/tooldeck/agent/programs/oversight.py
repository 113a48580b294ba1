"""Counts each run of a template as it ends, starts the audits that are due, and acts on what they find."""

import logging
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

from langgraph.config import get_config

from tooldeck import loop
from tooldeck.agent import langgraph_internals as internals
from tooldeck.agent import verdict
from tooldeck.agent.programs import journal
from tooldeck.agent.programs.counting import Counter, about_failed_audits, key_of_agent, key_of_program
from tooldeck.agent.run import Run
from tooldeck.agent.steps import ModelRequest
from tooldeck.codes import coded
from tooldeck.errors import ConfigError, report_unexpected
from tooldeck.models.choice import ModelChoice
from tooldeck.threads.counts import Counts
from tooldeck.threads.messages import calls_with_results, note, record_of, start_of_turn, words_of

if TYPE_CHECKING:
    from tooldeck.agent.programs.audit import Audit
    from tooldeck.programs.functions import Functions
    from tooldeck.programs.program import Program
    from tooldeck.toolbox.inventory import Inventory

_MOST_LOGGED = 1000

log = logging.getLogger("tooldeck")


@dataclass(frozen=True)
class Begun:
    """A template's program, with the tools that it was given."""

    program: "Program"
    functions: "Functions"
    inventory: "Inventory"


@dataclass
class Overseen:
    """Holds the program that a run began or took up, even after that has ended."""

    begun: Begun | None = None


async def has_failed_audits(run: Run, program: "Program") -> bool:
    """Return whether the program's audits have set it aside."""
    return (await _counter(run, key_of_program(program.name, program.source)).read()).is_set_aside


def warn_set_aside(run: Run, text: str) -> None:
    """Give the run that warning. A node's Result is seldom read, so there it is also logged, once for each Agent."""
    run.warn(coded("program_set_aside", text))
    logged = run.resources.logged_warnings
    if text not in logged and (run.parent_state or len(internals.places_in(get_config())) > 1):
        log.warning("%s", text)
        if len(logged) < _MOST_LOGGED:
            logged.add(text)


async def count_ending(run: Run, request: ModelRequest, answer: str | None) -> None:
    """Count a run that has its answer, or has failed with none, and start its audit if one is due."""
    begun = run.state(Overseen).begun
    hand_over = next(filter(journal.is_hand_over, run.work), None)
    program_key = key_of_program(begun.program.name, begun.program.source) if begun else None
    key = note(hand_over).counted_as if hand_over else program_key
    if key is None and (hand_over or not _is_plain_run_of_template(run)):
        return
    is_ok = answer is not None and verdict.about_failed_writes(run.work, run.resources.reviewed_tools) is None
    tokens = run.budget.usage.total_tokens
    if key is None:
        if is_ok:
            await _counter(run, key_of_agent(run.settings.subject)).add(Counts(runs=1, tokens=tokens))
        return
    is_auditable = is_ok and hand_over is None and _has_only_tools_results(run) and _task_has_its_values(run)
    counter = _counter(run, key)
    more = Counts(
        runs=1, succeeded=int(is_ok), hand_overs=int(bool(hand_over)), auditable=int(is_auditable), tokens=tokens
    )
    counts = await counter.add(more)
    if begun and is_auditable and not counts.is_set_aside and is_due(counts.auditable, run.settings.audit):
        await _start_audit(run, request, begun, answer or "", counter)


def is_due(number: int, share: float) -> bool:
    """Return whether the run of that number is audited. With a share of 0.01, those are the 100th, the 200th, etc."""
    exact = Fraction(str(share))
    return int(number * exact) > int((number - 1) * exact)


def _counter(run: Run, key: str) -> Counter:
    return Counter(key, run.resources.store.counts, is_stored=run.settings.record)


def _is_plain_run_of_template(run: Run) -> bool:
    """Return whether the run shows what a program would save: the agent did the template, and nothing besides."""
    settings, messages = run.settings, run.transcript.messages
    if not settings.record or settings.files or len(messages) != len(run.work) + 1:  # only `prompts` reads these
        return False
    if settings.filled:
        return not settings.filled.added
    record = record_of(messages[0])  # a resumed run has only this
    return bool(record and record.task and not record.task["added"])


def _has_only_tools_results(run: Run) -> bool:
    """Return whether every call can be answered as it was: none was denied or edited, or has an unknown outcome."""
    results = (result and note(result) for _, result in calls_with_results(run.work))
    return all(noted and noted.state in ("done", "failed") and noted.edited is None for noted in results)


def _task_has_its_values(run: Run) -> bool:
    """Return whether the agent would see the values that the program had, which a middleware may have redacted."""
    filled, messages = run.settings.filled, run.transcript.messages
    if filled is None or not run.resources.has_middleware:
        return True
    words = words_of(messages[start_of_turn(messages)])
    return all(value.strip() in words for value in filled.to_stored()["variables"].values())


async def _start_audit(run: Run, request: ModelRequest, begun: Begun, answer: str, counter: Counter) -> None:
    await loop.aload("tooldeck.agent.programs.audit")
    from tooldeck.agent.programs.audit import Audit

    settings = run.settings
    audit = Audit(run, request, begun.program, begun.functions, begun.inventory, answer)
    work = _audit_and_count(audit, begun.program.name, settings.model, counter)
    run.resources.audits.start(work, has_rate_limiter=settings.rate_limiter is not None)


async def _audit_and_count(audit: "Audit", name: str, model: ModelChoice, counter: Counter) -> None:
    try:
        await model.connect()
    except ConfigError:  # there is no model
        return
    if model.is_scripted:  # its script has no steps for an audit
        return
    try:
        finding = await audit.carry_out()
    except Exception as error:
        report_unexpected(error, f"An audit of {name}.py")
        await counter.add(Counts(audits=1, audit_tokens=audit.tokens))
        return
    more = Counts(audits=1, audit_tokens=audit.tokens)
    if finding.verdict == "agreed":
        more += Counts(agreements=1, agreement_tokens=audit.tokens, verdicts=(True,))
    elif finding.verdict == "disagreed":
        more += Counts(disagreements=1, last_disagreement=finding.why, verdicts=(False,))
        log.warning("An audit of %s.py disagreed: %s. %s", name, finding.why, audit.quote(finding))
    else:
        log.debug("An audit of %s.py proved nothing: %s.", name, finding.why)
    counts = await counter.add(more)
    if counts.is_set_aside and finding.verdict == "disagreed":
        log.warning("%s", about_failed_audits(name))
