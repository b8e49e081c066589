"""What an update does to a published version: the rows that it adds, corrects, removes and moves to another split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa

from ttsstream.errors import DataError, InvalidRow, MissingFileError, SettingsError, some
from ttsstream.format.records import LABELS
from ttsstream.format.tables import AUDIO_HASH
from ttsstream.writing import Snapshot, as_stored, fit_frames
from ttsstream_shard.corpus.correction_lists import Correction
from ttsstream_shard.corpus.extras import column_flags
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.rows import Clips, Identity, Notes, Origin, Row, note, note_each
from ttsstream_shard.corpus.speakers import check_folders
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.corrections import REMOVED, Corrected, Corrections, make_corrected_row
from ttsstream_shard.gather import ClipList, Corpus
from ttsstream_shard.matching import READERS, Join
from ttsstream_shard.removals import (
    Removal,
    RemovalList,
    Removals,
    forget_removals,
    list_tar_urls,
    path_hashes,
    read_removals,
)
from ttsstream_shard.stored_rows import StoredRows
from ttsstream_shard.workers import in_order

STAY_OUT = "rows stay out, because they or their speaker were removed earlier (--restore adds them again)"


@dataclass
class Changes:
    """What a job does to stored rows without a task. Rows go by their idx."""

    removed: list[int] = field(default_factory=list)  # by --remove, so that nothing of them may stay
    erases: bool = False  # --remove has named a row, perhaps one that an earlier release only took out of the index
    restores: bool = False  # --restore is given, so that a removed clip may be among the new rows
    outdated: list[int] = field(default_factory=list)  # their recording or tar is listed anew, perhaps without them
    new_splits: dict[int, str] = field(default_factory=dict)
    new_pitch: list[int] = field(default_factory=list)  # replaced, because their pitch files have changed
    moved_tars: dict[int, tuple[int, str]] = field(default_factory=dict)  # for a shard, its new source and name
    removals: list[Removal] = field(default_factory=list)  # the whole record, with those of earlier versions
    corrected: list[int] = field(default_factory=list)  # by key
    corrections: list[Corrected] = field(default_factory=list)  # the whole record, likewise


class Update:
    """Collects the `changes` of an update, whether its dataset is packed or in place.

    Attributes:
        stored: The rows of the version that is updated.
        tar_urls: In place, where each shard lies.
        corrections: Those of the rows that stay, once `correct` has run.
        identity: That of the corrected rows' source, which is the dataset itself.
    """

    def __init__(self, base: Snapshot, notes: Notes, scratch: Path) -> None:
        self.base, self._notes = base, notes
        self.stored = StoredRows(base, scratch)
        self.changes = Changes(removals=read_removals(base))
        self.tar_urls = list_tar_urls(base)
        self.corrections = Corrections()
        self.identity = Identity(base.stored.corpus_ids, is_named=False, made_up_before=base.stored.made_up_speakers)

    def remove(self, argument: str, corpus: str | None, listed: Iterable[Row] = ()) -> None:
        """Take out the rows that the argument of --remove names. It may also name rows that are only `listed`."""
        matches = list(RemovalList(argument, corpus, self.stored, self.tar_urls).match(listed, self.changes.removals))
        self.changes.removed = sorted({idx for idx, _ in matches if idx is not None})
        self.changes.erases = bool(matches)
        self.changes.removals += [removal for _, removal in matches]

        is_removed = np.isin(self.stored.read_numbers("idx"), self.changes.removed)
        audio = self.stored.read_numbers(AUDIO_HASH)
        twins = np.flatnonzero(~is_removed & (audio != 0) & np.isin(audio, audio[is_removed]))
        topic = "copies of removed clips are still in the dataset, as is expected if you removed duplicates"
        note_each(self._notes, topic, self.stored.take(twins, "key")["key"])

    def correct(self, given: Mapping[int, Correction]) -> None:
        """Take the corrections of stored rows by their idx, and those of earlier updates. Call it after `remove`."""
        removed = set(self.changes.removed)
        self.corrections = Corrections.of_dataset(self.base, without=removed)
        for entry in self._read_entries(sorted(given)):
            correction = given[entry["idx"]]
            if entry["idx"] in removed:
                note(self._notes, REMOVED, correction.where)
            elif self.corrections.add(correction, entry):
                self.changes.corrected.append(entry["idx"])
        self.changes.corrections = self.corrections.list_record()

    def corrected_rows(self, clips: Clips, without: Iterable[int]) -> Iterator[tuple[Row, Entry]]:
        """Yield each corrected row and its stored row, `without` those that a source gives anew or takes out."""
        origins: dict[str, Origin] = {}
        columns = column_flags(self.base.stored.packed_columns)
        for entry in self._read_entries(sorted(set(self.changes.corrected).difference(without))):
            correction = self.corrections.pending[entry["idx"]]
            if correction.path not in origins:
                origins[correction.path] = Origin(name=correction.path, clips=clips, stored_extras=columns)
            yield make_corrected_row(correction, entry, origins[correction.path]), entry

    def _read_entries(self, idx: Sequence[int]) -> Iterator[Entry]:
        return self.stored.entries(self.stored.read_numbers("idx").searchsorted(idx)) if idx else iter(())

    def move_named_clips(self, clip_lists: Sequence[ClipList]) -> None:
        """Give the stored rows that these lists name the lists' splits."""
        for clip_list in clip_lists:
            for idx, audio, key, split in self.stored.scan("idx", "audio", "key", "split"):
                if clip_list.names(audio, key) and split != clip_list.split:
                    self.changes.new_splits[idx] = clip_list.split

    @cached_property
    def only_labels(self) -> dict[str, dict[str, str]]:
        """The "speaker" and the "language" of each corpus that has just one. Its new rows get those by default."""
        labels = {}
        for name in ("speaker", "language"):
            pairs = set(self.stored.scan("corpus", name))
            counts = Counter(corpus for corpus, _ in pairs)
            labels[name] = {corpus: label for corpus, label in pairs if counts[corpus] == 1}
        return labels


class PackedUpdate(Update):
    """Compares listed rows with those of a packed dataset."""

    def __init__(self, base: Snapshot, corpus: Corpus, scratch: Path) -> None:
        super().__init__(base, corpus.notes, scratch)
        self._corpus, self._join = corpus, Join(corpus, self.stored)
        self._columns = column_flags(base.stored.packed_columns)
        self._stored_origins: dict[Origin, Origin] = {}

    def listed_rows(self) -> Iterator[Row]:
        """Yield the listed rows, with the labels that they take over from the dataset."""
        return (row for row, _ in self._pairs())

    def restore_listed_rows(self) -> None:
        """Forget that any of the listed rows was removed."""
        self.changes.restores = True
        paths = {(row.corpus, path) for row in self.listed_rows() for path in path_hashes(row)}
        self.changes.removals = forget_removals(self.changes.removals, lambda each: (each.scope, each.path) in paths)

    def select_rows(self, removals: Removals) -> tuple[pa.Table, pa.Table]:
        """Return the tables of the replaced rows and of the new ones, without the new ones that are in `removals`.

        A replaced row has its old idx, key and split. The idx of new rows continue the dataset's.
        """
        self.changes.outdated = self._find_outdated_pieces()
        self.changes.new_pitch = self._find_new_pitch()
        table = self._corpus.spool.write(self._changed_rows(removals))
        is_new = table["idx"].to_numpy() >= self.base.stored.totals.rows
        if is_new.any():
            check_folders(self.listed_rows(), self._corpus.identities)
        for origin in self._corpus.spool.origins_in(table):
            self._check_columns(origin)
        return table.filter(~is_new), table.filter(is_new)

    def _pairs(self) -> Iterator[tuple[Row, Entry | None]]:
        for row, entry in self._join.pairs():
            if entry is None:
                assumed = row.assumed - {"language"} if row.origin.names_language else row.assumed
                for name in assumed & self.only_labels.keys():
                    setattr(row, name, self.only_labels[name].get(row.corpus, getattr(row, name)))
            yield row, entry

    def _changed_rows(self, removals: Removals) -> Iterator[Row]:
        """Yield the new and the replaced rows. At the end, `corpus.listed` is the number of idx that are in use.

        A listed row's idx is its place in the lists. New rows are renumbered to follow the published ones, with gaps
        for rejected rows, but without gaps for the rows that are stored already or stay out.
        """
        published = self.base.stored.totals.rows
        removed, new_pitch = set(self.changes.removed), set(self.changes.new_pitch)
        shared_names = self._join.shared_names if removals.record else set()
        not_new = 0  # listed rows so far that take no new idx
        listed_too = []  # of the corrected rows
        for (row, entry), checksum in zip(self._pairs(), self._join.checksums, strict=True):
            if entry is not None:
                not_new += 1
                if entry["idx"] in self.corrections.pending:
                    listed_too.append(entry["idx"])
                if entry["idx"] not in removed:
                    removals.spare(entry["corpus"], entry)
                    yield from self._replace_if_changed(row, entry, checksum, entry["idx"] in new_pitch)
            elif removals.has_row(row.corpus, row, shared_names):
                not_new += 1
                note(self._notes, STAY_OUT, row.where)
            else:
                row.idx += published - not_new
                yield row
        self._corpus.listed += published - not_new
        for row, entry in self.corrected_rows(self.stored.clips, without=[*listed_too, *self.changes.outdated]):
            removals.spare(entry["corpus"], entry)
            self._corpus.identities[row.origin.name] = self.identity
            yield row

    def _replace_if_changed(self, row: Row, entry: Entry, checksum: str | None, has_new_pitch: bool) -> Iterator[Row]:
        """Yield what replaces a stored row, if anything does. `checksum` is None if the listed file is missing."""
        self._take_over_identity(row, entry)
        has_same_audio = checksum in (None, entry["source_checksum"])
        self.corrections.apply(row, entry, self._notes, has_same_audio=has_same_audio)
        if has_new_pitch or not has_same_audio:
            yield row
            return
        if checksum is None:
            note(self._notes, "rows keep their stored audio, since their files are missing", row.where)
        if any(getattr(row, name) != entry[name] for name in ("text", *LABELS)):
            yield self._with_stored_audio(row, entry)

    def _take_over_identity(self, row: Row, entry: Entry) -> None:
        """Give a listed row its stored row's idx and key, and its split unless the user asks for another."""
        row.idx, row.key = entry["idx"], entry["key"]
        if row.has_requested_split and row.split != entry["split"]:
            self.changes.new_splits[row.idx] = row.split
            return
        if row.split not in ("train", entry["split"]):
            topic = f"rows are in {row.split} in their source, but keep the split that they have in the dataset"
            note(self._notes, topic, row.where)
        row.split = entry["split"]

    def _with_stored_audio(self, row: Row, entry: Entry) -> Row:
        """Return the row with its audio, f0 and columns taken from the stored sample, so that it needs no file."""
        if row.origin not in self._stored_origins:
            columns = self._columns | self._derived_columns_of(row.origin)
            origin = replace(row.origin, clips=self.stored.clips, tracks=None, extras=(), stored_extras=columns)
            self._stored_origins[row.origin] = origin
        origin = self._stored_origins[row.origin]
        return replace(row, origin=origin, place=entry["record"], audio=entry["audio"], extras=(), seconds=None)

    def _find_outdated_pieces(self) -> list[int]:
        """Return the stored pieces of recordings that are listed again, and are now cut in another way."""
        if self.base.has_text:
            return []
        listed = {(row.corpus, stem_of(row.audio)) for row in self.listed_rows() if row.stands_for_recording}
        cut_recordings, pieces = self.stored.find_segmented(listed), defaultdict(list)
        is_unmatched = np.isin(np.arange(len(self.stored)), self._join.matches, invert=True)
        for idx, corpus, audio in compress(self.stored.scan("idx", "corpus", "audio"), is_unmatched):
            if (corpus, stem_of(audio)) in cut_recordings:
                pieces[corpus, stem_of(audio)].append(idx)
        outdated = []
        for row in self.listed_rows():
            if row.stands_for_recording and (row.corpus, stem_of(row.audio)) in pieces:
                with suppress(InvalidRow):
                    row.origin.clips.seconds(row)  # a file that is missing or unreadable replaces nothing
                    outdated += pieces.pop((row.corpus, stem_of(row.audio)))
        return outdated

    def _find_new_pitch(self) -> list[int]:
        """Return the stored rows whose f0 is not that of their listed pitch files."""
        if not (self.base.recipe.f0.track and any(origin.tracks for origin in self._corpus.spool.origins)):
            return []

        def check(row: Row, entry: Entry) -> tuple[int, bool]:
            return entry["idx"], self._has_other_pitch(row, entry)

        with ThreadPoolExecutor(READERS) as pool:
            checks = (pool.submit(check, row, entry) for row, entry in self._pairs() if entry)
            return [idx for idx, has_changed in in_order(checks, 4 * READERS) if has_changed]

    def _has_other_pitch(self, row: Row, entry: Entry) -> bool:
        if row.origin.tracks is None:
            return False
        recipe = self.base.recipe
        try:
            stored = self.stored.clips.sample(entry["record"]).pitch
            found = row.origin.tracks.read(row, recipe, stored.shape[1])
            if found is None or np.array_equal(fit_frames(found[1], stored.shape[1]), stored):
                return False
            recording = row.origin.clips.read(row)
        except (InvalidRow, DataError, MissingFileError):
            return True  # packing the row again mends it, or says what is wrong
        audio = as_stored(recording.audio, recording.sample_rate, recipe.audio, at_own_rate=recipe.audio.own_rates)
        return not audio.was_trimmed  # a trimmed clip's f0 is always tracked

    def _derived_columns_of(self, origin: Origin) -> frozenset[str]:
        """Return the columns that a dataset or an export brings along as derived ones, which any row may lack."""
        derived = {name: column for name, column in origin.stored_columns.items() if column.stored_in != "samples"}
        return column_flags(derived) - self._columns

    def _check_columns(self, origin: Origin) -> None:
        own = origin.own_columns() - self._derived_columns_of(origin)
        if own != self._columns:
            raise SettingsError(
                f"The dataset's rows have {some(sorted(self._columns)) or 'no'} columns of your own, and those of "
                f"{origin.name} have {some(sorted(own)) or 'none'}. Give it the same ones, with --columns."
            )
