"""HiFi-GAN's tuple, which is BigVGAN's too: the mel, the audio, the paths and the loss's mel."""

from typing import Any

from ttsstream.layouts.layout import Layout, whole_tuple

FIELDS = ("mel", "audio", "audiopaths", "mel_loss", "output_lengths", "audio_lengths")


def _arrange(batch: dict[str, Any]) -> Any:
    audio = batch["audio"][:, 0] if "audio" in batch else None
    return whole_tuple(
        batch, FIELDS, batch.get("mel"), audio, tuple(batch.get("audiopaths", ())), batch.get("mel_loss")
    )


LAYOUT = Layout("hifigan", FIELDS, _arrange, sorted_by=None, takes_columns=False)
