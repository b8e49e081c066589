"""What a list's columns are: by the user's word, by its header, or by their content. Where two readings fit, ask."""

import math
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np

from ttsstream.errors import SettingsError, suggest
from ttsstream.format.foreign import NAMES
from ttsstream.format.manifest import COLUMN_PATTERN
from ttsstream.writing import PHONEMES
from ttsstream_shard.corpus.files import AUDIO_EXTENSIONS, MEL_FILE, locate, stem_of
from ttsstream_shard.corpus.spec import LOCALE, NO_TEXT, Spec
from ttsstream_shard.corpus.times import CLOCK, seconds_in

Columns = tuple[str, ...]
COLUMN_NAMES = ("audio", "text", "speaker", "emotion", "language", "seconds", "start", "end", "pitch", "skip")
ALIASES = {"offset": "start", "duration": "seconds"}
PRINTED = "printed text"  # LJSpeech has it before the text as spoken
FIVE_COLUMNS: Columns = ("audio", "text", "speaker", "emotion", "seconds")
TIME_ENDINGS = ("", "_time", "_s", "_sec", "_secs", "_seconds", "_ms", "_time_ms", "_ts", "_timestamp")
TIME_BEGINNINGS = ("segment_", "seg_", "time_", "t_")
HEADERS = NAMES | {  # each column's names, the preferred one first
    "audio": (*(f"{a}{b}" for a in ("audio", "wav") for b in ("_filepath", "_file", "_path", "_filename", "")),
              "path", "file_path", "filepath", "file_name", "filename", "file", "clip", "id", "utt_id", "name"),
    "seconds": ("seconds", "duration", "duration_s", "duration_sec", "length", "dur", "duration_ms",
                "duration_secs", "duration_seconds", "length_s", "length_sec", "length_seconds", "length_ms"),
    "pitch": ("pitch", "pitch_path"),
    "start": ("offset", *(f"{a}{b}" for a in ("start", "begin") for b in TIME_ENDINGS), "offset_s", "offset_ms",
              *(f"{a}start" for a in TIME_BEGINNINGS)),
    "end": (*(f"{a}{b}" for a in ("end", "stop") for b in TIME_ENDINGS), *(f"{a}end" for a in TIME_BEGINNINGS)),
}  # fmt: skip
ID_NAMES = ("id", "utt_id", "name")  # they mean the audio only if no other column does
OTHER_AUDIO = re.compile("(?i)ref|prompt|source|orig|parent")  # than the row's own
AUDIO_NAME = re.compile("(audio|wav|wave|sound|clip|recording)(file)?(name|path|id|url)?")
FILE_NAME = re.compile("(f|base)name|(file|utt|utterance)(name|id|stem)?|stem")  # it may as well be something else
# A batch has these already, in one layout or another.
RESERVED = re.compile(
    "mel|text.*|f0|idx|keys|valid|language|audio.*|speaker.*|accent_ids|pitch|energy.*|.*voiced.*|attn_prior|len_x|"
    "(in|out)put_lengths|align_prior_matrix|dataset_names|count|index|.*_shape"
)
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
SENTENCE = re.compile(r"(\S+\s+){3}.*|(?=.*\s).{40,}|.*[.!?。！？]|.*[,，、].*|[\u3040-\u9fff]{6,}", re.DOTALL)
SPEAKER_ID = re.compile(r"[A-Za-z]{1,8}[_-]?\d+")
EMOTION = re.compile("(?i)neutral|other|happy|sad|angry|calm|excited|amused|fear(ful)?|disgust(ed)?|surprised?|sleepy")
LANGUAGE = re.compile(
    "(?i)(ar|bg|bn|ca|cs|cy|da|de|el|en|es|fa|fi|fr|he|hi|hr|hu|id|it|ja|jp|ko|kr|ms|nb|nl|no|pl|pt|ro|ru|sk|sv|sw|ta|te|th|"
    "tr|uk|ur|vi|zh|cn|fil|yue|cmn|wuu|nan|hak|eng|deu|fra|spa|jpn|kor|rus|zho|"
    "english|chinese|mandarin|cantonese|japanese|korean|german|french|spanish|russian)([-_][a-z]{2,4})?"
)
PLACEHOLDER = re.compile(r"(?i)[\W_]+|none|null|nan|n/?a")
SAMPLE_RATES = {"16000", "22050", "24000", "32000", "44100", "48000"}
# By the kinds of the columns beside the audio and the text: Integer, Fraction, Name, Emotion, Locale, Pitch file.
ROLES = {"I": "speaker", "N": "speaker", "F": "seconds", "E": "emotion", "L": "language", "P": "pitch", "-": "skip"}


def parse_columns(flag: str, needed: Sequence[str] = ("audio", "text")) -> Columns:
    columns = tuple(ALIASES.get(name, name) for name in map(str.strip, flag.lower().split(",")))
    for name in columns:
        own, _, kind = name.partition(":")
        if kind not in ("text", "number", "npy") and name not in COLUMN_NAMES:
            raise SettingsError(
                f"--columns names the unknown column {name!r}. {suggest(name, COLUMN_NAMES)} "
                "A column of your own is NAME:text, NAME:number or NAME:npy."
            )
        if kind:
            check_column_name(own, "--columns")
    named = [name.partition(":")[0] for name in columns if name != "skip"]
    if not set(needed) <= set(columns) or len(set(named)) < len(named):
        hint = f" {NO_TEXT}" * ("text" in needed and "text" not in columns)
        raise SettingsError(f"--columns {flag}: name audio and text, and no column but skip twice.{hint}")
    if needed and "end" in columns and "start" not in columns:
        raise SettingsError(f"--columns {flag}: a segment with an end needs a start. Name that column too.")
    return columns


def own_columns(flag: str | None) -> Columns:
    """Return those of `--columns` that are the user's own, for a source whose fields have names."""
    return tuple(column for column in parse_columns(flag, ()) if ":" in column) if flag else ()


def check_column_name(name: str, setting: str, taken: Collection[str] = ()) -> None:
    is_reserved = RESERVED.fullmatch(name) and name != "speaker_embedding"
    if is_reserved or name in taken or not re.fullmatch(COLUMN_PATTERN, name):
        raise SettingsError(
            f"{setting}: {name!r} cannot name a column of your own. "
            "Give up to 20 small letters, digits and _, and no name that a batch has already."
        )


def from_header(fields: Sequence[str], needs_text: bool = True, text_field: str | None = None) -> Columns | None:
    names = list(map(bare, fields))
    columns = ["skip"] * len(names)
    wanted = {"text": (bare(text_field),)} if text_field and bare(text_field) in names else {}
    for column, known in (HEADERS | wanted).items():
        found = [names.index(short) for name in known if (short := name.replace("_", "")) in names]
        if column == "audio":
            found += [at for at, name in enumerate(names) if AUDIO_NAME.fullmatch(name)]
        if column == "text" and found[1:] and "normalized" in names[found[0]]:
            columns[found[1]] = PRINTED
        if found:
            columns[found[0]] = column
    if "start" not in columns or not {"end", "seconds"} & {*columns}:  # half of a segment says nothing
        columns = ["skip" if column in ("start", "end") else column for column in columns]
    return tuple(columns) if "audio" in columns and ("text" in columns or not needs_text) else None


def bare(name: str) -> str:
    """Return a column's name without its letter case and its punctuation."""
    return re.sub(r"[\W_]+", "", name.lower())


def audio_beside_id(ids: Sequence[str], others: Mapping[str, Sequence[str]], spec: Spec) -> str | None:
    """Return the column that names the clips, if the ids are not those files' own names."""
    own, ids_fit = [os.path.basename(stem_of(each)) for each in ids], bool(ids) and locate(ids, spec).fits
    for key, values in others.items():
        is_plain = mostly(list(map(names_audio, values))) or AUDIO_NAME.fullmatch(bare(key))
        is_borne_out = FILE_NAME.fullmatch(bare(key)) and not _repeats(values) and locate(values, spec).fits
        if not (is_plain or is_borne_out):
            continue
        names = [os.path.basename(stem_of(value)) for value in values]
        if not ids_fit:
            return key
        is_other = OTHER_AUDIO.search(key) or _repeats(values)  # such as the recording that the clips were cut from
        if names != own and not is_other and any(locate(each, spec).fits for each in (values, names)):
            return key
    return None


def names_audio(field: str) -> bool:
    return field.lower().endswith(AUDIO_EXTENSIONS) or bool(MEL_FILE.fullmatch(field.replace("\\", "/")))


def mostly(facts: Sequence[object]) -> bool:
    return 2 * sum(map(bool, facts)) >= len(facts) > 0


def look_phonemized(texts: Sequence[str]) -> bool:
    return 2 * sum(bool(PHONEMES.search(text)) for text in texts) > len(texts)


def usual_count(sample: Sequence[Sequence[str]]) -> int:
    counts = Counter(len(fields) for fields in sample if len(fields) > 1)
    return max(counts, key=lambda count: (counts[count], count), default=1)


def audio_column(rows: Sequence[Sequence[str]]) -> int:
    """Return the column of file names, or else the first that may hold ids."""
    values = list(zip(*rows, strict=True))
    named = [i for i, column in enumerate(values) if mostly(list(map(names_audio, column)))]
    return [*named, *(i for i, column in enumerate(values) if not mostly(list(map(SENTENCE.fullmatch, column)))), 0][0]


def recognize(sample: list[list[str]], place: str, measure: Callable[[str], float | None]) -> Columns:
    """Accept a reading only if the content bears it out: a wrong guess would train on speaker names as text."""
    with suppress(SettingsError):
        return _reading(sample, place, measure, _kind)
    return _reading(sample, place, measure, _kind_by_repeats)


def _reading(
    sample: list[list[str]], place: str, measure: Callable[[str], float | None], kind_of: Callable[[Sequence[str]], str]
) -> Columns:
    width = max(2, *(i + 1 for fields in sample for i, field in enumerate(fields) if field))
    sample = [fields[:width] for fields in sample]  # without a spreadsheet's empty columns
    count = usual_count(sample)
    rows = [fields for fields in sample if len(fields) == count]
    values, audio = list(zip(*rows, strict=True)), audio_column(rows)
    kinds = ["A" if i == audio else kind_of(column) for i, column in enumerate(values)]
    kinds = ["-" if i < audio and _numbers_rows(values[i], values[audio]) else kind for i, kind in enumerate(kinds)]
    shape = "".join(kinds)

    def ask(question: str, *readings: Columns) -> SettingsError:
        choices = " or ".join(
            f"--columns {shlex.quote(','.join(reading))}" for reading in readings or _likely(kinds, values)
        )
        return SettingsError(
            f"{place}: cannot tell {question} in {'|'.join(rows[0])!r:.200}. "
            f"Name the columns, as in {choices}; "
            f"the names are {', '.join(COLUMN_NAMES)}."
            + f" {NO_TEXT} Then --columns needs no text."
            * ("T" not in kinds)
        )

    if sum(all(CLOCK.fullmatch(value.replace(",", ".")) for value in column) for column in values) > 1:
        raise ask("what the times are")
    if re.fullmatch("A[^P][NI-][NEI-][IF]", shape):
        return FIVE_COLUMNS
    if audio == 0 and count in (2, 3, 4) and _holds_text_twice(sample, count):
        if count < 4:
            return ("audio", PRINTED, "text")
        kinds[1:3] = "2", "T"
    if kinds.count("T") == 0 and len(others := [i for i, kind in enumerate(kinds) if kind not in "AP-"]) == 1:
        column = values[others[0]]  # short texts, or labels in a list that has no text
        few_words = _repeats(column) and len(set(column)) > 1 and not any(" " in value for value in column)
        if kinds[others[0]] == "N" and not few_words and not mostly([SPEAKER_ID.fullmatch(v) for v in column]):
            kinds[others[0]] = "T"
    roles = ROLES | {"A": "audio", "T": "text", "2": PRINTED}
    columns = tuple(roles[kind] for kind in kinds)
    named = [name for name in columns if name != "skip"]
    short_texts = kinds[:3] == list("ANT") and _repeats(values[2]) and not _repeats(values[1])
    if "text" not in named or (short_texts and not mostly([SPEAKER_ID.fullmatch(value) for value in values[1]])):
        raise ask("which column is the text and which a speaker")
    if len(set(named)) < len(named):
        raise ask(f"what the {count} columns are")
    if "speaker" in columns:
        at = columns.index("speaker")
        shorter = sum(1 < len(fields) < count for fields in sample)
        if 5 * shorter > len(sample) or (any(" " in value for value in values[at]) and not _repeats(values[at])):
            raise ask("a speaker from a | in the text", columns)
    for at, (kind, column) in enumerate(zip(kinds, values, strict=True)):
        numbers = [float(value.replace(",", ".")) if NUMBER.fullmatch(value) else math.nan for value in column]
        if kind not in "IF" or not mostly([number.is_integer() for number in numbers]):
            continue
        # 83 is taken for a speaker and 3.0 for a duration, unless the audio says otherwise.
        if _fits_lengths(numbers, [measure(path) for path in values[audio]]) == (kind == "I"):
            other = "seconds" if kind == "I" else "speaker"
            swapped = (*columns[:at], "skip" if other in columns else other, *columns[at + 1 :])
            raise ask("whether the number is a speaker or a duration", columns, swapped)
    return columns


def _kind(values: Sequence[str]) -> str:
    filled = [value for value in values if value]

    def are(test: Callable[[str], object]) -> bool:
        return mostly(list(map(test, filled)))

    if set(filled) <= SAMPLE_RATES:
        return "-"
    if are(lambda value: value.endswith((".pt", ".npy")) and re.search("pitch|f0", value)):
        return "P"
    if are(NUMBER.fullmatch):
        return "I" if all(not NUMBER.fullmatch(value) or value.isdigit() for value in filled) else "F"
    if are(SENTENCE.fullmatch) or (are(lambda value: " " in value) and len(set(filled)) > max(2, len(filled) / 2)):
        return "T"
    if are(
        lambda value: "/" in value or re.fullmatch("(?i)(en|de|es|fr|it|ja|jp|ko|nl|pl|pt|ru|zh)(-[a-z]{2})?", value)
    ):
        return "T" if are(lambda value: "/" in value) else "L"  # a path is no speaker, so this leads to a question
    return "L" if are(LOCALE.fullmatch) else "E" if are(EMOTION.fullmatch) else "N"


def _kind_by_repeats(values: Sequence[str]) -> str:
    """Where the look of single values leaves doubt: labels repeat and texts do not, in any script."""
    filled, kind = [value for value in values if value], _kind(values)
    if len(set(filled)) == 1 and PLACEHOLDER.fullmatch(filled[0]):
        return "-"
    if kind == "N" and all(map(LANGUAGE.fullmatch, filled)):
        return "L"
    if kind == "T" and _repeats(filled) and not any(re.search(r"[\s/,.!?，。、！？]", value) for value in filled):
        return "N"
    unspaced = [len(value) >= 8 and (not value.isascii() or re.search("[.!?]\\W", value)) for value in filled]
    return "T" if kind == "N" and len(filled) > 2 and not _repeats(filled) and mostly(unspaced) else kind


def _likely(kinds: Sequence[str], values: Sequence[Sequence[str]]) -> list[Columns]:
    """Return whole readings of a list for the user to choose from, one for each column that may be the text."""
    wordy = [at for at, kind in enumerate(kinds) if kind in "TN2"]
    wordy.sort(key=lambda at: -sum(map(len, set(values[at]))))
    times = [at for at, column in enumerate(values) if kinds[at] != "A" and None not in map(seconds_in, column)]
    spans = [
        (start, end)
        for start, end in pairwise(times)
        if "I" not in kinds[start] + kinds[end]
        and all((seconds_in(a) or 0) < (seconds_in(b) or 0) for a, b in zip(values[start], values[end], strict=True))
    ]
    fixed = {kinds.index("A"): "audio"} | dict(zip(spans[0] if spans else (), ("start", "end"), strict=False))
    readings = []
    for text in [at for at in wordy if at not in fixed][:2] or [-1]:
        columns: list[str] = []
        for at, kind in enumerate(kinds):
            is_label = kind == "T" and _repeats(values[at])
            role = "text" if at == text else fixed.get(at) or ROLES.get("N" if is_label else kind, "skip")
            columns.append("skip" if role in columns else role)
        readings.append(tuple(columns))
    return readings


def _numbers_rows(values: Sequence[str], paths: Sequence[str]) -> bool:
    """Tell whether a column is a table's index, or the clips' own names."""
    counts_up = len(values) > 2 and list(values[:10]) == [str(i + (values[0] == "1")) for i in range(len(values[:10]))]
    return counts_up or all(value == os.path.basename(stem_of(path)) for value, path in zip(values, paths, strict=True))


def _repeats(values: Sequence[str]) -> bool:
    return 2 * len(set(values)) <= len(values)


def _holds_text_twice(sample: list[list[str]], count: int) -> bool:
    pairs = [(f[1][:150].lower(), f[2][:150].lower()) for f in sample if len(f) == max(3, count) and f[2]]
    return mostly([SequenceMatcher(None, *pair).ratio() > 0.6 for pair in pairs])


def _fits_lengths(values: Sequence[float], seconds: Sequence[float | None]) -> bool:
    """Tell whether whole numbers are the clips' lengths, in seconds or in any finer unit."""
    pairs = np.array([(v, s) for v, s in zip(values, seconds, strict=True) if s and math.isfinite(v)]).reshape(-1, 2)
    if not len(pairs):
        return False
    numbers, lengths = pairs.T
    units = numbers / lengths
    in_proportion = len(set(numbers)) > 2 and np.ptp(units) < 0.1 * units.mean()
    return bool(in_proportion or np.mean((np.abs(numbers - lengths) < 1) & (numbers > 0)) >= 0.8)
