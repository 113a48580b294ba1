"""A program's `ask`: a conversation of one question with no tools, under the run's own limits and middleware."""

import asyncio
import datetime
import json
from collections.abc import Sequence

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.runnables.config import ensure_config, merge_configs, var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM

from tooldeck import loop
from tooldeck.agent import output
from tooldeck.agent.failures import Stopped
from tooldeck.agent.run import RUN_KEY, Run
from tooldeck.agent.steps import AskAs, ModelRequest
from tooldeck.errors import ConfigError, root_cause
from tooldeck.programs.sandbox import Reply, Request
from tooldeck.prompts.languages import in_language_of
from tooldeck.threads.messages import answer_in, is_answer

_THE_PROGRAMS_TO_CATCH = ("no_answer", "invalid_output")  # any other failure of the model ends the run


async def ask_all(
    run: Run, request: ModelRequest, ask_as: AskAs, today: datetime.date, questions: Sequence[Request]
) -> list[Reply]:
    """Ask the questions together, as the program gathered them. `today` is the day that the program began."""
    try:
        async with asyncio.TaskGroup() as group:
            asked = [group.create_task(_ask(run, request, ask_as, today, question)) for question in questions]
    except ExceptionGroup as errors:
        raise root_cause(errors) from None
    return [task.result() for task in asked]


async def _ask(run: Run, request: ModelRequest, ask_as: AskAs, today: datetime.date, question: Request) -> Reply:
    prompt, schema = question.arguments["prompt"], question.arguments["schema"]
    try:
        spec = None if schema is None else await loop.in_thread(output.OutputSpec, schema)
    except ConfigError as error:
        return Reply(error=str(error))
    system = [
        in_language_of([prompt], run.settings.prompt),
        f"Today is {today:%A, %Y-%m-%d}.",
        output.INSTRUCTION if spec else "",
    ]
    request = request.override(
        messages=[HumanMessage(prompt)],
        system_message=SystemMessage("\n\n".join(filter(None, system))),
        tools=list(spec.tools if spec else ()),
    )
    try:
        with run.aside(spec) as asker:
            # For this task alone. The model's words are the program's, and not yet the answer.
            aside = merge_configs(ensure_config(), {"tags": [TAG_NOSTREAM], "configurable": {RUN_KEY: asker}})
            var_child_runnable_config.set(aside)
            reply = (await ask_as(asker, request)).result[-1]
    except Stopped as error:
        if error.code not in _THE_PROGRAMS_TO_CATCH:
            raise
        return Reply(error=str(error))
    if not is_answer(reply):
        return Reply(error="The model called a tool instead of answering.")
    return Reply(json.loads(answer_in(reply)) if spec else answer_in(reply))
