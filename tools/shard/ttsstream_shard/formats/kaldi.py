"""Kaldi's data folders: wav.scp and text, with segments, utt2spk and utt2lang where there are any."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from ttsstream.errors import DataError, InvalidRow
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.entries import ListEntry, reject
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.filesystem import absolute, is_file, is_folder, names_in
from ttsstream_shard.corpus.json_lines import MAX_ENTRY
from ttsstream_shard.corpus.lines import COMMENT, SAMPLE_LINES, Lines, check_line, sha256_of
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, storable
from ttsstream_shard.corpus.spec import NO_TEXT, Listing, Spec
from ttsstream_shard.corpus.splits import corpus_of
from ttsstream_shard.corpus.times import span_of
from ttsstream_shard.formats.base import Source, SourceContext, hash_texts

LABELS = {"utt2spk": "speaker", "utt2lang": "language", "utt2emo": "emotion"}
TABLES = ("wav.scp", "text", "segments", *LABELS, "spk2utt")
COMMENT_MARKS = ("#", "//")
END_SLACK = 0.5  # seconds, as in Kaldi's extract-segments
ARCHIVE_PLACE = re.compile(r":\d+(\[[\d:,]*\])?$")  # foo.ark:123
TWICE = "\n"  # stands for the values of an id that has several


class Kaldi(Source):
    """A Kaldi data folder, which has the files `wav.scp` and `text`.

    In this example, one line of each file is shown beside the file's name:

    ```text
    data/train/
      wav.scp       utt1 wavs/0001.wav
      text          utt1 Hello there.
      utt2spk       utt1 ann
    ```

    As the source, give the folder. The converter also reads `segments`, `utt2spk` or `spk2utt`, `utt2lang` and
    `utt2emo`, if they exist. Kaldi's utterance ids become the keys.

    A relative path in `wav.scp` may start at the data folder, or at the Kaldi recipe's folder two levels above it. A
    line of `segments` may have a fifth field, which is the channel, counted from 0. A segment may end up to 0.5 seconds
    after the end of its file.

    The converter never runs a command in `wav.scp`, and does not read `ark` archives. It rejects the utterances that
    need either.
    """

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._folder = spec.path if is_folder(spec.path) else os.path.dirname(spec.path) or "."
        self._paths = _tables_in(self._folder)

    @staticmethod
    def matches(spec: Spec) -> bool:
        """Tell whether it is such a folder, or its wav.scp, text or segments. A bar after each id means a file list."""
        is_table = os.path.basename(spec.path).lower() in TABLES[:3] and is_file(spec.path)
        folder = (os.path.dirname(spec.path) or ".") if is_table else spec.path
        if not (is_folder(folder) and "wav.scp" in _tables_in(folder)):
            return False
        return not is_table or any(
            "|" not in _split_id(line)[0] for _, line in Lines(spec.path, spec.encoding).sample()
        )

    def read(self, context: SourceContext) -> Listing:
        spec = self.spec
        if "text" not in self._paths and not spec.no_text:
            raise DataError(f"{without_secrets(self._folder)} has a wav.scp, but no file named text. {NO_TEXT}")
        tables = _KaldiTables(self._paths, spec)
        labels = self.labels(context, corpus_of(self._folder))
        listed = list(islice(tables.recordings.values(), 0, None, 1 + len(tables.recordings) // SAMPLE_LINES))
        files = locate(listed, spec, context.scratch, home=absolute(self._folder), or_above=True)
        files = replace(files, end_slack=END_SLACK)
        sample = [
            dict.fromkeys(tables.labels, "") | {"text": tables.text_of(line)} for _, line in tables.lines.sample()
        ]
        kind = "a Kaldi folder with segments" if tables.segments else "a Kaldi folder"
        return self.make_listing(
            tables.lines.path, tables.read_entries, kind=kind, labels=labels, files=files, sample=sample
        )

    def fingerprint(self) -> str:
        return hash_texts(map(sha256_of, self._paths.values()))


class _KaldiTables:
    """A data folder's files: `lines` has a line for each utterance, and the others are looked up by id."""

    def __init__(self, paths: dict[str, str], spec: Spec) -> None:
        self._paths, self._spec = paths, spec
        utterances = "segments" if "segments" in paths else "wav.scp"
        self.lines = Lines(paths[utterances if spec.no_text else "text"], spec.encoding)
        self.recordings = self._read_table("wav.scp")
        if all(map(_find_fault, self.recordings.values())):
            fault = next(map(_find_fault, self.recordings.values()), "no line has both an id and a path.")
            raise DataError(f"{without_secrets(paths['wav.scp'])}: {fault}")
        self.segments = self._read_table("segments") if "segments" in paths else None
        self.labels = {label: self._read_table(name) for name, label in LABELS.items() if name in paths}
        if "speaker" not in self.labels and "spk2utt" in paths:
            self.labels["speaker"] = self._read_spk2utt()

    def text_of(self, line: str) -> str:
        return "" if self._spec.no_text else _split_id(line)[1]

    def read_entries(self, notes: Notes) -> Iterator[ListEntry | Rejection]:
        """Yield an entry for each line, and then reject the utterances that have no line."""
        utterances, count = self.segments or self.recordings, 0
        for number, line in self.lines:
            name = _split_id(line)[0]
            if name in utterances:
                count += 1
            elif COMMENT.match(line):
                continue
            try:
                yield self._read_entry(number, name, line)
            except InvalidRow as error:
                yield reject(self.lines.path, number, name, error)
        if count < len(utterances):
            listed = {_split_id(line)[0] for _, line in self.lines}
            for name in (name for name in utterances if name not in listed):
                detail = f"{storable(name)!r:.200} has no line in this file. Give it one, or remove the utterance."
                yield reject(self.lines.path, 0, name, InvalidRow("empty text", detail))

    def _read_entry(self, number: int, name: str, line: str) -> ListEntry:
        """Return the entry of the utterance `name` from all the tables, or raise InvalidRow."""
        check_line(line)
        recording, span, channel = name, span_of(None), None
        if self.segments is not None:
            recording, *fields = _look_up(self.segments, name, "segments").split()
            if len(fields) == 3 and re.fullmatch(r"[0-9]{1,4}", fields[2]):
                channel = int(fields.pop())
            if len(fields) != 2:
                needs = "a recording, a start and an end, and may have a channel from 0"
                raise InvalidRow("malformed row", f"the segment {name} needs {needs}. Correct it.")
            span = span_of(*fields)
        path = _look_up(self.recordings, recording, "wav.scp")
        if fault := _find_fault(path):
            raise InvalidRow("unreadable audio", fault)
        values = {
            label: _look_up(self.labels[label], name, file) for file, label in LABELS.items() if label in self.labels
        }
        return ListEntry(number, path, values | {"text": self.text_of(line)}, span, id=name, channel=channel)

    def _read_spk2utt(self) -> dict[str, str]:
        """Return what utt2spk would say. A line here has all of a speaker's utterances."""
        table: dict[str, str] = {}
        for _, line in Lines(self._paths["spk2utt"], self._spec.encoding, MAX_ENTRY):
            speaker, names = _split_id(line)
            if speaker not in COMMENT_MARKS:
                for name in names.split():
                    table[name] = speaker if table.get(name, speaker) == speaker else TWICE
        return table

    def _read_table(self, name: str) -> dict[str, str]:
        table: dict[str, str] = {}
        for _, line in Lines(self._paths[name], self._spec.encoding):
            key, value = _split_id(line)
            if value and key not in COMMENT_MARKS:
                value = sys.intern(value) if name in LABELS else value
                table[sys.intern(key)] = value if table.get(key, value) == value else TWICE
        return table


def _tables_in(folder: str) -> dict[str, str]:
    """Return the path of each table. Windows adds .txt to a name, and does not mind its letter case."""
    names = {name.lower(): name for name in names_in(folder)[1]}
    found = {table: names.get(table) or names.get(f"{table}.txt") for table in TABLES}
    return {table: os.path.join(folder, name) for table, name in found.items() if name}


def _split_id(line: str) -> tuple[str, str]:
    key, *rest = line.split(None, 1) or [""]
    return key, rest[0].strip() if rest else ""


def _look_up(table: dict[str, str], key: str, file: str) -> str:
    """Return an id's value, or raise InvalidRow unless the file has just one."""
    if key not in table or table[key] == TWICE:
        cause = "several lines" if key in table else "no line"
        raise InvalidRow("malformed row", f"{file} has {cause} for {key!r:.200}. Give it one.")
    check_line(table[key])
    return table[key]


def _find_fault(path: str) -> str | None:
    """Return the cause and the fix if a value in wav.scp is no file's path."""
    if path.endswith("|"):
        return f"{path!r:.200} is a command, and none is ever run. List the audio files themselves, in any format."
    if ARCHIVE_PLACE.search(path):
        return (
            f"{path!r:.200} is an offset in a Kaldi ark archive, which is not read. Write a WAV file for each id, "
            "with Kaldi's wav-copy or with kaldiio, and list those files in wav.scp."
        )
    return None
