"""BatchStream: a worker's loop. It fetches, decodes, prepares, featurizes and collates the batches of its plan."""

import logging
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import cycle, islice, zip_longest
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ttsstream.data.dataset import Dataset
from ttsstream.data.selection import OUTSIZED_CURE
from ttsstream.errors import DataError, MissingFileError, SettingsError
from ttsstream.features.example import Clip, Setup
from ttsstream.format.damage import NO_SHARD, Damage
from ttsstream.format.sample import Sample
from ttsstream.loading.collate import Collator
from ttsstream.loading.lengths import name_longest, padded_lengths, reference_lengths
from ttsstream.plan.epochs import Plan, PlannedBatch

POLICIES = ("raise", "skip")
STAND_IN_TRIES = 32


class OutsizedBatchError(SettingsError, MemoryError):
    pass


class Draft(NamedTuple):
    """A batch between two stages."""

    planned: PlannedBatch
    rows: list[Any]  # bytes, then Clips, then Examples, then Rows
    valid: int  # the rows after this many are fillers
    counts: Counter[str]  # what it took so far


class BatchStream:
    """It serves one worker for one epoch."""

    def __init__(self, dataset: Dataset, plan: Plan, setup: Setup, collator: Collator, on_error: str) -> None:
        self._dataset, self._plan, self._setup, self._collator = dataset, plan, setup, collator
        self._rate = setup.recipe.audio.sample_rate
        self._on_error, self._skips_left = on_error, dataset.storage.max_skips

    def run(self, planned: Iterable[PlannedBatch]) -> Generator[tuple[Any, Counter[str]], None, None]:
        """Yield a batch for each planned one, whatever is skipped, with the counts of what it took."""
        with closing(self.fetch(planned)) as drafts:
            for draft in drafts:
                yield self.collate(self.featurize(self.prepare(self.decode(draft))))

    def fetch(self, planned: Iterable[PlannedBatch]) -> Generator[Draft, None, None]:
        with closing(self._dataset.fetch(planned, attrgetter("fetched"))) as fetched:
            for batch, (parts, counts) in fetched:
                yield Draft(batch, parts, batch.valid, counts)

    def decode(self, draft: Draft) -> Draft:
        planned, records = draft.planned, draft.planned.fetched
        samples = [self._dataset.decode(*pair, self._rate) for pair in zip(records, draft.rows, strict=True)]
        damage = {i: cause for i, cause in enumerate(samples) if isinstance(cause, Damage)}
        lost = self._skip_or_raise(planned, damage) if damage else 0
        draft.counts["skips"] += lost + planned.skipped
        clips = [
            Clip(sample, idx) if isinstance(sample, Sample) else None
            for sample, idx in zip(samples, records["idx"].tolist(), strict=True)
        ]
        own, references = clips[: len(planned.records)], clips[len(planned.records) :]
        pairs = [(clip, reference) for clip, reference in zip_longest(own, references) if clip]
        pairs = pairs or [(self._stand_in(draft), None)]
        rows = [clip._replace(reference=reference or clip) if references else clip for clip, reference in pairs]
        return draft._replace(rows=rows, valid=draft.valid - lost)

    def prepare(self, draft: Draft) -> Draft:
        """Settle the audio: its rate, its level, any segment and any change."""
        examples = [self._setup.example(clip, draft.planned.sweep) for clip in draft.rows]
        draft.counts.update(
            failed_augmentations=sum(each.change is None for each in examples[: draft.valid]),
            self_references=sum(each.reference.idx == each.idx for each in examples[: draft.valid] if each.reference),
        )
        return draft._replace(rows=examples)

    def featurize(self, draft: Draft) -> Draft:
        """The rows put the work off until `collate` copies them, or `Row.made` asks for it."""
        shape = draft.planned.shape
        examples = islice(cycle(draft.rows), shape.utterances) if shape else draft.rows
        return draft._replace(rows=[self._collator.row(each, i < draft.valid) for i, each in enumerate(examples)])

    def collate(self, draft: Draft) -> tuple[Any, Counter[str]]:
        rows, padded = draft.rows, padded_lengths(draft.rows, draft.planned.shape, self._plan)
        frames = sum(row.lengths["frames"] for row in rows[: draft.valid])
        draft.counts.update(
            batches=1, utterances=draft.valid, frames=frames, padded_frames=len(rows) * padded["frames"]
        )
        try:
            return self._collator.collate(rows, padded, reference_lengths(rows, self._plan)), draft.counts
        except MemoryError as error:
            raise OutsizedBatchError(
                f"There is no memory for a batch of {len(rows):,} rows of {padded['frames']:,} frames and "
                f"{padded['tokens']:,} tokens, whose longest is {name_longest(rows, 'frames')} ({error}). "
                + OUTSIZED_CURE
            ) from None

    def _skip_or_raise(self, batch: PlannedBatch, damage: dict[int, Damage]) -> int:
        """Return how many of the bad rows were meant to be trained on. A lost filler is no loss."""
        causes = list(damage.values())
        sentences = self._dataset.describe_damage(batch.fetched[list(damage)], causes)
        if self._on_error == "raise":
            raise (MissingFileError if causes[0] == NO_SHARD else DataError)(
                f"{sentences[0]} {self._dataset.cure_for(causes[0])}, leave the sample out with select.exclude_keys, "
                'or pass on_error="skip". `ttsstream verify` names all bad samples.'
            )
        lost = [sentence for i, sentence in zip(damage, sentences, strict=True) if i < batch.valid]
        self._skips_left -= len(lost)
        if self._skips_left < 0:
            raise DataError(
                f"{lost[-1]} That makes more than the {self._dataset.storage.max_skips:,} bad samples that a "
                "worker may skip in an epoch. Restore what `ttsstream verify` names, or raise Storage.max_skips."
            )
        for i, sentence in zip(damage, sentences, strict=True):
            if i < batch.valid or i >= len(batch.records):
                outcome = (
                    "It is skipped." if i < batch.valid else "The utterance that refers to it gets itself instead."
                )
                logging.getLogger("ttsstream").warning(f"{sentence} {outcome}")
        return len(lost)

    def _stand_in(self, draft: Draft) -> Clip:
        """Find a filler for a batch that was lost whole. It is real speech, for trainers that ignore `valid`."""
        batch, index, frames = draft.planned, self._plan.population.index, self._plan.population.frames
        fitting = np.flatnonzero(frames <= (batch.shape.frames if batch.shape else frames.max()))
        spread = batch.records["idx"][0] + np.arange(STAND_IN_TRIES) * len(fitting) // STAND_IN_TRIES
        candidates = index[fitting[np.unique(spread % len(fitting))]]
        for record in candidates[np.argsort(candidates["shard"] == batch.records["shard"][0], kind="stable")]:
            [(_, ([parts], more))] = self._dataset.fetch([record], np.atleast_1d)
            draft.counts.update(more)
            if isinstance(sample := self._dataset.decode(record, parts, self._rate), Sample):
                return Clip(sample, int(record["idx"]))
        raise DataError(
            f"{self._dataset.url}: a whole batch is bad, and so are the {len(candidates)} utterances that were "
            "tried in its place. Run `ttsstream verify` and restore the shards."
        )
