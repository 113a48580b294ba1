"""Describes one entity and its neighbours."""

from typing import TYPE_CHECKING

from tooldeck.errors import did_you_mean
from tooldeck.rag.words import listed, name_key

if TYPE_CHECKING:
    from tooldeck.rag.search.snapshot import Snapshot

_NEIGHBOURS = 15
_NAMES_SHOWN = 8
_LONGEST = 200  # characters about each neighbour


def describe_entity(snapshot: "Snapshot", name: str) -> str:
    """Return the entity of that name, else the best-connected whose name contains it."""
    index, key = snapshot.index, name_key(name[:200])
    entities, positions = index.tables["entities"], snapshot.ranker.gazetteer.positions
    alike = [row for known, row in positions.items() if key and f" {key} " in f" {known} "]
    if not alike:
        return f'No entity is named "{name[:200]}".{did_you_mean(name[:200], index.names, 0.75)}'
    kinds, degrees = entities["type"].tolist(), entities["degree"].tolist()
    alike.sort(key=lambda row: (row != positions.get(key), kinds[row] == "TOPIC", -degrees[row]))
    entity = entities.iloc[alike[0]]
    sources = index.sources_of("entities", alike[0])
    kind = snapshot.type_of(alike[0])
    heading = f"{entity['title']} ({kind})" if kind else entity["title"]
    lines = [f"{heading}: {entity['description']}", f"In: {listed(sources, _NAMES_SHOWN)}"]

    ties = index.tables["relationships"]
    ties = ties[(ties["source"] == entity["title"]) | (ties["target"] == entity["title"])]
    neighbours: dict[str, str] = {}
    for tie in ties.sort_values("weight", ascending=False, kind="stable").to_dict("records"):
        other = tie["target"] if tie["source"] == entity["title"] else tie["source"]
        neighbours.setdefault(other, str(tie["description"])[:_LONGEST])
    if neighbours:
        lines.append(f"Neighbours ({min(len(neighbours), _NEIGHBOURS)} of {len(neighbours)}, the closest first):")
        # Several neighbours often share one sentence.
        by_description: dict[str, list[str]] = {}
        for other, description in list(neighbours.items())[:_NEIGHBOURS]:
            by_description.setdefault(description, []).append(other)
        lines += [f"- {', '.join(others)}: {description}" for description, others in by_description.items()]
    if alike[1:]:
        lines.append(f"Similar names: {listed([index.names[row] for row in alike[1:]], _NAMES_SHOWN)}")
    return "\n".join(lines)
