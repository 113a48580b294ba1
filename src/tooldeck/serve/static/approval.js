// The choices under a call that waits: approve it, edit its arguments first, or deny it.

import { parseJson } from "./api.js";
import { button, form, h, say } from "./dom.js";
import { asText } from "./formats.js";
import { word } from "./words.js";

export class Approval {
  #why = h("p.why");
  #editor = h("div.fields.editor");
  #problem = h("p.problem", { role: "alert" });
  #reason = h("input", { data: { placeholder: "reason" } });
  #editButton = button("", "edit", (event) => this.#toggleEditor(event));
  #buttons = [say("button", "deny"), this.#editButton, button(".primary", "approve", () => this.approve([this]))];
  #choices = form(() => this.#deny(), this.#reason, ...this.#buttons);
  element = h("div.approval", {}, this.#why, this.#editor, this.#problem, this.#choices);

  #decide;
  #item = null;
  #fields = null; // while the arguments are being edited

  /** `decide(decisions, reason)` throws if the server refuses them. */
  constructor(decide) {
    this.#decide = decide;
  }

  show(item, { canAct }) {
    this.#item = item;
    this.#why.textContent = item.reason ?? "";
    this.#why.hidden = !item.reason;
    this.#editButton.hidden = Object.keys(item.call.arguments).length === 0;
    for (const choice of this.#buttons) choice.disabled = !canAct;
  }

  /** Approves all of those in one request, each with its edits. A refusal is shown here. */
  approve(approvals) {
    return this.#reporting(() => {
      const decisions = approvals.map((approval) => approval.#decision(true));
      return this.#decide(Object.fromEntries(decisions), "");
    });
  }

  #deny() {
    return this.#reporting(() => this.#decide(Object.fromEntries([this.#decision(false)]), this.#reason.value));
  }

  /** The token binds it to the call that is on show, whatever waits under that id by now. */
  #decision(approved) {
    const decision = { approved, approval: this.#item.approval };
    if (approved && this.#fields) {
      decision.arguments = Object.fromEntries(this.#fields.map(({ name, read }) => [name, read()]));
    }
    return [this.#item.call_id, decision];
  }

  async #reporting(action) {
    this.#problem.replaceChildren();
    try {
      await action();
    } catch (error) {
      this.#problem.replaceChildren(error.message);
    }
  }

  #toggleEditor({ detail: clicks }) {
    if (clicks > 1) return; // a double-click would undo itself
    const entries = Object.entries(this.#item.call.arguments);
    this.#fields = this.#fields ? null : entries.map(([name, value]) => argumentField(name, value));
    this.#editor.replaceChildren(...(this.#fields ?? []).map(({ element }) => element));
    this.#editor.querySelector("textarea")?.focus();
    this.#problem.replaceChildren();
    this.#editButton.dataset.t = this.#fields ? "undoEdits" : "edit";
    this.#editButton.textContent = word(this.#editButton.dataset.t);
  }
}

/** Text is edited as it is, and any other value as JSON. */
function argumentField(name, value) {
  const input = h("textarea", { rows: 1, spellcheck: false, value: asText(value, 2) });
  const untouched = input.value; // which is not always the value: a textarea drops carriage returns
  const read = () => {
    if (input.value === untouched) return value;
    if (typeof value === "string") return input.value;
    try {
      return parseJson(input.value);
    } catch {
      throw new Error(word("notJson", name));
    }
  };
  return { name, read, element: h("label", {}, h("span", {}, name), input) };
}
