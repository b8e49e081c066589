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
from ttsstream.features.table import OF_TOKENS
from ttsstream.features.utterance import REFERENCE
from ttsstream.format.sample import checksum
from ttsstream.layouts.layout import WholeBatch, others
from ttsstream.layouts.table import LayoutChoice, layout_of
from ttsstream.loading.padding import checked_pad, pad, pad_every_axis
from ttsstream.recipe.model import Recipe

Lengths = dict[Axis, int]


@dataclass(frozen=True)
class Row:
    """An utterance's lengths, and a function for its values: a batch makes one row's at a time."""

    key: str
    audiopath: str
    lengths: Lengths
    values: Callable[[], Values]
    valid: bool = True
    reference: "Row | None" = None

    def made(self) -> "Row":
        """Make the values now. The result can be pickled, whatever code made them."""
        return replace(self, values=self.values().copy, reference=self.reference and self.reference.made())


class _Clips:
    """The fields of one kind of clip in a batch: the utterances themselves, or their references."""

    def __init__(self, recipe: Recipe, fields: Fields, pads: dict[str, float], raw: bool) -> None:
        self.recipe, self.fields, self.pads, self._raw = recipe, fields, pads, raw
        self._features = fields.in_raw_batch() if raw else fields.on_host()

    def row(self, example: Example, counts_tokens: bool) -> Row:
        tokens = len(example.tokens) if counts_tokens else 0
        lengths: Lengths = {"frames": example.frames, "tokens": tokens, "samples": len(example.audio)}
        return Row(example.key, example.details["audio"], lengths, partial(self.fields.values, example, self._features))

    def padded(self, rows: Sequence[Row], lengths: Lengths) -> dict[str, Any]:
        values = (row.values() | {"valid": row.valid} for row in rows)
        last_axes = {feature.name: tuple(lengths[axis] for axis in feature.axes) for feature in self._features}
        batch = pad(values, len(rows), last_axes, {} if self._raw else self.pads)
        batch |= pad_every_axis(batch.pop("_users"), [row.key for row in rows], self.pads)
        if self._raw:
            return batch | {"_padded": lengths}
        return dict.fromkeys(feature.name for feature in self.fields.wanted) | batch

    def finished(self, raw: dict[str, Any], real_only: bool) -> dict[str, Any]:
        batch, on = DeviceBatch(raw, self.recipe, real_only), self.fields.on_host()
        made = {feature.name: batch.finished(feature, self.pads.get(feature.name, 0)) for feature in on}
        rest = others(raw, [feature.name for feature in self._features])
        return dict.fromkeys(feature.name for feature in self.fields.wanted) | made | rest


class Collator:
    """`own` are the names in `Hooks.features`, and `text_pad` is the tokenizer's."""

    def __init__(self, recipe: Recipe, layout: LayoutChoice, own: Sequence[str], text_pad: int, raw: bool) -> None:
        self._arguments = recipe, layout, tuple(own), text_pad, raw
        self.recipe, self.layout, self.raw = recipe, layout_of(layout), raw
        for name in set(own) & set(self.layout.own_names):
            raise SettingsError(f"Hooks.features has {name!r}, which the layout {layout!r} has already. Rename it.")
        pads = ({"text": text_pad} if self.layout.uses_tokenizers_pad else {}) | (recipe.batch.pad or {})
        checked_pad("text", pads, np.dtype(np.int64))
        self.fields = Fields(
            recipe, self.layout.fields, own, self.layout.takes_columns, layout_aligns=self.layout.aligns
        )
        self._own, self._references = _Clips(recipe, self.fields, pads, raw), None
        if recipe.reference.fields:
            theirs = recipe.of_references()
            self._references = _Clips(theirs, Fields(theirs, (), own, section="reference"), pads, raw)
        self.all_fields = [self.fields, *([self._references.fields] if self._references else [])]
        self._counts_tokens = self.layout.sorted_by == "tokens" or self.fields.has_any(OF_TOKENS)

        sections = recipe.mel.model_copy(update={"noise": 0}), recipe.f0, recipe.energy, recipe.prior
        wanted = [(feature.name, pads.get(feature.name, 0)) for feature in self.fields.on_host()]
        settings = self.layout.name, wanted, recipe.reference.fields, recipe.audio.sample_rate, *map(dict, sections)
        self.fingerprint = f"{checksum(repr(settings).encode()):016x}"  # equal where raw batches are finished alike

    def __reduce__(self) -> tuple[Any, ...]:
        return Collator, self._arguments  # features and layouts are looked up again, not copied

    def row(self, example: Example, valid: bool = True) -> Row:
        row, theirs = self._own.row(example, self._counts_tokens), self._references
        reference = None
        if theirs and example.reference:
            reference = theirs.row(example.reference, theirs.fields.has_any(OF_TOKENS))
        return replace(row, valid=valid, reference=reference) if reference or not valid else row

    def collate(self, rows: Sequence[Row], lengths: Lengths, reference_lengths: Lengths | None = None) -> Any:
        """Sort as the layout says, and pad to these lengths."""
        if axis := self.layout.sorted_by:
            rows = sorted(rows, key=lambda row: -row.lengths[axis])
        batch = self._own.padded(rows, lengths)
        if self._references and reference_lengths:
            batch["_references"] = self._references.padded([row.reference or row for row in rows], reference_lengths)
        return WholeBatch(batch, _made_for=self.fingerprint) if self.raw else self.arrange(batch)

    def finish(self, raw: dict[str, Any], real_only: bool) -> dict[str, Any]:
        """Return a raw batch's features, made on its device, for `arrange`."""
        batch = self._own.finished(raw, real_only)
        if self._references:
            batch["_references"] = self._references.finished(raw["_references"], real_only)
        return batch

    def arrange(self, batch: dict[str, Any]) -> Any:
        unasked = {"valid", "idx"} - {*(self.recipe.reference.fields or ())}
        references = {REFERENCE + name: value for name, value in others(batch.get("_references", {}), unasked).items()}
        for name in references.keys() & batch.keys():
            raise SettingsError(
                f"reference.fields would add {name}, which is a column or a feature of yours. "
                "Leave that out with batch.fields."
            )
        return self.layout.arrange(batch | references)
