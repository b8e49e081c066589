"""Synthesizes a corpus, shards it, streams an epoch, trains on it, and speaks: python -m examples.demo."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from ttsstream import TTSDataset, TTSLoader
from ttsstream.sample_corpus.speech import write_corpus

TEXT = "hafo kisu tase fiko"  # in the made-up corpus's syllables


def main(clips: int = 400, steps: int = 300, out: Path = Path("build/demo")) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print(f"1. Synthesizing {clips} speech-like clips", flush=True)
        file_list, url = write_corpus(Path(folder, "demo.txt"), clips), Path(folder, "shards")

        print("\n2. Packing them with ttsstream-shard", flush=True)
        run("ttsstream-shard", file_list, "--out", url, "--shard-size", "32MB", "--val", "0.05")

        print("\n3. Streaming an epoch")
        data = TTSDataset(url, batch_size=16)
        for name, value in data.largest_batch().items():  # this also compiles the kernels, once per machine
            print(f"  {name:<20} {list(value.shape) if torch.is_tensor(value) else f'{len(value)} strings'}")
        started, frames, padded = time.perf_counter(), 0, 0
        for batch in TTSLoader(data):
            frames += int(batch["output_lengths"].sum())
            padded += batch["f0"].numel()
        rate, recipe = frames / (time.perf_counter() - started), data.frontend.recipe
        print(f"{data.num_utterances} utterances in {len(data)} batches, {1 - frames / padded:.1%} padding")
        real_time = rate * recipe.mel.hop_length / recipe.audio.sample_rate
        print(f"{rate:,.0f} mel frames a second in one process, {real_time:,.0f}x real time")

        print(f"\n4. Training a tiny FastPitch for {steps} steps, in two processes", flush=True)
        flags = f"--model tiny --device cpu --processes 2 --workers 0 --steps {steps}"
        run("ttsstream-train", "--data", url, "--output", Path(folder, "run"), *flags.split())

        print(f'\n5. Drawing a clip of the corpus, and speaking "{TEXT}"', flush=True)
        run("ttsstream", "show", url, "--out", out)
        run("ttsstream-say", Path(folder, "run"), TEXT, "--speaker", "alto", "--out", out / "spoken.wav")


def run(command: str, *arguments: str | Path) -> None:
    subprocess.run([Path(sys.executable).with_name(command), *arguments], check=True)


if __name__ == "__main__":
    main(*(kind(argument) for kind, argument in zip((int, int, Path), sys.argv[1:], strict=False)))
