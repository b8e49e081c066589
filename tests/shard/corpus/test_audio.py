import io
import json
import tempfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile
import soundfile
import soxr

from tests.helpers import cases_of, convert, rejected, shared, stored_pitch, stored_samples
from ttsstream import TTSDataset
from ttsstream.audio.decode import decode_audio

Clip = namedtuple("Clip", "audio summary hertz")


class InvalidRow(Exception):
    pass


def read_clip(path, flags="", text="a", seconds=""):
    """Convert one clip, and return its stored samples and the summary."""
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "list.txt")).write_text(f"{path}|{text}|{seconds}")
        flags += " --columns audio,text,seconds"
        try:
            summary = convert(source, out=Path(folder, "out"), flags=flags).stdout
        except AssertionError:
            raise InvalidRow(convert(source, out=Path(folder, "out"), flags=flags, code=1).stderr) from None
        [sample] = stored_samples(Path(folder, "out")).values()
    return Clip(soundfile.read(io.BytesIO(sample["wav"]), dtype="int16")[0], summary, stored_pitch(sample)[0])


def tone(rate, hertz=440, seconds=0.5):
    return np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_any_depth_and_rate_is_mixed_to_mono_at_its_level(tmp_path, rate, subtype):
    soundfile.write(tmp_path / "a.wav", np.stack([0.6 * tone(rate), 0.2 * tone(rate)], axis=1), rate, subtype)

    audio = read_clip(tmp_path / "a", flags="--config default").audio

    np.testing.assert_allclose(
        audio[300:-300] / 32768, 0.4 * tone(22050)[300:-300], atol=0.012 if "U8" in subtype else 2e-4
    )


def test_resampling_does_not_alias(tmp_path):
    soundfile.write(tmp_path / "a.wav", 0.4 * tone(48000, 15000) + 0.4 * tone(48000), 48000)

    audio = read_clip(tmp_path / "a.wav", flags="--config default").audio

    assert np.abs(audio - 0.4 * 32768 * tone(22050))[300:-300].max() <= 4


def test_audio_above_full_scale_is_scaled_down_and_not_clipped(tmp_path):
    soundfile.write(tmp_path / "a.wav", 1.2 * tone(22050), 22050, "FLOAT")

    audio, notes, *_ = read_clip(tmp_path / "a.wav")

    np.testing.assert_allclose(audio / 32768, tone(22050), atol=1e-4)
    assert cases_of("scaled down", notes) == 1


@pytest.mark.parametrize(
    ("gains", "level"), [([0.5, -0.48], 0.49), ([-0.2, 0.6], 0.4), ([0.3, -0.3, 0.3, -0.3], 0.3), ([0.5, 0], 0.25)]
)
def test_a_channel_that_is_wired_the_wrong_way_round_does_not_cancel_the_speech(tmp_path, gains, level):
    soundfile.write(tmp_path / "a.wav", np.outer(tone(22050), gains), 22050)

    np.testing.assert_allclose(read_clip(tmp_path / "a.wav").audio / 32768, level * tone(22050), atol=2e-4)


def test_unrelated_channels_are_mixed_as_they_are(tmp_path):
    channels = np.stack([0.4 * tone(22050, 150) + 0.1, 0.2 * tone(22050, 233) - 0.5], axis=1)
    soundfile.write(tmp_path / "a.wav", channels, 22050)

    np.testing.assert_allclose(read_clip(tmp_path / "a.wav").audio / 32768, channels.mean(axis=1), atol=2e-4)


@pytest.mark.parametrize("placeholder", [0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000])
def test_a_wav_from_a_pipe_is_not_cut_short(tmp_path, placeholder):
    soundfile.write(path := tmp_path / "a.wav", 0.5 * tone(22050), 22050)
    size = placeholder.to_bytes(4, "little")
    path.write_bytes(b"RIFF" + size + path.read_bytes()[8:40] + size + path.read_bytes()[44:])

    assert len(read_clip(path)[0]) == 11025


@pytest.mark.parametrize("extension", ["wav", "flac", "aiff", "mp3", "au", "w64", "rf64", "ogg", "nist"])
def test_a_cut_file_is_rejected_and_a_whole_one_is_not(tmp_path, extension):
    soundfile.write(path := tmp_path / f"a.{extension}", np.random.default_rng(0).normal(0, 0.1, 60_000), 22050)
    assert len(read_clip(path).audio) == 60_000
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])

    with pytest.raises(InvalidRow, match=r"cut short|unreadable"):
        read_clip(path)


def test_a_cut_wav_is_noticed_behind_long_tags(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", 0.5 * tone(22050), 22050)
    tags = b"INFO" + (b"ICMT" + (100).to_bytes(4, "little") + b"x" * 100) * 40
    path.write_bytes(
        path.read_bytes()[:36] + b"LIST" + len(tags).to_bytes(4, "little") + tags + path.read_bytes()[36:9000]
    )

    with pytest.raises(InvalidRow, match="cut short"):
        read_clip(path)


def test_an_mp3_without_its_xing_header_is_never_read_in_part(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.2, 30_000)
    soundfile.write(path := tmp_path / "a.mp3", np.r_[noise, 0.1 * tone(22050, seconds=5)], 22050)
    data = path.read_bytes()
    path.write_bytes(data[data.index(data[:2], 100) :])

    assert len(read_clip(path).audio) == pytest.approx(30_000 + 5 * 22050 + 1200, abs=1200)


def test_a_flac_of_unknown_length_gets_the_ffmpeg_line(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", 0.5 * tone(22050), 22050)
    path.write_bytes(path.read_bytes()[:22] + bytes(4) + path.read_bytes()[26:])

    with pytest.raises(InvalidRow, match="ffmpeg"):
        read_clip(path)


def test_a_format_that_cannot_be_read_gets_a_command_to_paste(tmp_path):
    (path := tmp_path / "my clip.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(2000))

    with pytest.raises(InvalidRow, match=f"ffmpeg -i '{path}' '{path}.wav'"):
        read_clip(path)


def test_every_real_format_is_stored_at_its_level_or_rejected_with_its_reason(tmp_path):
    paths = sorted(path for path in shared("formats").rglob("*.*") if path.suffix not in (".txt", ".lab"))
    (tmp_path / "list.txt").write_text("".join(f"{path}|a\n" for path in paths))
    small = "--set mel.n_fft=128 --set mel.win_length=128 --set mel.n_mels=8 --set f0.fmin=400"

    convert(
        tmp_path / "list.txt",
        out=tmp_path / "out",
        flags=f"{small} --config default --columns audio,text --speaker one",
    )

    reasons = {Path(row["audio"]).name: row["reason"] for row in rejected(tmp_path / "out")}
    assert reasons.pop("test-44100Hz-le-1ch-4bytes-early-eof.wav") == "cut short"
    assert reasons.pop("test-8000Hz-le-3ch-5S-64bit.wav") == "unreadable audio"
    assert set(reasons.values()) == {"too short"} and len(reasons) == 6
    stored = {json.loads(sample["json"])["audio"]: sample for sample in stored_samples(tmp_path / "out").values()}
    assert len(stored) == len(paths) - 8
    for path, sample in stored.items():
        original, rate = soundfile.read(path, always_2d=True)
        expected = soxr.resample(original.mean(axis=1), rate, 22050)
        expected /= max(1, np.abs(expected).max())
        np.testing.assert_allclose(soundfile.read(io.BytesIO(sample["wav"]))[0], expected, atol=1e-4)


def test_the_shortest_real_files_are_decoded_at_their_level():
    pytest.importorskip("scipy", "1.14")  # which reads RF64
    for path in shared("formats/scipy").glob("*.wav"):
        if "eof" not in path.name and "5S-64bit" not in path.name and "ulaw" not in path.name:
            rate, samples = scipy.io.wavfile.read(path)
            scale = 1 if samples.dtype.kind == "f" else 2 ** (8 * samples.dtype.itemsize - 1)
            expected = samples.reshape(len(samples), -1).mean(axis=1) / scale - (samples.dtype.kind == "u")
            recording = decode_audio(path.read_bytes(), path.name)
            assert recording.sample_rate == rate
            np.testing.assert_allclose(recording.channels.mean(axis=1), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("audio", "options", "warning"),
    [
        (0.5 * tone(22050, 150, 2), {"text": "a usual text"}, None),
        (0.5 * tone(22050, 52), {}, "edge of the f0 range"),
        (0.5 * tone(22050, 630), {}, "edge of the f0 range"),
        (0.5 * tone(22050, 150), {"seconds": "2,5"}, "listed duration"),
        (
            0.5 * tone(22050, 150),
            {"text": "ab##", "flags": "--set text.symbols=fastpitch"},
            "the symbol '#' was dropped, because text.symbols lacks it; 2 cases",
        ),
    ],
)
def test_a_doubtful_clip_is_kept_with_a_count_and_an_example(tmp_path, audio, options, warning):
    soundfile.write(tmp_path / "a.wav", audio, 22050)

    lines = [line for line in read_clip(tmp_path / "a.wav", **options).summary.splitlines() if "list.txt:1" in line]

    assert [warning in line for line in lines] == [True] * bool(warning)


def test_trimming_comes_before_f0_and_leaves_its_margin(tmp_path):
    hiss = np.random.default_rng(0).normal(0, 1e-4, 22050)
    soundfile.write(tmp_path / "a.wav", np.r_[hiss, 0.5 * tone(22050, 150), hiss, hiss], 22050)

    clip = read_clip(tmp_path / "a.wav", "--set audio.trim_db=40 --set audio.trim_margin=0.1")

    assert len(clip.audio) / 22050 == pytest.approx(0.7, abs=0.02)
    assert len(clip.hertz) == 1 + len(clip.audio) // 256 and np.mean(clip.hertz > 0) > 0.6


@pytest.mark.parametrize("rate", [22050, 48000])
@pytest.mark.parametrize(("setting", "peak"), [("peak=0.95", 0.95), ("rms_db=-20", 0.1 * 2**0.5), ("rms_db=-1", 1)])
def test_levelling_reaches_the_batch_and_never_passes_full_scale(tmp_path, rate, setting, peak):
    soundfile.write(tmp_path / "a.wav", 0.02 * tone(rate, 150), rate)
    (tmp_path / "list.txt").write_text("a.wav|a")
    convert(tmp_path / "list.txt", out=tmp_path / "out", flags=f"--set audio.{setting} --set batch.audio=true")

    [batch] = TTSDataset(tmp_path / "out", batch_size=1)

    assert batch["audio"].abs().max() == pytest.approx(peak, rel=0.01)
