"""What was checked and what was not, for the person who decides whether the program is used."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from tooldeck.compiler.checks import Check, as_call
from tooldeck.compiler.drafting import Draft
from tooldeck.compiler.recordings import Recording, Recordings
from tooldeck.compiler.request import Brief
from tooldeck.programs.values import as_text
from tooldeck.text import shortened

_MOST_LISTED = 8  # runs that passed
_MOST_WRITES_LISTED = 3
_LONGEST_LINE = 500
_LONGEST_REMARK = 2000


def about_checks(draft: Draft, brief: Brief, recordings: Recordings) -> str:
    """Describe the checks, with the runs, since a program that copies the agent's mistake passes every check."""

    def on_one_line(text: str, longest: int) -> str:
        return shortened(" ".join(recordings.hide_secrets(text).splitlines()), longest)

    lines = [on_one_line(line, _LONGEST_LINE) for line in _lines_about(draft, brief)]
    if draft.disagreement:  # last, so that it is beside the question whether to save
        lines += [
            f"The model says that the runs disagree: {on_one_line(draft.disagreement, _LONGEST_REMARK)}",
            "It was told to hand over in that situation, where the agent may again do either. "
            "To settle it, make the template clearer and record again.",
        ]
    return "\n".join(lines)


def _lines_about(draft: Draft, brief: Brief) -> Iterator[str]:
    yield from _about_runs("Runs that the model saw", draft.seen, brief)
    yield from _about_runs("Runs that it did not see", draft.unseen, brief)
    if draft.shown_late:
        names = ", ".join(run.name for run in draft.shown_late)
        yield f"An earlier draft failed on {names}, which the model was then shown. That no longer counts as unseen."
    if draft.is_accepted:
        yield "Not checked:"
        yield from (f"  - {gap}" for gap in _gaps(draft, brief))


def why_refused(draft: Draft, brief: Brief, unmarked: Sequence[str]) -> str:
    """Say why, and what to do. `unmarked` are the tools that count as writes although nobody has marked them."""
    if draft.contradiction:
        return (
            f"The model says that the runs contradict the template: {draft.contradiction}\n"
            "If so, make the template clearer and record again, or leave that run out with --without and its name."
        )
    if draft.flaw:
        return f"The model gave no usable program. {draft.flaw} Try a larger --model."
    if not draft.has_failed:
        return "The program passed on no unseen run, so nothing speaks for it. Record more runs, or try another model."
    advice = ["The program does not do what the runs did. See whether those are right, or try a larger --model."]
    if draft.odd_runs:
        names = ", ".join(run.name for run in draft.odd_runs)
        flags = " ".join(f"--without {shlex.quote(run.name.removeprefix('row '))}" for run in draft.odd_runs)
        advice = [
            f"The program passed {len(draft.checks_that('passed'))} runs, and failed only on {names}. "
            f"If the agent was wrong there, compile again with {flags}. "
            "If it was right, the program lacks a rule: say that rule in the template, and record again."
        ]
    if unmarked:
        advice.append(
            f"These tools are not known to be reads, so their calls had to be the very same: {', '.join(unmarked)}. "
            "Name any that only read with --reads."
        )
    if brief.template.output is not None:
        advice.append("So had every field of the output, but for prose that the program asks the model for.")
    return "\n".join(advice)


def _about_runs(title: str, checks: Sequence[Check], brief: Brief) -> Iterator[str]:
    counts = Counter(check.verdict for check in checks)
    yield f"{title}: {', '.join(f'{count} {verdict}' for verdict, count in counts.items()) or 'none was checked'}."
    passed = [check for check in checks if check.verdict == "passed"]
    for check in checks:
        if check not in passed[_MOST_LISTED:]:
            yield f"  {check.run.name}, {check.verdict}: {as_text(check.run.row)}"
            details = _about_pass(check, brief) if check.verdict == "passed" else [check.why]
            yield from (f"      {line}" for line in details)


def _about_pass(check: Check, brief: Brief) -> Iterator[str]:
    yield from map(as_call, check.writes[:_MOST_WRITES_LISTED])
    if len(check.writes) > _MOST_WRITES_LISTED:
        yield f"and {len(check.writes) - _MOST_WRITES_LISTED:,} more"
    if brief.template.output is not None:
        yield f"output: {check.answer}"
    elif not check.writes:
        yield f"no writes; the agent said: {check.run.answer}"
        yield f"and the program says: {check.answer}"


def _gaps(draft: Draft, brief: Brief) -> Iterator[str]:
    checks = [*draft.seen, *draft.unseen]
    yield "Whether the runs themselves are right. A program that copies their mistake passes, so read them."
    yield "Values unlike theirs, and any branch that they do not take. A result of another shape is handed over."
    proven = {write.tool for check in draft.unseen for write in check.writes}
    unproven = [tool for tool in draft.header.writes or () if tool in brief.writes and tool not in proven]
    if unproven:
        yield f"Its calls of {', '.join(unproven)}, on any unseen run."
    excused = [function.tool for function in brief.functions if function.is_write and function.tool not in brief.writes]
    if excused:
        yield f"Whether it leaves out or repeats calls of {', '.join(excused)}, which --reads names."
    if brief.template.output is None:
        yield "Its answer, which is compared only if the template has an output schema."
    yield from sorted({gap for check in checks for gap in check.gaps})
    yield from _about_dates([check.run for check in checks])


def _about_dates(runs: Sequence[Recording]) -> Iterator[str]:
    if not all(run.is_dated for run in runs):
        yield "Its use of the date. Some runs have none recorded, and were given their file's."
    elif len({run.date for run in runs}) == 1:
        yield f"Any date but {runs[0].date}."
