"""Finds the read of a recorded run that asks for the same thing as a program's, in other words."""

import re
from collections.abc import Sequence

from tooldeck.jsontypes import Json
from tooldeck.programs import values
from tooldeck.programs.functions import Function
from tooldeck.programs.replay import Made, holds_sql
from tooldeck.programs.sandbox import Request

_TERM = re.compile(r"\d+(?:[-:./]\d+)*|[^\W\d_]+")  # a date stays whole, so that another day is not similar


def similar_read(function: Function, wanted: Request, calls: Sequence[Made]) -> Request | None:
    """Return the successful call of that tool that differs least, and only by more or fewer words and arguments.

    SQL has no similar read, since a word more or less can give it any other meaning.
    """
    if any(holds_sql(function, name, value) for name, value in wanted.arguments.items()):
        return None
    candidates = [call.request for call in calls if call.succeeded and call.request.tool == wanted.tool]
    similar = [request for request in candidates if _is_wider_or_narrower(wanted, request)]
    return min(similar, key=lambda request: len(_named_terms(wanted) ^ _named_terms(request)), default=None)


def _is_wider_or_narrower(one: Request, other: Request) -> bool:
    shared = one.arguments.keys() & other.arguments.keys()
    pairs = [(_terms(one.arguments[name]), _terms(other.arguments[name])) for name in shared]
    return any(mine & theirs for mine, theirs in pairs) and all(
        mine <= theirs or theirs <= mine for mine, theirs in pairs
    )


def _named_terms(request: Request) -> set[tuple[str, str]]:
    return {(name, term) for name, value in request.arguments.items() for term in _terms(value)}


def _terms(value: Json) -> set[str]:
    return set(_TERM.findall(values.as_text(value).casefold()))
