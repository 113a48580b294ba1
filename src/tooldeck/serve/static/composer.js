// The box where a message is written. It shows the draft of the thread on show.

import { offlineError } from "./api.js";
import { $, arrange, isTouchScreen, submitOnEnter } from "./dom.js";
import { draftOf } from "./drafts.js";
import { fileChip } from "./files.js";
import { explain } from "./problems.js";
import { translate } from "./words.js";

export class Composer {
  #box = submitOnEnter($("#message"));
  #draft = null;
  #chips = new WeakMap();
  #isRunning = false;
  #latestAttempt = null; // until anything else is done or reported
  #unsent = null; // what to do again once the server can be reached

  /** `send(text, files)` throws if the server does not take them. */
  constructor({ send, stop }) {
    this.#box.oninput = () => {
      this.#draft.setText(this.#box.value);
      if (this.#unsent) this.report(offlineError("offline"));
    };
    $("#composer").onsubmit = (event) => {
      event.preventDefault();
      const { text } = this.#draft;
      if (text.trim() && !this.#isRunning) this.submit(text, (files) => send(text, files));
      this.takeFocus();
    };
    $("#stop").onclick = () => {
      this.attempt(stop);
      this.takeFocus();
    };
    this.#acceptFiles();
  }

  show(threadId) {
    this.#useDraft(draftOf(threadId));
    this.#draft.adopt();
    this.report();
    $("#composer").inert = this.#box.disabled = false;
    this.takeFocus();
  }

  /** The new chat has become this thread, and takes along what was typed meanwhile. */
  moveTo(threadId) {
    const [former, next] = [this.#draft, draftOf(threadId)];
    next.inherit(former); // first, since emptying the box would lose its caret and what an IME is composing
    this.#useDraft(next);
    former.remove(former);
  }

  showRun({ isRunning, canStop }) {
    this.#isRunning = isRunning;
    $("#stop").hidden = !canStop;
    this.#drawButtons();
  }

  /**
   * Waits for the draft's files, gives them to `deliver`, and takes them and `text` out of the draft.
   * If the text changes meanwhile, or anything else is done or reported, the message stays in the box.
   */
  async submit(text, deliver) {
    const [draft, typed] = [this.#draft, this.#draft.text];
    this.#latestAttempt = deliver;
    await draft.filesArrived();
    if (deliver !== this.#latestAttempt || draft.text !== typed) return;
    const { files } = draft;
    this.attempt(() => this.#draft.send({ text, files }, () => deliver(files)), { waitsForServer: true });
  }

  /** Shows why `action` failed, if it does. With `waitsForServer`, one that got no answer is kept for `sendUnsent`. */
  async attempt(action, { waitsForServer = false } = {}) {
    this.report();
    this.#latestAttempt = action;
    try {
      await action();
    } catch (error) {
      const waits = waitsForServer && error.isOffline && action === this.#latestAttempt;
      this.report(waits ? offlineError("offline.sendsLater") : error);
      if (waits) this.#unsent = action;
    }
  }

  /** Tries once more, now that the server answers. The run has the same id, so it cannot start twice. */
  sendUnsent() {
    if (this.#unsent) this.attempt(this.#unsent);
  }

  /** Shows those errors in place of any others. */
  report(...errors) {
    this.#latestAttempt = this.#unsent = null;
    $("#refusal").replaceChildren(...errors.map(explain));
  }

  edit(text) {
    if (!this.#draft.text.startsWith(text)) this.#draft.add({ text });
    this.#box.focus();
  }

  /** Not where that would bring up a keyboard. */
  takeFocus() {
    if (!isTouchScreen()) this.#box.focus();
  }

  #useDraft(draft) {
    this.#draft?.removeEventListener("change", this.#draw);
    this.#draft = draft;
    draft.addEventListener("change", this.#draw);
    this.#draw();
  }

  #draw = () => {
    const { text, files } = this.#draft;
    if (this.#box.value !== text) this.#box.value = text;
    this.#box.dataset.placeholder = files.length ? "messageForFiles" : "message";
    translate(this.#box);
    this.#box.style.height = "0";
    this.#box.style.height = `${this.#box.scrollHeight}px`;
    const chips = files.map((file) => this.#chipFor(file));
    arrange($("#files"), chips);
    this.#drawButtons();
  };

  #drawButtons() {
    $("#send").disabled = this.#isRunning || !this.#draft.text.trim();
    $("#pick").disabled = this.#isRunning;
  }

  #chipFor(file) {
    const remove = () => {
      this.#draft.setFiles(this.#draft.files.filter((other) => other !== file));
      this.report();
    };
    if (!this.#chips.has(file)) this.#chips.set(file, fileChip(file, remove));
    return this.#chips.get(file);
  }

  #acceptFiles() {
    const chooser = $("#chooser");
    $("#attach").onclick = () => chooser.click();
    chooser.onchange = () => {
      this.#attach([...chooser.files]);
      chooser.value = "";
    };
    this.#box.onpaste = (event) => {
      const { files, types } = event.clipboardData;
      const isFromDocument = types.includes("text/html") && types.includes("text/plain"); // with a picture of itself
      if (!files.length || isFromDocument) return;
      event.preventDefault();
      this.#attach([...files]);
    };
    document.ondragover = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      $("#drop").hidden = false;
    };
    // While the drag goes on, the next dragover shows it again. The pointer moves only once the drag has ended.
    for (const end of ["dragleave", "dragend", "pointermove"]) addEventListener(end, () => ($("#drop").hidden = true));
    document.ondrop = (event) => {
      $("#drop").hidden = true;
      if (!event.dataTransfer.files.length) return;
      event.preventDefault();
      if (this.#draft) this.#attach([...event.dataTransfer.files]);
    };
  }

  async #attach(chosen) {
    this.report();
    const problems = await this.#draft.attach(chosen);
    if (problems.length) this.report(...problems);
  }
}
