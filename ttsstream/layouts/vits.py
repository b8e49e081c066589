"""VITS's tuple, with the speakers' ids at its end where there are several."""

from typing import Any

from ttsstream.layouts.layout import Layout
from ttsstream.layouts.marks import trainers_tuple

ITEMS = ("text", "input_lengths", "spec", "output_lengths", "audio", "audio_lengths", "speaker_ids")
FIELDS = (*ITEMS, "_several_speakers")


def _arrange(batch: dict[str, Any]) -> Any:
    names = ITEMS if batch["_several_speakers"][0] else ITEMS[:-1]
    return trainers_tuple({name: batch.get(name) for name in names}, batch, FIELDS)


LAYOUT = Layout("vits", FIELDS, _arrange, sorted_by="frames", takes_columns=False, aligns=True)
