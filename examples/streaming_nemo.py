"""The model for NeMo's examples/tts/fastpitch.py. See docs/nemo.md."""

from typing import Any

from nemo.collections.asr.parts.utils.manifest_utils import read_manifest
from nemo.collections.tts.models import FastPitchModel
from omegaconf import DictConfig, open_dict

from ttsstream import TTSDataset, TTSLoader


class StreamingFastPitch(FastPitchModel):
    def loader(self, cfg: DictConfig, keys: list[str] | None = None, **options: Any) -> TTSLoader:
        select = {"min_seconds": cfg.dataset.get("min_duration"), "max_seconds": cfg.dataset.get("max_duration")}
        workers = dict(cfg.dataloader_params)
        options |= {"batch_size": workers.pop("batch_size"), "overrides": {"select": select | {"keys": keys}}}
        return TTSLoader(TTSDataset(self.cfg.url, layout="nemo", tokenizer=self.vocab, **options), **workers)

    def setup_training_data(self, cfg: DictConfig) -> None:
        self._train_dl = self.loader(cfg, accumulation=self.trainer.accumulate_grad_batches)

    def setup_validation_data(self, cfg: DictConfig) -> None:
        self._validation_dl = self.loader(cfg, split="val")

    def _setup_test_dataloader(self, cfg: DictConfig) -> TTSLoader:  # now only log_config's
        manifests = [read_manifest(meta.manifest_path) for meta in cfg.dataset.dataset_meta.values()]
        keys = [row["audio_filepath"] for rows in manifests for row in rows]
        return self.loader(cfg, keys, split="all", rank=0, world_size=1)

    def configure_optimizers(self) -> Any:
        if self.trainer.max_steps < 0 and "sched" in self.cfg.optim:  # NeMo would divide by a batch size
            steps = len(self._train_dl) // self.trainer.accumulate_grad_batches
            with open_dict(self.cfg):
                self.cfg.optim.sched.max_steps = steps * self.trainer.max_epochs
        return super().configure_optimizers()
