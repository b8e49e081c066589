"""Kaldi's data folders: wav.scp and text, with segments, utt2spk and utt2lang where there are any."""

import hashlib
import os
import sys
from collections.abc import Iterator
from itertools import islice

from ttsstream.errors import DataError, InvalidRow
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.entries import Entry, rows_of
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.json_lines import MAX_ENTRY
from ttsstream_shard.corpus.lines import COMMENT, SAMPLE_LINES, Lines, check_line, sha256_of
from ttsstream_shard.corpus.places import absolute, is_file, is_folder, names_in
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, storable
from ttsstream_shard.corpus.spec import NO_TEXT, Listing, Spec
from ttsstream_shard.corpus.splits import corpus_of
from ttsstream_shard.corpus.times import span_of
from ttsstream_shard.formats.base import Context, CorpusFormat

LABELS = {"utt2spk": "speaker", "utt2lang": "language", "utt2emo": "emotion"}
TABLES = ("wav.scp", "text", "segments", *LABELS, "spk2utt")
TWICE = "\n"  # stands for the values of an id that has several


class Kaldi(CorpusFormat):
    """A Kaldi data folder, with `wav.scp` and `text`.

    `segments`, `utt2spk` or `spk2utt`, `utt2lang` and `utt2emo` are used where they exist, and the utterances' ids
    become the keys. Paths may also start at the recipe's folder, two levels up. A command in `wav.scp` is never run,
    and rejects its rows.
    """

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._folder = spec.path if is_folder(spec.path) else os.path.dirname(spec.path) or "."
        self._paths = _tables_in(self._folder)

    @staticmethod
    def matches(spec: Spec) -> bool:
        """The folder, or its wav.scp, text or segments. With a bar after each id, that is a file list."""
        is_table = os.path.basename(spec.path).lower() in TABLES[:3] and is_file(spec.path)
        folder = os.path.dirname(spec.path) or "." if is_table else spec.path
        if not (is_folder(folder) and "wav.scp" in _tables_in(folder)):
            return False
        return not is_table or any("|" not in _pair(line)[0] for _, line in Lines(spec.path, spec.encoding).sample())

    def read(self, context: Context) -> Listing:
        spec, paths = self.spec, self._paths
        if "text" not in paths and not spec.no_text:
            raise DataError(f"{without_secrets(self._folder)} has a wav.scp, but no file named text. {NO_TEXT}")
        main = ("segments" if "segments" in paths else "wav.scp") if spec.no_text else "text"
        lines, recordings = Lines(paths[main], spec.encoding), self._table("wav.scp")
        if all(map(_is_command, recordings.values())):
            raise DataError(f"{without_secrets(paths['wav.scp'])}: {_command(next(iter(recordings.values()), ''))}")
        segments = self._table("segments") if "segments" in paths else None
        tables = {label: self._table(name, repeats=True) for name, label in LABELS.items() if name in paths}
        if "speaker" not in tables and "spk2utt" in paths:
            tables["speaker"] = self._speakers()
        labels = self.labels(context, corpus_of(self._folder))
        listed = list(islice(recordings.values(), 0, None, 1 + len(recordings) // SAMPLE_LINES))
        files = locate(listed, spec, context.scratch, home=absolute(self._folder), or_above=True)
        texts = [_pair(line)[1] * (main == "text") for _, line in lines.sample()]
        origin, where = self.origin(lines.path, labels, files, [dict.fromkeys(tables, "") | {"text": t} for t in texts])

        def entry(number: int, name: str, text: str) -> Entry:
            recording, span = name, span_of(None)
            if segments is not None:
                recording, *times = _value(segments, name, "segments").split()
                if len(times) != 2:
                    raise InvalidRow("malformed row", f"the segment {name} needs a recording, a start and an end.")
                span = span_of(*times)
            if _is_command(path := _value(recordings, recording, "wav.scp")):
                raise InvalidRow("unreadable audio", _command(path))
            values = {label: _value(tables[label], name, file) for file, label in LABELS.items() if label in tables}
            return Entry(number, path, values | {"text": text * (main == "text")}, span, id=name)

        def entries(notes: Notes) -> Iterator[Entry | Rejection]:
            count = 0
            for number, line in lines:
                name, rest = _pair(line)
                if COMMENT.match(line) and name not in (segments or recordings):
                    continue
                count += name in (segments or recordings)
                try:
                    check_line(line)
                    yield entry(number, name, rest)
                except InvalidRow as error:
                    yield Rejection(lines.path, number, storable(name[:1000]), *error.args)
            if len(segments or recordings) > count:
                names = {_pair(line)[0] for _, line in lines}
                for name in (name for name in segments or recordings if name not in names):
                    detail = f"{storable(name)!r:.200} has no line in this file. Give it one, or remove the utterance."
                    yield Rejection(lines.path, 0, storable(name[:1000]), "empty text", detail)

        reading = f"a Kaldi folder{' with segments' * bool(segments)}, {where}"
        return Listing(labels=labels, reading=reading, rows=rows_of(entries, origin, labels, files))

    def fingerprint(self) -> str:
        return hashlib.sha256("".join(map(sha256_of, self._paths.values())).encode()).hexdigest()

    def _speakers(self) -> dict[str, str]:
        """Return what utt2spk would say. A line here has all of a speaker's utterances."""
        table: dict[str, str] = {}
        for _, line in Lines(self._paths["spk2utt"], self.spec.encoding, MAX_ENTRY):
            speaker, names = _pair(line)
            for name in () if speaker in ("#", "//") else names.split():
                table[name] = speaker if table.get(name, speaker) == speaker else TWICE
        return table

    def _table(self, name: str, *, repeats: bool = False) -> dict[str, str]:
        table: dict[str, str] = {}
        for _, line in Lines(self._paths[name], self.spec.encoding):
            key, value = _pair(line)
            if value and not (COMMENT.match(line) and key in ("#", "//")):
                value = sys.intern(value) if repeats else value
                table[sys.intern(key)] = value if table.get(key, value) == value else TWICE
        return table


def _tables_in(folder: str) -> dict[str, str]:
    """Windows adds .txt to a name, and does not mind its letter case."""
    names = {name.lower(): name for name in names_in(folder)[1]}
    found = {table: names.get(table) or names.get(f"{table}.txt") for table in TABLES}
    return {table: os.path.join(folder, name) for table, name in found.items() if name}


def _pair(line: str) -> tuple[str, str]:
    key, *rest = line.split(None, 1) or [""]
    return key, rest[0].strip() if rest else ""


def _value(table: dict[str, str], key: str, file: str) -> str:
    if (value := table.get(key)) in (None, TWICE):
        cause = "no line" if value is None else "several lines"
        raise InvalidRow("malformed row", f"{file} has {cause} for {key!r:.200}. Give it one.")
    check_line(value or "")
    return value or ""


def _is_command(path: str) -> bool:
    return path.endswith("|")


def _command(line: str) -> str:
    return f"{line!r:.200} is a command, and none is ever run. List the audio files themselves, in any format or rate."
