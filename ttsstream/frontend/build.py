"""Frontends from a stored dataset, from a recipe alone, and from an earlier one that a new dataset extends."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ttsstream.errors import SettingsError, some
from ttsstream.format.manifest import LocalSpeakers, Tables
from ttsstream.format.statistics import ByName, GivenStatistics, SpeakerStatistics, Statistics
from ttsstream.frontend.frontend import Frontend
from ttsstream.frontend.ids import extend_ids, lay_out_embedding, next_id, voices_of
from ttsstream.frontend.speaker_table import SpeakerTable
from ttsstream.frontend.text.arpabet import build_lexicon
from ttsstream.frontend.text.symbols import PAD, end_symbols, extend_table, named_table
from ttsstream.recipe.load import differences, explain, flat, set_flags
from ttsstream.recipe.model import Recipe
from ttsstream.utils.documents import parse_json
from ttsstream.utils.text_files import read_text

# A model's weights depend on these, so a dataset must be loaded with them. It takes the model's other settings over.
MUST_MATCH = ("audio.sample_rate", "mel.", "text.cleaner", "text.phonemes")
UNMEASURED = SpeakerStatistics(f0_mean=0, f0_std=1, log_f0_mean=0, log_f0_std=1, energy_mean=0, energy_std=1)


def check_compatible(earlier: Frontend, recipe: Recipe) -> None:
    """Refuse a recipe whose features the model of an earlier frontend could not use."""
    old, new = flat(earlier.recipe), flat(recipe)
    if keys := [key for key in differences(recipe, earlier.recipe, MUST_MATCH) if key != "mel.noise"]:
        raise SettingsError(
            f"The frontend is of other features: {'; '.join(f'{k} was {old[k]} and is {new[k]}' for k in keys)}. "
            f"Load the dataset with the model's config, or with overrides={ {key: old[key] for key in keys} }, or "
            f"convert it with {set_flags({key: old[key] for key in keys})}"
        )


def frontend_for(
    tables: Tables,
    measured: Statistics,
    ids: tuple[dict[str, int], dict[str, int]],
    *,
    lexicon: bytes | None,
    phonemized: dict[str, bool],
    recipe: Recipe,
    overridden: Collection[str],
    earlier: Frontend | None,
    local_speakers: tuple[LocalSpeakers, ...],
) -> Frontend:
    """Return the frontend of a dataset that is read with `recipe`.

    `ids` are the dataset's own `id_tables`. For the `overridden` keys, the recipe counts and not the dataset's tables.
    """
    settings, (own_ids, accents) = recipe.speakers, ids
    statistics = _statistics(measured, recipe, voices_of(tables, recipe), "speakers.stats" in overridden)
    if settings.map:  # before an earlier frontend's are added, which may know the old name as another voice
        statistics = _rename_statistics(statistics, settings.map)
    overall, symbols = measured.overall(recipe.energy), _symbols(tables, recipe, overridden)

    if earlier:  # its ids stay, and this dataset's further names follow them
        old = earlier.speaker_table
        phonemized = phonemized | earlier.phonemized
        accents = extend_ids(old.accent_ids, accents)
        symbols = (*earlier.symbols, *_unknown_names(symbols[1:], earlier.symbols))
        if keeps_statistics(earlier, recipe, overridden):
            statistics, overall = _keep_models_statistics(statistics, old, settings.map or {}), old.overall

    speakers, stride, size = lay_out_embedding(own_ids, tables, recipe, earlier)
    if "speakers.ids" in overridden and settings.ids and not own_ids.items() <= speakers.items():
        raise SettingsError("speakers.ids differs from the frontend's table. Use speakers.map to reuse one of its ids.")
    table = SpeakerTable(recipe, speakers, accents, stride, size, statistics, overall)
    return Frontend(_add_end_symbols(symbols, recipe), table, lexicon, phonemized, local_speakers)


def keeps_statistics(earlier: Frontend | None, recipe: Recipe, overridden: Collection[str]) -> bool:
    """Tell whether a model's statistics stay. They do unless they are of another energy, or of data without f0."""
    if not earlier or differences(recipe, earlier.recipe, ("energy.",)) or "speakers.stats" in overridden:
        return False
    return earlier.speaker_table.overall.f0_mean > 0 or (recipe.f0.scale == earlier.recipe.f0.scale)


def frontend_without_data(recipe: Recipe) -> Frontend:
    """Return what a recipe knows by itself. It has no speakers and no languages but those of given tables."""
    settings = recipe.speakers
    speakers = settings.ids or {}
    given = read_given_statistics(settings.stats, speakers or None) if settings.stats else {}
    figures = {name: UNMEASURED.model_copy(update=entry.model_dump(exclude_none=True)) for name, entry in given.items()}
    table = SpeakerTable(
        recipe=recipe,
        ids=dict(speakers),
        accent_ids=dict(settings.accent_ids or {}),
        stride=next_id(speakers) or 1,
        size=(next_id(speakers) or 1) * (len(recipe.augment.changes) or 1),
        statistics=ByName.of(SpeakerStatistics, figures),
        overall=figures.get("default", UNMEASURED),
    )
    lexicon = build_lexicon(recipe.text) if recipe.text.phonemes == "arpabet" else None
    return Frontend(_add_end_symbols(named_table(recipe.text.symbols) or (PAD,), recipe), table, lexicon, {})


def _unknown_names(names: Iterable[str], known: Collection[str]) -> list[str]:
    return [name for name in names if name not in known]


def _add_end_symbols(symbols: tuple[str, ...], recipe: Recipe) -> tuple[str, ...]:
    return extend_table(symbols, [symbol for end in end_symbols(recipe.text) for symbol in end])


def _symbols(stored: Tables, recipe: Recipe, overridden: Collection[str]) -> tuple[str, ...]:
    if "text.symbols" not in overridden:
        return stored.symbols
    table = named_table(recipe.text.symbols)
    if table is None:
        return extend_table(stored.symbols, stored.dropped_symbols)
    if lost := _unknown_names([*stored.symbols[1:], *stored.dropped_symbols], table):
        logging.getLogger("ttsstream").warning(
            f"text.symbols lacks {len(lost):,} of the dataset's symbols, so the loader drops {some(lost)}"
        )
    return table


def _statistics(
    measured: Statistics, recipe: Recipe, voices: Collection[str], overridden: bool
) -> ByName[SpeakerStatistics]:
    """Return each voice's measured statistics, with the values of a `speakers.stats` file in their place."""
    settings = recipe.speakers
    given = measured.given if settings.stats else None
    if settings.stats and overridden:
        given = ByName.of(GivenStatistics, read_given_statistics(settings.stats, voices))
    own = measured.speaker_emotions if settings.combine_emotion else measured.speakers
    computed = measured.computed(voices, own, recipe.energy)
    if given:
        rows = given.rows_of(voices)
        np.copyto(computed.array, given.array[rows], where=(rows >= 0)[:, None] & ~np.isnan(given.array[rows]))
    return computed


def _keep_models_statistics(
    own: ByName[SpeakerStatistics], model: SpeakerTable, renames: Mapping[str, str]
) -> ByName[SpeakerStatistics]:
    """Return a model's statistics for its own speakers, and the dataset's for the others.

    A new speaker who is mapped to one of the model's, as by {"me": "anna"}, gets the model's figures for that one.
    """
    aliases = {name: new for name, new in renames.items() if name not in model.ids}
    return _rename_statistics(own | model.statistics, aliases)


def _rename_statistics(statistics: ByName[SpeakerStatistics], renames: Mapping[str, str]) -> ByName[SpeakerStatistics]:
    """Give names that share an id the same statistics, or a scaling could not be undone by the id."""
    present = {old: new for old, new in sorted(renames.items()) if old in statistics}
    rows = dict(statistics.rows)
    for old, new in present.items():
        rows.setdefault(new, statistics.rows[old])  # a name without figures takes those of its first old name
    rows_of_old_names = {old: rows[new] for old, new in present.items()}
    return replace(statistics, rows=rows | rows_of_old_names)


def read_given_statistics(path: str, speakers: Iterable[str] | None) -> dict[str, GivenStatistics]:
    """Return the entry of each speaker from the file that `speakers.stats` names, matching in any letter case.

    Where the speakers are not known yet, return all entries, of which one must be `default`.
    """
    try:
        entries = TypeAdapter(dict[str, GivenStatistics]).validate_python(parse_json(read_text(path)))
    except ValueError as error:
        raise SettingsError(
            f"speakers.stats: cannot use {path}: {explain(error) if isinstance(error, ValidationError) else error}. "
            f"It must be JSON that gives each speaker {', '.join(SpeakerStatistics.model_fields)}."
        ) from None
    speakers = [*entries, "default"] if speakers is None else speakers
    folded = {name.casefold(): entry for name, entry in entries.items()}
    found = {name: entries.get(name) or folded.get(name.casefold()) or entries.get("default") for name in speakers}
    if missing := [name for name, entry in found.items() if entry is None]:
        raise SettingsError(
            f"speakers.stats: {path} has no entry for {some(missing)}. "
            "Add those speakers or a `default` entry, or leave speakers.stats out to have the statistics computed."
        )
    return {name: entry for name, entry in found.items() if entry}
