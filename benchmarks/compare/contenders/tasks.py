"""The workloads' batches as the peers make them, with soundfile, soxr and torch. The mel is made as in `features`.

A segment's level goes by the peak of its whole clip, which the tars do not state. So a peer decodes the whole clip,
unless it has an index of its own to keep the peak in. Only the segment is resampled and scaled, although Vocos's own
loader does both to the whole clip.
"""

import io
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
import torch
from numpy.typing import NDArray

from benchmarks.compare.contenders.features import Features, batch_of, sample_of
from benchmarks.compare.setups import Corpus
from benchmarks.corpus import F5_RATE, SEGMENT

Batch = dict[str, Any]
Sample = dict[str, Any]
MARGIN = 256  # samples that are resampled on each side of a segment
PEAK_DB = (-6, -1)
FLOORS = {"f5": 1e-5, "vocos": 1e-7}


@dataclass(frozen=True)
class IndexedClip:
    """A clip whose length and peak are known, and of which only a slice is decoded."""

    samples: int
    peak: float
    decode: Callable[[int, int], NDArray[np.float32]]  # from one sample up to another

    def __len__(self) -> int:
        return self.samples

    def __getitem__(self, part: slice) -> NDArray[np.float32]:
        return self.decode(part.start, min(part.stop, self.samples))


class Row(NamedTuple):
    idx: int
    text: str
    values: Any  # audio as [samples] or as an IndexedClip, or codes as [codebooks, frames]
    rate: int = 0  # of the audio


class Task:
    """Makes a workload's batches."""

    def __init__(self, corpus: Corpus) -> None:
        assert corpus.workload
        self._name, self._ending = corpus.workload.task, corpus.rows[0].path.suffix[1:]
        self._features, self._symbol_ids, self._random = Features(corpus), corpus.symbol_ids, random.Random(0)

    def decode(self, sample: Sample) -> Row:
        idx, text, file = int(sample["__key__"]), json.loads(sample["json"])["text"], io.BytesIO(sample[self._ending])
        if self._name == "tokens":
            return Row(idx, text, np.load(file))
        return Row(idx, text, *soundfile.read(file, dtype="float32"))

    def make_batch(self, rows: Any) -> Batch:
        """Take an iterable of rows, so that each clip's mel is made while its audio is in the CPU's cache."""
        make_item = {"f5": self._make_clip, "vocos": self._make_segment, "tokens": self._make_tokens}[self._name]
        items = [{"idx": row.idx, **make_item(row)} for row in rows]
        return {name: _stack([item[name] for item in items]) for name in items[0]}

    def _make_clip(self, row: Row) -> Batch:
        mel = self._make_mel(_resample(row.values, row.rate))
        return {"mel": mel, "output_lengths": mel.shape[1], "text_raw": row.text}

    def _make_segment(self, row: Row) -> Batch:
        if isinstance(clip := row.values, IndexedClip):
            peak = clip.peak
        else:
            peak = float(max(clip.max(), -clip.min()))
        gain, factor = 10 ** (self._random.uniform(*PEAK_DB) / 20) / peak, row.rate // F5_RATE
        start = self._random.randrange(len(clip) // factor - SEGMENT + 1)
        before = min(start, MARGIN)
        part = _resample(clip[(start - before) * factor : (start + SEGMENT + MARGIN) * factor], row.rate)
        audio = part[before : before + SEGMENT] * np.float32(gain)
        mel = self._make_mel(audio)
        return {"audio": audio[None], "mel": mel, "output_lengths": mel.shape[1]}

    def _make_tokens(self, row: Row) -> Batch:
        text = np.array([self._symbol_ids[character] for character in row.text])
        return {"text": text, "input_lengths": len(text), "codes": row.values, "codes_lengths": row.values.shape[1]}

    def _make_mel(self, audio: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._features.filter_bands(audio).clamp_(min=FLOORS[self._name]).log_().numpy()


def make_sample(corpus: Corpus, idx: int) -> Sample:
    """Return a row as the peers store it. A workload's row is a file and its JSON, as in Emilia's tars."""
    if not corpus.workload:
        return sample_of(corpus, idx)
    path, text = corpus.rows[idx]
    labels = {"text": text, "speaker": f"S{idx // 20:05d}", "language": "en"}
    return {"__key__": str(idx), path.suffix[1:]: path.read_bytes(), "json": json.dumps(labels).encode()}


def choose_batcher(corpus: Corpus, *, untuned: bool = False) -> Callable[[list[Sample]], Batch]:
    """Return the function that makes a batch of stored samples."""
    if not corpus.workload:
        return partial(batch_of, Features(corpus, untuned=untuned))
    task = Task(corpus)
    return lambda samples: task.make_batch(map(task.decode, samples))


def _resample(audio: NDArray[np.float32], rate: int) -> NDArray[np.float32]:
    return audio if rate == F5_RATE else np.asarray(soxr.resample(audio, rate, F5_RATE))


def _stack(values: list[Any]) -> Any:
    """Pad arrays on their last axis, and make integers int64. NumPy copies small rows faster than torch does."""
    first = values[0]
    if not isinstance(first, np.ndarray):
        return values if isinstance(first, str) else torch.tensor(values)
    shape = len(values), *first.shape[:-1], max(value.shape[-1] for value in values)
    padded = np.zeros(shape, np.float32 if first.dtype == np.float32 else np.int64)
    for row, value in zip(padded, values, strict=True):
        row[..., : value.shape[-1]] = value
    return torch.from_numpy(padded)
