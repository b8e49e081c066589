"""File lists: a row per line, with `|` between its columns. Quote marks are text."""

import codecs
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from ttsstream.errors import DataError, SettingsError, suggest
from ttsstream_shard.rows import Rejection, Row, Unusable

Columns = tuple[str, ...]
COLUMN_NAMES = ("audio", "text", "speaker", "emotion", "language", "seconds", "skip")
LJSPEECH: Columns = ("audio", "printed text", "text")  # the last is the text as spoken
FIVE_COLUMNS: Columns = ("audio", "text", "speaker", "emotion", "seconds")
AUDIO_EXTENSIONS = (".wav", ".flac", ".mp3", ".ogg", ".opus")
SAMPLE_ROWS = 200
MAX_LINE = 100_000
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
SENTENCE = re.compile(r"(\S+\s+){3}.*|(?=.*\s).{40,}|.*[.!?。！？]|.*[,，、].*")
SPEAKER_ID = re.compile(r"[A-Za-z]{1,8}[_-]?\d+")
LOCALE = re.compile(r"[a-z]{2}_[A-Z]{2}")


@dataclass(frozen=True, kw_only=True)
class ListOptions:
    columns: Columns | None = None
    audio_root: Path | None = None
    language: str | None = None


def parse_columns(flag: str) -> Columns:
    columns = tuple(name.strip().lower() for name in flag.split(","))
    for name in columns:
        if name not in COLUMN_NAMES:
            raise SettingsError(f"--columns names the unknown column {name!r}. {suggest(name, COLUMN_NAMES)}")
    named = [name for name in columns if name != "skip"]
    if not {"audio", "text"} <= set(named) or len(set(named)) < len(named):
        raise SettingsError(f"--columns {flag}: name audio and text, and no column but skip twice.")
    return columns


class FileList:
    """One list, with the reading that a sample of its rows suggests. A held-out list is `part_of` another's corpus."""

    def __init__(self, path: Path, options: ListOptions, part_of: "FileList | None" = None) -> None:
        self.path = path
        try:
            data = path.read_bytes()
        except OSError as error:
            raise SettingsError(f"Cannot read the list {path}: {error.strerror}. Give a file list's path.") from None
        self.sha256 = hashlib.sha256(data).hexdigest()
        self._lines = _lines(data, path)
        if not self._lines:
            raise DataError(f"{path} has no rows. Write one clip a line, as audio|text.")
        spread = self._lines[:: 1 + len(self._lines) // SAMPLE_ROWS]
        sample = [_fields(line) for _, line in spread if len(line) <= MAX_LINE]
        self.columns = options.columns or _recognize(sample, path)
        listed = [fields[self.columns.index("audio")] for fields in sample if len(fields) == len(self.columns)]
        folders = _likely_folders(path, options.audio_root) + ([part_of.audio_folder] if part_of else [])
        # One folder serves the whole list, so that a missing clip is never taken from somewhere else.
        self.audio_folder: Path = max(folders, key=lambda at: sum(bool(audio_file(_joined(at, a))) for a in listed))
        # Every LJSpeech-like corpus calls its list metadata.csv, so there the folder says more.
        self.folder_name = printable(Path(os.path.abspath(path)).parent.name)
        name = self.folder_name if path.stem == "metadata" else printable(path.stem)
        self.corpus: str = part_of.corpus if part_of else name
        usual_language = part_of.language if part_of else "en_US"
        self.language: str = options.language or (path.stem if LOCALE.fullmatch(path.stem) else usual_language)

    def __str__(self) -> str:
        defaults = {"speaker": self.corpus, "language": self.language}
        assumed = "".join(f", {name} {value}" for name, value in defaults.items() if name not in self.columns)
        return (
            f"{self.path}: {len(self._lines):,} rows of {'|'.join(self.columns)}, audio in {self.audio_folder}{assumed}"
        )

    def __iter__(self) -> Iterator[Row | Rejection]:
        list_path, folder = str(self.path), os.path.abspath(self.audio_folder)
        for number, line in self._lines:
            try:
                values = self._values(line)
            except Unusable as error:
                yield Rejection(list_path, number, printable(_fields(line[:1000])[0]), *error.args)
                continue
            yield Row(
                list_path=list_path,
                line=number,
                audio=values["audio"],
                path=_joined(folder, values["audio"]),
                text=values["text"],
                speaker=values.get("speaker", self.corpus),
                emotion=values.get("emotion") or "neutral",
                language=values.get("language") or self.language,
                corpus=self.corpus,
            )

    def _values(self, line: str) -> dict[str, str]:
        if len(line) > MAX_LINE:
            raise Unusable(
                "malformed row", f"it has {len(line):,} characters, and the limit is {MAX_LINE:,}. Split it."
            )
        if printable(line) != line:
            raise Unusable("not UTF-8", f"{printable(line)!r:.200} has bytes that are no text. Save the list as UTF-8.")
        fields = _fields(line)
        if self.columns == LJSPEECH and len(fields) in (2, 3) and not all(fields[2:] or [""]):
            fields = [fields[0], "", fields[1]]  # many such lists give the spoken form only where it differs
        if len(fields) != len(self.columns):
            raise Unusable(
                "malformed row",
                f"{line!r:.200} has {len(fields)} columns, but the list is read as {'|'.join(self.columns)}. "
                "Take any | out of the text, or give --columns.",
            )
        if self.columns == LJSPEECH and fields[1] != fields[2] and _differs_in_words(fields[1], fields[2]):
            raise Unusable(
                "malformed row",
                f"{line!r:.200} should hold one text twice, as printed and as spoken. "
                "Take any | out of the text, or give --columns audio,skip,text to use the last column as it is.",
            )
        values = dict(zip(self.columns, fields, strict=True))
        for name in ("audio", "speaker"):
            if values.get(name) == "":
                raise Unusable("malformed row", f"{line!r:.200} has an empty {name} column. Fill it in.")
        if values.get("seconds") and not NUMBER.fullmatch(values["seconds"]):
            raise Unusable(
                "malformed row", f"its duration, {values['seconds']!r:.80}, is no number. Check its columns."
            )
        return values


def audio_file(path: str) -> str | None:
    """Return the file that a listed path means; LJSpeech leaves the extension out."""
    return next((path + ending for ending in ("", *AUDIO_EXTENSIONS) if os.path.isfile(path + ending)), None)


def _lines(data: bytes, path: Path) -> list[tuple[int, str]]:
    """Return the lines that are not blank, numbered. Bytes that are not UTF-8 stay, as surrogates."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            text = data.decode("utf-16")
        except UnicodeDecodeError as error:
            raise DataError(f"{path} is damaged UTF-16 text: {error}. Save it again, as UTF-8.") from None
    else:
        text = data.decode("utf-8", "surrogateescape")
    if text.count("\0") > len(text) // 20:
        raise DataError(f"{path} is not UTF-8 text. Give a file list, saved as UTF-8.")
    # Not splitlines(): it also breaks at characters that transcripts may hold, such as U+2028.
    lines = (line.lstrip("\ufeff") for line in re.split(r"\r*\n|\r", text))
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip()]


def _fields(line: str) -> list[str]:
    return [field.strip() for field in line.split("|")]


def printable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "?")


def _joined(folder: str | Path, listed: str) -> str:
    return os.path.join(folder, listed.replace("\\", "/"))


def _differs_in_words(printed: str, spoken: str) -> bool:
    """Spelling out numbers and abbreviations leaves most words of a text as they are."""
    words = re.findall(r"[^\W\d]{2,}", printed.lower())
    return len(words) > 1 and sum(word in spoken.lower() for word in words) < 0.4 * len(words)


def _recognize(sample: list[list[str]], path: Path) -> Columns:
    """Accept a reading only if the content bears it out: a wrong guess would train on speaker names as text."""
    counts = Counter(len(fields) for fields in sample if len(fields) > 1)
    count = max(counts, key=lambda count: (counts[count], count), default=1)
    rows = [fields for fields in sample if len(fields) == count]

    def mostly(facts: list[object]) -> bool:
        return 2 * sum(map(bool, facts)) >= len(facts) > 0

    def column_is(number: int, pattern: re.Pattern[str]) -> bool:
        return mostly([pattern.fullmatch(fields[number]) for fields in rows])

    if count == 5 and column_is(4, NUMBER) and not column_is(2, SENTENCE) and not column_is(3, SENTENCE):
        return FIVE_COLUMNS
    if count in (2, 3):
        pairs = [(f[1][:150].lower(), f[2][:150].lower()) for f in sample if len(f) == 3 and f[2]]
        if mostly([SequenceMatcher(None, *pair).ratio() > 0.6 for pair in pairs]) or (count == 3 and not pairs):
            return LJSPEECH
        if count == 2 and not column_is(1, NUMBER) and not column_is(1, SPEAKER_ID):
            return ("audio", "text")
    example = "|".join(rows[0]) if rows else ""
    if count == 1:
        raise DataError(f"{path}: {printable(example)!r:.200} has no |. Separate the columns with it: audio|text.")
    raise SettingsError(
        f"{path}: cannot tell what the {count} columns of {printable(example)!r:.200} are. "
        f"Name them, as in --columns audio,text,speaker; the names are {', '.join(COLUMN_NAMES)}."
    )


def _likely_folders(path: Path, audio_root: Path | None) -> list[Path]:
    if audio_root and not audio_root.is_dir():
        raise SettingsError(f"--audio-root {audio_root} is not a folder. Give the one that the listed paths start in.")
    root = audio_root or path.parent
    return [root, root / "wavs"] + ([] if audio_root else [Path()])
