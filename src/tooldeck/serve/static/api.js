// Talks to the server. A request that it refuses for want of a key waits for the person to sign in.

import { authorization, currentKey, signIn } from "./account.js";
import { wordError } from "./words.js";

const LONGEST_SILENCE = 40_000; // the server sends something every 15 s

/** A browser takes "." and ".." out of a path, even when they are escaped, so those ids go in the query. */
export function threadPath(id, query = {}) {
  const isDots = id === "." || id === "..";
  const search = new URLSearchParams(isDots ? { id, ...query } : query).toString();
  return `threads/${isDots ? "" : encodeURIComponent(id)}${search && "?"}${search}`;
}

export const get = async (path, signal) => jsonIn(await request("GET", path, undefined, signal));

export const post = async (path, body) => jsonIn(await request("POST", path, body));

/** An error has the refusal's `status`, with its `code` and details if it has any, or else `isOffline`. */
export async function request(method, path, body, signal) {
  for (;;) {
    const key = currentKey();
    const headers = { "content-type": "application/json", ...authorization(key) };
    const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) }).catch(throwOffline);
    if (response.ok) return response;
    if (response.status !== 401) {
      const { error, ...meaning } = await response.json().catch(() => ({}));
      throw Object.assign(new Error(error ?? `HTTP ${response.status}`), meaning, { status: response.status });
    }
    if (key === currentKey()) await signIn();
  }
}

/** Each event of a streamed response with its `id`, until it ends or falls silent. EventSource cannot send a key. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let id = 0;
  for (;;) {
    const watchdog = setTimeout(() => reader.cancel(), LONGEST_SILENCE);
    const piece = await reader
      .read()
      .catch(throwOffline)
      .finally(() => clearTimeout(watchdog));
    if (piece.done) return;
    const lines = piece.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("id: ")) id = Number(line.slice(4));
      if (line.startsWith("data: ")) yield { id, event: parseJson(line.slice(6)) };
    }
  }
}

/** A long id keeps its digits, since it must not be shown rounded to someone who is approving a call. */
export function parseJson(text) {
  return JSON.parse(text, (_, value, context) => {
    const isRounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
    return isRounded && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
  });
}

const jsonIn = async (response) => parseJson(await response.text().catch(throwOffline));

export const offlineError = (key) => Object.assign(wordError(key), { isOffline: true });

function throwOffline() {
  throw offlineError("offline");
}
