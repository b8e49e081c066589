"""A derivation from end to end. Whatever others publish meanwhile, it goes on top of that and keeps its own work."""

import pickle
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from ttsstream.cli.console import progress, size
from ttsstream.errors import DataError, SettingsError, some, suggest
from ttsstream.format.columns import F0, PHONEMES, STATISTICS, is_users_name, kind_in
from ttsstream.format.records import LABELS
from ttsstream.writing import (
    STORAGE_KEYS,
    Recipe,
    Segment,
    Snapshot,
    Store,
    Tally,
    View,
    changed,
    check_pitch_range,
    differences,
    flat,
    key_of,
    named_table,
    open_snapshot,
    resolve,
    update_copy,
)
from ttsstream_shard.build.job import ROWS, Draft, Job, Part, PartRecord, read_part_records
from ttsstream_shard.build.publish import Outcome
from ttsstream_shard.build.results import Results, Task, TaskResult
from ttsstream_shard.build.runner import PartsMissingError, finalize_jobs, run_job
from ttsstream_shard.build.scratch import scratch_folder
from ttsstream_shard.build.sides import Sides
from ttsstream_shard.derived.makers import OWN, Function, Maker, maker_for
from ttsstream_shard.derived.tasks import Common, DerivationRecord, derive_shard, tasks_of
from ttsstream_shard.workers import in_order, worker_pool

# A stored value is of the whole clip, and the same in every epoch.
WHOLE = {"audio.random_peak_db": None, "mel.noise": 0, "augment.changes": (), "batch.length_of": None}
WHOLE |= {"batch.fields": None, "batch.pad": None, "reference.fields": None, "reference.max_seconds": None}
WHOLE |= {f"segment.{name}": value for name, value in Segment()}


@dataclass(frozen=True, kw_only=True)
class Derivation:
    """The arguments of `derive`, from which it plans its job."""

    store: Store
    columns: Mapping[str, Any] = field(default_factory=dict)
    drops: Sequence[str] = ()
    config: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int | None = None
    workers: int = 1
    update: bool = False
    strict: bool = False

    def run(self, part: Part | None = None) -> Outcome:
        makers = dict(maker_for(name, how, bool(self.batch_size)) for name, how in self.columns.items())
        return run_job(self._plan_job(makers), part)

    def waiting(self) -> list[PartRecord]:
        """Return the parts that were run for the columns that it names, or for any if it names none."""
        named = {OWN.get(kind_in(name), name) for name in self.columns}
        records = [record for record in read_part_records(self.store) if ROWS not in record.claims]
        return [record for record in records if not named or named & record.claims]

    def finalize(self) -> Outcome:
        """Publish each derivation whose parts are all done. It needs nothing but the store."""
        records = self.waiting()
        if not records:
            raise PartsMissingError(f"No part of a derivation waits at {self.store.url}. Run --part I/N first.")
        return finalize_jobs(self.store, records, self._restore_job)

    def _open_latest(self) -> Snapshot:
        return open_snapshot(self.store, update_copy(self.store).version or None)

    def _plan_job(self, makers: Mapping[str, Maker | None]) -> "DeriveJob":
        view = self._view(self._open_latest())
        id, record = self._plan_record(view, makers)
        wanted = {name: maker for name in record.made_by if (maker := makers.get(name))}
        return DeriveJob(self, id, record, view, wanted, partial(self._plan_job, makers))

    def _restore_job(self, part: PartRecord) -> "DeriveJob":
        record = DerivationRecord.model_validate(part.description)
        view = View(self._open_latest(), flat(record.recipe))
        return DeriveJob(self, part.job, record, view, {}, partial(self._restore_job, part))

    def _view(self, base: Snapshot) -> View:
        """What is filled in comes under the recipe that its other rows had, and no other."""
        filled = {
            name: base.stored.derived_columns.get(name)
            for name in self.columns
            if self.update or not is_users_name(name)
        }
        if unknown := [name for name, side in filled.items() if not (side or is_users_name(name))]:
            raise SettingsError(
                f"{base.url} has no side {unknown[0]!r} to fill in. {suggest(unknown[0], base.stored.derived_columns)}"
            )
        recipes = {name: side.recipe for name, side in filled.items() if side and side.recipe}
        overrides = self.overrides
        if recipes and not (self.config or overrides):
            overrides = _settings(next(iter(recipes.values())), base.recipe)
        view = View(base, {**overrides, **WHOLE}, self.config)
        for name, recipe in recipes.items():
            if settings := _settings(recipe, view.recipe):
                raise SettingsError(
                    f"{name} was derived with {some(f'{key}={value}' for key, value in settings.items())}. Fill it in "
                    "by itself and without --config or --set, or leave --update out to replace it."
                )
        return view

    def _plan_record(self, view: View, makers: Mapping[str, Maker | None]) -> tuple[str, DerivationRecord]:
        """Return the job's id, and what it derives."""
        [member], base = view.members, view.mix.members[0]
        if taken := {*makers, *self.drops} & base.stored.packed_columns.keys():
            raise SettingsError(
                f"The column {min(taken)} lies in the samples themselves, which never change. Derive it under another "
                "name, and leave this one out with batch.fields."
            )
        if unknown := {*self.drops} - base.stored.derived_columns.keys():
            cure = suggest(min(unknown), base.stored.derived_columns) if base.stored.derived_columns else "It has none."
            raise SettingsError(f"{base.url} has no derived column {min(unknown)!r} to drop. {cure}")
        if PHONEMES in makers:
            view.require_text("Deriving phonemes")
        is_stored = {name: member.has_cached(kind_in(name)) for name in (F0, PHONEMES, STATISTICS)}
        names = [*makers, *[STATISTICS] * (F0 in makers)]
        wanted = {name: makers.get(name) for name in names if not is_stored.get(name)}
        fills = tuple(name for name in wanted if name in (F0, PHONEMES) or (self.update and is_users_name(name)))
        recipe = changed(view.recipe, {"f0.track": True}, "derive")
        identities = sorted((name, maker.identity if maker else "") for name, maker in wanted.items())
        facts = recipe.model_dump(), identities, sorted(fills), sorted(self.drops), self.batch_size
        return f"{key_of(ascii(facts)):016x}", DerivationRecord(
            recipe=recipe,
            made_by={name: maker.made_by if maker else "" for name, maker in sorted(wanted.items())},
            fills=fills,
            drops=tuple(self.drops),
        )


class DeriveJob(Job):
    """Has a task for each shard that lacks a value. Whatever others publish meanwhile, it goes on top of that."""

    follows_other_writers = True

    def __init__(
        self,
        request: Derivation,
        id: str,
        record: DerivationRecord,
        view: View,
        makers: Mapping[str, Maker],
        plan: Callable[[], "DeriveJob"],
    ) -> None:
        """At --finalize it has no `makers`. `plan` makes the same job on the latest version."""
        self._request, self._record, self._view, self._makers, self._plan = request, record, view, makers, plan
        self._rows = tasks_of(record, view)
        self.resumes = all(maker.resumes for maker in makers.values())
        claims = frozenset({*record.made_by, *record.drops})
        super().__init__(request.store, id, claims, view.mix.members[0].version, list(self._rows))

    def describe(self) -> dict[str, Any]:
        return self._record.model_dump()

    def plan_again(self) -> "DeriveJob":
        return self._plan()

    def check_results(self, kept: Results) -> list[Task]:
        return [task for task in kept if self._rows[task].is_done_by(kept[task])]

    def run_tasks(self, tasks: Sequence[Task]) -> Generator[TaskResult, None, None]:
        view, makers, left = self._view, self._makers, [self._rows[task] for task in tasks]
        for maker in makers.values():
            maker.look_at(view.mix.members[0])
        [member], catalog = view.members, None
        if not (STATISTICS in left[0].wanted or any(maker.hears for maker in makers.values())):
            catalog = view.mix.catalog("idx", "key", "audio", "text", "cleaned", "split", *LABELS)
        if catalog is None:
            view.check_resampling()
        if F0 in makers:
            check_pitch_range(view.recipe)
        runs_code = any(isinstance(maker, Function) for maker in makers.values())
        frontend = view.frontend(measures=None if runs_code else False)
        with scratch_folder() as scratch:
            common = Common(
                view=view,
                resolution=resolve(view.batch_request(layout_takes_columns=False)),
                frontend=frontend,
                makers=makers,
                symbols=named_table(view.recipe.text.symbols) if PHONEMES in makers else None,
                phonemized=member.snapshot.phonemized,
                has_stored_text=member.samples_have_phonemes,
                batch_size=self._request.batch_size,
                scratch=scratch,
            )
            workers, idx = min(self._request.workers, len(left)), catalog["idx"].to_numpy() if catalog else np.empty(0)
            _check_portable(makers if workers > 1 else {})
            with (
                progress("Deriving", sum(len(task.records) for task in left), "utterances") as advance,
                worker_pool(workers, common) as pool,
            ):
                entries = (
                    catalog.take(np.searchsorted(idx, task.records["idx"])) if catalog else None for task in left
                )
                submitted = map(pool.submit, repeat(derive_shard), left, entries, map(self.result_file, tasks))
                for result in in_order(submitted, 2 * workers - 2):
                    advance(len(result.rows))
                    yield result

    def draft_version(self, results: Results) -> Draft:
        order, base = self._record, self._view.mix.members[0]
        sides = Sides(base, order.recipe, base.rates)
        replaced = [name for name in order.made_by if is_users_name(name) and name not in order.fills]
        for name in {*order.drops, *replaced}:
            sides.by_name.pop(name, None)
        sides.extend(results.values(), {}, order.made_by)
        if STATISTICS in order.made_by:
            tally = Tally()
            for result in results.values():
                tally.add_table(result.sums)
            sides.put_statistics(tally.table(), base.stored.utterances)
        summary = list(self._checked(order, base, sides))
        if sides.by_name == base.stored.derived_columns:
            return Draft(manifest=None, summary=summary)
        provenance = {name: value for name, value in base.stored.provenance.items() if name != "entry"}
        own = {name: column for name, column in base.columns.items() if not column.is_derived}
        changes = {"columns": own | sides.by_name, "provenance": provenance | {"updates": base.version}}
        return Draft(
            manifest=base.stored.model_copy(update=changes | {"phonemized": base.phonemized}),
            files=sides.files,
            summary=summary,
        )

    def _checked(self, order: DerivationRecord, base: Snapshot, sides: Sides) -> Iterator[str]:
        """Yield the summary's lines."""
        for name in order.made_by:
            if not (side := sides.by_name.get(key := sides.name_for(name))):
                raise DataError(
                    f"No utterance got a value for {name}, so nothing was published. Ready-made arrays go by the "
                    f"keys, such as {base.catalog('key')['key'][0].as_py()}."
                )
            yield (
                f"  {key:<10}  {side.utterances:,} utterances"
                + f", {size(sum(s.bytes for s in side.shards))}" * bool(side.shards)
            )
            if name in order.fills and (old := base.stored.derived_columns.get(key)) and old.made_by != side.made_by:
                yield f"  warning     the other rows of {name} were made by {old.made_by}"
            if lacking := base.stored.utterances - side.utterances:
                if self._request.strict:
                    raise DataError(f"{lacking:,} utterances got no value for {name}, so --strict published nothing.")
                yield f"  warning     {lacking:,} utterances got no value for {name}; `TTSDataset.catalog` shows which"
        yield from (f"  dropped     {name}" for name in order.drops)


def _settings(recipe: Recipe, other: Recipe) -> dict[str, Any]:
    """Return what gives an utterance of the other recipe the features that it has under this one."""
    keys = differences(recipe, other, ("audio.", "mel.", "f0.", "energy.", "prior.", "text."))
    return {key: flat(recipe)[key] for key in keys if key not in (*STORAGE_KEYS, *WHOLE, "f0.track")}


def _check_portable(makers: Mapping[str, Maker]) -> None:
    try:
        pickle.dumps(makers)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise SettingsError(
            f"The function cannot be sent to workers ({error}). Define it at the top of a module, or use one worker."
        ) from None
