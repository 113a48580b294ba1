// The line under a running turn: for how long it has run, and whether anything is still happening.

import { h, redraw, say } from "./dom.js";
import { clockTime } from "./formats.js";

const QUIET_SECONDS = 20;

export class SignOfLife {
  #state = h("span", { role: "status" });
  #time = h("time");
  #quiet = h("span");
  element = h("div.working", { hidden: true }, h("i"), h("i"), h("i"), this.#state, this.#time, this.#quiet);

  #timer = 0;
  #began = 0;
  #lastHeard = 0;
  #isWorking = true; // not waiting for the person or the network

  /** `run` is missing until the server has taken the task. */
  show(run, turn, { isConnected }) {
    if (!this.#timer) {
      this.#lastHeard = Date.now();
      this.#began = Math.min(Date.now(), run ? run.started * 1000 : Infinity); // the server's clock may be ahead
      this.#timer = setInterval(() => this.#drawTimes(), 1000);
    }
    const isAsking = turn?.items.some(({ type, state }) => type === "question" && state === "open");
    let state = isAsking ? "waitsForAnswer" : "working";
    if (!isConnected) state = "reconnecting";
    this.#isWorking = state === "working";
    if (!this.#isWorking) this.hear();
    redraw(this.#state, state, () => [say("span", state)]);
    this.element.hidden = false;
    this.#drawTimes();
  }

  /** An event has come. */
  hear() {
    this.#lastHeard = Date.now();
  }

  stop() {
    clearInterval(this.#timer);
    this.#timer = 0;
    this.element.hidden = true;
  }

  #drawTimes() {
    this.#time.textContent = clockTime(secondsSince(this.#began));
    const quiet = secondsSince(this.#lastHeard);
    const isStalled = this.#isWorking && quiet >= QUIET_SECONDS;
    this.#quiet.replaceChildren(isStalled ? say("span.stalled", "stalled", clockTime(quiet)) : "");
  }
}

const secondsSince = (moment) => Math.floor((Date.now() - moment) / 1000);
