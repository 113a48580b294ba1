"""What to search for, given a request as a person or a model wrote it."""

import re
import unicodedata

CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # the Chinese, Japanese and Korean scripts, for a character class
_HEAD, _TAIL = 1500, 500

# ASCII classes, because Chinese puts no space between a word and an address.
_URL = re.compile(r"https?://(?:www\.)?([a-zA-Z0-9.-]+)[!-+\--~]*(?<![.?!;)])")
_PATH = re.compile(
    r"(?<![a-zA-Z0-9_/\\])(?:[a-zA-Z]:|~|\.\.?)?(?:[/\\][\w.-]+)+\.([a-zA-Z][a-zA-Z0-9]{0,4})(?![a-zA-Z0-9])"
)
_WORD = re.compile(r"\w+")
_HAN = re.compile("[\u3400-\u9fff]")

# Common in requests but rare in tool descriptions, so BM25 would take them for the telling words.
_FILLER = frozenset(
    _WORD.findall(
        """a about after all also am an and any are as at be been but by can could did do does for from give had has
        have he help her his how i if in into is it its just let like m me my need of on or our please s she should
        so some t tell than that the their them then there these they this those to us want was we were what when
        where which who why will with would you your"""
    )
)


def clip(request: str) -> str:
    """Bound the work. The instruction comes before or after a pasted document, so both ends stay."""
    # Twice, because normalizing can make one character many.
    return _ends(unicodedata.normalize("NFKC", _ends(request.strip())))


def _ends(text: str) -> str:
    return text if len(text) <= _HEAD + _TAIL else f"{text[:_HEAD]}\n{text[-_TAIL:]}"


def generalize(request: str) -> str:
    """Name addresses by their kind: descriptions speak of files and URLs, never of this one."""
    return _PATH.sub(r" a \1 file ", _URL.sub(r" the URL \1 ", request)).strip()


def without_filler(text: str) -> str:
    """Return a text's words without the filler. Capitals such as US and WHO are names, and stay."""
    words = _WORD.findall(text)
    return " ".join(word for word in words if word.lower() not in _FILLER or (word.isupper() and len(word) > 1))


def has_filler(text: str) -> bool:
    """Return whether a text has any of the little words of an English sentence."""
    return without_filler(text).split() != _WORD.findall(text)


def han(text: str) -> list[str]:
    """Return the text's Chinese characters."""
    return _HAN.findall(text)


def is_chinese(text: str) -> bool:
    """Return whether a text is mostly Chinese. A character says as much as several letters, so a fifth is enough."""
    return len(han(text)) * 5 > len(text)
