"""Keeps the counts of programs: in the thread store for runs that are recorded, and otherwise in the process."""

import functools
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tooldeck.agent.recorder import Recorder
from tooldeck.lifetime import Resource
from tooldeck.text import digest_of
from tooldeck.threads.counts import DISAGREEMENTS_TO_SET_ASIDE, VERDICTS_KEPT, Counts, CountTable

_MOST_KEYS = 10_000  # in one process


def key_of_program(name: str, source: str) -> str:
    """Return the key of a program's counts. They start again when its text changes."""
    return f"program {digest_of([name, source])[:24]}"


def key_of_agent(subject: str) -> str:
    """Return the key of the agent's own runs of a template. Its `subject` also reaches workers and resumed runs."""
    return f"agent {digest_of(subject)[:24]}"


def about_failed_audits(name: str) -> str:
    """Return the warning for a program that its audits have set aside, with the way to put it back."""
    return (
        f"The program {name}.py was set aside, since the agent disagreed with it in {DISAGREEMENTS_TO_SET_ASIDE} of "
        f"its last {VERDICTS_KEPT} audits. To put it back, change the file or compile it again."
    )


def tokens_saved(program: Counts, by_agent: Iterable[Counts]) -> int | None:
    """Return what the agent would have used for the program's successful runs, less all that its runs and audits used.

    That may be negative. It is None until the agent has done the template once, in a run or in an audit that agreed.
    """
    agent = sum(by_agent, Counts(runs=program.agreements, tokens=program.agreement_tokens))
    if not agent.runs:
        return None
    return round(program.succeeded * agent.tokens / agent.runs) - program.tokens - program.audit_tokens


@dataclass
class _Known:
    """What this process knows of one key."""

    stored: Counts = field(default_factory=Counts)  # as the store last gave them
    unsaved: Counts = field(default_factory=Counts)


@dataclass
class _Memory:
    lock: threading.Lock = field(default_factory=threading.Lock)
    known: dict[tuple[str, Path, bool], _Known] = field(default_factory=dict)  # by key, project and `is_stored`
    recorder: Recorder = field(default_factory=lambda: Recorder("Programs' counts are kept in this process for now."))


async def _drop(memory: _Memory) -> None:
    """Close nothing, since the counts hold only memory."""


# A forked child starts afresh, or it would store its parent's unsaved counts a second time.
in_process = Resource(_Memory, _drop)


class Counter:
    """Counts under one key. A `table` that fails is tried again later, and the process counts meanwhile."""

    def __init__(self, key: str, table: CountTable, *, is_stored: bool) -> None:
        self._key, self._table, self._memory = key, table if is_stored else None, in_process.get()
        with self._memory.lock:
            all_known, place = self._memory.known, (key, table.project, is_stored)
            self._known = all_known[place] = all_known.pop(place, _Known())
            if len(all_known) > _MOST_KEYS:
                del all_known[next(iter(all_known))]

    async def read(self) -> Counts:
        """Return the counts as they are now."""
        if self._table:
            await self._memory.recorder.attempt(functools.partial(self._load, self._table))
        return self._keep(Counts())

    async def add(self, more: Counts) -> Counts:
        """Add to the counts, and return the sum."""
        if self._table is None or self._memory.recorder.is_resting:
            return self._keep(more)
        stored = await self._memory.recorder.attempt(functools.partial(self._store, more, self._table))
        return stored or self._keep(Counts())

    def _load(self, table: CountTable) -> None:
        self._known.stored = table.read([self._key])[self._key]

    def _store(self, more: Counts, table: CountTable) -> Counts:
        with self._memory.lock:
            more, self._known.unsaved = self._known.unsaved + more, Counts()
        try:
            stored = self._known.stored = table.add(self._key, more)
        except Exception:
            self._keep(more)
            raise
        return stored

    def _keep(self, more: Counts) -> Counts:
        with self._memory.lock:
            self._known.unsaved += more
            return self._known.stored + self._known.unsaved
