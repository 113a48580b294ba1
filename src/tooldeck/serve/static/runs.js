// Runs on the server, which go on whether or not a page is watching.
// A run's id is stored until the server has answered, so that a request which is sent again starts nothing new.
// A different request is sent only once it is known that the earlier one did not arrive.

import { events, get, offlineError, post, request } from "./api.js";
import { storedNames } from "./drafts.js";
import { adoptValues, readValue, writeValue } from "./storage.js";
import { newId } from "./tabs.js";
import { wordError } from "./words.js";

const OWED_STOPS = "stops"; // the ids of the runs whose Stop has not reached the server
const awaited = new Set(); // the ids whose answers this tab still waits for

const unansweredName = (threadId) => storedNames(threadId).unanswered;

/** `kind` is "chat", "run" or "resume". Without a thread, the server makes one. */
export async function startRun(threadId, kind, body) {
  const name = unansweredName(threadId);
  const files = (body.files ?? []).map((file) => ({ name: file.name, length: file.data.length }));
  const asked = { ...body, files };
  const earlier = readValue(name);
  const isRepeat = JSON.stringify(earlier?.asked) === JSON.stringify(asked);
  if (earlier && !isRepeat && (await hasStarted(earlier))) {
    writeValue(name, { ...earlier, isChanged: true });
    throw wordError("arrivedAfterAll");
  }
  const id = isRepeat ? earlier.id : newId();
  writeValue(name, { id, asked });
  awaited.add(id);
  forgetStop(id);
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

/** Throws if the server cannot say. `findLostRun` leaves the run alone meanwhile, since its message is out of the box. */
async function hasStarted({ id }) {
  awaited.add(id);
  try {
    return Boolean(await get(runPath(id)));
  } catch (error) {
    if (error.status === 404) return false;
    throw error;
  } finally {
    awaited.delete(id);
  }
}

/** Whether a request's answer was lost, so that its run may yet turn up. */
export function hasLostAnswer(threadId) {
  const unanswered = readValue(unansweredName(threadId));
  return Boolean(unanswered) && !awaited.has(unanswered.id);
}

/** The run that started though its answer was lost, and the message that it was sent; or else null. */
export async function findLostRun(threadId) {
  const name = unansweredName(threadId);
  if (!hasLostAnswer(threadId)) return null;
  const unanswered = readValue(name);
  const run = await get(runPath(unanswered.id)).catch(() => null);
  if (!run || awaited.has(unanswered.id) || readValue(name)?.id !== unanswered.id) return null;
  writeValue(name, null);
  const { asked, isChanged } = unanswered;
  return { run, sent: { text: asked.message, files: asked.files, isChanged } };
}

/** `after` is the id of the last event that is not wanted. */
export async function eventsOf({ id }, after, signal) {
  return events(await request("GET", `${runPath(id)}/events?after=${after}`, undefined, signal));
}

/** If the server cannot be reached, it throws, and leaves the stop for `sendOwedStops`. */
export async function stopRun({ id }) {
  writeValue(OWED_STOPS, [...new Set([...owedStops(), id])]);
  try {
    await request("POST", `${runPath(id)}/stop`);
    forgetStop(id);
  } catch (error) {
    if (error.status < 500) forgetStop(id);
    throw error.isOffline ? offlineError("offline.stopsLater") : error;
  }
}

export function sendOwedStops() {
  adoptValues(OWED_STOPS);
  for (const id of owedStops()) stopRun({ id }).catch(() => {});
}

const owedStops = () => readValue(OWED_STOPS) ?? [];

function forgetStop(id) {
  const others = owedStops().filter((other) => other !== id);
  writeValue(OWED_STOPS, others.length ? others : null);
}

/** Stops a run that is still being started. This may overtake that request, and then it finds nothing to stop. */
export function stopUnansweredRun(threadId) {
  const unanswered = readValue(unansweredName(threadId));
  if (unanswered) stopRun(unanswered).catch(() => {});
}

const runPath = (id) => `runs/${encodeURIComponent(id)}`;
