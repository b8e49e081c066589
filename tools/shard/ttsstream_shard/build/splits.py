"""The splits of a new version: the rows that the user moves, and the clips that must follow others of equal audio."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from ttsstream.format.records import SPLITS, TRAIN
from ttsstream.format.tables import AUDIO_HASH
from ttsstream.writing import MovedClips, deciding_rows, rows_sharing_held_out_audio, split_numbers

# Whose split a group of duplicates takes, the strongest first. Among equals it is that of the lowest idx. So a row
# keeps its published split, on which a model may have been tested, and a fraction holds out no more than it says.
MOVED_BY_USER, KEPT, REPLACED, LISTED_FOR_TEST, LISTED_FOR_VAL, ANY = range(6)
SCHEMA = pa.schema([("idx", pa.int32()), ("split", pa.int8()), ("rank", pa.int8()), (AUDIO_HASH, pa.uint64())])


def rank_rows(kept: pa.Table, new: Iterable[pa.Table], published: int, same_audio: np.ndarray) -> pa.Table:
    """Return a table of SCHEMA for the base's `kept` index and then the tasks' rows.

    A task's row with an idx below `published` replaces one of the base's. If that idx is in `same_audio`, the row has
    the audio that it had, and ranks as a kept one.
    """
    pieces = [kept.append_column("rank", [np.full(len(kept), KEPT)]).select(SCHEMA.names).cast(SCHEMA)]
    for rows in new:
        splits, is_listed = split_numbers(rows["split"]), ~rows["is_drawn"].to_numpy()
        rank = np.full(len(rows), ANY)
        rank[is_listed & (splits != TRAIN)] = LISTED_FOR_VAL
        rank[is_listed & (splits == SPLITS.index("test"))] = LISTED_FOR_TEST
        rank[rows["idx"].to_numpy() < published] = REPLACED
        rank[np.isin(rows["idx"], same_audio)] = KEPT
        pieces.append(pa.table([rows["idx"], splits, rank, rows[AUDIO_HASH]], SCHEMA.names).cast(SCHEMA))
    return pa.concat_tables(pieces).combine_chunks()


def resolve_splits(rows: pa.Table, audio: np.ndarray, requested: Mapping[int, str]) -> MovedClips:
    """Return the rows that change their split, because that is `requested` or because they share their `audio`."""
    idx, listed = rows["idx"].to_numpy(), rows["split"].to_numpy()
    splits, rank = listed.copy(), rows["rank"].to_numpy().copy()
    moved = np.flatnonzero(np.isin(idx, list(requested)))
    splits[moved] = [SPLITS.index(requested[each]) for each in idx[moved].tolist()]
    rank[moved] = MOVED_BY_USER
    shared = rows_sharing_held_out_audio(audio, splits)
    deciding = deciding_rows(audio[shared], rank[shared].astype(np.int64) * 2**32 + idx[shared])
    splits[shared] = splits[shared[deciding]]
    return MovedClips(idx, splits, listed)
