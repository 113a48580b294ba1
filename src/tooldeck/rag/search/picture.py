"""Draws the graph as one HTML file that needs no network."""

import json
from importlib.resources import files

from tooldeck.rag.search.snapshot import Snapshot

MOST_ENTITIES = 300
_TIES_DRAWN = 4  # for each entity; more would make a hairball
_TIES_LISTED = 20  # once it is clicked


def draw(snapshot: Snapshot) -> str:
    """The best-connected entities, coloured by community, each with its strongest ties."""
    index = snapshot.index
    entities, communities = index.tables["entities"], index.tables["communities"]
    top = communities[communities["level"] == 0]
    groups = {key: int(group) for group, keys in zip(top["community"], top["entity_ids"], strict=True) for key in keys}
    shown = entities.reset_index(drop=True).sort_values("degree", ascending=False, kind="stable").head(MOST_ENTITIES)
    nodes = [
        {
            "name": entity["title"],
            "kind": snapshot.type_of(row),
            "about": str(entity["description"])[:800],
            "degree": int(entity["degree"]),
            "group": groups.get(entity["id"], -1),
            "sources": index.sources_of("entities", row)[:8],
        }
        for row, entity in zip(shown.index, shown.to_dict("records"), strict=True)
    ]
    places = {node["name"]: place for place, node in enumerate(nodes)}
    ties = index.tables["relationships"]
    ties = ties[ties["source"].isin(places) & ties["target"].isin(places)]
    edges, counts = [], [0] * len(nodes)
    for tie in ties.sort_values("weight", ascending=False, kind="stable").to_dict("records"):
        one, other = places[tie["source"]], places[tie["target"]]
        place = min(counts[one], counts[other])
        if place < _TIES_LISTED:
            edges.append([one, other, str(tie["description"])[:240], place < _TIES_DRAWN])
            counts[one] += 1
            counts[other] += 1
    # Escaped, a document's "</script>" cannot end the element.
    data = json.dumps({"nodes": nodes, "edges": edges, "total": len(entities)}, ensure_ascii=False)
    page = files(__package__).joinpath("picture.html").read_text(encoding="utf-8")
    return page.replace("GRAPH_DATA", data.replace("<", "\\u003c"))
