// What has been typed and attached for each thread, and not yet taken by the server.

import { deleteDroppedFiles, filesAt, filesOfRelease02, placesOf, storeFile } from "./draft-files.js";
import { checkRoomFor, readFile } from "./files.js";
import { adoptValues, readValue, writeValue } from "./storage.js";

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
  #unread = []; // the places of the files that it names, but has not read from storage
  #sending = new Set(); // messages that are out of the composer, but stored until the server has them
  #incoming = Promise.resolve(); // until the files that are being read or attached are in it
  #destination = { draft: this }; // where those that are being attached will go
  #lookForRelease02;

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
    this.#set(text, this.files);
  }

  setFiles(files) {
    this.#set(this.text, files);
  }

  /** Resolves once it has the files that are on their way into it. */
  filesArrived() {
    return this.#incoming;
  }

  /** Reads and stores the browser's Files, and then shows them. Resolves with an error for each that is refused. */
  attach(chosen) {
    const destination = this.#destination;
    this.#incoming = this.#incoming.then(async () => {
      const problems = [];
      for (const given of chosen) {
        try {
          const file = await readFile(given);
          checkRoomFor(file, destination.draft.files);
          const stored = await storeFile(file);
          destination.draft.setFiles([...destination.draft.files, stored]);
        } catch (error) {
          problems.push(error);
        }
      }
      return problems;
    });
    return this.#incoming;
  }

  /** Adds all that the other has, and will get the files that are being attached to it. */
  inherit(other) {
    other.#destination.draft = this;
    other.#destination = { draft: other };
    this.#incoming = Promise.all([this.#incoming, other.#incoming]);
    this.add(other);
  }

  /** Puts them before what it has. */
  add({ text, files = [] }) {
    this.#set(joinLines(text, this.text), [...files, ...this.files]);
  }

  /** Takes out what the server has. */
  remove({ text, files = [] }) {
    const rest = text && this.text.startsWith(text) ? this.text.slice(text.length).trimStart() : this.text;
    const others = this.files.filter((file) => !files.some((sent) => isSameFile(file, sent)));
    this.#set(rest, others);
  }

  /** As `remove`, with the files that are still being read from storage. Without a message, it takes out all. */
  async discard(message = this) {
    this.remove({ text: message.text }); // at once, so that it cannot be sent again meanwhile
    await Promise.all([this.#incoming, this.#lookForRelease02]);
    this.remove({ files: message.files });
  }

  /** Takes the message out while `deliver` runs, and puts it back if that throws. */
  async send(message, deliver) {
    this.#sending.add(message);
    this.remove(message);
    let undelivered = message;
    try {
      await deliver();
      undelivered = NOTHING;
    } finally {
      this.#sending.delete(message);
      this.add(undelivered);
    }
  }

  #set(text, files) {
    [this.text, this.files] = [text, files];
    const messages = [...this.#sending, this];
    const allText = joinLines(...messages.map((message) => message.text));
    const places = [...this.#unread, ...placesOf(messages.flatMap((message) => message.files))];
    const former = readValue(this.#names.draft)?.places ?? [];
    writeValue(this.#names.draft, allText || places.length ? { text: allText, places } : null);
    deleteDroppedFiles(former, places);
    this.dispatchEvent(new Event("change"));
  }

  #load() {
    const stored = readValue(this.#names.draft) ?? "";
    const { text, places = [] } = typeof stored === "string" ? { text: stored } : stored; // release 0.2 stored text
    [this.text, this.#unread] = [text, places];
    this.dispatchEvent(new Event("change"));
    if (places.length) this.#incoming = Promise.all([this.#incoming, this.#readFiles()]);
    this.#lookForRelease02 = filesOfRelease02(this.#names.draft).then((files) => files.length && this.add({ files }));
    if (text && !stored.places) this.#incoming = Promise.all([this.#incoming, this.#lookForRelease02]);
  }

  async #readFiles() {
    const files = await filesAt(this.#unread);
    if (!files) return; // they stay named, for the next time that the page is loaded
    this.#unread = [];
    this.add({ files });
  }
}

// Pasted pictures all have one name. Of a file in an unanswered request, only the name and the `length` are stored.
const isSameFile = (file, sent) => file.name === sent.name && file.data.length === (sent.length ?? sent.data.length);

const joinLines = (...texts) => texts.filter(Boolean).join("\n");
