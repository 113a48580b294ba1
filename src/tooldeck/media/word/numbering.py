"""Counts a Word file's automatic numbers, such as a contract's "7.2(a)". The file stores only their rules."""

import re

from tooldeck.media.word.styles import Element, Styles, attribute, by_name, child, children, is_on, number_in

_LEVELS = 9
_LONGEST_PATTERN = 100
_LARGEST_SPELLED = 999
_ROMAN = {"M": 1000, "CM": 900, "D": 500, "CD": 400, "C": 100, "XC": 90, "L": 50, "XL": 40, "X": 10}
_ROMAN |= {"IX": 9, "V": 5, "IV": 4, "I": 1}
_CHINESE = ("chineseCounting", "chineseCountingThousand", "japaneseCounting", "taiwaneseCountingThousand")
_SERIES = {
    "decimalEnclosedCircle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
    "decimalEnclosedCircleChinese": "①②③④⑤⑥⑦⑧⑨⑩",
    "ideographTraditional": "甲乙丙丁戊己庚辛壬癸",
    "chineseLegalSimplified": "壹贰叁肆伍陆柒捌玖",
}


class Numbering:
    """Gives each numbered paragraph its label. It must be shown the paragraphs in order."""

    def __init__(self, root: Element | None, styles: Styles) -> None:
        self._styles = styles
        self._lists = {attribute(item, "numId"): item for item in children(root, "num")}
        self._definitions = {attribute(item, "abstractNumId"): item for item in children(root, "abstractNum")}
        self._rules: dict[str, tuple[str, dict[int, Element], dict[int, int]]] = {}
        self._counts: dict[str, dict[int, int]] = {}  # lists that share a definition go on from each other

    def next_label(self, own: Element | None, style: str) -> str:
        """Count a paragraph with that `numPr` and style, and return its label, or "" if it has none."""
        properties = self._styles.properties(style, "pPr", "numPr") | by_name(own)
        list_id = attribute(properties.get("numId"))
        if list_id not in self._lists:
            return ""
        if list_id not in self._rules:
            self._rules[list_id] = self._rules_of(list_id)
        definition, levels, restarts = self._rules[list_id]
        depth = number_in(properties.get("ilvl"), self._depth_of(style, levels))
        if depth not in levels:
            return ""
        counts = self._counts.setdefault(definition, {})
        for place, level in levels.items():
            start = number_in(child(level, "start"), 0)
            if place < depth:
                counts.setdefault(place, restarts.pop(place, start))
            elif place == depth:
                counts[place] = restarts.pop(place, counts.get(place, start - 1) + 1)
            elif depth < number_in(child(level, "lvlRestart"), place):
                counts.pop(place, None)
        return _label(levels, depth, counts)

    def _rules_of(self, list_id: str) -> tuple[str, dict[int, Element], dict[int, int]]:
        """Return a list's definition, its levels, and the numbers at which it begins anew."""
        definition = attribute(child(self._lists[list_id], "abstractNumId"))
        if shared_style := attribute(child(self._definitions.get(definition), "numStyleLink")):
            shared_list = attribute(self._styles.properties(shared_style, "pPr", "numPr").get("numId"))
            definition = attribute(child(self._lists.get(shared_list), "abstractNumId"))
        levels = _by_depth(self._definitions.get(definition), "lvl")
        restarts = {}
        for depth, override in _by_depth(self._lists[list_id], "lvlOverride").items():
            if (level := child(override, "lvl")) is not None:
                levels[depth] = level
            if (start := child(override, "startOverride")) is not None:
                restarts[depth] = number_in(start, 1)
        return definition, levels, restarts

    def _depth_of(self, style: str, levels: dict[int, Element]) -> int:
        depths = {attribute(child(level, "pStyle")): depth for depth, level in levels.items()}
        return next((depths[ancestor] for ancestor in self._styles.lineage(style) if ancestor in depths), 0)


def _by_depth(parent: Element | None, name: str) -> dict[int, Element]:
    found = {attribute(item, "ilvl"): item for item in children(parent, name)}
    return {depth: found[str(depth)] for depth in range(_LEVELS) if str(depth) in found}


def _label(levels: dict[int, Element], depth: int, counts: dict[int, int]) -> str:
    if attribute(child(levels[depth], "numFmt")) == "bullet":
        return "  " * depth + "-"

    def number(placeholder: re.Match[str]) -> str:
        place = int(placeholder[1]) - 1
        form = "decimal" if is_on(child(levels[depth], "isLgl")) else attribute(child(levels.get(place), "numFmt"))
        return spelled(counts[place], form) if place in counts else ""

    return re.sub(r"%([1-9])", number, attribute(child(levels[depth], "lvlText"))[:_LONGEST_PATTERN]).strip()


def spelled(number: int, form: str) -> str:
    """Return a number in one of Word's formats, or in digits if the format is a rare one."""
    if form == "none":
        return ""
    if not 0 < number <= _LARGEST_SPELLED:
        return str(number)
    if form in ("upperLetter", "lowerLetter"):
        repeats, letter = divmod(number - 1, 26)
        return chr(ord("A" if form == "upperLetter" else "a") + letter) * (repeats + 1)
    if form in ("upperRoman", "lowerRoman"):
        return _roman(number) if form == "upperRoman" else _roman(number).lower()
    if form in _CHINESE:
        return _chinese(number)
    if form == "decimalZero":
        return f"{number:02}"
    return _SERIES.get(form, "")[number - 1 : number] or str(number)


def _roman(number: int) -> str:
    text = ""
    for letters, value in _ROMAN.items():
        count, number = divmod(number, value)
        text += letters * count
    return text


def _chinese(number: int) -> str:
    places = zip(f"{number:03}", ("百", "十", ""), strict=True)
    text = "".join("零" if digit == "0" else "零一二三四五六七八九"[int(digit)] + unit for digit, unit in places)
    return re.sub("^一十", "十", text.strip("零"))
