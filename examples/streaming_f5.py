"""The trainer for F5-TTS's train.py and finetune_cli.py. See docs/f5.md."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from f5_tts.model import Trainer
from f5_tts.model.modules import get_bigvgan_mel_spectrogram
from f5_tts.model.utils import convert_char_to_pinyin

from ttsstream import DataError, SettingsError, StateError, TTSDataset, TTSLoader

USES_PINYIN = {"pinyin": True, "custom": True, "char": False, "byte": False}
TONED_SYLLABLE = re.compile(r"\b[a-zü]*[aeiouvü](?:ng?|r)?[1-5]\b")  # such as hao3
BIGVGAN_MEL = {"mel.scale": "slaney", "mel.norm": "slaney", "mel.center": False, "mel.epsilon": 1e-9}


def refuse_written_pinyin(key: str, text: str) -> None:
    """F5 makes syllables only of Chinese characters, and would take a text in pinyin letter by letter."""
    if len(TONED_SYLLABLE.findall(text)) > max(1, len(text.split()) / 2):
        raise DataError(
            f"The text of {key} is written in pinyin: {text!r:.80}. F5 would split its syllables into letters. "
            "Convert the corpus with its transcripts in Chinese characters."
        )


def prepare_batch(batch: dict[str, Any], *, pinyin: bool) -> dict[str, Any]:
    """Give the text as F5's preparation does, and drop fillers, unless the batch has nothing else."""
    valid = batch["valid"]
    rows = valid.nonzero()[:, 0].tolist() or [0]
    texts = [batch["text"][row].strip() for row in rows]
    if pinyin:
        for row, text in zip(rows, texts, strict=True):
            refuse_written_pinyin(batch["keys"][row], text)
        texts = convert_char_to_pinyin(texts)
    mel_lengths = batch["mel_lengths"][rows]
    return {
        "mel": batch["mel"][rows, :, : mel_lengths.max()],
        "mel_lengths": mel_lengths,
        "text": texts,
        "text_lengths": torch.tensor([len(text) for text in texts]),
        "keys": [batch["keys"][row] for row in rows],
        "is_filler": not valid.any(),
    }


class Run:
    """Stands in for F5's loader and scheduler. F5 sees one long epoch, and saves our state as the scheduler's."""

    def __init__(self, trainer: Trainer, loader: TTSLoader) -> None:
        self.trainer, self.loader, self.epochs = trainer, loader, trainer.epochs
        self.update, self.is_filler = 0, False
        self._plan_updates()

    def __len__(self) -> int:
        return int(self.total_updates * self.trainer.grad_accumulation_steps)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._set_learning_rate()  # F5's own schedule, or a checkpoint, has set another
        for _ in range(self.loader.epoch, self.epochs):
            for batch in self.loader:
                self.is_filler = batch["is_filler"]
                yield batch

    def mask_loss(self, model: Any, inputs: Any, outputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        """Make a filler's loss zero. Its backward pass must still run, because the other ranks wait for it."""
        loss, *others = outputs
        return (loss * 0, *others) if self.is_filler else outputs

    def step(self) -> None:
        if self.trainer.accelerator.sync_gradients:
            self.update += 1
            self._set_learning_rate()

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.trainer.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {"update": self.update, "loader": self.loader.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        folder = Path(self.trainer.checkpoint_path)
        if "loader" in state and any(folder.glob("model_*.pt")):
            self.loader.load_state_dict(state["loader"])
            self.update = state["update"]
            self._plan_updates()
        elif any(folder.glob("model_*.pt")):  # else F5 has loaded a pretrained_ file, and a new run begins
            raise StateError(
                f"The newest checkpoint in {folder} was saved without ttsstream, so it has no place in the data. "
                "To train on from its weights, copy it into an empty checkpoint folder as pretrained_model.pt."
            )

    def _plan_updates(self) -> None:
        """Count the run's updates. After a change of the global batch, only the plan knows the rest of the epoch."""
        batches = self.loader.batches_left + (self.epochs - self.loader.epoch - 1) * len(self.loader)
        self.total_updates = self.update + max(batches, 0) // self.trainer.grad_accumulation_steps

    def _set_learning_rate(self) -> None:
        optimizer, warmup = self.trainer.optimizer, self.trainer.num_warmup_updates
        if self.update < warmup:
            factor = self.update / warmup
        else:
            factor = (self.total_updates - self.update) / max(self.total_updates - warmup, 1)
        for group in optimizer.param_groups:
            group["lr"] = optimizer.defaults["lr"] * factor


class StreamingTrainer(Trainer):
    def train(self, url: str, *, tokenizer: str, num_workers: int = 16, **options: Any) -> None:
        """Run F5's own loop on a dataset of ttsstream. The options are TTSDataset's, such as `seed` and `overrides`."""
        if tokenizer not in USES_PINYIN:
            raise SettingsError(f"tokenizer is {tokenizer!r}. Give the model's, one of {', '.join(USES_PINYIN)}.")
        loader = TTSLoader(
            self.open_dataset(url, **options),
            collate_fn=partial(prepare_batch, pinyin=USES_PINYIN[tokenizer]),
            num_workers=num_workers,
            persistent_workers=num_workers > 0,
            device=self.accelerator.device,
        )
        run = Run(self, loader)
        # F5 builds a loader and a scheduler, here for a placeholder, and then uses what `prepare` returns for them.
        with (
            patch.object(self.accelerator, "prepare", return_value=(run, run)),
            patch.object(self.accelerator, "skip_first_batches", return_value=run),
            patch.multiple(self, epochs=1, batch_size_type="sample"),
            self.model.register_forward_hook(run.mask_loss),
        ):
            super().train(["placeholder"], num_workers=1, resumable_with_seed=0)

    def load_checkpoint(self) -> int:
        super().load_checkpoint()
        return int(self.scheduler.update)  # 0 for a pretrained model, however long that was trained

    def open_dataset(self, url: str, overrides: dict[str, Any] | None = None, **options: Any) -> TTSDataset:
        mel = self.accelerator.unwrap_model(self.model).mel_spec
        recipe = {
            "audio.sample_rate": mel.target_sample_rate,
            "mel.n_fft": mel.n_fft,
            "mel.hop_length": mel.hop_length,
            "mel.win_length": mel.win_length,
            "mel.n_mels": mel.n_mel_channels,
        }
        if mel.extractor is get_bigvgan_mel_spectrogram:
            recipe |= BIGVGAN_MEL
        if self.batch_size_type == "frame":
            options |= {"max_frames": self.batch_size_per_gpu, "batch_size": self.max_samples or None}
        elif self.batch_size_type == "sample":
            options |= {"batch_size": self.batch_size_per_gpu}
        else:
            raise SettingsError(f"batch_size_type is {self.batch_size_type!r}. Give 'frame' or 'sample'.")
        return TTSDataset(
            url,
            config="f5",
            layout="f5",
            overrides=recipe | (overrides or {}),
            accumulation=self.grad_accumulation_steps,
            rank=self.accelerator.process_index,
            world_size=self.accelerator.num_processes,
            **options,
        )
