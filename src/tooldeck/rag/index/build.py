"""Builds the index of a project's documents."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import tooldeck
from tooldeck.errors import ConfigError
from tooldeck.progress import Progress
from tooldeck.rag.index import store
from tooldeck.rag.index.cache import Cache, fingerprint
from tooldeck.rag.index.documents import FORMATS, digest, list_files
from tooldeck.rag.models import ChatModels
from tooldeck.rag.settings import Project
from tooldeck.rag.status import describe_changes
from tooldeck.text import digest_of

if TYPE_CHECKING:
    from tooldeck.rag.index.steps import Steps


def build_index(
    root: Path, progress: Progress, *, method: str | None = None, model: str | None = None, dry_run: bool = False
) -> None:
    """Index `input/`. The previous index stays whole, and in use, until the new one is complete."""
    project = Project.open(root)
    files = list_files(project)
    if not files:
        raise ConfigError(f"There are no documents in {project.input}. Put {FORMATS} files there.")
    try:
        with (
            closing(ChatModels(model)) as models,
            store.staging(project) as folder,
            closing(Cache(project.cache, _owner_name(project))) as cache,
        ):
            method = method or project.options.method or ("standard" if models.is_remote(project) else "local")
            chat = models.name(project, "extract_graph") if method == "standard" else None
            digests = {name: digest(path) for name, path in files.items()}
            recipe = _recipe(project, method, chat, digests)
            indexed = _indexed_files(project)
            cached = cache.sources().union(indexed.values())
            # A local index uses no reply, so erasing after a mere edit would lose all that an earlier one paid for.
            may_erase = method == "standard" or not indexed.keys() <= digests.keys()
            has_old_text = may_erase and not cached.issubset(digests.values())
            if _is_current(project, recipe, digests, progress, has_old_text=has_old_text):
                return
            progress.step("Loading GraphRAG")
            from tooldeck.rag.index.steps import Steps  # takes seconds, which an index that is up to date is spared

            steps = Steps(project, folder, cache, progress)
            skipped = steps.read(files, method)
            steps.announce(models if chat else None)
            if dry_run:
                return
            cache.set_sources(cached.union(digests.values()))
            embedding = _run(steps, method, model, models)
            manifest = store.Manifest(
                method=method,
                built=datetime.now(UTC).isoformat(timespec="seconds"),
                embedding=embedding,
                recipe="" if steps.has_gaps else recipe,  # so that the next run tries to fill them
                files=digests,
                skipped=skipped,
            )
            kept = store.publish(project, folder, manifest)
            if kept:
                progress.say(f"The previous output held files that tooldeck did not write. It is kept in {kept}.")
            cache.note_needed()
            # A summary or a report may quote any file, so only what an index used is known to be free of old text.
            if has_old_text:
                cache.erase_unneeded()
                cache.set_sources(set(digests.values()))
    except OSError as error:
        raise ConfigError(f"Cannot write the index in {project.root}: {error}. Check space and permissions.") from None


def _owner_name(project: Project) -> str:
    """Return the project's name in its cache. That is empty for a cache in its own folder, which may then be moved."""
    root = project.root.resolve()
    return "" if project.cache.resolve().is_relative_to(root) else digest_of(str(root))


def _run(steps: "Steps", method: str, model: str | None, models: ChatModels) -> store.Embedding:
    # A wrong embedding model is found before any chat call is spent.
    steps.embed_passages(method, model)
    asyncio.run(steps.extract_with_model(models) if method == "standard" else steps.extract_locally())
    return steps.write_vectors(method)


def _recipe(project: Project, method: str, chat: str | None, digests: dict[str, str]) -> str:
    sections = {name: value for name, value in project.settings.items() if not name.endswith("_search")}
    prompts = [digest(project.path(setting)) for setting in _prompt_settings(sections)]
    embedder = project.options.embedding_model or os.environ.get("TOOLDECK_EMBEDDING_MODEL")
    return fingerprint(tooldeck.__version__, method, chat, embedder, sections, prompts, digests)


def _prompt_settings(sections: dict[str, object]) -> Iterable[str]:
    for name, section in sections.items():
        if isinstance(section, dict):
            yield from (f"{name}.{key}" for key in section if key.endswith("prompt"))


def _indexed_files(project: Project) -> dict[str, str]:
    """Return the digests of the current index's files. An earlier release's cache does not note its own."""
    folder = store.locate(project)
    manifest = store.read_manifest(folder) if folder else None
    return manifest.files if manifest else {}


def _is_current(
    project: Project, recipe: str, digests: dict[str, str], progress: Progress, *, has_old_text: bool
) -> bool:
    folder = store.locate(project)
    manifest = store.read_manifest(folder) if folder else None
    if not folder or not manifest:
        return False
    changes = describe_changes(manifest.files, digests)
    if changes:
        progress.say(f"Since the last index: {changes}.")
    whole = folder == project.output and manifest.sizes.items() <= store.measure(folder).items()
    if has_old_text or not whole or manifest.recipe != recipe:
        return False
    for reason in manifest.skipped.values():
        progress.say(f"Skipped: {reason}")
    progress.say("The index is up to date. No model calls are needed.")
    return True
