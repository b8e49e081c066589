"""The English cleaners, which give what FastPitch's `english_cleaners_v2` and VITS's `english_cleaners2` give."""

import re

from anyascii import anyascii

from ttsstream.errors import InvalidRow
from ttsstream.frontend.text.numbers import spell_money, spell_numbers

ABBREVIATIONS = {
    "capt": "captain",
    "co": "company",
    "col": "colonel",
    "dr": "doctor",
    "drs": "doctors",
    "esq": "esquire",
    "etc": "et cetera",
    "ft": "fort",
    "gen": "general",
    "hon": "honorable",
    "jr": "junior",
    "lt": "lieutenant",
    "ltd": "limited",
    "maj": "major",
    "mr": "mister",
    "mrs": "misess",  # FastPitch's spelling, which its checkpoints have learned
    "ms": "miss",
    "rev": "reverend",
    "sen": "senator",
    "sgt": "sergeant",
    "st": "saint",
}
ABBREVIATION = re.compile(rf"\b({'|'.join(ABBREVIATIONS)})\.", re.IGNORECASE)
FEWER_ABBREVIATIONS = re.compile(rf"\b({'|'.join(sorted(ABBREVIATIONS.keys() - {'etc', 'ms', 'sen'}))})\.")
MAX_WORD = 10_000  # characters
SIGNS = str.maketrans({"%": " percent", "&": " and ", "@": " at ", "/": " "})


def clean_english(text: str) -> str:
    """Return lower-case ASCII with everything spelled out. Phonemes in braces stay as they are."""
    parts = re.split(r"(\{[^{}]+\})", text)
    parts[::2] = [re.sub(r"\S+", lambda piece: _clean(piece[0]), spell_money(part)) for part in parts[::2]]
    return " ".join("".join(parts).split())


def clean_ascii(text: str) -> str:
    """Do what VITS and Matcha do before espeak-ng, which reads numbers itself."""
    return FEWER_ABBREVIATIONS.sub(lambda match: ABBREVIATIONS[match[1]], anyascii(text).lower())


def _clean(piece: str) -> str:
    if max(len(piece), len(spelled := anyascii(piece))) > MAX_WORD:
        raise InvalidRow(
            "malformed row",
            f"the text has over {MAX_WORD:,} characters without a space, the English cleaner's limit, from "
            f"{piece[:20]!r} on. Correct the text, or choose another text.cleaner.",
        )
    piece = spell_numbers(spelled).translate(SIGNS)
    piece = re.sub(r"(?<=[A-Za-z])\.(?=com|gov|org)", " dot ", piece)
    piece = ABBREVIATION.sub(lambda match: ABBREVIATIONS[match[1].lower()], piece)
    piece = re.sub(r"(?i)\be(mail)\b", r"e-\1", piece)
    return re.sub(r"([a-z]*[A-Z]{2,})(s?)(\.?)|[a-z]+", _acronym, piece).lower()


def _acronym(match: re.Match[str]) -> str:
    if not match[1]:  # small letters are passed over in one step
        return match[0]
    letters = "".join(f"{letter}." for letter in match[1])
    return f"{letters}'s{match[3]}" if match[2] else letters
