"""Small training jobs on real libraries, which log the keys that each rank trains on.

jobs.py KIND URL FOLDER BATCH_SIZE ACCUMULATION SAVE_AT: save after that many steps and stop, or resume if it is 0.
"""

import json
import os
import signal
import sys
from itertools import compress
from pathlib import Path

import torch
import torch.distributed as dist

from ttsstream import TTSDataset, TTSLoader

EPOCHS = 2
kind, url, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
batch_size, accumulation, save_at = map(int, sys.argv[4:])


def new_loader(**options):
    return TTSLoader(TTSDataset(url, batch_size=batch_size, accumulation=accumulation), **options)


def log(step, batch):
    entry = {"step": step, "keys": list(compress(batch["keys"], batch["valid"]))}
    with (folder / f"{'first' if save_at else 'second'}-{os.getpid()}.jsonl").open("a") as file:
        print(json.dumps(entry), file=file)


def plain():
    """An all-reduce in every micro-step hangs unless all ranks take the same steps. One rank is killed outright."""
    dist.init_process_group("gloo")
    loader, path, done = new_loader(num_workers=0 if save_at else 1), folder / "checkpoint.json", 0
    if not save_at:
        checkpoint = json.loads(path.read_text())
        loader.load_state_dict(checkpoint["loader"])
        done = checkpoint["step"] * accumulation
    for epoch in range(loader.epoch, EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            log(done // accumulation, batch)
            done += 1
            dist.all_reduce(batch["mel"].sum())
            if dist.get_rank() == 0 and save_at and done == save_at * accumulation:
                path.write_text(json.dumps({"loader": loader.state_dict(), "step": save_at}))
            if dist.get_rank() == 0 and save_at and done == (save_at + 2) * accumulation:
                os.kill(os.getpid(), signal.SIGKILL)
    dist.destroy_process_group()


def accelerate():
    from accelerate import Accelerator

    accelerator, loader = Accelerator(cpu=True), new_loader()
    model = accelerator.prepare(torch.nn.Linear(80, 1))
    accelerator.register_for_checkpointing(loader)
    step = 0
    if not save_at:
        accelerator.load_state(folder / "checkpoint")
        step = int((folder / "step").read_text())
    for _ in range(loader.epoch, EPOCHS):
        for batch in loader:
            accelerator.backward(model(batch["mel"].mT).mean())
            log(step, batch)
            step += 1
            if step == save_at:
                accelerator.save_state(folder / "checkpoint")
                (folder / "step").write_text(str(step))
                return accelerator.end_training()
    return accelerator.end_training()


def lightning():
    """Lightning starts the ranks itself, after the loader has been built."""
    from tests.trainers.lightning_model import fit

    ranks = int(os.environ["RANKS"])
    fit(new_loader(), folder, log, save_at=save_at, devices=ranks, strategy="ddp", max_epochs=EPOCHS)


if __name__ == "__main__":
    {"plain": plain, "accelerate": accelerate, "lightning": lightning}[kind]()
