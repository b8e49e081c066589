"""Compares listed rows with a published version: which are new, which changed, and which are to be removed."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache

import pyarrow as pa

from ttsstream.errors import InvalidRow, SettingsError, some
from ttsstream.format.records import LABELS
from ttsstream.writing import Snapshot
from ttsstream_shard.corpus.extras import checksum_with, columns_in, read_extras
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.gather import plain_key
from ttsstream_shard.corpus.lines import Lines
from ttsstream_shard.corpus.rows import Corpus, Origin, Row, note
from ttsstream_shard.corpus.stored import contents_of, entries_of
from ttsstream_shard.versions.matching import file_name, match_removals, match_rows
from ttsstream_shard.workers import in_order

READERS = 8


@dataclass
class Changes:
    replaced: list[Row] = field(default_factory=list)
    new: list[Row] = field(default_factory=list)
    removed: list[int] = field(default_factory=list)
    removals: str | None = None  # what asked for that
    provenance: dict[str, object] = field(default_factory=dict)  # what later updates must know
    used_keys: list[str] = field(default_factory=list)


def compare(corpus: Corpus, base: Snapshot, removals: Lines | None, corpus_name: str | None) -> Changes:
    """Give replaced rows their old idx, key and split, and let the new ones continue the count."""
    contents, stored = contents_of(base)
    changes = Changes(used_keys=contents["key"].to_pylist())
    unwanted: set[str] = set()
    if removals:
        changes.removals, changes.removed, unwanted = removed_by(removals, base, contents, corpus_name, corpus.rows)
    names = {file_name(row.audio) for row in corpus.rows}
    old = [entry for entry in entries_of(contents) if file_name(entry["audio"]) in names]
    known = {file_name(entry["audio"]) for entry in old}
    candidates = [row for row in corpus.rows if file_name(row.audio) in known]
    with ThreadPoolExecutor(READERS) as pool:
        found = in_order((pool.submit(_checksum, row) for row in candidates), 4 * READERS)
        checksums = {row.idx: checksum for row, checksum in zip(candidates, found, strict=True)}
    matches = match_rows(corpus.rows, old, checksums)
    whole = {(stem_of(row.audio), row.corpus) for row in corpus.rows if row.stands_for_recording}
    matched = {entry["idx"] for entry in matches.values()}
    stale = {entry["idx"] for entry in old if (stem_of(entry["audio"]), entry["corpus"]) in whole} - matched
    changes.removed = sorted({*changes.removed, *stale})
    columns = columns_in(sample) if (sample := stored.first_sample(contents)) else None

    @cache
    def with_stored_audio(origin: Origin) -> Origin:
        kept = origin.own_columns() if columns is None else columns
        return replace(origin, clips=stored, tracks=None, extras=(), stored_extras=kept)

    first, removed = base.manifest.totals.rows, set(changes.removed)
    for row in corpus.rows:
        entry, checksum = matches.get(row.idx), checksums.get(row.idx)
        if entry is None and not unwanted & {stem_of(row.audio), plain_key(row)}:
            row.idx += first
            changes.new.append(row)
            continue
        first -= 1
        if entry is None or entry["idx"] in removed:
            continue
        if row.split not in ("train", entry["split"]):
            note(corpus.notes, f"listed for {row.split} keep the split that they have", row.where)
        for name in ("idx", "key", "split", *row.origin.assumed):
            setattr(row, name, entry[name])
        same_audio = checksum in (None, entry["source_checksum"])
        if checksum is None:
            note(corpus.notes, "keep their stored audio, since their files are missing", row.where)
        if same_audio:
            row.origin, row.place, row.audio = with_stored_audio(row.origin), entry["record"], entry["audio"]
            row.extras, row.seconds = (), None
        if not same_audio or any(getattr(row, name) != entry[name] for name in ("text", *LABELS)):
            changes.replaced.append(row)
    corpus.listed += first
    _inherit_labels(changes.new, contents)
    for origin in {row.origin for row in changes.new + changes.replaced}:
        if columns not in (None, own := origin.own_columns()):
            raise SettingsError(
                f"The dataset's rows have {some(sorted(columns or ())) or 'no'} columns of your own, and those of "
                f"{origin.name} have {some(sorted(own)) or 'none'}. Give it the same ones, with --columns."
            )
    return changes


def removed_by(
    removals: Lines, base: Snapshot, contents: pa.Table, corpus_name: str | None, rows: list[Row]
) -> tuple[str, list[int], set[str]]:
    """Return what identifies the request, the idx that it names, and the names that only `rows` have."""
    request = f"{removals.sha256} {corpus_name or ''}".strip()
    applied = base.manifest.provenance.get("removals") == request
    return request, *match_removals(entries_of(contents), removals, corpus_name, rows, applied=applied)


def only_label(contents: pa.Table, name: str) -> dict[str, str]:
    """Return the speaker, or the language, of each corpus that has just one."""
    pairs = contents.group_by(["corpus", name]).aggregate([]).to_pylist()
    counts = Counter(pair["corpus"] for pair in pairs)
    return {pair["corpus"]: pair[name] for pair in pairs if counts[pair["corpus"]] == 1}


def _inherit_labels(rows: list[Row], contents: pa.Table) -> None:
    """New rows of a corpus that has one speaker or one language get it, if they name none."""
    for name in ("speaker", "language"):
        only = only_label(contents, name)
        for row in rows:
            if name in row.origin.assumed and row.corpus in only:
                setattr(row, name, only[row.corpus])


def _checksum(row: Row) -> str | None:
    """Return None if only the audio is missing. What is unusable counts as changed, and is then rejected."""
    try:
        return checksum_with(row.origin.clips.checksum(row), *read_extras(row))
    except InvalidRow as error:
        return None if error.args[0] == "missing audio" and not row.extras else ""
