// Who is using the page: their key or token, signing in and signing out.

import { $, button, form, h, icon, openDialog, say } from "./dom.js";
import { explain } from "./problems.js";
import { clearStorage, closeStorage, inBrowser, inTab, openStorage } from "./storage.js";
import { wordError } from "./words.js";

const KEY = "tooldeck.key";
// The browser's present sign-in, as JSON with its `user`. A tab that is frozen, discarded or on another site hears no
// broadcast, so a tab's key counts only while the sign-in that it was given under is still the browser's.
const SIGN_IN = "tooldeck.sign-in";
const signIns = new BroadcastChannel("tooldeck.sign-in");
const signOuts = new BroadcastChannel("tooldeck.sign-out");

let ownSignIn = inBrowser.get(SIGN_IN);
let key = storedKey();
let user; // undefined until the server has said, and null for nobody
let signingIn = null;
let isReloading = false;

export function currentKey() {
  leaveIfSignedOut();
  return key;
}

export const isSigningIn = () => signingIn !== null;

export const authorization = (token) => (token ? { authorization: `Bearer ${token}` } : {});

/** Makes the page that user's, until it is loaded again. */
export function welcomeUser(name) {
  user = name;
  openStorage(user);
  const shownName = user === null ? say("span", "key") : h("span", { title: user }, user);
  $("#account").replaceChildren(icon("user"), shownName);
  if (key) $("#account").append(button(".quiet", "signOut", signOut));
  $("#account").hidden = user === null && !key;
}

/**
 * Resolves once the page's own user has signed in. For anyone else, the page starts afresh.
 * The window gets the event `sign-in` when the asking begins, and when it ends.
 */
export function signIn() {
  if (signingIn) return signingIn;
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.close();
    dialog.remove(); // at once, since it may quote a conversation
  }
  signingIn = new Promise(askForKey).finally(() => {
    signingIn = null;
    dispatchEvent(new Event("sign-in"));
  });
  dispatchEvent(new Event("sign-in"));
  return signingIn;
}

function askForKey(resolve) {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox", checked: key !== null && key === inBrowser.get(KEY) });
  const problem = h("p.problem", { role: "alert" });
  const submit = async () => {
    const typed = input.value.trim();
    let owner;
    try {
      owner = await ownerOf(typed);
    } catch (error) {
      return problem.replaceChildren(explain(error));
    }
    storeKey(typed, owner, remember.checked ? inBrowser : inTab);
    signIns.postMessage(owner);
    if (isAnotherUser(owner)) return startAfresh();
    key = typed;
    dialog.close("accepted");
    resolve();
  };
  const fields = form(
    submit,
    key && say("p.note", "keyExpired"),
    h("label", {}, say("span", "keyHint"), input),
    h("label.choice", {}, remember, say("span", "keyRemember")),
    problem,
    h("div.actions", {}, user !== undefined && button("", "signOut", signOut), say("button.primary", "signIn")),
  );
  const dialog = openDialog(say("h2", "signIn"), fields, { closable: false });
}

async function ownerOf(token) {
  const fitsInHeader = /^[ -~]+$/.test(token);
  if (!fitsInHeader) throw wordError("keyWrong");
  const response = await fetch("whoami", { headers: authorization(token) }).catch(() => null);
  if (response?.status === 401) throw wordError("keyWrong");
  const answer = await response?.json().catch(() => null);
  if (!answer) throw wordError("offline");
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer.user;
}

const isAnotherUser = (name) => user !== undefined && name !== user;

// A browser has one user at a time, or the next person would find the last one's tabs.
signIns.onmessage = ({ data: signedIn }) => {
  if (isAnotherUser(signedIn)) leaveTab();
};

function leaveIfSignedOut() {
  if (key !== null && inBrowser.get(SIGN_IN) !== ownSignIn) leaveTab();
}

// Back may bring the page back just as it was left, so it is left hidden.
addEventListener("pagehide", () => (document.body.hidden = true));
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  document.body.hidden = false;
  // Without storage, the page cannot know what happened while it was away.
  if (key !== null && !inBrowser.isStored(SIGN_IN)) leaveTab();
  else leaveIfSignedOut();
});
for (const moment of ["visibilitychange", "storage"]) addEventListener(moment, leaveIfSignedOut);

function signOut() {
  signOuts.postMessage(user);
  return leave();
}

signOuts.onmessage = ({ data: signedOut }) => {
  if (signedOut === user) leave();
};

async function leave() {
  key = null;
  forgetKey(inTab);
  if (inBrowser.get(SIGN_IN) === ownSignIn) forgetKey(inBrowser); // otherwise it is the next person's by now
  document.body.hidden = true;
  await clearStorage();
  startAfresh();
}

function leaveTab() {
  key = null;
  closeStorage();
  forgetKey(inTab);
  startAfresh();
}

function storedKey() {
  for (const place of [inTab, inBrowser]) {
    if (ownSignIn === null || place.get(SIGN_IN) !== ownSignIn) forgetKey(place);
  }
  return inTab.get(KEY) ?? inBrowser.get(KEY);
}

/** The same user's new key goes on with their sign-in, so their other tabs stay as they are. */
function storeKey(token, owner, place) {
  const present = inBrowser.get(SIGN_IN);
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  ownSignIn = JSON.parse(present)?.user === owner ? present : JSON.stringify({ user: owner, id });
  forgetKey(inTab);
  inBrowser.remove(KEY);
  if (ownSignIn !== present) {
    inBrowser.remove(SIGN_IN); // the last user's must end, even if a full store refuses the new one
    inBrowser.set(SIGN_IN, ownSignIn);
  }
  if (place === inTab) inTab.set(SIGN_IN, ownSignIn);
  place.set(KEY, token);
}

function forgetKey(place) {
  place.remove(KEY);
  place.remove(SIGN_IN);
}

/** Loading the page again is the one sure way to leave nothing of a user in it. */
function startAfresh() {
  // A tab hears of a sign-in both from the storage and by a broadcast, and a second reload can crash Chromium's tab.
  if (isReloading) return;
  isReloading = true;
  document.body.hidden = true;
  document.title = "tooldeck";
  history.replaceState(null, "", location.pathname);
  location.reload();
}
