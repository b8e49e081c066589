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
    """Turns a raw batch into the batch that `features="host"` gives. It has no weights, and never waits for its device.

    Each utterance has its own edge padding, and zeros beyond its length. Only rounding differs, and the values of
    `mel.noise`, which still follow from the seed, the epoch and the utterance. On speech the log-mel agrees within 5e-3
    and the prior within 2e-6; a pure tone's empty bands differ more.

    It is a `torch.nn.Module` with an empty state, so it may be part of a model without changing its checkpoints. It
    computes in float32, even under autocast, after `half()`, or where TF32 is allowed. A batch that it must copy from
    unpinned memory can hold it up, and so can cuFFT's plan for each new shape.

    A raw batch is a dict in any layout, with the default layout's text, lengths, ids, lists, `valid`, your own columns
    and features, and `audio` as int16 [B, samples]; under `batch.fields`, only what those need. Pass entries that start
    with `_` on as they are. The audio is float32 if any row was resampled, changed by augmentation or
    `Hooks.audio`, or decoded from a file that holds no 16-bit samples, such as an MP3.

    Args:
        data: A `TTSDataset(..., features="device")`. Others with the same features and layout are served too.
        real_only: Avoid FFTs and complex numbers. By default it is on for all devices but CPUs and CUDA's.

    Raises:
        SettingsError: `data` makes its features on the host.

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
        """Return the finished batch, in its layout: on this module's device or, while that is the CPU, on its own.

        Raises:
            SettingsError: The batch is not raw, was made for other features, or was cast to another float type.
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
