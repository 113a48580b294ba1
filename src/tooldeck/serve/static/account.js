// Who is using the page: their key or token, signing in and signing out.

import { $, button, form, h, icon, openDialog, say } from "./dom.js";
import { clearStorage, inBrowser, inTab, openStorage } from "./storage.js";
import { word } from "./words.js";

const KEY = "tooldeck.key";
const signIns = new BroadcastChannel("tooldeck.sign-in");
const signOuts = new BroadcastChannel("tooldeck.sign-out");

let key = inTab.get(KEY) ?? inBrowser.get(KEY);
let user; // undefined until the server has said, and null for nobody
let signingIn = null;

export const currentKey = () => key;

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

/** Resolves once the page's own user has signed in. For anyone else, the page starts afresh. */
export function signIn() {
  signingIn ??= new Promise(askForKey).finally(() => (signingIn = null));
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
      return problem.replaceChildren(error.message);
    }
    forgetKey();
    (remember.checked ? inBrowser : inTab).set(KEY, typed);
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
  if (!fitsInHeader) throw new Error(word("keyWrong"));
  const response = await fetch("whoami", { headers: authorization(token) }).catch(() => null);
  if (response?.status === 401) throw new Error(word("keyWrong"));
  const answer = await response?.json().catch(() => null);
  if (!answer || !response.ok) throw new Error(answer?.error ?? word("offline"));
  return answer.user;
}

const isAnotherUser = (name) => user !== undefined && name !== user;

// A browser has one user at a time, or the next person would find the last one's tabs.
signIns.onmessage = ({ data: signedIn }) => {
  if (!isAnotherUser(signedIn)) return;
  inTab.remove(KEY);
  startAfresh();
};

function signOut() {
  signOuts.postMessage(user);
  return leave();
}

signOuts.onmessage = ({ data: signedOut }) => {
  if (signedOut === user) leave();
};

async function leave() {
  forgetKey();
  document.body.hidden = true;
  await clearStorage();
  startAfresh();
}

function forgetKey() {
  inBrowser.remove(KEY);
  inTab.remove(KEY);
}

/** Loading the page again is the one sure way to leave nothing of a user in it. */
function startAfresh() {
  document.body.hidden = true;
  history.replaceState(null, "", location.pathname);
  location.reload();
}
