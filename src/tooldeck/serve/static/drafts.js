// What has been typed and attached for each thread, and not yet taken by the server.

import { adoptValues, readFiles, readValue, writeFiles, writeValue } from "./storage.js";
import { newId } from "./tabs.js";

const NOTHING = { text: "", files: [] };
const drafts = new Map();

/** The names of what is stored for a thread. A new chat's id is null. */
export function storedNames(threadId) {
  const id = threadId ?? "";
  return { draft: `draft.${id}`, unanswered: `unanswered.${id}`, forms: `forms.${id}` };
}

export function draftOf(threadId) {
  if (!drafts.has(threadId)) drafts.set(threadId, new Draft(storedNames(threadId)));
  return drafts.get(threadId);
}

/** Removes all that is kept for a thread which has been deleted. */
export async function forgetDrafts(threadId) {
  const [draft, names] = [draftOf(threadId), storedNames(threadId)];
  do {
    await draft.discard();
    for (const name of Object.values(names)) writeValue(name, null);
  } while (draft.adopt());
}

/** What has been typed in a thread's cards, by the id of each one's call or question. */
export class Forms {
  #threadId;

  /** `threadId` is a function, since a new chat gets its id later. */
  constructor(threadId) {
    this.#threadId = threadId;
  }

  read(id) {
    return new Map(this.#entries()).get(id);
  }

  /** An empty value removes it. */
  write(id, typed) {
    const others = this.#entries().filter(([other]) => other !== id);
    this.#store(typed ? [...others, [id, typed]] : others);
  }

  keepOnly(ids) {
    this.#store(this.#entries().filter(([id]) => ids.includes(id)));
  }

  #entries() {
    return readValue(storedNames(this.#threadId()).forms) ?? [];
  }

  #store(entries) {
    writeValue(storedNames(this.#threadId()).forms, entries.length ? entries : null);
  }
}

/** Sends the event `change`. */
class Draft extends EventTarget {
  text = "";
  files = [];
  #names;
  #filesName = null; // under which its files are stored, while it has any
  #filesRead;
  #sending = NOTHING; // out of the composer, but stored until the server has it

  constructor(names) {
    super();
    this.#names = names;
    if (!this.adopt()) this.#load();
  }

  /** Takes over what a closed tab left for its thread, unless this tab has something. Says whether it did. */
  adopt() {
    const isAdopted = adoptValues(...Object.values(this.#names));
    if (isAdopted) this.#load();
    return isAdopted;
  }

  setText(text) {
    this.text = text;
    this.#store();
  }

  /** Shows and names the files only once they are stored, since a reload cancels a write that is under way. */
  async attach(added) {
    const name = this.#filesName ?? newFilesName();
    await writeFiles(name, [...this.#sending.files, ...this.files, ...added]);
    this.#filesName ??= name;
    this.setFiles([...this.files, ...added]);
    if (name !== this.#filesName) writeFiles(name, []);
  }

  setFiles(files) {
    this.files = files;
    const all = [...this.#sending.files, ...files];
    if (all.length) this.#filesName ??= newFilesName();
    if (this.#filesName) writeFiles(this.#filesName, all);
    if (!all.length) this.#filesName = null;
    this.#store();
  }

  #store() {
    const [text, filesName] = [joinLines(this.#sending.text, this.text), this.#filesName];
    writeValue(this.#names.draft, text || filesName ? { text, filesName } : null);
    this.dispatchEvent(new Event("change"));
  }

  #load() {
    const stored = readValue(this.#names.draft) ?? "";
    const isOfRelease02 = typeof stored === "string"; // which kept the files under the draft's own name
    const { text, filesName } = isOfRelease02 ? { text: stored, filesName: null } : stored;
    [this.text, this.#filesName] = [text, filesName];
    this.dispatchEvent(new Event("change"));
    this.#filesRead = filesName ? this.#loadFiles(filesName) : this.#moveFilesOfRelease02();
  }

  async #loadFiles(name) {
    this.setFiles([...(await readFiles(name)), ...this.files]);
  }

  async #moveFilesOfRelease02() {
    const files = await readFiles(this.#names.draft);
    if (!files.length) return;
    await this.attach(files);
    writeFiles(this.#names.draft, []);
  }

  /** Puts them before what it has. */
  add({ text, files = [] }) {
    this.setText(joinLines(text, this.text));
    this.setFiles([...files, ...this.files]);
  }

  /** Takes out what the server has. Files are known by their names. */
  remove({ text, files }) {
    this.#removeText(text);
    this.setFiles(this.files.filter((file) => !files.some(({ name }) => name === file.name)));
  }

  #removeText(text) {
    if (text && this.text.startsWith(text)) this.setText(this.text.slice(text.length).trimStart());
  }

  /** As `remove`, with the files that are still being read from storage. Without a message, it takes out all. */
  async discard(message = this) {
    this.#removeText(message.text); // at once, so that it cannot be sent again meanwhile
    await this.#filesRead;
    this.remove({ files: message.files });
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

const newFilesName = () => `files.${newId()}`;
const joinLines = (...texts) => texts.filter(Boolean).join("\n");
