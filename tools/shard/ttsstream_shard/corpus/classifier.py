"""Tells the columns of a file list without a header by their content. Where two readings fit, it raises."""

import math
import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from enum import Enum, auto
from itertools import pairwise

import numpy as np

from ttsstream.errors import SettingsError
from ttsstream_shard.corpus.columns import (
    COLUMN_NAMES,
    FIVE_COLUMNS,
    NUMBER,
    PRINTED,
    SENTENCE,
    Columns,
    find_audio_column,
    has_repeats,
    mostly,
    usual_count,
)
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.spec import LOCALE, NO_TEXT
from ttsstream_shard.corpus.times import CLOCK, seconds_in, share_files

SPEAKER_ID = re.compile(r"[A-Za-z]{1,8}[_-]?\d+")
EMOTION = re.compile("(?i)neutral|other|happy|sad|angry|calm|excited|amused|fear(ful)?|disgust(ed)?|surprised?|sleepy")
COMMON_LANGUAGE = re.compile("(?i)(en|de|es|fr|it|ja|jp|ko|nl|pl|pt|ru|zh)(-[a-z]{2})?")
LANGUAGE = re.compile(
    "(?i)(ar|bg|bn|ca|cs|cy|da|de|el|en|es|fa|fi|fr|he|hi|hr|hu|id|it|ja|jp|ko|kr|ms|nb|nl|no|pl|pt|ro|ru|sk|sv|sw|ta|te|th|"
    "tr|uk|ur|vi|zh|cn|fil|yue|cmn|wuu|nan|hak|eng|deu|fra|spa|jpn|kor|rus|zho|"
    "english|chinese|mandarin|cantonese|japanese|korean|german|french|spanish|russian)([-_][a-z]{2,4})?"
)
PLACEHOLDER = re.compile(r"(?i)[\W_]+|none|null|nan|n/?a")
SAMPLE_RATES = {"16000", "22050", "24000", "32000", "44100", "48000"}
Measure = Callable[[str], float | None]  # gives the seconds of a listed clip, if it can be found


class Look(Enum):
    """What a column's cells look like."""

    AUDIO = auto()
    TEXT = auto()
    PRINTED_TEXT = auto()
    NAME = auto()
    INTEGER = auto()
    FRACTION = auto()
    EMOTION = auto()
    LANGUAGE = auto()
    PITCH_FILE = auto()
    NOTHING = auto()


ROLES = {
    Look.AUDIO: "audio",
    Look.TEXT: "text",
    Look.PRINTED_TEXT: PRINTED,
    Look.NAME: "speaker",
    Look.INTEGER: "speaker",
    Look.FRACTION: "seconds",
    Look.EMOTION: "emotion",
    Look.LANGUAGE: "language",
    Look.PITCH_FILE: "pitch",
    Look.NOTHING: "skip",
}
SEGMENTS: Columns = ("audio", "text", "speaker", "start", "end")
RADMMM_LOOKS = (  # what each of FIVE_COLUMNS may look like
    {Look.AUDIO},
    set(Look) - {Look.PITCH_FILE},
    {Look.NAME, Look.INTEGER, Look.NOTHING},
    {Look.NAME, Look.INTEGER, Look.NOTHING, Look.EMOTION},
    {Look.INTEGER, Look.FRACTION},
)


def classify_columns(sample: list[list[str]], path: str, measure: Measure) -> Columns:
    """Return the columns that a sample of a list's rows bears out, or raise a SettingsError that shows the options."""
    with suppress(SettingsError):
        return _Classifier(sample, path, _look_of_cells).classify(measure)
    return _Classifier(sample, path, _look_by_repeats).classify(measure)


class _Classifier:
    """One try at a list, with one way to judge what a column looks like."""

    def __init__(self, sample: list[list[str]], path: str, look_of: Callable[[Sequence[str]], Look]) -> None:
        width = max(2, *(at + 1 for fields in sample for at, field in enumerate(fields) if field))
        self._path = path
        self._sample = [fields[:width] for fields in sample]  # without a spreadsheet's empty columns
        self._count = usual_count(self._sample)
        self._rows = [fields for fields in self._sample if len(fields) == self._count]
        self._cells = list(zip(*self._rows, strict=True))  # of each column
        self._audio = find_audio_column(self._rows)
        self._looks = list(map(look_of, self._cells))
        self._looks[self._audio] = Look.AUDIO
        for at in range(self._audio):
            if _numbers_rows(self._cells[at], self._cells[self._audio]):
                self._looks[at] = Look.NOTHING

    def classify(self, measure: Measure) -> Columns:
        """Return the columns, or raise SettingsError if there is any doubt."""
        looks = self._looks
        clocks = [cells for cells in self._cells if all(CLOCK.fullmatch(cell.replace(",", ".")) for cell in cells)]
        if len(clocks) > 1:
            raise self._doubt("what the times are")
        if len(looks) == 5 and all(look in allowed for look, allowed in zip(looks, RADMMM_LOOKS, strict=True)):
            if looks[3] is Look.INTEGER and share_files([(row[0], row[3]) for row in self._rows]):
                raise self._doubt(
                    "an emotion from a segment's start (which must be in seconds)", FIVE_COLUMNS, SEGMENTS
                )
            return FIVE_COLUMNS
        if self._audio == 0 and self._count in (2, 3, 4) and self._holds_text_twice():
            if self._count < 4:
                return ("audio", PRINTED, "text")
            looks[1:3] = Look.PRINTED_TEXT, Look.TEXT
        if Look.TEXT not in looks:
            self._mark_short_texts()
        columns = tuple(ROLES[look] for look in looks)
        self._check_roles(columns)
        self._check_numbers(columns, measure)
        return columns

    def _holds_text_twice(self) -> bool:
        """Tell whether the second and third columns are a text as printed and as spoken, as in LJSpeech.

        Some lists have the third column only where it differs, so most of their rows have two.
        """
        rows = [fields for fields in self._sample if len(fields) == max(3, self._count) and fields[2]]
        return mostly([SequenceMatcher(None, row[1][:150].lower(), row[2][:150].lower()).ratio() > 0.6 for row in rows])

    def _mark_short_texts(self) -> None:
        """Take the only column that could be the text for that, unless its cells look like labels."""
        others = [at for at, look in enumerate(self._looks) if look not in (Look.AUDIO, Look.PITCH_FILE, Look.NOTHING)]
        if len(others) != 1 or self._looks[others[0]] is not Look.NAME:
            return
        cells = self._cells[others[0]]
        are_few_words = has_repeats(cells) and len(set(cells)) > 1 and not any(" " in cell for cell in cells)
        if not are_few_words and not _are_speaker_ids(cells):
            self._looks[others[0]] = Look.TEXT

    def _check_roles(self, columns: Columns) -> None:
        """Raise unless there is one text, no role twice, and no speaker that reads like a part of the text."""
        cells, named = self._cells, [name for name in columns if name != "skip"]
        may_be_swapped = (
            self._looks[:3] == [Look.AUDIO, Look.NAME, Look.TEXT]
            and has_repeats(cells[2])
            and not has_repeats(cells[1])
            and not _are_speaker_ids(cells[1])
        )
        if "text" not in named or may_be_swapped:
            raise self._doubt("which column is the text and which a speaker")
        if len(set(named)) < len(named):
            raise self._doubt(f"what the {self._count} columns are")
        if "speaker" in columns:
            speakers = cells[columns.index("speaker")]
            shorter_rows = sum(1 < len(fields) < self._count for fields in self._sample)
            are_phrases = any(" " in speaker for speaker in speakers) and not has_repeats(speakers)
            if 5 * shorter_rows > len(self._sample) or are_phrases:
                raise self._doubt("a speaker from a | in the text", columns)

    def _check_numbers(self, columns: Columns, measure: Measure) -> None:
        """Raise if the clips' lengths contradict that 83 is a speaker, or that 3.0 is a duration."""
        for at, (look, cells) in enumerate(zip(self._looks, self._cells, strict=True)):
            numbers = [float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else math.nan for cell in cells]
            if look not in (Look.INTEGER, Look.FRACTION) or not mostly([number.is_integer() for number in numbers]):
                continue
            role = "seconds" if _are_lengths(numbers, list(map(measure, self._cells[self._audio]))) else "speaker"
            if role != columns[at]:
                other = (*columns[:at], "skip" if role in columns else role, *columns[at + 1 :])
                raise self._doubt("whether the number is a speaker or a duration", columns, other)

    def _doubt(self, question: str, *readings: Columns) -> SettingsError:
        flags = [f"--columns {shlex.quote(','.join(reading))}" for reading in readings or self._suggest_readings()]
        message = (
            f"{self._path}: cannot tell {question} in {'|'.join(self._rows[0])!r:.200}. "
            f"Name the columns, as in {' or '.join(flags)}; the names are {', '.join(COLUMN_NAMES)}."
        )
        if Look.TEXT not in self._looks:
            message += f" {NO_TEXT} Then --columns needs no text."
        return SettingsError(message)

    def _suggest_readings(self) -> list[Columns]:
        """Return a reading for each of the two columns that are likeliest to be the text."""
        known = {self._audio: "audio"} | self._find_segment_times()
        wordy = [at for at, look in enumerate(self._looks) if look in (Look.TEXT, Look.NAME, Look.PRINTED_TEXT)]
        wordy.sort(key=lambda at: -sum(map(len, set(self._cells[at]))))
        texts = [at for at in wordy if at not in known][:2]
        return [self._fill_reading(known | {at: "text"}) for at in texts] or [self._fill_reading(known)]

    def _find_segment_times(self) -> dict[int, str]:
        """Return the roles of the first two columns of times of which the second is later in every row."""
        seconds = {at: list(map(seconds_in, cells)) for at, cells in enumerate(self._cells) if at != self._audio}
        for start, end in pairwise(at for at in seconds if None not in seconds[at]):
            is_later = all((a or 0) < (b or 0) for a, b in zip(seconds[start], seconds[end], strict=True))
            if is_later and Look.INTEGER not in (self._looks[start], self._looks[end]):
                return {start: "start", end: "end"}
        return {}

    def _fill_reading(self, known: dict[int, str]) -> Columns:
        """Return these roles, with the other columns named by their looks."""
        columns: list[str] = []
        for at, look in enumerate(self._looks):
            if at in known:
                role = known[at]
            elif look is Look.TEXT and has_repeats(self._cells[at]):
                role = "speaker"
            elif look in (Look.TEXT, Look.PRINTED_TEXT):
                role = "skip"
            else:
                role = ROLES[look]
            columns.append("skip" if role in columns else role)
        return tuple(columns)


def _look_of_cells(cells: Sequence[str]) -> Look:
    """Judge a column by what most of its cells look like."""
    filled = [cell for cell in cells if cell]

    def are(test: Callable[[str], object]) -> bool:
        return mostly(list(map(test, filled)))

    if set(filled) <= SAMPLE_RATES:
        return Look.NOTHING
    if are(lambda cell: cell.endswith((".pt", ".npy")) and re.search("pitch|f0", cell)):
        return Look.PITCH_FILE
    if are(NUMBER.fullmatch):
        return Look.INTEGER if all(map(str.isdigit, filter(NUMBER.fullmatch, filled))) else Look.FRACTION
    if are(SENTENCE.fullmatch) or (are(lambda cell: " " in cell) and len(set(filled)) > max(2, len(filled) / 2)):
        return Look.TEXT
    if are(lambda cell: "/" in cell):
        return Look.TEXT  # a path is no speaker, and a second text stops the conversion
    # A few cells with a slash, such as zh/en for mixed speech, count as languages.
    if are(lambda cell: "/" in cell or COMMON_LANGUAGE.fullmatch(cell)) or are(LOCALE.fullmatch):
        return Look.LANGUAGE
    return Look.EMOTION if are(EMOTION.fullmatch) else Look.NAME


def _look_by_repeats(cells: Sequence[str]) -> Look:
    """Judge a column by its repeats too: labels repeat and texts do not, in any script."""
    filled, look = [cell for cell in cells if cell], _look_of_cells(cells)
    if len(set(filled)) == 1 and PLACEHOLDER.fullmatch(filled[0]):
        return Look.NOTHING
    if look is Look.TEXT and has_repeats(filled) and not re.search(r"[\s/,.!?，。、！？]", "".join(filled)):
        return Look.NAME
    if look is not Look.NAME:
        return look
    if all(map(LANGUAGE.fullmatch, filled)):
        return Look.LANGUAGE
    unspaced = [len(cell) >= 8 and (not cell.isascii() or re.search(r"[.!?]\W", cell)) for cell in filled]
    return Look.TEXT if len(filled) > 2 and not has_repeats(filled) and mostly(unspaced) else Look.NAME


def _are_speaker_ids(cells: Sequence[str]) -> bool:
    return mostly(list(map(SPEAKER_ID.fullmatch, cells)))


def _numbers_rows(cells: Sequence[str], paths: Sequence[str]) -> bool:
    """Tell whether a column is a table's index, or the clips' own names."""
    first = 1 if cells[0] == "1" else 0
    counts_up = len(cells) > 2 and all(cell == str(number) for number, cell in enumerate(cells[:10], first))
    return counts_up or all(cell == os.path.basename(stem_of(path)) for cell, path in zip(cells, paths, strict=True))


def _are_lengths(values: Sequence[float], seconds: Sequence[float | None]) -> bool:
    """Tell whether whole numbers are the clips' lengths, in seconds or in any finer unit."""
    pairs = [(value, length) for value, length in zip(values, seconds, strict=True) if length and math.isfinite(value)]
    if not pairs:
        return False
    numbers, lengths = np.array(pairs).T
    units = numbers / lengths
    in_proportion = len(set(numbers)) > 2 and np.ptp(units) < 0.1 * units.mean()
    return bool(in_proportion or np.mean((np.abs(numbers - lengths) < 1) & (numbers > 0)) >= 0.8)
