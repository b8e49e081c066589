"""BatchStream: a worker's loop. It fetches, decodes, prepares and collates the batches of its plan."""

import logging
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import cycle, islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ttsstream.audio.encoded import UndecodableError
from ttsstream.data.mix import Arrived
from ttsstream.data.selection import OUTSIZED_FIX
from ttsstream.data.view import View
from ttsstream.errors import DataError, MissingFileError, SettingsError, counted
from ttsstream.features.origin import LAYOUT_KEY
from ttsstream.features.resolve import Resolution
from ttsstream.features.utterance import Setup, Utterance
from ttsstream.format.damage import NO_SHARD, Damage
from ttsstream.format.records import Index
from ttsstream.format.sample import Sample
from ttsstream.loading.collate import Collator
from ttsstream.loading.lengths import (
    ArrayPadding,
    longest,
    name_longest,
    padded_lengths,
    padded_reference_lengths,
    round_lengths,
)
from ttsstream.loading.packing import Packer, Packing
from ttsstream.loading.padding import Lengths, RowLengths
from ttsstream.loading.token_batches import TokenBatches
from ttsstream.plan.epochs import Plan, PlannedBatch
from ttsstream.plan.options import FixedShape

POLICIES = ("raise", "skip")
FILLER_TRIES = 32
log = logging.getLogger("ttsstream")


class OutsizedBatchError(SettingsError, MemoryError):
    """A batch does not fit into the memory."""


class Decoded(NamedTuple):
    """A planned batch's samples, without the damaged ones."""

    planned: PlannedBatch
    samples: list[Sample]
    references: list[Sample | None]  # one for each sample
    records: Index  # one for each sample
    places: list[int]  # of each sample among the planned records
    valid: int  # the samples after this many are fillers
    counts: Counter[str]  # what the batch has taken so far, for the loader's `stats`


class BatchStream:
    """Makes one worker's batches of one epoch. `run` is the whole loop, and each of its steps is a method."""

    def __init__(
        self, view: View, plan: Plan, setup: Setup, collator: Collator, on_error: str, packing: Packing | None = None
    ) -> None:
        self._view, self._plan, self._setup, self.collator = view, plan, setup, collator
        self._on_error, self._skips_left = on_error, view.mix.storage.max_skips
        self._token_batches = TokenBatches(view, setup, collator)
        self._arrays = ArrayPadding(collator.resolution, plan.options.shapes)
        self._packer = packing and Packer(packing, plan.options.batch_size or 1, view.recipe.batch.pad or {})

    def run(self, planned: Iterable[PlannedBatch]) -> Generator[tuple[Any, Counter[str]], None, None]:
        """Yield a batch for each planned one, whatever is skipped, with the counts of what it took."""
        with closing(self.fetch(planned)) as fetched:
            for batch, arrived in fetched:
                yield self._make_from_entries(batch, arrived) or self._make_from_utterances(batch, arrived)

    def _make_from_entries(self, planned: PlannedBatch, arrived: Arrived) -> tuple[Any, Counter[str]] | None:
        """Make a batch of tokens the quick way, if it is an ordinary one."""
        rows = None if self._packer else self._token_batches.compute(planned, arrived)
        if rows is None:
            return None
        padded = round_lengths(longest(rows.lengths), None, self._plan.options.shapes, self._setup.recipe)
        arrived.counts["skips"] += planned.skipped
        _count_batch(arrived.counts, planned.valid, rows.lengths, padded)
        return self.collator.deliver(self.collator.pad(rows, padded, self._arrays.widths(None))), arrived.counts

    def _make_from_utterances(self, planned: PlannedBatch, arrived: Arrived) -> tuple[Any, Counter[str]]:
        try:
            decoded = self.decode(planned, arrived, lazily=True)
            return self.collate(decoded, self.prepare(decoded)), decoded.counts
        except UndecodableError:  # decoding all audio first shows which samples are bad
            decoded = self.decode(planned, arrived)
            return self.collate(decoded, self.prepare(decoded)), decoded.counts

    def fetch(self, planned: Iterable[PlannedBatch]) -> Generator[tuple[PlannedBatch, Arrived], None, None]:
        """Yield each batch with the bytes of its utterances, and then of their references. It reads ahead."""
        return self._view.mix.fetch(planned, attrgetter("fetched"))

    def decode(self, planned: PlannedBatch, arrived: Arrived, *, lazily: bool = False) -> Decoded:
        """Decode a batch's samples, and pair each with its reference.

        If `lazily` is set, each audio file is decoded when its row is made, and only as far as that row needs.
        """
        results = self._view.decode_all(planned.fetched, arrived.parts, lazily=lazily)
        damage = {row: cause for row, cause in enumerate(results) if isinstance(cause, Damage)}
        if damage and lazily:  # find all that is bad at once, so that nothing is skipped twice
            return self.decode(planned, arrived)
        count = len(planned.records)
        # An utterance that has chosen its reference can have no other.
        needs_reference = self._view.recipe.reference.from_ is not None
        unusable = {row % count for row in damage if row < count or needs_reference}
        lost = self._skip_or_raise(planned, damage, unusable) if damage else 0
        counts = arrived.counts.copy()
        counts["skips"] += lost + planned.skipped

        samples, references, places = list[Sample](), list[Sample | None](), list[int]()
        for row, sample in enumerate(results[:count]):
            if isinstance(sample, Sample) and row not in unusable:
                reference = results[count + row] if len(results) > count else None
                samples.append(sample)
                references.append(sample if isinstance(reference, Damage) else reference)
                places.append(row)
        if not samples:
            record, sample, reference = self._find_filler(planned, counts)
            return Decoded(planned, [sample], [reference], record, [0], 0, counts)
        return Decoded(planned, samples, references, planned.records.take(places), places, planned.valid - lost, counts)

    def prepare(self, decoded: Decoded) -> list[Utterance]:
        """Make the utterances, which chooses their segments and runs the transforms."""
        utterances = [
            Utterance(sample, self._setup, decoded.planned.sweep, reference=reference)
            for sample, reference in zip(decoded.samples, decoded.references, strict=True)
        ]
        for utterance in utterances[: decoded.valid] if self._setup.transforms or self._setup.of_references else ():
            if self._setup.transforms and utterance.signal.change is None:
                decoded.counts["failed_augmentations"] += 1
            if utterance.reference is not None and utterance.reference.idx == utterance.idx:
                decoded.counts["self_references"] += 1
        return utterances

    def collate(self, decoded: Decoded, utterances: list[Utterance]) -> Any:
        """Compute the utterances' features, and pad them into a batch."""
        if self._packer:
            return self._pack(decoded, utterances, self._packer)
        collator, resolution, fixed = self.collator, self.collator.resolution, decoded.planned.fixed
        shape = decoded.planned.shape
        rows = list(islice(cycle(utterances), shape.utterances)) if shape else utterances  # a fixed shape gets fillers
        lengths = collator.lengths_of(rows, resolution)
        padded = padded_lengths(rows, lengths, shape, self._plan)
        _count_batch(decoded.counts, decoded.valid, lengths, padded)
        order = collator.order(lengths)
        ordered = [rows[place] for place in order]
        try:
            batch = collator.make(
                ordered, [place < decoded.valid for place in order], padded, resolution, self._arrays.widths(fixed)
            )
            if resolution.reference:
                batch["_references"] = self._collate_references(ordered, resolution.reference, fixed)
            return collator.deliver(batch)
        except MemoryError as error:
            raise OutsizedBatchError(
                f"There is no memory for a batch of {counted(len(rows), 'row')} of {padded['frames']:,} frames and "
                f"{padded['tokens']:,} tokens, whose longest is {name_longest(rows, lengths, 'frames')} ({error}). "
                + OUTSIZED_FIX
            ) from None

    def _pack(self, decoded: Decoded, utterances: list[Utterance], packer: Packer) -> Any:
        assert decoded.planned.packs is not None
        packs, lengths = decoded.planned.packs[decoded.places].tolist(), decoded.records["length"].tolist()
        batch = packer.make(utterances, lengths, packs, decoded.valid)
        is_token = batch["sequence_ids"].numpy() >= 0
        counts = {
            "batches": 1,
            "utterances": decoded.valid,
            "frames": int(is_token.sum()),
            "padded_frames": is_token.size,
        }
        decoded.counts.update(counts)
        return self.collator.deliver(batch | {LAYOUT_KEY.name: [utterances[0].compute(LAYOUT_KEY)]})

    def _collate_references(
        self, rows: list[Utterance], resolution: Resolution, fixed: FixedShape | None
    ) -> dict[str, Any]:
        references = [row.reference for row in rows if row.reference is not None]
        padded = padded_reference_lengths(self.collator.lengths_of(references, resolution), fixed, self._plan)
        widths = self._arrays.widths(fixed, of_references=True)
        return self.collator.make(references, [True] * len(references), padded, resolution, widths)

    def _skip_or_raise(self, batch: PlannedBatch, damage: dict[int, Damage], unusable: set[int]) -> int:
        """Apply `on_error`, and return how many of the `unusable` rows were meant to be trained on."""
        causes = list(damage.values())
        sentences = self._view.mix.describe_damage(batch.fetched[list(damage)], causes)
        if self._on_error == "raise":
            raise (MissingFileError if causes[0] == NO_SHARD else DataError)(
                f"{sentences[0]} {self._view.mix.fix_for(causes[0])}, leave the sample out with select.exclude_keys, "
                'or pass on_error="skip". `ttsstream verify` names all bad samples.'
            )
        lost = sum(row < batch.valid for row in unusable)
        self._skips_left -= lost
        if self._skips_left < 0:
            raise DataError(
                f"{sentences[0]} That makes more than the "
                f"{counted(self._view.mix.storage.max_skips, 'bad sample')} that a worker may skip in an epoch. "
                "Restore what `ttsstream verify` names, or raise Storage.max_skips."
            )
        for i, sentence in zip(damage, sentences, strict=True):
            if i < batch.valid:
                log.warning(f"{sentence} It is skipped.")
            elif i >= len(batch.records):  # a reference. Between the two are fillers, which are no loss
                fate = "is skipped" if i - len(batch.records) in unusable else "gets itself instead"
                log.warning(f"{sentence} The utterance that refers to it {fate}.")
        return lost

    def _find_filler(self, batch: PlannedBatch, counts: Counter[str]) -> tuple[Index, Sample, Sample]:
        """Return the record, the sample and the reference of a filler for a batch that was lost whole.

        It is real speech, for trainers that ignore `valid`.
        """
        candidates = self._choose_filler_candidates(batch)
        for record in candidates[:, None]:
            reference = self._plan.references_of(record, batch.sweep)
            records = record if reference is None else np.concatenate([record, reference])
            [(_, arrived)] = self._view.mix.fetch([records], np.atleast_1d)
            counts.update(arrived.counts)
            samples = [each for each in self._view.decode_all(records, arrived.parts) if isinstance(each, Sample)]
            if len(samples) == len(records):
                return record, samples[0], samples[-1]
        raise DataError(
            f"{self._view.mix.url}: a whole batch is bad, and so is every utterance that was tried in its place "
            f"({len(candidates)} in all). Run `ttsstream verify` and restore the shards."
        )

    def _choose_filler_candidates(self, batch: PlannedBatch) -> Index:
        """Return a few records that fit the batch, from all over the index. Those of its own shard come last."""
        population, first = self._plan.population, batch.records[0]
        index = population.index
        fits = population.frames <= (batch.fixed.longest if batch.fixed else np.inf)
        if population.skips:
            fits &= ~np.isin(index["idx"], population.skips.idx)
        rows = np.flatnonzero(fits)
        if len(rows):  # evenly spaced, from a start that differs between batches
            places = first["idx"] + np.arange(FILLER_TRIES) * len(rows) // FILLER_TRIES
            rows = rows[np.unique(places % len(rows))]
        return np.asarray(index[rows[np.argsort(index["shard"][rows] == first["shard"], kind="stable")]])


def _count_batch(counts: Counter[str], valid: int, lengths: RowLengths, padded: Lengths) -> None:
    """Add what a batch holds to its counts. The rows after the first `valid` are fillers."""
    counts["batches"], counts["utterances"] = 1, valid
    counts["frames"], counts["padded_frames"] = (
        sum(lengths["frames"][:valid]),
        len(lengths["frames"]) * padded["frames"],
    )
