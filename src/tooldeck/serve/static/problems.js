// Shows errors, warnings and refusals in the page's language.

import { h, say } from "./dom.js";
import { MESSAGES } from "./messages.js";

/** One of the server's messages. `fallback` stands in for a code that is missing, or newer than the page. */
export function serverMessage({ text, code, subject }, fallback) {
  const key = code in MESSAGES ? code : fallback;
  return h("span.message", {}, say("span.translation", `code.${key}`, subject), h("span.original", {}, text));
}

/** Any error that a request or the page itself has thrown. */
export function explain(error) {
  if (error.word) return say(error.isOffline ? "span.message.offline" : "span.message", error.word, error.subject);
  return serverMessage({ ...error, text: error.message }, error.status in MESSAGES ? error.status : "error");
}

/** The messages on show which say that a request did not reach the server. */
export const offlineMessages = () => document.querySelectorAll(":is(#refusal, .approval, form) .offline");
