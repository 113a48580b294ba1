"""Keeps keys out of messages, logs and the model's context.

A diagnostic loses whatever may be a secret (`mask`). Data loses only those that its source could know (`Secrets`).
"""

import functools
import html
import os
import re
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

from tooldeck.jsontypes import Json, with_texts

HIDDEN = "***"
_SHORTEST = 6  # hiding shorter values would blank out ordinary words and numbers
_LONGEST_WORD = 15
_MOST_TOKENS = 2048
_MOST_SYMBOLS = 32  # in a pattern, where each is slow to compile

_SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|passphrase|credentials?|authorization|auth|cookie|signature)$|(^|[_-])(pat|pass|sig|ak)$",
    re.IGNORECASE,
)
# Keys that only name or order things.
_PLAIN_KEY_NAME = re.compile(
    r"(sort|order|group|primary|foreign|partition|hash|range|row|cache|routing|object|project|space|issue|public)[_-]?key$",
    re.IGNORECASE,
)
_OWN_KEY_NAME = re.compile(r"(OPENAI|AZURE_OPENAI|ANTHROPIC|GEMINI|GOOGLE|DASHSCOPE|DEEPSEEK|TOOLDECK)_API_KEY")
_ID_NAME = re.compile(r"(id|ref|project|workspace|org|tenant|team|account)$", re.IGNORECASE)
_WORDS = re.compile(r"[a-z]{2,12}([_.][a-z]{2,12})+")
_QUERY_VALUE = re.compile(r"([?&][\w.-]{1,64}=)[^&\s\"'<>]+")
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,128}:)([^/\s]{1,256})(?=@)")
_BEARER = re.compile(r"\b(Bearer\s+)(?=[\w.~+/=-]*\d)[\w.~+/=-]{8,}")
# Digits among letters, a UUID or a very long run. Such an id in a URL's path is the key on hosts such as ModelScope.
_RANDOM = re.compile(r"\d[a-z]+\d+[a-z]|[a-z]\d+[a-z]+\d|[\da-f]{10}|[a-z\d]{24}", re.IGNORECASE)
_SPELT_OUT = re.compile(rf"(?:[A-Za-z0-9]*[^A-Za-z0-9]){{0,{_MOST_SYMBOLS}}}[A-Za-z0-9]*")
# Any one character, escaped or not. Where that is in doubt it takes too much, and never too little.
_BACKSLASHED = r"ud[89ab][\da-f]{2}\\+u[\da-f]{4}|(?-i:U)[\da-f]{8}|u[\da-f]{4}|x[\da-f]{2}(?:\\+x[89ab][\da-f])*"
_PERCENTED = r"%(?:25)?[\da-f]{2}(?:%(?:25)?[89ab][\da-f])*"
_ANY_CHARACTER = rf"(?is:\\*(?:(?<=\\)(?:{_BACKSLASHED})|{_PERCENTED}|&#?\w{{1,12}};|.))"
_NAMING_KEYWORDS = ("name", "required", "$ref")

# Each is replaced whole and never mutated, so that other threads can read it without the lock.
_known: frozenset[str] = frozenset()
_own: frozenset[str] = frozenset()
_borrowed: Counter[str] = Counter()
_tokens: tuple[str, ...] = ()  # the latest used first
_adding = threading.Lock()


def is_secret_name(name: str) -> bool:
    """Return whether a variable, header or flag of this name holds a secret."""
    return bool(_SECRET_NAME.search(name)) and not _PLAIN_KEY_NAME.search(name)


def secrets_in(name: str, value: str) -> list[str]:
    """Return the value, if its name says that it is secret, and the passwords of any URLs in it."""
    passwords = [unquote(password) for _, password in _URL_PASSWORD.findall(value)]
    return [value, *passwords] if is_secret_name(name) and not _is_setting(name, value) else passwords


def is_plain_word(value: str) -> bool:
    """Return whether data might hold a value by chance, so that a guess from its name is no reason to hide it there."""
    key = _key_in(value)
    return key.isalpha() and len(key) <= _LONGEST_WORD


def remember(value: str | None, *, own: bool = False) -> None:
    """Hide this value from now on. One of our `own`, such as the model's key, is hidden in every server's data."""
    global _known, _own
    value = _key_in(value or "")
    if value:
        with _adding:
            _known |= {value}
            if own:
                _own |= {value}


def remember_token(value: str | None) -> None:
    """Hide a login's token. Call it each time that the token is sent.

    Users and renewals never end, so only the latest tokens are kept.
    """
    global _tokens
    token = _key_in(value or "")
    if token:
        with _adding:
            _tokens = (token, *(other for other in _tokens if other != token))[:_MOST_TOKENS]


def borrow(credentials: Iterable[str]) -> None:
    """Hide users' credentials in diagnostics until they are given back. They are too many to remember for ever."""
    global _borrowed
    with _adding:
        _borrowed = _borrowed + Counter(filter(None, map(_key_in, credentials)))


def give_back(credentials: Iterable[str]) -> None:
    """Stop hiding borrowed credentials. Call it once nothing that was given them is running."""
    global _borrowed
    with _adding:
        _borrowed = _borrowed - Counter(map(_key_in, credentials))


def remember_named(values: Mapping[str, str] = os.environ) -> None:
    """Hide the values whose names say that they are secret, and passwords inside URLs."""
    for name, value in values.items():
        for secret in secrets_in(name, value):
            remember(secret, own=secret == value and bool(_OWN_KEY_NAME.fullmatch(name)))


def remember_url(url: str) -> None:
    """Hide the parts of a URL that can be a key: its password, and query values and path segments that look it."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return
    remember(unquote(parts.password or ""))
    query = dict(parse_qsl(parts.query))
    remember_named(query)
    unnamed = [value for name, value in query.items() if not _ID_NAME.search(name)]
    for value in [*unnamed, *parts.path.split("/")]:
        if len(value) >= 10 and _RANDOM.search(value):
            remember(value)


def mask(text: str) -> str:
    """Return a diagnostic with the known secrets hidden, and whatever is shaped like one."""
    text = _without([*_known, *_borrowed, *_tokens], text)
    for pattern in (_QUERY_VALUE, _URL_PASSWORD, _BEARER):
        text = pattern.sub(rf"\g<1>{HIDDEN}", text)
    return text


class Secrets:
    """Hides the secrets that one server could know.

    Those are our own and the known ones in its `settings`, apart from plain words, and its user's `credentials`.
    """

    def __init__(self, settings: Iterable[str] = (), credentials: Iterable[str] = ()) -> None:
        given = "\n".join(settings)
        given += "\n" + unquote(given)
        found = _own | set(_tokens) | {secret for secret in _known if secret in given}
        self._values = [secret for secret in found if not is_plain_word(secret)]
        self._values += filter(None, map(_key_in, credentials))

    def hide(self, text: str) -> str:
        """Return the text with the secrets hidden, and otherwise intact."""
        return _without(self._values, text)

    def hide_in(self, data: Json) -> Json:
        """Return the data with the secrets hidden in every string, but not in its keys."""
        return with_texts(data, self.hide)

    def hide_in_schema(self, schema: Json) -> Json:
        """Return a schema with the secrets hidden, except in names.

        A secret default is dropped, or it would be sent back as asterisks.
        """
        if isinstance(schema, list):
            return [self.hide_in_schema(item) for item in schema]
        if not isinstance(schema, dict):
            return self.hide_in(schema)
        kept = {}
        for key, value in schema.items():
            is_name = key in _NAMING_KEYWORDS and not isinstance(value, dict)
            shown = value if is_name else self.hide_in_schema(value)
            if key != "default" or isinstance(value, dict) or shown == value:
                kept[key] = shown
        return kept


def _key_in(value: str) -> str:
    """Return a key without its scheme, or "" if it is too short to hide."""
    key = re.sub(r"^(Bearer|Basic|Token)\s+", "", value.strip(), flags=re.IGNORECASE)
    return key if len(key) >= _SHORTEST else ""


def _is_setting(name: str, value: str) -> bool:
    """Return whether a value whose name suggests a key is only a key's file, or a field's name such as `created_at`."""
    if os.path.isabs(value) and os.path.exists(value):  # noqa: PTH110, PTH117 - Path raises on a value too long
        return True
    return name.lower().endswith(("key", "auth")) and "api" not in name.lower() and bool(_WORDS.fullmatch(value))


def _without(values: Iterable[str], text: str) -> str:
    for value in sorted(values, key=len, reverse=True):
        if _surest_part(value) in text:  # a pattern is slow to make, and a service has thousands of secrets
            text = _any_spelling(value).sub(HIDDEN, text)
    return text


@functools.lru_cache(4096)
def _surest_part(value: str) -> str:
    """Return the value's longest run of characters that no encoder escapes."""
    runs: list[str] = re.findall("[A-Za-z0-9]*", value)
    return max(runs, key=len)


@functools.lru_cache(1024)
def _any_spelling(value: str) -> re.Pattern[str]:
    """Return a pattern for a value as it is, or as any encoder of JSON (nested too), a repr, a URL or HTML has it.

    One with very many symbols is known by its beginning, and the rest of it is only counted off.
    """
    beginning = _SPELT_OUT.findall(value)[0]
    spelt = "".join(map(_spellings_of, beginning))
    if beginning == value:
        return re.compile(spelt)
    return re.compile(f"{re.escape(value)}|{spelt}{_ANY_CHARACTER}{{0,{len(value) - len(beginning)}}}")


def _spellings_of(character: str) -> str:
    """Return a pattern for a character, escaped or not.

    No text may match in two ways, or a near miss would take exponential time.
    """
    if character.isascii() and character.isalnum():
        return character
    code, slashes = ord(character), r"\\{0,8}+"  # none, if a backslash just before has taken them all
    utf8 = character.encode(errors="replace")
    utf16 = character.encode("utf-16-be", "replace").hex(" ", 2).split()
    escapes = [
        "".join(f"{slashes}u{unit}" for unit in utf16),
        "".join(f"(?:%25|%|{slashes}x){byte:02x}" for byte in utf8),
        f"&#0*{code};|&#x0*{code:x};",
    ]
    if not character.isascii():
        escapes.append(f"{slashes}(?:x{code:02x}|u{code:08x})")
    if character in '&<>"':
        escapes.append(html.escape(character))
    if character in "\n\r\t":
        escapes.append(slashes + repr(character)[2])
    if character == " ":
        escapes.append(r"\+")
    itself = r"(?<=\\)" if character == "\\" else re.escape(character)
    return f"(?:(?i:{'|'.join(escapes)})|{slashes}{itself})"
