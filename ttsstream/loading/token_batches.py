"""TokenBatches: batches of text and derived arrays, such as [text, codes], made a batch at a time.

Without audio, a Sample and an Utterance for each row would take most of the time. This makes the same batch without
them, and leaves to them whatever is unusual, which includes every error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.data.mix import Arrived
from ttsstream.data.snapshot import UNDECODABLE
from ttsstream.data.view import View
from ttsstream.features.feature import Feature, columns_of
from ttsstream.features.resolve import Resolution
from ttsstream.features.utterance import Setup, Utterance
from ttsstream.format.damage import Damage
from ttsstream.format.records import LABELS, SIDECAR, SKIPS_SAMPLE, VALUE, Index, sidecar_fields
from ttsstream.format.sample import Sample
from ttsstream.format.sidecars import ArrayEntries
from ttsstream.frontend.text.spelling import spell
from ttsstream.loading.collate import Collator, RowValues
from ttsstream.loading.padding import RowLengths
from ttsstream.plan.epochs import PlannedBatch
from ttsstream.recipe.model import Segment

REMEMBERED_VOICES = 2**17


class _Rows(NamedTuple):
    """What is known of a batch's rows without an Utterance."""

    planned: PlannedBatch
    entries: ArrayEntries
    tokens: list[NDArray[np.int64]]
    lengths: RowLengths


# The features that are made here, by name. Each gives what its `on_host` would give for every row.
FROM_ENTRIES: dict[str, Callable[[_Rows], list[Any]]] = {
    "keys": lambda rows: rows.entries.keys(),
    "idx": lambda rows: rows.planned.records["idx"].tolist(),
    "valid": lambda rows: [row < rows.planned.valid for row in range(len(rows.planned.records))],
    "text": lambda rows: rows.tokens,
    "text_raw": lambda rows: rows.entries.texts(),
    "input_lengths": lambda rows: rows.lengths["tokens"],
    "output_lengths": lambda rows: rows.lengths["frames"],
    "audio_lengths": lambda rows: rows.lengths["samples"],
}


class TokenBatches:
    """Computes the rows of batches whose sidecar entries stand in for their samples."""

    def __init__(self, view: View, setup: Setup, collator: Collator) -> None:
        resolution = collator.resolution
        self._view, self._setup = view, setup
        self._has_tokens = collator.has_tokens(resolution)
        self._has_valid_spelling = all(member.samples_have_phonemes for member in view.members)
        self._from_labels = [feature for feature in resolution.features if feature.name not in FROM_ENTRIES]
        self._from_entries = [feature.name for feature in resolution.features if feature.name in FROM_ENTRIES]
        self._by_labels: dict[tuple[int, ...], list[Any]] = {}  # the values of those features
        self._arrays = [name for name in resolution.columns if setup.columns[name].kind == "array"]
        self._numbers = [name for name in resolution.columns if name not in self._arrays]
        self._is_possible = (
            bool(self._arrays) and not collator.raw and _needs_no_utterance(resolution, setup, self._has_tokens)
        )

    def compute(self, planned: PlannedBatch, arrived: Arrived) -> RowValues | None:
        """Return the features and the columns of a batch's rows, or None if they must be made one by one."""
        records = planned.records
        if not self._is_possible or planned.shape or not (entries := self._read_entries(records, arrived)):
            return None
        first = entries[self._arrays[0]]  # every entry repeats its row's key and text
        try:
            tokens = self._encode_texts(first) if self._has_tokens else []
            if tokens is None:
                return None
            lengths: RowLengths = {
                "frames": self._setup.recipe.frames(records["samples"]).tolist(),
                "tokens": list(map(len, tokens)) or [0] * len(records),
                "samples": records["samples"].tolist(),
            }
            rows = _Rows(planned, first, tokens, lengths)
            features = {name: FROM_ENTRIES[name](rows) for name in self._from_entries}
            features |= self._look_up_labels(planned, arrived)
            users: dict[str, list[Any]] = {name: own.arrays() for name, own in entries.items()}
        except UNDECODABLE:
            return None
        for name in self._numbers:
            users[name] = list(records[VALUE + name]["number"].astype(self._setup.columns[name].dtype))
        return RowValues(features, users, lengths)

    def _read_entries(self, records: Index, arrived: Arrived) -> dict[str, ArrayEntries] | None:
        """Return each array's entries, if those are all that was fetched, and every row has all its values."""
        fields = records.dtype.names or ()
        fetched = [field.removeprefix(SIDECAR) for field in sidecar_fields(records)]
        arrays = [name for name in fetched if name in self._arrays]
        if len(arrays) != len(self._arrays) or len(arrived.contents) != len(records) * len(arrays):
            return None
        if not records[SKIPS_SAMPLE].all() or Damage in set(map(type, arrived.contents)):
            return None
        if not all(VALUE + name in fields and records[VALUE + name]["is_known"].all() for name in self._numbers):
            return None
        contents: Any = arrived.contents
        return {name: ArrayEntries(contents[place :: len(arrays)]) for place, name in enumerate(arrays)}

    def _encode_texts(self, entries: ArrayEntries) -> list[NDArray[np.int64]] | None:
        """Return each row's token ids, or None if a text has more than characters that the table knows."""
        documents, settings = entries.documents(), self._setup.recipe.text
        if self._has_valid_spelling and all("cleaned" in document for document in documents):
            cleaned = [document["cleaned"] for document in documents]
        else:  # without phonemes, the language does not matter
            pairs = zip(entries.texts(), documents, strict=True)
            cleaned = [
                spell(text, settings, "", None, phonemized=own.get("phonemized", False))[0] for text, own in pairs
            ]
        tokens = self._setup.frontend.symbol_table.encode_characters(cleaned)
        known = [ids for ids in tokens if ids is not None]
        return known if len(known) == len(tokens) else None

    def _look_up_labels(self, planned: PlannedBatch, arrived: Arrived) -> dict[str, list[Any]]:
        """Return the features that follow from the labels. An Utterance makes them once for each combination."""
        if not self._from_labels:
            return {}
        if len(self._by_labels) > REMEMBERED_VOICES:
            self._by_labels.clear()
        rows = []
        for row, labels in enumerate(planned.records[list(LABELS)].tolist()):
            if labels not in self._by_labels:
                sample = self._view.decode(planned.records[row], arrived.parts[row])
                if not isinstance(sample, Sample):
                    raise ValueError(sample)
                self._by_labels[labels] = list(map(Utterance(sample, self._setup).compute, self._from_labels))
            rows.append(self._by_labels[labels])
        return {each.name: list(own) for each, own in zip(self._from_labels, zip(*rows, strict=True), strict=True)}


def _needs_no_utterance(resolution: Resolution, setup: Setup, has_tokens: bool) -> bool:
    """Tell whether nothing is cut, drawn or left to the user's code, and every feature is one that is made here."""
    recipe = setup.recipe
    if setup.transforms or resolution.reference or resolution.users_features or recipe.segment != Segment():
        return False
    if has_tokens and (setup.user.tokenizer is not None or recipe.text.phonemes != "none"):
        return False
    return all(feature.name in FROM_ENTRIES or _follows_from_labels(feature) for feature in resolution.features)


def _follows_from_labels(feature: Feature) -> bool:
    columns = columns_of([feature])
    return bool(columns) and columns <= LABELS.keys()
