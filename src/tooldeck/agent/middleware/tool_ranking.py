"""Decides which tools a request declares, which it lists and which it only names. docs/tool-search.md gives the costs.

LangChain's ToolSearchMiddleware offers nothing before the first search and needs graph state. Here the choice is a
function of the messages, and changes within a turn only when the model needs more, so that providers' caches work.
"""

import itertools
import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage, ToolMessage

from tooldeck.agent.context_shares import ContextShares
from tooldeck.text import count_tokens
from tooldeck.threads.messages import is_task, words_of
from tooldeck.toolbox.inventory import Inventory
from tooldeck.toolbox.tool import McpTool

LONGEST_NOTES = 2000  # characters of one server's instructions
_BEST_MATCHES = 5
_TOKENS_OF_BEST = 900
_LONGEST_NEXT_BEST = 400  # tokens; a longer one would crowd out several
_MOST_KEPT = 60
_TASKS_REMEMBERED = 8
_NAME = re.compile(r"[A-Za-z0-9_]+(?:[.-][A-Za-z0-9_]+)*")
# Of the budget: for a list of all the tools, for the best matches, and for those and names together. The rest is for
# what the model finds.
_LIST_SHARE = 0.7
_MATCHES_SHARE = 0.36
_FIRST_SHARE = 0.44
_NOTED_SHARE = 0.15  # for the tools that one server's notes name


@dataclass(frozen=True)
class Shortlist:
    """The servers' tools as one request shows them, each by its name."""

    declared: dict[str, McpTool]
    listed: dict[str, McpTool] = field(default_factory=dict)  # in the system prompt, with their signatures
    named: list[McpTool] = field(default_factory=list)
    chief_servers: set[str] = field(default_factory=set)  # those whose notes are given
    is_complete: bool = False  # whether every tool is declared or listed


def are_all_declared(inventory: Inventory, shares: ContextShares, *, can_list: bool) -> bool:
    """Return whether the tools fit their budget as declarations, and a list would save too little.

    Models are trained on declarations, so a list is used only if it saves a third of the tokens.
    """
    if inventory.tokens <= shares.declared:
        return True
    is_worth_listing = can_list and _listed_tokens(inventory.tools.values()) <= inventory.tokens * 2 / 3
    return inventory.tokens <= shares.tools and not is_worth_listing


def tokens_offered(inventory: Inventory, shares: ContextShares) -> int:
    """Estimate what the tools take of a task's first request."""
    if are_all_declared(inventory, shares, can_list=shares.is_large):
        return inventory.tokens
    if shares.is_large and _fits_in_a_list(inventory, shares.tools):
        return _listed_tokens(inventory.tools.values())
    return round(shares.tools * _FIRST_SHARE)


def _fits_in_a_list(inventory: Inventory, budget: int) -> bool:
    return _listed_tokens(inventory.tools.values()) <= budget * _LIST_SHARE


@dataclass(frozen=True)
class Chooser:
    """Chooses among tools that are not all to be declared."""

    inventory: Inventory
    servers: Sequence[str]  # a template's, whose tools come first
    budget: int  # in tokens
    places: int  # how many tools may be declared
    can_list: bool

    def shortlist(self, messages: Sequence[BaseMessage], subject: str) -> Shortlist:
        """Choose the tools. `subject` stands for the latest task. Blocks, and may load an embedding model."""
        starts = [position for position, message in enumerate(messages) if is_task(message)][-_TASKS_REMEMBERED:]
        turns = [messages[start:end] for start, end in itertools.pairwise([*(starts or [0]), len(messages)])]
        if self.can_list and _fits_in_a_list(self.inventory, self.budget):
            return self._all_listed(turns)
        return self._best_matches(turns, subject)

    def is_outgrown(self, shortlist: Shortlist, turn: Sequence[BaseMessage]) -> bool:
        """Return whether a turn's results call for a tool, or for a server's notes, that the shortlist lacks."""
        needed = itertools.chain(*self._needed_in(turn, shortlist.listed))
        return any(tool.name not in shortlist.declared for tool in needed) or any(
            tool.server not in shortlist.chief_servers for tool in self._called_in(turn)
        )

    def _all_listed(self, turns: Sequence[Sequence[BaseMessage]]) -> Shortlist:
        """List every tool. The task plays no part, so all tasks share one prefix, and no search model is loaded."""
        tools = self.inventory.tools
        noted = self._named_in_notes(tools.values())
        needed = [group for turn in turns for group in self._needed_in(turn, tools)]
        room = self.budget - _listed_tokens(_without(tools.values(), noted))
        kept = _by_name(_within(itertools.chain(*reversed([noted, *needed])), room)[: max(1, self.places)])
        declared = _by_name(tool for tool in itertools.chain(noted, *needed) if tool.name in kept)
        listed = _by_name(_without(tools.values(), declared.values()))
        servers = {*self.inventory.instructions, *(tool.server for tool in tools.values())}
        return Shortlist(declared, listed, [], servers, is_complete=True)

    def _best_matches(self, turns: Sequence[Sequence[BaseMessage]], subject: str) -> Shortlist:
        rankings = [self._ranking(text) for text in [*(words_of(turn[0]) for turn in turns[:-1]), subject]]
        earlier: list[list[McpTool]] = []
        for turn, ranking in zip(turns[:-1], rankings, strict=False):
            earlier += [self._best(ranking), *self._needed_in(turn, ())]
        best = self._best(rankings[-1])
        best = _distinct([*best, *self._named_in_notes(best)])

        # A task such as "now do the same for May" says little, so the one before it counts as much.
        matches = _distinct(filter(None, itertools.chain(*itertools.zip_longest(*reversed(rankings[-2:])))))
        next_best = self._next_best(_without(matches, best), self.budget * _MATCHES_SHARE - _tokens(best))
        listed, also_declared = (_by_name(next_best), []) if self.can_list else ({}, next_best)
        spent = sum(map(self._cost, next_best))
        others = _without(self._with_the_rest(matches), [*best, *next_best])
        named = _names_within(others, self.budget * _FIRST_SHARE - _tokens(best) - spent)

        later, called = self._needed_in(turns[-1], listed), self._called_in(turns[-1])
        noted = self._named_in_notes([*itertools.chain(*earlier, *later), *called])
        newest_first = _without(itertools.chain(*reversed([*earlier, noted, best, *later])), also_declared)
        room = self.budget - spent - sum(map(_name_tokens, named))
        kept = _within(newest_first, room)[: max(1, self.places - len(also_declared))]
        shown = _by_name([*kept, *also_declared])
        in_order = itertools.chain(*earlier, best, also_declared, *later, noted)
        declared = _by_name(tool for tool in in_order if tool.name in shown)
        listed = _by_name(_without(listed.values(), kept))
        return Shortlist(declared, listed, named, {tool.server for tool in [*kept, *called]})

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

    def _named_in_notes(self, tools: Iterable[McpTool]) -> list[McpTool]:
        """Return the tools that the notes of these tools' servers name, as in "Call get_schema first"."""
        named = []
        for server in dict.fromkeys(tool.server for tool in tools if tool.server in self.inventory.instructions):
            own = {tool.own_name: tool for tool in self.inventory.tools.values() if tool.server == server}
            words = _NAME.findall(self.inventory.instructions[server][:LONGEST_NOTES])
            named += _within((own[word] for word in words if word in own), self.budget * _NOTED_SHARE)
        return named

    def _next_best(self, matches: Iterable[McpTool], room: float) -> list[McpTool]:
        chosen: list[McpTool] = []
        for tool in matches:
            if not self.can_list and len(chosen) >= self.places - _MOST_KEPT:
                break
            if self._cost(tool) <= min(room, _LONGEST_NEXT_BEST):
                chosen.append(tool)
                room -= self._cost(tool)
        return chosen

    def _cost(self, tool: McpTool) -> int:
        return _listed_tokens([tool]) if self.can_list else tool.tokens

    def _with_the_rest(self, matches: Sequence[McpTool]) -> list[McpTool]:
        """Keywords match only some tools. A step that the task does not mention is likeliest to be on their servers."""
        tools = self.inventory.tools.values()
        servers = dict.fromkeys(tool.server for tool in [*matches, *tools])
        places = {server: place for place, server in enumerate(servers)}
        return _distinct([*matches, *sorted(tools, key=lambda tool: places[tool.server])])

    def _called_in(self, turn: Sequence[BaseMessage]) -> list[McpTool]:
        tools = self.inventory.tools
        return [tools[result.name] for result in turn if isinstance(result, ToolMessage) and result.name in tools]

    def _needed_in(self, turn: Sequence[BaseMessage], listed: Container[str]) -> list[list[McpTool]]:
        """Return, for each result, the tools to declare: those that it found, and its own unless that is listed."""
        tools, groups = self.inventory.tools, []
        for result in turn:
            if isinstance(result, ToolMessage):
                names = result.artifact.get("found", []) if isinstance(result.artifact, dict) else []
                name = result.name or ""
                if name not in listed:
                    names = [name, *names]
                groups.append([tools[name] for name in names if name in tools])
        return groups


def _within(tools: Iterable[McpTool], room: float) -> list[McpTool]:
    """The first always fits, however large, or it could never be called."""
    kept: list[McpTool] = []
    for tool in _distinct(tools):
        if not kept or (tool.tokens <= room and len(kept) < _MOST_KEPT):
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


def _listed_tokens(tools: Iterable[McpTool]) -> int:
    return sum(tool.signature.tokens for tool in tools)


def _by_name(tools: Iterable[McpTool]) -> dict[str, McpTool]:
    return {tool.name: tool for tool in tools}


def _distinct(tools: Iterable[McpTool]) -> list[McpTool]:
    return list(_by_name(tools).values())


def _without(tools: Iterable[McpTool], others: Iterable[McpTool]) -> list[McpTool]:
    names = {tool.name for tool in others}
    return [tool for tool in tools if tool.name not in names]
