"""Turns text in a symbol font into the characters that it shows. In the font Symbol, "5 mg" reads "5 μγ"."""

from string import ascii_letters

UNKNOWN = "\ufffd"

_FONTS = {
    "Symbol": {
        **{sign: sign for sign in "!#%&()+,./0123456789:;<=>?[]_{|}"},
        **dict(zip(ascii_letters, "αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", strict=True)),
        **dict(zip("-*\xa2\xa3\xa5\xac\xae\xb0\xb1\xb3\xb4\xb7\xb8\xb9\xbb\xd6", "−∗′≤∞←→°±≥×•÷≠≈√", strict=True)),
    },
    "Wingdings": dict(zip("\x6f\x71\x72\xa8\x78\xfd\xfe\xfb\xfc\xdf\xe0\xa7\x6c", "☐☐☐☐☒☒☑✗✓←→▪●", strict=True)),
    "Wingdings 2": dict(zip("\xa3\x4f\x50\x51\x52\x53\x54", "☐✗✓☒☑☒☒", strict=True)),
    "Wingdings 3": {},
    "Webdings": {},
}
_PRIVATE_AREA = 0xF000  # Word stores a symbol's code either as it is or added to this


def in_font(text: str, font: str) -> str:
    """Return the text as that font shows it, with UNKNOWN for each symbol that is not listed here."""
    if font not in _FONTS:
        return text
    shown = []
    for character in text:
        code = ord(character) - _PRIVATE_AREA if ord(character) >= _PRIVATE_AREA else ord(character)
        if code > 0xFF:
            shown.append(character)
        else:
            shown.append(" " if chr(code).isspace() else _FONTS[font].get(chr(code), UNKNOWN))
    return "".join(shown)
