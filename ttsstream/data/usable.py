"""The utterances that a batch cannot hold under a recipe: without a frame or a token, or too short to align."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.data.needs import Needs
from ttsstream.data.view import View
from ttsstream.format.records import Index
from ttsstream.plan.selection import Filter

TokenCounter = Callable[[dict[str, Any], bool], int]  # of a catalog's entry, and whether its text is phonemes


def unusable_rows(view: View, index: Index, needs: Needs, count_tokens: TokenCounter | None) -> Iterator[Filter]:
    """Yield a filter for each of those faults that some row has, and that matters to a batch with these needs."""
    recipe, filters = view.recipe, []
    frames = recipe.frames(recipe.samples_of(index))
    filters.append(Filter("having no frame", frames > 0, "Use a shorter mel.hop_length."))
    if needs.tokens and count_tokens is None:
        has_text = (recipe.text.symbols_in(index["tokens"]) > 0) & ~view.garbled_texts()
        filters.append(Filter("losing most symbols to text.symbols", has_text, "Choose a table that fits the texts."))
    if needs.alignment:
        fits = frames >= index["tokens"]
        if count_tokens and not fits.all():  # the index has our own counts, and a tokenizer's may be far lower
            fits[~fits] = frames[~fits] >= _recounted(view, index[~fits], count_tokens)
        fix = "Use a shorter mel.hop_length or fewer tokens, or ask for no alignment: set prior.kind to none."
        filters.append(Filter("having too few frames to align the tokens with", fits, fix))
    yield from (each for each in filters if not each.passes.all())


def _recounted(view: View, records: Index, count_tokens: TokenCounter) -> NDArray[np.int64]:
    entries = view.dataset.look_up(records["idx"].tolist(), "key", "text", "corpus", "language")
    phonemized = {
        (view.dataset.name_of(number, "corpora", corpus), language)
        for number, fitting in enumerate(view.fittings)
        for (corpus, language), is_phonemes in fitting.phonemized.items()
        if is_phonemes
    }
    return np.array([count_tokens(entry, (entry["corpus"], entry["language"]) in phonemized) for entry in entries])
