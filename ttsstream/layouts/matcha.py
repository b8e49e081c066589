"""Matcha-TTS's dict."""

from typing import Any

from torch.nn import functional

from ttsstream.layouts.layout import Layout, WholeBatch, other_fields

KEYS = {
    "x": "text",
    "x_lengths": "input_lengths",
    "y": "mel",
    "y_lengths": "output_lengths",
    "spks": "speaker_ids",
    "filepaths": "audiopaths",
    "x_texts": "text_cleaned",
}
FIELDS = (*KEYS.values(), "idx", "_several_speakers")
FRAME_MULTIPLE = 4  # its decoder halves the length twice


def _arrange(batch: dict[str, Any]) -> WholeBatch:
    arranged = {key: batch.get(ours) for key, ours in KEYS.items()}
    if (mel := arranged["y"]) is not None and mel.shape[2] % FRAME_MULTIPLE:
        arranged["y"] = functional.pad(mel, (0, -mel.shape[2] % FRAME_MULTIPLE))
    if not batch["_several_speakers"][0]:
        arranged["spks"] = None
    return WholeBatch(arranged | {"durations": None} | other_fields(batch, FIELDS))


LAYOUT = Layout("matcha", FIELDS, _arrange, own_names=KEYS, sorted_by=None, aligns=True)
