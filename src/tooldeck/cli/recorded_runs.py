"""How `tooldeck threads` prints a recorded run: its settings for a person, and the whole of it as an eval case."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tooldeck.cli.terminal.escaping import exact_json
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

    from tooldeck.agent.turn import Turn
    from tooldeck.prompts.template import Template
    from tooldeck.threads.notes import RunDetails, Thread
    from tooldeck.threads.store import Store


def about_settings(details: "RunDetails", turn: "Turn") -> Iterator[tuple[str, str]]:
    """Yield what the run was given beside its task, each line with its label."""
    yield "model", details.model
    yield "system", details.prompt
    if turn.task.template:
        yield "template", f"{turn.task.template} {exact_json(turn.task.variables)}"
    if details.schema is not None:
        yield "schema", exact_json(details.schema)
    for fixed in details.arguments:
        yield "fixed", f"{fixed['pattern']} {exact_json({fixed['name']: fixed['shown']})}"
    if details.follows_turns:
        yield "warning", "The model also saw earlier turns, which are not in this record."
    if details.is_abridged:
        yield "warning", "This run was too large to record whole, so parts of it are left out."


def about_rejected(messages: "Sequence[BaseMessage]") -> Iterator[tuple[str, str]]:
    """Yield the replies that were not accepted, and what the model was told of them. A turn's items have neither."""
    from tooldeck.agent import output
    from tooldeck.threads.messages import calls_with_results, note

    for message in messages:
        if note(message).rejected:
            calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
            said = [str(message.text), *(f"{call['name']} {exact_json(call['args'])}" for call in calls)]
            yield "rejected", "\n".join(filter(None, said)) or "(an empty reply)"
        elif note(message).correction:
            yield "correction", str(message.text)
    for call, result in calls_with_results(messages):
        if result and call["name"] in (output.TOOL, output.DECLINE_TOOL):
            yield "rejected", f"{call['name']} {exact_json(call['args'])}"
            yield "correction", str(result.text)


def case_of(name: str, turn: "Turn", details: "RunDetails | None") -> JsonObject:
    """Return an eval case that expects the calls which succeeded, and forbids the tools that were only denied."""
    from tooldeck.agent import builtins
    from tooldeck.agent.turn_items import CallItem

    task = turn.task
    if task.files:
        raise ConfigError(f'"{name}" was given files, which an eval case cannot have.')
    items = [item for item in turn.items if isinstance(item, CallItem)]
    calls = [(item.state, item.call) for item in items if item.call.server != builtins.SERVER]
    named = [(state, f"{call.server}.{call.tool}".removeprefix("."), call.arguments) for state, call in calls]
    expected = [
        {"tool": tool, "arguments": {key: _expecting(value) for key, value in arguments.items()}}
        for state, tool, arguments in named
        if state == "done"
    ]
    denied = {tool for state, tool, _ in named if state == "denied"} - {call["tool"] for call in expected}
    case: JsonObject = {"id": name, "task": task.text}
    if task.template:
        variables = details.row if details and details.row else task.variables  # the first has their own types
        case = {"id": name, "template": task.template, "variables": variables}
        case |= {"task": task.added} if task.added else {}
    if expected or not items:  # an empty list forbids every call
        return case | {"tools": expected, "forbid": sorted(denied), "answer": []}
    return case | {"forbid": sorted(denied)}  # with no `answer`, so that a case which checks nothing is refused


def without_secrets(case: JsonObject, thread: "Thread", turn: "Turn") -> JsonObject:
    """Return a thread's case with the secrets hidden, as they would be in a record. A case is made to be shared."""
    from tooldeck.agent import record_limits, run_secrets

    secrets = [*(thread.secrets or ()), *run_secrets.named_in(turn.task.variables or {})]
    return record_limits.without_secrets(case, secrets)


def about_other_projects(store: "Store", template: "Template") -> str | None:
    """Say where a template's runs are and how to use them, if other projects have some and this one has none."""
    table, texts = store.recorded_runs, [version.text for version in template.versions]
    if any(table.owners_of(table.key_of_template(text)) for text in texts):
        return None
    flags = [shlex.join(["--project", str(folder)]) for folder in table.other_projects(texts)]
    if not flags:
        return None
    return (
        f'"{template.name}" has no recorded runs in the project {store.project.resolve()}, but it has some in another. '
        "A run belongs to its config's folder, or to its working folder if its config is in code. "
        f"If that is the same service, add {' or '.join(flags)}"
    )


def _expecting(value: Json) -> Json:
    """A case takes text that begins with `re:` for a pattern."""
    return f"re:{re.escape(value)}" if isinstance(value, str) and value.startswith("re:") else value
