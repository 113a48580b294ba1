// Puts the page together. The address's fragment names the thread on show.

import { currentKey, isSigningIn, welcomeUser } from "./account.js";
import { get } from "./api.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { $, ignoreStraySecondClicks } from "./dom.js";
import { draftOf, forgetDrafts } from "./drafts.js";
import { asUploads } from "./files.js";
import { offlineMessages } from "./problems.js";
import { sendOwedStops } from "./runs.js";
import { followTheEnd } from "./scrolling.js";
import { refreshHealth, showServers } from "./servers.js";
import { inBrowser, lookAtTabs } from "./storage.js";
import { editTemplate, pickTemplate, suggestTemplates } from "./templates.js";
import { ThreadList } from "./threads.js";
import { switchLanguage, translatePage, wordError } from "./words.js";

const CATCH_UP_MILLISECONDS = 10_000;
const RETRY_MILLISECONDS = 2000;

const otherTabs = new BroadcastChannel("tooldeck.changes");
const composer = new Composer({ send: sendMessage, stop: () => current.stop() });
const threads = new ThreadList({ currentId: () => current.id, renamed: announceChange, deleted: forgetThread });
let current = null;
let wasRunning = false;

function showThread() {
  const id = new URLSearchParams(`id=${location.hash.slice(1)}`).get("id"); // unlike decodeURIComponent, never throws
  const conversation = new Conversation(id || null, {
    changed: drawFrame,
    started: () => noteStart(conversation),
    arrived: (message) => noteArrival(conversation.id, message),
    asked: () => threads.refresh(),
    report: (...errors) => composer.report(...errors),
    reconnect: catchUp,
    retry: retryTask,
    edit: editTask,
  });
  current?.close();
  current = conversation;
  composer.show(current.id);
  drawPage();
  current.catchUp();
}

/** While the page asks for a key, nobody is known to be there, so it holds no conversation. */
function drawPage() {
  $("main").hidden = isSigningIn();
  $("#stage").replaceChildren(...(isSigningIn() ? [] : [current.element]));
  followTheEnd(current.id !== null);
  drawFrame();
  threads.draw();
}

/** All that surrounds the conversation and depends on it. */
function drawFrame() {
  $("#welcome").hidden = !current.isBlank;
  const title = isSigningIn() ? "" : current.title;
  $("#title").textContent = title;
  document.title = title ? `${title} · tooldeck` : "tooldeck";
  composer.showRun(current);
  if (wasRunning && !current.isRunning) refreshSidebar();
  wasRunning = current.isRunning;
}

function noteStart(conversation) {
  if (conversation === current) {
    followTheEnd();
    if (!location.hash) {
      history.pushState(null, "", `#${encodeURIComponent(current.id)}`);
      composer.moveTo(current.id);
    }
  } else if (conversation.id === current.id) {
    current.catchUp();
  }
  otherTabs.postMessage(null);
  threads.refresh();
}

/** A message whose reply was lost has run after all, so it leaves the box. */
async function noteArrival(threadId, message) {
  const draft = draftOf(threadId);
  const discarding = draft.discard(message);
  const isChanged = message.isChanged || (message.text && draft.text);
  if (threadId === current.id) composer.report(...(isChanged ? [wordError("arrivedAfterAll")] : []));
  await discarding;
}

function sendMessage(text, files) {
  followTheEnd();
  return current.start("chat", { message: text, files: asUploads(files) }, { text, files });
}

/** `needsModel` keeps the template's program out of it, since only the model sees the earlier tries. */
function sendTemplate({ template, variables, added, needsModel, text = template }, files) {
  followTheEnd();
  const body = { template, variables, task: added, files: asUploads(files) };
  return current.start("run", needsModel ? { ...body, program: false } : body, { text, files });
}

/** The draft's files go with it. `taken` is called once the server has it. */
function runTemplate(task, taken) {
  composer.submit("", (files) => sendTemplate(task, files).then(taken));
}

/** Its files are in the thread already, where the model sees them. */
function retryTask(task) {
  const send = () => (task.template ? sendTemplate(task, []) : sendMessage(task.text, []));
  composer.attempt(send, { waitsForServer: true });
  composer.takeFocus();
}

function editTask(task) {
  if (!task.template) return composer.edit(task.text);
  const { added, needsModel } = task;
  const run = (edited, taken) => runTemplate({ ...edited, added, needsModel }, taken);
  composer.attempt(() => editTemplate(task, run));
}

function forgetThread(id) {
  forgetDrafts(id);
  if (id === current.id) location.hash = "";
  announceChange();
}

function announceChange() {
  otherTabs.postMessage(null);
  catchUp();
}

function catchUp() {
  if (document.hidden) current.pause();
  if (isSigningIn()) return; // each request would wait for that, and then all would be sent at once
  sendOwedStops();
  if (document.hidden) return;
  current.catchUp().then(recoverFromOutage);
  refreshSidebar();
  adoptDraft();
}

/** Once the server answers again, nothing says that it does not, and what could not be sent is. */
async function recoverFromOutage() {
  const messages = offlineMessages();
  if (!messages.length || !(await get("whoami").catch(() => null))) return;
  for (const message of messages) message.remove();
  composer.sendUnsent();
}

/** Takes over what a tab that has closed left for the thread on show. */
async function adoptDraft() {
  currentKey(); // which closes the storage if the user has signed out elsewhere
  await lookAtTabs();
  if (draftOf(current.id).adopt()) current.showAdopted();
}

function refreshSidebar() {
  threads.refresh();
  refreshHealth();
}

function switchTheme() {
  const style = document.documentElement.style;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (style.colorScheme || system) === "dark" ? "light" : "dark";
  style.colorScheme = next === system ? "" : next;
  inBrowser.set("tooldeck.theme", style.colorScheme);
}

/** Nothing can be shown before it is known whose threads and drafts these are. */
async function findUser() {
  for (;;) {
    try {
      return (await get("whoami")).user;
    } catch (error) {
      composer.report(error);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }
}

translatePage();
ignoreStraySecondClicks();
$("#theme").onclick = switchTheme;
$("#language").onclick = switchLanguage;
$("#menu").onclick = () => document.body.classList.add("drawer");
$("#scrim").onclick = () => document.body.classList.remove("drawer");
$("#sidebar").onclick = (event) => {
  if (event.target.closest("a")) document.body.classList.remove("drawer");
};
$("#pick").onclick = () => pickTemplate(runTemplate);
$("#health").onclick = showServers;

welcomeUser(await findUser());
await lookAtTabs();
showThread();
sendOwedStops();
refreshSidebar();
suggestTemplates(runTemplate);

addEventListener("hashchange", showThread);
for (const moment of ["focus", "online", "visibilitychange"]) addEventListener(moment, catchUp);
addEventListener("sign-in", drawPage);
addEventListener("translated", () => threads.draw());
otherTabs.onmessage = catchUp;
setInterval(catchUp, CATCH_UP_MILLISECONDS);
