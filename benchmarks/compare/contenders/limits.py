"""Parts of the work, alone. They make no batches, and only tell how many frames they have done."""

import io
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np
import scipy.io.wavfile
import soundfile

from benchmarks.compare.setups import Setup
from benchmarks.corpus import BATCH_SIZE, F5_RATE, HOP, N_FFT
from ttsstream.dsp.fft import plan_fft
from ttsstream.dsp.spectrum import UNCOMPRESSED, Analysis, Filters, write_spectra

FFT_FRAMES = 640


def loader(setup: Setup, endless: bool) -> Iterator[dict[str, Any]]:
    counts = {"ffts": _ffts(), "reading": _reading(setup), "decoding": _decoding(setup)}[setup.contender.variant]
    while True:
        yield {"output_lengths": np.array(list(islice(counts, BATCH_SIZE)))}


def _ffts() -> Iterator[int]:
    """Our short-time FFT of a clip in the CPU's cache, with a filterbank of one weight on the last bin.

    Its kernel cannot give the spectrum's complex values, so this includes the window and the magnitudes.
    """
    audio = np.random.default_rng(0).integers(-9999, 9999, FFT_FRAMES * HOP - 1, np.int16)
    audio.flags.writeable = False
    plan, last = plan_fft(np.hanning(N_FFT).astype(np.float32)), np.array([N_FFT // 2])
    analysis = Analysis(HOP, N_FFT // 2, N_FFT // 2, power=2, epsilon=0.0, compression=UNCOMPRESSED, floor=0.0)
    filters, out = Filters(np.ones(1, np.float32), last, last + 1), np.empty((1, FFT_FRAMES), np.float32)
    while True:
        write_spectra(audio, 1.0, FFT_FRAMES, analysis, plan, filters, out)
        yield FFT_FRAMES


def _reading(setup: Setup) -> Iterator[int]:
    """Each WAV file from the page cache to float32, without a check, padding or f0."""
    for path, _ in cycle(setup.corpus.rows):
        yield 1 + len(scipy.io.wavfile.read(path)[1] * np.float32(1 / 32768)) // HOP


def _decoding(setup: Setup) -> Iterator[int]:
    """Each distinct clip from its bytes in memory to float32, at its own rate. The frames are those of `f5`."""
    for data in cycle([path.read_bytes() for path, _ in setup.corpus.rows[: len(setup.corpus.shapes)]]):
        audio, rate = soundfile.read(io.BytesIO(data), dtype="float32")
        yield 1 + len(audio) * F5_RATE // rate // HOP
