"""The job that packs rows into shards: which rows each shard gets, and the task that writes one."""

import math
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from ttsstream.cli.console import progress, say
from ttsstream.errors import InvalidRow, SettingsError, counted, some
from ttsstream.format.manifest import Tables
from ttsstream.format.records import SPLITS
from ttsstream.format.sample import decode_sample
from ttsstream.writing import PAD, Recipe, Snapshot, Store, changed, check_names, espeak, flat, id_tables, key_of
from ttsstream_shard.build.columns import list_inherited_facts
from ttsstream_shard.build.conversion import PlannedConversion
from ttsstream_shard.build.corrected_texts import take_corrections
from ttsstream_shard.build.dry_run import SAMPLE_ROWS, dry_run_packing, estimate_bytes
from ttsstream_shard.build.job import Draft
from ttsstream_shard.build.labels import check_speakers, number_labels, read_statistics_for
from ttsstream_shard.build.prepare import Prepared, Resources, prepare_rows
from ttsstream_shard.build.record import Findings, tabulate_samples
from ttsstream_shard.build.results import Results, Task, TaskResult
from ttsstream_shard.build.settings import ConversionSettings
from ttsstream_shard.build.sidecars import SidecarWriter, write_tar
from ttsstream_shard.corpus.extras import extras_stamp
from ttsstream_shard.corpus.rejections import Rejection, check_strict
from ttsstream_shard.corpus.rows import Row, note
from ttsstream_shard.corpus.speakers import Voice, check_folders, voice_of
from ttsstream_shard.formats.inputs import open_sources
from ttsstream_shard.gather import Corpus, gather
from ttsstream_shard.removals import Removals, read_removals
from ttsstream_shard.rows import (
    add_suffixes,
    choose_suffixes,
    distinct_rows,
    hash_columns,
    hash_keys,
    hold_out,
    key_identity,
    sample_rows,
)
from ttsstream_shard.update import STAY_OUT, Changes, PackedUpdate
from ttsstream_shard.workers import in_order

GROUP_SIZE = 32  # neighbours in a shard that are of similar length
MAX_ROWS_PER_CALL = 16
CALLS_PER_WORKER = 4  # that wait


class PackJob(PlannedConversion):
    """Reads the sources into a table, fixes every row's key, split, ids and shard, and has a task for each shard."""

    def __init__(self, settings: ConversionSettings) -> None:
        corpus = self._corpus = _read_sources(settings)
        listed, base = len(corpus.table) + len(corpus.rejections), settings.base
        changes = self._select_rows(settings)

        sample = list(corpus.spool.read(sample_rows(corpus.table, SAMPLE_ROWS)))
        settings.choose_sample_rate(_read_sample_rates(sample))
        settings.choose_durations(sample)
        _check_sources_fit(corpus, settings.resources.recipe)
        made_up = check_speakers(list(_list_voices(corpus)), settings.resources.recipe, base)
        recipe, tables = _number_names(corpus, settings)

        count = _count_shards(len(corpus.table), sample, settings.resources, settings.request.shard_size)
        self._shards = _assign_shards(corpus.table, count, _first_free_shard(base))
        super().__init__(
            settings,
            corpus,
            changes,
            self._shards,
            f"{count} {hash_columns(corpus.table, 'idx', 'key', 'split', 'content')}",
            recipe=recipe,
            tables=tables,
            given=read_statistics_for(tables, recipe, settings.earlier, is_update=bool(base)),
            listed=listed,
            made_up_speakers=made_up,
            has_named_corpora=all(identity.is_named for identity in corpus.identities.values()),
        )

    def _select_rows(self, settings: ConversionSettings) -> Changes:
        """Leave only the rows to write in the corpus's table, with their splits and keys. Return what else changes."""
        if settings.base:
            changes = self._select_changed_rows(settings, settings.base)
        else:
            changes = self._select_rows_of_new_dataset(settings)
        for clip_list in self._corpus.clip_lists:
            clip_list.check_all_found()
        return changes

    def _select_rows_of_new_dataset(self, settings: ConversionSettings) -> Changes:
        """Take the rows that were removed at --out out of the corpus's table, and return the record to go on with."""
        corpus = self._corpus
        self._removals = settings.overwritten_removals()
        if self._removals.record:
            shared_names = corpus.find_shared_names()
            verdicts = (self._removals.has_row(row.corpus, row, shared_names) for row in corpus.rows())
            is_removed = np.fromiter(verdicts, bool)
            for row in corpus.spool.read(corpus.table.filter(is_removed)):
                note(corpus.notes, STAY_OUT, row.where)
            corpus.drop_rows(is_removed)
        check_folders(corpus.rows(), corpus.identities)
        removed_keys = (removal.key for removal in self._removals.record)
        corpus.table = _give_splits_and_keys(corpus.table, settings.shares, removed_keys)

        record = list(self._removals.record)
        for source in settings.inputs.sources:
            if source.dataset and not settings.request.restore:
                record += read_removals(source.dataset)
        return Changes(removals=list(dict.fromkeys(record)))

    def _select_changed_rows(self, settings: ConversionSettings, base: Snapshot) -> Changes:
        """Leave only the replaced and the new rows in the corpus's table, and return the update's other changes."""
        corpus, request = self._corpus, settings.request
        update = PackedUpdate(base, corpus, settings.scratch)
        changes = update.changes
        if request.restore:
            update.restore_listed_rows()
        if request.remove:
            update.remove(request.remove, request.flags["corpus"], update.listed_rows())
        take_corrections(update, corpus, settings)
        self._removals = Removals([] if request.restore else changes.removals)
        replaced, new = update.select_rows(self._removals)
        update.move_named_clips(corpus.clip_lists)
        leaving = {*changes.removed, *changes.outdated}
        say(f"{counted(len(new), 'row is', 'rows are')} new, {len(replaced):,} changed, {len(leaving):,} to remove")

        stored_keys = (key_identity(key) for (key,) in update.stored.scan("key"))
        new = _give_splits_and_keys(new, settings.shares, chain(stored_keys, (each.key for each in changes.removals)))
        corpus.table = pa.concat_tables([replaced, new]).combine_chunks()
        return changes

    def stamp_of(self, task: Task) -> str:
        return _stamp_rows(self._read_rows(task), self.settings.resources.recipe)

    def dry_run(self, tasks: Sequence[Task]) -> list[str]:
        is_wanted = np.zeros(len(self._corpus.table), bool)
        for task in tasks:
            is_wanted[self._shards[task.number]] = True
        rows = self._corpus.table.filter(is_wanted)
        return dry_run_packing(self.settings, self.record, self._corpus.spool, rows, len(tasks))

    def convert(self, tasks: Sequence[Task], pool: Executor) -> Generator[TaskResult, None, None]:
        yield from in_order(self._submit_shards(tasks, pool), self.request.workers)

    def draft_version(self, results: Results) -> Draft:
        del self._corpus, self._shards  # the results have all that is needed now, and publishing needs the memory
        pa.default_memory_pool().release_unused()
        return super().draft_version(results)

    def _submit_shards(self, tasks: Sequence[Task], pool: Executor) -> Iterator[Future[TaskResult]]:
        """Have the workers prepare each shard's rows a few at a time, and then submit the shard's `pack_shard`.

        All workers share one shard's rows, so that even a corpus of one shard keeps every core busy. `submit_rows`
        runs a few calls ahead of the loop below, which takes their outcomes back in the same order.
        """
        resources, scratch = self.settings.resources, self.settings.scratch
        total, ahead = sum(len(self._shards[task.number]) for task in tasks), self.request.workers * CALLS_PER_WORKER
        step = max(1, min(MAX_ROWS_PER_CALL, total // ahead))
        stamps: dict[Task, str] = {}  # from `submit_rows` to the loop

        def submit_rows() -> Iterator[Future[list[Prepared | Rejection]]]:
            for task in tasks:
                rows = self._read_rows(task)
                stamps[task] = _stamp_rows(rows, resources.recipe)  # before reading, so that a later change is noticed
                for start in range(0, len(rows), step):
                    spool = scratch / f"{task.number}-{start}.spool"
                    yield pool.submit(prepare_rows, rows[start : start + step], resources, spool)

        prepared = in_order(submit_rows(), ahead)
        with progress("Converting", total, "rows") as advance:
            for task in tasks:
                samples, findings = list[Prepared](), Findings()
                calls = math.ceil(len(self._shards[task.number]) / step)
                for outcomes in islice(prepared, calls):
                    samples += self._keep_usable(outcomes, findings)
                    advance(len(outcomes))
                arguments = stamps.pop(task), resources.recipe, self.store, self.result_file(task), scratch
                yield pool.submit(pack_shard, task.number, samples, findings, *arguments)

    def _keep_usable(self, outcomes: list[Prepared | Rejection], findings: Findings) -> Iterator[Prepared]:
        """Yield the samples to store, and add what has become of each row to `findings`."""
        for outcome in outcomes:
            if isinstance(outcome, Rejection):
                check_strict([outcome], self.request.strict)
                findings.rejections.append(outcome)
            elif self._removals.has_audio(outcome.entry):
                note(findings.notes, STAY_OUT, outcome.where)
            else:
                findings.add_sample(outcome)
                self.settings.clock.converted += outcome.seconds
                yield outcome

    def _read_rows(self, task: Task) -> list[Row]:
        return list(self._corpus.spool.read(self._corpus.table.take(self._shards[task.number])))


def pack_shard(
    number: int,
    samples: list[Prepared],
    findings: Findings,
    stamp: str,
    recipe: Recipe,
    store: Store,
    result_file: str,
    scratch: Path,
) -> TaskResult:
    """Store a shard of prepared samples and any sidecars, and then the result. Without a sample, nothing is stored."""
    ordered, shard = _arrange_samples(samples), None
    offset = 0
    for sample in ordered:
        sample.entry["offset"] = offset
        offset += sample.entry["size"]
    if samples:
        encoded = (_read_spool(sample, 0, sample.entry["size"]) for sample in ordered)
        shard = write_tar(f"shards/{number:06d}", encoded, store, scratch)
    writer = SidecarWriter(scratch, recipe)
    for row, sample in enumerate(ordered):
        if sample.measures:
            writer.add_measures(row, sample.entry["key"], sample.measures)
        if sample.derived_size:
            derived = decode_sample(memoryview(_read_spool(sample, sample.entry["size"], sample.derived_size)))
            for name, value in derived.columns.items():
                writer.add(name, row, derived, value, **list_inherited_facts(sample.columns[name]))
    for spool in {sample.spool for sample in samples}:
        spool.unlink()
    facts = {"findings": findings.model_dump()}
    result = TaskResult(rows=tabulate_samples(ordered), stamp=stamp, shard=shard, facts=facts)
    result = writer.finish(result, number, store)
    if shard:
        store.write(result_file, result.encode())
    return result


def _read_spool(sample: Prepared, start: int, size: int) -> bytes:
    with sample.spool.open("rb") as spool:
        spool.seek(sample.start + start)
        return spool.read(size)


def _arrange_samples(samples: list[Prepared]) -> list[Prepared]:
    """Put the splits apart, each in shuffled groups of similar length, so that one read brings several of a batch."""
    ordered = []
    for split in SPLITS:
        own = [sample for sample in samples if sample.entry["split"] == split]
        own.sort(key=lambda sample: (sample.entry["samples"], sample.entry["key"]))
        groups = [own[start : start + GROUP_SIZE] for start in range(0, len(own), GROUP_SIZE)]
        groups.sort(key=lambda group: key_of("group", group[0].entry["key"]))
        ordered += [sample for group in groups for sample in group]
    return ordered


def _read_sources(settings: ConversionSettings) -> Corpus:
    corpus = gather(open_sources(settings.inputs, settings.held_out, settings.scratch), settings.scratch, say)
    if unused := settings.inputs.unused(settings.request.flags):
        note(corpus.notes, "flags were used by no source", ", ".join(unused), len(unused))
    settings.inputs.opened.clear()
    return corpus


def _give_splits_and_keys(rows: pa.Table, shares: Mapping[str, float], taken_keys: Iterator[int]) -> pa.Table:
    rows = hold_out(rows, shares)
    return add_suffixes(rows, choose_suffixes(rows["key"], taken_keys))


def _read_sample_rates(rows: list[Row]) -> Iterator[int]:
    for row in rows:
        with suppress(InvalidRow):
            yield row.origin.clips.sample_rate(row)


def _list_voices(corpus: Corpus) -> Iterator[Voice]:
    for origin, corpus_name, speaker in distinct_rows(corpus.table, "origin", "corpus", "speaker"):
        source = corpus.spool.origins[origin].name
        yield voice_of(speaker, corpus_name, source, corpus.identities[source])


def _check_sources_fit(corpus: Corpus, recipe: Recipe) -> None:
    """Find now what would stop the run hours later: sources with different columns, or a language without phonemes."""
    columns = {origin: origin.own_columns() for origin in corpus.spool.origins_in(corpus.table)}
    if len(set(columns.values())) > 1:
        names = "; ".join(f"{origin.name} has {', '.join(sorted(own)) or 'none'}" for origin, own in columns.items())
        raise SettingsError(f"The sources differ in the columns of your own: {names}. Give all the same ones.")
    if recipe.text.phonemes.startswith("ipa"):
        for origin, language in distinct_rows(corpus.table, "origin", "language"):
            if not corpus.spool.origins[origin].phonemized:
                espeak(language)


def _number_names(corpus: Corpus, settings: ConversionSettings) -> tuple[Recipe, Tables]:
    """Give ids to the speakers and the other labels. Return the recipe with them, once its filters and tables fit."""
    recipe, symbols = settings.resources.recipe, settings.resources.symbols or (PAD,)
    tables = number_labels(corpus.table, recipe, symbols, settings.earlier, is_update=bool(settings.base))
    recipe = _drop_absent_names(recipe, settings.inputs.settings, tables)
    for name, other in _find_similar_languages(tables.languages, recipe):
        topic = "languages are spelled in two ways, and count as two accents (speakers.accent_map joins them)"
        note(corpus.notes, topic, f"{name} and {other}")
    check_names(recipe.select, tables)
    id_tables(tables, recipe)  # which refuses a given table that lacks a name
    return recipe, tables


def _drop_absent_names(recipe: Recipe, suggested: Mapping[str, Any], tables: Tables) -> Recipe:
    """Take names that no row has out of RAD-MMM's filters. In the user's own filters they count as typing errors."""
    emotions = {name.casefold() for name in tables.emotions}
    for key in ("select.speakers", "select.emotions", "select.exclude_speakers", "select.exclude_emotions"):
        names = flat(recipe)[key]
        if not names or suggested.get(key) != set(names):  # the filter is not the one that the source has suggested
            continue
        if "emotions" in key:
            absent = {name for name in names if name.casefold() not in emotions}
        else:
            absent = {name for name in names if name not in tables.speakers}
        would_keep_nothing = absent == set(names) and "exclude" not in key  # which stays an error
        if absent and not would_keep_nothing:
            say(f"{key}: no row has {some(sorted(absent))}")
            recipe = changed(recipe, {key: set(names) - absent or None}, key)
    return recipe


def _find_similar_languages(languages: Iterable[str], recipe: Recipe) -> Iterator[tuple[str, str]]:
    """Yield pairs such as en and en_US, or de-DE and de_DE. Two regions of a language are meant as two."""
    accents = {(recipe.speakers.accent_map or {}).get(name, name) for name in languages}
    spelled = sorted((name.lower().replace("-", "_").split("_"), name) for name in accents)
    for (parts, name), (longer, other) in pairwise(spelled):
        if longer[: len(parts)] == parts:
            yield name, other


def _count_shards(rows: int, sample: list[Row], resources: Resources, shard_size: int) -> int:
    """Estimate how many shards of this size the rows fill, from the headers of a sample of them."""
    seconds = 0.0
    for row in sample:
        with suppress(InvalidRow):
            seconds += row.origin.clips.seconds(row)
    return math.ceil(rows * estimate_bytes(seconds / max(len(sample), 1), sample, resources) / shard_size)


def _assign_shards(rows: pa.Table, count: int, first: int) -> dict[int, NDArray[np.intp]]:
    """Return the positions of each shard's rows. A hash of the key chooses, so that each is a random sample."""
    if not count:
        return {}
    shards = (hash_keys(rows["key"], "shard") % np.uint64(count)).astype(np.int32)
    positions = np.split(np.argsort(shards, kind="stable"), np.bincount(shards).cumsum()[:-1])
    return {number: own for number, own in enumerate(positions, first) if len(own)}


def _first_free_shard(base: Snapshot | None) -> int:
    if not base:
        return 0
    return 1 + max(int(shard.name.removeprefix("shards/").partition("-")[0]) for shard in base.stored.shards)


def _stamp_rows(rows: list[Row], recipe: Recipe) -> str:
    digest = xxhash.xxh3_64()
    for row in rows:
        tracks = row.origin.tracks.stamp(row, recipe) if row.origin.tracks else ""
        digest.update(ascii((row.origin.name, row.origin.clips.stamp(row), tracks, extras_stamp(row))).encode())
    return digest.hexdigest()
