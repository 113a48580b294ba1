"""Starts a program in one of Monty's sessions, and reads what it prints and the errors that end it."""

import datetime
import re

import pydantic_monty as monty

from tooldeck.jsontypes import JsonObject
from tooldeck.programs import dates, regex
from tooldeck.programs.functions import Functions
from tooldeck.programs.limits import Limits
from tooldeck.programs.program import Program

_MOST_PRINTED = 100_000
# The checker's other findings are too often about code that runs well.
_CERTAIN = re.compile(r"\[(unknown-argument|missing-argument|too-many-positional-arguments|unused-awaitable)]")
_STUBS = f"""{regex.STUB}{dates.STUB}
row: Any
today: str
async def ask(prompt: str, schema: Any = None) -> Any: ...
def hand_over(why: Any = "") -> Any: ...
"""
# Inside `map` or a `key=`, a call of ours raises an error that the program could catch. Printing always gets through.
_AROUND_WHY = "\ufdd0"  # a noncharacter
_HAND_OVER = f"""
def hand_over(*why, _print=print, **named):
    import sys
    _print("{_AROUND_WHY}", *why, *named.values(), "{_AROUND_WHY}", file=sys.stderr)
    _return_to_the_host()
"""


class Output:
    """What a program prints. Monty holds this where the collector cannot see, so it must refer to nothing else."""

    def __init__(self) -> None:
        self.printed = ""
        self.since_hand_over = ""

    @property
    def why_handed_over(self) -> str:
        """The reason that the program gave to `hand_over`, once it has called that."""
        return self.since_hand_over.split(_AROUND_WHY)[1].strip()

    def write(self, stream: str, text: str) -> None:
        """Take what Monty says was printed."""
        if self.since_hand_over:
            self.since_hand_over = (self.since_hand_over + text)[:_MOST_PRINTED]
            return
        if stream == "stderr":
            text, mark, why = text.partition(_AROUND_WHY)
            self.since_hand_over = mark + why
        if len(self.printed) < _MOST_PRINTED:
            self.printed += text
            if len(self.printed) >= _MOST_PRINTED:
                self.printed = f"{self.printed[:_MOST_PRINTED]}\n[The rest of what it printed was dropped.]"


def check_out(pool: monty.Monty, program: Program, limits: Limits, checked: Functions | None) -> monty.MontySession:
    """Return a session with the program's clock and limits. Its calls are checked against `checked`, if given."""
    now = datetime.datetime.fromisoformat(program.now)
    policy: monty.OSPolicy = {"datetime": now, "sleep": "call_host", "random_start": {"seed": program.id}}
    zone = dates.zone_at(now)
    if zone:  # or else a date in another season would get today's offset
        policy["timezone"] = zone
    return pool.checkout(
        limits={
            "max_feed_duration_secs": limits.seconds,
            "max_memory": limits.megabytes * 1024 * 1024,
            "max_suspensions": 10 * limits.calls + 1000,
        },
        os_policy=policy,
        type_check=checked is not None,
        type_check_stubs=checked.stubs_for(program.source) + _STUBS if checked else None,
        type_check_format="concise",
    )


def prepare(session: monty.MontySession, program: Program) -> str:
    """Define what the program needs of ours, and return its source as it is to run."""
    if program.has_template:
        session.feed_run(_HAND_OVER, skip_type_check=True)
    source = program.source
    for module in (regex, dates):
        source, unbound = module.with_wrapper_bound(source), source
        if source != unbound:
            session.feed_run(module.WRAPPER, skip_type_check=True)
    return source


def start(session: monty.MontySession, program: Program, source: str, output: Output) -> monty.SyncSnapshot:
    """Run a prepared source until it first stops. Raises MontyError."""
    inputs: JsonObject = {"today": program.today.isoformat()}
    if program.has_template:
        inputs["row"] = program.row
    try:
        return session.feed_start(source, inputs=inputs, print_callback=output.write)
    except monty.MontyTypingError as error:
        if _CERTAIN.search(error.display()):
            raise
    return session.feed_start(source, inputs=inputs, print_callback=output.write, skip_type_check=True)


def explain(error: monty.MontyError, limits: Limits) -> str:
    """Say what ended a program, and on which line."""
    if isinstance(error, monty.MontyTypingError):
        lines = error.display().splitlines()
        findings = list(filter(_CERTAIN.search, lines)) or lines  # an unknown module cannot be let pass
        return "\n".join(re.sub(r"^\S+?:(\d+):\d+: \S+ ", r"Line \1: ", finding) for finding in findings)
    if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
        return f"Its worker process stopped: {error}"
    text, frames = error.display("type-msg"), error.traceback()
    if text.startswith("TimeoutError: feed time limit"):
        text = f"A program may compute for {limits.seconds:g} s (TOOLDECK_PROGRAM_SECONDS)."
    elif text.startswith("MemoryError: memory limit"):
        text = f"A program is limited to {limits.megabytes} MB (TOOLDECK_PROGRAM_MEGABYTES)."
    own_frames = [frame for frame in frames if frame.filename == frames[0].filename]  # not the wrapper's
    return f"Line {own_frames[-1].line}: {text}" if frames else text
