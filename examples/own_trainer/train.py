"""A trainer of your own that outlives preemptions. Start it with: ttsstream-launch train.py"""

import os
from datetime import timedelta

import torch

from ttsstream import Checkpoints, StopSignal, Storage, TTSDataset, TTSLoader

kind = os.environ.get("DEVICE_TYPE", "cuda" if torch.cuda.is_available() else "cpu")
device = torch.device(kind, int(os.environ["LOCAL_RANK"]))
if kind != "cpu":
    getattr(torch, kind).set_device(device)
torch.distributed.init_process_group(
    {"cpu": "gloo", "cuda": "nccl", "npu": "hccl"}[kind], timeout=timedelta(minutes=10)
)
stop, checkpoints = StopSignal(), Checkpoints(os.environ["OUTPUT_DIR"], keep=3)

torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv1d(80, 80, 1).to(device))  # guesses the next frame
optimizer = torch.optim.Adam(model.parameters())
storage = Storage(cache_dir=os.environ.get("CACHE_DIR"), cache_bytes=int(os.environ.get("CACHE_GB", 10)) * 10**9)
data = TTSDataset(os.environ["DATA_URL"], batch_size=8, storage=storage)
loader = TTSLoader(data, num_workers=int(os.environ.get("NUM_WORKERS", 1)), device=device)

step, last_step = 0, int(os.environ.get("STEPS", 10_000))
if saved := checkpoints.load():
    step = saved["step"]
    model.module.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    loader.load_state_dict(saved["loader"], keep_version=os.environ.get("DATA_VERSION") != "latest")
    print(f"Resuming after step {step}")

while step < last_step:
    for batch in loader:  # the rest of an epoch
        mel, frames = batch["mel"], batch["output_lengths"] * batch["valid"]  # a filler counts no frames
        is_real = torch.arange(1, mel.shape[2], device=device) < frames[:, None]
        errors = (model(mel[:, :, :-1]) - mel[:, :, 1:]).abs().mean(dim=1)
        loss = (errors * is_real).sum() / is_real.sum().clamp(min=1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1

        is_stopping = stop.requested()  # the same answer on every rank
        if is_stopping or step == last_step or step % int(os.environ.get("STEPS_PER_CHECKPOINT", 1000)) == 0:
            state = {"model": model.module.state_dict(), "optimizer": optimizer.state_dict()}
            checkpoints.save(step, state | {"step": step, "loader": loader.state_dict()})
            print(f"Step {step}: loss {loss.item():.3f}")
        if is_stopping:
            stop.exit()
        if step == last_step:
            break
torch.distributed.destroy_process_group()
