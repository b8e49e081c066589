"""Every decoder of the table gives libsndfile's samples, of a whole file and of any part of it."""

import io

import numpy as np
import pytest
import soundfile

from tests import foreign
from tests.defaults.corpora import voice
from ttsstream.audio.decode import decode_audio, decode_segment
from ttsstream.audio.encoded import _open_known
from ttsstream.decoders import flac, mpg123, opus
from ttsstream.decoders.decoder import OtherFormatError

RATE = 22050
AUDIO = voice("a", 150, 3.0, RATE).astype(np.float32) / 32768
LOW_BIT_RATE = {"bitrate_mode": "CONSTANT", "compression_level": 0.95}  # whose frames borrow from many earlier ones
FILES = {
    "mp3": ("MP3", 24000, 1, {}),
    "mp3 of MPEG-1 in stereo": ("MP3", 44100, 2, {}),
    "mp3 with small frames": ("MP3", 24000, 1, LOW_BIT_RATE),
    "flac": ("FLAC", 48000, 1, {}),
    "flac of 24 bits in stereo": ("FLAC", 44100, 2, {"subtype": "PCM_24"}),
    "opus": ("OGG", 24000, 1, {"subtype": "OPUS"}),
    "opus in stereo": ("OGG", 48000, 2, {"subtype": "OPUS"}),
    "vorbis": ("OGG", 22050, 1, {}),
}


def encode(name):
    kind, rate, channels, options = FILES[name]
    if "bitrate_mode" in options:
        pytest.importorskip("soundfile", "0.13")
    return foreign.encoded(AUDIO, RATE, kind, rate, channels, **options)


def read_part(data, first, frames):
    with _open_known(data, "a") as file:
        part = file.read_part(first, frames)
    return part / 32768 if part.dtype == np.int16 else part


@pytest.mark.parametrize("has_libraries", [True, False], ids=["fastest", "libsndfile"])
@pytest.mark.parametrize("name", FILES)
def test_any_part_of_a_file_is_those_samples_of_the_whole(name, has_libraries, monkeypatch):
    if not has_libraries:
        monkeypatch.setattr(mpg123, "libmpg123", None)
        monkeypatch.setattr(opus, "libopus", None)
    data = encode(name)
    whole = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0]
    starts = [0, 1, len(whole) - 2000, *np.random.default_rng(0).integers(len(whole) - 2000, size=3).tolist()]

    with _open_known(data, "a") as file:
        assert file.frames == len(whole)
    np.testing.assert_allclose(read_part(data, 0, len(whole)), whole, rtol=0, atol=1e-6)
    for start in starts:
        np.testing.assert_allclose(read_part(data, start, 2000), whole[start : start + 2000], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "module"), [("flac", flac), ("mp3", mpg123), ("opus", opus)], ids=["flac", "mp3", "opus"]
)
def test_an_ordinary_file_goes_to_the_fastest_decoder(name, module):
    if not module.DECODER.is_installed:
        pytest.skip(f"needs {module.DECODER.name}")

    with _open_known(encode(name), "a") as file:
        assert type(file).__module__ == module.__name__


def test_an_mp3_without_a_xing_header_keeps_all_its_frames():
    pytest.importorskip("soundfile", "0.13")
    data = foreign.encoded(AUDIO, RATE, "MP3", 24000, bitrate_mode="CONSTANT", compression_level=0.5)
    data = data[data.index(data[:2], 100) :]
    whole = decode_segment(io.BytesIO(data), "a.mp3", 0, None).channels

    np.testing.assert_allclose(read_part(data, 0, len(whole)), whole, rtol=0, atol=1e-6)
    np.testing.assert_allclose(read_part(data, 30000, 2000), whole[30000:32000], rtol=0, atol=1e-6)


@pytest.mark.skipif(not opus.DECODER.is_installed, reason="needs libopus")
@pytest.mark.parametrize("change", ["gain", "chained", "lost page"])
def test_an_unusual_opus_file_is_left_to_libsndfile(change):
    data = encode("opus")
    pages = [b"OggS" + page for page in data.split(b"OggS")[1:]]
    changed = {
        "gain": data[:44] + b"\0\1" + data[46:],
        "chained": data * 2,
        "lost page": b"".join(pages[:3] + pages[4:]),
    }

    with pytest.raises(OtherFormatError), opus.DECODER.open_known(io.BytesIO(changed[change])):
        pass


def test_a_segment_at_the_end_of_a_vorbis_recording_is_the_right_one():
    data = foreign.encoded(np.tile(AUDIO, 3), RATE, "OGG")
    whole = soundfile.read(io.BytesIO(data), dtype="float32")[0]

    for start in range(len(whole) - 3000, len(whole) - 30000, -3000):
        segment = decode_segment(io.BytesIO(data), "a.ogg", start / RATE, 2205 / RATE)
        np.testing.assert_array_equal(segment.mono, whole[start : start + 2205])


def test_a_part_of_opus_whose_time_does_not_start_at_zero_is_not_shifted():
    av = pytest.importorskip("av")
    with av.open(stream := io.BytesIO(), "w", format="ogg") as container:
        track = container.add_stream("libopus", rate=48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.tile(AUDIO, 2)[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = 48000, 48000
        container.mux([*track.encode(frame), *track.encode(None)])
    data = stream.getvalue()
    whole = decode_audio(data, "a").channels  # soundfile.read begins with a seek

    np.testing.assert_allclose(read_part(data, 48000, 4800), whole[48000:52800], rtol=0, atol=1e-6)
    np.testing.assert_array_equal(decode_segment(io.BytesIO(data), "a", 1, 0.1).channels, whole[48000:52800])
