"""Decides, with no model, whether a task that has an answer was done: by its writes, and by the caller's checks."""

from collections.abc import Collection, Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from tooldeck.agent.ledger import fingerprint_of
from tooldeck.agent.words import words_in
from tooldeck.jsontypes import values_in
from tooldeck.text import shortened
from tooldeck.threads.messages import calls_with_results, note, results_after
from tooldeck.threads.notes import CallState
from tooldeck.toolbox.effects import effect_by_name
from tooldeck.toolbox.policy import matches

Made = tuple[ToolCall, ToolMessage]

_FATES: dict[CallState | None, str] = {
    "failed": "failed",
    "unsent": "was not sent",
    "unknown": "has an unknown outcome",
}
_MOST_NAMED = 3
_LONGEST_CAUSE = 200


def about_failed_writes(work: Sequence[BaseMessage], reviewed_tools: Collection[str]) -> str | None:
    """Describe the writes that were neither done nor made up for, or return None if there are none.

    A result for one of `reviewed_tools` that tooldeck did not make is a person's denial, by way of a middleware.
    """
    failed = [made for made in _failed_writes(work) if note(made[1]).tool or made[0]["name"] not in reviewed_tools]
    if not failed:
        return None
    named = [_in_words(made) for made in failed[:_MOST_NAMED]]
    others = f", and so on for {len(failed) - _MOST_NAMED} more" if len(failed) > _MOST_NAMED else ""
    return f"The task may not be done, whatever the answer says: a call of {'; '.join(named)}{others}."


def uncalled(patterns: Sequence[str], work: Sequence[BaseMessage], state: CallState = "done") -> list[str]:
    """Return those of `must_call`'s patterns that no call in that state matches."""
    made = [(call, result) for call, result in calls_with_results(work) if result and note(result).state == state]
    names = {(note(result).server, _name_of((call, result))) for call, result in made}
    return [pattern for pattern in patterns if not any(matches(pattern, *name) for name in names)]


def _failed_writes(work: Sequence[BaseMessage]) -> list[Made]:
    """Return the failed writes that no later call has made up for."""
    failed: list[list[Made]] = []  # for each reply that had any
    done_last: dict[str, int] = {}  # for each distinct call, how many replies had failed writes when it was last done
    for position, reply in enumerate(work):
        if not isinstance(reply, AIMessage):
            continue
        results = results_after(work, position).values()
        ended = [(call, result) for call, result in calls_with_results([reply, *results]) if result]
        for done in ended if failed else ():
            noted = note(done[1])
            if noted.state == "done" and noted.effect != "read":
                done_last[_identity_of(done)] = len(failed)
                if noted.program is None:  # a program does not correct itself, so only the very same call counts
                    for writes in failed:
                        _make_up_for(writes, done)
        if writes := list(filter(_is_failed_write, ended)):
            failed.append(writes)
    numbered = ((number, made) for number, writes in enumerate(failed) for made in writes)
    return [made for number, made in numbered if done_last.get(_identity_of(made), 0) <= number]


def _make_up_for(failed: list[Made], done: Made) -> None:
    """Remove, from one reply's failed writes, the one that is most like a call that was done, if any is like it."""
    likeness = [_likeness(made, done) for made in failed]
    if max(likeness, default=0) > 0.5:
        del failed[likeness.index(max(likeness))]


def _likeness(failed: Made, done: Made) -> float:
    """Return the share of a failed call that a later one repeats.

    The same tool is compared by words, since a correction changes a few. Another is compared by whole values, since a
    note that reports the failure has the same words.
    """
    ours, theirs = (set(values_in(call["args"])) for call, _ in (failed, done))
    if _name_of(failed) != _name_of(done):
        return len(ours & theirs) / max(len(ours), len(theirs), 1)
    ours, theirs = (set(words_in(" ".join(values))) for values in (ours, theirs))
    return len(ours & theirs) / len(ours) if ours else 1


def _in_words(made: Made) -> str:
    cause = shortened(" ".join(made[1].text.split()), _LONGEST_CAUSE)
    return f'"{_name_of(made)}" {_FATES[note(made[1]).state]} ({cause})'


def _identity_of(made: Made) -> str:
    return fingerprint_of(note(made[1]).server, _name_of(made), made[0]["args"])


def _is_failed_write(made: Made) -> bool:
    noted = note(made[1])
    effect = noted.effect or effect_by_name(made[0]["name"])
    return effect in ("write", "destructive") and noted.state in _FATES and not noted.follows_denial


def _name_of(made: Made) -> str:
    return note(made[1]).tool or made[0]["name"]
