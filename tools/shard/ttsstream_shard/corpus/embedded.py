"""Records that may bring their audio along, as encoded bytes or as samples."""

import io
import os
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import InvalidRow
from ttsstream.writing import check_limits
from ttsstream_shard.corpus.columns import OTHER_AUDIO, names_audio
from ttsstream_shard.corpus.entries import row_of
from ttsstream_shard.corpus.files import Files
from ttsstream_shard.corpus.records import Fields, Record, names_sound, path_in, split_in
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Origin, Row, storable
from ttsstream_shard.corpus.spec import Labels
from ttsstream_shard.corpus.spool import Spool

RATE_NAMES = ("sample_rate", "sampling_rate", "sr")
USED = ("split", *RATE_NAMES)
AUDIO_IS = "Give a path, encoded bytes, or an array with its sample_rate."


class Embedded:
    """Makes the rows of one source, and keeps their audio and their arrays in the temporary folder."""

    def __init__(self, fields: Fields, labels: Labels, files: Files, scratch: Path) -> None:
        self._fields, self._labels, self._files = fields, labels, files
        self._spool, self._arrays, self._count = Spool(scratch), mkdtemp(dir=scratch), 0
        self._array_names = [column[:-4] for column in fields.extras if column.endswith(":npy")]
        self._checksums: dict[str, int] = {}  # of the first clip of each name

    def origins(self, origin: Origin) -> tuple[Origin, Origin]:
        """Return one for the rows that name a file, and one for those that bring their audio."""
        origin = replace(origin, array_folders=(self._arrays, *origin.array_folders))
        return origin, replace(origin, clips=self._spool.clips, tracks=None)

    def row(self, line: int, record: Record, origins: tuple[Origin, Origin], notes: Notes) -> Row | Rejection:
        """Take a record that is `spelled`."""
        try:
            return self._row(line, record, origins, notes)
        except InvalidRow as error:
            return Rejection(origins[0].name, line, storable(self._fields.path(record)[:1000]), *error.args)

    def _row(self, line: int, record: Record, origins: tuple[Origin, Origin], notes: Notes) -> Row:
        if self._array_names:
            record = {**record, **{name: self._saved(record[name]) for name in self._array_names if name in record}}
        sound = sound_in(record)
        name = self._fields.path(record) or ("" if record.get("id") is None else str(record["id"]))
        entry = self._fields.entry(line, record, name)
        entry.split = split_in(record)
        if sound is None:
            if not name:
                raise InvalidRow("missing audio", f"it has no audio. {AUDIO_IS}")
            return row_of(entry, origins[0], self._labels, notes, self._files.find(name))
        entry.place = *_, checksum = self._spool.add(_encoded(sound, record))
        if not name or self._checksums.setdefault(name, checksum) != checksum:  # its key must not depend on its place
            entry.audio = f"{os.path.splitext(name)[0]}-{checksum:016x}".lstrip("-")
        return row_of(entry, origins[1], self._labels, notes)

    def _saved(self, value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        self._count += 1
        np.save(f"{self._arrays}/{self._count}.npy", _array(value, "unusable array"), allow_pickle=False)
        return f"{self._count}.npy"


def sound_in(record: Record) -> Any:
    """Return the audio that a record brings along, or None."""
    return record[name] if (name := sound_field(record)) else None


def sound_field(record: Record) -> str | None:
    """Of several the one named audio counts, and where no name tells, one that holds an audio file with its path."""
    if any(map(names_sound, record)):
        return next((name for name in ("audio", *record) if names_sound(name) and _is_sound(record.get(name))), None)
    wrapped = (name for name, value in record.items() if _is_sound(value) and names_audio(path_in(value)))
    return next((name for name in wrapped if not OTHER_AUDIO.search(name)), None)


def _is_sound(value: Any) -> bool:
    if isinstance(value, dict):
        return value.get("bytes") is not None or value.get("array") is not None
    return value is not None and not isinstance(value, str | int | float)


def _encoded(sound: Any, record: Record) -> bytes:
    if hasattr(sound, "get_all_samples"):  # torchcodec's decoder, as Hugging Face's datasets give it
        decoded = sound.get_all_samples()
        sound = {"array": decoded.data, "sample_rate": decoded.sample_rate}
    if isinstance(sound, dict):
        record, sound = {**record, **sound}, sound["array"] if sound.get("bytes") is None else sound["bytes"]
    if isinstance(sound, bytes | bytearray | memoryview):
        return bytes(sound)
    return _as_wav(_array(sound, "unreadable audio"), next(filter(None, map(record.get, RATE_NAMES)), None))


def _array(value: Any, reason: str) -> NDArray[Any]:
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError):
        array = np.empty((), object)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise InvalidRow(reason, f"a {type(value).__name__} stands where an array of numbers should. Correct it.")
    return array


def _as_wav(samples: NDArray[Any], rate: Any) -> bytes:
    from scipy.io import wavfile  # libsndfile would stamp a float file with the time

    if not isinstance(rate, int | float | np.number) or not 1000 <= float(rate) <= 768_000 or float(rate) % 1:
        raise InvalidRow("unreadable audio", f"its sample_rate is {rate!r:.40}. Give the array's, in whole Hz.")
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    is_pcm = samples.dtype in (np.int16, np.int32)
    if samples.ndim > 2 or samples[:1].size > 64 or not (is_pcm or samples.dtype.kind == "f"):
        raise InvalidRow(
            "unreadable audio",
            f"its array is {samples.dtype} {list(samples.shape)}. Give floats, int16 or int32 on one or two axes.",
        )
    check_limits("its array", size=samples.size * min(4, samples.itemsize))
    wavfile.write(file := io.BytesIO(), int(rate), samples if is_pcm else samples.astype(np.float32))
    return file.getvalue()
