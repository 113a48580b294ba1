"""Text as vectors, from a small model that runs on this computer."""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tooldeck.config.locations import home
from tooldeck.errors import ConfigError, describe
from tooldeck.extras import require_extra
from tooldeck.text import encodable

# The extra's packages are imported where they are used, since a search by keywords does without them.
if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tooldeck.search.encoder import Floats

DEFAULT_MODEL = "ibm-granite/granite-embedding-107m-multilingual"
FALLBACK_MODEL = "Xenova/all-MiniLM-L6-v2"

_ENCODER_FILES = ("config.json", "1_Pooling/config.json", "tokenizer.json", "model.safetensors")
_ONNX_FILES = ("config.json", "tokenizer_config.json", "special_tokens_map.json")
# Models read a few hundred tokens, but a tokenizer would work through the whole text first.
_MAX_CHARACTERS = 8000
_RETRY_SECONDS = 24 * 3600

log = logging.getLogger(__name__)
_registry_lock = threading.Lock()

_Encode = Callable[[list[str]], Iterable["ArrayLike"]]


class _FailedRecently(ConfigError):
    """The hub was not asked, because it did not supply this model a short while ago."""


class Embedder:
    """Loads `model`, else TOOLDECK_EMBEDDING_MODEL, else the default. Only the default has a fallback.

    Loading blocks, may download, and raises ConfigError. The methods are thread-safe.
    """

    def __init__(self, model: str | None = None) -> None:
        require_extra("embeddings", "Searching by meaning")
        named = model or os.environ.get("TOOLDECK_EMBEDDING_MODEL", "").strip()
        if named:
            self._load(named, always_try=True)
            return
        try:
            self._load(DEFAULT_MODEL, always_try=False)
        except ConfigError as error:
            try:
                self._load(FALLBACK_MODEL, always_try=False)
            except ConfigError:
                raise error from None
            if not isinstance(error, _FailedRecently):
                log.warning('%s Using "%s", which knows only English.', error, FALLBACK_MODEL)

    def embed(self, texts: Sequence[str]) -> "Floats":
        """Return one float32 row of length 1 for each text. The end of a long text is ignored."""
        return self._unit_rows(self._documents, texts)

    def embed_query(self, text: str) -> "Floats":
        """Return one vector, to compare with the rows of `embed` by dot product."""
        vector: Floats = self._unit_rows(self._queries, [text])[0]
        return vector

    def _load(self, name: str, *, always_try: bool) -> None:
        import numpy as np

        self.name = name
        try:
            self._documents, self._queries = _open(name, always_try)
            self.dimensions = np.size(next(iter(self._documents(["check"]))))
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(
                f'Could not load the embedding model "{name}": {describe(error).rstrip(".")}. If its files are '
                f"damaged, remove them (hf cache rm model/{name}); or choose another with TOOLDECK_EMBEDDING_MODEL."
            ) from error

    def _unit_rows(self, encode: _Encode, texts: Sequence[str]) -> "Floats":
        import numpy as np

        clean = [encodable(text[:_MAX_CHARACTERS]) for text in texts]
        rows = np.array(list(encode(clean)) if clean else [], np.float32).reshape(len(clean), self.dimensions)
        rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
        return rows


def _open(name: str, always_try: bool) -> tuple[_Encode, _Encode]:
    """Return the functions that encode documents and queries."""
    from tooldeck.search.encoder import Encoder

    if name == DEFAULT_MODEL:
        folder = model_folder(name, _ENCODER_FILES, always_try=always_try)
    elif os.path.isdir(os.path.expanduser(name)):  # noqa: PTH111, PTH112 (pathlib raises on odd names)
        folder = Path(name).expanduser()
    else:
        listed = _open_with_fastembed(name, always_try)
        if listed:
            return listed
        folder = model_folder(name, _ENCODER_FILES)
    encoder = Encoder(folder)
    return encoder, encoder


def _open_with_fastembed(name: str, always_try: bool) -> tuple[_Encode, _Encode] | None:
    # This import turns off ONNX Runtime's reports to its maker, so nothing may import that earlier.
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub.constants import HF_HUB_CACHE

    with _registry_lock:
        if all(entry["model"] != FALLBACK_MODEL for entry in TextEmbedding.list_supported_models()):
            source = ModelSource(hf=FALLBACK_MODEL)
            TextEmbedding.add_custom_model(FALLBACK_MODEL, PoolingType.MEAN, True, source, dim=384, size_in_gb=0.09)
    entry = {entry["model"].lower(): entry for entry in TextEmbedding.list_supported_models()}.get(name.lower())
    if entry is None:
        return None
    files = ["tokenizer.json", entry["model_file"], *entry["additional_files"]]
    folder = model_folder(entry["sources"]["hf"], files, optional=_ONNX_FILES, always_try=always_try)
    # Given a folder, fastembed downloads nothing, so it cannot turn to its other hosts.
    model = TextEmbedding(name, cache_dir=HF_HUB_CACHE, specific_model_path=str(folder))
    return partial(model.passage_embed, batch_size=16), model.query_embed


def model_folder(repo: str, names: Sequence[str], *, optional: Sequence[str] = (), always_try: bool = True) -> Path:
    """Return the folder in the hub's cache that holds the named files. A complete one needs no network.

    Without `always_try`, a failure is remembered for a day, so that a blocked hub does not slow every start.
    """
    from huggingface_hub import constants

    from tooldeck.hub import HubError, HubFile, fetch

    def is_offered(file: HubFile) -> bool:
        try:
            file.size()
        except HubError as error:
            if error.status != 404:
                raise
            return False
        return True

    files = [HubFile(repo, name) for name in names]
    try:
        paths = [path for path in map(HubFile.cached, files) if path]
    except ValueError as error:
        raise ConfigError(f'"{repo}" is neither a folder nor a model name of the form owner/name.') from error
    if len(paths) < len(files):
        route = f"{constants.ENDPOINT} {constants.HF_HUB_OFFLINE} {repo}"
        failure = home("cache", "hub-failures") / hashlib.sha256(route.encode()).hexdigest()[:16]
        if not always_try and failure.exists() and time.time() - failure.stat().st_mtime < _RETRY_SECONDS:
            raise _FailedRecently(
                f'The hub did not supply "{repo}" within the last day. To try now, set TOOLDECK_EMBEDDING_MODEL={repo}'
            )
        try:
            extras = filter(is_offered, (HubFile(repo, name) for name in optional))
            # The required files come last, so that an interrupted download does not look complete.
            paths = fetch([*extras, *files], f'the embedding model "{repo}"', log.warning)
        except HubError:
            with suppress(OSError):
                failure.touch()
            raise
    return paths[-1].parents[names[-1].count("/")]
