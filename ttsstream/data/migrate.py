"""The only module that knows what earlier releases stored. It turns that into today's objects, and changes no file.

- A manifest of format 1 or 2 declares no columns. `upgrade_manifest` declares those that its JSON tells of, and
  `complete_snapshot` reads a few samples for the rest.
- A loader state of format 1 does not record its selection, which `upgrade_state` works out as its release did.
- A frontend of format 1, also within a trainer's checkpoint, only lacks fields. Their defaults are what it meant.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from ttsstream.audio.level import level_gain
from ttsstream.audio.storing import GAIN
from ttsstream.data.member import Member
from ttsstream.data.snapshot import UNDECODABLE, Snapshot
from ttsstream.data.view import View
from ttsstream.errors import DataError, MissingFileError
from ttsstream.features.cached import declare_own_columns
from ttsstream.features.feature import settings_of
from ttsstream.features.mel import LOG_MEL
from ttsstream.features.resolve import Reads
from ttsstream.format.columns import Column
from ttsstream.format.files import File, Shard
from ttsstream.format.manifest import TarRoot, unusable_manifest
from ttsstream.format.records import LARGEST_EXACT_INTEGER, SPLITS, Index
from ttsstream.format.sample import Sample, decode_sample
from ttsstream.format.sidecars import axes_in
from ttsstream.plan.epochs import Plan
from ttsstream.plan.selection import fixed_sample, recipe_filters
from ttsstream.plan.state import FORMAT_VERSION, WHOLE_BUCKETS, State, describe_settings, position_of
from ttsstream.recipe.load import changed, corpus_filters, flat
from ttsstream.recipe.model import Recipe, Section
from ttsstream.storage.retries import Attempts
from ttsstream.storage.samples import read_run

# What those releases took each kind of cached column to depend on, beside the rate and perhaps the resampler.
PITCH_KEYS = ("mel.hop_length", "mel.center", "f0.flavor", "f0.fmin", "f0.fmax", "f0.min_rate")
TEXT_KEYS = ("text.cleaner", "text.phonemes", "text.dictionary", "text.heteronyms")
SAMPLES_FOR_COLUMNS, SAMPLES_FOR_LEVEL = 8, 64
STATE_LABEL_LENGTH = 44


# Datasets.


class _Side(Section):
    """A derived column as format 2 describes it."""

    kind: Literal["array", "text", "f0", "phonemes", "statistics"]
    utterances: int
    shards: tuple[Shard, ...]
    index: File
    axes: int = 0
    made_by: str = ""
    recipe: Recipe | None = None
    symbols: tuple[str, ...] = ()


class _OldFields(Section):
    """The fields of an old manifest that say something about its columns."""

    recipe: Recipe
    sources: tuple[TarRoot, ...] = ()
    has_text: bool = True
    numbers: tuple[str, ...] = ()
    sides: dict[str, _Side] = {}  # noqa: RUF012


def upgrade_manifest(document: dict[str, Any], url: str) -> dict[str, Any]:
    """Return a manifest's JSON with today's fields. Its `format_version` and `version` stay."""
    if document["format_version"] >= 3:
        return document
    try:
        old = _OldFields.model_validate({name: document[name] for name in _OldFields.model_fields if name in document})
    except ValidationError as error:
        raise unusable_manifest(url, error) from None
    own = declare_own_columns(old.recipe, (), has_text=old.has_text, in_place=bool(old.sources))
    columns = {name: dict(column) | _fingerprint(column.kind, old.recipe) for name, column in own.items()}
    for name in old.numbers:
        columns[name] = {"kind": "number", "stored_in": "samples", "dtype": "float32"}
    for source in old.sources[:1]:
        for name in (column.removesuffix(":text") for column in source.columns if column.endswith(":text")):
            columns[name] = {"kind": "text", "stored_in": "samples", "dtype": "str"}
    for name, side in old.sides.items():
        columns[name] = _declare_side(side)
    kept = {name: value for name, value in document.items() if name not in ("has_text", "numbers", "sides")}
    return kept | {"columns": columns}


def _fingerprint(kind: str, recipe: Recipe) -> dict[str, Any]:
    """Return the field `fingerprint` that keeps a cached column valid for just the recipes that it was valid for."""
    if kind not in ("f0", "phonemes", "statistics"):
        return {}
    keys = ["audio.sample_rate", *PITCH_KEYS]
    if recipe.audio.own_rates:
        keys.append("audio.resampler")
    if kind == "phonemes":
        keys = list(TEXT_KEYS)
    elif kind == "statistics":
        keys += [key for key in settings_of(LOG_MEL) if key != "audio.resampler"]
    return {"fingerprint": {key: flat(recipe)[key] for key in keys}}


def _declare_side(side: _Side) -> dict[str, Any]:
    column: dict[str, Any] = {name: value for name, value in side if name != "axes"}
    column |= {"stored_in": "index" if side.kind == "statistics" else "sidecar", "shape": [None] * min(side.axes, 9)}
    if side.kind == "array" and not side.axes:
        column |= {"kind": "number", "dtype": "float32"}
    elif side.kind == "f0":
        column |= {"inputs": ["audio"], "shape": [2, None], "dtype": "float32"}
    if side.kind in ("f0", "phonemes", "statistics"):  # one without a recipe is valid for none
        column |= _fingerprint(side.kind, side.recipe) if side.recipe else {"fingerprint": {"recipe": "unknown"}}
    return column


class _OldSnapshot(Snapshot):
    """A snapshot of format 1 or 2."""

    @cached_property
    def phonemized(self) -> tuple[tuple[str, str], ...]:
        """Only samples tell, so one of each corpus and language is read."""
        view, index = View(self), self.index()
        _, firsts = np.unique(index["corpus"].astype(np.int32) << 16 | index["language"], return_index=True)
        found = [sample.details for sample in view.try_samples(index[firsts]) if isinstance(sample, Sample)]
        return tuple(sorted((each["corpus"], each["language"]) for each in found if each.get("phonemized")))


def complete_snapshot(snapshot: Snapshot) -> Snapshot:
    """Return a snapshot whose manifest also has what an old format tells only in its samples and tables."""
    manifest = snapshot.stored
    if manifest.format_version >= 3:
        return snapshot
    derived = [name for name, column in manifest.derived_columns.items() if column.kind in ("array", "number")]
    columns = dict(manifest.columns)
    records = snapshot.first_records() if derived or not snapshot.is_in_place else None
    if records is not None and not snapshot.is_in_place:
        columns |= _find_packed_columns(snapshot, records)
    for name in derived:
        with suppress(DataError, MissingFileError):  # whoever reads the column is told of the damage
            columns[name] = _complete_derived_column(snapshot, name, records)
    changes: dict[str, Any] = {"columns": columns}
    if "made_up_speakers" not in manifest.model_fields_set:  # the converter named them after their corpus
        changes["made_up_speakers"] = tuple(
            name for name in manifest.tables.corpora if name in snapshot.tables.speakers
        )
    return _OldSnapshot(snapshot.store, manifest.model_copy(update=changes))


def _find_packed_columns(snapshot: Snapshot, records: Index) -> dict[str, Column]:
    """Declare the columns of the first sound sample. Arrays take samples of all lengths, to show which axes vary."""
    by_length = np.argsort(records["samples"], kind="stable")
    found: dict[str, list[Column]] = {}
    for row in by_length[_spread_evenly(len(records), SAMPLES_FOR_COLUMNS)]:
        sample = _try_reading(snapshot, records[row : row + 1])
        if sample is None:
            continue
        seconds = records["samples"][row] / snapshot.recipe.audio.sample_rate
        for name, value in sample.columns.items():
            found.setdefault(name, []).append(Column.of_value(value, seconds, "samples"))
        if not any(each[0].shape for each in found.values()):
            break
    return {name: reduce(Column.merge, each) for name, each in found.items()}


def _complete_derived_column(snapshot: Snapshot, name: str, records: Any) -> Column:
    """Return a derived column with the type of its first entry, and with the shapes or the values of its index."""
    column, fields = snapshot.columns[name], snapshot.column_index(name)
    entry = _try_reading(snapshot, snapshot.sidecar_records(name, fields)[:1])
    if entry is None or name not in entry.columns:
        return column
    dtype = entry.columns[name].dtype
    if column.kind == "array":
        shape = tuple(int(sizes[0]) if np.ptp(sizes) == 0 else None for sizes in axes_in(fields))
        seconds = records["samples"][np.isin(records["idx"], fields["idx"])] / snapshot.recipe.audio.sample_rate
        clip_seconds = (float(seconds.min()), float(seconds.max())) if len(seconds) else (0, 0)
        return column.model_copy(update={"dtype": dtype.name, "shape": shape, "clip_seconds": clip_seconds})
    values = fields["value"]
    if dtype.kind != "f" and np.array_equal(values, values.round()):  # rows could be of different types
        is_boolean = dtype.kind == "b" and np.isin(values, (0, 1)).all()
        column = column.model_copy(update={"dtype": "bool" if is_boolean else "int64"})
    if column.dtype == "int64" and np.abs(values).max() >= LARGEST_EXACT_INTEGER:
        return column  # only its sidecars have the exact values
    return column.model_copy(update={"stored_in": "index", "shards": ()})


def _try_reading(snapshot: Snapshot, record: Index) -> Sample | None:
    """Read a packed sample or a sidecar's entry. `record` is an index of one row."""
    _, [data] = read_run(snapshot.files[record["shard"][0]], record, Attempts(snapshot.store.storage))
    with suppress(*UNDECODABLE):
        return decode_sample(data) if isinstance(data, memoryview) else None
    return None


def _spread_evenly(count: int, most: int) -> Any:
    return np.unique(np.linspace(0, count - 1, most).astype(int))


def has_lost_its_level(snapshot: Snapshot, recipe: Recipe) -> bool:
    """Tell whether clips were stored at the conversion's level, by a release that did not record their gain.

    That matters to a recipe that wants the recorded level. Only a clip shows it, so some are looked at.
    """
    stored, records_gains = snapshot.recipe.audio, snapshot.stored.resampled is not None
    if records_gains or recipe.audio.peak or recipe.audio.rms_db or not (stored.peak or stored.rms_db):
        return False
    index = snapshot.index()
    samples = View(snapshot).try_samples(index[_spread_evenly(len(index), SAMPLES_FOR_LEVEL)])
    unrecorded = (sample for sample in samples if isinstance(sample, Sample) and GAIN not in sample.details)
    return any(abs(level_gain(sample.audio, stored) - 1) < 1e-3 for sample in unrecorded)


# Loader states.


def upgrade_state(state: State, view: View, plan: Plan, settings: Mapping[str, str]) -> State:
    """Return a state in today's format. `settings` are those that `plan` would be saved with now.

    If other utterances were selected when it was saved, the result is the start of its epoch.

    Raises:
        StateError: The user has changed a setting since.
    """
    if state.format_version >= 2:
        return state
    recipe = _recipe_then(view)
    _check_old_settings(state, recipe, plan, settings)
    settings_now = {name: value for name, value in settings.items() if name != "buckets"}  # the state decides that
    if np.array_equal(_selected_then(view, recipe, settings["split"])["idx"], plan.population.index["idx"]):
        if state.settings.get("buckets") != "split":  # a state said so only where splitting changed the order
            settings_now |= WHOLE_BUCKETS
        return state.model_copy(update={"format_version": FORMAT_VERSION, "settings": settings_now})
    logging.getLogger("ttsstream").warning(
        f"The loader state was saved by a release that selected other utterances, so epoch {state.epoch} starts "
        "afresh. CHANGELOG.md says what has changed about stored filters, duplicates and alignment."
    )
    return State(format_version=FORMAT_VERSION, version=state.version, settings=settings_now, epoch=state.epoch)


def _check_old_settings(state: State, recipe: Recipe, plan: Plan, settings: Mapping[str, str]) -> None:
    """Raise StateError unless an old state's settings are those that its release would save for this run."""
    expected = describe_settings(settings["split"], recipe, plan.options, [], STATE_LABEL_LENGTH)
    if "recipe" in settings:  # what changes the lengths, which is described as it was then
        expected["recipe"] = settings["recipe"]
    if "buckets" in state.settings:  # no setting of the user's, so it cannot have changed
        expected["buckets"] = state.settings["buckets"]
    position_of(state, expected)  # only for its error


def _recipe_then(view: View) -> Recipe:
    """Return the view's recipe with the filters that it had: without a config, those of a mix's first dataset."""
    filters = {}
    if view.config is None:
        for key, value in corpus_filters(view.mix.members[0].recipe).items():
            table = key.removeprefix("select.").removeprefix("exclude_")
            if key not in view.given:
                is_renamed = table in ("speakers", "corpora")
                filters[key] = [view.mix.name_of(0, table, name) for name in value] if is_renamed else value
    for key in ("at_least", "at_most"):  # a bound could not name a dataset
        if bounds := getattr(view.recipe.select, key):
            filters[f"select.{key}"] = {name.rpartition(":")[2]: bound for name, bound in bounds.items()}
    return changed(view.recipe, filters, "The loader state")


def _index_then(view: View) -> Index:
    """Return the index with the tokens and the splits that it had.

    A frontend's dictionary did not replace the dataset's, and no clip moved to its duplicate's split.
    """

    def read_index(number: int) -> Index:
        member = view.members[number]
        if member.has_other_lexicon:
            member = Member(member.snapshot, view.recipe, member.snapshot.lexicon, is_first=number == 0)
        return member.index(Reads(), view.mix.user_columns)

    index = view.mix.join_indexes(read_index)
    index["split"] = np.concatenate([snapshot.index_columns("split")["split"] for snapshot in view.mix.members])
    return index


def _selected_then(view: View, recipe: Recipe, split: str) -> Index:
    """Return the records that were selected.

    Every batch with tokens was taken to align them, and a dataset passed a bound on a column that it lacked.
    """
    index, settings = _index_then(view), recipe.select
    keep = np.ones(len(index), bool) if split == "all" else index["split"] == SPLITS.index(split)
    if view.changes_lengths:
        frames = recipe.frames(recipe.samples_of(index))
        if recipe.has_tokens:
            keep &= (frames >= index["tokens"]) & (recipe.text.symbols_in(index["tokens"]) > 0)
        else:
            keep &= frames > 0
    without_bounds = settings.model_copy(update={"at_least": None, "at_most": None})
    for each in recipe_filters(index, view.mix, without_bounds, view.rate):
        keep &= each.passes
    for bounds, holds in (settings.at_least, np.greater_equal), (settings.at_most, np.less_equal):
        for column, bound in (bounds or {}).items():
            limit = np.float32(np.clip(bound, -3e38, 3e38))
            keep &= holds(view.mix.numbers(column, index, elsewhere=float(limit)), limit)
    if settings.limit is not None:
        keep &= fixed_sample(index, keep, settings.limit)
    return np.asarray(index[keep])
