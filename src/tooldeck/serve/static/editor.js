// A field for each of a waiting call's arguments, and for each that its tool takes and the call leaves out.

import { parseJson } from "./api.js";
import { h, say } from "./dom.js";
import { badValue, caption } from "./fields.js";
import { asText } from "./formats.js";

export class Editor {
  element = h("div.fields.editor");
  #fields;

  /** `typed` is what `texts` gave earlier. */
  constructor({ call, parameters, fixed = [] }, typed) {
    const given = new Map(Object.entries(call.arguments));
    const specs = new Map(Object.entries(parameters?.properties ?? {}));
    const names = [...new Set([...given.keys(), ...specs.keys()])].filter((name) => !fixed.includes(name));
    const required = parameters?.required ?? [];
    this.#fields = names.map((name) => field(name, given.get(name), specs.get(name) ?? {}, required.includes(name)));
    const texts = new Map(typed);
    for (const { name, input } of this.#fields) if (texts.has(name)) input.value = texts.get(name);
    const fixedFields = fixed.map((name) => fixedField(name, given.get(name)));
    this.element.append(...this.#fields.map(({ element }) => element), ...fixedFields);
  }

  /** Each field's name with its text. */
  get texts() {
    return this.#fields.map(({ name, input }) => [name, input.value]);
  }

  /** Returns the arguments that the fields show. Throws if one of them cannot be read. */
  read() {
    const values = this.#fields.map(({ name, read }) => [name, read()]);
    return Object.fromEntries(values.filter(([, value]) => value !== undefined));
  }

  /** Puts the caret in the field of that name, or else in the first. */
  focus(wanted) {
    (this.#fields.find(({ name }) => name === wanted) ?? this.#fields[0])?.input.focus();
  }
}

/** `value` is undefined if the call leaves the argument out, and so is what `read` gives to leave it out. */
function field(name, value, spec, isRequired) {
  const members = [spec, ...(spec.anyOf ?? spec.oneOf ?? [])];
  const types = members.flatMap(({ type }) => type ?? []).filter((type) => type !== "null");
  const choices = choicesIn(members, types);
  const { input, parse } = choices.length ? choiceInput(value, choices) : textInput(name, value, types);
  const untouched = input.value; // which is not always the value: a textarea drops carriage returns
  const read = () => (input.value === untouched ? value : parse());
  const hint = [spec.description, (spec.default ?? "") !== "" && say("span.default", "default", asText(spec.default))];
  const label = caption(name, isRequired, hint.some(Boolean) && hint);
  return { name, input, read, element: h("label", {}, label, input) };
}

/** Empty unless the schema allows nothing else. */
function choicesIn(members, types) {
  if (types.length && types.every((type) => type === "boolean")) return [true, false];
  const isOpen = members.some((member) => member.type && member.type !== "null" && !member.enum);
  return isOpen ? [] : members.flatMap((member) => member.enum ?? []).filter((choice) => choice !== null);
}

function choiceInput(value, choices) {
  const byJson = new Map([...choices, value ?? choices[0]].map((choice) => [JSON.stringify(choice), choice]));
  const options = [...byJson].map(([json, choice]) => h("option", { value: json }, asText(choice)));
  const input = h("select", {}, h("option", { value: "", data: { t: "notGiven" } }), options);
  input.value = (value ?? null) === null ? "" : JSON.stringify(value);
  return { input, parse: () => byJson.get(input.value) };
}

/** Text is edited as it is, and any other value as JSON. */
function textInput(name, value, types) {
  const isGiven = (value ?? null) !== null;
  const isText = isGiven ? typeof value === "string" : types.includes("string");
  const data = isGiven && isText ? {} : { hint: "notGiven" }; // text that is emptied is sent as empty text
  const input = h("textarea", { rows: 1, spellcheck: false, value: isGiven ? asText(value, 2) : "", data });
  const parse = () => {
    if (isText) return input.value;
    if (!input.value.trim()) return undefined;
    try {
      return parseJson(input.value);
    } catch {
      if (types.includes("string") || (!isGiven && !types.length)) return input.value;
      throw types.length ? badValue(name, "type", types[0]) : badValue(name, "json");
    }
  };
  return { input, parse };
}

function fixedField(name, value) {
  const input = h("textarea", { rows: 1, disabled: true, value: asText(value, 2) });
  return h("label", {}, caption(name, false, say("span", "fixedHint")), input);
}
