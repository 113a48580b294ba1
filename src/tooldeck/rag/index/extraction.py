"""Finds entities and relationships without a model: by capitals in English, by part of speech in Chinese."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

from tooldeck.rag.index.chunks import plain_title, sentences
from tooldeck.rag.words import COMMON, HAN, WORD, Gazetteer, content_words, name_key, outermost, tag_chinese

_JOINERS = frozenset({"of", "the", "de", "del", "der", "di", "da", "du", "la", "le", "van", "von", "al", "bin"})
_GAP = re.compile(r"[ \n]|\s?[-&]\s?|['’]|\. ?")
_CALENDAR = re.compile(
    r"january|february|march|april|may|june|july|august|september|october|november|december"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day|mrs?|ms|dr"
)
_WORK = re.compile(r"《([^《》\n]{2,30})》")
# jieba takes 天亮 and 荣国府 for people and 哥哥 for a place, so which sort of name it saw is not stored.
_CHINESE_KINDS = {"nr": "PERSON", "nrfg": "PERSON", "nrt": "NAME", "ns": "NAME", "nt": "NAME", "nz": "NAME"}
_LONGEST_NAME = 8  # words
_LONGEST_QUOTE = 300  # characters
_TOPICS = 3  # the commonest words, which describe a passage that has no two names to relate


@dataclass
class Occurrences:
    """The passages that an entity or a relationship occurs in, and the first sentences that show it."""

    passages: list[int] = field(default_factory=list)
    quotes: list[str] = field(default_factory=list)

    def add(self, passage: int, quote: str, *, leads: bool = False) -> None:
        """Note one more passage. A quote that `leads` goes first."""
        if self.passages[-1:] == [passage]:
            return
        self.passages.append(passage)
        if quote not in self.quotes:
            self.quotes = ([quote, *self.quotes] if leads else [*self.quotes, quote])[:2]


@dataclass
class Graph:
    """The entities and their relationships. An entity is known by its position in `names` and `kinds`."""

    names: list[str]
    kinds: list[str]
    entities: dict[int, Occurrences] = field(default_factory=dict)
    relationships: dict[tuple[int, int], Occurrences] = field(default_factory=dict)


def extract(texts: Sequence[str], subjects: Sequence[str]) -> Graph:
    """Collect the corpus's names, then find each wherever it occurs.

    A name is related to the next name in its sentence and to the subject of its passage.
    """
    spellings = Counter(word for text in texts for word in WORD.findall(text))
    candidates = [_candidates(text, title, spellings) for text, title in zip(texts, subjects, strict=True)]
    kinds: dict[str, tuple[str, str]] = {}
    times = Counter(chain.from_iterable(candidates))
    for name, kind in chain.from_iterable(names.items() for names in candidates):
        # jieba sometimes takes the next word into a person's name, as in 贾政娶.
        if not (kind == "PERSON" and times[name] == 1 and any(times[name[:end]] for end in range(2, len(name)))):
            kinds.setdefault(name_key(name), (" ".join(name.split()).upper(), "NAME" if kind == "PERSON" else kind))
    graph = Graph([name for name, _ in kinds.values()], [kind for _, kind in kinds.values()])
    gazetteer = Gazetteer(graph.names)

    for passage, (text, title, own) in enumerate(zip(texts, subjects, candidates, strict=True)):
        about = gazetteer.positions.get(name_key(plain_title(title)))
        lines = [" ".join(sentence.split()).lstrip("# ") for sentence in sentences(_unwrap(text))]
        body = [line for line in lines if line and line != title] or [title]
        if about is not None:
            graph.entities.setdefault(about, Occurrences()).add(passage, _quote(body[0], 0), leads=True)
        for sentence in [*body, title]:
            mentions = [
                mention
                for mention in gazetteer.find(sentence)
                if _is_name(sentence[mention.start : mention.end], own, spellings)
            ]
            for mention in mentions:
                graph.entities.setdefault(mention.name, Occurrences()).add(passage, _quote(sentence, mention.start))
            whole = outermost(mentions)
            pairs = [(first.name, second) for first, second in pairwise(whole)]
            pairs += [(about, mention) for mention in whole if about is not None]
            for one, other in pairs:
                if one != other.name:
                    pair = (min(one, other.name), max(one, other.name))
                    graph.relationships.setdefault(pair, Occurrences()).add(passage, _quote(sentence, other.start))
    return graph


def _candidates(text: str, title: str, spellings: Counter[str]) -> dict[str, str]:
    """Return the names in one passage, each with its kind."""
    names = dict.fromkeys(_english(text, spellings), "NAME") | dict(_chinese(text))
    if len(names) < 2:
        words = Counter(word for word in content_words(text) if word.isalpha() and (HAN.match(word) or len(word) > 3))
        names = {word: "TOPIC" for word, _ in words.most_common(_TOPICS)} | names
    if any(char.isalpha() for char in title):
        names.setdefault(plain_title(title), "TOPIC")
    return names


def _is_name(spelt: str, own: dict[str, str], spellings: Counter[str]) -> bool:
    """Return whether a name known from elsewhere is meant here: "New" in "New York" is not, nor is "apple"."""
    if spelt in own or HAN.search(spelt):
        return True
    return not spelt[0].islower() and not spellings[spelt.lower()]


def _english(text: str, spellings: Counter[str]) -> Iterator[str]:
    """Yield the runs of capitalised words, less those that only begin a sentence."""

    def is_ordinary(word: str) -> bool:
        lower = word.lower()
        return lower in COMMON or bool(_CALENDAR.fullmatch(lower)) or spellings[lower] > spellings[word]

    for sentence in sentences(_unwrap(text)):
        for run in _capitalised(sentence):
            while run and (run[0][0].islower() or run[0][0].lower() in COMMON - {"d", "m", "s", "t"}):
                run = run[1:]
            if len(run) > 1 and run[0].start() == 0 and is_ordinary(run[0][0]):
                run = run[1:]
            # "Bank of England" is a name, and so is "England".
            tails = [run[after:] for after in range(1, len(run)) if run[after - 1][0] == "of"]
            for words in (run, *tails):
                words = _trim(words)
                if 1 < len(words) <= _LONGEST_NAME or (len(words) == 1 and not is_ordinary(words[0][0])):
                    yield sentence[words[0].start() : words[-1].end()]


def _capitalised(sentence: str) -> Iterator[list[re.Match[str]]]:
    run: list[re.Match[str]] = []
    for word in WORD.finditer(sentence):
        if run and not _GAP.fullmatch(sentence, run[-1].end(), word.start()):
            yield run
            run = []
        if word[0][0].isupper() or (run and word[0] in _JOINERS):
            run.append(word)
        elif run:
            yield run
            run = []
    yield run


def _trim(words: list[re.Match[str]]) -> list[re.Match[str]]:
    capitals = [place for place, word in enumerate(words) if word[0] not in _JOINERS]
    return words[capitals[0] : capitals[-1] + 1] if capitals else []


def _chinese(text: str) -> Iterator[tuple[str, str]]:
    tagged = tag_chinese(text)
    times = Counter(word for word, _ in tagged)
    for word, tag in tagged:
        if tag in _CHINESE_KINDS:
            yield word, _CHINESE_KINDS[tag]
        elif tag == "x" or (tag == "i" and len(word) == 3):  # unknown to the dictionary, or too short for an idiom
            yield word, "NAME"
        elif tag in ("n", "vn") and word not in COMMON and (len(word) > 2 or times[word] > 1):
            yield word, "TOPIC"
    yield from ((title, "WORK") for title in _WORK.findall(text))


def _unwrap(text: str) -> str:
    return re.sub(r"(?<=[a-z,])\n(?=[a-z])", " ", text)


def _quote(sentence: str, position: int) -> str:
    start = max(0, min(position - _LONGEST_QUOTE // 2, len(sentence) - _LONGEST_QUOTE))
    return sentence[start : start + _LONGEST_QUOTE]
