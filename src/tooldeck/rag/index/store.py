"""The index on disk: GraphRAG's own output folder, with a manifest, replaced in one step."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from tooldeck.errors import ConfigError
from tooldeck.files import Locked, locked
from tooldeck.rag.settings import Project, index_command

FORMAT = 1
MANIFEST = "tooldeck.json"
TABLES = ("documents", "text_units", "entities", "relationships", "communities", "community_reports")


class Embedding(BaseModel):
    """Which model made the vectors. Questions must be embedded by the same one."""

    origin: Literal["local", "provider", "settings"]
    model: str


class Manifest(BaseModel):
    """What tooldeck knows of an index that it built."""

    format: int = FORMAT
    method: str
    built: str
    embedding: Embedding
    recipe: str  # a fingerprint of everything that went in
    files: dict[str, str]  # each input file's digest
    skipped: dict[str, str]  # why a file is not in the index
    sizes: dict[str, int] = {}  # of the index's own files


def locate(project: Project) -> Path | None:
    """Return the folder of the current index. Between the two renames of a swap, that is still the previous one."""
    folders = (project.output, _beside(project, "previous"), project.output)  # again, in case the swap has just ended
    return next((folder for folder in folders if (folder / "text_units.parquet").is_file()), None)


def require(project: Project) -> Path:
    """Return the folder of the current index. Raises ConfigError if there is none."""
    folder = locate(project)
    if folder:
        return folder
    raise ConfigError(f"The documents in {project.input} are not indexed yet. Run: {index_command(project.root)}")


def stamp(project: Project) -> tuple[object, ...]:
    """Return a value that changes whenever the index does, whoever wrote it."""
    try:
        files = [(path.name, path.stat()) for path in sorted(require(project).iterdir())]
    except OSError:  # caught in a swap
        return (time.monotonic(),)
    return tuple((name, stat.st_mtime_ns, stat.st_size) for name, stat in files if not name.startswith("."))


def read_manifest(folder: Path) -> Manifest | None:
    """Return an index's manifest, or None for an index that GraphRAG itself made."""
    path = folder / MANIFEST
    try:
        data = json.loads(path.read_text(encoding="utf-8"))
        if data["format"] > FORMAT:
            raise ConfigError(f"{folder} was made by a newer tooldeck. Upgrade this copy.")
        manifest = Manifest.model_validate(data)
        # GraphRAG's own command may have indexed the project since, with another embedding model.
        passages = "text_units.parquet"
        replaced = (folder / "stats.json").exists() and manifest.sizes[passages] != (folder / passages).stat().st_size
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return None
    return None if replaced else manifest


def measure(folder: Path) -> dict[str, int]:
    """Return the size of each of the index's files, by its name."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


@contextmanager
def staging(project: Project) -> Iterator[Path]:
    """Yield an empty folder to build in. One run at a time may have it."""
    output = project.output.resolve()
    if any(path.resolve().is_relative_to(output) for path in (project.root, project.input, project.cache)):
        raise ConfigError(f"{project.file}: the index replaces {output}. Give output_storage a folder of its own.")
    project.cache.mkdir(parents=True, exist_ok=True)
    folder = _beside(project, "building")
    try:
        with locked(project.cache / "index.lock", patience=0):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    except Locked:
        raise ConfigError(f"Another run is indexing {project.root}. Wait for it to finish.") from None


def publish(project: Project, folder: Path, manifest: Manifest) -> Path | None:
    """Make the staged folder the index. What tooldeck did not write is kept, in the folder that this returns."""
    manifest.sizes = measure(folder)
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    output, previous = project.output.resolve(), _beside(project, "previous")
    if previous.exists() and output.exists():
        _retire(project, previous)
    if output.exists():
        _rename(output, previous)
    _rename(folder, output)
    return _retire(project, previous) if previous.exists() else None


def _retire(project: Project, folder: Path) -> Path | None:
    manifest = read_manifest(folder)
    known = manifest.sizes if manifest else {}
    if all(name in known or Path(name).name.startswith(".") for name in measure(folder)):
        shutil.rmtree(folder, ignore_errors=True)
        return None
    names = (_beside(project, f"kept-{number}") for number in count(1))
    kept = next(path for path in names if not path.exists())
    _rename(folder, kept)
    return kept


def _beside(project: Project, suffix: str) -> Path:
    output = project.output.resolve()
    return output.with_name(f"{output.name}.{suffix}")


def _rename(source: Path, target: Path) -> None:
    """Rename a folder, and try again while Windows refuses because a server or a virus scanner is reading in it."""
    for _ in range(50):
        try:
            source.rename(target)
        except PermissionError:
            time.sleep(0.2)
        else:
            return
    source.rename(target)
