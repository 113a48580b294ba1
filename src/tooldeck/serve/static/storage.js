// What the browser keeps. If it is full or forbidden, the page goes on without it.

const FILES = "files";

/** Texts by name. One that the browser will not take is kept until the page is left. */
class Texts {
  #storage = null;
  #unstored = new Map();

  constructor(kind) {
    try {
      this.#storage = window[kind];
    } catch (error) {
      console.warn(error);
    }
  }

  get names() {
    return [...this.#unstored.keys(), ...Object.keys(this.#storage ?? {})];
  }

  get(name) {
    return this.#unstored.get(name) ?? this.#storage?.getItem(name) ?? null;
  }

  /** Whether the browser itself has it, where other tabs can change it. */
  isStored(name) {
    return this.get(name) !== null && !this.#unstored.has(name);
  }

  set(name, text) {
    this.remove(name);
    try {
      this.#storage.setItem(name, text);
    } catch {
      this.#unstored.set(name, text);
    }
  }

  remove(name) {
    this.#unstored.delete(name);
    this.#storage?.removeItem(name);
  }
}

export const inBrowser = new Texts("localStorage");
export const inTab = new Texts("sessionStorage");

let prefix = null; // null before the user is known, and once they have signed out

/** The values and files below are that user's. */
export function openStorage(user) {
  prefix = `tooldeck.user.${JSON.stringify(user)}.`;
}

export const readValue = (name) => JSON.parse(inBrowser.get(prefix + name));

/** An empty value removes it. */
export function writeValue(name, value) {
  if (prefix === null) return;
  if (value) inBrowser.set(prefix + name, JSON.stringify(value));
  else inBrowser.remove(prefix + name);
}

export async function readFiles(name) {
  const key = prefix + name;
  return (await withFiles("readonly", (store) => store.get(key))) ?? [];
}

export function writeFiles(name, files) {
  if (prefix === null) return;
  const key = prefix + name;
  withFiles("readwrite", (store) => (files.length ? store.put(files, key) : store.delete(key)));
}

/** Removes all of the user's, and keeps no more. */
export async function clearStorage() {
  const start = prefix;
  prefix = null;
  for (const name of inBrowser.names) if (name.startsWith(start)) inBrowser.remove(name);
  await withFiles("readwrite", (store) => store.delete(IDBKeyRange.bound(start, `${start}\uffff`)));
}

/** Files are too large for localStorage, and text is better there, where it is written before a tab can close. */
function withFiles(mode, makeRequest) {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open("tooldeck");
    opening.onupgradeneeded = () => opening.result.createObjectStore(FILES);
    opening.onerror = () => reject(opening.error);
    opening.onsuccess = () => {
      const transaction = opening.result.transaction(FILES, mode);
      const request = makeRequest(transaction.objectStore(FILES));
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error);
      opening.result.close();
    };
  }).catch((error) => console.warn(error));
}
