// The servers' health: a count in the sidebar, and a dialog with each one's tools and problem.

import { get, request } from "./api.js";
import { $, arrange, button, h, icon, openDialog, redraw, say } from "./dom.js";
import { explain } from "./problems.js";

const WATCH_MILLISECONDS = 2000;

/** Fires `change` when a server's state, problem or tools have changed, or the config was reloaded. */
export const serverNews = new EventTarget();

let servers; // undefined until they are known, and null while the server cannot be reached
let newestRequest;
let nextLook;
let dialogsOpen = 0;

export async function refreshHealth() {
  clearTimeout(nextLook);
  const asked = get("servers").catch(() => null);
  newestRequest = asked;
  const found = await asked;
  if (asked !== newestRequest) return;
  const hasChanged = JSON.stringify(found) !== JSON.stringify(servers);
  servers = found;
  if (hasChanged) {
    drawCount();
    serverNews.dispatchEvent(new Event("change"));
  }
  const isWorthWatching = dialogsOpen > 0 || count("starting") > 0;
  if (isWorthWatching && !document.hidden) nextLook = setTimeout(refreshHealth, WATCH_MILLISECONDS);
}

const count = (...states) => servers?.filter(({ state }) => states.includes(state)).length ?? 0;

function drawCount() {
  if (!servers) return $("#health").replaceChildren(h("i.dot.failed"), say("span", "unreachable"));
  const worst = ["failed", "starting", "skipped"].find((state) => count(state)) ?? "ready";
  const share = `${count("ready", "idle")}/${servers.length - count("disabled")}`;
  $("#health").replaceChildren(h(`i.dot.${worst}`), say("span", "serversUp", share));
}

export function showServers() {
  const { element, restart } = controls();
  const list = new ServerList(restart);
  const dialog = openDialog(say("h2", "servers"), [element, list.element]);
  const update = () => list.update();
  dialogsOpen += 1;
  serverNews.addEventListener("change", update);
  dialog.addEventListener("close", () => {
    dialogsOpen -= 1;
    serverNews.removeEventListener("change", update);
  });
  update();
  refreshHealth();
}

/**
 * Gives Check and Reload with how the last step went, and `restart(control, name)` for a server's own button.
 * Reload stays at hand while a check waits for a server.
 */
function controls() {
  const outcome = h("div.outcome", { role: "status" }, say("p.note", "checkHint"));
  let newestStep;
  const attempt = async (control, action, success) => {
    const step = {};
    newestStep = step;
    control.disabled = true;
    outcome.replaceChildren(say("p.note", "checking"));
    let report = say("p.note", success);
    try {
      await action();
    } catch (error) {
      report = failureOf(error);
    }
    await refreshHealth();
    control.disabled = false;
    if (step === newestStep) outcome.replaceChildren(report);
  };
  const check = button("", "check", () => attempt(check, checkServers, "checked"));
  const reload = button("", "reload", () => attempt(reload, reloadConfig, "reloaded"));
  return {
    element: h("div.server-controls", {}, outcome, h("div.actions", {}, check, reload)),
    restart: (control, name) => attempt(control, () => reloadConfig({ restart: name }), "restarted"),
  };
}

const checkServers = () => request("POST", "servers/check");

async function reloadConfig(query = {}) {
  await request("POST", `servers/reload?${new URLSearchParams(query)}`);
  serverNews.dispatchEvent(new Event("change"));
  checkServers().then(refreshHealth, () => {}); // the list shows how each fares
}

function failureOf(error) {
  const { status, message } = error;
  if (status === 403) return say("p.problem", "mayNotReload");
  if (status === 400) return h("div", {}, say("p.problem", "notReloaded"), h("pre", {}, message));
  return h("p.problem", {}, explain(error));
}

class ServerList {
  element = h("div.servers");
  #rows = new Map(); // kept, so that each stays as open as it was
  #tools = [];
  #restart;

  constructor(restart) {
    this.#restart = restart;
  }

  async update() {
    this.#draw();
    this.#tools = await get("tools?wait=false").catch(() => this.#tools);
    this.#draw();
  }

  #draw() {
    if (servers === undefined) return;
    if (servers === null) return arrange(this.element, [say("p.problem", "offline")]);
    const rows = servers.map((server) => this.#rowFor(server));
    arrange(this.element, rows.length ? rows : [say("p.note", "noServers")]);
  }

  #rowFor(server) {
    if (!this.#rows.has(server.name)) this.#rows.set(server.name, new ServerRow(server.name, this.#restart));
    const row = this.#rows.get(server.name);
    const tools = this.#tools.filter((tool) => tool.server === server.name);
    row.show(server, tools);
    return row.element;
  }
}

class ServerRow {
  #summary = h("summary");
  #problem = h("pre");
  #tools = h("dl");
  #lead = say("p.note.translation", "code.server");
  #restartButton;
  element = h("details");

  constructor(name, restart) {
    this.#restartButton = button(".restart", "restart", () => restart(this.#restartButton, name));
  }

  show({ name, transport, state, tools: toolCount, problem }, tools) {
    redraw(this.#summary, [transport, state, toolCount], () => [
      h(`i.dot.${state}`),
      h("b", {}, name),
      h("small", {}, transport),
      h("span.status", {}, toolCount > 0 && say("span", "tools", toolCount), say("span", `server.${state}`)),
      icon("chevron"),
    ]);
    if ((problem ?? "") !== this.#problem.textContent) {
      this.#problem.textContent = problem;
      this.element.open = Boolean(problem);
    }
    redraw(this.#tools, tools, () =>
      tools.flatMap(({ tool, description }) => [h("dt", {}, tool), h("dd", {}, description.trim().split("\n")[0])]),
    );
    const restart = state !== "disabled" && state !== "skipped" && this.#restartButton;
    arrange(this.element, [this.#summary, problem && this.#lead, problem && this.#problem, restart, this.#tools]);
  }
}
