"""Where a side's values come from: a user's function, ready-made arrays, or our own f0 and phonemes."""

import inspect
import os
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ttsstream.errors import DataError, SettingsError, suggest
from ttsstream.format.columns import F0, MAX_AXES, PHONEMES, STATISTICS, kind_in
from ttsstream.format.sample import read_npy
from ttsstream.writing import PITCH, SPELLING, Snapshot, Utterance, as_array, imported, key_of, public_features, seeded
from ttsstream_shard.corpus.columns import check_column_name
from ttsstream_shard.corpus.extras import MAX_ARRAY_BYTES
from ttsstream_shard.corpus.rows import storable

OWN = {"f0": F0, "phonemes": PHONEMES, "statistics": STATISTICS}
PLAIN = str | int | float | None


class Maker(ABC):
    made_by = ""  # to be shown
    hears = True  # whether it needs the audio
    resumes = True  # whether `identity` says enough to trust an earlier run's shards

    @property
    def identity(self) -> str:
        return self.made_by

    def look_at(self, dataset: Snapshot) -> None:  # noqa: B027
        """Learn what it needs to know of all rows, before it gets any."""

    @abstractmethod
    def values(self, utterances: Sequence[Utterance]) -> list[Any]:
        """Return each one's, or None where it has none."""


class Pitch(Maker):
    def values(self, utterances: Sequence[Utterance]) -> list[Any]:
        return [each.compute(PITCH) if each.frames > 0 else np.empty((2, 0), np.float32) for each in utterances]


class Phonemes(Maker):
    hears = False

    def values(self, utterances: Sequence[Utterance]) -> list[Any]:
        return [each.compute(SPELLING) for each in utterances]


@dataclass
class Function(Maker):
    name: str
    function: Callable[[Any], Any] | str  # or MODULE:NAME, which each worker imports
    takes_lists: bool

    def __post_init__(self) -> None:
        function = self._inner()
        named = function if hasattr(function, "__qualname__") else type(function)
        self.made_by = self.function if isinstance(self.function, str) else f"{named.__module__}:{named.__qualname__}"

    @property
    def identity(self) -> str:
        function, code = self._inner(), ""
        with suppress(OSError, TypeError):  # as at a prompt
            code = inspect.getsource(function if inspect.isroutine(function) else type(function))
        given = self.function
        bound = [*enumerate(given.args), *given.keywords.items()] if isinstance(given, partial) else []
        settings = [(name, value) for name, value in bound if isinstance(value, PLAIN)]
        return f"{self.made_by} {key_of(ascii([code, settings])):x}"

    def values(self, utterances: Sequence[Utterance]) -> list[Any]:
        if not self.takes_lists:
            return [checked(self.name, self._call(each, each), each.key) for each in utterances]
        results = self._call(list(utterances), utterances[0])
        is_list = isinstance(results, list | tuple) or getattr(results, "ndim", 0) > 0
        if not is_list or len(results) != len(utterances):
            raise SettingsError(
                f"The function for {self.name} got {len(utterances)} utterances, and returned {results!r:.80}. "
                "It must return a list with a value for each, without padding."
            )
        return [checked(self.name, result, each.key) for result, each in zip(results, utterances, strict=True)]

    def _inner(self) -> Any:
        function = imported(self.function, "an Utterance") if isinstance(self.function, str) else self.function
        return function.func if isinstance(function, partial) else function

    def _call(self, argument: Any, first: Utterance) -> Any:
        function = imported(self.function, "an Utterance") if isinstance(self.function, str) else self.function
        try:
            with seeded(first.random_key(f"column {self.name}")):
                return function(argument)
        except Exception as error:
            raise SettingsError(
                f"The function for {self.name} failed on {first.key} ({first.sample.details['audio']})"
                f"{' or another of its list' * self.takes_lists}: {type(error).__name__}: {str(error).rstrip('.')}. "
                "Mend it, or have it return None there, and run this again."
            ) from error


@dataclass
class Attached(Maker):
    name: str
    arrays: Mapping[str, Any] | Path  # by key: a mapping, a folder of KEY.npy, or an .npz file
    hears = resumes = False

    def __post_init__(self) -> None:
        self.made_by = self.arrays.name if isinstance(self.arrays, Path) else "attached arrays"

    def look_at(self, dataset: Snapshot) -> None:
        stems = Counter(os.path.splitext(path)[0] for path in dataset.catalog("audio")["audio"].to_pylist())
        self._shared = {stem for stem, count in stems.items() if count > 1}

    def values(self, utterances: Sequence[Utterance]) -> list[Any]:
        return [checked(self.name, self._find(each), each.key) for each in utterances]

    def _find(self, utterance: Utterance) -> Any:
        """Go by its key, or else by its audio's path, if no other row has that."""
        stem = os.path.splitext(utterance.sample.details["audio"])[0]
        names = [utterance.key, *(() if stem in self._shared else (utterance.sample.details["audio"], stem))]
        if not isinstance(self.arrays, Path):
            return next((self.arrays[name] for name in names if name in self.arrays), None)
        root: Any = self.arrays if self.arrays.is_dir() else _archive(self.arrays, self.arrays.stat().st_mtime_ns)
        for name in (name for name in names if not name.startswith("/") and ".." not in name.split("/")):
            try:
                with (root / f"{name}.npy").open("rb") as file:
                    return read_npy(file.read(MAX_ARRAY_BYTES))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (ValueError, OSError, zipfile.BadZipFile) as error:
                raise DataError(f"{self.arrays}/{name}.npy: {error}. Give up to 256 MiB from numpy.save.") from None
        return None


def maker_for(name: str, how: Any, takes_lists: bool) -> tuple[str, Maker | None]:
    """Return the side's name, and its maker. Statistics have none."""
    if how is None:
        if kind_in(name) not in OWN:
            raise SettingsError(
                f"Nothing says how to derive {name!r}. Give {name}=MODULE:FUNCTION. {suggest(name, OWN)}"
            )
        return OWN[kind_in(name)], {"f0": Pitch(), "phonemes": Phonemes()}.get(kind_in(name))
    check_column_name(name, "derive", public_features())
    if isinstance(how, str | os.PathLike) and os.path.exists(how):
        return name, Attached(name, Path(how).resolve())
    if isinstance(how, Mapping):
        return name, Attached(name, how)
    if not (callable(how) or (isinstance(how, str) and ":" in how)):
        raise SettingsError(
            f"The column {name} is to come from {how!r:.80}. Give a function, MODULE:FUNCTION, a folder of KEY.npy "
            "files, an .npz file, or a dict by key."
        )
    return name, Function(name, how, takes_lists)


def checked(name: str, result: Any, key: str) -> Any:
    """Return what is stored: integers keep their type, and floats take at most four bytes."""
    if result is None or (isinstance(result, str) and storable(result) == result):
        return result
    array = as_array(result)
    if array.dtype.kind not in "biuf" or array.ndim > MAX_AXES or array.nbytes > MAX_ARRAY_BYTES:
        raise SettingsError(
            f"The column {name} got {result!r:.80} for {key}. Give a number, a text, None, or an array or a tensor of "
            f"real numbers with up to {MAX_AXES} axes and 256 MiB."
        )
    return np.array(array, np.float32 if array.dtype.kind == "f" and array.itemsize > 4 else array.dtype, order="C")


@cache
def _archive(path: Path, _changed: int) -> zipfile.Path:
    try:
        return zipfile.Path(path)
    except zipfile.BadZipFile:
        raise DataError(f"{path} is no .npz file. Give one from numpy.savez, or a folder of KEY.npy files.") from None
