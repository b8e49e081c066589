"""Gives the clips of a new version that have the same audio one split."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from ttsstream.format.records import SPLITS, TRAIN
from ttsstream.format.tables import AUDIO_HASH
from ttsstream.writing import (
    MovedClips,
    deciding_rows,
    identify_audio,
    rows_sharing_held_out_audio,
    split_numbers,
)
from ttsstream_shard.versions.job import IS_DRAWN, contents_in

# Whose split a group of duplicates takes. Among equals it is that of the first row.
PUBLISHED, LISTED_FOR_TEST, LISTED_FOR_VAL, ANY = range(4)


def settle_splits(kept: pa.Table, receipts: Sequence[bytes]) -> tuple[MovedClips, int | None]:
    """Return the clips that must move, and a hash of all the version's audio if each clip's is known.

    `kept` has the rows that stay of the version before.

    A published row keeps its split, because a model may have been trained or tested on it. Next, what a list holds
    out stays held out. Otherwise the group's first row decides, so that a fraction holds out no more than it says.
    """
    hashes = chain([kept], (contents_in(receipt, [AUDIO_HASH]) for receipt in receipts))
    needs_checksums = not all(table[AUDIO_HASH].to_numpy().all() for table in hashes)  # an earlier release stored none
    names = ["idx", "split", AUDIO_HASH, "source_checksum"] if needs_checksums else ["idx", "split", AUDIO_HASH]
    new = [contents_in(receipt, [*names, IS_DRAWN]) for receipt in receipts]
    old = kept.select(names).append_column(IS_DRAWN, [np.zeros(len(kept), bool)])
    table = pa.concat_tables([old, *new])
    idx, splits, audio = table["idx"].to_numpy(), split_numbers(table["split"]), table[AUDIO_HASH].to_numpy()
    all_audio = None if needs_checksums else int(audio.sum())  # wraps around, and does not depend on the order
    if needs_checksums:
        audio = identify_audio(audio, [table["source_checksum"]])

    rank = np.full(len(table), ANY)
    is_listed = (splits != TRAIN) & ~table[IS_DRAWN].to_numpy()
    rank[is_listed] = np.where(splits[is_listed] == SPLITS.index("test"), LISTED_FOR_TEST, LISTED_FOR_VAL)
    rank[: len(kept)] = PUBLISHED
    rows = rows_sharing_held_out_audio(audio, splits)
    deciding = rows[deciding_rows(audio[rows], rank[rows] * 2**32 + idx[rows])]
    return MovedClips(idx[rows], splits[deciding], splits[rows]), all_audio
