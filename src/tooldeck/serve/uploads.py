"""Files that come in a request. They are always its own bytes: no path is opened, and no URL fetched."""

from collections.abc import Sequence

from langchain_core.messages import HumanMessage
from pydantic import BaseModel, ConfigDict, Field

from tooldeck.agent.task import message_with
from tooldeck.errors import ConfigError
from tooldeck.media.attached import Attached, from_base64, read_file


class Upload(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    name: str = Field(default="", max_length=1000)
    """What the model is told that it is called. The format is told by the content."""
    data: str = Field(examples=["SGVsbG8="])
    """The content in base64, or as a data URL."""
    mime_type: str = ""
    """Ignored, so that a call's attachment can be sent back as it is."""


def contents_of(uploads: Sequence[Upload]) -> list[tuple[str, bytes]]:
    """Return the uploads as a run's `files`. Raises ConfigError."""
    return [(upload.name, from_base64(upload.data, f"File {number}")) for number, upload in enumerate(uploads, 1)]


def earlier_message(text: str, uploads: Sequence[Upload], *, is_recent: bool) -> HumanMessage:
    """A client sends its whole conversation each time, so a bad file in it must not fail every later turn. Blocks."""
    files: list[Attached] = []
    for number, upload in enumerate(uploads, 1):
        name = upload.name or f"file {number}"
        try:
            if is_recent:
                files.append(read_file(name, from_base64(upload.data, f'"{name}"')))
            else:
                text += "\n[A file here is no longer shown.]"
        except ConfigError as error:
            text += f"\n[A file here is not shown. {error}]"
    return message_with(text, files)
