"""A thread that waits for approval: what is stored with it, and what must hold before it goes on."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from langchain_core.messages import ToolMessage

from tooldeck import loop
from tooldeck.agent import decisions
from tooldeck.agent.options import Answers, Decision, RunOptions, code_allowed, lowest
from tooldeck.agent.output import OutputSpec
from tooldeck.agent.programs import journal
from tooldeck.agent.result import PendingCall
from tooldeck.agent.run import Run
from tooldeck.agent.settings import Settings
from tooldeck.config.entry import ServerEntry, lasting_name
from tooldeck.config.servers import Config, as_released
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.threads.messages import start_of_turn, with_note
from tooldeck.threads.store import Thread
from tooldeck.threads.transcript import StoredTranscript
from tooldeck.toolbox.names import alias
from tooldeck.toolbox.scope import Scope
from tooldeck.toolbox.view import View

_KEPT_SETTINGS = ("prompt", "max_steps", "timeout")
_PASSED_OVER = "Interrupted: the user sent a new message instead of approving this call, so it was not run."


class NothingPending(ConfigError):
    """A decision came for a call that is not waiting."""


def describe(run: Run, thread_id: str, pending: Sequence[PendingCall]) -> JsonObject:
    """What resuming needs. A server's name means another in another config, so each is stored with a fingerprint."""
    settings, config = run.settings, run.view.config
    names = {call.server for call in pending}
    fingerprints = {entry.name: _fingerprint(entry, thread_id) for entry in config.servers if entry.name in names}
    return {
        **{name: getattr(settings, name) for name in _KEPT_SETTINGS},
        "servers": settings.servers,
        "subject": settings.subject,
        "scope": asdict(settings.scope),
        "schema": settings.output.schema if settings.output else None,
        "spent": run.spent,
        "code": settings.code,
        "is_recorded": settings.is_recorded,
        "in_program": journal.ran_by(run.work) == "program",
        "max_total_tokens": settings.max_total_tokens,
        "pending": [asdict(call) for call in pending],
        "approved": [asdict(call) for call in run.approved_early],
        "origin": {"folder": str(Path.cwd()), "config": config.path and str(config.path), "servers": fingerprints},
    }


async def settings_of(thread: Thread, settings: Settings, options: RunOptions) -> Settings:
    """The run keeps what it paused with, but for what the options name again."""
    kept = {name: thread.pause[name] for name in _KEPT_SETTINGS if options.get(name) is None}
    kept["max_total_tokens"] = lowest(settings.max_total_tokens, thread.pause.get("max_total_tokens"))
    kept["code"] = code_allowed(settings.code, thread.pause.get("code"))
    kept["is_recorded"] = thread.pause.get("is_recorded", False)
    if settings.output is None and thread.pause["schema"] is not None:
        kept["output"] = await loop.in_thread(OutputSpec, thread.pause["schema"])
    kept["subject"] = thread.pause.get("subject", "")
    kept["scope"] = scope_of(thread, settings)
    return replace(settings, servers=tuple(thread.pause["servers"]), **kept)


def scope_of(thread: Thread, settings: Settings) -> Scope:
    """However a paused run is taken up, it stays within the scope that it paused with."""
    return settings.scope.within(thread.pause.get("scope", {}))


async def decide(view: View, transcript: StoredTranscript, answers: Answers, reason: str) -> dict[str, Decision]:
    """The decisions by call id; calls left out go on waiting. Raises ConfigError if they cannot be carried out."""
    thread = transcript.thread
    waiting = {call["id"]: PendingCall(**call) for call in _waiting_in(thread)}
    by_id: dict[str, Decision] = {
        call["id"]: {"approved": True, "arguments": call["arguments"]} for call in thread.pause.get("approved", ())
    }
    for call_id, answer in _by_id(answers, [call["id"] for call in thread.pause["pending"]]).items():
        given = answer if isinstance(answer, Mapping) else {"approved": answer}
        if given.get("approval") is not None:
            _check_token(transcript, call_id, given["approval"])
        by_id[call_id] = {"message": reason, **given}
    unknown = by_id.keys() - waiting.keys()
    if unknown:
        raise NothingPending(f'The call "{min(unknown)}" is not waiting. These are: {", ".join(waiting)}.')
    # Calls that are denied need no server, so a thread whose config is gone can still go on.
    for call in waiting.values():
        decision = by_id.get(call.id, True)
        if not decisions.denial_in(decision) and call.server in thread.pause["origin"]["servers"]:
            await _check_server(view, thread, call)
            await _check_edit(view, thread, call, decision)
    return by_id


def passed_over(thread: Thread) -> list[ToolMessage]:
    """The results of the waiting calls when a new message comes instead of a decision."""
    results = []
    for call in _waiting_in(thread):
        result = ToolMessage(_PASSED_OVER, tool_call_id=call["id"], status="error")
        results.append(with_note(result, server=call["server"], tool=call["tool"], failure="interrupted"))
    return results


def _waiting_in(thread: Thread) -> list[JsonObject]:
    """For a decision, or only for their turn."""
    return [*thread.pause.get("pending", ()), *thread.pause.get("approved", ())]


def _by_id(answers: Answers, pending: Sequence[str]) -> Mapping[str, object]:
    if not isinstance(answers, Mapping):
        return dict.fromkeys(pending, answers)
    if answers.keys() != {"decisions"}:
        return answers
    listed = decisions.list_in(answers)
    if len(listed) != len(pending):
        raise decisions.BadDecision(f"Give one decision for each waiting call, in this order: {', '.join(pending)}.")
    return dict(zip(pending, listed, strict=True))


def _check_token(transcript: StoredTranscript, call_id: str, token: object) -> None:
    turn = transcript.messages[start_of_turn(transcript.messages) :]
    waiting = {call["id"]: decisions.token_of(call, turn) for call in transcript.thread.pause["pending"]}
    if waiting.get(call_id) != token:
        raise NothingPending("The call that was shown is no longer waiting, so nothing was run. Read the thread again.")


async def _check_edit(view: View, thread: Thread, call: PendingCall, decision: object) -> None:
    tool = (await view.inventory()).tools[alias(call.server, call.tool)]
    try:
        await loop.in_thread(decisions.edit_in, decision, call, tool)
    except decisions.BadDecision as error:
        raise decisions.BadDecision(f'{error} Nothing was run, and thread "{thread.id}" still waits.') from None


async def _check_server(view: View, thread: Thread, call: PendingCall) -> None:
    """The call's own server must be here, and answer."""
    origin, name = thread.pause["origin"], call.server
    unchanged = f'Nothing was run, and thread "{thread.id}" still waits.'
    if not await loop.in_thread(_is_as_it_was, view.config, name, thread):
        config = f"with {origin['config']}" if origin["config"] else "with the same config"
        raise ConfigError(
            f'Server "{name}" is not set up here as it was when the run paused. {unchanged} '
            f"Approve from {origin['folder']} {config}, or deny the call."
        )
    out_of_scope = ConfigError(f'"{call.tool}" is outside the scope now. {unchanged} Widen it, or deny the call.')
    if name not in view.entries:
        raise out_of_scope
    problem = await view.problem_with(name)  # its tools may be known from the cache
    if problem:
        raise ConfigError(f'Server "{name}" is unavailable: {problem}\n{unchanged}')
    inventory = await view.inventory()
    if inventory.is_out_of_scope(alias(name, call.tool)):
        raise out_of_scope
    if alias(name, call.tool) not in inventory.tools:
        raise ConfigError(f'Server "{name}" no longer offers "{call.tool}". {unchanged} Restore it, or deny the call.')


def _is_as_it_was(config: Config, name: str, thread: Thread) -> bool:
    def matches(reading: Config) -> bool:
        found = [_fingerprint(entry, thread.id) for entry in reading.servers if entry.name == name]
        return thread.pause["origin"]["servers"][name] in found

    return matches(config) or matches(as_released(config))


def _fingerprint(entry: ServerEntry, thread_id: str) -> str:
    """Keys count, as another key may be another account. So it is salted, slow and short."""
    local = [entry.command, entry.args, entry.env, str(entry.cwd.resolve())]
    parts = [entry.url, entry.headers] if entry.url else local
    if entry.server:
        parts = [lasting_name(entry.server)]
    text = json.dumps([parts, [str(root) for root in entry.roots]], sort_keys=True)
    return hashlib.pbkdf2_hmac("sha256", text.encode(), thread_id.encode(), 10_000, 3).hex()
