"""A model step in which a program has a part: it gives the reply, or ends and leaves that to the model."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool

from tooldeck import loop
from tooldeck.agent import checks, history, paging
from tooldeck.agent.programs import asking, compaction, journal, oversight, paused
from tooldeck.agent.programs.counting import about_failed_audits, key_of_program
from tooldeck.agent.programs.execution import Execution, Running, diverged
from tooldeck.agent.result import Event
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskAs, ModelRequest
from tooldeck.codes import Coded, coded, meaning_of
from tooldeck.programs import reading, values
from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.program import Program
from tooldeck.programs.sandbox import Ending
from tooldeck.threads.messages import calls_with_results, last_reply, note, results_after, with_note, with_note_replaced
from tooldeck.threads.notes import Note
from tooldeck.toolbox import results
from tooldeck.toolbox.inventory import Inventory

log = logging.getLogger("tooldeck")


async def take_step(run: Run, request: ModelRequest, ask_as: AskAs) -> tuple[AIMessage | None, bool]:
    """Return a program's reply, or None if the model is to give one; and whether any has ended. Raises Stopped."""
    has_ended = False
    while True:
        execution = await _brought_up_to_date(run, request)
        if execution is None:
            return None, has_ended
        program = execution.program
        step = await execution.next(functools.partial(asking.ask_all, run, request, ask_as, program.today))
        if isinstance(step, AIMessage):
            return step, has_ended
        run.state(Running).clear()
        has_ended = True
        step = _with_denial_explained(run, program, step)
        if program.has_template:
            answer = await _end_template(run, program, step)
            run.credit("program" if answer else "agent")
            return answer, True
        await _end_code(run, program, step)


async def cut_handed_over(run: Run) -> None:
    """Cut the results that the model is about to see. They stay whole for the caller."""
    for result in journal.rounds_of(journal.handed_over_in(run.work), run.work):
        if isinstance(result, ToolMessage) and note(result).page is None:
            cut = await paging.cut(run, result)
            if cut is not result:
                facts = replace(note(cut), whole=None, page=str(cut.text))  # its content is the whole
                run.transcript.merge([with_note_replaced(result, facts)])


async def _brought_up_to_date(run: Run, request: ModelRequest) -> Execution | None:
    """Return the program whose turn it is, having given it the results of all its calls."""
    messages, running = run.transcript.messages, run.state(Running)
    position = last_reply(messages)
    if running.execution and position is not None and running.execution.reply_id == messages[position].id:
        await running.execution.take(results_after(messages, position))
        return running.execution
    running.clear()
    if position is not None and (execution := await _taken_over(run, request, messages[position])):
        await execution.take(results_after(messages, last_reply(messages) or 0))
        return execution
    program, rounds = await _unfinished(run)
    if program is None:
        return None
    inventory = await run.inventory(request.tools)
    functions = _functions_for(run, request, inventory)
    warning = None if rounds else await _warning_if_set_aside(run, program, functions)
    if warning:
        oversight.warn_set_aside(run, warning)
        return None
    execution = _new_execution(run, program, functions, inventory)
    await execution.begin(rounds)
    return execution


async def _taken_over(run: Run, request: ModelRequest, reply: BaseMessage) -> Execution | None:
    """Return the program that paused at this reply, if its sandbox was kept and has the tools that this run has."""
    if not journal.is_round(reply):
        return None
    inventory = await run.inventory(request.tools)
    functions = _functions_for(run, request, inventory)
    kept = paused.take(run.resources, run.settings.user, str(reply.id))
    if kept is None:
        return None
    if not (journal.ends_at(reply, run.work) and kept.interpreter.can_go_on_with(functions)):
        kept.interpreter.close()
        return None
    execution = _new_execution(run, kept.interpreter.program, functions, inventory)
    execution.take_over(kept)
    if await compaction.put_back(run, execution.program.id, kept.work):
        return execution
    run.state(Running).clear()
    return None


def _new_execution(run: Run, program: Program, functions: Functions, inventory: Inventory) -> Execution:
    running = run.state(Running)
    running.execution = Execution(run, program, functions)
    run.on_end(running.clear)
    if program.has_template:
        run.credit("program")
        run.state(oversight.Overseen).begun = oversight.Begun(program, functions, inventory)
    return running.execution


async def _unfinished(run: Run) -> tuple[Program | None, list[BaseMessage]]:
    """Return the program that has yet to end, if any, with the rounds that it has had."""
    work = run.work
    if not work:
        return run.settings.program, []
    placeholder = journal.next_to_run(work)
    begins = note(placeholder).begins if placeholder else None
    if begins:
        program = Program.from_dict(begins)
        return program, await compaction.recall(run, program.id)
    position = last_reply(work)
    if position is None or not journal.is_round(work[position]) or any(map(journal.is_hand_over, work)):
        return None, []
    last = note(work[position])
    if not (last.ran_by and last.program):  # it was a model's code, which has ended
        return None, []
    rounds = await compaction.recall(run, last.program)
    begins = note(rounds[0]).begins
    if begins is None:
        raise diverged("Its first calls are no longer among the messages or their checkpoints.")
    return Program.from_dict(begins), rounds


async def _warning_if_set_aside(run: Run, program: Program, functions: Functions) -> str | None:
    if why := program.why_set_aside(functions):
        return f"The program {program.name}.py was set aside, since {why}. Compile it again, or correct its header."
    if program.has_template and await oversight.has_failed_audits(run, program):
        return about_failed_audits(program.name)
    return None


def _functions_for(run: Run, request: ModelRequest, inventory: Inventory) -> Functions:
    # One that returns directly would end the graph under the program.
    own = [tool for tool in request.tools if isinstance(tool, BaseTool) and not tool.return_direct]
    return Functions(map(Function.of, [*inventory.tools.values(), *filter(run.settings.scope.allows, own)]))


def _with_denial_explained(run: Run, program: Program, ending: Ending) -> Ending:
    """Say plainly that a denial ended the program. The exception that it was raised as would look like a fault."""
    for call, result in reversed(journal.calls_of(program.id, run.work)) if ending.how == "failed" else ():
        if result and note(result).state == "denied" and result.text in ending.why:
            tool = note(result).tool or call["name"]
            why = f'It stopped at its call of "{tool}". {result.text}'
            return replace(ending, why=coded("program_call_denied", why, subject=tool))
    return ending


async def _end_template(run: Run, program: Program, ending: Ending) -> AIMessage | None:
    """Return the program's answer, or else hand the task over and return None."""
    if ending.printed:
        log.debug("%s.py printed:\n%s", program.name, ending.printed)
    if _was_no_program(run, program, ending):
        why = f"it cannot run in the sandbox ({ending.why})" if ending.why else "it made no use of a tool or of its row"
        advice = "Rename it if it is not the template's program."
        oversight.warn_set_aside(run, f"{program.name}.py was set aside, since {why}. {advice}")
        run.state(oversight.Overseen).begun = None
        return None
    why, spec = ending.why, run.settings.output
    if ending.how == "finished":
        try:
            answer = await loop.in_thread(spec.from_value, ending.value) if spec else _answer(run, program, ending)
        except ValueError as error:
            why = coded("program_output_invalid", f"Its value does not fit the output schema: {error}")
        else:
            refusal = await checks.refusal_of(run, answer)
            if refusal is None:
                return with_note(AIMessage(answer), Note(program=program.id, ran_by="program"))
            why = coded("program_check_failed", f"Its answer was refused by the task's check: {refusal}")
    why = why or "It gave no reason."
    meaning = meaning_of(why) or {"code": "program_failed" if ending.how == "failed" else "program_handed_over"}
    run.warn(Coded.of(f"The program {program.name}.py handed over to the agent: {why}", meaning))
    counted = Note(counted_as=key_of_program(program.name, program.source))
    run.transcript.merge([with_note(journal.hand_over(program.id, why), counted)])
    return None


def _was_no_program(run: Run, program: Program, ending: Ending) -> bool:
    """A module or a script may have its template's name. That it ran to its end does not make the task done."""
    return ending.how != "handed_over" and not run.work and reading.is_ordinary_python(program.source)


def _answer(run: Run, program: Program, ending: Ending) -> str:
    text = values.as_text(ending.value)
    return text if text.strip() else journal.about_calls(journal.calls_of(program.id, run.work))


async def _end_code(run: Run, program: Program, ending: Ending) -> None:
    """Put the result of a model's code in the place of its placeholder."""
    work = run.work
    placeholder = journal.next_to_run(work)
    assert placeholder
    calls = journal.calls_of(program.id, work)
    if ending.how == "finished":
        said = [ending.printed.rstrip(), values.as_text(ending.value)]
        remark = journal.tally(calls)
    else:
        said = [ending.printed.rstrip(), ending.why]
        remark = journal.about_calls(calls) + ("\nThose calls stand, so do not repeat their effects." if calls else "")
    content = "\n".join(filter(None, said)) or "It had no value, and printed nothing."
    status = "success" if ending.how == "finished" else "error"
    result = placeholder.model_copy(update={"content": content, "status": status})
    result = await paging.cut(run, await loop.in_thread(_with_files_attached, result, calls))
    facts = replace(note(result), running=False, begins=None, ran=program.id, remarks=[remark, *_shapes_in(calls)])
    result = with_note_replaced(result, replace(facts, state="failed" if status == "error" else "done"))
    run.transcript.merge([result])
    call = next(call for call, found in calls_with_results(work) if found is placeholder)
    run.emit(Event(type="tool_result", call_id=result.tool_call_id, call=history.describe_call(call, result)))


def _with_files_attached(result: ToolMessage, calls: Sequence[journal.Made]) -> ToolMessage:
    """A tool's file that the program returns or prints reaches the model as that tool's would, and not as base64."""
    of_servers = [history.describe_call(call, made) for call, made in calls if made and note(made).server]
    text, attachments = str(result.text), []
    for file in (file for call in of_servers for file in call.attachments):
        if file["data"] and file["data"] in text:
            text = text.replace(file["data"], results.placeholder(file["mime_type"], file["data"]))
            attachments.append(file)
    if not attachments:
        return result
    return with_note(result, Note(has_files=True)).model_copy(
        update={"content": text, "artifact": {"attachments": attachments}}
    )


def _shapes_in(calls: Sequence[journal.Made]) -> list[str]:
    """The latest of each tool."""
    shapes = {call["name"]: shape for call, result in calls if result and (shape := note(result).shape)}
    return list(shapes.values())
