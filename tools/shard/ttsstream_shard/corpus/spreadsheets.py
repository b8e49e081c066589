"""What a spreadsheet does to a list that it has opened and saved. None of it can be undone, so it is named."""

import re
from collections.abc import Iterable, Sequence

from ttsstream.errors import DataError, InvalidRow

ERROR_VALUE = re.compile(r"#[¿¡]?[A-ZÀ-ÞА-Я]{3,}(/0)?[?!]|#(N/[ADB]|NV|Н/Д)|Err:5\d\d")  # in most languages
LOST_LETTER = re.compile(r"(?:[A-Za-z]|^|\s)\?+[a-z]")
SAVE_AGAIN = "Go back to the original, and save it as CSV UTF-8."
AS_IT_IS = "If the list is right as it is, give --columns."


def check_lines(path: str, lines: Sequence[str], separator: str, *, trusted: bool) -> None:
    """Refuse a list that was cut at a mark other than its separator. One that is `trusted` may only look so."""
    message = (
        f"{path}: its lines have stray commas or semicolons, so a spreadsheet has split the texts there or joined "
        "its cells with them. Use the original list, or open it with its own separator."
    )
    if not trusted and any(_is_stray(mark, lines, separator) for mark in ",;" if mark != separator):
        raise DataError(f"{message} {AS_IT_IS}")
    if separator == "|" and 5 * sum(line.endswith((",,", ";;")) for line in lines) > len(lines):
        raise DataError(message)


def check_texts(path: str, texts: Sequence[str], *, trusted: bool) -> None:
    """Refuse a list whose letters have become question marks. In a `trusted` one, single ones may be meant."""
    lost = [text for text in texts if _is_lost(text) or (not trusted and LOST_LETTER.search(text))]
    if len(lost) > max(1, len(texts) / 4):
        fix = SAVE_AGAIN if any(map(_is_lost, lost)) else f"{SAVE_AGAIN} {AS_IT_IS}"
        raise DataError(
            f"{path}: letters have become question marks, as in {lost[0]!r:.80}, since it was not saved as UTF-8. {fix}"
        )


def check_cells(text: str, others: Iterable[str] = ()) -> None:
    """Raise InvalidRow for a spreadsheet's error value in a row, and for a text of question marks."""
    for cell in (text, *others):
        if cell[:1] in "#E" and ERROR_VALUE.fullmatch(cell):
            fix = "It takes a cell that starts with - or = for a formula. Restore the cell."
            raise InvalidRow("malformed row", f"{cell} is a spreadsheet's error. {fix}")
    if _is_lost(text):
        raise InvalidRow("not UTF-8", f"the letters of {text!r:.80} have become question marks. {SAVE_AGAIN}")


def _is_lost(text: str) -> bool:
    return "??" in text and text.count("?") > 2 * sum(map(str.isalpha, text))


def _is_stray(mark: str, lines: Sequence[str], separator: str) -> bool:
    """Tell whether a spreadsheet has added this mark to the lines.

    Real texts may end in a comma too, but not all of them, not after a full stop, and not to fill a table.
    """
    ending = [line for line in map(str.rstrip, lines) if line.endswith(mark)]
    after_stop = sum(bool(re.search(r"[.!?。！？]\"?.$", line)) for line in ending)
    counts = {re.sub(rf'(?:^|(?<={mark}))"(?:[^"]|"")*"', "", line).count(mark) for line in lines}
    leading = sum(f"{separator}{mark}" in line for line in lines) if separator else 0
    return (
        leading > max(1, len(lines) / 2)
        or after_stop > max(1, len(lines) / 5)
        or (len(ending) > 2 and (len(counts) == 1 or len(ending) == len(lines)))
    )
