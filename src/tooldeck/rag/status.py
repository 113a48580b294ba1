"""What an index holds, and whether the documents have changed since."""

from pathlib import Path

from tooldeck.errors import ConfigError, describe
from tooldeck.jsontypes import JsonObject
from tooldeck.rag.index import store
from tooldeck.rag.index.documents import digest, list_files
from tooldeck.rag.settings import Project, index_command
from tooldeck.rag.words import listed

_COUNTED = {
    "documents": "documents",
    "passages": "text_units",
    "entities": "entities",
    "relationships": "relationships",
    "reports": "community_reports",
}
_NAMES_SHOWN = 5


def index_status(root: Path) -> JsonObject:
    """Return what an index holds, and which documents have changed since.

    For an index that GraphRAG itself made, the method is "graphrag" and changes are not known.
    """
    import pyarrow.parquet  # the server imports this module without the extra

    project = Project.open(root)
    folder = store.require(project)
    manifest = store.read_manifest(folder)
    try:
        counts = {
            name: pyarrow.parquet.read_metadata(folder / f"{table}.parquet").num_rows
            for name, table in _COUNTED.items()
        }
    except (OSError, ValueError) as error:
        raise damaged(project, error) from None
    digests = {name: digest(path) for name, path in list_files(project).items()} if manifest else {}
    return {
        "root": str(project.root),
        "method": manifest.method if manifest else "graphrag",
        "built": manifest.built if manifest else None,
        "embedding_model": manifest.embedding.model if manifest else None,
        **counts,
        "changes": _changes(manifest.files, digests) if manifest else None,
        "skipped": manifest.skipped if manifest else {},
    }


def describe_status(status: JsonObject) -> str:
    """Return what `index_status` found, in a few lines."""
    made = f"{status['method']} method, built {status['built']}, embedded by {status['embedding_model']}"
    lines = [
        f"{status['root']}: {made if status['built'] else 'made by GraphRAG itself'}",
        ", ".join(f"{status[name]:,} {name}" for name in _COUNTED),
        *(f"Skipped: {reason}" for reason in status["skipped"].values()),
    ]
    if status["changes"] is not None:
        changes = _in_words(status["changes"])
        lines.append(
            f"Out of date: {changes}. Run: {index_command(Path(status['root']))}" if changes else "Up to date."
        )
    return "\n".join(lines)


def describe_changes(before: dict[str, str], after: dict[str, str]) -> str:
    """Name the files that were added, edited and deleted between two sets of digests, or return "" if none were."""
    return _in_words(_changes(before, after))


def damaged(project: Project, error: Exception) -> ConfigError:
    """Return the error for an index that cannot be read."""
    reason = describe(error).split("\n")[0][:200]
    return ConfigError(f"The index in {project.output} is incomplete ({reason}). Run: {index_command(project.root)}")


def _changes(before: dict[str, str], after: dict[str, str]) -> dict[str, list[str]]:
    return {
        "added": [name for name in after if name not in before],
        "edited": [name for name in after if before.get(name, after[name]) != after[name]],
        "deleted": [name for name in before if name not in after],
    }


def _in_words(changes: dict[str, list[str]]) -> str:
    return "; ".join(f"{kind} {listed(names, _NAMES_SHOWN)}" for kind, names in changes.items() if names)
