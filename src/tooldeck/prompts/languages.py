"""The default system prompt in the task's language. A small model answers in its prompt's, whatever that says."""

import functools
import re
from pathlib import Path

from tooldeck.config.locations import bundled
from tooldeck.prompts.template import Template, without_fields
from tooldeck.search import phrasing

_KANA_OR_HANGUL = re.compile("[\u3041-\u30fa\uac00-\ud7a3]")


def in_language_of(task: str, prompt: str) -> str:
    """A prompt that anyone has changed is used as it is."""
    words = without_fields(phrasing.clip(task)).strip()
    if _is_asked_in_chinese(words) and prompt == _text_of(bundled() / "prompts" / "system.md"):
        return _text_of(Path(__file__).with_name("system.zh.md"))
    return prompt


def _is_asked_in_chinese(task: str) -> bool:
    """An English request about a Chinese text is English."""
    opening = re.split(r"[:.?!]\s|\n", task, maxsplit=1)[0]
    return phrasing.is_chinese(task) and bool(phrasing.han(opening)) and not _KANA_OR_HANGUL.search(task)


@functools.cache
def _text_of(path: Path) -> str:
    return Template.read(path).text
