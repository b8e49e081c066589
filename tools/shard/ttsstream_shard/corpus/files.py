"""Audio files on a local disk, and the file that a listed path means."""

import math
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import xxhash

from ttsstream.errors import SettingsError
from ttsstream.format.audio import check_limits, decode_audio, decode_segment, header_frames, header_seconds, unreadable
from ttsstream.format.foreign import AUDIO_FIELDS
from ttsstream.format.unusable import Unusable
from ttsstream_shard.corpus.audio import recording_of
from ttsstream_shard.corpus.lines import list_at
from ttsstream_shard.corpus.rows import Clips, Recording, Row
from ttsstream_shard.corpus.spec import Spec

AUDIO_EXTENSIONS = tuple(f".{field}" for field in AUDIO_FIELDS)
# FastPitch's lists name these in place of the audio. What is too long for a path is not searched.
MEL_FILE = re.compile(r"^(?!.{4097})(|.*/)mels?/(.*)\.(?:pt|npy)")


def stem_of(listed: str) -> str:
    """Return a listed path in one spelling, without its audio extension."""
    path = unicodedata.normalize("NFC", MEL_FILE.sub(r"\1wavs/\2", listed.replace("\\", "/")))
    stem, extension = os.path.splitext(path)
    return os.path.normpath(stem if extension.lower() in AUDIO_EXTENSIONS else path)


def existing(path: str, endings: Sequence[str] = ()) -> str | None:
    """Return the file that a path means: it may lack its extension, and macOS decomposes accents in names."""
    forms = dict.fromkeys([path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)])
    if not path.isascii():  # the folder and the name may have come from different systems
        folder, name = os.path.split(path)
        forms |= dict.fromkeys(os.path.join(folder, unicodedata.normalize(form, name)) for form in ("NFC", "NFD"))
    return next((form + end for end in ("", *endings) for form in forms if os.path.isfile(form + end)), None)


def file_stamp(path: str | None) -> str:
    try:
        status = os.stat(path or "")
    except (OSError, ValueError):
        return "missing"
    return f"{os.path.normpath(path or '')} {status.st_size} {status.st_mtime_ns}"


@dataclass(frozen=True)
class Files(Clips):
    folder: str
    prefix: str = ""  # of the listed paths, which the folder replaces

    def __str__(self) -> str:
        return self.folder + (f" in place of {self.prefix}" if self.prefix else "")

    def path(self, listed: str) -> str:
        return os.path.join(self.folder, listed.replace("\\", "/").removeprefix(self.prefix))

    def find(self, listed: str) -> str | None:
        endings = (*AUDIO_EXTENSIONS, ".WAV")
        return existing(self.path(MEL_FILE.sub(r"\1wavs/\2", listed.replace("\\", "/"))), endings)

    def identity(self, row: Row) -> str:
        return f"{stem_of(self.path(row.audio))} {row.offset} {row.offset is None or row.seconds}"

    def stamp(self, row: Row) -> str:
        return file_stamp(self.find(row.audio))

    def seconds(self, row: Row) -> float:
        path = self._required(row)
        if row.offset is None:
            check_limits(path, size=os.path.getsize(path))
        return header_seconds(path, path, row.offset, row.seconds)

    def read(self, row: Row) -> Recording:
        path = self._required(row)
        if row.offset is not None:
            segment = decode_segment(path, row.offset, row.seconds)
            return recording_of(segment, segment.channels.tobytes())
        return recording_of(decode_audio(data := self._bytes(row, path), path), data)

    def pieces(self, row: Row, seconds: float) -> list[Row]:
        try:
            frames, rate = header_frames(self._required(row))
        except Unusable:
            return [row]  # to be rejected when it is read
        first = round((row.offset or 0) * rate)
        length = min(frames - first, round(row.seconds * rate) if row.offset is not None and row.seconds else frames)
        if (count := math.ceil(length / int(seconds * rate))) < 2:
            return [row]
        cuts = [first + length * number // count for number in range(count + 1)]
        return [replace(row, offset=start / rate, seconds=(end - start) / rate) for start, end in pairwise(cuts)]

    def checksum(self, row: Row) -> str:
        if row.offset is not None:
            return super().checksum(row)
        return xxhash.xxh3_64_hexdigest(self._bytes(row, self._required(row)))

    def _bytes(self, row: Row, path: str) -> bytes:
        try:
            self.seconds(row)
            return Path(path).read_bytes()
        except OSError as error:
            raise unreadable(path, error) from None

    def _required(self, row: Row) -> str:
        if path := self.find(row.audio):
            return path
        cure = "Correct the path, or give --audio-root."
        raise Unusable("missing audio", f"there is no file {self.path(row.audio)}. {cure}")


def locate(listed: Sequence[str], spec: Spec, hint: Files | None = None) -> Files:
    """Choose one folder for a whole list from a sample of it, so that a missing clip is never taken from elsewhere."""
    audio_root = spec.audio_root
    if audio_root and not spec.audio_cache and not os.path.isdir(audio_root):
        raise SettingsError(f"--audio-root {audio_root} is not a folder. Give the one that the listed paths start in.")
    root = os.path.abspath(audio_root or os.path.dirname(list_at(spec.path)))
    folders = [root, os.path.join(root, "wavs"), os.path.join(root, "clips")]
    folders += [] if audio_root else [os.getcwd(), os.path.dirname(root)]
    for prefix in _shared_prefixes(listed) if audio_root else [""]:
        choices = [Files(folder, prefix) for folder in folders] + ([hint] if hint else [])
        found = [sum(bool(files.find(path)) for path in listed) for files in choices]
        if any(found):
            return choices[found.index(max(found))]
    return Files(root)


def _shared_prefixes(listed: Sequence[str]) -> Iterator[str]:
    """Return ever longer leading folders that all paths share: the list may come from another machine."""
    paths = [path.replace("\\", "/") for path in listed]
    prefixes = ["", *(path[: slash.end()] for path in paths[:1] for slash in re.finditer("/", path))]
    return (prefix for prefix in prefixes if all(path.startswith(prefix) for path in paths))
