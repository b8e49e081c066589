"""Clips with the same audio, which must share a split, or a model would be validated on what it was trained on."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ttsstream.format.records import SPLITS, TRAIN

Hashes = NDArray[np.uint64]


def identify_audio(audio_hashes: Hashes, source_checksums: Sequence[pa.ChunkedArray]) -> Hashes:
    """Return a number for each clip that is equal for equal audio, although some hashes are unknown, and so 0.

    A clip without a hash is known by its source file's checksum. `source_checksums` has the column in pieces.
    """
    checksums = pa.chunked_array([chunk for piece in source_checksums for chunk in piece.chunks], pa.string())
    distinct = checksums.unique()
    files = pc.index_in(checksums, distinct).to_numpy()
    is_known = audio_hashes != 0
    by_file = np.arange(len(distinct), dtype=np.uint64)
    by_file[files[is_known]] = audio_hashes[is_known]
    return np.where(is_known, audio_hashes, by_file[files])


def rows_sharing_held_out_audio(audio: Hashes, splits: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return the held-out rows and all their duplicates. No other row can be in the wrong split."""
    return np.flatnonzero(pc.is_in(pa.array(audio), pa.array(audio[splits != TRAIN])))


def deciding_rows(audio: Hashes, precedence: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return for each row the row whose split it takes: of those with its audio, the one of the lowest precedence."""
    order = np.argsort(precedence, kind="stable")
    _, firsts, groups = np.unique(audio[order], return_index=True, return_inverse=True)
    deciding = np.empty(len(audio), np.intp)
    deciding[order] = order[firsts[groups]]
    return deciding


class MovedClips:
    """The clips that change their split to join a duplicate: their `idx`, and their new `splits`."""

    def __init__(self, idx: NDArray[np.integer], splits: NDArray[np.integer], earlier: NDArray[np.integer]) -> None:
        moves = np.flatnonzero(splits != earlier)
        moves = moves[np.argsort(idx[moves])]
        self.idx, self.splits = idx[moves], splits[moves]

    @classmethod
    def none(cls) -> "MovedClips":
        empty = np.empty(0, np.int8)
        return cls(empty, empty, empty)

    @classmethod
    def to_held_out(cls, idx: NDArray[np.integer], splits: NDArray[np.integer], audio: Hashes) -> "MovedClips":
        """Move each clip to the last split that has its audio, so that what was held out stays held out."""
        rows = rows_sharing_held_out_audio(audio, splits)
        own = splits[rows]
        return cls(idx[rows], own[deciding_rows(audio[rows], -own)], own)

    def __len__(self) -> int:
        return len(self.idx)

    def apply(self, idx: NDArray[np.integer], splits: NDArray[np.integer]) -> None:
        """Write the new splits into `splits`, which has one for each of `idx`."""
        if len(self):
            rows = np.flatnonzero(np.isin(idx, self.idx))
            splits[rows] = self.splits[np.searchsorted(self.idx, idx[rows])]

    def applied_to(self, table: pa.Table) -> pa.Table:
        """Return a table that has `idx`, with the new splits in its column of their names."""
        if not len(self):
            return table
        splits = split_numbers(table["split"])
        self.apply(table["idx"].to_numpy(), splits)
        return table.set_column(table.schema.get_field_index("split"), "split", pa.array(SPLITS).take(splits))


def split_numbers(names: pa.ChunkedArray) -> NDArray[np.int8]:
    return np.array(pc.index_in(names, pa.array(SPLITS)), np.int8)
