"""Runs the loaders on somebody's tars of compressed audio, and on codec tokens. Each workload is a heat."""

import os
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

import soundfile

from benchmarks.compare.build_workloads import build_workload
from benchmarks.compare.effort import Effort, progress
from benchmarks.compare.heats import start_contenders, take_turns
from benchmarks.compare.setups import WORKLOADS, Corpus, Workload
from benchmarks.corpus import Clip

STORED = ("tars", "ours", "packed", "parquet", "mapped", "cuts")
SHORT_TURNS = 0.7  # of the usual length, since there are six heats


def measure(clips: list[Clip], effort: Effort, folder: Path) -> dict[str, Any]:
    """Return, by each workload's name, the sizes of its corpus and its contenders' figures."""
    corpora: dict[str, Corpus] = {}
    results = {}
    seconds = mean(soundfile.info(path).duration for path, _ in clips)
    for workload in WORKLOADS:
        if workload.format not in corpora:
            progress(f"Writing the corpus as {workload.format}")
            corpora[workload.format] = build_workload(workload, clips, effort.copies, folder / workload.format)
        corpus = replace(corpora[workload.format], workload=workload)
        results[workload.name] = _run_heat(workload, corpus, effort) | _measure_sizes(corpus, seconds)
    return results


def _run_heat(workload: Workload, corpus: Corpus, effort: Effort) -> dict[str, Any]:
    with start_contenders(workload.contenders, corpus) as remotes:
        for each, remote in remotes.items():
            if not (corpus.folder / each.module).exists():
                remote.call("write")
        os.sync()  # or the kernel would write the corpus out during the first round
        stored = [path for name in STORED for path in (corpus.folder / name).rglob("*")]
        contenders = take_turns(workload.name, remotes, effort, stored, SHORT_TURNS)
    return {"contenders": contenders, "mean_length": mean(map(workload.length_of, corpus.shapes))}


def _measure_sizes(corpus: Corpus, seconds: float) -> dict[str, float]:
    """`seconds` is a clip's mean duration."""
    tars = sum(path.stat().st_size for path in corpus.folder.glob("tars/*.tar"))
    tables = sum(path.stat().st_size for name in ("index", "catalog") for path in corpus.folder.glob(f"ours/{name}-*"))
    return {
        "clips": len(corpus.rows),
        "kbit_per_second": mean(path.stat().st_size for path, _ in corpus.rows) * 8 / seconds / 1000,
        "index_share": tables / tars,
    }
