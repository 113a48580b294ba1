"""Estimates what a batch would use, with no model."""

import itertools
import json
import logging
import math
import os
import statistics
from typing import TYPE_CHECKING

from tooldeck import loop
from tooldeck.agent.context_shares import ContextShares
from tooldeck.agent.options import positive
from tooldeck.batch.plan import Entry, Plan, rows_in_words
from tooldeck.errors import ConfigError
from tooldeck.media.attached import read_files
from tooldeck.models import prices
from tooldeck.models.choice import HOSTED_CONTEXT
from tooldeck.models.providers import Provider, choose_provider
from tooldeck.text import count_tokens
from tooldeck.toolbox.view import View

if TYPE_CHECKING:
    from tooldeck.toolbox.inventory import Inventory

_ROWS_READ = 20  # for their files, which are slow to read
# Guesses, in tokens, of what cannot be known before a run.
_CALL, _RESULT, _ANSWER = 50, 500, 150

log = logging.getLogger("tooldeck")


def estimate(plan: Plan, view: View, system_prompt: str, model: str | None) -> str:
    """Return the figures and their method, in words. Start any server whose tools are not yet known."""
    rows = plan.counts().total()
    if not rows:
        return "No row would be run."
    task = round(sum(count_tokens(entry.task) for entry in plan.chosen()) / rows)
    inventory = loop.run(view.inventory(require_servers=False))
    tools, files = _offered(inventory), _in_files(plan)
    prompt = count_tokens(system_prompt) + sum(map(count_tokens, inventory.instructions.values()))
    if plan.template.output:
        prompt += count_tokens(json.dumps(plan.template.output, ensure_ascii=False))
    first = task + files + prompt + tools
    if tools:
        calls = [prices.Tokens(input=first, output=_CALL), prices.Tokens(input=first + _CALL + _RESULT, output=_ANSWER)]
        guess = f"one tool call with a result of {_RESULT} tokens, a second request, and an answer of {_ANSWER}"
    else:
        calls = [prices.Tokens(input=first, output=_ANSWER)]
        guess = f"an answer of {_ANSWER} tokens"
    read, written = rows * sum(call.input for call in calls), rows * sum(call.output for call in calls)
    lines = [
        f"Estimate for {rows_in_words(rows)}: about {read + written:,} tokens ({read:,} in, {written:,} out). "
        + _cost_in_words(calls, rows, model),
        f"Method: a row's first request has about {first:,} tokens: {task:,} of task, {prompt:,} of instructions and "
        f"{tools:,} of tools, at four ASCII characters or one Chinese to a token. Then it is taken to have {guess}. "
        "More steps and thoughts add to that, and a provider's cache lowers the cost. "
        "To measure it, run a few rows with --limit.",
    ]
    if files:
        lines.append(
            f"Of that request, {files:,} tokens are its files, going by up to {_ROWS_READ} rows that have any."
        )
    if inventory.unavailable:
        lines.append(f"Not counted, since they are unavailable: the tools of {', '.join(inventory.unavailable)}.")
    return "\n".join(lines)


def _shares() -> ContextShares:
    context = positive("context_tokens", None, "TOOLDECK_CONTEXT_TOKENS") or HOSTED_CONTEXT
    return ContextShares.within(context, positive("tool_tokens", None, "TOOLDECK_TOOL_TOKENS"))


def _offered(inventory: "Inventory") -> int:
    """Return the tokens of the tools in a first request, which has a list or a shortlist if they are many."""
    from tooldeck.agent.middleware.tool_ranking import tokens_offered  # needs LangChain, which a submitter does not

    return tokens_offered(inventory, _shares())


def _in_files(plan: Plan) -> int:
    """Return the mean tokens of a row's files, from a sample that is spread over the table."""
    with_files = sum(1 for entry in plan.chosen() if entry.files)
    if not with_files:
        return 0
    entries = (entry for entry in plan.chosen() if entry.files)
    sample = [_in_files_of(entry) for entry in itertools.islice(entries, 0, None, math.ceil(with_files / _ROWS_READ))]
    return round(statistics.mean(sample) * with_files / plan.counts().total())


def _in_files_of(entry: Entry) -> int:
    from tooldeck.agent.task import tokens_sent  # needs LangGraph, which a submitter does not

    try:
        return tokens_sent(read_files(entry.files), _shares())
    except ConfigError as error:
        log.warning("Row %s would fail: %s", entry.id, error)
        return 0


def _cost_in_words(calls: list[prices.Tokens], rows: int, model: str | None) -> str:
    provider = _provider_of(model)
    if provider is None:
        return "The cost is unknown, since no model is chosen. Name one with --model."
    costs = [prices.cost_of(call, provider.model, provider.name, provider.host) for call in calls]
    name = provider.model or provider.name
    if None in costs:
        return f"The cost is unknown, since {name} has no known price. Give one in TOOLDECK_PRICES."
    cost = rows * sum(filter(None, costs))
    amount = f"{cost:,.2f}" if cost >= 0.1 else f"{cost:.8f}".rstrip("0").rstrip(".")
    return f"That costs about ${amount} with {name}."


def _provider_of(model: str | None) -> Provider | None:
    """Return the model's provider, even if its key is not set, since pricing needs none."""
    try:
        return choose_provider(model)
    except ConfigError:
        seller, _, name = (model or os.environ.get("TOOLDECK_MODEL", "")).strip().rpartition(":")
        return Provider(seller, name) if name else None
