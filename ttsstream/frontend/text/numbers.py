"""Numbers, money, times and measures in English words, as FastPitch says them, oddities included."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro", "₩": "won"}
MAGNITUDES = {"m": "million", "b": "billion", "t": "trillion"}
MONEY = re.compile(r"([$£€₩])([\d.,]*\d)(?: ?(hundred|thousand|[mb]illion|trillion|[mbt])(?![a-z]))?", re.I | re.A)
UNITS = {f"{prefix[0]}b": f"{prefix}byte" for prefix in ("kilo", "mega", "giga", "tera")} | {"mm": "millimeter"}
UNITS |= {f"{prefix[:1]}hz": f"{prefix}hertz" for prefix in ("", "kilo", "mega", "giga")}
AMOUNT = r"\d+(?:[.,]\d+)?"
ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
LONGEST_NUMBER = 33  # digits; larger ones have no name


def spell_money(text: str) -> str:
    return MONEY.sub(_money, text)


def spell_numbers(piece: str) -> str:
    """Spell out a piece of ASCII text that has no spaces."""
    for pattern, replacement in RULES:
        piece = re.sub(pattern, replacement, piece)
    return piece


@cache
def _engine() -> Any:
    import inflect  # this takes seconds, and most corpora have no digit

    return inflect.engine()


@lru_cache(maxsize=4096)  # a long number is said digit by digit, and inflect is slow
def _words(number: int | str, **options: Any) -> str:
    if len(str(number)) > LONGEST_NUMBER:
        return " ".join(_words(digit) for digit in str(number) if digit.isdigit())
    return str(_engine().number_to_words(number, **options))


def _in_hundreds(number: int) -> str | None:
    """Return "twelve hundred" for 1200, and None for a number that is not said so."""
    return f"{_words(number // 100)} hundred" if number > 1000 and number % 1000 and not number % 100 else None


def _with_unit(words: str, unit: str, count: int) -> str:
    return f"{words} {unit}" if count == 1 else f"{words} {unit}s"


def _money(match: re.Match[str]) -> str:
    unit, amount, magnitude = CURRENCIES[match[1]], match[2].replace(",", ""), (match[3] or "").lower()
    if amount.count(".") > 1 or len(amount) > LONGEST_NUMBER:
        return f"{amount} {unit}s"
    whole, cents = (int(part or 0) for part in amount.partition(".")[::2])
    words = (whole < 10_000 and _in_hundreds(whole)) or _words(whole)
    if magnitude:
        return f"{_words(amount) if '.' in amount else words} {MAGNITUDES.get(magnitude, magnitude)} {unit}s"
    if not cents:
        return _with_unit(words, unit, whole)
    cent_words = _with_unit(_words(cents), "cent", cents)
    return f"{_with_unit(words, unit, whole)}, {cent_words}" if whole else cent_words


def _clock(match: re.Match[str]) -> str:
    minutes = f" {match[2]}" if int(match[2] or 0) else ""
    return f"{match[1]}{minutes} {match[3].lower()}.m."


def _measure(match: re.Match[str]) -> str:
    unit = UNITS[match[2].lower()]
    is_plural = not unit.endswith("z") and float(match[1].replace(",", "")) > 1
    return f"{match[1]} {unit}s" if is_plural else f"{match[1]} {unit}"


def _dimensions(match: re.Match[str]) -> str:
    return match[1].replace("x", " by ") + {"in": " inch", "inch": " inch", "m": " meter", None: ""}[match[2]]


def _code(match: re.Match[str]) -> str:
    """Take letters and digits apart, as in C2766, and group the digits in pairs. 1920s and 4th stay whole."""
    parts = re.findall(r"\d+(?:'?s|st|nd|rd|th)$|\d+|\D+", match[0])
    return " ".join(_pair_digits(part) if part.isdigit() and len(part) in (3, 4) else part for part in parts)


def _pair_digits(digits: str) -> str:
    if digits.endswith("00"):
        return digits
    return f"{digits[:-2]} {'0 ' + digits[-1] if digits[-2] == '0' else digits[-2:]}"


def _roman(match: re.Match[str]) -> str:
    values = [ROMAN_VALUES[letter] for letter in match[0]]
    return str(sum(-value if value < after else value for value, after in zip(values, [*values[1:], 0], strict=True)))


def _cardinal(match: re.Match[str]) -> str:
    if len(match[1]) > LONGEST_NUMBER:
        return _words(match[1])
    number = int(match[1])
    if 2000 <= number < 2010:
        words = _words(number, andword="")
    elif not (words := _in_hundreds(number) or ""):
        as_year = {"group": 2, "zero": "oh"} if 1000 < number < 3000 else {}
        words = _words(number, **as_year).replace(",", "").replace("-", " ")
    return re.sub(r"y'?s$", "ies", words + (match[2] or ""))


# Each is tried only where a run of digits or letters starts, or a long run would take quadratic time.
RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"(\d|[01]\d|2[0-3]):?([0-5]\d)?([AaPp])[Mm]\b", _clock),
    (rf"(?i)(?<!\d)({AMOUNT})({'|'.join(UNITS)})", _measure),
    (rf"\b({AMOUNT}(?:x{AMOUNT}){{1,2}})(inch|in|m)?\b", _dimensions),
    (r"(?:(?<![A-Za-z])[A-Za-z]+\d|(?<!\d)\d+[A-Za-z])[A-Za-z\d']*", _code),
    (r"(?<=\d),+(?=\d)", ""),
    (r"(?<!\d)(\d+)\.(\d+)", r"\1 point \2"),
    (r"(?<!\d)\d+(?:st|nd|rd|th)", lambda match: _words(match[0])),
    # Only numerals that end in II, III, IV or IX: the others are too often words or initials.
    (r"\bM{0,4}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[VX]|V?III?)\b", _roman),
    (r"(\d+)('?s)?", _cardinal),
]
