"""The symbols that a model knows, and their ids."""

import logging
from collections.abc import Iterable, Sequence
from typing import SupportsInt

from ttsstream.errors import DataError, some
from ttsstream.frontend.text.symbols import BOS, EOS, end_symbols, fitted, join_symbols
from ttsstream.recipe.model import Text


class SymbolTable:
    """A symbol's id is its place in `symbols`. The first is the padding."""

    def __init__(self, symbols: tuple[str, ...], settings: Text) -> None:
        self.symbols = symbols
        self._ids = {symbol: number for number, symbol in enumerate(symbols)}
        self._before, self._after = end_symbols(settings)
        self._from_corpus = settings.symbols == "corpus"
        self._reported: set[str] = set()

    def __contains__(self, symbol: object) -> bool:
        return symbol in self._ids

    def encode(self, symbols: Sequence[str]) -> list[int]:
        """Return the ids, with the recipe's spaces, BOS and EOS. What the table lacks is dropped without a word."""
        try:
            return list(map(self._ids.__getitem__, (*self._before, *symbols, *self._after)))
        except KeyError:  # a dataset's were counted at conversion, or when the table was overridden
            return [self._ids[symbol] for symbol in (*self._before, *fitted(symbols, self)[0], *self._after)]

    def known(self, symbols: Sequence[str], text: str) -> list[str]:
        """Return those of a new text's symbols that the table has, and name the others."""
        kept, unknown = fitted(symbols, self)
        if unknown and self._from_corpus:
            raise DataError(
                f"The text {text!r:.80} has characters that the corpus never had: {some(sorted(set(unknown)))}. "
                "Spell them out, or leave them out."
            )
        for symbol in sorted(set(unknown) - self._reported):
            self._reported.add(symbol)
            logging.getLogger("ttsstream").warning(
                f"Dropping {symbol!r}, which the symbol table lacks: {unknown.count(symbol)} in {text!r:.80}"
            )
        return kept

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        numbers = [int(number) for number in ids]
        if unknown := [number for number in numbers if not 0 <= number < len(self.symbols)]:
            raise DataError(
                f"The ids {some(unknown)} are outside the table of {len(self.symbols)} symbols. "
                "Decode ids with the frontend or the tokenizer that made them."
            )
        return join_symbols(self.symbols[n] for n in numbers if n and self.symbols[n] not in (BOS, EOS))
