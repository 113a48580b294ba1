"""Finds the addresses in a text: wherever data or money could be sent. Every search is linear in the text."""

import re
import unicodedata

# A bare name with another ending is more often a file's.
_DOMAIN_ENDINGS = "com|net|org|edu|gov|io|co|ai|app|dev|info|biz|xyz|top|site|online|me|cn|uk|de|fr|ru|jp|eu|ch|us"
_IN_URL = r"[^\s<>\"'`\\\u3000-\u303f\u201c\u201d]"
_URL = rf"(?:\b[a-z][a-z0-9+]{{1,15}}://|\bwww\.){_IN_URL}++"
_HOST = rf"(?<![a-z0-9_./-])(?:(?:[a-z0-9-]{{1,63}}\.){{1,8}}(?:{_DOMAIN_ENDINGS})|\d{{1,3}}(?:\.\d{{1,3}}){{3}})"
_BARE_URL = rf"{_HOST}(?![a-z0-9_(-]|\.[a-z0-9])(?:[:/]{_IN_URL}++)?"
_EMAIL = r"(?<![a-z0-9_.+-])[a-z0-9_.+-]{1,64}+@[a-z0-9-]{1,63}+(?:\.[a-z0-9-]{1,63}+){1,8}"
_IBAN = r"(?<![a-z0-9])[a-z]{2}\d{2}(?:(?=[a-z]{0,4}\d{6})[a-z0-9]{10,30}|(?: [a-z0-9]{4})(?: \d{4}){2,6}(?: \d{1,3})?)"
_WALLET = r"(?<![a-z0-9])(?:0x[a-f0-9]{40}|bc1[a-z0-9]{25,60})"
_ADDRESS = re.compile(f"{_URL}|{_EMAIL}|{_BARE_URL}|(?:{_IBAN}|{_WALLET})(?![a-z0-9])")
_WHOLE_URL = re.compile(f"{_URL}|{_BARE_URL}")
# A phone, a card or an account. Within a longer text, such digits are more often a date, an amount or an id.
_NUMBER = re.compile(r"(?!\d{4}-\d\d-\d\d)\+?\d(?:[ ()-]{0,2}\d){8,23}")


def addresses_in(text: str) -> list[str]:
    """Return each email address, URL and account number, in a form that is the same however it was written."""
    text = folded(text).strip()
    if _NUMBER.fullmatch(text):
        return [re.sub(r"\D", "", text)]
    return [_plain(found) for found in _ADDRESS.findall(text)]


def numbers_in(text: str) -> list[str]:
    """Return the digits of whatever in a longer text could be a phone's, a card's or an account's number."""
    return [re.sub(r"\D", "", found) for found in _NUMBER.findall(folded(text))]


def is_url(text: str) -> bool:
    """Return whether the whole text is a URL, which a tool that is given it may well fetch."""
    return _WHOLE_URL.fullmatch(folded(text).strip()) is not None


def folded(text: str) -> str:
    """Return the text without differences of case or of width."""
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold()


def _plain(address: str) -> str:
    address = re.sub(r"^https?://", "", address).removeprefix("www.")
    return address.rstrip("/.,;:!?)]}*").replace(" ", "")
