"""A streaming data loader for text-to-speech training. The names in `__all__` are the whole public interface.

Start with `TTSDataset`, which makes the batches, and `TTSLoader`, which delivers them to your training loop and saves
its position. Lower-case dotted names, such as `mel.hop_length` and `batch.fields`, are [recipe keys](recipe.md). The
examples read a small dataset in the folder "data/multi". These two commands create that dataset:

    ttsstream sample-corpus data/corpus
    ttsstream-shard data/corpus/en_US.txt data/corpus/de_DE.txt --out data/multi --val 0.1
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ttsstream.errors import DataError, SettingsError, StateError, StorageError, TTSStreamError
from ttsstream.utils.terminal import guard_loggers

if TYPE_CHECKING:
    from ttsstream.audio.user_code import Hooks
    from ttsstream.dataset import TTSDataset
    from ttsstream.device_features import DeviceFeatures
    from ttsstream.features.utterance import Utterance
    from ttsstream.frontend.frontend import Frontend
    from ttsstream.frontend.prompts import PromptDataset
    from ttsstream.layouts.radmmm import Batch
    from ttsstream.loader import TTSLoader
    from ttsstream.loading.packing import Packing
    from ttsstream.loading.stages import Stages
    from ttsstream.plan.options import Sampling, Shapes
    from ttsstream.runs.checkpoints import Checkpoints
    from ttsstream.runs.stop import StopSignal
    from ttsstream.storage.store import Storage

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Checkpoints",
    "DataError",
    "DeviceFeatures",
    "Frontend",
    "Hooks",
    "Packing",
    "PromptDataset",
    "Sampling",
    "SettingsError",
    "Shapes",
    "Stages",
    "StateError",
    "StopSignal",
    "Storage",
    "StorageError",
    "TTSDataset",
    "TTSLoader",
    "TTSStreamError",
    "Utterance",
    "__version__",
]

# Imported on first use, so that the commands start without torch.
_HOMES = {
    "Batch": "layouts.radmmm",
    "Checkpoints": "runs.checkpoints",
    "DeviceFeatures": "device_features",
    "Frontend": "frontend.frontend",
    "Hooks": "audio.user_code",
    "Packing": "loading.packing",
    "PromptDataset": "frontend.prompts",
    "Sampling": "plan.options",
    "Shapes": "plan.options",
    "Stages": "loading.stages",
    "StopSignal": "runs.stop",
    "Storage": "storage.store",
    "TTSDataset": "dataset",
    "TTSLoader": "loader",
    "Utterance": "features.utterance",
}
guard_loggers()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ttsstream' has no attribute {name!r}")
    return getattr(import_module(f"ttsstream.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
