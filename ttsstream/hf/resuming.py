"""The loader's state in a Trainer's checkpoint, and the steps that a run has left from there."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ttsstream.errors import StateError
from ttsstream.loader import TTSLoader
from ttsstream.plan.state import decode_state

LOADER_FILE = "ttsstream_loader.json"
TRAINER_FILE = "trainer_state.json"  # the Trainer writes it last, so it marks a checkpoint as whole
AFRESH = "To start the checkpoint's epoch afresh, give the TrainingArguments ignore_data_skip=True."


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Where a run starts. All counts are optimizer steps.

    After a change of global batch, the first epoch has another length than the later ones, and the run's count of steps
    no longer tells its epoch.
    """

    global_step: int
    epoch: int
    done: int  # in that epoch
    left: int  # in that epoch
    per_epoch: int  # in each later epoch

    def steps_in(self, epoch: int) -> int:
        """Return an epoch's length."""
        return self.done + self.left if epoch == self.epoch else self.per_epoch

    def last_step(self, epochs: float) -> int:
        """Return the global step at which the run has had that many epochs, which may be a fraction."""
        whole = math.floor(epochs)
        length = self.steps_in(whole)
        in_last_epoch = math.ceil(epochs * length) - whole * length
        if whole < self.epoch:
            return self.global_step
        if whole == self.epoch:
            return self.global_step + max(in_last_epoch - self.done, 0)
        return self.global_step + self.left + (whole - self.epoch - 1) * self.per_epoch + in_last_epoch

    def count_epochs(self, last_step: int) -> int:
        """Return the first epoch that a run up to that global step does not train in."""
        steps = last_step - self.global_step
        if steps <= 0:
            return self.epoch
        return self.epoch + 1 + math.ceil(max(steps - self.left, 0) / self.per_epoch)


def start_loader(loader: TTSLoader, checkpoint: Path | None, *, afresh: bool) -> Schedule:
    """Move the loader to a checkpoint's place, or with `afresh` to the start of its epoch, or else to epoch 0."""
    trainer_state = _read_json(checkpoint / TRAINER_FILE) if checkpoint else {"global_step": 0, "epoch": 0}
    if checkpoint and not afresh:
        _load_state(loader, checkpoint)
    else:
        loader.set_epoch(math.floor(trainer_state["epoch"]))
    plan = loader.dataset.reader.plan
    left = loader.batches_left // plan.options.accumulation
    epoch, done = loader.epoch, decode_state(loader.state_dict()).step
    if not left:  # under drop_last, the rest of the epoch does not fill a larger global batch
        list(loader)
        epoch, done, left = loader.epoch, 0, plan.steps
    return Schedule(global_step=trainer_state["global_step"], epoch=epoch, done=done, left=left, per_epoch=plan.steps)


def begin_checkpoint(checkpoint: Path, loader_state: dict[str, Any]) -> None:
    """Write the loader's state into a checkpoint, which counts as unfinished until the Trainer has saved the rest."""
    checkpoint.mkdir(parents=True, exist_ok=True)
    (checkpoint / TRAINER_FILE).unlink(missing_ok=True)
    (checkpoint / LOADER_FILE).write_text(json.dumps(loader_state), "utf-8")


def find_last_checkpoint(folder: Path) -> Path:
    """Return the latest checkpoint that was saved to its end."""
    numbered = [path for path in folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    for checkpoint in sorted(numbered, key=lambda path: int(path.name.partition("-")[2]), reverse=True):
        try:
            json.loads((checkpoint / TRAINER_FILE).read_bytes())
        except (FileNotFoundError, ValueError):
            continue
        return checkpoint
    raise StateError(
        f"{folder} has no whole checkpoint to resume from. Check output_dir, or leave resume_from_checkpoint out to "
        "start a new run."
    )


def _load_state(loader: TTSLoader, checkpoint: Path) -> None:
    path = checkpoint / LOADER_FILE
    if not path.exists():
        raise StateError(
            f"{checkpoint} has no {LOADER_FILE}, so it does not tell which utterances the run has seen. Only "
            f"ttsstream.hf.Trainer writes that file. {AFRESH}"
        )
    state = _read_json(path)
    try:
        loader.load_state_dict(state)
    except StateError as error:
        raise StateError(f"{path}: {error} {AFRESH} For a new run, use another output folder.") from None


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise StateError(f"{path} is damaged: {error}. Resume from an earlier checkpoint.") from None
