"""A folder of audio files, each with its transcript in a file beside it."""

import hashlib
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from ttsstream.errors import DataError
from ttsstream.format.foreign import how_to_take
from ttsstream.format.unusable import Unusable
from ttsstream.utils.text_files import open_text
from ttsstream_shard.corpus.files import AUDIO_EXTENSIONS, Files, existing
from ttsstream_shard.corpus.lines import MAX_LINE, check_line, list_at
from ttsstream_shard.corpus.precomputed import clips_and_tracks
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Origin, Row, storable
from ttsstream_shard.corpus.spec import NO_TEXT, Listing, Spec
from ttsstream_shard.formats.base import Context, CorpusFormat

ENDINGS = (".normalized.txt", ".txt", ".lab")  # the first is LibriTTS's
TIMED = re.compile(r"\s*[\d.]+\s+[\d.]+\s")


class Folder(CorpusFormat):
    @staticmethod
    def matches(spec: Spec) -> bool:
        return os.path.isdir(list_at(spec.path))

    def read(self, context: Context) -> Listing:
        spec, folder = self.spec, os.path.abspath(self.spec.path)
        if not self._names and (tar := next(Path(folder).rglob("*.tar"), None)):
            tars = os.path.join(spec.path, "*.tar" if tar.parent == Path(folder) else "**/*.tar")
            raise DataError(f"{spec.path} holds no audio files, but tars. {how_to_take(tars)}")
        if not self._names and spec.no_text:
            raise DataError(f"{spec.path} holds no audio, and no dataset. Give the folder with the recordings.")
        if not spec.no_text and not any(_transcript_file(folder, name) for name in self._names):
            raise DataError(
                f"{spec.path} holds no audio with a .txt or .lab file of the same name beside it, and no dataset. "
                f"Give the path of its file list. {NO_TEXT}"
            )
        labels = self.labels(context, os.path.basename(folder))
        clips, tracks = clips_and_tracks(spec, Files(folder))
        origin = Origin(
            name=spec.path, clips=clips, tracks=tracks, phonemized=bool(spec.phonemized), assumed=labels.assumed(())
        )

        def rows(notes: Notes) -> Iterator[Row | Rejection]:
            for number, name in enumerate(self._names, 1):
                try:
                    if storable(name) != name:
                        raise Unusable("not UTF-8", "the file's name has bytes that are no text. Rename it.")
                    text = "" if spec.no_text else _transcript(folder, name, spec.encoding)
                except Unusable as error:
                    yield Rejection(spec.path, number, storable(name), *error.args)
                else:
                    yield Row(origin=origin, line=number, audio=name, text=text, **labels.of(name, {}))

        reading = f"a folder of audio{' with transcripts beside it' * (not spec.no_text)}{labels.describe(())}"
        return Listing(labels=labels, reading=reading, rows=rows)

    def fingerprint(self) -> str:
        return hashlib.sha256(os.fsencode("\n".join(self._names))).hexdigest()

    @cached_property
    def _names(self) -> list[str]:
        return sorted(_audio_files(os.path.abspath(self.spec.path)))


def _audio_files(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(f for f in folders if f[0] != "." and os.path.realpath(f"{parent}/{f}") not in seen)
        for name in names:
            if name.lower().endswith(AUDIO_EXTENSIONS) and not name.startswith("."):  # macOS leaves ._NAME.wav
                yield Path(parent, name).relative_to(folder).as_posix()


def _transcript_file(folder: str, name: str) -> str | None:
    stems = os.path.splitext(name)[0], name
    return next(filter(None, (existing(f"{folder}/{stem}{end}") for stem in stems for end in ENDINGS)), None)


def _transcript(folder: str, name: str, encoding: str | None) -> str:
    if not (path := _transcript_file(folder, name)):
        raise Unusable("empty text", f"{name} has no .txt or .lab file beside it. Add one, or move the clip.")
    try:
        with open(path, "rb") as file:
            lines = open_text(file, encoding).read(4 * MAX_LINE).lstrip("\ufeff").strip().splitlines()
    except (OSError, UnicodeError) as error:
        raise Unusable("not UTF-8", f"cannot read {path}: {error}. Save it again, as UTF-8.") from None
    check_line(text := " ".join(line.strip() for line in lines if line.strip()))
    if re.match(r"0(\.0*)?\s+[\d.]+\s", text) or (len(lines) > 1 and all(TIMED.match(line) for line in lines)):
        raise Unusable("malformed row", f"{path} holds timed labels, not a transcript. Put the text into a .txt file.")
    return text
