"""Frontends from a stored dataset, from a recipe alone, and from an earlier one that a new dataset extends."""

import base64
import logging
import warnings
from collections.abc import Collection, Iterable, Mapping
from itertools import count

from ttsstream.errors import SettingsError, some, suggest
from ttsstream.format.manifest import Manifest, Tables
from ttsstream.format.statistics import GivenStatistics, SpeakerStatistics
from ttsstream.frontend.frontend import Frontend, Saved
from ttsstream.frontend.given_statistics import read_given_statistics
from ttsstream.frontend.text.arpabet import build_lexicon
from ttsstream.frontend.text.symbols import PAD, end_symbols, extended, named_table
from ttsstream.recipe.load import differences, flat
from ttsstream.recipe.model import Recipe

# A model's weights depend on the first, which a dataset cannot change at load, and on the second, which it can.
MUST_MATCH = ("audio.sample_rate", "mel.", "text.cleaner", "text.phonemes")
INHERITED = (
    "f0.scale",
    "f0.statistics",
    "f0.mean",
    "f0.std",
    "f0.distance_transform",
    "energy.",
    "prior.",
    "text.phoneme_share",
    "text.prepend_space",
    "text.append_space",
    "text.bos_eos",
    "speakers.f0_stats",
    "speakers.combine",
)
UNMEASURED = SpeakerStatistics(f0_mean=0, f0_std=1, log_f0_mean=0, log_f0_std=1, energy_mean=0, energy_std=1)


def inherited_settings(earlier: Frontend | None) -> dict[str, object]:
    settings = flat(earlier.recipe) if earlier else {}
    return {key: value for key, value in settings.items() if key.startswith(INHERITED)}


def check_compatible(earlier: Frontend, recipe: Recipe) -> None:
    old, new = flat(earlier.recipe), flat(recipe)
    if keys := [key for key in differences(recipe, earlier.recipe, MUST_MATCH) if key != "mel.noise"]:
        raise SettingsError(
            f"The frontend is of other features: {'; '.join(f'{k} was {old[k]} and is {new[k]}' for k in keys)}. "
            f"Convert the dataset with {' '.join(f'--set {key}={old[key]}' for key in keys)}"
        )


def frontend_for(
    manifest: Manifest, recipe: Recipe, overridden: Collection[str], lexicon: bytes | None, earlier: Frontend | None
) -> Frontend:
    """Return the frontend of a stored dataset that is read with `recipe`: the stored one, with the overrides."""
    tables, settings = manifest.tables, recipe.speakers
    voices = voices_of(tables, recipe)
    stride = (tables.speaker_emotion_stride or len(voices)) if settings.combine_emotion else tables.speaker_stride
    speakers, accents = id_tables(tables, recipe)
    statistics = _statistics(manifest, recipe, voices, "speakers.stats" in overridden)
    stride, copies = _end(speakers) if settings.ids else stride, len(recipe.augment.changes) or 1
    overall, symbols = manifest.statistics.computed(None, recipe.energy), _symbols(manifest, recipe, overridden)
    encoded = base64.b64encode(lexicon).decode() if lexicon else None

    kept, rows = {name: n for name, n in speakers.items() if n < stride or copies == 1}, 0
    if earlier:
        old = earlier._saved
        _warn_of_other_settings(old, recipe, encoded)
        kept, rows, encoded = old.speaker_ids, old.num_speakers, old.lexicon or encoded
        stride = old.speaker_stride if old.recipe.augment.changes else rows
        accents, symbols = _joined(old.accent_ids, accents), (*old.symbols, *_new(symbols[1:], old.symbols))
        if not differences(recipe, old.recipe, ("energy.",)) and "speakers.stats" not in overridden:
            statistics, overall = statistics | old.statistics, old.overall
    given, speakers = speakers, _joined(kept, speakers, stride, copies, taken=rows)
    if "speakers.ids" in overridden and settings.ids and not given.items() <= speakers.items():
        raise SettingsError("speakers.ids differs from the frontend's table. Use speakers.map to reuse one of its ids.")
    return Frontend(
        Saved(
            recipe=recipe,
            symbols=_with_ends(symbols, recipe),
            speaker_ids=speakers,
            accent_ids=accents,
            speaker_stride=stride,
            num_speakers=max(rows, _end(speakers) + (copies - 1) * stride),
            statistics=_renamed(statistics, settings.map or {}),
            overall=overall,
            lexicon=encoded,
        )
    )


def id_tables(tables: Tables, recipe: Recipe) -> tuple[dict[str, int], dict[str, int]]:
    """Return the speakers' and the languages' ids, after any given tables and renamings."""
    settings, select = recipe.speakers, recipe.select
    voices = voices_of(tables, recipe)
    speakers = _selected(voices, select.speakers, select.exclude_speakers)
    languages = _selected(tables.languages, select.languages, select.exclude_languages)
    return (
        _table("speakers.ids", voices, speakers, settings.ids, settings.map),
        _table("speakers.accent_ids", tables.languages, languages, settings.accent_ids, settings.accent_map),
    )


def voices_of(tables: Tables, recipe: Recipe) -> dict[str, int]:
    return tables.speaker_emotions if recipe.speakers.combine_emotion else tables.speakers


def frontend_without_data(recipe: Recipe) -> Frontend:
    """Return what a recipe knows by itself. Without given tables, every speaker and language has the id 0."""
    settings = recipe.speakers
    speakers = settings.ids or {}
    given = read_given_statistics(settings.stats, speakers or None) if settings.stats else {}
    figures = {name: _completed(entry, UNMEASURED) for name, entry in given.items()}
    lexicon = build_lexicon(recipe.text) if recipe.text.phonemes == "arpabet" else None
    return Frontend(
        Saved(
            recipe=recipe,
            symbols=_with_ends(named_table(recipe.text.symbols) or (PAD,), recipe),
            speaker_ids=speakers,
            accent_ids=settings.accent_ids or {},
            speaker_stride=_end(speakers) or 1,
            num_speakers=(_end(speakers) or 1) * (len(recipe.augment.changes) or 1),
            statistics=figures,
            overall=figures.get("default", UNMEASURED),
            lexicon=base64.b64encode(lexicon).decode() if lexicon else None,
        )
    )


def _warn_of_other_settings(old: Saved, recipe: Recipe, lexicon: str | None) -> None:
    keys = differences(recipe, old.recipe, ("audio.peak", "audio.rms_db", "f0.flavor", "f0.fmin", "f0.fmax"))
    if keys := keys + ["text.dictionary or text.heteronyms"] * (lexicon != old.lexicon):
        warnings.warn(
            f"The dataset was converted with another {', '.join(keys)} than the frontend's model learned with. "
            "Convert it with the model's settings, unless you mean to change them.",
            stacklevel=6,
        )


def _selected(names: Iterable[str], only: Collection[str] | None, never: Collection[str] | None) -> list[str]:
    def among(name: str, listed: Collection[str]) -> bool:
        return name in listed or name.rpartition("-")[0] in listed  # a filter names speakers without their emotion

    return [name for name in names if (only is None or among(name, only)) and not among(name, never or ())]


def _table(
    key: str,
    stored: Mapping[str, int],
    wanted: list[str],
    given: Mapping[str, int] | None,
    renames: dict[str, str] | None,
) -> dict[str, int]:
    table, renames = dict(given or stored), renames or {}
    for old, new in renames.items():
        if stored.keys().isdisjoint(renames):  # one map may serve several datasets, but it fits this one nowhere
            raise SettingsError(f"{key.replace('ids', 'map')} renames the unknown {old!r}. {suggest(old, stored)}")
        if old in stored and not given and new not in stored and new not in table:
            table[new] = stored[old] if old in renames.values() else table.pop(old)
    if missing := [name for name in wanted if renames.get(name, name) not in table]:
        raise SettingsError(f"{key} has no id for {some(missing)}. Add them, rename them, or filter them out.")
    return table


def _joined(
    old: Mapping[str, int], new: Mapping[str, int], stride: int = 0, copies: int = 1, taken: int = 0
) -> dict[str, int]:
    """Keep the old ids, and number further names after them, so that no two augmented copies share an id."""
    table, used = dict(old), {n + k * stride for n in old.values() for k in range(copies)}
    if len(used) < len(set(old.values())) * copies:
        raise SettingsError("The frontend's speakers leave no ids for more augment.changes. Use as many as it had.")
    free = (n for n in count(max(_end(old), taken)) if used.isdisjoint(n + k * stride for k in range(copies)))
    for name in _new(sorted(new, key=new.__getitem__), old):
        table[name] = next(free)
        used.update(table[name] + k * stride for k in range(copies))
    return table


def _new(names: Iterable[str], known: Collection[str]) -> list[str]:
    return [name for name in names if name not in known]


def _end(ids: Mapping[str, int]) -> int:
    return max(ids.values(), default=-1) + 1


def _with_ends(symbols: tuple[str, ...], recipe: Recipe) -> tuple[str, ...]:
    return extended(symbols, [symbol for end in end_symbols(recipe.text) for symbol in end])


def _symbols(manifest: Manifest, recipe: Recipe, overridden: Collection[str]) -> tuple[str, ...]:
    stored = manifest.tables
    if "text.symbols" not in overridden:
        return stored.symbols
    table = named_table(recipe.text.symbols)
    if table is None:
        return extended(stored.symbols, stored.dropped_symbols)
    if lost := _new([*stored.symbols[1:], *stored.dropped_symbols], table):
        logging.getLogger("ttsstream").warning(
            f"text.symbols lacks {len(lost):,} of the dataset's symbols, which are dropped: {some(lost)}"
        )
    return table


def _statistics(
    manifest: Manifest, recipe: Recipe, voices: Iterable[str], overridden: bool
) -> dict[str, SpeakerStatistics]:
    stored, measured, settings = manifest.recipe, manifest.statistics, recipe.speakers
    given = (measured.given if settings.stats else None) or {}
    if settings.stats and overridden:
        given = read_given_statistics(settings.stats, voices)
    else:
        keys = differences(recipe, stored, ("mel.", "energy.", "speakers.combine") if given else ("mel.",))
        if outdated := [key for key in keys if key != "mel.noise" and recipe.energy.kind != "none"]:
            warnings.warn(
                f"Overriding {', '.join(outdated)} changes the energy, so the stored statistics (speaker_energy_mean "
                "and speaker_energy_std) no longer fit it. Convert again with these settings, or override "
                "speakers.stats too.",
                stacklevel=6,
            )
    own = measured.speaker_emotions if settings.combine_emotion else measured.speakers
    return {name: _completed(given.get(name), measured.computed(own.get(name), recipe.energy)) for name in voices}


def _renamed(statistics: dict[str, SpeakerStatistics], renames: Mapping[str, str]) -> dict[str, SpeakerStatistics]:
    """Names that share an id share their figures, or a scaling could not be undone by the id."""
    present = {old: new for old, new in sorted(renames.items(), reverse=True) if old in statistics}
    figures = {new: statistics[old] for old, new in present.items()} | statistics
    return figures | {old: figures[new] for old, new in present.items()}


def _completed(given: GivenStatistics | None, computed: SpeakerStatistics) -> SpeakerStatistics:
    return computed.model_copy(update=given.model_dump(exclude_none=True)) if given else computed
