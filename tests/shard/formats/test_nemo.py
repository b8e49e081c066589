"""NeMo's manifests and features."""

import numpy as np
import pytest
import soundfile

from tests.helpers import cases_of, convert, rejected, stored_pitch, stored_samples
from tests.shard.samples import audio_of, labels, write_lines


@pytest.fixture
def long_recording(tmp_path):
    audio = np.random.default_rng(0).integers(-999, 999, 3 * 22050, np.int16)
    soundfile.write(tmp_path / "long.wav", audio, 22050)
    entries = [{"offset": offset, "duration": 0.5} for offset in (0, 1.2, 2.8)] + [{"duration": 9}]
    entries = [{"audio_filepath": "long.wav", "text": "2", "normalized_text": "two", "speaker": 7} | e for e in entries]
    return write_lines(tmp_path / "train.json", entries), audio


def test_a_manifests_segments_are_cut_from_the_audio_and_from_nemos_features(long_recording, tmp_path):
    (path, audio), hertz = long_recording, np.arange(100, 100 + 259, dtype=np.float32)
    for name, values in ("pitch", hertz), ("voiced_mask", hertz != 204):
        (tmp_path / "features" / name).mkdir(parents=True)
        np.save(tmp_path / "features" / name / "long.npy", values)

    convert(path, out=tmp_path / "out", flags=f"--features {tmp_path / 'features'}")

    samples, hertz[104] = stored_samples(tmp_path / "out"), 0
    assert labels(tmp_path / "out", "text", "speaker") == [("two", "7")] * 3
    assert [(row["line"], row["reason"]) for row in rejected(tmp_path / "out")] == [(3, "cut short")]
    for key, start, length in ("long", 0, 11025), ("long_1200ms", 26460, 11025), ("long-2", 0, 66150):
        np.testing.assert_array_equal(audio_of(samples[key]), audio[start : start + length])
        np.testing.assert_array_equal(stored_pitch(samples[key])[0], hertz[start // 256 :][: 1 + length // 256])


def test_a_manifest_can_keep_one_entry_per_file(long_recording, tmp_path):
    summary = convert(long_recording[0], out=tmp_path / "out", flags="--one-per-file --text-field text").stdout

    assert labels(tmp_path / "out", "key", "text") == [("long", "2")]
    assert cases_of("further entries", summary) == 3


def test_a_normalized_text_of_spaces_alone_gives_way_to_the_text(long_recording, tmp_path):
    path = write_lines(long_recording[0], [{"audio_filepath": "long.wav", "text": "Two.", "normalized_text": " "}])

    convert(path, out=tmp_path / "out")

    assert labels(tmp_path / "out", "text", "language") == [("Two.", "en_US")]
