"""The error for set-up mistakes, and how any exception is put into words."""

import difflib
import logging
import re
import traceback
from collections.abc import Iterable

from tooldeck.codes import meaning_of
from tooldeck.secrets import mask

# After a data URL's head, or from the way that a PNG or a JPEG begins.
_BASE64 = re.compile(r"(?:(?<=;base64,)|iVBORw0KGgo|/9j/)(?:[A-Za-z0-9+/=]|\\/){16,}")

log = logging.getLogger("tooldeck")


class ConfigError(Exception):
    """A mistake in set-up. The message names the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(mask(str(message)))
        self.meaning = meaning_of(message)


class ScriptError(AssertionError):
    """A ScriptedModel's script does not fit what happened. Unlike any other failure, it is raised out of the run."""


def check_format(version: object, what: object, newest: int) -> None:
    """Raise ConfigError for stored data that only a newer release can read."""
    if not isinstance(version, int) or version > newest:
        raise ConfigError(f"{what} is in format {version}, from a newer tooldeck. Upgrade tooldeck.")


def root_cause(error: BaseException) -> BaseException:
    """Unwrap the task groups that anyio puts around a failure."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    """Say what an exception means, without secrets."""
    error = root_cause(error)
    return printable(str(error).strip() or type(error).__name__)


def printable(text: str) -> str:
    """Return the text without secrets, and without the images that a provider quotes from a refused request."""
    return mask(_BASE64.sub("...", text))


def report_unexpected(error: BaseException, where: str) -> str:
    """Log the traceback of a fault in someone's code, and describe it with its type: `'city'` alone says nothing."""
    error = root_cause(error)
    summary = printable(f"{type(error).__name__}: {error}".strip().removesuffix(":"))
    whole = "".join(traceback.format_exception(error))
    if printable(whole) == whole:
        log.warning("%s raised %s", where, summary, exc_info=error)
    else:
        log.warning("%s raised %s\n%s", where, summary, printable(whole))
    return summary


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append to a message, or nothing when no choice is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=cutoff)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
