"""Which features a batch holds: those of its layout or of `batch.fields`, the stored columns, and the user's own."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ttsstream.errors import SettingsError, some, suggest
from ttsstream.features.example import Example
from ttsstream.features.feature import LENGTHS, Axis, Feature
from ttsstream.features.table import DEFAULT, FEATURES, OF_PITCH, OF_STATISTICS, OF_TEXT, OF_TOKENS, PUBLIC
from ttsstream.features.utterance import REFERENCE, own_value
from ttsstream.recipe.model import Recipe

ALWAYS = ("keys", "valid", "idx")
Values = dict[str, Any]  # one row's, under the batch's names


class Fields:
    """`usual` are the built-in features that the layout arranges, and `own` the names in `Hooks.features`.

    Without `batch.fields`, the stored columns come if the layout `takes_columns`. `section` is for messages.
    `layout_aligns` says that the layout's model aligns tokens with frames, with or without a prior.
    """

    def __init__(
        self,
        recipe: Recipe,
        usual: Sequence[str],
        own: Sequence[str],
        takes_columns: bool = True,
        section: str = "batch",
        layout_aligns: bool = False,
    ) -> None:
        self._layout_aligns = layout_aligns
        self._recipe, self._all_own, self._section = recipe, own, section
        self.asker = "The layout" if recipe.batch.fields is None else f"{section}.fields"
        self.is_cut = bool(recipe.segment.samples)
        self._asked, self._takes_columns = recipe.batch.fields, takes_columns
        for name in set(own) & {*FEATURES, *(f"{name}_shape" for name in own)}:
            raise SettingsError(f"Hooks.features has {name!r}, which is a key of the batch already. Rename it.")
        if self._asked is not None:
            names = self.demanded = {*self._asked} & {*PUBLIC}
        elif {*DEFAULT} <= {*usual}:  # it has whatever the recipe and the dataset can give
            names, self.demanded = {*usual, *["segment_start"] * bool(recipe.segment.samples)}, set()
        else:
            names = self.demanded = {*usual}
        names = names | {*ALWAYS, *["audio"] * (recipe.batch.audio and self._asked is None)}
        names.update(name for name in usual if name not in PUBLIC)
        names.update([LENGTHS[axis] for name in names for axis in FEATURES[name].axes])
        self.wanted = [feature for name, feature in FEATURES.items() if name in names]
        self.own = [name for name in own if self._asked is None or self._is_asked(name)]
        for name in recipe.batch.pad or ():
            if name in PUBLIC and not FEATURES[name].axes:
                raise SettingsError(f"batch.pad names {name!r}, which has one value a row and no padding. Remove it.")
        named = dict.fromkeys(self._asked or (), self.asker) | dict.fromkeys(recipe.batch.pad or (), "batch.pad")
        self.unknown = {name: key for name, key in named.items() if name not in PUBLIC and not _is_of(name, own)}

    def on_host(self) -> list[Feature]:
        return [feature for feature in self.wanted if feature.is_on(self._recipe)]

    def has_any(self, names: Collection[str]) -> bool:
        return any(feature.name in names for feature in self.on_host())

    @property
    def need_pitch(self) -> bool:
        return self.has_any([*OF_PITCH, *["energy_avg"] * self._recipe.energy.standardize])

    @property
    def aligns(self) -> bool:
        """Whether the model aligns the tokens with the frames, which takes at least a frame for each token."""
        has_frames = self.has_any(["mel", "spec"])
        by_blanks = self._recipe.text.blanks and has_frames  # only a monotonic aligner needs blanks between tokens
        return self.has_any(["attn_prior"]) or (self.has_any(["text"]) and (self._layout_aligns or by_blanks))

    @property
    def tells_speakers_apart(self) -> bool:
        """Whether the batch would be another if two voices had one name."""
        f0, energy = self._recipe.f0, self._recipe.energy
        scales_f0 = self.has_any(["f0"]) and f0.scale == "standard" and f0.statistics == "speaker"
        scales_energy = self.has_any(["energy_avg"]) and energy.standardize
        return self.has_any(["speaker_ids", *OF_STATISTICS]) or scales_f0 or scales_energy

    @property
    def takes_all_columns(self) -> bool:
        return self._asked is None and self._takes_columns

    def in_raw_batch(self) -> list[Feature]:
        """Whatever the layout, a raw batch has the lengths, and by default all that only the host can make."""
        names = [LENGTHS["frames"], LENGTHS["samples"], *(DEFAULT if self._asked is None else ())]
        names = [name for name in names if name not in OF_TOKENS or self.has_any(OF_TOKENS)]
        features = [FEATURES[name] for name in names if FEATURES[name].on_device is None] + self.wanted
        return list(dict.fromkeys(sent for feature in features for sent in feature.sent(self._recipe)))

    def least_bytes(self, lengths: Mapping[Axis, Any]) -> Any:
        """Return what a finished row of these lengths takes at least. They may be arrays."""
        counts = Counter(feature.axes for feature in self.on_host())
        return sum(math.prod([4.0 * count, *(lengths[axis] for axis in axes)]) for axes, count in counts.items())

    def values(self, example: Example, features: Sequence[Feature]) -> Values:
        """Return these features of an utterance, and under `_users` its columns and the user's features."""
        self.check_columns(example.columns, example.key)
        values = {each.name: example[each] if each.axes else each.on_host(example) for each in features}
        users = {
            name: value for name, value in self.columns_of(example.columns).items() if name not in example.left_out
        }
        users |= {name: own_value(example, name) for name in self.own}
        example.made.clear()  # so that the next row works in the same memory, which is in the CPU's cache
        return values | {"_users": users}

    def columns_of(self, stored: Values) -> Values:
        if self._asked is None:
            return stored if self._takes_columns else {}
        return {name: value for name, value in stored.items() if self._is_asked(name)}

    def check_columns(self, columns: Collection[str], key: str) -> None:
        """Only a sample tells which columns there are, and so whether the `unknown` names are any."""
        for name, setting in self.unknown.items():
            if not _is_of(name, columns):
                raise SettingsError(
                    f"{setting} names {name!r}, which is no key of the default batch, no column of {key} and "
                    f"none of Hooks.features. {suggest(name, [*columns, *self._all_own, *PUBLIC])}"
                    + " reference.fields chooses a reference's, and batch.pad goes by their plain names."
                    * name.startswith(REFERENCE)
                )
        for name in self._all_own:
            if _is_of(name, columns) or f"{name}_shape" in columns:
                raise SettingsError(f"Hooks.features has {name!r}, which a stored column of {key} takes. Rename it.")

    def check_text(self) -> None:
        recipe = self._recipe
        if recipe.segment.samples and (texts := sorted(self.demanded & {*OF_TEXT})):
            cut = "segment.samples" if self._section == "batch" else "reference.max_seconds"
            raise SettingsError(
                f"{self.asker} asks for {some(texts)}, but {cut} cuts the audio, and nothing says which words are "
                f"left. Ask for no text, or make {cut} null."
            )
        if recipe.text.symbols == "none" and "text" in self.demanded:
            raise SettingsError(
                f"{self.asker} asks for token ids, but text.symbols is none. "
                "Choose a table such as corpus, or a tokenizer."
            )

    def _is_asked(self, name: str) -> bool:
        return name in (self._asked or ()) or f"{name}_shape" in (self._asked or ())


def _is_of(name: str, arrays: Collection[str]) -> bool:
    return name in arrays or name.removesuffix("_shape") in arrays
