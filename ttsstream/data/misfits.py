"""The one warning of what a dataset's stored work lacks for a recipe: the cost, and how to store the result."""

import shlex
from collections.abc import Iterator

import numpy as np

from ttsstream.audio.level import level_gain
from ttsstream.audio.storing import GAIN
from ttsstream.data.fitting import Fitting
from ttsstream.data.stored import Snapshot
from ttsstream.data.view import View
from ttsstream.errors import some
from ttsstream.format.sample import Sample
from ttsstream.recipe.load import LEVEL_KEYS, STORAGE_KEYS, TABLE_KEYS, at_load, differences, flat, set_flags
from ttsstream.recipe.model import Recipe

SAMPLES_TRIED = 64


def misfits(view: View, *, needs_pitch: bool, needs_spelling: bool) -> Iterator[str]:
    """Yield the warning's sentences. Call it after `view.frontend()`."""
    if shared := view.dataset.shared_speakers:
        yield (
            f"The speakers {some(shared)} are in several of the datasets, and each counts as one speaker. "
            'To keep them apart, name the datasets, as in {"a": url, "b": url}.'
        )
    for fitting in view.fittings:
        yield from _changes(view, fitting)
        yield from _costs(view, fitting, needs_pitch, needs_spelling or view.recipe.has_tokens)


def _changes(view: View, fitting: Fitting) -> Iterator[str]:
    dataset, is_first = fitting.dataset, fitting is view.fittings[0]
    stored, whose = view.stored if is_first else dataset.recipe, f" of {dataset.url}" * (len(view.fittings) > 1)
    if (lowest := min(dataset.rates)) < view.rate and dataset.needs_resampling:
        yield f"Clips{whose} at {lowest:,} Hz are upsampled to {view.rate:,} Hz, so the top of the spectrum is empty."
    if _has_lost_its_level(dataset, view.recipe):
        yield f"Clips{whose} that the conversion resampled or rounded have its level, not the recorded one."
    keys = differences(view.recipe, stored, TABLE_KEYS)
    if dropped := [key for key in keys if flat(stored)[key] and key not in view.overrides]:
        yield (
            f"The {'config' if is_first else 'mix'} replaces the dataset's own {some(dropped)}{whose}; "
            "give those in overrides to keep them."
        )


def _costs(view: View, fitting: Fitting, needs_pitch: bool, needs_spelling: bool) -> Iterator[str]:
    recipe, costs, lacking = view.recipe, [], set()
    if fitting.measured:
        costs.append(f"the speakers' statistics are measured at each start, on {fitting.measured:,} utterances")
        lacking.add("statistics")
    if needs_pitch and not fitting.has_f0:
        costs.append("f0 is tracked in every epoch, which takes several times as long as all else")
        lacking.add("f0")
    if needs_spelling and fitting.dataset.has_other_lexicon:
        yield (
            f"{fitting.dataset.url} was converted with another dictionary than the frontend's, so its text is spelled "
            "anew in every epoch. To save that time, convert it with the model's text.dictionary and text.heteronyms."
        )
    elif needs_spelling and not fitting.has_phonemes:
        costs.append(
            "the text is cleaned in every epoch"
            + ", and all of it at each start" * recipe.has_tokens
            + ", which is slow with espeak-ng" * recipe.text.phonemes.startswith("ipa")
        )
        lacking.add("phonemes")
    if costs:
        yield f"What {fitting.dataset.url} stores does not fit this recipe, so {'; '.join(costs)}."
        yield f"To store that: {_command(view, fitting.dataset, sorted(lacking))}"


def _command(view: View, dataset: Snapshot, lacking: list[str]) -> str:
    words = ["ttsstream-shard", dataset.url, "--out", dataset.url]
    words += [word for kind in lacking for word in ("--derive", kind)]
    words += ["--config", view.config] if view.config else []
    keys = differences(view.recipe, at_load(dataset.recipe, view.config, {}), ("audio.", "mel.", "f0.", "text."))
    settings = {key: flat(view.recipe)[key] for key in keys if key not in (*STORAGE_KEYS, "f0.track")}
    return f"{shlex.join(words)} {set_flags(settings)}".rstrip()


def _has_lost_its_level(dataset: Snapshot, recipe: Recipe) -> bool:
    """Tell whether clips were stored at the conversion's level, by a release that did not record their gain.

    Only a clip shows that, so some are looked at.
    """
    if recipe.audio.peak or recipe.audio.rms_db or not differences(recipe, dataset.recipe, LEVEL_KEYS):
        return False
    if dataset.stored.resampled is not None:
        return False
    index = dataset.index()
    samples = dataset.try_samples(index[np.unique(np.linspace(0, len(index) - 1, SAMPLES_TRIED).astype(int))])
    unrecorded = (sample for sample in samples if isinstance(sample, Sample) and GAIN not in sample.details)
    gains = (level_gain(sample.audio, dataset.recipe.audio) for sample in unrecorded)
    return any(abs(gain * 2**15 - 1) < 1e-3 for gain in gains)
