"""Joins listed rows with those of a published version. In doubt it stops, because a wrong match destroys a row.

Most rows have a stored row's corpus, path and audio, and are joined by hashes of those. The few that have only a known
file name are then looked at one by one.
"""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import InvalidRow, SettingsError
from ttsstream.writing import key_of
from ttsstream_shard.corpus.embedded import CHECKSUM_SUFFIX
from ttsstream_shard.corpus.extras import checksum_with, read_extras
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.rows import Origin, Row
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.gather import Corpus
from ttsstream_shard.rows import distinct_rows, is_segment, plain_key, without_suffix
from ttsstream_shard.stored_rows import StoredRows
from ttsstream_shard.workers import in_order

READERS = 8
NO_MATCH = -1
Hashes = NDArray[np.uint64]
# Hashes of a row's file name; of its corpus, path and audio; and of those with its text.
HASHES = np.dtype([("name", np.uint64), ("clip", np.uint64), ("clip_and_text", np.uint64)])

CONTAINER = re.compile(r"(?<=:/)[^/@]+@")  # of abfss://CONTAINER@ACCOUNT, whose slashes `stem_of` has made one
ANY_KEY = ""  # which no row has


class Join:
    """Finds the stored row that each listed row means. A list need not have its old name, nor its old paths.

    Attributes:
        matches: For each listed row, the position of its stored row, or NO_MATCH.
        checksums: For each listed row, that of its audio and columns. It is None for a missing file, and empty for a
            file that is unusable or that no stored row could mean.
    """

    def __init__(self, corpus: Corpus, stored: StoredRows) -> None:
        self._corpus, self._stored = corpus, stored
        self.matches = np.full(len(corpus.table), NO_MATCH)
        self._continued: dict[Origin, str] = {}  # the stored corpus of each list that names none

        stored_values = stored.scan("corpus", "audio", "source_checksum", "text")
        stored_hashes = np.fromiter((_hash_row(*values) for values in stored_values), HASHES, len(stored))
        self.checksums = list(_read_checksums(corpus, np.sort(stored_hashes["name"])))
        listed = zip(corpus.rows(), self.checksums, strict=True)
        hashes = np.fromiter((_hash_row(row.corpus, row.audio, checksum, row.text) for row, checksum in listed), HASHES)

        self._match_equal_hashes(hashes["clip_and_text"], stored_hashes["clip_and_text"])
        self._match_equal_hashes(hashes["clip"], stored_hashes["clip"])
        doubtful, entries = self._read_unmatched_namesakes(hashes["name"], stored_hashes["name"])
        self._match_respelled_paths(doubtful, entries)
        self._match_whole_files(doubtful, entries)
        self._find_continued_corpora()
        self._match_changed_audio(doubtful, entries)

    def pairs(self) -> Iterator[tuple[Row, Entry | None]]:
        """Yield each listed row and its stored row. The listed row has taken over the labels that its list omits."""
        entries = self._stored.entries(self.matches[self.matches != NO_MATCH])
        for row, match in zip(self._corpus.rows(), self.matches.tolist(), strict=True):
            row.corpus = self._continued.get(row.origin, row.corpus)
            if match == NO_MATCH:
                yield row, None
                continue
            entry = next(entries)
            for name in row.assumed:
                setattr(row, name, entry[name])
            yield row, entry

    def _unmatched(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the positions of the listed rows and of the stored rows that have no partner yet."""
        is_free = np.ones(len(self._stored), bool)
        is_free[self.matches[self.matches != NO_MATCH]] = False
        return np.flatnonzero(self.matches == NO_MATCH), np.flatnonzero(is_free)

    def _match_equal_hashes(self, listed: Hashes, stored: Hashes) -> None:
        """Pair the rows without a partner that have equal hashes."""
        rows, free = self._unmatched()
        partners = _pair_in_order(listed[rows], stored[free])
        is_found = partners != NO_MATCH
        self.matches[rows[is_found]] = free[partners[is_found]]

    def _read_unmatched_namesakes(self, listed: Hashes, stored: Hashes) -> tuple[dict[int, Row], dict[int, Entry]]:
        """Return by position the listed and the stored rows without a partner whose file name the other side has."""
        rows, free = self._unmatched()
        shared = np.intersect1d(listed[rows], stored[free])
        rows, free = rows[np.isin(listed[rows], shared)], free[np.isin(stored[free], shared)]
        doubtful = dict(zip(rows.tolist(), self._corpus.spool.read(self._corpus.table.take(rows)), strict=True))
        return doubtful, dict(zip(free.tolist(), self._stored.entries(free), strict=True))

    def _match_respelled_paths(self, rows: dict[int, Row], entries: dict[int, Entry]) -> None:
        """Pair rows with the same audio where one path ends in the other, and take them out of both arguments."""
        by_audio = defaultdict(list)
        for place, entry in entries.items():
            by_audio[_file_name(entry["audio"]), entry["source_checksum"]].append(place)
        for position, row in list(rows.items()):
            places = by_audio[_file_name(row.audio), self.checksums[position]]
            match = next((place for place in places if _is_respelled(row, entries[place])), None)
            if match is not None:
                self.matches[position] = match
                places.remove(match)
                del rows[position], entries[match]

    def _match_whole_files(self, rows: dict[int, Row], entries: dict[int, Entry]) -> None:
        """Pair each segment with a stored row that is its whole file under its text, and take both out."""
        by_text = defaultdict(list)
        for place, entry in entries.items():
            if not is_segment(entry["audio"], entry["key"]):
                by_text[_file_name(entry["audio"]), entry["text"]].append(place)
        failed = set()  # each try reads a whole file, and many of its segments may have one text
        for position, row in list(rows.items()):
            attempt = row.origin, row.audio, row.text, row.extras
            if row.offset is None or attempt in failed:
                continue
            places = by_text[_file_name(row.audio), row.text]
            match = next((place for place in places if _is_part_of(row, entries[place])), None)
            if match is not None:
                self.matches[position] = match
                places.remove(match)
                del rows[position], entries[match]
            elif places:
                failed.add(attempt)

    def _find_continued_corpora(self) -> None:
        """Find the lists that name no corpus and whose known clips are all of one, which they then continue."""
        is_matched = self.matches != NO_MATCH
        origins = self._corpus.table["origin"].filter(is_matched)
        pairs = self._stored.take(self.matches[is_matched], "corpus").append_column("origin", origins)
        corpora = defaultdict(list)
        for number, corpus in distinct_rows(pairs, "origin", "corpus"):
            corpora[self._corpus.spool.origins[number]].append(corpus)
        for origin, names in corpora.items():
            if "corpus" not in origin.given and len(names) == 1:
                self._continued[origin] = names[0]

    def _match_changed_audio(self, rows: dict[int, Row], entries: dict[int, Entry]) -> None:
        """Pair rows that have the same path, and of segments the same start, although their audio differs."""
        by_path = _group_by_path(entries)
        matched = self._corpus.table.select(["origin"]).filter(self.matches != NO_MATCH)
        known_origins = set(self._corpus.spool.origins_in(matched))
        for position, row in rows.items():
            row.corpus = self._continued.get(row.origin, row.corpus)
            with_path = {place: entries[place] for place in by_path[_path_of(row)] if place in entries}
            candidates = self._narrow_to_corpus(row, with_path)
            if not candidates or (row.origin.is_embedded and stem_of(row.audio) in self.shared_names):
                continue
            if row.origin.clips.has_local_paths:
                match = _choose_for_member(row, candidates, is_known_tar=row.origin in known_origins)
            elif self._has_guessed_corpus(row):
                match = _choose_for_guessed_corpus(row, candidates, is_missing=self.checksums[position] is None)
            else:
                match = next(iter(candidates))
            if match is not None:
                self.matches[position] = match
                del entries[match]

    @cached_property
    def shared_names(self) -> set[str]:
        """The names that several embedded clips have, stored or listed."""
        return self._corpus.find_shared_names(audio for (audio,) in self._stored.scan("audio"))

    def _narrow_to_corpus(self, row: Row, entries: dict[int, Entry]) -> dict[int, Entry]:
        """Return the stored rows of a row's corpus. If there are none and that corpus is a guess, any may be meant."""
        in_corpus = {place: entry for place, entry in entries.items() if entry["corpus"] == row.corpus}
        if not in_corpus and self._has_guessed_corpus(row):
            return entries
        return in_corpus

    def _has_guessed_corpus(self, row: Row) -> bool:
        """Tell whether a row's corpus is only its list's name, which neither the user nor a known clip confirms."""
        return "corpus" in row.assumed and row.origin not in self._continued


def _group_by_path(entries: dict[int, Entry]) -> defaultdict[tuple[str, str], list[int]]:
    """Return the positions of stored rows, under each `_path_of` that a listed row could have for them."""
    by_path = defaultdict(list)
    for place, entry in entries.items():
        for key in {ANY_KEY, entry["key"], without_suffix(entry["key"])}:
            by_path[stem_of(entry["audio"]), key].append(place)
    return by_path


def _path_of(row: Row) -> tuple[str, str]:
    """Return the stem of a row's path, and for a segment its key, which has its start."""
    return stem_of(row.audio), ANY_KEY if row.offset is None else plain_key(row)


def _file_name(audio: str) -> str:
    """Return the part of a path that stays when it is spelled in another way."""
    return CHECKSUM_SUFFIX.sub("", os.path.basename(stem_of(audio)))


def _hash_row(corpus: str, audio: str, checksum: str | None, text: str) -> tuple[int, int, int]:
    """Return the values of HASHES."""
    clip = key_of(ascii((corpus, stem_of(audio), checksum)))
    return key_of(ascii(_file_name(audio))), clip, key_of(clip, ascii(text))


def _pair_in_order(left: Hashes, right: Hashes) -> NDArray[np.intp]:
    """Return for each value its position in `right`, or NO_MATCH. Of equal values, the nth goes with the nth."""
    left_order, right_order = np.argsort(left, kind="stable"), np.argsort(right, kind="stable")
    left, right = left[left_order], right[right_order]
    rank_among_equals = np.arange(len(left)) - left.searchsorted(left)
    places = right.searchsorted(left) + rank_among_equals
    is_found = places < right.searchsorted(left, side="right")
    found = np.full(len(left), NO_MATCH)
    found[left_order[is_found]] = right_order[places[is_found]]
    return found


def _read_checksums(corpus: Corpus, known_names: Hashes) -> Iterator[str | None]:
    """Yield `Join.checksums`. Only a file with one of the `known_names`, which are sorted, is read."""

    def read_if_known(row: Row) -> str | None:
        name = np.uint64(key_of(ascii(_file_name(row.audio))))
        if known_names.take(known_names.searchsorted(name), mode="clip") != name:
            return ""
        return _read_checksum(row)

    with ThreadPoolExecutor(READERS) as pool:
        yield from in_order((pool.submit(read_if_known, row) for row in corpus.rows()), 4 * READERS)


def _read_checksum(row: Row) -> str | None:
    try:
        return checksum_with(row.origin.clips.checksum(row), *read_extras(row))
    except InvalidRow as error:  # what is unusable counts as changed, and is rejected later
        return None if error.args[0] == "missing audio" and not row.extras else ""


def _is_part_of(segment: Row, entry: Entry) -> bool:
    """Tell whether a stored row is all of a segment's file. By its key alone, it may be the file's first segment."""
    whole = replace(segment, offset=None, seconds=None)
    return _is_respelled(segment, entry) and _read_checksum(whole) == entry["source_checksum"]


def _is_respelled(row: Row, entry: Entry) -> bool:
    if row.corpus != entry["corpus"] and "corpus" not in row.assumed:
        return False
    listed, stored = stem_of(row.audio).lstrip("/"), stem_of(entry["audio"]).lstrip("/")
    if row.origin.is_embedded:
        listed, stored = CHECKSUM_SUFFIX.sub("", listed), CHECKSUM_SUFFIX.sub("", stored)
    if stored == CONTAINER.sub("", listed):  # as earlier releases stored the URL
        return True
    return f"/{listed}".endswith(f"/{stored}") or f"/{stored}".endswith(f"/{listed}")


def _choose_for_guessed_corpus(row: Row, candidates: dict[int, Entry], *, is_missing: bool) -> int | None:
    """Return the stored row that a row of an unknown corpus replaces, or None if the row is new. Or refuse to guess."""
    place, entry = next(iter(candidates.items()))
    is_alike = all(getattr(row, name) == entry[name] for name in ("corpus", "speaker", "text"))
    if len(candidates) == 1 and (is_missing or is_alike):
        return place
    if _is_other_clip(row, candidates.values()):
        return None
    raise SettingsError(
        f"{row.where}: the corpus {entry['corpus']!r} has another clip with the path {row.audio}. "
        f"Give --corpus {shlex.quote(entry['corpus'])} to replace it, or --corpus with a new name to add this one."
    )


def _choose_for_member(row: Row, candidates: dict[int, Entry], *, is_known_tar: bool) -> int | None:
    """Return the stored row that a tar's member replaces, or None if the member is new. Or refuse to guess.

    Many tars of a corpus may have a member of one name, and a stored row does not say which tar it came from.
    `is_known_tar` says that the dataset has other clips of the member's tar.
    """
    with_text = [place for place, entry in candidates.items() if entry["text"] == row.text]
    if is_known_tar and len(with_text) == 1:
        return with_text[0]
    if _is_other_clip(row, candidates.values()):
        return None
    entry = next(iter(candidates.values()))
    raise SettingsError(
        f"{row.where}: the corpus {entry['corpus']!r} has another clip with the name {row.audio}, which may be from "
        "another tar. To add this one, list the corpus's earlier tars too, or give --corpus with a new name. To "
        f"replace the stored clip, give the new one in a file list with --corpus {shlex.quote(entry['corpus'])}, or "
        "convert all tars with --overwrite."
    )


def _is_other_clip(row: Row, entries: Iterable[Entry]) -> bool:
    """Tell whether a row names its speaker, and differs in speaker and text from each of these stored rows."""
    names_speaker = "speaker" not in row.assumed and row.speaker != row.corpus
    return names_speaker and all(row.speaker != entry["speaker"] and row.text != entry["text"] for entry in entries)
