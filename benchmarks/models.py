"""Vocoder segments and F5's batches on one core, beside loaders that work as the originals do, and resampling at load.

python -m benchmarks.models [LJSPEECH]
"""

import random
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import librosa
import numpy as np
import psutil
import scipy.io.wavfile
import soundfile
import soxr
import torch
from torch.nn import functional

from benchmarks.cores import OWN_CORE, pin
from benchmarks.corpus import DEFAULT_FOLDER, HOP, N_FFT, RATE, Clip, read_clips, repeated, shard
from ttsstream import Sampling, TTSDataset

COPIES, ROUNDS, SECONDS = 17, 5, 1.5
BATCH_SIZE, SEGMENT, F5_RATE = 16, 8192, 24000
WINDOW = torch.hann_window(N_FFT)


def file_by_file(clips: Sequence[Clip], item: Callable[[Clip], Any], collate: Callable[[Any], Any]) -> Iterator[int]:
    while True:
        collate([item(clip) for clip in random.sample(clips, BATCH_SIZE)])
        yield BATCH_SIZE


def segments(clips: Sequence[Clip]) -> Iterator[int]:
    """Read the file, scale its peak, cut it, and make the mel and the loss mel."""
    banks = [torch.from_numpy(librosa.filters.mel(sr=RATE, n_fft=N_FFT, n_mels=80, fmax=top)) for top in (8000, None)]

    def mel(audio: torch.Tensor, bank: torch.Tensor) -> torch.Tensor:
        padded = functional.pad(audio[None], ((N_FFT - HOP) // 2,) * 2, "reflect")[0]
        spectrum = torch.stft(padded, N_FFT, HOP, window=WINDOW, center=False, return_complex=True)
        return (bank @ (torch.view_as_real(spectrum).square().sum(-1) + 1e-9).sqrt()).clamp(min=1e-5).log()

    def item(clip: Clip) -> tuple[Any, ...]:
        whole = torch.from_numpy(librosa.util.normalize(scipy.io.wavfile.read(clip.path)[1] / 32768) * 0.95).float()
        audio = whole[random.randint(0, len(whole) - SEGMENT) :][:SEGMENT]
        return mel(audio, banks[0]), audio, str(clip.path), mel(audio, banks[1])

    return file_by_file(clips, item, torch.utils.data.default_collate)


def f5_batches(clips: Sequence[Clip]) -> Iterator[int]:
    """Read the file at 24 kHz, make its mel as torchaudio does, and pad."""
    bank = torch.from_numpy(librosa.filters.mel(sr=F5_RATE, n_fft=N_FFT, n_mels=100, htk=True, norm=None))

    def item(clip: Clip) -> torch.Tensor:
        audio = torch.from_numpy(soundfile.read(clip.path, dtype="float32")[0])
        spectrum = torch.stft(audio, N_FFT, HOP, window=WINDOW, return_complex=True)
        return (bank @ spectrum.abs()).clamp(min=1e-5).log().T

    return file_by_file(clips, item, lambda mels: torch.nn.utils.rnn.pad_sequence(mels, batch_first=True))


def ours(url: Path, name: str, **overrides: Any) -> Iterator[int]:
    endless = Sampling(steps_per_epoch=10**5)
    data = TTSDataset(url, config=name, layout=name, batch_size=BATCH_SIZE, sampling=endless, overrides=overrides)
    return (BATCH_SIZE for _ in data)


def rate_of(batches: Iterator[int]) -> float:
    """Return clips in a second of CPU time."""
    started, clips = time.process_time(), 0
    while time.process_time() - started < SECONDS:
        clips += next(batches)
    return clips / (time.process_time() - started)


def at_f5s_rate(clips: Sequence[Clip], folder: Path) -> list[Clip]:
    for clip, number in zip(clips, count()):
        audio = soxr.resample(soundfile.read(clip.path, dtype=np.float32)[0], RATE, F5_RATE)
        soundfile.write(folder / f"{number}.wav", audio.clip(-1, 1), F5_RATE)
    return [Clip(folder / f"{number}.wav", clip.text) for number, clip in enumerate(clips)]


def main(folder: Path) -> None:
    if not (clips := read_clips(folder)):
        return
    warnings.filterwarnings("ignore", ".*upsampled")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        low, high = (
            repeated(clips, COPIES, scratch / "22k"),
            repeated(at_f5s_rate(clips, scratch), COPIES, scratch / "24k"),
        )
        at_22k, at_24k = shard(low, scratch / "a", "--config", "hifigan"), shard(high, scratch / "b", "--config", "f5")
        pin(psutil.Process(), OWN_CORE)
        loaders = {  # each with the one that it is set beside
            "HiFi-GAN's way": (segments(low), None),
            "hifigan": (ours(at_22k, "hifigan"), "HiFi-GAN's way"),
            "hifigan, from 24 kHz by soxr": (ours(at_24k, "hifigan"), "hifigan"),
            "F5's way": (f5_batches(high), None),
            "f5": (ours(at_24k, "f5"), "F5's way"),
            "f5, from 22 kHz by the sinc": (ours(at_22k, "f5"), "f5"),
            "f5, from 22 kHz by soxr": (ours(at_22k, "f5", audio={"resampler": "soxr"}), "f5"),
        }
        for batches, _ in loaders.values():
            next(batches)
        rounds = [{label: rate_of(batches) for label, (batches, _) in loaders.items()} for _ in range(ROUNDS)]
    for label, (_, other) in loaders.items():
        ratios = [each[label] / each[other or label] for each in rounds]
        beside = f", {median(ratios):.2f} x {other} ({min(ratios):.2f} to {max(ratios):.2f})" if other else ""
        print(f"{label:<30}{median(each[label] for each in rounds):>7,.0f} clips a CPU-second{beside}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else DEFAULT_FOLDER)
