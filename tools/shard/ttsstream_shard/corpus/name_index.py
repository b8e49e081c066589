"""Finds audio files under a folder by their names, for listed paths that lead to no file as they are written."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ttsstream.errors import InvalidRow, some
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.files import AUDIO_EXTENSIONS, AudioFolder, audio_path
from ttsstream_shard.corpus.filesystem import is_folder, walk

MOST_CANDIDATES = 16
MAX_OTHER_FILES = 500_000  # the root is then somebody's home, and no corpus
ABSOLUTE = re.compile(r"[/\\~]|\w+:")  # such a path may be another machine's


class _Score(NamedTuple):
    """How well a file matches a listed path. The greater one wins."""

    shared_folders: int  # counted from the file upwards
    shares_all: bool  # those are all the folders of one of the two paths
    has_same_case: bool


class _Path(NamedTuple):
    """A path in lower case."""

    folders: list[str]
    stem: str
    extension: str  # empty unless it is one of audio


NO_MATCH = _Score(0, False, False)
EXACT = _Score(2**31, True, True)


class NameIndex:
    """The audio files under `root`, and which of the `listed` paths each one belongs to.

    A path that matches two files equally well gets neither, and neither do two paths that match one file.
    """

    def __init__(self, root: str, files: AudioFolder, listed: Iterable[str]) -> None:
        self._root, self._files = root, files
        self._by_stem: defaultdict[str, list[str]] = defaultdict(list)
        self._by_last_folders: dict[str, defaultdict[tuple[str, ...], list[str]]] = {}  # for stems of many files
        self._folder_names: set[str] = set()
        self._scan_root()
        paths = list(dict.fromkeys(listed)) if self._by_stem else []
        self._listed_folders = {tuple(_split_path(path).folders) for path in paths}
        self._claims: dict[str, tuple[_Score, str | None]] = {}  # each file's best score, and its path unless tied
        for path in paths:
            self._claim_file(path)

    def find(self, listed: str) -> str | None:
        """Return the file's path under the root, or None. Raise InvalidRow if there is more to say than that."""
        score, matches = self._find_best(listed)
        root, fix = without_secrets(self._root), "List it with its folder, or give that as --audio-root."
        if len(matches) > 1:
            raise InvalidRow("ambiguous audio", f"{listed} fits {some(matches, 3)} in {root}. {fix}")
        if matches:
            best, owner = self._claims.get(matches[0], (score, listed))
            if _is_same_clip(owner, listed):
                return matches[0]
            if best == score:
                raise InvalidRow("ambiguous audio", f"{matches[0]} in {root} fits {listed} and another row's. {fix}")
        self._check_leading_zeros(listed)
        return None

    def _scan_root(self) -> None:
        other_files = 0
        for folder, names in walk(self._root, forgiving=True):
            for name in names:
                stem, extension = os.path.splitext(_fold(name))
                if extension in AUDIO_EXTENSIONS:
                    self._by_stem[stem].append(folder + name)
                    self._folder_names.add(_fold(folder[:-1].rpartition("/")[2]))
                else:
                    other_files += 1
            if other_files > MAX_OTHER_FILES + 4 * len(self._by_stem):
                self._by_stem.clear()
                return

    def _claim_file(self, listed: str) -> None:
        """Record a listed path as the owner of the file that it matches, unless another path matches that better."""
        if exact := self._files.find(listed):
            score, matches = EXACT, [exact.removeprefix(f"{self._root}/")]
        else:
            score, matches = self._find_best(listed)
        if len(matches) != 1:
            return
        best, owner = self._claims.get(matches[0], (score, listed))
        if score > best or (score == best and _is_same_clip(owner, listed)):
            self._claims[matches[0]] = score, listed
        elif score == best:
            self._claims[matches[0]] = score, None

    def _check_leading_zeros(self, listed: str) -> None:
        """Raise InvalidRow if a file has the listed number for its name, but with more zeros before it."""
        number = _split_path(listed).stem
        if not re.fullmatch(r"\d{1,18}", number):
            return
        for width in range(len(number) + 1, 19):
            if files := self._by_stem.get(number.zfill(width)):
                raise InvalidRow(
                    "missing audio",
                    f"there is no file for {listed}, but there is {files[0]}. A spreadsheet drops leading zeros: "
                    "use the original list, or import that column as text.",
                )

    def _find_best(self, listed: str) -> tuple[_Score, list[str]]:
        """Return the best score that any file has for a listed path, and the files that have it."""
        folders, stem, extension = _split_path(listed)
        name = "/" + audio_path(listed).rpartition("/")[2]
        required_folders = self._find_required_folders(listed)
        may_be_renamed = self._may_folder_be_renamed(listed)

        matches: defaultdict[_Score, list[str]] = defaultdict(list)
        for file in self._find_candidates(stem, folders if required_folders is None else required_folders):
            own = _split_path(f"{self._root}/{file}")
            shared = _count_shared_folders(folders, own.folders)
            if extension not in ("", own.extension) or self._is_in_listed_sibling(folders, own.folders, shared):
                continue
            if required_folders is not None and own.folders != required_folders:
                continue
            # anna/1.wav matches data/anna/1.wav, but bob/1.wav only if anna/ may have been renamed.
            if required_folders is None and folders and not shared and not may_be_renamed:
                continue
            is_related = shared > 0 or may_be_renamed
            ends_in_listed_path = shared >= len(folders)
            listed_path_ends_in_it = is_related and shared >= file.count("/")
            score = _Score(shared, ends_in_listed_path or listed_path_ends_in_it, has_same_case=name in f"/{file}")
            matches[score].append(file)
        return max(matches.items(), default=(NO_MATCH, []))

    def _find_required_folders(self, listed: str) -> list[str] | None:
        """Return the folders that a listed clip must be in, or None if it may be anywhere.

        Where the other clips are where the list says and this clip's folder exists, a file elsewhere is another clip.
        """
        if not self._files.fits:
            return None
        meant = self._files.path(listed)
        if _split_path(listed).folders and not is_folder(os.path.dirname(meant)):
            return None
        return _split_path(meant).folders

    def _may_folder_be_renamed(self, listed: str) -> bool:
        """Tell whether the corpus may have moved, and no folder under the root has the name of this clip's folder."""
        may_have_moved = bool(ABSOLUTE.match(listed)) or not self._files.fits
        last_folder = _split_path(listed).folders[-1:]
        return may_have_moved and self._folder_names.isdisjoint(last_folder)

    def _is_in_listed_sibling(self, listed: list[str], own: list[str], shared: int) -> bool:
        """Tell whether a file lies in a folder that the list names too, such as another speaker's.

        For the listed data/anna/wavs/1.wav, the file in bob/wavs/ shares one folder. It is Bob's clip if the list also
        names data/bob/wavs/, which is the listed path with the file's folders from where the two differ.
        """
        if shared >= len(listed):
            return False
        differing = -shared - 1  # counted from the end
        sibling = (*listed[:differing], *own[differing:])
        return sibling in self._listed_folders

    def _find_candidates(self, stem: str, folders: list[str]) -> list[str]:
        """Return a few files of this name that share the most folders. Thousands of speakers may have a 0001.wav."""
        files = self._by_stem.get(stem, [])
        if len(files) <= MOST_CANDIDATES:
            return files
        if stem not in self._by_last_folders:
            self._by_last_folders[stem] = defaultdict(list)
            for file in files:
                own = _split_path(file).folders
                for at in range(len(own) + 1):
                    self._by_last_folders[stem][tuple(own[at:])].append(file)
        found = (self._by_last_folders[stem].get(tuple(folders[at:])) for at in range(len(folders) + 1))
        return next(filter(None, found))[:MOST_CANDIDATES]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _split_path(path: str) -> _Path:
    *folders, name = _fold(audio_path(path)).split("/")
    stem, extension = os.path.splitext(name)
    folders = [folder for folder in folders if folder not in ("", ".", "..")]
    return _Path(folders, stem, extension) if extension in AUDIO_EXTENSIONS else _Path(folders, name, "")


def _count_shared_folders(folders: list[str], others: list[str]) -> int:
    """Return how many folders two paths have in common, from the file upwards."""
    return len(os.path.commonprefix([folders[::-1], others[::-1]]))  # noqa: RUF071


def _is_same_clip(owner: str | None, listed: str) -> bool:
    return owner is not None and (owner == listed or _split_path(owner)[:2] == _split_path(listed)[:2])
