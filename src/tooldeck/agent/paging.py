"""Cuts a run's long texts to their first pages, and keeps the whole of each where its thread is."""

import hashlib
from dataclasses import replace

from langchain_core.messages import BaseMessage, ToolMessage

from tooldeck import loop
from tooldeck.agent.run import Run
from tooldeck.threads.messages import Message, files_of, long_texts, note, with_note
from tooldeck.threads.notes import FILES_KEY, FileRecord, Note

_MOST_STORED = 2_000_000  # characters of a result that a thread keeps whole, beside the page that the model is sent


async def cut(run: Run, result: ToolMessage) -> ToolMessage:
    """Return a result's first page, or the result itself if it is short."""
    tokens, text = (await run.shares()).result, result.content
    if not isinstance(text, str) or len(text) <= tokens:
        return result
    first = await loop.in_thread(run.resources.long_results.cut, text, tokens, run.settings.user, run.thread_id)
    if first is None:
        return result
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    facts = Note(cut=True, digest=digest, result_id=first.key)
    if run.transcript.is_stored and len(text) <= _MOST_STORED:
        facts = replace(facts, whole=text)
    return with_note(result.model_copy(update={"content": first.page}), facts)


async def can_read(run: Run, key: str) -> bool:
    """Return whether the run may read a long text. One that this process does not have is taken from the thread."""
    kept, user = run.resources.long_results, run.settings.user
    texts = next((texts for texts in map(long_texts, run.transcript.messages) if key in texts), None)
    if texts is None:
        return False
    whole = texts[key] if run.transcript.is_stored else None
    if whole and not kept.is_kept_for(user, key):
        await loop.in_thread(kept.keep, key, whole, (await run.shares()).result, user, run.thread_id)
    return kept.is_kept_for(user, key)


def with_whole_texts(run: Run, message: Message) -> Message:
    """Return a message as a thread stores it: with the whole of each text that it has only the first page of."""
    if any("result_id" in file for file in files_of(message)):
        files = [_with_whole_file(run, file) for file in files_of(message)]
        return message.model_copy(update={"additional_kwargs": {**message.additional_kwargs, FILES_KEY: files}})
    whole = _whole_result(run, message)
    return with_note(message, Note(whole=whole)) if whole and len(whole) <= _MOST_STORED else message


def _with_whole_file(run: Run, file: FileRecord) -> FileRecord:
    whole = run.resources.long_results.whole(run.settings.user, file.get("result_id"))
    return {**file, "whole": whole} if whole else file


def _whole_result(run: Run, message: BaseMessage) -> str | None:
    noted = note(message)
    return run.resources.long_results.whole(run.settings.user, noted.result_id) if noted.page is None else None
