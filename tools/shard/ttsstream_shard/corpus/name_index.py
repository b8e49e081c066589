"""Finds audio files under a folder by their names, for listed paths that lead to no file as they are written."""

import os
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ttsstream.errors import InvalidRow, some
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.files import (
    PLAIN_FOLDERS,
    AudioFolder,
    audio_path,
    bare_name,
    drop_originals,
    is_audio,
    stem_of,
)
from ttsstream_shard.corpus.filesystem import is_folder, walk

MAX_OTHER_FILES = 500_000  # the root is then somebody's home, and no corpus
MAX_DEPTH = 64  # folders of a path that are compared
COUNTED = re.compile(r"\D{0,20}\d{1,6}")  # a name that any speaker's folder may have, as 1 or audio_001
Folders = tuple[str, ...]  # the names in a folder's path, in lower case


class NameIndex:
    """The audio files under `root`, and which of the `listed` paths each one belongs to.

    Each listed folder stands for one folder on the disk. Only names without a folder are sought everywhere, except in
    another speaker's folder. Each path is listed with its speaker, which may be empty. `is_given` says that the user
    has named the root.
    """

    def __init__(self, root: str, files: AudioFolder, listed: Iterable[tuple[str, str]], *, is_given: bool) -> None:
        self._root, self._files, self._is_given = root, files, is_given
        self._clip_counts = Counter[str]()  # of each folder
        self._by_stem: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)  # the files of each folder
        self._by_end: defaultdict[Folders, list[str]] = defaultdict(list)  # each folder, under each end of its path
        self._moved: defaultdict[Folders, list[str]] = defaultdict(list)  # only under ends with all its own names
        self._scan_root()
        rows = dict.fromkeys(listed if self._by_stem else ())  # an empty index spares reading the list again
        groups: defaultdict[Folders, list[str]] = defaultdict(list)
        for path in dict.fromkeys(path for path, _ in rows):
            groups[_split_folders(audio_path(path))].append(path)
        self._siblings: defaultdict[tuple[Folders, Folders], set[Folders]] = defaultdict(set)
        for folders in groups:
            for at in range(len(folders)):
                self._siblings[_place_of(folders, at)].add(folders[: at + 1])
        self._matches: dict[str, list[str]] = {}
        for folders, paths in groups.items():
            self._match_paths(paths, self._find_folders(folders, paths))
        claims = {(stem_of(path), found[0]) for path, found in self._matches.items() if len(found) == 1}
        self._claim_counts = Counter(file for _, file in claims)
        self._lent = self._find_lent(groups[()], rows)

    def find(self, listed: str, speaker: str) -> str | None:
        """Return the file's path under the root, or None. Raise InvalidRow if there is more to say than that."""
        root, fix = without_secrets(self._root), "List it with its folder, or give that as --audio-root."
        if not (matches := self._matches.get(listed)):
            self._check_leading_zeros(listed)
            if len(places := self._by_stem.get(_fold_stem(listed), {})) == 1:
                [(folder, [file, *_])] = places.items()
                fix = f"If it is the same clip, give --audio-root {shlex.quote(f'{root}/{folder}')}."
                raise InvalidRow("missing audio", f"there is no file for {listed}, and {file} lies elsewhere. {fix}")
            return None
        if len(matches) > 1:
            raise InvalidRow("ambiguous audio", f"{listed} matches {some(matches, 3)} in {root}. {fix}")
        if self._claim_counts[matches[0]] > 1:
            raise InvalidRow("ambiguous audio", f"{matches[0]} in {root} matches {listed} and another row's. {fix}")
        if (listed, speaker) in self._lent:
            raise InvalidRow("ambiguous audio", f"{matches[0]} in {root} may be another speaker's {listed}. {fix}")
        return matches[0]

    def _scan_root(self) -> None:
        """Index the files and their folders, unless the root has far more other files than clips."""
        other_files, root_depth = 0, len(_split_folders(f"{self._root}/"))
        for folder, names in walk(self._root, forgiving=True):
            clips = list(filter(is_audio, names))
            other_files += len(names) - len(clips)
            if other_files > MAX_OTHER_FILES + 4 * len(self._by_stem):
                self._by_stem.clear()
                return
            if not clips:
                continue
            self._clip_counts[folder.rstrip("/")] = len(set(map(bare_name, clips)))
            for name in clips:
                self._by_stem[_fold_stem(name)].setdefault(folder, []).append(folder + name)
            own = _split_folders(f"{self._root}/{folder}")
            for at in range(len(own) + 1):
                self._by_end[own[at:]].append(folder)
                if PLAIN_FOLDERS.issuperset(own[root_depth:at]):
                    self._moved[own[at:]].append(folder)

    def _find_folders(self, listed: Folders, paths: Sequence[str]) -> list[str] | None:
        """Return the folders that a listed one may stand for, or None if its `paths` may lie anywhere."""
        meant = self._files.path(audio_path(paths[0]))
        in_place = self._by_end.get(_split_folders(meant), [])
        if not listed:
            return in_place if any(map(self._files.find, paths)) else None
        if in_place or is_folder(os.path.dirname(meant)):  # so a file elsewhere is another clip
            return in_place
        return self._by_end.get(listed) or self._find_moved_folders(listed) or self._find_namers(listed, paths[0])

    def _find_namers(self, listed: Folders, path: str) -> list[str]:
        """Return the folders that fit a listed clip whose name begins with the name of one of its folders.

        For `/old/p225/wavs/p225_1.wav`, these are the folders whose path ends in `p225/wavs`.
        """
        first_word = re.split("[-_]", _fold_stem(path))[0]
        is_named = first_word in listed and first_word not in PLAIN_FOLDERS
        return self._by_end.get(listed[listed.index(first_word) :], []) if is_named else []

    def _find_moved_folders(self, listed: Folders) -> list[str]:
        """Return the folders that have the longest end of a listed one's path, as ana/wavs has of /old/ana/wavs."""
        for last_dropped in range(len(listed)):
            if folders := self._moved.get(listed[last_dropped + 1 :]):
                # If only the dropped name tells listed folders apart, as in ana/wavs and bob/wavs, it is a speaker's.
                siblings = self._siblings[_place_of(listed, last_dropped)]
                return folders if len(siblings) == 1 or self._is_merged(siblings) else []
        return []

    def _is_merged(self, folders: set[Folders]) -> bool:
        """Tell whether the user has given one folder for all these, which is not named after any of them."""
        names = _split_folders(f"{self._root}/")
        return self._is_given and self._by_end[()] == [""] and not any(each[-1] in names for each in folders)

    def _match_paths(self, paths: Sequence[str], folders: Sequence[str] | None) -> None:
        """Record the files of a listed folder's paths. If several `folders` have some, no path has a single file."""
        stems = {path: self._by_stem.get(_fold_stem(path), {}) for path in paths}
        allowed = dict.fromkeys(folders or ()).keys()
        used = sorted({folder for places in stems.values() for folder in places.keys() & allowed})
        for path, places in stems.items():
            if len(used) > 1:
                self._matches[path] = [places.get(folder, [folder])[0] for folder in used[:4]]
                continue
            found = [file for folder in (places if folders is None else used) for file in places.get(folder, ())]
            name = audio_path(path).rpartition("/")[2]
            if is_audio(name):
                found = [file for file in found if file.lower().endswith(os.path.splitext(name)[1].lower())]
            same_case = [file for file in found if f"/{name}" in f"/{file}"]
            self._matches[path] = drop_originals(same_case or found, os.path.dirname)

    def _find_lent(self, names: Iterable[str], rows: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
        """Return the rows with these bare `names` whose only file seems to lie in another speaker's folder."""
        folders = {name: os.path.dirname(self._matches[name][0]) for name in names if len(self._matches[name]) == 1}
        names_of: defaultdict[str, list[str]] = defaultdict(list)
        for name, speaker in rows:
            if name in folders:
                names_of[speaker].append(name)
        parts = {folder: set(_split_folders(f"{folder}/")) for folder in self._clip_counts}
        # A folder with a number for its name may as well be a batch.
        with_folders = {each.casefold() for each in names_of if not each.isdigit()} & set().union(*parts.values())
        listed_counts = Counter(folders.values())
        mostly_listed = {folder for folder, count in listed_counts.items() if 2 * count > self._clip_counts[folder]}

        def is_lent(name: str, speaker: str, usual_folder: str) -> bool:
            folder = folders[name]
            if speaker in with_folders or not with_folders.isdisjoint(parts[folder]):
                return speaker not in parts[folder]
            is_stray = usual_folder in mostly_listed and folder not in mostly_listed
            return is_stray and bool(COUNTED.fullmatch(_fold_stem(name)))

        lent = set()
        for speaker, own in names_of.items():
            usual_folder = Counter(map(folders.__getitem__, own)).most_common(1)[0][0]
            lent |= {(name, speaker) for name in own if is_lent(name, speaker.casefold(), usual_folder)}
        return lent

    def _check_leading_zeros(self, listed: str) -> None:
        """Raise InvalidRow if a file has the listed number for its name, but with more zeros before it."""
        number = _fold_stem(listed)
        if not re.fullmatch(r"\d{1,18}", number):
            return
        for width in range(len(number) + 1, 19):
            if places := self._by_stem.get(number.zfill(width)):
                raise InvalidRow(
                    "missing audio",
                    f"there is no file for {listed}, but there is {next(iter(places.values()))[0]}. A spreadsheet "
                    "drops leading zeros: use the original list, or import that column as text.",
                )


def _fold_stem(path: str) -> str:
    return unicodedata.normalize("NFC", bare_name(audio_path(path))).casefold()


def _split_folders(path: str) -> Folders:
    folders = os.path.normpath(os.path.dirname(unicodedata.normalize("NFC", path))).casefold().split("/")
    return tuple(folder for folder in folders[-MAX_DEPTH:] if folder not in ("", ".", ".."))


def _place_of(folders: Folders, at: int) -> tuple[Folders, Folders]:
    """Return what a listed folder shares with another speaker's, if `at` is the place of the speaker's name."""
    below = folders[at + 1 :]
    return () if PLAIN_FOLDERS.issuperset(below) else folders[:at], below
