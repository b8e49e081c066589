"""The names of a source's columns: those that `--columns` gives, and those that a header or a record may have."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from ttsstream.errors import SettingsError, suggest
from ttsstream.format.columns import COLUMN_PATTERN
from ttsstream.format.foreign import NAMES
from ttsstream.writing import PHONEMES, public_features
from ttsstream_shard.corpus.files import AUDIO_EXTENSIONS, MEL_FILE, locate, stem_of
from ttsstream_shard.corpus.spec import NO_TEXT, Spec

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
# Beside the features' names, a batch has these in one layout or another.
RESERVED = re.compile(
    "mel|text.*|f0|idx|keys|valid|language|audio.*|speaker.*|accent_ids|pitch|energy.*|.*voiced.*|attn_prior|len_x|"
    "(in|out)put_lengths|align_prior_matrix|dataset_names|count|index|.*_shape"
)
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
SENTENCE = re.compile(r"(\S+\s+){3}.*|(?=.*\s).{40,}|.*[.!?。！？]|.*[,，、].*|[\u3040-\u9fff]{6,}", re.DOTALL)


def parse_columns(flag: str, needed: Sequence[str] = ("audio", "text")) -> Columns:
    """Return the columns that `--columns` names, or raise SettingsError."""
    columns = tuple(ALIASES.get(name, name) for name in map(str.strip, flag.lower().split(",")))
    for column in columns:
        if column not in COLUMN_NAMES and column.partition(":")[2] not in ("text", "number", "npy"):
            raise SettingsError(
                f"--columns names the unknown column {column!r}. {suggest(column, COLUMN_NAMES)} "
                "A column of your own is NAME:text, NAME:number or NAME:npy."
            )
    names = [re.sub(":.*", ":", column) for column in columns if column != "skip"]  # `end:number` is not the end
    if not set(needed) <= set(columns) or len(set(names)) < len(names):
        hint = f" {NO_TEXT}" if "text" in needed and "text" not in columns else ""
        raise SettingsError(f"--columns {flag}: name audio and text, and no column but skip twice.{hint}")
    if needed and "end" in columns and "start" not in columns:
        raise SettingsError(f"--columns {flag}: a segment with an end needs a start. Name that column too.")
    return columns


def own_columns(flag: str | None) -> Columns:
    """Return the user's own columns among those of `--columns`, for a source whose fields have names."""
    return tuple(column for column in parse_columns(flag, ()) if ":" in column) if flag else ()


def check_column_name(name: str, setting: str) -> None:
    """Refuse a name for a new column of the user's, whether it is packed or derived. A stored column may have any."""
    is_reserved = name in public_features() or (RESERVED.fullmatch(name) and name != "speaker_embedding")
    if is_reserved or not re.fullmatch(COLUMN_PATTERN, name):
        raise SettingsError(
            f"{setting}: {name!r} cannot name a column of your own. "
            "Give up to 20 small letters, digits and _, and no name that a batch has already."
        )


def parse_header(fields: Sequence[str], needs_text: bool = True, text_field: str | None = None) -> Columns | None:
    """Return the column that each of a header's fields stands for, or None if these fields are no header."""
    names, headers = list(map(bare, fields)), HEADERS
    if text_field and bare(text_field) in names:
        headers = HEADERS | {"text": (text_field,)}
    columns = ["skip"] * len(names)
    for column, known in headers.items():
        found = [names.index(name) for name in map(bare, known) if name in names]
        if column == "audio":
            found += [at for at, name in enumerate(names) if AUDIO_NAME.fullmatch(name)]
        if column == "text" and len(found) > 1 and "normalized" in names[found[0]]:
            columns[found[1]] = PRINTED
        if found:
            columns[found[0]] = column
    if "audio" not in columns or (needs_text and "text" not in columns):
        return None
    is_segment = "start" in columns and ("end" in columns or "seconds" in columns)
    return tuple(columns) if is_segment else skip_times(columns)


def skip_times(columns: Sequence[str]) -> Columns:
    return tuple("skip" if column in ("start", "end") else column for column in columns)


def bare(name: str) -> str:
    """Return a column's name without its letter case and its punctuation."""
    return re.sub(r"[\W_]+", "", name.lower())


def find_audio_beside_id(ids: Sequence[str], others: Mapping[str, Sequence[str]], spec: Spec) -> str | None:
    """Return which of a table's other columns names the clips, or None if its column of ids does."""
    audio_columns = (name for name, cells in others.items() if _holds_audio_paths(name, cells, spec))
    ids_name_files = bool(ids) and locate(ids, spec).fits
    if not ids_name_files:
        return next(audio_columns, None)
    # Row numbers can match the files 0.wav and 1.wav by chance, so a column of other clips wins over the ids.
    return next((name for name in audio_columns if _names_other_clips(name, others[name], ids, spec)), None)


def _holds_audio_paths(name: str, cells: Sequence[str], spec: Spec) -> bool:
    """Tell whether a column names audio files, by its cells' extensions, by its name, or by files that exist."""
    if mostly(list(map(names_audio, cells))) or AUDIO_NAME.fullmatch(bare(name)):
        return True
    return bool(FILE_NAME.fullmatch(bare(name))) and not has_repeats(cells) and locate(cells, spec).fits


def _names_other_clips(name: str, cells: Sequence[str], ids: Sequence[str], spec: Spec) -> bool:
    """Tell whether a column gives each row a clip that exists, and that is not the one of its id."""
    if OTHER_AUDIO.search(name) or has_repeats(cells):  # such as the recordings that the clips were cut from
        return False
    stems = [os.path.basename(stem_of(cell)) for cell in cells]
    if stems == [os.path.basename(stem_of(each)) for each in ids]:
        return False
    return locate(cells, spec).fits or locate(stems, spec).fits


def names_audio(field: str) -> bool:
    """Tell whether a cell is the name of an audio file, or of FastPitch's mel file for one."""
    return field.lower().endswith(AUDIO_EXTENSIONS) or bool(MEL_FILE.fullmatch(field.replace("\\", "/")))


def mostly(facts: Sequence[object]) -> bool:
    """Tell whether at least half of the facts are true."""
    return 2 * sum(map(bool, facts)) >= len(facts) > 0


def look_phonemized(texts: Sequence[str]) -> bool:
    return 2 * sum(bool(PHONEMES.search(text)) for text in texts) > len(texts)


def usual_count(sample: Sequence[Sequence[str]]) -> int:
    """Return the number of columns that most of the rows have."""
    counts = Counter(len(fields) for fields in sample if len(fields) > 1)
    return max(counts, key=lambda count: (counts[count], count), default=1)


def has_repeats(cells: Sequence[str]) -> bool:
    """Tell whether the values come at least twice on average, as labels do."""
    return 2 * len(set(cells)) <= len(cells)


def find_audio_column(rows: Sequence[Sequence[str]]) -> int:
    """Return the position of the column of file names, or else of the first that may hold ids."""
    columns = list(zip(*rows, strict=True))
    for at, cells in enumerate(columns):
        if mostly(list(map(names_audio, cells))):
            return at
    return next((at for at, cells in enumerate(columns) if not mostly(list(map(SENTENCE.fullmatch, cells)))), 0)
