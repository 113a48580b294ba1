"""Cuts a document into passages, between sentences and never inside a character."""

import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from tooldeck.search.phrasing import CJK

_SENTENCE_END = re.compile(
    r"""\n\s*
      | [。！？；]+[”’」』）]*\s*
      | (?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|Mt|Jr|No|vs))(?<!\bMrs)[.!?]["'”’)]*\s+(?![a-z\s])""",
    re.VERBOSE,
)
_HEADING = re.compile(r"#{1,6}[ \t]+\S|第[一二三四五六七八九十百千零〇\d]{1,6}[章回节][ \t\u3000]")
_WIDE = re.compile(f"[{CJK}]")
_LONGEST_TITLE = 120
_SECTION = 3


def rough_tokens(text: str) -> int:
    """Estimate a text's tokens for any tokenizer: one for a Chinese character, one for four of the others."""
    wide = len(_WIDE.findall(text))
    return wide + (len(text) - wide + 3) // 4


def sentences(text: str) -> list[str]:
    """Split a text into sentences and lines, which join back into it."""
    ends = [match.end() for match in _SENTENCE_END.finditer(text)]
    return [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True) if start < end]


def heading(text: str) -> str:
    """Return the first line, if it reads as the title of what follows."""
    first, _, rest = text.partition("\n")
    title = first.strip("# \t")
    marked = _HEADING.match(first) or (not title.endswith(tuple(".。,，;；:：")) and not rest[:1].islower())
    return title if marked and rest.strip() and len(title) <= _LONGEST_TITLE else ""


def subject(text: str, source: str) -> str:
    """Return what a passage is about: its heading, or else the name of its file."""
    return heading(text) or re.sub(r"[_\s-]+", " ", PurePosixPath(source).stem).strip()


def plain_title(title: str) -> str:
    """Return a title without a closing remark in brackets, as in "Mercury (planet)"."""
    return re.sub(r"\s*[(（][^()（）]*[)）]$", "", title) or title


def with_subject(text: str, source: str) -> str:
    """Return the text that is searched for a passage."""
    return text if heading(text) else f"{subject(text, source)}\n{text}"


def split(text: str, size: int, count: Callable[[str], int] = rough_tokens) -> list[str]:
    """Split a text into pieces of at most `size` tokens, which join back into it.

    Neighbours merge in an order that depends on their own words, not on their distance from the start. An edit
    therefore moves only the cuts beside it, and the other passages keep their cached extractions and vectors.
    """
    parts = [part for sentence in sentences(text) for part in _shorten(sentence, size, count)]
    tokens = [count(part) for part in parts]
    first, last = list(range(len(parts))), list(range(len(parts)))  # each is kept true at the two ends of a run
    cuts = sorted((_firmness(parts[i - 1], parts[i]), zlib.crc32(parts[i].encode()), i) for i in range(1, len(parts)))
    kept = []
    for firmness, _, cut in cuts:
        left, right = first[cut - 1], last[cut]
        new_section = firmness == _SECTION and tokens[left] > size // 10
        if new_section or tokens[left] + tokens[cut] > size:
            kept.append(cut)
        else:
            tokens[left] += tokens[cut]
            last[left], first[right] = right, left
    kept.sort()
    return ["".join(parts[start:end]) for start, end in zip([0, *kept], [*kept, len(parts)], strict=True)]


def passages(text: str, size: int, overlap: int = 0, count: Callable[[str], int] = rough_tokens) -> list[str]:
    """Return the document's passages. One that continues a section repeats the section's heading."""
    found: list[str] = []
    title, previous = heading(text.strip()), ""
    for piece in split(text.strip(), size - overlap, count):
        lead = ""
        if previous and not _HEADING.match(piece):
            lead = (f"# {title}\n" if title else "") + _tail(previous, overlap, count)
        title = next((line.strip("# \t") for line in reversed(piece.splitlines()) if _is_heading(line)), title)
        if piece.strip():
            found.append((lead + piece).strip())
            previous = piece
    return found


def _is_heading(line: str) -> bool:
    return bool(_HEADING.match(line)) and len(line) <= _LONGEST_TITLE


def _firmness(before: str, after: str) -> int:
    """Return how good a place this is for a cut."""
    if _is_heading(before):
        return -1
    breaks = before[len(before.rstrip()) :].count("\n")
    if breaks and _is_heading(after):
        return _SECTION
    # A lone line break in mid-sentence is only wrapping, as in a PDF.
    return min(breaks, 2) if breaks != 1 or before.rstrip().endswith(tuple(".!?。！？")) else -1


def _shorten(sentence: str, size: int, count: Callable[[str], int]) -> Iterator[str]:
    if len(sentence) < 2 or (len(sentence) <= 20 * size and count(sentence) <= size):
        yield sentence
        return
    middle = len(sentence) // 2
    gap = max(sentence.rfind(mark, middle // 2, middle) for mark in " ，、")
    cut = gap + 1 if gap > 0 else middle
    yield from _shorten(sentence[:cut], size, count)
    yield from _shorten(sentence[cut:], size, count)


def _tail(text: str, size: int, count: Callable[[str], int]) -> str:
    tail = ""
    for sentence in reversed(sentences(text) if size else []):
        if count(sentence + tail) > size:
            break
        tail = sentence + tail
    return tail
