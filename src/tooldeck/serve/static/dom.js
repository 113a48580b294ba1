// Builds elements. Strings become text nodes, so nothing from a model or a tool is read as HTML here.

import { translate } from "./words.js";

export const $ = (selector) => document.querySelector(selector);

/** `h("p.note", {data: {t: "stopped"}}, ...children)`. Other keys are properties; falsy children are left out. */
export function h(spec, { data, ...properties } = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  if (classes.length) element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  Object.assign(element.dataset, data);
  translate(element);
  return element;
}

/** Makes those the children, less the falsy. One that stays is not moved, so it keeps its focus and selection. */
export function arrange(parent, children) {
  const wanted = new Set(children.filter(Boolean));
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

const drawnFrom = new WeakMap();

/** Fills the element with what `build` lists, unless it was last filled from equal data. */
export function redraw(element, data, build) {
  const description = JSON.stringify([data]);
  if (drawnFrom.get(element) === description) return;
  drawnFrom.set(element, description);
  element.replaceChildren(...build().filter(Boolean));
}

/** An element that holds one of the page's own words. */
export const say = (spec, t, value = "") => h(spec, { data: { t, value } });

export const button = (spec, t, onclick) => h(`button${spec}`, { type: "button", onclick, data: { t } });

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `#i-${name}`);
  svg.classList.add(name);
  svg.append(use);
  return svg;
}

export const iconButton = (name, label, onclick) =>
  h("button.quiet.icon", { type: "button", onclick, data: { label } }, icon(name));

export function copyButton(text) {
  const element = iconButton("copy", "copy", async () => {
    await copy(text());
    element.replaceChildren(icon("check"));
    setTimeout(() => element.replaceChildren(icon("copy")), 1500);
  });
  return element;
}

async function copy(value) {
  if (navigator.clipboard) return navigator.clipboard.writeText(value);
  // A page served over plain HTTP from another machine has no clipboard API.
  const area = document.body.appendChild(h("textarea", { value }));
  area.select();
  document.execCommand("copy");
  area.remove();
}

export function openDialog(title, content, { closable = true } = {}) {
  const head = h("header", {}, title, closable && iconButton("close", "close", () => dialog.close()));
  const dialog = h("dialog", { ariaLabel: title.textContent }, head, h("div.content", {}, content));
  dialog.onclose = () => (closable || dialog.returnValue ? dialog.remove() : dialog.showModal());
  dialog.onmousedown = (event) => closable && event.target === dialog && dialog.close();
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector(".content :is(input, textarea)")?.focus();
  return dialog;
}

export function form(onsubmit, ...children) {
  const element = h("form.fields", {}, ...children);
  element.onsubmit = (event) => {
    event.preventDefault();
    onsubmit();
  };
  return element;
}

/** The first click of a double-click may put something else under the pointer, which the second must not press. */
export function ignoreStraySecondClicks() {
  const controlOf = (event) => event.target.closest("button, a, summary, label, input, textarea, dialog");
  let firstControl = null;
  const check = (event) => {
    if (event.type === "mousedown" && event.detail === 1) firstControl = controlOf(event);
    if (event.detail < 2 || controlOf(event) === firstControl) return;
    event.preventDefault();
    event.stopPropagation();
  };
  for (const type of ["mousedown", "click"]) addEventListener(type, check, { capture: true });
}

export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/** Enter submits the area's form. Shift-Enter, and a touch keyboard's Enter, start a new line. */
export function submitOnEnter(area) {
  area.addEventListener("keydown", (event) => {
    // Safari ends the composition before this event, and marks it only with 229.
    const composing = event.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || composing || event.shiftKey || isTouchScreen()) return;
    event.preventDefault();
    area.form.requestSubmit();
  });
  return area;
}
