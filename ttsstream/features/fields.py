"""Which features a batch holds: those of its layout or of `batch.fields`, the stored columns, and the user's own."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ttsstream.errors import SettingsError, suggest
from ttsstream.features.example import Example
from ttsstream.features.feature import LENGTHS, Axis, Feature
from ttsstream.features.table import FEATURES, PUBLIC
from ttsstream.features.utterance import own_value
from ttsstream.recipe.model import Recipe

ALWAYS = ("keys", "valid", "idx")
DEFAULT = tuple(name for name in PUBLIC if name not in ("audio", "audio_lengths"))
Values = dict[str, Any]  # one row's, under the batch's names


class Fields:
    """`usual` are the built-in features that the layout arranges, and `own` the names in `Hooks.features`."""

    def __init__(self, recipe: Recipe, usual: Sequence[str], own: Sequence[str]) -> None:
        self._recipe, self._asked, self._all_own = recipe, recipe.batch.fields, own
        for name in set(own) & {*FEATURES, *(f"{name}_shape" for name in own)}:
            raise SettingsError(f"Hooks.features has {name!r}, which is a key of the batch already. Rename it.")
        names = {*ALWAYS, *["audio"] * recipe.batch.audio}
        names.update(usual if self._asked is None else {*usual} - {*PUBLIC} | {*self._asked} & {*PUBLIC})
        names.update([LENGTHS[axis] for name in names for axis in FEATURES[name].axes])
        self.wanted = [feature for name, feature in FEATURES.items() if name in names]
        self.own = list(filter(self._is_wanted, own))
        for name in recipe.batch.pad or ():
            if name in PUBLIC and not FEATURES[name].axes:
                raise SettingsError(f"batch.pad names {name!r}, which has one value a row and no padding. Remove it.")
        named = dict.fromkeys(self._asked or (), "fields") | dict.fromkeys(recipe.batch.pad or (), "pad")
        self.unknown = {name: key for name, key in named.items() if name not in PUBLIC and not _is_of(name, own)}

    def on_host(self) -> list[Feature]:
        return [feature for feature in self.wanted if feature.is_on(self._recipe)]

    def least_bytes(self, lengths: Mapping[Axis, Any]) -> Any:
        """Return what a finished row of these lengths takes at least. They may be arrays."""
        counts = Counter(feature.axes for feature in self.on_host())
        return sum(math.prod([4.0 * count, *(lengths[axis] for axis in axes)]) for axes, count in counts.items())

    def in_raw_batch(self) -> list[Feature]:
        """Whatever the layout, a raw batch has the lengths, and by default all that only the host can make."""
        names = [*LENGTHS.values(), *(DEFAULT if self._asked is None else ())]
        features = [FEATURES[name] for name in names if FEATURES[name].on_device is None] + self.wanted
        return list(dict.fromkeys(sent for feature in features for sent in feature.sent(self._recipe)))

    def values(self, example: Example, features: Sequence[Feature]) -> Values:
        """Return these features of an utterance, and under `_users` its columns and the user's features."""
        self.check_columns(example.columns, example.key)
        values = {feature.name: example[feature] for feature in features}
        users = {name: value for name, value in example.columns.items() if self._is_wanted(name)}
        users |= {name: own_value(example, name) for name in self.own}
        example.made.clear()  # so that the next row works in the same memory, which is in the CPU's cache
        return values | {"_users": users}

    def check_columns(self, columns: Collection[str], key: str) -> None:
        """Only a sample tells which columns there are, and so whether the `unknown` names are any."""
        for name, setting in self.unknown.items():
            if not _is_of(name, columns):
                raise SettingsError(
                    f"batch.{setting} names {name!r}, which is no key of the default batch, no column of {key} and "
                    f"none of Hooks.features. {suggest(name, [*columns, *self._all_own, *PUBLIC])}"
                )
        for name in self._all_own:
            if _is_of(name, columns) or f"{name}_shape" in columns:
                raise SettingsError(f"Hooks.features has {name!r}, which a stored column of {key} takes. Rename it.")

    def _is_wanted(self, name: str) -> bool:
        return self._asked is None or name in self._asked or f"{name}_shape" in self._asked


def _is_of(name: str, arrays: Collection[str]) -> bool:
    return name in arrays or name.removesuffix("_shape") in arrays
