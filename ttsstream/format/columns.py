"""The index's columns, as NumPy holds them: one packed record per utterance, in the order of the shards' bytes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "val", "test")
MAX_SAMPLES = 2**27  # ten minutes at 192 kHz, with room to spare
# Each column that holds ids, and the manifest's table of their names.
LABELS = {"corpus": "corpora", "speaker": "speakers", "emotion": "emotions", "language": "languages"}

RECORD = np.dtype(
    [
        ("idx", "<i4"),
        ("split", "i1"),
        ("corpus", "<i2"),
        ("speaker", "<i4"),
        ("emotion", "<i2"),
        ("language", "<i2"),
        ("samples", "<i4"),
        ("tokens", "<i4"),
        ("shard", "<i4"),
        ("offset", "<i8"),
        ("size", "<i4"),
        ("checksum", "<u8"),
    ]
)
Index = NDArray[np.void]


def samples_at(samples: Any, rate: Any, new_rate: int) -> Any:
    """Return the length of a clip, or of an int64 array of clips, at another rate."""
    return -(-samples * new_rate // rate)


def follows_on_disk(records: Index) -> NDArray[np.bool_]:
    """Tell for each record whether its bytes start where those of the record before it end."""
    follows = np.zeros(len(records), bool)
    earlier, later = records[:-1], records[1:]
    follows[1:] = (later["shard"] == earlier["shard"]) & (later["offset"] == earlier["offset"] + earlier["size"])
    return follows


class ByteRange(NamedTuple):
    shard: int
    start: int
    end: int


def ranges_of(records: Index) -> list[ByteRange]:
    """Return the fewest ranges, in order, that hold these utterances and nothing else."""
    ordered = records[np.lexsort((records["offset"], records["shard"]))]
    ordered = ordered[np.r_[True, ordered["idx"][1:] != ordered["idx"][:-1]]]
    firsts = np.flatnonzero(~follows_on_disk(ordered))
    first, last = ordered[firsts], ordered[np.r_[firsts[1:], len(ordered)] - 1]
    ends = last["offset"] + last["size"]
    return list(map(ByteRange, first["shard"].tolist(), first["offset"].tolist(), ends.tolist()))
