"""Templates with programs."""

import textwrap
from pathlib import Path

from support.needs import need_extra
from support.servers import lines


def write_program(source, text="Handle {name}.", matter="", name="job"):
    """In the working folder's prompts/. `LEDGER` in the source is the path of the file that `ledger` reads."""
    need_extra("code")
    folder = Path("prompts")
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.md").write_text(f"---\n{matter}\n---\n{text}" if matter else text, encoding="utf-8")
    (folder / f"{name}.py").write_text(with_ledger(source), encoding="utf-8")
    return (folder / f"{name}.md").absolute()


def with_ledger(source):
    return textwrap.dedent(source).strip().replace("LEDGER", repr(str(Path("ledger").absolute()))) + "\n"


def ledger():
    return lines("ledger")
