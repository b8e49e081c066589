"""NeMo's manifests: JSON Lines, whose entries may be segments of longer files."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ttsstream.dsp.contours import energy
from ttsstream.errors import DataError, TTSStreamError
from ttsstream.format.foreign import labels_in
from ttsstream.format.sample import Sample
from ttsstream.format.unusable import Unusable
from ttsstream.utils.documents import parse_json
from ttsstream_shard.corpus.columns import HEADERS, look_phonemized, own_columns
from ttsstream_shard.corpus.files import locate
from ttsstream_shard.corpus.lines import COMMENT, Lines, check_line, list_at, read_lines
from ttsstream_shard.corpus.precomputed import clips_and_tracks
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Origin, Row, note, storable
from ttsstream_shard.corpus.spec import NO_TEXT, Labels, Listing, Spec
from ttsstream_shard.formats.base import Context, WritableFormat
from ttsstream_shard.formats.unpack import Export, ListLine

CURE = 'Write each entry on one line, as {"audio_filepath": "a.wav", "text": "Hello."}'


class NemoManifest(WritableFormat):
    @staticmethod
    def matches(spec: Spec) -> bool:
        try:
            lines = read_lines(list_at(spec.path), spec.encoding)
            first = next((line.lstrip() for _, line in lines if not COMMENT.match(line)), "")
        except TTSStreamError:  # it is no text, which a later format may expect
            return False
        return first.replace(" ", "").startswith(('{"', "[{")) or first.rstrip() in ("{", "[")

    def read(self, context: Context) -> Listing:
        return _listing(Lines(list_at(self.spec.path), self.spec.encoding), self.labels(context))

    @staticmethod
    def write(export: Export) -> None:
        def line(entry: dict[str, Any], sample: Sample) -> ListLine:
            features = {"pitch": (hertz := export.hertz(sample)), "voiced_mask": hertz > 0}
            for name, values in (features | {"energy": energy(export.mel(sample), "norm")}).items():
                np.save(export.path(f"features/{name}/wavs/{entry['key']}.npy"), values)
            record = {"audio_filepath": entry["audio"], "text": entry["text"], "duration": round(entry["seconds"], 6)}
            record |= {name: entry[name] for name in ("speaker", "emotion", "language")}
            record |= {column.partition(":")[0]: value for column, value in entry["extras"].items()}
            text = json.dumps(record, ensure_ascii=False).translate({0x2028: "\\u2028", 0x2029: "\\u2029"})
            return text, {"features": "features", "columns": ",".join(entry["extras"]) or None}

        export.write_lists("json", line)


def _listing(lines: Lines, labels: Labels) -> Listing:
    spec, sample = labels.spec, []
    for _, line in lines.sample():
        with suppress(Unusable):
            sample.append(_entry(line, spec)[0])
    if not sample:
        try:
            _entry(next(iter(lines))[1], spec)
        except Unusable as error:
            raise DataError(f"{lines.path} is no NeMo manifest: {error.args[1]}") from None
    files = locate([values["audio"] for values in sample], spec)
    clips, tracks = clips_and_tracks(spec, files)
    listed = {name for values in sample for name in values}
    phonemized = look_phonemized([values["text"] for values in sample])
    origin = Origin(
        name=lines.path,
        clips=clips,
        tracks=tracks,
        phonemized=phonemized if spec.phonemized is None else spec.phonemized,
        extras=own_columns(spec.columns),
        array_folders=(files.folder, os.path.dirname(os.path.abspath(lines.path))),
        assumed=labels.assumed(listed),
    )

    def rows(notes: Notes) -> Iterator[Row | Rejection]:
        seen: set[str] = set()
        for number, line in lines:
            if COMMENT.match(line):
                continue
            values: dict[str, str] = {}
            try:
                values, entry = _entry(line, spec)
                offset, seconds = _number(entry, "offset"), _number(entry, "duration", hint="offset" not in entry)
                extras = tuple(_field(entry, name.partition(":")[0]) for name in origin.extras)
            except Unusable as error:
                yield Rejection(lines.path, number, values.get("audio", ""), *error.args)
                continue
            audio = values["audio"]
            if audio in seen:
                note(notes, "further entries of a file were left out, as asked", f"{lines.path}:{number}")
                continue
            seen.update([audio] * spec.one_per_file)
            fields = {"audio": audio, "text": values["text"], **labels.of(audio, values)}
            yield Row(origin=origin, line=number, offset=offset, seconds=seconds, extras=extras, **fields)

    how = f"a NeMo manifest, audio in {files}{labels.describe(listed)}" + ", phonemized" * origin.phonemized
    return Listing(labels=labels, reading=how, rows=rows)


def _entry(line: str, spec: Spec) -> tuple[dict[str, str], dict[str, Any]]:
    text_field = spec.text_field
    check_line(line)
    try:
        entry = parse_json(line)
    except ValueError as error:
        raise Unusable("malformed row", f"{line!r:.200} is not JSON ({error}). {CURE}") from None
    entry = entry if isinstance(entry, dict) else {}
    values = labels_in(entry, text_field)
    audio = next((entry[name] for name in HEADERS["audio"] if isinstance(entry.get(name), str)), "").strip()
    if not audio or (not spec.no_text and "text" not in values and (text_field or "text") not in entry):
        raise Unusable(
            "malformed row",
            f"{line!r:.200} lacks audio_filepath or {text_field or 'text'}. {CURE}" + f". {NO_TEXT}" * bool(audio),
        )
    values = {"text": ""} | values | {"audio": audio}
    if any(storable(value) != value for value in values.values()):
        raise Unusable("not UTF-8", f"{line!r:.200} has an escape that is no character. Correct it.")
    return values, entry


def _number(entry: dict[str, Any], name: str, *, hint: bool = False) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (number := float(entry.get(name, ""))) < math.inf:
            return number
    if entry.get(name) is None or hint:
        return None
    raise Unusable("malformed row", f"its {name}, {entry[name]!r:.80}, is no number of seconds. Correct it.")


def _field(entry: dict[str, Any], name: str) -> str:
    if name not in entry:
        raise Unusable("malformed row", f"it lacks the field {name}, which --columns names. Add it.")
    return storable(entry[name] if isinstance(entry[name], str) else json.dumps(entry[name]))
