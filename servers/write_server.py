"""An MCP server that keeps text files in one folder: TOOLDECK_OUTPUT_DIR, or ./output.

With OUTPUT_USER, it keeps that user's files in a folder of their own inside it, which nobody else can reach.
"""

import codecs
import contextlib
import hashlib
import itertools
import logging
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from mcp.types import ToolAnnotations
from transports import FastMCP, ToolError, serve

MAX_READ_BYTES = 1_000_000
MAX_LISTED = 500
USERS_FOLDER = ".users"

READS = ToolAnnotations(readOnlyHint=True, openWorldHint=False)
ADDS = ToolAnnotations(readOnlyHint=False, destructiveHint=False, openWorldHint=False)
DESTROYS = ToolAnnotations(readOnlyHint=False, destructiveHint=True, idempotentHint=True, openWorldHint=False)

mcp = FastMCP("write", log_level="WARNING")


@mcp.tool(annotations=ADDS, structured_output=False)
def write_file(content: str, path: str | None = None) -> str:
    """Save text to a new file. path is an optional file name. Never overwrites."""
    name = (path or "").strip()
    if not name or name.endswith(("/", "\\")):
        name += time.strftime("note-%Y%m%d-%H%M%S.txt")
    with located(name) as wanted, staged(content.encode(), wanted) as draft:
        others = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
        saved = next(target for target in itertools.chain([wanted], others) if publish(draft, target))
    taken = f" ({wanted.name} already exists and is unchanged)" if path and saved != wanted else ""
    return f"Saved to {saved}{taken}"


@mcp.tool(annotations=READS, structured_output=False)
def read_file(path: str) -> str:
    """Read a saved file."""
    with located(path) as target:
        data = read_start(target)
    if len(data) > MAX_READ_BYTES:
        raise ToolError(f"{path} is over the limit of {MAX_READ_BYTES:,} bytes for reading.")
    return data.decode(encoding_of(data, path), "replace").removeprefix("\ufeff").replace("\r\n", "\n")


@mcp.tool(annotations=READS, structured_output=False)
def list_files() -> str:
    """List the saved files."""
    root = output_folder()
    found = list(itertools.islice(files_in(root), MAX_LISTED + 1))
    lines = [f"{file.relative_to(root).as_posix()} ({file.stat().st_size} bytes)" for file in found[:MAX_LISTED]]
    if len(found) > MAX_LISTED:
        lines.append(f"There are more; these are the first {MAX_LISTED}.")
    return "\n".join(lines) or f"There are no files in {root} yet."


@mcp.tool(annotations=ADDS, structured_output=False)
def append_file(path: str, content: str) -> str:
    """Add text to the end of a file."""
    with located(path) as target:
        data = content.encode(encoding_of(read_start(target), path) if target.exists() else "utf-8")
        target.parent.mkdir(parents=True, exist_ok=True)
        # One unbuffered write, so that it cannot interleave with another process's.
        with target.open("ab", buffering=0) as file:
            written = file.write(data)
            if written < len(data):
                file.truncate(file.tell() - written)
                raise ToolError(f"There is no room to add to {path}, which is unchanged. Free some disk space.")
            os.fsync(file.fileno())
    return f"Added to {target}"


@mcp.tool(annotations=DESTROYS, structured_output=False)
def replace_file(path: str, content: str) -> str:
    """Overwrite an existing file. Its old text is lost. For a new file, use write_file."""
    with located(path) as target:
        require_file(target)
        with staged(content.encode(), target) as draft:
            shutil.copymode(target, draft)
            draft.replace(target)
    return f"Replaced {target}"


def output_folder() -> Path:
    """Return the folder of this server's user, or the whole one if it has no user. It need not exist yet."""
    folder = Path(os.environ.get("TOOLDECK_OUTPUT_DIR", "").strip() or "output").expanduser()
    user = os.environ.get("OUTPUT_USER")
    if user:
        # The digest keeps apart the ids that a disk would not, such as Ann and ann, or a/b and a_b.
        readable, digest = re.sub(r"[^A-Za-z0-9]+", "_", user)[:40], hashlib.sha256(os.fsencode(user)).hexdigest()
        folder = folder / USERS_FOLDER / f"{readable}-{digest[:32]}"
    return folder.resolve()


def is_within(target: Path, root: Path) -> bool:
    """Return whether a resolved path is in the folder, and not among the users' own folders there."""
    if not target.is_relative_to(root):
        return False
    # Some disks ignore case, and Windows ignores dots and spaces at the end of a name.
    return all(part.casefold().rstrip(". ") != USERS_FOLDER for part in target.relative_to(root).parts)


@contextlib.contextmanager
def located(path: str) -> Iterator[Path]:
    """Yield where `path` leads, if that is inside the output folder, and put the block's failures into words."""
    root, name = output_folder(), path.strip().replace("\\", "/")
    try:
        if re.search(r"[\x00-\x1f]", name) or (os.name == "nt" and _NOT_ON_WINDOWS.search(name)):
            raise ToolError(f"{path!r} cannot be a file name. Use a name such as notes.txt.")
        target = (root / name).resolve()
        foreign = name.startswith("~/") or (os.name != "nt" and re.match(r"[A-Za-z]:/", name))
        # resolve() gives up at a loop of links and leaves the rest unresolved, hence the second look.
        if foreign or not is_within(target, root) or target.resolve() != target:
            raise ToolError(f"{path!r} is outside the output folder, {root}. Use a name such as notes.txt.")
        if target == root or target.is_dir():
            raise ToolError(f"{path!r} is a folder. Add a file name, such as notes.txt.")
        yield target
    except UnicodeEncodeError as error:
        raise ToolError(f"The encoding of {path!r} lacks {error.object[error.start]!a}. Use a new file.") from None
    except (FileExistsError, NotADirectoryError):
        raise ToolError(f"Cannot use {path!r}: one of its folders is a file. Choose another name.") from None
    except OSError as error:
        raise ToolError(f"Cannot use {path!r} in {root}: {error.strerror}.") from None
    except RuntimeError:
        raise ToolError(f"Cannot use {path!r}: it is a loop of symbolic links. Choose another name.") from None


# Devices such as NUL, and the hidden streams that a colon names.
_NOT_ON_WINDOWS = re.compile(r"(^|/)(con|prn|aux|nul|com\d|lpt\d)(\.|/|$)|(?<!^[a-z]):", re.IGNORECASE)


@contextlib.contextmanager
def staged(data: bytes, target: Path) -> Iterator[Path]:
    """Yield a complete hidden copy beside `target`, so that nobody ever sees half a file."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def publish(draft: Path, target: Path) -> bool:
    """Give the draft its name, unless that is taken. Unlike a rename, a hard link never overwrites."""
    try:
        try:
            target.hardlink_to(draft)
        except FileExistsError:
            raise
        except OSError:  # FAT and some network drives have no hard links
            target.touch(exist_ok=False)
            draft.replace(target)
    except FileExistsError:
        return False
    return True


def files_in(root: Path) -> Iterator[Path]:
    """Yield the saved files in order, without drafts or links that lead outside."""
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if is_within(Path(folder, name), root))
        for file in (Path(folder, name) for name in sorted(names)):
            if file.suffix != ".draft" and file.is_file() and is_within(file.resolve(), root):
                yield file


def require_file(target: Path) -> None:
    """Refuse a file that is missing, and a pipe or a device."""
    if not target.is_file():
        raise ToolError(f"There is no file {target}. list_files shows what there is, and write_file makes one.")


def read_start(target: Path) -> bytes:
    """Read a file's start, which is at most one byte more than the limit for reading."""
    require_file(target)
    with target.open("rb") as file:
        return file.read(MAX_READ_BYTES + 1)


def encoding_of(data: bytes, path: str) -> str:
    """Return a file's encoding. People put their own files here too, and Windows saves those in several encodings."""
    from tooldeck.errors import ConfigError  # writing a new file need not wait for these
    from tooldeck.text import readable_encoding

    try:
        encoding = readable_encoding(data, path, fix="ask the user to save it as UTF-8")
    except ConfigError as error:
        raise ToolError(str(error)) from None
    # What is appended must keep the file's byte order, and bring no second mark.
    order = "le" if data.startswith(codecs.BOM_UTF16_LE) else "be"
    encoding = f"{encoding}-{order}" if encoding in ("utf-16", "utf-32") else encoding.removesuffix("-sig")
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in codecs.getincrementaldecoder(encoding)().decode(data, len(data) <= MAX_READ_BYTES):
            return encoding
    raise ToolError(f"{path} is not a text file.")


if __name__ == "__main__":
    logging.getLogger("tooldeck").setLevel(logging.ERROR)  # its warning of a guessed encoding is for a terminal
    serve(mcp)
