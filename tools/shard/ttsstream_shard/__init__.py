"""The converter behind `ttsstream-shard`. The command and the names here are public; the modules are not."""

from ttsstream_shard.derived.api import derive
from ttsstream_shard.pack.api import convert

__all__ = ["convert", "derive"]
