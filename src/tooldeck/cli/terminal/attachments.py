"""Saves the images and other files that tools return, since a terminal cannot show them."""

import base64
import mimetypes
from collections.abc import Iterator, Sequence

from tooldeck.agent.result import ToolCall
from tooldeck.errors import describe
from tooldeck.threads.attachments import save_attachment

# A server chooses the type, so it gets no ending that would make its file a program.
_HARMLESS = (
    *("image/", "audio/", "video/", "application/pdf", "application/zip"),
    "application/vnd.openxmlformats-officedocument.",
)


def save_all(calls: Sequence[ToolCall], user: str | None, thread_id: str | None) -> Iterator[str]:
    """Says where each is, or why it is not saved. A file is named by its content, so none is overwritten."""
    by_data = {file["data"]: (call.tool, file["mime_type"]) for call in calls for file in call.attachments}
    for data, (tool, kind) in by_data.items():
        try:
            path = save_attachment(base64.b64decode(data + "=="), _ending_for(kind), user, thread_id)
            yield f"Saved the attachment from {tool}: {path}"
        except (OSError, ValueError) as error:
            yield f"warning: The attachment from {tool} was not saved: {describe(error)}. --json prints it."


def _ending_for(kind: str) -> str:
    kind = kind.partition(";")[0].strip().lower()
    ending = mimetypes.guess_extension(kind, strict=False) if kind.startswith(_HARMLESS) else None
    return ending or ".bin"
