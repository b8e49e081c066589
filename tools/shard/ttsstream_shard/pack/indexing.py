"""A worker's job in place: read one of somebody's tars from end to end, and note what a loader needs to know of it."""

import hashlib
import io
import os
import tarfile
from collections.abc import Generator, Mapping
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, cast

import pyarrow as pa

from ttsstream.errors import DataError, InvalidRow
from ttsstream.format.columns import F0, PHONEMES
from ttsstream.format.files import Shard
from ttsstream.format.foreign import first_clip_in
from ttsstream.format.records import LABELS, SPLITS
from ttsstream.format.sample import BLOCK, Sample, checksum
from ttsstream.format.tables import MAX_SAMPLE_BYTES
from ttsstream.writing import Store, Threads, as_stored, decode_audio, key_for, round_up, storable_rate, without_secrets
from ttsstream_shard.corpus.places import read_range
from ttsstream_shard.corpus.recordings import recording_of
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Clips, Recording, Row
from ttsstream_shard.corpus.speakers import Voice, describe_clip, folder_of
from ttsstream_shard.corpus.spec import Labels
from ttsstream_shard.formats.tars import Fields, Member, reading_tar, rows_in
from ttsstream_shard.pack.prepare import Prepared, Resources, prepare
from ttsstream_shard.pack.write import contents_table, summary_of
from ttsstream_shard.rows import draw_splits
from ttsstream_shard.versions.job import Piece, encode_receipt, receipt_name
from ttsstream_shard.versions.sides import SideWriter

STEP = 4 * 2**20  # bytes that one request brings
COMPRESSIONS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
COMPRESSED = "is compressed, so its samples have no offsets to be read at. Decompress it, or leave --in-place out."


@dataclass(frozen=True)
class Tar:
    root: str  # with any password
    name: str
    source: int
    size: int
    stamp: str
    labels: Labels
    removed: frozenset[str] = frozenset()  # the clips that stay out, however often it is indexed

    @property
    def url(self) -> str:
        return f"{self.root.rstrip('/')}/{self.name}"


class _Stream(io.RawIOBase):
    """Reads a tar once, a step ahead of its use, and keeps what came since the last `release`."""

    def __init__(self, tar: Tar, thread: Threads) -> None:
        self._tar, self._thread, self.digest = tar, thread, hashlib.sha256()
        self._kept, self._start, self._position = bytearray(), 0, 0
        self._coming = self._request(0)

    def span(self, start: int, end: int) -> bytes:
        while (have := self._start + len(self._kept)) < min(end, self._tar.size):
            step = self._coming.result()
            self._coming = self._request(have + len(step))
            self._kept += step
            self.release(min(start, have - MAX_SAMPLE_BYTES))
        with memoryview(self._kept) as kept:
            return bytes(kept[start - self._start : end - self._start])

    def release(self, before: int) -> None:
        count = min(max(0, before - self._start), len(self._kept))
        del self._kept[:count]
        self._start += count

    def read(self, size: int = -1) -> bytes:
        data = self.span(self._position, self._position + size)
        self._position += len(data)
        return data

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def _request(self, start: int) -> Future[bytes]:
        def read() -> bytes:
            data = read_range(self._tar.url, start, min(start + STEP, self._tar.size), self._thread.stopped)
            self.digest.update(data)
            return data

        return self._thread.submit(read)


class _Decoded(Clips):
    """A row's place is its Recording."""

    def read(self, row: Row) -> Recording:
        return cast(Recording, row.place)

    def identity(self, row: Row) -> str:
        return row.where


class Reading:
    """One pass through a tar. Once it is over, `sha256` is the tar's."""

    def __init__(self, tar: Tar, resources: Resources, shares: Mapping[str, float]) -> None:
        self._tar, self._resources, self._shares = tar, resources, shares
        self.labels: dict[tuple[str, ...], None] = {}
        self.unnamed: dict[str, str] = {}  # a clip of each folder whose speaker nobody has named
        self.sha256, self.reached, self.listed = "", 0, 0

    def rows(self) -> Generator[tuple[Row, dict[str, int]] | Rejection, None, None]:
        """Yield each sample with its audio decoded, and its place."""
        with Threads(1) as thread, reading_tar(self._tar.url):
            stream = _Stream(self._tar, thread)
            if stream.span(0, BLOCK).startswith(COMPRESSIONS):
                raise DataError(f"it {COMPRESSED}")
            with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:", tarinfo=Member) as tar:
                for members, row in rows_in(tar, self._tar.url, _Decoded(), self._tar.labels):
                    start = min(member.offset for member, _ in members.values())
                    end = max(member.offset_data + round_up(member.size, BLOCK) for member, _ in members.values())
                    if row.audio not in self._tar.removed:
                        yield self._decoded(row, members, stream, start, end) if isinstance(row, Row) else row
                    stream.release(end)
                    self.reached, self.listed = max(self.reached, end), row.line
            stream.span(self._tar.size, self._tar.size)
            self.sha256 = stream.digest.hexdigest()

    def samples(self) -> Generator[tuple[Sample, Prepared] | Rejection, None, None]:
        settings = self._resources.recipe.audio
        for found in self.rows():
            if isinstance(found, Rejection):
                yield found
                continue
            row, place = found
            row.idx, row.key, row.split = row.line - 1, key_for(row.audio), self._tar.labels.spec.split
            row.text *= self._resources.has_text
            if row.split == "train":
                row.split = SPLITS[draw_splits(pa.chunked_array([[row.key]]), self._shares)[0]]
                row.is_drawn = row.split != "train"
            try:
                sample, prepared = prepare(row, self._resources)
            except InvalidRow as error:
                yield row.rejected(*error.args)
                continue
            own, rate = row.place[:2]
            if settings.trim_db or rate != storable_rate(rate):
                own = as_stored(own, rate, settings, at_own_rate=True).samples
            prepared.entry.update(place, own_samples=len(own), sample_rate=storable_rate(rate), namesake=0)
            yield sample, prepared

    def _decoded(
        self, row: Row, members: Fields, stream: _Stream, start: int, end: int
    ) -> tuple[Row, dict[str, int]] | Rejection:
        self.labels[tuple(getattr(row, name) for name in LABELS)] = None
        if row.speaker in self._tar.labels.identity.made_up:
            self.unnamed.setdefault(folder_of(row), describe_clip(row))
        if end - start >= MAX_SAMPLE_BYTES:
            return row.rejected("too long", f"{row.audio} is over the limit of 1 GiB. Cut it into sentences.")
        data = stream.span(start, end) if start >= self.reached else b""
        found = {field: name for field, (name, _) in first_clip_in(memoryview(data)).items()}
        if found.keys() != members.keys() or row.audio not in found.values():
            return row.rejected("tangled", f"{row.audio} has no stretch of the tar to itself. Leave --in-place out.")
        offset, size = row.place
        audio = data[offset - start : offset - start + size]
        try:
            row.place = recording_of(decode_audio(audio, row.audio), audio)
        except InvalidRow as error:
            return row.rejected(*error.args)
        return row, {"offset": start, "size": len(data), "checksum": checksum(data)}


def index_tar(
    job_id: str, number: int, tar: Tar, resources: Resources, shares: Mapping[str, float], store: Store, scratch: Path
) -> bytes:
    """Put its side shards in the store, and then its receipt, which is returned."""
    recipe, reading = resources.recipe, Reading(tar, resources, shares)
    names = [F0] * recipe.f0.track + [PHONEMES] * recipe.text.phonemes.startswith("ipa")  # the rest is quick
    writers = {name: SideWriter(name, scratch, recipe, resources.symbols) for name in names}
    results, samples = list[Prepared | Rejection](), list[Prepared]()
    with closing(reading.samples()) as found:
        for result in found:
            if isinstance(result, Rejection):
                results.append(result)
                continue
            sample, prepared = result
            for name, writer in writers.items():
                writer.add(len(samples), sample, sample.pitch if name == F0 else prepared.words.spelling)
            results.append(prepared)
            samples.append(prepared)
    contents, pieces = contents_table(samples, in_place=True), dict[str, Piece]()
    for writer in writers.values():
        piece, contents = writer.finish(number, contents, store)
        pieces |= piece
    shard = Shard(name=tar.name, bytes=tar.size, sha256=reading.sha256, samples=len(samples), source=tar.source)
    labels = [dict(zip(LABELS, names, strict=True)) for names in reading.labels]
    summary = summary_of(tar.stamp, shard if samples else None, results)
    source, own = without_secrets(tar.labels.spec.path), tar.labels
    voices = [
        Voice(speaker, own.corpus, source, own.identity.corpus_ids, speaker in own.identity.made_up)
        for speaker in dict.fromkeys(each["speaker"] for each in labels)
    ]
    unnamed = dict(islice(reading.unnamed.items(), 2))
    facts = {"pieces": pieces, "listed": reading.listed, "labels": labels, "voices": voices, "unnamed": unnamed}
    summary = summary.model_copy(update=facts)
    store.write(receipt_name(job_id, number), receipt := encode_receipt(summary, contents))
    return receipt
