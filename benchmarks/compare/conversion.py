"""`ttsstream-shard` beside librosa's pYIN under joblib, with one process and with two.

Ours is the whole command on the whole corpus: starting Python, reading, tracking, hashing and writing. librosa only
reads and tracks, in processes that have started and compiled already. Its jobs are equal, so none is left over.
"""

import shutil
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import soundfile
from joblib import Parallel, delayed
from joblib.externals.loky import get_reusable_executor

from benchmarks.compare.effort import Effort, progress
from benchmarks.compare.pitch import librosa_pitch
from benchmarks.corpus import HOP, RATE, Clip, repeated, shard

JOBS = (1, 2)
SHARD_SIZE = "16MB"  # a shard is a worker's unit of work, so two need several


def measure(clips: list[Clip], effort: Effort, folder: Path) -> dict[str, Any]:
    """Return the frames per wall second in each round. Our start is what the command takes for two short clips."""
    rows, lengths = repeated(clips, effort.copies, folder / "wavs"), {clip: _frames(clip) for clip in clips}
    by_length = sorted(clips, key=lengths.__getitem__)
    typical = by_length[len(clips) // 2]
    shard(by_length[:2], folder / "compiled")  # fills the kernels' cache
    for jobs in JOBS:
        Parallel(jobs)(delayed(_track)(typical.path, RATE) for _ in range(4 * jobs))
    results: dict[str, dict[str, list[float]]] = {str(jobs): defaultdict(list) for jobs in JOBS}
    frames = sum(lengths.values()) * effort.copies
    for number in range(effort.conversions):
        progress(f"Conversion, round {number + 1} of {effort.conversions}")
        for jobs in JOBS:
            result, started = results[str(jobs)], time.perf_counter()
            tracked = sum(Parallel(jobs)(delayed(_track)(typical.path) for _ in range(effort.librosa_clips)))
            result["librosa"].append(tracked / (time.perf_counter() - started))
            seconds, start = (_convert(each, jobs, folder / "out") for each in (rows, by_length[:2]))
            result["ttsstream"].append(frames / seconds)
            result["less_start"].append(frames / (seconds - start))
            result["start_seconds"].append(start)
    get_reusable_executor(reuse=True).shutdown()
    return results


def _frames(clip: Clip) -> int:
    return int(1 + soundfile.info(clip.path).frames // HOP)


def _track(path: Path, samples: int = -1) -> int:
    return len(librosa_pitch(soundfile.read(path, samples, dtype="float32")[0]))


def _convert(rows: list[Clip], workers: int, out: Path) -> float:
    started = time.perf_counter()
    shard(rows, out, "--workers", str(workers), "--shard-size", SHARD_SIZE)
    seconds = time.perf_counter() - started
    shutil.rmtree(out)
    return seconds
