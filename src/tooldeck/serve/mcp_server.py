"""The agent as an MCP server: one tool for free-form tasks, and one for each template."""

import asyncio
import contextlib
import functools
import itertools
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import cast

from tooldeck.agent.agent import Agent
from tooldeck.agent.failures import Stopped, classify
from tooldeck.agent.options import RunOptions, UserOptions
from tooldeck.agent.result import UNCONFIRMED, Event, Result
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.prompts.template import Template
from tooldeck.serve.guards import requester_of
from tooldeck.toolbox.listener import Question
from tooldeck.toolbox.names import alias
from tooldeck.toolbox.sdk import installed as sdk
from tooldeck.toolbox.sdk.common import Incoming
from tooldeck.version import __version__

RUN_TASK = "run_task"
_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_TASK_SCHEMA = {
    "type": "object",
    "properties": {
        "task": {"type": "string", "description": "What to do, with every fact that it needs."},
        "thread_id": {"type": "string", "description": "Tasks with the same id are one conversation."},
    },
    "required": ["task"],
}

HowToResume = Callable[[str | None, str | None], list[str]]  # a thread of a user


class AgentServer:
    """There is no tool to approve a paused call: that is for a person, and the caller is a model."""

    def __init__(self, agent: Agent, how_to_resume: HowToResume, max_runs: int, over_stdio: UserOptions | None) -> None:
        self._agent, self._how_to_resume, self._over_stdio = agent, how_to_resume, over_stdio
        self._slots = asyncio.Semaphore(max_runs)
        self.mcp = sdk.new_server("tooldeck", __version__, self._list, self._call)

    async def _list(self, request: Incoming) -> JsonObject:
        templates = await self._templates(request)
        servers = ", ".join(self._usable_servers())[:600] or "none"
        about = f"Give a task in plain words to an agent, and get its answer. Its tools come from: {servers}."
        tools = [_tool_for(name, template) for name, template in templates.items()]
        return {"tools": [{"name": RUN_TASK, "description": about, "inputSchema": _TASK_SCHEMA}, *tools]}

    def _whose(self, request: Incoming) -> UserOptions:
        """Return the user and credentials of a request. They never come from arguments, which a model writes."""
        if self._over_stdio is not None:
            return self._over_stdio
        assert request.http
        return requester_of(request.http.scope).options

    def _usable_servers(self) -> list[str]:
        entries, scope = self._agent.toolbox.config.servers, self._agent.settings.scope
        return [entry.name for entry in entries if entry.is_usable and scope.reaches(entry.name)]

    async def _templates(self, request: Incoming) -> dict[str, Template]:
        """Return the templates by tool name, without those that need a server which the config or the scope lacks."""
        usable = set(self._usable_servers())
        found = await self._agent.templates_for(cast("RunOptions", self._whose(request))).all()
        runnable = [template for template in found if template.kind == "task" and usable.issuperset(template.servers)]
        return {_name_of(template): template for template in runnable}

    async def _call(self, request: Incoming, name: str, arguments: JsonObject) -> JsonObject:
        try:
            if self._slots.locked():
                raise Stopped("The agent is at its limit of runs at once (--max-runs). Try again.", "unavailable")
            async with self._slots:
                result = await self._run(request, *await self._work_for(request, name, arguments))
        except Exception as error:
            failure = classify(error)
            result = Result(status="error", error=str(failure), error_code=failure.code)
        data = {key: value for key, value in result.to_dict().items() if key != "tool_calls"}
        if result.status == "paused":
            calls = ", ".join(f"{call.server}/{call.tool}" for call in result.pending)
            lines = [f"Paused until a person approves {calls}. Tell the user to run, in {Path.cwd()}:"]
            lines[:0] = [call.reason for call in result.pending if call.reason]
            data["error"] = "\n".join([*lines, *self._how_to_resume(result.thread_id, self._whose(request)["user"])])
        text = {"type": "text", "text": result.answer if result.ok else _about_failure(result, data["error"])}
        return {"content": [text, *_files_in(result)], "structuredContent": data, "isError": not result.ok}

    async def _work_for(self, request: Incoming, name: str, arguments: JsonObject) -> tuple[str | None, RunOptions]:
        if name == RUN_TASK:
            thread_id = arguments.get("thread_id") or None
            if not isinstance(thread_id, str | None):
                raise ConfigError('"thread_id" must be text.')
            return arguments.get("task"), {"thread_id": thread_id}
        templates = await self._templates(request)
        if name not in templates:
            raise ConfigError(f'There is no tool named "{name}".{did_you_mean(name, [RUN_TASK, *templates])}')
        return None, {"template": templates[name], "variables": arguments}

    async def _run(self, request: Incoming, task: str | None, options: RunOptions) -> Result:
        token, steps = request.progress_token, itertools.count(1)
        send_progress = request.session.send_progress_notification
        options = {**options, **self._whose(request), "elicit": functools.partial(_pass_question_on, request)}
        async with contextlib.aclosing(self._agent.astream(task, **options)) as stream:
            async for event in stream:
                message = _progress_in(event)
                if token is not None and message:
                    # MCP's progress must only rise, and the number of steps to come is unknown.
                    await send_progress(token, next(steps), None, message, str(request.id))
        assert event.result
        return event.result


def _name_of(template: Template) -> str:
    if _LEGAL_NAME.fullmatch(template.name) and template.name != RUN_TASK:
        return template.name
    return alias(*template.source or ("template", template.name))


def _tool_for(name: str, template: Template) -> JsonObject:
    properties, required = {}, []
    for variable, default in template.variables.items():
        properties[variable] = {"type": "string", "default": default} if default else {"type": "string"}
        if default is None:
            required.append(variable)
    schema = {"type": "object", "properties": properties, "required": required}
    about = template.description or template.text[:300]
    about = about if name == template.name else f"({template.name}) {about}"
    return {"name": name, "description": about, "inputSchema": schema}


def _progress_in(event: Event) -> str:
    if event.type == "tool_call" and event.call:
        return f"Calling {event.call.server}/{event.call.tool}"
    if event.type == "progress" and event.progress is not None:
        return f"{event.progress:.0%} {event.text}".strip()
    return event.text if event.type in ("progress", "log", "warning") else ""


def _about_failure(result: Result, error: object) -> str:
    return f"{error}\nIts answer was: {result.answer}" if result.error_code in UNCONFIRMED else str(error)


def _files_in(result: Result) -> list[Json]:
    blocks: list[Json] = []
    for file in (file for call in result.tool_calls for file in call.attachments):
        kind, data = file["mime_type"], file["data"]
        if kind.startswith(("image/", "audio/")):
            blocks.append({"type": kind.partition("/")[0], "mimeType": kind, "data": data})
        else:
            resource = {"uri": f"attachment:{len(blocks) + 1}", "mimeType": kind, "blob": data}
            blocks.append({"type": "resource", "resource": resource})
    return blocks


async def _pass_question_on(request: Incoming, question: Question) -> JsonObject | None:
    """A server's question goes to the caller's user, if the caller takes that kind of question."""
    session, message = request.session, f"{question.server}: {question.message}"
    takes = session.client_params.capabilities.elicitation if request.can_be_asked and session.client_params else None
    if takes and question.url and takes.url:
        reply = await session.elicit_url(message, question.url, uuid.uuid4().hex, request.id)
    elif takes and not question.url and (takes.form or not takes.url):  # naming neither kind means forms
        reply = await session.elicit_form(message, question.schema, request.id)
    else:
        return None
    return (reply.content or {}) if reply.action == "accept" else None
