"""The text: as token ids, cleaned, and as written. A segment has none, since nothing says which words are in it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import DataError, counted
from ttsstream.features.feature import Feature
from ttsstream.features.speaker import LANGUAGE
from ttsstream.features.utterance import Utterance
from ttsstream.frontend.text.arpabet import word_pairs
from ttsstream.frontend.text.spelling import Spelling, spell
from ttsstream.frontend.text.symbols import split_symbols
from ttsstream.recipe.model import Recipe


def _spelling(utterance: Utterance) -> Spelling:
    """Return the cleaned text with its phonemes. A sample brings those only where they are valid for the recipe."""
    sample, lexicon = utterance.sample, utterance.setup.frontend.lexicon
    if "cleaned" in sample.details:
        return Spelling(sample.details["cleaned"], sample.details.get("letters"))
    phonemized = sample.details.get("phonemized", False)
    return spell(sample.text, utterance.recipe.text, utterance.compute(LANGUAGE), lexicon, phonemized=phonemized)


def _token_ids(utterance: Utterance) -> NDArray[np.int64]:
    """Return the ids of the text, by the user's tokenizer or by the recipe's symbol table."""
    if utterance.setup.user.tokenizer is not None:
        return _users_token_ids(utterance)
    settings, sample, table = utterance.recipe.text, utterance.sample, utterance.setup.frontend.symbol_table
    cleaned, letters = utterance.compute(SPELLING)
    symbols = split_symbols(cleaned, sample.details.get("phonemized") or settings.reads_braces)
    if settings.phoneme_share < 1 and letters:
        mixed = _mix_letters_and_phonemes(utterance, letters, cleaned)
        # The selection has made sure only that the phonemes can be aligned, and letters may be more.
        if not utterance.setup.aligns or settings.tokens(len(mixed)) <= utterance.frames:
            symbols = mixed
    if "cleaned" not in sample.details:  # the symbols of a stored text were checked when it was stored
        symbols = table.keep_known(symbols, cleaned)
    ids = table.encode(symbols)
    if not len(ids):
        raise DataError(
            f"The text of {sample.key}, {sample.text!r:.80}, has no symbol that text.symbols knows. "
            "Choose another table, or leave the utterance out with select.exclude_keys."
        )
    return ids


def _token_ids_of_rows(utterances: Sequence[Utterance]) -> list[NDArray[np.int64]]:
    """Look the characters of all texts up at once. A text with phones or unknown characters is done by itself."""
    setup = utterances[0].setup
    if setup.user.tokenizer is not None or setup.recipe.text.phoneme_share < 1:
        return list(map(_token_ids, utterances))
    texts = [each.sample.details.get("cleaned") or each.compute(SPELLING).cleaned for each in utterances]
    found = setup.frontend.symbol_table.encode_characters(texts)
    return [_token_ids(each) if ids is None else ids for each, ids in zip(utterances, found, strict=True)]


def _mix_letters_and_phonemes(utterance: Utterance, letters: str, phonemes: str) -> list[str]:
    """Return the symbols of a text in which each word is phonemes with the chance `text.phoneme_share`."""
    pairs = word_pairs(letters, phonemes)
    draws = np.random.default_rng(utterance.random_key("phonemes")).random(len(pairs))
    as_phonemes = (draws < utterance.recipe.text.phoneme_share).tolist()
    return split_symbols("".join(pair[choice] for pair, choice in zip(pairs, as_phonemes, strict=True)), True)


def _users_token_ids(utterance: Utterance) -> NDArray[np.int64]:
    sample, key = utterance.sample, utterance.random_key("tokenizer")
    phonemized = sample.details.get("phonemized", False)
    tokens = utterance.setup.user.tokens(sample.text, utterance.compute(LANGUAGE), phonemized, sample.key, key)
    if utterance.setup.aligns and len(tokens) > utterance.frames:
        raise DataError(
            f"The tokenizer gives {sample.key} {len(tokens):,} tokens, more than its "
            f"{counted(utterance.frames, 'frame')}, so they cannot be aligned. Leave it out with select.skip_keys, "
            "or set prior.kind to none if the model does not align."
        )
    return tokens


def _has_tokens(recipe: Recipe) -> bool:
    return recipe.has_tokens


def _is_whole(recipe: Recipe) -> bool:
    return not recipe.segment.samples


TRANSCRIPT = Feature("text_raw", lambda utterance: utterance.sample.text, column="text", is_on=_is_whole)
SPELLING = Feature(
    "_spelling",
    _spelling,
    inputs=(TRANSCRIPT, LANGUAGE),
    settings=("text.cleaner", "text.phonemes", "text.dictionary", "text.heteronyms"),
)
TOKENS = Feature(
    "text",
    _token_ids,
    inputs=(SPELLING,),
    settings=(
        "text.symbols",
        "text.phoneme_share",
        "text.prepend_space",
        "text.append_space",
        "text.bos_eos",
        "text.blanks",
    ),
    axes=("tokens",),
    on_rows=_token_ids_of_rows,
    is_on=_has_tokens,
)
TOKEN_COUNT = Feature(
    "input_lengths", lambda utterance: len(utterance.compute(TOKENS)), inputs=(TOKENS,), is_on=_has_tokens
)
FEATURES = (
    TOKENS,
    TOKEN_COUNT,
    TRANSCRIPT,
    Feature(
        "text_cleaned",
        lambda utterance: utterance.compute(SPELLING).cleaned,
        inputs=(SPELLING,),
        is_on=_is_whole,
        on_request=True,
    ),
    Feature("_characters", lambda utterance: len(utterance.sample.text), inputs=(TRANSCRIPT,), is_on=_is_whole),
)
