"""TeX as a line of Unicode text. latex2mathml reads it, and its MathML is written out here."""

import html
import re
import unicodedata
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

_DEFINITION = re.compile(r"\\(?:[gex]?def|let|[a-z]{0,8}(?:command|environment))(?![a-z])")
_TAG = re.compile(r"\\tag\{([^{}]*)\}")
_SPACED = frozenset("=≠≈≡≤≥<>∈∉⊂⊆∪∩→⇒⇔⟹⟺+−±×÷")
_SIGNS = frozenset("+−±")
_RAISED = dict(zip("0123456789+−=()inT′″∘", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ⁱⁿᵀ′″°", strict=True))
_LOWERED = dict(zip("0123456789+−=()aeijkmnx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑᵢⱼₖₘₙₓ", strict=True))
_ACCENTS = {"^": "\u0302", "~": "\u0303", "¯": "\u0304", "―": "\u0305", "˙": "\u0307", "→": "\u20d7"}
_ONE_TERM = re.compile(r"[\d.]+|.|\([^()]*\)")
_ONE_FACTOR = re.compile(r"√?(?:[\d.]+|[^\W\d]+)!?|.|\([^()]*\)")


def as_text(tex: str) -> str | None:
    """Return a formula as text, or None if it cannot be read or defines macros, whose expansion has no bound."""
    if _DEFINITION.search(tex):
        return None
    tex = re.sub(r"(?<!\\)%", r"\\%", tex)  # a model means per cent, not a comment
    try:
        text = _text(convert_to_element(_TAG.sub(r"\\quad(\1)", tex)))
    except Exception:  # the library's errors have no base of their own
        return None
    return "\n".join(" ".join(line.split()) for line in text.strip().split("\n")) or None


def _text(element: Element) -> str:
    parts = [_text(child) for child in element]
    match element.tag:
        case "mi" | "mn" | "mo" | "mtext":
            return _symbol(element)
        case "mphantom":
            return " "
        case "mspace":
            return "\n" if element.get("linebreak") else " "
        case "mfrac":
            above, below = parts
            if element.get("linethickness") == "0":
                return f"{above} choose {below}"
            return f" {_grouped(above, _ONE_FACTOR)}/{_grouped(below)} "
        case "msqrt":
            return f"√{_grouped(_joined(parts))} "
        case "mroot":
            return f" {_script(parts[1], '^')}√{_grouped(parts[0])} "
        case "mover" if parts[1].strip() in _ACCENTS:
            return _marked(parts[0], _ACCENTS[parts[1].strip()])
        case "msup" | "mover":
            return _with_scripts(element[0], parts, "^")
        case "msub" | "munder":
            return _with_scripts(element[0], parts, "_")
        case "msubsup" | "munderover":
            return _with_scripts(element[0], parts, "_^")
        case "mtr":
            return " ".join(parts) if any(cell.get("columnalign") == "right" for cell in element) else ", ".join(parts)
        case "mtable":
            return "; ".join(parts)
        case "menclose" if "strike" in element.get("notation", ""):
            return _marked(_joined(parts), "\u0336")
        case _:
            return _joined(parts)


def _symbol(element: Element) -> str:
    text = html.unescape(element.text or "")
    if element.tag in ("mn", "mtext"):
        return text
    if text == "&":  # it only aligns
        return ""
    is_name = len(text) > 1 and text.isascii()  # sin, or a command that is not known
    return f" {text} " if is_name or text in _SPACED else text


def _joined(parts: list[str]) -> str:
    """A lone sign stays with its number, brackets stay with what they hold, and a fraction that divides gets some."""
    pieces, last = [], "("
    for part in parts:
        if part.strip() in _SIGNS and (last in "([{," or last in _SPACED):
            pieces.append(part.strip())
        elif last in "÷/" and "/" in part:
            pieces.append(f"{_grouped(part)} ")
        else:
            pieces.append(part)
        last = part.strip()[-1:] or last
    return re.sub(r"(?<=[(\[]) +|(?<! ) +(?=[)\],])", "", "".join(pieces))


def _grouped(text: str, whole: re.Pattern[str] = _ONE_TERM) -> str:
    text = text.strip()
    letters = "".join(character for character in text if not unicodedata.combining(character))
    return text if whole.fullmatch(letters) else f"({text})"


def _marked(text: str, mark: str) -> str:
    """Put the mark once on each character, or marks within marks would double the text each time."""
    return "".join(each if unicodedata.combining(each) else each + mark for each in text.replace(mark, ""))


def _with_scripts(element: Element, parts: list[str], marks: str) -> str:
    base, *scripts = parts
    has_a_fraction = next(element.iter("mfrac"), None) is not None
    if has_a_fraction and not base.strip().endswith((")", "]")):
        base = _grouped(base)
    text = base.rstrip() + "".join(_script(script, mark) for script, mark in zip(scripts, marks, strict=True))
    needs_gap = base.endswith(" ") or base in "∑∏∫" or "^" in text or "_" in text
    return f"{text} " if needs_gap else text


def _script(text: str, mark: str) -> str:
    small, tight = _RAISED if mark == "^" else _LOWERED, "".join(text.split())
    if all(character in small for character in tight):
        return "".join(small[character] for character in tight)
    return mark + _grouped(text)
