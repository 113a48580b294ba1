import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooldeck import ConfigError
from tooldeck.text import decode, detect_encoding

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("western", [True, False])
@pytest.mark.parametrize("encoding", UNICODE)
def test_unicode_is_read_without_a_warning(encoding, western, caplog):
    assert decode("Köln；北京 weather\r\n".encode(encoding), "f", western=western) == "Köln；北京 weather\n"
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "encoding", "warning"),
    [
        ("city: 北京", "gbk", 'f is read as GBK. If "北京" is garbled, save it as UTF-8.'),
        ("die Größe", "cp1252", 'f is read as Windows-1252. If "Größe" is garbled, save it as UTF-8.'),
    ],
)
def test_a_guess_is_named_with_a_sample(text, encoding, warning, caplog):
    assert decode(text.encode(encoding), "f") == text
    assert caplog.messages == [warning]


def test_settings_with_one_chinese_word_are_gbk_and_their_sample_shows_no_key(caplog):
    text = "MODEL=qwen-plus\n" * 40 + "KEY=secret,密钥,secret\n"
    assert decode(text.encode("gbk"), "f", western=False) == text
    assert '"密钥"' in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize(("word", "encoding"), [("failed", "ascii"), ("启动失败", "utf-8"), ("启动失败", "gbk")])
def test_a_coloured_log_is_text(word, encoding):
    text = f"\x1b[31m{word}\x1b[0m\n"
    assert decode(text.encode(encoding), "f") == text


@pytest.mark.parametrize("text", ["BMI,Größe", "MZ", "%PDF-1.4 is a header", '<meta charset="gbk">'])
def test_text_that_begins_like_another_format_is_text(text, caplog):
    assert decode(text.encode(), "f") == text
    assert not caplog.text


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\0\0\0\r", b"./a.txt\0./b.txt\0"])
def test_what_is_not_text_is_refused(data):
    with pytest.raises(ConfigError, match="f is not text"):
        decode(data, "f")


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff")), st.booleans())
def test_utf8_is_never_misread(text, western):
    assert decode(text.encode(), "f", western=western) == text


@given(st.binary())
def test_any_bytes_get_one_of_the_candidates(data):
    assert detect_encoding(data) in [*UNICODE, "gb18030"]


def table(*names):
    return "id,name,email\n" + "".join(f"{i},{name},user{i}@example.com\n" for i, name in enumerate(names))


@pytest.mark.parametrize("names", [["北京"], ["张伟", "上海"], ["张伟", "李娜", "王芳"]])
def test_a_few_chinese_words_among_much_ascii_are_gbk(names):
    text = table(*["Ann"] * 200, *names)
    assert decode(text.encode("gbk"), "f") == text


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("big5", "臺北 陳大文"),
        ("shift_jis", "東京 山田太郎"),
        ("euc_kr", "서울 김민수"),
        ("cp1251", "Москва Иван"),
        ("cp1250", "Łódź Dvořák"),
        ("mac-roman", "Müller José"),
        ("mac-roman", "République Río"),
        ("cp1250", "nitrzański"),
        ("cp850", "José Peña"),
        ("big5", "青森"),
        ("euc_kr", "워싱턴"),
        ("cp1251", "Гор"),
    ],
)
def test_another_encoding_is_refused_with_a_sample(encoding, names):
    with pytest.raises(ConfigError, match=r'uncertain: as \S+, it has ".+"\. To have it read, save it as UTF-8'):
        decode(table(*names.split(), *["Ann"] * 50).encode(encoding), "f")


def test_western_settings_are_refused_without_showing_a_key():
    with pytest.raises(ConfigError, match="uncertain") as raised:
        decode("KEY=secretüsecret\n".encode("cp1252"), "f", western=False)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("names", ["São Paulo", "Müller Größe"])
def test_western_names_are_read(names):
    text = table(*names.split())
    assert decode(text.encode("cp1252"), "f") == text
