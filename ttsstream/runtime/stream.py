"""BatchStream: a worker's loop. It fetches, decodes, prepares, featurizes and collates the batches of its plan."""

import logging
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from itertools import cycle, islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ttsstream.datasets.dataset import Dataset
from ttsstream.datasets.selection import OUTSIZED_CURE
from ttsstream.errors import DataError, MissingFileError, SettingsError
from ttsstream.features.example import Example
from ttsstream.features.feature import Axis
from ttsstream.format.damage import NO_SHARD, Damage
from ttsstream.format.sample import Sample
from ttsstream.plan.epochs import Plan, PlannedBatch
from ttsstream.plan.sizing import round_up
from ttsstream.runtime.collate import Collator, Row, longest

POLICIES = ("raise", "skip")
STAND_IN_TRIES = 32


class OutsizedBatchError(SettingsError, MemoryError):
    pass


class Draft(NamedTuple):
    """A batch between two stages."""

    planned: PlannedBatch
    rows: list[Any]  # bytes, then samples with their idx, then Examples, then Rows
    valid: int  # the rows after this many are fillers
    counts: Counter[str]  # what it took so far


class BatchStream:
    """It serves one worker for one epoch. `example` makes an Example of a sample, its idx and the sweep."""

    def __init__(
        self, dataset: Dataset, plan: Plan, example: Callable[..., Example], collator: Collator, on_error: str
    ) -> None:
        self._dataset, self._plan, self._example, self._collator = dataset, plan, example, collator
        self._on_error, self._skips_left = on_error, dataset.storage.max_skips

    def run(self, planned: Iterable[PlannedBatch]) -> Generator[tuple[Any, Counter[str]], None, None]:
        """Yield a batch for each planned one, whatever is skipped, with the counts of what it took."""
        with closing(self.fetch(planned)) as drafts:
            for draft in drafts:
                yield self.collate(self.featurize(self.prepare(self.decode(draft))))

    def fetch(self, planned: Iterable[PlannedBatch]) -> Generator[Draft, None, None]:
        with closing(self._dataset.fetch(planned, attrgetter("records"))) as fetched:
            for batch, (parts, counts) in fetched:
                yield Draft(batch, parts, batch.valid, counts)

    def decode(self, draft: Draft) -> Draft:
        records = draft.planned.records
        samples = list(map(self._dataset.decode, records, draft.rows))
        damage = {i: cause for i, cause in enumerate(samples) if isinstance(cause, Damage)}
        lost = self._skip_or_raise(draft.planned, damage) if damage else 0
        draft.counts["skips"] += lost + draft.planned.skipped
        rows = [pair for pair in zip(samples, records["idx"].tolist(), strict=True) if isinstance(pair[0], Sample)]
        return draft._replace(rows=rows or [self._stand_in(draft)], valid=draft.valid - lost)

    def prepare(self, draft: Draft) -> Draft:
        """Do what decides the lengths: the text, and any change to the audio."""
        examples = [self._example(sample, idx, sweep=draft.planned.sweep) for sample, idx in draft.rows]
        draft.counts["failed_augmentations"] += sum(example.change is None for example in examples[: draft.valid])
        return draft._replace(rows=examples)

    def featurize(self, draft: Draft) -> Draft:
        """The rows put the work off until `collate` copies them, or `Row.made` asks for it."""
        shape = draft.planned.shape
        examples = islice(cycle(draft.rows), shape.utterances) if shape else draft.rows
        return draft._replace(rows=[self._collator.row(each, i < draft.valid) for i, each in enumerate(examples)])

    def collate(self, draft: Draft) -> tuple[Any, Counter[str]]:
        rows, padded = draft.rows, self._padded_lengths(draft.planned, draft.rows)
        frames = sum(row.lengths["frames"] for row in rows[: draft.valid])
        draft.counts.update(
            batches=1, utterances=draft.valid, frames=frames, padded_frames=len(rows) * padded["frames"]
        )
        try:
            return self._collator.collate(rows, padded), draft.counts
        except MemoryError as error:
            raise OutsizedBatchError(
                f"There is no memory for a batch of {len(rows):,} rows of {padded['frames']:,} frames and "
                f"{padded['tokens']:,} tokens, whose longest is {_key_of_longest(rows, 'frames')} ({error}). "
                + OUTSIZED_CURE
            ) from None

    def _skip_or_raise(self, batch: PlannedBatch, damage: dict[int, Damage]) -> int:
        """Return how many of the bad rows were meant to be trained on. A lost filler is no loss."""
        causes = list(damage.values())
        sentences = self._dataset.describe_damage(batch.records[list(damage)], causes)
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
            if isinstance(sample := self._dataset.decode(record, part), Sample):
                return sample, int(record["idx"])
        raise DataError(
            f"{self._dataset.url}: a whole batch is bad, and so are the {len(candidates)} utterances that were "
            "tried in its place. Run `ttsstream verify` and restore the shards."
        )

    def _padded_lengths(self, batch: PlannedBatch, rows: list[Row]) -> dict[Axis, int]:
        shape, options, most = batch.shape, self._plan.options, longest(rows)
        frames = round_up(most["frames"], options.shapes.frame_multiple)
        room = shape.frames if shape else (options.max_frames or 2**62) // len(rows)
        if frames > room:
            raise SettingsError(
                f"Hooks.audio made {_key_of_longest(rows, 'frames')} {frames:,} frames long, but its batch has room "
                f"for {room:,}. Size batches by batch_size alone, or stretch clips with augment.changes, which the "
                "plan allows for."
            )
        if shape and most["tokens"] > shape.tokens:
            raise DataError(
                f"{_key_of_longest(rows, 'tokens')} has {most['tokens']} tokens, but Shapes.max_tokens is "
                f"{options.shapes.max_tokens}. Raise it, or leave the utterance out with select.exclude_keys."
            )
        frames, tokens = shape[1:] if shape else (frames, round_up(most["tokens"], options.shapes.token_multiple))
        # The audio's padded length gives that many frames too, for models that make their own mel from it.
        is_tight = not shape and options.shapes.frame_multiple == 1
        samples = most["samples"] if is_tight else frames * self._collator.recipe.mel.hop_length - 1
        return {"frames": frames, "tokens": tokens, "samples": samples}


def _key_of_longest(rows: list[Row], axis: Axis) -> str:
    return max(rows, key=lambda row: row.lengths[axis]).key
