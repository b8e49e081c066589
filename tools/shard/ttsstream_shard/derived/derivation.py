"""A derivation from the caller's side: its arguments, the recipe that its utterances come under, and its job."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ttsstream.errors import SettingsError, some, suggest
from ttsstream.format.columns import F0, PHONEMES, STATISTICS, TRANSCRIPTS, is_users_name, kind_in
from ttsstream.format.measures import ASR_TEXT, MEASURES
from ttsstream.writing import (
    STORAGE_KEYS,
    Recipe,
    Segment,
    Snapshot,
    Store,
    View,
    changed,
    differences,
    flat,
    key_of,
    open_snapshot,
    update_copy,
)
from ttsstream_shard.build.job import ROWS, Part, PartRecord, read_part_records
from ttsstream_shard.build.publish import JobOutcome
from ttsstream_shard.build.runner import PartsMissingError, finalize_jobs, run_job
from ttsstream_shard.corpus.frame_rates import FrameRates
from ttsstream_shard.derived.asr import ASR, DEFAULT_BATCH_SIZE, choose_model, make_asr_functions
from ttsstream_shard.derived.functions import CACHED_NAMES, ColumnFunction, choose_function, name_function, returns_dict
from ttsstream_shard.derived.job import DerivationRecord, DeriveJob, RunOptions
from ttsstream_shard.derived.tasks import check_derivable

# A stored value is of the whole clip, and the same in every epoch.
WHOLE_CLIPS = {"audio.random_peak_db": None, "mel.noise": 0, "augment.changes": (), "batch.length_of": None}
WHOLE_CLIPS |= {"batch.fields": None, "batch.pad": None}
WHOLE_CLIPS |= {f"reference.{name}": None for name in ("fields", "max_seconds", "by", "from")}
WHOLE_CLIPS |= {f"segment.{name}": value for name, value in Segment()}
FEATURE_SECTIONS = ("audio.", "mel.", "f0.", "energy.", "prior.", "text.")


@dataclass(frozen=True, kw_only=True)
class Derivation:
    """The arguments of `derive`, from which it plans its job.

    `columns` has pairs of a name and how to derive it. The name is empty for a function that returns a dict, and the
    other half is None for f0, phonemes, statistics, measures and asr.
    """

    store: Store
    columns: Sequence[tuple[str, Any]] = ()
    drops: Sequence[str] = ()
    frame_rates: FrameRates = field(default_factory=dict)
    config: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int | None = None
    asr_model: str | None = None
    workers: int = 1
    update: bool = False
    restart: bool = False
    keep_work: bool = False
    strict: bool = False

    def run(self, part: Part | None = None) -> JobOutcome:
        """Derive and publish. A part derives only its share, and publishes nothing."""
        if self.restart and self.keep_work:
            raise SettingsError("--restart gives the finished work up, and --keep-work keeps it. Give one of them.")
        functions = self._choose_functions()
        labels = [function.label for function in functions]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise SettingsError(f"{repeated[0]} is to be derived twice. Give it once, or give the functions two names.")
        job = self._plan_job(functions, self._options(part))
        if self.restart:
            job.discard_work()
        return run_job(job, part)

    def waiting(self) -> list[PartRecord]:
        """Return the parts that were run for the columns that it names, or for any if it names none."""
        named = {CACHED_NAMES.get(kind_in(name), name) or name_function(how) for name, how in self._stored_as}
        records = [record for record in read_part_records(self.store) if ROWS not in record.claims]
        return [record for record in records if not named or named & record.claims]

    def finalize(self) -> JobOutcome:
        """Publish each derivation whose parts are all done. It needs nothing but the store."""
        records = self.waiting()
        if not records:
            raise PartsMissingError(f"No part of a derivation waits at {self.store.url}. Run --part I/N first.")
        return finalize_jobs(self.store, records, self._restore_job)

    @property
    def _transcribes(self) -> bool:
        return any(name == ASR and how is None for name, how in self.columns)

    @property
    def _stored_as(self) -> list[tuple[str, Any]]:
        """`columns`, with asr under the name of the column that it always gives."""
        return [(ASR_TEXT if name == ASR and how is None else name, how) for name, how in self.columns]

    def _choose_functions(self) -> list[ColumnFunction]:
        if self.asr_model is not None and not self._transcribes:
            raise SettingsError("--asr-model chooses the model that transcribes. Add --derive asr.")
        functions = []
        for name, how in self.columns:
            if name == ASR and how is None:
                functions += self._choose_asr_functions()
            elif function := choose_function(name, how, bool(self.batch_size)):
                functions.append(function)
        return functions

    def _choose_asr_functions(self) -> list[ColumnFunction]:
        base = self._open_latest()
        model = choose_model(base, self.asr_model, update=self.update)
        batch_size, keeps_values = self.batch_size or DEFAULT_BATCH_SIZE, self.update and not self.restart
        return make_asr_functions(base, model, batch_size, keeps_values=keeps_values, keep_work=self.keep_work)

    def _options(self, part: Part | None) -> RunOptions:
        batch_size = self.batch_size or (DEFAULT_BATCH_SIZE if self._transcribes else None)
        return RunOptions(uuid.uuid4().hex, part, self.workers, batch_size, self.strict, self.keep_work)

    def _open_latest(self) -> Snapshot:
        return open_snapshot(self.store, update_copy(self.store).version or None)

    def _plan_job(self, functions: list[ColumnFunction], options: RunOptions) -> DeriveJob:
        """Return the job for the latest version. It leaves out the f0, phonemes and statistics that are stored."""
        base = self._open_latest()
        view = self._choose_view(base)
        self._check_names(base)
        labels = {function.label for function in functions}
        if PHONEMES in labels:
            view.require_text("Deriving phonemes")
        if F0 in labels or any(how is None and kind_in(name) == "statistics" for name, how in self.columns):
            base.require_audio("Deriving f0 or statistics")
            labels.add(STATISTICS)
        if MEASURES in labels:
            base.require_audio("Deriving the measures")
            if _differing_settings(view.recipe, base.recipe):
                raise SettingsError(
                    "The measures are of the clips as they are stored, under the dataset's own recipe. Derive them in "
                    "a run without --config and --set."
                )
        labels -= {name for name in (F0, PHONEMES, STATISTICS) if view.members[0].has_cached(kind_in(name))}
        wanted = [function for function in functions if function.label in labels]
        record = DerivationRecord(
            recipe=changed(view.recipe, {"f0.track": True}, "derive"),
            columns={label: () if returns_dict(label) else (label,) for label in sorted(labels)},
            update=self.update and not self.restart,
            drops=tuple(sorted(self._list_drops(base))),
            frame_rates=self.frame_rates,
        )
        # The frame rates are left out, so that a refused one can be corrected without deriving again.
        identities = sorted((function.label, function.identify()) for function in wanted)
        facts = record.model_dump(exclude={"frame_rates"}), identities, self.batch_size
        plan_again = partial(self._plan_job, functions, options)
        return DeriveJob(f"{key_of(ascii(facts)):016x}", record, view, wanted, options, plan_again)

    def _restore_job(self, part: PartRecord) -> DeriveJob:
        record = DerivationRecord.model_validate(part.description)
        record = record.model_copy(update={"frame_rates": record.frame_rates | self.frame_rates})
        view = View(self._open_latest(), flat(record.recipe))
        plan_again = partial(self._restore_job, part)
        return DeriveJob(part.job, record, view, [], self._options(None), plan_again)

    def _list_drops(self, base: Snapshot) -> list[str]:
        """Return the stored names of the columns to drop."""
        return [MEASURES if name == kind_in(MEASURES) and name not in base.columns else name for name in self.drops]

    def _check_names(self, base: Snapshot) -> None:
        derived = base.stored.derived_columns
        if any(self.frame_rates.values()) and not base.has_durations:
            raise SettingsError(
                f"The rows of {base.url} have no durations, and a frame rate would change their lengths. Convert the "
                "dataset to another --out, and give --frame-rate there."
            )
        if TRANSCRIPTS in [*self.drops, *(name for name, _ in self.columns)]:
            raise SettingsError(f"{TRANSCRIPTS} holds the texts that the tars lack. Only --update changes those.")
        for name, how in self.columns:
            if name and how is not None:
                check_derivable(name, base)
        for name in self._list_drops(base):
            if name in base.stored.packed_columns:
                check_derivable(name, base)  # which says that it lies in the samples
            if name not in derived:
                fix = suggest(name, derived) if derived else "It has none."
                raise SettingsError(f"{base.url} has no derived column {name!r} to drop. {fix}")

    def _choose_view(self, base: Snapshot) -> View:
        """Return the dataset under the derivation's recipe. What is filled in gets the recipe of its other rows."""
        recipes = self._find_filled_recipes(base)
        overrides = self.overrides
        if recipes and not (self.config or overrides):
            overrides = _differing_settings(next(iter(recipes.values())), base.recipe)
        view = View(base, {**overrides, **WHOLE_CLIPS}, self.config)
        for name, recipe in recipes.items():
            if settings := _differing_settings(recipe, view.recipe):
                raise SettingsError(
                    f"{name} was derived with {some(f'{key}={value}' for key, value in settings.items())}. Fill it in "
                    "by itself and without --config or --set, or leave --update out to replace it."
                )
        return view

    def _find_filled_recipes(self, base: Snapshot) -> dict[str, Recipe]:
        """Return the recipe of each stored column that is to be filled in."""
        derived, names = base.stored.derived_columns, []
        for name, how in self._stored_as:
            if not is_users_name(name):  # such as f0-1
                if name not in derived:
                    raise SettingsError(
                        f"{base.url} has no derived column {name!r} to fill in. {suggest(name, derived)}"
                    )
                names.append(name)
            elif self.update and name:
                names.append(name)
            elif self.update:
                names += [other for other, column in derived.items() if column.made_by == name_function(how)]
        return {name: recipe for name in names if name in derived and (recipe := derived[name].recipe)}


def _differing_settings(recipe: Recipe, other: Recipe) -> dict[str, Any]:
    """Return the settings that give an utterance of the other recipe the features that it has under this one."""
    keys = differences(recipe, other, FEATURE_SECTIONS)
    return {key: flat(recipe)[key] for key in keys if key not in (*STORAGE_KEYS, *WHOLE_CLIPS, "f0.track")}
