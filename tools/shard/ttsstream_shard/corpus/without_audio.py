"""Rows without audio, such as a codec's tokens: what names them, and what stands in for their recordings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from ttsstream.errors import InvalidRow
from ttsstream.format.fields import FieldMap, Record, as_text, bare
from ttsstream_shard.corpus.rows import Clips, Recording, Row

NO_WAVEFORM = np.empty(0, np.float32)
ID_FIELDS = ("id", "uttid", "key")  # in their `bare` form


class NameFields:
    """Which field names a flat record that has no audio. It stands in for AudioFields.

    The field that the user names comes first, then an id, and then the path that the audio had.
    """

    sound_field = None

    def __init__(self, fields: FieldMap, sample: Sequence[Record]) -> None:
        self._fields = fields
        self.path_field = next(filter(None, map(self._find_name_field, sample)), None)

    def path_in(self, record: Record) -> str:
        """Return a record's name, or an empty text."""
        name = self._find_name_field(record)
        return as_text(record[name]) if name else ""

    def sound_field_of(self, record: Record) -> None:
        return None

    def list_needed(self, candidates: list[str]) -> list[str]:
        """Return those of a table's columns that are read for the name, given those with one of the audio's names."""
        return [*candidates, self.path_field or ""]

    def _find_name_field(self, record: Record) -> str | None:
        paths = [name + part for name in self._fields.choose(record).get("audio", ()) for part in ("", ".path")]
        ids = [name for wanted in ID_FIELDS for name in record if bare(name) == wanted]
        candidates = paths if "audio" in self._fields.named else [*ids, *paths]
        return next((name for name in candidates if as_text(record.get(name))), None)


class NoClips(Clips):
    """The clips of a source that lists no audio. A row's place is the checksum of its arrays."""

    def read(self, row: Row) -> Recording:
        return Recording(NO_WAVEFORM, 0, 0, xxhash.xxh3_64_hexdigest(ascii(row.seconds).encode()))

    def identity(self, row: Row) -> str:
        return ascii((row.audio, row.offset, row.place))

    def seconds(self, row: Row) -> float:
        return row.seconds or 0

    def sample_rate(self, row: Row) -> int:
        fix = "Give seconds, or leave that field out with --columns skip=FIELD."
        raise InvalidRow("malformed row", f"its times are in samples, and without audio no rate is known. {fix}")


def hash_arrays(values: Mapping[str, Any]) -> str:
    """Return what is equal for rows with the same arrays, whichever types hold their numbers."""
    digest = xxhash.xxh3_64()
    for name, value in sorted(values.items()):
        if isinstance(value, np.ndarray):
            numbers = value.astype(np.float64 if value.dtype.kind == "f" else np.int64)
            digest.update(f"{name} {value.shape}".encode() + numbers.tobytes())
    return digest.hexdigest()


def narrow_integers(array: NDArray[Any]) -> NDArray[Any]:
    """Return integers in 16 or 32 bits if that loses nothing and saves space. An empty list counts as integers."""
    if array.size and (array.dtype.kind not in "iu" or array.itemsize == 1):
        return array
    lowest, highest = int(array.min(initial=0)), int(array.max(initial=0))
    for dtype in np.int16, np.int32:
        if np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max:
            return array.astype(dtype)
    return array
