// Puts the page together. The address's fragment names the thread on show.

import { Conversation } from "./conversation.js";
import { $, ignoreStraySecondClicks, submitOnEnter } from "./dom.js";
import { refreshHealth, showServers } from "./servers.js";
import { pickTemplate, suggestTemplates } from "./templates.js";
import { ThreadList } from "./threads.js";
import { switchLanguage, translatePage } from "./words.js";

const REFRESH_MILLISECONDS = 15_000;
const [message, scroller] = [$("#message"), $("#scroller")];

// Runs go on while another thread is on show, and are kept until their end has been seen.
const kept = new Map();
let current;
let following = true;

const threads = new ThreadList({
  currentId: () => current.id,
  isRunning: (id) => kept.get(id)?.running,
  deleted(id) {
    kept.delete(id);
    if (id === current.id) location.hash = "";
  },
});

// crypto.randomUUID is missing from a page served over plain HTTP.
const newId = () =>
  [...crypto.getRandomValues(new Uint8Array(8))].map((it) => it.toString(16).padStart(2, "0")).join("");

function show() {
  if (current && !current.running) kept.delete(current.id);
  const id = new URLSearchParams(`id=${location.hash.slice(1)}`).get("id"); // unlike decodeURIComponent, never throws
  current = kept.get(id) ?? new Conversation(id || newId(), changed);
  if (id && !kept.has(id)) current.load();
  $("#stage").replaceChildren(current.element);
  $("#welcome").hidden = Boolean(id);
  following = Boolean(id);
  drawComposer();
  threads.draw();
  if (!matchMedia("(pointer: coarse)").matches) message.focus();
}

function changed(conversation) {
  if (conversation.running) kept.set(conversation.id, conversation);
  drawComposer();
  refresh();
}

function refresh() {
  threads.refresh();
  refreshHealth();
}

function drawComposer() {
  $("#send").hidden = $("#pick").disabled = current.running;
  $("#stop").hidden = !current.running;
  $("#send").disabled = !message.value.trim();
  message.style.height = "0";
  message.style.height = `${message.scrollHeight}px`;
}

function beginTurn() {
  if (!location.hash) history.pushState(null, "", `#${current.id}`);
  $("#welcome").hidden = true;
  following = true;
  return current;
}

const runTemplate = (name, variables) => beginTurn().runTemplate(name, variables);

$("#composer").onsubmit = async (event) => {
  event.preventDefault();
  const text = message.value;
  if (current.running || !text.trim()) return;
  message.value = "";
  if (await beginTurn().send(text)) return;
  message.value = [text, message.value].filter(Boolean).join("\n");
  drawComposer();
};
submitOnEnter(message).oninput = drawComposer;
$("#stop").onclick = () => current.stop();
$("#pick").onclick = () => pickTemplate(runTemplate);
$("#health").onclick = showServers;
$("#language").onclick = switchLanguage;
$("#theme").onclick = () => {
  const style = document.documentElement.style;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (style.colorScheme || system) === "dark" ? "light" : "dark";
  style.colorScheme = next === system ? "" : next;
  localStorage.setItem("tooldeck.theme", style.colorScheme);
};
$("#menu").onclick = () => document.body.classList.add("drawer");
$("#scrim").onclick = () => document.body.classList.remove("drawer");
$("#sidebar").onclick = (event) => event.target.closest("a") && document.body.classList.remove("drawer");

// Follow the answer as it grows, unless the reader has scrolled up or opened a card to read it.
let lastTop = 0;
scroller.onscroll = () => {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
  following = atEnd || (following && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
};
scroller.onclick = (event) => {
  if (event.target.closest("summary")) following = false;
  if (event.target.closest(".approval button, .actions button")) following = true;
};
const follower = new ResizeObserver(() => following && scroller.scrollTo(0, scroller.scrollHeight));
for (const element of [scroller, $("#stage")]) follower.observe(element);

addEventListener("hashchange", show);
addEventListener("focus", refresh);
addEventListener("beforeunload", (event) => [...kept.values()].some((it) => it.running) && event.preventDefault());
setInterval(() => document.hidden || refresh(), REFRESH_MILLISECONDS);

translatePage();
ignoreStraySecondClicks();
show();
refresh();
suggestTemplates(runTemplate);
