"""The slow half of the text path, which conversion does once: cleaning, and phonemes."""

import re
import unicodedata
from typing import NamedTuple

from ttsstream.frontend.text.arpabet import to_arpabet
from ttsstream.frontend.text.english import clean_ascii, clean_english
from ttsstream.frontend.text.ipa import to_ipa, to_ipa_characters
from ttsstream.recipe.model import Text

# Signs that IPA has and hardly any alphabet, or nothing but braces.
PHONEMES = re.compile(r"[ˈˌːɪʊʌɹʁɐɑɚɜɾ]|^[^\w{]*(\{[^{}]+\}[^\w{]*)+$")


class Spelling(NamedTuple):
    cleaned: str  # with the recipe's phonemes in braces
    letters: str | None  # the same words without ARPAbet, to mix with


def spell(text: str, settings: Text, language: str, lexicon: bytes | None, *, phonemized: bool = False) -> Spelling:
    """Clean a text, and turn it into phonemes if the recipe says so. A `phonemized` text is only normalized."""
    text = " ".join(text.split())
    if phonemized:
        return Spelling(unicodedata.normalize("NFC", text), None)
    if settings.cleaner == "english":
        text = clean_english(unicodedata.normalize("NFC", text))
    elif settings.cleaner == "ascii":
        text = " ".join(clean_ascii(text).split())
    elif settings.cleaner == "lowercase":
        parts = re.split(r"(\{[^{}]+\})", text) if settings.reads_braces else [text]
        parts[::2] = [part.lower() for part in parts[::2]]
        text = "".join(parts)
    text = unicodedata.normalize("NFC", text)
    if settings.phonemes == "ipa":
        return Spelling(to_ipa(text, language), None)
    if settings.phonemes == "ipa_characters":
        return Spelling(to_ipa_characters(text, language), None)
    return Spelling(to_arpabet(text, lexicon), text) if lexicon else Spelling(text, None)
