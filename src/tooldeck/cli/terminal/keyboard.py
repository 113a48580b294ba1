"""The keyboard, and the keys that are pressed while no prompt is reading."""

import contextlib
import os
import sys
from collections.abc import Iterator


def is_there() -> bool:
    """Whether a person can type here. A background job that touched the terminal would be stopped."""
    return bool(sys.stdin and sys.stdin.isatty()) and is_in_foreground(sys.stdin.fileno())


def is_in_foreground(descriptor: int) -> bool:
    """Return whether this process may read from that terminal."""
    try:
        return sys.platform == "win32" or os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:  # a terminal with no job control
        return True


def terminal() -> int | None:
    """Return the descriptor of the terminal that the command was typed at, even if its input is piped, or None."""
    if sys.platform == "win32":  # where NUL passes for a terminal too
        import ctypes
        import msvcrt

        handle = ctypes.c_void_p(msvcrt.get_osfhandle(2))
        return 2 if ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_ulong())) else None
    if os.isatty(0):
        return 0
    for descriptor in (2, 1):
        with contextlib.suppress(OSError):
            os.tcgetpgrp(descriptor)  # which fails for any but this process's own terminal
            return descriptor
    return None


def read_line(descriptor: int, prompt: str) -> str:
    """Ask at that terminal, and return the answer. Keys that were pressed before the question are no part of it."""
    if sys.platform == "win32":
        print(prompt, end="", file=sys.stderr, flush=True)
        with open("CONIN$", encoding="utf-8", errors="replace") as console:  # noqa: PTH123
            return console.readline().strip()
    import termios

    termios.tcflush(descriptor, termios.TCIFLUSH)
    with open(2 if os.isatty(2) else descriptor, "w", encoding="utf-8", errors="replace", closefd=False) as screen:
        screen.write(prompt)
    return os.read(descriptor, 1024).decode(errors="replace").strip()


@contextlib.contextmanager
def unechoed() -> Iterator[None]:
    """Keys wait for the next prompt without breaking into the live display. Windows never echoes them."""
    if sys.platform == "win32" or not is_there():
        yield
        return
    import termios

    before = termios.tcgetattr(sys.stdin)
    termios.tcsetattr(sys.stdin, termios.TCSANOW, [*before[:3], before[3] & ~termios.ECHO, *before[4:]])
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal may have been closed
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


def discard_typed() -> None:
    """Forget the keys that were pressed ahead."""
    from prompt_toolkit.application import get_app_session
    from prompt_toolkit.input.typeahead import clear_typeahead

    clear_typeahead(get_app_session().input)
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
