"""DeviceFeatures: finishes the raw batches of `features="device"` on an accelerator."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ttsstream.dataset import TTSDataset
from ttsstream.dsp.mel_torch import WITH_FFT
from ttsstream.dsp.precision_torch import in_float32
from ttsstream.errors import SettingsError
from ttsstream.layouts.layout import plain
from ttsstream.loading.transfer import move_batch


class DeviceFeatures(torch.nn.Module):
    """A `torch.nn.Module` that computes the mel, the energy and the alignment prior on a GPU or another accelerator.

    Use this module when the loader's CPUs are the bottleneck. Create the dataset with `features="device"`, so that it
    yields raw batches, and call the module on each raw batch. The result is the batch that `features="host"` would
    give.

    The device features match the CPU features up to rounding. As on the CPU, the STFT pads each clip at its own ends,
    and the features are zero beyond the clip's length. On speech, the log-mel agrees within 5e-3 and the prior within
    2e-6. The empty bands of a pure tone differ more. If the recipe sets `mel.noise`, the device draws other noise than
    the CPU does. That noise still depends only on the seed, the epoch and the utterance.

    The module has no weights and an empty state dict, so you can make it part of a model without changing the model's
    checkpoints. It always computes in float32, even under autocast, after `half()` or when TF32 is allowed. It never
    synchronizes with the device. A call can still block while it copies a batch from unpinned memory, or while cuFFT
    makes its plan for a new shape.

    A raw batch is always a dict, whatever the dataset's layout. It has the default layout's token ids, lengths, speaker
    and language ids, lists of strings and `valid`, and your own columns and features. It also has `audio`, as int16 [B,
    samples]. If `batch.fields` is set, the raw batch has only what those fields need. Keys that start with `_` are for
    this module, so pass them on unchanged.

    The raw `audio` is float32 if any row was resampled, augmented or changed by `Hooks.audio`. It is also float32 if
    any row was decoded from a file without 16-bit samples, such as an MP3.

    Args:
        data: A `TTSDataset` that was created with `features="device"`. The module also accepts the batches of other
            datasets that have the same features and layout.
        real_only: Whether to avoid FFTs and complex numbers, which some accelerators lack. By default the module avoids
            them on every device except CPUs and CUDA GPUs.

    Raises:
        SettingsError: `data` was not created with `features="device"`.

    Example:
        >>> data = TTSDataset("data/multi", batch_size=8, features="device")
        >>> finish = DeviceFeatures(data)
        >>> finish(next(iter(data)))["mel"].shape[:2]
        torch.Size([8, 80])
    """

    def __init__(self, data: TTSDataset, *, real_only: bool | None = None) -> None:
        super().__init__()
        if not isinstance(data, TTSDataset) or not data.reader.collator.raw:
            raise SettingsError('DeviceFeatures finishes raw batches. Give it a TTSDataset(..., features="device").')
        self._collator, self._real_only = data.reader.collator, real_only
        self._marker = torch.empty(0)

    def extra_repr(self) -> str:
        made = [feature.name for feature in self._collator.resolution.features if feature.on_device]
        return f"{made}, layout={self._collator.layout.name!r}, real_only={self._real_only}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "DeviceFeatures":
        """Follow `to(device)` without a buffer, which DistributedDataParallel would broadcast at each step."""
        self._marker = fn(self._marker)
        return self

    def forward(self, batch: Mapping[str, Any]) -> Any:
        """Compute the features of a raw batch, and return the finished batch in the dataset's layout.

        If you have moved the module to an accelerator, the result is on that accelerator. While the module is on the
        CPU, the result is on the device of the raw batch.

        Raises:
            SettingsError: The batch is not raw, comes from a dataset with other features or another layout, or was cast
                to another float type.
        """
        self._check(batch)
        device = batch["idx"].device if self._marker.is_cpu else self._marker.device
        real_only = device.type not in WITH_FFT if self._real_only is None else self._real_only
        with in_float32(device):
            features = self._collator.finish(move_batch(dict(batch), device), real_only)
        return plain(self._collator.arrange(features))

    def _check(self, batch: Any) -> None:
        """Refuse a batch that is not raw, was made for other features, or was cast to another type."""
        if not isinstance(batch, Mapping) or "_made_for" not in batch:
            raise SettingsError(
                'DeviceFeatures needs a whole raw batch of a TTSDataset(..., features="device"), with the entries that '
                "start with _. This one is finished already, or has lost some."
            )
        if batch["_made_for"] != self._collator.fingerprint:
            raise SettingsError(
                "This batch comes from a dataset with other features or another layout than DeviceFeatures was made "
                "for. Make one for each dataset, after any load_state_dict."
            )
        entries = [*batch.items(), *batch.get("_references", {}).items()]
        private = (value for name, value in entries if name.startswith("_") and torch.is_tensor(value))
        if other_types := {value.dtype for value in private if value.is_floating_point()} - {torch.float32}:
            raise SettingsError(
                f"The raw batch was cast to {other_types.pop()}, which would spoil the features. "
                'Call DeviceFeatures before the cast, train under autocast, or use features="host".'
            )
