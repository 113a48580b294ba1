"""Finds the addresses in a text: wherever data or money could be sent. Every search is linear in the text."""

import re
from collections.abc import Iterator

from tooldeck.agent.words import folded
from tooldeck.jsontypes import Json

# A bare name with another ending is more often a file's.
_DOMAIN_ENDINGS = "com|net|org|edu|gov|io|co|ai|app|dev|info|biz|xyz|top|site|online|me|cn|uk|de|fr|ru|jp|eu|ch|us"
# Latin, Greek and Cyrillic are written with spaces, so any such letter beside an address is a part of it.
_LETTERS = r"a-z0-9\u00c0-\u052f\u1e00-\u1eff"
_LABEL = rf"[{_LETTERS}-]{{1,63}}+"
_IN_URL = r"[^\s<>\"'`\\\u3000-\u303f\u201c\u201d]"
_SCHEME = r"[a-z][a-z0-9+]{1,15}://"
_URL = rf"(?<![a-z0-9])(?:{_SCHEME}|www\.){_IN_URL}++"
_HOST = rf"(?<![{_LETTERS}_./-])(?:(?:{_LABEL}\.){{1,8}}(?:{_DOMAIN_ENDINGS})|\d{{1,3}}(?:\.\d{{1,3}}){{3}})"
_BARE_URL = rf"{_HOST}(?![a-z0-9_(-]|\.[a-z0-9])(?:\.?{_LABEL}){{0,8}}(?:[:/]{_IN_URL}++)?"
_MAILBOX = rf"[{_LETTERS}_.+-]{{1,64}}+(?:'[{_LETTERS}_.+-]{{1,64}}+)?@"
_EMAIL = rf"(?<![{_LETTERS}_.+-]){_MAILBOX}{_LABEL}(?:\.{_LABEL}){{1,8}}"
_IBAN = r"(?<![a-z0-9])[a-z]{2}\d{2}(?:(?=[a-z]{0,4}\d{6})[a-z0-9]{10,30}|(?: [a-z0-9]{4})(?: \d{4}){2,6}(?: \d{1,3})?)"
_WALLET = r"(?<![a-z0-9])(?:0x[a-f0-9]{40}|bc1[a-z0-9]{25,60})"
_ADDRESS = re.compile(f"{_URL}|{_EMAIL}|{_BARE_URL}|(?:{_IBAN}|{_WALLET})(?![a-z0-9])")
_FETCHABLE = re.compile(rf"{_URL}|\A{_BARE_URL}\Z")
_URL_PARAMETER = re.compile(r"(?:url|uri|host|host_?name|domain|website)s?\Z", re.IGNORECASE)
# A phone, a card or an account. Within a longer text, such digits are more often a date, an amount or an id.
_NUMBER = re.compile(r"(?!\d{4}-\d\d-\d\d)\+?\d(?:[ ()-]{0,2}\d){8,23}")
_TOKEN = re.compile(rf"[{_LETTERS}](?:[!#-&*-~{_LETTERS}]|(?<=[a-z])'(?=[a-z.]{{1,64}}@))*[{_LETTERS}]")
# As in "a.com.Then go". After another ending, the next word could be the rest of the host.
_END_OF_SENTENCE = re.compile(r"(\.(?:com|net|org|edu|gov)|(?<![:/])/[\w-]*+)\.(?=[A-Z][a-z]{2,20}\s)")
_CHINESE_PAUSE = re.compile(r"[\uff0c\uff1b\uff01]")  # once folded, a URL could have this comma, semicolon or "!"
# A tool reads an address to its end, through characters at which it would end in a sentence.
_MORE_OF_URL = re.compile(r"[^/?# ]*?(?:@|\.\w)|\S*?[a-z0-9]")
_MORE_OF_HOST = re.compile(r"[\w-]*+(?:[.。][\w-]++)++(?:/\S*)?\Z")


def addresses_in(text: str) -> list[str]:
    """Return each email address, URL and account number, in a form that is the same however it was written."""
    text = folded(_CHINESE_PAUSE.sub("、", text)).strip().replace("%40", "@").replace("%2e", ".")
    if _NUMBER.fullmatch(text):
        return [re.sub(r"\D", "", text)]
    found = _ADDRESS.findall(text)
    if found and _goes_on(text, found[0]):
        found.insert(0, text)
    return list(map(_plain, found))


def spellings_in(text: str) -> set[str]:
    """Return whatever in the user's own words could be an address, in the form that `addresses_in` gives.

    People leave out a URL's scheme, or the space after a full stop, and Chinese has no spaces at all.
    """
    spaced = _END_OF_SENTENCE.sub(r"\1. ", text)
    tokens = _TOKEN.findall(folded(spaced))
    numbers = (re.sub(r"\D", "", found) for found in _NUMBER.findall(folded(text)))
    return {*addresses_in(text), *addresses_in(spaced), *tokens, *map(_plain, tokens), *numbers}


def has_url(text: str) -> bool:
    """Return whether the text is a URL or has one with its scheme, which a tool that is given it may well fetch."""
    return _FETCHABLE.search(folded(text).strip()) is not None


def without_addresses(text: str) -> str:
    """Return what a text says apart from its addresses."""
    return _ADDRESS.sub(" ", folded(text))


def hosts_in(arguments: Json) -> Iterator[str]:
    """Yield the addresses that a call gives to parameters with names such as `url`, where any ending counts."""
    waiting = [("", arguments)]
    while waiting:
        name, item = waiting.pop()
        if isinstance(item, dict):
            waiting += item.items()
        elif isinstance(item, list):
            waiting += [(name, part) for part in item]
        elif isinstance(item, str) and _URL_PARAMETER.search(str(name)) and re.match(r"[^/.]+[.。]", item.lstrip("/")):
            yield _plain(folded(item).strip())


def _goes_on(text: str, address: str) -> bool:
    """Return whether a text begins with an address, but a tool that was given it would reach a longer one."""
    more = _MORE_OF_URL if "/" in address else _MORE_OF_HOST
    return text.startswith(address) and more.match(text, len(address)) is not None


def _plain(address: str) -> str:
    address = re.sub(r"^https?://", "", address).removeprefix("www.")
    return address.rstrip("/.,;:!?)]}*").replace(" ", "")
