"""Scores an evaluation from its records, so that changed expectations need no new model calls."""

from collections.abc import Sequence

from tooldeck.agent.result import Result, Usage
from tooldeck.batch.cases import Case
from tooldeck.batch.journal import Journal, Record
from tooldeck.batch.plan import Plan
from tooldeck.batch.tally import tokens_and_cost
from tooldeck.jsontypes import JsonObject


def score_of(record: Record, where: str = "") -> JsonObject:
    """Return how one case went, as JSON data."""
    result = Result.from_dict(record)
    problems = Case.read(record["input"], where).problems(result)
    return {"id": record["id"], "passed": not problems, "problems": problems, "usage": result.usage.to_dict()}


def totals_of(cases: Sequence[JsonObject]) -> JsonObject:
    """Return how many of the scored cases passed, and what they used."""
    usage = sum((Usage.from_dict(case["usage"]) for case in cases), Usage())
    return {"passed": sum(case["passed"] for case in cases), "total": len(cases), "usage": usage.to_dict()}


def score(plan: Plan, journal: Journal, model: str) -> JsonObject:
    """Return the report, as JSON data."""
    cases = [score_of(record) for entry, record in journal.records() if plan.is_chosen(entry)]
    return {"model": model, **totals_of(cases), "cases": cases}


def in_words(report: JsonObject) -> str:
    """Return a report as text for a person to read."""
    lines = []
    for case in report["cases"]:
        lines += [
            f"{'pass' if case['passed'] else 'FAIL'}  {case['id']}",
            *(f"        {problem}" for problem in case["problems"]),
        ]
    return "\n".join([*lines, f"{report['model']}: {totals_in_words(report)}"])


def totals_in_words(totals: JsonObject) -> str:
    """Return what `totals_of` gave as a sentence."""
    usage, passed, total = Usage.from_dict(totals["usage"]), totals["passed"], totals["total"]
    return (
        f"{passed} of {total} passed ({passed / total:.0%}), "
        f"in {usage.model_calls:,} model calls and {tokens_and_cost(usage)}"
    )
