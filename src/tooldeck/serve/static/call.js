// A tool call, as a card that opens to its arguments, log and result; and a program, with its calls beneath.

import { Approval } from "./approval.js";
import { argumentRows, markValues } from "./arguments.js";
import { attachment } from "./attachment.js";
import { suspectValuesOf } from "./concerns.js";
import { arrange, h, icon, redraw, say } from "./dom.js";
import { asText, duration } from "./formats.js";
import { codeBlock } from "./items.js";

const MOST_LOG_LINES = 200;
const LATEST_CALLS = 8; // of a program, which may make thousands
const OPEN_STATES = ["waiting", "approved"]; // a call that is yet to run shows what it will run with
const ICONS = {
  running: "spin",
  done: "check",
  failed: "close",
  denied: "close",
  waiting: "pause",
  queued: "pause",
  approved: "pause",
  interrupted: "dash",
  unasked: "dash",
};

export class CallCard {
  #summary = h("summary");
  #arguments = h("div.arguments");
  #log = h("pre");
  #logSection = h("div.log", { hidden: true }, say("h3", "log"), this.#log);
  #result = h("div");
  #details = h("details", {}, this.#summary, h("div.inside", {}, this.#arguments, this.#logSection, this.#result));
  #bar = h("progress", { hidden: true });
  #doing = h("span");
  #activity = h("div.activity", { hidden: true }, this.#bar, this.#doing);
  #attachments = h("div.attachments");
  #foot = h("div.foot");
  #calls = new CallList();
  element = h("div.call", {}, this.#details, this.#foot, this.#calls.element);

  #item = null;
  #actions;
  approval = null; // kept once made, with what was typed in it, while a neighbour's run goes on

  constructor({ call_id: id, call }, actions) {
    this.callId = id;
    this.#actions = actions;
    this.#details.open = isCode(call);
  }

  get state() {
    return stateOf(this.#item);
  }

  show(item, { canAct }) {
    if (item !== this.#item) this.#draw(item);
    this.approval?.show(item, { canAct });
  }

  showCalls(cards) {
    this.#calls.show(cards);
  }

  /** A `progress` or `log` event. */
  report({ type, text = "", progress }) {
    if (type === "log") {
      this.#logSection.hidden = false;
      this.#log.append(`${text}\n`);
      if (this.#log.childNodes.length > MOST_LOG_LINES) this.#log.firstChild.remove();
    }
    if (progress !== undefined) Object.assign(this.#bar, { hidden: false, value: progress });
    if (text) this.#doing.textContent = text;
    this.#activity.hidden = false;
    this.#drawFoot();
  }

  #draw(item) {
    const [state, call] = [stateOf(item), item.call];
    const isOpen = OPEN_STATES.includes(state);
    if (isOpen !== OPEN_STATES.includes(this.element.dataset.state)) this.#details.open = isOpen || isCode(call);
    if (state === "waiting") this.approval ??= new Approval(this.#actions);
    this.#item = item;
    this.element.dataset.state = state;
    const summarised = [state, call.server, call.tool, call.arguments, call.seconds, item.edited];
    redraw(this.#summary, summarised, () => summaryOf(item, state));
    redraw(this.#arguments, [call.arguments, item.fixed, item.concerns], () => argumentsOf(item));
    redraw(this.#result, [call.result, call.outcome_unknown, item.cut], () => resultOf(item));
    const attached = call.attachments ?? [];
    redraw(this.#attachments, attached, () => attached.map((file) => attachment(file)));
    this.#drawFoot();
  }

  #drawFoot() {
    arrange(this.#foot, [
      this.state === "running" && !this.#activity.hidden && this.#activity,
      this.#attachments.hasChildNodes() && this.#attachments,
      this.state === "waiting" && this.approval.element,
    ]);
  }
}

/** A template's program. */
export class ProgramCard {
  #code = h("div.inside");
  #summary = h("summary", {}, icon("brackets"), say("span.name", "program"), h("span.status"), icon("chevron"));
  #calls = new CallList();
  element = h("div.program", {}, h("details", { open: true }, this.#summary, this.#code), this.#calls.element);

  show({ code }) {
    redraw(this.#code, code, () => [codeBlock("python", code.trim())]);
  }

  showCalls(cards) {
    this.#calls.show(cards);
  }
}

/** A program's latest calls, and any that are not done, until the rest are asked for. */
class CallList {
  #showAll = h("button.quiet", { type: "button", onclick: () => this.#unfold() });
  #cards = [];
  #isUnfolded = false;
  element = h("div.calls");

  show(cards) {
    this.#cards = cards;
    const firstShown = this.#isUnfolded ? 0 : cards.length - LATEST_CALLS;
    const shown = cards.filter((card, position) => position >= firstShown || card.state !== "done");
    const isFolded = shown.length < cards.length;
    if (isFolded) redraw(this.#showAll, cards.length, () => [say("span", "allCalls", cards.length)]);
    arrange(this.element, [isFolded && this.#showAll, ...shown.map((card) => card.element)]);
  }

  #unfold() {
    this.#isUnfolded = true;
    this.show(this.#cards);
  }
}

/** The agent's own tool, whose server is recorded only once it has run. */
function isCode({ server, tool, arguments: given }) {
  return tool === "run_code" && ["", "tooldeck"].includes(server) && typeof given.code === "string";
}

/** One that waits with nothing to approve is held up by another call. */
function stateOf({ state, approval, approved, question_declined: isQuestionDeclined }) {
  if (state === "waiting" && !approval) return approved ? "approved" : "queued";
  return ["done", "failed"].includes(state) && isQuestionDeclined ? "unasked" : state;
}

function summaryOf({ call, edited }, state) {
  const values = Object.values(call.arguments).map((value) => asText(value).slice(0, 200));
  const hasEnded = state === "done" || state === "failed";
  return [
    icon(ICONS[state]),
    h("span.name", {}, !isCode(call) && call.server && h("span.server", {}, call.server), call.tool),
    h("span.preview", {}, values.join(", ")),
    edited && say("span.tag", "edited"),
    h("span.status", {}, state !== "done" && say("span", `call.${state}`), hasEnded && duration(call.seconds)),
    icon("chevron"),
  ];
}

function argumentsOf(item) {
  const { call, fixed } = item;
  if (isCode(call)) return [codeBlock("python", call.arguments.code.trim())];
  const [chosen, settled] = [false, true].map((isFixed) => {
    const entries = Object.entries(call.arguments).filter(([name]) => Boolean(fixed?.includes(name)) === isFixed);
    return argumentRows(Object.fromEntries(entries));
  });
  for (const row of chosen) markValues(row, suspectValuesOf(item));
  for (const row of settled) if (row.matches("dt")) row.append(" ", say("span.tag", "fixed"));
  const rows = [...chosen, ...settled];
  return rows.length ? [say("h3", "arguments"), h("dl", {}, rows)] : [];
}

function resultOf({ call, cut }) {
  const result = call.result ? [say("h3", "result"), h("pre", {}, call.result)] : [];
  return [...result, cut && say("p.note", "resultCut"), call.outcome_unknown && say("p.note", "outcomeUnknown")];
}
