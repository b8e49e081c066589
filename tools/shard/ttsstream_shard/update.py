"""Compares listed rows with a published version: which are new, which changed, and which are to be removed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyarrow as pa

from ttsstream.errors import DataError, SettingsError, some
from ttsstream.format.records import LABELS
from ttsstream.writing import Snapshot
from ttsstream_shard.corpus.extras import column_flags
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.lines import Lines
from ttsstream_shard.corpus.names import named_clips
from ttsstream_shard.corpus.rows import Origin, Row, note
from ttsstream_shard.corpus.speakers import check_folders
from ttsstream_shard.corpus.stored import contents_of, entries_of
from ttsstream_shard.gather import Corpus
from ttsstream_shard.matching import Entry, Join
from ttsstream_shard.rows import SCHEMA, distinct_rows, iterate_rows, plain_key


@dataclass
class Changes:
    replaced: pa.Table = field(default_factory=SCHEMA.empty_table)
    new: pa.Table = field(default_factory=SCHEMA.empty_table)
    removed: list[int] = field(default_factory=list)
    removals: str | None = None  # what asked for that
    provenance: dict[str, object] = field(default_factory=dict)  # what later updates must know
    used_keys: pa.ChunkedArray = field(default_factory=lambda: pa.chunked_array([], pa.string()))


def compare(corpus: Corpus, base: Snapshot, removals: Lines | None, corpus_name: str | None) -> Changes:
    """Give replaced rows their old idx, key and split, and let the new ones continue the count."""
    contents, stored = contents_of(base)
    changes = Changes(used_keys=contents["key"])
    unwanted: set[str] = set()
    if removals:
        changes.removals, changes.removed, unwanted = removed_by(removals, base, contents, corpus_name, corpus.rows())
    join = Join(corpus, contents)
    whole = {(stem_of(row.audio), row.corpus) for row, _ in join.pairs() if row.stands_for_recording}
    unmatched = contents.select(["idx", "audio", "corpus"]).filter(
        np.isin(np.arange(len(contents)), join.matches, invert=True)
    )
    stale = {idx for idx, audio, name in iterate_rows(unmatched) if (stem_of(audio), name) in whole}
    changes.removed = sorted({*changes.removed, *stale})
    columns = column_flags(base.stored.packed_columns)
    only = {name: only_label(contents, name) for name in ("speaker", "language")}

    @cache
    def with_stored_audio(origin: Origin) -> Origin:
        kept = origin.own_columns() if columns is None else columns
        return replace(origin, clips=stored, tracks=None, extras=(), stored_extras=kept)

    def changed_rows() -> Iterator[Row]:
        first, removed = base.manifest.totals.rows, set(changes.removed)
        for (row, entry), checksum in zip(join.pairs(), join.checksums, strict=True):
            if entry is None and not unwanted & {stem_of(row.audio), plain_key(row)}:
                row.idx += first
                _inherit_labels(row, only)
                yield row
                continue
            first -= 1
            if entry is None or entry["idx"] in removed:
                continue
            if row.split not in ("train", entry["split"]):
                note(corpus.notes, f"listed for {row.split} keep the split that they have", row.where)
            row.idx, row.key, row.split = entry["idx"], entry["key"], entry["split"]
            same_audio = checksum in (None, entry["source_checksum"])
            if checksum is None:
                note(corpus.notes, "keep their stored audio, since their files are missing", row.where)
            if same_audio:
                row.origin, row.place, row.audio = with_stored_audio(row.origin), entry["record"], entry["audio"]
                row.extras, row.seconds = (), None
            if not same_audio or any(getattr(row, name) != entry[name] for name in ("text", *LABELS)):
                yield row
        corpus.listed += first

    def labelled_rows() -> Iterator[Row]:
        for row, entry in join.pairs():
            if entry is None:
                _inherit_labels(row, only)
            yield row

    table = corpus.spool.write(changed_rows())
    is_new = table["idx"].to_numpy() >= base.manifest.totals.rows
    changes.replaced, changes.new = table.filter(~is_new), table.filter(is_new)
    if len(changes.new):
        check_folders(labelled_rows(), corpus.identities)
    for origin in corpus.spool.origins_in(table):
        if columns not in (None, own := origin.own_columns()):
            raise SettingsError(
                f"The dataset's rows have {some(sorted(columns or ())) or 'no'} columns of your own, and those of "
                f"{origin.name} have {some(sorted(own)) or 'none'}. Give it the same ones, with --columns."
            )
    return changes


def removed_by(
    removals: Lines, base: Snapshot, contents: pa.Table, corpus_name: str | None, rows: Iterable[Row]
) -> tuple[str, list[int], set[str]]:
    """Return what identifies the request, the idx that it names, and the names that only `rows` have."""
    request = f"{removals.sha256} {corpus_name or ''}".strip()
    applied = base.manifest.provenance.get("removals") == request
    return request, *match_removals(entries_of(contents), removals, corpus_name, rows, applied=applied)


def only_label(contents: pa.Table, name: str) -> dict[str, str]:
    """Return the speaker, or the language, of each corpus that has just one."""
    pairs = list(distinct_rows(contents, "corpus", name))
    counts = Counter(corpus for corpus, _ in pairs)
    return {corpus: label for corpus, label in pairs if counts[corpus] == 1}


def _inherit_labels(row: Row, only: dict[str, dict[str, str]]) -> None:
    """A new row of a corpus that has one speaker or one language gets it, if it names none."""
    for name, by_corpus in only.items():
        if name in row.origin.assumed and row.corpus in by_corpus:
            setattr(row, name, by_corpus[row.corpus])


def match_removals(
    entries: Iterable[Entry], lines: Lines, corpus: str | None, rows: Iterable[Row], *, applied: bool
) -> tuple[list[int], set[str]]:
    """Return the idx of the entries that a list names, and the names that only `rows` have.

    A list that was `applied` by the latest write removes nothing more: a name of it could now fit another row.
    """
    named = list(named_clips(lines))
    found: dict[str, list[Entry]] = {each.name: [] for each in named}
    for entry in entries:
        for name in found.keys() & {entry["key"], stem_of(entry["audio"])}:
            found[name].append(entry)
    listed = found.keys() & {name for row in rows for name in (stem_of(row.audio), plain_key(row))}
    removed, unknown, only_listed = set(), [], set()
    for number, name, is_path, others in named:
        meant = [entry for entry in found[name] if not is_path or stem_of(entry["audio"]) == name]
        meant = [entry for entry in meant if corpus in (None, entry["corpus"]) and not applied]
        for column in ("text", "speaker"):
            meant = [entry for entry in meant if entry[column] in others] or meant
        if len({entry["corpus"] for entry in meant}) > 1 or len({entry["audio"] for entry in meant}) > 1:
            raise DataError(
                f"{lines.path}:{number}: this fits the rows {some(entry['key'] for entry in meant)} of the corpora "
                f"{some(entry['corpus'] for entry in meant)}. Give the key, the whole row, or --corpus."
            )
        if meant:
            removed |= {entry["idx"] for entry in meant}
        elif applied or name in listed:
            only_listed.add(name)
        else:
            unknown.append(number)
    if unknown:
        raise DataError(
            f"{lines.path}:{unknown[0]}: the dataset has no such row ({len(unknown):,} such lines), so nothing was "
            "changed. Give keys, or audio paths as they were listed."
        )
    return sorted(removed), only_listed
