"""Work that other programs have done: FastPitch's pitch files, NeMo's feature folder, RAD-MMM's caches."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any

import lmdb
import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import InvalidRow, SettingsError
from ttsstream.format.sample import read_npy
from ttsstream.writing import Recipe, check_limits, checked_audio
from ttsstream_shard.corpus.files import AudioFolder, existing
from ttsstream_shard.corpus.filesystem import file_stamp, parent_of, read_file
from ttsstream_shard.corpus.lines import list_at
from ttsstream_shard.corpus.recordings import recording_of
from ttsstream_shard.corpus.rows import Clips, Recording, Row, Tracks
from ttsstream_shard.corpus.spec import Spec
from ttsstream_shard.corpus.tensors import load_arrays

Track = tuple[str, NDArray[Any]]


def clips_and_tracks(spec: Spec, files: AudioFolder, *, pitch_column: bool = False) -> tuple[Clips, Tracks | None]:
    """Return where a source's audio is, and where its f0 is if another program has tracked it."""
    clips: Clips = files
    as_written = AudioFolder(spec.audio_root, files.prefix) if spec.audio_root else files  # RAD-MMM's keys hold it so
    if spec.audio_cache:
        _open_lmdb(spec.audio_cache)
        clips = AudioCache(spec.audio_cache, as_written, files)
    if pitch_column:
        folders = spec.features or files.folder, parent_of(files.folder), os.path.dirname(list_at(spec.path))
        return clips, PitchFiles(folders, files.prefix)
    if not spec.features:
        return clips, None
    if os.path.isdir(os.path.join(spec.features, "pitch")):
        return clips, NemoFeatures(spec.features)
    if not os.path.exists(spec.features):
        raise SettingsError(f"--features {spec.features} does not exist. Give NeMo's feature folder or an f0 cache.")
    return clips, F0Cache(spec.features, as_written)


def bad_track(name: str, cause: object) -> InvalidRow:
    return InvalidRow("unusable pitch file", f"{name}: {cause}. Delete it, and the clip's f0 will be tracked.")


@dataclass(frozen=True)
class PitchFiles(Tracks):
    """The files that a list's pitch column names. Each is a tensor [1, T] in Hz."""

    folders: tuple[str, ...]
    prefix: str

    def read(self, row: Row, recipe: Recipe, frames: int) -> Track | None:
        path = self._find(row)
        return _load_track(path, lambda: (_load_file(path), None, None)) if path else None

    def stamp(self, row: Row, recipe: Recipe) -> str:
        return file_stamp(self._find(row))

    def _find(self, row: Row) -> str | None:
        paths = (existing(AudioFolder(folder, self.prefix).path(row.place or "")) for folder in self.folders)
        return next(filter(None, paths), None)


@dataclass(frozen=True)
class NemoFeatures(Tracks):
    """NeMo's feature folder: pitch/relative/audio/path.npy and the same under voiced_mask, for whole recordings."""

    folder: str

    def read(self, row: Row, recipe: Recipe, frames: int) -> Track | None:
        if not (path := self._find(row, "pitch")):
            return None
        mask = self._find(row, "voiced_mask")
        name, track = _load_track(path, lambda: (_load_file(path), _load_file(mask) if mask else None, None))
        if row.offset is None:
            return name, track
        return name, track[:, int(row.offset * recipe.audio.sample_rate / recipe.mel.hop_length) :][:, :frames]

    def stamp(self, row: Row, recipe: Recipe) -> str:
        return file_stamp(self._find(row, "pitch")) + file_stamp(self._find(row, "voiced_mask"))

    def _find(self, row: Row, feature: str) -> str | None:
        """Return a feature's file. Of an absolute path, which hides NeMo's audio folder, the longest ending counts."""
        path = PurePosixPath(row.audio.replace("\\", "/"))
        parts = (*path.parts[:-1], f"{path.stem}.npy")
        starts = range(1, len(parts)) if path.is_absolute() else [0]
        return next(filter(None, (existing(os.path.join(self.folder, feature, *parts[i:])) for i in starts)), None)


@dataclass(frozen=True)
class F0Cache(Tracks):
    """RAD-MMM's f0 cache, as .pt files in a folder or as an LMDB. An entry's name holds the tracker's settings."""

    path: str
    files: AudioFolder

    def read(self, row: Row, recipe: Recipe, frames: int) -> Track | None:
        for name in self._names(row, recipe):
            if (data := self._read_entry(name)) is not None:
                return _load_track(f"{self.path}/{name}", partial(_load_cached_f0, data))
        return None

    def stamp(self, row: Row, recipe: Recipe) -> str:
        names = ["data.mdb", *self._names(row, recipe)]
        return "".join(file_stamp(os.path.join(self.path, name)) for name in names)

    def _names(self, row: Row, recipe: Recipe) -> list[str]:
        start = "_".join(self.files.path(row.audio).split("/")[-3:])
        start += f"_f0_sr{recipe.audio.sample_rate}_fl{recipe.mel.n_fft}_hl{recipe.mel.hop_length}"
        low, high = recipe.f0.fmin, recipe.f0.fmax
        ranges = f"f0min{low}_f0max{high}", f"f0min{low:g}_f0max{high:g}"
        return [f"{start}_{hertz}_log{log}.pt" for hertz in ranges for log in (True, False)]

    def _read_entry(self, name: str) -> bytes | None:
        if os.path.isfile(self.path) or os.path.isfile(os.path.join(self.path, "data.mdb")):
            return _read_lmdb(self.path, _key_folder(self.path) + name)
        return read_file(path) if (path := existing(os.path.join(self.path, name))) else None


@dataclass(frozen=True)
class AudioCache(Clips):
    """RAD-MMM's LMDB from a clip's full path to its samples, at the scale of int16. Other clips come from disk."""

    path: str
    as_written: AudioFolder
    files: AudioFolder

    def identity(self, row: Row) -> str:
        return self.files.identity(row)

    def stamp(self, row: Row) -> str:
        return file_stamp(os.path.join(self.path, "data.mdb")) + self.files.stamp(row)

    def read(self, row: Row) -> Recording:
        if row.offset is not None:
            return self.files.read(row)
        key = self.as_written.path(row.audio)
        data, name = (
            _read_lmdb(self.path, key) or _read_lmdb(self.path, self.files.path(row.audio)),
            f"{key} in {self.path}",
        )
        if data is None:
            recording = self.files.read(row)
            topic = "clips are not in the audio cache, so they were read from disk"
            return recording._replace(notes=(*recording.notes, topic))
        try:
            entry = load_arrays(data)
            samples, rate = np.asarray(entry["audio"], np.float32).squeeze() / 32768, int(entry["sampling_rate"])
            if samples.ndim != 1 or not 1000 <= rate <= 768_000:
                raise ValueError("it is no mono clip at a usual rate")
        except (ValueError, TypeError, LookupError) as error:
            raise InvalidRow("unreadable audio", f"{name}: {error}. Make the cache again, or leave it out.") from None
        check_limits(name, seconds=len(samples) / rate)
        return recording_of(checked_audio(samples[:, None].astype(np.float32), rate, name), data)


def _load_file(path: str) -> Any:
    data = read_file(path)
    return read_npy(data) if path.endswith(".npy") else load_arrays(data)


def _load_cached_f0(data: bytes) -> tuple[Any, Any, Any]:
    entry = load_arrays(data)
    return entry["f0"], entry["voiced_mask"], entry["p_voiced"]


def _load_track(name: str, load: Callable[[], tuple[Any, Any, Any]]) -> Track:
    """Check and join what `load` returns: f0, and a voicing mask and probability or None."""
    try:
        f0, mask, chance = (None if part is None else np.asarray(part, np.float32).squeeze() for part in load())
        if f0 is None or f0.ndim != 1:
            raise ValueError("it holds no single track of f0")
        f0 = np.nan_to_num(f0 if mask is None else f0 * (mask > 0), posinf=-1)  # librosa gives NaN for unvoiced
        track = np.stack([f0, f0 > 0 if chance is None else chance]).astype(np.float32)
    except (ValueError, TypeError, LookupError, OSError) as error:
        raise bad_track(name, error) from None
    if (f0 < 0).any() or 0 < f0.max(initial=0) < 20 or not np.isfinite(track).all():
        raise bad_track(name, "its values are not in Hz; they may be logarithms, or normalized")
    return name, track


@cache
def _open_lmdb(path: str) -> Any:
    """Open a database once, since LMDB refuses a second open of a path in one process."""
    if path != (real := os.path.realpath(path)):
        return _open_lmdb(real)
    try:
        database = lmdb.open(path, readonly=True, lock=False, readahead=False, subdir=os.path.isdir(path))
    except lmdb.Error as error:
        raise SettingsError(f"Cannot open the LMDB {error}. Give the folder that holds its data.mdb.") from None
    needed = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
    if os.path.getsize(os.path.join(path, "data.mdb") if os.path.isdir(path) else path) < needed:
        raise SettingsError(f"The LMDB {path} is cut short. Copy it again, or leave it out.")  # or a read would crash
    return database


def _read_lmdb(path: str, key: str) -> bytes | None:
    with _open_lmdb(path).begin() as transaction:
        found: bytes | None = transaction.get(os.fsencode(key)) if len(os.fsencode(key)) < 512 else None
        return found


@cache
def _key_folder(path: str) -> str:
    """Return what an f0 cache's keys start with: the folder in which the trainer would have kept files."""
    with _open_lmdb(path).begin() as transaction:
        key = next((key for key in transaction.cursor().iternext(values=False) if b"_f0_sr" in key), b"")
    return os.fsdecode(key[: key.rfind(b"/") + 1])
