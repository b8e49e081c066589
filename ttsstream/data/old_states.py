"""Opens loader states of format 1, which do not record their selection, by working it out as their releases did.

Under those releases only the recipe's filters applied, and a mix had its first dataset's. A dataset passed a bound on a
column that it lacked, no clip moved to its duplicate's split, and every batch with tokens was taken to align them.
"""

import logging
from collections.abc import Mapping

import numpy as np

from ttsstream.data.fitting import Fitting
from ttsstream.data.needs import AUDIO
from ttsstream.data.view import View
from ttsstream.format.records import SPLITS, Index
from ttsstream.plan.epochs import Plan
from ttsstream.plan.selection import fixed_sample, recipe_filters
from ttsstream.plan.state import FORMAT_VERSION, SPLIT_BUCKETS, State, describe_settings, position_of
from ttsstream.recipe.load import changed, corpus_filters
from ttsstream.recipe.model import Recipe

LABEL_LENGTH_THEN = 44


def migrate_state(state: State, view: View, plan: Plan, settings: Mapping[str, str]) -> State:
    """Return the state in today's format, where `settings` are those that `plan` is saved with now.

    If other utterances were selected when it was saved, the result is the start of its epoch.

    Raises:
        StateError: The user has changed a setting since.
    """
    recipe = _recipe_then(view)
    buckets = {name: value for name, value in state.settings.items() if name in SPLIT_BUCKETS}
    described = describe_settings(settings["split"], recipe, plan.options, [], LABEL_LENGTH_THEN)
    position_of(state, described | _lengths(settings) | buckets)
    if np.array_equal(_selected_then(view, recipe, settings["split"])["idx"], plan.population.index["idx"]):
        now = {name: value for name, value in settings.items() if name not in SPLIT_BUCKETS} | buckets
        return state.model_copy(update={"format_version": FORMAT_VERSION, "settings": now})
    logging.getLogger("ttsstream").warning(
        f"The loader state was saved by a release that selected other utterances, so epoch {state.epoch} starts "
        "afresh. CHANGELOG.md says what has changed about stored filters, duplicates and alignment."
    )
    return State(format_version=FORMAT_VERSION, version=state.version, settings=dict(settings), epoch=state.epoch)


def _lengths(settings: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in settings.items() if name == "recipe"}


def _recipe_then(view: View) -> Recipe:
    """Return the view's recipe with the filters that it had."""
    filters = {}
    if view.config is None:
        for key, value in corpus_filters(view.dataset.members[0].recipe).items():
            table = key.removeprefix("select.").removeprefix("exclude_")
            if key not in view.given:
                is_renamed = table in ("speakers", "corpora")
                filters[key] = [view.dataset.name_of(0, table, name) for name in value] if is_renamed else value
    for key in ("at_least", "at_most"):  # a bound could not name a dataset
        if bounds := getattr(view.recipe.select, key):
            filters[f"select.{key}"] = {name.rpartition(":")[2]: bound for name, bound in bounds.items()}
    return changed(view.recipe, filters, "The loader state")


def _index_then(view: View) -> Index:
    """Return the index with the tokens that it had. A frontend's dictionary did not replace the dataset's."""
    if not any(member.has_other_lexicon for member in view.dataset.members):
        return view.index()
    members = enumerate(view.dataset.under(view.recipe).members)
    fittings = (Fitting(member, view.recipe, view.lexicon, follows=number > 0) for number, member in members)
    return view.dataset.joined_index(each.index(AUDIO) for each in fittings)


def _selected_then(view: View, recipe: Recipe, split: str) -> Index:
    index, settings = _index_then(view), recipe.select
    index["split"] = np.concatenate([member.index_columns("split")["split"] for member in view.dataset.members])
    keep = np.ones(len(index), bool) if split == "all" else index["split"] == SPLITS.index(split)
    if view.changes_lengths:
        frames = recipe.frames(recipe.samples_of(index))
        if recipe.has_tokens:
            keep &= (frames >= index["tokens"]) & (recipe.text.symbols_in(index["tokens"]) > 0)
        else:
            keep &= frames > 0
    without_bounds = settings.model_copy(update={"at_least": None, "at_most": None})
    for each in recipe_filters(index, view.dataset, without_bounds, view.rate):
        keep &= each.passes
    for bounds, holds in (settings.at_least, np.greater_equal), (settings.at_most, np.less_equal):
        for column, bound in (bounds or {}).items():
            limit = np.float32(np.clip(bound, -3e38, 3e38))
            keep &= holds(view.dataset.numbers(column, index, elsewhere=float(limit)), limit)
    if settings.limit is not None:
        keep &= fixed_sample(index, keep, settings.limit)
    return np.asarray(index[keep])
