"""Saves the images and other files that tools return, since a terminal cannot show them."""

import base64
import hashlib
import mimetypes
from collections.abc import Iterator, Sequence
from pathlib import Path

from tooldeck.agent.result import ToolCall
from tooldeck.config.locations import home
from tooldeck.errors import describe
from tooldeck.files import replacing

# A server chooses the type, so it gets no ending that would make its file a program.
_HARMLESS = (
    *("image/", "audio/", "video/", "application/pdf", "application/zip"),
    "application/vnd.openxmlformats-officedocument.",
)


def save_all(calls: Sequence[ToolCall]) -> Iterator[str]:
    """Says where each is, or why it is not saved. A file is named by its content, so none is overwritten."""
    by_data = {file["data"]: (call.tool, file["mime_type"]) for call in calls for file in call.attachments}
    for data, (tool, kind) in by_data.items():
        try:
            yield f"Saved the attachment from {tool}: {_save(base64.b64decode(data + '=='), kind)}"
        except (OSError, ValueError) as error:
            yield f"warning: The attachment from {tool} was not saved: {describe(error)}. --json prints it."


def _save(content: bytes, kind: str) -> Path:
    kind = kind.partition(";")[0].strip().lower()
    ending = mimetypes.guess_extension(kind, strict=False) if kind.startswith(_HARMLESS) else None
    path = home("attachments") / f"{hashlib.sha256(content).hexdigest()[:16]}{ending or '.bin'}"
    with replacing(path, mode=0o600) as draft:
        draft.write_bytes(content)
    return path
