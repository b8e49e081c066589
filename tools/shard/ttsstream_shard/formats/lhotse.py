"""Lhotse's manifests: cuts, recordings with their supervisions, and Shar. A supervision is a row."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from ttsstream.errors import DataError, InvalidRow
from ttsstream.format.fields import Record, as_text, flatten
from ttsstream.format.sample import Sample
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.columns import names_audio
from ttsstream_shard.corpus.entries import ListEntry, ReadEntries, row_of
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.filesystem import (
    absolute,
    expand_pattern,
    is_file,
    is_folder,
    is_pattern,
    names_in,
    read_range,
)
from ttsstream_shard.corpus.json_lines import JsonRecords, first_record
from ttsstream_shard.corpus.lines import SAMPLE_LINES, sha256_of
from ttsstream_shard.corpus.recordings import ByteRanges
from ttsstream_shard.corpus.records import RecordReader
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Origin, Row, note_unused, storable
from ttsstream_shard.corpus.spec import NO_TEXT, Labels, Listing, Spec
from ttsstream_shard.corpus.splits import corpus_of, sort_by_split
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.corpus.times import span_of
from ttsstream_shard.formats.base import FOR_LISTS, SourceContext, WritableSource, hash_texts, join_listings
from ttsstream_shard.formats.exporter import Export, name_own_fields
from ttsstream_shard.formats.tars import open_tar, read_members, read_size_and_stamp

MANIFEST = re.compile(r"(?i).*\.jsonl?(\.gz)?")
IDS = ("id", "recording_id")
SUPERVISION_FIELDS = ("text", "speaker", "language", "gender")
SLACK = 0.002  # seconds by which Lhotse's rounded times may differ
SAVE_AUDIO = "Write such cuts out first, with Lhotse's save_audios or to_shar."


class Lhotse(WritableSource):
    """Lhotse's manifests: cuts, recordings with their supervisions, or the Shar format.

    ```text
    manifests/
      recordings_train.jsonl.gz
      supervisions_train.jsonl.gz
    ```

    As the source, give a manifest, a folder or a pattern. For recordings and supervisions, you can give either
    manifest. The converter finds the other manifest in the same folder, by its matching name.

    Each supervision becomes one utterance, with the supervision's id, channel and custom fields. The split comes from
    the manifest's file name. A cut is rejected if it is mixed or padded, if Lhotse would transform it on loading, or if
    a command produces its audio.

    `ttsstream-export --as lhotse` writes cuts with absolute paths, which `CutSet.from_file` can read. The emotion and
    your own columns become custom fields.
    """

    settings = FOR_LISTS | {"columns", "text_field"}

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._manifests = _find_manifests(spec)

    @staticmethod
    def matches(spec: Spec) -> bool:
        return not is_pattern(spec.path) and bool(_find_manifests(spec))

    @staticmethod
    def takes_all(paths: Sequence[str]) -> bool:
        return _kind_of(paths[0]) is not None

    def read(self, context: SourceContext) -> Listing:
        labels = self.labels(context, corpus_of(self.spec.path))
        parts = [
            (split, self._read_manifest(path, labels, context))
            for split, path in sort_by_split(self._manifests, self.spec)
        ]
        return join_listings(parts, labels)

    def fingerprint(self) -> str:
        return hash_texts(map(sha256_of, self._manifests))

    @staticmethod
    def write(export: Export) -> None:
        def make_line(row: Entry, sample: Sample) -> str:
            key, samples, rate = row["key"], len(sample.audio), sample.details["sample_rate"]
            span = {"id": key, "start": 0.0, "duration": samples / rate, "channel": 0}
            supervision = span | {name: row[name] for name in ("text", "speaker", "language") if row[name]}
            supervision |= {"recording_id": key, "custom": {"emotion": row["emotion"]} | name_own_fields(sample)}
            source = {"type": "file", "channels": [0], "source": os.path.abspath(export.out / row["audio"])}
            recording = {"id": key, "sources": [source], "sampling_rate": rate, "num_samples": samples}
            recording |= {"duration": samples / rate, "channel_ids": [0]}
            return json.dumps(span | {"supervisions": [supervision], "recording": recording, "type": "MonoCut"})

        export.write_lists("cuts.jsonl", make_line)

    def _read_manifest(self, path: str, labels: Labels, context: SourceContext) -> Listing:
        """Open one manifest of cuts, of supervisions or of recordings."""
        spec, reader, kind = self.spec, RecordReader(self.spec), _kind_of(path)
        records = JsonRecords(path, spec.encoding)
        name, whole = records.path, spec.no_text and kind == "cuts"
        recordings = _read_recordings(path, spec) if kind == "supervisions" else {}
        if kind == "recordings" and not spec.no_text:
            raise DataError(f"{name} has no supervisions beside it. Give their manifest. {NO_TEXT}")

        def entries(notes: Notes) -> Iterator[ListEntry | Rejection]:
            for number, record in records:
                try:
                    yield from _read_cut(name, number, _as_cut(record, kind, recordings), reader, whole=whole)
                except InvalidRow as error:
                    yield Rejection(name, number, "", *error.args)
                except (LookupError, TypeError, AttributeError, ValueError) as error:
                    detail = f"it is not as Lhotse writes {kind} ({error!r:.80}). Write the manifest again."
                    yield Rejection(name, number, "", "malformed row", detail)
            note_unused(notes, reader.find_unused(), name)

        first = [entry for entry in islice(entries({}), SAMPLE_LINES) if isinstance(entry, ListEntry)]
        sample, is_shar = [entry.values for entry in first], any(entry.place for entry in first)
        listed = [] if is_shar else [entry.audio for entry in first]
        files = locate(listed, spec, context.scratch, home=os.path.dirname(absolute(path)), or_above=True)
        if is_shar:
            origin = self.make_origin(name, labels, files, sample, reader.extras)
            rows = partial(_read_shar, path, entries, origin, labels, files.scratch)
            return Listing(labels=labels, reading=f"Lhotse Shar{labels.describe(sample)}", rows=rows)
        return self.make_listing(
            name, entries, kind=f"Lhotse {kind}", labels=labels, files=files, sample=sample, extras=reader.extras
        )


def _read_shar(
    path: str, entries: ReadEntries, origin: Origin, labels: Labels, scratch: str | None, notes: Notes
) -> Iterator[Row | Rejection]:
    """Yield the rows of a manifest of cuts whose audio lies in the tar of the same number."""
    folder, name = os.path.split(absolute(path))
    tar = re.sub(r"\.jsonl(\.gz)?$", ".tar", name.replace("cuts", "recording", 1))
    origin = replace(origin, clips=ByteRanges(partial(read_range, f"{folder}/{tar}"), scratch=scratch), tracks=None)
    byte_ranges = _index_shar_tar(f"{folder}/{tar}")
    for entry in entries(notes):
        if isinstance(entry, Rejection):
            yield entry
        elif entry.place in byte_ranges:
            yield row_of(replace(entry, place=byte_ranges[entry.place]), origin, labels, notes)
        else:
            detail = f"{tar} has no audio for this cut. Write the Shar again."
            yield Rejection(origin.name, entry.line, entry.audio, "missing audio", detail)


def _kind_of(path: str) -> str | None:
    """Return which of Lhotse's manifests a file is, by its first record, or None if it is none."""
    if not MANIFEST.fullmatch(without_secrets(path)) or not is_file(path):
        return None
    record = first_record(path)
    if "id" in record and (str(record.get("type")).endswith("Cut") or {"supervisions", "recording"} <= record.keys()):
        return "cuts"
    if {"id", "sources", "sampling_rate"} <= record.keys():
        return "recordings"
    flat = flatten(record)
    names_files = any(names_audio(as_text(flat.get(f"{name}.path", flat[name]))) for name in record if name not in IDS)
    if {"id", "recording_id", "start", "duration"} <= record.keys() and not names_files:
        return "supervisions"
    return None


def _find_manifests(spec: Spec) -> list[str]:
    """Return the source's cuts, or else its supervisions, or else its recordings."""
    paths = expand_pattern(spec.path) if is_pattern(spec.path) else [spec.path]
    if is_folder(spec.path):
        paths = [os.path.join(spec.path, name) for name in names_in(spec.path)[1]]
    kinds = {path: _kind_of(path) for path in paths}
    for wanted in ("cuts", "supervisions"):
        if wanted in kinds.values():  # with any that are too damaged to tell, so that they are named
            return [path for path in paths if kinds[path] == wanted or (not kinds[path] and _is_named(path, wanted))]
    supervisions = {path: _sibling_of(path, "recordings", "supervisions") for path, kind in kinds.items() if kind}
    return [other if is_file(other) else path for path, other in supervisions.items()]


def _is_named(path: str, kind: str) -> bool:
    return bool(MANIFEST.fullmatch(path)) and kind in os.path.basename(path)


def _sibling_of(path: str, kind: str, other: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, name.replace(kind, other))


def _read_recordings(path: str, spec: Spec) -> dict[str, str]:
    """Return the recordings beside a manifest of supervisions, by id. As JSON they take less memory than as dicts."""
    if _kind_of(beside := _sibling_of(path, "supervisions", "recordings")) != "recordings":
        raise DataError(
            f"{without_secrets(path)} holds supervisions, but no recordings lie beside it. Name the two alike, as "
            "supervisions_train.jsonl.gz and recordings_train.jsonl.gz."
        )
    records = (record for _, record in JsonRecords(beside, spec.encoding) if isinstance(record, dict))
    return {str(record.get("id")): json.dumps(record) for record in records}


def _as_cut(record: Record | InvalidRow, kind: str | None, recordings: dict[str, str]) -> Record:
    """Return a record of any kind of manifest as a cut, or raise InvalidRow."""
    if isinstance(record, InvalidRow):
        raise record
    if kind == "recordings":
        return {"id": record["id"], "start": 0, "duration": record["duration"], "recording": record}
    if kind == "supervisions":
        if (recording := recordings.get(str(record["recording_id"]))) is None:
            raise InvalidRow("missing audio", f"there is no recording {record['recording_id']!r:.200}. Add it.")
        return {"id": record["id"], "start": 0, "supervisions": [record], "recording": json.loads(recording)}
    if "recording" not in record:
        raise InvalidRow(
            "unreadable audio", f"this {record.get('type', 'cut')} has no recording of its own. {SAVE_AUDIO}"
        )
    return record


def _read_cut(
    path: str, line: int, cut: Record, reader: RecordReader, *, whole: bool
) -> Iterator[ListEntry | Rejection]:
    """Yield an entry for each of a cut's supervisions, or one for the `whole` cut."""
    transforms = cut["recording"].get("transforms") or ()
    if changes := [each["name"] for each in transforms if each["name"] != "Resample"]:
        raise InvalidRow("unreadable audio", f"its audio is changed on loading, by {changes[0]}. {SAVE_AUDIO}")
    supervisions = cut.get("supervisions") or [{}]
    if whole:
        supervisions = [
            {key: value for key, value in supervisions[0].items() if key in ("speaker", "language", "custom")}
        ]
    for supervision in supervisions:
        name = storable(str(supervision.get("id", cut["id"])))
        try:
            yield _read_supervision(line, name, supervision, cut, reader)
        except InvalidRow as error:
            yield Rejection(path, line, name, *error.args)


def _read_supervision(line: int, name: str, supervision: Record, cut: Record, reader: RecordReader) -> ListEntry:
    """Return a supervision's entry, with its times counted from the start of its file."""
    source, channel = _find_audio_source(cut["recording"], supervision.get("channel", cut.get("channel")))
    record = {"text": ""} | (cut.get("custom") or {}) | (supervision.get("custom") or {})
    record |= {key: supervision[key] for key in SUPERVISION_FIELDS if supervision.get(key) is not None}
    entry = reader.read_entry(line, record, source["source"] or name)
    start, seconds = cut["start"] + supervision.get("start", 0), supervision.get("duration", cut.get("duration"))
    if start < -SLACK:
        raise InvalidRow("cut short", f"{name} starts before its audio does. Cut at the supervisions' ends.")
    is_whole_file = start < SLACK and abs(seconds - cut["recording"]["duration"]) < SLACK
    entry.span = (None, seconds) if is_whole_file else span_of(max(start, 0), None, seconds)
    entry.id, entry.channel, entry.may_be_cut, entry.in_samples = name, channel, False, (False, False)
    entry.place = str(cut["id"]) if source["type"] == "shar" else None
    return entry


def _find_audio_source(recording: Record, channel: int | list[int] | None) -> tuple[Record, int | None]:
    """Return the file that holds these channels, and which of its own to take if not all."""
    wanted = {channel} if isinstance(channel, int) else set(channel or recording["sources"][0]["channels"])
    for source in recording["sources"]:
        if source["type"] not in ("file", "url", "shar"):
            raise InvalidRow(
                "unreadable audio", f"its source is a {source['type']}, and none is ever run. {SAVE_AUDIO}"
            )
        if wanted == set(source["channels"]):
            return source, None
        if len(wanted) == 1 and wanted < set(source["channels"]):
            return source, source["channels"].index(*wanted)
    raise InvalidRow("unreadable audio", f"no one file has just the channels {sorted(wanted)}. {SAVE_AUDIO}")


def _index_shar_tar(url: str) -> dict[str, tuple[int, int, str]]:
    """Return the offset, the size and the tar's stamp of each cut's audio, by the cut's id."""
    with open_tar(url) as tar:
        names = [(os.path.splitext(member.name), member) for member in read_members(tar, None)]
    _, stamp = read_size_and_stamp(url)
    sounds = [(name, member) for (name, end), member in names if end not in (".json", ".nodata", ".nometa")]
    return {name: (member.offset_data, member.size, stamp) for name, member in sounds}
