"""Tells a file's format from its first bytes. Its name may be missing, or wrong."""

import io
import re
import zipfile

MAX_FILE_BYTES = 20 * 1024 * 1024
IMAGES = ("PNG", "JPEG", "GIF", "WebP", "AVIF", "BMP", "TIFF")

# Each is long enough that no text begins with it, as a table of BMW's sales would with "BM".
_SIGNATURES = {
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG": rb"\xff\xd8\xff",
    "GIF": rb"GIF8[79]a(?=.{0,20}[\x00-\x08\x80-\xff])",
    "WebP": rb"RIFF....WEBP",
    "AVIF": rb"\0...ftypavi[fs]",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "TIFF": rb"II\*\0|MM\0\*",
    "HEIC": rb"\0...ftyp(hei[cx]|hev[cx]|m[is]f1)",
    "PDF": rb"(\xef\xbb\xbf)?\s*%PDF-",
    "zip": rb"PK\x03\x04",
    "old Office": rb"\xd0\xcf\x11\xe0",
}


def format_of(data: bytes) -> str | None:
    """Return the name of a file's format, or None for text and for a format that is not known here."""
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, data[:1024], re.DOTALL)), None)


def is_word(data: bytes) -> bool:
    """Return whether a zip file is a Word document, or is too damaged to tell."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return any(name.startswith("word/") for name in archive.namelist())
    except Exception:  # reading it will say what is wrong
        return True
