"""The usual FastPitch or RAD-MMM loader: a file per utterance, STFT by convolution, cached f0, interpolated prior.

It skips what the originals compute and never use, such as the phase, and it does not clean the text at each visit.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import scipy.io.wavfile
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader

from benchmarks.compare.contenders.features import Features, Item, collate
from benchmarks.compare.contenders.features import prepare as prepare
from benchmarks.compare.setups import Corpus, Setup
from benchmarks.corpus import BATCH_SIZE, HOP, N_FFT

RESUMES_BY = "torchdata's StatefulDataLoader"


class ClassicDataset(Dataset[Item]):
    def __init__(self, corpus: Corpus) -> None:
        self.rows, self.features = corpus.rows, Features(corpus, untuned=True)
        fourier = np.fft.rfft(np.eye(N_FFT), axis=0) * self.features.window.numpy()
        self.basis = torch.tensor(np.vstack([fourier.real, fourier.imag])[:, None], dtype=torch.float32)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, idx: int) -> Item:
        path, text = self.rows[idx]
        audio = torch.from_numpy(scipy.io.wavfile.read(path)[1].astype(np.float32)) / 32768
        padded = functional.pad(audio[None, None], (N_FFT // 2, N_FFT // 2), mode="reflect")
        real, imaginary = functional.conv1d(padded, self.basis, stride=HOP)[0].chunk(2)
        pitch = torch.load(path.with_suffix(".pt"), weights_only=True)
        return self.features.item(idx, self.features.bank @ torch.sqrt(real**2 + imaginary**2), text, *pitch)


def write(corpus: Corpus) -> None:
    for (path, _), pitch in zip(corpus.rows, corpus.pitches, strict=True):
        torch.save(torch.from_numpy(pitch), path.with_suffix(".pt"))


def loader(setup: Setup, endless: bool) -> Iterable[Item]:
    data = ClassicDataset(setup.corpus)
    sampler = RandomSampler(data, num_samples=10**9 if endless else None)
    return DataLoader(data, BATCH_SIZE, sampler=sampler, num_workers=setup.contender.workers, collate_fn=collate)


def state_after(setup: Setup, steps: int) -> Any:
    """The state is only the sampler's, so the rows' numbers can stand in for the rows."""
    numbers: Any = StatefulDataLoader(range(len(setup.corpus.rows)), BATCH_SIZE, shuffle=True)
    list(islice(numbers, steps))
    return numbers.state_dict()


def resumed(setup: Setup, state: Any) -> Any:
    batches = StatefulDataLoader(ClassicDataset(setup.corpus), BATCH_SIZE, shuffle=True, collate_fn=collate)
    batches.load_state_dict(state)
    return batches
