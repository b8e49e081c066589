"""A raw batch on a device: what features are made from there.

A device form reads no tensor's values on the host, and computes in nothing wider than float32.
"""

from collections.abc import Mapping
from typing import Any

from ttsstream.dsp.masks_torch import masked
from ttsstream.features.feature import LENGTHS, Axis, Feature
from ttsstream.recipe.model import Recipe


class DeviceBatch:
    def __init__(self, raw: Mapping[str, Any], recipe: Recipe, real_only: bool) -> None:
        self.recipe = recipe
        self.real_only = real_only  # no FFT, and no complex numbers
        self.padded: dict[Axis, int] = raw["_padded"]  # the batch's length on each axis
        self.lengths: dict[Axis, Any] = {
            axis: raw.get(name) for axis, name in LENGTHS.items()
        }  # and each row's own, as [rows]
        self._raw = raw
        self._made: dict[Feature, Any] = {}

    def __getitem__(self, feature: Feature) -> Any:
        if feature not in self._made:
            self._made[feature] = feature.on_device(self) if feature.on_device else self._raw[feature.name]
        return self._made[feature]

    def finished(self, feature: Feature, pad: float) -> Any:
        """Return the feature with `pad` beyond each row's lengths. The host has padded its own with zeros."""
        values = self[feature]
        for place, axis in enumerate(feature.axes if feature.on_device or pad else (), -len(feature.axes)):
            values = masked(values, self.lengths[axis], place, pad).contiguous()
        return values
