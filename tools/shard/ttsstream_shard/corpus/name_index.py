"""The audio files under a folder by name, for listed paths that lead to no file as they are written."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from ttsstream.errors import InvalidRow, some
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.files import AUDIO_EXTENSIONS, Files, audio_path
from ttsstream_shard.corpus.places import is_folder, walk

FEW = 16
MAX_OTHER_FILES = 500_000  # the root is then somebody's home, and no corpus
FOREIGN = re.compile(r"[/\\~]|\w+:")  # an absolute path, which may be another machine's
Fit = tuple[int, int, int]  # shared folders, whether they are all of one path's, and whether the letter case agrees


class NameIndex:
    """A name that fits two files is never guessed, and no file goes to a path while another fits it as well."""

    def __init__(self, root: str, files: Files, listed: Iterable[str]) -> None:
        self._root, self._files = root, files
        self._by_stem: defaultdict[str, list[str]] = defaultdict(list)
        self._by_tail: dict[str, defaultdict[tuple[str, ...], list[str]]] = {}  # for stems that many files have
        self._folders: set[str] = set()  # their own names
        others = 0
        for folder, names in walk(root, forgiving=True):
            for name in names:
                stem, extension = os.path.splitext(_folded(name))
                if extension in AUDIO_EXTENSIONS:
                    self._by_stem[stem].append(folder + name)
                    self._folders.add(_folded(folder[:-1].rpartition("/")[2]))
                else:
                    others += 1
            if others > MAX_OTHER_FILES + 4 * len(self._by_stem):
                self._by_stem.clear()
                break
        self._claims: dict[str, tuple[Fit, str | None]] = {}  # each file's best fit, and whose it is alone
        paths = list(dict.fromkeys(listed if self._by_stem else ()))
        self._listed_folders = {tuple(_parts(path)[0]) for path in paths}
        for path in paths:
            direct = files.find(path)
            fit, fitting = ((2**31, 0, 0), [direct.removeprefix(f"{root}/")]) if direct else self._best(path)
            for file in fitting if len(fitting) == 1 else ():
                best, owner = self._claims.get(file, (fit, path))
                if fit >= best:
                    self._claims[file] = fit, path if fit > best or _same(owner, path) else None

    def find(self, listed: str) -> str | None:
        """Return the file's path under the root, or None. Raise InvalidRow if there is more to say than that."""
        fit, fitting = self._best(listed)
        cure = "List it with its folder, or give that as --audio-root."
        if len(fitting) > 1:
            raise InvalidRow("ambiguous audio", f"{listed} fits {some(fitting, 3)} in {self._shown}. {cure}")
        if fitting and _same((claim := self._claims.get(fitting[0], (fit, listed)))[1], listed):
            return fitting[0]
        if fitting and claim[0] == fit:
            raise InvalidRow(
                "ambiguous audio", f"{fitting[0]} in {self._shown} fits {listed} and another row's. {cure}"
            )
        if number := re.fullmatch(r"\d{1,18}", _parts(listed)[1]):
            for file in (file for width in range(19) for file in self._by_stem.get(number[0].zfill(width), ())):
                if _parts(file)[1] != number[0]:
                    raise InvalidRow(
                        "missing audio",
                        f"there is no file for {listed}, but there is {file}. A spreadsheet drops leading zeros: "
                        "use the original list, or import that column as text.",
                    )
        return None

    @property
    def _shown(self) -> str:
        return without_secrets(self._root)

    def _best(self, listed: str) -> tuple[Fit, list[str]]:
        folders, stem, extension = _parts(listed)
        is_foreign, name = bool(FOREIGN.match(listed)), "/" + audio_path(listed).rpartition("/")[2]
        meant = _parts(self._files.path(listed))[0]
        # Among clips that are where the list says, one that is not is missing, and its namesake is another clip.
        is_strict = self._files.fits and (not folders or is_folder(os.path.dirname(self._files.path(listed))))
        may_be_renamed = (is_foreign or not self._files.fits) and not self._folders.intersection(folders[-1:])
        fits: defaultdict[Fit, list[str]] = defaultdict(list)
        for file in self._nearest(stem, meant if is_strict else folders):
            own, _, own_extension = _parts(f"{self._root}/{file}")
            shared = len(os.path.commonprefix([folders[::-1], own[::-1]]))  # noqa: RUF071
            swapped = (*folders[: -shared - 1], *own[-shared - 1 :])
            if shared < len(folders) and swapped in self._listed_folders:
                continue  # the list knows that folder too, as another speaker's
            is_tail = shared >= len(folders) or (shared >= file.count("/") and (shared or may_be_renamed))
            if extension in ("", own_extension) and (
                own == meant if is_strict else is_tail or shared or may_be_renamed
            ):
                fits[shared, bool(is_tail), name in f"/{file}"].append(file)
        return max(fits.items(), default=((0, 0, 0), []))

    def _nearest(self, stem: str, folders: list[str]) -> list[str]:
        """Thousands of speakers may each have a 0001.wav. Return a few of those that share the most folders."""
        if len(files := self._by_stem.get(stem, [])) <= FEW:
            return files
        if stem not in self._by_tail:
            tails = self._by_tail.setdefault(stem, defaultdict(list))
            for file in files:
                own = _parts(file)[0]
                for at in range(len(own) + 1):
                    tails[tuple(own[at:])].append(file)
        found = (self._by_tail[stem].get(tuple(folders[at:])) for at in range(len(folders) + 1))
        return next(filter(None, found))[:FEW]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _parts(path: str) -> tuple[list[str], str, str]:
    *folders, name = _folded(audio_path(path)).split("/")
    stem, extension = os.path.splitext(name)
    folders = [folder for folder in folders if folder not in ("", ".", "..")]
    return (folders, stem, extension) if extension in AUDIO_EXTENSIONS else (folders, name, "")


def _same(owner: str | None, listed: str) -> bool:
    return owner is not None and (owner == listed or _parts(owner)[:2] == _parts(listed)[:2])
