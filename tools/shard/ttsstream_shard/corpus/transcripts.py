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
from ttsstream_shard.corpus.files import PLAIN_FOLDERS, bare_name, is_audio
from ttsstream_shard.corpus.filesystem import read_file
from ttsstream_shard.corpus.lines import MAX_LINE, check_line, is_binary
from ttsstream_shard.corpus.time_codes import check_untimed

ENDINGS = (".normalized.txt", ".txt", ".lab")  # the preferred one first, which is LibriTTS's
CHAPTER_ENDING = ".trans.txt"  # LibriSpeech's, with a line for each clip of its folder
MAX_TRANSCRIPT_BYTES = 4 * MAX_LINE + 8
WORD_TIMES = re.compile(r"\s\[\[[\d.]+,[][\d.,\s]*")  # as WenetSpeech4TTS has them after the text
DIARIZED = re.compile(r"(?m)^\[SPEAKER_\d+\]:")  # as WhisperX begins each line
FIRST_CELL = re.compile(r"([^\s|]+) *([\t|])\s*")
FIRST_WORD = re.compile(r"([^\s:,]+)[:,]?\s*")
ID = re.compile(r"^0\d|_|[^\W\d]\d|\d-\d|-\d{3}")  # unlike a word or a number, which the clip may well say
TEXT_FOLDER = re.compile(r"(?i)te?xts?|transcript(ion)?s?|labs?|labels?")
SHARED_FOLDER = re.compile(f"{TEXT_FOLDER.pattern}|prompts|all")  # it is no speaker's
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

    def __contains__(self, clip: str) -> bool:
        return clip in self._files or os.path.splitext(clip)[0] in self._chapter_lines

    def file_of(self, clip: str) -> str:
        """Return the path of a clip's transcript, or else its own path without the extension."""
        return self._files.get(clip, [os.path.splitext(clip)[0]])[0]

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
            raise InvalidRow("malformed row", f"{some(names, 3)} all match {clip}. Move the others out of the folder.")
        root = os.path.dirname(self._root) if names[0].startswith("../") else self._root
        return read_transcript(f"{root}/{names[0].removeprefix('../')}", clip, self._encoding)

    def _read_chapters(self, tree: Tree) -> Iterator[tuple[str, str]]:
        """Yield the path of each clip that a chapter's file lists, without an extension, and its text."""
        chapters = [(folder, name) for folder in tree for name in tree[folder] if name.endswith(CHAPTER_ENDING)]
        for folder, name in chapters:
            for line in read_text_file(f"{self._root}/{folder}{name}", self._encoding).split("\n"):
                clip, *text = line.split(None, 1) or [""]
                if clip:
                    yield folder + clip, "".join(text).strip()


def read_transcript(path: str, clip: str, encoding: str | None) -> str:
    """Return the spoken text in a clip's transcript file, on one line and without the clip's id or word times.

    Raises:
        InvalidRow: The file is unreadable or too long, or holds time codes or other columns.
        DataError: The file does not decode.
    """
    text = read_text_file(path, encoding, MAX_TRANSCRIPT_BYTES)
    try:
        return clean_transcript(text, clip)
    except InvalidRow as error:
        raise InvalidRow(error.args[0], f"{without_secrets(path)}: {error.args[1]}") from None


def clean_transcript(text: str, clip: str) -> str:
    """Return the spoken words of a clip's transcript, or raise InvalidRow."""
    text = text.strip()
    if (times := WORD_TIMES.search(text)) and times.end() == len(text):
        text = text[: times.start()]
    check_untimed(text)
    check_untimed(text := _drop_id(text, clip))
    if label := DIARIZED.search(text):
        raise InvalidRow("malformed row", f"it has the speaker's label {label[0]!r}. Keep only the spoken words.")
    text = " ".join(line.strip() for line in text.splitlines() if line.strip())
    check_line(text)
    return text


def read_text_file(path: str, encoding: str | None, most_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return a file's text. Raise InvalidRow if it is too long, and DataError if it does not decode."""
    name = without_secrets(path)
    try:
        data = read_file(path, most_bytes + 1)
    except OSError as error:
        raise InvalidRow("empty text", f"cannot read {name}: {error.strerror}. Correct its path.") from None
    if len(data) > most_bytes:
        raise InvalidRow("malformed row", f"{name} is longer than the limit of {most_bytes:,} bytes. Split it.")
    with suppress(UnicodeError):
        if not is_binary(text := decode_text(data, encoding)):
            return text.lstrip("\ufeff")
    raise DataError(
        f"{name} is not {encoding or 'UTF-8'}, so the other transcripts may not be either. "
        "Save them all as UTF-8, or name their encoding, as in --encoding gbk."
    )


def _drop_id(text: str, clip: str) -> str:
    """Return a transcript without the clip's name before it. Raise InvalidRow if an id may remain."""
    name, cell, word = name_of(clip), FIRST_CELL.match(text), FIRST_WORD.match(text)
    if cell and name_of(cell[1]) == name:
        text = text[cell.end() :]
    elif word and name_of(word[1]) == name and (ID.search(word[1]) or is_audio(word[1])):
        text = text[word.end() :]
    elif word and word[1] == name and name.isdigit() and word.end() < len(text):
        raise InvalidRow("malformed row", f"{name} may be its id, or spoken. Put a tab after an id, or spell it out.")
    has_columns = cell and cell[2] in text and any(map(str.isdigit, cell[1]))
    if has_columns or (len(name) > 5 and ID.search(name) and name in fold(text)):
        raise InvalidRow("malformed row", f"{text[:60]!r} has an id or columns. Keep only the spoken words.")
    return text


def name_of(path: str) -> str:
    """Return the name that a clip shares with its transcript."""
    return MICROPHONE.sub("", fold(bare_name(path)))


def pair_beside(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each clip among one folder's files that has its transcript there, with that transcript."""
    known = {fold(name): name for name in names} | {_compose(name): name for name in names}
    for name in filter(is_audio, names):
        stem = os.path.splitext(name)[0]
        stems = _compose(stem), _compose(name), fold(stem), fold(name)
        if found := [known[stem + ending] for stem in stems for ending in ENDINGS if stem + ending in known]:
            yield name, found[0]


class _TextFile(NamedTuple):
    rank: int  # of its ending
    folder: str
    name: str


def _pair_across_folders(root_name: str, tree: Tree, clips: Sequence[str]) -> dict[str, list[str]]:
    """Return each clip's transcripts in the folders without audio. Several are an error when the clip is read.

    A transcript lies in a parallel folder, as txt/p1/a.txt does for wav/p1/a.wav. Or else it has a unique name, and
    does not lie in what may be another speaker's folder.
    """
    texts = _index_text_files(tree)
    places = {(name_of(clip), os.path.dirname(clip)) for clip in clips}  # two microphones' clips share a place
    folder_counts = Counter(stem for stem, _ in places)
    matches = {}
    for clip in clips:
        stem, own = name_of(clip), _split_folder(root_name, os.path.dirname(clip))
        found = [text for text in texts[stem] if _is_parallel(own, _split_folder(root_name, text.folder))]
        if not found and folder_counts[stem] == len(texts[stem]) == 1:
            other = texts[stem][0].folder.removeprefix("../").split("/")[:-1]
            is_flat = len(other) < 2 or SHARED_FOLDER.fullmatch(other[-1]) or PLAIN_FOLDERS.issuperset(own[1:] or own)
            found = texts[stem] if is_flat or _name_owner(other[-1]) == _name_owner(own[-1]) else []
        if found:
            best = min(text.rank for text in found)
            matches[clip] = [text.folder + text.name for text in found if text.rank == best]
    return matches


def _name_owner(folder: str) -> list[str]:
    """Return the words of a folder's name that do not only say what it holds, as ann of ann_txt and of ann_wav."""
    words = re.split(r"[\W_]+", fold(folder))
    return [word for word in words if word not in PLAIN_FOLDERS and not TEXT_FOLDER.fullmatch(word)]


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
                texts[fold(name[: -len(ending)])].append(_TextFile(ENDINGS.index(ending), folder, name))
    return texts


def _is_parallel(folders: list[str], others: list[str]) -> bool:
    """Tell whether the other path has just one name more than this path, or one name in place of another."""
    return any(
        others[:at] + others[at + 1 :] in (folders, folders[:at] + folders[at + 1 :]) for at in range(len(others))
    )


def _compose(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def fold(name: str) -> str:
    """Return a name in one spelling and in lower case."""
    return _compose(name).lower()
