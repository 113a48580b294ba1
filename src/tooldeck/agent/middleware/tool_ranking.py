"""Which of too many tools a request shows, and how much of each. docs/tool-search.md gives the costs.

LangChain's ToolSearchMiddleware offers nothing before the first search and needs graph state. Here the choice is a
function of the messages, and changes within a turn only when the model needs more, so that providers' caches work.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from langchain_core.messages import BaseMessage, ToolMessage

from tooldeck.text import count_tokens
from tooldeck.threads.messages import is_task, words_of
from tooldeck.toolbox.inventory import Inventory
from tooldeck.toolbox.tool import McpTool

_BEST_MATCHES = 5
_TOKENS_OF_BEST = 900
_LONGEST_BRIEF = 200  # tokens; a longer one would crowd out several
_MOST_KEPT_IN_FULL = 60
_TASKS_REMEMBERED = 8
# Of the budget: for declarations, and for those and names together. The rest is for what the model finds.
_DECLARED_SHARE = 0.36
FIRST_SHARE = 0.44


@dataclass(frozen=True)
class Shortlist:
    """A provider lets a model call only what is declared. A name alone costs far less, and takes one search."""

    declared: list[McpTool]  # in full or in brief
    named: list[McpTool]
    chief_servers: set[str]  # those of the best matches, and of the tools found or used since


@dataclass(frozen=True)
class Chooser:
    """For one request."""

    inventory: Inventory
    servers: Sequence[str]  # a template's, whose tools come first
    budget: int  # in tokens
    places: int  # how many tools may be declared

    def shortlist(self, messages: Sequence[BaseMessage], subject: str) -> Shortlist:
        """`subject` stands for the latest task. Blocks, and may load an embedding model."""
        starts = [position for position, message in enumerate(messages) if is_task(message)][-_TASKS_REMEMBERED:]
        turns = [messages[start:end] for start, end in itertools.pairwise([*(starts or [0]), len(messages)])]
        rankings = [self._ranking(text) for text in [*(words_of(turn[0]) for turn in turns[:-1]), subject]]
        earlier: list[list[McpTool]] = []
        for turn, ranking in zip(turns[:-1], rankings, strict=False):
            earlier += [self._best(ranking), *self._needed_in(turn, ())]
        best = self._best(rankings[-1])

        # A task such as "now do the same for May" says little, so the one before it counts as much.
        matches = _distinct(filter(None, itertools.chain(*itertools.zip_longest(*reversed(rankings[-2:])))))
        next_best = self._next_best(_without(matches, best), self.budget * _DECLARED_SHARE - _tokens(best))
        opening = [*best, *next_best]
        others = _without(self._with_the_rest(matches), opening)
        named = _names_within(others, self.budget * FIRST_SHARE - _tokens(opening))

        later = self._needed_in(turns[-1], next_best)
        newest_first = itertools.chain(*reversed([*earlier, best, *later]))
        room = self.budget - _tokens(next_best) - sum(map(_name_tokens, named))
        kept = {tool.name: tool for tool in _within(newest_first, room)[: max(1, self.places - len(next_best))]}
        shown = {tool.name: tool for tool in next_best} | kept
        in_order = _distinct(itertools.chain(*earlier, opening, *later))
        declared = [shown[tool.name] for tool in in_order if tool.name in shown]
        called = {result.name for result in turns[-1] if isinstance(result, ToolMessage)}
        chief = [tool for tool in declared if tool.name in kept or tool.name in called]
        return Shortlist(declared, named, {tool.server for tool in chief})

    def _ranking(self, text: str) -> list[McpTool]:
        tools = self.inventory.tools.values()
        matches = self.inventory.search(text, len(tools))
        needed = [tool for tool in [*matches, *tools] if tool.server in self.servers]
        return _distinct([*needed, *matches])

    def _best(self, ranking: Sequence[McpTool]) -> list[McpTool]:
        needed = [tool for tool in ranking if tool.server in self.servers]
        others = ranking[len(needed) :][:_BEST_MATCHES]
        room = self.budget / 3
        return _within([*needed, *others], room if needed else min(room, _TOKENS_OF_BEST))

    def _next_best(self, matches: Iterable[McpTool], room: float) -> list[McpTool]:
        """In brief. A write is in full, since an argument's name does not say what it will do."""
        chosen: list[McpTool] = []
        for match in matches:
            tool = (
                match if match.assessment.is_certain_write or match.tokens <= match.in_brief.tokens else match.in_brief
            )
            if tool.is_brief and tool.tokens > _LONGEST_BRIEF:
                continue
            if len(chosen) >= self.places - _MOST_KEPT_IN_FULL or room < match.in_brief.tokens:
                break
            if tool.tokens <= room:
                chosen.append(tool)
                room -= tool.tokens
        return chosen

    def _with_the_rest(self, matches: Sequence[McpTool]) -> list[McpTool]:
        """Keywords match only some tools. A step that the task does not mention is likeliest to be on their servers."""
        tools = self.inventory.tools.values()
        servers = dict.fromkeys(tool.server for tool in [*matches, *tools])
        places = {server: place for place, server in enumerate(servers)}
        return _distinct([*matches, *sorted(tools, key=lambda tool: places[tool.server])])

    def _needed_in(self, turn: Sequence[BaseMessage], next_best: Sequence[McpTool]) -> list[list[McpTool]]:
        """For each result, the tools that it called or found. One that worked in brief stays so."""
        declared, tools = {tool.name for tool in next_best}, self.inventory.tools
        groups = []
        for result in turn:
            if isinstance(result, ToolMessage) and (result.status == "error" or result.name not in declared):
                found = result.artifact.get("found", []) if isinstance(result.artifact, dict) else []
                groups.append([tools[name] for name in [result.name, *found] if name in tools])
        return groups


def _within(tools: Iterable[McpTool], room: float) -> list[McpTool]:
    """The first always fits, however large, or it could never be called."""
    kept: list[McpTool] = []
    for tool in _distinct(tools):
        if not kept or (tool.tokens <= room and len(kept) < _MOST_KEPT_IN_FULL):
            kept.append(tool)
            room -= tool.tokens
    return kept


def _names_within(tools: Sequence[McpTool], room: float) -> list[McpTool]:
    totals = itertools.accumulate(map(_name_tokens, tools))
    return [tool for tool, total in zip(tools, totals, strict=True) if total <= room]


def _name_tokens(tool: McpTool) -> int:
    return count_tokens(tool.own_name) + 1


def _tokens(tools: Iterable[McpTool]) -> int:
    return sum(tool.tokens for tool in tools)


def _distinct(tools: Iterable[McpTool]) -> list[McpTool]:
    return list({tool.name: tool for tool in tools}.values())


def _without(tools: Iterable[McpTool], others: Iterable[McpTool]) -> list[McpTool]:
    names = {tool.name for tool in others}
    return [tool for tool in tools if tool.name not in names]
