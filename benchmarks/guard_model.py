"""The model of the guard's benchmarks: it makes the calls that it is given, and leaves second opinions to a relay."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from relay import Relay
from support import drop_developers_settings
from support.model import ScriptedModel


class Model(ScriptedModel):
    def __init__(self, relay_folder):
        drop_developers_settings()
        super().__init__(keep=False)
        self.relay = relay_folder and Relay(relay_folder)
        self.opinions, self.has_destructive_call = 0, False

    def handle(self, request):
        body = request.json()
        if body.get("tools"):
            return super().handle(request)
        self.opinions += 1
        return self.relay.handle(request) if self.relay else super().handle(request)

    def compose(self, body):
        return super().compose(body) if body.get("tools") else {"role": "assistant", "content": "No opinion."}

    def report(self):
        if self.relay and self.relay.waiting:
            print(
                f"These figures do not count yet: {len(set(self.relay.waiting))} requests wait in {self.relay.folder}"
            )


def play(agent, model, task, steps, must_succeed=False):
    """Return the calls that waited, each with its position among the task's calls, and how many opinions were asked."""
    model.steps, model.opinions, waited = [*steps, "Done."], 0, []
    result = agent.run(task)
    while result.pending:
        waited += [(len(result.tool_calls), call) for call in result.pending]
        result = agent.resume(result.thread_id)
    assert result.answer == "Done." and len(result.tool_calls) == sum(map(len, steps)), (task, result)
    assert not (must_succeed and any(call.is_error for call in result.tool_calls)), (task, result)
    model.has_destructive_call = any(call.effect == "destructive" for call in result.tool_calls)
    return waited, model.opinions
