"""Reads records whose fields have names: the one step from a row of any source to its entry."""

import json
import os
import re
import shlex
import string
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from ttsstream.errors import DataError, InvalidRow, SettingsError, some
from ttsstream.format.fields import OWN_PREFIX, TEXT_AND_LABELS, FieldMap, Record, as_text, bare, flatten
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus import embedded
from ttsstream_shard.corpus.audio_fields import AudioFields
from ttsstream_shard.corpus.columns import BY_NAME, mostly
from ttsstream_shard.corpus.entries import ListEntry, reject
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.lines import check_line
from ttsstream_shard.corpus.numbers import find_decimal_mark, write_plainly
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import storable
from ttsstream_shard.corpus.spec import NO_AUDIO, NO_TEXT, Spec
from ttsstream_shard.corpus.splits import split_named
from ttsstream_shard.corpus.spreadsheets import check_cells
from ttsstream_shard.corpus.time_codes import check_untimed
from ttsstream_shard.corpus.times import TimeFields, find_unread_times
from ttsstream_shard.corpus.without_audio import NameFields, narrow_integers

TEXT_FILE = re.compile(r"(?i)(?=\S*$|.*[/\\]).*\.(txt|text|lab|trn)")  # "Open notes.txt" is a sentence
OTHER_FILE = re.compile(r"(?i)\S*\.(textgrid|json|srt|vtt|xml|csv|npy|pt|phn|wrd|wav|flac|mp3)|(?=.*/).*\.[a-z]\w{1,7}")
ALWAYS_READ = ("json", "id", *embedded.RATE_NAMES)  # the fields that have a use beside the roles
GIVE_AUDIO = "Give a path under audio_filepath or audio, encoded bytes, or an array with its sample_rate."


class RecordReader:
    """Reads the records of one source, as a `sample` of them suggests. A record may lack a field that another has.

    Making one raises a DataError or a SettingsError if the sample shows that the whole source would be misread.

    Attributes:
        fields: What the user has said of the fields.
        extras: The user's own columns, as NAME:KIND.
        sound_field: The field that holds the audio itself in the sample, if one does.
        sample_paths: The paths in the sample, of the records that do not bring their audio along.
        sample_labels: The texts and the labels in the sample.
    """

    def __init__(self, spec: Spec, sample: Sequence[Record] = (), fields: FieldMap | None = None) -> None:
        self._spec, self._place = spec, without_secrets(spec.path)
        self.fields = fields or FieldMap.parse(spec.columns, spec.text_field)
        self.extras, self._given_as_skipped = self.fields.own, self.fields.skipped
        sample = list(map(flatten, sample))  # it may hold audio, so it is not kept
        self._names = dict.fromkeys(tuple(record) for record in sample)  # of the records so far
        self._needs_object = lru_cache(256)(self.needs)
        self._audio = NameFields(self.fields, sample) if spec.no_audio else AudioFields(spec, self.fields, sample)
        self.sound_field = self._audio.sound_field
        self.fields = self._skip_misleading_fields(sample)
        # Records with audio of their own, or with none, share no file, even under one name.
        paths = [self._audio.path_in(each) if self._names_file(each) else str(n) for n, each in enumerate(sample)]
        self._times = TimeFields(self.fields, sample, paths, spec.decimal_mark)

        values = list(map(self.fields.read, sample))
        self.sample_labels = [{name: each[name] for name in each if name not in self.extras} for each in values]
        self._decimal_marks = {
            column: spec.decimal_mark or find_decimal_mark(each.get(column) for each in values)
            for column in self.extras
        }
        texts = [each["text"] for each in values if each.get("text") and not spec.no_text]
        self._texts_are_files = mostly(list(map(TEXT_FILE.fullmatch, texts)))
        splits = filter(None, (self.fields.first(record, "split")[1] for record in sample))
        self._has_splits = mostly([split_named(str(split)) for split in splits])  # else they may be folds, or anything

        with_paths = [each for each in sample if self._audio.path_in(each) and self._names_file(each)]
        self.sample_paths = list(map(self._audio.path_in, with_paths))
        self._check_named_fields()
        self._check_texts(with_paths or sample)
        self._check_speakers(sample)
        self._check_unread_times(with_paths)

    def path(self, record: Record) -> str:
        """Return the path of a record's audio, or else its id, or else an empty text."""
        return self._audio.path_in(flatten(record))

    def read_entry(self, line: int, record: Record, audio: str | None = None) -> ListEntry:
        """Return a record's entry, or raise InvalidRow. `audio` is its clip's path, unless the record gives that."""
        # An unused object, such as the times of the words, may have other names in each record, which would be slow.
        unused = {name: None for name in record if isinstance(record[name], dict) and not self._needs_object(name)}
        record = flatten({**record, **unused})
        self._names[tuple(record)] = None
        values = self.fields.read(record)
        labels = {name: values[name] for name in TEXT_AND_LABELS if values.get(name)}
        entry = ListEntry(line, self._audio.path_in(record) if audio is None else audio, labels)
        for text in (entry.audio, *labels.values()):
            check_line(text)
        try:
            entry.extras = tuple(self._read_own_column(column, values) for column in self.extras)
            entry.span, entry.in_samples, entry.may_be_cut = self._times.read(record)
        except SettingsError as error:  # a number has two readings
            raise SettingsError(f"{self._place}:{line}: {error}") from None
        if not self._spec.no_text:
            self._read_text(entry, record)
        elif self._spec.is_no_text_inferred and values.get("text"):
            raise SettingsError(
                f"{self._place}:{line}: this row has a text, but the first rows have none, so it would be lost. "
                "Give every row a text, or pass --no-text to leave the texts out."
            )
        entry.split = self._read_split(record)
        entry.place = values.get("pitch")
        if audio is None and (sound_field := self._audio.sound_field_of(record)):
            entry.sound = embedded.encode_sound(record, sound_field)
        elif not entry.audio and not self._spec.no_audio:
            raise InvalidRow("missing audio", f"it has no audio. {GIVE_AUDIO} {NO_AUDIO}")
        return entry

    def read_or_reject(
        self, list_path: str, line: int, record: Record | InvalidRow, audio: str | None = None
    ) -> ListEntry | Rejection:
        """Return a record's entry or its rejection. A record that could not be parsed comes as its error."""
        if isinstance(record, InvalidRow):
            return reject(list_path, line, audio or "", record)
        try:
            return self.read_entry(line, record, audio)
        except InvalidRow as error:
            return reject(list_path, line, audio or self.path(record), error)

    def needs(self, name: str) -> bool:
        """Tell whether a field or one inside it may be read, so that a table's other columns can be left alone."""
        chosen = dict(self.fields.choose([*self._all_names(), name]))
        chosen["audio"] = self._audio.list_needed(chosen.get("audio", []))
        needed = {*chain.from_iterable(chosen.values()), *self.fields.named.values(), *ALWAYS_READ}
        return name.partition(".")[0] in {each.partition(".")[0] for each in needed}

    def find_roles(self, names: Sequence[str]) -> dict[str, str]:
        """Return the role or the own column that each of these fields gives. An unused field is left out."""
        chosen = dict(self.fields.choose(names))
        if not self._times.are_read(chosen):
            chosen.pop("start", None)
            chosen.pop("end", None)
        if not self._has_splits:
            chosen.pop("split", None)
        if "text" in chosen:
            chosen.pop("text file", None)
        if self._spec.no_audio and self._spec.no_text:  # which the first rows may have suggested wrongly
            chosen.pop("text", None)
        if self._audio.path_field:
            chosen["audio"] = [self._audio.path_field]
        roles = {fields[0]: column for column, fields in chosen.items()}
        return roles | {self.sound_field: "audio"} if self.sound_field else roles

    def find_unused(self) -> list[str]:
        """Return the fields of the records so far that nothing is taken from."""
        names = self._all_names()
        used = {*self.find_roles(names), *self._given_as_skipped, *ALWAYS_READ}
        used |= {name.partition(".")[0] for name in used}  # the rest of an object is no news, unless that is `json`
        outer = (name if name.startswith("json.") else name.partition(".")[0] for name in names)
        return [name for name in dict.fromkeys(outer) if name and name not in used and not name.startswith("__")]

    def _names_file(self, record: Record) -> bool:
        return not (self._spec.no_audio or self._audio.sound_field_of(record))

    def _all_names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self._names for name in names))

    def _check_named_fields(self) -> None:
        names = self._all_names()
        for column, name in self.fields.named.items():
            is_needed = not (column == "text" and self._spec.no_text)
            if names and is_needed and column not in self.fields.choose(names) and name != self.sound_field:
                raise DataError(f"{self._place} has no field {name!r} for its {column}. Name one of {some(names, 30)}.")

    def _skip_misleading_fields(self, sample: Sequence[Record]) -> FieldMap:
        """Return the fields without a `words` that is no text, such as a count, and a `voice` that names the clips.

        Without audio, a `length` is left out too, since it usually counts tokens.
        """
        names = self._all_names()
        skipped = [name for name in self.fields.choose(names).get("speaker", ()) if name == self._audio.path_field]
        for name in names:
            if bare(name) == "words" and not any(as_text(each.get(name)).strip(string.digits) for each in sample):
                skipped.append(name)
            if bare(name) == "length" and self._spec.no_audio:
                skipped.append(name)
        return replace(self.fields, skipped=(*self.fields.skipped, *skipped))

    def _check_texts(self, sample: Sequence[Record]) -> None:
        """Refuse texts that are paths, unless they lead to transcripts."""
        are_paths, text = [], ""
        for record in () if self._spec.no_text else sample:
            if text := self.fields.read(record).get("text", ""):
                name = os.path.basename(stem_of(self._audio.path_in(record)))
                are_paths.append(OTHER_FILE.fullmatch(text) or text.endswith(f"/{name}"))
        if mostly(are_paths) and not self._texts_are_files:
            raise DataError(
                f"{self._place}: its texts are names of files, such as {text!r:.80}. "
                f"List the texts themselves or their .txt files, or name their column with --columns. {NO_TEXT}"
            )

    def _check_speakers(self, sample: Sequence[Record]) -> None:
        """Refuse speakers that are objects or lists, since all rows would get one made-up name."""
        if any(labels.get("speaker") for labels in self.sample_labels):
            return
        for name, value in (self.fields.first(record, "speaker") for record in sample):
            if isinstance(value, dict | list) and value and not self._spec.speaker:
                raise SettingsError(
                    f"{self._place}: its {name} is {value!r:.80}, and no name. Name a field inside it, as in "
                    f"--columns speaker={name}.FIELD, or give --speaker NAME."
                )

    def _check_unread_times(self, records: Sequence[Record]) -> None:
        """Refuse segments whose times have names that we do not know, since each would get its whole recording."""
        if self._times.has_segments:
            return
        clips = [(self._audio.path_in(record), self.fields.read(record).get("text", "")) for record in records]
        unused = set(self.find_unused())
        names = [name for name in self._all_names() if not unused.isdisjoint([name, name.partition(".")[0]])]
        times = find_unread_times(clips, records, names)
        whole = f"For the whole file in each row, give --columns {shlex.quote(','.join(f'skip={t}' for t in times))}."
        if len(times) > 1:
            raise SettingsError(
                f"{self._place}: rows share a file, and seem to be its segments by {', '.join(times)}. If those are "
                f"seconds, give --columns {shlex.quote(f'start={times[0]},end={times[1]}')}; for another unit, write "
                f"start:ms or start:samples. {whole}"
            )
        if times or self._times.lacks_ends:
            raise SettingsError(
                f"{self._place}: rows share a file, and seem to be its segments, but have no ends. Add an end or a "
                f"duration to each, or name that field as in --columns start=FIELD,end=FIELD. {whole if times else ''}"
            )

    def _read_text(self, entry: ListEntry, record: Record) -> None:
        """Check an entry's text, or else note the file that holds it."""
        chosen = self.fields.choose(record)
        text = entry.values.get("text", "")
        if self._texts_are_files and text:
            entry.text_file, entry.values = text, {**entry.values, "text": ""}
        elif not text and "text file" in chosen:
            entry.text_file = as_text(self.fields.first(record, "text file")[1])
        elif "text" not in chosen:
            detail = f"it has no field {self.fields.named.get('text', 'text')}. Its fields are {some(record)}."
            raise InvalidRow("malformed row", f"{detail} Name the text's field, as in --columns text=FIELD. {NO_TEXT}")
        check_cells(text)
        check_untimed(text)

    def _read_split(self, record: Record) -> str:
        value = self.fields.first(record, "split")[1]
        split = split_named(str(value or "train"))
        if self._has_splits and not split:
            raise InvalidRow("malformed row", f"its split, {value!r:.80}, is not train, val or test. Correct it.")
        return split or "train"

    def _read_own_column(self, column: str, values: Record) -> str | bytes:
        """Return the value of one of the user's columns as a list's cell would have it, or an array as a file."""
        name, _, kind = column.partition(":")
        if column not in values:
            name = self.fields.named.get(column, name)
            raise InvalidRow("malformed row", f"it lacks the field {name}, which --columns names. Add it.")
        value = values[column]
        if kind == "npy":
            if isinstance(array := embedded.read_array(value), str):
                return array
            return embedded.encode_array(narrow_integers(array) if self._spec.no_audio else array)
        if kind == "number":
            value = write_plainly(name, value, self._decimal_marks[column])
        return storable(value if isinstance(value, str) else json.dumps(value, default=str))


def have_text(spec: Spec, records: Sequence[Record]) -> bool:
    """Tell whether any of these records has a text or names its file, or the user has named a field for it."""
    fields = FieldMap.parse(spec.columns, spec.text_field)
    texts = (fields.read(each).get("text") or fields.first(each, "text file")[1] for each in map(flatten, records))
    return "text" in fields.named or any(texts)


def export_field_of(name: str) -> str:
    """Return the field that an export writes a user's column to: its name, unless readers know that as their own."""
    is_known = BY_NAME.choose([name]) or name in ALWAYS_READ
    return OWN_PREFIX + name if is_known else name
