"""What a person sees in a Word file reaches the model, or is named as unread."""

import io

import docx
import pytest
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from hypothesis import given
from hypothesis import strategies as st
from support.media import image

from tooldeck.media.attached import read_file
from tooldeck.media.word.numbering import spelled

NAMESPACES = f'{nsdecls("w", "m", "c")} xmlns:v="urn:schemas-microsoft-com:vml" xmlns:mc="urn:compatibility"'


def run(text, look=""):
    return f'<w:r><w:rPr>{look}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(text):
    return f"<w:p>{run(text)}</w:p>"


def elements(xml):
    return list(parse_xml(f"<w:body {NAMESPACES}>{xml}</w:body>"))


def read(body="", document=None):
    document = document or docx.Document()
    document.element.body.extend(elements(body))
    document.save(file := io.BytesIO())
    return read_file("a", file.getvalue())


def form_field(data):
    return f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar></w:r>'


def math(name, text):
    return f"<m:{name}><m:r><m:t>{text}</m:t></m:r></m:{name}>"


BOX = f"<w:txbxContent>{paragraph('950 EUR')}</w:txbxContent>"
RAISED = '<w:vertAlign w:val="superscript"/>'


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (run("10") + run("1", RAISED) + run("2", RAISED), "10<sup>12</sup>"),
        (run("old", "<w:strike/>") + run("new", '<w:strike w:val="0"/>'), "~~old~~new"),
        (run("seen") + run("not", "<w:vanish/>") + f"<w:moveFrom>{run('moved')}</w:moveFrom>", "seen"),
        (run("5 ") + run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g"), "5 μg"),
        ('<w:r><w:sym w:font="Wingdings" w:char="F0FE"/><w:noBreakHyphen/></w:r>', "☑-"),
        (form_field("<w:checkBox><w:checked/></w:checkBox>") + form_field("<w:checkBox/>"), "☒☐"),
        (form_field('<w:ddList><w:result w:val="1"/><w:listEntry w:val="A"/><w:listEntry w:val="B"/></w:ddList>'), "B"),
        (f"<w:r><w:ruby><w:rt>{run('kan')}</w:rt><w:rubyBase>{run('漢')}</w:rubyBase></w:ruby></w:r>", "漢"),
        (f"<w:customXml><w:r><w:instrText>PAGE</w:instrText></w:r>{run('3')}</w:customXml>", "3"),
        (f"<m:oMath><m:f>{math('num', 'a')}{math('den', 'b')}</m:f></m:oMath>", "(a)/(b)"),
        (f"<m:oMath><m:rad><m:deg/><m:e><m:d>{math('e', 'x')}</m:d></m:e></m:rad></m:oMath>", "√((x))"),
        ('<w:r><w:pict><v:textpath string="DRAFT"/></w:pict></w:r>', "[Text art: DRAFT]"),
        (
            f"<w:r><mc:AlternateContent><mc:Choice>{BOX}</mc:Choice><mc:Fallback>{BOX}</mc:Fallback>"
            "</mc:AlternateContent></w:r>",
            "[Text box: 950 EUR]",
        ),
    ],
    ids=range(13),
)
def test_a_paragraph_reads_as_it_looks(content, text):
    file = read(f"<w:p>{content}</w:p>")
    assert (file.text, file.warning) == (text, "")


def test_headers_footers_notes_and_comments_are_read():
    document = docx.Document()
    section = document.sections[0]
    section.header.paragraphs[0].text, section.footer.paragraphs[0].text = "Void", "Acme"
    section.first_page_header.paragraphs[0].text = "Turned off"
    document.add_comment(document.add_paragraph("Pay").runs, "When?", author="Ann")
    for kind, relationship in [("footnote", RELATIONSHIP_TYPE.FOOTNOTES), ("endnote", RELATIONSHIP_TYPE.ENDNOTES)]:
        xml = f'<w:{kind}s {NAMESPACES}><w:{kind} w:id="7">{paragraph("Net")}</w:{kind}></w:{kind}s>'
        part = Part(PackURI(f"/word/{kind}s.xml"), "application/xml", xml.encode(), document.part.package)
        document.part.relate_to(part, relationship)
    body = '<w:p><w:r><w:footnoteReference w:id="7"/><w:endnoteReference w:id="7"/></w:r></w:p>'
    assert read(body, document).text.split("\n\n") == [
        "[Header: Void]",
        "Pay[Comment by Ann: When?]",
        "[Footnote 1: Net][Endnote 1: Net]",
        "[Footer: Acme]",
    ]


def test_clauses_have_their_automatic_numbers():
    def level(depth, form, pattern, start=1, more=""):
        rules = f'<w:start w:val="{start}"/><w:numFmt w:val="{form}"/><w:lvlText w:val="{pattern}"/>'
        return f'<w:lvl w:ilvl="{depth}">{rules}{more}</w:lvl>'

    def clause(depth, list_id=90, mark="", text="x"):
        number = f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{list_id}"/></w:numPr>'
        return f"<w:p><w:pPr>{number}<w:rPr>{mark}</w:rPr></w:pPr>{run(text)}</w:p>"

    document = docx.Document()
    document.add_paragraph("styled", style="List Number")
    levels = level(0, "chineseCounting", "第%1条", 11) + level(1, "decimal", "%1.%2", more="<w:isLgl/>")
    anew = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride>'
    rules = (
        f'<w:abstractNum w:abstractNumId="90">{levels}{level(2, "lowerLetter", "(%3)")}</w:abstractNum>'
        '<w:num w:numId="90"><w:abstractNumId w:val="90"/></w:num>'
        f'<w:num w:numId="91"><w:abstractNumId w:val="90"/>{anew}</w:num>'
    )
    document.part.numbering_part.element.extend(elements(rules))
    deleted = clause(1, mark="<w:del/>", text="")
    body = [clause(0), clause(1), clause(2), clause(2), deleted, clause(1), clause(2), clause(0), clause(1)]
    text = read("".join([*body, clause(0, 91), clause(0, 91)]), document).text
    labels = " ".join(line.split()[0] for line in text.split("\n\n"))
    assert labels == "1. 第十一条 11.1 (a) (b) 11.2 (a) 第十二条 12.1 第一条 第二条"


@pytest.mark.parametrize(
    ("number", "form", "text"),
    [(49, "lowerRoman", "xlix"), (28, "upperLetter", "BB"), (105, "chineseCountingThousand", "一百零五")],
)
def test_a_number_is_spelled_in_its_format(number, form, text):
    assert spelled(number, form) == text


@given(st.sets(st.integers(0, 10**12), max_size=2) | st.sets(st.integers(0, 1100)))
def test_no_two_numbers_are_spelled_alike(numbers):
    for form in ("upperRoman", "lowerLetter", "chineseCounting", "decimalEnclosedCircle", "unknown"):
        assert len({spelled(number, form) for number in numbers}) == len(numbers)


def test_a_tables_cells_keep_their_columns():
    def row(*cells, more=""):
        return f"<w:tr><w:trPr>{more}</w:trPr>{''.join(f'<w:tc>{cell}</w:tc>' for cell in cells)}</w:tr>"

    a, b, wide = paragraph("a"), paragraph("b"), '<w:tcPr><w:gridSpan w:val="2"/></w:tcPr>'
    rows = [
        row(a, f"<w:tbl>{row(a, b)}{row(b, a)}</w:tbl>", b),
        f"<w:sdt><w:sdtContent>{row(wide + a, b)}</w:sdtContent></w:sdt>",
        row(a, more="<w:del/>"),
        row(b, more='<w:gridBefore w:val="1"/>'),
    ]
    assert read(f"<w:tbl>{''.join(rows)}</w:tbl>").text == "a | [Table: a | b; b | a] | b\na |  | b\n | b"


def test_what_cannot_be_read_is_marked_and_named():
    document = docx.Document()
    document.add_picture(io.BytesIO(image()))
    file = read("<w:p><w:r><w:object/><w:object/><c:chart/></w:r></w:p><w:altChunk/>", document)
    assert file.text.startswith("[Picture, not read]\n\n[Embedded object, not read]")
    assert file.remark == "not read: 1 picture; 2 embedded objects; 1 chart; 1 embedded document"
    assert file.remark in file.warning


def field(code, result=None):
    begin, separate, end = (f'<w:r><w:fldChar w:fldCharType="{step}"/></w:r>' for step in ("begin", "separate", "end"))
    return begin + code + ("" if result is None else separate + run(result)) + end


def instruction(text):
    return f'<w:r><w:instrText xml:space="preserve">{text}</w:instrText></w:r>'


def test_a_field_within_a_condition_is_not_shown():
    condition = instruction("IF ") + field(instruction("MERGEFIELD tier"), "3") + instruction(" = 3 500 900")
    assert read(f"<w:p>{field(condition, '500')}{run(' EUR')}</w:p>").text == "500 EUR"


@pytest.mark.parametrize(
    "number", [field(instruction(" AUTO") + instruction("NUM ")), '<w:fldSimple w:instr="LISTNUM"/>']
)
def test_a_number_that_the_file_does_not_store_is_named(number):
    file = read(f"<w:p>{number}{run(' Pay')}</w:p>")
    assert (file.text, file.remark) == ("[Automatic number, not read] Pay", "not read: 1 automatic number")
