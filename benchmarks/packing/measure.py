"""Packs of 4,096 tokens over a corpus's lengths.

python -m benchmarks.packing [PART ...] [--lengths TABLE.tsv] [--rows N]

By default it runs all of its parts:

- `fill`: the share of the packs that is tokens, counted in the batches of an epoch on 1 and 64 ranks.
- `plan`: the time to the first planned batch of 40 million utterances, or of `--rows`, with and without packing.
- `speed`: tokens a CPU-second, beside Hugging Face datasets if `make peers` has installed it.
"""

import json
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.compare.processes import QUIET, find_peers_python
from benchmarks.figures import spread
from benchmarks.made_up import RECIPE, made_up_index, publish_made_up
from benchmarks.packing.tokens import CODECS, EXTRA, PACK_LENGTH, PACKS, Codec, build, build_with_prompt, token_rows
from benchmarks.scale import in_new_process, parse_arguments
from ttsstream import Packing, TTSDataset, TTSLoader
from ttsstream.plan.state import Position
from ttsstream_shard import convert

PARTS, ROUNDS, PLAN_ROUNDS = ("fill", "plan", "speed"), 5, 3
PROMPTS = {"no reference": None, "a reference of 3 s": 3, "a whole reference": 600}  # by reference.max_seconds


def publish_tokens(folder: Path, lengths: Path, codec: Codec) -> Path:
    url, rates = folder / codec.name, {"codes": codec.frame_rate, "text_ids": None}
    if not url.exists():
        columns = ["text_ids:npy", "codes:npy"]
        convert(token_rows(lengths, codec), url, no_audio=True, no_text=True, columns=columns, frame_rates=rates)
    return url


def packed(url: Path, codec: Codec, prompt_seconds: float | None = None, **options: Any) -> TTSDataset:
    weights = {"text_ids": 1, "codes": codec.codebooks}
    if prompt_seconds:
        weights["reference_codes"] = codec.codebooks
    overrides = {"batch.length_of": weights, "reference.max_seconds": prompt_seconds}
    packing = Packing(build_with_prompt if prompt_seconds else build, length=PACK_LENGTH, extra=EXTRA)
    return TTSDataset(url, packing=packing, overrides=overrides, **options)


def measure_fill(folder: Path, lengths: Path) -> None:
    for codec in CODECS:
        url = publish_tokens(folder, lengths, codec)
        for prompt, seconds in PROMPTS.items():
            for ranks in (1, 64):
                datasets = (packed(url, codec, seconds, batch_size=1, rank=n, world_size=ranks) for n in range(ranks))
                tokens = np.array([int((batch["sequence_ids"] >= 0).sum()) for data in datasets for batch in data])
                print(
                    f"{codec.name}, {prompt}, {ranks} ranks: {np.count_nonzero(tokens):,} packs, "
                    f"{tokens[tokens > 0].mean() / PACK_LENGTH:.2%} full; {tokens.mean() / PACK_LENGTH:.2%} with the "
                    f"{np.count_nonzero(tokens == 0)} fillers of the last step",
                    flush=True,
                )


def publish_large(folder: Path, lengths: Path, rows: int) -> None:
    table = np.loadtxt(lengths, skiprows=1)
    drawn = np.random.default_rng(1).integers(len(table), size=rows)
    index = made_up_index(table[drawn, 0])
    codes = np.ceil(index["samples"] * CODECS[0].frame_rate / RECIPE.audio.sample_rate).astype(np.int32)
    publish_made_up(folder, index, arrays={"codes": codes, "text_ids": table[drawn[index["idx"]], 1].astype(np.int32)})


def seconds_to_plan(folder: Path, is_packed: bool, ranks: int) -> tuple[float, float]:
    """Return the time that opening the dataset takes, and then that of a worker's first planned batch."""
    started, place = time.perf_counter(), {"rank": 0, "world_size": ranks}
    if is_packed:
        data = packed(folder, CODECS[0], batch_size=PACKS, **place)
    else:
        data = TTSDataset(folder, batch_size=32, **place)  # type: ignore[arg-type]
    opened = time.perf_counter()
    next(data.reader.plan.batches(Position(), rank=0))
    return opened - started, time.perf_counter() - opened


def measure_plan(folder: Path, lengths: Path, rows: int) -> None:
    in_new_process(publish_large, url := folder / "large", lengths, rows)
    for ranks in (1, 64):
        times = [
            [in_new_process(seconds_to_plan, url, each, ranks) for each in (False, True)] for _ in range(PLAN_ROUNDS)
        ]
        for name, (opening, first) in zip(("by mel frames", "in packs"), np.median(times, axis=0), strict=True):
            print(f"{rows:,} utterances {name}, {ranks} ranks: {opening:.1f} s to open, {first:.1f} s more for a batch")
        print(
            f"  packing takes {spread([sum(packs) - sum(plain) for plain, packs in times], '.1f')} s more", flush=True
        )


def measure_speed(folder: Path, lengths: Path) -> None:
    loader = TTSLoader(packed(publish_tokens(folder, lengths, CODECS[1]), CODECS[1], batch_size=PACKS))
    results = defaultdict(list)
    with ExitStack() as stack:
        peer = None
        if os.path.exists(python := find_peers_python()):
            command = [python, "-m", "benchmarks.packing.peer", str(lengths), str(folder)]
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            peer = stack.enter_context(subprocess.Popen(command, env=os.environ | QUIET, text=True, **pipes))
        for _ in range(1 + ROUNDS):  # the first warms up
            started = time.process_time()
            for _ in loader:
                pass
            seconds, stats = time.process_time() - started, loader.stats(reset=True)
            results["ttsstream"].append((stats["frames"] / seconds, 1 - stats["padding"]))
            if peer and peer.stdin and peer.stdout:
                print(file=peer.stdin, flush=True)
                for name, result in json.loads(peer.stdout.readline()).items():
                    results[f"Hugging Face datasets, {name}"].append(result)
    ours = np.array(results["ttsstream"][1:])[:, 0]
    for name, rounds in results.items():
        rates, fills = np.array(rounds[1:]).T
        print(
            f"{name}: {spread(rates / 1e6, '.1f')} million tokens a CPU-second, {fills.mean():.1%} full; "
            f"ttsstream is {spread(ours / rates, '.2f')} times as fast"
        )


def main() -> None:
    arguments = parse_arguments(__doc__, PARTS)
    if not arguments.lengths.exists():
        print(f"Skipped: there is no {arguments.lengths}. Give --lengths seconds and characters, under a header.")
        return
    with tempfile.TemporaryDirectory() as name:
        if "fill" in arguments.parts:
            measure_fill(Path(name), arguments.lengths)
        if "plan" in arguments.parts:
            measure_plan(Path(name), arguments.lengths, arguments.rows)
        if "speed" in arguments.parts:
            measure_speed(Path(name), arguments.lengths)
