"""Judges the SQL in a call: a plain read is a read, a plain insert is a write, and anything else is destructive.

The database's dialect is not known, so the text is read as each of several would read it, and the strictest counts.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tooldeck.config.entry import Effect
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox import verbs, wording
from tooldeck.toolbox.wording import strictest

_PLAIN_QUOTES = r"""'[^']*'|"[^"]*\""""
_ESCAPED_QUOTES = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_BLOCK_COMMENT = r"/\*(?!M?!)(?:(?!/\*|\*/).)*+\*/"  # but not one that nests, or one that MySQL runs
_DIALECTS = (  # the quoted text and the line comments of each
    (rf"{_PLAIN_QUOTES}|`[^`]*`|\[[^\]\[]*\]", r"--[^\n]*"),  # SQLite and SQL Server
    (rf"[Ee]'(?:[^'\\]|\\.|'')*+'|{_PLAIN_QUOTES}", r"--[^\n\r]*"),  # Postgres and DuckDB
    (rf"{_ESCAPED_QUOTES}|`[^`]*`", r"(?:--(?=\s)|#)[^\n]*"),  # MySQL
    (rf"'''.*?'''|\"\"\".*?\"\"\"|{_ESCAPED_QUOTES}|`[^`]*`", r"(?:--|#|//)[^\n]*"),  # BigQuery and Snowflake
)
_LEXERS = [
    re.compile(rf"(?P<comment>{_BLOCK_COMMENT}|{line})|(?P<quoted>{quoted})|/\*|\$\w*\$|[^\W\d][\w$]*|\S", re.DOTALL)
    for quoted, line in _DIALECTS
]
_QUOTED = "_"  # stands for any quoted text or name
_UNREADABLE = re.compile(r"/\*|\$\w*\$")

_READS = {"select", "with", "values", "table", "show", "describe", "desc", "explain"}
# Anywhere in a statement, since a CTE may write, and SQL Server needs no semicolon between statements.
_CHANGES = verbs.words("""
    insert update delete merge drop alter create truncate grant revoke deny into overwrite exec execute kill shutdown
    backup restore dbcc
""")
_READING_PRAGMA = re.compile(r"table_x?info|index_x?info|(table|index|foreign_key|database)_list")
# What may stand before a bracket and change nothing. Any other function may have been written to change things.
_PURE = re.compile(
    r"(json|jsonb|array|regexp|date|time|string|str|to|st|bool|percentile|stddev|var)_\w+|"
    + "|".join(
        verbs.words("""
        select with as from join on using where and or not in exists any all some between like is case when then else
        by having union except intersect distinct values over filter within group limit offset top lateral explain
        materialized conflict count sum total avg min max median stddev variance abs round ceil ceiling floor mod power
        sqrt exp ln log sign random rand cast convert coalesce nullif ifnull isnull nvl if iif greatest least length len
        char_length lower upper trim ltrim rtrim substr substring left right replace concat concat_ws group_concat instr
        position split_part lpad rpad printf format hex typeof date time datetime timestamp julianday strftime unixepoch
        now getdate curdate extract year month day datediff dateadd datepart age row_number rank dense_rank ntile lag
        lead first_value last_value unnest generate_series char varchar decimal numeric version pragma_table_info
        """)
    )
)

_NAMED_SQL = re.compile(r"(raw )?sql( (query|queries|statement|statements|text|string|command|script))?")
_MAY_BE_SQL = {"query", "queries", "statement", "statements", "stmt", "sql", "ddl", "q"}
_SEARCHES = {"search", "find", "搜索"}  # their query is words, even if those are "delete from a list"
_MENTIONS_SQL = re.compile(r"(?<![a-z])(?i:(my|ms|postgre)?sql(ite)?|postgres|duckdb)(?![a-z])|\bSELECT\b")
_OPENS_AS_SQL = re.compile(
    r"(^|; )(explain (\w+ |\( [^)]*\) ){0,2})?(\( )*(select\b|with .* as (\w+ ){0,2}\("
    r"|(insert|replace|merge|upsert) (\w+ ){0,2}into|insert .* values \(|delete ((\w+ )?from|(\S+ ){1,5}where)"
    r"|update ((\S+ ){1,8}set|.* set \S+ (\. \S+ )?=)|(drop|alter|create|rename|refresh) (\w+ ){0,3}"
    r"(table|database|schema|index|view|user|trigger|function|procedure|sequence|role|extension)\b"
    r"|copy .* (from|to) (_|stdin|program)|load data\b|set global\b|do \$"
    # Cypher and GraphQL are no SQL, but what changes data in them must not pass for a read either.
    r"|(create|merge) \(|match \(.* (delete|set|remove|create|merge) |mutation (\w+ )?[({]"
    r"|(truncate|pragma|vacuum|attach|grant|revoke|exec)\b|begin (transaction )?;|call (\S+ ){1,3}\()"
)
_LONGEST_OPENING = 2000  # characters


@dataclass(frozen=True)
class Parameters:
    """The parameters of a tool that hold SQL, or that may."""

    names: tuple[str, ...]
    are_certain: bool  # if not, only a value that opens as SQL is judged as SQL
    at_least: Effect  # `save_query` writes, even if its query only reads

    def effect_of(self, arguments: JsonObject) -> Effect | None:
        """Return what a call does by its SQL, or None if it has none."""
        given = [arguments[name] for name in self.names if arguments.get(name) is not None]
        values = [item for value in given for item in (value if isinstance(value, list) else [value])]
        texts = [str(value) for value in values if self.are_certain or _opens_as_sql(str(value))]
        if not texts:
            return None
        return strictest([self.at_least, *map(effect_of, texts)])


def parameters_among(parameters: Sequence[tuple[str, str]], name: str, description: str) -> Parameters | None:
    """Return those of a tool's parameters, given as names and descriptions, that may hold SQL."""
    words = {parameter: wording.words_in(parameter) for parameter, _ in parameters}
    named = [parameter for parameter, found in words.items() if _NAMED_SQL.fullmatch(" ".join(found))]
    alike = {parameter: about for parameter, about in parameters if _MAY_BE_SQL.intersection(words[parameter][-1:])}
    guesses = wording.guesses_from(name, description)
    is_a_search = any(guess.verb in _SEARCHES and guess.place == "name" for guess in guesses)
    if not named and (is_a_search or not alike):
        return None
    is_mentioned = any(map(_MENTIONS_SQL.search, [name, description.partition(". ")[0], *alike.values()]))
    effects: list[Effect] = ["read" if guess.verb in verbs.RUNS else guess.effect for guess in guesses]
    at_least = strictest(effects or ["read" if _MENTIONS_SQL.fullmatch(name) else "unknown"])
    # `generate_sql(query)` mentions SQL, and takes a question.
    are_certain = bool(named) or (is_mentioned and at_least != "unknown")
    return Parameters(tuple(dict.fromkeys([*named, *alike])), are_certain, at_least)


def effect_of(text: str) -> Effect:
    """Return what running this SQL does."""
    readings = {tuple(_tokens(text, lexer)) for lexer in _LEXERS}
    statements = (
        list(statement)
        for tokens in readings
        for is_end, statement in itertools.groupby(tokens, ";".__eq__)
        if not is_end
    )
    return strictest(["read", *map(_effect_of_statement, statements)])


def _tokens(text: str, lexer: re.Pattern[str]) -> Iterator[str]:
    for found in lexer.finditer(text):
        if found[0] in ("'", '"'):  # never closed, so a database of this dialect would run nothing further
            return
        if not found["comment"]:
            yield _QUOTED if found["quoted"] else found[0].lower()


def _opens_as_sql(text: str) -> bool:
    openings = (" ".join(_tokens(text, lexer))[:_LONGEST_OPENING] for lexer in _LEXERS)
    return any(map(_OPENS_AS_SQL.search, openings))


def _effect_of_statement(tokens: Sequence[str]) -> Effect:
    first, *rest = list(itertools.dropwhile("(".__eq__, tokens)) or [""]
    if any(map(_UNREADABLE.fullmatch, tokens)):
        return "destructive"
    if first == "pragma":
        is_read = bool(rest) and _READING_PRAGMA.fullmatch(rest[0]) and not _CHANGES.intersection(rest)
        return "read" if is_read else "destructive"
    if first == "insert":
        modifiers = list(itertools.takewhile("into".__ne__, rest))
        if modifiers not in ([], ["ignore"], ["or", "ignore"]):
            return "destructive"
        # The table's name stands before a bracket too, and is no function.
        body = itertools.dropwhile(lambda token: token not in ("(", *_READS), rest[len(modifiers) + 1 :])
        return strictest(["write", _effect_of_expressions(list(body))])
    if first == "show" and rest[:1] == ["create"]:
        rest = rest[1:]
    return _effect_of_expressions(rest) if first in _READS else "destructive"


def _effect_of_expressions(tokens: Sequence[str]) -> Effect:
    if _CHANGES.intersection(tokens):
        return "destructive"
    guesses: list[Effect] = []
    for before, name, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if after == "(" and name.isidentifier() and (before == "." or not _PURE.fullmatch(name)):
            guesses.append(wording.guess_from(name).effect)
        elif name == "nextval" or (before, name, after) == ("next", "value", "for"):  # it advances a sequence
            guesses.append("unknown")
    return strictest(["unknown", *guesses]) if guesses else "read"
