"""A sample of anybody's WebDataset shard: where its audio, text and labels are. Nothing in it is unpickled."""

from collections.abc import Mapping
from typing import Any

from ttsstream.utils.documents import parse_json

AUDIO_FIELDS = ("wav", "flac", "mp3", "ogg", "opus", "sph", "aiff", "aif", "m4a", "aac")  # the last two get advice
TEXT_FIELDS = ("txt", "text", "lab", "transcript")
# The names that JSON gives each thing, the preferred one first.
NAMES = {
    "text": (
        "normalized_text",
        "normalized_transcription",
        "text",
        "text_normalized",
        "transcript",
        "transcription",
        "sentence",
        "txt",
    ),
    "speaker": ("speaker", "speaker_id", "speaker_name", "spk", "spk_id", "client_id", "voice"),
    "emotion": ("emotion",),
    "language": ("language", "lang", "locale"),
}


def fields_ending(fields: Mapping[str, Any], endings: tuple[str, ...]) -> list[str]:
    """Return the fields with these endings, in their order: `mic1.flac` is a field too."""
    return [field for ending in endings for field in fields if field.rpartition(".")[2] == ending]


def labels_in(document: Mapping[str, Any], text_field: str | None = None) -> dict[str, str]:
    """Return the text, speaker, emotion and language that a JSON object has."""
    labels = {}
    for label, names in (NAMES | ({"text": (text_field,)} if text_field else {})).items():
        values = (int(v) if isinstance(v, float) and v.is_integer() else v for v in map(document.get, names))
        if found := [str(value).strip() for value in values if isinstance(value, str | int) and value != ""]:
            labels[label] = found[0]
    return labels


def describe(
    fields: Mapping[str, Any], text_field: str | None = None, needs_text: bool = True
) -> tuple[dict[str, str], dict[str, Any]]:
    """Return a sample's labels and its JSON, or raise ValueError. Fields are bytes, or decoded already."""
    document: Any = next((fields[field] for field in fields_ending(fields, ("json",))), {})
    document = parse_json(document) if isinstance(document, bytes) else document
    document = document if isinstance(document, dict) else {}
    labels = labels_in(document, text_field)
    texts = sorted(fields_ending(fields, TEXT_FIELDS), key=lambda field: "normalized" not in field)
    for field in ([text_field] if text_field in fields else []) if text_field else texts[:1]:
        labels["text"] = (
            fields[field].decode("utf-8-sig") if isinstance(fields[field], bytes) else fields[field]
        ).strip()
    if needs_text and "text" not in labels:
        names = ", ".join(name for name in [*fields, *document] if not name.startswith("__"))
        raise ValueError(f"it has no text among {names:.200}; name the field that holds it")
    return {"text": ""} | labels, document
