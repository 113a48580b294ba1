// What the browser keeps for one user. If it is full or forbidden, the page goes on without it.

const FILES = "files";

let prefix = null; // null before the user is known, and once they have signed out

export function openStorage(user) {
  prefix = `tooldeck.user.${JSON.stringify(user)}.`;
}

export const readValue = (name) => JSON.parse(localStorage.getItem(prefix + name));

/** An empty value removes it. */
export function writeValue(name, value) {
  if (prefix === null) return;
  localStorage.removeItem(prefix + name);
  try {
    if (value) localStorage.setItem(prefix + name, JSON.stringify(value));
  } catch (error) {
    console.warn(error);
  }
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
  for (const name of Object.keys(localStorage)) if (name.startsWith(start)) localStorage.removeItem(name);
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
