"""What counts as an input of a derived column."""

import soundfile

from tests.defaults.corpora import voice, write_clip
from ttsstream import TTSDataset
from ttsstream_shard import convert, derive


def test_a_value_made_by_opening_the_clips_path_is_dropped_with_that_audio(tmp_path):
    rows = [{"audio": str(tmp_path / f"{name}.wav"), "text": "a ha"} for name in "ab"]
    for name in "ab":
        write_clip(tmp_path / f"{name}.wav", voice(name))
    convert(rows, tmp_path / "out")
    derive(tmp_path / "out", {"length": lambda utterance: soundfile.info(utterance["audiopaths"]).duration})
    write_clip(tmp_path / "a.wav", voice("a", seconds=0.6))

    convert(rows, tmp_path / "out", update=True)

    table = TTSDataset(tmp_path / "out", batch_size=1, overrides={"batch.fields": ["text"]}).catalog
    assert table["has_length"].to_pylist() == [False, True]
