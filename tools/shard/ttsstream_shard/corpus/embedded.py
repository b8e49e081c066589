"""Records that may bring their audio along, as encoded bytes or as samples."""

import io
import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from ttsstream.errors import InvalidRow
from ttsstream.writing import check_limits
from ttsstream_shard.corpus.columns import OTHER_AUDIO, names_audio
from ttsstream_shard.corpus.entries import reject, row_of
from ttsstream_shard.corpus.files import AudioFolder
from ttsstream_shard.corpus.recordings import ByteRanges
from ttsstream_shard.corpus.records import (
    RATE_NAMES,
    Record,
    RecordReader,
    find_own_field,
    names_sound,
    path_in,
    split_in,
)
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Origin, Row
from ttsstream_shard.corpus.spec import Labels

AUDIO_IS = "Give a path, encoded bytes, or an array with its sample_rate."
# Clips that bring their audio along may all have one name, such as audio.wav. The first keeps it, and the others get
# their checksum after it. Which one comes first can change, so an update tells such clips apart by their audio alone.
CHECKSUM_SUFFIX = re.compile(r"-[0-9a-f]{16}$")


class RecordRows:
    """Makes rows of one source's records. Their audio and arrays can be read only once, so it spools them to disk."""

    def __init__(self, reader: RecordReader, origin: Origin, labels: Labels, files: AudioFolder, scratch: Path) -> None:
        self._reader, self._labels, self._files = reader, labels, files
        self._folder = mkdtemp(dir=scratch)
        self._spool = f"{self._folder}/audio"
        self._file_origin = replace(origin, array_folders=(self._folder, *origin.array_folders))
        spooled = ByteRanges(partial(_read_range, self._spool), scratch=str(scratch))
        self._spool_origin = replace(self._file_origin, clips=spooled, tracks=None, is_embedded=True)
        self._array_names = [column.removesuffix(":npy") for column in reader.extras if column.endswith(":npy")]
        self._array_count = 0
        self._checksums: dict[str, int] = {}  # of the first clip of each name

    def make_row(self, line: int, record: Record, notes: Notes) -> Row | Rejection:
        """Return the row of a record whose names are normalized, or its rejection."""
        try:
            return self._make_row(line, record, notes)
        except InvalidRow as error:
            return reject(self._file_origin.name, line, self._reader.path(record), error)

    def _make_row(self, line: int, record: Record, notes: Notes) -> Row:
        arrays = [find_own_field(record, name) for name in self._array_names]
        record = {**record, **{field: self._spool_array(record[field]) for field in arrays}}
        name = self._reader.path(record)
        if not name and record.get("id") is not None:
            name = str(record["id"])
        entry = self._reader.read_entry(line, record, name)
        entry.split = split_in(record)
        field = find_sound_field(record)
        if field is None:
            if not name:
                raise InvalidRow("missing audio", f"it has no audio. {AUDIO_IS}")
            return row_of(entry, self._file_origin, self._labels, notes, self._files.find(name))
        data = _encode_sound(record[field], record)
        checksum = xxhash.xxh3_64_intdigest(data)
        entry.place = self._spool_audio(data), len(data), checksum
        if not name or self._checksums.setdefault(name, checksum) != checksum:  # see CHECKSUM_SUFFIX
            entry.audio = f"{os.path.splitext(name)[0]}-{checksum:016x}".lstrip("-")
        return row_of(entry, self._spool_origin, self._labels, notes)

    def _spool_audio(self, data: bytes) -> int:
        """Append an encoded clip to the spool, and return where it starts."""
        check_limits("its audio", size=len(data))
        with open(self._spool, "ab") as file:
            start = file.tell()
            file.write(data)
        return start

    def _spool_array(self, value: Any) -> str:
        """Return the name of a file that holds an array column's value."""
        if isinstance(value, str | os.PathLike):
            return str(os.fspath(value))
        self._array_count += 1
        name = f"{self._array_count}.npy"
        np.save(f"{self._folder}/{name}", _to_array(value, "unusable array"), allow_pickle=False)
        return name


def find_sound_field(record: Record) -> str | None:
    """Return the name of the field with the audio that a record brings along, if it has any.

    Of several, `audio` counts. Where no name tells, it is a field that holds an audio file with its path.
    """
    if any(map(names_sound, record)):
        return next((name for name in ("audio", *record) if names_sound(name) and _is_sound(record.get(name))), None)
    wrapped = (name for name, value in record.items() if _is_sound(value) and names_audio(path_in(value)))
    return next((name for name in wrapped if not OTHER_AUDIO.search(name)), None)


def _read_range(path: str, start: int, end: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(end - start)


def _is_sound(value: Any) -> bool:
    if isinstance(value, dict):
        return value.get("bytes") is not None or value.get("array") is not None
    return value is not None and not isinstance(value, str | int | float)


def _encode_sound(sound: Any, record: Record) -> bytes:
    """Return a record's audio as the bytes of a file."""
    if hasattr(sound, "get_all_samples"):  # torchcodec's decoder, as Hugging Face's datasets give it
        decoded = sound.get_all_samples()
        sound = {"array": decoded.data, "sample_rate": decoded.sample_rate}
    if isinstance(sound, dict):
        record = {**record, **sound}
        sound = sound["array"] if sound.get("bytes") is None else sound["bytes"]
    if isinstance(sound, bytes | bytearray | memoryview):
        return bytes(sound)
    return _encode_wav(_to_array(sound, "unreadable audio"), next(filter(None, map(record.get, RATE_NAMES)), None))


def _to_array(value: Any, reason: str) -> NDArray[Any]:
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError):
        array = np.empty((), object)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise InvalidRow(reason, f"a {type(value).__name__} stands where an array of numbers should. Correct it.")
    return array


def _encode_wav(samples: NDArray[Any], rate: Any) -> bytes:
    """Return an array of samples as a WAV file, or raise InvalidRow."""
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
