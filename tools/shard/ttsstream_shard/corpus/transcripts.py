"""Finds and reads the transcript of each clip of a folder."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ttsstream.errors import DataError, InvalidRow, some
from ttsstream.writing import MAX_TEXT_BYTES, decode_text, without_secrets
from ttsstream_shard.corpus.files import AUDIO_EXTENSIONS
from ttsstream_shard.corpus.filesystem import read_file
from ttsstream_shard.corpus.lines import MAX_LINE, check_line, is_binary

ENDINGS = (".normalized.txt", ".txt", ".lab")  # the preferred one first, which is LibriTTS's
CHAPTER_ENDING = ".trans.txt"  # LibriSpeech's, with a line for each clip of its folder
MAX_TRANSCRIPT_BYTES = 4 * MAX_LINE + 8
TIMED = re.compile(r"\s*[\d.]+\s+[\d.]+\s")
TIMED_FROM_ZERO = re.compile(r"0(\.0*)?\s+[\d.]+\s")
MICROPHONE = re.compile(r"_mic(\d)$")  # VCTK's clips have it, and its transcripts do not
Tree = Mapping[str, Sequence[str]]  # the files of each folder, which is "" or "a/b/"


class Transcripts:
    """A folder's transcripts: those beside its clips, or else its chapters', or else those in folders without audio.

    A transcript that does not decode raises a DataError, since its neighbours may then have decoded wrongly.
    """

    def __init__(self, root: str, tree: Tree, clips: Sequence[str], encoding: str | None) -> None:
        self._root, self._encoding = root, encoding
        files = {folder + clip: [folder + text] for folder, names in tree.items() for clip, text in pair_beside(names)}
        self._chapter_lines = {} if files else dict(self._read_chapters(tree))
        if not files and not self._chapter_lines:
            files = _pair_across_folders(os.path.basename(root), tree, clips)
        self._files = {clip: files[clip] for clip in clips if clip in files}

    def __bool__(self) -> bool:
        return bool(self._files or self._chapter_lines)

    def is_shared_by_microphones(self, clip: str) -> bool:
        """Tell whether the clip is named after a microphone, and its transcript is not."""
        return "_mic" in clip and any("_mic" not in os.path.basename(path) for path in self._files.get(clip, ()))

    def read(self, clip: str) -> str:
        """Return a clip's transcript on one line. Raise InvalidRow if it has none that can be used."""
        if (text := self._chapter_lines.get(os.path.splitext(clip)[0])) is not None:
            check_line(text)
            return text
        if not (names := self._files.get(clip)):
            raise InvalidRow("empty text", f"{clip} has no .txt or .lab file beside it. Add one, or move the clip.")
        if len(names) > 1:
            raise InvalidRow("malformed row", f"{some(names, 3)} all fit {clip}. Move the others out of the folder.")
        lines = self._read_file(names[0], MAX_TRANSCRIPT_BYTES).strip().splitlines()
        text = " ".join(line.strip() for line in lines if line.strip())
        check_line(text)
        if TIMED_FROM_ZERO.match(text) or (len(lines) > 1 and all(map(TIMED.match, lines))):
            raise InvalidRow(
                "malformed row",
                f"{self._describe(names[0])} holds timed labels, not a transcript. Put the text into a .txt file.",
            )
        return text

    def _read_chapters(self, tree: Tree) -> Iterator[tuple[str, str]]:
        """Yield the path of each clip that a chapter's file lists, without an extension, and its text."""
        chapters = [(folder, name) for folder in tree for name in tree[folder] if name.endswith(CHAPTER_ENDING)]
        for folder, name in chapters:
            for line in self._read_file(folder + name, MAX_TEXT_BYTES).split("\n"):
                clip, *text = line.split(None, 1) or [""]
                if clip:
                    yield folder + clip, "".join(text).strip()

    def _read_file(self, name: str, most_bytes: int) -> str:
        """Return a file's text. Raise InvalidRow if it is too long, and DataError if it does not decode."""
        root = os.path.dirname(self._root) if name.startswith("../") else self._root
        try:
            data = read_file(f"{root}/{name.removeprefix('../')}", most_bytes + 1)
        except OSError as error:
            detail = f"cannot read {self._describe(name)}: {error}. Save it again, as UTF-8."
            raise InvalidRow("not UTF-8", detail) from None
        if len(data) > most_bytes:
            detail = f"{self._describe(name)} is longer than the limit of {most_bytes:,} bytes. Split it."
            raise InvalidRow("malformed row", detail)
        with suppress(UnicodeError):
            if not is_binary(text := decode_text(data, self._encoding)):
                return text.lstrip("\ufeff")
        raise DataError(
            f"{self._describe(name)} is not {self._encoding or 'UTF-8'}, so the other transcripts may not be either. "
            "Save them all as UTF-8, or name their encoding, as in --encoding gbk."
        )

    def _describe(self, name: str) -> str:
        return without_secrets(os.path.join(self._root, name))


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_EXTENSIONS)


def pair_beside(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each clip among one folder's files that has its transcript there, with that transcript."""
    known = {_fold(name): name for name in names} | {_compose(name): name for name in names}
    for name in filter(is_audio, names):
        stem = os.path.splitext(name)[0]
        stems = _compose(stem), _compose(name), _fold(stem), _fold(name)
        if found := [known[stem + ending] for stem in stems for ending in ENDINGS if stem + ending in known]:
            yield name, found[0]


class _TextFile(NamedTuple):
    rank: int  # of its ending
    folder: str
    name: str


def _pair_across_folders(root_name: str, tree: Tree, clips: Sequence[str]) -> dict[str, list[str]]:
    """Return each clip's transcripts in the folders without audio. Several are an error when the clip is read.

    A transcript lies in a parallel folder, as txt/p1/a.txt does for wav/p1/a.wav, or else it has a unique name.
    """
    texts = _index_text_files(tree)
    stems = {clip: MICROPHONE.sub("", _fold(os.path.splitext(os.path.basename(clip))[0])) for clip in clips}
    matches = {}
    for clip, stem in stems.items():
        own = _split_folder(root_name, os.path.dirname(clip))
        if parallel := [text for text in texts[stem] if _is_parallel(own, _split_folder(root_name, text.folder))]:
            matches[clip] = parallel

    # Where a folder's transcripts lie in a parallel folder, a file of the same name elsewhere is another speaker's.
    folders_with_parallel = {os.path.dirname(clip) for clip in matches}
    for clip, text in _pair_by_unique_name(root_name, stems, texts):
        if os.path.dirname(clip) not in folders_with_parallel:
            matches[clip] = [text]
    return {clip: _keep_best_ending(found) for clip, found in matches.items()}


def _pair_by_unique_name(
    root_name: str, stems: Mapping[str, str], texts: Mapping[str, list[_TextFile]]
) -> Iterator[tuple[str, _TextFile]]:
    """Yield each clip whose stem only one folder of audio and one transcript have, with that transcript."""
    places = {(stem, os.path.dirname(clip)) for clip, stem in stems.items()}  # two microphones' clips share a place
    folder_counts = Counter(stem for stem, _ in places)
    audio_folder_names = {os.path.basename(folder) for _, folder in places}
    for clip, stem in stems.items():
        if folder_counts[stem] != 1 or len(texts[stem]) != 1:
            continue
        [text] = texts[stem]
        is_for_another_folder = _split_folder(root_name, text.folder)[-1] in audio_folder_names  # txt/p2/ for wav/p2/
        if not is_for_another_folder:
            yield clip, text


def _keep_best_ending(texts: Sequence[_TextFile]) -> list[str]:
    """Return the paths of those transcripts whose ending comes first in ENDINGS."""
    best = min(text.rank for text in texts)
    return [text.folder + text.name for text in texts if text.rank == best]


def _split_folder(root_name: str, folder: str) -> list[str]:
    return os.path.normpath(f"{root_name}/{folder}").split("/")


def _index_text_files(tree: Tree) -> defaultdict[str, list[_TextFile]]:
    """Return the transcripts in folders without audio, by their names without the endings."""
    texts = defaultdict(list)
    for folder, names in tree.items():
        if any(map(is_audio, names)):
            continue
        for name in names:
            if ending := next((ending for ending in ENDINGS if name.lower().endswith(ending)), None):
                texts[_fold(name[: -len(ending)])].append(_TextFile(ENDINGS.index(ending), folder, name))
    return texts


def _is_parallel(folders: list[str], others: list[str]) -> bool:
    """Tell whether the other path has just one name more than this path, or one name in place of another."""
    return any(
        others[:at] + others[at + 1 :] in (folders, folders[:at] + folders[at + 1 :]) for at in range(len(others))
    )


def _compose(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _fold(name: str) -> str:
    return _compose(name).lower()
