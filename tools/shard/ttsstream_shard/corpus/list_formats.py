"""The formats of file lists without a header. A list is read only if exactly one of them fits its columns."""

import shlex
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import chain, pairwise, permutations

from ttsstream.errors import SettingsError
from ttsstream.format.fields import ROLES
from ttsstream_shard.corpus.columns import Columns, find_audio_column, has_repeats, mostly, usual_count
from ttsstream_shard.corpus.looks import Cells, Look, Measure, find_looks, may_be_name
from ttsstream_shard.corpus.spec import NO_TEXT
from ttsstream_shard.corpus.times import seconds_in

PRINTED = "printed text"  # LJSpeech has it before the text as spoken
ListFormat = dict[str, Look]  # each column's role in turn, with the look that it needs
AUDIO, TEXT, SENTENCES = {"audio": Look.AUDIO}, {"text": Look.TEXT}, {"text": Look.SENTENCES}
SPEAKER, LANGUAGE, EMOTION = {"speaker": Look.SPEAKER}, {"language": Look.LANGUAGE}, {"emotion": Look.EMOTION}
PITCH, SECONDS, TEXT_TWICE = {"pitch": Look.PITCH}, {"seconds": Look.DURATION}, {PRINTED: Look.PRINTED} | SENTENCES
LABELS = LANGUAGE | EMOTION | SECONDS | SPEAKER
LIST_FORMATS: dict[str, list[ListFormat]] = {  # each with its variants
    "Tacotron 2": [AUDIO | TEXT, SENTENCES | AUDIO, AUDIO | SECONDS | SENTENCES],
    "LibriTTS and StyleTTS 2": [
        AUDIO | TEXT | dict(labels) for count in range(1, 5) for labels in permutations(LABELS.items(), count)
    ],
    "LJSpeech and CSS10": [AUDIO | TEXT_TWICE | last for last in ({}, SPEAKER, LANGUAGE, EMOTION, SECONDS)],
    "VITS and Piper": [
        SPEAKER | AUDIO | SENTENCES,
        *(AUDIO | SPEAKER | SENTENCES | last for last in ({}, LANGUAGE, EMOTION, SECONDS)),
    ],
    "Bert-VITS2 and GPT-SoVITS": [AUDIO | SPEAKER | LANGUAGE | SENTENCES, AUDIO | LANGUAGE | SENTENCES],
    "FastPitch": [AUDIO | PITCH | TEXT, AUDIO | PITCH | TEXT | SPEAKER],
    "RAD-MMM": [AUDIO | TEXT | SPEAKER | {"emotion": Look.LABEL, "seconds": Look.NUMBER}],
}


def match_list_format(sample: list[list[str]], path: str, measure: Measure) -> Columns:
    """Return the columns of the one format that fits a sample of a list's rows, or raise a SettingsError."""
    width = max(2, *(at + 1 for row in sample for at, cell in enumerate(row) if cell))
    sample = [row[:width] for row in sample]  # without a spreadsheet's empty columns
    count = usual_count(sample)
    rows = [row for row in sample if len(row) == count]
    table, audio = list(zip(*rows, strict=True)), find_audio_column(rows)
    looks = [find_looks(cells, table[audio], measure, is_first=at == 0) for at, cells in enumerate(table)]
    looks[audio] = {Look.AUDIO}
    if audio == 0 and count in (2, 3, 4) and _holds_text_twice(sample, count):  # which LJSpeech's formats then fit
        looks[1:3] = {Look.PRINTED}, {Look.SENTENCES}
    elif (short_texts := _find_short_texts(table, looks)) is not None:
        looks[short_texts] = {Look.TEXT}

    telling = [at for at, each in enumerate(looks) if Look.NOTHING not in each]
    readings = _find_readings(looks, range(len(looks))) or _find_readings(looks, telling)
    has_short_rows = 5 * sum(1 < len(row) < count for row in sample) > len(sample)
    if len(readings) > 1:
        cause = "several file list formats match"
    elif not readings:
        cause = "no known file list format clearly matches"
    elif has_short_rows and "speaker" in readings[0]:
        cause = (
            "many rows have fewer columns, as if texts held separators or line breaks, so no file list format "
            "clearly matches"
        )
    else:
        return readings[0]
    options = (",".join(each).replace(PRINTED, "skip") for each in readings or _suggest_readings(table, looks))
    message = (
        f"{path}: {cause} {'|'.join(rows[0])!r:.200}. Name the columns, as in "
        f"{' or '.join(f'--columns {shlex.quote(option)}' for option in options)}; the names are {', '.join(ROLES)}."
    )
    if not any(Look.SENTENCES in each for each in looks):
        message += f" {NO_TEXT} Then --columns needs no text."
    raise SettingsError(message)


def _holds_text_twice(sample: list[list[str]], count: int) -> bool:
    """Tell whether the second and third columns are a text as printed and as spoken.

    Some lists have the third column only where it differs, so most of their rows have two.
    """

    def are_alike(printed: str, spoken: str) -> bool:
        if seconds_in(spoken) is not None:  # a segment's start and end are alike too
            return False
        if spoken.isascii() and may_be_name(spoken):  # and so are spk1 and spk1_01
            return printed == spoken and spoken.isalpha()
        return SequenceMatcher(None, printed[:150], spoken[:150]).ratio() > 0.6

    return mostly([are_alike(row[1].lower(), row[2].lower()) for row in sample if len(row) == max(3, count) and row[2]])


def _find_short_texts(table: Sequence[Cells], looks: Sequence[set[Look]]) -> int | None:
    """Return the place of the texts in a list without sentences, if no other column could hold them."""
    if any(Look.SENTENCES in each for each in looks):
        return None
    if phrases := [at for at, each in enumerate(looks) if Look.PHRASES in each]:
        return phrases[0] if len(phrases) == 1 else None
    words = [at for at, each in enumerate(looks) if Look.WORDS in each]
    may_have_spoken_digits = any({Look.NUMBER, Look.SPEAKER} <= each for each in looks)
    if len(words) != 1 or may_have_spoken_digits:
        return None
    are_repeated_names = has_repeats(table[words[0]]) and all(map(may_be_name, table[words[0]]))
    return None if are_repeated_names else words[0]


def _find_readings(looks: Sequence[set[Look]], places: Sequence[int]) -> list[Columns]:
    """Return the columns under each format that fits those at these places. The other columns are skipped."""
    readings = []
    for roles in chain.from_iterable(LIST_FORMATS.values()):
        if len(roles) == len(places) and all(
            look in looks[at] for at, look in zip(places, roles.values(), strict=True)
        ):
            role_at = dict(zip(places, roles, strict=True))
            readings.append(tuple(role_at.get(at, "skip") for at in range(len(looks))))
    return list(dict.fromkeys(readings))


def _suggest_readings(table: Sequence[Cells], looks: Sequence[set[Look]]) -> list[Columns]:
    """Return a reading for each of the two columns that are likeliest to be the text, and one with a speaker."""
    known: dict[int, str] = {}
    for at, columns in enumerate(pairwise(table)):
        times = [(seconds_in(a), seconds_in(b)) for a, b in zip(*columns, strict=True)]
        if not known and all(start is not None and end is not None and start < end for start, end in times):
            known = {at: "start", at + 1: "end"}
    wordy = [at for at, each in enumerate(looks) if each & {Look.TEXT, Look.SENTENCES, Look.PHRASES, Look.WORDS}]
    wordy.sort(key=lambda at: (Look.WORDS in looks[at], -sum(map(len, set(table[at])))))
    readings = []
    for roles in [known | {at: "text"} for at in wordy[:2]] or [known]:
        for at, each in enumerate(looks):
            fitting = (role for role, look in (AUDIO | PITCH | LABELS).items() if look in each)
            roles.setdefault(at, next((role for role in fitting if role not in roles.values()), "skip"))
        readings.append(tuple(roles[at] for at in range(len(looks))))
    unsure = [at for at, role in enumerate(readings[0]) if role == "skip" and Look.SENTENCES not in looks[at]]
    if unsure and "speaker" not in readings[0]:  # it may be ids or speakers, and skipping speakers would merge them
        readings.append((*readings[0][: unsure[0]], "speaker", *readings[0][unsure[0] + 1 :]))
    return readings
