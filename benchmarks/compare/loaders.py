"""Runs the loaders, heat by heat, in interleaved rounds."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.bucket import served
from benchmarks.compare.build import build
from benchmarks.compare.effort import Effort, progress
from benchmarks.compare.processes import Remote, can_run
from benchmarks.compare.setups import HEATS, PEERS, STARTED, Contender, Corpus, Setup
from benchmarks.corpus import Clip

STORED = ("server*/*.dat", *(f"*/{name}/**/*" for name in ("wavs", "ours", "cache", *(p.module for p in PEERS))))
STRAGGLING_TURNS = 4  # times as long as the others, so that each holds several of the slowest requests


def measure(clips: list[Clip], effort: Effort, folder: Path) -> dict[str, Any]:
    """Return each contender's figures by its heat and its label, with a list entry for each round."""
    with served(folder) as bucket:
        progress("Writing the corpus for each loader")
        corpus = build(clips, effort.copies, folder / bucket.name, bucket)
        os.sync()  # or the kernel would write it out during the first round
        return {heat: _heat(heat, list(filter(can_run, each)), corpus, effort) for heat, each in HEATS.items()}


def _heat(heat: str, contenders: Sequence[Contender], corpus: Corpus, effort: Effort) -> dict[str, Any]:
    with ExitStack() as stack:
        remotes = {each: stack.enter_context(closing(Remote(Setup(each, corpus)))) for each in contenders}
        results: dict[Contender, dict[str, Any]] = {
            each: asdict(each) | {"resumes_by": remote.call("resumes_by"), "first_batch": [], "resume": [], "turns": []}
            for each, remote in remotes.items()
        }
        progress(f"{heat}: first batches and resuming")
        for each in STARTED.get(heat, ()) * effort.starts:
            for name in ("first_batch",) if each.workers else ("first_batch", "resume"):
                results[each][name].append(remotes[each].call(name))
        progress(f"{heat}: checking the outputs, warming up, and watching the memory")
        for each, remote in remotes.items():
            results[each]["peak_bytes"] = remote.peak_memory("warm_up", effort.turn_seconds)
        for number in range(effort.rounds):
            progress(f"{heat}: throughput, round {number + 1} of {effort.rounds}")
            _touch(corpus.folder.parent)
            for each in contenders[:: -1 if number % 2 else 1]:  # to and fro, so that a drift favours nobody
                # One of two workers may be ahead at either end.
                length = STRAGGLING_TURNS if heat == "stragglers" else max(each.workers, 1)
                results[each]["turns"].append(remotes[each].turn(effort.turn_seconds * length))
    return {each.label: result for each, result in results.items()}


def _touch(folder: Path) -> None:
    """Read the corpus and the server's files through, because some systems drop pages that rest for minutes."""
    for path in (path for pattern in STORED for path in folder.glob(pattern) if path.is_file()):
        with path.open("rb", buffering=0) as file:
            while file.read(2**20):
                pass
