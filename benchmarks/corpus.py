"""The benchmarks' corpus: the first clips of LJ Speech, repeated."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

DEFAULT_FOLDER = Path("../shared/speech/ljspeech")
CLIPS = 32  # 222 s, so 17 copies make an hour
N_FFT, HOP, RATE = 1024, 256, 22050
F5_RATE, F5_BANDS, SEGMENT = 24000, 100, 16384  # of the recipes `f5` and `vocos`, which share N_FFT and HOP
CODEBOOKS, CODE_RATE = 8, 75
BATCH_SIZE = 32


class Clip(NamedTuple):
    path: Path
    text: str


def read_clips(folder: Path) -> list[Clip]:
    """Return the clips, or none after saying why."""
    if not (folder / "metadata.csv").exists():
        print(f"Skipped: {folder} has no metadata.csv. Give LJSpeech's folder as the argument.")
        return []
    rows = [line.split("|") for line in (folder / "metadata.csv").read_text("utf-8").splitlines()[:CLIPS]]
    return [Clip(folder.resolve() / "wavs" / f"{name}.wav", text) for name, _, text in rows]


def repeated(clips: Sequence[Clip], copies: int, folder: Path) -> list[Clip]:
    """Row n is clip n % len(clips). They are real copies, because links would all fit into the CPU's cache."""
    folder.mkdir(parents=True)
    return [
        Clip(shutil.copyfile(path, folder / f"{path.stem}-{copy}.wav"), text)
        for copy in range(copies)
        for path, text in clips
    ]


def shard(rows: Sequence[Clip], out: Path, *flags: str) -> Path:
    """Run `ttsstream-shard` on the rows, and return `out`."""
    listing = out.with_suffix(".txt")
    listing.write_text("".join(f"{path}|{text}\n" for path, text in rows), encoding="utf-8")
    command = [sys.executable, "-m", "ttsstream_shard", str(listing), "--out", str(out), *flags]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise SystemExit(f"This failed: {' '.join(command)}\n{done.stderr}")
    return out
