"""How lists are read: real ones of every kind, and made-up ones saved in every ordinary way."""

import csv
import io
import json
import random
import unicodedata

import pytest

from tests.helpers import cases_of, catalog, convert, rejected, shared, write_tone
from ttsstream import DataError, SettingsError, TTSDataset
from ttsstream_shard.corpus.list_formats import LIST_FORMATS
from ttsstream_shard.formats.filelist import FileList
from ttsstream_shard.formats.inputs import open_sources, read_inputs
from ttsstream_shard.gather import gather

TEXTS = ['"Grüß dich, said she.', "Second # line; 2", 'He said "no", twice.', "Plain words here", "That's all."]
KINDS = {
    "five": (
        ["path", "text", "speaker", "emotion", "duration"],
        [[f"b/{i}.wav", text, ("anna", "007")[i % 2], "sad", f"{i}.5"] for i, text in enumerate(TEXTS)],
    ),
    "ljspeech": (["id", "text", "normalized text"], [[f"LJ-{i}", text, text] for i, text in enumerate(TEXTS)]),
    "vits": (["audio", "speaker", "text"], [[f"b/{i}.wav", str(80 + i % 2), text] for i, text in enumerate(TEXTS)]),
}


def read(tmp_path, content, name="list.txt", **flags):
    """Return the rows and the rejections, in the order of their lines."""
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    corpus = gather(open_sources(read_inputs([str(tmp_path / name)], flags, print), (), tmp_path), tmp_path, print)
    return sorted([*corpus.rows(), *corpus.rejections], key=lambda row: row.line)


def joined(rows, separator="|", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def as_csv(rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return file.getvalue()


WAYS = {
    "plain": lambda _, rows: joined(rows),
    "no last line end": lambda _, rows: joined(rows).rstrip(),
    **{
        name: lambda _, rows, name=name: ("\ufeff" + joined(rows)).encode(name)
        for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")
    },
    "crlf": lambda _, rows: joined(rows, end="\r\n"),
    "cr": lambda _, rows: joined(rows, end="\r"),
    "blank lines": lambda _, rows: "\n \n" + joined(rows, end="\n\n") + "|||\n",
    "spaces": lambda _, rows: joined(rows, " | ", " \n"),
    "trailing bar": lambda _, rows: joined(rows, end="|\n"),
    "decimal commas": lambda _, rows: as_csv([[v.replace(".5", ",5") for v in row] for row in rows], delimiter=";"),
    "header": lambda header, rows: joined([header, *rows]),
    "loud header": lambda header, rows: joined(
        [[name.upper() for name in header], *rows[:2], header, *rows[2:]]
    ).replace(joined([header]), joined([[name.upper() for name in header]])),
    "pandas' index": lambda _, rows: as_csv([[n, *r] if "." in r[0] else r for n, r in enumerate(rows)]),
    "foreign header": lambda header, rows: joined([["Datei", "Satz", "Wer", "Wie", "Dauer"][: len(header)], *rows]),
    "title": lambda _, rows: "My corpus, version 2\n\n" + joined(rows),
    "a title that is a column's name": lambda _, rows: "Text:\n" + joined(rows),
    "title and header": lambda header, rows: as_csv([["My corpus"] + [""] * (len(header) - 1), header, *rows]),
    "excel's hint": lambda _, rows: "sep=;\n" + as_csv(rows, delimiter=";"),
    "comments": lambda _, rows: (
        "# made | by hand\n" + joined(rows[:2]) + "#x.wav|out|a|b|1\n// too\n" + joined(rows[2:])
    ),
    "tabs": lambda _, rows: joined(rows, "\t"),
    "tabs from a spreadsheet": lambda _, rows: as_csv(rows, delimiter="\t").encode("utf-16"),
    "commas": lambda _, rows: as_csv(rows),
    "commas as typed": lambda _, rows: joined(rows, ","),
    "all quoted": lambda header, rows: as_csv([header, *rows], quoting=csv.QUOTE_ALL),
    "bars, all quoted": lambda _, rows: as_csv(rows, delimiter="|", quoting=csv.QUOTE_ALL),
    "one spreadsheet column": lambda _, rows: as_csv([["|".join(row)] for row in rows]),
    "empty cells": lambda _, rows: as_csv([[*row, "", ""] for row in rows], delimiter=";"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, kind, way):
    header, rows = KINDS[kind]
    speakers = [row[header.index("speaker")] if "speaker" in header else "list" for row in rows]

    found = read(tmp_path, WAYS[way](header, rows))

    assert [(row.audio, row.text, row.speaker) for row in found] == list(
        zip([row[0] for row in rows], TEXTS, speakers, strict=True)
    )


@pytest.mark.parametrize("seed", range(40))
def test_any_rows_survive_being_written_and_read(tmp_path, seed):
    draw = random.Random(seed)
    pieces = [
        "word",
        "Ünï",
        "语音",
        " ",
        " ",
        ",",
        ", ",
        ";",
        '"',
        "'",
        "#",
        "\\",
        "1,5",
        ".",
        "\u2028",
        "{",
        "|",
        "\t",
        "\n",
    ]
    form = ("|", "\t", ",", ";", "json")[seed % 5]
    pieces = pieces[:-3] if form == "|" else pieces
    columns = draw.sample(["audio", "text", "speaker", "language"], 4)
    rows = [
        {
            "audio": f"{draw.choice(['a b', 'ü', 'x.y'])}/{number}.wav",
            "text": f"It is {''.join(draw.choices(pieces, k=draw.randrange(12)))} so".replace("\n", " \nand ").replace(
                "\n", "\n" * (form != "\t")
            ),
            "speaker": draw.choice(["7", "Mary Ann", "no"]),
            "language": draw.choice(["de_DE", "fr"]),
        }
        for number in range(draw.randrange(1, 30))
    ]
    table = [columns, *([row[name] for name in columns] for row in rows)]
    if form == "json":
        content = "".join(
            json.dumps(row | {"audio_filepath": row["audio"]}, ensure_ascii=seed < 20) + "\n" for row in rows
        )
    else:
        content = joined(table) if form == "|" else as_csv(table, delimiter=form)

    found = read(tmp_path, content.encode(draw.choice(["utf-8", "utf-8-sig", "utf-16"])))

    assert [{name: getattr(row, name, None) for name in columns} for row in found] == rows


REAL = {  # the columns of the audio, the text and the speaker
    "commonvoice_10col.tsv": (1, 2, 0),
    "coqui_header_4col.csv": (0, 1, 3),
    "fastpitch_audio_pitch_text.txt": (0, 2, None),
    "libritts_audio_text_speaker.txt": (0, 1, 2),
    "ljspeech_metadata.csv": (0, 2, None),
    "nemo_manifest.jsonl": ("audio_filepath", "text", None),
    "radmmm_ljs.txt": (0, 1, 2),
    "radmmm_ljs_phonemized.txt": (0, 1, 2),
    "styletts2_train_list.txt": (0, 1, 2),
    "tacotron2_audio_text.txt": (0, 1, None),
    "vits_vctk.txt": (0, 2, 1),
}


@pytest.mark.parametrize("name", REAL)
def test_every_real_kind_of_list_converts_without_flags(tmp_path, name):
    assert sorted(REAL) == sorted(path.name for path in shared("filelists").iterdir())
    path, (audio, text, speaker) = shared(f"filelists/{name}"), REAL[name]
    lines = path.read_text("utf-8").splitlines()[int("col" in name) :]
    rows = [json.loads(line) if "nemo" in name else line.split("\t" if "tsv" in name else "|") for line in lines]
    folder = {"commonvoice_10col.tsv": "clips", "ljspeech_metadata.csv": "wavs"}.get(name, "")
    for row in rows:
        listed = row[audio].removeprefix("/data/hifitts/") + ".wav" * ("ljspeech" in name)
        write_tone(tmp_path / folder / listed, 0.5 + len(row[text]) / 60, rate=8000)

    done = convert(path, out=tmp_path / "out", flags=f"--audio-root {tmp_path}")

    expected = [(row[audio], row[text].strip(), path.stem if speaker is None else row[speaker]) for row in rows]
    assert [(entry["audio"], entry["text"], entry["speaker"]) for entry in catalog(tmp_path / "out")] == expected
    assert ("phonemized" in done.stderr.replace(name, "").replace(path.stem, "")) == ("phon" in name or "style" in name)
    assert repr(rows[0][audio]) in done.stderr


def test_listed_paths_find_their_files(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "é") for form in ("NFC", "NFD"))
    files = ["x/a.wav", "b.flac", f"{decomposed}1.wav", f"{composed}2.wav", "wavs/c.wav", "#1.wav", "d.1.WAV"]
    listed = ["x\\a.wav", "b", f"{composed}1.wav", f"{decomposed}2.wav", "mels/c.pt", "#1.wav", "d.1"]
    for number, name in enumerate(files):
        write_tone(tmp_path / name, 0.2 + number / 10)
    (tmp_path / "list.txt").write_text("".join(f"{name}|Some text.\n" for name in listed), "utf-8")

    convert(tmp_path / "list.txt", out=tmp_path / "out", flags="--speaker one")

    assert [(e["audio"], round(e["seconds"] * 10 - 2)) for e in catalog(tmp_path / "out")] == [
        (name, number) for number, name in enumerate(listed)
    ]


def test_lines_are_numbered_as_an_editor_shows_them(tmp_path):
    assert [row.line for row in read(tmp_path, "\r\na|x\u2028y\x0cz\r\n\r\nb|y\r\n")] == [2, 4]


@pytest.mark.parametrize("second", ["b|Plain text.|Plain text.", "b|Plain text.|", "b|Plain text."])
def test_ljspeech_gives_the_spoken_text_or_else_the_printed_one(tmp_path, second):
    first = "a|It was printed in 1455 at Mainz.|It was printed in fourteen fifty-five at Mainz."

    rows = read(tmp_path, f"{first}\n{second}", "metadata.csv")

    assert [row.text for row in rows] == ["It was printed in fourteen fifty-five at Mainz.", "Plain text."]
    assert {row.speaker for row in rows} == {tmp_path.name}


@pytest.mark.parametrize(
    "content",
    [
        "a|Some text.|Some text.\nb|Other text.|Other text.\nc|Either this | or that",
        "a|Some text.|Some text.\nb|Other text.|Other text.\nd|x|y|x|y",
        "a.wav|Some text.\nb.wav|Other text.\nc.wav|Either this|that",
        "a.wav|Some text.|anna\nb.wav|Other text.|anna\nc.wav|Either this|that|anna",
        "a.wav|One.|anna|sad|1.5\nb.wav|Two.|anna|sad|1.5\nc.wav|Either|that|anna|sad",
        "a|Some text.|Some text.\nb|Other text.|Other text.\nc|Well, | in being modern.",
        "a|今天天气很好|今天天气很好\nb|我们出去玩吧|我们出去玩吧\nc|今天天气很好|我们出去玩吧",
        "a.wav|Some text.|anna\nb.wav|Other text.|anna\nc.wav|More text.|anna\nd.wav|Either this | or that it is.",
        "a.wav,Some text.\nb.wav,Other text.\nc.wav,It costs 1,500 now.",
    ],
)
def test_a_separator_in_a_transcript_is_never_cut_silently(tmp_path, content):
    *good, bad = read(tmp_path, content)

    assert all(hasattr(row, "text") for row in good) and bad.reason == "malformed row"


def test_the_reference_describes_each_list_format():
    assert all(f"{name}: `" in FileList.__doc__ for name in LIST_FORMATS)


def test_columns_settle_any_order(tmp_path):
    [row] = read(tmp_path, "p1|x|fr_FR|a.wav|Salut", columns="speaker,skip,language,audio,text")

    assert (row.speaker, row.language, row.audio, row.text) == ("p1", "fr_FR", "a.wav", "Salut")


@pytest.mark.parametrize(
    ("name", "given", "language"),
    [("de_DE.txt", None, "de_DE"), ("train.txt", None, "en_US"), ("de_DE.txt", "de", "de")],
)
def test_the_language_comes_from_the_flag_or_the_lists_name(tmp_path, name, given, language):
    assert read(tmp_path, "a.wav|Text.", name, language=given)[0].language == language


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("audio|text\n", "no rows below its header"),
        ("a|Well, no.|Well, no.\nb|Yes.|Yes.,,", "a spreadsheet has split"),
        ("a.wav", r"has no \|"),
        (b"PK\3\4" + bytes(range(256)), "not UTF-8 text"),
        (bytes(5000), "not UTF-8 text"),
        ("a.wav|Hello.".encode("utf-16-le"), "not UTF-8 text.*--encoding utf-16-le"),
        ("a.wav|Grüße\nb.wav|Café".encode("cp1252"), r"list.txt:1: 2 lines are not UTF-8.*--encoding"),
        ('[\n{"audio_filepath": "a.wav",\n"text": "x"}', "each entry on one line"),
    ],
)
def test_a_file_that_is_no_list_is_refused(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1252", "Grüße – “Café”"), ("cp932", "ポ表示です。"), ("gbk", "語音｜东")]
)
def test_a_legacy_encoding_is_decoded_once_it_is_named(tmp_path, encoding, text):
    assert read(tmp_path, f"a.wav|{text}".encode(encoding), encoding=encoding)[0].text == text
    assert read(tmp_path, f"\ufeffa.wav|{text}", encoding=encoding)[0].text == text


def test_a_line_over_the_limit_is_rejected_and_the_next_is_read(tmp_path):
    rows = read(tmp_path, f"a.wav|Text.\nb.wav|{'x' * 500_000}\nc.wav|More.")

    assert [(row.line, getattr(row, "text", None)) for row in rows] == [(1, "Text."), (2, None), (3, "More.")]


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("a.wav|spk0|EN|This is the sentence.|1.0|x", "audio,speaker,language,text,"),
        ("a.wav|Hello there.|Hello there.|anna|1.0", "audio,text,skip,speaker,"),
        ("a.wav|anna|你好。|glad|2", "audio,speaker,text,skip,seconds"),
        ("a.wav|p225", "audio,speaker"),
        ("a.wav|anna\nb.wav|anna\nc.wav|bob\nd.wav|bob", "audio,text"),
        ("a.wav|anna\nb.wav|anna", "audio,text"),
        ("a.wav|Yes|Mary Ann Smith Jr.\nb.wav|No|Mary Ann Smith Jr.", "audio,text,speaker"),
        ("a.wav|Smith, John|yes\nb.wav|Smith, John|yes", "audio,speaker,text"),
        ("a.wav|anna|7\nb.wav|ben|4", "audio,text,speaker"),
        ("a.wav|yes|anna", "audio,text,speaker"),
        ("a.wav|spk0|yes|neutral|1.5\nb.wav|spk1|no|neutral|2.5", "audio,speaker,text,emotion,seconds"),
        ("a.wav|anna|yes|sad|1.5\nb.wav|ben|yes|sad|2.5\nc.wav|cleo|yes|sad|1.1", "audio,speaker,text,emotion,seconds"),
        ("a.wav|7|stop|happy|1.5\nb.wav|7|go|happy|2.5", "audio,speaker,text,emotion,seconds"),
        ("a.wav|Some text.\nb.wav|It is this.|that", "audio,text,speaker"),
        ("a.wav|Some text.|2\nb.wav|More text.|3\nc.wav|Other text.|1", "audio,text,seconds or .* audio,text,speaker"),
        ("a.wav|83.0|Some text.\nb.wav|6.0|More text.", "audio,skip,text"),
        ("a.wav|Some text.|2200\nb.wav|More text.|3100\nc.wav|Other text.|900", "audio,text,seconds"),
        ("a.wav|Some text.|7\nb.wav|More text.|8\nc.wav|Other text.|9", "audio,text,skip"),
        ("a.wav|10.10|10.90|yes\na.wav|11.10|11.90|no", "audio,start,end,text"),
        ("a.wav|00:00:10.000|00:00:12.000|Some text.", "audio,start,end,text"),
        ("a.wav|spk1|spk1_01|no", "audio,speaker,"),
        ("".join(f"{n}.wav|s{n}|Some text.\n" for n in range(1, 5)), "audio,skip,text"),
        ("".join(f"{n * 7 % 31}|{n}.wav|Some text.\n" for n in range(30)), "skip,audio,text"),
        ("a.wav|Some text.|f\nb.wav|More text.|m", "audio,text,skip or --columns audio,text,speaker"),
        ("a.wav|Some text.|yue\nb.wav|More text.|yue", "audio,text,language or .* audio,text,speaker"),
        ("a.wav|Some text.|9f2c\nb.wav|More text.|07aa\nc.wav|Other text.|e41b", "audio,text,skip"),
        ("9f2c|a.wav|Some text.\n07aa|b.wav|More text.\ne41b|c.wav|Other text.", "skip,audio,text"),
    ],
)
def test_unless_one_format_fits_it_stops_and_shows_the_options(tmp_path, content, option):
    for name, seconds in zip("abc", (2.2, 3.1, 0.9), strict=True):
        write_tone(tmp_path / f"{name}.wav", seconds)

    with pytest.raises(SettingsError, match=f"list format.*--columns {option}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("row", "labels"),
    [
        ("a.wav|Some text.|1.25", ("list", "neutral", "en_US", 1.25)),
        ("a.wav|Some text.|anna|happy", ("anna", "happy", "en_US", None)),
        ("a.wav|anna|de_DE|Some text.", ("anna", "neutral", "de_DE", None)),
        ("a.wav|Some text.|Some text.|anna", ("anna", "neutral", "en_US", None)),
        ("mels/a.pt|pitch/a.pt|Some text.|4", ("4", "neutral", "en_US", None)),
        ("Some text.|LJ-1", ("list", "neutral", "en_US", None)),
        ("a.wav|Some text.|anna|de_DE|0.8", ("anna", "neutral", "de_DE", 0.8)),
        ("a.wav|Some text.|happy|anna|0.8", ("anna", "happy", "en_US", 0.8)),
        ("a|wavs/a.wav|Some text.|de-DE|22050", ("list", "neutral", "de-DE", None)),
        ("# path|text|speaker\na.wav|anna|Some text.", ("anna", "neutral", "en_US", None)),
        ("FileName|Text|SpeakerID\na.wav|Some text.|anna", ("anna", "neutral", "en_US", None)),
        ("ID|Transcription|Normalized Transcription\na|Some text.|", ("list", "neutral", "en_US", None)),
        ("ID|Transcription|Normalized Transcription\na|1 2|Some text.", ("list", "neutral", "en_US", None)),
        ("#1.wav|Some text.", ("list", "neutral", "en_US", None)),
        ("a.wav|Some text.|Some text.|1.25", ("list", "neutral", "en_US", 1.25)),
        ("a.wav|Some text.|Mary Ann", ("Mary Ann", "neutral", "en_US", None)),
        ("anna|a.wav|Some text.", ("anna", "neutral", "en_US", None)),
    ],
)
def test_other_columns_are_told_by_their_content(tmp_path, row, labels):
    write_tone(tmp_path / "#1.wav")

    [found] = read(tmp_path, row)

    assert (found.text, found.speaker, found.emotion, found.language, found.seconds) == ("Some text.", *labels)


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ("Dr.|Doctor", "Doctor"),
        ("Vol. 2, pp. 10-12, etc.|Volume two, pages ten to twelve", "Volume two, pages ten to twelve"),
        ("XIV|fourteen", "fourteen"),
        ("On 3 May|On the third of May", "On the third of May"),
        ("In 1465 they came | and left.", None),
    ],
)
def test_a_spoken_form_may_differ_but_not_be_another_text(tmp_path, row, text):
    assert getattr(read(tmp_path, f"a|Some text.|Some text.\nb|{row}")[1], "text", None) == text


def test_a_header_adds_no_speaker_and_no_row(few_clips, tmp_path):
    few_clips.write_text("wav|words|who|how|secs\n" + few_clips.read_text())

    convert(few_clips, out=tmp_path / "out", flags="--columns audio,text,speaker,emotion,seconds --strict")

    assert [entry["idx"] for entry in catalog(tmp_path / "out")] == list(range(6))
    assert rejected(tmp_path / "out") == []
    assert "who" not in TTSDataset(tmp_path / "out", batch_size=1).speaker_ids


def test_a_first_row_that_looks_like_a_header_is_a_row_if_its_clip_exists_and_csv_quotes_are_named(tmp_path):
    for name in ("intro", "a1", "a2"):
        write_tone(tmp_path / f"{name}.wav")
    (tmp_path / "list.txt").write_text('intro|Hello.\na1|"Say ""no""."\na2|"No."')

    summary = convert(tmp_path / "list.txt", out=tmp_path / "out").stdout

    assert [entry["text"] for entry in catalog(tmp_path / "out")] == ["Hello.", '"Say ""no""."', '"No."']
    assert cases_of("texts look quoted as CSV", summary) == 1


def test_a_mistyped_first_row_is_no_title(tmp_path):
    assert [row.audio for row in read(tmp_path, "introo|Hello there.\na1|One.\na2|Two.")] == ["introo", "a1", "a2"]
