"""Model files from the Hugging Face hub, or the mirror that HF_ENDPOINT names, and from nowhere else."""

import contextlib
import errno
import functools
import io
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError
from tqdm import tqdm

from tooldeck.errors import ConfigError, describe
from tooldeck.progress import TerminalProgress

_MIRROR = "Check the connection, or set HF_ENDPOINT to a mirror of the hub."
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)

# The client's telemetry has one switch for the whole process, so one request at a time turns it off and restores it.
_switching = threading.Lock()


class HubError(ConfigError):
    """The hub cannot supply a file."""

    def __init__(self, file: "HubFile", reason: str, fix: str = _MIRROR, status: int | None = None) -> None:
        super().__init__(f"Could not download {file.repo}/{file.name}: {reason}. {fix}")
        self.reason, self.status = reason, status


@dataclass(frozen=True)
class HubFile:
    """One file of a repository. A `cache` is a folder to use in place of the hub's usual one."""

    repo: str
    name: str

    def cached(self, cache: Path | None = None) -> Path | None:
        """Return the copy on this machine, in the usual cache or in `cache`, without using the network."""
        for folder in dict.fromkeys([None, cache]):
            found = huggingface_hub.try_to_load_from_cache(self.repo, self.name, folder)
            if isinstance(found, str):
                return Path(found)
        return None

    def size(self) -> int:
        """Return the file's size in bytes. That takes one short request, where a download would retry for long."""
        if constants.HF_HUB_OFFLINE:
            raise HubError(self, "HF_HUB_OFFLINE is set", "Unset it for the first start.")
        with self._asking():
            return huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(self.repo, self.name)).size or 0

    def download(self, cache: Path | None = None) -> Path:
        """Fetch the file, showing how far it has come."""
        with self._asking(), TerminalProgress() as progress:
            bar: Any = functools.partial(_Bar, progress, self.name)
            return Path(huggingface_hub.hf_hub_download(self.repo, self.name, cache_dir=cache, tqdm_class=bar))

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        """Keep the client from reporting on this machine, and put its failures into words."""
        with _switching:
            before, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
            try:
                yield
            except Exception as error:  # the HTTP library beneath, and so its errors, vary with the version
                if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
                    raise
                raise self._failure(error) from None
            finally:
                constants.HF_HUB_DISABLE_TELEMETRY = before

    def _failure(self, error: Exception) -> HubError:
        host = urlsplit(constants.ENDPOINT).hostname
        if not isinstance(error, HfHubHTTPError):
            return HubError(self, f"{host} cannot be reached ({describe(error).splitlines()[0]})")
        status, fix = error.response.status_code, _MIRROR
        if status in (401, 403, 404):  # it answers 401 for a repository that does not exist
            fix = "Check the name and its case, and HF_ENDPOINT; a private or gated model needs HF_TOKEN."
        return HubError(self, f"{host} answered HTTP {status}", fix, status)


def fetch(
    files: Sequence[HubFile], label: str, say: Callable[[str], None], *, cache: Path | None = None, room: float = 1
) -> list[Path]:
    """Return the files' paths. Those that are missing are announced with their size, then downloaded in order.

    The disk must have `room` times that size free. Raises HubError, or OSError if the disk is at fault.
    """
    missing = [file for file in files if not file.cached(cache)]
    if missing:
        size, folder = sum(file.size() for file in missing), cache or Path(constants.HF_HUB_CACHE)
        require_space(folder, round(size * room))
        say(f"Downloading {label} ({size_in_words(size)}) to {folder}. This happens once.")
    return [file.cached(cache) or file.download(cache) for file in files]


def require_space(folder: Path, size: int) -> None:
    """Make the folder, and raise ConfigError unless it has room for `size` bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < size:
        raise ConfigError(
            f"The model needs {size_in_words(size)} in {folder}, which has {size_in_words(free)} free. "
            "Free some space, or set HF_HOME to a folder on another disk."
        )


def size_in_words(size: int) -> str:
    """Return a size in words, such as "2.5 GB"."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


class _Bar(tqdm):  # type: ignore[misc]
    """The client reports only to a tqdm, so this one draws nothing and passes its count on."""

    monitor_interval = 0  # or tqdm leaves a thread running

    def __init__(self, progress: TerminalProgress, label: str, **options: Any) -> None:
        self._progress, self._label = progress, label
        super().__init__(
            total=options.get("total"),
            initial=options.get("initial", 0),
            file=io.StringIO(),
            disable=bool(options.get("position")),  # the second bar of one download
        )

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if self.total:
            self._progress.show(f"{self._label}: {self.n / self.total:.0%}", self.n, self.total)
        return False
