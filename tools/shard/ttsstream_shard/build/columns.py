"""The user's columns in a conversion: what is declared of them beforehand, and how arrays follow a cut of the audio."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from ttsstream.errors import SettingsError, suggest
from ttsstream.format.columns import Column
from ttsstream.format.fields import FieldMap
from ttsstream.format.records import samples_at
from ttsstream.writing import Recipe, Snapshot, Stored, samples_per_frame, without_secrets
from ttsstream_shard.corpus.columns import check_column_name
from ttsstream_shard.corpus.extras import CARRIED, carry_columns, conform_value
from ttsstream_shard.corpus.frame_rates import check_frame_rate, declare_frame_rate, find_frame_step
from ttsstream_shard.corpus.rows import Recording, Row
from ttsstream_shard.corpus.spec import Spec


def declare_columns(specs: Sequence[Spec], base: Snapshot | None, *, keep_work: bool) -> dict[str, Column]:
    """Return what is known of the user's columns before any row is read, without their shapes.

    That comes from the dataset that is updated, from sources that are datasets or exports, and from --frame-rate.
    """
    stored = carry_columns(base.stored) if base else {}
    declared, places = dict(stored), dict.fromkeys(stored, base.url if base else "")
    for spec in specs:
        for name, column in spec.stored_columns.items():
            place = places.setdefault(name, without_secrets(spec.path))
            first = declared.setdefault(name, column)
            if not keep_work:
                _check_same_function(name, {place: first, without_secrets(spec.path): column})
    for spec in specs:
        for name, _, kind in (flag.partition(":") for flag in FieldMap.parse(spec.columns).own):
            if name not in declared:
                check_column_name(name, "--columns")
                facts = {"kind": "array" if kind == "npy" else kind, "stored_in": "samples"}
                declared[name] = Column.model_validate(facts)
    for name, rate in _collect_frame_rates(specs).items():
        if name not in declared:
            fix = suggest(name, declared) if declared else f"Name it with --columns {name}:npy."
            raise SettingsError(f"The sources have no column {name!r} to give a frame rate. {fix}")
        declared[name] = declare_frame_rate(name, declared[name], rate)
        if name in stored and declared[name] != stored[name]:
            raise SettingsError(
                f"An update cannot change the frame rate of {name}, which the dataset's other rows share. Declare it "
                f"first, in a run without a source: ttsstream-shard --out URL --frame-rate {name}={rate or 'none'}"
            )
    return declared


def _check_same_function(name: str, by_place: Mapping[str, Column]) -> None:
    if len({column.made_by for column in by_place.values()} - {""}) > 1:
        makers = " and ".join(f"by {column.made_by} in {place}" for place, column in by_place.items())
        raise SettingsError(
            f"The column {name} was made {makers}, and one column must not hold the results of two functions. Derive "
            "it again for one of them, or add --keep-work if the two give the same values."
        )


def _collect_frame_rates(specs: Sequence[Spec]) -> dict[str, float | None]:
    """Return the rates that the sources are given or have stored, on which they must agree."""
    rates: dict[str, float | None] = {}
    for spec in specs:
        for name, rate in spec.list_frame_rates().items():
            if rates.setdefault(name, rate) != rate:
                raise SettingsError(
                    f"The sources give {name} the frame rates {rates[name] or 'none'} and {rate or 'none'}, and a "
                    "column has only one. Convert them to two datasets, or give the right one with --frame-rate."
                )
    return rates


class RowColumns:
    """One row's values of the user's columns. An array with a frame rate is cut wherever the row's audio is.

    Attributes:
        values: By column.
        rates: The frame rates of those that have one.
        is_cut: Whether the audio is only a part of the recording.
    """

    def __init__(self, row: Row, values: Mapping[str, Any], declared: Mapping[str, Column], recipe: Recipe) -> None:
        self._row, self._declared, self._recipe = row, declared, recipe
        self.values = {name: conform_value(value, declared.get(name)) for name, value in values.items()}
        self.rates = {name: rate for name in values if name in declared and (rate := declared[name].frame_rate)}
        self._recording_seconds, self.is_cut = 0.0, False

    def match_recording(self, recording: Recording) -> Recording:
        """Check the arrays' rates, and return the row's audio. If they cover a segment's whole file, cut them.

        The segment then begins on the last frame before its start that the columns share.
        """
        row, rate = self._row, recording.sample_rate
        clip_seconds = len(recording.audio) / rate
        self.is_cut = bool(self.values) and row.offset is not None and not recording.stored
        self._recording_seconds = row.origin.clips.file_seconds(row) if self.is_cut else clip_seconds
        covers_file = self._is_nearer(self._recording_seconds, clip_seconds)
        self._check_rates(self._recording_seconds if covers_file else clip_seconds)
        if not covers_file:
            return recording
        start = round((row.offset or 0) * rate)
        if early := start % find_frame_step(self.rates, rate, f"The segment at {row.where}"):
            start -= early
            longer = replace(row, offset=start / rate, seconds=(len(recording.audio) + early) / rate)
            # An update knows the row by the checksum of the segment as it is listed.
            recording = row.origin.clips.read(longer)._replace(source_checksum=recording.source_checksum)
        self._cut_arrays(start, len(recording.audio), rate)
        return recording

    def match_seconds(self, seconds: float) -> None:
        """Check the arrays' rates against the duration of a row without audio. Its arrays are never cut."""
        self._recording_seconds = seconds
        self._check_rates(seconds)

    def find_trimming_step(self) -> Fraction | None:
        """Return the seconds between the places where trimmed audio may begin, if the arrays restrict those."""
        if not (self.rates and self._recipe.audio.trim_db):
            return None
        rate = self._recipe.audio.sample_rate
        return Fraction(find_frame_step(self.rates, rate, "audio.trim_db"), rate)

    def match_trimming(self, stored: Stored) -> None:
        if stored.was_trimmed:
            self.is_cut = True
            self._cut_arrays(stored.start, len(stored.samples), stored.rate)

    def declare(self) -> dict[str, Column]:
        """Return the declarations that fit these values. Their shapes count as those of the uncut recording."""
        columns = {}
        for name, value in self.values.items():
            column = Column.of_value(value, self._recording_seconds, "samples")
            if name in self._declared:
                column = column.model_copy(
                    update=list_inherited_facts(self._declared[name]) | {"stored_in": self._declared[name].stored_in}
                )
            if column.stored_in == "samples" and column.kind != "number":
                column = column.model_copy(update={"is_tabulated": True})
            columns[name] = column
        return columns

    def _check_rates(self, seconds: float) -> None:
        for name, frame_rate in self.rates.items():
            axes = [[size] for size in self.values[name].shape]
            check_frame_rate(name, frame_rate, axes, [seconds], lambda _: self._row.where)

    def _is_nearer(self, seconds: float, other_seconds: float) -> bool:
        """Tell whether the arrays with a rate last rather this long than that long."""
        lengths = [self.values[name].shape[-1] / rate for name, rate in self.rates.items() if self.values[name].ndim]
        return any(abs(length - seconds) < abs(length - other_seconds) for length in lengths)

    def _cut_arrays(self, start: int, length: int, sample_rate: int) -> None:
        """Keep the frames of `length` samples from `start`, which lies on a frame to within half a sample."""
        recipe = self._recipe
        for name, rate in self.rates.items():
            hop = samples_per_frame(sample_rate, rate)
            first, count = round(start / hop), math.ceil(length / hop)
            if samples_per_frame(recipe.audio.sample_rate, rate) == recipe.mel.hop_length:  # as many as the mel has
                count = recipe.frames(samples_at(length, sample_rate, recipe.audio.sample_rate))
            self.values[name] = self.values[name][..., first : first + count].copy()


def list_inherited_facts(column: Column) -> dict[str, Any]:
    """Return the fields of a declaration that its values cannot tell."""
    return {field: getattr(column, field) for field in CARRIED if field not in ("kind", "dtype", "stored_in")}
