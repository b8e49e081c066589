"""A sample's key, from its audio's path. Keys decide splits, so these rules are released behaviour."""

import os
import re

from ttsstream.plan.hashing import key_of

KEY_LENGTH = 56  # with a hash, this leaves room for long field names in the 100 bytes of a plain tar header
KEY_EXTENSIONS = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".pt")  # so this set must not grow


def key_for(audio: str, offset: float | None = None) -> str:
    """Return the listed path made safe for tar and WebDataset, with a hash where much of it is lost."""
    stem, extension = os.path.splitext(audio)
    stem = stem if extension.lower() in KEY_EXTENSIONS else audio
    stem += f"_{round(offset * 1000)}ms" if offset else ""
    key = re.sub(r"[^A-Za-z0-9-]+", "_", stem).strip("_-")
    if not key or len(key) > KEY_LENGTH or not stem.isascii():
        return f"{key[-KEY_LENGTH:]}-{key_of(stem) % 2**32:08x}".lstrip("_-")
    return key
