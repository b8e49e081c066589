"""Any language as IPA, through phonemizer and espeak-ng."""

import logging
import re
from functools import cache
from typing import Any

from ttsstream.errors import SettingsError, import_extra, suggest

APART = "\x1f"  # between phones; no cleaned text holds it
VOICES = {"en": "en-us", "fr": "fr-fr", "zh": "cmn", "no": "nb", "es-mx": "es-419", "es-co": "es-419"}


def to_ipa(text: str, language: str) -> str:
    """Return words in braces with their phones apart, as {h ɐ z}. What is in braces already stays."""
    parts = re.split(r"(\s*\{[^{}]+\}\s*)", text)
    parts[::2] = [_phonemize(re.sub("[{}]", "", part), language) if part else "" for part in parts[::2]]
    return "".join(parts)


def to_ipa_characters(text: str, language: str) -> str:
    """Return plain IPA without brackets, as hɐz nˈɛvɚ."""
    phonemes = " ".join(espeak(language).phonemize([text], strip=True))
    return " ".join(re.sub(r"[()\[\]{}]", "", phonemes).split())


@cache
def espeak(language: str) -> Any:
    """Return the phonemizer for a name such as de_DE, en-gb or fr."""
    backend = import_extra("phonemizer.backend", "phonemes", "text.phonemes=ipa").EspeakBackend
    if not backend.is_available():
        raise SettingsError("text.phonemes=ipa needs espeak-ng. Install it, as with: apt-get install espeak-ng")
    known, name = backend.supported_languages(), language.lower().replace("_", "-")
    candidates = (VOICES.get(each, each) for each in (name, name.partition("-")[0]))
    if not (voice := next((each for each in candidates if each in known), None)):
        raise SettingsError(f"espeak-ng does not know the language {language!r}. {suggest(name, known)}")
    quiet = logging.Logger("phonemizer", logging.ERROR)  # it reports each word that espeak-ng joins to the next
    return backend(voice, preserve_punctuation=True, with_stress=True, language_switch="remove-flags", logger=quiet)


def _phonemize(text: str, language: str) -> str:
    backend = espeak(language)
    separator = import_extra("phonemizer.separator", "phonemes", "text.phonemes=ipa").Separator(phone=APART, word=" ")
    words = " ".join(backend.phonemize([text], separator=separator, strip=True)).split(" ")
    return " ".join(f"{{{' '.join(phones)}}}" for word in words if (phones := word.split()))
