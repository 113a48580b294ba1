"""How a model's context is shared out."""

from dataclasses import dataclass
from typing import Self

_MOST_TOOL_TOKENS = 10_000
_MOST_RESULT_TOKENS = 8_000
_ALWAYS_DECLARED_TOKENS = 3_000
_LARGE_CONTEXT = 64_000


@dataclass(frozen=True)
class ContextShares:
    """The tokens that the parts of a request may take. They follow the context, so a small model gets small ones."""

    context: int
    tools: int  # all the tools' definitions
    declared: int  # up to so many, the tools are declared although a list would be shorter
    result: int  # one tool result

    @classmethod
    def within(cls, context: int, tools: int | None) -> Self:
        """Share out a context. `tools` is the user's own choice, if any."""
        budget = tools or min(_MOST_TOOL_TOKENS, context // 3)
        declared = tools or min(_ALWAYS_DECLARED_TOKENS, budget)
        return cls(context, budget, declared, min(_MOST_RESULT_TOKENS, context // 5))

    @property
    def is_large(self) -> bool:
        """Whether the context is a large model's, which can be expected to call listed tools and to write code."""
        return self.context >= _LARGE_CONTEXT
