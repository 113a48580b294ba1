"""Guesses what a tool does from the verbs in its name and in the opening of its description.

Taking a write for a read is the dangerous mistake, so any sign of a write outweighs a sign of a read.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tooldeck.config.entry import MILDEST_FIRST, Effect
from tooldeck.toolbox import verbs

_CONJUNCTIONS = {"and", "or", "then", ",", "/", "&", "并", "和", "或", "及", "然后", "、", "，"}
_PARTICLES = {"in", "out", "up", "off", "down", "back"}
_DETERMINERS = {"a", "an", "the", "it", "them", "all", "its", "their", "this", "that", "any"}
_PREAMBLE = {"this", "a", "the", "tool", "function", "use", "used", "to", "that", "will", "can", "allows", "you", "is"}
_ARITHMETIC = {"add", "two", "number", "numbers", "integers", "ints", "floats"}
_REPORTS = {"status", "history", "info", "details", "stats", "summary"}
_OPENING = 300  # characters
_LONGEST_OBJECT = 5  # words after a verb in a description

_OBJECTS = {word for _, objects in verbs.DESTRUCTIVE_PAIRS for word in objects}
_CHINESE = sorted((word for word in {*verbs.EFFECTS, *_OBJECTS, *_CONJUNCTIONS} if not word.isascii()), key=len)[::-1]
_WORD = re.compile(
    # With these neighbours a Chinese verb describes a thing: "已删除" (deleted), "查询条件" (search terms).
    rf"(?:[已被未]\w\w|(?:{'|'.join(word for word in _CHINESE if word in verbs.EFFECTS)})(?:的|条件|结果|时间|日期))"
    rf"|{'|'.join(_CHINESE)}|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[,/&]|[\u4e00-\u9fff]"
)


class Guess(NamedTuple):
    """An effect, with the verb that suggests it."""

    effect: Effect = "unknown"
    verb: str = ""
    place: str = "name"

    @property
    def reason(self) -> str:
        """Why, in words for people."""
        return "nothing says" if self.effect == "unknown" else f'"{self.verb}" in its {self.place}'

    @property
    def only_adds(self) -> bool:
        """Whether the verb is one that changes nothing which was there before."""
        return self.effect == "write" and self.verb in verbs.ADDS


def strictest(effects: Iterable[Effect]) -> Effect:
    """Return the effect that calls for the most care."""
    return max(effects, key=MILDEST_FIRST.index)


def words_in(text: str) -> list[str]:
    """Split a name or a sentence into lower-case words. `check_out` and `logIn` each become one."""
    words: list[str] = []
    for word in map(str.lower, _WORD.findall(text)):
        if words and word in _PARTICLES and words[-1] + word in verbs.EFFECTS:
            words[-1] += word
        elif word == "drop" and "drag" in words:  # a gesture
            continue
        else:
            words.append(word)
    return words


def guess_from(name: str, description: str = "") -> Guess:
    """Return what a tool's name says. Its description decides if the name does not, and may make it stricter."""
    return _strictest_of(guesses_from(name, description))


def guesses_from(name: str, description: str) -> list[Guess]:
    """Return a guess for each verb that counts, in the name and then in the description."""
    words = words_in(name)
    if _ARITHMETIC.issuperset(words) and "add" in words:
        return []
    named = [_clause(clause) for clause in _split(words) if _verbs_in(clause)]
    described = list(_in_description(description))
    if _strictest_of([*named, *described]).effect in ("read", "unknown") and _has_another_verb(words, description):
        return [Guess(), *named, *described]
    if _strictest_of(named).effect == "unknown":
        return described or named
    if _is_in_doubt(words, named, described):
        return [Guess(), *filter(_is_plain, described)]
    is_verb = _opening_verb(description) in words  # as in `list_push`, "Push a value"
    return named + [guess for guess in described if guess.verb in verbs.RUNS or _is_plain(guess) or is_verb]


def _has_another_verb(words: Sequence[str], description: str) -> bool:
    """Return whether a word of the name that is not among our verbs is used as one, as in `read_and_ack`."""
    pairs = [(before[-1], after[0]) for before, after in itertools.pairwise(_split(words))]
    joined = [after for before, after in pairs if before in verbs.EFFECTS and before not in verbs.ALSO_NOUNS]
    return any(word in words and word not in verbs.EFFECTS for word in [*joined, _opening_verb(description)])


def _opening_verb(description: str) -> str:
    """Return the first word of a description if an article follows it, which shows that it is a verb."""
    first, second, *_ = [*_opening_words(description), "", ""]
    return _base_form(first) if second in ("a", "an", "the") else ""


def _is_in_doubt(words: Sequence[str], named: Sequence[Guess], described: Sequence[Guess]) -> bool:
    """Return whether the name's one verb is probably a noun, as in `transfer_history` or `simulate_query`."""
    if len(named) > 1 or len(words) == 1:
        return False
    verb, is_described_as_read = named[0].verb, _strictest_of(described).effect == "read"
    if named[0].effect == "read":
        return verb == words[-1] and verb not in verbs.GETS and bool(described) and not is_described_as_read
    return verb in verbs.ALSO_NOUNS and (is_described_as_read or words[-1] in _REPORTS)


def _is_plain(guess: Guess) -> bool:
    return guess.effect != "unknown" and guess.verb not in verbs.ALSO_NOUNS


def _clause(words: Sequence[str]) -> Guess:
    """Judge a name, or one side of its "and". The first verb decides, unless that may be a noun."""
    first, *later = _verbs_in(words)
    guess = _with_object(first, words[-1:] if first not in verbs.RUNS else words)
    may_be_a_noun = first in verbs.ALSO_NOUNS or (guess.effect == "read" and first not in verbs.GETS)
    if not may_be_a_noun:
        return guess
    others = [_with_object(verb, words) for verb in later if verb not in verbs.ALSO_NOUNS]
    changes = [other for other in others if other.effect != "read"]
    if changes:  # `list_delete`, `refund_create`
        return _strictest_of([guess, *changes])
    if others and guess.effect != "read" and not (first in verbs.RUNS and guess.effect == "destructive"):
        # `order_get` is a read, but `share_list` may be either.
        return others[0] if others[0].verb in verbs.GETS else Guess()
    return guess


def _opening_words(description: str) -> list[str]:
    """Return the words of the first sentence, without any label or preamble."""
    opening = re.sub(r"^\s*(\[[^\]]*\]|\([^)]*\)|[\w ]{1,20}\|)", "", description[:_OPENING]).strip()
    words = words_in(re.split(r"[.!?:;](?:\s|$)|[\n。；！]", opening)[0])
    return list(itertools.dropwhile(_PREAMBLE.__contains__, words))


def _in_description(description: str) -> Iterator[Guess]:
    """Yield a guess for the verb that opens the first sentence, and for each that is joined to it."""
    words = _opening_words(description)
    clauses = _split([word for word in words if word in verbs.EFFECTS or not word.endswith("ly")])
    follows_a_bare_verb = True
    for position, clause in enumerate(clauses):
        verb, rest = _base_form(clause[0]), clause[1 : 1 + _LONGEST_OBJECT]
        if not all(map(str.isascii, clause)):
            found = _verbs_in(clause)
            # A Chinese sentence may put its verb anywhere: "根据名称删除文件".
            candidates = (
                found[:1] if verb in verbs.GETS else found[:1] + [v for v in found if v not in verbs.ALSO_NOUNS]
            )
            yield from (_with_object(candidate, clause)._replace(place="description") for candidate in candidates)
        elif verb in verbs.EFFECTS and (follows_a_bare_verb or _DETERMINERS.intersection(rest[:1])):
            # Many a search is described as "Run a query".
            objects = [word for word in rest if word != "query"] if verb in verbs.RUNS else rest[-1:]
            yield _with_object(verb, objects)._replace(place="description")
        elif position == 0:
            yield Guess()  # so that a later "and show it" cannot make it a read
        follows_a_bare_verb = follows_a_bare_verb and verb in verbs.EFFECTS and not rest


def _with_object(verb: str, words: Sequence[str]) -> Guess:
    if verb in ("exec", "execute") and verb in words[-1:]:  # with no object, it runs whatever it is given
        return Guess("destructive", verb)
    if any(verb in kinds and objects.intersection(words) for kinds, objects in verbs.DESTRUCTIVE_PAIRS):
        return Guess("destructive", verb)
    return Guess(verbs.EFFECTS[verb], verb)


def _base_form(word: str) -> str:
    forms = (word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word))
    return next((form for form in forms if form in verbs.EFFECTS), word)


def _split(words: Sequence[str]) -> list[list[str]]:
    return [list(group) for is_joint, group in itertools.groupby(words, _CONJUNCTIONS.__contains__) if not is_joint]


def _verbs_in(words: Sequence[str]) -> list[str]:
    return [word for word in words if word in verbs.EFFECTS]


def _strictest_of(guesses: Iterable[Guess]) -> Guess:
    """Return the first of the strictest guesses. One that changes things counts for more than one that adds."""
    return max(guesses, key=lambda guess: (MILDEST_FIRST.index(guess.effect), not guess.only_adds), default=Guess())
