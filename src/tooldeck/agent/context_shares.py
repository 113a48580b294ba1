"""How a model's context is shared out."""

from dataclasses import dataclass
from typing import Self

_MOST_TOOL_TOKENS = 10_000
_MOST_RESULT_TOKENS = 8_000


@dataclass(frozen=True)
class ContextShares:
    """The tokens that the parts of a request may take. They follow the context, so a small model gets small ones."""

    context: int
    tools: int  # all the tools' definitions
    result: int  # one tool result

    @classmethod
    def within(cls, context: int, tools: int | None) -> Self:
        """Share out a context. `tools` is the user's own choice, if any."""
        return cls(context, tools or min(_MOST_TOOL_TOKENS, context // 3), min(_MOST_RESULT_TOKENS, context // 5))
