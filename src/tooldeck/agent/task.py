"""A task and its files as one message."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, HumanMessage

from tooldeck import loop
from tooldeck.agent.context_shares import ContextShares
from tooldeck.agent.run import Run
from tooldeck.codes import coded
from tooldeck.jsontypes import JsonObject
from tooldeck.media.attached import Attached
from tooldeck.models import images
from tooldeck.text import count_tokens, digest_of, encodable
from tooldeck.threads.messages import files_of, words_of
from tooldeck.threads.notes import FILES_KEY, FileRecord


async def task_message(run: Run, task: str) -> HumanMessage:
    """Make the task's message. Documents may fill half the context, and the model gets a tool for the rest."""
    if not run.settings.files:
        return HumanMessage(task)
    return await loop.in_thread(_fitted, run, task, await run.shares())


def message_with(task: str, files: Sequence[Attached]) -> HumanMessage:
    """Make a task's message with every file whole."""
    return _message(task, [(file, file.text, None) for file in files]) if files else HumanMessage(task)


def is_same_task(stored: BaseMessage, task: str, files: Sequence[Attached]) -> bool:
    """Return whether a stored task is this one. Files that an earlier format stored are compared only in number."""
    digests = [file.get("digest") for file in files_of(stored)]
    if words_of(stored) != encodable(task) or len(digests) != len(files):
        return False
    return all(digest in (None, _digest_of(file)) for digest, file in zip(digests, files, strict=True))


def tokens_sent(files: Sequence[Attached], shares: ContextShares) -> int:
    """Return about how many tokens the files add to a request."""
    sizes = [count_tokens(file.text) for file in files]
    share = _share_of(shares, sizes)
    in_text = sum(size if size <= share else min(share, shares.result) for size in sizes)
    return in_text + sum(images.tokens_of(file.image) for file in files if file.image)


def _fitted(run: Run, task: str, shares: ContextShares) -> HumanMessage:
    files, kept = run.settings.files, run.resources.long_results
    share = _share_of(shares, [count_tokens(file.text) for file in files])
    run.add_warnings(coded("file_partly_read", file.warning, subject=file.name) for file in files if file.warning)
    parts: list[tuple[Attached, str, str | None]] = []
    for file in files:
        is_long = count_tokens(file.text) > share
        cut = kept.cut(file.text, min(share, shares.result), run.settings.user, run.thread_id) if is_long else None
        if cut:
            told = "so the model was given its start and a tool for the rest."
            run.add_warnings(
                [coded("file_paged", f'"{file.name}" is too long for the context, {told}', subject=file.name)]
            )
        parts.append((file, cut.page, cut.key) if cut else (file, file.text, None))
    return _message(task, parts)


def _share_of(shares: ContextShares, sizes: Sequence[int]) -> int:
    """The most that one file may have. What the short ones leave goes to the others."""
    room = shares.context // 2
    for position, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - position)
        if size > share:
            break
        room -= size
    return share


def _message(task: str, parts: Sequence[tuple[Attached, str, str | None]]) -> HumanMessage:
    blocks: list[str | JsonObject] = [{"type": "text", "text": task}]
    for file, text, _ in parts:
        label = f'"{file.name}" ({file.remark})' if file.remark else f'"{file.name}"'
        if file.image:
            blocks += [{"type": "text", "text": f"\n\nThe image {label}:"}, file.image]
        else:
            blocks.append({"type": "text", "text": f"\n\nThe file {label}:\n<file>\n{text}\n</file>"})
    records = [_record_of(file, result_id) for file, _, result_id in parts]
    return HumanMessage(blocks, additional_kwargs={FILES_KEY: records})


def _record_of(file: Attached, result_id: str | None) -> FileRecord:
    record = FileRecord(name=file.name, digest=_digest_of(file))
    return {**record, "result_id": result_id} if result_id else record


def _digest_of(file: Attached) -> str:
    return digest_of([file.text, file.image])[:16]
