"""Which utterances of the index take part."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import SettingsError, some, suggest
from ttsstream.format.columns import LABELS, SPLITS, Index
from ttsstream.format.manifest import Tables, speaker_emotion
from ttsstream.plan.hashing import key_of, shuffled
from ttsstream.recipe.model import Recipe, Select

log = logging.getLogger("ttsstream")


class Lookups(Protocol):
    """What filters ask of a dataset beside its index."""

    @property
    def tables(self) -> Tables: ...

    @property
    def numeric_columns(self) -> list[str]: ...

    def find_keys(self, names: Sequence[str], setting: str) -> NDArray[np.int64]: ...

    def numbers(self, name: str, index: Index, elsewhere: float) -> NDArray[np.float32]: ...

    def without_numbers(self, name: str) -> list[str]: ...


def select(
    index: Index, dataset: Lookups, recipe: Recipe, split: str, usable: NDArray[np.bool_] | None = None
) -> tuple[Index, list[str]]:
    """Return the selected records, and a line on what each filter removed.

    `usable` marks the records that have enough frames under this recipe.
    """
    if split not in (*SPLITS, "all"):
        raise SettingsError(f"split is {split!r}. {suggest(str(split), [*SPLITS, 'all'])}")
    keep = np.ones(len(index), bool) if split == "all" else index["split"] == SPLITS.index(split)
    if not keep.any():
        present = [SPLITS[number] for number in np.unique(index["split"])]
        raise SettingsError(
            f"The split {split!r} has no utterances; the dataset has {some(present)}. "
            "Choose one of those, or convert again with --val or --test."
        )
    report = []
    if usable is not None and (lost := int((keep & ~usable).sum())):
        report.append(
            f"this recipe leaves {lost:,} of {keep.sum():,} utterances too few frames for their tokens, or none"
        )
        keep &= usable
        if not keep.any():
            raise SettingsError(f"In the split {split!r}, {report[0]}. Use a shorter mel.hop_length, or fewer tokens.")
        log.warning("Leaving out what cannot be aligned: %s (split %s)", report[0], split)
    for name, passes in _filters(index, dataset, recipe, keep):
        before = int(keep.sum())
        keep &= passes
        report.append(f"select.{name} removed {before - int(keep.sum()):,} of {before:,} utterances")
        if not keep.any():
            raise SettingsError(
                f"The filters leave no utterances in the split {split!r}: {'; '.join(report)}. Loosen select.{name}."
            )
        # A preset's filter may remove data that the user never thought of, so a loss shows at the default log level.
        log.log(logging.WARNING if keep.sum() < before else logging.INFO, "%s (split %s)", report[-1], split)
    return (index if keep.all() else index[keep]), report


def ids_of(names: Sequence[str], table: Mapping[str, int], column: str, setting: str) -> list[int]:
    """Look names up, emotions in any letter case, and refuse one that the dataset does not have."""
    ids = []
    for name in names:
        if column == "emotion":
            found = [number for known, number in table.items() if known.casefold() == name.casefold()]
        else:
            found = [table[name]] if name in table else []
        if not found:
            raise SettingsError(f"{setting} names the unknown {column} {name!r}. {suggest(name, table)}")
        ids += found
    return ids


def _voices_among(names: Sequence[str], tables: Tables) -> dict[str, tuple[int, int]]:
    """Return the speaker's and the emotion's id for each name that is no speaker's, but a NAME-EMOTION."""
    return {
        name: (tables.speakers[speaker], number)
        for name in names
        if name not in tables.speakers
        for emotion, number in tables.emotions.items()
        if (speaker := name.removesuffix(speaker_emotion("", emotion))) in tables.speakers
    }


def _named(index: Index, names: Sequence[str], tables: Tables, column: str, setting: str) -> NDArray[np.bool_]:
    """Mark the rows whose label in that column is one of the names."""
    voices = _voices_among(names, tables) if column == "speaker" else {}
    ids = ids_of([name for name in names if name not in voices], getattr(tables, LABELS[column]), column, setting)
    named = np.isin(index[column], np.array(ids, np.int64))
    for emotion in {emotion for _, emotion in voices.values()}:
        speakers = [speaker for speaker, its_emotion in voices.values() if its_emotion == emotion]
        named |= np.isin(index["speaker"], speakers) & (index["emotion"] == emotion)
    return named


def check_names(settings: Select, tables: Tables) -> None:
    """Refuse a filter that names an unknown speaker or the like, before a dataset is stored with it."""
    no_rows = np.zeros(0, [(column, np.int64) for column in LABELS])
    for column, table in LABELS.items():
        for name in (table, f"exclude_{table}"):
            _named(no_rows, getattr(settings, name) or (), tables, column, f"select.{name}")


def _filters(
    index: Index, dataset: Lookups, recipe: Recipe, kept: NDArray[np.bool_]
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Yield each filter's name and the rows that pass it. The caller narrows `kept` as they come."""
    settings, tables = recipe.select, dataset.tables
    for column, table in (*LABELS.items(), ("idx", "keys")):
        for name in (table, f"exclude_{table}"):
            if (names := getattr(settings, name)) is None:
                continue
            if column == "idx":
                named = np.isin(index[column], dataset.find_keys(names, f"select.{name}"))
            else:
                named = _named(index, names, tables, column, f"select.{name}")
            yield name, named if name == table else ~named
    for unit, column, scale in (("seconds", "samples", recipe.audio.sample_rate), ("tokens", "tokens", 1)):
        if (least := getattr(settings, f"min_{unit}")) is not None:
            yield f"min_{unit}", index[column] / scale >= least
        if (most := getattr(settings, f"max_{unit}")) is not None:
            yield f"max_{unit}", index[column] / scale <= most
    for name, holds in ("at_least", np.greater_equal), ("at_most", np.less_equal):
        for column, bound in (getattr(settings, name) or {}).items():
            if column not in (known := dataset.numeric_columns):
                cure = suggest(column, known) if known else f"Convert with --columns {column}:number, or derive it."
                raise SettingsError(
                    f"select.{name} names {column!r}, which is no numeric column of the dataset. {cure}"
                )
            limit = np.float32(np.clip(bound, -3e38, 3e38))  # as the values are stored, so that an equal one passes
            values = dataset.numbers(column, index, elsewhere=float(limit))
            if others := dataset.without_numbers(column):
                log.warning(f"select.{name} does not apply to {some(others)}, which has no {column}")
            if unknown := int((np.isnan(values) & kept).sum()):
                log.warning(f"{unknown:,} utterances have no {column}, and so do not pass select.{name}")
            yield f"{name}.{column}", holds(values, limit)
    if settings.limit is not None:  # a fixed random sample: a list's first rows are often one speaker's
        rows, chosen = np.flatnonzero(kept), np.zeros(len(index), bool)
        chosen[rows[shuffled(index["idx"][rows], key_of("limit"))[: settings.limit]]] = True
        yield "limit", chosen
