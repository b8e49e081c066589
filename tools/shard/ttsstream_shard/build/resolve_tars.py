"""Each tar is indexed by itself. What depends on all of them is decided afterwards: idx, unique keys and ids."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ttsstream.format.records import LABELS
from ttsstream.writing import Snapshot, check_names, id_tables
from ttsstream_shard.build.labels import check_speakers, number_labels, read_statistics_for
from ttsstream_shard.build.record import ConversionRecord, TarFacts
from ttsstream_shard.build.results import Results
from ttsstream_shard.corpus.speakers import Voice, unnamed_folders
from ttsstream_shard.rows import add_suffixes, choose_suffixes, iterate_texts, key_identity, with_column


class UnnamedFolders:
    """Stops at the second folder of a source's tars whose clips name no speaker, since each folder may be one."""

    def __init__(self) -> None:
        self._clips: defaultdict[str, dict[str, str]] = defaultdict(dict)  # one for each source and folder

    def add(self, facts: TarFacts) -> None:
        for voice in facts.voices:
            if voice.is_made_up:
                clips = self._clips[voice.source]
                clips.update(facts.unnamed)
                if len(clips) > 1:
                    raise unnamed_folders(clips)


def resolve_tars(record: ConversionRecord, base: Snapshot | None, results: Results) -> ConversionRecord:
    """Give the new rows in `results` their idx and key, and return the record as packing the tars would have it."""
    suffixes = _choose_key_suffixes(record, base, results)
    rows, folders = record.rows, UnnamedFolders()
    labels: list[pa.Table] = []
    voices: dict[Voice, None] = {}
    for task, result in results.items():
        is_new = result.rows["is_new"].to_numpy()
        own = np.zeros(len(is_new), np.int32)
        own[is_new], suffixes = np.split(suffixes, [is_new.sum()])
        table = add_suffixes(result.rows, own)
        table = with_column(table, "namesake", np.where(is_new, own, table["namesake"]))
        table = with_column(table, "idx", np.where(is_new, table["idx"].to_numpy() + rows, table["idx"]))
        results.save(task, replace(result, rows=table))

        facts = TarFacts.model_validate(result.facts["tar"])
        rows += facts.listed
        if facts.labels:
            labels.append(pa.table(list(zip(*facts.labels, strict=True)), list(LABELS)))
        voices |= dict.fromkeys(facts.voices)
        folders.add(facts)

    recipe, tables = record.recipe, record.tables
    made_up = check_speakers(list(voices), recipe, base)
    if labels:
        tables = number_labels(pa.concat_tables(labels), recipe, tables.symbols, base, is_update=bool(base))
        check_names(recipe.select, tables)
        id_tables(tables, recipe)
    given = read_statistics_for(tables, recipe, base, is_update=bool(base))
    found = {"rows": rows, "listed": rows - record.rows, "tables": tables, "given": given, "made_up_speakers": made_up}
    return record.model_copy(update=found)


def _choose_key_suffixes(record: ConversionRecord, base: Snapshot | None, results: Results) -> NDArray[np.int32]:
    """Return the suffix of each new row's key, for all tars in order."""
    chunks = []
    for result in results.values():
        chunks += pc.filter(result.rows["key"], result.rows["is_new"]).chunks
    pieces = base.catalog_pieces("key") if base else ()
    stored_keys = (key for piece in pieces for key in iterate_texts(piece["key"]))
    taken = chain(map(key_identity, stored_keys), (removal.key for removal in record.changes.removals))
    return choose_suffixes(pa.chunked_array(chunks, pa.string()), taken)
