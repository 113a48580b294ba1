"""Sets the outputs of two evaluations side by side, case by case."""

from pathlib import Path

from tooldeck.agent.result import Usage
from tooldeck.batch import scores, tables
from tooldeck.batch.cases import Case
from tooldeck.batch.journal import Record, parse_record
from tooldeck.batch.output import journal_beside
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject


def compare(before: Path, after: Path) -> JsonObject:
    """Return the comparison, as JSON data. Its totals cover only the cases that both files have."""
    old, new = _records_in(before), _records_in(after)
    cases: list[JsonObject] = []
    for case_id in filter(new.__contains__, old):
        where = f"Case {case_id}"
        is_edited = Case.read(old[case_id]["input"], where) != Case.read(new[case_id]["input"], where)
        was, now = scores.score_of(old[case_id]), scores.score_of(new[case_id])
        cases.append({"id": case_id, "edited": is_edited, "before": was, "after": now})
    if not cases:
        raise ConfigError(f"{before} and {after} have no case with the same id. Run the same cases into both.")

    def side(name: str, path: Path, left_out: list[str]) -> JsonObject:
        return {"file": str(path), **scores.totals_of([case[name] for case in cases]), "left_out": left_out}

    return {
        "before": side("before", before, [case_id for case_id in old if case_id not in new]),
        "after": side("after", after, [case_id for case_id in new if case_id not in old]),
        "fixed": [case["id"] for case in cases if case["after"]["passed"] and not case["before"]["passed"]],
        "broken": [case["id"] for case in cases if case["before"]["passed"] and not case["after"]["passed"]],
        "cases": cases,
    }


def in_words(comparison: JsonObject) -> str:
    """Return a comparison as text for a person to read."""
    lines = [f"{'before':<22}{'after':<22}case"]
    for case in comparison["cases"]:
        remark = " (the case itself was edited)" if case["edited"] else ""
        lines.append(f"{_cell(case['before'])}{_cell(case['after'])}{case['id']}{remark}")
        if case["before"]["passed"]:
            lines += [f"        {problem}" for problem in case["after"]["problems"]]
    lines.append("")
    for side in (comparison["before"], comparison["after"]):
        lines.append(f"{side['file']}: {scores.totals_in_words(side)}")
        if side["left_out"]:
            lines.append(f"        Not counted, since the other file lacks them: {', '.join(side['left_out'])}")
    changes = [
        f"{word.capitalize()}: {', '.join(comparison[word])}" for word in ("fixed", "broken") if comparison[word]
    ]
    return "\n".join([*lines, *(changes or ["No case changed between passing and failing."])])


def _cell(score: JsonObject) -> str:
    tokens = Usage.from_dict(score["usage"]).total_tokens
    return f"{'pass' if score['passed'] else 'FAIL'}{tokens:>9,} tokens  "


def _records_in(output: Path) -> dict[str, Record]:
    """Return each case's latest record, by id. Raises ConfigError."""
    path = journal_beside(output) if output.suffix.lower() in tables.WRITERS else output
    records = {}
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                record = parse_record(line)
                if record and isinstance(record.get("input"), dict):
                    records[str(record["id"])] = record
                elif line.strip():
                    advice = "Compare the files that `tooldeck eval -o FILE` writes."
                    raise ConfigError(f"{path}, line {number}, is not the record of a case. {advice}")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return records
