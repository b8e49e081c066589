"""Fills in the lengths that `batch.length_of` plans by: each term's, and their weighted sum."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ttsstream.audio.segment import frames_in_cut
from ttsstream.data.view import View
from ttsstream.errors import SettingsError
from ttsstream.features.length_terms import TEXT, Term
from ttsstream.format.records import Index
from ttsstream.plan.buckets import chunks_of
from ttsstream.plan.partition import Integers
from ttsstream.plan.references import AnyReferences
from ttsstream.plan.widths import LENGTH, weighted_sum

MAX_LENGTH = 2**24  # a plan has tables with an entry for each length


def fill_in_lengths(index: Index, terms: Sequence[Term], references: AnyReferences | None, view: View) -> None:
    """Complete the selected records, which have the lengths of their own arrays.

    A reference is drawn anew in each epoch, and an epoch's batches may not change in number. So a reference counts as
    the longest one that its utterance can get.
    """
    for term in terms:
        if term.source == TEXT and not (view.recipe.has_tokens and view.knows_token_counts):
            raise SettingsError(
                f"batch.length_of names {term.name!r}, but the index has no counts of these tokens, as with a "
                "tokenizer, mixed phonemes, another symbol table or none. Derive the ids as an array, and name that."
            )
        if term.is_reference:
            assert references
            index[LENGTH + term.name] = references.longest(index, partial(_lengths_as_references, term, view))
        elif term.source == TEXT:
            index[LENGTH + TEXT] = index["tokens"]
    for part in chunks_of(index):
        total = weighted_sum({term.name: part[LENGTH + term.name] for term in terms}, view.recipe.batch.length_weights)
        if total.max() > MAX_LENGTH:
            [entry] = view.mix.names_of([int(part["idx"][total.argmax()])])
            raise SettingsError(
                f"batch.length_of gives {entry['key']} a length of {total.max():,}, and the limit is {MAX_LENGTH:,}. "
                "Use smaller weights, or leave such clips out with select.max_seconds."
            )
        part["length"] = total


def _lengths_as_references(term: Term, view: View, records: Index) -> Integers:
    """Return the length that each record's array has in a batch, after any crop by `reference.max_seconds`."""
    if term.source == TEXT:
        return np.asarray(records["tokens"])
    lengths, recipe = np.asarray(records[LENGTH + term.source]), view.recipe.of_references()
    frame_rate, crop = view.mix.user_columns[term.source].frame_rate, recipe.segment.samples
    if not (frame_rate and crop):
        return lengths
    return np.where(records["samples"] > crop, lengths.clip(max=frames_in_cut(crop, frame_rate, recipe)), lengths)
