"""Writes a Word equation on one line, such as `x=(a)/(b^(2))`."""

from tooldeck.media.word.styles import Element, name_of

_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_AROUND = {"num": "({})/", "den": "({})", "sup": "^({})", "sub": "_({})", "lim": "_({})", "deg": "[{}]", "fName": "{} "}
_BETWEEN = {"m": "; ", "mr": ", ", "eqArr": "; "}  # a matrix, its rows, and equations one above another


def equation_text(element: Element) -> str:
    """Return the text of an equation, or of any part of one."""
    name = name_of(element)
    if name == "t":
        return str(element.text or "")
    if name in ("del", "moveFrom"):
        return ""
    parts = [equation_text(part) for part in element if not name_of(part).endswith("Pr")]
    text = _BETWEEN.get(name, "").join(parts)

    def sign(key: str, default: str) -> str:
        found = element.find(f"{_MATH}{name}Pr/{_MATH}{key}")
        return default if found is None else str(found.get(f"{_MATH}val", ""))[:1]

    match name:
        case "d":
            return sign("begChr", "(") + sign("sepChr", "|").join(parts) + sign("endChr", ")")
        case "nary":
            return f"{sign('chr', '∫')}{''.join(parts[:-1])} {''.join(parts[-1:])}"
        case "rad":
            return f"√{''.join(parts[:-1])}({''.join(parts[-1:])})"
        case "acc":
            return text + sign("chr", "\u0302")
        case "bar":
            return f"bar({text})"
    return _AROUND.get(name, "{}").format(text) if text else ""
