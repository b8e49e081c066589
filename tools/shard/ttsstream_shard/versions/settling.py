"""Others' tars are indexed each by itself. What depends on all of them is settled here: idx, keys and ids."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ttsstream.writing import Snapshot, check_names, id_tables
from ttsstream_shard.corpus.speakers import Voice, check_voices, unnamed_folders
from ttsstream_shard.rows import add_suffixes, choose_suffixes, distinct_rows, iterate_texts, key_identity, with_column
from ttsstream_shard.versions.job import Job, ShardSummary, contents_in, encode_receipt, summary_in
from ttsstream_shard.versions.naming import given_statistics, numbered_tables


def settled(job: Job, receipts: Sequence[bytes], base: Snapshot | None, old: pa.Table) -> tuple[Job, list[bytes]]:
    """Return the job and the receipts as a conversion of the same tars would have them. `old` is of `base`."""
    kept = old["key"].filter(np.isin(old["idx"], job.removed, invert=True))
    keys = pa.chunked_array(
        [chunk for receipt in receipts for chunk in contents_in(receipt, ["key"])["key"].chunks], pa.string()
    )
    suffixes = choose_suffixes(keys, map(key_identity, iterate_texts(kept)))
    rows, labels, results = job.rows, list[dict[str, str]](), []
    voices: list[Voice] = []
    folders = UnnamedFolders()
    for receipt in receipts:
        summary, contents = summary_in(receipt), contents_in(receipt)
        own, suffixes = suffixes[: len(contents)], suffixes[len(contents) :]
        contents = with_column(add_suffixes(contents, own), "namesake", own)
        contents = with_column(contents, "idx", contents["idx"].to_numpy() + rows)
        results.append(encode_receipt(summary, contents))
        labels += summary.labels
        rows += summary.listed
        voices += summary.voices
        folders.add(summary)
    if not job.recipe.speakers.join_by_name:
        check_voices(voices, distinct_rows(old, "corpus", "speaker"))
    made_up = dict.fromkeys([*job.made_up_speakers, *(voice.speaker for voice in voices if voice.is_made_up)])
    tables = job.tables
    if labels:
        tables = numbered_tables(
            pa.Table.from_pylist(labels), job.recipe, tables.symbols, tables if base else None, keep=bool(base)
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
