// What the forms of templates, of servers' questions and of edited calls share.

import { h, say } from "./dom.js";
import { hasWord, word } from "./words.js";

export function caption(title, isRequired, hint) {
  return [h(isRequired ? "span.required" : "span", {}, title), hint && h("small", {}, hint)];
}

/** Spaces alone are refused too, and in the page's language rather than the browser's. */
export function refuseBlank(input) {
  const check = () => {
    const isBlank = !input.value.trim() && !input.validity.badInput;
    input.setCustomValidity(isBlank ? word("blank") : "");
  };
  input.required = true;
  for (const moment of ["input", "invalid"]) input.addEventListener(moment, check);
  check();
}

/** An error like the server's refusal of a value. `rule` is a keyword of JSON Schema, and `limit` is its value. */
export function badValue(subject, rule, limit) {
  return Object.assign(new Error(), { code: "bad_value", subject, rule, limit });
}

/** Throws such an error if the browser finds the input's value wrong. */
export function checkInput(name, { validity, type, min, max, step }) {
  if (validity.valid) return;
  if (validity.rangeUnderflow) throw badValue(name, "minimum", min);
  if (validity.rangeOverflow) throw badValue(name, "maximum", max);
  if (validity.customError) throw badValue(name, "required");
  if (type === "number") throw badValue(name, "type", step === "1" ? "integer" : "number");
  throw badValue(name, "format", type);
}

/** Names the field by its label, and says what its value needs. */
export function whatItNeeds(label, { rule, limit }) {
  const key = [`needs.${rule}.${limit}`, `needs.${rule}`].find(hasWord) ?? "needs.other";
  const shown = Array.isArray(limit) ? limit.join(", ") : (limit?.rawJSON ?? limit ?? "");
  return h("span", {}, say("span", "field", label), say("span", key, shown));
}
