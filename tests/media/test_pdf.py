"""What a person sees on a PDF's page reaches the model, or is named as unread."""

import io

import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject
from support.media import pdf, pdf_page, pdf_stream

from tooldeck import ConfigError
from tooldeck.media import attached
from tooldeck.media.attached import read_file

LABELS = "BT /F 12 Tf 20 250 Td (Name:) Tj 0 -50 Td (Amount:) Tj ET "
FIELD = "/Subtype /Widget /Rect [100 195 200 215] "
YES_OR_OFF = "/AP << /N << /Yes 4 0 R /Off 4 0 R >> >>"
SHAPES_ONLY = "/Subtype /Type3 /FontBBox [0 0 1 1] /CharProcs << >> /Encoding << /Differences [1 /g1 /g2] >>"
CODES_ONLY = "/Subtype /Type0 /BaseFont /A /Encoding /Identity-H /DescendantFonts [<< /Subtype /CIDFontType2 >>]"


@pytest.mark.parametrize(
    ("annotation", "title", "value"),
    [
        ("/FT /Tx /T (f1) /V (1284.50)", 'Field "f1"', "1284.50"),
        ("/FT /Tx /T (f1) /TU (City) /V <FEFF53174EAC>", 'Field "City"', "北京"),
        ("/FT /Tx /T (f1)", 'Field "f1"', "(empty)"),
        ("/FT /Tx /T (f1) /AP << /N 7 0 R >>", 'Field "f1"', "Drawn"),
        ("/FT /Tx /T (pin) /Ff 8192 /V (1234)", 'Field "pin"', "(hidden)"),
        ("/FT /Ch /T (c) /V [(no) (x)] /Opt [[(no) (Norway)] (x)]", 'Field "c"', "Norway, x"),
        (f"/FT /Btn /T (ok) /V /Yes /AS /Yes {YES_OR_OFF}", 'Check box "ok"', "checked"),
        (f"/FT /Btn /T (ok) /AS /Off {YES_OR_OFF}", 'Check box "ok"', "not checked"),
        ("/Parent 6 0 R /AP << /N << /1 4 0 R >> >>", 'Radio button "pay", option "Card"', "selected"),
        ("/Parent 6 0 R /AP << /N << /0 4 0 R >> >>", 'Radio button "pay", option "Cash"', "not selected"),
        ("/FT /Sig /T (s)", 'Signature "s"', "not signed"),
    ],
)
def test_a_form_field_is_read_with_its_label(annotation, title, value):
    group = "<< /FT /Btn /Ff 32768 /T (pay) /V /1 /Opt [(Cash) (Card)] >>"
    resources = "/Resources << /Font << /F << /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    drawing = pdf_stream("BT /F 9 Tf (Drawn) Tj ET", f"/Subtype /Form /BBox [0 0 9 9] {resources}")
    file = read_file("a", pdf_page(LABELS, FIELD + annotation, more=[group, drawing]))
    assert (file.text, file.warning) == (f'[Page 1]\nName:\nAmount:\n[{title}, near "Amount:": {value}]', "")


def test_comments_and_stamps_are_read_unless_they_are_hidden():
    annotations = [
        "/Subtype /Text /T (Ann) /Contents (Too high)",
        "/Subtype /FreeText /Contents (Paid)",
        "/Subtype /Stamp /Name /Void",
        "/Subtype /Text /F 2 /Contents (Unseen)",
        "/Subtype /Link",
    ]
    text = read_file("a", pdf_page(LABELS, *annotations)).text
    assert text.endswith("Amount:\n[Comment by Ann: Too high]\n[Text box: Paid]\n[Stamp: Void]")


@pytest.mark.parametrize(
    ("data", "remark"),
    [
        (pdf_page(LABELS + "300 0 0 300 0 0 cm /I Do"), "not read: pictures on page 1"),
        (pdf_page(LABELS + "20 0 0 20 0 0 cm /I Do"), ""),
        (pdf_page(LABELS, "/Subtype /Ink"), "not read: handwriting on page 1"),
        (pdf_page(r"BT /F 9 Tf (o\000ce) Tj ET"), "not read: text in a font that does not name its letters on page 1"),
    ],
    ids=range(4),
)
def test_what_cannot_be_read_is_named(data, remark):
    file = read_file("a", data)
    assert file.remark == remark and remark in file.warning


@pytest.mark.parametrize("font", [SHAPES_ONLY, CODES_ONLY])
def test_a_font_without_letters_is_not_passed_on_as_nonsense(font):
    codes = "0102" if font == SHAPES_ONLY else "0037004B"
    with pytest.raises(ConfigError, match="no text that can be read"):
        read_file("a", pdf_page(f"BT /F 9 Tf <{codes}> Tj ET", font=font))


def test_a_ligature_is_its_letters():
    assert read_file("a", pdf_page(r"BT /F 9 Tf (classi\256es) Tj ET")).text == "[Page 1]\nclassifies"


def test_a_form_that_only_adobe_shows_is_refused():
    with pytest.raises(ConfigError, match="XFA form"):
        read_file("a", pdf_page(LABELS, catalog="/NeedsRendering true"))


def test_reading_stops_at_the_page_that_passes_the_limit(monkeypatch):
    monkeypatch.setattr(attached, "MAX_CHARACTERS", 10)
    with pytest.raises(ConfigError, match="over the limit of 10 characters"):
        read_file("a", pdf("Eleven long", "a page that is damaged) Tj <zz"))


@pytest.mark.parametrize(
    ("between", "text"),
    [("/F 7 Tf 5 Ts", "10<sup>6</sup>"), ("/F 7 Tf 13.4 4 Td", "10<sup>6</sup>"), ("/F 7 Tf", "106"), ("", "106")],
)
def test_a_raised_number_does_not_join_the_one_before_it(between, text):
    writer = pypdf.PdfWriter()
    page, content = writer.add_blank_page(600, 800), DecodedStreamObject()
    content.set_data(f"BT /F 12 Tf 50 700 Td (10) Tj {between} (6) Tj ET".encode())
    page.replace_contents(content)
    font = DictionaryObject(
        {NameObject("/Subtype"): NameObject("/Type1"), NameObject("/BaseFont"): NameObject("/Helvetica")}
    )
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): DictionaryObject({NameObject("/F"): font})})
    writer.write(file := io.BytesIO())
    assert read_file("a", file.getvalue()).text == f"[Page 1]\n{text}"
