"""The text: as token ids, cleaned, and as written. A segment has none, since nothing says which words are in it."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import DataError
from ttsstream.features.feature import Feature
from ttsstream.frontend.text.arpabet import word_pairs
from ttsstream.frontend.text.spelling import Spelling, spell
from ttsstream.frontend.text.symbols import split_symbols
from ttsstream.recipe.model import Recipe

if TYPE_CHECKING:
    from ttsstream.features.example import Example


def token_ids(example: "Example") -> NDArray[np.int64]:
    settings, details, table = example.recipe.text, example.details, example.frontend.symbol_table
    phonemized = details.get("phonemized", False)
    if example.user.tokenizer is not None:
        key = example.random_key("tokenizer")
        tokens = example.user.tokens(example.sample.text, details["language"], phonemized, example.key, key)
        if example.aligns and len(tokens) > (frames := example.recipe.frames(len(example.audio))):
            raise DataError(
                f"The tokenizer gives {example.key} {len(tokens):,} tokens, more than its {frames:,} frames, so they "
                "cannot be aligned. Leave it out with select.skip_keys, or set prior.kind to none if the model does "
                "not align."
            )
        return tokens
    cleaned, letters = example[SPELLING]
    symbols = split_symbols(cleaned, phonemized or settings.reads_braces)
    if settings.phoneme_share < 1 and letters:
        pairs = word_pairs(letters, cleaned)
        draws = np.random.default_rng(example.random_key("phonemes")).random(len(pairs)) < settings.phoneme_share
        mixed = split_symbols("".join(pair[draw] for pair, draw in zip(pairs, draws.tolist(), strict=True)), True)
        # The selection has made sure only that the phonemes fit, and letters may be more.
        frames = example.recipe.frames(len(example.audio))
        if not example.aligns or settings.tokens(len(mixed)) <= frames:
            symbols = mixed
    if not (ids := table.encode(symbols if "cleaned" in details else table.known(symbols, cleaned))):
        raise DataError(
            f"The text of {example.key}, {example.sample.text!r:.80}, has no symbol that text.symbols knows. "
            "Choose another table, or leave the utterance out with select.exclude_keys."
        )
    return np.array(ids, np.int64)


def _spelling(example: "Example") -> Spelling:
    details, lexicon = example.details, example.frontend.lexicon
    if "cleaned" in details:  # a sample brings it only where it fits
        return Spelling(details["cleaned"], details.get("letters"))
    phonemized = details.get("phonemized", False)
    return spell(example.sample.text, example.recipe.text, details["language"], lexicon, phonemized=phonemized)


def has_tokens(recipe: Recipe) -> bool:
    return recipe.has_tokens


def _is_whole(recipe: Recipe) -> bool:
    return not recipe.segment.samples


SPELLING = Feature("_spelling", _spelling)
FEATURES = (
    Feature("text", lambda example: example.tokens, ("tokens",), is_on=has_tokens),
    Feature("input_lengths", lambda example: len(example.tokens), is_on=has_tokens),
    Feature("text_raw", lambda example: example.sample.text, is_on=_is_whole),
    Feature("text_cleaned", lambda example: example[SPELLING].cleaned, is_on=_is_whole, on_request=True),
    Feature("_characters", lambda example: len(example.sample.text), is_on=_is_whole),
)
