"""F5-TTS's dict. Its model looks the text's characters up itself."""

from typing import Any

from ttsstream.layouts.layout import Layout, WholeBatch, other_fields

KEYS = {"mel": "mel", "mel_lengths": "output_lengths", "text": "text_raw", "text_lengths": "_characters"}
FIELDS = (*KEYS.values(), "idx")


def _arrange(batch: dict[str, Any]) -> WholeBatch:
    return WholeBatch({key: batch[ours] for key, ours in KEYS.items() if ours in batch} | other_fields(batch, FIELDS))


LAYOUT = Layout("f5", FIELDS, _arrange, own_names=KEYS, sorted_by=None)
