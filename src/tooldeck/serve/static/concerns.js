// Why a person must see a call: the guard holds it, its tool has changed, or it may have been done already.

import { diff, markValues, spelledOut } from "./arguments.js";
import { h, say } from "./dom.js";
import { serverMessage } from "./problems.js";

const AROUND = 120; // characters of a result on each side of a suspect value
const SECTIONS = { suspect_values: suspectValues, tool_changed: changedTool, may_repeat: () => [] };

/** `resultOf(callId)` gives the result of an earlier call, if the page has it. */
export function concernsOf({ concerns = [], reason }, resultOf) {
  const isExplained = concerns.length > 0 && concerns.every(({ code }) => code in SECTIONS);
  if (!isExplained) return [reason && h("section", {}, serverMessage({ text: reason }, "reason"))];
  return concerns.map((concern) => {
    const name = `concern.${concern.code}`;
    return h("section", {}, say("b", name), say("p", `${name}.advice`), SECTIONS[concern.code](concern, resultOf));
  });
}

export const suspectValuesOf = ({ concerns = [] }) => concerns.flatMap(({ values = [] }) => values.map(startOf));

/** The server shortens a long value. */
const startOf = ({ value }) => value.replace(/(…|\.\.\.)$/, "");

function suspectValues({ values }, resultOf) {
  const quotes = [];
  const rows = values.map((suspect) => {
    const origin = say("span", `source.${suspect.source ?? "none"}`, suspect.name);
    const isQuoted = quotes.some(({ textContent }) => positionOf(startOf(suspect), textContent) >= 0);
    const quote = suspect.call_id && !isQuoted && excerpt(resultOf(suspect.call_id) ?? "", startOf(suspect));
    if (quote) quotes.push(quote);
    return h("li", {}, h("code", {}, spelledOut(suspect.value)), " ", origin, quote);
  });
  for (const quote of quotes) markValues(quote, values.map(startOf));
  return [h("ul", {}, rows)];
}

/** The words around the value, which often show who put it there. */
function excerpt(result, value) {
  const at = positionOf(value, result);
  if (at < 0) return null;
  const [start, end] = [Math.max(0, at - AROUND), at + value.length + AROUND];
  const text = `${start > 0 ? "…" : ""}${result.slice(start, end)}${end < result.length ? "…" : ""}`;
  return h("blockquote", {}, spelledOut(text));
}

const positionOf = (value, text) => text.toLowerCase().indexOf(value.toLowerCase());

function changedTool({ before, now }) {
  const changes = {
    description: () => [say("span", "changed.description"), diff(before.description, now.description)],
    effect: () => [say("span", "changed.effect"), effectOf(before), " → ", effectOf(now)],
    parameters: () => [say("span", "changed.parameters")],
  };
  const changed = Object.keys(changes).filter((fact) => before[fact] !== now[fact]);
  const rows = changed.map((fact) => h("li", {}, changes[fact]()));
  return [h("ul", {}, rows)];
}

const effectOf = ({ effect }) => say("b", `effect.${effect}`);
