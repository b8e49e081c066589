"""Speaker statistics, as a dataset keeps them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Annotated, Any, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, GetCoreSchemaHandler, GetPydanticSchema
from pydantic_core import CoreSchema, core_schema

from ttsstream.recipe.model import Energy, Section


class Figures(BaseModel):
    """A few numbers about a speaker, which can also be a row of an array."""

    def row(self) -> list[Any]:
        return [value for _, value in self]

    @classmethod
    def from_row(cls: type["Kind"], row: list[Any]) -> "Kind":
        return cls(**dict(zip(cls.model_fields, row, strict=True)))


Kind = TypeVar("Kind", bound=Figures)


class Moments(Figures, Section):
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

    def row(self) -> list[Any]:
        return [moments.row() for moments in super().row()]

    @classmethod
    def from_row(cls, row: list[Any]) -> "Measured":
        return super().from_row(list(map(Moments.from_row, row)))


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

    @classmethod
    def of(cls, kind: type[Kind], figures: Mapping[str, Kind]) -> "ByName[Kind]":
        array = np.array([entry.row() for entry in figures.values()], np.float64)
        return cls(kind, dict(zip(figures, range(len(array)), strict=True)), array)

    def __getitem__(self, name: str) -> Kind:
        return self.kind.from_row(self.array[self.rows[name]].tolist())

    def __contains__(self, name: object) -> bool:
        return name in self.rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __or__(self, other: "ByName[Kind]") -> "ByName[Kind]":
        if not (self and other):
            return self or other
        rows = self.rows | {name: row + len(self.array) for name, row in other.rows.items()}
        return ByName(self.kind, rows, np.concatenate([self.array, other.array]))

    def rows_of(self, names: Collection[str]) -> NDArray[np.int64]:
        """An unknown name gets -1."""
        return np.fromiter(map(self.rows.get, names, repeat(-1)), np.int64, len(names))


def _dict_schema(source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    [kind] = get_args(source)
    as_dict = core_schema.dict_schema(core_schema.str_schema(), handler.generate_schema(kind))
    return core_schema.no_info_wrap_validator_function(
        lambda value, validate: value if isinstance(value, ByName) else ByName.of(kind, validate(value)),
        as_dict,
        serialization=core_schema.plain_serializer_function_ser_schema(
            lambda value: dict(value), return_schema=as_dict
        ),
    )


StoredByName = Annotated[ByName[Kind], GetPydanticSchema(_dict_schema)]  # as a field of a model; JSON has a dict


class Statistics(Section):
    dataset: Measured
    speakers: StoredByName[Measured]
    speaker_emotions: StoredByName[Measured]
    given: dict[str, GivenStatistics] | None

    def overall(self, settings: Energy) -> SpeakerStatistics:
        return self.computed([""], ByName.of(Measured, {}), settings)[""]

    def computed(self, voices: Collection[str], own: ByName[Measured], settings: Energy) -> ByName[SpeakerStatistics]:
        """Return the voices' figures, or the dataset's where the train split has no such frame of theirs."""

        def moments(name: str, rows: NDArray[np.int64]) -> NDArray[np.float64]:
            column = own.array[:, list(Measured.model_fields).index(name)] if own else np.empty((0, 3))
            return np.vstack([column, getattr(self.dataset, name).row()])[rows]  # so -1 is the dataset's

        rows = own.rows_of(voices)
        pitched = np.where(moments("f0", rows)[:, 0] > 0, rows, -1)
        name = "energy_norm" if settings.kind == "norm" else "energy_mean"
        energy = moments(f"voiced_{name}", pitched) if settings.standardize else moments(name, rows)
        shift, scale = (20, 20) if settings.kind == "scaled_mean" else (0, 1)
        pairs = (
            moments("f0", pitched)[:, 1:],
            moments("log_f0", pitched)[:, 1:],
            (energy[:, 1:] + np.r_[shift, 0]) / scale,
        )
        return ByName(SpeakerStatistics, dict(zip(voices, range(len(rows)), strict=True)), np.hstack(pairs))
