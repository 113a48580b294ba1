// What the forms of templates and of servers' questions share.

import { h } from "./dom.js";
import { word } from "./words.js";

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
