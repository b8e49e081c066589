"""A streaming data loader for text-to-speech training. The names in `__all__` are the whole public interface."""

from importlib import import_module
from typing import TYPE_CHECKING

from ttsstream.errors import DataError, SettingsError, StateError, StorageError, TTSStreamError

if TYPE_CHECKING:
    from ttsstream.dataset import TTSDataset
    from ttsstream.frontend import Frontend
    from ttsstream.loader import TTSLoader
    from ttsstream.plan.options import Sampling, Shapes
    from ttsstream.storage.store import Storage

__all__ = [
    "DataError",
    "Frontend",
    "Sampling",
    "SettingsError",
    "Shapes",
    "StateError",
    "Storage",
    "StorageError",
    "TTSDataset",
    "TTSLoader",
    "TTSStreamError",
]

# Imported on first use, so that the commands start without torch.
_HOMES = {
    "Frontend": "frontend",
    "Sampling": "plan.options",
    "Shapes": "plan.options",
    "Storage": "storage.store",
    "TTSDataset": "dataset",
    "TTSLoader": "loader",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ttsstream' has no attribute {name!r}")
    return getattr(import_module(f"ttsstream.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
