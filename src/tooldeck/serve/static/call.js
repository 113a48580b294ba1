// One tool call, as a card that opens to its arguments, log and result.

import { attachment } from "./attachment.js";
import { button, form, h, icon, say } from "./dom.js";

const MOST_LOG_LINES = 200;
const ICONS = {
  running: "spin",
  done: "check",
  failed: "close",
  denied: "close",
  waiting: "pause",
  interrupted: "dash",
};

const asText = (value, indent) => (typeof value === "string" ? value : JSON.stringify(value, null, indent));
const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);

export class CallCard {
  #summary = h("summary");
  #arguments = h("div");
  #log = h("pre");
  #logSection = h("div.log", { hidden: true }, say("h3", "log"), this.#log);
  #result = h("div");
  #details = h("details", {}, this.#summary, h("div.inside", {}, this.#arguments, this.#logSection, this.#result));
  #bar = h("progress", { hidden: true });
  #activity = h("span");
  #foot = h("div.foot");
  element = h("div.call", {}, this.#details, this.#foot);

  get state() {
    return this.element.dataset.state;
  }

  show(state, call = this.call) {
    if (this.state === "waiting") this.#details.open = false;
    if (state === "failed" && call.result.startsWith("The user denied this call")) state = "denied";
    this.call = call;
    this.element.dataset.state = state;
    const entries = Object.entries(call.arguments);
    const ended = state === "done" || state === "failed";
    this.#summary.replaceChildren(
      icon(ICONS[state]),
      h("span.name", {}, call.server && h("span.server", {}, call.server), call.tool),
      h("span.preview", {}, entries.map(([, value]) => asText(value).slice(0, 200)).join(", ")),
      h("span.status", {}, state !== "done" && say("span", `call.${state}`), ended && duration(call.seconds)),
      icon("chevron"),
    );
    const rows = entries.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, asText(value, 2))]);
    this.#arguments.replaceChildren(...(rows.length ? [say("h3", "arguments"), h("dl", {}, rows)] : []));
    this.#result.replaceChildren(...(call.result ? [say("h3", "result"), h("pre", {}, call.result)] : []));
    this.#foot.replaceChildren(...(call.attachments ?? []).map(attachment));
  }

  /** A `progress` or `log` event. */
  report({ type, text = "", progress }) {
    if (type === "log") {
      this.#logSection.hidden = false;
      this.#log.append(`${text}\n`);
      if (this.#log.childNodes.length > MOST_LOG_LINES) this.#log.firstChild.remove();
    }
    if (this.state !== "running") return;
    if (progress !== undefined) Object.assign(this.#bar, { hidden: false, value: progress });
    if (text) this.#activity.textContent = text;
    if (!this.#foot.firstChild) this.#foot.append(h("div.activity", {}, this.#bar, this.#activity));
  }

  /** `decide(approved, reason)` is called with the person's choice. */
  askApproval(call, decide) {
    this.show("waiting", call);
    this.#details.open = true;
    const reason = h("input", { data: { placeholder: "reason" } });
    const approve = button(".primary", "approve", () => decide(true, ""));
    const choices = form(() => decide(false, reason.value), reason, say("button", "deny"), approve);
    this.#foot.append(Object.assign(choices, { className: "approval" }));
  }
}
