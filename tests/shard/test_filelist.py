import pytest

from tests.helpers import shared
from ttsstream import DataError, SettingsError
from ttsstream_shard.corpora.filelist import FileList, ListOptions, parse_columns

FIVE = 'a.wav|"Grüß dich, said she.|anna|glad|1.5\nb/c.wav|Second # line; 2|007|sad|2\n'
FIVE_ROWS = [("a.wav", '"Grüß dich, said she.', "anna", "glad"), ("b/c.wav", "Second # line; 2", "007", "sad")]


def read(tmp_path, content, name="list.txt", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(FileList(tmp_path / name, ListOptions(**options)))


@pytest.mark.parametrize(
    "content",
    [
        FIVE,
        FIVE.rstrip(),
        FIVE.encode("utf-8-sig"),
        FIVE.encode("utf-16"),
        FIVE.replace("\n", "\r\n"),
        FIVE.replace("\n", "\r"),
        "\n \n" + FIVE.replace("\n", "\n\n"),
        FIVE.replace("|", " | "),
        FIVE.replace("1.5", "1,5"),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, content):
    assert [(row.audio, row.text, row.speaker, row.emotion) for row in read(tmp_path, content)] == FIVE_ROWS


def test_lines_are_numbered_as_an_editor_shows_them(tmp_path):
    assert [row.line for row in read(tmp_path, "\r\na|x\u2028y\x0cz\r\n\r\nb|y\r\n")] == [2, 4]


@pytest.mark.parametrize("second", ["b|Plain text.|Plain text.", "b|Plain text.|", "b|Plain text."])
def test_ljspeech_gives_the_spoken_text_or_else_the_printed_one(tmp_path, second):
    rows = read(
        tmp_path,
        f"a|It was printed in 1455 at Mainz.|It was printed in fourteen fifty-five at Mainz.\n{second}",
        "metadata.csv",
    )

    assert [row.text for row in rows] == ["It was printed in fourteen fifty-five at Mainz.", "Plain text."]
    assert {row.speaker for row in rows} == {tmp_path.name}


def test_a_bar_in_a_transcript_is_never_cut_silently(tmp_path):
    rows = read(tmp_path, "a|Some text.|Some text.\nb|Other text.|Other text.\nc|Either this | or that\nd|x|y|x|y")

    assert [getattr(row, "reason", None) for row in rows] == [None, None, "malformed row", "malformed row"]


@pytest.mark.parametrize(
    "name",
    [
        "libritts_audio_text_speaker.txt",
        "vits_vctk.txt",
        "fastpitch_audio_pitch_text.txt",
        "styletts2_train_list.txt",
        "coqui_header_4col.csv",
    ],
)
def test_other_kinds_of_list_ask_for_their_columns(name):
    with pytest.raises(SettingsError, match="--columns"):
        FileList(shared(f"filelists/{name}"), ListOptions())


@pytest.mark.parametrize(
    ("name", "column"), [("ljspeech_metadata.csv", 2), ("radmmm_ljs.txt", 1), ("tacotron2_audio_text.txt", 1)]
)
def test_real_lists_are_recognized(name, column):
    path = shared(f"filelists/{name}")
    expected = [line.split("|")[column].strip() for line in path.read_text("utf-8").splitlines()]

    assert [row.text for row in FileList(path, ListOptions())] == expected


def test_columns_settle_any_order(tmp_path):
    [row] = read(tmp_path, "p1|x|fr_FR|a.wav|Salut", columns=parse_columns("speaker,skip,language,audio,text"))

    assert (row.speaker, row.language, row.audio, row.text) == ("p1", "fr_FR", "a.wav", "Salut")


@pytest.mark.parametrize(
    ("name", "given", "language"),
    [("de_DE.txt", None, "de_DE"), ("train.txt", None, "en_US"), ("de_DE.txt", "de", "de")],
)
def test_the_language_comes_from_the_flag_or_the_lists_name(tmp_path, name, given, language):
    assert read(tmp_path, FIVE, name, language=given)[0].language == language


@pytest.mark.parametrize(
    ("content", "message"), [("", "no rows"), ("a.wav\ttext", r"has no \|"), (FIVE.encode("utf-16-le"), "not UTF-8")]
)
def test_a_file_that_is_no_list_is_refused(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "row",
    [
        "a.wav|spk0|EN|This is the sentence.|1.0",
        "a.wav|Hello there.|Hello there.|anna|1.0",
        "a.wav|anna|你好。|glad|2",
        "a.wav|p225",
    ],
)
def test_columns_in_another_order_are_not_guessed(tmp_path, row):
    with pytest.raises(SettingsError, match="--columns"):
        read(tmp_path, row)


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ("Dr.|Doctor", "Doctor"),
        ("XIV|fourteen", "fourteen"),
        ("On 3 May|On the third of May", "On the third of May"),
        ("In 1465 they came | and left.", None),
    ],
)
def test_a_spoken_form_may_differ_but_not_be_another_text(tmp_path, row, text):
    assert getattr(read(tmp_path, f"a|Some text.|Some text.\nb|{row}")[1], "text", None) == text
