"""What the cells of a source's columns look like, and which names a user's own column may have."""

import re
from collections import Counter
from collections.abc import Sequence

from ttsstream.errors import SettingsError
from ttsstream.format.columns import COLUMN_PATTERN
from ttsstream.format.fields import FieldMap
from ttsstream.writing import PHONEMES, public_features
from ttsstream_shard.corpus.files import AUDIO_EXTENSIONS, MEL_FILE

Columns = tuple[str, ...]
FIVE_COLUMNS: Columns = ("audio", "text", "speaker", "emotion", "seconds")
# Beside the features' names, a batch has these in one layout or another.
RESERVED = re.compile(
    "mel|text.*|f0|idx|keys|valid|language|audio.*|speaker.*|accent_ids|pitch|energy.*|.*voiced.*|attn_prior|len_x|"
    "(in|out)put_lengths|align_prior_matrix|dataset_names|count|index|.*_shape"
)
FREE_NAMES = re.compile("speaker_embedding|text_ids|(text|audio|speaker)_(tokens|codes)")  # among those
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
SENTENCE = re.compile(r"(\S+\s+){3}.*|(?=.*\s).{40,}|.*[.!?。！？]|.*[,，、].*|[\u3040-\u9fff]{6,}", re.DOTALL)
BY_NAME = FieldMap()


def check_column_name(name: str, setting: str) -> None:
    """Refuse a name for a new column of the user's, whether it is packed or derived. A stored column may have any."""
    is_ours = name in public_features() and not public_features()[name].gives_way
    is_reserved = is_ours or (RESERVED.fullmatch(name) and not FREE_NAMES.fullmatch(name))
    if is_reserved or not re.fullmatch(COLUMN_PATTERN, name):
        raise SettingsError(
            f"{setting}: {name!r} cannot name a column of your own. "
            "Give up to 20 small letters, digits and _, and no name that a batch has already."
        )


def is_header(cells: Sequence[str], needed: Sequence[str] = ("audio", "text")) -> bool:
    """Tell whether these cells are names that we know for the needed roles."""
    return BY_NAME.choose(cells).keys() >= set(needed)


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
