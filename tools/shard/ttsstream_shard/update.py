"""Compares listed rows with a published version: which are new, which changed, and which are to be removed."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import pyarrow as pa

from ttsstream.errors import DataError, SettingsError, some
from ttsstream.format.columns import LABELS
from ttsstream.source import Source
from ttsstream_shard.corpora.filelist import listed_names
from ttsstream_shard.corpora.files import stem_of
from ttsstream_shard.corpora.lines import Lines
from ttsstream_shard.corpora.stored import StoredClips, contents_of, entries_of, place_of
from ttsstream_shard.extras import checksum_with, read_extras
from ttsstream_shard.gather import plain_key
from ttsstream_shard.rows import Corpus, Origin, Row, Unusable, note
from ttsstream_shard.workers import in_order

Entry = dict[str, Any]
READERS = 8


@dataclass
class Changes:
    replaced: list[Row] = field(default_factory=list)
    new: list[Row] = field(default_factory=list)
    removed: list[int] = field(default_factory=list)
    used_keys: list[str] = field(default_factory=list)


def compare(corpus: Corpus, base: Source, removals: Lines | None) -> Changes:
    """Give replaced rows their old idx, key and split, and let the new ones continue the count."""
    contents = contents_of(base)
    changes = Changes(used_keys=contents["key"].to_pylist())
    unwanted: set[str] = set()
    if removals:
        changes.removed, unwanted = _to_remove(contents, removals, corpus.rows)
    names = {_file_name(row.audio) for row in corpus.rows}
    old = [entry for entry in entries_of(contents) if _file_name(entry["audio"]) in names]
    known = {_file_name(entry["audio"]) for entry in old}
    doubtful = [row for row in corpus.rows if _file_name(row.audio) in known]
    with ThreadPoolExecutor(READERS) as pool:
        found = in_order((pool.submit(_checksum, row) for row in doubtful), 4 * READERS)
        checksums = {row.idx: checksum for row, checksum in zip(doubtful, found, strict=True)}
    matches = _match(corpus.rows, old, checksums)

    @cache
    def with_stored_audio(origin: Origin) -> Origin:
        return replace(origin, clips=StoredClips(base.store, base.manifest.recipe), tracks=None, extras=())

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
            row.origin, row.place, row.audio = with_stored_audio(row.origin), place_of(entry), entry["audio"]
            row.extras, row.seconds = (), None
        if not same_audio or any(getattr(row, name) != entry[name] for name in ("text", *LABELS)):
            changes.replaced.append(row)
    corpus.listed += first
    return changes


def _match(rows: list[Row], old: list[Entry], checksums: dict[int, str | None]) -> dict[int, Entry]:
    """Pair rows with old entries, from the surest sign to the least. A list need not have its old name."""
    matches: dict[int, Entry] = {}
    taken: set[int] = set()

    def pair(sign: Callable[[str, Any, str], Hashable], fits: Callable[[Row, Entry], bool]) -> None:
        free = defaultdict(list)
        for entry in old:
            if entry["idx"] not in taken:
                free[sign(entry["audio"], entry["source_checksum"], entry["text"])].append(entry)
        for row in rows:
            if row.idx in checksums and row.idx not in matches:
                entries = free.get(sign(row.audio, checksums[row.idx], row.text), ())
                if found := next((e for e in entries if e["idx"] not in taken and fits(row, e)), None):
                    matches[row.idx] = found
                    taken.add(found["idx"])

    def same_corpus(row: Row, entry: Entry) -> bool:
        return bool(row.corpus == entry["corpus"])

    def same_segment(row: Row, entry: Entry) -> bool:
        return row.offset is None or bool(re.fullmatch(rf"{plain_key(row)}(-\d+)?", entry["key"]))

    def same_clip(row: Row, entry: Entry) -> bool:
        return same_corpus(row, entry) and same_segment(row, entry)

    pair(lambda audio, checksum, text: (stem_of(audio), checksum, text), same_corpus)
    pair(lambda audio, checksum, _: (stem_of(audio), checksum), same_corpus)
    pair(lambda audio, *_: stem_of(audio), same_clip)
    pair(
        lambda audio, checksum, _: (_file_name(audio), checksum),
        lambda row, entry: "corpus" in row.origin.assumed and _is_tail(stem_of(row.audio), stem_of(entry["audio"])),
    )
    renamed = _adopt_corpora(rows, matches)
    pair(lambda audio, *_: stem_of(audio), same_clip)

    corpora, owners = {entry["corpus"] for entry in old}, defaultdict[str, list[Entry]](list)
    for entry in old:
        owners[stem_of(entry["audio"])] += [entry] * (entry["idx"] not in taken)
    for row in rows:
        if row.idx in matches or row.origin in renamed or row.corpus in corpora or "corpus" not in row.origin.assumed:
            continue
        if entries := [entry for entry in owners.get(stem_of(row.audio), ()) if same_segment(row, entry)]:
            if len(entries) > 1 or not (checksums[row.idx] is None or entries[0]["text"] == row.text):
                raise SettingsError(
                    f"{row.where}: the corpus {entries[0]['corpus']!r} has another clip with the path {row.audio}. "
                    f"Give --corpus {entries[0]['corpus']} to replace it, or --corpus {row.corpus} to add this one."
                )
            matches[row.idx] = entries.pop()
            owners[stem_of(row.audio)].remove(matches[row.idx])
    return matches


def _adopt_corpora(rows: list[Row], matches: dict[int, Entry]) -> set[Origin]:
    """A list whose known rows are all of one corpus continues it, and its one speaker or language, if it names none."""
    seen: defaultdict[tuple[Origin, str], set[str]] = defaultdict(set)
    for row in rows:
        for name in row.origin.assumed - {"emotion"} if row.idx in matches else ():
            seen[row.origin, name].add(matches[row.idx][name])
    for row in rows:
        for name in row.origin.assumed:
            if len(values := seen.get((row.origin, name), ())) == 1:
                setattr(row, name, *values)
    return {origin for (origin, name), values in seen.items() if name == "corpus" and len(values) == 1}


def _to_remove(contents: pa.Table, removals: Lines, rows: Iterable[Row]) -> tuple[list[int], set[str]]:
    """Return the idx of the rows that a list names, by key or else by path, and the names that are only listed."""
    lines = [(number, [stem_of(name) for name in names if name]) for number, names in listed_names(removals)]
    wanted = {name for _, names in lines for name in names}
    by_key, by_path = {}, defaultdict(list)
    for entry in entries_of(contents):
        if entry["key"] in wanted:
            by_key[entry["key"]] = [entry]
        if (path := stem_of(entry["audio"])) in wanted:
            by_path[path].append(entry)
    listed = wanted & {name for row in rows for name in (stem_of(row.audio), plain_key(row))}
    removed, unknown, only_listed = set(), [], set()
    for number, names in lines:
        entries = next((table[name] for name in names for table in (by_key, by_path) if name in table), [])
        if len(corpora := Counter(entry["corpus"] for entry in entries)) > 1:
            raise DataError(
                f"{removals.path}:{number}: the corpora {some(corpora)} each have this path. "
                f"Give the key of the one to remove: {some(entry['key'] for entry in entries)}."
            )
        removed |= {entry["idx"] for entry in entries}
        if not entries:
            only_listed |= listed.intersection(names)
            unknown += [number] * listed.isdisjoint(names)
    if unknown:
        raise DataError(
            f"{removals.path}:{unknown[0]}: the dataset has no such row ({len(unknown):,} such lines), so nothing was "
            "changed. Give keys, or audio paths as they were listed."
        )
    return sorted(removed), only_listed


def _checksum(row: Row) -> str | None:
    try:
        return checksum_with(row.origin.clips.checksum(row), *read_extras(row))
    except Unusable as error:
        return None if error.args[0] == "missing audio" else ""  # a damaged file counts as changed, and is rejected


def _file_name(listed: str) -> str:
    return os.path.basename(stem_of(listed))


def _is_tail(path: str, other: str) -> bool:
    return f"/{path}".endswith(f"/{other.lstrip('/')}") or f"/{other}".endswith(f"/{path.lstrip('/')}")
