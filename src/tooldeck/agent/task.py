"""A task and its files as one message."""

from collections.abc import Sequence

from langchain_core.messages import HumanMessage

from tooldeck import loop
from tooldeck.agent.run import Budgets, Run
from tooldeck.jsontypes import JsonObject
from tooldeck.media.attached import Attached
from tooldeck.models import images
from tooldeck.text import count_tokens
from tooldeck.threads.messages import FILES


async def task_message(run: Run, task: str) -> HumanMessage:
    """Documents may fill half of the context. Of a longer one the model gets the start, and a tool for the rest."""
    if not run.settings.files:
        return HumanMessage(task)
    return await loop.in_thread(_fitted, run, task, await run.budgets())


def message_with(task: str, files: Sequence[Attached]) -> HumanMessage:
    """With every file whole."""
    return _message(task, [(file, file.text, {}) for file in files]) if files else HumanMessage(task)


def tokens_sent(files: Sequence[Attached], budgets: Budgets) -> int:
    """About what they add to a request."""
    sizes = [count_tokens(file.text) for file in files]
    share = _share_of(budgets, sizes)
    in_text = sum(size if size <= share else min(share, budgets.result) for size in sizes)
    return in_text + sum(images.tokens_of(file.image) for file in files if file.image)


def _fitted(run: Run, task: str, budgets: Budgets) -> HumanMessage:
    files, kept = run.settings.files, run.agent.long_results
    share = _share_of(budgets, [count_tokens(file.text) for file in files])
    run.warnings += [file.warning for file in files if file.warning]
    parts: list[tuple[Attached, str, JsonObject]] = []
    for file in files:
        is_long = count_tokens(file.text) > share
        cut = kept.cut(file.text, min(share, budgets.result), run.settings.user, run.thread_id) if is_long else None
        if cut:
            run.warnings.append(
                f'"{file.name}" is too long for the context, so the model was given its start and a tool for the rest.'
            )
        parts.append((file, cut.page, {"result_id": cut.key}) if cut else (file, file.text, {}))
    return _message(task, parts)


def _share_of(budgets: Budgets, sizes: Sequence[int]) -> int:
    """The most that one file may have. What the short ones leave goes to the others."""
    room = budgets.context // 2
    for position, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - position)
        if size > share:
            break
        room -= size
    return share


def _message(task: str, parts: Sequence[tuple[Attached, str, JsonObject]]) -> HumanMessage:
    blocks: list[str | JsonObject] = [{"type": "text", "text": task}]
    for file, text, _ in parts:
        label = f'"{file.name}" ({file.remark})' if file.remark else f'"{file.name}"'
        if file.image:
            blocks += [{"type": "text", "text": f"\n\nThe image {label}:"}, file.image]
        else:
            blocks.append({"type": "text", "text": f"\n\nThe file {label}:\n<file>\n{text}\n</file>"})
    records = [{"name": file.name, **record} for file, _, record in parts]
    return HumanMessage(blocks, additional_kwargs={FILES: records})
