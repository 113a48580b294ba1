// The list of threads in the sidebar: by date, with a search.

import { isSigningIn } from "./account.js";
import { get } from "./api.js";
import { $, arrange, button, h, iconButton, redraw, say } from "./dom.js";
import { dateText } from "./formats.js";
import { askToDelete, askToRename } from "./thread-dialogs.js";
import { word } from "./words.js";

const PAGE = 100;
const TYPING_PAUSE = 200;
const DAY = 86_400_000;
const GENERATED_ID = /^[0-9a-f]{16}$/;

export class ThreadList {
  #search = $("#find");
  #more = button(".quiet", "more", () => this.#showMore());
  #page;
  #threads = null;
  #limit = PAGE;
  #latestRequest = 0;
  #rows = new Map();

  /** `page` has `currentId()`, `renamed()` and `deleted(id)`. */
  constructor(page) {
    this.#page = page;
    let timer = 0;
    this.#search.oninput = () => {
      clearTimeout(timer);
      this.#limit = PAGE;
      timer = setTimeout(() => this.refresh(), TYPING_PAUSE);
    };
    $("#threads").onkeydown = (event) => this.#moveByKey(event);
  }

  async refresh() {
    const thisRequest = ++this.#latestRequest;
    const query = new URLSearchParams({ q: this.#search.value.trim(), limit: this.#limit });
    const threads = await get(`threads?${query}`).catch(() => this.#threads);
    if (thisRequest !== this.#latestRequest) return;
    this.#threads = threads;
    this.draw();
  }

  draw() {
    if (isSigningIn() || !this.#threads) return $("#threads").replaceChildren();
    const rows = new Map();
    const parts = [];
    let lastPeriod = null;
    for (const thread of this.#threads) {
      const period = periodOf(new Date(thread.updated * 1000));
      if (period !== lastPeriod) parts.push(h("h2", {}, period));
      lastPeriod = period;
      const row = this.#rows.get(thread.id) ?? h("div.thread");
      const isCurrent = thread.id === this.#page.currentId();
      redraw(row, [thread, period, isCurrent], () => this.#rowParts(thread, isCurrent));
      rows.set(thread.id, row);
      parts.push(row);
    }
    this.#rows = rows;
    if (!parts.length) parts.push(say("p.note", this.#search.value ? "noMatches" : "noThreads"));
    arrange($("#threads"), [...parts, this.#threads.length === this.#limit && this.#more]);
    const links = this.#links();
    const focused = links.find((link) => link.parentNode.contains(document.activeElement));
    this.#makeTabStop(focused ?? links.find((link) => link.ariaCurrent) ?? links[0]);
  }

  #links() {
    return [...this.#rows.values()].map((row) => row.firstElementChild);
  }

  /** Tab stops at one row only, however long the list is. The arrow keys reach the others. */
  #makeTabStop(link) {
    for (const row of this.#rows.values()) {
      for (const control of row.querySelectorAll("a, button")) control.tabIndex = row.contains(link) ? 0 : -1;
    }
  }

  #moveByKey(event) {
    const links = this.#links();
    const position = links.findIndex((link) => link.parentNode.contains(event.target));
    const targets = { ArrowDown: position + 1, ArrowUp: position - 1, Home: 0, End: links.length - 1 };
    const link = position >= 0 && links[targets[event.key]];
    if (!link) return;
    event.preventDefault();
    this.#makeTabStop(link);
    link.focus();
  }

  #showMore() {
    this.#limit += PAGE;
    this.refresh();
  }

  #rowParts(thread, isCurrent) {
    const { id, title, status, running, asking, updated } = thread;
    const state = running && !asking ? "running" : (asking || status === "paused") && "waiting";
    const label = asking ? "waitsForAnswer" : `call.${state}`;
    const link = h(
      "a",
      { href: `#${encodeURIComponent(id)}`, title, ariaCurrent: isCurrent ? "page" : null },
      state && h(`i.dot.${state}`, { role: "img", data: { label } }),
      h("span.about", {}, h("span", {}, title || id), title && !GENERATED_ID.test(id) && h("code", {}, id)),
    );
    const rename = iconButton("pencil", "rename", () => askToRename(thread, this.#page.renamed));
    const remove = iconButton("trash", "delete", () => askToDelete(thread, () => this.#page.deleted(id)));
    return [link, timeOf(new Date(updated * 1000)), rename, remove];
  }
}

/** 0 for today. Rounded, since a day is an hour longer or shorter when the clocks change. */
function daysSince(date) {
  const midnightOf = (moment) => new Date(moment).setHours(0, 0, 0, 0);
  return Math.round((midnightOf(Date.now()) - midnightOf(date)) / DAY);
}

function periodOf(date) {
  const days = daysSince(date);
  if (days <= 0) return word("today");
  if (days === 1) return word("yesterday");
  return days <= 7 ? word("week") : dateText(date, { year: "numeric", month: "long" });
}

function timeOf(date) {
  const parts = daysSince(date) <= 1 ? { timeStyle: "short" } : { month: "short", day: "numeric" };
  return h("time", { dateTime: date.toISOString() }, dateText(date, parts));
}
