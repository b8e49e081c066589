"""Which rows of a published version the lines of a list mean. In doubt it asks: a wrong match destroys a row."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from ttsstream.errors import DataError, SettingsError, some
from ttsstream_shard.corpus.files import stem_of
from ttsstream_shard.corpus.gather import plain_key
from ttsstream_shard.corpus.lines import Lines
from ttsstream_shard.corpus.names import named_clips
from ttsstream_shard.corpus.rows import Origin, Row

Entry = dict[str, Any]  # a row of the catalog


def file_name(listed: str) -> str:
    return os.path.basename(stem_of(listed))


def match_rows(rows: list[Row], old: list[Entry], checksums: Mapping[int, str | None]) -> dict[int, Entry]:
    """Return the entries by the rows' idx. A checksum of None is a missing file. A list need not have its old name."""
    matches: dict[int, Entry] = {}
    taken: set[int] = set()

    def pair(sign: Callable[[str, Any, str], Hashable], choose: Callable[[Row, list[Entry]], list[Entry]]) -> None:
        groups = defaultdict(list)
        for entry in old:
            groups[sign(entry["audio"], entry["source_checksum"], entry["text"])].append(entry)
        for row in rows:
            if row.idx in checksums and row.idx not in matches:
                group = groups.get(sign(row.audio, checksums[row.idx], row.text), ())
                for entry in choose(row, [entry for entry in group if entry["idx"] not in taken])[:1]:
                    matches[row.idx] = entry
                    taken.add(entry["idx"])

    def respelled(row: Row, entries: list[Entry]) -> list[Entry]:
        entries = entries if "corpus" in row.origin.assumed else _of_its_corpus(row, entries)
        return [entry for entry in entries if _is_tail(stem_of(row.audio), stem_of(entry["audio"]))]

    pair(lambda audio, checksum, text: (stem_of(audio), checksum, text), _of_its_corpus)
    pair(lambda audio, checksum, _: (stem_of(audio), checksum), _of_its_corpus)
    pair(lambda audio, checksum, _: (file_name(audio), checksum), respelled)
    # A list whose known clips are all of one corpus continues it.
    corpora: defaultdict[Origin, set[str]] = defaultdict(set)
    for row in rows:
        corpora[row.origin].update([matches[row.idx]["corpus"]] if row.idx in matches else [])
    for row in rows:
        if "corpus" in row.origin.assumed and len(corpora[row.origin]) == 1:
            [row.corpus] = corpora[row.origin]

    def with_other_audio(row: Row, entries: list[Entry]) -> list[Entry]:
        entries = [e for e in entries if row.offset is None or re.fullmatch(rf"{plain_key(row)}(-\d+)?", e["key"])]
        own = _of_its_corpus(row, entries)
        if "corpus" not in row.origin.assumed or len(corpora[row.origin]) == 1:
            return own
        return _guess(row, own or entries, is_missing=checksums[row.idx] is None)

    pair(lambda audio, *_: stem_of(audio), with_other_audio)
    return matches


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


def _guess(row: Row, entries: list[Entry], *, is_missing: bool) -> list[Entry]:
    """Decide on a known path where nothing shows which corpus the list is of."""
    if len(entries) == 1:
        same = all(getattr(row, name) == entries[0][name] for name in ("corpus", "speaker", "text"))
        if is_missing or same:
            return entries
    names_speaker = "speaker" not in row.origin.assumed and row.speaker != row.corpus
    if all(names_speaker and row.speaker != entry["speaker"] and row.text != entry["text"] for entry in entries):
        return []
    raise SettingsError(
        f"{row.where}: the corpus {entries[0]['corpus']!r} has another clip with the path {row.audio}. "
        f"Give --corpus {shlex.quote(entries[0]['corpus'])} to replace it, "
        "or --corpus with a new name to add this one."
    )


def _of_its_corpus(row: Row, entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry["corpus"] == row.corpus]


def _is_tail(path: str, other: str) -> bool:
    return f"/{path}".endswith(f"/{other.lstrip('/')}") or f"/{other}".endswith(f"/{path.lstrip('/')}")
