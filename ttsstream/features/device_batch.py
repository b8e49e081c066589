"""DeviceBatch: a raw batch on a device, whose features are made there on demand.

A feature's device form reads no tensor's values on the host, and computes in nothing wider than float32.
"""

from collections.abc import Mapping
from typing import Any

from ttsstream.dsp.masks_torch import mask_padding
from ttsstream.features.feature import LENGTHS, Axis, Feature
from ttsstream.recipe.model import Recipe


class DeviceBatch:
    """What `Utterance` is to a feature's host form, for a whole padded batch."""

    def __init__(self, raw: Mapping[str, Any], recipe: Recipe, real_only: bool) -> None:
        self.recipe = recipe
        self.real_only = real_only  # no FFT, and no complex numbers
        self.padded: dict[Axis, int] = raw["_padded"]  # the batch's length on each axis
        self.lengths: dict[Axis, Any] = {axis: raw.get(name) for axis, name in LENGTHS.items()}  # each as [rows]
        self._raw = raw
        self._computed: dict[Feature, Any] = {}

    def compute(self, feature: Feature) -> Any:
        """Return a feature's tensor, which may hold anything beyond each row's lengths."""
        if feature not in self._computed:
            self._computed[feature] = feature.on_device(self) if feature.on_device else self._raw[feature.name]
        return self._computed[feature]

    def compute_padded(self, feature: Feature, pad: float) -> Any:
        """Return a feature's tensor with `pad` beyond each row's lengths."""
        values = self.compute(feature)
        if feature.on_device is None and not pad:  # the host has padded it with zeros
            return values
        for place, axis in enumerate(feature.axes, -len(feature.axes)):
            values = mask_padding(values, self.lengths[axis], place, pad).contiguous()
        return values
