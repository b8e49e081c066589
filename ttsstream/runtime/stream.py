"""A worker's loop: fetch, check, decode, featurize and collate the batches that the plan gives it."""

import logging
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice
from operator import attrgetter
from typing import Any

import numpy as np

from ttsstream.datasets.packed import PackedDataset
from ttsstream.errors import DataError, MissingFileError, SettingsError
from ttsstream.features.featurizer import Featurizer
from ttsstream.features.utterance import Utterance
from ttsstream.format.damage import NO_SHARD, Damage, decode_checked
from ttsstream.format.sample import Sample
from ttsstream.frontend.frontend import Frontend
from ttsstream.layouts.layout import Layout
from ttsstream.plan.epochs import Plan, PlannedBatch
from ttsstream.plan.sizing import round_up
from ttsstream.storage.read_ahead import read_ahead
from ttsstream.transforms.user_code import UserCode

POLICIES = ("raise", "skip")
PLACES = ("host", "device")  # where the features are made
STAND_IN_TRIES = 32


@dataclass(frozen=True)
class Pipeline:
    source: PackedDataset
    frontend: Frontend
    plan: Plan
    user: UserCode
    layout: Layout
    on_error: str
    features: str

    def run(self, planned: Iterable[PlannedBatch]) -> Generator[tuple[Any, Counter[str]], None, None]:
        """Yield a batch for each planned one, whatever is skipped, with the counts of what it took."""
        source, skips_left = self.source, self.source.store.storage.max_skips
        featurizer = Featurizer(self.frontend, self.plan.options.seed, self.user, self.layout.has_audio)
        with closing(read_ahead(source.shards, planned, attrgetter("records"))) as fetched:
            for batch, (parts, counts) in fetched:
                records = batch.records
                samples = [decode_checked(*pair, self.frontend.recipe) for pair in zip(records, parts, strict=True)]
                damage = {i: cause for i, cause in enumerate(samples) if isinstance(cause, Damage)}
                if damage:
                    counts["skips"] = self._skip_or_raise(batch, damage, skips_left)
                    skips_left -= counts["skips"]
                rows = [
                    (sample, int(idx))
                    for sample, idx in zip(samples, records["idx"], strict=True)
                    if isinstance(sample, Sample)
                ]
                rows = rows or [self._stand_in(batch, counts)]
                with self.user.generators_kept():
                    utterances = [featurizer.prepare(sample, idx, batch.sweep) for sample, idx in rows]
                    made = self._collate(batch, utterances, featurizer, counts)
                yield made, counts

    def _collate(
        self, batch: PlannedBatch, utterances: list[Utterance], featurizer: Featurizer, counts: Counter[str]
    ) -> Any:
        rows = list(islice(cycle(utterances), batch.shape.utterances)) if batch.shape else utterances
        frames, tokens = self._padded_lengths(batch, rows)
        valid = batch.valid - counts["skips"]
        counts.update(
            batches=1,
            utterances=valid,
            frames=sum(row.frames for row in rows[:valid]),
            padded_frames=len(rows) * frames,
            failed_augmentations=sum(row.augmentation_failed for row in rows[:valid]),
        )
        values_of = featurizer.features if self.features == "host" else featurizer.ingredients
        packed = self.layout.pack(rows, values_of, [i < valid for i in range(len(rows))], frames, tokens)
        return self.layout.arrange(packed) if self.features == "host" else packed

    def _skip_or_raise(self, batch: PlannedBatch, damage: dict[int, Damage], skips_left: int) -> int:
        """Return how many of the bad rows were meant to be trained on. A lost filler is no loss."""
        causes = list(damage.values())
        sentences = self.source.describe_damage(batch.records[list(damage)], causes)
        if self.on_error == "raise":
            raise (MissingFileError if causes[0] is NO_SHARD else DataError)(
                f"{sentences[0]} Restore the shard, leave the sample out with select.exclude_keys, "
                'or pass on_error="skip". `ttsstream verify` names all bad samples.'
            )
        lost = [sentence for i, sentence in zip(damage, sentences, strict=True) if i < batch.valid]
        if len(lost) > skips_left:
            raise DataError(
                f"{lost[-1]} That makes more than the {self.source.store.storage.max_skips:,} bad samples that a "
                "worker may skip in an epoch. Restore what `ttsstream verify` names, or raise Storage.max_skips."
            )
        for sentence in lost:
            logging.getLogger("ttsstream").warning(f"{sentence} It is skipped.")
        return len(lost)

    def _stand_in(self, batch: PlannedBatch, counts: Counter[str]) -> tuple[Sample, int]:
        """Find a filler for a batch that was lost whole. It is real speech, for trainers that ignore `valid`."""
        index, frames = self.plan.population.index, self.plan.population.frames
        fitting = np.flatnonzero(frames <= (batch.shape.frames if batch.shape else frames.max()))
        spread = batch.records["idx"][0] + np.arange(STAND_IN_TRIES) * len(fitting) // STAND_IN_TRIES
        candidates = index[fitting[np.unique(spread % len(fitting))]]
        for record in candidates[np.argsort(candidates["shard"] == batch.records["shard"][0], kind="stable")]:
            [(_, ([part], more))] = read_ahead(self.source.shards, [record], np.atleast_1d)
            counts.update(more)
            if isinstance(sample := decode_checked(record, part, self.frontend.recipe), Sample):
                return sample, int(record["idx"])
        raise DataError(
            f"{self.source.store.url}: a whole batch is bad, and so are the {len(candidates)} utterances that were "
            "tried in its place. Run `ttsstream verify` and restore the shards."
        )

    def _padded_lengths(self, batch: PlannedBatch, utterances: list[Utterance]) -> tuple[int, int]:
        shapes, wordiest = self.plan.options.shapes, max(utterances, key=lambda utterance: len(utterance.tokens))
        longest = max(utterances, key=lambda utterance: utterance.frames)
        frames = round_up(longest.frames, shapes.frame_multiple)
        room = batch.shape.frames if batch.shape else (self.plan.options.max_frames or 2**62) // len(utterances)
        if frames > room:
            raise SettingsError(
                f"Hooks.audio made {longest.key} {frames:,} frames long, but its batch has room for {room:,}. "
                "Size batches by batch_size alone, or stretch clips with augment.changes, which the plan allows for."
            )
        if batch.shape is None:
            return frames, round_up(len(wordiest.tokens), shapes.token_multiple)
        if len(wordiest.tokens) > batch.shape.tokens:
            raise DataError(
                f"{wordiest.key} ({wordiest.audiopath}) has {len(wordiest.tokens)} tokens, but Shapes.max_tokens is "
                f"{shapes.max_tokens}. Raise it, or leave the utterance out with select.exclude_keys."
            )
        return batch.shape.frames, batch.shape.tokens
