"""A dataset's symbols and token counts under another text path than its conversion's, from the catalog."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.datasets.dataset import Dataset
from ttsstream.format.columns import Index
from ttsstream.frontend.text.spelling import Spelling, spell
from ttsstream.frontend.text.symbols import PAD, extended, fitted, named_table, split_symbols
from ttsstream.recipe.model import Text


class Respelled(NamedTuple):
    symbols: tuple[str, ...]  # the table that a conversion would build
    idx: NDArray[np.int64]  # ascending
    counts: NDArray[np.int32]  # of each one's symbols

    def counts_of(self, index: Index) -> NDArray[np.int32]:
        return np.asarray(self.counts[np.searchsorted(self.idx, index["idx"]).clip(max=len(self.idx) - 1)])


def respelled(
    dataset: Dataset, settings: Text, lexicon: bytes | None, phonemized: Collection[tuple[Any, Any]]
) -> Respelled:
    """`phonemized` has the corpus and the language of each list that is phonemes already."""
    catalog, table = dataset.catalog("idx", "text", "corpus", "language"), set(named_table(settings.symbols) or ())
    counts, seen = np.empty(len(catalog), np.int32), set[str]()
    for number, row in enumerate(row for batch in catalog.to_batches() for row in batch.to_pylist()):
        is_phonemes = (row["corpus"], row["language"]) in phonemized
        spelling = spell(row["text"], settings, row["language"], lexicon, phonemized=is_phonemes)
        counts[number] = count_symbols(spelling, is_phonemes or settings.reads_braces, table, seen)
    return Respelled(extended([PAD], seen), catalog["idx"].to_numpy(), counts)


def count_symbols(spelling: Spelling, braces: bool, table: Collection[str], seen: set[str]) -> int:
    """Count those that a named table has, or without one all, and add them to those `seen`."""
    symbols = split_symbols(spelling.cleaned, braces)
    seen.update(symbols, split_symbols(spelling.letters or "", True))
    return len(fitted(symbols, table)[0] if table else symbols)
