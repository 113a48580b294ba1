// Renaming a thread, and deleting one.

import { request, threadPath } from "./api.js";
import { button, form, h, openDialog, say } from "./dom.js";
import { refuseBlank } from "./fields.js";
import { explain } from "./problems.js";

const LONGEST_TITLE = 80;

export function askToRename({ id, title }, renamed) {
  const input = h("input", { value: title, maxLength: LONGEST_TITLE });
  refuseBlank(input);
  const content = [
    h("label", {}, say("span", "title"), input),
    h("p.note", {}, say("span", "threadId"), " ", h("code", {}, id)),
  ];
  const rename = () => request("PATCH", threadPath(id), { title: input.value });
  ask("rename", content, say("button.primary", "save"), rename, renamed);
  input.select();
}

export function askToDelete({ id, title }, deleted) {
  const remove = () =>
    request("DELETE", threadPath(id)).catch((error) => {
      if (error.status !== 404) throw error;
    });
  ask("deleteTitle", h("p", {}, title), say("button.danger", "delete"), remove, deleted);
}

/** The dialog stays open, with the reason, if `action` throws. */
function ask(heading, content, confirmButton, action, done) {
  const problem = h("p.problem", { role: "alert" });
  const submit = async () => {
    try {
      await action();
    } catch (error) {
      return problem.replaceChildren(explain(error));
    }
    dialog.close();
    done();
  };
  const cancel = button("", "cancel", () => dialog.close());
  const actions = h("div.actions", {}, cancel, confirmButton);
  const dialog = openDialog(say("h2", heading), form(submit, content, problem, actions));
}
