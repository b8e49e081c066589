"""Makes written shards a version of a dataset: the tables and the manifest, from the job and its receipts alone."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import chain

import numpy as np
import pyarrow as pa

from ttsstream.errors import DataError, MissingFileError
from ttsstream.format.columns import Column
from ttsstream.format.files import Shard
from ttsstream.format.manifest import REJECTED, Amount, Manifest, Resampling, Totals
from ttsstream.format.records import SPLITS
from ttsstream.format.speakers import split_off
from ttsstream.format.tables import CATALOG_SCHEMA, GROUP_ROWS, encode_table, index_schema
from ttsstream.writing import (
    CONSENT_KEYS,
    MovedClips,
    Snapshot,
    Store,
    Tally,
    changed,
    commit,
    declare_own_columns,
    extended,
    open_snapshot,
    update_copy,
)
from ttsstream_shard.corpus.extras import describe_columns, merge_columns
from ttsstream_shard.corpus.rejections import Rejection, check_share, check_strict, encode_rejections, failure
from ttsstream_shard.corpus.rows import Notes, note
from ttsstream_shard.corpus.spec import NAMED, named_corpus_id
from ttsstream_shard.corpus.stored import contents_of
from ttsstream_shard.versions.duplicates import settle_splits
from ttsstream_shard.versions.job import CONTENTS, WORK, Job, contents_in, summary_in
from ttsstream_shard.versions.settling import settled
from ttsstream_shard.versions.sides import Sides
from ttsstream_shard.versions.tables import TableBuilder

LEFTOVER = re.compile(
    rf"{WORK}/([0-9a-f]{{16}}-(\d+\.receipt|{REJECTED})|part-\d+-of-\d+\.record)|.*/\..*\.[0-9a-f]{{32}}\.tmp"
)


@dataclass(frozen=True)
class Outcome:
    manifest: Manifest
    rejections: list[Rejection]
    notes: Notes
    changed: bool = True


def publish(
    store: Store, job: Job, receipts: Sequence[bytes], lexicon: bytes | None, *, strict: bool, max_rejected: float
) -> Outcome:
    """Readers see the whole version or none. `lexicon` is None if it is in the store already."""
    base = open_snapshot(store, job.updates) if job.updates else None
    old = contents_of(base)[0] if base else CONTENTS.empty_table()
    if job.sources:
        job, receipts = settled(job, receipts, base, old)
    rejections, notes, tally, shards = list(job.rejections), dict(job.notes), Tally(), []
    symbols, dropped = set[str](), Counter(job.tables.dropped_symbols)
    resampled_to: set[int] = set()
    for summary in map(summary_in, receipts):
        resampled_to.update(summary.resampled_to)
        rejections += summary.rejections
        shards += [summary.shard] if summary.shard else []
        symbols.update(summary.symbols)
        dropped.update(summary.dropped)
        for topic, (count, first) in summary.notes.items():
            note(notes, topic, first, count)
        for speaker, emotion, split, sums in summary.sums:
            tally.add((speaker, emotion), split, np.array(sums))
    rejections.sort(key=lambda rejection: (rejection.list_path, rejection.line))
    check_strict(rejections, strict)
    if base or shards:  # else no row at all is usable, which has its own message
        check_share(rejections, job.listed, max_rejected)
    if base and not shards and not (job.removed or job.moved):
        finish(store, leftovers(store) if receipts or job.done else [])
        return Outcome(base.manifest, rejections, notes, changed=False)

    new_idx = [contents_in(receipt)["idx"].to_numpy() for receipt in receipts] if base else []
    gone = np.concatenate([*new_idx, np.array(job.removed, int)])
    kept = old.filter(np.isin(old["idx"], gone, invert=True))
    packed = _packed_columns(base if len(kept) else None, receipts)
    moved_clips, all_audio = settle_splits(kept, receipts)
    shards, contents = _contents(receipts, shards, _shards_of(base, job), kept)
    del old, kept
    if not shards:
        cause = "The update would remove every row" if base else "No row is usable"
        raise failure(f"{cause}, so nothing was published.", rejections)
    text = {"symbols": extended(job.tables.symbols, symbols), "dropped_symbols": dict(sorted(dropped.items()))}
    tables = job.tables.model_copy(update=text)
    numbers = [name for name, column in packed.items() if column.kind == "number"]
    schema = index_schema(job.recipe.audio.own_rates, bool(job.sources), numbers)
    builder = TableBuilder(tables, job.recipe.audio, schema, job.rows)
    index = builder.index(map(moved_clips.applied_to, contents))
    index_file, index_bytes = encode_table("index", [index], schema)
    catalog_file, catalog_bytes = encode_table(
        "catalog", _noting_moves(builder.catalog(), moved_clips, notes), CATALOG_SCHEMA
    )
    rates = tuple(np.unique(index["sample_rate"]).tolist()) if "sample_rate" in schema.names else ()
    sides = _sides_of(job, base, receipts, gone, notes, rates)
    own = declare_own_columns(job.recipe, rates, has_text=job.has_text, in_place=bool(job.sources))
    used = sorted({shard.source for shard in shards if shard.source is not None})
    manifest = Manifest(
        recipe=changed(job.recipe, dict.fromkeys(CONSENT_KEYS, False), "The recipe"),
        shards=tuple(
            shard.model_copy(update={"source": used.index(shard.source or 0)}) if used else shard for shard in shards
        ),
        index=index_file,
        catalog=catalog_file,
        lexicon=job.lexicon,
        rates=rates,
        columns=own | packed | sides.by_name,
        sources=tuple(job.sources[number] for number in used),
        has_namesakes=bool(used) and bool(index["namesake"].to_numpy().any()),
        resampled=_resampling(job, resampled_to),
        has_audio_hashes=True,
        corpus_ids=_corpus_ids(job, all_audio),
        made_up_speakers=job.made_up_speakers,
        tables=tables,
        statistics=tally.statistics(job.given, base.manifest.statistics if base else None),
        totals=_totals(index, job, rejections),
        provenance=job.provenance,
    )
    stored, files = split_off(manifest)
    files |= {index_file.name: index_bytes, catalog_file.name: catalog_bytes} | sides.files
    files |= {job.lexicon.name: lexicon} if job.lexicon and lexicon else {}
    store.write(_rejections_of(job.id), encode_rejections(rejections))
    finished = leftovers(store)  # now, since runs that begin after the commit have work of their own
    stored = commit(store, job.head.version, job.id, stored, files)
    finish(store, finished, job.id)
    return Outcome(stored.model_copy(update={"tables": tables, "statistics": manifest.statistics}), rejections, notes)


def _packed_columns(base: Snapshot | None, receipts: Sequence[bytes]) -> dict[str, Column]:
    """Declare the user's columns in the samples of `base` and of these receipts, or refuse ones that differ."""
    found = [each for receipt in receipts for each in summary_in(receipt).columns.values()]
    if base:
        found.insert(0, (base.stored.packed_columns, "the dataset"))
    forms = {describe_columns(columns): where for columns, where in reversed(found)}
    if len(forms) > 1:
        raise DataError(
            "The rows differ in the columns of your own, so no batch could hold them, and nothing was published: "
            f"{'; '.join(f'{where} has {form}' for form, where in forms.items())}. Give all the same ones."
        )
    merged = reduce(merge_columns, (columns for columns, _ in found)) if found else {}
    return dict(sorted(merged.items()))


def leftovers(store: Store) -> list[str]:
    """Return the files of unfinished runs, and what killed writes left on a disk."""
    names = [name for folder in ("", "shards", "sides", "versions", "history", WORK) for name in store.sizes(folder)]
    return [name.lstrip("/") for name in names if LEFTOVER.fullmatch(name)]


def finish(store: Store, unwanted: Iterable[str], job: str | None = None) -> None:
    """Do what follows a commit. Without `job`, do it for the latest one, whose writer may have died just then."""
    head = update_copy(store)
    if job := job or head.job:
        with suppress(MissingFileError):
            store.write(REJECTED, store.read(_rejections_of(job)))
    own = [name for name in store.sizes(WORK) if name.startswith(f"{WORK}/{job}-")]
    for name in sorted({*unwanted, *own}, key=lambda name: ("part-" in name, name)):  # the parts' records last
        store.remove(name)
    with suppress(OSError):
        os.rmdir(store.url_of(WORK))  # only a disk has folders


def _rejections_of(job: str) -> str:
    return f"{WORK}/{job}-{REJECTED}"


def _shards_of(base: Snapshot | None, job: Job) -> list[Shard]:
    shards = list(base.stored.shards) if base else []
    for number, source, name in job.moved:
        shards[number] = shards[number].model_copy(update={"source": source, "name": name})
    return shards


def _sides_of(
    job: Job, base: Snapshot | None, receipts: Sequence[bytes], gone: np.ndarray, notes: Notes, rates: Sequence[int]
) -> Sides:
    """Return those that the base has, without what the job outdates, and with what it has made."""
    (sides := Sides(base, job.recipe, rates)).extend(receipts, gone, {})
    first = next((table["key"][0].as_py() for table in map(contents_in, receipts) if len(table)), None)
    summaries = (
        [(each.shard.samples, [*each.pieces]) for each in map(summary_in, receipts) if each.shard] if base else []
    )
    added, made = (
        sum(count for count, _ in summaries),
        {sides.name_for(name) for _, names in summaries for name in names},
    )
    for name, side in (base.stored.derived_columns if base and len(gone) else {}).items():
        if side.kind == "statistics":
            del sides.by_name[name]
            note(notes, "sets of statistics for other recipes are outdated, and were dropped", name)
        elif first and name not in made:
            flag = f"--update --derive {name}=..." if side.is_users else f"--derive {name}"
            note(notes, f"rows lack {name}, as all new and changed ones do ({flag} fills it in)", first, added)
    return sides


def _contents(
    receipts: Sequence[bytes], shards: list[Shard], earlier: list[Shard], old: pa.Table
) -> tuple[list[Shard], Iterator[pa.Table]]:
    """Return the new version's shards, and tables of their utterances in the order of their bytes."""
    kept = []
    if earlier:
        used, numbers = np.unique(old["shard"], return_inverse=True)
        kept = [earlier[number] for number in used]
        old = old.drop_columns(["shard", "seconds", "record"]).append_column("shard", [numbers])
        old = old.sort_by([("shard", "ascending"), ("offset", "ascending")])
    new = enumerate(filter(len, map(contents_in, receipts)), len(kept))
    return kept + shards, chain(
        (pa.Table.from_batches([batch]) for batch in old.to_batches(GROUP_ROWS)),
        (table.append_column("shard", [np.full(len(table), number)]) for number, table in new),
    )


def _totals(index: pa.Table, job: Job, rejections: list[Rejection]) -> Totals:
    splits, samples, audio = {}, index["samples"].to_numpy().astype(np.int64), job.recipe.audio
    rates = index["sample_rate"].to_numpy() if audio.own_rates else np.array([audio.sample_rate])
    for number, split in enumerate(SPLITS):
        if count := int((own := index["split"].to_numpy() == number).sum()):
            seconds = sum(int(samples[own & (rates == rate)].sum()) / rate for rate in np.unique(rates).tolist())
            splits[split] = Amount(utterances=count, seconds=round(seconds, 3))
    reasons = Counter(rejection.reason for rejection in rejections)
    return Totals(rows=job.rows, splits=splits, rejected=dict(sorted(reasons.items())))


def _noting_moves(catalog: Iterable[pa.Table], moved_clips: MovedClips, notes: Notes) -> Iterator[pa.Table]:
    for piece in catalog:
        if len(paths := piece["audio"].filter(np.isin(piece["idx"], moved_clips.idx))):
            topic = "have the same audio as a clip of another split, and were moved to that split"
            note(notes, topic, paths[0].as_py(), len(paths))
        yield piece


def _resampling(job: Job, rates: set[int]) -> tuple[Resampling, ...] | None:
    """Return all resampling that the version's clips are known to have had, or None if nothing is known."""
    own = [Resampling(sample_rate=rate, resampler=job.recipe.audio.resampler) for rate in sorted(rates)]
    if job.resampled is None and not own:
        return None
    return tuple(dict.fromkeys([*(job.resampled or ()), *own]))


def _corpus_ids(job: Job, all_audio: int | None) -> tuple[str, ...]:
    """Return what shows another dataset, or a frontend, to be of the same corpus. LocalSpeakers describes the ids."""
    by_names = named_corpus_id(job.tables.corpora)
    # An id by names holds only while the dataset has just those corpora.
    corpus_ids = [each for each in job.corpus_ids if each == by_names or not each.startswith(NAMED)]
    if not job.updates and job.has_named_corpora:
        corpus_ids.append(by_names)
    if not job.updates and all_audio is not None:
        corpus_ids.append(f"audio:{all_audio:016x}")
    return tuple(dict.fromkeys(corpus_ids))
