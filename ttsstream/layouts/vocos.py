"""Vocos's batch is the audio alone. Its model makes the mel."""

from typing import Any

from ttsstream.layouts.layout import Layout
from ttsstream.layouts.marks import trainers_tuple

FIELDS = ("audio", "audio_lengths")


def _arrange(batch: dict[str, Any]) -> Any:
    items = trainers_tuple({"audio": batch["audio"][:, 0] if "audio" in batch else None}, batch, FIELDS)
    return items[0] if len(items) == 1 else items


LAYOUT = Layout("vocos", FIELDS, _arrange, sorted_by=None, takes_columns=False)
