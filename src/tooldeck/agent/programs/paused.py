"""Keeps the sandboxes of the latest long programs that paused, so that a resume in this process replays nothing.

It is only a cache. A sandbox is found by its user and the id of the reply that it waits at, and is given out once.
"""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import BaseMessage

from tooldeck.agent.resources import Resources
from tooldeck.programs.sandbox import Interpreter, Request

_MOST_KEPT = 8  # by one Agent; each holds a worker process
_FEWEST_ROUNDS = 5  # a shorter journal is quick to replay, and a batch's many rows would push the long ones out


@dataclass(frozen=True)
class Paused:
    """A program that waits for the results of one round."""

    interpreter: Interpreter
    round: int
    unsure: list[Request]
    work: Sequence[BaseMessage]  # of its run, since a parent graph's state lacks the earlier rounds


_kept: weakref.WeakKeyDictionary[Resources, dict[tuple[str | None, str], Paused]] = weakref.WeakKeyDictionary()
_changing = threading.Lock()


def keep(resources: Resources, user: str | None, reply_id: str, paused: Paused) -> None:
    """Keep a program if that is worth a process, and otherwise close it. Any thread may call it."""
    if paused.round < _FEWEST_ROUNDS:
        paused.interpreter.close()
        return
    with _changing:
        kept = _kept.setdefault(resources, {})
        kept[user, reply_id] = paused
        if len(kept) > _MOST_KEPT:
            kept.pop(next(iter(kept))).interpreter.close()


def take(resources: Resources, user: str | None, reply_id: str) -> Paused | None:
    """Return the program that waits at this reply, if it is kept. The caller must close it."""
    with _changing:
        return _kept.get(resources, {}).pop((user, reply_id), None)
