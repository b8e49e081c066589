"""Others' tars are indexed each by itself. What depends on all of them is settled here: idx, keys and ids."""

from collections import defaultdict
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from ttsstream.writing import Snapshot, check_names, id_tables, key_of
from ttsstream_shard.corpus.speakers import Voice, check_voices, corpora_and_speakers, unnamed_folders
from ttsstream_shard.versions.job import Job, ShardSummary, contents_in, encode_receipt, summary_in
from ttsstream_shard.versions.naming import given_statistics, numbered_tables


def settled(job: Job, receipts: Sequence[bytes], base: Snapshot | None, old: pa.Table) -> tuple[Job, list[bytes]]:
    """Return the job and the receipts as a conversion of the same tars would have them. `old` is of `base`."""
    kept = old["key"].filter(np.isin(old["idx"], job.removed, invert=True))
    keys = _Keys([kept, *(contents_in(receipt)["key"] for receipt in receipts)])
    rows, labels, results = job.rows, dict[tuple[str, ...], SimpleNamespace](), []
    voices: list[Voice] = []
    folders = UnnamedFolders()
    for number, receipt in enumerate(receipts, 1):
        summary, contents = summary_in(receipt), contents_in(receipt)
        columns = {"idx": contents["idx"].to_numpy() + rows, **keys.given(number, contents["key"].to_pylist())}
        for name, values in columns.items():
            place = contents.schema.get_field_index(name)
            contents = contents.set_column(place, name, pa.array(values, contents.schema.field(name).type))
        results.append(encode_receipt(summary, contents))
        labels |= {tuple(each.values()): SimpleNamespace(**each) for each in summary.labels}
        rows += summary.listed
        voices += summary.voices
        folders.add(summary)
    if not job.recipe.speakers.join_by_name:
        check_voices(voices, corpora_and_speakers(old))
    made_up = dict.fromkeys([*job.made_up_speakers, *(voice.speaker for voice in voices if voice.is_made_up)])
    tables = job.tables
    if labels:
        tables = numbered_tables(
            [*labels.values()], job.recipe, tables.symbols, tables if base else None, keep=bool(base)
        )
        check_names(job.recipe.select, tables)
        id_tables(tables, job.recipe)
    given = given_statistics(job.recipe, tables, base, keep=base is not None)
    found = {"rows": rows, "listed": rows - job.rows, "tables": tables, "given": given}
    return job.model_copy(update=found | {"made_up_speakers": tuple(made_up)}), results


class UnnamedFolders:
    """Stops at the second folder of a source's tars whose clips name no speaker: each folder may be one."""

    def __init__(self) -> None:
        self._clips: defaultdict[str, dict[str, str]] = defaultdict(dict)  # one for each source and folder

    def add(self, summary: ShardSummary) -> None:
        for voice in summary.voices:
            if voice.is_made_up:
                clips = self._clips[voice.source]
                clips.update(summary.unnamed)
                if len(clips) > 1:
                    raise unnamed_folders(clips)


class _Keys:
    """Gives a key that is taken already a number. It keeps hashes: 50 million keys as objects would take 5 GB."""

    def __init__(self, groups: Sequence[pa.ChunkedArray]) -> None:
        hashes = [np.fromiter(map(_hash, keys.to_pylist()), np.uint64, len(keys)) for keys in groups]
        self._taken, firsts = np.unique(np.concatenate(hashes), return_index=True)
        repeats = np.ones(sum(map(len, hashes)), bool)
        repeats[firsts] = False
        self._repeats = np.split(repeats, np.cumsum(list(map(len, hashes))))
        self._counts: dict[int, int] = {}

    def given(self, group: int, keys: list[str]) -> dict[str, list[str] | list[int]]:
        numbers = [0] * len(keys)
        for row in np.flatnonzero(self._repeats[group]).tolist():
            number = self._counts.get(own := _hash(keys[row]), 1) + 1
            while self._is_taken(f"{keys[row]}-{number}"):
                number += 1
            self._counts[own] = numbers[row] = number
            keys[row] += f"-{number}"
        return {"key": keys, "namesake": numbers}

    def _is_taken(self, key: str) -> bool:
        wanted = np.uint64(_hash(key))
        return bool(self._taken.take(self._taken.searchsorted(wanted), mode="clip") == wanted)


def _hash(key: str) -> int:
    return key_of(key.lower())  # in any letter case, as a conversion has it
