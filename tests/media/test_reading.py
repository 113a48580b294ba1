"""Files of every kind, read by their content."""

import io
import random
import struct
import zipfile
import zlib
from pathlib import Path

import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from support.media import BLUE, RED, encoded, image, opened, pdf, saved, word

from tooldeck import ConfigError
from tooldeck.media.attached import from_base64, read_file, read_files
from tooldeck.media.formats import MAX_FILE_BYTES
from tooldeck.media.images import MAX_SENT_BYTES


def shown(data):
    block = read_file("a", data).image
    return opened(block["mime_type"], block["base64"])


def zipped(**parts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def png_that_claims(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + image()[24:29]
    return image()[:12] + header + struct.pack(">I", zlib.crc32(header)) + image()[33:]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "AVIF", "BMP", "TIFF"])
def test_every_image_format_is_sent_as_a_common_one(kind):
    picture = shown(image(BLUE, kind=kind))
    assert picture.size == (64, 48) and picture.convert("RGB").getpixel((9, 9)) == pytest.approx(BLUE, abs=8)


def test_a_small_image_keeps_its_bytes():
    assert read_file("a.txt", image()).image["base64"] == encoded(image())


def test_a_photo_is_turned_upright_scaled_and_loses_its_metadata():
    photo, exif = Image.new("RGB", (4000, 3000), RED), Image.Exif()
    photo.paste(BLUE, (0, 0, 2000, 3000))
    exif[0x0112], exif[0x010F] = 6, "Camera"
    data = saved(photo, "JPEG", exif=exif)
    picture = shown(data)
    assert picture.size == (1500, 2000) and not picture.getexif()
    assert picture.getpixel((1400, 10)) == pytest.approx(BLUE, abs=8)
    assert read_file("a", data).remark == "scaled from 3000x4000 to 1500x2000"


def png_with_text(key, text):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt(key, text)
    return image(pnginfo=chunks)


@pytest.mark.parametrize(
    "data",
    [
        image(kind="JPEG", xmp=b"<x GPSLatitude='59,54N'/>"),
        image(kind="JPEG", comment=b"GPSLatitude"),
        image(kind="JPEG") + b"a video with GPSLatitude",
        image(kind="WEBP", xmp=b"<x GPSLatitude='59,54N'/>"),
        png_with_text("XML:com.adobe.xmp", "<x GPSLatitude='59,54N'/>"),
    ],
    ids=range(5),
)
def test_a_small_image_loses_its_location(data):
    assert b"GPSLatitude" in data
    assert b"GPSLatitude" not in from_base64(read_file("a", data).image["base64"], "It")


def test_an_image_that_does_not_compress_is_scaled_until_it_fits():
    noise = Image.frombytes("RGB", (1900, 1900), random.Random(1).randbytes(3 * 1900**2))
    assert len(read_file("a", saved(noise, "BMP")).image["base64"]) <= MAX_SENT_BYTES * 4 // 3 + 4


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "JPEG", RED),
        ("I;16", 32768, "PNG", (128, 128, 128)),
        ("1", 1, "TIFF", (255, 255, 255)),
    ],
)
def test_unusual_colour_modes_look_as_they_should(mode, colour, kind, expected):
    picture = shown(saved(Image.new(mode, (30, 30), colour), kind))
    assert picture.mode == "RGB" and picture.getpixel((0, 0)) == pytest.approx(expected, abs=3)


def test_only_the_first_frame_is_shown_and_that_is_said():
    data = image(kind="TIFF", save_all=True, append_images=[Image.new("RGB", (9, 9), BLUE)])
    assert shown(data).getpixel((0, 0)) == RED and "only the first" in read_file("fax", data).warning


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (pdf("One.", "", "Three."), "[Page 1]\nOne.\n\n[Page 3]\nThree."),
        (word("元春省亲"), "元春省亲"),
        ("北京的天气\r\n很好\r\n".encode("gbk"), "北京的天气\n很好"),
        ("北京".encode("utf-16"), "北京"),
        (b"BMW,sales in the year\n3,12", "BMW,sales in the year\n3,12"),
        (b"GIF89a is a format of 1989", "GIF89a is a format of 1989"),
    ],
    ids=range(6),
)
def test_a_document_is_read_whatever_it_is_called(data, text):
    file = read_file("photo.png", data)
    assert (file.text, file.image, file.warning) == (text, None, "")


def test_a_word_file_is_read_with_its_tracked_changes_and_its_form_fields():
    def run(text, tag="t"):
        return f'<w:r><w:{tag} xml:space="preserve">{text}</w:{tag}></w:r>'

    control = "<w:sdt><w:sdtContent>{}</w:sdtContent></w:sdt>"
    field = control.format(f"<w:p>{control.format(run('Ada'))}</w:p>")
    changed = f"<w:p>{run('Pay ')}<w:del>{run('10', 'delText')}</w:del><w:ins>{run('12')}</w:ins></w:p>"
    with zipfile.ZipFile(io.BytesIO(word("Terms"))) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["word/document.xml"] = parts["word/document.xml"].replace(b"</w:p>", f"</w:p>{field}{changed}".encode())
    assert read_file("a", zipped(**parts)).text == "Terms\n\nAda\n\nPay 12"


def test_the_scanned_pages_of_a_pdf_are_named():
    file = read_file("deed.pdf", pdf("Cover", None, None))
    assert file.remark == "not read: scans or drawings on pages 2, 3" and file.remark in file.warning


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pdf(None), "scan, run OCR"),
        (pdf("Secret", password="x"), "has a password"),
        (pdf("Cut")[:200], "not a readable .pdf"),
        (word("Cut")[:2000], "not a readable .docx"),
        (image(size=(500, 500))[:300], "not a readable image"),
        (png_that_claims(50_000, 50_000), "50,000 by 50,000 pixels, over the limit of 64 million"),
        (zipped(**{"word/document.xml": " " * 40_000_000}), "far more than a real file"),
        (zipped(**{"xl/workbook.xml": ""}), "saved as CSV"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "old Office file, or has a password"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "HEIC"),
        (b"\x7fELF\x02\x01\x01" + bytes(range(256)), "is binary"),
        (b"", "holds no text"),
        (b"x " * 1_000_002, "2,000,000 characters"),
        (bytes(MAX_FILE_BYTES + 1), "limit of 20 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(data, cause):
    with pytest.raises(ConfigError, match=f'^"it.bin" .*{cause}'):
        read_file("it.bin", data)


def test_a_small_pdf_whose_pages_swell_is_refused():
    writer, file = pypdf.PdfWriter(io.BytesIO(pdf(" " * 8_000_000))), io.BytesIO()
    writer.pages[0].compress_content_streams()
    writer.write(file)
    with pytest.raises(ConfigError, match="far more than a real file"):
        read_file("a", file.getvalue())


def test_files_are_paths_bytes_or_named_bytes_and_one_needs_no_list():
    Path("a.txt").write_bytes(b"A")
    files = read_files(["a.txt", Path("a.txt").absolute(), b"B", ("c\n.md", b"C")])
    assert [(file.name, file.text) for file in files] == [
        ("a.txt", "A"),
        ("a.txt", "A"),
        ("file 3", "B"),
        ("c .md", "C"),
    ]
    assert [len(read_files(one)) for one in ("a.txt", Path("a.txt"), b"AB", ("n", b"AB"))] == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["gone.png"], "Cannot read gone.png"),
        (["."], "Cannot read"),
        (["https://example.com/a.png"], "never fetched"),
        ([b"a", None], "File 2 is NoneType"),
        (io.BytesIO(b"a\nb"), "File 1 is BytesIO"),
        ([b"a"] * 21, "limited to 20 files"),
    ],
)
def test_a_mistake_in_files_is_named(files, cause):
    with pytest.raises(ConfigError, match=cause):
        read_files(files)


def test_an_upload_is_base64_or_a_data_url():
    assert from_base64("YW\nI=", "It") == from_base64("data:text/plain;base64,YWI=", "It") == b"ab"
    for text in ("notes.txt", "http://127.0.0.1/a.png", "data:,ab", "北京"):
        with pytest.raises(ConfigError, match="never opened"):
            from_base64(text, "It")


SAMPLES = [*(image(kind=kind) for kind in ("PNG", "JPEG", "GIF", "WEBP", "BMP")), pdf("One.")]


@given(st.sampled_from(SAMPLES), st.integers(0, 10_000), st.binary(min_size=1, max_size=4))
def test_a_damaged_file_is_read_or_refused_clearly(data, position, damage):
    position %= len(data)
    try:
        file = read_file("a", data[:position] + damage + data[position + len(damage) :])
    except ConfigError as error:
        assert str(error).startswith('"a" ')
    else:
        assert file.text or opened(file.image["mime_type"], file.image["base64"])
