"""Every kind of text file reads the same, however it was saved."""

import gzip

import pytest

from ttsstream import SettingsError
from ttsstream.frontend.text.arpabet import build_lexicon
from ttsstream.frontend.text.symbols import named_table
from ttsstream.recipe.load import configured
from ttsstream.utils.text_files import decode_text


def lexicon(**files):
    text = configured("default", ["text.phonemes=arpabet", *(f"text.{key}={path}" for key, path in files.items())]).text
    return gzip.decompress(build_lexicon(text)).decode()


def with_heteronyms(path):
    path.with_name("words").write_text("CAFÉ  K AE1 F\nREAD  R IY1 D\n", "utf-8")
    return lexicon(dictionary=path.with_name("words"), heteronyms=path)


KINDS = {  # the content, how it is read, and what must come of it
    "dictionary": ("CAFÉ  K AE1 F\nA  AH0\n", lambda path: lexicon(dictionary=path), "a AH0\ncafé K AE1 F\n"),
    "heteronyms": ("read\ncafé\n", with_heteronyms, "café \nread \n"),
    "symbols.txt": ("_\n \né\n\n", lambda path: named_table(str(path)), ("_", " ", "é")),
    "symbols.json": ('["_",\n"é"]', lambda path: named_table(str(path)), ("_", "é")),
    "recipe.yaml": ("select:\n  speakers: [é]\n", lambda path: configured(str(path)).select.speakers, ("é",)),
    "ids.json": ('{\n"é": 1}', lambda path: configured("default", [f"speakers.ids={path}"]).speakers.ids, {"é": 1}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_reads_the_same_in_any_unicode_and_with_any_line_ends(tmp_path, kind):
    content, read, expected = KINDS[kind]
    (tmp_path / kind).write_text(content, "utf-8")
    assert read(tmp_path / kind) == expected

    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        for end in ("\n", "\r\n", "\r"):
            (tmp_path / kind).write_bytes(("\ufeff" + content).replace("\n", end).encode(encoding))

            assert read(tmp_path / kind) == expected, (encoding, end)


@pytest.mark.parametrize("kind", KINDS)
def test_latin_1_is_refused_with_its_line(tmp_path, kind):
    content, read, _ = KINDS[kind]
    (tmp_path / kind).write_bytes(content.encode("latin-1"))

    with pytest.raises(SettingsError, match=rf"{kind}.*line [123] is not UTF-8"):
        read(tmp_path / kind)


def test_the_one_entry_of_cmudict_that_is_in_latin_1_is_read(tmp_path):
    (tmp_path / "cmudict").write_bytes(b"A  AH0\nD\xc9J\xc0  D EY2 JH AA1\n")

    assert lexicon(dictionary=tmp_path / "cmudict") == "a AH0\ndéjà D EY2 JH AA1\n"


def test_the_mark_decides_and_else_the_named_encoding():
    assert decode_text("é".encode("utf-8-sig"), "cp1252") == "é"
    assert decode_text("é".encode("utf-16"), "cp1252") == "é"
    assert decode_text("é".encode("cp1252"), "cp1252") == "é"
    assert decode_text("谢谢".encode("gbk"), "gbk") == "谢谢"  # these bytes are valid UTF-8 too
    assert decode_text("一二三".encode("utf-16-le"), "utf-16-le") == "一二三"


@pytest.mark.parametrize("name", ["klingon", "rot13", "hex"])
def test_an_unknown_encoding_is_named(name):
    with pytest.raises(SettingsError, match=f"--encoding {name} is unknown"):
        decode_text(b"a", name)


def test_an_endless_file_is_refused():
    with pytest.raises(SettingsError, match="limit of 256 MiB"):
        configured("/dev/zero")
