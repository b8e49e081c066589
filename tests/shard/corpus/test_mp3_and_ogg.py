"""MP3 and Ogg files as encoders, taggers and `cat` leave them are read whole, or else rejected."""

import io
from functools import cache

import numpy as np
import pytest
import soundfile

from tests.helpers import catalog, rejected
from tests.shard.corpora import OUT, take, write_files
from ttsstream.audio.decode import decode_audio, decode_segment, read_header
from ttsstream.audio.encoded import EncodedClip
from ttsstream.errors import InvalidRow
from ttsstream.recipe.model import Audio

pytest.importorskip("soundfile", "0.13", reason="an earlier soundfile cannot choose a bit rate")

SECONDS = 3
CONSTANT = {"bitrate_mode": "CONSTANT", "compression_level": 0.7}
COVER = np.random.default_rng(0).bytes(30_000)


@cache
def encode(rate=22050, channels=1, form="MP3", **options):
    """Noise, and then a tone, so that a variable rate has its largest frames first."""
    sound = 0.2 * np.sin(np.arange(SECONDS * rate) / 9)[:, None] * np.ones(channels)
    sound[:rate] = np.random.default_rng(0).normal(0, 0.1, (rate, channels))
    soundfile.write(file := io.BytesIO(), sound, rate, format=form, **options)
    return file.getvalue()


def without_xing(data):
    return data[data.index(data[:2], 150) :]


def id3v2(data):
    frames = b"APIC" + len(COVER).to_bytes(4, "big") + bytes(2) + COVER + b"COMM\0\0\0\4\0\0\0eng"
    return b"ID3\3\0\0" + bytes(len(frames) >> shift & 127 for shift in (21, 14, 7, 0)) + frames + data


def ape(data):
    return data + COVER + b"APETAGEX" + b"".join(n.to_bytes(4, "little") for n in (2000, len(COVER) + 32, 1, 0, 0, 0))


def id3v1(data):
    return data + b"TAG".ljust(128, b" ")


def decode(data):
    return decode_audio(data, "a").channels


@pytest.mark.parametrize("options", [{}, CONSTANT], ids=["variable", "constant"])
@pytest.mark.parametrize(("rate", "channels"), [(44100, 2), (22050, 1), (8000, 1)])
@pytest.mark.parametrize("has_xing", [True, False])
def test_an_mp3_is_whole_and_prints_nothing_whatever_its_tags(has_xing, rate, channels, options, capfd):
    data = encode(rate, channels, **options)
    data = data if has_xing else without_xing(data)
    tagged = id3v1(ape(id3v2(data)))

    whole = decode(data)

    assert 0 <= len(whole) - SECONDS * rate < 2400
    assert np.array_equal(decode(tagged), whole)
    assert read_header(io.BytesIO(tagged), "a").frames == len(whole)
    for offset in (0, 0.7, 1.5, 2.1, 2.9):
        segment = decode_segment(io.BytesIO(tagged), "a", offset, None).channels
        np.testing.assert_allclose(segment, whole[round(offset * rate) :], atol=1e-6)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("data", [encode(), without_xing(encode(**CONSTANT))], ids=["xing", "none"])
def test_an_mp3_has_the_samples_that_libsndfile_gives_by_itself(data):
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        assert np.array_equal(decode(data), file.read(dtype="float32", always_2d=True))


def test_a_long_mp3_without_a_xing_header_has_its_last_segment(capfd):
    data = id3v2(without_xing(encode(44100, 2))) * 20
    whole = decode(data)

    segment = decode_segment(io.BytesIO(data), "a", 59, None).channels

    np.testing.assert_allclose(segment, whole[59 * 44100 :], atol=1e-6)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("tag", [bytes, id3v1])
def test_zeros_after_the_last_frame_are_padding(tag):
    data = without_xing(encode(**CONSTANT))

    assert np.array_equal(decode(tag(data) + bytes(100_000)), decode(data))


def test_joined_mp3s_are_read_whole_unless_their_rates_differ():
    assert len(decode(id3v1(id3v2(encode())) * 2)) / 22050 == pytest.approx(2 * SECONDS, abs=0.2)
    with pytest.raises(InvalidRow, match=r"joined.*ffmpeg"):
        decode(encode() + encode(44100))


@pytest.mark.parametrize(
    "data",
    [
        id3v1(encode()[:-3000]),
        without_xing(encode())[:-3001],
        without_xing(encode(**CONSTANT))[:-3000] + bytes(3000),
        (encode() * 2)[:-3001],
    ],
    ids=["xing", "inside a frame", "never filled in", "the second of two"],
)
def test_a_cut_mp3_is_rejected(data):
    with pytest.raises(InvalidRow, match="less audio"):
        decode(data)


def test_an_mp3_without_a_xing_header_is_cut_into_pieces_up_to_its_end(here):
    write_files(here / "c", {"a.mp3": id3v2(without_xing(encode()))})

    take("c", flags="--no-text --cut 1.2 --strict")

    assert sum(entry["seconds"] for entry in catalog(OUT)) == pytest.approx(SECONDS + 0.05, abs=0.05)


@pytest.mark.parametrize("flags", ["", "--cut 1"])
def test_joined_files_are_never_read_in_part(here, flags):
    opus, vorbis = encode(48000, form="OGG", subtype="OPUS"), encode(form="OGG")
    files = {"a.opus": opus * 2, "b.ogg": vorbis * 2, "c.ogg": vorbis[:-2000] + vorbis}
    if not flags:
        files |= {"d.wav": encode(form="WAV") * 2, "e.flac": encode(form="FLAC") * 2}
    write_files(here / "c", files | {"whole.ogg": vorbis})

    take("c", flags=f"--no-text {flags}")

    assert [row["audio"] for row in rejected(OUT)] == list(files)
    assert all("ffmpeg -i" in row["detail"] for row in rejected(OUT))


@pytest.mark.parametrize(
    "data",
    [encode(form="OGG") * 2, without_xing(encode(**CONSTANT))[:-301], encode() + encode()[:900]],
    ids=["chained", "cut", "joined"],
)
def test_what_a_release_has_indexed_in_place_keeps_its_length(data):
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        expected, rate = file.read(dtype="float32"), file.samplerate
    released = {"settings": Audio(), "at_own_rate": True, "as_released": True}

    clip = EncodedClip(content=data, name="a.mp3", length=len(expected), length_rate=rate, **released)

    np.testing.assert_allclose(clip.decode().samples, expected, atol=1e-6)
