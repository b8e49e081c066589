"""Reads records whose fields have names, as in JSON, Parquet or a dict: it tells which field is what."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ttsstream.errors import DataError, InvalidRow, some
from ttsstream.format.foreign import NAMES, labels_in
from ttsstream_shard.corpus.columns import AUDIO_NAME, HEADERS, ID_NAMES, bare, find_audio_beside_id, own_columns
from ttsstream_shard.corpus.entries import ListEntry
from ttsstream_shard.corpus.lines import check_line
from ttsstream_shard.corpus.rows import storable
from ttsstream_shard.corpus.spec import NO_TEXT, Spec
from ttsstream_shard.corpus.splits import split_named
from ttsstream_shard.corpus.spreadsheets import check_cells
from ttsstream_shard.corpus.times import Times, are_whole_files, find_unread_times, in_its_unit, share_files, span_of

Record = Mapping[str, Any]
KNOWN_NAMES = {bare(name): name for names in HEADERS.values() for name in names}
RATE_NAMES = ("sample_rate", "sampling_rate", "sr")
USED = ("split", "id", *RATE_NAMES)  # the fields that a record with its own audio may have, beside a header's
OWN_PREFIX = "user-"  # begins the field of a user's column whose name would mean something else


class RecordReader:
    """Reads the records of one source, as a `sample` of them suggests. A record may lack a field that another has."""

    def __init__(self, spec: Spec, sample: Sequence[Record] = ()) -> None:
        self.extras, self._spec = own_columns(spec.columns), spec
        self._own_names = [column.partition(":")[0] for column in self.extras]
        self._field_names: dict[tuple[str, ...], None] = {}  # of the records so far, in the order in which they came
        sample = list(map(normalize_names, sample))
        self._audio_names = self._put_own_last(_rank_audio_fields(sample, spec))
        times = [(self.path(record), *_read_times(record)) for record in sample]
        self._has_segments = any(
            start is not None and (end, seconds) != (None, None) for _, start, end, seconds in times
        )
        self._has_false_times = are_whole_files([(path, start, end) for path, start, end, _ in times])
        self._shares_files = share_files([(path, start) for path, start, _, _ in times])

    def path(self, record: Record) -> str:
        """Return the path of a record's audio, which is empty if it has none."""
        return next(filter(None, (path_in(record.get(name)) for name in self._audio_names)), "")

    def read_entry(self, line: int, record: Record, audio: str) -> ListEntry:
        """Return the entry of a record whose names are normalized, or raise InvalidRow."""
        self._field_names[tuple(record)] = None
        check_line(audio)
        extras = tuple(_read_own_column(record, name) for name in self._own_names)
        values = self._read_labels(record)
        # The times may stand beside the path, in Hugging Face's object for the audio.
        wrapped: Record = next((record[name] for name in self._audio_names if isinstance(record.get(name), dict)), {})
        times = {**wrapped, **record} if wrapped else record
        may_be_cut = times.get("offset") is None and not self._shares_files
        return ListEntry(line, audio, values, self._read_span(times), may_be_cut=may_be_cut, extras=extras)

    def sample_labels(self, sample: Sequence[Record]) -> list[dict[str, str]]:
        """Return the texts and the labels of those records that have sound ones."""
        labels = []
        for record in sample:
            with suppress(InvalidRow):
                labels.append(self._read_labels(record))
        return labels

    def check_whole_files(self, sample: Sequence[Record], place: str) -> None:
        """Refuse segments whose times have names that we do not know, since each would get its whole recording."""
        sample = [record for record in map(normalize_names, sample) if self.path(record)]
        clips = [(self.path(record), labels_in(record, self._spec.text_field).get("text", "")) for record in sample]
        unused = self.find_unused(name for record in sample for name in record)
        if not self._has_segments and (times := find_unread_times(clips, sample, unused)):
            columns = shlex.quote(",".join(f"{name.lower()}:number" for name in times))
            raise DataError(
                f"{place}: rows share a file, and seem to be its segments by {', '.join(times)}. Name the times start "
                f"and end, in seconds. For the whole file in each row, remove them, or give --columns {columns}."
            )

    def find_unused(self, names: Iterable[str] | None = None, used: Iterable[str] = ()) -> list[str]:
        """Return the fields that nothing is taken from, among these `names` or else those of the entries so far."""
        if names is None:
            names = (name for each in self._field_names for name in each)
        names = list(dict.fromkeys(names))
        taken = [*used, *self._own_names, *map(export_field_of, self._own_names), "", *self._choose_fields(names)]
        bare_taken = set(map(bare, taken))
        return [name for name in names if bare(name) not in bare_taken]

    def _choose_fields(self, names: Sequence[str]) -> list[str]:
        """Return those of these fields that the audio, the text, the labels and the times are read from."""
        present = set(map(bare, names))
        known = HEADERS | {role: self._put_own_last(NAMES[role]) for role in NAMES} | {"audio": self._audio_names}
        fields = {role: [name for name in known[role] if bare(name) in present] for role in known}
        del fields["pitch"]  # which only a file list can have
        if self._spec.text_field:
            fields["text"] = [self._spec.text_field]
        has_both_ends = fields["start"] and (fields["end"] or fields["seconds"])
        if "offset" not in present and (self._has_false_times or not has_both_ends):  # as in `_read_span`
            del fields["start"], fields["end"]
        return [found[0] for found in fields.values() if found]

    def _put_own_last(self, names: Sequence[str]) -> list[str]:
        """Order the fields that may have a role. One of the user's columns gets it only if no other field does."""
        return sorted(names, key=lambda name: name in self._own_names)

    def _read_labels(self, record: Record) -> dict[str, str]:
        """Return a record's text and labels, or raise InvalidRow."""
        field = self._spec.text_field
        if field and field not in record:
            field = KNOWN_NAMES.get(bare(field), field)
        values = labels_in(record, field)
        if self._own_names:  # those give a label only if no other field does
            values |= labels_in({name: record[name] for name in record if name not in self._own_names}, field)
        has_text = any(name in record for name in ([field] if field else NAMES["text"]))
        if not has_text and not self._spec.no_text:
            raise InvalidRow(
                "malformed row",
                f"it lacks {field or 'text'} among {some(record)}. Name that field with --text-field. {NO_TEXT}",
            )
        for value in values.values():
            check_line(value)
        if not self._spec.no_text:
            check_cells(values.get("text", ""))
        return values

    def _read_span(self, record: Record) -> Times:
        """Return a record's offset and seconds. Without an offset it is a whole file, and the seconds are a hint."""
        start, end, seconds = _read_times(record)
        if record.get("offset") is not None:  # as in NeMo, whose segment may run to the file's end
            return span_of(start, end, seconds)
        if self._has_false_times or any(name in HEADERS["start"] for name in self._own_names):
            return span_of(None, None, seconds)  # the times are dates, or the user keeps the start as a mere number
        has_both_ends = not record.keys().isdisjoint(HEADERS["start"]) and (end, seconds) != (None, None)
        if has_both_ends or self._has_segments:  # among segments, half of one is never the whole recording
            return span_of(start, end, seconds)
        return span_of(None, None, seconds)


def normalize_names(record: Record) -> Record:
    """Return a record with the names that we know in our spelling: `FileName` becomes `file_name`."""
    renames = _find_renames(tuple(record))
    return {renames.get(name, name): value for name, value in record.items()} if renames else record


def export_field_of(name: str) -> str:
    """Return the field that an export writes a user's column to: its name, unless readers know that as their own."""
    is_known = bare(name) in KNOWN_NAMES or name in USED or names_sound(name)
    return OWN_PREFIX + name if is_known else name


def find_own_field(record: Record, name: str) -> str:
    """Return the field that holds a user's column. Raise InvalidRow if the record has none."""
    for field in (OWN_PREFIX + name, name):
        if field in record:
            return field
    for field in record:
        if bare(field) == bare(name):
            return field
    raise InvalidRow("malformed row", f"it lacks the field {name}, which --columns names. Add it.")


def split_in(record: Record) -> str:
    """Return the split that a record names, by default train. Raise InvalidRow for an unknown one."""
    value = record.get("split") or "train"
    if not (split := split_named(str(value))):
        raise InvalidRow("malformed row", f"its split, {value!r:.80}, is not train, val or test. Correct it.")
    return split


def path_in(value: Any) -> str:
    """Return the path that a field holds, as a text or inside Hugging Face's object, or else an empty text."""
    value = value.get("path") if isinstance(value, dict) else value
    return value.strip() if isinstance(value, str) else ""


@lru_cache(256)
def names_sound(name: str) -> bool:
    """Tell whether a field's name says that it holds audio."""
    return bool(AUDIO_NAME.fullmatch(bare(name)))


def _rank_audio_fields(sample: Sequence[Record], spec: Spec) -> tuple[str, ...]:
    """Return the fields that may name the audio, the likeliest first. An id counts only if no other names files."""
    known = HEADERS["audio"]
    if not sample:
        return known
    first = next((name for name in known if isinstance(sample[0].get(name), str) or path_in(sample[0].get(name))), None)
    if first not in (None, *ID_NAMES):
        return known
    cells = {name: [path_in(each.get(name)) for each in sample] for name in sample[0] if path_in(sample[0][name])}
    ids = cells.pop(first, []) if first else []
    others = {name: values for name, values in cells.items() if name not in NAMES["text"]}
    best = find_audio_beside_id(ids, others, spec) or first
    return (best, *known) if best else known


@lru_cache(64)
def _find_renames(names: tuple[Any, ...]) -> dict[Any, str]:
    ours = {name: KNOWN_NAMES.get(bare(str(name)), str(name)) for name in names if name not in KNOWN_NAMES.values()}
    return {name: known for name, known in ours.items() if known not in names}


def _read_times(record: Record) -> list[Any]:
    """Return a record's start, end and duration, with None for each that it lacks."""
    times = []
    for role in ("start", "end", "seconds"):
        name = next((name for name in HEADERS[role] if record.get(name) is not None), None)
        times.append(in_its_unit(name, record[name]) if name else None)
    return times


def _read_own_column(record: Record, name: str) -> str:
    """Return the value of one of the user's columns as a list's cell would have it."""
    value = record[find_own_field(record, name)]
    return storable(value if isinstance(value, str) else json.dumps(value, default=str))
