"""Holds the model's answer to the run's checks, and sends the model back to work if one refuses it."""

from langchain_core.messages import BaseMessage, HumanMessage

from tooldeck.agent import checks
from tooldeck.agent.failures import Stopped
from tooldeck.agent.ledger import Write, writes_in
from tooldeck.agent.programs import journal
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.threads.messages import answer_in, is_answer, note, with_note
from tooldeck.threads.notes import Note

MOST_REFUSALS = 3


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Ask again after an answer that is refused, since the graph would end at it. Raises Stopped."""
    if not (run.settings.checks or run.settings.must_call):
        return await ask(request)
    if run.settings.must_call and not run.work:
        await checks.require_tools(run, request.tools)
    made: list[BaseMessage] = []
    while True:
        response = await ask(request.override(messages=[*request.messages, *made]))  # type: ignore[list-item]
        *others, reply = response.result
        why = await checks.refusal_of(run, answer_in(reply)) if is_answer(reply) else None
        if why is None:
            return ModelResponse([*made, *response.result], response.structured_response)
        if 1 + sum(note(message).refusal for message in run.work) >= MOST_REFUSALS:
            run.transcript.merge([*others, with_note(reply, Note(incomplete=True))])
            error = f"The answer was refused {MOST_REFUSALS} times by the task's check: {why}"
            raise Stopped(error, "check_failed", answer=answer_in(reply))
        told = HumanMessage(f"The task is not done yet: {why}\nFinish it, without repeating what has been done.")
        made += [*others, with_note(reply, Note(rejected=True)), with_note(told, Note(correction=True, refusal=True))]
        run.transcript.merge(made)


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Refuse a write that was made before the task was last sent back to the model, by a check or by a program."""
    earlier = None if call.is_safe_to_repeat else _same_before(call)
    if earlier is None:
        return await send(call)
    doer = "the program had made" if note(earlier.result).program else "you have made"
    return call.refused(f"Not run: {doer} this same call. Its result was:\n{earlier.result.text}", "duplicate")


def _same_before(call: Call) -> Write | None:
    if call.reply and note(call.reply).ran_by:  # a template's program has not handed over, and may make thousands
        return None
    work = call.run.work
    sent_back = [position for position, message in enumerate(work) if _sends_back(message)]
    earlier = writes_in(work[: sent_back[-1]]) if sent_back else []
    return next((write for write in earlier if write.fingerprint == call.fingerprint), None)


def _sends_back(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) and (note(message).refusal or journal.is_hand_over(message))
