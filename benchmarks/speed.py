"""pYIN beside librosa's, and whole batches beside the classic loader's, on one core and the same real clips.

python -m benchmarks.speed [LJSPEECH_FOLDER]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import librosa
import numpy as np
import soundfile
import torch
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader

from benchmarks.classic import HOP, N_FFT, RATE, ClassicDataset, collate
from ttsstream import TTSDataset, TTSLoader
from ttsstream.features.pitch import track_pitch
from ttsstream.recipe.model import F0

CLIPS, COPIES, BATCH_SIZE, ROUNDS = 32, 17, 32, 5  # 17 copies of 32 clips make an hour
Clip = tuple[Path, str]


def race(runners: Mapping[str, Callable[[], object]], frames: int) -> None:
    """Time the runners in turn, several times, and print each beside the first."""
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(ROUNDS):
        for name, run in runners.items():
            started = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - started)
    for name, times in seconds.items():
        ratios = [baseline / own for baseline, own in zip(next(iter(seconds.values())), times, strict=True)]
        rate = frames / statistics.median(times)
        print(
            f"  {name:<34}{rate:>9,.0f} frames/s {rate * HOP / RATE:>7,.1f}x real time "
            f"{statistics.median(ratios):>6.1f}x ({min(ratios):.1f} to {max(ratios):.1f})",
            flush=True,
        )


def compare_pitch(clips: list[Clip]) -> None:
    audios = [soundfile.read(path, dtype="float32")[0] for path, _ in clips]
    tracks: dict[str, Any] = {}

    def theirs() -> None:
        pyin = partial(librosa.pyin, fmin=80, fmax=640, sr=RATE, frame_length=N_FFT, hop_length=HOP, fill_na=0)
        tracks["librosa"] = np.concatenate([pyin(audio)[0] for audio in audios])

    def ours(flavor: Any) -> None:
        pyin = partial(track_pitch, sample_rate=RATE, settings=F0(flavor=flavor), frame_length=N_FFT, hop_length=HOP)
        tracks[flavor] = np.concatenate([pyin(audio)[0] for audio in audios])

    runners: dict[str, Callable[[], object]] = {"librosa 0.11": theirs}
    runners |= {f"ttsstream, flavor {flavor}": partial(ours, flavor) for flavor in ("0.11", "0.9", "0.8")}
    for run in runners.values():  # compiles both sides
        run()
    same = np.isclose(tracks["0.11"], tracks["librosa"], rtol=1e-5)
    print(f"pYIN: flavor 0.11 equals librosa on {same.sum():,} of {len(same):,} frames")
    race(runners, len(same))


def compare_loaders(clips: list[Clip], folder: Path) -> None:
    rows, lines = [], []
    for path, text in clips:
        audio = soundfile.read(path, dtype="float32")[0]
        f0, p_voiced = map(torch.tensor, track_pitch(audio, RATE, F0(), frame_length=N_FFT, hop_length=HOP))
        for copy in range(COPIES):
            own = folder / f"{path.stem}-{copy}.wav"
            own.write_bytes(path.read_bytes())
            torch.save({"f0": f0, "voiced_mask": (f0 > 0).float(), "p_voiced": p_voiced}, own.with_suffix(".pt"))
            rows.append((own, text, own.with_suffix(".pt")))
            lines.append(f"{own.name}|{text}\n")
    (folder / "list.txt").write_text("".join(lines), encoding="utf-8")
    command = [sys.executable, "-m", "ttsstream_shard", str(folder / "list.txt"), "--out", str(folder / "shards")]
    subprocess.run(command, check=True, capture_output=True)

    def ours(prior: str) -> TTSLoader:
        overrides = {"prior.kind": prior}
        return TTSLoader(
            TTSDataset(folder / "shards", batch_size=BATCH_SIZE, tokenizer=str.encode, overrides=overrides)
        )

    def frames_of(loader: Iterable[Mapping[str, Any]]) -> int:
        return sum(int(batch["output_lengths"].sum()) for batch in loader)

    dataset = ClassicDataset(rows)
    for batch in [next(iter(ours("radmmm")))]:  # both sides must be doing the same work
        expected = collate([dataset[idx] for idx in batch["idx"].tolist()])
        for name, tensor in expected.items():
            torch.testing.assert_close(batch[name], tensor, atol=5e-3 if name == "mel" else 1e-4, rtol=0)
    loaders: dict[str, Iterable[Mapping[str, Any]]] = {
        "classic loader": DataLoader(dataset, BATCH_SIZE, shuffle=True, collate_fn=collate),
        "ttsstream, interpolated prior": ours("radmmm"),
        "ttsstream, exact prior": ours("exact"),
    }
    [frames] = {frames_of(loader) for loader in loaders.values()}  # also fills every cache
    print(f"Whole batches of {BATCH_SIZE}: {len(rows)} files, {frames * HOP / RATE / 60:.0f} minutes")
    race({name: partial(frames_of, loader) for name, loader in loaders.items()}, frames)


def main(corpus: Path) -> None:
    if not (corpus / "metadata.csv").exists():
        print(f"Skipped: {corpus} has no metadata.csv. Give LJSpeech's folder as the argument.")
        return
    if hasattr(os, "sched_setaffinity"):  # our read-ahead threads must share the core too
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    rows = [line.split("|") for line in (corpus / "metadata.csv").read_text("utf-8").splitlines()[:CLIPS]]
    clips = [(corpus / "wavs" / f"{name}.wav", text) for name, _, text in rows]
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        compare_pitch(clips)
        compare_loaders(clips, Path(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "../shared/speech/ljspeech"))
