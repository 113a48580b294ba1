// What the browser keeps. If it is full or forbidden, the page goes on without it.

import { openTabs, THIS_TAB } from "./tabs.js";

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

// Each tab stores its values under keys of its own, so that no tab can overwrite what was typed in another.
const BEFORE_TAB = "\t"; // no name has it. Release 0.2 wrote keys with no tab.
const ownValues = new Map(); // as JSON, by name
let closedTabs = new Set();
let prefix = null;
let isOpen = false; // not before the user is known, nor once they have left

/** The values and files below are that user's. */
export function openStorage(user) {
  prefix = `tooldeck.user.${JSON.stringify(user)}.`;
  isOpen = true;
}

/** Keeps no more. */
export function closeStorage() {
  isOpen = false;
}

export const readValue = (name) => JSON.parse(ownValues.get(name) ?? null);

/** An empty value removes it. */
export function writeValue(name, value) {
  if (!isOpen) return;
  if (value) {
    ownValues.set(name, JSON.stringify(value));
    inBrowser.set(ownKey(name), ownValues.get(name));
  } else {
    ownValues.delete(name);
    inBrowser.remove(ownKey(name));
  }
}

/** Finds which tabs have closed. It also stores again what another tab took because it thought that this one had. */
export async function lookAtTabs() {
  const writers = storedValues().map(({ tab }) => tab); // first, so that a tab which opens meanwhile is not among them
  const open = await openTabs();
  closedTabs = new Set(writers.filter((tab) => !open.has(tab)));
  for (const name of ownValues.keys()) if (inBrowser.get(ownKey(name)) === null) writeValue(name, readValue(name));
}

/** Takes over what one closed tab left under those names, unless this tab has any of them. Says whether it did. */
export function adoptValues(...names) {
  if (!isOpen || names.some((name) => ownValues.has(name))) return false;
  const left = storedValues().filter(({ name, tab }) => names.includes(name) && closedTabs.has(tab));
  const tabs = left.map(({ tab }) => tab);
  const latest = tabs.sort().at(-1);
  for (const { key, name } of left.filter(({ tab }) => tab === latest)) {
    const value = JSON.parse(inBrowser.get(key));
    inBrowser.remove(key); // first, to make room
    writeValue(name, value);
  }
  return left.length > 0;
}

const ownKey = (name) => `${prefix}${name}${BEFORE_TAB}${THIS_TAB}`;

function storedValues() {
  const keys = inBrowser.names.filter((key) => key.startsWith(prefix));
  return keys.map((key) => {
    const [name, tab = ""] = key.slice(prefix.length).split(BEFORE_TAB);
    return { key, name, tab };
  });
}

export async function readFiles(name) {
  const key = prefix + name;
  return (await withFiles("readonly", (store) => store.get(key))) ?? [];
}

export async function writeFiles(name, files) {
  if (!isOpen) return;
  const key = prefix + name;
  await withFiles("readwrite", (store) => (files.length ? store.put(files, key) : store.delete(key)));
}

/** Removes all of the user's, and keeps no more. */
export async function clearStorage() {
  closeStorage();
  for (const { key } of storedValues()) inBrowser.remove(key);
  await withFiles("readwrite", (store) => store.delete(IDBKeyRange.bound(prefix, `${prefix}\uffff`)));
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
