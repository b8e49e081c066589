"""What the two experiments with the trainer share: their corpus and their command."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.corpus import DEFAULT_FOLDER, Clip, read_clips, shard

FOLDERS = [DEFAULT_FOLDER, DEFAULT_FOLDER.with_name("ljspeech-2")]
RECIPE = ["--set", "text.cleaner=english", "--set", "text.prepend_space=true", "--set", "text.append_space=true"]


def dataset(folders: list[Path], out: Path, *flags: str) -> list[Clip]:
    """Convert the first clips of each folder in LJ Speech's layout, unless that is done, and return them."""
    if not (clips := [clip for folder in folders for clip in read_clips(folder)]):
        raise SystemExit(0)
    if not (out / "manifest.json").exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        shard(clips, out, "--workers", "1", *RECIPE, *flags)
    return clips


def train(data: Path, run: Path, steps: int, *flags: str) -> None:
    """Train the small model on one core, or go on with it."""
    command = [sys.executable, "-m", "ttsstream_train", "--data", str(data), "--output", str(run), *flags]
    command += f"--model small --device cpu --workers 0 --steps {steps} --epochs-per-checkpoint 1000".split()
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
