"""Asks the model for a program, has it mend that from the runs that it has seen, and checks it on the rest."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tooldeck.agent.agent import Agent
from tooldeck.agent.output import OutputSpec
from tooldeck.agent.result import Result, Usage
from tooldeck.compiler import request
from tooldeck.compiler.checks import Check, Checker, Verdict, with_guesses_weighed
from tooldeck.compiler.learning import Sample, expectations_from
from tooldeck.compiler.recordings import Recording, Recordings
from tooldeck.compiler.returns import as_a_program_gets, returns_in
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json
from tooldeck.programs.expectations import Expectations
from tooldeck.programs.program import Header, name_of_prompt
from tooldeck.programs.sandbox import Reply, Request

MOST_DRAFTS = 4
_ADVICE = {
    "handed over": "(If no program could be sure of this row, keep that.)",
    "inconclusive": "(Make the run's own reads instead, if they serve. If the runs differ in those, keep to one way.)",
}

log = logging.getLogger("tooldeck")


class ModelFailed(Exception):
    """The model could not be asked."""


@dataclass
class Draft:
    """One reply of the model, and how it fared."""

    source: str = ""
    header: Header = field(default_factory=Header)
    contradiction: str = ""  # given in place of a program
    disagreement: str = ""  # the situation in which the runs differ, and so the program hands over
    flaw: str = ""  # why it was not even run
    seen: list[Check] = field(default_factory=list)
    unseen: list[Check] = field(default_factory=list)
    shown_late: Sequence[Recording] = ()  # kept back at first, until an earlier draft failed on them

    @property
    def has_failed(self) -> bool:
        """Whether it did something other than what a run did."""
        return bool(self.checks_that("failed"))

    @property
    def odd_runs(self) -> list[Recording]:
        """The runs that it failed on, if it passed at least twice as many. They may be what is wrong."""
        failed = self.checks_that("failed")
        return [check.run for check in failed] if 2 * len(failed) <= len(self.checks_that("passed")) else []

    @property
    def is_accepted(self) -> bool:
        """Whether no check failed, and it passed one that the model has not seen."""
        return not self.has_failed and any(check.verdict == "passed" for check in self.unseen)

    def checks_that(self, verdict: Verdict) -> list[Check]:
        """Return its checks with that verdict, seen or unseen."""
        return [check for check in [*self.seen, *self.unseen] if check.verdict == verdict]


class Drafting:
    """The Agent has no servers, so nothing here can call a tool. Its methods raise ModelFailed."""

    def __init__(self, agent: Agent, recordings: Recordings, brief: request.Brief) -> None:
        self.shown, self.kept_back = recordings.divided()
        self._shown_late: list[Recording] = []
        self.usage, self.count = Usage(), 0
        self._agent, self._recordings, self._brief = agent, recordings, brief
        spec = None if brief.template.output is None else OutputSpec(brief.template.output)
        self._checker = Checker(
            agent.resources.sandbox,
            recordings.functions,
            brief.writes,
            spec,
            self._answer_ask,
            recordings.hide_secrets,
            recordings.runs,
        )
        self._returns = returns_in(recordings.runs, recordings.functions)
        self._asked: dict[str, Reply] = {}

    async def best(self, say: Callable[[str], None]) -> Draft:
        """Return the last draft that can be accepted. If there is none, return the one that came nearest."""
        drafts: list[Draft] = []
        troubles: list[str] = []
        while self.count < MOST_DRAFTS:
            self.count += 1
            say(f"Asking for draft {self.count}, from {len(self.shown)} runs.")
            draft = await self._draft(drafts[-1].source if drafts else "", troubles)
            if draft.contradiction:
                return draft
            # A repair may keep the hand-over, and not say why again.
            draft.disagreement = draft.disagreement or (drafts[-1].disagreement if drafts else "")
            drafts.append(draft)
            troubles = self._troubles_with(draft)
            if draft.source and not draft.has_failed:
                await self._check_on_unseen(draft)
                troubles = troubles or self._show_a_failure(draft)
            if not troubles:
                break
            for trouble in troubles:
                log.debug("Draft %d: %s", self.count, self._recordings.hide_secrets(trouble))
        accepted = [draft for draft in drafts if draft.is_accepted]
        best = accepted[-1] if accepted else max(reversed(drafts), key=lambda draft: len(draft.checks_that("passed")))
        if best.is_accepted:
            best.header = replace(best.header, results=self._expectations_of(best))
        elif best.checks_that("passed") and not best.unseen:  # the other runs may show that one run is the odd one
            await self._check_on_unseen(best)
        return best

    async def _check_on_unseen(self, draft: Draft) -> None:
        seen = [check.run for check in draft.seen]
        unseen = [run for run in [*self._shown_late, *self.kept_back] if run not in seen]
        checks = with_guesses_weighed([*draft.seen, *await self._checks(draft, unseen, self._recordings.runs)])
        draft.seen, draft.unseen = checks[: len(seen)], checks[len(seen) :]

    def _expectations_of(self, draft: Draft) -> dict[str, Expectations]:
        """Learn from the runs that it passed, since only those show that it reads such results rightly."""
        samples = []
        for check in draft.checks_that("passed"):
            is_write = self._checker.replay_of(check.run).is_write
            samples += [Sample(call, check.run.row, is_write(call.request)) for call in check.calls]
        return expectations_from(samples, draft.source, self._recordings.hide_secrets)

    async def _draft(self, last: str, troubles: Sequence[str]) -> Draft:
        formed = [as_a_program_gets(run, self._returns, self._recordings.functions) for run in self.shown]
        shown = list(map(self._recordings.without_secrets, formed))
        text = self._recordings.hide_secrets(self._brief.request(shown, last, troubles))
        result = await self._run(text, request.INSTRUCTIONS)
        if not result.ok:
            raise ModelFailed(result.error)
        contradiction, source = request.remark_in(result.answer, "CONTRADICTION"), request.program_in(result.answer)
        if contradiction:
            return Draft(contradiction=self._recordings.hide_secrets(contradiction))
        flaw = self._flaw_in(source)
        if flaw:
            return Draft(flaw=flaw)
        draft = Draft(source, self._header_for(source), shown_late=tuple(self._shown_late))
        draft.disagreement = request.remark_in(result.answer, "DISAGREEMENT")
        draft.seen = await self._checks(draft, self.shown, self.shown)  # so nothing kept back is in what it is told
        return draft

    def _flaw_in(self, source: str) -> str:
        if not source.strip():
            return "The reply had no program in a ```python block."
        if not all(character.isprintable() or character in "\n\t" for character in source):
            return "The program had characters that a reader cannot see. Write them as escapes."
        if self._recordings.hide_secrets(source) != source:
            return "The program had a password, key or token in it. It must get that from `row` or from a tool."
        return ""

    def _header_for(self, source: str) -> Header:
        """Make a header for the tools that it names, if a run used them or they only read."""
        functions, used = self._recordings.functions, {tool for run in self._recordings.runs for tool in run.tools}
        named = [functions.by_name[name] for name in re.findall(r"\w+", source) if name in functions.by_name]
        header = Header.of(self._brief.template, (tool for tool in named if tool.tool in used or not tool.is_write))
        returns = {tool: form for tool, form in self._returns.items() if tool in header.tools}
        return replace(header, prompt=name_of_prompt(self._brief.rules), returns=returns)

    async def _checks(self, draft: Draft, runs: Sequence[Recording], others: Sequence[Recording]) -> list[Check]:
        return [await self._checker.check(draft.source, draft.header, run, others) for run in runs]

    def _troubles_with(self, draft: Draft) -> list[str]:
        """Return what to tell the model. What only proves nothing is sent back once, or until a run passes."""
        if draft.flaw:
            return [draft.flaw]
        checks = with_guesses_weighed(draft.seen)
        has_passed = any(check.verdict == "passed" for check in checks)
        unwanted = ["failed", "raised an error"]
        if self.count == 1 or not has_passed:
            unwanted += ["inconclusive"] if draft.disagreement else ["inconclusive", "handed over"]
        return [_trouble_in(check) for check in checks if check.verdict in unwanted]

    def _show_a_failure(self, draft: Draft) -> list[str]:
        """Show the model an unseen run that the draft failed on, if another remains unseen."""
        failed = next((check for check in draft.unseen if check.verdict == "failed"), None)
        if failed is None or len(self.kept_back) < 2 or self.count == MOST_DRAFTS:
            return []
        self.kept_back.remove(failed.run)
        self.shown.append(failed.run)
        self._shown_late.append(failed.run)
        return [_trouble_in(failed)]

    async def _answer_ask(self, question: Request, run: Recording) -> Reply:
        """A question that the next draft asks again is not paid for again."""
        key = json.dumps([question.arguments, run.date], sort_keys=True)
        if key not in self._asked:
            prompt, schema = question.arguments["prompt"], question.arguments["schema"]
            system = f"{self._agent.settings.prompt}\n\nAnswer as if today were {run.date}."
            try:
                result = await self._run(self._recordings.hide_secrets(prompt), system, schema)
            except ConfigError as error:  # the program's prompt is empty, or its schema is none
                return Reply(error=str(error))
            if not result.ok and result.error_code not in ("no_answer", "invalid_output"):
                raise ModelFailed(result.error)
            self._asked[key] = Reply(result.answer if schema is None else result.output, result.error)
        return self._asked[key]

    async def _run(self, task: str, system: str, schema: Json = None) -> Result:
        result = await self._agent.arun(task, prompt=system, output_type=schema)
        self.usage += result.usage
        return result


def _trouble_in(check: Check) -> str:
    advice = _ADVICE.get(check.verdict, "")
    return f"On {json.dumps(check.run.name, ensure_ascii=False)}, {check.verdict}: {check.why} {advice}".strip()
