// Runs on the server, which go on whether or not a page is watching.
// A run's id is stored until the server has answered, so that a request which is sent again starts nothing new.

import { events, get, post, request } from "./api.js";
import { readValue, writeValue } from "./storage.js";

const awaited = new Set(); // the ids whose answers this tab still waits for

const unansweredName = (threadId) => `unanswered.${threadId ?? ""}`;

/** `kind` is "chat", "run" or "resume". Without a thread, the server makes one. */
export async function startRun(threadId, kind, body) {
  const name = unansweredName(threadId);
  const files = (body.files ?? []).map((file) => ({ name: file.name, length: file.data.length }));
  const asked = { ...body, files };
  const earlier = readValue(name);
  const id = JSON.stringify(earlier?.asked) === JSON.stringify(asked) ? earlier.id : newId();
  writeValue(name, { id, asked });
  awaited.add(id);
  try {
    const run = await post("runs", { id, [kind]: { ...body, thread_id: threadId, questions: true } });
    writeValue(name, null);
    return run;
  } catch (error) {
    const isRefused = error.status < 500; // a proxy's 502 or 504 says nothing of the run
    if (isRefused) writeValue(name, null);
    throw error;
  } finally {
    awaited.delete(id);
  }
}

/** The run that started though its answer was lost, and the message that it was sent; or else null. */
export async function findLostRun(threadId) {
  const name = unansweredName(threadId);
  const unanswered = readValue(name);
  if (!unanswered || awaited.has(unanswered.id)) return null;
  const run = await get(`runs/${unanswered.id}`).catch(() => null);
  if (!run || awaited.has(unanswered.id) || readValue(name)?.id !== unanswered.id) return null;
  writeValue(name, null);
  return { run, sent: { text: unanswered.asked.message, files: unanswered.asked.files } };
}

/** `after` is the id of the last event that is not wanted. */
export async function eventsOf({ id }, after, signal) {
  return events(await request("GET", `${runPath(id)}/events?after=${after}`, undefined, signal));
}

export const stopRun = ({ id }) => request("POST", `${runPath(id)}/stop`);

/** Stops a run that is still being started. This may overtake that request, and then it finds nothing to stop. */
export const stopUnansweredRun = (threadId) => stopRun(readValue(unansweredName(threadId)) ?? {}).catch(() => {});

const runPath = (id) => `runs/${encodeURIComponent(id)}`;

/** crypto.randomUUID is missing from a page served over plain HTTP. */
function newId() {
  const bytes = [...crypto.getRandomValues(new Uint8Array(16))];
  return bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
}
