"""Which utterances take part: the recipe's filters on an index or on one sample of a stream, and the skips."""

import logging
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import SettingsError, counted, some, suggest
from ttsstream.format.manifest import Tables, speaker_emotion
from ttsstream.format.measures import MEASURED, NOT_ALWAYS_MEASURED
from ttsstream.format.records import LABELS, SPLITS, Index
from ttsstream.plan.hashing import key_of, random_order
from ttsstream.plan.options import Sampling
from ttsstream.plan.partition import Integers
from ttsstream.recipe.model import Select
from ttsstream.utils.notes import log_note

Mask = NDArray[np.bool_]  # a value for each record of an index


class Lookups(Protocol):
    """What filters ask of a dataset beside its index."""

    @property
    def tables(self) -> Tables: ...
    def find_keys(self, names: Sequence[str], setting: str) -> NDArray[np.int64]: ...
    def numbers(self, name: str, index: Index, elsewhere: float) -> NDArray[np.float32]: ...
    def members_for_column(self, name: str) -> tuple[str, dict[str, list[str]]]: ...


class StoredFilters(NamedTuple):
    """The filters that one dataset was converted with, by dotted key, and its rows in the index."""

    url: str
    settings: dict[str, Any]
    rows: slice


class Filter(NamedTuple):
    name: str  # as a report says it
    passes: Mask
    fix: str  # for when it leaves nothing


class Selected(NamedTuple):
    rows: Mask
    allowed: Mask  # what passes the filters in any split, whatever `select.limit` is
    report: list[str]  # a line on what each filter removed


def select(index: Index, split: str, filters: Iterable[Filter], limit: int | None = None) -> Selected:
    """Apply the filters to a split, one after another, and then take a sample of `limit` utterances."""
    keep, allowed, report = rows_in_split(index, split), np.ones(len(index), bool), []

    def narrow(name: str, passes: Mask, fix: str) -> None:
        before = int(keep.sum())
        keep[~passes] = False
        removed = before - int(keep.sum())
        report.append(f"{name} left out {removed:,} of {counted(before, 'utterance')}")
        if removed == before:
            raise SettingsError(f"The filters leave no utterances in the split {split!r}: {'; '.join(report)}. {fix}")
        # A preset's filter may remove data that the user never thought of, so a loss shows at the default log level.
        log_note(logging.WARNING if removed else logging.INFO, f"{report[-1]} (split {split})")

    for each in filters:
        allowed &= each.passes
        narrow(*each)
    if limit is not None:
        narrow("select.limit", fixed_sample(index, keep, limit), "Raise select.limit.")
    return Selected(keep, allowed, report)


def rows_in_split(index: Index, split: str) -> Mask:
    if split not in (*SPLITS, "all"):
        raise SettingsError(f"split is {split!r}. {suggest(str(split), [*SPLITS, 'all'])}")
    rows = np.ones(len(index), bool) if split == "all" else index["split"] == SPLITS.index(split)
    if not rows.any():
        present = [SPLITS[number] for number in np.unique(index["split"])]
        raise SettingsError(
            f"The split {split!r} has no utterances; the dataset has {some(present)}. "
            "Choose one of those, or convert again with --val or --test."
        )
    return np.asarray(rows)


def fixed_sample(index: Index, among: Mask, count: int) -> Mask:
    """Mark a random sample that is always the same, since a list's first rows are often one speaker's."""
    rows, chosen = np.flatnonzero(among), np.zeros(len(index), bool)
    chosen[rows[random_order(index["idx"][rows], key_of("limit"))[:count]]] = True
    return chosen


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


def _rows_with_labels(
    index: Index, names: Sequence[str], tables: Tables, column: str, setting: str
) -> NDArray[np.bool_]:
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
            _rows_with_labels(no_rows, getattr(settings, name) or (), tables, column, f"select.{name}")


def stored_filters(index: Index, dataset: Lookups, stored: Iterable[StoredFilters]) -> Iterator[Filter]:
    """Yield the filters that datasets were converted with. The rows of every other dataset pass them."""
    for url, settings, rows in stored:
        own = Select.model_validate({key.removeprefix("select."): value for key, value in settings.items()})
        for key, name, passes in _corpus_filters(index, dataset, own):
            scoped = np.ones(len(index), bool)
            scoped[rows] = passes[rows]
            yield Filter(f"{name} of {url}", scoped, f"To lift that stored filter, set {key} to null.")


def recipe_filters(index: Index, dataset: Lookups, settings: Select, sample_rate: int) -> Iterator[Filter]:
    """Yield the filters of the recipe that a dataset is loaded with, apart from `select.limit`."""
    for _, name, passes in _corpus_filters(index, dataset, settings):
        yield Filter(name, passes, f"Loosen {name}.")
    for unit, column, scale in (("seconds", "samples", sample_rate), ("tokens", "tokens", 1)):
        if (least := getattr(settings, f"min_{unit}")) is not None:
            yield Filter(f"select.min_{unit}", index[column] / scale >= least, f"Loosen select.min_{unit}.")
        if (most := getattr(settings, f"max_{unit}")) is not None:
            yield Filter(f"select.max_{unit}", index[column] / scale <= most, f"Loosen select.max_{unit}.")


def zero_weight_filters(index: Index, tables: Tables, sampling: Sampling) -> Iterator[Filter]:
    """Yield the filter that leaves out the groups with a weight of 0, if there are any."""
    if sampling.by and sampling.left_out:
        ids = ids_of(sampling.left_out, getattr(tables, LABELS[sampling.by]), sampling.by, "Sampling.weights")
        yield Filter("a weight of 0", ~np.isin(index[sampling.by], ids), "Give some group a weight above 0.")


def _corpus_filters(index: Index, dataset: Lookups, settings: Select) -> Iterator[tuple[str, str, Mask]]:
    """Yield each filter on labels, keys or numbers: its recipe key, its name, and the rows that pass it."""
    for column, table in (*LABELS.items(), ("idx", "keys")):
        for field in (table, f"exclude_{table}"):
            key, names = f"select.{field}", getattr(settings, field)
            if names is None:
                continue
            if column == "idx":
                named = np.isin(index[column], dataset.find_keys(names, key))
            else:
                named = _rows_with_labels(index, names, dataset.tables, column, key)
            yield key, key, named if field == table else ~named
    for field, holds in ("at_least", np.greater_equal), ("at_most", np.less_equal):
        for name, bound in (getattr(settings, field) or {}).items():
            key = f"select.{field}"
            _check_column(dataset, name, key)
            limit = np.float32(np.clip(bound, -3e38, 3e38))  # as the values are stored, so that an equal one passes
            values = dataset.numbers(name, index, elsewhere=float(limit))
            if unknown := int(np.isnan(values).sum()):
                log_note(
                    logging.WARNING,
                    f"{counted(unknown, 'utterance has', 'utterances have')} no {name}, and so cannot pass {key}",
                )
            yield key, f"{key}.{name}", holds(values, limit)


def _check_column(dataset: Lookups, name: str, key: str) -> None:
    """Refuse a bound unless every dataset that it is for has the column."""
    column, columns_by_url = dataset.members_for_column(name)
    lacking = [url for url, columns in columns_by_url.items() if column not in columns]
    if len(lacking) == len(columns_by_url):
        known = sorted({each for columns in columns_by_url.values() for each in columns})
        to_add = f"Convert with --columns {shlex.quote(column + ':number')}, or derive it."
        fix = suggest(column, known) if known else to_add
        if column in MEASURED:
            fix = f"Add the measures with --derive measures. {NOT_ALWAYS_MEASURED}"
        raise SettingsError(f"{key} names {name!r}, which is no numeric column of the dataset. {fix}")
    if lacking:
        raise SettingsError(
            f"{key} names {column!r}, which {some(lacking)} lacks, so nothing says which of its utterances pass. "
            f"Derive the column there, or bound one dataset by its name or its place in the list, as NAME:{column}."
        )


@dataclass(frozen=True)
class Skips:
    """Utterances and steps that are left out after the plan is made, so that every other step stays as it was."""

    idx: Integers
    steps: tuple[range, ...]  # counted from the start of epoch 0

    def kept_positions(self, records: Index, step: int) -> Integers:
        """Return the places of the records that stay."""
        return np.flatnonzero(~np.isin(records["idx"], self.idx) & (not any(step in steps for steps in self.steps)))

    def filler(self, index: Index, fits: Integers, lost: Integers, step: int) -> Integers:
        """Return one of the rows that fit, for a batch that has lost all of its own: another, if there is any."""
        allowed = fits[~np.isin(index["idx"][fits], self.idx)]
        choices = next(rows for rows in (allowed[~np.isin(allowed, lost)], allowed, lost) if len(rows))
        return choices[[key_of("filler", step, int(lost[0])) % len(choices)]]


def passes_filters(settings: Select, key: str, details: dict[str, Any]) -> bool:
    """Tell whether a sample with this key and this JSON is selected. A missing label or number fails its filter."""
    names = {table: {str(details.get(label))} for label, table in LABELS.items()}
    names["speakers"].add(speaker_emotion(str(details.get("speaker")), details.get("emotion", "neutral")))
    names["emotions"] = {details.get("emotion", "neutral").casefold()}
    names["keys"] = {key, str(details.get("audio"))}
    for table, own in names.items():
        only, never = getattr(settings, table), getattr(settings, f"exclude_{table}") or ()
        fold = str.casefold if table == "emotions" else str
        if (only is not None and own.isdisjoint(map(fold, only))) or not own.isdisjoint(map(fold, never)):
            return False
    numbers = {
        name: value for name, value in (details | details.get("extras", {})).items() if isinstance(value, int | float)
    }
    high_enough = all(name in numbers and numbers[name] >= bound for name, bound in (settings.at_least or {}).items())
    low_enough = all(name in numbers and numbers[name] <= bound for name, bound in (settings.at_most or {}).items())
    return high_enough and low_enough and names["keys"].isdisjoint(settings.skip_keys or ())
