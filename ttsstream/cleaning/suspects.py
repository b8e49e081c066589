"""`find_suspects`: the clips of a dataset that are probably bad, with the reasons. It reads no audio."""

import shlex
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ttsstream.cleaning.copies import find_originals
from ttsstream.cleaning.faults import Columns, Fault, judge_clips
from ttsstream.cleaning.peers import Peers
from ttsstream.cleaning.transcripts import have_same_words
from ttsstream.data.mix import Mix
from ttsstream.data.snapshot import audio_identities
from ttsstream.errors import counted
from ttsstream.format.measures import ASR_CER, FINGERPRINT, MEASURED, MEASURES
from ttsstream.format.records import LABELS
from ttsstream.plan.selection import stored_filters

CATALOG_FIELDS = ("idx", "key", "split", "seconds", *LABELS)  # that `find_suspects` needs
DUPLICATE, CONFLICT = "duplicate", "conflicting duplicate"
TRIMMABLE = 1  # seconds of silence at an end
Mask = NDArray[np.bool_]


class Suspects:
    """The verdict on each row of a catalog.

    Attributes:
        severity: 0 for a clip without a fault. Each fault adds at least 1, and more the further it is past its bound.
        known_faults: The names of all faults that were looked for.
        by_fault: For each fault that any clip has, the rows that have it.
        duplicate_of: For a copy of another clip, the row of that clip, and else -1.
        notes: A sentence on each thing that could not be judged, or that many clips share.
    """

    def __init__(self, faults: Sequence[Fault], duplicate_of: NDArray[np.intp], notes: list[str]) -> None:
        self.duplicate_of, self.notes = duplicate_of, notes
        self.known_faults = [fault.name for fault in faults]
        self._faults = [fault for fault in faults if (fault.excess >= 1).any()]
        self.by_fault: dict[str, Mask] = {fault.name: fault.excess >= 1 for fault in self._faults}
        self.severity = _add_up(faults, len(duplicate_of))

    def worst_first(self) -> NDArray[np.intp]:
        """Return the rows of the suspect clips."""
        rows = np.flatnonzero(self.severity)
        return rows[np.argsort(-self.severity[rows], kind="stable")]

    def reasons(self, row: int) -> list[str]:
        """Return each fault of a row, the worst first, as in "clipped: 2.1% of the samples"."""
        own = sorted((fault for fault in self._faults if fault.excess[row] >= 1), key=lambda fault: -fault.excess[row])
        return [f"{fault.name}: {fault.explain(row)}" for fault in own]


def read_catalog(dataset: Mix) -> pa.Table:
    """Read just the columns that `find_suspects` needs. The texts of a large dataset would take most of the memory."""
    return dataset.add_values(dataset.catalog(*CATALOG_FIELDS), _list_judged_columns(dataset))


def find_suspects(dataset: Mix, catalog: pa.Table) -> Suspects:
    """Judge each row of `read_catalog` or `whole_catalog`, except those that the dataset's stored filters leave out."""
    is_used = _find_used_rows(dataset, catalog)
    stored = ["seconds", *_list_judged_columns(dataset)]
    columns = dict.fromkeys([*MEASURED, ASR_CER], np.full(len(catalog), np.nan, np.float32))
    for name in stored:
        columns[name] = np.where(is_used, catalog[name].to_numpy(), np.nan).astype(np.float32)
    with np.errstate(invalid="ignore", divide="ignore"):  # an unknown value is NaN, and is never past a bound
        faults = list(judge_clips(columns, Peers(catalog)))

    fingerprints = np.zeros(len(catalog), np.uint64)
    if FINGERPRINT in stored:
        fingerprints = catalog[FINGERPRINT].fill_null(0).to_numpy().view(np.uint64)
    idx, _, audio_hashes = audio_identities(dataset.members)
    audio_hashes = audio_hashes[np.argsort(idx)]
    # Keep the copy with the least faults. Among equals keep a held-out one, so that the held-out sets stay as they are.
    preference = np.lexsort((pc.equal(catalog["split"], "train").to_numpy(), _add_up(faults, len(catalog))))
    originals = find_originals(audio_hashes * is_used, fingerprints * is_used, columns, preference)
    conflicts = _find_conflicts(dataset, catalog, originals)
    faults.append(_describe_copies(catalog, np.where(conflicts < 0, originals, -1)))
    faults.append(_describe_conflicts(catalog, conflicts))
    notes = [*_describe_unchecked(dataset, columns, is_used), *_advise_trimming(dataset, columns)]
    return Suspects(faults, np.where(conflicts < 0, originals, conflicts), notes)


def _list_judged_columns(dataset: Mix) -> list[str]:
    """Return the measures and asr_cer, as far as the dataset has them. A user's `snr` may mean something else."""
    cer = dataset.named_columns.get(ASR_CER)
    return [*dataset.measures, ASR_CER] if cer and cer.kind == "number" else dataset.measures


def _find_used_rows(dataset: Mix, catalog: pa.Table) -> Mask:
    is_used, stored = np.ones(len(catalog), bool), dataset.stored_filters()
    if any(each.settings for each in stored):
        index = dataset.index()
        by_idx = np.argsort(index["idx"])
        for each in stored_filters(index, dataset, stored):
            is_used &= each.passes[by_idx]
    return is_used


def _add_up(faults: Sequence[Fault], rows: int) -> NDArray[np.float32]:
    """Return each row's severity. The logarithm keeps one extreme measure from outweighing several faults."""
    severity = np.zeros(rows, np.float32)
    for fault in faults:
        has_it = fault.excess >= 1
        severity[has_it] += 1 + np.log2(fault.excess[has_it])
    return severity


def _describe_copies(catalog: pa.Table, originals: NDArray[np.intp]) -> Fault:
    """A copy in another split than its original is worse, since a model is then validated on what it has learned."""
    copies = np.flatnonzero(originals >= 0)
    splits, keys = catalog["split"], catalog["key"]
    leaks = pc.not_equal(splits.take(copies), splits.take(originals[copies]))
    excess = np.zeros(len(catalog), np.float32)
    excess[copies] = np.where(leaks.to_numpy(), 4, 1)

    def explain(row: int) -> str:
        original = int(originals[row])
        place = f", which is in the {splits[original].as_py()} split" if excess[row] > 1 else ""
        return f"the same recording as {keys[original].as_py()}{place}"

    return Fault(DUPLICATE, excess, explain)


def _find_conflicts(dataset: Mix, catalog: pa.Table, originals: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return for each row another row with the same recording and other words, or -1.

    Only a listener can tell which text is right, so neither row counts as a copy that can simply go.
    """
    conflicts, copies = np.full(len(catalog), -1), np.flatnonzero(originals >= 0)
    if not len(copies):
        return conflicts
    rows = np.union1d(copies, originals[copies])
    entries = dataset.look_up(catalog["idx"].take(rows).to_pylist(), "text", "language")
    by_row = dict(zip(rows.tolist(), entries, strict=True))
    for copy, original in zip(copies.tolist(), originals[copies].tolist(), strict=True):
        if not have_same_words(by_row[copy]["text"], by_row[original]["text"], by_row[original]["language"]):
            conflicts[copy], conflicts[original] = original, copy
    return conflicts


def _describe_conflicts(catalog: pa.Table, conflicts: NDArray[np.intp]) -> Fault:
    def explain(row: int) -> str:
        return f"the same recording as {catalog['key'][int(conflicts[row])].as_py()}, which has another text"

    return Fault(CONFLICT, np.float32(4) * (conflicts >= 0), explain)


def _advise_trimming(dataset: Mix, columns: Columns) -> Iterator[str]:
    """Silence that a tenth of the clips have is a habit of the corpus, and better trimmed than removed clip by clip."""
    count = int((np.fmax(columns["leading_silence"], columns["trailing_silence"]) > TRIMMABLE).sum())
    if count > len(columns["seconds"]) / 10:
        yield (
            f"{counted(count, 'clip has', 'clips have')} over {TRIMMABLE} s of silence at an end. To trim it: "
            f"ttsstream-shard {shlex.quote(dataset.url)} --out NEW_URL --set audio.trim_db=40"
        )


def _describe_unchecked(dataset: Mix, columns: Columns, is_used: Mask) -> Iterator[str]:
    if filtered := int((~is_used).sum()):
        yield f"The dataset's stored filters leave out {counted(filtered, 'clip')}, which the check did not judge."
    for member in dataset.members:
        stored, command = member.stored, f"ttsstream-shard --out {shlex.quote(member.url)}"
        if not member.has_audio:
            yield f"{member.url} has no audio, so it was only searched for exact duplicates."
            continue
        measured = stored.columns[MEASURES].utterances if MEASURES in stored.columns else 0
        if measured < stored.utterances:
            lacking = f"{stored.utterances - measured:,} of {counted(stored.utterances, 'clip')}"
            yield f"The measures are missing for {lacking}. Add them: {command} --derive measures"
        if measured and "median_f0" not in stored.columns[MEASURES].measures:
            yield "Pitch was not judged. That needs a conversion which tracks f0: --set f0.track=true"
        if hidden := [name for name in MEASURED if measured and name in dataset.user_columns]:
            yield f"Your own columns hide these measures, which were not judged: {', '.join(hidden)}."
        transcribed = stored.columns[ASR_CER].utterances if ASR_CER in stored.derived_columns else 0
        if member.has_text and transcribed < stored.utterances and ASR_CER not in stored.packed_columns:
            lacking = f"{stored.utterances - transcribed:,} of {counted(stored.utterances, 'clip')}"
            yield (
                f"There is no Whisper transcription yet for {lacking}, so a wrong text can go unnoticed. "
                f"To transcribe them, install the extra `asr` and run: {command} --update --derive asr"
            )
