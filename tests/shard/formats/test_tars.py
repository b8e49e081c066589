"""Other people's WebDataset shards."""

import bz2
import gzip
import io
import lzma
import pickle
import tarfile
from functools import partial

import fsspec
import numpy as np
import pytest

from tests.helpers import catalog, convert, files, rejected, shared, stored_samples, write_tone
from tests.shard.samples import Planted, audio_of, labels, tar_of


def test_another_tools_shard_is_repacked_whole(tmp_path):
    path = shared("foreign/wenet-shards_000000000.tar")
    with tarfile.open(path) as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}

    convert(path, out=tmp_path, flags="--set audio.sample_rate=16000 --strict")

    samples = stored_samples(tmp_path)
    assert len(samples) == 2
    for entry in catalog(tmp_path):
        assert entry["text"] == members[entry["audio"].replace(".wav", ".txt")].decode().strip()
        np.testing.assert_array_equal(audio_of(samples[entry["key"]]), audio_of({"wav": members[entry["audio"]]}))


@pytest.mark.parametrize("place", ["disk", "gzip", "s3"])
def test_shards_come_by_pattern_from_any_store_with_text_in_any_usual_place(tmp_path, place, request):
    clip, planted = write_tone(tmp_path / "a.flac").read_bytes(), pickle.dumps(Planted(tmp_path / "ran"))
    shards = [
        {"x/a.mic1.flac": clip, "x/a.txt": "Größe\n".encode(), "x/a.pkl": planted, "README": b"", "x/b.txt": b"Lost"},
        {"y/a.FLAC": clip, "y/a.json": b'{"text": "Two", "speaker_id": 5, "language": "de"}', "y/c.flac": clip},
    ]
    root = f"{request.getfixturevalue('s3')}/foreign" if place == "s3" else tmp_path
    ending, pack = ("tar.gz", gzip.compress) if place == "gzip" else ("tar", bytes)
    for number, members in enumerate(shards):
        with fsspec.open(f"{root}/voice-{number:03d}.{ending}", "wb") as file:
            file.write(pack(tar_of(members)))

    convert(f"{root}/voice-{{000..001}}.{ending}", out=tmp_path / "out")

    assert labels(tmp_path / "out", "key", "text", "speaker", "language") == [
        ("x_a_mic1", "Größe", "voice", "en_US"),
        ("y_a", "Two", "5", "de"),
    ]
    assert [row["reason"] for row in rejected(tmp_path / "out")] == ["missing audio", "malformed row"]
    assert not (tmp_path / "ran").exists()
    assert "voice-002" in convert(f"{root}/voice-{{001..002}}.{ending}", out=tmp_path / "other", code=1).stderr


def test_clips_whose_names_have_dots_keep_their_own_texts(tmp_path):
    clips = [write_tone(tmp_path / "a.wav", 0.5 + n / 10).read_bytes() for n in range(2)]
    members = {"b.0.wav": clips[0], "b.1.txt": b"One", "b.1.wav": clips[1], "b.0.txt": b"Zero"}
    members |= {"c.mic1.wav": clips[0], "c.mic2.wav": clips[1], "c.txt": b"Both"}
    members |= {"d.original.txt": b"2", "d.normalized.txt": b"Two", "d.wav": clips[0]}
    (tmp_path / "a.tar").write_bytes(tar_of(members))

    convert(tmp_path / "a.tar", out=tmp_path / "out")

    assert labels(tmp_path / "out", "text", "seconds") == [
        ("Zero", 0.5),
        ("One", 0.6),
        ("Both", 0.5),
        ("Both", 0.6),
        ("Two", 0.5),
    ]


def test_a_shard_that_is_cut_anywhere_is_refused(tmp_path):
    whole = tar_of({"a.wav": write_tone(tmp_path / "a.wav").read_bytes(), "a.txt": b"One", "b.txt": b"Two"})
    with tarfile.open(fileobj=io.BytesIO(whole)) as tar:
        last = tar.getmembers()[-1]

    for length in (100, 9000, last.offset, last.offset + 100, last.offset_data + 512):
        (tmp_path / "cut.tar").write_bytes(whole[:length])
        assert "cut short" in convert(tmp_path / "cut.tar", out=tmp_path / "out", code=1).stderr


def test_a_password_in_a_sources_url_is_neither_shown_nor_stored(copied, web, tmp_path):
    (copied / "shard-0.tar").write_bytes(
        tar_of({"a.wav": write_tone(tmp_path / "a.wav").read_bytes(), "a.txt": b"ha", "b.txt": b""})
    )
    url = web.endpoint.replace("://", "://user:hunter2@")

    done = convert(f"{url}/shard-{{0..0}}.tar", out=tmp_path / "out")

    assert len(rejected(tmp_path / "out")) == len(catalog(tmp_path / "out")) == 1
    assert "hunter2" not in done.output + str(files(tmp_path / "out"))


PACKERS = {
    "bz2 at level 1": ("tar.bz2", partial(bz2.compress, compresslevel=1)),
    "bz2": ("tar.bz2", bz2.compress),
    "xz": ("tar.xz", lzma.compress),
    "gzip in two streams": ("tgz", lambda data: gzip.compress(data[:5000]) + gzip.compress(data[5000:])),
    "gzip under a plain name": ("tar", gzip.compress),
    "plain under gzip's name": ("tar.gz", bytes),
}


@pytest.mark.parametrize("packer", PACKERS)
def test_a_compressed_shard_gives_the_plain_ones_samples_unless_it_is_cut_or_damaged(tmp_path, packer):
    clips = [write_tone(tmp_path / "a.wav", hertz=hertz).read_bytes() for hertz in (100, 200)]
    whole = tar_of({"BZh9.wav": clips[0], "BZh9.txt": b"One", "b.bin": bytes(999), "b.txt": b"Two", "b.wav": clips[1]})
    (ending, pack), flags = PACKERS[packer], "--corpus voice"
    (tmp_path / "plain.tar").write_bytes(whole)
    (path := tmp_path / f"packed.{ending}").write_bytes(data := pack(whole))

    convert(tmp_path / "plain.tar", out=tmp_path / "plain", flags=flags)
    convert(path, out=tmp_path / "out", flags=flags)

    assert stored_samples(tmp_path / "out") == stored_samples(tmp_path / "plain")
    assert len(catalog(tmp_path / "out")) == 2
    for damaged in [data[: len(data) // 2]] + [data[:-6] + bytes(6), data[:-4]] * (pack is not bytes):
        path.write_bytes(damaged)
        assert path.name in convert(path, out=tmp_path / "bad", code=1).stderr
