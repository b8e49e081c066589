"""The terms of `batch.length_of`: which lengths a plan adds up, and where each comes from."""

from collections.abc import Mapping
from typing import NamedTuple

from ttsstream.errors import SettingsError, suggest
from ttsstream.features.utterance import REFERENCE
from ttsstream.format.columns import Column
from ttsstream.recipe.load import changed
from ttsstream.recipe.model import Recipe

TEXT = "text"  # our own tokens, which the index counts


class Term(NamedTuple):
    """One length of the sum."""

    name: str  # its key in a batch, such as "reference_codes"
    source: str  # the array that is measured, such as "codes", or TEXT

    @property
    def is_reference(self) -> bool:
        return self.name != self.source


def length_terms(recipe: Recipe, columns: Mapping[str, Column]) -> list[Term]:
    """Return the terms of the recipe's `batch.length_of` that a dataset with these columns of the user's has.

    Only a plan needs them all: a stored recipe may name a column that is yet to be derived.
    """
    sources, terms = _list_sources(columns), []
    for name in recipe.batch.length_weights:
        source = name if name in columns else name.removeprefix(REFERENCE)  # a stored column wins
        if source in sources:
            terms.append(Term(name, source))
    return terms


def check_length_terms(recipe: Recipe, columns: Mapping[str, Column]) -> None:
    """Refuse a name in `batch.length_of` that has no length."""
    known = {term.name for term in length_terms(recipe, columns)}
    for name in recipe.batch.length_weights:
        if name not in known:
            raise SettingsError(
                f"batch.length_of names {name!r}, which is neither text nor an array of the dataset. "
                + suggest(name.removeprefix(REFERENCE), _list_sources(columns))
            )


def _list_sources(columns: Mapping[str, Column]) -> list[str]:
    return [TEXT, *(name for name, column in columns.items() if column.kind == "array" and column.shape)]


def with_counted_references(recipe: Recipe, columns: Mapping[str, Column]) -> Recipe:
    """Return the recipe with each reference that `batch.length_of` counts among its `reference.fields`."""
    fields = set(recipe.reference.fields or ())
    counted = {term.source for term in length_terms(recipe, columns) if term.is_reference}
    return recipe if counted <= fields else changed(recipe, {"reference.fields": fields | counted}, "batch.length_of")


def padded_axis(name: str, column: Column) -> int:
    """Return the axis of an array that `Shapes` pads, or refuse an array whose shape would still vary."""
    axis = column.length_axis
    if axis is None or None in (*column.shape[:axis], *column.shape[axis + 1 :]):
        raise SettingsError(
            f"Shapes pads the length of {name!r}, but that array varies on another axis too. Leave Shapes out, or "
            "derive an array that varies only in time."
        )
    return axis
