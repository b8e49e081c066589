"""Tries the stored filters of a new version before it is published, so that a loader can still apply them."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from ttsstream.errors import SettingsError, counted
from ttsstream.format.columns import advise_deriving
from ttsstream.format.manifest import Manifest
from ttsstream.format.records import SPLITS
from ttsstream.writing import Snapshot, View, hold_notes
from ttsstream_shard.build.unpublished import Unpublished


def try_filters(base: Snapshot, manifest: Manifest, files: Mapping[str, bytes | Path]) -> list[str]:
    """Return the summary's lines on the rows that the new version's filters leave out.

    Raises:
        SettingsError: The update sets a filter that a loader would refuse, or a bound on a column that rows lack.
    """
    is_changed = manifest.recipe.select != base.recipe.select
    if not any(value is not None for _, value in manifest.recipe.select):
        return ["  filters     none"] if is_changed else []
    dataset = Unpublished(base.store, manifest, files)
    _check_bounded_columns(dataset, base)
    lines, _ = hold_notes(partial(_count_left_out, dataset, is_changed=is_changed))
    return lines


def find_bounded_measures(manifest: Manifest) -> set[str]:
    """Return the measures that a dataset's stored filters set a bound on."""
    return _list_bounded(manifest) & manifest.measures.keys()


def check_bounds_keep_their_columns(old: Manifest, new: Manifest) -> None:
    """Refuse a derivation that drops a bounded column, or that puts a user's column in place of a bounded measure."""
    dropped = _list_bounded(old) & (old.columns.keys() - new.columns.keys() - new.measures.keys())
    if lost := dropped | (find_bounded_measures(old) - find_bounded_measures(new)):
        name = min(lost)
        field = "at_least" if name in (old.recipe.select.at_least or ()) else "at_most"
        raise SettingsError(
            f"The stored filter select.{field} has a bound on {name}, which this run would drop or replace, so nothing "
            f"was published. First lift the filter, with --update --set select.{field}=null."
        )


def _list_bounded(manifest: Manifest) -> set[str]:
    select = manifest.recipe.select
    return {*(select.at_least or ()), *(select.at_most or ())}


def _check_bounded_columns(dataset: Snapshot, base: Snapshot) -> None:
    """Refuse a new bound on a column with gaps. It would leave out rows of which nothing is known."""
    for field in ("at_least", "at_most"):
        old, new = (getattr(each.recipe.select, field) or {} for each in (base, dataset))
        for name, _ in new.items() - old.items():
            column = dataset.named_columns.get(name)
            if column and column.is_derived and (lacking := dataset.stored.utterances - column.utterances):
                raise SettingsError(
                    f"select.{field} names {name}, which {counted(lacking, 'row')} of the new version would lack, so "
                    "nothing was published. Make any other change first, fill the column in with "
                    f"{advise_deriving(name, column)}, and then store the filter."
                )


def _count_left_out(dataset: Snapshot, *, is_changed: bool) -> list[str]:
    """Describe what the filters do. If they are not `is_changed`, a fault is told but does not hold up the update."""
    try:
        view = View(dataset)
        index = view.index()
        filters = list(view.filters(index))
    except SettingsError as error:
        if is_changed:
            raise SettingsError(f"{error} Nothing was published.") from None
        return [f"  warning     a loader will refuse the stored filters: {error}"]
    passes = np.logical_and.reduce([np.ones(len(index), bool), *(each.passes for each in filters)])
    passes &= ~np.isin(index["idx"], view.skipped_idx())
    if passes.all() and not is_changed:  # such as a preset's bounds, which the user has never set
        return []
    failures = [(each.name.partition(" of ")[0], int((~each.passes).sum())) for each in filters]
    counts = [f"{count:,} by {name}" for name, count in failures if count]
    line = f"  filters     leave out {int((~passes).sum()):,} of {counted(len(index), 'utterance')} when loading"
    lines = [f"{line} ({', '.join(counts)})" if counts else line]

    splits = np.unique(index["split"])
    for split in np.setdiff1d(splits, index["split"][passes]):
        fault = f"the filters leave no utterance in the split {SPLITS[split]}"
        if is_changed and split == splits[0]:  # which is train, if there is one
            raise SettingsError(f"Nothing was published, because {fault}: {', '.join(counts)}. Loosen them.")
        lines.append(f"  warning     {fault}, so a loader will refuse that split")
    return lines
