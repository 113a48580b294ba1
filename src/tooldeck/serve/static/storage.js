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

  /** If the browser will not take it, the browser keeps the text that it had. */
  set(name, text) {
    try {
      this.#storage.setItem(name, text);
      this.#unstored.delete(name);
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
const adoptedKeys = new Map(); // by name, where a closed tab's value stays until this tab's is stored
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
  if (adoptedKeys.has(name) && (!value || inBrowser.isStored(ownKey(name)))) {
    inBrowser.remove(adoptedKeys.get(name));
    adoptedKeys.delete(name);
  }
}

export const valuesOfAllTabs = () => storedValues().map(({ key }) => JSON.parse(inBrowser.get(key)));

/** Finds which tabs have closed. It also stores again what a full store refused, or another tab took by mistake. */
export async function lookAtTabs() {
  const writers = storedValues().map(({ tab }) => tab); // first, so that a tab which opens meanwhile is not among them
  const open = await openTabs();
  closedTabs = new Set(writers.filter((tab) => !open.has(tab)));
  for (const name of ownValues.keys()) if (!inBrowser.isStored(ownKey(name))) writeValue(name, readValue(name));
}

/** Takes over what one closed tab left under those names, unless this tab has any of them. Says whether it did. */
export function adoptValues(...names) {
  if (!isOpen || names.some((name) => ownValues.has(name))) return false;
  const left = storedValues().filter(({ name, tab }) => names.includes(name) && closedTabs.has(tab));
  const tabs = left.map(({ tab }) => tab);
  const latest = tabs.sort().at(-1);
  for (const { key, name } of left.filter(({ tab }) => tab === latest)) {
    adoptedKeys.set(name, key);
    writeValue(name, JSON.parse(inBrowser.get(key)));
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

/** Gives null if the store cannot be read. */
export async function readFiles(name) {
  const key = prefix + name;
  const request = await withFiles("readonly", (store) => store.get(key));
  return request && (request.result ?? []);
}

/** Says whether they were stored. An empty list removes them. */
export async function writeFiles(name, files) {
  if (!isOpen) return false;
  const key = prefix + name;
  return Boolean(await withFiles("readwrite", (store) => (files.length ? store.put(files, key) : store.delete(key))));
}

/** Removes all of the user's, and keeps no more. */
export async function clearStorage() {
  closeStorage();
  for (const { key } of storedValues()) inBrowser.remove(key);
  await withFiles("readwrite", (store) => store.delete(IDBKeyRange.bound(prefix, `${prefix}\uffff`)));
}

/**
 * Gives the request once it is committed, or null if it fails.
 * Files are too large for localStorage, and text is better there, where it is written before a tab can close.
 */
async function withFiles(mode, makeRequest) {
  let database;
  try {
    const opening = indexedDB.open("tooldeck");
    opening.onupgradeneeded = () => opening.result.createObjectStore(FILES);
    await outcomeOf(opening, "success", "error");
    database = opening.result;
    const transaction = database.transaction(FILES, mode);
    const request = makeRequest(transaction.objectStore(FILES));
    await outcomeOf(transaction, "complete", "abort");
    return request;
  } catch (error) {
    console.warn(error);
    return null;
  } finally {
    database?.close();
  }
}

function outcomeOf(target, success, failure) {
  return new Promise((resolve, reject) => {
    target.addEventListener(success, resolve);
    target.addEventListener(failure, () => reject(target.error));
  });
}
