"""The symbols that a model knows, and their ids."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import SupportsInt

from ttsstream.errors import DataError, some
from ttsstream.frontend.text.symbols import BOS, EOS, end_symbols, fitted, join_symbols, loses_most
from ttsstream.recipe.model import Text


class SymbolTable:
    """A symbol's id is its place in `symbols`. The first should be the padding, which is the blank too."""

    def __init__(self, symbols: tuple[str, ...], settings: Text, pad: float | None) -> None:
        self.symbols, self._pad = symbols, pad  # as `batch.pad` has it
        self._ids = {symbol: number for number, symbol in enumerate(symbols)}
        self._before, self._after = end_symbols(settings)
        self._from_corpus = settings.symbols in ("corpus", "none")
        self._blanks = settings.blanks
        self.starts_with_a_symbol = bool(re.fullmatch(r"[^\W_]|[\s.,!?']", symbols[0] if symbols else ""))
        self._reported: set[str] = set()

    def __repr__(self) -> str:
        return f"SymbolTable({some(self.symbols)})"

    def __contains__(self, symbol: object) -> bool:
        return symbol in self._ids

    def encode(self, symbols: Sequence[str]) -> list[int]:
        """Return the ids, with the recipe's spaces, BOS, EOS and blanks. What the table lacks is dropped unnamed."""
        try:
            ids = list(map(self._ids.__getitem__, (*self._before, *symbols, *self._after)))
        except KeyError:  # a dataset's were counted at conversion, or when the table was overridden
            ids = [self._ids[symbol] for symbol in (*self._before, *fitted(symbols, self)[0], *self._after)]
        if not self._blanks:
            return ids
        spaced = [0] * (2 * len(ids) + 1)
        spaced[1::2] = ids
        return spaced

    def known(self, symbols: Sequence[str], text: str) -> list[str]:
        """Return those of a new text's symbols that the table has, and name the others."""
        kept, unknown = fitted(symbols, self)
        if unknown and self._from_corpus:
            raise DataError(
                f"The text {text!r:.80} has characters that the corpus never had: {some(sorted(set(unknown)))}. "
                "Spell them out, or leave them out."
            )
        if unknown and loses_most(kept, unknown):
            raise DataError(
                f"The symbol table lacks most of the text {text!r:.80}: {some(sorted(set(unknown)))}. "
                "Choose a text.symbols or a text.cleaner that fits its language, or leave the text out."
            )
        for symbol in sorted(set(unknown) - self._reported):
            self._reported.add(symbol)
            logging.getLogger("ttsstream").warning(
                f"Dropping {symbol!r}, which the symbol table lacks: {unknown.count(symbol)} in {text!r:.80}"
            )
        return kept

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        numbers = [int(number) for number in ids if int(number) != self._pad]
        if unknown := [number for number in numbers if not 0 <= number < len(self.symbols)]:
            raise DataError(
                f"The ids {some(unknown)} are outside the table of {len(self.symbols)} symbols. "
                "Decode ids with the frontend or the tokenizer that made them."
            )
        symbols = (self.symbols[n] for n in numbers if n or (self.starts_with_a_symbol and not self._blanks))
        return join_symbols(symbol for symbol in symbols if symbol not in (BOS, EOS))
