"""A thread that waits for approval: what is stored with it, and what must hold before it goes on."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from tooldeck import loop
from tooldeck.agent import approvals, fixed_arguments
from tooldeck.agent.approvals import BadDecision, Decision
from tooldeck.agent.options import Answers, Check, RunOptions, code_allowed, lowest
from tooldeck.agent.output import OutputSpec
from tooldeck.agent.result import PendingCall, Result
from tooldeck.agent.run import Run
from tooldeck.agent.settings import Settings
from tooldeck.codes import Coded, coded
from tooldeck.config.entry import ServerEntry, lasting_name
from tooldeck.config.servers import Config, as_released
from tooldeck.errors import ConfigError
from tooldeck.threads.messages import start_of_turn
from tooldeck.threads.notes import StoredPause
from tooldeck.threads.transcript import StoredTranscript
from tooldeck.toolbox.meta import meta_in
from tooldeck.toolbox.names import alias
from tooldeck.toolbox.view import View


class NothingPending(ConfigError):
    """A decision came for a call that is not waiting."""


def pause_of(run: Run, thread_id: str, result: Result) -> StoredPause:
    """Return what to store of a run that has paused with this Result. Blocks."""
    settings, config = run.settings, run.view.config
    names = {call.server for call in result.pending}
    fingerprints = {entry.name: _fingerprint(entry, thread_id) for entry in config.servers if entry.name in names}
    path = str(config.path) if config.path else None
    return StoredPause(
        pending=[call.to_dict() for call in result.pending],
        approved=[call.to_dict() for call in run.approvals.early],
        origin={"folder": str(Path.cwd()), "config": path, "servers": fingerprints},
        tools=run.approvals.tools,
        details=run.approvals.details,
        edited=run.approvals.edited,
        prompt=settings.prompt,
        max_steps=settings.max_steps,
        timeout=settings.timeout,
        servers=settings.servers,
        schema=settings.output.schema if settings.output else None,
        subject=settings.subject,
        scope=asdict(settings.scope),
        max_total_tokens=settings.max_total_tokens,
        skills=settings.skills.paths,
        arguments=fixed_arguments.to_stored(settings.arguments),
        meta=settings.meta,
        code=settings.code,
        must_call=settings.must_call,
        check_count=len(settings.checks),
        keeps_whole_results=settings.keeps_whole_results,
        in_program=result.ran_by == "program",
    )


class Pause:
    """A stored pause, as a resume finds it."""

    def __init__(self, stored: StoredPause, transcript: StoredTranscript) -> None:
        self._stored, self._transcript, self._thread_id = stored, transcript, transcript.thread.id
        self._unchanged = f'Nothing was run, and thread "{self._thread_id}" still waits.'

    async def settings(self, given: Settings, options: RunOptions, remembered: tuple[Check, ...]) -> Settings:
        """Return the settings that the run paused with, but for those that the options name again.

        `remembered` are its checks, if it paused in this process. Raises ConfigError if it had one that is missing now.
        """
        stored = self._stored
        checks = given.checks if options.get("check") else remembered or given.checks
        if len(checks) < stored.check_count and not options.get("check"):
            advice = "Resume it from Python, and give check= again."
            raise ConfigError(f"This run has a check, which could not be stored. {self._unchanged} {advice}")
        try:
            arguments = fixed_arguments.resumed(stored.arguments, given.arguments)
        except ConfigError as error:
            raise ConfigError(f"{error} {self._unchanged}") from None
        needs_schema = given.output is None and stored.schema is not None
        return replace(
            given,
            prompt=stored.prompt if options.get("prompt") is None else given.prompt,
            max_steps=options.get("max_steps") or stored.max_steps,
            timeout=options.get("timeout") or stored.timeout,
            max_total_tokens=lowest(given.max_total_tokens, stored.max_total_tokens),
            code=code_allowed(given.code, stored.code),
            skills=await loop.in_thread(given.skills.resumed, stored.skills),
            arguments=arguments,
            meta=given.meta | stored.meta | meta_in(options.get("meta")),
            checks=checks,
            must_call=tuple(stored.must_call),
            keeps_whole_results=stored.keeps_whole_results,
            output=await loop.in_thread(OutputSpec, stored.schema or {}) if needs_schema else given.output,
            subject=stored.subject,
            scope=given.scope.within(stored.scope),
            servers=tuple(stored.servers),
        )

    def require_first(self) -> None:
        """Raise NothingPending if the turn has paused before, since a decision with no ids may then be a repeat."""
        if self._transcript.record.pauses > 1:
            ids = ", ".join(call["id"] for call in self._stored.pending)
            raise NothingPending(
                "This turn has paused before, so a decision with no ids could be meant for calls that were decided "
                f'already. {self._unchanged} Decide by id, as in "approve": {{"ID": true}}. These wait: {ids}.'
            )

    async def decide(self, view: View, answers: Answers, reason: str) -> dict[str, Decision]:
        """Return the decisions by call id. Calls left out go on waiting. Raises ConfigError if any cannot be obeyed."""
        stored = self._stored
        waiting = {call["id"]: PendingCall(**call) for call in (*stored.pending, *stored.approved)}
        by_id = {
            call["id"]: Decision(is_approved=True, is_edit=True, arguments=call["arguments"])
            for call in stored.approved
        }
        for call_id, answer in _by_id(answers, [call["id"] for call in stored.pending]).items():
            by_id[call_id] = Decision.parse(answer, reason)
            if by_id[call_id].token is not None:
                self._check_token(call_id, by_id[call_id].token)
        unknown = by_id.keys() - waiting.keys()
        if unknown:
            raise NothingPending(f'The call "{min(unknown)}" is not waiting. These are: {", ".join(waiting)}.')
        # Calls that are denied need no server, so a thread whose config is gone can still go on.
        for call in waiting.values():
            decision = by_id.get(call.id, Decision(is_approved=True))
            if decision.is_approved and call.server in stored.origin["servers"]:
                await self._check_server(view, call)
                await self._check_edit(view, call, decision)
        return by_id

    def _check_token(self, call_id: str, token: object) -> None:
        messages = self._transcript.messages
        turn = messages[start_of_turn(messages) :]
        tokens = {call["id"]: approvals.token_of(call, turn) for call in self._stored.pending}
        if tokens.get(call_id) != token:
            raise NothingPending(
                "The call that was shown is no longer waiting, so nothing was run. Read the thread again."
            )

    async def _check_edit(self, view: View, call: PendingCall, decision: Decision) -> None:
        tool = (await view.inventory()).tools[alias(call.server, call.tool)]
        if why := fixed_arguments.why_changed(call.tool, call.fixed, tool.fixed.shown):
            raise ConfigError(coded("server_changed", f"{why} {self._unchanged}", subject=call.server))
        try:
            await loop.in_thread(decision.edit_of, call, tool)
        except BadDecision as error:
            raise BadDecision(Coded.of(f"{error} {self._unchanged}", error.meaning)) from None

    async def _check_server(self, view: View, call: PendingCall) -> None:
        """The call's own server must be here, and answer."""
        origin, name, unchanged = self._stored.origin, call.server, self._unchanged
        if not await loop.in_thread(is_as_it_was, view.config, name, self._thread_id, origin["servers"][name]):
            config = f"with {origin['config']}" if origin["config"] else "with the same config"
            why = (
                f'Server "{name}" is not set up here as it was when the run paused. {unchanged} '
                f"Approve from {origin['folder']} {config}, or deny the call."
            )
            raise ConfigError(coded("server_changed", why, subject=name))
        out_of_scope = ConfigError(f'"{call.tool}" is outside the scope now. {unchanged} Widen it, or deny the call.')
        if name not in view.entries:
            raise out_of_scope
        problem = await view.problem_with(name)  # its tools may be known from the cache
        if problem:
            why = f'Server "{name}" is unavailable: {problem}\n{unchanged}'
            raise ConfigError(coded("server_unavailable", why, subject=name))
        inventory = await view.inventory()
        if inventory.is_out_of_scope(alias(name, call.tool)):
            raise out_of_scope
        if alias(name, call.tool) not in inventory.tools:
            advice = "Restore it, or deny the call."
            why = f'Server "{name}" no longer offers "{call.tool}". {unchanged} {advice}'
            raise ConfigError(coded("server_changed", why, subject=name))


def is_as_it_was(config: Config, server: str, thread_id: str, fingerprint: str) -> bool:
    """Return whether the config's entry for a server is the one that a thread paused with. Blocks."""

    def matches(reading: Config) -> bool:
        return fingerprint in [_fingerprint(entry, thread_id) for entry in reading.servers if entry.name == server]

    return matches(config) or matches(as_released(config))


def _by_id(answers: Answers, pending: Sequence[str]) -> Mapping[str, object]:
    if not isinstance(answers, Mapping):
        return dict.fromkeys(pending, answers)
    if answers.keys() != {"decisions"}:
        return answers
    listed = approvals.list_in(answers)
    if len(listed) != len(pending):
        raise BadDecision(f"Give one decision for each waiting call, in this order: {', '.join(pending)}.")
    return dict(zip(pending, listed, strict=True))


def _fingerprint(entry: ServerEntry, thread_id: str) -> str:
    """Keys count, as another key may be another account. So it is salted, slow and short."""
    local = [entry.command, entry.args, entry.env, str(entry.cwd.resolve())]
    parts = [entry.url, entry.headers] if entry.url else local
    if entry.server:
        parts = [lasting_name(entry.server)]
    fixed = [[argument.pattern, argument.name, argument.value] for argument in entry.arguments]
    text = json.dumps([parts, [str(root) for root in entry.roots], *fixed], sort_keys=True)
    return hashlib.pbkdf2_hmac("sha256", text.encode(), thread_id.encode(), 10_000, 3).hex()
