"""The data module for the tts_main.py of NVIDIA's RAD-MMM. See docs/radmmm.md."""

from typing import Any

from data_modules import BaseAudioDataModule

from ttsstream import PromptDataset, TTSDataset, TTSLoader


class StreamingDataModule(BaseAudioDataModule):
    def __init__(self, url: str, reconstruction_url: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.url, self.reconstruction_url = url, reconstruction_url

    def dataset(self, url: str, **options: Any) -> TTSDataset:
        return TTSDataset(url, batch_size=self.batch_size, tokenizer=self.tp, **options)

    def setup(self, stage: str | None = None) -> None:
        self.trainset = self.dataset(self.url, accumulation=self.trainer.accumulate_grad_batches, drop_last=True)
        self.speaker_ids, self.accent_ids = self.trainset.speaker_ids, self.trainset.accent_ids
        if stage == "predict" and self.predict_mode == "tts":
            self.predictset = PromptDataset(self.inference_transcript, self.trainset.frontend, tokenizer=self.tp)

    def train_dataloader(self) -> TTSLoader:
        return TTSLoader(self.trainset, num_workers=self.num_workers)

    def val_dataloader(self) -> TTSLoader:
        return TTSLoader(self.dataset(self.url, split="val"), num_workers=self.num_workers)

    def predict_dataloader(self) -> Any:
        if self.predict_mode == "tts":
            return super().predict_dataloader()
        if self.reconstruction_url is None:
            return self.val_dataloader()
        return TTSLoader(self.dataset(self.reconstruction_url, split="all", frontend=self.trainset.frontend))
