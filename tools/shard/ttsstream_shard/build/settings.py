"""What the user asks of a conversion, and what follows from that before any row is read: above all, its recipe."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ttsstream.cli.console import say
from ttsstream.errors import SettingsError, counted
from ttsstream.format.manifest import Resampling
from ttsstream.format.measures import MEASURES, list_measures
from ttsstream.writing import (
    CONSENT_KEYS,
    MAX_RATE,
    Head,
    Recipe,
    Snapshot,
    Store,
    Text,
    build_lexicon,
    cached_settings,
    changed,
    check_pitch_range,
    check_resampling,
    configured,
    corpus_filters,
    differences,
    filterbank,
    flat,
    given_settings,
    named_table,
    open_snapshot,
    parse_assignments,
    storable_rate,
    without_secrets,
)
from ttsstream_shard.build.columns import declare_columns
from ttsstream_shard.build.filters import find_bounded_measures
from ttsstream_shard.build.labels import takes_stored_copy
from ttsstream_shard.build.prepare import Resources, warm_up
from ttsstream_shard.build.report import Clock
from ttsstream_shard.corpus.rejections import MAX_REJECTED
from ttsstream_shard.corpus.rows import Row
from ttsstream_shard.corpus.spec import Spec
from ttsstream_shard.formats.base import Source
from ttsstream_shard.formats.correction_lists import CorrectionLists
from ttsstream_shard.formats.inputs import Inputs, fit_to_records, read_inputs
from ttsstream_shard.removals import Removals, read_overwritten_removals

# Old and new rows must be made alike, and the statistics must go on fitting them.
KEPT_BY_UPDATE = ("audio.", "mel.", "text.", "f0.track", "speakers.numbered", "speakers.stats", *cached_settings("f0"))
# Rows without audio have lengths at one rate, and none of the features that are made from audio.
WITHOUT_AUDIO: dict[str, Any] = {"audio.codec": "wav", "audio.own_rates": False, "f0.track": False}
WITHOUT_AUDIO |= {"f0.scale": "none", "energy.kind": "none", "energy.standardize": False, "prior.kind": "none"}
WITHOUT_AUDIO |= {"augment.changes": (), "segment.samples": None, "segment.whole_frames": False, "batch.audio": False}


@dataclass(frozen=True, kw_only=True)
class Request:
    """The flags of `ttsstream-shard`, or the arguments of `convert`."""

    sources: Sequence[str] = ()
    opened: Sequence[Source] = ()  # sources that have no path
    flags: Mapping[str, Any]  # the fields of `Spec` that were given
    config: str | None = None
    assignments: Sequence[str] = ()
    overrides: Mapping[str, Any] = field(default_factory=dict)  # as `assignments`, but not from text
    held_out: Mapping[str, str | float] = field(default_factory=dict)  # for a split, a list or a fraction
    shard_size: int
    in_place: bool = False
    measures: bool | None = None  # None leaves it to the kind of job
    overwrite: bool = False
    update: bool = False
    remove: str | None = None
    restore: bool = False
    workers: int = 1
    strict: bool = False
    keep_work: bool = False
    max_rejected: float = MAX_REJECTED

    def recipe_keys(self) -> dict[str, Any]:
        """Return the recipe keys that are set one by one, on top of any config."""
        return parse_assignments(self.assignments) | dict(self.overrides)


class ConversionSettings:
    """What a conversion begins with, whether it packs or indexes.

    Attributes:
        base: The version that it updates.
        earlier: The dataset that it takes a recipe and ids from: its base, or else a source.
        corrections: In an update, the sources that correct rows by key. They are not among the `inputs`.
        held_out: The lists of --val and --test.
        shares: The fractions that it holds out of new rows.
        stored_shares: The fractions that later updates go on with.
    """

    def __init__(self, request: Request, store: Store, head: Head, scratch: Path) -> None:
        self.request, self.store, self.head, self.scratch = request, store, head, scratch
        self.clock = Clock(request.workers)
        self.base = open_snapshot(store, head.version or None) if request.update else None
        self.is_in_place = self.base.is_in_place if self.base else request.in_place
        self.inputs = read_inputs(request.sources, request.flags, say, in_place=self.is_in_place)
        self.corrections = self._take_corrections(self.base) if self.base else None
        self.inputs.sources += request.opened
        self.earlier = self.base or next((source.dataset for source in self.inputs.sources if source.dataset), None)

        has_audio = _has_in_all_rows("audio", self.inputs, self.base)
        if not has_audio:
            self._check_sources_without_audio()
        has_text = _has_in_all_rows("text", self.inputs, self.base)
        takes_measures = self._choose_measures(has_audio)
        keeps_filters = bool(self.base) or _passes_filters_on(self.inputs)
        choose_recipe = partial(
            _choose_recipe, request, self.inputs, self.earlier, self.base, has_text=has_text, has_audio=has_audio
        )
        recipe = choose_recipe(keeps_filters)
        measures = list_measures(has_text=has_text, has_f0=recipe.f0.track) if takes_measures else []
        if self.earlier and not self.base and find_bounded_measures(self.earlier.stored).difference(measures):
            keeps_filters = False  # a loader could not apply that bound, so the rows are filtered now
            recipe = choose_recipe(keeps_filters)
        for source in self.inputs.sources:
            if source.spec.lineage and has_audio:
                check_resampling(without_secrets(source.spec.path), source.spec.lineage.resampled or (), recipe.audio)
            if self.base or not keeps_filters:
                source.apply_stored_filters(request.recipe_keys())
        specs = [source.spec for source in self.inputs.sources]
        self.resources = replace(
            _load_resources(recipe, self.earlier, has_text, is_update=bool(self.base)),
            columns=declare_columns(specs, self.base, keep_work=request.keep_work),
            is_in_place=self.is_in_place,
            has_audio=has_audio,
            takes_measures=takes_measures,
            measures_energy=_measures_energy(recipe, self.base),
        )
        if has_audio and not _lacks_rate(recipe):  # wrong settings show before the lists are read
            _check_recipe(recipe)

        flags = request.flags if has_audio else {**request.flags, "no_audio": True, "no_text": not has_text}
        self.held_out: list[Spec] = []
        self.shares: dict[str, float] = {}
        for split, value in request.held_out.items():
            if isinstance(value, str):
                self.held_out.append(Spec.model_validate({**flags, "path": value, "split": split}))
            else:
                self.shares[split] = value
        earlier_shares = self.earlier.stored.provenance.get("held_out", {}) if self.earlier else {}
        self.stored_shares: dict[str, float] = earlier_shares | self.shares
        if self.base:
            self.shares = self.stored_shares
        val, test = self.shares.get("val", 0), self.shares.get("test", 0)
        if val + test >= 1:
            raise SettingsError(
                f"--val {val:g} and --test {test:g} leave nothing to train on. Make their sum less than 1."
            )

    def _take_corrections(self, base: Snapshot) -> CorrectionLists:
        lists = CorrectionLists(base, self.scratch)
        self.inputs.sources = [source for source in self.inputs.sources if not lists.take(source)]
        for source in lists.sources:
            say(f"Reading {without_secrets(source.spec.path)}: corrections by key")
        return lists

    def _choose_measures(self, has_audio: bool) -> bool:
        """Tell whether the job measures its clips. In place that is on request, since indexing should be quick."""
        if self.request.measures and not has_audio:
            raise SettingsError("--measures needs audio, and these rows are stored without it. Leave the flag out.")
        if self.request.measures is not None:
            return self.request.measures
        return has_audio and (MEASURES in self.base.columns if self.base else not self.is_in_place)

    def _check_sources_without_audio(self) -> None:
        if self.is_in_place:
            raise SettingsError("--in-place points to the audio in tars, and --no-audio stores none. Give one of them.")
        for source in self.inputs.sources:
            if not source.dataset:
                fit_to_records(source)

    def choose_durations(self, sample: Iterable[Row]) -> None:
        """Decide whether rows without audio have durations: by the base, by a frame rate, or by a sample of rows."""
        resources = self.resources
        if self.base:
            self.resources = replace(resources, has_durations=self.base.has_durations)
        elif not resources.has_audio and not any(column.frame_rate for column in resources.columns.values()):
            self.resources = replace(resources, has_durations=any(row.origin.clips.seconds(row) for row in sample))

    @property
    def speaker_pattern(self) -> str | None:
        """In place, a --speaker such as '{corpus}-{speaker}', with which later updates go on naming speakers."""
        given = self.request.flags.get("speaker") or ""
        if "{" in given and self.is_in_place:
            return str(given)
        return self.base.stored.provenance.get("speaker") if self.base else None

    def choose_sample_rate(self, rates: Iterable[int]) -> None:
        """Choose the rate to load at, if `audio.sample_rate` is null: the commonest of these, and of two such the
        higher.
        """
        if not _lacks_rate(self.resources.recipe):
            return
        counts = Counter(map(storable_rate, rates))
        rate = max(counts, key=lambda rate: (counts[rate], rate), default=MAX_RATE)
        keys = {"audio.sample_rate": rate, "audio.own_rates": True}
        self.resources = replace(self.resources, recipe=changed(self.resources.recipe, keys, "The commonest rate"))
        _check_recipe(self.resources.recipe)

    def inherited_resampling(self) -> tuple[Resampling, ...] | None:
        """Return the resampling that the datasets which this job builds on have had, or None if nothing is known."""
        if not self.resources.has_audio:
            return ()
        lineages = [self.base and self.base.lineage, *(source.spec.lineage for source in self.inputs.sources)]
        records = [lineage.resampled for lineage in lineages if lineage]
        known = tuple(each for record in records for each in record or ())
        return None if None in records and not known else known

    def overwritten_removals(self) -> Removals:
        """Return the removals of the version that --overwrite replaces, unless --restore forgets them."""
        if self.request.overwrite and self.head.version and not self.request.restore:
            return read_overwritten_removals(self.store, self.head.version)
        return Removals()

    def inherited_corpus_ids(self) -> tuple[str, ...]:
        """Return the ids of the base, or of the one dataset that is converted under its own speakers' names."""
        if self.base:
            return self.base.stored.corpus_ids
        lineages = {None if source.spec.speaker else source.spec.lineage for source in self.inputs.sources}
        only = lineages.pop() if len(lineages) == 1 else None
        return only.corpus_ids if only else ()


def _measures_energy(recipe: Recipe, base: Snapshot | None) -> bool:
    """Tell whether to measure the energy's statistics. An update does so if its dataset has them for the others."""
    return base.stored.statistics.dataset.energy_mean.count > 0 if base else recipe.energy.kind != "none"


def _has_in_all_rows(column: str, inputs: Inputs, base: Snapshot | None) -> bool:
    """Tell whether the rows have "text" or "audio", which must be so for all or for none."""
    kinds = {not getattr(each.spec, f"no_{column}"): without_secrets(each.spec.path) for each in inputs.sources}
    if base:
        kinds[column in base.columns] = base.url
    if len(kinds) > 1:
        raise SettingsError(
            f"{kinds[True]} is taken with its {column}, and {kinds[False]} without. A dataset has {column} in every "
            f"row or in none, so give --no-{column} for all of its sources or for none."
        )
    return next(iter(kinds), True)


def _lacks_rate(recipe: Recipe) -> bool:
    """Tell whether `audio.sample_rate` is null, which a recipe holds as the highest rate until clips have been seen."""
    return recipe.audio.own_rates and recipe.audio.sample_rate == MAX_RATE


def _check_recipe(recipe: Recipe) -> None:
    """Compile the kernels, and refuse or warn of settings that they cannot work with."""
    say(f"Loading the {'f0 tracker' if recipe.f0.track else 'mel kernel'}; its first run on a machine compiles it")
    warm_up(recipe)
    if recipe.f0.track:
        check_pitch_range(recipe)
    if empty := int((~filterbank(recipe.audio.sample_rate, recipe.mel).any(axis=1)).sum()):
        say(
            f"warning: {counted(empty, 'mel band is', 'mel bands are')} narrower than an FFT bin, and so constant. "
            "Lower mel.n_mels or raise mel.n_fft."
        )


def _choose_recipe(
    request: Request,
    inputs: Inputs,
    earlier: Snapshot | None,
    base: Snapshot | None,
    keeps_filters: bool,
    *,
    has_text: bool,
    has_audio: bool,
) -> Recipe:
    """Return the recipe of the config, or else of the earlier dataset, with the keys that the request sets."""
    config = request.config or (None if base else inputs.config)  # the sources' only suggests one
    if earlier and not config:
        recipe = changed(earlier.manifest.recipe, parse_assignments(request.assignments), "--set")
    else:
        recipe = configured(config or "default", request.assignments, inputs.settings)
    if request.overrides:
        recipe = changed(recipe, request.overrides, "overrides")
    given = given_settings(config, inputs.settings | request.recipe_keys())
    if not (earlier or config or given.keys() & {"audio.sample_rate", "audio.own_rates"}):
        # No model is known yet, so each clip keeps its rate, and any recipe will resample it only once.
        recipe = changed(recipe, {"audio.own_rates": True}, "The default")
    if earlier:
        recipe = _with_stored_filters(recipe, earlier, request, given, keeps=keeps_filters)
    if not has_text:
        recipe = recipe.model_copy(update={"text": Text(symbols="none")})
        recipe = changed(recipe, {"select.min_tokens": None, "select.max_tokens": None}, "--no-text")
    if not has_audio:
        recipe = changed(recipe, WITHOUT_AUDIO, "--no-audio")
    return _fit_recipe_to_base(recipe, base, given) if base else recipe


def _fit_recipe_to_base(recipe: Recipe, base: Snapshot, given: Mapping[str, Any]) -> Recipe:
    """Return the recipe of an update, or refuse one under which new rows would not be made like the old ones."""
    old = base.recipe
    # What the user has not decided stays as the dataset has it, since the defaults have not always been the same.
    inherited: dict[str, Any] = {}
    if _lacks_rate(recipe):  # a null rate asks for own rates, and loads at the rate that the dataset has
        inherited |= {"audio.sample_rate": old.audio.sample_rate, "audio.own_rates": True}
    if "audio.own_rates" not in given and not recipe.audio.own_rates:
        inherited["audio.own_rates"] = old.audio.own_rates
    if "f0.fmin" not in given:
        inherited["f0.fmin"] = old.f0.fmin
    recipe = changed(recipe, inherited, "--update")

    # A file of the user's with statistics describes one kind of energy, and speakers with or without emotions.
    kept = (*KEPT_BY_UPDATE, "energy.", "speakers.combine") if old.speakers.stats else KEPT_BY_UPDATE
    conflicts = [key for key in differences(recipe, old, kept) if key not in CONSENT_KEYS]
    if conflicts:
        key = conflicts[0]
        raise SettingsError(
            f"--update cannot change {key} from {flat(old)[key]} to {flat(recipe)[key]}. Leave --config and --set out, "
            f"or convert the dataset itself: ttsstream-shard {shlex.quote(base.url)} --out NEW_URL --set {key}=..."
        )
    return recipe


def _passes_filters_on(inputs: Inputs) -> bool:
    """Tell whether a source dataset's filters can go to the new one: it is alone, and keeps its labels."""
    if len(inputs.sources) != 1:
        return False
    [source] = inputs.sources
    return not any(getattr(source.spec, label) for label in ("speaker", "corpus", "language"))


def _with_stored_filters(
    recipe: Recipe, earlier: Snapshot, request: Request, given: Mapping[str, Any], *, keeps: bool
) -> Recipe:
    """Return the recipe with the filters of the dataset that it goes on from, under any config, if it `keeps` them.

    If it does not, they have been applied to that dataset's rows. Exclusions and bounds on other columns add to the
    stored ones. Any other value for a stored filter is an edit of it, which only --set may make.
    """
    stored, own = corpus_filters(earlier.recipe, given), flat(recipe)
    if not keeps:
        return changed(recipe, dict.fromkeys(stored.keys() - given.keys()), earlier.url)
    filters = dict(stored)
    for key in sorted(stored.keys() & given.keys()):
        filters[key], is_edited = _join_filter(key, stored[key], own[key])
        if is_edited and key not in request.recipe_keys():
            raise SettingsError(
                f"{earlier.url} is stored with {key}={json.dumps(stored[key])}, and the config has another. "
                f"Give the filter that the new version should have with --set {key}=..."
            )
    return changed(recipe, filters, earlier.url)


def _join_filter(key: str, stored: Any, given: Any) -> tuple[Any, bool]:
    """Return the filter that a stored and a given one make, and whether that edits the stored one."""
    if key.startswith(("select.exclude_", "select.skip_")):
        return {*stored, *given}, False
    if isinstance(stored, dict):  # bounds, by column
        moves_a_bound = any(stored[column] != given[column] for column in stored.keys() & given.keys())
        return stored | given, moves_a_bound
    return given, given != stored


def _load_resources(recipe: Recipe, earlier: Snapshot | None, has_text: bool, *, is_update: bool) -> Resources:
    """Read the dictionary and the symbols that the recipe names, from their files or from the earlier dataset."""
    text, lexicon = recipe.text, None
    if text.phonemes == "arpabet":
        if earlier and takes_stored_copy(["text.dictionary", "text.heteronyms"], recipe, earlier, is_update=is_update):
            lexicon = earlier.lexicon
        lexicon = lexicon or build_lexicon(text)
    elif text.dictionary or text.heteronyms:
        raise SettingsError("text.dictionary and text.heteronyms are for ARPAbet. Add --set text.phonemes=arpabet.")
    has_table = text.symbols not in ("corpus", "none")
    if earlier and has_table and takes_stored_copy(["text.symbols"], recipe, earlier, is_update=is_update):
        return Resources(recipe, earlier.tables.symbols, lexicon, has_text)
    return Resources(recipe, named_table(text.symbols), lexicon, has_text)
