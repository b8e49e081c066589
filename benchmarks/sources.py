"""What a source's format costs: Parquet, Kaldi and a long recording's segments, each against a plain list of clips.

python -m benchmarks.sources [--rows 1000000] [--seconds 0.25] [--hours 10] [--segments 5000] [--workers 1]
"""

import argparse
import os
import resource
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from numpy.typing import NDArray

from benchmarks.convert import measure
from ttsstream.sample_corpus.speech import sentence, speak

RATE, SOUNDS, GROUP_ROWS, FILE_ROWS = 22050, 64, 100, 50_000
Sources = dict[str, Path]  # the plain list comes first


def clips(seconds: float) -> list[tuple[NDArray[np.float32], str]]:
    generator = np.random.default_rng(0)
    texts = [sentence(generator, 20) for _ in range(SOUNDS)]
    return [(np.resize(speak(text, generator, hertz=180), round(seconds * RATE)), text) for text in texts]


def many_rows(folder: Path, count: int, seconds: float) -> Sources:
    sounds, data = clips(seconds), []
    for number, (audio, _) in enumerate(sounds):
        soundfile.write(clip := folder / f"{number}.wav", audio, RATE)
        data.append(clip.read_bytes())

    def rows(start: int, end: int) -> Iterator[tuple[int, str, str, str]]:
        for row in range(start, min(end, count)):
            yield row % SOUNDS, f"u{row:09d}", f"s{row // 1000:04d}", sounds[row % SOUNDS][1][: round(15 * seconds)]

    (kaldi := folder / "kaldi").mkdir()
    with (
        open(folder / "list.txt", "w") as plain,
        open(kaldi / "wav.scp", "w") as recordings,
        open(kaldi / "text", "w") as texts,
        open(kaldi / "utt2spk", "w") as speakers,
    ):
        plain.write("audio|text|speaker\n")
        for sound, name, speaker, text in rows(0, count):
            (folder / "wavs" / speaker).mkdir(parents=True, exist_ok=True)
            os.link(folder / f"{sound}.wav", folder / (path := f"wavs/{speaker}/{name}.wav"))
            for file, line in (
                (plain, f"{path}|{text}|{speaker}"),
                (recordings, f"{name} {path}"),
                (texts, f"{name} {text}"),
                (speakers, f"{name} {speaker}"),
            ):
                file.write(line + "\n")

    def group(start: int) -> pa.Table:
        return pa.Table.from_pylist(
            [
                {"audio": {"bytes": data[sound], "path": f"{name}.wav"}, "text": text, "speaker": speaker}
                for sound, name, speaker, text in rows(start, start + GROUP_ROWS)
            ]
        )

    (folder / "parquet").mkdir()
    for first in range(0, count, FILE_ROWS):
        with pq.ParquetWriter(folder / f"parquet/train-{first // FILE_ROWS:05d}.parquet", group(0).schema) as writer:
            for start in range(first, min(first + FILE_ROWS, count), GROUP_ROWS):
                writer.write_table(group(start))
    return {"file list": folder / "list.txt", "Parquet": folder / "parquet", "Kaldi": kaldi}


def long_recording(folder: Path, hours: float, count: int, kind: str) -> Sources:
    """The list's clips are of the recording's kind, so that both pay for decoding it."""
    sounds = clips(hours * 3600 / count)
    for number, (audio, _) in enumerate(sounds):
        soundfile.write(folder / f"{number}.{kind}", audio, RATE)
    with (
        soundfile.SoundFile(folder / f"long.{kind}", "w", RATE, 1) as recording,
        open(folder / "list.txt", "w") as plain,
        open(folder / "segments.txt", "w") as segments,
    ):
        plain.write("audio|text\n")
        segments.write("audio|start|end|text\n")
        for row in range(count):
            audio, text = sounds[row % SOUNDS]
            recording.write(audio)
            os.link(folder / f"{row % SOUNDS}.{kind}", folder / f"clip{row}.{kind}")
            plain.write(f"clip{row}.{kind}|{text}\n")
            segments.write(f"long.{kind}|{row * len(audio) / RATE}|{(row + 1) * len(audio) / RATE}|{text}\n")
    return {"file list": folder / "list.txt", "segments": folder / "segments.txt"}


def compare(title: str, sources: Sources, hours: float, flags: list[object]) -> None:
    print(title, flush=True)
    plain = 0.0
    for name, source in sources.items():
        before, out = resource.getrusage(resource.RUSAGE_CHILDREN), sources["file list"].parent / "out"
        seconds, peak = measure(source, "--out", out, "--strict", *flags)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu, plain = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, plain or seconds
        shutil.rmtree(out)
        times = f"{seconds / hours:6.1f} s an hour of audio ({seconds / plain - 1:+4.0%}), {cpu / hours:6.1f} s of CPU"
        print(f"  {name:9} {times}, {peak / 1e6:5.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000, help="0 leaves this comparison out")
    parser.add_argument("--seconds", type=float, default=0.25, help="of each of those rows")
    parser.add_argument("--hours", type=float, default=0.5, help="of the recording; 0 leaves it out")
    parser.add_argument("--segments", type=int, default=250)
    parser.add_argument("--kinds", nargs="+", default=["flac", "mp3"], help="of the recording")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], help="such as f0.track=false")
    given = parser.parse_args()
    flags = ["--workers", given.workers, *(f"--set={each}" for each in given.set)]
    with tempfile.TemporaryDirectory() as name:  # compiles the kernels
        measure(many_rows(Path(name), 1, 1)["file list"], "--out", Path(name, "out"), "--workers", 1)
    if given.rows:
        with tempfile.TemporaryDirectory() as name:
            sources, hours = many_rows(Path(name), given.rows, given.seconds), given.rows * given.seconds / 3600
            compare(f"{given.rows:,} rows of {given.seconds:g} s", sources, hours, flags)
    for kind in given.kinds if given.hours else ():
        with tempfile.TemporaryDirectory() as name:
            sources = long_recording(Path(name), given.hours, given.segments, kind)
            compare(f"{given.hours:g} h of {kind} in {given.segments:,} segments", sources, given.hours, flags)


if __name__ == "__main__":
    main()
