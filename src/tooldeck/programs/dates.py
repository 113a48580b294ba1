"""Makes a program read dates as Python does, and in this machine's time zone.

The sandbox's own parsers are looser in some ways, as in taking `24` for a year of four digits, and stricter in others.
So Python's grammar is applied first, by a wrapper that hands them only text in one fixed form. It runs in the sandbox,
since a sort's `key=` cannot call the host.
"""

import ast
import contextlib
import datetime
import functools
import os
import re
import zoneinfo

from tooldeck.programs.reading import parsed

STUB = "\n_python_dates: Any\n"
WRAPPER = r"""
def _make_python_dates():
    import datetime, re

    day, month = r"3[01]|[12]\d|0[1-9]|[1-9]| [1-9]", r"1[0-2]|0[1-9]|[1-9]"
    hour, week = r"2[0-3]|[01]\d|\d| \d", r"5[0-3]|[0-4]\d|\d"
    fields = {
        "Y": r"\d{4}", "G": r"\d{4}", "y": r"\d\d", "m": month, "d": day, "e": day,
        "H": hour, "k": hour, "I": month + "| [1-9]", "l": month + "| [1-9]",
        "M": r"[0-5]\d|\d", "S": r"6[01]|[0-5]\d|\d", "f": r"\d{1,6}", "p": "am|pm", "P": "am|pm",
        "j": r"36[0-6]|3[0-5]\d|[12]\d\d|0[1-9]\d|00[1-9]|[1-9]\d|0[1-9]|[1-9]",
        "U": week, "W": week, "V": week, "w": "[0-6]", "u": "[1-7]",
        "a": "[a-z]{3}", "b": "[a-z]{3}", "h": "[a-z]{3}", "A": "[a-z]+day", "B": "[a-z]+", "Z": "[a-z]+",
        "z": r"[+-]\d\d:?[0-5]\d(?::?[0-5]\d)?|(?-i:Z)",
    }
    short = {
        "%T": "%H:%M:%S", "%X": "%H:%M:%S", "%R": "%H:%M", "%r": "%I:%M:%S %p", "%x": "%m/%d/%y",
        "%c": "%a %b %d %H:%M:%S %Y",
    }
    token = re.compile(r"(?s)%.?|\s+|.")
    clock = r"(\d\d)(?::?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)?(?: ?(Z|[+-]\d\d(?::?\d\d(?::?\d\d)?)?))?"
    calendar = r"(\d{4}-\d\d-\d\d|\d{8}|\d{4}-W\d\d(?:-\d)?|\d{4}W\d\d\d?)"
    iso = {
        "date": re.compile(calendar),
        "time": re.compile("()T?" + clock),
        "datetime": re.compile(calendar + "(?:." + clock + ")?"),
    }
    grammars = {}

    def grammar(format):
        pattern, directives = "", []
        for part in token.findall("".join([short.get(part, part) for part in token.findall(format)])):
            if part[0] != "%" or part == "%%":
                pattern += r"\s+" if part.isspace() else re.escape(part[0])
            elif part[1:] in fields:
                pattern += "(" + fields[part[1:]] + ")"
                directives.append(part)
            else:
                raise ValueError(f"{part[1:] or part!r} is a bad directive in format {format!r}")
        return re.compile(pattern, re.IGNORECASE), "|".join(directives)

    def strptime(owner, string, format):
        if format not in grammars:
            grammars[format] = grammar(format)
        pattern, directives = grammars[format]
        found = pattern.match(string)
        if not found:
            raise ValueError(f"time data {string!r} does not match format {format!r}")
        if found.end() < len(string):
            raise ValueError(f"unconverted data remains: {string[found.end() :]}")
        return owner.strptime("|".join([part.strip() for part in found.groups()]), directives)

    def fromisoformat(owner, string):
        found = iso[owner.__name__].fullmatch(string)
        if not found:
            raise ValueError(f"Invalid isoformat string: {string!r}")
        date, hours, minutes, seconds, fraction, zone = (list(found.groups()) + [None] * 5)[:6]
        date = date.replace("-", "")
        if "W" in date:
            date = datetime.datetime.strptime(f"{date[:4]} {date[5:7]} {date[7:] or 1}", "%G %V %u").strftime("%Y%m%d")
        date = f"{date[:4]}-{date[4:6]}-{date[6:]}"
        if owner is datetime.date:
            return owner.fromisoformat(date)
        zone = "+00" if zone == "Z" else (zone or "").replace(":", "")
        zone = zone and f"{zone[:3]}:{zone[3:5] or '00'}" + (zone[5:] and f":{zone[5:]}")
        text = f"{hours or '00'}:{minutes or '00'}:{seconds or '00'}.{(fraction or '0')[:6]}{zone}"
        return owner.fromisoformat(text if owner is datetime.time else f"{date}T{text}")

    return strptime, fromisoformat, [datetime.datetime, datetime.date, datetime.time]


_python_strptime, _python_fromisoformat, _date_parsers = _make_python_dates()


class _DateParser:
    def __init__(self, owner):
        self._owner = owner

    def strptime(self, string, format="%c"):
        return _python_strptime(self._owner, string, format)

    def fromisoformat(self, string):
        return _python_fromisoformat(self._owner, string)


def _python_dates(owner):
    is_the_time_module = hasattr(owner, "gmtime")  # each import of it is another object
    return _DateParser(owner) if is_the_time_module or any([owner is it for it in _date_parsers]) else owner
"""
_PARSING = re.compile(r"(?<![\w.])([^\W\d][\w.]*)(?=\.(?:strptime|fromisoformat)\s*\()")


@functools.lru_cache(maxsize=64)
def with_wrapper_bound(source: str) -> str:
    """Return the source with `X.strptime(...)` and `X.fromisoformat(...)` made on the wrapper of `X`."""
    if not _PARSING.search(source):
        return source
    # Only a parser can tell code from what is in a string, and its positions inside an f-string are not reliable.
    marked = parsed(_PARSING.sub(lambda found: f"_parser_at_{found.start()}", source))
    in_code = {node.id for node in ast.walk(marked) if isinstance(node, ast.Name)} if marked else None

    def bound(found: re.Match[str]) -> str:
        return f"_python_dates({found[0]})" if in_code is None or f"_parser_at_{found.start()}" in in_code else found[0]

    return _PARSING.sub(bound, source)


def zone_at(now: datetime.datetime) -> str | None:
    """Return the name of this machine's time zone, if it has one that agrees with that time's offset."""
    name = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime")
    name = name.rpartition("zoneinfo/")[2]
    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        if now.astimezone(zoneinfo.ZoneInfo(name)).utcoffset() == now.utcoffset():
            return name
    return None
