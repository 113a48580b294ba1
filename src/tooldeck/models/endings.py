"""What a reply's finish reason means, in any provider's words. Only a reason that is known to be good is whole."""

import re
from typing import Literal

Ending = Literal["whole", "filtered", "cut", "endless", "bad_call", "broken"]

NO_REASON = ("", "null", "none")  # as some hosts write it in every piece but the last

# LangChain joins the reasons when a gateway sends more than one.
_WHOLE = re.compile(
    r"(null|none|stop(_sequence|_word|ped)?|end(_turn|_of_turn)?|eos(_token)?|completed?|finish(ed)?|normal"
    r"|tool_(calls?|use)|function_call)*"
)
_KNOWN_FAULTS: dict[Ending, str] = {
    "filtered": r"filter|safety|recitation|blocklist|prohibited|spii|refusal|guardrail|sensitive|policy",
    "cut": r"length|max_\w*tokens|context_window|incomplete",
    "endless": r"repetition",
    "bad_call": r"malformed|unexpected_tool|too_many_tool",
}


def ending_of(finish_reason: str) -> Ending:
    """Return how a reply ended. A model that gives no reason at all is taken to have finished."""
    reason = finish_reason.strip().lower()
    if _WHOLE.fullmatch(reason):
        return "whole"
    return next((ending for ending, words in _KNOWN_FAULTS.items() if re.search(words, reason)), "broken")
