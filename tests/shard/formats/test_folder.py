"""Folders of audio with transcripts."""

from tests.helpers import convert, rejected, write_tone
from tests.shard.samples import labels


def test_a_folder_names_the_clips_that_lack_a_transcript(tmp_path):
    for name in ("a.wav", "b.flac", "c.wav", "._a.wav"):
        write_tone(tmp_path / "voice" / name, format="wav")
    (tmp_path / "voice/a.txt").write_text("Either | or.\n")
    (tmp_path / "voice/c.lab").write_text("0 100 sil\n100 900 a\n")

    convert(tmp_path / "voice", out=tmp_path / "out")

    assert labels(tmp_path / "out", "text", "speaker") == [("Either | or.", "voice")]
    assert [(row["audio"], row["reason"]) for row in rejected(tmp_path / "out")] == [
        ("b.flac", "empty text"),
        ("c.wav", "malformed row"),
    ]
