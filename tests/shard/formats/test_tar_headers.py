"""Our own readers of tar headers, on seeded random tars. Python's tarfile is the oracle."""

import gzip
import io
import random
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.helpers import convert
from ttsstream.errors import DataError
from ttsstream.format.foreign import AUDIO_FIELDS, by_clip, field_of, fields_ending, members_in
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.spec import Spec
from ttsstream_shard.formats.base import SourceContext
from ttsstream_shard.formats.tars import CheckedTarInfo, Tars

KEYS = ["a", "b", "./c", "naïve d", "deep/" * 25 + "e", "f" * 120, "g\n9 path=h", "\udce9", "v1.0/i", ""]
FIELDS = ["wav", "WAV", "txt", "json", "words.json", "prompt.wav", "1.wav", "1.txt", "2.flac", "ref.txt", "npy"]
CONTENTS = [
    b"",
    b"One",
    b"\xff",
    b'{"text": "Two"}',
    b'{"text": 1, "start": 2, "end": []}',
    b"[",
    b"0" * 512,
    bytes(700),
]
KINDS = [tarfile.REGTYPE] * 12 + [tarfile.AREGTYPE, tarfile.CONTTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, b"V"]
PAX_RECORDS = [{}, {}, {"mtime": "0.5"}, {"comment": "x\n12 path=y.wav"}]
SIZES = [b"0", b"1000", b"77777777777", b"-1", b" 12 ", b"1_0", b"\x80" + bytes(10) + b"\3", b"\xff" * 12, b""]


def make_tar(rng):
    form = rng.choice([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=form) as tar:
        for key in rng.sample(KEYS, rng.randint(1, 3)):
            for field in rng.sample(FIELDS, rng.randint(1, 4)):
                header, content = tarfile.TarInfo(f"{key}.{field}"), rng.choice(CONTENTS)
                header.type, header.pax_headers = rng.choice(KINDS), dict(rng.choice(PAX_RECORDS))
                header.size = len(content) if header.isreg() else 0
                with suppress(ValueError):  # a name that is too long for USTAR
                    tar.addfile(header, io.BytesIO(content))
        end = tar.offset
    return file.getvalue()[: end + 1024]


def damage(data, rng):
    """Change a header, and mostly mend its checksum so that the change is read."""
    data, at = bytearray(data), 512 * rng.randrange(len(data) // 512)
    choice = rng.randrange(5)
    if choice == 0:
        data[at + 124 : at + 136] = rng.choice(SIZES).ljust(12, b"\0")
    elif choice == 1:
        data[at + 156] = rng.choice(b"0157xXgLKS\0")
    elif choice == 2:
        data[at + rng.randrange(rng.choice([30, 512]))] = rng.choice(b"\0\n /.=19\xff")
    elif choice == 3:
        data[at:at] = data[512 * rng.randrange(len(data) // 512) :][:1024]
    else:
        return bytes(data[: rng.randrange(len(data))])
    if data[at + 257 : at + 262] == b"ustar" and rng.random() < 0.9:
        data[at + 148 : at + 156] = b" " * 8
        data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return bytes(data)


def check_agreement(data):
    """Each file's byte range in the tar must give what tarfile gives. Return the files that differ."""
    differing = []
    with (
        suppress(DataError, tarfile.TarError),
        tarfile.open(None, "r:", io.BytesIO(data), tarinfo=CheckedTarInfo) as tar,
    ):
        for member in tar:
            if member.isreg() and (field := field_of(name := member.name.encode(errors="replace").decode())):
                expected = {field: name}, {field: tar.extractfile(member).read()}
                try:
                    found = members_in(memoryview(data)[member.offset : member.offset_data + member.size])
                except ValueError:
                    found = None
                if found != expected:
                    differing.append(member.name)
    return differing


def check_scan(data, folder):
    """A scan gives rows whose places hold tarfile's bytes, or raises a DataError."""
    (path := Path(folder, "a.tar")).write_bytes(data)
    try:
        rows = list(Tars(Spec(path=str(path))).read(SourceContext(Path(folder))).rows({}))
    except DataError:
        return
    with tarfile.open(path) as tar:
        contents = {member.offset_data: tar.extractfile(member).read() for member in tar if member.isreg()}
    for row in rows:
        if not isinstance(row, Rejection):
            assert row.origin.clips.read_encoded(row)[0] == contents[row.place[0]]


@pytest.mark.parametrize("seed", range(3))
def test_the_loader_reads_the_members_that_tarfile_reads(seed):
    rng = random.Random(seed)

    for _ in range(100):
        assert check_agreement(make_tar(rng)) == []


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_tar_gives_its_true_members_or_one_of_our_errors(seed, tmp_path):
    rng = random.Random(seed)

    for _ in range(100):
        data = damage(make_tar(rng), rng)
        check_scan(rng.choice([bytes, gzip.compress])(data), tmp_path)
        with suppress(ValueError):
            members_in(memoryview(data))


def test_each_clip_of_a_sample_has_one_audio_of_its_own_and_no_prompt():
    rng = random.Random(0)

    for _ in range(500):
        sample = dict.fromkeys(field.lower() for field in rng.sample(FIELDS, rng.randint(1, 8)))
        clips = by_clip(sample)
        sounds = [field for clip in clips for field in fields_ending(clip, AUDIO_FIELDS)[:1]]
        assert len(set(sounds)) == len(sounds)
        assert "prompt.wav" not in sounds or all(field.startswith(("prompt", "ref")) for field in sample)


def test_a_sparse_member_is_refused(tmp_path):
    header = tarfile.TarInfo("a.wav")
    header.size, header.pax_headers = 4, {"GNU.sparse.size": "1004", "GNU.sparse.map": "1000,4"}
    (tmp_path / "a.tar").write_bytes(header.tobuf() + b"RIFF".ljust(2048, b"\0"))

    assert "without --sparse" in convert(tmp_path / "a.tar", out=tmp_path / "out", code=1).stderr
