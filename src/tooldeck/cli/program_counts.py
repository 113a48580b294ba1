"""Programs' counts, as the commands read and show them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from tooldeck.agent.programs.counting import about_failed_audits, key_of_agent, key_of_program, tokens_saved
from tooldeck.cli.recorded_runs import about_other_projects
from tooldeck.cli.terminal.display import plain, print_rows, tell
from tooldeck.errors import ConfigError, describe
from tooldeck.prompts.template import Template
from tooldeck.threads.counts import Counts
from tooldeck.threads.store import Store


class Shown(TypedDict):
    """What `tooldeck prompts --json` gives for a program."""

    runs: int
    hand_overs: int
    audits: int
    disagreements: int
    inconclusive: int
    tokens_saved: int | None
    last_disagreement: str | None
    set_aside: bool


_HEADINGS = {
    "runs": "runs",
    "hand_overs": "hand-overs",
    "audits": "audits",
    "disagreements": "disagreements",
    "inconclusive": "inconclusive",
    "tokens_saved": "tokens saved",
}


def read(project: Path, templates: Sequence[Template]) -> list[Shown | None]:
    """Return the counts of each template's program. They are None if it has none, or if the store cannot be read."""
    with _store_of(project) as store:
        return [_read_one(store, it.original or it) if it.program else None for it in templates]
    return [None] * len(templates)


def put_back(project: Path, name: str, source: str) -> None:
    """Let a program run again that was set aside, and has now been compiled to the very same text."""
    key = key_of_program(name, source)
    with _store_of(project) as store:
        if store.counts.read([key])[key].is_set_aside:
            store.counts.put_back(key)


def in_words(shown: Shown) -> str:
    """Return one program's counts on a line."""
    return ", ".join(f"{heading} {figure}" for heading, figure in zip(_HEADINGS.values(), _figures(shown), strict=True))


def print_table(by_name: Mapping[str, Shown]) -> None:
    """Print a row for each program, if there are any."""
    if by_name:
        print()
        rows = [[f"{name}.py", *_figures(shown)] for name, shown in by_name.items()]
        print_rows([["program", *_HEADINGS.values()], *rows])
    for name, shown in by_name.items():
        print_findings(name, shown)


def print_findings(name: str, shown: Shown) -> None:
    """Print what the program's audits have against it."""
    if shown["last_disagreement"]:
        print(plain(f"The last disagreement with {name}.py: {shown['last_disagreement']}."))
    if shown["set_aside"]:
        print(plain(about_failed_audits(name)))


def _figures(shown: Mapping[str, object]) -> list[str]:
    return ["unknown" if shown[key] is None else f"{shown[key]:,}" for key in _HEADINGS]


def _read_one(store: Store, template: Template) -> Shown:
    key = key_of_program(template.name, template.program)
    found = store.counts.read([key, *(key_of_agent(version.subject) for version in template.versions)])
    counts: Counts = found.pop(key)
    if not counts.runs and (elsewhere := about_other_projects(store, template)):
        tell(f"warning: {elsewhere}")
    return Shown(
        runs=counts.runs,
        hand_overs=counts.hand_overs,
        audits=counts.audits,
        disagreements=counts.disagreements,
        inconclusive=counts.audits - counts.agreements - counts.disagreements,
        tokens_saved=tokens_saved(counts, found.values()),
        last_disagreement=counts.last_disagreement or None,
        set_aside=counts.is_set_aside,
    )


@contextlib.contextmanager
def _store_of(project: Path) -> Iterator[Store]:
    """Yield the project's store, and turn a failure of it into a warning. It is opened only if it is used."""
    with contextlib.closing(Store(project)) as store:
        try:
            yield store
        except ConfigError as error:
            tell(f"warning: Programs' counts cannot be read. {describe(error)}")
