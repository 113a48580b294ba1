"""Says why a run failed: in words for a person, and in a stable code for a program."""

from langchain_core.exceptions import ModelError

from tooldeck.agent.result import ErrorCode, Status
from tooldeck.errors import ConfigError, ScriptError, describe, report_unexpected
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.store import ThreadBusy

# The first that fits.
_CODES: dict[type[Exception], ErrorCode] = {
    ThreadBusy: "thread_busy",
    StoreUnusable: "store_failed",
    ConfigError: "bad_setup",
    ModelError: "model_failed",
}


class Stopped(Exception):
    """One of our own rules ended the run."""

    def __init__(self, message: str, code: ErrorCode, status: Status = "error", answer: str = "") -> None:
        super().__init__(message)
        self.code, self.status = code, status
        self.answer = answer  # as far as it got


def classify(error: Exception) -> Stopped:
    """Any failure in our terms. One that is nobody's known error is a fault in someone's code, and is logged."""
    if isinstance(error, ScriptError):  # a test's, which a Result or a fallback would hide
        raise error
    if isinstance(error, Stopped):
        return error
    for kind, code in _CODES.items():
        if isinstance(error, kind):
            return Stopped(describe(error), code)
    return Stopped(report_unexpected(error, "The run"), "internal")
