"""pYIN beside librosa's, on one core."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import librosa
import numpy as np
import psutil
import soundfile
from numpy.typing import NDArray

from benchmarks.compare.effort import QUICK, Effort, progress
from benchmarks.cores import CORES, OWN_CORE, pin
from benchmarks.corpus import HOP, N_FFT, RATE, Clip
from ttsstream.dsp.pitch import track_pitch
from ttsstream.recipe.model import F0

Track = NDArray[np.floating[Any]]
LIBROSA, OURS = "librosa 0.11", "ttsstream, flavor 0.11"


def librosa_pitch(audio: Track) -> Track:
    return np.asarray(librosa.pyin(audio, fmin=80, fmax=640, sr=RATE, frame_length=N_FFT, hop_length=HOP, fill_na=0)[0])


def _our_pitch(flavor: Any, audio: Track) -> Track:
    return np.asarray(track_pitch(audio, RATE, F0(flavor=flavor, fmin=80), frame_length=N_FFT, hop_length=HOP)[0])


def measure(clips: list[Clip], effort: Effort, folder: Path) -> dict[str, Any]:
    """Return the frames per CPU-second in each round. The clips are dealt out to the rounds, as librosa is slow."""
    progress("pYIN")
    audios = [soundfile.read(path, dtype="float32")[0] for path, _ in (clips[:2] if effort == QUICK else clips)]
    trackers: dict[str, Callable[[Track], Track]] = {LIBROSA: librosa_pitch}
    trackers |= {f"ttsstream, flavor {flavor}": partial(_our_pitch, flavor) for flavor in ("0.11", "0.9", "0.8")}
    rates: dict[str, list[float]] = {name: [] for name in trackers}
    tracks: dict[str, list[Track]] = {name: [] for name in trackers}
    pin(psutil.Process(), OWN_CORE)
    for tracker in trackers.values():  # compiles both sides
        tracker(audios[0][:RATE])
    for number in range(effort.rounds):
        for name, tracker in trackers.items():
            passes, started = [], time.process_time()
            while time.process_time() - started < effort.turn_seconds:
                passes.append(np.concatenate([tracker(audio) for audio in audios[number :: effort.rounds]]))
            rates[name].append(sum(map(len, passes)) / (time.process_time() - started))
            tracks[name].append(passes[0])
    pin(psutil.Process(), CORES)
    same = np.isclose(np.concatenate(tracks[OURS]), np.concatenate(tracks[LIBROSA]), rtol=1e-5)
    return {"rates": rates, "frames": len(same), "identical_frames": int(same.sum())}
