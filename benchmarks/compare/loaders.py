"""Runs the loaders, heat by heat, in interleaved rounds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.bucket import served
from benchmarks.compare.build import build
from benchmarks.compare.effort import Effort, progress
from benchmarks.compare.heats import start_contenders, take_turns
from benchmarks.compare.setups import HEATS, PEERS, STARTED, Contender, Corpus
from benchmarks.corpus import Clip

STORED = ("server*/*.dat", *(f"*/{name}/**/*" for name in ("wavs", "ours", "cache", *(p.module for p in PEERS))))
STRAGGLING_TURNS = 4  # times as long as the others, so that each holds several of the slowest requests


def measure(clips: list[Clip], effort: Effort, folder: Path) -> dict[str, Any]:
    """Return each contender's figures by its heat and its label, with a list entry for each round."""
    with served(folder) as bucket:
        progress("Writing the corpus for each loader")
        corpus = build(clips, effort.copies, folder / bucket.name, bucket)
        os.sync()  # or the kernel would write it out during the first round
        return {heat: _heat(heat, each, corpus, effort) for heat, each in HEATS.items()}


def _heat(heat: str, contenders: Sequence[Contender], corpus: Corpus, effort: Effort) -> dict[str, Any]:
    with start_contenders(contenders, corpus) as remotes:
        starts: dict[Contender, dict[str, Any]] = {
            each: {"resumes_by": remote.call("resumes_by"), "first_batch": [], "resume": []}
            for each, remote in remotes.items()
        }
        progress(f"{heat}: first batches and resuming")
        for each in [each for each in STARTED.get(heat, ()) if each in remotes] * effort.starts:
            for name in ("first_batch",) if each.workers else ("first_batch", "resume"):
                starts[each][name].append(remotes[each].call(name))
        stored = [path for pattern in STORED for path in corpus.folder.parent.glob(pattern)]
        results = take_turns(heat, remotes, effort, stored, STRAGGLING_TURNS if heat == "stragglers" else 1)
    return {each.label: results[each.label] | start for each, start in starts.items()}
