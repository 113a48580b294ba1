// The thread on show, kept up with the server: read it, follow its run's events, and read it again when that ends.

import { get, threadPath } from "./api.js";
import { arrange, button, h, redraw, say } from "./dom.js";
import { Forms } from "./drafts.js";
import { explain } from "./problems.js";
import { newTurn, withEvent } from "./record.js";
import { eventsOf, findLostRun, hasLostAnswer, startRun, stopRun, stopUnansweredRun } from "./runs.js";
import { SignOfLife } from "./sign-of-life.js";
import { FAILED, TurnView } from "./turn.js";
import { wordError } from "./words.js";

const TURNS_AT_A_TIME = 30;
const WATCH_DELAY = 2000;
const FIRST_RETRY_DELAY = 500;
const LONGEST_RETRY_DELAY = 10_000;
const QUICK_LOOKS = 5; // for a run that the server may still be starting
const UNDECIDED = ["waiting", "running", "open"];

// A template's program knows nothing of earlier turns. It would miss their files, and make their writes again.
const hasFiles = ({ task }) => task.files.length > 0;
const cannotBeRerun = (turn) => hasFiles(turn) || turn.items.some(({ wrote }) => wrote);

export class Conversation {
  #earlier = button(".quiet.earlier", "earlierTurns", () => this.#showEarlier());
  #turnList = h("div.turns", { role: "log" });
  #signOfLife = new SignOfLife();
  #notice = h("div.notice");
  element = h("div.conversation");

  #page;
  #thread = null; // as it was last read, with its run's events since
  #first = -TURNS_AT_A_TIME; // the first turn to read; a negative one counts from the end
  #views = new Map(); // by the turn's position in the thread
  #starting = null; // a request for a run that has not been answered: its `answer`, and its `turn` if that is new
  #following = null; // an AbortController, while it reads the thread or its events
  #lastHeard = new Map(); // an event's id, by its run's
  #failure = null; // why the thread could not be read
  #wake = () => {};
  #isClosed = false;
  #frame = 0;
  #forms = new Forms(() => this.id);
  #looks = 0;

  /**
   * A new chat's id is null. `page` is told when something has `changed()`, when a run has `started()`, when a
   * server has `asked()` or been answered, and when a message that seemed lost has `arrived(message)`. It also has
   * `report(...errors)`, `reconnect()`, `retry(task)` and `edit(task)`.
   */
  constructor(id, page) {
    this.id = id;
    this.#page = page;
  }

  get title() {
    return this.#thread?.title ?? "";
  }

  get isRunning() {
    return this.canStop || Boolean(this.#thread?.running);
  }

  /** A turn that is not a detached run, such as the command line's, can only be watched. */
  get canStop() {
    return Boolean(this.#starting || this.#thread?.run);
  }

  get isBlank() {
    return this.id === null && !this.#starting;
  }

  /** Throws if the server does not take it. `task` is shown until the server's record comes; a resume has none. */
  async start(kind, body, task) {
    this.pause();
    this.#failure = null;
    const turn = task && newTurn(task);
    this.#starting = { turn, answer: startRun(this.id, kind, body) };
    this.#changed();
    try {
      const run = await this.#starting.answer;
      const turns = [...(this.#thread?.turns ?? []), turn].filter(Boolean);
      this.id = run.thread_id;
      this.#thread = { first: 0, ...this.#thread, turns, run };
      this.#page.started();
    } finally {
      this.#starting = null;
      this.#changed();
      this.#follow();
      this.#looks = 0;
      if (hasLostAnswer(this.id)) this.catchUp();
    }
  }

  async stop() {
    if (this.#starting) stopUnansweredRun(this.id);
    const run = this.#starting ? await this.#starting.answer : this.#thread.run;
    if (run) await stopRun(run);
  }

  /** Finds what has happened elsewhere, or while the server could not be reached. */
  async catchUp() {
    await this.#findLostRun();
    this.#wake();
    if (!this.#thread) return this.#following || this.#follow();
    const found = await get(`threads?q=${encodeURIComponent(this.id)}`).catch(() => null);
    if (!found || !this.#thread) return;
    const latest = found.find(({ id }) => id === this.id);
    const compared = this.#following ? ["title"] : ["title", "updated", "running"];
    if (compared.some((name) => latest?.[name] !== this.#thread[name])) this.#follow();
  }

  /** Shows what a closed tab had typed in the last turn's cards, and looks for a run that it had asked for. */
  showAdopted() {
    this.#views.delete([...this.#views.keys()].at(-1));
    this.#draw();
    this.catchUp();
  }

  async #findLostRun() {
    if (this.#isClosed) return;
    const lost = await findLostRun(this.id);
    if (lost) {
      await this.#page.arrived(lost.sent); // first, or a new chat's draft would move to its thread with the message
      this.id = lost.run.thread_id;
      this.#page.started();
    } else if (hasLostAnswer(this.id) && this.#looks < QUICK_LOOKS) {
      setTimeout(() => this.catchUp(), FIRST_RETRY_DELAY * 2 ** this.#looks++);
    }
  }

  /** Lets go of the server until `catchUp`. A browser has only six connections for all of its tabs. */
  pause() {
    if (this.#following && this.#thread) this.#thread.updated = null;
    this.#following?.abort();
    this.#following = null;
  }

  close() {
    this.#isClosed = true;
    this.pause();
    this.#signOfLife.stop();
  }

  /** Resolves once the thread has no run. */
  async #follow() {
    if (this.id === null || this.#starting || this.#isClosed) return;
    this.pause();
    this.#following = new AbortController();
    const { signal } = this.#following;
    let failures = 0;
    while (!signal.aborted) {
      try {
        const expected = this.#thread?.run;
        await this.#read(signal);
        const endedUnheard = expected && !this.#lastHeard.has(expected.id) && { id: expected.id, after: Infinity };
        const run = this.#thread.run ?? endedUnheard;
        if (run) await this.#hearEvents(run, signal);
        else if (this.#thread.running) await this.#sleep(WATCH_DELAY);
        else break;
        failures = 0;
      } catch (error) {
        if (signal.aborted) return;
        this.#failure = error;
        this.#changed();
        if (error.status === 404 && !this.#thread) break;
        await this.#sleep(Math.min(FIRST_RETRY_DELAY * 2 ** failures, LONGEST_RETRY_DELAY));
        failures += 1;
      }
    }
    if (!signal.aborted) this.#following = null;
  }

  #sleep(milliseconds) {
    return new Promise((resolve) => {
      this.#wake = resolve;
      setTimeout(resolve, milliseconds);
    });
  }

  async #read(signal) {
    let thread;
    try {
      thread = await get(threadPath(this.id, { first: this.#first }), signal);
    } catch (error) {
      if (error.status === 404) [this.#thread, this.#first] = [null, -TURNS_AT_A_TIME];
      throw error;
    }
    signal.throwIfAborted();
    if (!thread.turns.length && this.#first > 0) {
      this.#first = -TURNS_AT_A_TIME; // it was deleted, and begun anew
      return this.#read(signal);
    }
    if (thread.updated !== this.#thread?.updated) this.#signOfLife.hear();
    [this.#thread, this.#first, this.#failure] = [thread, thread.first, null];
    const undecided = (thread.turns.at(-1)?.items ?? []).filter(({ state }) => UNDECIDED.includes(state));
    this.#forms.keepOnly(undecided.map((item) => item.call_id ?? item.question.id));
    this.#changed();
  }

  /**
   * Throws if they break off before the run's end. The turn holds those up to `run.after` already, except for
   * progress and logs, which no record has. So those are asked for again.
   */
  async #hearEvents(run, signal) {
    const { turns } = this.#thread;
    const after = Math.min(run.after, this.#lastHeard.get(run.id) ?? 0);
    for await (const { id, event } of await eventsOf(run, after, signal)) {
      signal.throwIfAborted();
      this.#lastHeard.set(run.id, id);
      if (event.type === "result") {
        const { error: message, error_code: code } = event.result;
        if (message && message !== turns.at(-1).error) this.#page.report({ message, code }); // it could not be stored
        return;
      }
      this.#signOfLife.hear();
      if (event.type === "question") this.#page.asked();
      if (event.type === "progress" || event.type === "log") {
        this.#draw();
        [...this.#views.values()].at(-1).report(event);
      } else if (id > run.after || event.type === "turn") {
        turns.push(withEvent(turns.pop(), event));
        this.#frame ||= requestAnimationFrame(() => this.#draw());
      }
    }
    throw wordError("brokeOff");
  }

  #showEarlier() {
    this.#first = Math.max(0, this.#first - TURNS_AT_A_TIME);
    this.#follow();
  }

  #changed() {
    this.#draw();
    this.#page.changed();
  }

  #draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    if (this.#isClosed) return;
    const { first = 0, turns = [], run } = this.#thread ?? {};
    const shown = [...turns, this.#starting?.turn].filter(Boolean);
    const views = new Map();
    shown.forEach((turn, position) => {
      const view = this.#views.get(first + position) ?? this.#newView();
      view.show(turn, { canAct: position === shown.length - 1 && !this.isRunning });
      views.set(first + position, view);
    });
    const [formerFirst] = this.#views.keys();
    this.#views = views;
    const elements = [...views.values()].map((view) => view.element);
    arrange(this.#turnList, elements);
    this.#turnList.ariaBusy = this.isRunning;
    if (this.isRunning) this.#signOfLife.show(run, shown.at(-1), { isConnected: !this.#failure });
    else this.#signOfLife.stop();
    this.#drawNotice();
    arrange(this.element, [first > 0 && this.#earlier, this.#turnList, this.#signOfLife.element, this.#notice]);
    if (first < formerFirst) views.get(formerFirst)?.element.scrollIntoView({ block: "center" });
  }

  #drawNotice() {
    const failure = this.isRunning ? null : this.#failure;
    redraw(this.#notice, [failure?.status, failure?.message], () => {
      if (!failure) return [];
      if (failure.status === 404) return [say("p.note", "noSuchThread")];
      return [h("p.problem", { role: "alert" }, explain(failure)), button("", "retry", this.#page.reconnect)];
    });
  }

  #newView() {
    return new TurnView({
      decide: (approve, reason) => this.#decide(approve, reason),
      retry: (task) => this.#page.retry({ ...task, needsModel: this.#failedTries().some(cannotBeRerun) }),
      edit: (task) => this.#page.edit({ ...task, needsModel: this.#failedTries().some(hasFiles) }),
      resultOf: (callId) => this.#resultOf(callId),
      forms: this.#forms,
    });
  }

  /** The turns at the end of the thread in which a template failed. */
  #failedTries() {
    const { turns } = this.#thread;
    const firstTry = turns.findLastIndex(({ status, task }) => !(task.template && FAILED.includes(status))) + 1;
    return turns.slice(firstTry);
  }

  #resultOf(callId) {
    return this.#thread.turns.flatMap(({ items }) => items).findLast((item) => item.call_id === callId)?.call.result;
  }

  async #decide(approve, reason) {
    this.#page.report();
    try {
      await this.start("resume", { approve, reason });
    } catch (error) {
      if (error.status !== 409) throw error;
      this.#page.report(wordError("decidedElsewhere")); // its card is about to change
    }
  }
}
