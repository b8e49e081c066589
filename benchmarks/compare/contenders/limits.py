"""Parts of the work, alone. They make no batches, and only tell how many frames they have done."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np
import scipy.fft
import scipy.io.wavfile

from benchmarks.compare.setups import Setup
from benchmarks.corpus import BATCH_SIZE, HOP, N_FFT


def loader(setup: Setup, endless: bool) -> Iterator[dict[str, Any]]:
    counts = _ffts() if setup.contender.variant == "ffts" else _reading(setup)
    while True:
        yield {"output_lengths": np.array(list(islice(counts, BATCH_SIZE)))}


def _ffts() -> Iterator[int]:
    """The host path's FFTs, on a block that stays in the CPU's cache."""
    block = np.random.default_rng(0).standard_normal((64, N_FFT), np.float32)
    while True:
        scipy.fft.rfft(block)
        yield len(block)


def _reading(setup: Setup) -> Iterator[int]:
    """Each WAV file from the page cache to float32, without a check, padding or f0."""
    for path, _ in cycle(setup.corpus.rows):
        yield 1 + len(scipy.io.wavfile.read(path)[1] * np.float32(1 / 32768)) // HOP
