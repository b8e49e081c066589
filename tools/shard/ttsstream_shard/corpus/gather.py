"""Joins sources into one corpus: each row gets its number, its key and its split before any audio is read."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from ttsstream.cli.console import LOG_INTERVAL
from ttsstream.errors import DataError, SettingsError
from ttsstream.writing import key_for, key_of, without_secrets
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.lines import Lines, list_at
from ttsstream_shard.corpus.names import named_clips
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Corpus, Row, note, storable
from ttsstream_shard.corpus.spec import Listing, Spec


def parse_split(flag: str, value: str) -> str | float:
    """Read `--val` or `--test`: a list, or the share of the rows to hold out."""
    try:
        share = float(value)
    except ValueError:
        return value
    if not 0 <= share < 1:
        raise SettingsError(f"{flag} {value}: give a list, or a fraction of the rows below 1, such as 0.01.")
    return share


def gather(sources: Iterable[tuple[Spec, str, Listing | Lines]], say: Callable[[str], None]) -> Corpus:
    """Take each source with its fingerprint. Plain `Lines` only name clips of earlier ones, to hold out."""
    corpus = Corpus()
    by_clip: dict[int, tuple[Row, ...]] = {}
    for spec, fingerprint, source in sources:
        name = storable(os.path.basename(os.path.abspath(without_secrets(spec.path))))
        corpus.sources.append({"list": name, "sha256": fingerprint, "split": spec.split})
        if isinstance(source, Lines):
            _hold_out_named(corpus, source, spec.split)
            continue
        say(f"Reading {without_secrets(list_at(spec.path))}: {source.reading}")
        first, shown, said = corpus.listed, False, time.monotonic()
        for row in _as_asked(source.rows(corpus.notes), spec):
            if isinstance(row, Rejection):
                corpus.rejections.append(row)
                corpus.listed += 1
                continue
            if not shown:
                say(f"  such as line {row.line}: audio {row.audio!r}, speaker {row.speaker!r}, text {row.text!r:.100}")
                shown = True
            if row.key:  # from a dataset, whose gaps stay
                corpus.listed = first + row.idx
            elif spec.split != "train":
                row.split = spec.split
            corpus.identities[row.origin.name] = source.labels.identity
            _add(row, by_clip, corpus)
            if time.monotonic() - said > LOG_INTERVAL:
                said = time.monotonic()
                say(f"Reading: {corpus.listed - first:,} rows")
    return corpus


def plain_key(row: Row) -> str:
    return key_for(row.audio, None if row.has_id else row.offset)


def give_keys(rows: Iterable[Row], used: Iterable[str] = ()) -> None:
    taken = {key.lower(): 1 for key in used}
    for row in rows:
        row.key = key = row.key or plain_key(row)
        while row.key.lower() in taken:  # in any letter case, for those who unpack a shard on macOS
            taken[key.lower()] += 1
            row.key = f"{key}-{taken[key.lower()]}"
        taken[row.key if row.key.islower() else row.key.lower()] = 1


def hold_out(rows: Iterable[Row], shares: Mapping[str, float]) -> None:
    """By a hash of the key without any counter, so that a clip has one split, however its list grows or is ordered."""
    val, test = shares.get("val", 0), shares.get("test", 0)
    if val + test >= 1:
        raise SettingsError(f"--val {val:g} and --test {test:g} leave nothing to train on. Make their sum less than 1.")
    for row in rows:
        if row.split == "train" and (val or test):
            draw = key_of("split", row.key or plain_key(row)) / 2**64
            row.split = "val" if draw < val else "test" if draw >= 1 - test else "train"
            row.is_drawn = row.split != "train"


def _as_asked(rows: Iterable[Row | Rejection], spec: Spec) -> Iterator[Row | Rejection]:
    """Apply `no_text` and `cut`."""
    if spec.cut and not spec.no_text:
        raise SettingsError("--cut would leave each piece with the whole recording's text. Add --no-text.")
    for row in rows:
        if isinstance(row, Row) and spec.no_text:
            row.text, row.stands_for_recording = "", row.offset is None and not row.key
            if spec.cut and any(column.endswith(":npy") for column in row.origin.own_columns()):
                raise SettingsError(f"--cut cannot cut the array columns of {row.origin.name}. Leave those out.")
            yield from row.origin.clips.pieces(row, spec.cut) if spec.cut else [row]
        else:
            yield row


def _add(row: Row, by_clip: dict[int, tuple[Row, ...]], corpus: Corpus) -> None:
    clip = key_of(storable(row.origin.clips.identity(row)))
    namesakes = by_clip.get(clip, ())
    same_clip = [other for other in namesakes if other.origin.clips.stamp(other) == row.origin.clips.stamp(row)]
    if row.split != "train" and (moved := [other for other in same_clip if other.split == "train"]):
        for other in moved:
            other.split = row.split
        moved[0].text = row.text
        note(corpus.notes, f"listed for both train and {row.split}, so kept for {row.split}, with its text", row.where)
        return
    row.idx = corpus.listed
    corpus.listed += 1
    for other in same_clip:
        if (other.text, other.speaker, other.emotion) == (row.text, row.speaker, row.emotion):
            detail = f"it repeats {other.where}. Remove it; Sampling(weights=...) repeats data."
            corpus.rejections.append(row.rejected("repeated row", detail))
            return
    if same_clip:
        note(corpus.notes, "list a clip again, with another text or label", row.where)
    by_clip[clip] = (*namesakes[:8], row)  # bounded, or one clip with many texts would take quadratic time
    corpus.rows.append(row)


def _hold_out_named(corpus: Corpus, lines: Lines, split: str) -> None:
    wanted = {each.name: each.line for each in named_clips(lines)}
    found = set()
    for row in corpus.rows:
        stem = stem_of(row.audio)
        if names := wanted.keys() & {stem, os.path.basename(stem), row.key or plain_key(row)}:
            row.split = split
            found |= names
    if unknown := [name for name in wanted if name not in found]:
        raise DataError(
            f"{lines.path}:{wanted[unknown[0]]}: no source has the clip {unknown[0]!r:.200} ({len(unknown):,} such "
            "lines). Give clips as the sources list them, or whole rows."
        )
