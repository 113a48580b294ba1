"""An audit: the agent does a program's run again, and that run's results stand in for every tool."""

import contextlib
import functools
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import BaseTool

from tooldeck import loop
from tooldeck.agent import builtins
from tooldeck.agent.programs import run_code
from tooldeck.agent.programs.agreement import Comparison
from tooldeck.agent.programs.execution import reply_from
from tooldeck.agent.result import RunError
from tooldeck.agent.run import Run
from tooldeck.agent.run_secrets import secrets_of
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse, ToolResponse
from tooldeck.errors import describe, printable
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs.functions import Functions
from tooldeck.programs.program import Program
from tooldeck.programs.replay import Made, Replay, as_sent
from tooldeck.programs.sandbox import Reply, Request
from tooldeck.secrets import HIDDEN, Secrets, is_secret_name
from tooldeck.text import shortened
from tooldeck.threads.messages import calls_with_results, note, start_of_turn, with_note
from tooldeck.threads.notes import Note
from tooldeck.toolbox.inventory import Inventory
from tooldeck.toolbox.tool import McpTool
from tooldeck.toolbox.view import View

_SECONDS = 600  # for a run that had no time limit
_LONGEST_QUOTE = 300


@dataclass(frozen=True)
class Finding:
    """What an audit found. Only `given` has the run's data."""

    verdict: Literal["agreed", "disagreed", "inconclusive"]
    why: str = ""
    given: Mapping[str, JsonObject] = field(default_factory=dict)  # the values that differ, by who gave them


class Audit:
    """One audit of a run that a program has just finished with `answer`."""

    def __init__(
        self, run: Run, request: ModelRequest, program: Program, functions: Functions, inventory: Inventory, answer: str
    ) -> None:
        self._program, self._functions, self._answer = program, functions, answer
        self._task = HumanMessage(run.transcript.messages[start_of_turn(run.transcript.messages)].content)
        self._calls = [(call, result) for call, result in calls_with_results(run.work) if result]
        settings = replace(
            run.settings,
            program=None,
            filled=None,
            record=False,
            approve=True,  # with no guard, that leaves nothing to ask about
            is_guarded=False,
            elicit=None,
            checks=(),
            credentials={},
            timeout=run.settings.timeout or _SECONDS,
            can_keep_summary=False,
            context=request.runtime.context,
        )
        state = {key: value for key, value in request.state.items() if key != "messages"}
        self._make_run = functools.partial(Run, run.resources, settings, parent_state=state)
        self._view = _FrozenView(run.view, inventory)
        self._secrets = secrets_of(run, program.row or {})
        self.tokens = 0

    async def carry_out(self) -> Finding:
        """Run the agent, and compare its writes and its structured output with the program's."""
        run = self._make_run()
        run.view, run.today = self._view, self._program.today
        calls = [Made(Request(call["name"], call["args"]), await reply_from(result)) for call, result in self._calls]
        results = [result for _, result in self._calls]
        schemas = [json.dumps(function.parameters, ensure_ascii=False) for function in self._functions.by_tool.values()]
        spec = run.settings.output
        schemas.append(json.dumps(spec.schema if spec else None, ensure_ascii=False))
        comparison = Comparison([self._task.text, *(result.text for result in results), *schemas])
        tools = _RecordedTools(run, self._program, self._functions, comparison, calls, results)
        try:
            answer = await self._ask_agent(run, tools)
        except RunError as error:
            return Finding("inconclusive", f"the agent's run failed: {describe(error)}")
        finally:
            self.tokens = run.budget.usage.total_tokens
        if tools.finding or answer is None:
            return tools.finding or Finding("inconclusive", "the agent's run did not end well")
        return await loop.in_thread(self._judge, tools.replay, comparison, answer if spec else None)

    def quote(self, finding: Finding) -> str:
        """Return the values that differ as a sentence for the log, with no secret in it."""
        said = []
        for who, fields in finding.given.items():
            text = json.dumps(_without_secrets(fields), ensure_ascii=False)
            hidden = Secrets([text], self._secrets).hide(text)  # first, since half of a secret cannot be found
            said.append(f"{who} gave {shortened(printable(hidden), _LONGEST_QUOTE)}")
        return f"The {', and the '.join(said)}."

    async def _ask_agent(self, run: Run, tools: "_RecordedTools") -> str | None:
        """Return the agent's answer, or None if it was stopped or a middleware interrupted it."""
        graph: Any = await loop.in_thread(run.resources.make_audit_graph, run.resources, tools)
        declared = graph.builder.schemas[graph.builder.input_schema]  # by the user's middleware
        start = {key: value for key, value in run.parent_state.items() if key in declared} | {"messages": [self._task]}
        states = graph.astream(start, {"run_name": "tooldeck audit"}, run=run, stream_mode="values")
        async with contextlib.aclosing(states):
            async for state in states:
                if tools.finding or state.get("__interrupt__"):
                    return None
        result = await run.result(state)
        return result.answer if result.ok else None

    def _judge(self, replay: Replay, comparison: Comparison, output: str | None) -> Finding:
        if missing := replay.missing_writes():
            why = f"the program called {missing[0].tool}, and the agent did not"
            return Finding("disagreed", why, {"program": missing[0].arguments})
        if output is None:
            return Finding("agreed") if replay.writes else Finding("inconclusive", "it has no write and no output")
        agents, programs = _fields_of(output), _fields_of(self._answer)
        if keys := comparison.differing_keys(agents, programs):
            return Finding("disagreed", "the agent gave another output", _both(agents, programs, keys))
        return Finding("agreed")


class _RecordedTools(AgentMiddleware[Any, Any]):
    """Answers every call from the recording. The first call that it cannot answer sets `finding`."""

    def __init__(
        self,
        run: Run,
        program: Program,
        functions: Functions,
        comparison: Comparison,
        calls: Sequence[Made],
        results: Sequence[ToolMessage],
    ) -> None:
        self.finding: Finding | None = None
        self.replay = Replay(functions, calls, same_text=comparison.is_reworded)
        self._functions, self._comparison = functions, comparison
        self._results = {id(call.reply): result for call, result in zip(calls, results, strict=True)}
        self._known_to_program = {*(program.header.writes or ()), *(call.request.tool for call in calls)}
        own = [tool for name, tool in run.builtins.by_name.items() if name not in builtins.RESOURCE_TOOLS]
        self._harmless = [*own, builtins.CALL_TOOL, run_code.RUN_CODE]  # they reach nothing outside the run

    async def awrap_model_call(self, request: ModelRequest, handler: AskModel) -> ModelResponse:
        """Leave out the tools that a provider would run by itself, such as a web search."""
        tools = [tool for tool in request.tools if isinstance(tool, BaseTool) or tool.get("type") == "function"]
        return await handler(request.override(tools=tools))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResponse]]
    ) -> ToolResponse:
        """Return the result that the program got for this call."""
        call = request.tool_call
        if any(request.tool is tool for tool in self._harmless):
            return await handler(request)
        name = request.tool.name if request.tool else call["name"]
        reply = None if self.finding else self._reply_to(Request(name, call["args"]))
        if reply is None:
            return ToolMessage("Not run.", tool_call_id=call["id"], name=call["name"], status="error")
        got = self._results[id(reply)]
        result = ToolMessage(got.content, tool_call_id=call["id"], name=call["name"], status=got.status)
        for_code = Note(value=note(got).value, texts=note(got).texts)
        return with_note(result.model_copy(update={"artifact": got.artifact}), for_code)

    def _reply_to(self, request: Request) -> Reply | None:
        if reply := self.replay.answer(request):
            return reply
        if not self._is_sure_write(request):
            self.finding = Finding("inconclusive", f"the run has no result for the agent's call of {request.tool}")
            return None
        function = self._functions.by_tool[str(request.tool)]
        agents = as_sent(function, request.arguments)
        alike = [write for write in self.replay.missing_writes() if write.tool == request.tool]
        if not alike:
            why = f"the agent made a call of {request.tool} that the program did not"
            self.finding = Finding("disagreed", why, {"agent": agents})
            return None
        differences = [
            (self._comparison.differing_keys(agents, as_sent(function, write.arguments)), write) for write in alike
        ]
        keys, nearest = min(differences, key=lambda pair: len(pair[0]))
        if not keys:
            return self.replay.answer(nearest)
        named = ", ".join(key for key in keys if key in function.parameters.get("properties", ())) or "arguments"
        why = f"the agent called {request.tool} with other values for {named}"
        self.finding = Finding("disagreed", why, _both(agents, as_sent(function, nearest.arguments), keys))
        return None

    def _is_sure_write(self, request: Request) -> bool:
        """Return whether it writes. A tool of unknown effect may be a mere look-up, unless the program uses it too."""
        function = self._functions.by_tool.get(str(request.tool))
        if function is None or not self.replay.is_write(request):
            return False
        return function.assessment.effect_of(request.arguments) != "unknown" or request.tool in self._known_to_program


class _FrozenView(View):
    """Offers the tools that a run had, and has no server behind them."""

    def __init__(self, view: View, inventory: Inventory) -> None:
        vars(self).update(vars(view), entries={})
        self._frozen = inventory

    async def inventory(self, *, insist: bool = True) -> Inventory:
        return self._frozen

    async def wait_for(self, names: Iterable[str]) -> None:
        return

    async def find(self, name: str) -> McpTool:
        return self._frozen.find(name)

    async def current(self, tool: McpTool) -> McpTool:
        return tool


def _fields_of(output: str) -> JsonObject:
    value = json.loads(output)
    return value if isinstance(value, dict) else {"value": value}


def _both(agents: JsonObject, programs: JsonObject, keys: Sequence[str]) -> dict[str, JsonObject]:
    return {"program": {key: programs.get(key) for key in keys}, "agent": {key: agents.get(key) for key in keys}}


def _without_secrets(data: Json) -> Json:
    if isinstance(data, dict):
        return {name: HIDDEN if is_secret_name(name) else _without_secrets(value) for name, value in data.items()}
    return list(map(_without_secrets, data)) if isinstance(data, list) else data
