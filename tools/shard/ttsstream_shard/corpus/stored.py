"""The rows and the samples of a published dataset, to convert again, to update or to export."""

import re
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from ttsstream.errors import DataError, MissingFileError, SettingsError, counted
from ttsstream.format.damage import NO_SHARD, Piece
from ttsstream.format.records import PLACE_FIELDS, SEGMENT_FIELDS, places_of
from ttsstream.format.sample import Sample
from ttsstream.format.tables import AUDIO_HASH, CATALOG_SCHEMA, RECORD_FIELDS, schema_of
from ttsstream.writing import (
    Attempts,
    Reads,
    Recipe,
    Snapshot,
    Store,
    View,
    full_scale_gain,
    open_snapshot,
    read_run,
    to_float,
    to_int16,
)
from ttsstream_shard.corpus.rows import Clips, Recording, Row
from ttsstream_shard.corpus.without_audio import NO_WAVEFORM

Entry = dict[str, Any]  # a stored row, with the columns of `contents_of`
VALID_KEY = re.compile(r"[A-Za-z0-9_-]{1,80}")
SOURCE_FIELDS = ("source_bytes", "source_checksum", AUDIO_HASH)
_in_this_worker: dict[str, "StoredClips"] = {}


class StoredClips(Clips):
    """The clips of one of our datasets. A row's place is the bytes of its record in the index."""

    def __init__(self, dataset: Snapshot, dtype: np.dtype[np.void]) -> None:
        self._dataset, self._dtype, self._token = dataset, dtype, uuid.uuid4().hex
        self._view = View(dataset)

    def __reduce__(self) -> tuple[Any, ...]:  # a manifest is too large to go with every task
        return _reopen_clips, (self._token, self._dataset.store, self._dataset.version, self._dtype)

    def sample(self, place: bytes) -> Sample:
        """Read the sample of a record, with 16-bit audio and any values of sidecars."""
        sample = self.read_sample(place)
        return sample if sample.audio.dtype == np.int16 else replace(sample, audio=to_int16(sample.audio))

    def read_sample(self, place: bytes, *, lazily: bool = False) -> Sample:
        """Read the sample of a record as it is stored. `lazily`, an audio file is not decoded."""
        dataset, mix, records = self._dataset, self._view.mix, np.frombuffer(place, self._dtype)
        places, parts = places_of(records), []
        for own in places[places["size"] > 0]:
            _, [data] = read_run(dataset.files[own["shard"]], np.atleast_1d(own), Attempts(dataset.store.storage))
            parts.append(Piece(int(own["shard"]), int(own["offset"]), data))
        [sample] = self._view.decode_all(records, [parts], lazily=lazily)
        if isinstance(sample, Sample):
            return sample
        error = MissingFileError if sample == NO_SHARD else DataError
        raise error(
            f"{mix.describe_damage(records, [sample])[0]} {mix.fix_for(sample)}; "
            "`ttsstream verify` names all that is damaged."
        )

    def read(self, row: Row) -> Recording:
        sample = self.read_sample(row.place)
        source = sample.details["source_bytes"], sample.details["source_checksum"]
        stored = sample, self._dataset.recipe
        audio = to_float(sample.audio, full_scale_gain(sample.audio))
        return Recording(audio, sample.details["sample_rate"], *source, stored=stored)

    def seconds(self, row: Row) -> float:
        if not self._dataset.has_durations:
            return 0
        return float(np.frombuffer(row.place, self._dtype)["samples"][0] / self._dataset.recipe.audio.sample_rate)

    def sample_rate(self, row: Row) -> int:
        is_shared = not self._dataset.recipe.audio.own_rates
        return self._dataset.recipe.audio.sample_rate if is_shared else super().sample_rate(row)

    def identity(self, row: Row) -> str:
        fields = [name for name in ("offset", "size", "checksum", *SEGMENT_FIELDS) if name in (self._dtype.names or ())]
        return str(np.frombuffer(row.place, self._dtype)[fields].item())


class StoredColumns(Clips):
    """The samples of one of our datasets without their audio, which is fetched only if a packed column lies beside it.

    A sidecar's entry says nothing of the recording. So a row's place is its record, followed by its SOURCE_FIELDS.
    """

    def __init__(self, clips: StoredClips, recipe: Recipe) -> None:
        self._clips, self._recipe = clips, recipe

    def read(self, row: Row) -> Recording:
        record, source_bytes, source_checksum, audio_hash = row.place
        sample = self._clips.read_sample(record, lazily=True)
        sample.details[AUDIO_HASH] = f"{audio_hash:016x}"
        return Recording(NO_WAVEFORM, 0, source_bytes, source_checksum, stored=(sample, self._recipe))

    def checksum(self, row: Row) -> str:
        return str(row.place[2])

    def seconds(self, row: Row) -> float:
        return self._clips.seconds(replace(row, place=row.place[0]))

    def identity(self, row: Row) -> str:
        return self._clips.identity(replace(row, place=row.place[0]))


def _reopen_clips(token: str, store: Store, version: str, dtype: np.dtype[np.void]) -> StoredClips:
    if token not in _in_this_worker:
        _in_this_worker[token] = StoredClips(open_snapshot(store, version), dtype)
    return _in_this_worker[token]


def contents_of(
    source: Snapshot, *, with_derived: bool = False, with_audio: bool = True
) -> tuple[pa.Table, StoredClips]:
    """Return the catalog, by idx, with the index's columns and each `record`, and what reads those."""
    pieces, clips = stream_contents(source, with_derived=with_derived, with_audio=with_audio)
    return pa.concat_tables(pieces), clips


def stream_contents(
    source: Snapshot, *, with_derived: bool = False, with_audio: bool = True
) -> tuple[Iterator[pa.Table], StoredClips]:
    """Return what `contents_of` does, but with the table in pieces."""
    reads = Reads(audio=with_audio and source.has_audio)
    if with_derived:
        cached = frozenset({"f0"} if reads.audio else ())
        reads = reads._replace(cached=cached, columns=frozenset(source.stored.user_columns))
    index = View(source).index(reads)
    for name, column in source.stored.derived_columns.items():
        if name in reads.columns and column.utterances < len(index):
            raise SettingsError(
                f"The column {name!r} is missing for {counted(len(index) - column.utterances, 'utterance')} of "
                f"{source.url}. Fill it in with --update --derive, or take it out with --drop {name}."
            )
    return _join_catalog_with_index(source, index), StoredClips(source, index.dtype)


def _join_catalog_with_index(source: Snapshot, index: np.ndarray) -> Iterator[pa.Table]:
    columns = {name: index[name] for name in (*PLACE_FIELDS, "tokens")}
    columns["sample_rate"] = np.broadcast_to(np.int32(source.recipe.audio.sample_rate), len(index))
    columns |= source.index_columns("samples", *schema_of(source.stored).names[len(RECORD_FIELDS) :])
    columns.setdefault(AUDIO_HASH, np.broadcast_to(np.uint64(0), len(index)))
    by_idx = np.argsort(index["idx"])
    for piece in source.catalog_pieces(*CATALOG_SCHEMA.names):
        rows, by_idx = np.split(by_idx, [len(piece)])
        if not np.array_equal(index["idx"][rows], piece["idx"]):
            raise DataError(f"{source.store.url}: the index and the catalog list different rows. Restore the dataset.")
        for name, values in columns.items():
            piece = piece.append_column(name, [values[rows]])
        buffer = pa.py_buffer(index[rows].view(np.uint8))
        records = pa.FixedSizeBinaryArray.from_buffers(pa.binary(index.itemsize), len(rows), [None, buffer])
        yield piece.append_column("record", records)


def index_of(dataset: Snapshot) -> pa.Table:
    """Return all columns of the index, with the splits that a loader sees."""
    columns = dataset.index_columns(*schema_of(dataset.stored).names)
    if not dataset.stored.has_audio_hashes:  # then its duplicates are moved to one split whenever it is read
        columns[AUDIO_HASH] = np.zeros(dataset.stored.utterances, np.uint64)
        columns["split"] = dataset.index()["split"].copy()
    return pa.table(columns)


def read_catalog_rows(dataset: Snapshot, idx: ArrayLike, *names: str) -> pa.Table:
    """Return `idx` and these columns of a few of the catalog's rows."""
    pieces = dataset.catalog_pieces("idx", *names)
    return pa.concat_tables(piece.filter(np.isin(piece["idx"], idx)) for piece in pieces)


def read_audio_hashes(dataset: Snapshot, idx: np.ndarray) -> np.ndarray:
    """Return the hash of each of these rows' audio, or 0 where its conversion did not record one."""
    if not len(idx) or not dataset.stored.has_audio_hashes:
        return np.zeros(len(idx), np.uint64)
    columns = dataset.index_columns("idx", AUDIO_HASH)
    return dataset.spread(columns["idx"], columns[AUDIO_HASH], idx)


def entries_of(contents: pa.Table) -> Iterator[Entry]:
    """Yield the rows of `contents_of` as dicts."""
    for batch in contents.to_batches(4096):
        for entry in batch.to_pylist():
            if not VALID_KEY.fullmatch(entry["key"] or ""):  # it becomes a file's name
                raise DataError(f"The catalog has the key {entry['key']!r:.100}, which is none. Restore the dataset.")
            yield entry
