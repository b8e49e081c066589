"""The converter behind `ttsstream-shard`. The command and the names here are public; the modules are not."""

from ttsstream_shard.api import convert
from ttsstream_shard.derived.api import derive

__all__ = ["convert", "derive"]
