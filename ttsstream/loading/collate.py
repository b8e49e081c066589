"""Collator: from utterances to a batch in its layout, or to a raw batch that a device finishes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ttsstream.errors import SettingsError
from ttsstream.features.device_batch import DeviceBatch
from ttsstream.features.feature import Feature, dependencies
from ttsstream.features.registry import FEATURES
from ttsstream.features.resolve import BatchRequest, Resolution, resolve
from ttsstream.features.text import TOKEN_COUNT, TOKENS
from ttsstream.features.utterance import REFERENCE, Utterance, compute_all
from ttsstream.format.sample import checksum
from ttsstream.layouts.layout import WholeBatch, other_fields
from ttsstream.layouts.registry import LayoutChoice, layout_of
from ttsstream.loading.padding import (
    NO_WIDTHS,
    ArrayWidths,
    Lengths,
    Padding,
    RowLengths,
    Values,
    checked_pad,
    pad_every_axis,
)


class RowValues(NamedTuple):
    """Every row's value, for rows that were computed ahead of their batch."""

    features: dict[str, list[Any]]
    users: dict[str, list[Any]]  # the user's columns and features
    lengths: RowLengths


class Collator:
    """Resolves a request for one layout, and makes its batches.

    A batch is made in three steps: `order` sorts the rows, `make` computes their features into padded tensors, and
    `arrange` hands those to the layout. A `raw` batch holds only what a device needs, and is arranged after `finish`.
    `text_pad` is the tokenizer's padding.
    """

    def __init__(self, request: BatchRequest, layout: LayoutChoice, text_pad: int, raw: bool) -> None:
        self._arguments = request, layout, text_pad, raw
        self.recipe, self.layout, self.raw = request.recipe, layout_of(layout), raw
        if taken := set(request.users_features) & set(self.layout.own_names):
            raise SettingsError(
                f"Hooks.features has {min(taken)!r}, which the layout {layout!r} has already. Rename it."
            )
        self._pads = dict(self.recipe.batch.pad or {})
        if self.layout.uses_tokenizers_pad:
            self._pads.setdefault("text", text_pad)
        checked_pad("text", self._pads, np.dtype(np.int64))
        self.resolution = resolve(
            replace(
                request,
                layout_fields=() if request.is_packed else self.layout.fields,
                layout_takes_columns=self.layout.takes_columns,
                layout_aligns=self.layout.aligns,
            )
        )
        self._on_host: dict[Resolution, Sequence[Feature]] = {
            each: each.sent_to_device if raw else each.features for each in self.resolution.with_reference
        }
        self._has_tokens = {each: TOKEN_COUNT in features for each, features in self._on_host.items()}
        if self.recipe.has_tokens and self.layout.sorted_by == "tokens":
            self._has_tokens[self.resolution] = True
        self._large = [feature for feature in dependencies(FEATURES.values()) if feature.on_device]
        self.fingerprint = self._make_fingerprint()

    def __reduce__(self) -> tuple[Any, ...]:
        return Collator, self._arguments  # features and layouts are looked up again, not copied

    def lengths_of(self, utterances: Sequence[Utterance], resolution: Resolution) -> RowLengths:
        """Return each utterance's length on each axis. Tokens count as 0 where nothing depends on them."""
        has_tokens = self._has_tokens[resolution]
        return {
            "frames": [each.frames for each in utterances],
            "tokens": list(map(len, compute_all(utterances, TOKENS))) if has_tokens else [0] * len(utterances),
            "samples": [each.samples for each in utterances],
        }

    def order(self, lengths: RowLengths) -> list[int]:
        """Return the places of rows with these lengths, in the order that the layout wants them in."""
        places, axis = range(len(lengths["frames"])), self.layout.sorted_by
        return sorted(places, key=lengths[axis].__getitem__, reverse=True) if axis else list(places)

    def make(
        self,
        utterances: Sequence[Utterance],
        valid: list[bool],
        lengths: Lengths,
        resolution: Resolution,
        widths: ArrayWidths = NO_WIDTHS,
    ) -> dict[str, Any]:
        """Compute the utterances' features, and pad them to these lengths, and the user's arrays to these widths.

        A small feature is made for all rows at once. The large ones are made a row at a time and straight into the
        batch, so that a row's audio and mel stay in the CPU's cache, and their memory serves the next row.
        """
        features = self._on_host[resolution]
        large = [feature for feature in features if feature.on_device and not self.raw]
        small = {feature.name: compute_all(utterances, feature) for feature in features if feature not in large}
        examples = {feature.name: utterances[0].compute(feature) for feature in large}
        padding = self._start_padding(small | {"valid": valid}, examples, lengths, resolution)

        users = {name: [each.column(name) for each in utterances] for name in resolution.columns}
        users |= {name: [] for name in resolution.users_features}
        for row, utterance in enumerate(utterances if large or resolution.users_features else ()):
            utterance.rooms = padding.rooms_of(row, examples)
            arrays = {feature.name: utterance.compute(feature) for feature in large}
            for name in resolution.users_features:
                users[name].append(utterance.compute_users_feature(name))
            padding.fill_row(row, arrays)
            utterance.forget(self._large)
            utterance.forget_audio()
        return self._finish_padding(padding, users, lengths, resolution, widths)

    def values_of(self, utterances: Sequence[Utterance], resolution: Resolution) -> RowValues:
        """Compute rows ahead of their batch, for `pad`."""
        features = {each.name: compute_all(utterances, each) for each in self._on_host[resolution]}
        users = {name: [each.column(name) for each in utterances] for name in resolution.columns}
        users |= {name: [each.compute_users_feature(name) for each in utterances] for name in resolution.users_features}
        return RowValues(features, users, self.lengths_of(utterances, resolution))

    def pad(self, rows: RowValues, lengths: Lengths, widths: ArrayWidths = NO_WIDTHS) -> dict[str, Any]:
        """Return what `make` would, from rows that are computed already, and that are in any order."""
        order = self.order(rows.lengths)
        features, users = (
            {name: [own[row] for row in order] for name, own in each.items()} for each in (rows.features, rows.users)
        )
        padding = self._start_padding(features, {}, lengths, self.resolution)
        return self._finish_padding(padding, users, lengths, self.resolution, widths)

    def has_tokens(self, resolution: Resolution) -> bool:
        """Tell whether the batch holds tokens, or is sorted by their count."""
        return self._has_tokens[resolution]

    def _start_padding(
        self, values: dict[str, list[Any]], examples: Values, lengths: Lengths, resolution: Resolution
    ) -> Padding:
        last_axes = {each.name: tuple(lengths[axis] for axis in each.axes) for each in self._on_host[resolution]}
        return Padding(values, examples, last_axes, {} if self.raw else self._pads)

    def _finish_padding(
        self,
        padding: Padding,
        users: dict[str, list[Any]],
        lengths: Lengths,
        resolution: Resolution,
        widths: ArrayWidths,
    ) -> dict[str, Any]:
        batch = padding.batch | pad_every_axis(users, padding.batch["keys"], self._pads, widths)
        if self.raw:
            return batch | {"_padded": lengths}
        return dict.fromkeys(feature.name for feature in resolution.keys) | batch

    def deliver(self, batch: dict[str, Any]) -> Any:
        """Return a padded batch as it leaves the worker: raw, or in its layout."""
        return WholeBatch(batch, _made_for=self.fingerprint) if self.raw else self.arrange(batch)

    def finish(self, raw: dict[str, Any], real_only: bool) -> dict[str, Any]:
        """Return a raw batch's features, made on its device, for `arrange`."""
        batch = self._finish(raw, self.resolution, real_only)
        if self.resolution.reference:
            batch["_references"] = self._finish(raw["_references"], self.resolution.reference, real_only)
        return batch

    def arrange(self, batch: dict[str, Any]) -> Any:
        """Return the features in the layout, with those of the reference clips under their own names."""
        unasked = {"valid", "idx"} - {*(self.recipe.reference.fields or ())}
        references = {
            REFERENCE + name: value for name, value in other_fields(batch.get("_references", {}), unasked).items()
        }
        if taken := references.keys() & batch.keys():
            raise SettingsError(
                f"reference.fields would add {min(taken)}, which is a column or a feature of yours. "
                "Leave that out with batch.fields."
            )
        return self.layout.arrange(batch | references)

    def _finish(self, raw: dict[str, Any], resolution: Resolution, real_only: bool) -> dict[str, Any]:
        batch = DeviceBatch(raw, resolution.request.recipe, real_only)
        made = {each.name: batch.compute_padded(each, self._pads.get(each.name, 0)) for each in resolution.features}
        users = other_fields(raw, [feature.name for feature in self._on_host[resolution]])
        return dict.fromkeys(feature.name for feature in resolution.keys) | made | users

    def _make_fingerprint(self) -> str:
        """Return what is equal for collators that finish raw batches alike."""
        recipe = self.recipe
        sections = recipe.mel.model_copy(update={"noise": 0}), recipe.f0, recipe.energy, recipe.prior
        features = [(feature.name, self._pads.get(feature.name, 0)) for feature in self.resolution.features]
        settings = self.layout.name, features, recipe.reference.fields, recipe.audio.sample_rate, *map(dict, sections)
        return f"{checksum(repr(settings).encode()):016x}"
