"""Makes any image one that every provider takes: upright, of a common format, and not too large."""

import base64
import contextlib
import functools
import io
import math
import os
import threading
from dataclasses import dataclass

from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageFile,
    ImageOps,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from tooldeck.codes import coded
from tooldeck.errors import ConfigError, describe
from tooldeck.jsontypes import JsonObject
from tooldeck.media.formats import IMAGES, format_of

MAX_PIXELS = 64_000_000
LONGEST_SIDE = 2000  # Claude refuses more once a request has many images
MAX_SENT_BYTES = 700_000  # so that twenty fit in Gemini's limit of 20 MB a request

# Not `Image.open`, which tries every format that Pillow has, and warns the whole process of a large image.
_READERS: dict[str | None, type[ImageFile.ImageFile]] = {
    "PNG": PngImagePlugin.PngImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    "GIF": GifImagePlugin.GifImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
    "AVIF": AvifImagePlugin.AvifImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
}
_TAKEN_EVERYWHERE = ("PNG", "JPEG")
_PLAIN_MODES = ("1", "L", "P", "RGB", "RGBA", "LA")
# What a file may hold besides its pixels and still be sent as it is: only how to draw them.
_DRAWING_HINTS = {"dpi", "aspect", "gamma", "srgb", "chromaticity", "icc_profile", "transparency", "interlace"}
_DRAWING_SEGMENTS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
_PNG_END, _JPEG_END = b"IEND\xaeB`\x82", b"\xff\xd9"


@dataclass(frozen=True)
class Picture:
    """An image as a model is sent it."""

    block: JsonObject  # LangChain's standard one
    remark: str  # how it differs from the original, if the model should know
    has_more_frames: bool


def read_image(data: bytes, source: str) -> Picture:
    """Raises ConfigError. One that needs no change keeps its bytes."""
    reader = _READERS.get(format_of(data))
    if reader is None:
        raise ConfigError(f"{source} is not an image in one of these formats: {', '.join(IMAGES)}. Save it as PNG.")
    try:
        with reader(io.BytesIO(data)) as image:
            if image.width * image.height > MAX_PIXELS:  # only its header has been read
                limit = f"over the limit of {MAX_PIXELS // 10**6} million"
                why = f"{source} has {image.width:,} by {image.height:,} pixels, {limit}. Scale it down."
                raise ConfigError(coded("file_too_large", why))
            is_large = image.width * image.height > LONGEST_SIDE**2
            with _lock_for_large_images(os.getpid()) if is_large else contextlib.nullcontext():
                return _picture_of(image, data)
    except ConfigError:
        raise
    except Exception as error:  # Pillow raises all sorts for a damaged file
        why = f"{source} is not a readable image ({describe(error)}). Save it again."
        raise ConfigError(coded("file_damaged", why)) from None


@functools.cache
def _lock_for_large_images(process: int) -> threading.Lock:
    """A file of a few KB can take 500 MB to decode, so many at once would end a server. A forked child has its own."""
    return threading.Lock()


def _picture_of(image: ImageFile.ImageFile, data: bytes) -> Picture:
    has_more_frames = bool(getattr(image, "is_animated", False))
    width, height = image.size
    if max(image.size) > LONGEST_SIDE:
        scale = LONGEST_SIDE / max(image.size)
        image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))  # a JPEG can be decoded smaller
    image.load()
    is_small = max(width, height) <= LONGEST_SIDE and len(data) <= MAX_SENT_BYTES
    is_plain = image.format in _TAKEN_EVERYWHERE and image.mode in _PLAIN_MODES and not has_more_frames
    if is_small and is_plain and not _has_metadata(image, data) and not _is_see_through(image):
        return Picture(_block(data, image.size), "", has_more_frames)
    ImageOps.exif_transpose(image, in_place=True)
    if (image.width > image.height) != (width > height):
        width, height = height, width
    sent = _opaque(image)
    sent.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    data = _encoded(sent, is_photo=image.format == "JPEG")
    while len(data) > MAX_SENT_BYTES:
        side = int(max(sent.size) * 0.95 * math.sqrt(MAX_SENT_BYTES / len(data)))
        sent.thumbnail((side, side))
        data = _encoded(sent, is_photo=True)
    remarks = ["only its first frame"] if has_more_frames else []
    if sent.size != (width, height):  # a model that clicks on a screenshot needs the factor
        remarks.append(f"scaled from {width}x{height} to {sent.width}x{sent.height}")
    return Picture(_block(data, sent.size), ", ".join(remarks), has_more_frames)


def _has_metadata(image: ImageFile.ImageFile, data: bytes) -> bool:
    """Return whether a PNG or a JPEG holds more than its picture, such as a rotation or the place where it was taken.

    That may be in EXIF, XMP, IPTC, a comment, or a video that a phone appends.
    """
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        is_bare = all(content.startswith(_DRAWING_SEGMENTS) for _, content in image.applist)
        return not (is_bare and data.endswith(_JPEG_END))
    is_bare = image.info.keys() <= _DRAWING_HINTS and not getattr(image, "private_chunks", None)
    return not (is_bare and data.endswith(_PNG_END))


def _is_see_through(image: Image.Image) -> bool:
    """Whether some of it is wholly transparent. Hosts that drop the alpha show that as black, like the text on it."""
    return image.has_transparency_data and image.convert("RGBA").getchannel("A").histogram()[0] > 0


def _opaque(image: Image.Image) -> Image.Image:
    """A copy in RGB, on white, with no metadata."""
    if image.mode.startswith("I;16"):  # converting would clip it to white
        image = image.convert("I").point(lambda level: level / 256)
    page = Image.new("RGB", image.size, "white")
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        page.paste(image, mask=image)
    else:
        page.paste(image)
    return page


def _encoded(image: Image.Image, *, is_photo: bool) -> bytes:
    """PNG keeps small text sharp, so it is tried first."""
    if not is_photo:
        lossless = io.BytesIO()
        image.save(lossless, "PNG")
        if lossless.tell() <= MAX_SENT_BYTES:
            return lossless.getvalue()
    lossy = io.BytesIO()
    image.save(lossy, "JPEG", quality=85)
    return lossy.getvalue()


def _block(data: bytes, size: tuple[int, int]) -> JsonObject:
    return {
        "type": "image",
        "mime_type": f"image/{format_of(data)}".lower(),
        "base64": base64.b64encode(data).decode(),
        "extras": {"pixels": size[0] * size[1]},
    }
