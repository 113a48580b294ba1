"""Keeps the graph's state small while a long program runs, since every step copies and checkpoints the whole of it.

Finished rounds are taken out of the state, and put back when the program ends. The run's transcript has them meanwhile.
Under a parent's checkpointer, the next round names the checkpoint that has them, for whoever takes the run up.
"""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from tooldeck.agent.checkpoints import Checkpoints
from tooldeck.agent.programs import journal
from tooldeck.agent.run import Run
from tooldeck.threads.messages import last_reply, note, with_note
from tooldeck.threads.notes import Note

_MOST_IN_STATE = 40  # messages of one program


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
