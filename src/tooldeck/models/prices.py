"""What a model call cost: by the user's own prices, else by those that genai-prices ships. Nothing is fetched."""

import contextlib
import functools
import hashlib
import ipaddress
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tooldeck import loop
from tooldeck.config.locations import home, in_home
from tooldeck.errors import ConfigError

_SETTING = "TOOLDECK_PRICES"
_EXAMPLE = '{"qwen-plus": {"input": 0.4, "output": 1.2, "cached": 0.08}}'
# These run other makers' models, at prices that are not the makers'.
_UNLISTED = ("local", "ollama", "dashscope")
# Nobody else can run these, so a host of the user's own that serves one is a gateway to its maker.
_CLOSED_WEIGHTS = re.compile(r"(\w+/)?(ft:)?(gpt-\d|chatgpt|o\d|claude|gemini|grok)", re.IGNORECASE)
_SIZE_TAG = re.compile(r":(latest|[\dx.]+b)", re.IGNORECASE)  # Ollama's, as in deepseek-r1:8b
_SELLERS = {"azure": "azure", "bedrock": "aws", "bedrock_converse": "aws", "google_genai": "google", "groq": "groq"}


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """The tokens of one call. `input` includes those read from the cache and those written to it."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


def own_prices() -> dict[str, dict[str, float]]:
    """US dollars for a million tokens, by model. Raises ConfigError."""
    with contextlib.suppress(ValueError, AttributeError):
        prices: dict[str, dict[str, float]] = json.loads(os.environ.get(_SETTING, "").strip() or "{}")
        if all(map(_is_price, prices.values())):
            return prices
    raise ConfigError(f"{_SETTING} must be JSON with US dollars for a million tokens, such as {_EXAMPLE}.")


@functools.cache
def prepare(model: str) -> None:
    """Start loading the price list, so that it is there by the time that the model has answered."""
    if model not in own_prices() and not _is_noted_as_unlisted(model):
        loop.submit(loop.aload("genai_prices.data"))


def cost_of(tokens: Tokens, model: str, provider: str = "", host: str = "") -> float | None:
    """Return the cost in US dollars, or None if the price is not known or the host counted no tokens."""
    if not (model and (tokens.input or tokens.output)):
        return None
    own = own_prices()
    # A reply may name a snapshot of the model that was asked for.
    price = own.get(model) or next((own[name] for name in own if model.startswith(f"{name}-20")), None)
    if price:
        fresh = (tokens.input - tokens.cache_read) * price["input"]
        return (fresh + tokens.cache_read * price.get("cached", price["input"]) + tokens.output * price["output"]) / 1e6
    if provider in _UNLISTED or not _is_listed(model) or _may_be_self_hosted(model, provider, host):
        return None
    return _listed_cost(tokens, model, provider, host)


def _may_be_self_hosted(model: str, provider: str, host: str) -> bool:
    """Return whether the user may run the model, so that no seller's price applies. A model object names no host."""
    if _SIZE_TAG.search(model):
        return True
    if provider != "openai" or _CLOSED_WEIGHTS.match(model):
        return False
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".internal", ".lan", ".svc"))


def _is_price(price: Mapping[str, object]) -> bool:
    are_amounts = all(isinstance(amount, int | float) and 0 <= amount < float("inf") for amount in price.values())
    return are_amounts and {"input", "output"} <= price.keys() <= {"input", "output", "cached"}


def _listed_cost(tokens: Tokens, model: str, provider: str, host: str) -> float | None:
    """Return the cost at the seller's price. Behind a gateway that is the maker's."""
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    seller = _SELLERS.get(provider)
    with contextlib.suppress(LookupError):
        seller = genai_prices.data_snapshot.get_snapshot().find_provider(None, None, f"https://{host}").id
    try:
        return float(genai_prices.calc_price(usage, model, provider_id=seller).total_price) or None
    except (LookupError, ValueError):  # no such model, or counts that do not add up
        return None


@functools.cache
def _is_listed(model: str) -> bool:
    """A model that no seller lists is noted on disk, which saves later processes the sixth of a second of loading."""
    if _is_noted_as_unlisted(model):
        return False
    loop.load("genai_prices.data")
    from genai_prices.data import providers

    if any(seller.find_model(model.lower()) for seller in providers):
        return True
    loop.start_thread(functools.partial(_note_as_unlisted, _note_for(model).name))
    return False


def _note_as_unlisted(name: str) -> None:
    with contextlib.suppress(OSError):
        (home("cache", "unpriced") / name).touch()


def _is_noted_as_unlisted(model: str) -> bool:
    try:
        return _note_for(model).exists()
    except OSError:  # a home that cannot be written to
        return False


def _note_for(model: str) -> Path:
    """An upgrade of the list gives it another name."""
    package = find_spec("genai_prices")
    installed = Path(package.origin).stat().st_mtime_ns if package and package.origin else 0
    return in_home("cache", "unpriced") / hashlib.sha256(f"{installed} {model}".encode()).hexdigest()[:24]
