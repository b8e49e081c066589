"""Makes written shards a version of a dataset: the tables first, and the manifest last."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ttsstream.errors import DataError, StorageError
from ttsstream.format import manifest as stored
from ttsstream.format.columns import LABELS, SPLITS
from ttsstream.format.manifest import LATEST, REJECTED, Amount, Manifest, Shard, Tables, Totals
from ttsstream.format.tables import CATALOG_SCHEMA, INDEX_SCHEMA, encode_table
from ttsstream.source import Source
from ttsstream.storage.store import Store
from ttsstream.text.symbols import extended
from ttsstream_shard.corpora.stored import contents_of
from ttsstream_shard.history import claim
from ttsstream_shard.job import WORK, Job, account_in, contents_in
from ttsstream_shard.rows import Notes, Rejection, encode_rejections, note
from ttsstream_shard.statistics import Tally
from ttsstream_shard.write import CONTENTS

LEFTOVER = re.compile(rf"{WORK}/([0-9a-f]{{16}}-\d+\.receipt|part-\d+-of-\d+\.json)|.*/\..*\.[0-9a-f]{{32}}\.tmp")


@dataclass(frozen=True)
class Outcome:
    manifest: Manifest
    rejections: list[Rejection]
    notes: Notes
    changed: bool = True


def publish(store: Store, job: Job, receipts: Sequence[bytes], lexicon: bytes | None, *, strict: bool) -> Outcome:
    """Readers see the whole version or none. `lexicon` is None if it is in the store already."""
    base = Source.open(store, job.updates) if job.updates else None
    rejections, notes, tally, shards = list(job.rejections), dict(job.notes), Tally(), []
    symbols, dropped = set[str](), Counter(job.tables.dropped_symbols)
    for account in map(account_in, receipts):
        rejections += account.rejections
        shards += [account.shard] if account.shard else []
        symbols.update(account.symbols)
        dropped.update(account.dropped)
        for topic, (count, first) in account.notes.items():
            note(notes, topic, first, count)
        for speaker, emotion, split, sums in account.sums:
            tally.add((speaker, emotion), split, np.array(sums))
    rejections.sort(key=lambda rejection: (rejection.list_path, rejection.line))
    check_strict(rejections, strict)
    if base and not shards and not job.removed:
        tidy(store, leftovers(store) if receipts or job.done else [])
        return Outcome(base.manifest, rejections, notes, changed=False)

    contents, shards = _contents(receipts, shards, base, job.removed)
    if not shards:
        cause = "The update would remove every row" if base else "No row is usable"
        raise DataError(f"{cause}, so nothing was published. {listed(rejections)}")
    _note_leaks(contents, notes)
    tables = job.tables.model_copy(update={"symbols": extended(job.tables.symbols, symbols)})
    tables = tables.model_copy(update={"dropped_symbols": dict(sorted(dropped.items()))})
    index_file, index_bytes = encode_table("index", _index(contents, tables))
    totals = _totals(contents, job, rejections)
    seconds = pc.divide(contents["samples"], float(job.recipe.audio.sample_rate))
    columns = dict(zip(contents.column_names, contents.columns, strict=True), seconds=seconds)
    order = pc.sort_indices(contents["idx"])
    del contents  # so that each column is freed as soon as it is sorted
    catalog = pa.table({name: columns.pop(name).take(order) for name in CATALOG_SCHEMA.names}, CATALOG_SCHEMA)
    catalog_file, catalog_bytes = encode_table("catalog", catalog)
    data = stored.encode_manifest(
        Manifest(
            recipe=job.recipe,
            shards=tuple(shards),
            index=index_file,
            catalog=catalog_file,
            lexicon=job.lexicon,
            tables=tables,
            statistics=tally.statistics(job.given, base.manifest.statistics if base else None),
            totals=totals,
            provenance=job.provenance,
        )
    )
    manifest = stored.decode_manifest(data, store.url_of(LATEST))
    sizes, finished = store.sizes("shards"), leftovers(store)
    if lost := [shard.name for shard in shards if sizes.get(shard.name) != shard.bytes]:
        raise StorageError(f"{store.url_of(lost[0])} is missing or cut short. Restore it, or run the command again.")
    store.write(index_file.name, index_bytes)
    store.write(catalog_file.name, catalog_bytes)
    if job.lexicon and lexicon:
        store.write(job.lexicon.name, lexicon)
    claim(store, job.head, manifest.version, job.id)
    store.write(REJECTED, encode_rejections(rejections))
    store.write(stored.version_path(manifest.version), data)
    store.write(LATEST, data)
    tidy(store, finished)
    return Outcome(manifest, rejections, notes)


def leftovers(store: Store) -> list[str]:
    """Return the files of unfinished runs, and what killed writes left on a disk. Parts' records come last."""
    names = [name for folder in ("", "shards", "versions", "history", WORK) for name in store.sizes(folder)]
    return sorted((name.lstrip("/") for name in names if LEFTOVER.fullmatch(name)), key=lambda name: "part-" in name)


def tidy(store: Store, names: list[str]) -> None:
    for name in names:
        store.remove(name)
    with suppress(OSError):
        os.rmdir(store.url_of(WORK))  # only a disk has folders


def check_strict(rejections: Sequence[Rejection], strict: bool) -> None:
    if strict and rejections:
        raise DataError(f"--strict stopped at a bad row, and nothing was published. {listed(rejections)}")


def listed(rejections: Sequence[Rejection], limit: int = 10) -> str:
    counts = ", ".join(f"{count:,} {reason}" for reason, count in Counter(r.reason for r in rejections).most_common())
    lines = [f"Rejected: {counts or 'none'}.", *map(str, rejections[:limit])]
    if len(rejections) > limit:  # not under --out, where it would replace a published version's file
        with tempfile.NamedTemporaryFile(prefix="rejected-", suffix=".jsonl", delete=False) as file:
            file.write(encode_rejections(rejections))
        lines.append(f"and {len(rejections) - limit:,} more; all are in {file.name}")
    return "\n  ".join(lines)


def _contents(
    receipts: Sequence[bytes], shards: list[Shard], base: Source | None, removed: Sequence[int]
) -> tuple[pa.Table, list[Shard]]:
    """Return a row for each utterance of the new version, in the order of its shards' bytes, and those shards."""
    parts = [part for part in map(contents_in, receipts) if len(part)]
    new = pa.concat_tables(parts or [CONTENTS.empty_table()])
    numbers = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    if base is None:
        return new.append_column("shard", [numbers]), shards
    old = contents_of(base)
    gone = pa.array(np.r_[new["idx"].to_numpy(), np.array(removed, np.int64)])
    old = old.filter(pc.invert(pc.is_in(old["idx"], gone)))
    used, renumbered = np.unique(old["shard"].combine_chunks().indices, return_inverse=True)
    old = old.select(CONTENTS.names).cast(CONTENTS).append_column("shard", [renumbered])
    old = old.sort_by([("shard", "ascending"), ("offset", "ascending")])
    both = pa.concat_tables([old, new.append_column("shard", [numbers + len(used)])])
    return both, [base.manifest.shards[number] for number in used] + shards


def _index(contents: pa.Table, tables: Tables) -> pa.Table:
    columns = {name: contents[name] for name in INDEX_SCHEMA.names}
    ids = {column: getattr(tables, table) for column, table in LABELS.items()}
    for column, table in (ids | {"split": {name: number for number, name in enumerate(SPLITS)}}).items():
        columns[column] = pc.take(pa.array(table.values()), pc.index_in(contents[column], pa.array(table.keys())))
    return pa.table(columns).cast(INDEX_SCHEMA)


def _totals(contents: pa.Table, job: Job, rejections: list[Rejection]) -> Totals:
    splits = {}
    for split in SPLITS:
        if len(samples := contents["samples"].filter(pc.equal(contents["split"], split))):
            seconds = round(pc.sum(samples).as_py() / job.recipe.audio.sample_rate, 3)
            splits[split] = Amount(utterances=len(samples), seconds=seconds)
    reasons = Counter(rejection.reason for rejection in rejections)
    return Totals(rows=job.rows, splits=splits, rejected=dict(sorted(reasons.items())))


def _note_leaks(contents: pa.Table, notes: Notes) -> None:
    """One recording may be in two splits under two names."""
    clips = contents.select(["source_checksum", "split", "audio"])
    for split in SPLITS[1:]:
        inside = pc.equal(clips["split"], split)
        clips, own = clips.filter(pc.invert(inside)), clips["source_checksum"].filter(inside).combine_chunks()
        if len(leaked := clips["audio"].filter(pc.is_in(clips["source_checksum"], own))):
            note(
                notes,
                f"are in two splits: a clip of the {split} split has the same audio",
                leaked[0].as_py(),
                len(leaked),
            )
