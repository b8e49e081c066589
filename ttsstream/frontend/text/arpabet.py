"""English words as ARPAbet, from a pronouncing dictionary."""

import gzip
import hashlib
import io
import re
from collections import Counter
from functools import lru_cache
from importlib.metadata import distribution

from ttsstream.errors import DataError, SettingsError
from ttsstream.recipe.model import Text
from ttsstream.utils.text_files import decode_text, read_bytes

PIECE = re.compile(r"(\{[^{}]*\}|[A-Za-zÀ-ž]+(?:'[A-Za-zÀ-ž]{1,2})?)")  # a word, or phonemes
ENTRY = re.compile(r"^(?!;;;)([^\s(]+)(?:\(\d+\))?[ \t]+([A-Z]+[0-2]?(?: [A-Z]+[0-2]?)*)[ \t]*(?:#.*)?$", re.MULTILINE)
MAX_LEXICON_BYTES = 2**27
COMMENT = re.compile(rb"^;;;[^\r\n]*", re.MULTILINE)  # which need not decode
LATIN_1_ENTRY = "\nDÉJÀ  D EY2 JH AA1"  # CMUdict 0.7b was published in ASCII, but for this entry


def build_lexicon(settings: Text) -> bytes:
    """Return gzipped lines of a word and its phones. A heteronym or an ambiguous word has no phones."""
    # Located, not imported: only the package's data is wanted, which has CMU's own licence.
    path = settings.dictionary or str(distribution("cmudict").locate_file("cmudict/data/cmudict.dict"))
    entries = [(word.lower(), phones) for word, phones in ENTRY.findall(_read(path, "text.dictionary"))]
    if not entries:
        raise SettingsError(f"text.dictionary: {path} has no entry. Write CMUdict's lines, such as: CAT  K AE1 T")
    counts = Counter(word for word, _ in entries)
    lexicon = {word: phones if counts[word] == 1 else "" for word, phones in entries}
    if settings.heteronyms:
        # As in FastPitch, a capitalized entry never matches.
        lexicon |= dict.fromkeys(_read(settings.heteronyms, "text.heteronyms").split(), "")
    lines = (f"{word} {phones}\n" for word, phones in sorted(lexicon.items()) if PIECE.fullmatch(word))
    return gzip.compress("".join(lines).encode(), compresslevel=6, mtime=0)


@lru_cache(4)
def hash_lexicon(lexicon: bytes) -> str:
    """Return a hash of a lexicon's entries, whichever zlib has compressed them."""
    return hashlib.sha256(gzip.decompress(lexicon)).hexdigest()[:16]


def to_arpabet(letters: str, lexicon: bytes) -> str:
    """Put each word that has one pronunciation into braces, as its phones."""
    words = _words(lexicon)

    def phones(word: str) -> str:
        stem, plurals = word, 0
        while stem not in words and len(stem) > 1 and stem.endswith("s"):
            stem, plurals = stem[:-1].removesuffix("'"), plurals + 1
        return words[stem] + " Z" * plurals if words.get(stem) else ""

    return PIECE.sub(lambda word: f"{{{found}}}" if (found := phones(word[0].lower())) else word[0], letters)


def word_pairs(letters: str, phonemes: str) -> list[tuple[str, str]]:
    """Return each word, and what lies between words, in both of its forms."""
    return list(zip(PIECE.split(letters), PIECE.split(phonemes), strict=True))


def _read(path: str, key: str) -> str:
    try:
        data = COMMENT.sub(b"", read_bytes(path))
        return decode_text(data.replace(LATIN_1_ENTRY.encode("latin-1"), LATIN_1_ENTRY.encode()))
    except ValueError as error:
        raise SettingsError(f"{key}: cannot read {path}: {error}. Check the file.") from None


@lru_cache(maxsize=2)
def _words(lexicon: bytes) -> dict[str, str]:
    try:
        lines = gzip.GzipFile(fileobj=io.BytesIO(lexicon)).read(MAX_LEXICON_BYTES).decode().splitlines()
    except Exception as error:  # gzip and zlib share no base class
        raise DataError(f"The stored lexicon is damaged: {error}. Restore the dataset or the checkpoint.") from None
    return dict(line.partition(" ")[::2] for line in lines)
