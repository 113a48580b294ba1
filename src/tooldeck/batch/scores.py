"""Scores an evaluation from its records, so that changed expectations need no new model calls."""

from tooldeck import loop
from tooldeck.agent.result import Result, Usage
from tooldeck.batch.cases import Case
from tooldeck.batch.journal import Journal
from tooldeck.batch.plan import Plan
from tooldeck.batch.tally import tokens_and_cost
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox.view import View


def check_tools(view: View, plan: Plan) -> None:
    """Raise ConfigError if a case expects a tool that is not on offer, which would count against the model."""
    inventory = loop.run(view.inventory())
    offered = [(tool.metadata["server"], tool.metadata["tool"]) for tool in inventory.tools.values()]
    for entry in plan.chosen():
        for expected in Case.read(entry.input).tools or ():
            if not any(expected.is_named(*names) for names in offered):
                hint = did_you_mean(expected.tool, [name for names in offered for name in (names[1], ".".join(names))])
                why = "".join(f" {warning}" for warning in inventory.warnings)
                raise ConfigError(
                    f'Case {entry.id} expects the tool "{expected.tool}", which no server offers.{hint}{why} '
                    "List them: tooldeck tools"
                )


def score(plan: Plan, journal: Journal, model: str) -> JsonObject:
    """Return the report, as JSON data."""
    cases, usage = [], Usage()
    for entry, record in journal.records():
        if plan.is_chosen(entry):
            result = Result.from_dict(record)
            problems = Case.read(entry.input).problems(result)
            cases.append({"id": entry.id, "passed": not problems, "problems": problems})
            usage += result.usage
    passed = sum(not case["problems"] for case in cases)
    return {"model": model, "passed": passed, "total": len(cases), "usage": usage.to_dict(), "cases": cases}


def in_words(report: JsonObject) -> str:
    """Return a report as text for a person to read."""
    lines = []
    for case in report["cases"]:
        lines += [
            f"{'pass' if case['passed'] else 'FAIL'}  {case['id']}",
            *(f"        {problem}" for problem in case["problems"]),
        ]
    usage, passed, total = Usage(**report["usage"]), report["passed"], report["total"]
    lines.append(
        f"{report['model']}: {passed} of {total} passed ({passed / total:.0%}), "
        f"in {usage.model_calls:,} model calls and {tokens_and_cost(usage)}"
    )
    return "\n".join(lines)
