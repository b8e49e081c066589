"""A folder of audio files with their transcripts, or a pattern that picks some of its clips."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from ttsstream.errors import DataError, DeniedError, InvalidRow, SettingsError, some
from ttsstream.format.foreign import how_to_take
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.clip_records import ClipRecords
from ttsstream_shard.corpus.entries import ListEntry, reject, row_of, speaker_in_path
from ttsstream_shard.corpus.files import AudioFolder, drop_originals, is_audio
from ttsstream_shard.corpus.filesystem import (
    absolute,
    expand_pattern,
    is_folder,
    is_pattern,
    is_url,
    names_in,
    parent_of,
    walk,
)
from ttsstream_shard.corpus.lines import LIST_NAME, list_at
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Row, note, note_unused, storable
from ttsstream_shard.corpus.spec import NO_TEXT, Listing, Spec
from ttsstream_shard.corpus.splits import find_split_folders
from ttsstream_shard.corpus.subtitles import Subtitles
from ttsstream_shard.corpus.transcripts import MICROPHONE, TEXT_FOLDER, Transcripts, name_of, pair_beside
from ttsstream_shard.formats.base import FOR_LISTS, Source, SourceContext, hash_texts
from ttsstream_shard.formats.rivals import drop_datasets, find_other_audio, find_other_texts

NO_LIST = re.compile(r"(?i)(.*/)?(readme|licen[cs]e|copying)[^/]*")
TEXT_ENDING = re.compile(r"(?i)(\.normalized)?\.(txt|lab|srt|vtt|json)$")
DATA_ENDING = re.compile(r"(?i)\.(np[yz]|pth?|textgrid|[ct]sv|jsonl|md|pdf|png|jpe?g)$")


class ClipFolder(Source):
    """A folder of clips, in which each clip has a transcript, [subtitles](#subtitles) or a JSON file.

    In this example, a text file's content is shown beside its name:

    ```text
    corpus/
      0001.wav
      0001.txt      Hello there.
      more/
        0002.flac
        0002.json   {"text": "Good morning.", "speaker": "ann"}
    ```

    As the source, give the folder. The converter searches its subfolders too.

    **Transcripts.** A clip's transcript can be in any of these places:

    - a `.normalized.txt`, `.txt` or `.lab` file with the clip's name, beside the clip
    - a line of a `.trans.txt` file in the clip's folder, as in LibriSpeech
    - a file in a parallel tree of folders, such as `txt/` beside `wav/`

    The converter removes a clip id from the start of a transcript, and word timings from its end.

    **JSON files.** A `.json` file with the clip's name is read with the usual [names of fields](#names-of-fields). It
    gives the text if the clip has no transcript, or if `--columns` names the field with the text. If the clip has a
    transcript or subtitles, the JSON file is used only if it has a speaker, an emotion or a split, or if you pass
    `--columns`. Whisper's JSON output has none of these three fields.

    **Speakers and splits.** If the paths have the form `READER/BOOK/READER_BOOK_NUMBER`, all in digits, READER is the
    speaker. If there is a subfolder such as `train/` or `train-clean-100/`, the subfolders beside it, such as `dev/`
    and `test/`, give the other splits.

    **Two files for one transcript.** If `NAME_mic1` and `NAME_mic2` share a transcript, only the first is used. If a
    video or an M4A file shares its transcript with a plain audio file, such as a WAV, only the plain audio file is
    used.

    For a rejected clip, the reported line number is the clip's position among the sorted files.
    """

    settings = FOR_LISTS - {"audio_root"}

    @staticmethod
    def matches(spec: Spec) -> bool:
        """Tell whether it is a folder of clips with their transcripts beside them, whatever lists it holds too."""
        if not is_folder(list_at(spec.path)):
            return False
        if spec.no_text:
            return any(any(map(is_audio, names)) for _, names in walk(spec.path))
        return any(any(pair_beside(names)) for _, names in walk(spec.path))

    @staticmethod
    def takes_all(paths: Sequence[str]) -> bool:
        return all(map(is_audio, paths))

    def read(self, context: SourceContext) -> Listing:
        spec, folder, names = self.spec, self._root, self._names
        records = ClipRecords(folder, self._files, names, self._has_text, spec)
        texts = {"transcripts": self._transcripts, "subtitles": self._subtitles.files, "JSON": records.files}
        if not names or not (any(texts.values()) or spec.no_text):
            raise self._refusal()
        if not is_pattern(spec.path) and is_folder(spec.path):  # otherwise the user has picked the clips
            self._check_one_reading(records)
        labels = self.labels(context, os.path.basename(without_secrets(folder)))
        if records.files:
            labels.used |= {"columns", "text_field"}
        files = AudioFolder(folder, scratch=str(context.scratch))
        origin = self.make_origin(without_secrets(spec.path), labels, files, records.sample_labels, records.extras)
        splits = {} if "split" in spec.model_fields_set else find_split_folders(names)

        def read_clip(number: int, name: str, notes: Notes) -> Iterator[Row | Rejection]:
            for entry in self._read_entries(number, name, records, notes):
                if isinstance(entry, Rejection):
                    yield entry
                    continue
                entry.values = {**speaker_in_path(f"{folder}/{name}", labels), **entry.values}
                entry.split = splits.get(name.partition("/")[0], entry.split)
                yield row_of(entry, origin, labels, notes, f"{folder}/{name}" if is_url(folder) else None)

        def rows(notes: Notes) -> Iterator[Row | Rejection]:
            takes = [MICROPHONE.sub("", os.path.splitext(name)[0]) for name in names]
            for number, name in enumerate(names, 1):
                is_same_take = number > 1 and takes[number - 1] == takes[number - 2]
                if is_same_take and self._transcripts.is_shared_by_microphones(name):
                    note(notes, "clips of a further microphone were left out (a pattern can pick them)", name)
                    continue
                try:
                    yield from read_clip(number, name, notes)
                except InvalidRow as error:
                    yield reject(origin.name, number, name, error)
            note_unused(notes, records.find_unused(), origin.name)
            yield from self._account_for_other_files(notes, origin.name)

        listed = speaker_in_path(f"{folder}/{names[0]}", labels)
        kinds = " and ".join(kind for kind, found in texts.items() if found)
        reading = f"a folder of audio with {kinds}" if kinds else "a folder of audio"
        reading += labels.describe([listed, *records.sample_labels])
        if listed:
            reading += ", speakers by their folders"
        if splits:
            reading += ", splits by their folders"
        return Listing(labels=labels, reading=reading, rows=rows)

    def fingerprint(self) -> str:
        return hash_texts(["\n".join(self._names)])

    @cached_property
    def _root(self) -> str:
        path = self.spec.path
        return absolute(os.path.dirname(re.split(r"[*?\[{]", path)[0]) if is_pattern(path) else path)

    @cached_property
    def _tree(self) -> dict[str, list[str]]:
        return dict(walk(self._root))

    @cached_property
    def _files(self) -> list[str]:
        return [folder + name for folder, names in self._tree.items() for name in names]

    @cached_property
    def _chosen(self) -> list[str]:
        """The paths under the root that the pattern stands for, or else all audio files."""
        if not is_pattern(self.spec.path):
            return list(filter(is_audio, self._files))
        root = self._root.removeprefix("file://") + "/"
        paths = (absolute(path).removeprefix(root) for path in expand_pattern(self.spec.path))
        return [path for path in paths if not os.path.basename(path).startswith(".")]

    @cached_property
    def _names(self) -> list[str]:
        """The clips' paths under the root, sorted."""
        if is_pattern(self.spec.path):
            return sorted(self._chosen)
        clips = drop_originals(self._chosen, lambda clip: os.path.splitext(clip)[0])
        return sorted(drop_originals(clips, self._transcripts.file_of))

    @cached_property
    def _lists(self) -> list[str]:
        """The files whose names may be a list's, those at the top first."""
        lists = (
            name for name in drop_datasets(self._files) if LIST_NAME.fullmatch(name) and not NO_LIST.fullmatch(name)
        )
        return sorted(lists, key=lambda name: (name.count("/"), name))

    @cached_property
    def _transcripts(self) -> Transcripts:
        """Those under the root, or else those in a folder such as txt/ beside the root."""
        transcripts = Transcripts(self._root, {} if self.spec.no_text else self._tree, self._chosen, self.spec.encoding)
        if transcripts or self.spec.no_text or not self._chosen:
            return transcripts
        parent, tree = parent_of(self._root), dict(self._tree)
        with suppress(OSError, DeniedError):
            for name in filter(TEXT_FOLDER.fullmatch, names_in(parent)[0]):
                tree.update((f"../{name}/{folder}", names) for folder, names in walk(f"{parent}/{name}"))
        return Transcripts(self._root, tree, self._chosen, self.spec.encoding)

    @cached_property
    def _subtitles(self) -> Subtitles:
        return Subtitles(self._root, () if self.spec.no_text else self._files, self._names, self.spec.encoding)

    def _read_entries(
        self, number: int, name: str, records: ClipRecords, notes: Notes
    ) -> Iterable[ListEntry | Rejection]:
        """Return what the files beside a clip say of it, or raise InvalidRow."""
        if storable(name) != name:
            raise InvalidRow("not UTF-8", "the file's name has bytes that are no text. Rename it.")
        if self._subtitles.are_used(name, self._transcripts, notes):
            return self._subtitles.cut_recording(records.read_entry(number, name, notes, ""), self.spec.speaker, notes)
        if self.spec.no_text:
            return [records.read_entry(number, name, notes, "")]
        if records.gives_text(name):
            return [records.read_entry(number, name, notes)]
        return [records.read_entry(number, name, notes, self._transcripts.read(name))]

    def _has_text(self, name: str) -> bool:
        """Tell whether a clip can do without the text of a JSON file."""
        return self.spec.no_text or name in self._transcripts or name in self._subtitles.files

    def _check_one_reading(self, records: ClipRecords) -> None:
        """Refuse a folder that holds another corpus too, or a list that contradicts its JSON or its subtitles."""

        def read_text(clip: str) -> str:
            with suppress(InvalidRow):
                if records.gives_text(clip):
                    return records.read_entry(0, clip, {}).values.get("text", "")
                return self._transcripts.read(clip)
            return ""

        if other := find_other_audio(self._root, drop_datasets(self._files), self._names):
            raise self._show_readings(other, "**/*" + os.path.splitext(other)[1])
        if self.spec.no_text or all(name in self._transcripts for name in (*records.files, *self._subtitles.files)):
            return
        if other := find_other_texts(self._root, self._lists, self._names, read_text, self.spec.encoding):
            raise self._show_readings(other, other)

    def _show_readings(self, other: str, source: str) -> SettingsError:
        """Return the error that offers the clips, or the `source` under the root that has the `other` file."""
        endings = ",".join(sorted({os.path.splitext(name)[1] for name in self._names}))
        clips = f"**/*{{{endings}}}" if "," in endings else f"**/*{endings}"
        path = without_secrets(self.spec.path)
        for_other, for_clips = (shlex.quote(storable(os.path.join(path, each))) for each in (source, clips))
        return SettingsError(
            f"{path} can be read in two ways. For {storable(other)}, give {for_other} as the source. For clips such as "
            f"{storable(self._names[0])} with the files beside them, give {for_clips}."
        )

    def _account_for_other_files(self, notes: Notes, source: str) -> Iterator[Rejection]:
        """Reject or name the files that have a text but are no clips. A pattern leaves them out on purpose."""
        if is_pattern(self.spec.path):
            return
        clips, stems = set(self._names), {os.path.splitext(name)[0] for name in self._names}
        clip_names, files = set(map(name_of, stems)), set(self._files)
        texts = {name_of(TEXT_ENDING.sub("", file)) for file in self._files if TEXT_ENDING.search(file)}
        for number, file in enumerate(self._files, 1):
            stem = os.path.splitext(file)[0]
            if file in clips or TEXT_ENDING.search(file) or DATA_ENDING.search(file) or name_of(stem) not in texts:
                continue
            if is_audio(file):
                note(notes, "originals were left out beside the clips that were made of them", storable(file))
            elif name_of(stem) not in clip_names and not files.isdisjoint((f"{stem}.txt", f"{stem}.lab")):
                detail = "it has a transcript, but its ending is no known audio's. Convert it to WAV, or move it away."
                yield reject(source, number, file, InvalidRow("unreadable audio", detail))
            elif stem not in stems:
                note(notes, "files with a transcript were left out, as their endings are no audio's", storable(file))
        self._subtitles.note_unpaired(notes)

    def _refusal(self) -> DataError:
        """Return the error for a folder without usable clips, which names what it holds instead."""
        path, files = self.spec.path, self._files
        if not self._names and (tar := next((name for name in files if name.endswith(".tar")), None)):
            tars = os.path.join(path, "**/*.tar" if "/" in tar else "*.tar")
            return DataError(f"{path} holds no audio files, but tars. {how_to_take(tars)}")
        if self.spec.no_text:
            return DataError(f"{path} holds no audio, and no dataset. Give the folder with the recordings.")
        fix = "Give the path of its file list."
        if lists := self._lists:
            example = f"ttsstream-shard {shlex.quote(os.path.join(path, lists[0]))}"
            fix = f"It has the lists {some(lists)}: give those, as in {example}."
        return DataError(
            f"{path} holds no audio with a .txt, .lab, .srt, .vtt or .json file of the same name, and no dataset. "
            f"{fix} {NO_TEXT}"
        )


class AnyFolder(ClipFolder):
    """A folder that matches none of the kinds above. The converter tries to read it as a [folder](#folder) of clips.

    If the folder holds file lists in place of transcripts, the converter stops with an error that names those file
    lists. Give them as the sources.
    """

    @staticmethod
    def matches(spec: Spec) -> bool:
        return is_folder(list_at(spec.path))
