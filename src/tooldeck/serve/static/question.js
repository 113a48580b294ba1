// A server's question, as a form made from its JSON Schema. What the form shows is what is sent.

import { request } from "./api.js";
import { button, form, h, say } from "./dom.js";
import { caption, checkInput, refuseBlank, whatItNeeds } from "./fields.js";
import { explain } from "./problems.js";

const INPUT_TYPES = { email: "email", uri: "url", date: "date" };
const INPUTS = "input, select";
const REASONS = ["busy", "expired", "ended", "closed"];

/** Gives the element, and `close(state, reason)` for when the question can no longer be answered. */
export function questionCard({ id, server, message, schema, url }, forms) {
  const required = schema?.required ?? [];
  const fields = Object.entries(schema?.properties ?? {}).map(([name, property]) => ({
    name,
    label: property.title ?? name,
    ...field(name, property, required.includes(name)),
  }));
  const problem = h("p.problem", { role: "alert" });
  const close = (state, reason) => {
    element.lastChild.replaceWith(outcome(state, reason));
    forms.write(id, null);
  };
  const send = async (readAnswer) => {
    problem.replaceChildren();
    element.focus({ preventScroll: true }); // the form is about to go, and the focus would go with it
    controls.inert = true;
    try {
      const answer = readAnswer();
      await request("POST", `questions/${id}`, { answer });
      close(answer ? "answered" : "declined");
    } catch (error) {
      controls.inert = false;
      if (error.status === 404 && controls.parentNode) close("declined", "closed");
      else problem.replaceChildren(pointOut(error, fields));
    }
  };
  const controls = form(
    () => send(() => answerIn(fields)),
    /^https?:\/\//i.test(url) ? h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, url) : url,
    fields.map(({ element }) => element),
    problem,
    h(
      "div.actions",
      {},
      button("", "decline", () => send(() => null)),
      say("button.primary", url ? "done" : "answer"),
    ),
  );
  controls.noValidate = true; // the browser would object in its own language
  keepTyping(controls, id, forms);
  const parts = [say("h3", "asks", server), message && h("p", {}, message), controls];
  const element = h("section.question", { tabIndex: -1 }, parts);
  return { element, close };
}

/** Throws if a value is plainly wrong. The server checks the rest. */
function answerIn(fields) {
  for (const { name, element } of fields) checkInput(name, element.querySelector(INPUTS));
  return Object.fromEntries(fields.map(({ name, read }) => [name, read()]));
}

/** Gives what to show of an error, and moves to the field that it is about. */
function pointOut(error, fields) {
  const wrong = error.code === "bad_value" && fields.find(({ name }) => name === error.subject);
  if (!wrong) return explain(error);
  wrong.element.querySelector(INPUTS).focus();
  return whatItNeeds(wrong.label, error);
}

/** Fills the form with what was typed in it before, and stores each change. */
function keepTyping(controls, id, forms) {
  const inputs = [...controls.querySelectorAll(INPUTS)];
  const stateOf = (input) => (input.type === "checkbox" ? "checked" : "value");
  forms.read(id)?.forEach((typed, position) => {
    const input = inputs[position];
    input[stateOf(input)] = typed;
    input.dispatchEvent(new Event("input"));
  });
  controls.oninput = () => {
    const typed = inputs.map((input) => input[stateOf(input)]);
    forms.write(id, typed);
  };
}

function outcome(state, reason) {
  if (!reason) return say("p.note", state);
  if (REASONS.includes(reason)) return say("p.note.unasked", `declined.${reason}`);
  return h("p.note.unasked", {}, say("span", "declined"), " ", reason);
}

/** Gives the element, and `read`, whose undefined is a field left out. */
function field(name, property, isListedAsRequired) {
  // Pydantic writes an optional value as a union with null.
  const plain = property.anyOf?.find((member) => member.type && member.type !== "null" && !("const" in member));
  const spec = { ...property, ...plain };
  const captioned = (isRequired) => caption(property.title ?? name, isRequired, property.description);
  if (spec.type === "boolean") {
    const box = h("input", { type: "checkbox", checked: spec.default === true });
    return { element: h("label.choice", {}, box, captioned(false)), read: () => box.checked };
  }
  // A server takes its default for a field that is left out, so a field that has one is always sent.
  const isAlwaysSent = isListedAsRequired || (spec.default ?? null) !== null;
  if (spec.type === "array" && choices(spec.items ?? {}).length) {
    const { rows, chosen } = checkboxesFor(spec);
    const read = () => (isAlwaysSent || chosen().length ? chosen() : undefined);
    return { element: h("fieldset", {}, h("legend", {}, captioned(spec.minItems > 0 && isAlwaysSent)), rows), read };
  }
  const { input, value, empty } = choices(spec).length ? selectFor(spec) : inputFor(spec);
  const isRequired = isListedAsRequired || (isAlwaysSent && empty === undefined);
  if (isRequired) refuseBlank(input);
  const read = () => {
    if (input.value !== "") return value();
    return isAlwaysSent ? empty : undefined;
  };
  return { element: h("label", {}, captioned(isRequired), input), read };
}

function choices(spec) {
  if (spec.enum) {
    return spec.enum.map((value, position) => ({ value, title: `${spec.enumNames?.[position] ?? value}` }));
  }
  const constants = (spec.oneOf ?? spec.anyOf ?? []).filter((member) => "const" in member);
  return constants.map((member) => ({ value: member.const, title: `${member.title ?? member.const}` }));
}

function checkboxesFor(spec) {
  const all = choices(spec.items);
  const boxes = all.map(({ value }) => h("input", { type: "checkbox", checked: !!spec.default?.includes(value) }));
  return {
    rows: all.map(({ title }, position) => h("label.choice", {}, boxes[position], title)),
    chosen: () => all.filter((_, position) => boxes[position].checked).map(({ value }) => value),
  };
}

function selectFor(spec) {
  const all = choices(spec);
  const options = all.map(({ title }, position) => h("option", { value: position }, title));
  const input = h("select", {}, h("option"), options);
  input.selectedIndex = all.findIndex(({ value }) => value === spec.default) + 1;
  return { input, value: () => all[input.value].value };
}

/** `empty` is what an emptied input stands for, if its type has such a value. */
function inputFor(spec) {
  if (spec.type === "number" || spec.type === "integer") return numberInput(spec);
  if (spec.format === "date-time") return momentInput(spec);
  if (spec.type === "array") {
    const input = h("input", { value: spec.default?.join(", ") ?? "" });
    return { input, value: () => input.value.split(/\s*[,，]\s*/), empty: spec.minItems ? undefined : [] };
  }
  const input = h("input", { type: INPUT_TYPES[spec.format] ?? "text", value: spec.default ?? "" });
  return { input, value: () => input.value, empty: spec.format || spec.minLength ? undefined : "" };
}

function numberInput(spec) {
  const input = h("input", {
    type: "number",
    value: spec.default?.rawJSON ?? spec.default ?? "",
    step: spec.type === "integer" ? 1 : "any",
    min: spec.minimum ?? "",
    max: spec.maximum ?? "",
  });
  const wouldBeRounded = () => /^-?[1-9]\d{15,}$/.test(input.value) && JSON.rawJSON;
  return { input, value: () => (wouldBeRounded() ? JSON.rawJSON(input.value) : Number(input.value)) };
}

/** Shown in the browser's time zone. A default that is left alone goes back as the server wrote it. */
function momentInput(spec) {
  const input = h("input", { type: "datetime-local", step: "any", value: localTime(new Date(spec.default ?? NaN)) });
  const preset = input.value;
  return { input, value: () => (input.value === preset ? spec.default : new Date(input.value).toISOString()) };
}

function localTime(moment) {
  const shifted = new Date(moment - moment.getTimezoneOffset() * 60_000);
  return shifted.toJSON()?.slice(0, 19) ?? "";
}
