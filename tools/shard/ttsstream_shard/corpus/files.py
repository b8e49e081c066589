"""Audio files on a disk or at a URL, and the file that a listed path means."""

import os
import re
import shlex
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from ttsstream.errors import DeniedError, InvalidRow, SettingsError
from ttsstream.format.foreign import AUDIO_FIELDS
from ttsstream.writing import check_limits, header_seconds, unreadable, without_secrets
from ttsstream_shard.corpus.filesystem import (
    absolute,
    check_allowed,
    file_stamp,
    is_file,
    is_folder,
    is_url,
    is_web,
    parent_of,
    read_file,
    size_of,
    walk,
)
from ttsstream_shard.corpus.lines import list_at
from ttsstream_shard.corpus.recordings import Recordings
from ttsstream_shard.corpus.rows import Row
from ttsstream_shard.corpus.spec import Spec

AUDIO_EXTENSIONS = tuple(f".{field}" for field in AUDIO_FIELDS)
# Clips in a folder may have these too, which stay a part of their keys. The last ones are rejected with the fix.
OTHER_EXTENSIONS = (
    *(".wave", ".w64", ".rf64", ".caf", ".aifc", ".au", ".nist", ".oga", ".mp2", ".m4b", ".mka"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".3gp"),
    *(".wma", ".amr", ".ac3", ".ape", ".wv", ".spx", ".avi", ".flv", ".wmv", ".mpg", ".mpeg"),
)
ORIGINAL_RANKS = {".m4a": 1, ".aac": 1, ".webm": 1} | {name: rank for rank, name in enumerate(OTHER_EXTENSIONS, 2)}
# A folder with any other name may be a speaker's, so it never stands in for another.
PLAIN_FOLDERS = {"wav", "wavs", "wav48", "audio", "audios", "clips", "recordings", "flac", "mp3", "data"}
MAX_SEARCHED_FOLDERS = 1000  # for a sign that a list has clips of its own
# FastPitch's lists name these in place of the audio. What is too long for a path is not searched.
MEL_FILE = re.compile(r"^(?!.{4097})(|.*/)mels?/(.*)\.(?:pt|npy)")


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_EXTENSIONS + OTHER_EXTENSIONS)


def bare_name(path: str) -> str:
    """Return a clip's name without its folders and its extension."""
    name = path.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] if is_audio(name) else name


def drop_originals(clips: Sequence[str], group_of: Callable[[str], str]) -> list[str]:
    """Leave out each video or M4A in whose group is a clip that was extracted from it."""
    ranks = {clip: ORIGINAL_RANKS.get(os.path.splitext(clip)[1].lower(), 0) for clip in clips}
    best = {group_of(clip): ranks[clip] for clip in sorted(clips, key=ranks.__getitem__, reverse=True)}
    return [clip for clip in clips if ranks[clip] == best[group_of(clip)]]


def audio_path(listed: str) -> str:
    """Return a listed path with forward slashes, and with `wavs/a` for FastPitch's `mels/a.pt`."""
    return MEL_FILE.sub(r"\1wavs/\2", listed.replace("\\", "/"))


def stem_of(listed: str) -> str:
    """Return a listed path in one spelling, without its audio extension."""
    path = unicodedata.normalize("NFC", audio_path(listed))
    stem, extension = os.path.splitext(path)
    return os.path.normpath(stem if extension.lower() in AUDIO_EXTENSIONS else path)


def existing(path: str, endings: Sequence[str] = ()) -> str | None:
    """Return the file that a path means: it may lack its extension, and macOS decomposes accents in names."""
    forms = dict.fromkeys([path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)])
    if not path.isascii():  # the folder and the name may have come from different systems
        folder, name = os.path.split(path)
        forms |= dict.fromkeys(os.path.join(folder, unicodedata.normalize(form, name)) for form in ("NFC", "NFD"))
    denials = []
    for candidate in (form + end for end in ("", *endings) for form in forms):
        try:
            if is_file(candidate):
                return candidate
        except DeniedError as denial:  # some servers answer that for any missing file, so another spelling may do
            denials.append(denial)
    if denials:
        raise denials[0]
    return None


@dataclass(frozen=True)
class AudioFolder(Recordings):
    """The folder that a list's paths start in, on a disk or at a URL."""

    folder: str
    prefix: str = ""  # of the listed paths, which the folder replaces
    root: str | None = None  # under which a clip is sought by its name
    fits: bool = True  # most listed paths lead to files as they are
    denial: str = ""  # if no clip was found, and a folder that may hold them could not be searched

    def __str__(self) -> str:
        folder = without_secrets(self.folder)
        if self.prefix:
            return f"{folder} in place of {self.prefix}"
        return folder if self.fits else f"{folder} or below"

    def path(self, listed: str) -> str:
        """Return where a listed path leads. From a folder at a URL that is never another store or a local file."""
        listed = listed.replace("\\", "/").removeprefix(self.prefix)
        if not is_url(self.folder):
            return os.path.join(self.folder, listed)
        inside = os.path.normpath("/" + listed.removeprefix(f"{self.folder}/"))
        return f"{self.folder}/{inside.lstrip('/').replace('::', ':')}"  # fsspec chains stores with ::

    def find(self, listed: str) -> str | None:
        """Return the audio file that a listed path means, if it exists."""
        return existing(self.path(audio_path(listed)), (*AUDIO_EXTENSIONS, ".WAV"))

    def names_clip(self, words: str) -> bool:
        """Tell whether what reads like a title or a comment is a clip's path after all."""
        try:
            return self.find(words) is not None
        except DeniedError:  # as some servers answer for any missing file
            return False

    def identity(self, row: Row) -> str:
        offset = row.offset and round(row.offset, 3)  # a sum of times differs in its last digits
        segment = f"{offset} {row.offset is None or row.seconds} {row.channel}"
        return f"{stem_of(row.file or self.path(row.audio))} {segment}"

    def folder_of(self, row: Row) -> str:
        return os.path.normpath(os.path.dirname(without_secrets(row.file or self.path(row.audio))))

    def stamp(self, row: Row) -> str:
        return file_stamp(row.file or self.find(row.audio))

    def seconds(self, row: Row) -> float:
        if row.offset is None:
            check_limits(path := self._require_file(row), size=size_of(path))
        return super().seconds(row)

    def read_encoded(self, row: Row) -> tuple[bytes, str]:
        path = self._require_file(row)
        try:
            check_limits(path, size=size_of(path), seconds=0 if is_url(path) else header_seconds(path, path))
            return read_file(path), path
        except OSError as error:
            raise unreadable(path, error) from None

    def open_seekable(self, row: Row) -> tuple[str | BinaryIO, str]:
        if not is_url(path := self._require_file(row)):
            return path, path
        check_limits(path, size=size_of(path))
        if row.offset is not None:  # the recording's other segments need it too
            copy = self.share_copy(path, lambda target: Path(target).write_bytes(read_file(path)))
            if copy:
                return copy, path
        return super().open_seekable(row)

    def _require_file(self, row: Row) -> str:
        """Return the row's file. Raise InvalidRow if it is missing, and DeniedError if it may be closed to the user."""
        path = row.file or self.find(row.audio)
        if path and (not row.file or is_file(path)):
            if not is_url(path):
                check_allowed(path)
            return path
        if self.denial:
            raise DeniedError(self.denial)
        meant = row.file or self.path(row.audio)
        if not is_url(meant) and (self.fits or meant.startswith(self.folder)):  # else it is another machine's path
            check_allowed(meant)
        raise InvalidRow("missing audio", f"there is no file {meant}. Correct the path, or give --audio-root.")


def locate(
    listed: Sequence[str],
    spec: Spec,
    scratch: Path | None = None,
    hint: AudioFolder | None = None,
    *,
    home: str | None = None,
    or_above: bool = False,
) -> AudioFolder:
    """Choose one folder for a whole list from a sample of it, so that a missing clip is never taken from elsewhere.

    `home` is where a list of this kind has its audio, by default the list's own folder. One that is kept in a recipe's
    data/NAME has it `or_above` that. `hint` is the folder of the list that a held-out list belongs to.
    """
    audio_root = spec.audio_root
    if audio_root and not (spec.audio_cache or is_folder(audio_root) or is_web(audio_root)):
        raise SettingsError(f"--audio-root {audio_root} is not a folder. Give the one that the listed paths start in.")
    root = absolute(audio_root or home or os.path.dirname(list_at(spec.path)))
    own = [root, os.path.join(root, "wavs"), os.path.join(root, "clips")]
    others = [parent_of(root), parent_of(parent_of(root))] if or_above else [parent_of(root)]
    if not is_url(root):
        others.insert(0, os.getcwd())
    search_root = parent_of(root) if or_above and not audio_root else root
    nowhere = AudioFolder(root, root=search_root, fits=False, scratch=str(scratch) if scratch else None)
    if is_web(root):  # where each try is a request
        listed = listed[:: 1 + len(listed) // 3]
    denials: list[str] = []

    def find_all(files: AudioFolder) -> list[str]:
        found = []
        for path in listed:
            try:
                if file := files.find(path):
                    found.append(file if is_url(file) else os.path.realpath(file))
            except DeniedError as denial:  # this folder is only a guess, and those above the list are often closed
                if files.folder.startswith(root):
                    denials.append(str(denial))
        return found

    for prefix in _shared_prefixes(listed) if audio_root else [""]:
        choices = [replace(nowhere, folder=folder, prefix=prefix) for folder in (own if audio_root else own + others)]
        if hint and is_url(hint.folder) == is_url(root):
            choices.append(hint)
        found = {
            replace(each, fits=2 * len(files) > len(listed)): files for each in choices if (files := find_all(each))
        }
        if found:
            return _choose_folder(found, own, listed, spec)
    return replace(nowhere, denial=denials[0] if denials else "")


def _choose_folder(
    found: dict[AudioFolder, list[str]], own: list[str], listed: Sequence[str], spec: Spec
) -> AudioFolder:
    """Return the folder that has `found` the most clips. Raise SettingsError if another one may be meant as well.

    The `own` folders are the list's and then its wavs/ and clips/. They come before any folder outside.
    """
    best = max(found, key=lambda each: len(found[each]))
    rivals = [each for each in found if not set(found[each]) <= set(found[best])]  # they lead to other files
    own_rivals = [each for each in rivals if each.folder in own and each.fits]
    if best.folder == own[0]:
        return best
    if best.folder in own:  # wavs/ or clips/
        if spec.audio_root and own_rivals and own_rivals[0].folder == own[0]:
            return own_rivals[0]
        options = [each.folder for each in own_rivals]
    elif own_rivals:  # the list only lacks some clips, which a folder outside must not lend
        return _choose_folder({each: found[each] for each in found if each.folder in own}, own, listed, spec)
    elif rivals:
        options = [each.folder for each in rivals]
    else:
        is_other_corpus = is_file(os.path.join(best.folder, os.path.basename(spec.path)))  # it has its own list
        options = own[:1] if is_other_corpus or _seems_lent(best, own[0], listed) else []
    if options:
        flags = " or ".join(f"--audio-root {shlex.quote(without_secrets(each))}" for each in [*options, best.folder])
        raise SettingsError(f"The paths in {without_secrets(spec.path)} may start in several folders. Give {flags}")
    return best


def _seems_lent(other: AudioFolder, root: str, listed: Sequence[str]) -> bool:
    """Tell whether the paths lead out of a list's folder, although that has their folders or their names."""
    if any(absolute(other.path(path)).startswith(f"{root}/") for path in listed):
        return False
    paths = [os.path.normpath(audio_path(path)).lower() for path in listed]
    folders, stems = {"wavs", "clips", *map(os.path.dirname, paths)}, set(map(bare_name, paths))
    for folder, names in islice(walk(root, forgiving=True), MAX_SEARCHED_FOLDERS):
        clips = {bare_name(name).lower() for name in names if is_audio(name)}
        if not clips.isdisjoint(stems) or ((clips or folder) and folder[:-1].lower() in folders):
            return True
    return False


def _shared_prefixes(listed: Sequence[str]) -> Iterator[str]:
    """Return ever longer leading folders that all paths share: the list may come from another machine."""
    paths = [path.replace("\\", "/") for path in listed]
    prefixes = ["", *(path[: slash.end()] for path in paths[:1] for slash in re.finditer("/", path))]
    return (prefix for prefix in prefixes if all(path.startswith(prefix) for path in paths))
