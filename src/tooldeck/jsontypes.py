"""Names for JSON data, whose shape is known only once it has been looked at, and a walk over its values."""

from collections.abc import Iterator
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
