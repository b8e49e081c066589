"""A derivation from end to end. Whatever others publish meanwhile, it goes on top of that and keeps its own work."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from ttsstream.cli.console import progress, say, size
from ttsstream.errors import DataError, SettingsError, StorageError, some, suggest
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
    check_can_append,
    check_pitch_range,
    commit,
    differences,
    file_sizes,
    flat,
    key_of,
    named_table,
    open_snapshot,
    read_head,
    resolve,
    update_copy,
)
from ttsstream_shard.derived.makers import OWN, Function, Maker, maker_for
from ttsstream_shard.derived.tasks import Common, Order, Task, run_task, tasks_of
from ttsstream_shard.pack.scratch import scratch_folder
from ttsstream_shard.versions.job import (
    WORK,
    Part,
    PartsMissingError,
    head_of,
    missing_parts,
    read_sealed,
    record_of,
    stored_receipt,
    summary_in,
)
from ttsstream_shard.versions.publish import finish
from ttsstream_shard.versions.sides import Sides
from ttsstream_shard.workers import in_order, worker_pool

# A stored value is of the whole clip, and the same in every epoch.
WHOLE = {"audio.random_peak_db": None, "mel.noise": 0, "augment.changes": (), "batch.length_of": None}
WHOLE |= {"batch.fields": None, "batch.pad": None, "reference.fields": None, "reference.max_seconds": None}
WHOLE |= {f"segment.{name}": value for name, value in Segment()}


@dataclass(frozen=True, kw_only=True)
class Derivation:
    store: Store
    columns: Mapping[str, Any] = field(default_factory=dict)
    drops: Sequence[str] = ()
    config: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int | None = None
    workers: int = 1
    update: bool = False
    strict: bool = False

    def run(self, part: Part | None = None) -> tuple[str, list[str]]:
        """Return the latest version, and the summary's lines."""
        makers = dict(maker_for(name, how, bool(self.batch_size)) for name, how in self.columns.items())
        done: dict[str, bytes] = {}
        while True:
            base = open_snapshot(self.store, update_copy(self.store).version or None)
            view = self._view(base)
            order = self._order(view, makers, part)
            tasks = tasks_of(order, view)
            check_can_append(self.store)  # now, and not after hours of work
            if part:
                self._supersede(order)
                self.store.write(order.file, record_of(order))
                self.store.remove(order.end_of(part.number))
                tasks = [task for task in tasks if task.number % part.of == part.number]
            self._do(tasks, view, {name: maker for name in order.made_by if (maker := makers.get(name))}, done)
            if part:
                self.store.write(order.end_of(part.number), b"")
                return base.version, [f"Part {part.number}/{part.of} is done. When all are, run --finalize."]
            if outcome := self._publish(order, base, [done[task.receipt] for task in tasks]):
                return outcome

    def waiting(self) -> list[Order]:
        """Return what parts have been run for."""
        records = (read_sealed(self.store, name) for name in self.store.sizes(WORK) if name.endswith("-derive.record"))
        return [Order.model_validate(head_of(record)) for record in records if record]

    def finalize(self) -> tuple[str, list[str]]:
        """Publish each derivation whose parts are all done. It needs nothing but the store."""
        version, lines, faults = "", [], []
        named = set(filter(is_users_name, self.columns)) - OWN.keys()
        for order in (order for order in self.waiting() if not named or named & order.columns):
            try:
                version, more = self._finalize(order)
                lines += more
            except DataError as error:
                faults.append(error)
        if not lines:
            raise (PartsMissingError if all(isinstance(fault, PartsMissingError) for fault in faults) else DataError)(
                " ".join(map(str, faults))
                or f"No part of a derivation waits at {self.store.url}. Run --part I/N first."
            )
        return version, lines + [f"  warning     {fault}" for fault in faults]

    def _finalize(self, order: Order) -> tuple[str, list[str]]:
        while True:
            base, sizes = open_snapshot(self.store, update_copy(self.store).version or None), file_sizes(self.store)
            tasks = tasks_of(order, View(base, flat(order.recipe)))
            receipts = [stored_receipt(self.store, task.receipt, sizes) for task in tasks]
            found = self.store.sizes(WORK)
            awaited = {number for number in range(order.parts) if order.end_of(number) not in found}
            if missing := awaited | {
                task.number % order.parts for task, own in zip(tasks, receipts, strict=True) if not task.is_done_by(own)
            }:
                message = (
                    f"These parts of {', '.join(map(kind_in, order.made_by))} are missing, unfinished, or of another "
                    f"function or version: {', '.join(f'{n}/{order.parts}' for n in sorted(missing))}. Run them."
                )
                raise missing_parts(self.store, order.id, message, all_ended=not awaited)
            if outcome := self._publish(order, base, list(filter(None, receipts))):
                return outcome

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

    def _supersede(self, order: Order) -> None:
        """Give up the parts of any other derivation of these columns, which a later --finalize would publish."""
        for other in self.waiting():
            if other.id != order.id and other.columns & order.columns:
                say(f"The waiting parts of {some(other.columns)} were of another function or recipe, and are given up")
                finish(self.store, [], other.id)

    def _order(self, view: View, makers: Mapping[str, Maker | None], part: Part | None) -> Order:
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
        return Order(
            id=f"{key_of(ascii(facts)):016x}",
            recipe=recipe,
            made_by={name: maker.made_by if maker else "" for name, maker in sorted(wanted.items())},
            fills=fills,
            drops=tuple(self.drops),
            parts=part.of if part else 1,
        )

    def _do(self, tasks: list[Task], view: View, makers: Mapping[str, Maker], done: dict[str, bytes]) -> None:
        """Add their receipts to those that are `done`, from the store where an earlier run has left them."""
        found, sizes = self.store.sizes(WORK), file_sizes(self.store)
        for task in tasks if all(maker.resumes for maker in makers.values()) else ():
            if task.receipt in found and (receipt := stored_receipt(self.store, task.receipt, sizes)):
                done[task.receipt] = receipt
        left = [task for task in tasks if not task.is_done_by(done.get(task.receipt))]
        if len(left) < len(tasks):
            say(f"Resuming: {len(tasks) - len(left):,} of {len(tasks):,} shards are finished")
        if not left:
            return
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
                phonemized=member.phonemized if catalog else {},
                has_stored_text=member.samples_have_phonemes,
                batch_size=self.batch_size,
                scratch=scratch,
            )
            workers, idx = min(self.workers, len(left)), catalog["idx"].to_numpy() if catalog else np.empty(0)
            _check_portable(makers if workers > 1 else {})
            with (
                progress("Deriving", sum(len(task.records) for task in left), "utterances") as advance,
                worker_pool(workers, common) as pool,
            ):
                entries = (
                    catalog.take(np.searchsorted(idx, task.records["idx"])) if catalog else None for task in left
                )
                made = in_order(map(pool.submit, repeat(run_task), left, entries), 2 * workers - 2)
                for task, receipt in zip(left, made, strict=True):
                    done[task.receipt] = receipt
                    advance(len(task.records))

    def _publish(self, order: Order, base: Snapshot, receipts: list[bytes]) -> tuple[str, list[str]] | None:
        """Return None if another writer has published first."""
        sides, store = Sides(base, order.recipe, base.rates), self.store
        for name in {
            *order.drops,
            *(name for name in order.made_by if is_users_name(name) and name not in order.fills),
        }:
            sides.by_name.pop(name, None)
        sides.extend(receipts, np.empty(0, int), order.made_by)
        if STATISTICS in order.made_by:
            tally = Tally()
            for speaker, emotion, split, sums in (each for receipt in receipts for each in summary_in(receipt).sums):
                tally.add((speaker, emotion), split, np.array(sums))
            sides.put_statistics(tally.table(), base.stored.utterances)
        lines = list(self._checked(order, base, sides))
        self._supersede(order)
        if sides.by_name == base.stored.derived_columns:
            finish(store, [], order.id)
            return base.version, [f"Nothing has changed: {store.url} stays at version {base.version}", *lines]
        provenance = {name: value for name, value in base.stored.provenance.items() if name != "entry"}
        own = {name: column for name, column in base.columns.items() if not column.is_derived}
        changes = {"columns": own | sides.by_name, "provenance": provenance | {"updates": base.version}}
        try:
            version = commit(store, base.version, order.id, base.stored.model_copy(update=changes), sides.files).version
        except StorageError:
            if read_head(store).version == base.version:
                raise
            say("Another writer has published a version meanwhile. Going on from that one")
            return None
        finish(store, [], order.id)
        return version, [f"Published {store.url}, version {version}", *lines]

    def _checked(self, order: Order, base: Snapshot, sides: Sides) -> Iterator[str]:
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
                if self.strict:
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
