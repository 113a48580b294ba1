// What has been typed and attached for each thread, and not yet taken by the server.

import { readFiles, readValue, writeFiles, writeValue } from "./storage.js";

const NOTHING = { text: "", files: [] };
const drafts = new Map();

/** A new chat's id is null. */
export function draftOf(threadId) {
  if (!drafts.has(threadId)) drafts.set(threadId, new Draft(`draft.${threadId ?? ""}`));
  return drafts.get(threadId);
}

/** Sends the event `change`. */
class Draft extends EventTarget {
  text;
  files = [];
  #name;
  #filesRead;
  #sending = NOTHING; // out of the composer, but stored until the server has it

  constructor(name) {
    super();
    this.#name = name;
    this.text = readValue(name) ?? "";
    this.#filesRead = readFiles(name).then((stored) => stored.length && this.setFiles([...stored, ...this.files]));
  }

  setText(text) {
    this.text = text;
    writeValue(this.#name, joinLines(this.#sending.text, text));
    this.dispatchEvent(new Event("change"));
  }

  setFiles(files) {
    this.files = files;
    writeFiles(this.#name, [...this.#sending.files, ...files]);
    this.dispatchEvent(new Event("change"));
  }

  /** Puts them before what it has. */
  add({ text, files = [] }) {
    this.setText(joinLines(text, this.text));
    this.setFiles([...files, ...this.files]);
  }

  /** Takes out what the server has. Files are known by their names. */
  remove({ text, files }) {
    if (text && this.text.startsWith(text)) this.setText(this.text.slice(text.length).trimStart());
    this.setFiles(this.files.filter((file) => !files.some(({ name }) => name === file.name)));
  }

  /** As `remove`, with the files that are still being read from storage. Without a message, it takes out all. */
  async discard(message = this) {
    await this.#filesRead;
    this.remove(message);
  }

  /** Takes the message out while `deliver` runs, and puts it back if that throws. */
  async send(message, deliver) {
    this.#sending = message;
    this.remove(message);
    let undelivered = message;
    try {
      await deliver();
      undelivered = NOTHING;
    } finally {
      this.#sending = NOTHING;
      this.add(undelivered);
    }
  }
}

const joinLines = (...texts) => texts.filter(Boolean).join("\n");
