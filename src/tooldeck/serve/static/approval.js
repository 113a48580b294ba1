// The choices under a call that waits: approve it, edit its arguments first, or deny it.

import { concernsOf } from "./concerns.js";
import { button, form, h, redraw, say } from "./dom.js";
import { Editor } from "./editor.js";
import { whatItNeeds } from "./fields.js";
import { explain } from "./problems.js";
import { translate } from "./words.js";

export class Approval {
  #why = h("div.why");
  #edits = h("div.edits");
  #problem = h("p.problem", { role: "alert" });
  #reason = h("input", { data: { placeholder: "reason" } });
  #editButton = button(".edit", "edit", (event) => this.#toggleEditor(event));
  #buttons = [say("button", "deny"), this.#editButton, button(".primary", "approve", () => this.approve([this]))];
  #choices = form(() => this.#deny(), this.#reason, ...this.#buttons);
  element = h("div.approval", { oninput: () => this.#keep() }, this.#why, this.#edits, this.#problem, this.#choices);

  #actions;
  #item = null;
  #editor = null; // while the arguments are being edited

  /** `actions` has `forms`, `resultOf(callId)`, and `decide(decisions, reason)`, which throws if they are refused. */
  constructor(actions) {
    this.#actions = actions;
  }

  /** Whether its call comes with a reason, and so needs a decision of its own. */
  get hasReason() {
    return Boolean(this.#item.reason);
  }

  show(item, { canAct }) {
    for (const choice of this.#buttons) choice.disabled = !canAct;
    if (!item.approval) return; // a neighbour's run is going on
    const described = (shown) => JSON.stringify([shown?.call.arguments, shown?.parameters]);
    const isNew = described(item) !== described(this.#item);
    this.#item = item;
    if (isNew) this.#restore();
    redraw(this.#why, [item.reason, item.concerns], () => concernsOf(item, this.#actions.resultOf));
    const names = Object.keys({ ...item.call.arguments, ...item.parameters?.properties });
    this.#editButton.hidden = names.every((name) => item.fixed?.includes(name));
  }

  /** Approves all of those in one request, each with its edits. A refusal is shown here. */
  approve(approvals) {
    return this.#send(() => approvals.map((approval) => approval.#decision(true)), "");
  }

  #deny() {
    return this.#send(() => [this.#decision(false)], this.#reason.value);
  }

  /** The token binds it to the call that is on show, whatever waits under that id by now. */
  #decision(approved) {
    const decision = { approved, approval: this.#item.approval };
    try {
      if (approved && this.#editor) decision.arguments = this.#editor.read();
    } catch (error) {
      throw Object.assign(error, { approval: this });
    }
    return [this.#item.call_id, decision];
  }

  async #send(decisions, reason) {
    this.#problem.replaceChildren();
    // The buttons are about to go, and the focus with them. The card's heading stays, and Tab goes on from there.
    this.element.closest(".call").querySelector("summary").focus({ preventScroll: true });
    try {
      await this.#actions.decide(Object.fromEntries(decisions()), reason);
    } catch (error) {
      (error.approval ?? this).#showProblem(error);
    }
  }

  #showProblem(error) {
    const isOfField = error.code === "bad_value";
    this.#problem.replaceChildren(isOfField ? whatItNeeds(error.subject, error) : explain(error));
    if (isOfField) this.#editor?.focus(error.subject);
  }

  #toggleEditor({ detail: clicks }) {
    if (clicks > 1) return; // a double-click would undo itself
    this.#showEditor(this.#editor ? null : []);
    this.#editor?.focus();
    this.#problem.replaceChildren();
    this.#keep();
  }

  /** `texts` is null to close it. */
  #showEditor(texts) {
    this.#editor = texts && new Editor(this.#item, texts);
    this.#edits.replaceChildren(...(texts ? [this.#editor.element] : []));
    this.#editButton.dataset.t = texts ? "undoEdits" : "edit";
    translate(this.#editButton);
  }

  #keep() {
    const [texts, reason] = [this.#editor?.texts, this.#reason.value];
    const typed = { of: JSON.stringify(this.#item.call.arguments), texts, reason };
    this.#actions.forms.write(this.#item.call_id, texts || reason ? typed : null);
  }

  #restore() {
    const kept = this.#actions.forms.read(this.#item.call_id);
    const typed = kept?.of === JSON.stringify(this.#item.call.arguments) ? kept : {};
    this.#reason.value = typed.reason ?? "";
    this.#showEditor(typed.texts ?? null);
  }
}
