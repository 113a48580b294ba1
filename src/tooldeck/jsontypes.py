"""Names for JSON data, whose shape is known only once it has been looked at, and walks over its values."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Json]


def values_in(data: Json, *, with_keys: bool = False) -> Iterator[str]:
    """Yield each text and number in JSON data, as text."""
    waiting = [data]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            waiting += reversed([*item, *item.values()] if with_keys else item.values())
        elif isinstance(item, list | tuple):
            waiting += reversed(item)
        elif isinstance(item, float) and item.is_integer():
            yield str(int(item))
        elif isinstance(item, str | int | float) and not isinstance(item, bool):
            yield str(item)


def with_texts(data: Json, change: Callable[[str], str]) -> Json:
    """Return a copy of JSON data in which each text, other than a key, has been changed."""
    if isinstance(data, dict):
        return {key: with_texts(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [with_texts(value, change) for value in data]
    return change(data) if isinstance(data, str) else data
