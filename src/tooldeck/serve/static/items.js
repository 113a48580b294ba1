// The items of a turn besides its calls. Each has an `element`, and `show(item)` to bring that up to date.

import { h, icon, redraw, say } from "./dom.js";
import { renderMarkdown } from "./markdown.js";
import { questionCard } from "./question.js";
import { keepingSelection } from "./selection.js";

export class Reply {
  #prose = h("div.prose");
  #cutMark = say("p.note.cut", "cut");
  #text = "";
  element = h("article.reply", {}, this.#prose);

  show({ text, cut }) {
    if (text !== this.#text) keepingSelection(this.#prose, () => renderMarkdown(this.#prose, text));
    this.#text = text;
    if (cut) this.element.append(this.#cutMark);
    else this.#cutMark.remove();
  }
}

export class Reasoning {
  #title = h("span");
  #thoughts = h("p");
  #text = "";
  element = h("details.reasoning", {}, h("summary", {}, this.#title, icon("chevron")), this.#thoughts);

  show({ text }, { isGrowing }) {
    redraw(this.#title, isGrowing, () => [say("span", isGrowing ? "thinking" : "reasoning")]);
    if (text !== this.#text) keepingSelection(this.#thoughts, () => this.#thoughts.replaceChildren(text.trim()));
    this.#text = text;
  }
}

/** A structured answer. */
export class Output {
  element = h("div.output");

  show({ text }) {
    redraw(this.element, text, () => [codeBlock("json", text)]);
  }
}

export class Question {
  #card;
  #state = "open";

  constructor({ question }, { forms }) {
    this.#card = questionCard(question, forms);
    this.element = this.#card.element;
  }

  show({ state, reason }) {
    if (state !== this.#state) this.#card.close(state, reason);
    this.#state = state;
  }
}

/** Coloured, with a button that copies it. */
export function codeBlock(language, code) {
  const longestRun = Math.max(0, ...(code.match(/`+/g) ?? []).map((run) => run.length));
  const fence = "`".repeat(longestRun + 3);
  const element = h("div.prose");
  renderMarkdown(element, `${fence}${language}\n${code}\n${fence}`);
  return element;
}
