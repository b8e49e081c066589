"""Text as characters: cleaning it, and the table that numbers its symbols."""

import unicodedata
from collections.abc import Iterable

PAD = "<pad>"


def clean(text: str, cleaner: str) -> str:
    """Compose accents and make each stretch of white space one space; "lowercase" also lowers the letters."""
    return unicodedata.normalize("NFC", " ".join((text.lower() if cleaner == "lowercase" else text).split()))


def symbol_table(cleaned_texts: Iterable[str]) -> tuple[str, ...]:
    """Return the padding symbol, whose id is 0, and then the texts' characters by code point."""
    characters: set[str] = set()
    for text in cleaned_texts:
        characters.update(text)
    return (PAD, *sorted(characters))
