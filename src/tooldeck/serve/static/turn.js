// Draws a turn from its record, whether that is stored or still growing. Only what has changed is drawn again.

import { CallCard, ProgramCard } from "./call.js";
import { arrange, button, copyButton, h, redraw, say } from "./dom.js";
import { fileChip } from "./files.js";
import { count, dollars } from "./formats.js";
import { Output, Question, Reasoning, Reply } from "./items.js";
import { serverMessage } from "./problems.js";

const VIEWS = {
  text: Reply,
  reasoning: Reasoning,
  output: Output,
  call: CallCard,
  program: ProgramCard,
  question: Question,
};
export const FAILED = ["error", "limit", "unfinished"];
const DOUBTED = ["write_failed", "check_failed"]; // these have an answer, which is not to be trusted

export class TurnView {
  #task = h("div.task");
  #items = h("div.items");
  #notes = h("div.notes");
  #choices = h("div.choices");
  #outcome = h("div.outcome");
  #foot = h("footer", {}, this.#outcome, this.#choices);
  element = h("section.turn", {}, this.#task, this.#items, this.#notes, this.#foot);

  #actions;
  #turn = null;
  #canAct = false;
  #views = new Map();

  /** `actions` has `retry(task)` and `edit(task)`, and what an Approval needs. */
  constructor(actions) {
    this.#actions = actions;
  }

  /** `canAct` is for the last turn, while nothing runs. */
  show(turn, { canAct }) {
    if (turn === this.#turn && canAct === this.#canAct) return;
    const { task, status, stopped, error, notices, usage } = turn;
    if (task !== this.#turn?.task) redraw(this.#task, task, () => taskParts(task));
    [this.#turn, this.#canAct] = [turn, canAct];
    this.element.dataset.status = status;
    this.#drawItems();
    redraw(this.#notes, [status, stopped, error, notices.map(({ text }) => text)], () => notesOn(turn));
    const waiting = [this.#waitingApprovals().length, this.#plainApprovals().length];
    redraw(this.#choices, [canAct, status, waiting], () => (canAct ? this.#buttons() : []));
    const answer = status === "running" ? "" : answerOf(turn);
    redraw(this.#outcome, [status, answer, usage], () => [answer && copyButton(() => answer), usageOf(turn)]);
  }

  /** A `progress` or `log` event. Those are not stored. */
  report(event) {
    const card = [...this.#views.values()].findLast((view) => view.callId === event.call_id);
    card?.report(event);
  }

  #drawItems() {
    const { items, status } = this.#turn;
    const views = new Map();
    const keyOf = keyMaker();
    const topLevel = [];
    const programs = new Map(); // the latest card under each id that a call may have for its parent
    const callsOf = new Map();
    for (const item of items.filter(({ type }) => type in VIEWS)) {
      const key = keyOf(item);
      const view = this.#views.get(key) ?? new VIEWS[item.type](item, this.#actions);
      views.set(key, view);
      view.show(item, { canAct: this.#canAct, isGrowing: status === "running" && item === items.at(-1) });
      const program = programs.get(item.parent);
      if (program) {
        callsOf.get(program).push(view);
      } else {
        topLevel.push(view.element);
        if (view.showCalls) {
          programs.set(item.call_id ?? "program", view);
          callsOf.set(view, []);
        }
      }
    }
    for (const [program, calls] of callsOf) program.showCalls(calls);
    this.#views = views;
    arrange(this.#items, topLevel);
  }

  #waitingApprovals() {
    return [...this.#views.values()].filter((view) => view.state === "waiting").map((card) => card.approval);
  }

  /** A call that comes with a reason is never approved along with others. */
  #plainApprovals() {
    return this.#waitingApprovals().filter((approval) => !approval.hasReason);
  }

  #buttons() {
    if (FAILED.includes(this.#turn.status)) {
      const retry = button("", "retry", () => this.#actions.retry(this.#turn.task));
      return [retry, button("", "edit", () => this.#actions.edit(this.#turn.task))];
    }
    const { length } = this.#plainApprovals();
    if (length < 2) return [];
    const approveAll = say("button", length < this.#waitingApprovals().length ? "approveOthers" : "approveAll", length);
    approveAll.onclick = () => {
      const approvals = this.#plainApprovals();
      approvals.at(-1).approve(approvals);
    };
    return [approveAll];
  }
}

/** Gives each item a key that it keeps as the turn grows. Ids alone would not do, since providers reuse them. */
function keyMaker() {
  const counts = new Map();
  return (item) => {
    const name = `${item.type} ${item.call_id ?? item.question?.id}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    return `${name} ${counts.get(name)}`;
  };
}

function taskParts({ text, files }) {
  const chips = files.map((file) => fileChip(file));
  return [chips.length > 0 && h("div.files", {}, chips), text && h("div.said", {}, text)];
}

/** A structured answer, or else all that the model said. */
function answerOf({ items }) {
  const textsOf = (wanted) => items.filter(({ type }) => type === wanted).map(({ text }) => text);
  return textsOf("output").at(-1) ?? textsOf("text").join("\n\n");
}

function notesOn({ status, stopped, error, error_code: code, notices }) {
  const notes = notices.map((notice) => h("p.note.warning", {}, serverMessage(notice, "warning")));
  if (stopped) return [...notes, say("p.note", "stopped")];
  if (!FAILED.includes(status)) return notes;
  const heading = say("b", `turn.${DOUBTED.includes(code) ? code : status}`);
  const cause = error && h("p", {}, serverMessage({ text: error, code }, "error"));
  return [...notes, h("div.failure", { role: "alert" }, heading, cause)];
}

function usageOf({ status, usage }) {
  if (status === "running" || !usage?.model_calls) return null;
  const kinds = ["input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens", "estimated_tokens"];
  const counts = kinds.filter((kind) => usage[kind]).map((kind) => say("span", `usage.${kind}`, count(usage[kind])));
  return h("div.usage", {}, counts, usage.cost !== null && h("span", {}, dollars(usage.cost)));
}
