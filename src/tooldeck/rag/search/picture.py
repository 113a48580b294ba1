"""Draws the graph as one HTML file that needs no network."""

import json
from importlib.resources import files

from tooldeck.rag.search.snapshot import Snapshot

MOST_DRAWN = 300
_TIES_DRAWN = 4  # for each entity; more would make a hairball
_TIES_LISTED = 20  # once it is clicked
_LONG, _SHORT = 800, 240  # characters of a description


def draw(snapshot: Snapshot) -> str:
    """Return a page that draws the best-connected entities, coloured by community, and can search all of them."""
    index = snapshot.index
    entities, communities = index.tables["entities"], index.tables["communities"]
    top = communities[communities["level"] == 0]
    groups = {key: int(group) for group, keys in zip(top["community"], top["entity_ids"], strict=True) for key in keys}
    ranked = entities.reset_index(drop=True).sort_values("degree", ascending=False, kind="stable")
    nodes = [
        {
            "name": entity["title"],
            "kind": snapshot.type_of(row),
            "about": str(entity["description"])[: _LONG if place < MOST_DRAWN else _SHORT],
            "degree": int(entity["degree"]),
            "group": groups.get(entity["id"], -1),
            "sources": index.sources_of("entities", row)[:8],
        }
        for place, (row, entity) in enumerate(zip(ranked.index, ranked.to_dict("records"), strict=True))
    ]
    places = {node["name"]: place for place, node in enumerate(nodes)}
    table = index.tables["relationships"].sort_values("weight", ascending=False, kind="stable")
    table = table[table["source"].isin(places) & table["target"].isin(places)]
    ties = [(places[tie["source"]], places[tie["target"]], str(tie["description"])) for tie in table.to_dict("records")]
    edges, counts = [], [0] * len(nodes)
    # The ties among the drawn entities get their places first. The others keep fewer, so that the file stays small.
    for one, other, description in sorted(ties, key=lambda tie: max(tie[:2]) >= MOST_DRAWN):
        place, is_in_picture = min(counts[one], counts[other]), max(one, other) < MOST_DRAWN
        if place < (_TIES_LISTED if is_in_picture else _TIES_DRAWN):
            edges.append([one, other, description[:_SHORT], is_in_picture and place < _TIES_DRAWN])
            counts[one] += 1
            counts[other] += 1
    # Escaped, a document's "</script>" cannot end the element.
    data = json.dumps({"entities": nodes, "ties": edges, "mostDrawn": MOST_DRAWN}, ensure_ascii=False)
    page = files(__package__).joinpath("picture.html").read_text(encoding="utf-8")
    return page.replace("GRAPH_DATA", data.replace("<", "\\u003c"))
