"""Hugging Face's Trainer for a TTSDataset. It needs the extra `transformers`."""

from ttsstream.errors import import_extra

import_extra("transformers", "transformers", "ttsstream.hf")
import_extra("accelerate", "transformers", "ttsstream.hf")

from ttsstream.hf.trainer import Trainer  # noqa: E402

__all__ = ["Trainer"]
