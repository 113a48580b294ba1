// A call's arguments: long text as it reads, old and new text as a diff, and the rest as JSON. Nothing is left out.

import { h } from "./dom.js";
import { asText } from "./formats.js";

const LONGEST_INLINE = 100; // characters
const MOST_COMPARED = 1_000_000; // pairs of lines, since comparing takes time and memory in proportion to them
const OLD = /(?<![a-zA-Z])old(?![a-z])|Old(?![a-z])/g;
// These would hide text or reorder it. A joiner inside an emoji or a word does neither, nor does an emoji's selector.
const HARMLESS = /[\n\t]|(?<=[^\p{ASCII}])[\u200c\u200d]|(?<=\p{Emoji})[\ufe0e\ufe0f]/u;
const UNSEEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/u;
const INVISIBLE = new RegExp(`(?!${HARMLESS.source})${UNSEEN.source}`, "gu");

/** The `dt` and `dd` of each argument. */
export function argumentRows(given, prefix = "") {
  const edits = editsIn(given);
  const newNames = new Set(edits.values());
  return Object.entries(given).flatMap(([name, value]) => {
    if (edits.has(name)) return row(`${prefix}${name} → ${edits.get(name)}`, diff(value, given[edits.get(name)]));
    return newNames.has(name) ? [] : rowsOf(prefix + name, value);
  });
}

function rowsOf(label, value) {
  if (typeof value === "string" || !hasText(value)) return row(label, spelledOut(asText(value, 2)));
  if (Array.isArray(value)) return value.flatMap((item, position) => rowsOf(`${label}[${position}]`, item));
  return argumentRows(value, `${label}.`);
}

const row = (label, content) => [h("dt", {}, spelledOut(label)), h("dd", {}, content)];

export const spelledOut = (text) =>
  text.replace(INVISIBLE, (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`);

/** Highlights those values wherever the element's text has them, in any case. */
export function markValues(element, values) {
  const escaped = values.filter(Boolean).map((value) => spelledOut(value).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  if (!escaped.length) return;
  const pattern = new RegExp(`(${escaped.sort((a, b) => b.length - a.length).join("|")})`, "i");
  const nodes = [element, ...element.querySelectorAll("*")].flatMap(({ childNodes }) => [...childNodes]);
  for (const text of nodes.filter((node) => node instanceof Text)) {
    text.replaceWith(...text.data.split(pattern).map((part, position) => (position % 2 ? h("mark", {}, part) : part)));
  }
}

function hasText(value) {
  if (typeof value === "string") return value.includes("\n") || value.length > LONGEST_INLINE;
  if (typeof value !== "object" || value === null) return false;
  return editsIn(value).size > 0 || Object.values(value).some(hasText);
}

/** The name of each new text by that of its old one, as `newText` for `oldText`. */
function editsIn(given) {
  const isText = (name) => typeof given[name] === "string";
  const renamed = (name) => name.replace(OLD, (old) => (old === "old" ? "new" : "New"));
  const pairs = Object.keys(given).map((name) => [name, renamed(name)]);
  return new Map(pairs.filter(([before, after]) => before !== after && isText(before) && isText(after)));
}

export function diff(oldText, newText) {
  const [before, after] = [oldText, newText].map((text) => (text ? text.split("\n") : []));
  const common = commonLengths(before, after);
  const element = h("div.diff");
  const show = (tag, mark, line) => element.append(h(tag, {}, `${mark} ${spelledOut(line)}\n`));
  let [i, j] = [0, 0];
  while (i < before.length || j < after.length) {
    if (before[i] === after[j]) {
      show("span", " ", before[i++]);
      j++;
    } else if (j === after.length || (i < before.length && common(i + 1, j) >= common(i, j + 1))) {
      show("del", "-", before[i++]);
    } else {
      show("ins", "+", after[j++]);
    }
  }
  return element;
}

/** A function of `i` and `j`: how many lines the two have in common from there on. */
function commonLengths(before, after) {
  if (before.length * after.length > MOST_COMPARED) return () => 0;
  const table = Array.from({ length: before.length + 1 }, () => new Uint32Array(after.length + 1));
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      table[i][j] = before[i] === after[j] ? table[i + 1][j + 1] + 1 : Math.max(table[i + 1][j], table[i][j + 1]);
    }
  }
  return (i, j) => table[i][j];
}
