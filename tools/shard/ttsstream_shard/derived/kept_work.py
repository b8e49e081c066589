"""Calls a function again on a few rows, to see that it still gives the values that are about to be kept."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from ttsstream.errors import DataError
from ttsstream.format.records import Index, has_value
from ttsstream.writing import Utterance
from ttsstream_shard.build.results import Results, Task
from ttsstream_shard.derived.functions import ColumnFunction, ReadyArrays
from ttsstream_shard.derived.probes import (
    MOST_ROWS_TRIED,
    Probe,
    check_probes_agree,
    is_worth_probing,
    make_probe,
    needs_more_probes,
)
from ttsstream_shard.derived.tasks import Deriver, ShardRows


def probe_few_rows(deriver: Deriver, function: ColumnFunction, records: Index) -> Iterator[tuple[Probe, Utterance]]:
    """Call a function on single rows until it has given a few values. Every run chooses the same rows."""
    probes: list[Probe] = []
    for row in np.argsort(records["checksum"])[:MOST_ROWS_TRIED]:
        if not needs_more_probes(probes, function.label):
            return
        with suppress(DataError):  # a damaged sample is named by the task that needs it
            probe, [utterance] = _call_once(deriver, function, records[row : row + 1])
            probes.append(probe)
            yield probe, utterance


def repeat_other_runs(
    deriver: Deriver, results: Results, rows: Mapping[Task, ShardRows]
) -> dict[str, tuple[list[Probe], list[Probe]]]:
    """Repeat a few calls of each other run that made these results. Return by run its probes, and those made now."""
    functions = {function.label: function for function in deriver.functions}
    runs: dict[str, tuple[list[Probe], list[Probe]]] = {}
    for task, result in results.items():
        if result.facts["run"] == deriver.run:
            continue
        earlier, now = runs.setdefault(result.facts["run"], ([], []))
        records = rows[task].records
        for probe in map(Probe._make, result.facts["probes"]):
            if is_worth_probing(earlier, probe.label, probe.sketches):
                positions = [records["checksum"].tolist().index(checksum) for checksum in probe.checksums]
                repeated, _ = _call_once(deriver, functions[probe.label], records[positions])
                earlier.append(probe)
                now.append(repeated)
    return runs


def check_stored_rows(deriver: Deriver, function: ColumnFunction, names: Sequence[str], index: Index) -> None:
    """Compute a few rows again that have values of these columns, and raise DataError if they differ."""
    records = index[np.any([has_value(index, name) for name in names], axis=0)]
    stored, now = [], []
    for probe, utterance in probe_few_rows(deriver, function, records):
        [sketches], columns = probe.sketches, utterance.sample.columns
        if not sketches and isinstance(function, ReadyArrays):  # which may be given for the new rows alone
            continue
        kept = {name: columns[name] for name in (*names, *sketches) if name in columns}
        stored.append(make_probe(probe.label, probe.checksums, [kept]))
        now.append(probe._replace(sketches=[{name: sketches[name] for name in kept if name in sketches}]))
    check_probes_agree(stored, now, "the dataset's other rows")


def _call_once(deriver: Deriver, function: ColumnFunction, records: Index) -> tuple[Probe, list[Utterance]]:
    """Return what a function gives for these records, and their utterances."""
    [chunk] = deriver.read_utterances(records)
    utterances = [chunk[row] for row in sorted(chunk)]
    return make_probe(function.label, records["checksum"], function.compute(utterances)), utterances
