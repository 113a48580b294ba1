"""The files that tools gave, as the command line saves them under TOOLDECK_HOME.

A file is named by its content, so several threads may have the same one. An empty marker file for each owner says so,
and the file is deleted with its last owner.
"""

import hashlib
from pathlib import Path

from tooldeck.config.locations import home, in_home
from tooldeck.files import replacing
from tooldeck.text import digest_of

_FILES, _OWNERS = "attachments", "attachment-owners"


def save_attachment(content: bytes, ending: str, user: str | None, thread_id: str | None) -> Path:
    """Save a file for a thread, and return its path. One that is saved for no thread is never deleted."""
    path = home(_FILES) / f"{hashlib.sha256(content).hexdigest()[:16]}{ending}"
    (home(_OWNERS) / f"{path.name}.{_owner(user, thread_id)}").touch(0o600)
    with replacing(path, mode=0o600) as draft:
        draft.write_bytes(content)
    return path


def delete_attachments(user: str | None, thread_id: str) -> None:
    """Delete the files that were saved for this thread alone."""
    owners = in_home(_OWNERS)
    for marker in list(owners.glob(f"*.{_owner(user, thread_id)}")):
        marker.unlink(missing_ok=True)
        if not any(owners.glob(f"{marker.stem}.*")):
            in_home(_FILES, marker.stem).unlink(missing_ok=True)


def _owner(user: str | None, thread_id: str | None) -> str:
    return digest_of([user, thread_id])[:16]
