"""The task that indexes one of somebody's tars: it reads the tar once, and notes what a loader needs to know of it."""

import hashlib
import io
import math
import os
import tarfile
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, tee
from pathlib import Path
from typing import IO, NamedTuple, cast

import pyarrow as pa

from ttsstream.errors import DataError, InvalidRow
from ttsstream.format.columns import F0, PHONEMES, TRANSCRIPTS
from ttsstream.format.files import Shard
from ttsstream.format.foreign import ForeignClip, members_in
from ttsstream.format.manifest import TarRoot
from ttsstream.format.records import LABELS, LEVEL_FIELDS, OWN_LEVEL_FIELDS, SEGMENT_FIELDS
from ttsstream.format.sample import BLOCK, Sample, checksum
from ttsstream.format.tables import AUDIO_HASH, MAX_SAMPLE_BYTES
from ttsstream.writing import (
    Header,
    Store,
    Threads,
    as_stored,
    read_clip,
    round_up,
    storable_rate,
    without_secrets,
)
from ttsstream_shard.build.prepare import Prepared, Resources, prepare
from ttsstream_shard.build.record import SAMPLE_SCHEMA, Findings, TarFacts, tabulate_samples
from ttsstream_shard.build.results import TaskResult
from ttsstream_shard.build.sidecars import SidecarWriter
from ttsstream_shard.build.stored_audio import level_of_file
from ttsstream_shard.corpus.filesystem import read_range
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Clips, Notes, Recording, Row, note
from ttsstream_shard.corpus.segments import ROWS_TRIED, check_time_unit, is_first_segment
from ttsstream_shard.corpus.speakers import describe_clip, folder_of, voice_of
from ttsstream_shard.corpus.spec import Labels
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.corrections import Corrections
from ttsstream_shard.formats.tars import (
    CheckedTarInfo,
    TarClips,
    TarEntries,
    TarMembers,
    check_is_tar,
    origin_of,
    reading_tar,
    rows_in,
)
from ttsstream_shard.removals import Removals
from ttsstream_shard.rows import draw_split, plain_key, without_suffix
from ttsstream_shard.update import STAY_OUT

STEP = 4 * 2**20  # bytes that one request brings
COMPRESSIONS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
COMPRESSED = "is compressed, so its samples have no offsets to be read at. Decompress it, or leave --in-place out."
# A new row's idx counts from its tar's start, and its key is plain, until `resolve_tars` has seen all tars.
TAR_SAMPLE_SCHEMA = pa.schema(
    [*SAMPLE_SCHEMA, ("own_samples", pa.int32()), ("namesake", pa.int32()), ("is_new", pa.bool_())]
    + [(name, pa.float64()) for name in SEGMENT_FIELDS]
    + [(name, pa.float32()) for name in (*LEVEL_FIELDS, *OWN_LEVEL_FIELDS)]
)


@dataclass(frozen=True)
class Tar:
    """One listed tar."""

    root: str  # with any password
    name: str
    source: int
    reading: TarRoot  # that source
    size: int
    stamp: str
    labels: Labels
    entries: TarEntries
    known: pa.Table | None = None  # its rows in the dataset that is updated, which keep their identity
    corrections: Corrections = field(default_factory=Corrections)  # of those

    @property
    def url(self) -> str:
        return f"{self.root.rstrip('/')}/{self.name}"

    @cached_property
    def public_url(self) -> str:
        return without_secrets(self.url)


class _Stream(io.RawIOBase):
    """Reads a tar once, a step ahead of its use, and keeps what came since the last `release`."""

    def __init__(self, tar: Tar, thread: Threads) -> None:
        self._tar, self._thread, self._digest = tar, thread, hashlib.sha256()
        self._kept, self._start, self._position = bytearray(), 0, 0
        self._coming = self._request(0)

    def span(self, start: int, end: int) -> bytes:
        """Return these bytes of the tar."""
        if start < self._start:  # a huge member has pushed them out
            return read_range(self._tar.url, start, min(end, self._tar.size), self._thread.stopped)
        while (have := self._start + len(self._kept)) < min(end, self._tar.size):
            step = self._coming.result()
            self._coming = self._request(have + len(step))
            self._kept += step
            # No sample reaches further back, so passing over a huge member takes bounded memory.
            self.release(min(start, have - MAX_SAMPLE_BYTES))
        with memoryview(self._kept) as kept:
            return bytes(kept[start - self._start : end - self._start])

    def finish_hash(self) -> str:
        """Read the rest of the tar, and return the SHA-256 of all its bytes."""
        self.span(self._tar.size, self._tar.size)
        return self._digest.hexdigest()

    def release(self, before: int) -> None:
        """Forget the bytes before this offset."""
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
            self._digest.update(data)
            return data

        return self._thread.submit(read)


class DecodedClips(Clips):
    """Clips that were decoded while their tar went by. A row's place is its Recording."""

    def read(self, row: Row) -> Recording:
        return cast(Recording, row.place)

    def identity(self, row: Row) -> str:
        return row.where


class TarClip(NamedTuple):
    """A sample of a tar, with its audio decoded."""

    row: Row
    recording: Recording
    audio_hash: int
    place: dict[str, int]  # the `offset`, `size` and `checksum` of its members
    as_loaded: ForeignClip  # what a loader finds in those


class TarReader:
    """One pass through a tar. Its attributes tell what the pass has seen so far.

    Attributes:
        labels: Each combination of LABELS, also of rejected samples.
        unnamed: A clip of each folder whose speaker nobody has named.
        listed: The number of samples, with the rejected ones.
        sha256: That of the tar, once the pass is over.
    """

    def __init__(self, tar: Tar, resources: Resources, shares: Mapping[str, float], removals: Removals) -> None:
        self.tar, self.resources, self._shares, self._removals = tar, resources, shares, removals
        self.labels: dict[tuple[str, ...], None] = {}
        self.unnamed: dict[str, str] = {}
        self.notes: Notes = {}
        self.sha256, self.bytes_read, self.listed = "", 0, 0
        self._taken_whole = ""  # a clip that would be a segment from 0, if the tar turned out to have segments
        self._last_range = 0, 0  # of the last clip's members, which further segments of its audio share

    def clips(self) -> Generator[TarClip | Rejection, None, None]:
        """Yield each sample of the tar, or why it cannot be read."""
        with Threads(1) as thread, reading_tar(self.tar.url):
            stream = _Stream(self.tar, thread)
            check_is_tar(stream.span(0, BLOCK))
            if stream.span(0, BLOCK).startswith(COMPRESSIONS):
                raise DataError(f"it {COMPRESSED}")
            with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:", tarinfo=CheckedTarInfo) as tar:
                for members, row in self._read_rows(tar, stream):
                    self.listed += 1
                    if not members:
                        yield cast(Rejection, row)
                        continue
                    start = min(member.offset for member, _ in members.values())
                    end = max(member.offset_data + round_up(member.size, BLOCK) for member, _ in members.values())
                    yield row if isinstance(row, Rejection) else self._decode_clip(row, stream, start, end)
                    stream.release(start)
                    if start >= self.bytes_read:
                        self._last_range = start, end
                    self.bytes_read = max(self.bytes_read, end)
            self.sha256 = stream.finish_hash()

    def samples(self) -> Generator[tuple[Sample, Prepared, bool] | Rejection, None, None]:
        """Yield each sample as packing would store it, or why it is rejected. Removed ones are left out.

        With a sample comes whether a loader finds its text and its columns in the tar.
        """
        known = defaultdict(list)
        known_entries = self.tar.known.to_pylist() if self.tar.known else []
        for entry in known_entries:
            plain = without_suffix(entry["key"]) if entry["namesake"] else entry["key"]
            known[entry["audio"], plain].append(entry)
        for clip in self.clips():
            if isinstance(clip, Rejection):
                if not self._removals.has_path(self.tar.public_url, clip.audio):
                    yield clip
                continue
            row, namesakes = clip.row, known.get((clip.row.audio, plain_key(clip.row)), [])
            if self._is_removed(clip, namesakes):
                note(self.notes, STAY_OUT, row.where)
                continue
            entry = None
            if namesakes:
                entry = _find_same_audio(clip, namesakes) or namesakes[0]
                namesakes.remove(entry)
                self._take_over_identity(clip, entry)
            else:
                self._give_identity(row)
            self._note_labels(row)
            try:
                sample, prepared = self._prepare_sample(clip, entry)
                yield sample, prepared, (sample.text, sample.columns) == (clip.as_loaded.text, clip.as_loaded.columns)
            except InvalidRow as error:
                yield row.rejected(*error.args)

    def _read_rows(self, tar: tarfile.TarFile, stream: _Stream) -> Iterator[tuple[TarMembers, Row | Rejection]]:
        """Yield each clip's members and its row, whose times mean what they would in a conversion."""
        origin = origin_of(self.tar.url, TarClips(stream.span, self.tar.stamp), self.tar.labels)
        pairs, ahead = tee(rows_in(tar, self.tar.entries, origin, self.tar.labels, self.notes, None))
        rows = check_time_unit((row for _, row in ahead), self.tar.labels.spec.columns)
        first = list(islice(rows, ROWS_TRIED))
        has_segments = self.tar.entries.has_segments or any(map(_is_segment, first))
        for (members, _), row in zip(pairs, chain(first, rows), strict=True):
            if _is_segment(row) and self._taken_whole:
                raise DataError(
                    f"{self._taken_whole} has a short duration but no offset, and segments come only far behind it. "
                    "Give it an offset of 0, or leave --in-place out."
                )
            has_segments = has_segments or _is_segment(row)
            if has_segments and isinstance(row, Row) and is_first_segment(row):
                row.offset = 0.0
            yield members, row

    def _decode_clip(self, row: Row, stream: _Stream, start: int, end: int) -> TarClip | Rejection:
        """Decode the sample whose members lie from `start` to `end`, if a loader could read it from just those."""
        try:
            if end - start >= MAX_SAMPLE_BYTES:
                raise InvalidRow("too long", f"{row.audio} is over the limit of 1 GiB. Cut it into sentences.")
            is_further_segment = row.offset is not None and (start, end) == self._last_range
            data = stream.span(start, end) if start >= self.bytes_read or is_further_segment else b""
            as_loaded = self._read_as_loader(data, start, row)
            recording = row.origin.clips.read(row)
        except InvalidRow as error:
            self._note_labels(row)  # so that a clip that is mended later renumbers nobody
            return row.rejected(*error.args)
        decoded = Header(len(recording.audio), recording.sample_rate, 1, is_sequential=False)
        if row.offset is None and row.seconds and decoded.outlasts(row.seconds):
            self._taken_whole = row.audio
        recording = recording._replace(known_hash=recording.audio_hash())
        row.origin, row.place = replace(row.origin, clips=DecodedClips()), recording
        place = {"offset": start, "size": len(data), "checksum": checksum(data)}
        return TarClip(row, recording, int(recording.audio_hash(), 16), place, as_loaded)

    def _read_as_loader(self, data: bytes, start: int, row: Row) -> ForeignClip:
        """Return what a loader finds in a row's byte range. Raise InvalidRow unless that is the row's audio."""
        with suppress(ValueError, LookupError):
            names, contents = members_in(memoryview(data))
            clip = read_clip(contents, self.tar.reading, self.resources.has_text)
            offset, size, _ = row.place
            audio = data[offset - start : offset - start + size]
            if names[clip.audio_field] == row.audio and bytes(contents[clip.audio_field]) == audio:
                return clip
        raise InvalidRow(
            "overlapping members", f"the tar members of {row.audio} overlap with another clip's. Leave --in-place out."
        )

    def _is_removed(self, clip: TarClip, namesakes: list[Entry]) -> bool:
        """Tell whether a clip was removed. A path or a speaker counts only if the dataset has no row of that name."""
        if _find_same_audio(clip, namesakes):
            return False
        hashes = {AUDIO_HASH: clip.audio_hash, "source_checksum": clip.recording.source_checksum}
        if self._removals.has_audio({"audio": clip.row.audio, **hashes}):
            return True
        return not namesakes and self._removals.has_row(self.tar.public_url, clip.row)

    def _give_identity(self, row: Row) -> None:
        """Give a new row its split, and an idx and a key that `resolve_tars` completes."""
        row.idx, row.key = row.line - 1, plain_key(row)
        if self.tar.labels.spec.split != "train":
            row.split = self.tar.labels.spec.split
        if row.split == "train" and self._shares:
            row.split = draw_split(row.key, self._shares)
            row.is_drawn = row.split != "train"

    def _take_over_identity(self, clip: TarClip, entry: Entry) -> None:
        """Give a known row its idx, key, split and labels. Only a changed sample that names a label can change that."""
        row = clip.row
        row.idx, row.key, row.split, row.corpus = entry["idx"], entry["key"], entry["split"], entry["corpus"]
        is_unchanged = clip.place["checksum"] == entry["checksum"] and not self.tar.entries.digest
        for name in LABELS:
            if is_unchanged or name in row.unlisted:
                setattr(row, name, entry[name])
        has_same_audio = is_unchanged or entry[AUDIO_HASH] in (clip.audio_hash, 0)  # 0 where it was not recorded
        self.tar.corrections.apply(row, entry, self.notes, has_same_audio=has_same_audio)

    def _note_labels(self, row: Row) -> None:
        self.labels[tuple(getattr(row, name) for name in LABELS)] = None
        if row.speaker in self.tar.labels.identity.made_up:
            self.unnamed.setdefault(folder_of(row), describe_clip(row))

    def _prepare_sample(self, clip: TarClip, known: Entry | None) -> tuple[Sample, Prepared]:
        if not self.resources.has_text:
            clip.row.text = ""
        sample, prepared = prepare(clip.row, self.resources)
        audio, rate, settings = clip.recording.audio, clip.recording.sample_rate, self.resources.recipe.audio
        own_samples, level = len(sample.audio), [sample.details.get(name, 0.0) for name in LEVEL_FIELDS]
        own_level = level
        if sample.details["sample_rate"] != storable_rate(rate):  # another recipe starts from the clip's own rate
            own = as_stored(audio, rate, settings, at_own_rate=True, rounds=False)
            own_samples = len(own.samples)
            if any(level):
                own_level = list(level_of_file(own))
        prepared.entry.update(zip((*LEVEL_FIELDS, *OWN_LEVEL_FIELDS), level + own_level, strict=True))
        prepared.entry.update(clip.place, own_samples=own_samples, sample_rate=storable_rate(rate))
        prepared.entry.update(is_new=known is None, namesake=known["namesake"] if known else 0)
        if clip.row.offset is None:
            prepared.entry.update(segment_start=0.0, segment_seconds=0.0)
        else:
            prepared.entry.update(segment_start=clip.row.offset, segment_seconds=clip.row.seconds or math.inf)
        return sample, prepared


def _is_segment(row: Row | Rejection) -> bool:
    return isinstance(row, Row) and row.offset is not None


def _find_same_audio(clip: TarClip, entries: list[Entry]) -> Entry | None:
    return next((entry for entry in entries if entry[AUDIO_HASH] == clip.audio_hash), None)


def index_tar(reader: TarReader, number: int, store: Store, result_file: str, scratch: Path) -> TaskResult:
    """Read a tar, and store the sidecars with its f0, IPA and any texts, and then the result."""
    tar, recipe = reader.tar, reader.resources.recipe
    writer = SidecarWriter(scratch, recipe, reader.resources.symbols, in_place=True)
    samples, findings = list[Prepared](), Findings()
    with closing(reader.samples()) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, Rejection):
                findings.rejections.append(outcome)
                continue
            sample, prepared, has_text_in_tar = outcome
            if not has_text_in_tar:
                writer.add(TRANSCRIPTS, len(samples), sample, sample.columns)
            if prepared.measures:
                writer.add_measures(len(samples), sample.key, prepared.measures)
            if recipe.f0.track:
                writer.add(F0, len(samples), sample, sample.pitch)
            if recipe.text.phonemes.startswith("ipa"):
                writer.add(PHONEMES, len(samples), sample, prepared.words.spelling)
            findings.add_sample(prepared)
            samples.append(prepared)
    findings.notes.update(reader.notes)

    shard = Shard(name=tar.name, bytes=tar.size, sha256=reader.sha256, samples=len(samples), source=tar.source)
    shard = shard.model_copy(update={"listing": tar.entries.digest})
    result = TaskResult(
        rows=tabulate_samples(samples, TAR_SAMPLE_SCHEMA),
        stamp=tar.stamp,
        shard=shard if samples else None,
        facts={"findings": findings.model_dump(), "tar": _collect_facts(reader).model_dump()},
    )
    result = writer.finish(result, number, store)
    if samples:
        store.write(result_file, result.encode())
    return result


def _collect_facts(reader: TarReader) -> TarFacts:
    labels = reader.tar.labels
    source = without_secrets(labels.spec.path)
    speakers = dict.fromkeys((corpus, speaker) for corpus, speaker, *_ in reader.labels)
    return TarFacts(
        listed=reader.listed,
        labels=list(reader.labels),
        voices=[voice_of(speaker, corpus, source, labels.identity) for corpus, speaker in speakers],
        unnamed=dict(islice(reader.unnamed.items(), 2)),
    )
