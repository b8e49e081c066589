"""From a command's request to a job: the recipe, the rows with their keys, the id tables and the shards."""

import hashlib
import json
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import soundfile
from numpy.typing import NDArray

from ttsstream.errors import InvalidRow, SettingsError, some
from ttsstream.format.files import File
from ttsstream.format.manifest import Resampling, Tables
from ttsstream.writing import (
    CONSENT_KEYS,
    MAX_RATE,
    PAD,
    Head,
    Recipe,
    Snapshot,
    Store,
    Text,
    build_lexicon,
    cached_settings,
    changed,
    check_names,
    check_pitch_range,
    check_resampling,
    configured,
    corpus_filters,
    differences,
    espeak,
    flat,
    given_settings,
    id_tables,
    named_table,
    open_snapshot,
    parse_assignments,
    storable_rate,
    without_secrets,
)
from ttsstream_shard.corpus.lines import Lines
from ttsstream_shard.corpus.rows import Row, note
from ttsstream_shard.corpus.speakers import check_folders, check_voices, voice_of
from ttsstream_shard.corpus.spec import Spec
from ttsstream_shard.formats.base import CorpusFormat
from ttsstream_shard.gather import Corpus, gather
from ttsstream_shard.pack.checks import like_languages, recipe_warnings
from ttsstream_shard.pack.prepare import Resources, warm_up
from ttsstream_shard.pack.sources import Inputs, open_sources, read_inputs
from ttsstream_shard.pack.write import SAMPLE_ROWS, assign_shards
from ttsstream_shard.rows import (
    add_suffixes,
    choose_suffixes,
    distinct_rows,
    hold_out,
    iterate_rows,
    iterate_texts,
    key_identity,
    sample_rows,
)
from ttsstream_shard.update import Changes, compare
from ttsstream_shard.versions.job import Job
from ttsstream_shard.versions.naming import given_statistics, is_stored, numbered_tables

LIBRARIES = ("ttsstream", "numpy", "scipy", "numba", "soxr", "pyarrow")
# Old and new rows must be made alike, and the statistics must go on fitting them.
KEPT_BY_UPDATE = ("audio.", "mel.", "text.", "f0.track", "speakers.numbered", "speakers.stats", *cached_settings("f0"))


@dataclass(frozen=True, kw_only=True)
class Request:
    sources: Sequence[str]
    flags: Mapping[str, Any]  # the fields of `Spec` that were given
    config: str | None
    assignments: Sequence[str]
    held_out: Mapping[str, str | float]
    shard_size: int
    update: bool
    remove: str | None
    in_place: bool = False
    opened: Sequence[CorpusFormat] = ()  # sources that have no path
    overrides: Mapping[str, Any] = field(default_factory=dict)  # as `assignments`, but not from text

    def settings(self) -> dict[str, Any]:
        """Return the recipe keys that are set one by one, on top of any config."""
        return parse_assignments(self.assignments) | dict(self.overrides)


@dataclass
class Start:
    """What a job begins with, whether it packs or indexes."""

    inputs: Inputs
    base: Snapshot | None  # that it updates
    earlier: Snapshot | None  # that it takes a recipe and ids from
    resources: Resources
    held_out: list[Spec]
    shares: dict[str, float]  # that this job holds out
    all_shares: dict[str, float]  # that an update goes on with

    @classmethod
    def of(cls, request: Request, store: Store, head: Head, say: Callable[[str], None]) -> "Start":
        inputs = read_inputs(request.sources, request.flags, say)
        inputs.sources += request.opened
        base = open_snapshot(store, head.version or None) if request.update else None
        earlier = base or next((source.dataset for source in inputs.sources if source.dataset), None)
        has_text = _has_text(inputs, base)
        recipe = _recipe(request, inputs, earlier, base, has_text)
        for source in inputs.sources:
            if source.spec.lineage:
                check_resampling(without_secrets(source.spec.path), source.spec.lineage.resampled or (), recipe.audio)
            if base or not _passes_filters_on(inputs):
                source.apply_stored_filters(request.settings())
        resources = _resources(recipe, earlier, has_text, keep=base is not None)
        if not _lacks_rate(recipe):  # wrong settings show before the lists are read
            _check_recipe(recipe, say)
        lists = {split: path for split, path in request.held_out.items() if isinstance(path, str)}
        held_out = [
            Spec.model_validate({**request.flags, "path": path, "split": split}) for split, path in lists.items()
        ]
        shares = {split: share for split, share in request.held_out.items() if isinstance(share, float)}
        all_shares = (dict(earlier.manifest.provenance.get("held_out", {})) if earlier else {}) | shares
        return cls(inputs, base, earlier, resources, held_out, all_shares if base else shares, all_shares)

    def settle_rate(self, rates: Iterable[int], say: Callable[[str], None]) -> None:
        """Under `audio.sample_rate: null`, take the commonest of these; of two that are as common, the higher."""
        if _lacks_rate(self.resources.recipe):
            counts = Counter(map(storable_rate, rates))
            rate = max(counts, key=lambda rate: (counts[rate], rate), default=MAX_RATE)
            settings = {"audio.sample_rate": rate, "audio.own_rates": True}
            self.resources = replace(
                self.resources, recipe=changed(self.resources.recipe, settings, "The commonest rate")
            )
            _check_recipe(self.resources.recipe, say)

    def job(self, head: Head, corpus: Corpus, changes: Changes, contents: Iterable[object], **fields: Any) -> Job:
        """Return it under a hash of its fields and of `contents`, which describe its shards."""
        lexicon, base = self.resources.lexicon, self.base
        digest = hashlib.sha256(lexicon or b"").hexdigest()
        job = Job(
            id="",
            lexicon=File(name=f"lexicon-{digest[:16]}.gz", bytes=len(lexicon), sha256=digest) if lexicon else None,
            provenance=_provenance(corpus, self.all_shares, base, changes.removals) | changes.provenance,
            rows=corpus.listed,
            updates=base.manifest.version if base else None,
            removed=tuple(changes.removed),
            resampled=self._resampled(),
            corpus_ids=self._inherited_corpus_ids(),
            has_text=self.resources.has_text,
            head=head,
            rejections=tuple(corpus.rejections),
            notes=corpus.notes,
            **fields,
        )
        identity = hashlib.sha256(ascii(job.model_dump(exclude={"head", "rejections", "notes"})).encode())
        for content in contents:
            identity.update(ascii(content).encode())
        return job.model_copy(update={"id": identity.hexdigest()[:16]})

    def _resampled(self) -> tuple[Resampling, ...] | None:
        """Return the resampling that the datasets which this job builds on have had, or None if nothing is known."""
        lineages = [self.base and self.base.lineage, *(source.spec.lineage for source in self.inputs.sources)]
        records = [lineage.resampled for lineage in lineages if lineage]
        known = tuple(each for record in records for each in record or ())
        return None if None in records and not known else known

    def _inherited_corpus_ids(self) -> tuple[str, ...]:
        """An update stays the same corpus, and so does a conversion of one dataset under its own speakers' names."""
        if self.base:
            return self.base.stored.corpus_ids
        lineages = {None if source.spec.speaker else source.spec.lineage for source in self.inputs.sources}
        only = lineages.pop() if len(lineages) == 1 else None
        return only.corpus_ids if only else ()


def set_up(
    request: Request, start: Start, head: Head, scratch: Path, say: Callable[[str], None]
) -> tuple[Job, Corpus, dict[int, NDArray[np.intp]]]:
    base, earlier = start.base, start.earlier
    corpus = gather(open_sources(start.inputs, start.held_out, scratch), scratch, say)
    for clip_list in corpus.clip_lists:
        clip_list.check_all_found()
    listed = len(corpus.table) + len(corpus.rejections)
    if unused := start.inputs.unused(request.flags):
        note(corpus.notes, "flags were used by no source", ", ".join(unused), len(unused))
    start.inputs.opened.clear()
    changes = Changes()
    if base:
        changes = compare(corpus, base, Lines(request.remove) if request.remove else None, request.flags["corpus"])
        say(f"{len(changes.new):,} rows are new, {len(changes.replaced):,} changed, {len(changes.removed):,} to remove")
        corpus.table = changes.new
    else:
        check_folders(corpus.rows(), corpus.identities)
    rows = hold_out(corpus.table, start.shares)
    rows = add_suffixes(rows, choose_suffixes(rows["key"], map(key_identity, iterate_texts(changes.used_keys))))
    if len(changes.replaced):
        rows = pa.concat_tables([changes.replaced, rows]).combine_chunks()
    corpus.table = rows
    sample = list(corpus.spool.read(sample_rows(rows, SAMPLE_ROWS)))
    start.settle_rate(_rates_of(sample), say)
    recipe, symbols = start.resources.recipe, start.resources.symbols or (PAD,)
    _check_rows(corpus, recipe)
    voices = []
    for number, corpus_name, speaker in distinct_rows(rows, "origin", "corpus", "speaker"):
        source = corpus.spool.origins[number].name
        voices.append(voice_of(speaker, corpus_name, source, corpus.identities[source]))
    if not recipe.speakers.join_by_name:
        check_voices(voices, distinct_rows(base.catalog("corpus", "speaker"), "corpus", "speaker") if base else ())
    made_up = {voice.speaker for voice in voices if voice.is_made_up} | set(
        base.stored.made_up_speakers if base else ()
    )
    tables = numbered_tables(rows, recipe, symbols, earlier.manifest.tables if earlier else None, keep=base is not None)
    recipe = _without_absent_names(recipe, start.inputs.settings, tables, say)
    for name, other in like_languages(tables.languages, recipe):
        topic = "languages are spelled in two ways, and count as two accents (speakers.accent_map joins them)"
        note(corpus.notes, topic, f"{name} and {other}")
    check_names(recipe.select, tables)
    id_tables(tables, recipe)
    first = 1 + max(int(shard.name[7:].partition("-")[0]) for shard in base.manifest.shards) if base else 0
    shards = assign_shards(rows, sample, recipe, request.shard_size, first)
    given = given_statistics(recipe, tables, earlier, keep=base is not None)
    fields: dict[str, Any] = {"recipe": recipe, "tables": tables, "given": given, "shards": tuple(shards)}
    fields |= {"listed": listed, "made_up_speakers": tuple(sorted(made_up))}
    fields["has_named_corpora"] = all(identity.is_named for identity in corpus.identities.values())
    return (
        start.job(head, corpus, changes, iterate_rows(rows.select(["idx", "key", "split", "content"])), **fields),
        corpus,
        shards,
    )


def _has_text(inputs: Inputs, base: Snapshot | None) -> bool:
    kinds = {not source.spec.no_text: source.spec.path for source in inputs.sources} | (
        {base.has_text: base.url} if base else {}
    )
    if len(kinds) > 1:
        raise SettingsError(
            f"{kinds[True]} is taken with its text, and {kinds[False]} without. A dataset has text in every row or in "
            "none, so give --no-text for all of its sources or for none."
        )
    return next(iter(kinds), True)


def _lacks_rate(recipe: Recipe) -> bool:
    return recipe.audio.own_rates and recipe.audio.sample_rate == MAX_RATE


def _rates_of(rows: list[Row]) -> Iterator[int]:
    for row in rows:
        with suppress(InvalidRow):
            yield row.origin.clips.sample_rate(row)


def _check_recipe(recipe: Recipe, say: Callable[[str], None]) -> None:
    say(f"Loading the {'f0 tracker' if recipe.f0.track else 'mel kernel'}; its first run on a machine compiles it")
    warm_up(recipe)
    if recipe.f0.track:
        check_pitch_range(recipe)
    for warning in recipe_warnings(recipe):
        say(f"warning: {warning}")


def _recipe(
    request: Request, inputs: Inputs, earlier: Snapshot | None, base: Snapshot | None, has_text: bool
) -> Recipe:
    config = request.config or (None if base else inputs.config)  # the sources' only suggests one
    if earlier and not config:
        recipe = changed(earlier.manifest.recipe, parse_assignments(request.assignments), "--set")
    else:
        recipe = configured(config or "default", request.assignments, inputs.settings)
    if request.overrides:
        recipe = changed(recipe, request.overrides, "overrides")
    given = given_settings(config, inputs.settings | request.settings())
    if not (earlier or config or given.keys() & {"audio.sample_rate", "audio.own_rates"}):
        # No model is known yet, so each clip keeps its rate, and any recipe will resample it only once.
        recipe = changed(recipe, {"audio.own_rates": True}, "The default")
    if earlier:
        recipe = _with_stored_filters(recipe, earlier, request, given, keeps=bool(base) or _passes_filters_on(inputs))
    if not has_text:
        recipe = recipe.model_copy(update={"text": Text(symbols="none")})
        recipe = changed(recipe, {"select.min_tokens": None, "select.max_tokens": None}, "--no-text")
    if not base:
        return recipe
    old = base.manifest.recipe
    if _lacks_rate(recipe):
        recipe = changed(recipe, {"audio.sample_rate": old.audio.sample_rate, "audio.own_rates": True}, "--update")
    kept = (*KEPT_BY_UPDATE, "energy.", "speakers.combine") if old.speakers.stats else KEPT_BY_UPDATE
    # What only a default has decided stays as the dataset has it: the defaults have not always been the same.
    undecided = {key: flat(old)[key] for key in ("f0.fmin", "audio.own_rates") if key not in given}
    if recipe.audio.own_rates:
        undecided.pop("audio.own_rates", None)  # a null rate has asked for it
    recipe = changed(recipe, undecided, "--update")
    for key in (key for key in differences(recipe, old, kept) if key not in CONSENT_KEYS):
        raise SettingsError(
            f"--update cannot change {key} from {flat(old)[key]} to {flat(recipe)[key]}. Leave --config and --set out, "
            f"or convert the dataset itself: ttsstream-shard {shlex.quote(base.url)} --out NEW_URL --set {key}=..."
        )
    return recipe


def _passes_filters_on(inputs: Inputs) -> bool:
    """Tell whether a source dataset's filters can go to the new one: it is alone, and keeps its labels."""
    return len(inputs.sources) == 1 and not any(
        getattr(inputs.sources[0].spec, label) for label in ("speaker", "corpus", "language")
    )


def _with_stored_filters(
    recipe: Recipe, earlier: Snapshot, request: Request, given: Mapping[str, Any], *, keeps: bool
) -> Recipe:
    """Return the recipe with the filters of the dataset that it goes on from, under any config, if it `keeps` them.

    If it does not, they have been applied to that dataset's rows. Exclusions and bounds on other columns add to the
    stored ones. Any other value for a stored filter is an edit of it, which only --set may make.
    """
    stored, own, changes = corpus_filters(earlier.recipe, given), flat(recipe), {}
    for key, value in stored.items():
        if key not in given:
            changes[key] = value if keeps else None
        elif not keeps:
            continue
        elif key.startswith(("select.exclude_", "select.skip_")):
            changes[key] = {*value, *own[key]}
        else:
            edited = value | own[key] if isinstance(value, dict) else own[key]
            is_kept = value.items() <= edited.items() if isinstance(value, dict) else edited == value
            if not is_kept and key not in request.settings():
                raise SettingsError(
                    f"{earlier.url} is stored with {key}={json.dumps(value)}, and the config has another. "
                    f"Give the filter that the new version should have with --set {key}=..."
                )
            changes[key] = edited
    return changed(recipe, changes, earlier.url)


def _without_absent_names(
    recipe: Recipe, settings: Mapping[str, Any], tables: Tables, say: Callable[[str], None]
) -> Recipe:
    """RAD-MMM's filters may name what its corpora lack, where our own take that for a typing error."""
    present = {name.casefold() for name in tables.emotions} | set(tables.speakers)
    for key, names in flat(recipe).items():
        if isinstance(settings.get(key), set) and settings[key] == set(names or ()):
            absent = {name for name in names if (name.casefold() if "emotions" in key else name) not in present}
            if absent and (absent != set(names) or "exclude" in key):
                say(f"{key}: no row has {some(sorted(absent))}")
                recipe = changed(recipe, {key: set(names) - absent or None}, key)
    return recipe


def _resources(recipe: Recipe, earlier: Snapshot | None, has_text: bool, keep: bool) -> Resources:
    text, lexicon = recipe.text, None
    if text.phonemes == "arpabet":
        stored = earlier and is_stored(("text.dictionary", "text.heteronyms"), recipe, earlier, keep)
        lexicon = (earlier.lexicon() if earlier and stored else None) or build_lexicon(text)
    elif text.dictionary or text.heteronyms:
        raise SettingsError("text.dictionary and text.heteronyms are for ARPAbet. Add --set text.phonemes=arpabet.")
    if earlier and text.symbols not in ("corpus", "none") and is_stored(["text.symbols"], recipe, earlier, keep):
        return Resources(recipe, earlier.manifest.tables.symbols, lexicon, has_text)
    return Resources(recipe, named_table(text.symbols), lexicon, has_text)


def _check_rows(corpus: Corpus, recipe: Recipe) -> None:
    """Find now what would stop the run hours later."""
    columns = {origin: origin.own_columns() for origin in corpus.spool.origins_in(corpus.table)}
    if len(set(columns.values())) > 1:
        names = "; ".join(f"{origin.name} has {', '.join(sorted(own)) or 'none'}" for origin, own in columns.items())
        raise SettingsError(f"The sources differ in the columns of your own: {names}. Give all the same ones.")
    if recipe.text.phonemes.startswith("ipa"):
        for number, language in distinct_rows(corpus.table, "origin", "language"):
            if not corpus.spool.origins[number].phonemized:
                espeak(language)


def _provenance(
    corpus: Corpus, shares: dict[str, float], base: Snapshot | None, removals: str | None
) -> dict[str, object]:
    libraries = {name: version(name) for name in LIBRARIES} | {"libsndfile": soundfile.__libsndfile_version__}
    provenance: dict[str, object] = {"sources": corpus.sources, "libraries": libraries}
    optional = {"held_out": shares, "updates": base and base.manifest.version, "removals": removals}
    return provenance | {name: value for name, value in optional.items() if value}
