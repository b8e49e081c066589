"""VITS's tuple, with the speakers' ids at its end where there are several."""

from typing import Any

from ttsstream.layouts.layout import Layout, whole_tuple

ITEMS = ("text", "input_lengths", "spec", "output_lengths", "audio", "audio_lengths", "speaker_ids")
FIELDS = (*ITEMS, "_several_speakers")


def _arrange(batch: dict[str, Any]) -> Any:
    return whole_tuple(batch, FIELDS, *map(batch.get, ITEMS if batch["_several_speakers"][0] else ITEMS[:-1]))


LAYOUT = Layout("vits", FIELDS, _arrange, sorted_by="frames", takes_columns=False)
