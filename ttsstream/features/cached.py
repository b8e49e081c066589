"""The features that a dataset can store, and whether a stored one is valid for a recipe."""

from collections.abc import Collection, Mapping
from typing import Any

from ttsstream.features.f0 import PITCH
from ttsstream.features.feature import Feature, columns_of, settings_of
from ttsstream.features.mel import LOG_MEL
from ttsstream.features.text import SPELLING
from ttsstream.format.columns import F0, PHONEMES, STATISTICS, Column
from ttsstream.format.records import LABELS
from ttsstream.frontend.text.arpabet import hash_lexicon
from ttsstream.recipe.load import flat
from ttsstream.recipe.model import Recipe

# For each kind of cached column, the features that it holds or sums up.
CACHED: dict[str, tuple[Feature, ...]] = {"f0": (PITCH,), "phonemes": (SPELLING,), "statistics": (PITCH, LOG_MEL)}


def cached_settings(kind: str) -> tuple[str, ...]:
    """Return the recipe keys that "f0", "phonemes" or "statistics" depend on."""
    return settings_of(*CACHED[kind])


def declare_cached(
    kind: str, stored_in: str, recipe: Recipe, rates: Collection[int], lexicon: bytes | None = None
) -> Column:
    """Return the declaration of f0, phonemes or statistics that were made under a recipe, from clips at these rates."""
    settings, keys = flat(recipe), cached_settings(kind)
    if set(rates) <= {recipe.audio.sample_rate}:  # no clip was resampled, so any resampler gives the same
        keys = tuple(key for key in keys if key != "audio.resampler")
    declaration: dict[str, Any] = {"kind": kind, "stored_in": stored_in}
    declaration["shape"] = {"f0": (2, None), "phonemes": (None,), "statistics": ()}[kind]
    declaration["inputs"] = sorted(columns_of(CACHED[kind]))
    declaration["fingerprint"] = {key: settings[key] for key in keys}
    if kind == "phonemes" and lexicon:
        declaration["lexicon"] = hash_lexicon(lexicon)
    if kind == "f0":
        declaration |= {"dtype": "float32", "frame_rate": recipe.audio.sample_rate / recipe.mel.hop_length}
    return Column.model_validate(declaration)


def declare_own_columns(
    recipe: Recipe, rates: Collection[int], *, has_text: bool, in_place: bool, has_audio: bool = True
) -> dict[str, Column]:
    """Return the columns that a conversion stores of itself: any audio, the labels, any text, and what it caches."""
    columns = {}
    if has_audio:
        columns["audio"] = Column(kind="audio", stored_in="samples", dtype="int16", shape=(None,))
    columns |= {label: Column(kind="label", stored_in="index") for label in LABELS}
    if has_text:
        columns["text"] = Column(kind="transcript", stored_in="samples", dtype="str")
    columns[PHONEMES] = declare_cached("phonemes", "samples", recipe, rates)
    if recipe.f0.track and not in_place:
        columns[F0] = declare_cached("f0", "samples", recipe, rates)
    columns[STATISTICS] = declare_cached("statistics", "manifest", recipe, rates)
    return columns


def outdated_settings(column: Column, recipe: Recipe, feature: Feature | None = None) -> list[str]:
    """Return the keys of a cached column's fingerprint that the recipe sets otherwise. With none, the column is valid.

    With a `feature`, only the keys that it depends on count, as for the f0 or the energy among the statistics.
    """
    settings = flat(recipe)
    keys = [key for key in column.fingerprint if feature is None or key in settings_of(feature)]
    return [key for key in keys if settings.get(key) != column.fingerprint[key]]


def find_derived(columns: Mapping[str, Column], kind: str, recipe: Recipe, lexicon: bytes | None) -> str | None:
    """Return the name of the derived "f0", "phonemes" or "statistics" that are valid for a recipe and its lexicon."""
    for name, column in columns.items():
        if column.kind != kind or not column.is_derived or outdated_settings(column, recipe):
            continue
        if not (column.lexicon and lexicon) or column.lexicon == hash_lexicon(lexicon):
            return name
    return None
