"""Images and documents made for the tests, and the images in a request to any provider."""

import base64
import io
import re

import docx
import pypdf
from PIL import Image
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from support.servers import raw

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def image(colour=RED, size=(64, 48), kind="PNG", **options):
    return saved(Image.new("RGB", size, colour), kind, **options)


def encoded(data):
    return base64.b64encode(data).decode()


def pdf(*pages, password=None):
    """A page is its text, or None for a scan."""
    writer = pypdf.PdfWriter()
    for text in pages:
        if text is None:
            writer.append(io.BytesIO(image(kind="PDF")))
            continue
        page, stream = writer.add_blank_page(300, 300), DecodedStreamObject()
        font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
        fonts = {NameObject("/F"): DictionaryObject({NameObject(key): NameObject(name) for key, name in font.items()})}
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): DictionaryObject(fonts)})
        stream.set_data(f"BT /F 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if password:
        writer.encrypt(password, algorithm="AES-256")
    file = io.BytesIO()
    writer.write(file)
    return file.getvalue()


def word(text):
    document, file = docx.Document(), io.BytesIO()
    document.add_paragraph(text)
    document.save(file)
    return file.getvalue()


def camera(**shots):
    """A server with a tool for each keyword, which returns those bytes as a PNG."""
    blocks = {name: {"type": "image", "mimeType": "image/png", "data": encoded(data)} for name, data in shots.items()}
    return raw(*shots, results={name: {"content": [block]} for name, block in blocks.items()})


def pictures_in(body):
    """Those that are sent as images. Fails if one is anywhere else, such as in a text."""
    if isinstance(body, list):
        return [picture for part in body for picture in pictures_in(part)]
    if not isinstance(body, dict):
        assert not re.search("iVBORw0KGgo|/9j/", str(body)), "an image was sent as text"
        return []
    if body.get("type") in ("image_url", "input_image"):
        url = body["image_url"]["url"] if body["type"] == "image_url" else body["image_url"]
        return [opened(*re.fullmatch("data:(.*);base64,(.*)", url).groups())]
    if body.get("type") == "image":
        return [opened(body["source"]["media_type"], body["source"]["data"])]
    if "image" in body:
        return [opened(f"image/{body['image']['format']}", body["image"]["source"]["bytes"])]
    if "inlineData" in body:
        inline = body["inlineData"]
        return [opened(inline.get("mimeType") or inline["mime_type"], inline["data"])]
    return pictures_in(list(body.values()))


def opened(kind, data):
    """Fails for what the strictest provider would refuse."""
    picture = Image.open(io.BytesIO(base64.b64decode(data.replace("-", "+").replace("_", "/"))))  # as Google writes it
    picture.load()
    assert kind == picture.get_format_mimetype() and picture.format in ("PNG", "JPEG")
    assert len(data) <= 5_000_000 and max(picture.size) <= 2000
    return picture


def colours_in(body):
    return [picture.convert("RGB").getpixel((0, 0)) for picture in pictures_in(body)]


HELVETICA = "/Subtype /Type1 /BaseFont /Helvetica"


def pdf_stream(content, entries=""):
    return f"<< {entries} /Length {len(content)} >>\nstream\n{content}\nendstream"


def pdf_page(content, *annotations, font=HELVETICA, more=(), catalog=""):
    """A one-page PDF, written out. It has the font /F and the image /I, and `more` are its objects from 6 on."""
    annots = " ".join(f"<< /Type /Annot {annotation} >>" for annotation in annotations)
    resources = f"/Resources << /Font << /F << /Type /Font {font} >> >> /XObject << /I 5 0 R >> >>"
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog} >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 300 300] /Contents 4 0 R {resources} /Annots [{annots}] >>",
        pdf_stream(content),
        pdf_stream("x", "/Subtype /Image /Width 1 /Height 1 /BitsPerComponent 8 /ColorSpace /DeviceGray"),
        *more,
    ]
    text, table = "%PDF-1.7\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    return f"{text}{table}trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF\n".encode()
