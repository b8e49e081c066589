"""A worker's loop: fetch, check, decode, featurize and collate the batches that the plan gives it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from ttsstream.batch.layouts import Layout
from ttsstream.batch.utterance import Utterance
from ttsstream.errors import DataError, SettingsError
from ttsstream.featurize import Featurizer
from ttsstream.format.sample import Sample, checksum, decode_sample
from ttsstream.front.frontend import Frontend
from ttsstream.plan.epochs import PlannedBatch
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.sizing import round_up
from ttsstream.source import Source
from ttsstream.storage.read_ahead import read_ahead
from ttsstream.user_code import UserCode


@dataclass(frozen=True)
class Pipeline:
    source: Source
    frontend: Frontend
    options: PlanOptions
    user: UserCode
    layout: Layout

    def run(self, planned: Iterable[PlannedBatch]) -> Iterator[Any]:
        shard_names = [shard.name for shard in self.source.manifest.shards]
        featurize = Featurizer(self.frontend, self.options.seed, self.user)
        for batch, parts in read_ahead(self.source.store, shard_names, planned, attrgetter("records")):
            with self.user.generators_kept():
                utterances = [
                    featurize(self._decode(record, data), int(record["idx"]), batch.sweep)
                    for record, data in zip(batch.records, parts, strict=True)
                ]
            valid = [i < batch.valid for i in range(len(utterances))]
            yield self.layout.collate(utterances, valid, *self._padded_lengths(batch, utterances))

    def _decode(self, record: np.void, data: memoryview) -> Sample:
        if len(data) != record["size"]:
            raise self._bad_sample(record, f"only {len(data):,} of its {record['size']:,} bytes are there")
        if checksum(data) != int(record["checksum"]):
            raise self._bad_sample(record, "its checksum does not match")
        sample = decode_sample(data)
        if (len(sample.audio), sample.pitch.shape[1]) != (
            record["samples"],
            self.frontend.recipe.frames(record["samples"]),
        ):
            raise self._bad_sample(record, "its length is not the one in the index")
        return sample

    def _bad_sample(self, record: np.void, cause: str) -> DataError:
        [entry] = self.source.look_up([int(record["idx"])], "key", "audio")
        shard = self.source.store.url_of(self.source.manifest.shards[record["shard"]].name)
        return DataError(
            f"{shard}: the sample {entry['key']} (from {entry['audio']}) at byte {record['offset']:,} is damaged: "
            f"{cause}. Restore the shard, or leave the sample out with select.exclude_keys."
        )

    def _padded_lengths(self, batch: PlannedBatch, utterances: list[Utterance]) -> tuple[int, int]:
        shapes, wordiest = self.options.shapes, max(utterances, key=lambda utterance: len(utterance.tokens))
        longest = max(utterances, key=lambda utterance: utterance.mel.shape[1])
        frames = round_up(longest.mel.shape[1], shapes.frame_multiple)
        room = batch.shape.frames if batch.shape else (self.options.max_frames or 2**62) // len(utterances)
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
