"""What gives a derived column its values: a user's function, ready-made arrays, or our f0, phonemes and measures."""

import inspect
import os
import zipfile
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ttsstream.errors import DataError, SettingsError, counted, suggest
from ttsstream.format.columns import F0, MAX_AXES, PHONEMES, STATISTICS, batch_type, kind_in
from ttsstream.format.measures import MEASURES
from ttsstream.format.sample import NO_PITCH, read_npy
from ttsstream.writing import PITCH, SPELLING, Snapshot, Utterance, as_array, imported, key_of, measure_sample, seeded
from ttsstream_shard.corpus.embedded import MAX_ARRAY_BYTES
from ttsstream_shard.corpus.rows import storable

CACHED_NAMES = {"f0": F0, "phonemes": PHONEMES, "statistics": STATISTICS, "measures": MEASURES}
OUR_NAMES = (*CACHED_NAMES, "asr")  # that need no function
RowValues = dict[str, Any]  # one utterance's, by column: a text, a Python number, an array, or None for no value


class ColumnFunction(ABC):
    """Computes the values of one derived column, or of several at once.

    Attributes:
        label: The column's name. For a function that returns a dict it is MODULE:FUNCTION, which no column is called.
        made_by: What the manifest says that its columns were made by.
        inputs: The columns that a function of ours is made from. Those of a user's function are traced.
        has_weights: Its results may change although `identify` does not, so a few kept ones are computed again.
        on_request: A batch holds its columns only if `batch.fields` names them.
    """

    label: str
    made_by = ""
    inputs: tuple[str, ...] | None = None
    needs_audio = True
    has_weights = on_request = False
    resumes = True  # whether it can use an earlier run's results

    def identify(self) -> str:
        """Return a text that changes with the function, as far as that shows without calling it."""
        return self.made_by

    def survey(self, dataset: Snapshot) -> None:  # noqa: B027
        """Learn what it must know of all rows, before it gets any."""

    def remarks(self) -> Iterable[str]:
        """Return its own lines of the summary, once it has run."""
        return ()

    @abstractmethod
    def compute(self, utterances: Sequence[Utterance]) -> list[RowValues]:
        """Return each utterance's values. It gets one utterance at a time, unless the run has a batch size."""


class PitchFunction(ColumnFunction):
    """Tracks f0 under the derivation's recipe."""

    label = F0

    def compute(self, utterances: Sequence[Utterance]) -> list[RowValues]:
        return [{F0: each.compute(PITCH) if each.frames > 0 else NO_PITCH} for each in utterances]


class PhonemeFunction(ColumnFunction):
    """Cleans and phonemizes the text under the derivation's recipe."""

    label, needs_audio = PHONEMES, False

    def compute(self, utterances: Sequence[Utterance]) -> list[RowValues]:
        return [{PHONEMES: each.compute(SPELLING)} for each in utterances]


class MeasuresFunction(ColumnFunction):
    """Takes the measures that a conversion would. So there is a median f0 if the conversion has tracked f0."""

    label = MEASURES

    def __init__(self) -> None:
        self._has_text = self._has_f0 = True

    def survey(self, dataset: Snapshot) -> None:
        self._has_text, self._has_f0 = dataset.has_text, dataset.recipe.f0.track

    def compute(self, utterances: Sequence[Utterance]) -> list[RowValues]:
        return [{MEASURES: self._measure(each)} for each in utterances]

    def _measure(self, utterance: Utterance) -> dict[str, float]:
        pitch = utterance.compute(PITCH) if self._has_f0 else NO_PITCH
        return measure_sample(replace(utterance.sample, pitch=pitch), has_text=self._has_text)


class UserFunction(ColumnFunction):
    """A callable, or MODULE:FUNCTION, which each worker imports. Without a `name` it returns a dict of columns."""

    has_weights = True

    def __init__(self, name: str, function: Callable[[Any], Any] | str, takes_lists: bool) -> None:
        self._name, self._function, self._takes_lists = name, function, takes_lists
        self.made_by = name_function(function)
        self.label = name or self.made_by

    def identify(self) -> str:
        """Return the function's name, with a hash of its source and of a `partial`'s numbers and texts."""
        function, settings, source = self._load(), [], ""
        if isinstance(function, partial):
            arguments = [*enumerate(function.args), *function.keywords.items()]
            settings = [(name, value) for name, value in arguments if isinstance(value, str | int | float | None)]
            function = function.func
        with suppress(OSError, TypeError):  # as for a function that was typed at a prompt
            source = inspect.getsource(function if inspect.isroutine(function) else type(function))
        return f"{self.made_by} {key_of(ascii([source, settings])):x}"

    def compute(self, utterances: Sequence[Utterance]) -> list[RowValues]:
        if self._takes_lists:
            results = self._split_results(self._call(list(utterances), utterances[0]), len(utterances))
        else:
            results = [self._call(each, each) for each in utterances]
        return [self._check_result(result, each.key) for result, each in zip(results, utterances, strict=True)]

    def _load(self) -> Any:
        return imported(self._function, "an Utterance") if isinstance(self._function, str) else self._function

    def _call(self, argument: Any, first: Utterance) -> Any:
        """Run the function with its generators seeded by the `first` utterance, and name that if it fails."""
        function = self._load()
        try:
            with seeded(first.random_key(f"column {self.label}")):
                return function(argument)
        except Exception as error:
            place = f"{first.key} ({first.sample.details['audio']})"
            if self._takes_lists:
                place += " or another of its list"
            raise SettingsError(
                f"The function for {self.label} failed on {place}: {type(error).__name__}: {str(error).rstrip('.')}. "
                "Fix it, or have it return None there, and run this again."
            ) from error

    def _split_results(self, results: Any, count: int) -> list[Any]:
        """Return each utterance's result. For several columns, a dict of lists does as well as a list of dicts."""
        if isinstance(results, Mapping) and not self._name:
            columns = {name: self._split_results(values, count) for name, values in results.items()}
            return [{name: values[row] for name, values in columns.items()} for row in range(count)]
        is_list = isinstance(results, list | tuple) or getattr(results, "ndim", 0) > 0
        if not is_list or len(results) != count:
            raise SettingsError(
                f"The function for {self.label} got {counted(count, 'utterance')}, and returned {results!r:.80}. "
                "It must return a list with a value for each, without padding."
            )
        return list(results)

    def _check_result(self, result: Any, key: str) -> RowValues:
        """Return what the function gave for one utterance as its values, by column."""
        if self._name:
            return {self._name: _check_value(self._name, result, key)}
        if not isinstance(result, Mapping | None):
            raise SettingsError(
                f"{self.label} returned {result!r:.80} for {key}, and no dict of columns. Return one, or name the "
                f'column, as in --derive NAME={self.label} or derive(url, {{"NAME": function}}).'
            )
        return {str(name): _check_value(name, value, key) for name, value in (result or {}).items()}


class ReadyArrays(ColumnFunction):
    """Arrays in a mapping, a folder of .npy files or an .npz file, each under its row's key or audio path."""

    needs_audio = resumes = False

    def __init__(self, name: str, arrays: Mapping[str, Any] | Path) -> None:
        self.label, self._arrays = name, arrays
        self.made_by = arrays.name if isinstance(arrays, Path) else "attached arrays"
        self._shared_stems: set[str] = set()  # of paths that several rows have
        self._owners: dict[str, str | None] = {}  # for a name that two rows go by, the key of the row that is meant

    def survey(self, dataset: Snapshot) -> None:
        """Find the names that several rows go by, and decide which row each one means."""
        catalog = dataset.catalog("key", "audio")
        rows = list(zip(catalog["key"].to_pylist(), catalog["audio"].to_pylist(), strict=True))
        stems = Counter(os.path.splitext(path)[0] for _, path in rows)
        self._shared_stems = {stem for stem, count in stems.items() if count > 1}
        counts = Counter(name for row in rows for name in self._list_names(*row))
        rivals = defaultdict(list)
        for row in rows:
            for name in self._list_names(*row):
                if counts[name] > 1:
                    rivals[name].append(row)
        self._owners = {name: self._choose_owner(name, rivals[name], counts) for name in rivals}

    def compute(self, utterances: Sequence[Utterance]) -> list[RowValues]:
        return [{self.label: _check_value(self.label, self._find_array(each), each.key)} for each in utterances]

    def _list_names(self, key: str, path: str) -> list[str]:
        """Return what a row goes by: its key, and its path with or without the extension if no other row has that."""
        stem = os.path.splitext(path)[0]
        return [key] if stem in self._shared_stems else list(dict.fromkeys([key, path, stem]))

    def _choose_owner(self, name: str, rows: list[tuple[str, str]], counts: Counter[str]) -> str | None:
        """Return the key of the one of these rows that has no array under another name, or refuse to guess."""
        if self._read_array(name) is None:
            return None

        def is_served(row: tuple[str, str]) -> bool:
            return any(counts[own] == 1 and self._read_array(own) is not None for own in self._list_names(*row))

        unserved = [key for key, path in rows if not is_served((key, path))]
        if len(unserved) != 1:
            raise SettingsError(
                f"The array {name!r} for {self.label} may be that of {rows[0][1]} or that of {rows[1][1]}. Name the "
                f"arrays by their keys, which are {rows[0][0]} and {rows[1][0]}, or by their paths with the extension."
            )
        return unserved[0]

    def _find_array(self, utterance: Utterance) -> Any:
        for name in self._list_names(utterance.key, utterance.sample.details["audio"]):
            is_own = self._owners.get(name, utterance.key) == utterance.key
            if is_own and (array := self._read_array(name)) is not None:
                return array
        return None

    def _read_array(self, name: str) -> Any:
        """Return the array of this name, or None if there is none."""
        arrays = self._arrays
        if not isinstance(arrays, Path):
            return arrays[name] if name in arrays else None  # noqa: SIM401
        if name.startswith("/") or ".." in name.split("/"):
            return None
        root: Any = arrays if arrays.is_dir() else _open_npz(arrays, arrays.stat().st_mtime_ns)
        try:
            with (root / f"{name}.npy").open("rb") as file:
                return read_npy(file.read(MAX_ARRAY_BYTES))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, OSError, zipfile.BadZipFile) as error:
            raise DataError(f"{arrays}/{name}.npy: {error}. Give up to 256 MiB from numpy.save.") from None


def choose_function(name: str, how: Any, takes_lists: bool) -> ColumnFunction | None:
    """Return what computes a column, or with an empty name several. Statistics have none: every task sums them up."""
    if how is None:
        if kind_in(name) not in CACHED_NAMES:
            raise SettingsError(
                f"Nothing says how to derive {name!r}. Give {name}=MODULE:FUNCTION. {suggest(name, OUR_NAMES)}"
            )
        return {"f0": PitchFunction(), "phonemes": PhonemeFunction(), "measures": MeasuresFunction()}.get(kind_in(name))
    if name and isinstance(how, str | os.PathLike) and os.path.exists(how):
        return ReadyArrays(name, Path(how).resolve())
    if name and isinstance(how, Mapping):
        return ReadyArrays(name, how)
    if callable(how) or (isinstance(how, str) and ":" in how):
        return UserFunction(name, how, takes_lists)
    raise SettingsError(
        f"The column {name} is to come from {how!r:.80}. Give a function, MODULE:FUNCTION, a folder of KEY.npy "
        "files, an .npz file, or a dict by key."
    )


def returns_dict(label: str) -> bool:
    """Tell whether the function with this label gives several columns, and so is not labelled by a column's name."""
    return ":" in label


def name_function(function: Any) -> str:
    """Return a callable's MODULE:NAME. That of an object is its class's."""
    if isinstance(function, str):
        return function
    if isinstance(function, partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', '')}:{named.__qualname__}"


def _check_value(name: str, result: Any, key: str) -> Any:
    """Return a result as it is stored: an array of integers keeps its type, and floats take at most four bytes."""
    if result is None or (isinstance(result, str) and storable(result) == result):
        return result
    array = as_array(result)
    if array.dtype.kind not in "biuf" or array.ndim > MAX_AXES or array.nbytes > MAX_ARRAY_BYTES:
        message = (
            f"The column {name} got {result!r:.80} for {key}. Give a number, a text, None, or an array or a tensor of "
            f"real numbers with up to {MAX_AXES} axes and 256 MiB."
        )
        if isinstance(result, Mapping):
            message += " Give a function that returns a dict of columns without a name, as in derive(url, function)."
        raise SettingsError(message)
    if not array.ndim:
        return array.astype(batch_type(array.dtype)).item()
    return np.array(array, np.float32 if array.dtype.kind == "f" and array.itemsize > 4 else array.dtype, order="C")


@cache
def _open_npz(path: Path, _modified: int) -> zipfile.Path:
    try:
        return zipfile.Path(path)
    except zipfile.BadZipFile:
        raise DataError(f"{path} is no .npz file. Give one from numpy.savez, or a folder of KEY.npy files.") from None
