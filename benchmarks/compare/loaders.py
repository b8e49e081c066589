"""Runs the loaders in interleaved rounds."""

import os
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.bucket import served
from benchmarks.compare.build import build
from benchmarks.compare.effort import Effort, progress
from benchmarks.compare.processes import Remote
from benchmarks.compare.setups import CONTENDERS, STARTED, Contender, Setup
from benchmarks.corpus import Clip


def measure(clips: list[Clip], effort: Effort, folder: Path) -> dict[str, Any]:
    """Return each contender's figures by its label, with a list entry for each round."""
    with served() as bucket, ExitStack() as stack:
        progress("Writing the corpus for each loader")
        corpus = build(clips, effort.copies, folder, bucket)
        os.sync()  # or the kernel would write it out during the first round
        remotes = {each: stack.enter_context(closing(Remote(Setup(each, corpus)))) for each in CONTENDERS}
        results: dict[Contender, dict[str, Any]] = {
            each: asdict(each) | {"resumes_by": remote.call("resumes_by"), "first_batch": [], "resume": [], "turns": []}
            for each, remote in remotes.items()
        }
        for number in range(effort.starts):
            progress(f"First batches and resuming, round {number + 1} of {effort.starts}")
            for each in STARTED:
                for name in ("first_batch",) if each.workers else ("first_batch", "resume"):
                    results[each][name].append(remotes[each].call(name))
        progress("Checking the outputs, warming up, and watching the memory")
        for each, remote in remotes.items():
            results[each]["peak_bytes"] = remote.peak_memory("warm_up", effort.turn_seconds)
        for number in range(effort.rounds):
            progress(f"Throughput, round {number + 1} of {effort.rounds}")
            for each in CONTENDERS[:: -1 if number % 2 else 1]:  # to and fro, so that a drift favours nobody
                seconds = effort.turn_seconds * max(each.workers, 1)  # one of two workers may be ahead at either end
                results[each]["turns"].append(remotes[each].call("turn", seconds))
    return {each.label: result for each, result in results.items()}
