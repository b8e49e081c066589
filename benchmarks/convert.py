"""How the converter's time and memory grow with the rows, and what an update of 200 transcripts costs.

python -m benchmarks.convert [ROWS...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile

from ttsstream.sample_corpus.speech import sentence, speak

SIZES, FIXES, SOUNDS = (10_000, 100_000), 200, 64
# A row's cost to the bookkeeping does not depend on its clip's length, so the clips are tiny. A small hop gives them
# room for a text of the usual length, and a shard holds about as many rows as one of real clips does.
SAMPLES, FLAGS = (
    1024,
    ("--set", "mel.hop_length=8", "--set", "f0.fmin=200", "--set", "f0.fmax=240", "--shard-size", "8MB"),
)


def write_list(folder: Path, rows: int) -> Path:
    generator = np.random.default_rng(0)
    for number in range(SOUNDS):
        soundfile.write(folder / f"{number}.wav", speak("aa", generator, hertz=220)[:SAMPLES], 22050)
    texts = [sentence(generator, 50) for _ in range(1000)]
    with (folder / "list.txt").open("w") as file:
        for row in range(rows):
            clip = Path(f"wavs/speaker{row // 1000:03d}/chapter_{row:09d}.wav")
            (folder / clip.parent).mkdir(parents=True, exist_ok=True)
            os.link(folder / f"{row % SOUNDS}.wav", folder / clip)
            text = f"{texts[row % 997][:45]} {texts[row % 991][:45]} {row}."
            file.write(f"{clip}|{text}|{clip.parent.name}|neutral|0.046\n")
    return folder / "list.txt"


def measure(*arguments: object) -> tuple[float, int]:
    """Return the seconds, and the peak of the resident bytes of the converter and its workers together."""
    command, peak = [sys.executable, "-m", "ttsstream_shard", *map(str, arguments)], 0
    started = time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in (job, *job.children(recursive=True))))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.02)
    if job.returncode:
        raise SystemExit(f"This failed: {' '.join(command)}")
    return time.perf_counter() - started, peak


def main(sizes: list[int]) -> None:
    """One worker is the converter's own process, so that its peak cannot hide behind the workers' exit."""
    baseline: tuple[int, float, int] | None = None
    for rows in (1000, *sizes):
        with tempfile.TemporaryDirectory() as name:
            source, out = write_list(Path(name), rows), Path(name, "out")
            seconds, peak = measure(source, "--out", out, "--workers", 1, *FLAGS)
            lines = source.read_text().splitlines(keepends=True)[:: rows // FIXES]
            source.write_text("".join(line.replace(".|", "!|") for line in lines))
            update, _ = measure(source, "--out", out, "--workers", 1, "--update")
        report = f"{rows:>9,} rows: {seconds:6.1f} s, {peak / 1e6:4.0f} MB; updating {len(lines)} takes {update:.1f} s"
        if baseline:
            more, longer, larger = np.subtract((rows, seconds, peak), baseline)
            report += f"; each further row {longer / more * 1000:.2f} ms, {larger / more:,.0f} B"
        baseline = rows, seconds, peak
        print(report, flush=True)


if __name__ == "__main__":
    main([int(rows) for rows in sys.argv[1:]] or list(SIZES))
