"""HiFi-GAN's tuple, which is BigVGAN's too: the mel, the audio, the paths and the loss's mel."""

from typing import Any

from ttsstream.layouts.layout import Layout
from ttsstream.layouts.marks import trainers_tuple

FIELDS = ("mel", "audio", "audiopaths", "mel_loss", "output_lengths", "audio_lengths")


def _arrange(batch: dict[str, Any]) -> Any:
    audio = batch["audio"][:, 0] if "audio" in batch else None
    items = {"mel": batch.get("mel"), "audio": audio, "audiopaths": tuple(batch.get("audiopaths", ()))}
    return trainers_tuple(items | {"mel_loss": batch.get("mel_loss")}, batch, FIELDS)


LAYOUT = Layout("hifigan", FIELDS, _arrange, sorted_by=None, takes_columns=False)
