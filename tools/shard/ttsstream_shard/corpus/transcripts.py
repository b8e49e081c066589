"""Where a folder keeps the transcript of each of its clips, and in which encoding."""

import io
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ttsstream.errors import DataError, InvalidRow, some
from ttsstream.writing import UNDECODED, open_text, without_secrets
from ttsstream_shard.corpus.files import AUDIO_EXTENSIONS
from ttsstream_shard.corpus.lines import MAX_LINE, check_line, read_lines
from ttsstream_shard.corpus.places import read_file

ENDINGS = (".normalized.txt", ".txt", ".lab")  # the first is LibriTTS's
SHARED = ".trans.txt"  # LibriSpeech's, with a line for each clip of its folder
TIMED = re.compile(r"\s*[\d.]+\s+[\d.]+\s")
MICROPHONE = re.compile(r"_mic(\d)$")  # VCTK's clips have it, and its transcripts do not
Tree = Mapping[str, Sequence[str]]  # the files of each folder, which is "" or "a/b/"


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_EXTENSIONS)


def beside(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the clips of one folder that have a transcript in it, with that."""
    known = {_folded(name): name for name in names} | {unicodedata.normalize("NFC", name): name for name in names}
    for name in filter(is_audio, names):
        stems = [spell(stem) for spell in (_composed, _folded) for stem in (os.path.splitext(name)[0], name)]
        if found := next((known[stem + end] for stem in stems for end in ENDINGS if stem + end in known), None):
            yield name, found


class Transcripts:
    """Those beside the clips, or else a chapter's, or else those in folders that have no audio."""

    def __init__(self, root: str, tree: Tree, clips: Sequence[str], encoding: str | None) -> None:
        self._root, self._encoding = root, encoding
        self._files = {folder + clip: [folder + text] for folder, names in tree.items() for clip, text in beside(names)}
        self._lines = {} if self._files else dict(self._shared(tree))
        self._files = self._files or ({} if self._lines else _apart(os.path.basename(root), tree, clips))
        self._files = {clip: self._files[clip] for clip in clips if clip in self._files}
        self._contents = {path: self._bytes(path) for paths in self._files.values() for path in paths[:1]}
        self._is_legacy = self._settle_encoding()

    def __bool__(self) -> bool:
        return bool(self._files or self._lines)

    def is_shared_by_microphones(self, clip: str) -> bool:
        return any("_mic" not in os.path.basename(path) for path in self._files.get(clip, ()) if "_mic" in clip)

    def text(self, clip: str) -> str:
        """Or raise InvalidRow."""
        if (text := self._lines.get(os.path.splitext(clip)[0])) is not None:
            check_line(text)
            return text
        if not (paths := self._files.get(clip)):
            raise InvalidRow("empty text", f"{clip} has no .txt or .lab file beside it. Add one, or move the clip.")
        if len(paths) > 1:
            raise InvalidRow("malformed row", f"{some(paths, 3)} all fit {clip}. Move the others out of the folder.")
        path = without_secrets(os.path.join(self._root, paths[0]))
        try:
            if isinstance(data := self._contents[paths[0]], OSError):
                raise data
            lines = self._decoded(data).lstrip("\ufeff").strip().splitlines()
        except (OSError, UnicodeError) as error:
            raise InvalidRow("not UTF-8", f"cannot read {path}: {error}. Save it again, as UTF-8.") from None
        check_line(text := " ".join(line.strip() for line in lines if line.strip()))
        if re.match(r"0(\.0*)?\s+[\d.]+\s", text) or (len(lines) > 1 and all(TIMED.match(line) for line in lines)):
            raise InvalidRow(
                "malformed row", f"{path} holds timed labels, not a transcript. Put the text into a .txt file."
            )
        return text

    def _shared(self, tree: Tree) -> Iterator[tuple[str, str]]:
        for path in (folder + name for folder, names in tree.items() for name in names if name.endswith(SHARED)):
            for _, line in read_lines(os.path.join(self._root, path), self._encoding):
                clip, *text = line.split(None, 1) or [""]
                yield os.path.join(os.path.dirname(path), clip), "".join(text).strip()

    def _bytes(self, name: str) -> bytes | OSError:
        root, most = os.path.dirname(self._root) if name.startswith("../") else self._root, 4 * MAX_LINE + 8
        try:
            return read_file(f"{root}/{name.removeprefix('../')}", most)
        except OSError as error:
            return error

    def _settle_encoding(self) -> bool:
        """Tell whether the folder is in `--encoding`. A short text alone may be valid UTF-8 by chance."""
        bad = [name for name, data in self._contents.items() if isinstance(data, bytes) and not _is_unicode(data)]
        if not self._encoding and len(bad) > max(1, len(self._contents) // 20):
            raise DataError(
                f"{without_secrets(os.path.join(self._root, bad[0]))}: {len(bad):,} transcripts are not UTF-8. "
                "Save them as that, or name their encoding, as in --encoding gbk."
            )
        return bool(bad and self._encoding)

    def _decoded(self, data: bytes) -> str:
        text = open_text(io.BytesIO(data), self._encoding).read()
        if self._is_legacy and self._encoding and not UNDECODED.search(plain := data.decode(errors="surrogateescape")):
            # Pairs of bytes that are one character in either encoding. Longer sequences do not arise by chance.
            legacy = data.decode(self._encoding, "surrogateescape")
            if len(legacy) == len(plain) and not plain.isascii() and not UNDECODED.search(legacy):
                return legacy
        return text


def _is_unicode(data: bytes) -> bool:
    try:
        return data.isascii() or not UNDECODED.search(open_text(io.BytesIO(data)).read())
    except UnicodeError:
        return True  # it has a byte order mark, and is rejected by itself


def _apart(root: str, tree: Tree, clips: Iterable[str]) -> dict[str, list[str]]:
    """Pair clips with the files of a like tree of folders, as txt/p1/a.txt with wav/p1/a.wav, or by a unique name."""
    texts = defaultdict(list)
    for folder, names in tree.items():
        for name in () if any(map(is_audio, names)) else names:
            if end := next((end for end in ENDINGS if name.lower().endswith(end)), None):
                texts[_folded(name[: -len(end)])].append((ENDINGS.index(end), folder, name))
    stems = {clip: MICROPHONE.sub("", _folded(os.path.splitext(os.path.basename(clip))[0])) for clip in clips}
    folders = Counter(stem for stem, _ in {(stem, os.path.dirname(clip)) for clip, stem in stems.items()})
    paired, with_audio = {}, {os.path.basename(os.path.dirname(clip)) for clip in stems}

    def parts(folder: str) -> list[str]:
        return os.path.normpath(f"{root}/{folder}").split("/")

    twins = {
        clip: [each for each in texts.get(stem, []) if _is_twin(parts(os.path.dirname(clip)), parts(each[1]))]
        for clip, stem in stems.items()
    }
    with_twin = {os.path.dirname(clip) for clip, fitting in twins.items() if fitting}
    for clip, stem in stems.items():
        namesakes, fitting = texts.get(stem, []), twins[clip]
        # Where a folder's transcripts lie in its twin, a namesake elsewhere is another speaker's.
        is_unique = os.path.dirname(clip) not in with_twin and folders[stem] == len(namesakes) == 1
        if is_unique and parts(namesakes[0][1])[-1] not in with_audio:
            fitting = namesakes
        if fitting:
            paired[clip] = [folder + name for rank, folder, name in fitting if rank == min(fitting)[0]]
    return paired


def _is_twin(folders: list[str], others: list[str]) -> bool:
    """The others have one name in place of one of these, or beside them."""
    return any(
        others[:at] + others[at + 1 :] in (folders, folders[:at] + folders[at + 1 :]) for at in range(len(others))
    )


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    return _composed(name).lower()
