"""Gives the clips of a new version that have the same audio one split."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from ttsstream.format.records import SPLITS, TRAIN
from ttsstream.format.tables import AUDIO_HASH
from ttsstream.writing import MovedClips, deciding_rows, identify_audio, rows_sharing_held_out_audio

# Whose split a group of duplicates takes, the strongest first. Among equals it is that of the lowest idx. So a row
# keeps its published split, on which a model may have been tested, and a fraction holds out no more than it says.
MOVED_BY_USER, KEPT, REPLACED, LISTED_FOR_TEST, LISTED_FOR_VAL, ANY = range(6)


def resolve_duplicates(rows: pa.Table, kept: int, published: int, moved_by_user: Collection[int]) -> MovedClips:
    """Return the clips that must move to the split of a duplicate.

    Args:
        rows: Each row's `idx`, `split` as a number, `is_drawn` and AUDIO_HASH, and `source_checksum` if a hash is 0.
        kept: How many of them, from the first, stay as the version before has them.
        published: The first idx that the version before has not given out.
        moved_by_user: The idx of the rows that --val or --test moves.
    """
    audio = rows[AUDIO_HASH].to_numpy()
    if not audio.all():
        audio = identify_audio(audio, [rows["source_checksum"]])
    positions = rows_sharing_held_out_audio(audio, rows["split"].to_numpy())
    idx, splits, is_drawn = (rows[name].to_numpy()[positions] for name in ("idx", "split", "is_drawn"))

    rank = np.full(len(positions), ANY)
    rank[(splits != TRAIN) & ~is_drawn] = LISTED_FOR_VAL
    rank[(splits == SPLITS.index("test")) & ~is_drawn] = LISTED_FOR_TEST
    rank[idx < published] = REPLACED
    rank[positions < kept] = KEPT
    rank[np.isin(idx, list(moved_by_user))] = MOVED_BY_USER
    return MovedClips(idx, splits[deciding_rows(audio[positions], rank * 2**32 + idx)], splits)
