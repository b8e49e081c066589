"""Does bucketing change what a model learns? python -m benchmarks.bucketing [FOLDER]...

For each seed the small model trains twice from the same weights, on bucketed and on random batches. The two runs go
on side by side, a core each, so that the machine's moods hit both alike.
"""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.training import FOLDERS, dataset, train
from ttsstream import Sampling, TTSDataset, TTSLoader

WIDTHS = {"bucketed": Sampling().bucket_width, "random": None}
VALIDATIONS, ROWS = 20, 4  # in a run, and in a table


class Curve(NamedTuple):
    steps: list[float]
    seconds: list[float]  # of training alone
    losses: list[float]  # the mel loss on the val split


def main(folders: Annotated[list[Path] | None, typer.Argument()] = None, steps: int = 400, seeds: int = 5) -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(WIDTHS)) as pool:
        data = Path(folder, "data")
        dataset(folders or FOLDERS, data, "--val", "0.15")
        for name, width in WIDTHS.items():
            loader = TTSLoader(TTSDataset(data, batch_size=4, sampling=Sampling(bucket_width=width)))
            batches = sum(1 for _ in range(10) for _ in loader) // 10
            clips, padding = loader.dataset.num_utterances, loader.stats()["padding"]
            print(f"{name}: {clips} clips in {batches} batches, {padding:.1%} padding")
        runs = [[pool.submit(learn, data, name, seed, steps) for name in WIDTHS] for seed in range(seeds)]
        pairs = [(bucketed.result(), random.result()) for bucketed, random in runs]

    for axis in ("steps", "seconds"):
        print(f"\n| {axis} | bucketed | random | bucketed less random |\n| --- | --- | --- | --- |")
        end = min(getattr(curve, axis)[-1] for pair in pairs for curve in pair)
        for at in np.linspace(0, end, ROWS + 1)[1:]:
            losses = np.array([[np.interp(at, getattr(curve, axis), curve.losses) for curve in pair] for pair in pairs])
            columns = losses[:, 0], losses[:, 1], losses[:, 0] - losses[:, 1]
            print(f"| {at:.0f} | {' | '.join(map(spread, columns))} |")
    print(f"\nA bucketed step takes {spread(np.array([a.seconds[-1] / b.seconds[-1] for a, b in pairs]))} of the time.")


def learn(data: Path, name: str, seed: int, steps: int) -> Curve:
    run = data.with_name(f"{name}-{seed}")
    flags = f"--seed {seed} --no-tensorboard --steps-per-checkpoint {max(1, steps // VALIDATIONS)}"
    train(data, run, steps, *flags.split(), "--set", f"sampling.bucket_width={json.dumps(WIDTHS[name])}")
    rows = list(map(json.loads, (run / "log.jsonl").read_text().splitlines()))
    rows[0]["seconds"] = 0  # the first step loads the kernels
    clock = accumulate(row.get("seconds", 0) for row in rows)
    points = [
        (row["step"], at, row["val_mel_loss"]) for row, at in zip(rows, clock, strict=True) if "val_mel_loss" in row
    ]
    return Curve(*map(list, zip(*points, strict=True)))


def spread(values: np.ndarray) -> str:
    return f"{values.mean():.2f} ({values.min():.2f} to {values.max():.2f})"


if __name__ == "__main__":
    typer.run(main)
