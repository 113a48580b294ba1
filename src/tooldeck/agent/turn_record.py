"""Writes a turn's record as it begins and ends, and tidies up after a turn that never ended. `turn.py` reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from tooldeck.agent import ledger, run_secrets
from tooldeck.agent.budget import counters_read_off
from tooldeck.agent.partial_reply import PartialReply
from tooldeck.agent.result import Result
from tooldeck.agent.run import Run
from tooldeck.codes import meaning_of
from tooldeck.threads.messages import (
    current_turn,
    is_answer,
    is_task,
    note,
    open_calls,
    start_of_turn,
    with_note,
    words_of,
)
from tooldeck.threads.notes import Counters, Note, StoredPause
from tooldeck.threads.transcript import StoredTranscript

StopCause = Literal["request", "shutdown"]

_SHUT_DOWN = "The server shut down, so the run was stopped. Send the task again."
_PASSED_OVER = "Interrupted: the user sent a new message instead of approving this call, so it was not run."
_NOT_RUN = "Interrupted: the turn ended first, so this call was not run. It changed nothing."


@dataclass
class _Secrets:
    earlier: Sequence[str] = ()  # the thread's, as the run found it
    own: Sequence[str] = ()


def begin(run: Run, transcript: StoredTranscript, variables: Mapping[str, object]) -> None:
    """Record what is known of the latest turn as it starts, or is taken up again."""
    thread, filled, record = transcript.thread, run.settings.filled, transcript.record
    if filled and not thread.title and sum(map(is_task, transcript.messages)) == 1:
        thread.title = filled.title
    thread.status, thread.pause = "unfinished", None
    transcript.record = replace(record, recorded=False, task=record.task or (filled.to_stored() if filled else None))
    add_warnings(transcript, run.warnings)
    secrets = run.state(_Secrets)
    secrets.earlier, secrets.own = thread.secrets or (), run_secrets.secrets_of(run, variables)
    _note_secrets(run, transcript)  # even if it is not recorded, since a later turn may be


def add_warnings(transcript: StoredTranscript, warnings: Sequence[str]) -> None:
    """Add to the warnings of the latest turn's earlier parts, with their codes."""
    record = transcript.record
    meanings = record.meanings | {str(text): meaning for text in warnings if (meaning := meaning_of(text))}
    # That a call is approved and waits is true only for a while, and the call's own item says it for that long.
    passing = {text for text, meaning in meanings.items() if meaning["code"] == "approved_early"}
    kept = [str(text) for text in dict.fromkeys([*record.warnings, *warnings]) if text not in passing]
    transcript.record = replace(
        record, warnings=kept, meanings={text: meanings[text] for text in kept if text in meanings}
    )


def end(run: Run, transcript: StoredTranscript, result: Result, pause: StoredPause | None = None) -> None:
    """Record how the latest turn ended, and keep what was streamed of a reply that never did."""
    transcript.thread.status, transcript.thread.pause = result.status, pause
    add_warnings(transcript, run.with_codes(result))
    _note_secrets(run, transcript)  # again, since a middleware may have redacted the task
    transcript.record = replace(
        transcript.record,
        recorded=True,
        status=result.status,
        stopped=False,
        error=result.error,
        error_code=result.error_code,
        usage=result.usage.to_dict(),
        output=replace(result, tool_calls=[]).to_dict()["output"],
        pauses=transcript.record.pauses + bool(pause),
    )
    if result.status in ("error", "limit") and result.error_code != "filtered":
        _keep_partial_reply(run.state(PartialReply), transcript)


def end_cancelled(run: Run, transcript: StoredTranscript, cause: StopCause | None) -> None:
    """Record that the latest turn was cancelled. `cause` is known for a run that outlives its request."""
    result = run.so_far()
    if cause != "request":  # nobody is there to hear of a call whose outcome is unknown, so the next turn says it
        result = replace(result, warnings=run.warnings)
    if cause == "shutdown":
        result = replace(result, error=_SHUT_DOWN, error_code="unavailable")
    end(run, transcript, result)
    transcript.thread.status = "unfinished"
    transcript.record = replace(transcript.record, status="unfinished", stopped=cause == "request")


def counters_of(transcript: StoredTranscript, *, are_limits_new: bool) -> Counters:
    """Return what the latest turn has used. With `are_limits_new`, its steps and time start again."""
    counters = transcript.thread.counters
    if counters is None:  # an earlier format stored them only with a pause
        counters = counters_read_off(current_turn(transcript.messages))
        if transcript.record.recorded:
            counters["usage"] = transcript.record.usage
    return {**counters, "steps": 0, "seconds": 0} if are_limits_new else counters


def sending_back(transcript: StoredTranscript) -> list[BaseMessage]:
    """Return the messages that send the model back to a turn whose write failed, when that is taken up again."""
    record, last = transcript.record, transcript.messages[-1]
    if record.error_code != "write_failed" or not is_answer(last):
        return []
    told = HumanMessage(f"{record.error}\nFinish it now if you can, without repeating what has been done.")
    return [with_note(last, Note(rejected=True)), with_note(told, Note(correction=True, refusal=True))]


def loose_ends(transcript: StoredTranscript) -> list[ToolMessage]:
    """Make the results of the calls that the last turn left open, for a new turn to begin after."""
    sent = transcript.sent
    unsent = [_unsent_result(call, transcript) for call in open_calls(transcript.messages) if call["id"] not in sent]
    return [*ledger.unknown_results(transcript.messages, sent), *unsent]


def warnings_left_by(transcript: StoredTranscript, *, unless_told: bool = False) -> list[str]:
    """Return a warning for each call that the last turn sent and left open. Whoever stopped a turn was told then."""
    unknown = ledger.unknown_results(transcript.messages, transcript.sent)
    if unknown and unless_told and transcript.record.stopped:
        return []
    return [ledger.warning_about(note(result).tool or "") for result in unknown]


def _note_secrets(run: Run, transcript: StoredTranscript) -> None:
    """Tell later turns which words of the task are secret. The thread gets no value that it does not hold already."""
    secrets = run.state(_Secrets)
    if secrets.own:
        task = words_of(transcript.messages[start_of_turn(transcript.messages)])
        held = [secret for secret in secrets.own if run_secrets.is_in(task, secret)]
        transcript.thread.secrets = list(dict.fromkeys([*secrets.earlier, *held])) or None


def _unsent_result(call: ToolCall, transcript: StoredTranscript) -> ToolMessage:
    pause = transcript.thread.pause
    shown = next((it for it in (*pause.pending, *pause.approved) if it["id"] == call["id"]), None) if pause else None
    result = ToolMessage(_PASSED_OVER if shown else _NOT_RUN, tool_call_id=call["id"], status="error")
    server, tool = (shown["server"], shown["tool"]) if shown else ledger.names_in(call)
    return with_note(result, Note(state="unsent", interrupted=True, server=server, tool=tool))


def _keep_partial_reply(partial: PartialReply, transcript: StoredTranscript) -> None:
    """Store it as a reply, so that the model sees it in the next turn. A run that takes this turn up is not sent it."""
    unheard = transcript.messages[partial.start_in(transcript.messages) :]
    has_ended = any(isinstance(message, AIMessage) and not note(message).rejected for message in unheard)
    if (partial.text or partial.thoughts) and not has_ended:
        facts = Note(incomplete=True, thought="".join(partial.thoughts))
        transcript.merge([with_note(AIMessage("".join(partial.text)), facts)])
