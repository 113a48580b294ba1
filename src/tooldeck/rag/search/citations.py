"""Turns GraphRAG's references, such as [Data: Reports (4, 5)], into the names of documents."""

import re
from collections.abc import Iterator

from tooldeck.rag.index.contents import Floats, Index
from tooldeck.rag.words import listed

_CITATION = re.compile(r"[\[【]\s*(?:Data|数据|资料)\s*[:：]([^\[\]【】]{0,400})[\]】]", re.IGNORECASE)
_GROUP = re.compile(r"([^\W\d]+)\s*[(（]([^()（）]*)[)）]")
_UNFINISHED = re.compile(r"[\[【][^\[\]【】]{0,410}\Z")
_TABLES = {
    "text_units": ("source", "来源", "源"),
    "community_reports": ("report", "报告"),
    "entities": ("entit", "实体"),
    "relationships": ("relation", "关系"),
    "covariates": ("claim", "声明", "主张"),
}
_MOST_NAMES = 5


class Citations:
    """Resolves an answer's references as it streams. `relevance` orders the passages behind a broad one."""

    def __init__(self, index: Index, relevance: Floats) -> None:
        self.cited: dict[str, None] = {}
        self._index, self._relevance = index, relevance
        self._held = ""

    def feed(self, text: str) -> str:
        """Return the text that is ready; what may be the start of a reference is held back."""
        text = self._held + text
        unfinished = _UNFINISHED.search(text)
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        return self.resolve(text[:cut])

    def finish(self) -> str:
        """Return the text that was still held back."""
        held, self._held = self._held, ""
        return held

    def resolve(self, text: str) -> str:
        """Return a whole text, with each reference replaced."""
        return _CITATION.sub(self._replace, text)

    def documents(self, passages: list[int]) -> str:
        """Return the passages' files, the most relevant first. They count as cited."""
        ranked = sorted(passages, key=lambda passage: (-self._relevance[passage], passage))
        names = list(dict.fromkeys(self._index.sources[passage] for passage in ranked))
        self.cited |= dict.fromkeys(names[:_MOST_NAMES])
        return listed(names, _MOST_NAMES)

    def _replace(self, citation: re.Match[str]) -> str:
        passages = [passage for group in _GROUP.findall(citation[1]) for passage in self._passages(*group)]
        if passages:
            return f"[Source: {self.documents(passages)}]"
        return "[Source: none in the documents]"  # an invented id, or the model's general knowledge

    def _passages(self, label: str, ids: str) -> Iterator[int]:
        table = next((table for table, starts in _TABLES.items() if label.casefold().startswith(starts)), "")
        numbers = [int(number) for number in re.findall(r"\d{1,9}", ids)]
        if table == "text_units":  # these are cited by position, whatever their human_readable_id
            yield from (number for number in numbers if number < len(self._index.texts))
        elif table in self._index.tables:
            column = self._index.tables[table]["community" if table == "community_reports" else "human_readable_id"]
            for row in column.astype(int).isin(numbers).to_numpy().nonzero()[0]:
                yield from self._index.passages_of(table, int(row))
