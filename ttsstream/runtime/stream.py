"""BatchStream: a worker's loop. It fetches, decodes, prepares, featurizes and collates the batches of its plan."""

import logging
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import cycle, islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ttsstream.datasets.dataset import Dataset
from ttsstream.datasets.selection import OUTSIZED_CURE
from ttsstream.errors import DataError, MissingFileError, SettingsError
from ttsstream.features.example import Setup
from ttsstream.features.feature import Axis
from ttsstream.format.damage import NO_SHARD, Damage
from ttsstream.format.sample import Sample
from ttsstream.plan.epochs import Plan, PlannedBatch
from ttsstream.plan.options import Shape
from ttsstream.plan.sizing import round_up
from ttsstream.recipe.model import Recipe
from ttsstream.runtime.collate import Collator, Lengths, Row, longest

POLICIES = ("raise", "skip")
STAND_IN_TRIES = 32


class OutsizedBatchError(SettingsError, MemoryError):
    pass


class Draft(NamedTuple):
    """A batch between two stages."""

    planned: PlannedBatch
    rows: list[Any]  # bytes, then samples with their idx and any reference's, then Examples, then Rows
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
        clips, count = list(zip(samples, records["idx"].tolist(), strict=True)), len(planned.records)
        rows = [
            (clips[i], clips[i if i + count in damage else (i + count) % len(clips)])
            for i in range(count)
            if i not in damage
        ]
        return draft._replace(rows=rows or [(self._stand_in(draft),) * 2], valid=draft.valid - lost)

    def prepare(self, draft: Draft) -> Draft:
        """Settle the audio: its rate, its level, any segment and any change."""
        sweep, refers = draft.planned.sweep, draft.planned.references is not None
        examples = [
            self._setup.example(sample, idx, sweep, other if refers else None) for (sample, idx), other in draft.rows
        ]
        draft.counts["self_references"] += refers * sum(
            clip[1] == other[1] for clip, other in draft.rows[: draft.valid]
        )
        draft.counts["failed_augmentations"] += sum(example.change is None for example in examples[: draft.valid])
        return draft._replace(rows=examples)

    def featurize(self, draft: Draft) -> Draft:
        """The rows put the work off until `collate` copies them, or `Row.made` asks for it."""
        shape = draft.planned.shape
        examples = islice(cycle(draft.rows), shape.utterances) if shape else draft.rows
        return draft._replace(rows=[self._collator.row(each, i < draft.valid) for i, each in enumerate(examples)])

    def collate(self, draft: Draft) -> tuple[Any, Counter[str]]:
        rows, padded = draft.rows, self._padded_lengths(draft.planned, draft.rows)
        references = [row.reference for row in rows if row.reference]
        frames = sum(row.lengths["frames"] for row in rows[: draft.valid])
        draft.counts.update(
            batches=1, utterances=draft.valid, frames=frames, padded_frames=len(rows) * padded["frames"]
        )
        try:
            return self._collator.collate(rows, padded, self._reference_lengths(references)), draft.counts
        except MemoryError as error:
            raise OutsizedBatchError(
                f"There is no memory for a batch of {len(rows):,} rows of {padded['frames']:,} frames and "
                f"{padded['tokens']:,} tokens, whose longest is {_longest_one(rows, 'frames')} ({error}). "
                + OUTSIZED_CURE
            ) from None

    def _skip_or_raise(self, batch: PlannedBatch, damage: dict[int, Damage]) -> int:
        """Return how many of the bad rows were meant to be trained on. A lost filler is no loss."""
        causes = list(damage.values())
        sentences = self._dataset.describe_damage(batch.fetched[list(damage)], causes)
        if self._on_error == "raise":
            raise (MissingFileError if causes[0] is NO_SHARD else DataError)(
                f"{sentences[0]} Restore the shard, leave the sample out with select.exclude_keys, "
                'or pass on_error="skip". `ttsstream verify` names all bad samples.'
            )
        lost = [sentence for i, sentence in zip(damage, sentences, strict=True) if i < batch.valid]
        self._skips_left -= len(lost)
        if self._skips_left < 0:
            raise DataError(
                f"{lost[-1]} That makes more than the {self._dataset.storage.max_skips:,} bad samples that a "
                "worker may skip in an epoch. Restore what `ttsstream verify` names, or raise Storage.max_skips."
            )
        for sentence in lost:
            logging.getLogger("ttsstream").warning(f"{sentence} It is skipped.")
        for i, sentence in zip(damage, sentences, strict=True):
            if i >= len(batch.records):
                logging.getLogger("ttsstream").warning(
                    f"{sentence} The utterance that refers to it gets itself instead."
                )
        return len(lost)

    def _stand_in(self, draft: Draft) -> tuple[Sample, int]:
        """Find a filler for a batch that was lost whole. It is real speech, for trainers that ignore `valid`."""
        batch, index, frames = draft.planned, self._plan.population.index, self._plan.population.frames
        fitting = np.flatnonzero(frames <= (batch.shape.frames if batch.shape else frames.max()))
        spread = batch.records["idx"][0] + np.arange(STAND_IN_TRIES) * len(fitting) // STAND_IN_TRIES
        candidates = index[fitting[np.unique(spread % len(fitting))]]
        for record in candidates[np.argsort(candidates["shard"] == batch.records["shard"][0], kind="stable")]:
            [(_, ([part], more))] = self._dataset.fetch([record], np.atleast_1d)
            draft.counts.update(more)
            if isinstance(sample := self._dataset.decode(record, part, self._rate), Sample):
                return sample, int(record["idx"])
        raise DataError(
            f"{self._dataset.url}: a whole batch is bad, and so are the {len(candidates)} utterances that were "
            "tried in its place. Run `ttsstream verify` and restore the shards."
        )

    def _padded_lengths(self, batch: PlannedBatch, rows: list[Row]) -> Lengths:
        shape, options, most = batch.shape, self._plan.options, longest(rows)
        frames = round_up(most["frames"], options.shapes.frame_multiple)
        room = shape.frames if shape else (options.max_frames or 2**62) // len(rows)
        if frames > room:
            raise SettingsError(
                f"Hooks.audio made {_longest_one(rows, 'frames')} {frames:,} frames long, but its batch has room "
                f"for {room:,}. Size batches by batch_size alone, or stretch clips with augment.changes, which the "
                "plan allows for."
            )
        if shape and most["tokens"] > shape.tokens:
            raise DataError(
                f"{_longest_one(rows, 'tokens')} has {most['tokens']} tokens, but Shapes.max_tokens is "
                f"{options.shapes.max_tokens}. Raise it, or leave the utterance out with select.exclude_keys."
            )
        return self._rounded(most, shape, self._setup.recipe)

    def _reference_lengths(self, rows: list[Row]) -> Lengths | None:
        """Under fixed shapes they get the largest, since any clip of the speaker may come."""
        if not rows:
            return None
        recipe, shape = self._setup.of_references.recipe, max(self._plan.shapes, default=None, key=attrgetter("frames"))
        if shape:
            shape = shape._replace(
                frames=round_up(self._plan.most_reference_frames, self._plan.options.shapes.frame_multiple)
            )
        return self._rounded(longest(rows), shape, recipe)

    def _rounded(self, most: Lengths, shape: Shape | None, recipe: Recipe) -> Lengths:
        multiples = self._plan.options.shapes
        frames = max(shape.frames if shape else 0, round_up(most["frames"], multiples.frame_multiple))
        tokens = max(shape.tokens if shape else 0, round_up(most["tokens"], multiples.token_multiple))
        # The audio's padded length gives that many frames too, for models that make their own mel from it.
        are_segments = most["samples"] == recipe.segment.samples and recipe.segment.short != "keep"
        is_tight = frames == most["frames"] and (are_segments or (not shape and multiples.frame_multiple == 1))
        return {
            "frames": frames,
            "tokens": tokens,
            "samples": most["samples"] if is_tight else recipe.mel.most_samples(frames),
        }


def _longest_one(rows: list[Row], axis: Axis) -> str:
    row = max(rows, key=lambda row: row.lengths[axis])
    return f"{row.key} ({row.audiopath})"
