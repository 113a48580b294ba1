// Picking a template and filling in its variables. `run({template, variables}, taken)` starts it.

import { get } from "./api.js";
import { $, form, h, openDialog, redraw, say, submitOnEnter } from "./dom.js";
import { caption, refuseBlank } from "./fields.js";
import { explain } from "./problems.js";
import { refreshHealth, serverNews } from "./servers.js";
import { adoptValues, readValue, writeValue } from "./storage.js";
import { language, wordError } from "./words.js";

const SUGGESTED = 4;
const TYPING_PAUSE_MILLISECONDS = 150;

// By a template's name. A run may fail long after it began, so they stay until the page is left.
// They are also stored until the server has taken them.
const typedValues = new Map();

export async function suggestTemplates(run) {
  const suggest = templateLoader((templates) => {
    const runnable = templates.filter(({ problem }) => !problem).slice(0, SUGGESTED);
    showCards($("#suggestions"), runnable, (template) => fillIn(template, run));
  });
  serverNews.addEventListener("change", () => suggest());
  addEventListener("translated", () => suggest());
  await suggest();
  refreshHealth(); // asking for the templates starts the servers that are not known yet
}

export function pickTemplate(run) {
  const search = h("input", { type: "search", maxLength: 1000, data: { placeholder: "search" } });
  const list = h("div.templates");
  const notice = h("div", { role: "status" });
  const dialog = openDialog(say("h2", "templates"), [search, list, notice]);
  const pick = (template) => {
    dialog.close();
    fillIn(template, run);
  };
  const show = (templates) => {
    const runnableFirst = templates.toSorted((a, b) => Boolean(a.problem) - Boolean(b.problem));
    showCards(list, search.value.trim() ? templates : runnableFirst, pick);
    notice.replaceChildren(templates.length ? "" : say("p.note", "noTemplates"));
  };
  const load = templateLoader(show, (error) => notice.replaceChildren(h("p.problem", {}, explain(error))));
  const find = () => load(search.value);
  let pause;
  search.oninput = () => {
    clearTimeout(pause);
    pause = setTimeout(find, TYPING_PAUSE_MILLISECONDS);
  };
  serverNews.addEventListener("change", find);
  dialog.addEventListener("close", () => serverNews.removeEventListener("change", find));
  find();
}

/** Opens the form of a turn's template, with that turn's values. */
export async function editTemplate({ template: name, variables }, run) {
  const templates = await get(`templates?${new URLSearchParams({ language: language(), wait: false })}`);
  const template =
    templates.find((listed) => listed.name === name) ??
    templates.find((listed) => originalOf(listed.name) === originalOf(name)); // it ran in another language
  if (!template) throw wordError("templateGone", name);
  typedValues.set(template.name, new Map(Object.entries(variables ?? {})));
  fillIn(template, run);
}

const originalOf = (name) => name.replace(/@[a-z]{2,3}(-[a-z\d]{2,8})*$/, "");

/** Gives a function that fetches the templates near a question. An answer that has been overtaken is dropped. */
function templateLoader(show, showError) {
  let newest;
  return async (question = "") => {
    const query = new URLSearchParams({ q: question, language: language(), wait: false });
    newest = query;
    try {
      const templates = await get(`templates?${query}`);
      if (query === newest) show(templates);
    } catch (error) {
      if (query === newest) showError?.(error);
    }
  };
}

function showCards(list, templates, pick) {
  redraw(list, templates, () => templates.map((template) => card(template, () => pick(template))));
}

function card({ name, title, description, problem }, onclick) {
  return h(
    "button.template",
    { type: "button", disabled: Boolean(problem), onclick },
    h("b", {}, title || name),
    description && h("span", {}, description),
    problem && h("span.obstacle", {}, say("b", "cannotRun"), problem),
  );
}

function fillIn({ name, title, description, variables, labels }, run) {
  const storedName = `template.${name}`;
  adoptValues(storedName);
  if (!typedValues.has(name)) typedValues.set(name, new Map(readValue(storedName)));
  const typed = typedValues.get(name);
  const labelOf = new Map(Object.entries(labels));
  const fields = Object.entries(variables).map(([variable, preset]) => {
    const input = submitOnEnter(h("textarea", { rows: 1, value: typed.get(variable) ?? preset ?? "" }));
    input.oninput = () => writeValue(storedName, [...typed.set(variable, input.value)]);
    const isRequired = preset !== "";
    if (isRequired) refuseBlank(input);
    return { variable, input, element: h("label", {}, caption(labelOf.get(variable) || variable, isRequired), input) };
  });
  const submit = () => {
    dialog.close();
    const values = Object.fromEntries(fields.map(({ variable, input }) => [variable, input.value]));
    run({ template: name, variables: values }, () => writeValue(storedName, null));
  };
  const content = form(
    submit,
    description && h("p.note", {}, description),
    fields.map(({ element }) => element),
    h("div.actions", {}, say("button.primary", "run")),
  );
  const dialog = openDialog(h("h2", {}, title || name), content);
}
