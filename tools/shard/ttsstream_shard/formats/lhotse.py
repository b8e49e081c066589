"""Lhotse's manifests: cuts, recordings with their supervisions, and Shar. A supervision is a row."""

import hashlib
import json
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from ttsstream.errors import DataError, InvalidRow
from ttsstream.format.sample import Sample
from ttsstream.writing import without_secrets
from ttsstream_shard.corpus.columns import names_audio
from ttsstream_shard.corpus.entries import Entry, row_of, rows_of
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.json_lines import MAX_ENTRY, JsonRecords, first_record
from ttsstream_shard.corpus.lines import SAMPLE_LINES, sha256_of
from ttsstream_shard.corpus.places import (
    absolute,
    expanded,
    is_file,
    is_folder,
    is_pattern,
    names_in,
    open_file,
    read_range,
)
from ttsstream_shard.corpus.recordings import Stretches
from ttsstream_shard.corpus.records import Fields, Record, path_in, spelled
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Row, note_unused, storable
from ttsstream_shard.corpus.spec import NO_TEXT, Labels, Listing, Spec
from ttsstream_shard.corpus.splits import by_split, corpus_of
from ttsstream_shard.corpus.times import span_of
from ttsstream_shard.formats.base import FOR_LISTS, Context, WritableFormat, joined
from ttsstream_shard.formats.tars import BLOCK_BYTES, Member, reading_tar, size_and_stamp
from ttsstream_shard.formats.unpack import Export, ListLine

MANIFEST = re.compile(r"(?i).*\.jsonl?(\.gz)?")
IDS = ("id", "recording_id")
SLACK = 0.002  # seconds by which Lhotse's rounded times may differ
SAVE_AUDIO = "Write such cuts out first, with Lhotse's save_audios or to_shar."


class Lhotse(WritableFormat):
    """Lhotse's cuts, recordings with supervisions, or Shar: a manifest, a folder or a pattern.

    Recordings find their supervisions beside them under a like name, and the other way round. Each supervision is a
    row, with its id, its channel and its custom fields. Splits come from the files' names. A cut that is mixed, padded,
    changed on loading or made by a command is rejected.

    An export is cuts for `CutSet.from_file`, with absolute paths. The emotion and your own columns are custom fields.
    """

    settings = FOR_LISTS | {"columns", "text_field"}

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._manifests = _manifests(spec)

    @staticmethod
    def matches(spec: Spec) -> bool:
        return not is_pattern(spec.path) and bool(_manifests(spec))

    @staticmethod
    def takes_all(paths: Sequence[str]) -> bool:
        return _kind_of(paths[0]) is not None

    def read(self, context: Context) -> Listing:
        labels = self.labels(context, corpus_of(self.spec.path))
        parts = [(split, self._listing(path, labels, context)) for split, path in by_split(self._manifests, self.spec)]
        return joined(parts, labels)

    def fingerprint(self) -> str:
        return hashlib.sha256("".join(map(sha256_of, self._manifests)).encode()).hexdigest()

    @staticmethod
    def write(export: Export) -> None:
        def line(entry: dict[str, Any], sample: Sample) -> ListLine:
            key, samples, rate = entry["key"], len(sample.audio), sample.details["sample_rate"]
            span = {"id": key, "start": 0.0, "duration": samples / rate, "channel": 0}
            custom = {"emotion": entry["emotion"]} | {name.partition(":")[0]: v for name, v in entry["extras"].items()}
            custom |= {name[:-7]: float(value) for name, value in entry["extras"].items() if name.endswith(":number")}
            said = {name: entry[name] for name in ("text", "speaker", "language") if entry[name]}
            source = {"type": "file", "channels": [0], "source": os.path.abspath(export.out / entry["audio"])}
            recording = {"id": key, "sources": [source], "sampling_rate": rate, "num_samples": samples}
            cut = span | {
                "supervisions": [span | said | {"recording_id": key, "custom": custom}],
                "recording": recording | {"duration": samples / rate, "channel_ids": [0]},
                "type": "MonoCut",
            }
            return json.dumps(cut), {"columns": ",".join(entry["extras"]) or None}

        export.write_lists("cuts.jsonl", line)

    def _listing(self, path: str, labels: Labels, context: Context) -> Listing:
        spec, fields, kind = self.spec, Fields(self.spec), _kind_of(path)
        records = JsonRecords(path, spec.encoding, MAX_ENTRY)
        recordings = _recordings_for(path, spec) if kind == "supervisions" else {}
        if kind == "recordings" and not spec.no_text:
            raise DataError(f"{records.path} has no supervisions beside it. Give their manifest. {NO_TEXT}")

        def entries(notes: Notes) -> Iterator[Entry | Rejection]:
            for number, record in records:
                try:
                    cut = _as_cut(record, kind, recordings)
                    yield from _entries(records.path, number, cut, fields, whole=spec.no_text and kind == "cuts")
                except InvalidRow as error:
                    yield Rejection(records.path, number, "", *error.args)
                except (LookupError, TypeError, AttributeError, ValueError) as error:
                    detail = f"it is not as Lhotse writes {kind} ({error!r:.80}). Write the manifest again."
                    yield Rejection(records.path, number, "", "malformed row", detail)
            note_unused(notes, fields.unused(used=["id"]), records.path)

        sample = [entry for entry in islice(entries({}), SAMPLE_LINES) if isinstance(entry, Entry)]
        is_shar = any(entry.place for entry in sample)
        listed, home = [entry.audio for entry in sample if not is_shar], os.path.dirname(absolute(path))
        files = locate(listed, spec, context.scratch, home=home, or_above=True)
        origin, where = self.origin(records.path, labels, files, [entry.values for entry in sample], fields.extras)
        if not is_shar:
            return Listing(
                labels=labels, reading=f"Lhotse {kind}, {where}", rows=rows_of(entries, origin, labels, files)
            )
        folder, name = os.path.split(absolute(path))
        tar = re.sub(r"\.jsonl(\.gz)?$", ".tar", name.replace("cuts", "recording", 1))
        origin = replace(
            origin, clips=Stretches(partial(read_range, f"{folder}/{tar}"), scratch=files.scratch), tracks=None
        )

        def rows(notes: Notes) -> Iterator[Row | Rejection]:
            places = _members(f"{folder}/{tar}")
            for entry in entries(notes):
                if isinstance(entry, Rejection):
                    yield entry
                elif place := places.get(entry.place):
                    entry.place = place
                    yield row_of(entry, origin, labels, notes)
                else:
                    detail = f"{tar} has no audio for this cut. Write the Shar again."
                    yield Rejection(records.path, entry.line, entry.audio, "missing audio", detail)

        return Listing(labels=labels, reading=f"Lhotse Shar{labels.describe(origin.listed())}", rows=rows)


def _kind_of(path: str) -> str | None:
    record = first_record(path) if MANIFEST.fullmatch(without_secrets(path)) and is_file(path) else {}
    if "id" in record and (str(record.get("type")).endswith("Cut") or {"supervisions", "recording"} <= record.keys()):
        return "cuts"
    if {"id", "sources", "sampling_rate"} <= record.keys():
        return "recordings"
    is_supervision = {"id", "recording_id", "start", "duration"} <= record.keys()
    return (
        "supervisions"
        if is_supervision and not any(names_audio(path_in(record[k])) for k in record if k not in IDS)
        else None
    )


def _manifests(spec: Spec) -> list[str]:
    """Return the source's cuts, or else its supervisions, or else its recordings."""
    paths = expanded(spec.path) if is_pattern(spec.path) else [spec.path]
    if is_folder(spec.path):
        paths = [os.path.join(spec.path, name) for name in names_in(spec.path)[1]]
    kinds = {path: _kind_of(path) for path in paths}
    for wanted in ("cuts", "supervisions"):
        if wanted in kinds.values():  # with any that are too damaged to tell, so that they are named
            return [path for path in paths if kinds[path] == wanted or (not kinds[path] and _is_named(path, wanted))]
    recordings = [path for path, kind in kinds.items() if kind]
    return [other if is_file(other := _beside(path, "recordings", "supervisions")) else path for path in recordings]


def _is_named(path: str, kind: str) -> bool:
    return bool(MANIFEST.fullmatch(path)) and kind in os.path.basename(path)


def _beside(path: str, kind: str, other: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, name.replace(kind, other))


def _recordings_for(path: str, spec: Spec) -> dict[str, str]:
    """Return each as JSON, which takes a fraction of a dict's memory."""
    if _kind_of(beside := _beside(path, "supervisions", "recordings")) != "recordings":
        raise DataError(
            f"{without_secrets(path)} holds supervisions, but no recordings lie beside it. Name the two alike, as "
            "supervisions_train.jsonl.gz and recordings_train.jsonl.gz."
        )
    records = (record for _, record in JsonRecords(beside, spec.encoding, MAX_ENTRY) if isinstance(record, dict))
    return {str(record.get("id")): json.dumps(record) for record in records}


def _as_cut(record: Record | InvalidRow, kind: str | None, recordings: dict[str, str]) -> Record:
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


def _entries(path: str, line: int, cut: Record, fields: Fields, *, whole: bool) -> Iterator[Entry | Rejection]:
    recording, said = cut["recording"], cut.get("supervisions") or [{}]
    if changes := [each["name"] for each in recording.get("transforms") or () if each["name"] != "Resample"]:
        raise InvalidRow("unreadable audio", f"its audio is changed on loading, by {changes[0]}. {SAVE_AUDIO}")
    if whole:
        said = [{name: value for name, value in said[0].items() if name in ("speaker", "language", "custom")}]
    for each in said:
        name = storable(str(each.get("id", cut["id"])))
        try:
            source, channel = _source(recording, each.get("channel", cut.get("channel")))
            own = {key: each[key] for key in ("text", "speaker", "language", "gender") if each.get(key) is not None}
            record = {"text": ""} | (cut.get("custom") or {}) | (each.get("custom") or {}) | own
            entry = fields.entry(line, spelled(record), source["source"] or name)
            start, seconds = cut["start"] + each.get("start", 0), each.get("duration", cut.get("duration"))
            if start < -SLACK:
                raise InvalidRow("cut short", f"{name} starts before its audio does. Cut at the supervisions' ends.")
            is_all = start < SLACK and abs(seconds - recording["duration"]) < SLACK
            entry.span = (None, seconds) if is_all else span_of(max(start, 0), None, seconds)
            entry.id, entry.channel, entry.may_be_cut = name, channel, False
            entry.place = str(cut["id"]) if source["type"] == "shar" else None
            yield entry
        except InvalidRow as error:
            yield Rejection(path, line, name, *error.args)


def _source(recording: Record, channel: int | list[int] | None) -> tuple[Record, int | None]:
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


def _members(url: str) -> dict[str, tuple[int, int, str]]:
    """Return the place of each cut's audio, by the cut's id."""
    with (
        reading_tar(url),
        open_file(url, BLOCK_BYTES) as file,
        tarfile.open(fileobj=file, mode="r:", tarinfo=Member) as tar,
    ):
        size, stamp = size_and_stamp(url)
        names = [(os.path.splitext(member.name), member) for member in tar if member.isreg()]
        if size < tar.offset + tarfile.BLOCKSIZE:  # tarfile ends silently at a cut
            raise EOFError(f"it has no end mark at byte {tar.offset:,}")
    sounds = [(name, member) for (name, end), member in names if end not in (".json", ".nodata", ".nometa")]
    return {name: (member.offset_data, member.size, stamp) for name, member in sounds}
