import numpy as np
import pytest
import soundfile

from tests.helpers import shared
from ttsstream_shard.audio import read_clip
from ttsstream_shard.rows import Unusable


def tone(rate, hertz=440, seconds=0.5):
    return np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_any_depth_and_rate_is_mixed_to_mono_at_its_level(tmp_path, rate, subtype):
    soundfile.write(tmp_path / "a.wav", np.stack([0.6 * tone(rate), 0.2 * tone(rate)], axis=1), rate, subtype)

    audio = read_clip(str(tmp_path / "a"), 22050).audio

    np.testing.assert_allclose(
        audio[300:-300] / 32768, 0.4 * tone(22050)[300:-300], atol=0.012 if "U8" in subtype else 2e-4
    )


def test_resampling_does_not_alias(tmp_path):
    soundfile.write(tmp_path / "a.wav", 0.5 * tone(48000, 15000), 48000)

    assert np.abs(read_clip(str(tmp_path / "a.wav"), 22050)[0][300:-300]).max() <= 2


def test_overshoot_is_clipped_and_noted_and_never_wraps(tmp_path):
    soundfile.write(tmp_path / "a.wav", 1.2 * tone(22050), 22050, "FLOAT")

    audio, notes, *_ = read_clip(str(tmp_path / "a.wav"), 22050)

    np.testing.assert_allclose(audio / 32768, (1.2 * tone(22050)).clip(-1, 1), atol=1e-4)
    assert notes == ["clipped where it went over full scale"]


@pytest.mark.parametrize("placeholder", [0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000])
def test_a_wav_from_a_pipe_is_not_cut_short(tmp_path, placeholder):
    soundfile.write(path := tmp_path / "a.wav", 0.5 * tone(22050), 22050)
    size = placeholder.to_bytes(4, "little")
    path.write_bytes(b"RIFF" + size + path.read_bytes()[8:40] + size + path.read_bytes()[44:])

    assert len(read_clip(str(path), 22050)[0]) == 11025


@pytest.mark.parametrize("extension", ["wav", "flac", "aiff", "mp3", "au", "w64", "rf64"])
def test_a_cut_file_is_rejected_and_a_whole_one_is_not(tmp_path, extension):
    soundfile.write(path := tmp_path / f"a.{extension}", np.random.default_rng(0).normal(0, 0.1, 60_000), 22050)
    assert len(read_clip(str(path), 22050).audio) == 60_000
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])

    with pytest.raises(Unusable, match=r"cut short|unreadable"):
        read_clip(str(path), 22050)


def test_a_cut_wav_is_noticed_behind_long_tags(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", 0.5 * tone(22050), 22050)
    tags = b"INFO" + (b"ICMT" + (100).to_bytes(4, "little") + b"x" * 100) * 40
    path.write_bytes(
        path.read_bytes()[:36] + b"LIST" + len(tags).to_bytes(4, "little") + tags + path.read_bytes()[36:9000]
    )

    with pytest.raises(Unusable, match="cut short"):
        read_clip(str(path), 22050)


def test_an_mp3_without_its_xing_header_is_never_read_in_part(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.2, 30_000)
    soundfile.write(path := tmp_path / "a.mp3", np.r_[noise, 0.1 * tone(22050, seconds=5)], 22050)
    data = path.read_bytes()
    path.write_bytes(data[data.index(data[:2], 100) :])

    with pytest.raises(Unusable, match="ffmpeg"):
        read_clip(str(path), 22050)


def test_a_flac_of_unknown_length_gets_the_ffmpeg_line(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", 0.5 * tone(22050), 22050)
    path.write_bytes(path.read_bytes()[:22] + bytes(4) + path.read_bytes()[26:])

    with pytest.raises(Unusable, match="ffmpeg"):
        read_clip(str(path), 22050)


def test_real_files_of_many_formats_are_read_whole_or_rejected_with_a_reason():
    refused = {}
    for path in shared("formats").rglob("*.*"):
        try:
            audio = read_clip(str(path), 22050).audio
        except Unusable as error:
            refused[path.name] = error.args[0]
        else:
            assert len(audio) == pytest.approx(soundfile.info(path).duration * 22050, abs=1)

    assert refused == {
        "LICENSE.txt": "unreadable audio",
        "test-44100Hz-le-1ch-4bytes-early-eof.wav": "cut short",
        "test-8000Hz-le-3ch-5S-64bit.wav": "unreadable audio",
    }
