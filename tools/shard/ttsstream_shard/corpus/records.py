"""Rows whose fields have names, as in JSON, Parquet or a dict: which field is what."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ttsstream.errors import DataError, InvalidRow, some
from ttsstream.format.foreign import NAMES, labels_in
from ttsstream_shard.corpus.columns import AUDIO_NAME, HEADERS, ID_NAMES, audio_beside_id, bare, own_columns
from ttsstream_shard.corpus.entries import Entry
from ttsstream_shard.corpus.lines import check_line
from ttsstream_shard.corpus.rows import storable
from ttsstream_shard.corpus.spec import NO_TEXT, Spec
from ttsstream_shard.corpus.splits import split_named
from ttsstream_shard.corpus.spreadsheets import check_cells
from ttsstream_shard.corpus.times import are_whole_files, in_its_unit, span_of, unread_times

Record = Mapping[str, Any]
KNOWN = {bare(name): name for names in HEADERS.values() for name in names}


class Fields:
    """Reads the records of one source. A record may lack what another has."""

    def __init__(self, spec: Spec, sample: Sequence[Record] = ()) -> None:
        self.extras, self._spec = own_columns(spec.columns), spec
        self._keeps_times = any(column.partition(":")[0] in HEADERS["start"] for column in self.extras)
        self._audio: tuple[str, ...] = HEADERS["audio"]
        self._seen: dict[tuple[str, ...], None] = {}  # each set of names, in the order in which they came
        sample = [spelled(record) for record in sample]
        self._has_segments = any(all(_first(each, names) is not None for names in _SEGMENT) for each in sample)
        listed = [{name: path for name, value in each.items() if (path := path_in(value))} for each in sample]
        named = [name for each in sample[:1] for name in each if isinstance(each[name], str) or path_in(each[name])]
        first = next((name for name in self._audio if name in named), None)
        if listed and first in (None, *ID_NAMES):
            columns = {name: [each.get(name, "") for each in listed] for name in listed[0]}
            ids = columns.pop(first, []) if first else []
            others = {name: values for name, values in columns.items() if name not in NAMES["text"]}
            self._audio = (*filter(None, [audio_beside_id(ids, others, spec) or first]), *self._audio)
        self._has_false_times = are_whole_files(
            [(self.path(each), _first(each, HEADERS["start"]), _first(each, HEADERS["end"])) for each in sample]
        )

    def path(self, record: Record) -> str:
        return next(filter(None, (path_in(record.get(name)) for name in self._audio)), "")

    def values(self, record: Record) -> dict[str, str]:
        """Return the text and the labels."""
        field = self._spec.text_field and KNOWN.get(bare(self._spec.text_field), self._spec.text_field)
        values = labels_in(record, field if self._spec.text_field not in record else self._spec.text_field)
        if not self._spec.no_text and "text" not in values and not {*([field] if field else NAMES["text"])} & {*record}:
            raise InvalidRow(
                "malformed row",
                f"it lacks {field or 'text'} among {some(record)}. Name that field with --text-field. {NO_TEXT}",
            )
        for value in values.values():
            check_line(value)
        check_cells("" if self._spec.no_text else values.get("text", ""))
        return values

    def entry(self, line: int, record: Record, audio: str) -> Entry:
        """Take a record that is `spelled`, or raise InvalidRow."""
        self._seen[tuple(record)] = None
        check_line(audio)
        wrapped: Record = next((record[name] for name in self._audio if isinstance(record.get(name), dict)), {})
        times = {**wrapped, **record} if wrapped else record  # they may stand beside the path
        start, end, duration = (_first(times, HEADERS[column]) for column in ("start", "end", "seconds"))
        is_nemos = times.get("offset") is not None  # whose segment may run to the file's end
        is_half = (end is None and duration is None) or times.keys().isdisjoint(HEADERS["start"])
        is_half = is_half and not self._has_segments  # among segments it is never the whole recording
        if not is_nemos and (is_half or self._keeps_times or self._has_false_times):
            start = end = None
        extras = tuple(_own(record, column.partition(":")[0]) for column in self.extras)
        values, span = self.values(record), span_of(start, end, duration)
        return Entry(line, audio, values, span, may_be_cut=not is_nemos, extras=extras)

    def check_whole_files(self, sample: Sequence[Record], place: str) -> None:
        """Refuse segments whose times have names that we do not know, since each would get its whole recording."""
        sample = [record for record in map(spelled, sample) if self.path(record)]
        clips = [(self.path(record), labels_in(record, self._spec.text_field).get("text", "")) for record in sample]
        unused = self.unused(name for record in sample for name in record)
        if not self._has_segments and (times := unread_times(clips, sample, unused)):
            columns = shlex.quote(",".join(f"{name.lower()}:number" for name in times))
            raise DataError(
                f"{place}: rows share a file, and seem to be its segments by {', '.join(times)}. Name the times start "
                f"and end, in seconds. For the whole file in each row, remove them, or give --columns {columns}."
            )

    def unused(self, names: Iterable[str] | None = None, used: Iterable[str] = ()) -> list[str]:
        """Return those of these names, or of the entries' so far, that nothing is taken from."""
        present = dict.fromkeys(name for each in self._seen for name in each) if names is None else dict.fromkeys(names)
        taken = {*used, *(column.partition(":")[0] for column in self.extras), self._spec.text_field or ""}
        roles = HEADERS | {"audio": self._audio, "pitch": ()} | ({"text": ()} if self._spec.text_field else {})
        short = set(map(bare, present))
        is_segment = all(short & {*map(bare, each)} for each in _SEGMENT) and not self._has_false_times
        if "offset" not in short and not is_segment:
            roles |= {"start": (), "end": ()}
        for role in roles.values():
            taken.update([name for name in role if bare(name) in short][:1])
        return [name for name in present if bare(name) not in map(bare, taken)]


_SEGMENT = HEADERS["start"], HEADERS["end"] + HEADERS["seconds"]


def spelled(record: Record) -> Record:
    """Return it with the names that we know in our spelling: `FileName` is `file_name`."""
    others = _other_spellings(tuple(record))
    return {others.get(name, name): value for name, value in record.items()} if others else record


def split_in(record: Record) -> str:
    """Or raise InvalidRow."""
    if not (split := split_named(str(value := record.get("split") or "train"))):
        raise InvalidRow("malformed row", f"its split, {value!r:.80}, is not train, val or test. Correct it.")
    return split


def path_in(value: Any) -> str:
    """Hugging Face wraps a path in an object."""
    value = value.get("path") if isinstance(value, dict) else value
    return value.strip() if isinstance(value, str) else ""


@lru_cache(256)
def names_sound(name: str) -> bool:
    return bool(AUDIO_NAME.fullmatch(bare(name)))


@lru_cache(64)
def _other_spellings(names: tuple[Any, ...]) -> dict[Any, str]:
    ours = {name: KNOWN.get(bare(str(name)), str(name)) for name in names if name not in KNOWN.values()}
    return {name: known for name, known in ours.items() if known not in names}


def _first(record: Record, names: Sequence[str]) -> Any:
    return next((in_its_unit(name, record[name]) for name in names if record.get(name) is not None), None)


def _own(record: Record, name: str) -> str:
    if (key := name if name in record else next((key for key in record if bare(key) == bare(name)), None)) is None:
        raise InvalidRow("malformed row", f"it lacks the field {name}, which --columns names. Add it.")
    return storable(value if isinstance(value := record[key], str) else json.dumps(value, default=str))
