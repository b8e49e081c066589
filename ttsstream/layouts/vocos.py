"""Vocos's batch is the audio alone. Its model makes the mel."""

from typing import Any

from ttsstream.layouts.layout import Layout, whole_tuple

FIELDS = ("audio", "audio_lengths")


def _arrange(batch: dict[str, Any]) -> Any:
    items = whole_tuple(batch, FIELDS, batch["audio"][:, 0] if "audio" in batch else None)
    return items[0] if len(items) == 1 else items


LAYOUT = Layout("vocos", FIELDS, _arrange, sorted_by=None, takes_columns=False)
