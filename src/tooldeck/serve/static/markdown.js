// The one place where text becomes HTML. The renderer escapes raw HTML, and an image becomes a link to it.

import { dialect } from "./dialect.js";
import { copyButton, h } from "./dom.js";
import highlighter from "./vendor/highlight-11.13.0.min.js";
import markdownIt from "./vendor/markdown-it-15.0.3.min.js";
import temml from "./vendor/temml-0.14.0.min.js";

const LONGEST_HIGHLIGHTED = 20_000;
const LONGEST_UNWRAPPED_CELL = 12;
// Macros can swell without bound, labels would be ids and links in the page, and the last two need style attributes.
const NOT_TYPESET = /\\(?:[gex]?def|let|[a-z]{0,8}command|label|(?:eq)?ref|pmb|sideset)(?![a-z])/;
// Temml makes every column that `alignat` asks for, and pads each row of a matrix to the longest.
const UNCOUNTED_COLUMNS = /\\begin(?!\{[a-zA-Z]+\*?\})|\\begin\{align(?:ed)?at\*?\}(?!\{\d\})/;
const MOST_CELLS = 10_000;
// Chinese has no spaces, so a bare link ends at its punctuation, or at a character that follows a word of the address.
// Characters that begin a part of the address, as in /wiki/北京, belong to it.
const AFTER_A_LINK = /[，。、；：！？（）【】《》「」“”‘’…]|[\u2e80-\u9fff\uac00-\ud7af](?<=[/=][!-~]{0,200}[a-zA-Z0-9].)/g;

const markdown = markdownIt({ html: false, linkify: true, breaks: true }).disable("image").use(dialect);
markdown.linkify.set({ fuzzyLink: false }); // report.md is a file, not a site in Moldova
const { match, matchAtStart } = markdown.linkify;
markdown.linkify.match = (text) => match.call(markdown.linkify, text.replace(AFTER_A_LINK, " ")) ?? [];
markdown.linkify.matchAtStart = (text) => matchAtStart.call(markdown.linkify, text.split(AFTER_A_LINK, 1)[0]);
markdown.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);

markdown.core.ruler.push("page", ({ tokens }) => {
  for (const token of tokens) {
    // The page's policy forbids style attributes, which is how tables would be aligned.
    const alignment = token.attrGet("style")?.split(":")[1];
    if (alignment) token.attrs = [["class", alignment]];
    if (token.type === "list_item_open" && token.info) token.attrSet("value", token.info);
    token.children?.forEach((child, position, children) => {
      if (child.type !== "link_open") return;
      child.attrSet("target", "_blank");
      child.attrSet("rel", "noopener noreferrer");
      child.attrSet("title", child.attrGet("href"));
      const before = children[position - 1];
      if (before?.type === "text" && child.markup === "") before.content = before.content.replace(/!$/, "🖼 ");
    });
  }
});

markdown.renderer.rules.math = (tokens, position) => {
  const { content, markup, block } = tokens[position];
  return h(block ? "span.math.display" : "span.math", { data: { tex: content } }, markup).outerHTML;
};

const NOTHING_SETTLED = { text: "", blocks: 0 };
const settledIn = new WeakMap();
const sources = new WeakMap();

/** Text that only grows is parsed from its last two blocks on, since more text cannot change the earlier ones. */
export function renderMarkdown(element, written) {
  const text = written.replace(/\r\n?/g, "\n");
  let settled = settledIn.get(element);
  if (!settled || !text.startsWith(settled.text)) settled = NOTHING_SETTLED;
  const rest = text.slice(settled.text.length);
  const tokens = markdown.parse(rest, {});
  const html = markdown.renderer.render(tokens, markdown.options, {});
  replaceBlocks(element, settled.blocks, [...h("template", { innerHTML: html }).content.children]);

  const starts = tokens.filter((token) => token.level === 0 && token.map).map((token) => token.map[0]);
  if (starts.length > 2) {
    const length = settled.text.length + rest.split("\n", starts.at(-2)).join("\n").length + 1;
    settled = { text: text.slice(0, length), blocks: settled.blocks + starts.length - 2 };
  }
  settledIn.set(element, settled);
}

/** Blocks that have not changed are kept, so that a selection survives streaming and code is coloured once. */
function replaceBlocks(element, first, blocks) {
  const same = (position) => sources.get(element.children[first + position]) === blocks[position].outerHTML;
  let kept = 0;
  while (kept < blocks.length && same(kept)) kept++;
  while (element.children.length > first + kept) element.lastElementChild.remove();
  for (const block of blocks.slice(kept)) {
    const shown = h("div");
    sources.set(shown, block.outerHTML);
    shown.append(block);
    shown.querySelectorAll("pre > code").forEach(dressCode);
    shown.querySelectorAll("th, td").forEach(dressCell);
    shown.querySelectorAll("ol").forEach(dressList);
    shown.querySelectorAll(".math").forEach(typeset);
    element.append(shown);
  }
}

/** Chinese may break after any character, so without a least width a column shrinks to one. */
function dressCell(cell) {
  cell.classList.add(cell.textContent.length > LONGEST_UNWRAPPED_CELL ? "long" : "short");
}

/** Items keep the numbers that they were given, unless all have the same. */
function dressList(list) {
  const items = [...list.children];
  if (items.some((item) => item.value > 99)) list.classList.add("long-numbers");
  if (items.every((item) => item.value === list.start)) items.forEach((item) => item.removeAttribute("value"));
}

/** The source stays, unseen, as what a selection copies. TeX that cannot be read is shown as it was written. */
function typeset(formula) {
  const tex = formula.dataset.tex.replace(/(?<!\\)%/g, "\\%"); // a model means per cent, not a comment
  const mostCells = tex.split("&").length * tex.split(/\\\\|\\cr/).length;
  if (NOT_TYPESET.test(tex) || UNCOUNTED_COLUMNS.test(tex) || mostCells > MOST_CELLS) return;
  const drawn = h("span.drawn");
  try {
    const displayMode = formula.matches(".display");
    temml.render(tex, drawn, { displayMode, wrap: "tex", throwOnError: true, maxSize: [20, 200] });
  } catch {
    return;
  }
  formula.replaceChildren(h("span.source", { ariaHidden: "true" }, formula.textContent), drawn);
}

function dressCode(code) {
  const [language, text] = [code.className.replace("language-", ""), code.textContent];
  if (highlighter.getLanguage(language) && text.length < LONGEST_HIGHLIGHTED) {
    code.innerHTML = highlighter.highlight(text, { language, ignoreIllegals: true }).value;
  }
  const figure = h(
    "figure.code",
    {},
    h(
      "figcaption",
      {},
      h("span", {}, language),
      copyButton(() => text),
    ),
  );
  code.parentElement.replaceWith(figure);
  figure.append(code.parentElement);
}
