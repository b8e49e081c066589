"""A worker's loop: fetch, check, decode, featurize and collate the batches that the plan gives it."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from ttsstream.batch.collate import Batch, collate
from ttsstream.batch.utterance import Utterance
from ttsstream.errors import DataError, SettingsError
from ttsstream.features.contours import energy, scaled_f0
from ttsstream.features.mel import log_mel
from ttsstream.features.prior import alignment_prior
from ttsstream.format.sample import Sample, checksum, decode_sample
from ttsstream.frontend import Frontend
from ttsstream.plan.epochs import PlannedBatch
from ttsstream.plan.hashing import key_of
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.sizing import round_up
from ttsstream.source import Source
from ttsstream.storage.read_ahead import read_ahead


class TextProcessor(Protocol):
    def encode_text(self, text: str, *, language: str, is_phonemized: bool) -> Any: ...


Tokenizer = Callable[[str], Any] | TextProcessor


@dataclass(frozen=True)
class Pipeline:
    source: Source
    frontend: Frontend
    options: PlanOptions
    tokenizer: Tokenizer | None

    def run(self, planned: Iterable[PlannedBatch]) -> Iterator[Batch]:
        shard_names = [shard.name for shard in self.source.manifest.shards]
        for batch, parts in read_ahead(self.source.store, shard_names, planned, attrgetter("records")):
            with _global_generators_restored() if self.tokenizer is not None else nullcontext():
                utterances = [
                    self._featurize(self._decode(record, data), record, batch.sweep)
                    for record, data in zip(batch.records, parts, strict=True)
                ]
            yield collate(utterances, batch.valid, *self._padded_lengths(batch, utterances))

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

    def _featurize(self, sample: Sample, record: np.void, sweep: int) -> Utterance:
        recipe, details, idx = self.frontend.recipe, sample.details, int(record["idx"])
        mel = log_mel(sample.waveform, recipe.audio.sample_rate, recipe.mel)
        if recipe.mel.noise:
            generator = np.random.default_rng(key_of("noise", self.options.seed, sweep, idx))
            mel += np.float32(recipe.mel.noise) * generator.standard_normal(mel.shape, np.float32)
        tokens = self._tokens(sample, sweep, idx)
        hertz, p_voiced = sample.pitch
        speaker = self.frontend.statistics[details["speaker"]]
        in_hertz = recipe.speakers.f0_stats == "hz"
        return Utterance(
            key=sample.key,
            idx=idx,
            audiopath=details["audio"],
            text_raw=sample.text,
            language=details["language"],
            speaker_id=self.frontend.speaker_ids[details["speaker"]],
            accent_id=self.frontend.accent_ids[details["language"]],
            statistics={
                "speaker_f0_mean": speaker.f0_mean if in_hertz else speaker.log_f0_mean,
                "speaker_f0_std": speaker.f0_std if in_hertz else speaker.log_f0_std,
                "speaker_energy_mean": speaker.energy_mean,
                "speaker_energy_std": speaker.energy_std,
            },
            tokens=tokens,
            mel=mel,
            contours={
                "f0": scaled_f0(hertz, recipe.f0, mean=speaker.f0_mean, std=speaker.f0_std),
                "voiced_mask": (hertz > 0).astype(np.float32),
                "p_voiced": p_voiced,
                "energy_avg": energy(mel, recipe.energy.kind),
            },
            prior=alignment_prior(mel.shape[1], len(tokens), recipe.prior),
        )

    def _tokens(self, sample: Sample, sweep: int, idx: int) -> NDArray[np.int64]:
        if self.tokenizer is None:
            return np.array(self.frontend._ids(sample.details["cleaned"]), np.int64)
        key = key_of("tokenizer", self.options.seed, sweep, idx)
        random.seed(key)
        np.random.seed(divmod(key, 2**32))
        torch.default_generator.manual_seed(key)
        if hasattr(self.tokenizer, "encode_text"):
            language, phonemized = sample.details["language"], sample.details["phonemized"]
            result = self.tokenizer.encode_text(sample.text, language=language, is_phonemized=phonemized)
        else:
            result = self.tokenizer(sample.text)
        try:
            tokens = np.asarray(list(result) if isinstance(result, bytes) else result)
        except ValueError:  # ragged
            tokens = np.empty(0)
        if tokens.ndim != 1 or not len(tokens) or tokens.dtype.kind not in "iu":
            raise SettingsError(
                f"The tokenizer returned {result!r:.80} for {sample.key}, {sample.text!r:.80}. "
                "It must return a flat sequence of one or more integer ids."
            )
        return tokens.astype(np.int64)

    def _padded_lengths(self, batch: PlannedBatch, utterances: list[Utterance]) -> tuple[int, int]:
        shapes, wordiest = self.options.shapes, max(utterances, key=lambda utterance: len(utterance.tokens))
        if batch.shape is None:
            frames = max(utterance.mel.shape[1] for utterance in utterances)
            return round_up(frames, shapes.frame_multiple), round_up(len(wordiest.tokens), shapes.token_multiple)
        if len(wordiest.tokens) > batch.shape.tokens:
            raise DataError(
                f"{wordiest.key} ({wordiest.audiopath}) has {len(wordiest.tokens)} tokens, but Shapes.max_tokens is "
                f"{shapes.max_tokens}. Raise it, or leave the utterance out with select.exclude_keys."
            )
        return batch.shape.frames, batch.shape.tokens


@contextmanager
def _global_generators_restored() -> Iterator[None]:
    """The user's code gets seeded generators; without workers, the trainer's own draws must not notice."""
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
