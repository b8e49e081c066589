"""The index's columns, as NumPy holds them: one packed record per utterance, in the order of the shards' bytes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.format.columns import TRANSCRIPTS

SPLITS = ("train", "val", "test")
TRAIN = SPLITS.index("train")
MAX_SAMPLES = 2**27  # ten minutes at 192 kHz, with room to spare
LARGEST_EXACT_INTEGER = 2**24  # of the float32 in which an index holds a packed number, or in format 2 any number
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
Index = NDArray[np.void]  # it has a further field for each derived column that is read
Record = dict[str, Any]  # one of an Index, in Python's numbers
PLACE_FIELDS = ("shard", "offset", "size", "checksum")
PLACE = np.dtype([(name, RECORD[name]) for name in PLACE_FIELDS])  # of one part; one of size 0 is not read
# The further fields. Each of the first two is followed by a column's name.
SIDECAR = "sidecar "  # the PLACE of the entry
VALUE = "value "  # a derived number, as `number`, and whether the row has one, as `is_known`
SEGMENT_FIELDS = ("segment_start", "segment_seconds")  # in place. 0 seconds is the whole file, and inf all the rest
# In place, a clip's peak and RMS as a conversion would store it, and at its own rate. 0 is a level that is not known.
LEVEL_FIELDS, OWN_LEVEL_FIELDS = ("peak", "rms"), ("own_peak", "own_rms")
SKIPS_SAMPLE = "skips_sample"  # true where the sidecars hold all that is wanted of an utterance


def add_fields(index: Index, fields: Mapping[str, Any]) -> Index:
    """Return the records with these further fields, by name and type. Those that are new hold zeros."""
    own = {name: index.dtype[name] for name in index.dtype.names or ()}
    if fields.keys() <= own.keys():
        return index
    result = np.zeros(len(index), list((own | dict(fields)).items()))
    bytes_of(result)[:, : index.itemsize] = bytes_of(index)
    return result


def bytes_of(records: Index) -> NDArray[np.uint8]:
    """Return a view [records, bytes]. NumPy copies that ten times as fast as it does field by field."""
    return records.view(np.uint8).reshape(len(records), records.itemsize)


def list_records(records: Index) -> list[Record]:
    """Return each record as a dict, whose fields are far quicker to get than NumPy's."""
    names = records.dtype.names or ()
    return [dict(zip(names, row, strict=False)) for row in records.tolist()]


def sidecar_fields(records: Index) -> list[str]:
    return [name for name in records.dtype.names or () if name.startswith(SIDECAR)]


def has_value(records: Index, column: str) -> NDArray[np.bool_]:
    """Mark the records that have a value of a derived column, which they were read with."""
    fields = records.dtype.names or ()
    if SIDECAR + column in fields:
        return np.asarray(records[SIDECAR + column]["size"] > 0)
    if VALUE + column in fields:
        return np.asarray(records[VALUE + column]["is_known"])
    return np.zeros(len(records), bool)


def places_of(records: Index) -> NDArray[np.void]:
    """Return [records, parts]: the place of each whole sample, and then those of its sidecar entries."""
    sidecars = sidecar_fields(records)
    places = np.empty((len(records), 1 + len(sidecars)), PLACE)
    places[:, 0] = records[list(PLACE_FIELDS)]
    for column, name in enumerate(sidecars, 1):
        places[:, column] = records[name]
    if sidecars:
        places["size"][records[SKIPS_SAMPLE], 0] = 0
    if SIDECAR + TRANSCRIPTS in sidecars:  # an entry that stands in for a sample repeats its text
        places["size"][records[SKIPS_SAMPLE], 1 + sidecars.index(SIDECAR + TRANSCRIPTS)] = 0
    return places


def samples_at(samples: Any, rate: Any, new_rate: int) -> Any:
    """Return the length of a clip, or of an int64 array of clips, at another rate."""
    return -(-samples * new_rate // rate)


def follows_on_disk(records: Index) -> NDArray[np.bool_]:
    """Tell for each record whether its bytes start where those of the record before it end."""
    follows = np.zeros(len(records), bool)
    earlier, later = records[:-1], records[1:]
    follows[1:] = (later["shard"] == earlier["shard"]) & (later["offset"] == earlier["offset"] + earlier["size"])
    return follows


def order_by_length(records: Index) -> NDArray[np.intp]:
    """Return the records' positions by shard, then by split, and then from the shortest clip to the longest.

    A column that `is_by_length` has its entries in this order, and a plan that reads it makes its runs in this order.
    Saved states depend on it, so it must never change.
    """
    keys = records["shard"].astype(np.int64) << 33
    keys |= records["split"].astype(np.int64) << 31
    keys |= records["samples"]
    return np.argsort(keys, kind="stable")


class ByteRange(NamedTuple):
    """What one request reads."""

    shard: int
    start: int
    end: int


def ranges_of(records: Index) -> list[ByteRange]:
    """Return the fewest ranges, in order, that hold what is read of these utterances and nothing else."""
    places = places_of(records)
    ordered = in_order_of_bytes(places[places["size"] > 0])
    firsts = np.flatnonzero(~follows_on_disk(ordered))
    first, last = ordered[firsts], ordered[np.r_[firsts[1:], len(ordered)] - 1]
    ends = last["offset"] + last["size"]
    return list(map(ByteRange, first["shard"].tolist(), first["offset"].tolist(), ends.tolist()))


def in_order_of_bytes(places: Index) -> Index:
    """Return the distinct places, sorted by shard and offset."""
    ordered = places[np.lexsort((places["offset"], places["shard"]))]
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = (np.diff(ordered["shard"]) != 0) | (np.diff(ordered["offset"]) != 0)
    return ordered[is_first]
