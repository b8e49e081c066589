"""Drafts a conversion's version from its record and its task results: the index, the catalog and the manifest."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ttsstream.errors import DataError, SettingsError, some
from ttsstream.format.columns import TRANSCRIPTS, Column, advise_deriving
from ttsstream.format.files import File, Shard
from ttsstream.format.manifest import Amount, Manifest, Resampling, Tables, TarRoot, Totals
from ttsstream.format.records import LABELS, LEVEL_FIELDS, OWN_LEVEL_FIELDS, SEGMENT_FIELDS, SPLITS
from ttsstream.format.tables import AUDIO_HASH, catalog_schema, index_schema
from ttsstream.writing import (
    CONSENT_KEYS,
    MovedClips,
    Snapshot,
    changed,
    corpus_filters,
    declare_own_columns,
    differences,
    extend_table,
    identify_audio,
)
from ttsstream_shard.build.kept_columns import REPLACED_FIELDS, ReplacedRows, keep_values
from ttsstream_shard.build.lengths import check_time_is_last
from ttsstream_shard.build.record import SAMPLE_SCHEMA, ConversionRecord, Findings, Forms, add_form, tally_samples
from ttsstream_shard.build.results import Results
from ttsstream_shard.build.rewrite import apply_rewrites, drop_unused_shards
from ttsstream_shard.build.sidecars import ColumnValues, DerivedColumns, list_made_columns, read_made_rows
from ttsstream_shard.build.splits import rank_rows, resolve_splits
from ttsstream_shard.build.tables import to_catalog, to_seconds, write_catalog, write_index
from ttsstream_shard.corpus.extras import packed_among
from ttsstream_shard.corpus.frame_rates import check_arrays_follow_cut
from ttsstream_shard.corpus.rejections import failure
from ttsstream_shard.corpus.rows import note, note_each
from ttsstream_shard.corpus.spec import NAMED, NO_AUDIO, named_corpus_id
from ttsstream_shard.corpus.stored import index_of, read_audio_hashes, read_catalog_rows
from ttsstream_shard.corrections import encode_corrected
from ttsstream_shard.removals import encode_removals, forget_added_clips, read_removals
from ttsstream_shard.rows import distinct_rows, with_column
from ttsstream_shard.update import STAY_OUT

CORRECTED_FIELDS = ["idx", "text", "cleaned", "tokens", *LABELS]  # that a correction may change in the tables


class VersionBuilder:
    """Joins the rows that stay of the base with those of the tasks. It reads the results one at a time.

    Attributes:
        findings: Those of reading the sources, and of all tasks.
        new_shards: Those that the tasks have packed or indexed.
        files: The manifest's files that are not stored yet, once it is built.
        reworded_by_sources: The keys of the stored rows whose text a source has changed, likewise.
        speakers_with_rows: How many speakers have a row, likewise. The table also keeps the ids of the other speakers.
    """

    def __init__(self, record: ConversionRecord, base: Snapshot | None, results: Results) -> None:
        self._record, self._base, self._folder = record, base, results.folder
        self._results, self._rewrites = results.select(record.tasks), results.select(record.rewrites)
        self._published = base.stored.totals.rows if base else 0  # a lower idx is that of a known row
        self._audio = record.recipe.audio if record.has_durations else None  # by which samples become seconds
        self.findings, self.new_shards = Findings(), list[Shard]()
        self.files: dict[str, bytes | Path] = {}
        self.reworded_by_sources: list[str] = []
        self.speakers_with_rows = 0
        self._phonemized = set(base.phonemized if base else ())

        replaced = [SAMPLE_SCHEMA.empty_table().select(REPLACED_FIELDS)]
        corrected = [SAMPLE_SCHEMA.empty_table().select(CORRECTED_FIELDS)]
        self.findings.add(record.findings)
        for result in self._results.values():
            rows = result.rows
            self.findings.add(Findings.model_validate(result.facts["findings"]))
            self._phonemized.update(distinct_rows(rows.filter(rows["phonemized"]), "corpus", "language"))
            if result.shard:
                self.new_shards.append(result.shard)
            else:
                corrected.append(rows.select(CORRECTED_FIELDS))
            if base:
                replaced.append(rows.select(REPLACED_FIELDS).filter(rows["idx"].to_numpy() < self._published))
        self.findings.rejections.sort(key=lambda rejection: (rejection.list_path, rejection.line))
        self._replaced = pa.concat_tables(replaced)
        self._corrected = pa.concat_tables(corrected)  # in place. These rows stay where they are, with other values
        replaced_idx, changes = np.setdiff1d(self._replaced["idx"], self._corrected["idx"]), record.changes
        self._dropped = np.setdiff1d(np.array([*changes.removed, *changes.outdated], np.int64), replaced_idx)
        self._dropped_or_replaced = np.union1d(self._dropped, replaced_idx)

    def changes_base(self) -> bool:
        """Tell whether an update has anything to publish."""
        changes = self._record.changes
        if self.new_shards or len(self._dropped) or len(self._replaced) or changes.new_splits or changes.moved_tars:
            return True
        assert self._base
        has_other_settings = bool(set(differences(self._record.recipe, self._base.recipe)) - set(CONSENT_KEYS))
        return has_other_settings or changes.removals != read_removals(self._base)

    def build_manifest(self) -> Manifest:
        """Return the new version's manifest, with its speakers' tables in it, and fill in `files`."""
        record, base = self._record, self._base
        kept_shards, kept = self._keep_rows()
        if not kept_shards and not self.new_shards:
            cause = "The update would remove every row" if base else "No row is usable"
            if not base and STAY_OUT in self.findings.notes:
                cause = "Every usable row was removed earlier (--restore brings them back)"
            has_arrays = any(column.kind == "array" for column in record.columns.values())
            lacks_audio = {rejection.reason for rejection in self.findings.rejections} == {"missing audio"}
            hint = f" {NO_AUDIO}" if has_arrays and lacks_audio else ""
            raise failure(f"{cause}, so nothing was published.{hint}", self.findings.rejections)
        packed = self._declare_packed_columns(has_kept_rows=len(kept) > 0)
        moves, all_audio = self._resolve_splits(kept)
        tables = self._build_tables()

        has_segments = bool(record.sources) and any(map(_has_segments, chain([kept], self._new_rows())))
        in_place = bool(record.sources)
        schema = index_schema(record.recipe.audio.own_rates, in_place, packed, segments=has_segments, levels=in_place)
        for name in {*SEGMENT_FIELDS, *LEVEL_FIELDS, *OWN_LEVEL_FIELDS} & set(schema.names) - set(kept.column_names):
            kept = kept.append_column(name, [np.zeros(len(kept))])
        kept = _move_numbered_splits(kept, moves) if len(kept) else schema.empty_table()
        new = map(moves.applied_to, self._new_rows(first_shard=len(kept_shards)))
        index, index_path = write_index(kept, new, tables, schema, self._folder)
        del kept
        listing = catalog_schema(packed)
        catalog, catalog_path = write_catalog(self._catalog_pieces(moves, listing), record.rows, listing, self._folder)
        self.files |= {index.name: index_path, catalog.name: catalog_path}
        key_filters = _fit_key_filters(record, base, catalog_path) if base else {}
        shards, sources = _drop_unused_sources([*kept_shards, *self.new_shards], record.sources)

        # The rest describes the index, which is read back so that its rows need not have been kept.
        wanted = [name for name in ("split", "speaker", "samples", "sample_rate", "namesake") if name in schema.names]
        written = pq.read_table(index_path, columns=wanted, use_threads=False)
        self.speakers_with_rows = len(written["speaker"].unique())
        rates = tuple(np.unique(written["sample_rate"]).tolist()) if "sample_rate" in wanted else ()
        own = declare_own_columns(
            record.recipe, rates, has_text=record.has_text, has_audio=record.has_audio, in_place=in_place
        )
        # These four add their files to `files`.
        lexicon, removals, corrections = self._add_lexicon(), self._add_removals(), self._add_corrections()
        derived = self._build_derived_columns(rates)
        tally = tally_samples(map(moves.applied_to, self._made_rows()))  # so that no held-out clip counts as train
        return Manifest(
            recipe=changed(record.recipe, dict.fromkeys(CONSENT_KEYS, False) | key_filters, "The recipe"),
            shards=shards,
            index=index,
            catalog=catalog,
            lexicon=lexicon,
            removals=removals,
            corrections=corrections,
            rates=rates,
            columns=own | packed | derived,
            sources=sources,
            has_namesakes="namesake" in wanted and bool(written["namesake"].to_numpy().any()),
            has_segments=has_segments,
            has_levels=in_place,
            resampled=self._list_resampling(),
            has_audio_hashes=True,
            has_durations=record.has_durations,
            corpus_ids=self._list_corpus_ids(all_audio),
            made_up_speakers=record.made_up_speakers,
            phonemized=tuple(sorted(self._phonemized)),
            tables=tables,
            statistics=tally.statistics(record.given, base.manifest.statistics if base else None),
            totals=self._count_totals(written),
            provenance=record.provenance,
        )

    def _build_tables(self) -> Tables:
        """Return the record's tables, with the symbols that the tasks have met or dropped."""
        tables = self._record.tables
        dropped = Counter(tables.dropped_symbols) + self.findings.dropped_symbols
        symbols = extend_table(tables.symbols, self.findings.symbols)
        return tables.model_copy(update={"symbols": symbols, "dropped_symbols": dict(sorted(dropped.items()))})

    def _keep_rows(self) -> tuple[list[Shard], pa.Table]:
        """Return the shards and the index of the base's rows that stay."""
        if not self._base:
            return [], index_schema().empty_table()
        shards, index = list(self._base.stored.shards), index_of(self._base)
        for number, (source, name) in self._record.changes.moved_tars.items():
            shards[number] = shards[number].model_copy(update={"source": source, "name": name})
        index = index.filter(np.isin(index["idx"], self._dropped_or_replaced, invert=True))
        return drop_unused_shards(*apply_rewrites(shards, self._correct_index(index), self._rewrites))

    def _correct_index(self, index: pa.Table) -> pa.Table:
        """Return the base's index with the counts of tokens and the ids of the rows that are corrected in place."""
        numbers = self._corrected.select(["idx", "tokens"])
        for column, table in LABELS.items():
            ids = getattr(self._record.tables, table)
            numbers = numbers.append_column(column, pa.array(map(ids.get, self._corrected[column].to_pylist())))
        return _overwrite_rows(index, numbers)

    def _made_rows(self) -> Iterator[pa.Table]:
        """Yield the rows of each task, also of one that has only corrected rows in place."""
        return (result.rows for result in self._results.values() if len(result.rows))

    def _new_rows(self, first_shard: int = 0) -> Iterator[pa.Table]:
        """Yield the rows of each new shard, in the order of their bytes."""
        tables = (result.rows for result in self._results.values() if result.shard)
        for number, rows in enumerate(tables, first_shard):
            yield rows.append_column("shard", [np.full(len(rows), number)])

    def _declare_packed_columns(self, *, has_kept_rows: bool) -> dict[str, Column]:
        """Return the user's columns in the samples, or refuse rows that differ in those."""
        forms: Forms = {}
        if self._base and has_kept_rows:
            add_form(forms, self._base.stored.packed_columns, "the dataset")
        for columns, where in self.findings.forms.values():
            add_form(forms, packed_among(columns), where)
        if len(forms) > 1:
            examples = "; ".join(f"{where} has {form}" for form, (_, where) in forms.items())
            raise DataError(
                "The rows differ in the columns of your own, so no batch could hold them, and nothing was published: "
                f"{examples}. Give all the same ones."
            )
        [(columns, _)] = forms.values()
        if not self._record.has_audio:
            check_time_is_last(columns)
        if self.findings.cut_rows:
            for written, _ in self.findings.forms.values():
                check_arrays_follow_cut(written | columns, self.findings.cut_rows[0])
        return dict(sorted(columns.items()))

    def _resolve_splits(self, kept: pa.Table) -> tuple[MovedClips, int | None]:
        """Return the clips that change their split, and a hash of all the version's audio if each clip's is known."""
        rows = rank_rows(kept, self._new_rows(), self._published, self._find_replaced_with_same_audio())
        audio, requested = rows[AUDIO_HASH].to_numpy(), self._record.changes.new_splits
        if audio.all():
            return resolve_splits(rows, audio, requested), int(audio.sum())  # the sum wraps, and ignores the order
        # An earlier release stored no hashes, so its clips go by their source files.
        checksums = [new["source_checksum"] for new in self._new_rows()]
        if self._base:
            catalog = self._base.catalog("idx", "source_checksum")
            checksums.insert(0, catalog["source_checksum"].take(np.searchsorted(catalog["idx"], kept["idx"])))
        return resolve_splits(rows, identify_audio(audio, checksums), requested), None

    def _find_replaced_with_same_audio(self) -> np.ndarray:
        """Return the idx of the replaced rows whose audio has not changed."""
        idx: np.ndarray = self._replaced["idx"].to_numpy()
        if not self._base:
            return idx
        return np.compress(read_audio_hashes(self._base, idx) == self._replaced[AUDIO_HASH].to_numpy(), idx)

    def _catalog_pieces(self, moves: MovedClips, schema: pa.Schema) -> Iterator[pa.Table]:
        """Yield the catalog's rows in any order, and note those that have moved to a duplicate's split."""
        pieces = (to_catalog(rows, self._audio, schema) for rows in self._new_rows())
        duplicates = np.setdiff1d(moves.idx, list(self._record.changes.new_splits))
        for piece in chain(self._keep_catalog(self._base) if self._base else (), pieces):
            topic = "clips have the same audio as a clip of another split, and were moved to that split"
            note_each(self.findings.notes, topic, piece["audio"].filter(np.isin(piece["idx"], duplicates)))
            yield moves.applied_to(piece)

    def _keep_catalog(self, base: Snapshot) -> Iterator[pa.Table]:
        """Yield the catalog of the base's rows that stay, and note those that a changed tar no longer gives."""
        vanished = np.setdiff1d(self._dropped, self._record.changes.removed)
        for piece in base.catalog_pieces(*catalog_schema(base.stored.packed_columns).names):
            if self._record.sources:
                topic = "rows are no longer in their tars, or are rejected now, and were taken out"
                note_each(self.findings.notes, topic, piece["key"].filter(np.isin(piece["idx"], vanished)))
            kept = piece.filter(np.isin(piece["idx"], self._dropped_or_replaced, invert=True))
            yield _overwrite_rows(kept, self._corrected.drop_columns("tokens"))

    def _build_derived_columns(self, rates: tuple[int, ...]) -> dict[str, Column]:
        """Return those of the base without the values that the job outdates, and with those that it has made."""
        derived = DerivedColumns(self._base, self._record.recipe, rates)
        kept = self._keep_derived_values(self._base, derived) if self._base else {}
        derived.add_results(self._results.values(), kept)
        self.files |= derived.files
        return derived.by_name

    def _keep_derived_values(self, base: Snapshot, derived: DerivedColumns) -> dict[str, ColumnValues]:
        """Return what stays of each derived column that changes. Outdated statistics are taken out of `derived`."""
        changes, notes = self._record.changes, self.findings.notes
        replaced = ReplacedRows(base, self._replaced, changes.new_pitch)
        is_reworded = np.isin(replaced.idx, np.setdiff1d(replaced.changed["text"], changes.corrected))
        self.reworded_by_sources = replaced.rows["key"].filter(is_reworded).to_pylist()
        made: defaultdict[str, list[np.ndarray]] = defaultdict(list)  # for each column, the idx that tasks give a value
        for result in self._results.values():
            for name in list_made_columns(result):
                made[derived.name_for(name)].append(read_made_rows(result, name)["idx"].to_numpy())
        has_other_frames = len(self._dropped) or len(replaced.changed_in(["audio", "speaker", "emotion"]))
        kept = {}
        for name, column in base.stored.derived_columns.items():
            if column.kind != "statistics":
                # A row that is indexed again may no longer need a transcript.
                outdated = replaced.idx if name == TRANSCRIPTS else replaced.outdated_in(name)
                remade = np.concatenate([self._dropped[:0], *made[name]])
                gone = np.concatenate([self._dropped, outdated, remade])
                kept[name] = keep_values(base, name, gone, replaced, self._rewrites)
                if name != TRANSCRIPTS:
                    self._note_lacking_rows(name, column, outdated, remade)
            elif has_other_frames or changes.new_splits:
                del derived.by_name[name]
                note(notes, "sets of statistics for other recipes are outdated, and were dropped", name)
        return kept

    def _note_lacking_rows(self, name: str, column: Column, outdated: np.ndarray, remade: np.ndarray) -> None:
        flag = advise_deriving(name, column)
        topic = f"rows lack {name}, because they are new or its inputs have changed ({flag} fills it in)"
        lacking = np.setdiff1d(np.concatenate([outdated, np.arange(self._published, self._record.rows)]), remade)
        for rows in self._made_rows():
            note_each(self.findings.notes, topic, rows["key"].filter(np.isin(rows["idx"], lacking)))

    def _add_lexicon(self) -> File | None:
        if not self._record.lexicon:
            return None
        data = base64.b64decode(self._record.lexicon)
        digest = hashlib.sha256(data).hexdigest()
        file = File(name=f"lexicon-{digest[:16]}.gz", bytes=len(data), sha256=digest)
        self.files[file.name] = data
        return file

    def _add_removals(self) -> File | None:
        removals = self._record.changes.removals
        if self._record.changes.restores:  # a clip may have come back under another corpus, or from another tar
            added = (rows.filter(rows["idx"].to_numpy() >= self._published) for rows in self._new_rows())
            removals = forget_added_clips(removals, added)
        if not removals:
            return None
        file, data = encode_removals(removals)
        self.files[file.name] = data
        return file

    def _add_corrections(self) -> File | None:
        dropped = set(self._dropped.tolist())
        record = [each for each in self._record.changes.corrections if each.idx not in dropped]
        if not record:
            return None
        file, data = encode_corrected(record)
        self.files[file.name] = data
        return file

    def _count_totals(self, index: pa.Table) -> Totals:
        seconds, splits = to_seconds(index, self._audio).fill_null(0).to_numpy(), {}
        for number, split in enumerate(SPLITS):
            own = seconds[index["split"].to_numpy() == number]
            if len(own):
                splits[split] = Amount(utterances=len(own), seconds=round(float(own.sum()), 3))
        reasons = Counter(rejection.reason for rejection in self.findings.rejections)
        return Totals(rows=self._record.rows, splits=splits, rejected=dict(sorted(reasons.items())))

    def _list_resampling(self) -> tuple[Resampling, ...] | None:
        """Return all resampling that the version's clips are known to have had, or None if nothing is known."""
        earlier, resampler = self._record.resampled, self._record.recipe.audio.resampler
        own = [Resampling(sample_rate=rate, resampler=resampler) for rate in sorted(self.findings.resampled_to)]
        if earlier is None and not own:
            return None
        return tuple(dict.fromkeys([*(earlier or ()), *own]))

    def _list_corpus_ids(self, all_audio: int | None) -> tuple[str, ...]:
        """Return what shows another dataset, or a frontend, to be of the same corpus. LocalSpeakers describes them."""
        record = self._record
        by_names = named_corpus_id(record.tables.corpora)
        # An id by names holds only while the dataset has just those corpora.
        corpus_ids = [each for each in record.corpus_ids if each == by_names or not each.startswith(NAMED)]
        if not record.updates and record.has_named_corpora:
            corpus_ids.append(by_names)
        if not record.updates and all_audio is not None:
            corpus_ids.append(f"audio:{all_audio:016x}")
        return tuple(dict.fromkeys(corpus_ids))


def _fit_key_filters(record: ConversionRecord, base: Snapshot, catalog: Path) -> dict[str, Any]:
    """Return the recipe's filters on keys without the removed rows, since a loader refuses a name that no row has."""
    filters = {key: names for key, names in corpus_filters(record.recipe).items() if key.endswith("keys")}
    if not filters:
        return {}
    named = {name for names in filters.values() for name in names}
    present: set[str] = set()
    for batch in pq.ParquetFile(catalog).iter_batches(columns=["key", "audio"], use_threads=False):
        present |= named & _list_names(batch)
    removed = _list_names(read_catalog_rows(base, record.changes.removed, "key", "audio")) - present
    for key, names in filters.items():
        filters[key] = [name for name in names if name not in removed] or None
        lacking = set(names) - present
        if lacking - removed or (key == "select.keys" and not filters[key]):  # an empty one would select all rows
            raise SettingsError(
                f"{key} names {some(sorted(lacking))}, which the new version would not have, so nothing was "
                f"published. Correct the filter, or lift it with --set {key}=null."
            )
    return filters


def _overwrite_rows(table: pa.Table, changed: pa.Table) -> pa.Table:
    """Return the table with the values that `changed` has for some of its rows. Both have a column `idx`."""
    if not len(changed):
        return table
    places = pc.index_in(table["idx"], changed["idx"].combine_chunks().cast(table["idx"].type))
    for name in changed.drop_columns("idx").column_names:
        values = pc.coalesce(changed[name].take(places).cast(table[name].type), table[name])
        table = table.set_column(table.schema.get_field_index(name), table.field(name), values)
    return table


def _has_segments(rows: pa.Table) -> bool:
    return "segment_seconds" in rows.column_names and bool(rows["segment_seconds"].to_numpy().any())


def _list_names(catalog: pa.Table | pa.RecordBatch) -> set[str]:
    return {*catalog["key"].to_pylist(), *catalog["audio"].to_pylist()}


def _move_numbered_splits(index: pa.Table, moves: MovedClips) -> pa.Table:
    splits = index["split"].to_numpy().copy()
    moves.apply(index["idx"].to_numpy(), splits)
    return with_column(index, "split", splits)


def _drop_unused_sources(
    shards: list[Shard], sources: tuple[TarRoot, ...]
) -> tuple[tuple[Shard, ...], tuple[TarRoot, ...]]:
    """Return the shards with their sources renumbered, and the sources that any of them lies in."""
    used = sorted({shard.source for shard in shards if shard.source is not None})
    if used:
        shards = [shard.model_copy(update={"source": used.index(shard.source or 0)}) for shard in shards]
    return tuple(shards), tuple(sources[number] for number in used)
