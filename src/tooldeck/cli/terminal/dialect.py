"""Markdown as models write it: with bare arithmetic, paths and TeX, which CommonMark would take for markup.

The web page has the same rules in serve/static/dialect.js, and one table of cases tests both.
"""

from itertools import pairwise

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, table
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline, emphasis, strikethrough

_CJK = r"[\u2e80-\u9fff\uac00-\ud7af\uff00-\uffef]"
_ALNUM = r"[\p{L}\p{N}]"
_LONGEST_FORMULA = 4000
_MOST_COLUMNS = 50  # short rows are padded, so without a bound a table would cost rows times columns

# Every repeat is bounded, so that time grows no faster than the text.
_ROOT = r"(?:(?<![a-zA-Z])[a-zA-Z]:|(?<!\S)\.\.?|%[a-zA-Z]{2,30}%)"
_PATH_BEGUN = rf"(?:{_ROOT}\\(?!\\)|(?:(?<!\\)|(?<![\\:a-zA-Z0-9])\\)\\{_ALNUM})"
_LITERAL = regex.compile(
    "|".join(
        [
            r"(?<![\\:a-zA-Z0-9])\\\\(?=[a-zA-Z0-9]|[.?]\\)",  # \\server
            rf"(?<={_ROOT})\\(?!\\)",  # C:\  ..\  %TEMP%\
            rf"(?=\\)(?<={_PATH_BEGUN}(?:[^\s$`]{{0,80}}\$?|[\p{{L}}\p{{N}} \\.()_-]{{0,80}}[^\s$`]))\\",  # \a\_b
            rf"\\(?=[^\s\\$`]{{1,80}}\\{_ALNUM})",  # \_a\b
            r"(?<=[/\\])_+",  # /_build_/
            r"__(?:[a-z0-9][a-z0-9_]{0,40}|[A-Z0-9][A-Z0-9_]{0,40})__",  # __init__
            r"(?<=[0-9])(?:\*+|~+)(?=[0-9])",  # 2**10  138****5678
            r"(?<=[0-9] )\*(?=[0-9])|(?<=[0-9])\*(?= [0-9])",  # 3 *4  5* 6
            r"\*(?=\.[a-zA-Z0-9*])|(?<=\*\.)\*(?!\*)",  # *.py  *.*
            rf"\*\*/\*(?!\*)|(?<=/)\*\*(?=/)|(?<=[/\\])\*(?!\*|{_ALNUM})",  # **/*  /**/  /*/
            r"""(?<=[("'\[])\*(?=[)"'\]])""",  # COUNT(*)
            r"""(?<=[=:"'])\*{3,}(?=[@&"',])""",  # a hidden secret: user:***@host
        ]
    )
)

_BETWEEN_OPERANDS = r"(?<=[\p{L}\p{N})\]%）])\*{1,2}(?=[\p{L}\p{N}(\[（$¥√]|[-.][0-9])"
_OPERATOR = regex.compile(_BETWEEN_OPERANDS)
_CLOSED_FREELY = regex.compile(rf"\*[^*\n]{{1,200}}(?<!\s)(?!{_BETWEEN_OPERANDS})\*(?!\*)")
_OPENED_SINGLY = regex.compile(r"(?<=(?<!\*)\*[^*\n]{1,200})\*(?!\d)")
_PART_OF_A_WORD = regex.compile(r"\*\*\p{L}{2,40}\*\*")
_HAS_CJK = regex.compile(_CJK)
_ENDS_A_PHRASE = regex.compile(r"[\s,，。、；：！？）】》”]")
_BEGINS_A_PHRASE = regex.compile(r"[\s（【《“]")

_ENVIRONMENT = r"\{(?:align|equation|gather)\*?\}"
_FORMULA = regex.compile(
    "|".join(
        [
            rf"\\\(((?:[^\\`]|\\[^()]){{1,{_LONGEST_FORMULA}}})\\\)",
            rf"\\\[((?:[^\\`]|\\[^\[\]]){{1,{_LONGEST_FORMULA}}})\\\]",
            rf"(?<!\$)\$\$((?:[^\\`$]|\\[^`]){{1,{_LONGEST_FORMULA}}})\$\$(?!\$)",
            rf"(?<![$a-zA-Z0-9])\$((?:[^\\`$\n]|\\.){{1,{_LONGEST_FORMULA}}})\$(?![$a-zA-Z0-9_({{])",
            rf"(\\begin{_ENVIRONMENT}(?:(?!{_ENVIRONMENT})[^`]){{1,{_LONGEST_FORMULA}}}\\end{_ENVIRONMENT})",
        ]
    )
)
_SURELY_TEX = regex.compile(r"\\[a-zA-Z]{2}|\^|_\{")
_PROSE = regex.compile(rf"{_CJK}|(?:[a-zA-Z]{{2}}|[0-9]) [a-z]{{3}}|^\s*[),.;:/]|[(,/-]\s*$|^\s*$")
_PADDED_FORMULA = regex.compile(r" (?:[a-zA-Z]|[^=]+[=_<>].+) ")
_CITATION = regex.compile(r"[a-zA-Z0-9][a-zA-Z0-9 ,.-]*")
_CLOSERS = {"$$": "$$", "\\[": "\\]"}
_CELL_BORDER = regex.compile(r"(?<!\\)\|")
_LINE_BREAK = regex.compile(r"<br ?/?>")


def new_parser() -> MarkdownIt:
    """Make the parser. A formula is a `math` token, with the TeX as `content` and all that was written as `markup`."""
    # Rich drops HTML, which would lose the end of `List<String>`, and a definition such as `[1]: note` is never shown.
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable("reference")
    parser.inline.ruler.before("escape", "math", _formula)
    parser.inline.ruler.before("escape", "literal", _literal)
    parser.inline.ruler.before("strikethrough", "marks", _marks)
    parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})
    parser.block.ruler.before("table", "math_lines", _formula_lines, {"alt": ["paragraph"]})
    parser.core.ruler.after("inline", "cell_breaks", _break_cells)
    return parser


def _literal(state: StateInline, silent: bool) -> bool:
    found = _LITERAL.match(state.src, state.pos, state.posMax)
    if not found:
        return False
    if not silent:
        state.push("text", "", 0).content = found[0]
    state.pos = found.end()
    return True


def _marks(state: StateInline, silent: bool) -> bool:
    """CommonMark's emphasis, with another view of which stars may open and close it."""
    start, known = state.pos, len(state.delimiters)
    if state.src[start] == "_" or not (emphasis.tokenize(state, silent) or strikethrough.tokenize(state, silent)):
        return False
    sides = _sides(state.src, start, state.pos)
    for delimiter in state.delimiters[known:]:
        delimiter.open, delimiter.close = sides or (delimiter.open, delimiter.close)
    return True


def _sides(text: str, start: int, end: int) -> tuple[bool, bool] | None:
    """Whether these marks can open emphasis, and whether they can close it. None leaves that to CommonMark."""
    before, after = text[start - 1 : start] or " ", text[end : end + 1] or " "
    is_operator, is_single = bool(_OPERATOR.match(text, start)), end - start == 1
    if _HAS_CJK.search(before + after) or (before == ":" and not is_single):
        if is_operator and is_single:  # 长*宽*高 is a product, and 这是*重点*。 is not
            return bool(_CLOSED_FREELY.match(text, start)), bool(_OPENED_SINGLY.match(text, start))
        # CommonMark wants a space after **注意：** and **Note:**. 王*、李* are masked names.
        return not _ENDS_A_PHRASE.match(after), not _BEGINS_A_PHRASE.match(before)
    if is_operator:  # a*b*c and x**2, but **bold**ly and un**believ**able
        return bool(_PART_OF_A_WORD.match(text, start)), not (is_single or after.isdecimal())
    return None


def _formula(state: StateInline, silent: bool) -> bool:
    found = _FORMULA.match(state.src, state.pos, state.posMax)
    if not found:
        return False
    tex = "".join(found.groups(""))
    opener = found[0][: (len(found[0]) - len(tex)) // 2]
    if not _is_formula(opener, tex):
        return False
    if not silent:
        token = state.push("math", "", 0)
        token.content, token.markup = tex, found[0]
    state.pos = found.end()
    return True


def _is_formula(opener: str, tex: str) -> bool:
    """Dollars are also money, and escaped brackets are also citations."""
    is_tex = bool(_SURELY_TEX.search(tex))
    if opener == "$" and tex != tex.strip():
        return tex[0] == tex[-1] and (is_tex or bool(_PADDED_FORMULA.fullmatch(tex) and not _PROSE.search(tex)))
    if opener == "\\[" and _CITATION.fullmatch(tex):
        return False
    return is_tex or not _PROSE.search(tex)


def _formula_lines(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Keeps a formula's lines in one paragraph, where a line such as `=` or `- b` would start a heading or a list."""
    opening = _line(state, first)
    closer = _CLOSERS.get(opening[:2])
    if not closer or closer in opening[2:] or state.is_code_block(first) or _ends_a_formula(state, first):
        return False
    if silent:
        return True
    lines = [opening]
    for number in range(first + 1, end):
        if state.isEmpty(number) or state.sCount[number] < state.blkIndent:
            break
        lines.append(_line(state, number))
        if closer in lines[-1]:
            break
    state.line = first + len(lines)
    state.push("paragraph_open", "p", 1).map = [first, state.line]
    inline = state.push("inline", "", 0)
    inline.content, inline.children = "\n".join(lines), []
    state.push("paragraph_close", "p", -1)
    return True


def _ends_a_formula(state: StateBlock, number: int) -> bool:
    """Whether the paragraph that is being read has left `$$` open before this line."""
    end = state.bMarks[number]
    return state.src.count("$$", max(state.bMarks[state.line], end - _LONGEST_FORMULA), end) % 2 == 1


def _table(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """What a row has beyond the head's columns joins its last cell, where it would be dropped."""
    known = len(state.tokens)
    if _line(state, first + 1).count("|") > _MOST_COLUMNS + 1 or not table(state, first, end, silent):
        return False
    rows: dict[int, list[int]] = {}
    for position, token in enumerate(state.tokens[known:], known):
        if token.type == "inline" and token.map:
            rows.setdefault(token.map[0], []).append(position)
    for number, positions in rows.items():
        cells = _CELL_BORDER.split(_line(state, number).removeprefix("|").removesuffix("|"))
        if len(cells) > len(positions):
            state.tokens[positions[-1]].content = "|".join(cells[len(positions) - 1 :]).strip()
    return True


def _break_cells(state: StateCore) -> None:
    """Turn a cell's `<br>` into a line break, since it has no other way to begin a line."""
    for opening, cell in pairwise(state.tokens):
        if opening.type in ("th_open", "td_open"):
            for token in cell.children or ():
                if token.type == "text":
                    token.content = _LINE_BREAK.sub("\n", token.content)


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].rstrip()
