"""Symbols, and the tables that number them. A symbol is a character, an IPA phone, or ARPAbet after an @."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from string import ascii_letters

from ttsstream.errors import SettingsError, some
from ttsstream.recipe.model import Text
from ttsstream.utils.documents import parse_json
from ttsstream.utils.text_files import read_text

PAD, BOS, EOS = "<pad>", "<bos>", "<eos>"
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
        symbols += [f"@{p}" if ARPABET.fullmatch(p) else p for p in PHONE.findall(part)] if place % 2 else part
    return symbols


def join_symbols(symbols: Iterable[str]) -> str:
    marked = (f"{{{symbol[1:]}}}" if symbol[0] == "@" and len(symbol) > 1 else symbol for symbol in symbols)
    return re.sub(r"(?<=[A-Z0-2])\}\{(?=[A-Z])", " ", "".join(marked))


def fitted(symbols: Sequence[str], table: Container[str]) -> tuple[list[str], list[str]]:
    """Return the symbols that the table has, and those that it lacks. An unknown IPA phone becomes its characters."""
    if all(symbol in table for symbol in set(symbols)):
        return list(symbols), []
    pieces = [piece for s in symbols for piece in ([s] if s in table or s[0] == "@" else s)]
    return [piece for piece in pieces if piece in table], [piece for piece in pieces if piece not in table]


def loses_most(kept: Sequence[str], dropped: Sequence[str]) -> bool:
    """Tell whether a table leaves too little of a text to stand for what is said. Spaces count for neither side."""
    return sum(not symbol.isspace() for symbol in dropped) > sum(not symbol.isspace() for symbol in kept)


def end_symbols(settings: Text) -> tuple[list[str], list[str]]:
    """Return what goes before a text, and what after it."""
    before, after = [" "] * settings.prepend_space, [" "] * settings.append_space
    return ([BOS, *before], [*after, EOS]) if settings.bos_eos else (before, after)


def extended(table: Sequence[str], symbols: Iterable[str]) -> tuple[str, ...]:
    """Return the table with any new symbols at its end, by code point."""
    return (*table, *sorted(set(symbols) - set(table)))


def named_table(name: str) -> tuple[str, ...] | None:
    """Return the table that `text.symbols` names, or None for one that is built from the corpus."""
    if name in ("corpus", "none", *TABLES):
        return TABLES.get(name)
    cure = "Give corpus, none, fastpitch, vits, or a file with a JSON list or one symbol a line, the padding first."
    try:
        content = read_text(name)
        table = parse_json(content) if name.endswith(".json") else content.rstrip("\n").split("\n")
    except ValueError as error:
        raise SettingsError(f"text.symbols: cannot read {name}: {error}. {cure}") from None
    if not isinstance(table, list) or len(table) < 2 or not all(isinstance(symbol, str) and symbol for symbol in table):
        raise SettingsError(f"text.symbols: {name} is no list of symbols, or has an empty one. {cure}")
    if repeated := [symbol for symbol, count in Counter(table).items() if count > 1]:
        raise SettingsError(f"text.symbols: {name} has {some(repeated)} twice. Rename the unused entry.")
    return tuple(table)
