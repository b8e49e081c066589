"""The text, as token ids and as written."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ttsstream.features.feature import Feature
from ttsstream.frontend.text.arpabet import word_pairs
from ttsstream.frontend.text.symbols import split_symbols

if TYPE_CHECKING:
    from ttsstream.features.example import Example


def token_ids(example: "Example") -> NDArray[np.int64]:
    settings, details, user = example.recipe.text, example.details, example.user
    phonemized, cleaned = details.get("phonemized", False), details["cleaned"]
    if user.tokenizer is not None:
        key = example.random_key("tokenizer")
        return user.tokens(example.sample.text, details["language"], phonemized, example.key, key)
    if settings.phoneme_share < 1 and details.get("letters"):
        pairs = word_pairs(details["letters"], cleaned)
        draws = np.random.default_rng(example.random_key("phonemes")).random(len(pairs)) < settings.phoneme_share
        cleaned = "".join(pair[draw] for pair, draw in zip(pairs, draws.tolist(), strict=True))
    symbols = split_symbols(cleaned, phonemized or settings.reads_braces)
    return np.array(example.frontend.symbol_table.encode(symbols), np.int64)


FEATURES = (
    Feature("text", lambda example: example.tokens, ("tokens",)),
    Feature("input_lengths", lambda example: len(example.tokens)),
    Feature("text_raw", lambda example: example.sample.text),
)
