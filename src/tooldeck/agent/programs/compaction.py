"""Keeps the graph's state small while a long program runs, since every step copies and checkpoints the whole of it.

Finished rounds are taken out of the state, and put back when the program ends. The run's transcript has them meanwhile.
Under a parent's checkpointer, the next round names the checkpoint that has them, for whoever takes the run up.
"""

from collections.abc import Sequence
from itertools import takewhile

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from tooldeck.agent.checkpoints import Checkpoints
from tooldeck.agent.programs import journal
from tooldeck.agent.run import Run
from tooldeck.threads.messages import last_reply, note, with_note
from tooldeck.threads.notes import Note

_MOST_IN_STATE = 40  # messages of one program
_FEWEST_LEFT_OUT = 5  # rounds


async def compact(run: Run, state: Sequence[BaseMessage], reply: AIMessage) -> list[BaseMessage]:
    """The update that adds a round, and takes out the earlier ones if they are many."""
    earlier = journal.rounds_of(note(reply).program, state)
    if len(earlier) < _MOST_IN_STATE:
        return [reply]
    checkpoints = Checkpoints(is_blocking=run.is_blocking)
    if checkpoints.are_kept:
        if not await checkpoints.messages_at(checkpoints.latest):  # the parent stores only its last step
            return [reply]
        reply = with_note(reply, Note(earlier=checkpoints.latest))
    return [*(RemoveMessage(str(message.id)) for message in earlier), reply]


async def recall(run: Run, program_id: str) -> list[BaseMessage]:
    """The program's rounds, with those that another process took out put back in the transcript."""
    rounds = journal.rounds_of(program_id, run.work)
    recalled: list[BaseMessage] = []
    first = rounds[0] if rounds else None
    while first and (checkpoint := note(first).earlier):
        stored = await Checkpoints(is_blocking=run.is_blocking).messages_at(checkpoint)
        earlier = journal.rounds_of(program_id, stored)
        if not earlier or (note(earlier[0]).round or 0) >= (note(first).round or 0):  # it was not kept
            break
        recalled[:0], first = earlier, earlier[0]
    if recalled:
        run.transcript.insert(recalled, before=rounds[0])
    return [*recalled, *rounds]


async def put_back(run: Run, program_id: str, known: Sequence[BaseMessage]) -> bool:
    """Do what `recall` does, from the work of the run that paused. Return False if the checkpoints were pruned.

    Such a program could not go on in another process, and should not depend on which one it reaches.
    """
    first = next(message for message in run.work if journal.is_round(message) and note(message).program == program_id)
    checkpoint = note(first).earlier
    if checkpoint:
        if not await Checkpoints(is_blocking=run.is_blocking).messages_at(checkpoint):
            return False
        before = takewhile(lambda message: message.id != first.id, known)
        run.transcript.insert(journal.rounds_of(program_id, list(before)), before=first)
    return True


def first_state(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the state for a graph to start with. A long program that is taken up has only its latest round in it."""
    end = last_reply(messages)
    if end is None or not journal.ends_at(messages[end], messages):
        return list(messages)
    if (note(messages[end]).round or 0) < _FEWEST_LEFT_OUT:
        return list(messages)
    start = next((at for at in reversed(range(end)) if note(messages[at]).round == 0), end)
    return [*messages[:start], *messages[end:]]


def caught_up(state: Sequence[BaseMessage], work: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The state, with all that the run has done since its program began: at the latest `run_code`, if any."""
    placeholders = [i for i, message in enumerate(work) if note(message).running or note(message).ran]
    latest = work[last_reply(work[: placeholders[-1]]) :] if placeholders else work
    ids = {message.id for message in latest}
    return [*(message for message in state if message.id not in ids), *latest]


def update(state: Sequence[BaseMessage], wanted: Sequence[BaseMessage]) -> list[BaseMessage]:
    """What turns the one into the other."""
    if [message.id for message in state] != [message.id for message in wanted[: len(state)]]:
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *wanted]
    return [*(new for old, new in zip(state, wanted, strict=False) if new is not old), *wanted[len(state) :]]
