"""A dataset's symbols and token counts under another text pipeline than its conversion's, from the catalog."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from ttsstream.data.snapshot import Snapshot
from ttsstream.format.records import Index
from ttsstream.frontend.text.spelling import Spelling, spell
from ttsstream.frontend.text.symbols import PAD, extend_table, fit_to_table, loses_most, named_table, split_symbols
from ttsstream.recipe.model import Text


class TokenCounts(NamedTuple):
    """The symbols of all of a dataset's texts under a text pipeline."""

    symbols: tuple[str, ...]  # the table that a conversion would build
    idx: NDArray[np.int64]  # ascending
    counts: NDArray[np.int32]  # of each one's symbols
    garbled: Sequence[int] = ()  # the idx of the texts that lose most of their symbols to the table

    def counts_of(self, index: Index) -> NDArray[np.int32]:
        """Return the count for each record."""
        return np.asarray(self.counts[np.searchsorted(self.idx, index["idx"]).clip(max=len(self.idx) - 1)])

    def fingerprint(self) -> str:
        """Return a hash of what a selection takes from these counts."""
        return xxhash.xxh3_128_hexdigest(self.counts.tobytes() + str(self.garbled).encode())


class StoredCounts:
    """The same, of a derived column of phonemes that every row has. The counts are read only to make an index."""

    garbled: Sequence[int] = ()  # the column counts no symbols for those

    def __init__(self, snapshot: Snapshot, name: str) -> None:
        self._snapshot, self._name, self.symbols = snapshot, name, snapshot.columns[name].symbols

    def counts_of(self, index: Index) -> NDArray[np.int32]:
        fields = self._snapshot.column_index(self._name)
        return self._snapshot.spread(fields["idx"], fields["axis_0"], index["idx"])

    def fingerprint(self) -> str:
        return self._name  # the version fixes its content


def retokenize(
    snapshot: Snapshot, settings: Text, lexicon: bytes | None, phonemized: Collection[tuple[Any, Any]]
) -> TokenCounts:
    """Clean and count every text. `phonemized` has the corpus and language of each list that is phonemes already."""
    catalog, table = snapshot.catalog("idx", "text", "corpus", "language"), set(named_table(settings.symbols) or ())
    counts, seen, garbled = np.empty(len(catalog), np.int32), set[str](), []
    for number, row in enumerate(_rows_in(catalog)):
        is_phonemes = (row["corpus"], row["language"]) in phonemized
        spelling = spell(row["text"], settings, row["language"], lexicon, phonemized=is_phonemes)
        counts[number], is_garbled = count_symbols(spelling, is_phonemes or settings.reads_braces, table, seen)
        if is_garbled:
            garbled.append(row["idx"])
    return TokenCounts(extend_table([PAD], seen), catalog["idx"].to_numpy(), counts, garbled)


def garbled_by_table(
    snapshot: Snapshot, settings: Text, lacking: Collection[str], phonemized: Collection[tuple[Any, Any]]
) -> list[int]:
    """Return the idx of the stored, cleaned texts that lose most of their symbols to the table of `settings`.

    `lacking` are the dataset's symbols that this table does not have.
    """
    catalog, table = snapshot.catalog("idx", "cleaned", "corpus", "language"), set(named_table(settings.symbols) or ())
    garbled, suspects = [], catalog.filter(_may_lose_most(catalog["cleaned"], lacking))
    for row in _rows_in(suspects):
        braces = (row["corpus"], row["language"]) in phonemized or settings.reads_braces
        if loses_most(*fit_to_table(split_symbols(row["cleaned"], braces), table)):
            garbled.append(row["idx"])
    return garbled


def _may_lose_most(texts: pa.ChunkedArray, lacking: Collection[str]) -> pa.ChunkedArray:
    """Rule most texts out in Arrow first, since splitting each into its symbols is slow."""
    spellings = (symbol.removeprefix("@") or symbol for symbol in lacking)
    pattern = "|".join("".join(f"\\x{{{ord(letter):x}}}" for letter in spelling) for spelling in spellings)
    lost = pc.count_substring_regex(texts, pattern)
    letters = pc.subtract(pc.utf8_length(texts), pc.count_substring(texts, " "))
    has_phones = pc.match_substring(texts, "{")  # whose symbols are longer than a letter
    return pc.or_(pc.greater(pc.multiply(lost, 2), letters), pc.and_(has_phones, pc.greater(lost, 0)))


def count_symbols(spelling: Spelling, braces: bool, table: Collection[str], seen: set[str]) -> tuple[int, bool]:
    """Count the symbols that a named table has, or without one all, and tell whether the table lacks most.

    They are added to those `seen`.
    """
    symbols = split_symbols(spelling.cleaned, braces)
    seen.update(symbols, split_symbols(spelling.letters or "", True))
    kept, dropped = fit_to_table(symbols, table) if table else (symbols, [])
    return len(kept), bool(dropped) and loses_most(kept, dropped)


def _rows_in(table: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in table.to_batches():
        yield from batch.to_pylist()
