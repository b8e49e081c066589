"""Speaker statistics, as a dataset keeps them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, repeat
from math import isnan
from operator import eq
from typing import Annotated, Any, ClassVar, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, GetCoreSchemaHandler, GetPydanticSchema
from pydantic_core import CoreSchema, core_schema

from ttsstream.recipe.model import Energy, Section

RECENT = 4096


class Figures(BaseModel):
    """A few numbers about a speaker, which can also be a row of an array."""

    optional: ClassVar[tuple[str, ...]] = ()  # an array has NaN where these are None

    @classmethod
    def columns(cls) -> list[str]:
        return list(cls.model_fields)

    def row(self) -> list[Any]:
        return [value for _, value in self]

    @classmethod
    def from_row(cls: type["Kind"], row: list[float]) -> "Kind":
        return cls(**{name: value for name, value in zip(cls.model_fields, row, strict=True) if not isnan(value)})


Kind = TypeVar("Kind", bound=Figures)


class Moments(Figures, Section):
    """The count, the mean and the deviation of one series of frames."""

    count: int
    mean: float
    std: float


class Measured(Figures, Section):
    """Moments over frames. Energy is kept for each kind, so that the kind can change at load."""

    f0: Moments
    log_f0: Moments
    energy_mean: Moments
    energy_norm: Moments
    voiced_energy_mean: Moments
    voiced_energy_norm: Moments

    @classmethod
    def columns(cls) -> list[str]:
        return [f"{name}_{moment}" for name in cls.model_fields for moment in Moments.model_fields]

    def row(self) -> list[Any]:
        return [value for _, moments in self for value in moments.row()]

    @classmethod
    def from_row(cls, row: list[float]) -> "Measured":
        return cls(**{name: Moments.from_row(row[3 * n : 3 * n + 3]) for n, name in enumerate(cls.model_fields)})


class SpeakerStatistics(Figures):
    """A speaker's mean and deviation of f0 in Hz, of its natural logarithm, and of the recipe's energy."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)

    f0_mean: float
    f0_std: float
    log_f0_mean: float
    log_f0_std: float
    energy_mean: float
    energy_std: float

    def f0(self, unit: str) -> tuple[float, float]:
        """Return the mean and the deviation in "hz", or of "log" f0."""
        return (self.f0_mean, self.f0_std) if unit == "hz" else (self.log_f0_mean, self.log_f0_std)


class GivenStatistics(Figures):
    """An entry of RAD-MMM's file, or of NeMo's, which says pitch for f0 and has no logarithms."""

    model_config = SpeakerStatistics.model_config
    optional = ("log_f0_mean", "log_f0_std")

    f0_mean: float = Field(validation_alias=AliasChoices("f0_mean", "pitch_mean"))
    f0_std: float = Field(validation_alias=AliasChoices("f0_std", "pitch_std"))
    log_f0_mean: float | None = None
    log_f0_std: float | None = None
    energy_mean: float
    energy_std: float


@dataclass(frozen=True, eq=False)
class ByName(Mapping[str, Kind]):
    """Each speaker's figures, as the rows of one array: as objects they would take 5 KB a speaker."""

    kind: type[Kind]
    rows: dict[str, int]
    array: NDArray[np.float64]
    _recent: dict[str, Kind] = field(default_factory=dict, init=False)  # each utterance asks

    @classmethod
    def of(cls, kind: type[Kind], figures: Mapping[str, Kind]) -> "ByName[Kind]":
        array = np.array([entry.row() for entry in figures.values()], np.float64).reshape(-1, len(kind.columns()))
        return cls(kind, places(figures.keys()), array)

    def __getitem__(self, name: str) -> Kind:
        if (figures := self._recent.get(name)) is None:
            if len(self._recent) >= RECENT:
                self._recent.clear()
            figures = self._recent[name] = self.kind.from_row(self.array[self.rows[name]].tolist())
        return figures

    def __contains__(self, name: object) -> bool:
        return name in self.rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __or__(self, other: "ByName[Kind]") -> "ByName[Kind]":
        rows = self.rows | {name: row + len(self.array) for name, row in other.rows.items()}
        return ByName(self.kind, rows, np.concatenate([self.array, other.array]))

    def rows_of(self, names: Collection[str]) -> NDArray[np.int64]:
        """Return each name's row in `array`, or -1 for an unknown name."""
        return np.fromiter(map(self.rows.get, names, repeat(-1)), np.int64, len(names))


def places(names: Collection[str]) -> dict[str, int]:
    """Number the names in their order. A table of ids mostly does so already, and copying it is ten times as fast."""
    if isinstance(names, dict) and all(map(eq, names.values(), count())):
        return names.copy()
    return dict(zip(names, count(), strict=False))


def _dict_schema(source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    """Tell pydantic to read and write a `ByName[Kind]` as a plain dict from names to figures."""
    [kind] = get_args(source)

    def from_dict(value: Any, validate_dict: Callable[[Any], Any]) -> ByName[Any]:
        return value if isinstance(value, ByName) else ByName.of(kind, validate_dict(value))

    as_dict = core_schema.dict_schema(core_schema.str_schema(), handler.generate_schema(kind))
    to_dict = core_schema.plain_serializer_function_ser_schema(lambda value: dict(value), return_schema=as_dict)
    return core_schema.no_info_wrap_validator_function(from_dict, as_dict, serialization=to_dict)


StoredByName = Annotated[ByName[Kind], GetPydanticSchema(_dict_schema)]  # as a field of a model; JSON has a dict


class Statistics(Section):
    """What was measured on the train split, and any figures that the user has `given` in their place."""

    dataset: Measured
    speakers: StoredByName[Measured]
    speaker_emotions: StoredByName[Measured]
    given: StoredByName[GivenStatistics] | None

    def overall(self, settings: Energy) -> SpeakerStatistics:
        return self.computed([""], ByName.of(Measured, {}), settings)[""]

    def computed(self, voices: Collection[str], own: ByName[Measured], settings: Energy) -> ByName[SpeakerStatistics]:
        """Return the voices' figures, or the dataset's where the train split has no such frame of theirs."""

        def read(figure: str, rows: NDArray[np.int64]) -> NDArray[np.float64]:
            """Return one figure of these rows of `own`, and the whole dataset's for the row -1."""
            place = Measured.columns().index(figure)
            return np.append(own.array[:, place], self.dataset.row()[place])[rows]

        rows = own.rows_of(voices)
        voiced_rows = np.where(read("f0_count", rows) > 0, rows, -1)
        f0 = [read(figure, voiced_rows) for figure in ("f0_mean", "f0_std", "log_f0_mean", "log_f0_std")]

        series = "energy_norm" if settings.kind == "norm" else "energy_mean"
        if settings.standardize:  # which counts voiced frames only
            series, rows = f"voiced_{series}", voiced_rows
        mean, std = read(f"{series}_mean", rows), read(f"{series}_std", rows)
        if settings.kind == "scaled_mean":
            mean, std = (mean + 20) / 20, std / 20
        return ByName(SpeakerStatistics, places(voices), np.array([*f0, mean, std]).T)
