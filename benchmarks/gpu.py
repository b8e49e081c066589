"""A few minutes on one GPU, with made-up clips: python -m benchmarks.gpu [--device cuda] [--clips N] [--steps N].

It times the loader with device features and the trainer's steps. On CUDA it also shows whether memory grows from
epoch to epoch, and what a new shape costs attention with and without cuDNN.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from torch.nn.functional import scaled_dot_product_attention

from ttsstream import DeviceFeatures, TTSDataset, TTSLoader
from ttsstream.sample_corpus.speech import write_corpus

BATCH_SIZE, EPOCHS = 32, 5
NEW_LENGTHS = range(400, 410)


def time_loader(data: Path, device: torch.device) -> None:
    dataset = TTSDataset(data, batch_size=BATCH_SIZE, features="device")
    loader, finish = TTSLoader(dataset, device=device), DeviceFeatures(dataset).to(device)
    for epoch in range(EPOCHS):
        started = time.perf_counter()
        for batch in loader:
            mel = finish(batch)["mel"]
        mel.sum().item()  # waits for the device
        rate = loader.stats(reset=True)["frames"] / (time.perf_counter() - started)
        memory = f", {torch.cuda.memory_reserved() / 1e6:,.0f} MB reserved" if device.type == "cuda" else ""
        print(f"loader, epoch {epoch}: {rate:,.0f} frames a second{memory}")


def time_trainer(data: Path, run: Path, device: torch.device, steps: int) -> None:
    model = "tiny" if device.type == "cpu" else "full"
    flags = f"--model {model} --device {device.type} --global-batch {BATCH_SIZE} --steps {steps} --no-tensorboard"
    flags += " --epochs-per-checkpoint 1000"
    command = [sys.executable, "-m", "ttsstream_train", "--data", str(data), "--output", str(run), *flags.split()]
    subprocess.run(command, check=True)
    rows = [row for row in map(json.loads, (run / "log.jsonl").read_text().splitlines()) if "seconds" in row]
    rows = rows[1:]  # the first step starts the loader and the kernels
    rates, waits, seconds = ([row[name] for row in rows] for name in ("frames_per_second", "data_wait", "seconds"))
    print(
        f"trainer, {model} model: {median(rates):,.0f} frames a second, {median(waits):.0%} waiting for data, "
        f"{median(seconds):.3f} s for the median step and {max(seconds):.3f} s for the slowest"
    )


def time_new_shapes(device: torch.device) -> None:
    for allows_cudnn in False, True:
        torch.backends.cuda.enable_cudnn_sdp(allows_cudnn)
        seconds = []
        for length in NEW_LENGTHS:
            query = torch.randn(BATCH_SIZE, 1, length, 64, device=device, dtype=torch.bfloat16, requires_grad=True)
            mask = torch.ones(BATCH_SIZE, 1, length, length, device=device, dtype=torch.bool)
            torch.cuda.synchronize()
            started = time.perf_counter()
            scaled_dot_product_attention(query, query, query, attn_mask=mask).sum().backward()
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
        print(f"attention on a new shape, cuDNN {'allowed' if allows_cudnn else 'off'}: {median(seconds) * 1e3:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--clips", type=int, default=640)
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    is_cuda = options.device.type == "cuda"
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if is_cuda else options.device}")
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        clips = write_corpus(Path(folder, "clips.txt"), options.clips, syllables=(10, 40))
        subprocess.run([sys.executable, "-m", "ttsstream_shard", clips, "--out", data], check=True)
        time_loader(data, options.device)
        time_trainer(data, Path(folder, "run"), options.device, options.steps)
    if is_cuda:
        time_new_shapes(options.device)


if __name__ == "__main__":
    main()
