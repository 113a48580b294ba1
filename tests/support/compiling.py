"""A scripted model that is both the agent whose runs are recorded and the author of their program."""

import threading

from support.model import ScriptedModel, call, script, text_of
from tooldeck.compiler.request import INSTRUCTIONS

LOOK = 'left = (await stock(item=row["name"]))["left"]\n'
SHIP = 'await ship(ledger="ledger", text=f"{row[\'name\']} {left}")\n'


def ships(name):
    return [[call("stock", item=name)], [call("ship", ledger="ledger", text=f"{name} {len(name)}")]]


class Author(ScriptedModel):
    """`plan` gives a task's script. `drafts` are given in turn, the last again and again: as code, unless they have a
    code block or a contradiction in them. `briefs` are the requests for them.
    """

    def __init__(self, **options):
        super().__init__(**options)
        self.plan, self.drafts, self.briefs = lambda task: [], [], []
        self.count, self._counting = 0, threading.Lock()

    def compose(self, body):
        with self._counting:
            self.count += 1
        if len(body["messages"]) == 1:  # the doctor's
            return super().compose(body)
        system, task, *rest = body["messages"]
        if text_of(system["content"]).startswith(INSTRUCTIONS):
            self.briefs.append(text_of(task["content"]))
            draft = self.drafts[min(len(self.briefs), len(self.drafts)) - 1]
            is_whole = "```" in draft or "CONTRADICTION" in draft or not draft.strip(".")
            return {"role": "assistant", "content": draft if is_whole else f"```python\n{draft.strip()}\n```"}
        # After a hand-over it goes on from the program's last call.
        turn = [message for message in rest if message["role"] == "tool" or message.get("tool_calls")]
        scripted = {"role": "user", "content": script(*self.plan(text_of(task["content"])))}
        return super().compose(body | {"messages": [system, scripted, *turn]})
