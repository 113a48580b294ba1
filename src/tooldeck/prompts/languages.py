"""The default system prompt in the task's language. A small model answers in its prompt's, whatever that says."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path

from tooldeck.config.locations import bundled
from tooldeck.prompts.template import Template, without_fields
from tooldeck.search import phrasing

_KANA_OR_HANGUL = re.compile("[\u3041-\u30fa\uac00-\ud7a3]")
_NOT_WORDS = re.compile(
    r"(?<![!-~])[!-.0-\[\]-~]*[/\\][!-~]*|^\s*\d+[.)]\s"
)  # addresses and paths, and a list's first number
_LETTER = re.compile(r"[^\W\d_]")
_ABOUT_A_TEXT = re.compile(r"(translate|summari[sz]e|explain|define|describe|search|find)\b", re.IGNORECASE)


def in_language_of(tasks: Iterable[str], prompt: str) -> str:
    """Return the system prompt in the language of the first task that has words, as "2" has none.

    A prompt that anyone has changed is used as it is.
    """
    said = (_words_of(task) for task in tasks)
    words = next(filter(_LETTER.search, said), "")
    if _is_asked_in_chinese(words) and prompt == _text_of(bundled() / "prompts" / "system.md"):
        return _text_of(Path(__file__).with_name("system.zh.md"))
    return prompt


def _words_of(task: str) -> str:
    return _NOT_WORDS.sub("", without_fields(phrasing.clip(task))).strip()


def _is_asked_in_chinese(task: str) -> bool:
    """Return whether a task is worded in Chinese.

    An English request about a Chinese text or name is English. A Chinese one may begin with a name like Python.
    """
    opening = re.split(r"[:.?!]\s|\n", task, maxsplit=1)[0]
    if not (phrasing.is_chinese(task) and phrasing.han(opening)) or _KANA_OR_HANGUL.search(task):
        return False
    before = opening.partition(phrasing.han(opening)[0])[0]
    return not (_ABOUT_A_TEXT.match(before) or phrasing.has_filler(before))


@functools.cache
def _text_of(path: Path) -> str:
    return Template.read(path).text
