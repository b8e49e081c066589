"""Symbols, and the tables that number them. A symbol is a character, an IPA phone, or ARPAbet after an @."""

import logging
import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from string import ascii_letters
from typing import SupportsInt

import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import DataError, SettingsError, some
from ttsstream.recipe.model import Text
from ttsstream.utils.documents import parse_json
from ttsstream.utils.text_files import read_text

PAD, BOS, EOS = "<pad>", "<bos>", "<eos>"
UNKNOWN = -1  # in place of an id
ARPABET = re.compile(r"[A-Z]{1,2}[0-2]?")
MARKS = "ˈˌ.,;:!?¡¿\"'«»“”„()[\\]…—–-"  # symbols of their own, even inside braces
PHONE = re.compile(rf"[{MARKS}]|[^\s{MARKS}]+")
VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
PHONES = [*CONSONANTS.split(), *(vowel + stress for vowel in VOWELS.split() for stress in ("", *"012"))]
FASTPITCH = (*"_-!'(),.:;? ", *sorted(ascii_letters), *(f"@{phone}" for phone in sorted(PHONES)))
VITS_IPA = (
    "ɑɐɒæɓʙβɔɕçɗɖðʤəɘɚɛɜɝɞɟʄɡɠɢʛɦɧħɥʜɨɪʝɭɬɫɮʟɱɯɰŋɳɲɴøɵɸθœɶʘɹɺɾɻʀʁɽʂʃʈʧʉʊʋⱱʌɣɤʍχʎʏʑʐʒʔʡʕʢǀǁǂǃˈˌːˑʼʴʰʱʲʷˠˤ˞↓↑→↗↘"
    "'\u0329'ᵻ"  # the apostrophe comes twice, and its second id is the one that is used
)
TABLES = {"fastpitch": FASTPITCH, "vits": (*'_;:,.!?¡¿—…"«»“” ', *sorted(ascii_letters), *VITS_IPA)}


def split_symbols(cleaned: str, braces: bool) -> list[str]:
    """Return a cleaned text's characters; with `braces`, {...} holds phones."""
    symbols: list[str] = []
    for place, part in enumerate(re.split(r"\{([^{}]+)\}", cleaned) if braces else [cleaned]):
        if place % 2:  # inside braces
            symbols += [f"@{phone}" if ARPABET.fullmatch(phone) else phone for phone in PHONE.findall(part)]
        else:
            symbols += part
    return symbols


def join_symbols(symbols: Iterable[str]) -> str:
    marked = (f"{{{symbol[1:]}}}" if symbol[0] == "@" and len(symbol) > 1 else symbol for symbol in symbols)
    return re.sub(r"(?<=[A-Z0-2])\}\{(?=[A-Z])", " ", "".join(marked))


def fit_to_table(symbols: Sequence[str], table: Container[str]) -> tuple[list[str], list[str]]:
    """Return the symbols that the table has, and those that it lacks. An unknown IPA phone becomes its characters."""
    if all(symbol in table for symbol in set(symbols)):
        return list(symbols), []
    pieces = [piece for s in symbols for piece in ([s] if s in table or s[0] == "@" else s)]
    return [piece for piece in pieces if piece in table], [piece for piece in pieces if piece not in table]


def loses_most(kept: Sequence[str], dropped: Sequence[str]) -> bool:
    """Tell whether a table leaves too little of a text to stand for what is said. Spaces count for neither side."""
    if not dropped:
        return False
    return sum(not symbol.isspace() for symbol in dropped) > sum(not symbol.isspace() for symbol in kept)


def end_symbols(settings: Text) -> tuple[list[str], list[str]]:
    """Return what goes before a text, and what after it."""
    before = [" "] if settings.prepend_space else []
    after = [" "] if settings.append_space else []
    return ([BOS, *before], [*after, EOS]) if settings.bos_eos else (before, after)


def extend_table(table: Sequence[str], symbols: Iterable[str]) -> tuple[str, ...]:
    """Return the table with any new symbols at its end, by code point."""
    return (*table, *sorted(set(symbols) - set(table)))


def named_table(name: str) -> tuple[str, ...] | None:
    """Return the table that `text.symbols` names, or None for one that is built from the corpus."""
    if name in ("corpus", "none", *TABLES):
        return TABLES.get(name)
    fix = "Give corpus, none, fastpitch, vits, or a file with a JSON list or one symbol a line, the padding first."
    try:
        content = read_text(name)
        table = parse_json(content) if name.endswith(".json") else content.rstrip("\n").split("\n")
    except ValueError as error:
        raise SettingsError(f"text.symbols: cannot read {name}: {error}. {fix}") from None
    if not isinstance(table, list) or len(table) < 2 or not all(isinstance(symbol, str) and symbol for symbol in table):
        raise SettingsError(f"text.symbols: {name} is no list of symbols, or has an empty one. {fix}")
    if repeated := [symbol for symbol, count in Counter(table).items() if count > 1]:
        raise SettingsError(f"text.symbols: {name} has {some(repeated)} twice. Rename the unused entry.")
    return tuple(table)


class SymbolTable:
    """Turns symbols into ids, which are their places in `symbols`. The first is the padding, and the blank too."""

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

    def encode(self, symbols: Sequence[str]) -> NDArray[np.int64]:
        """Return the ids, with the recipe's spaces, BOS, EOS and blanks. What the table lacks is dropped unnamed."""
        try:
            ids = list(map(self._ids.__getitem__, symbols))
        except KeyError:  # a dataset's were counted at conversion, or when the table was overridden
            ids = [self._ids[symbol] for symbol in fit_to_table(symbols, self)[0]]
        return self._add_ends_and_blanks(ids)

    def encode_characters(self, texts: Sequence[str]) -> list[NDArray[np.int64] | None]:
        """Return what `encode` would for the characters of each text, but far more quickly.

        The result is None for a text that is empty, or has a brace or a character that the table lacks.
        """
        points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
        ids, bounds = self._ids_by_code_point.take(points, mode="clip"), [0, *accumulate(map(len, texts))]
        parts: list[NDArray[np.int64] | None] = [ids[a:b] if a < b else None for a, b in pairwise(bounds)]
        if len(ids) and ids.min() == UNKNOWN:
            parts = [None if part is None or UNKNOWN in part else part for part in parts]
        if self._before or self._after or self._blanks:
            parts = [None if part is None else self._add_ends_and_blanks(part) for part in parts]
        return parts

    @cached_property
    def _ids_by_code_point(self) -> NDArray[np.int64]:
        """The id of each character. The last entry stands for all higher code points."""
        ids = {ord(symbol): number for symbol, number in self._ids.items() if len(symbol) == 1 and symbol != "{"}
        table = np.full(max(ids, default=0) + 2, UNKNOWN, np.int64)
        table[list(ids)] = list(ids.values())
        return table

    def _add_ends_and_blanks(self, ids: Sequence[int] | NDArray[np.int64]) -> NDArray[np.int64]:
        before, after = ([self._ids[symbol] for symbol in end] for end in (self._before, self._after))
        result = np.zeros((len(before) + len(ids) + len(after)) * (1 + self._blanks) + self._blanks, np.int64)
        places = result[1::2] if self._blanks else result
        places[: len(before)], places[len(places) - len(after) :] = before, after
        places[len(before) : len(before) + len(ids)] = ids
        return result

    def keep_known(self, symbols: Sequence[str], text: str) -> list[str]:
        """Return those of a new text's symbols that the table has, and name the others."""
        kept, unknown = fit_to_table(symbols, self)
        if unknown and self._from_corpus:
            raise DataError(
                f"The text {text!r:.80} has characters that the corpus never had: {some(sorted(set(unknown)))}. "
                "Spell them out, or leave them out."
            )
        if unknown and loses_most(kept, unknown):
            raise DataError(
                f"The symbol table lacks most of the text {text!r:.80}: {some(sorted(set(unknown)))}. "
                "Choose a text.symbols or a text.cleaner that suits its language, or leave the text out."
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
