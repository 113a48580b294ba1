// Markdown as models write it: with bare arithmetic, paths and TeX, which CommonMark would take for markup.
// The terminal has the same rules in cli/terminal/dialect.py, and one table of cases tests both.

const { raw } = String;
const anyOf = (...patterns) => new RegExp(patterns.join("|"), "uy");

const CJK = raw`[\u2e80-\u9fff\uac00-\ud7af\uff00-\uffef]`;
const ALNUM = raw`[\p{L}\p{N}]`;
const TICK = "`";
const LONGEST_FORMULA = 4000;
const TOKENS_IN_A_CELL = 3;

// Every repeat is bounded, so that time grows no faster than the text.
const ROOT = raw`(?:(?<![a-zA-Z])[a-zA-Z]:|(?<!\S)\.\.?|%[a-zA-Z]{2,30}%)`;
const PATH_BEGUN = raw`(?:${ROOT}\\(?!\\)|(?:(?<!\\)|(?<![\\:a-zA-Z0-9])\\)\\${ALNUM})`;
const LITERAL = anyOf(
  raw`(?<![\\:a-zA-Z0-9])\\\\(?=[a-zA-Z0-9]|[.?]\\)`, // \\server
  raw`(?<=${ROOT})\\(?!\\)`, // C:\  ..\  %TEMP%\
  raw`(?=\\)(?<=${PATH_BEGUN}(?:[^\s$${TICK}]{0,80}\$?|[\p{L}\p{N} \\.()_-]{0,80}[^\s$${TICK}]))\\`, // \a\_b
  raw`\\(?=[^\s\\$${TICK}]{1,80}\\${ALNUM})`, // \_a\b
  raw`(?<=[/\\])_+`, // /_build_/
  raw`__(?:[a-z0-9][a-z0-9_]{0,40}|[A-Z0-9][A-Z0-9_]{0,40})__`, // __init__
  raw`(?<=[0-9])(?:\*+|~+)(?=[0-9])`, // 2**10  138****5678
  raw`(?<=[0-9] )\*(?=[0-9])|(?<=[0-9])\*(?= [0-9])`, // 3 *4  5* 6
  raw`\*(?=\.[a-zA-Z0-9*])|(?<=\*\.)\*(?!\*)`, // *.py  *.*
  raw`\*\*/\*(?!\*)|(?<=/)\*\*(?=/)|(?<=[/\\])\*(?!\*|${ALNUM})`, // **/*  /**/  /*/
  raw`(?<=[("'\[])\*(?=[)"'\]])`, // COUNT(*)
  raw`(?<=[=:"'])\*{3,}(?=[@&"',])`, // a hidden secret: user:***@host
);

const BETWEEN_OPERANDS = raw`(?<=[\p{L}\p{N})\]%）])\*{1,2}(?=[\p{L}\p{N}(\[（$¥√]|[-.][0-9])`;
const OPERATOR = anyOf(BETWEEN_OPERANDS);
const CLOSED_FREELY = anyOf(raw`\*[^*\n]{1,200}(?<!\s)(?!${BETWEEN_OPERANDS})\*(?!\*)`);
const OPENED_SINGLY = /(?<=(?<!\*)\*[^*\n]{1,200})\*(?!\p{Nd})/uy;
const PART_OF_A_WORD = /\*\*\p{L}{2,40}\*\*/uy;
const HAS_CJK = new RegExp(CJK);
const ENDS_A_PHRASE = /[\s,，。、；：！？）】》”]/;
const BEGINS_A_PHRASE = /[\s（【《“]/;

const ENVIRONMENT = raw`\{(?:align|equation|gather)\*?\}`;
const FORMULA = anyOf(
  raw`\\\(((?:[^\\${TICK}]|\\[^()]){1,${LONGEST_FORMULA}})\\\)`,
  raw`\\\[((?:[^\\${TICK}]|\\[^\[\]]){1,${LONGEST_FORMULA}})\\\]`,
  raw`(?<!\$)\$\$((?:[^\\${TICK}$]|\\[^${TICK}]){1,${LONGEST_FORMULA}})\$\$(?!\$)`,
  raw`(?<![$a-zA-Z0-9])\$((?:[^\\${TICK}$\n]|\\.){1,${LONGEST_FORMULA}})\$(?![$a-zA-Z0-9_({])`,
  raw`(\\begin${ENVIRONMENT}(?:(?!${ENVIRONMENT})[^${TICK}]){1,${LONGEST_FORMULA}}\\end${ENVIRONMENT})`,
);
const SURELY_TEX = /\\[a-zA-Z]{2}|\^|_\{/;
const PROSE = new RegExp(raw`${CJK}|(?:[a-zA-Z]{2}|[0-9]) [a-z]{3}|^\s*[),.;:/]|[(,/-]\s*$|^\s*$`);
const PADDED_FORMULA = /^ (?:[a-zA-Z]|[^=]+[=_<>].+) $/;
const CITATION = /^[a-zA-Z0-9][a-zA-Z0-9 ,.-]*$/;
const CLOSERS = { $$: "$$", "\\[": "\\]" };
const CELL_BORDER = /(?<!\\)\|/;
const LINE_BREAK = /<br ?\/?>/;

/** A markdown-it plugin. A formula is a `math` token: `content` is the TeX, and `markup` is all that was written. */
export function dialect(markdown) {
  markdown.disable("reference"); // a definition such as `[1]: note` is never shown
  markdown.inline.ruler.before("escape", "math", formula);
  markdown.inline.ruler.before("escape", "literal", literal);
  markdown.block.ruler.before("table", "math_lines", formulaLines, { alt: ["paragraph"] });
  markdown.core.ruler.after("block", "uneven_rows", fitRows);
  markdown.core.ruler.after("inline", "cell_breaks", breakCells);
  markdown.inline.State = class extends markdown.inline.State {
    scanDelims(start, canSplitWord) {
      const found = super.scanDelims(start, canSplitWord);
      const changed = canSplitWord && sides(this.src, start, start + found.length);
      if (changed) [found.can_open, found.can_close] = changed;
      return found;
    }
  };
}

function matchAt(pattern, text, position) {
  pattern.lastIndex = position;
  return pattern.exec(text);
}

function literal(state, silent) {
  const [text] = matchAt(LITERAL, state.src, state.pos) ?? [];
  if (!text || state.pos + text.length > state.posMax) return false;
  if (!silent) state.push("text", "", 0).content = text;
  state.pos += text.length;
  return true;
}

/** Whether these marks can open emphasis, and whether they can close it. Null leaves that to CommonMark. */
function sides(text, start, end) {
  const [before, after] = [text[start - 1] ?? " ", text[end] ?? " "];
  const begins = (pattern) => matchAt(pattern, text, start) !== null;
  const [isOperator, isSingle] = [begins(OPERATOR), end - start === 1];
  if (HAS_CJK.test(before + after) || (before === ":" && !isSingle)) {
    if (isOperator && isSingle) return [begins(CLOSED_FREELY), begins(OPENED_SINGLY)]; // 长*宽*高, but 这是*重点*。
    // CommonMark wants a space after **注意：** and **Note:**. 王*、李* are masked names.
    return [!ENDS_A_PHRASE.test(after), !BEGINS_A_PHRASE.test(before)];
  }
  // a*b*c and x**2, but **bold**ly and un**believ**able
  return isOperator ? [begins(PART_OF_A_WORD), !(isSingle || /\p{Nd}/u.test(after))] : null;
}

function formula(state, silent) {
  const [written, ...groups] = matchAt(FORMULA, state.src, state.pos) ?? [];
  if (!written || state.pos + written.length > state.posMax) return false;
  const tex = groups.join("");
  const opener = written.slice(0, (written.length - tex.length) / 2);
  if (!isFormula(opener, tex)) return false;
  const block = opener === "" || opener in CLOSERS;
  if (!silent) Object.assign(state.push("math", "", 0), { content: tex, markup: written, block });
  state.pos += written.length;
  return true;
}

/** Dollars are also money, and escaped brackets are also citations. */
function isFormula(opener, tex) {
  const isTex = SURELY_TEX.test(tex);
  if (opener === "$" && tex !== tex.trim()) {
    return tex[0] === tex.at(-1) && (isTex || (PADDED_FORMULA.test(tex) && !PROSE.test(tex)));
  }
  if (opener === "\\[" && CITATION.test(tex)) return false;
  return isTex || !PROSE.test(tex);
}

/** Keeps a formula's lines in one paragraph, where a line such as `=` or `- b` would start a heading or a list. */
function formulaLines(state, first, end, silent) {
  const line = (number) => state.src.slice(state.bMarks[number] + state.tShift[number], state.eMarks[number]).trimEnd();
  const opening = line(first);
  const closer = CLOSERS[opening.slice(0, 2)];
  const isCode = state.sCount[first] - state.blkIndent >= 4;
  if (!closer || opening.includes(closer, 2) || isCode || endsAFormula(state, first)) return false;
  if (silent) return true;
  const lines = [opening];
  for (let number = first + 1; number < end; number++) {
    if (state.isEmpty(number) || state.sCount[number] < state.blkIndent) break;
    lines.push(line(number));
    if (lines.at(-1).includes(closer)) break;
  }
  state.line = first + lines.length;
  state.push("paragraph_open", "p", 1).map = [first, state.line];
  Object.assign(state.push("inline", "", 0), { content: lines.join("\n"), children: [] });
  state.push("paragraph_close", "p", -1);
  return true;
}

/** Whether the paragraph that is being read has left `$$` open before this line. */
function endsAFormula(state, number) {
  const end = state.bMarks[number];
  const before = state.src.slice(Math.max(state.bMarks[state.line], end - LONGEST_FORMULA), end);
  return before.split("$$").length % 2 === 0;
}

/**
 * What a table's row has beyond the head's columns joins its last cell, where it would be dropped.
 * A short row is not padded, or a table would cost rows times columns.
 */
function fitRows({ src, tokens }) {
  const lines = src.split("\n");
  let [isInBody, row, cells] = [false, "", []];
  for (const [position, token] of tokens.entries()) {
    if (token.type === "tbody_open" || token.type === "table_close") isInBody = token.nesting === 1;
    if (!isInBody) continue;
    if (token.type === "tr_open") [row, cells] = [lines[token.map[0]], []];
    if (token.type === "inline") cells.push(token);
    if (token.type !== "tr_close") continue;
    const written = row.replace(/^[\s>]*\|?/, "").trimEnd().replace(/\|$/, "").split(CELL_BORDER);
    if (written.length > cells.length) cells.at(-1).content = written.slice(cells.length - 1).join("|").trim();
    const padding = tokens.slice(position - TOKENS_IN_A_CELL * (cells.length - written.length), position);
    for (const unwritten of padding) unwritten.hidden = true;
  }
}

/** A cell has no other way to begin a line than `<br>`. */
function breakCells({ tokens, Token }) {
  const inLines = (text) =>
    text.split(LINE_BREAK).flatMap((content, position) => {
      const line = Object.assign(new Token("text", "", 0), { content });
      return position ? [new Token("hardbreak", "br", 0), line] : [line];
    });
  for (const [position, cell] of tokens.entries()) {
    if (!["th_open", "td_open"].includes(tokens[position - 1]?.type)) continue;
    cell.children = cell.children.flatMap((token) => (token.type === "text" ? inLines(token.content) : [token]));
  }
}
