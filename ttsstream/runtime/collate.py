"""From utterances to a batch in its layout, or to a raw batch that a device finishes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ttsstream.errors import SettingsError
from ttsstream.features.device_batch import DeviceBatch
from ttsstream.features.example import Example
from ttsstream.features.feature import Axis
from ttsstream.features.fields import Fields, Values
from ttsstream.format.sample import checksum
from ttsstream.layouts.layout import WholeBatch, others
from ttsstream.layouts.table import LayoutChoice, layout_of
from ttsstream.recipe.model import Recipe
from ttsstream.runtime.padding import checked_pad, pad, pad_every_axis


@dataclass(frozen=True)
class Row:
    """An utterance's lengths, and a function for its values: a batch makes one row's at a time."""

    key: str
    lengths: dict[Axis, int]
    values: Callable[[], Values]
    valid: bool = True

    def made(self) -> "Row":
        """Make the values now. The result can be pickled, whatever code made them."""
        return replace(self, values=self.values().copy)


class Collator:
    """`own` are the names in `Hooks.features`, and `text_pad` is the tokenizer's."""

    def __init__(self, recipe: Recipe, layout: LayoutChoice, own: Sequence[str], text_pad: int, raw: bool) -> None:
        self._arguments = recipe, layout, tuple(own), text_pad, raw
        self.recipe, self.layout, self.raw = recipe, layout_of(layout), raw
        self.fields = Fields(recipe, self.layout.fields, own)
        for name in set(own) & set(self.layout.own_names):
            raise SettingsError(f"Hooks.features has {name!r}, which the layout {layout!r} has already. Rename it.")
        self._features = self.fields.in_raw_batch() if raw else self.fields.on_host()
        self._pads = ({"text": text_pad} if self.layout.uses_tokenizers_pad else {}) | (recipe.batch.pad or {})
        checked_pad("text", self._pads, np.dtype(np.int64))
        sections = recipe.mel.model_copy(update={"noise": 0}), recipe.f0, recipe.energy, recipe.prior
        wanted = [(feature.name, self._pads.get(feature.name, 0)) for feature in self.fields.wanted]
        settings = self.layout.name, wanted, recipe.audio.sample_rate, *map(dict, sections)
        self.fingerprint = f"{checksum(repr(settings).encode()):016x}"  # equal where raw batches are finished alike

    def __reduce__(self) -> tuple[Any, ...]:
        return Collator, self._arguments  # features and layouts are looked up again, not copied

    def row(self, example: Example, valid: bool = True) -> Row:
        lengths: dict[Axis, int] = {
            "frames": example.frames,
            "tokens": len(example.tokens),
            "samples": len(example.audio),
        }
        return Row(example.key, lengths, partial(self.fields.values, example, self._features), valid)

    def collate(self, rows: Sequence[Row], padded: dict[Axis, int]) -> Any:
        """Sort by token count, longest first, and pad to these lengths."""
        rows = sorted(rows, key=lambda row: -row.lengths["tokens"])
        values = (row.values() | {"valid": row.valid} for row in rows)
        last_axes = {feature.name: tuple(padded[axis] for axis in feature.axes) for feature in self._features}
        batch = pad(values, len(rows), last_axes, {} if self.raw else self._pads)
        batch |= pad_every_axis(batch.pop("_users"), [row.key for row in rows], self._pads)
        if self.raw:
            return WholeBatch(batch, _padded=padded, _made_for=self.fingerprint)
        return self.layout.arrange(dict.fromkeys(feature.name for feature in self.fields.wanted) | batch)

    def finish(self, raw: dict[str, Any], real_only: bool) -> dict[str, Any]:
        """Return a raw batch's features, made on its device, for the layout to arrange."""
        batch = DeviceBatch(raw, self.recipe, real_only)
        made = {
            feature.name: batch.finished(feature, self._pads.get(feature.name, 0))
            if feature.is_on(self.recipe)
            else None
            for feature in self.fields.wanted
        }
        return made | others(raw, [feature.name for feature in self._features])


def longest(rows: Sequence[Row]) -> dict[Axis, int]:
    return {axis: max(row.lengths[axis] for row in rows) for axis in rows[0].lengths}
