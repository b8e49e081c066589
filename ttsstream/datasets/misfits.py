"""The one warning of what a dataset's stored work lacks for a recipe: the cost, and how to store the result."""

import json
import shlex
from collections.abc import Iterator

import numpy as np

from ttsstream.datasets.view import View
from ttsstream.errors import some
from ttsstream.format.sample import Sample
from ttsstream.recipe.load import LEVEL_KEYS, TABLE_KEYS, differences, flat
from ttsstream.transforms.level import level_gain

SAMPLES_TRIED = 64
OF_THE_CORPUS = (*TABLE_KEYS, "select.exclude_")  # what no preset can know


def misfits(view: View, *, needs_pitch: bool, needs_spelling: bool) -> Iterator[str]:
    """Yield the warning's sentences. Call it after `view.frontend()`."""
    dataset, recipe, stored = view.dataset, view.recipe, view.stored
    if (lowest := min(dataset.rates)) < view.rate:
        yield f"Clips at {lowest:,} Hz are upsampled to {view.rate:,} Hz, so the top of the spectrum is empty."
    if _has_lost_its_level(view):
        yield "Clips that the conversion resampled or rounded have its level, not the recorded one."
    if dropped := [
        key for key in differences(recipe, stored, OF_THE_CORPUS) if flat(stored)[key] and key not in view.overrides
    ]:
        yield f"The config replaces the dataset's own {some(dropped)}; give those in overrides to keep them."

    costs = []
    if view.measured:
        costs.append(f"the speakers' statistics are measured at each start, on {view.measured:,} utterances")
    if needs_pitch and not view.fit.pitch:
        costs.append("f0 is tracked in every epoch, which takes several times as long as all else")
    if not view.fit.text and (needs_spelling or recipe.has_tokens):
        costs.append(
            "the text is cleaned in every epoch"
            + ", and all of it at each start" * recipe.has_tokens
            + ", which is slow with espeak-ng" * recipe.text.phonemes.startswith("ipa")
        )
    if costs:
        yield f"What {dataset.url} stores does not fit this recipe, so {'; '.join(costs)}."
        yield f"To store that: {_conversion(view, needs_pitch)}"


def _conversion(view: View, needs_pitch: bool) -> str:
    values = flat(view.recipe)
    settings = {key: values[key] for key in view.overrides if key.startswith(("audio.", "mel.", "f0.", "text."))}
    settings |= {"f0.track": True} if needs_pitch and not view.recipe.f0.track else {}
    words = [
        "ttsstream-shard",
        view.dataset.url,
        "--out",
        "NEW_URL",
        *(("--config", view.config) if view.config else ()),
    ]
    for key, value in settings.items():
        words += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    return shlex.join(words)


def _has_lost_its_level(view: View) -> bool:
    """Only a clip shows whether it was levelled before it was stored, so some are looked at."""
    audio = view.recipe.audio
    if audio.peak or audio.rms_db or not differences(view.recipe, view.stored, LEVEL_KEYS):
        return False
    index = view.dataset.index()
    samples = view.dataset.try_samples(index[np.unique(np.linspace(0, len(index) - 1, SAMPLES_TRIED).astype(int))])
    gains = (level_gain(sample.audio, view.stored.audio) for sample in samples if isinstance(sample, Sample))
    return any(abs(gain * 2**15 - 1) < 1e-3 for gain in gains)
