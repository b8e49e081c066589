"""Compare ttsstream with its peers, print the results as Markdown, and keep them with a chart. It needs Linux."""

import argparse
import json
import os
import platform
import signal
import sys
import tempfile
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.compare.effort import FULL, QUICK, progress
from benchmarks.cores import CORES
from benchmarks.corpus import DEFAULT_FOLDER, Clip, read_clips

PARTS = ("loaders", "workloads", "pitch", "conversion")
PACKAGES = ("torch", "webdataset", "soundfile", "librosa")
PEERS_PACKAGES = ("lhotse", "datasets", "spdl")


def main(corpus: Path, quick: bool, out: Path, only: list[str] | None, rounds: int | None) -> None:
    if not (clips := read_clips(corpus)):
        return
    # Set before NumPy and torch are imported, here and in every child. Each process then computes on one thread.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    from benchmarks.compare import chart, report
    from benchmarks.compare.processes import PEERS_VARIABLE, can_run
    from benchmarks.compare.setups import PEERS

    if absent := [each.name for each in PEERS if not can_run(each)]:
        progress(f"Left out: {', '.join(absent)}. Run `make peers`, or name their Python in {PEERS_VARIABLE}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # so that the children and files are removed
    effort = QUICK if quick else FULL
    effort = replace(effort, rounds=rounds or effort.rounds)
    out.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {"about": _about(clips, effort.copies, effort.rounds)}
    for part in (part for part in PARTS if part in (only or PARTS)):
        with tempfile.TemporaryDirectory() as folder:
            results[part] = import_module(f"benchmarks.compare.{part}").measure(clips, effort, Path(folder))
        progress(f"{part}: done")
        (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    if "loaders" in results:
        chart.draw(results["loaders"], out / "loaders.svg")
    print(report.markdown(results))


def _about(clips: list[Clip], copies: int, rounds: int) -> dict[str, object]:
    import soundfile

    from benchmarks.compare.processes import find_peers_versions

    models = [line.split(": ")[1] for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    return {
        "CPU": models[0] if models else platform.machine(),
        "cores": len(CORES),
        "Python": platform.python_version(),
        **{name: version(name) for name in PACKAGES},
        **find_peers_versions(PEERS_PACKAGES),
        "utterances": len(clips) * copies,
        "minutes": round(sum(soundfile.info(path).duration for path, _ in clips) * copies / 60),
        "rounds": rounds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path, default=DEFAULT_FOLDER, metavar="LJSPEECH_FOLDER")
    parser.add_argument("--quick", action="store_true", help="only see that it runs; the figures mean little")
    parser.add_argument("--out", type=Path, default=Path("build/compare"), metavar="DIR", help="default: %(default)s")
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    parser.add_argument("--rounds", type=int, metavar="N", help=f"of turns (default: {FULL.rounds})")
    main(**vars(parser.parse_args()))
