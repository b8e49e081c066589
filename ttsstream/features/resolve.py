"""`resolve`: from a request for batches to what is fetched, what is computed where, and what is refused."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from ttsstream.audio.segment import MAX_FRAME_STEP, shared_frame_step
from ttsstream.audio.user_code import UserCode
from ttsstream.errors import SettingsError, some, suggest
from ttsstream.features.audio import WAVEFORM
from ttsstream.features.f0 import PITCH
from ttsstream.features.feature import LENGTHS, Axis, Feature, columns_of, dependencies
from ttsstream.features.length_terms import TEXT, Term, length_terms
from ttsstream.features.registry import DEFAULT, FEATURES, public_features
from ttsstream.features.speaker import STATISTICS
from ttsstream.features.text import SPELLING, TOKENS
from ttsstream.features.transforms import TRANSFORMS, run_audio_hook
from ttsstream.features.utterance import REFERENCE, Setup
from ttsstream.format.columns import Column
from ttsstream.format.manifest import require_audio
from ttsstream.format.measures import MEASURED
from ttsstream.frontend.frontend import Frontend
from ttsstream.recipe.model import Recipe

ALWAYS = ("keys", "valid", "idx")


@dataclass(frozen=True, kw_only=True)
class BatchRequest:
    """What is asked of a batch: by the recipe, by the layout and by the user's hooks. By default, the default batch."""

    recipe: Recipe
    columns: Mapping[str, Column]  # the user's and the measures, as the dataset declares them
    left_out: frozenset[str] = frozenset()  # the columns that only some utterances have, which no batch can hold
    without_text: str | None = None  # the URL of a dataset that has no text
    without_audio: str | None = None  # likewise
    has_any_audio: bool = True  # false if none of the datasets has
    split: str = "all"
    layout_fields: tuple[str, ...] = DEFAULT  # the features that the layout arranges
    layout_takes_columns: bool = True  # it passes the user's columns on, unless `batch.fields` chooses
    layout_aligns: bool = False  # its model aligns tokens with frames, even without a prior
    users_features: tuple[str, ...] = ()  # the names in `Hooks.features`
    has_audio_hook: bool = False
    is_packed: bool = False  # the fields are what `Packing.build` may read
    is_reference: bool = False  # these are the fields of the reference clips

    @property
    def asker(self) -> str:
        """Who has chosen the fields, for messages."""
        if self.recipe.batch.fields is None:
            return "The layout"
        return "reference.fields" if self.is_reference else "batch.fields"

    @property
    def cutter(self) -> str:
        """The recipe key that would cut the audio, for messages."""
        return "reference.max_seconds" if self.is_reference else "segment.samples"

    @property
    def length_terms(self) -> list[Term]:
        return length_terms(self.recipe, self.columns)

    @property
    def trains(self) -> bool:
        return self.split in ("train", "all")


class Reads(NamedTuple):
    """What must be fetched of each utterance."""

    audio: bool = True
    cached: frozenset[str] = frozenset()  # "f0" and "phonemes", which are computed where no valid column has them
    columns: frozenset[str] = frozenset()  # the user's

    @classmethod
    def everything(cls, columns: Iterable[str]) -> "Reads":
        """Return the reads for code that may ask for anything, of a dataset with these columns of the user's."""
        return cls(True, frozenset({"f0", "phonemes"}), frozenset(columns))


@dataclass(frozen=True, kw_only=True, eq=False)
class Resolution:
    """The answer of `resolve`, for the utterances themselves. `reference` is the same for their reference clips."""

    request: BatchRequest
    keys: tuple[Feature, ...]  # the batch's built-in keys, with those that are None because the recipe turns them off
    demanded: tuple[Feature, ...]  # the keys that were asked for by name, and so may not be None
    features: tuple[Feature, ...]  # the keys that are computed
    columns: tuple[str, ...]  # the user's columns that the batch holds
    users_features: tuple[str, ...]  # the `Hooks.features` that it holds
    frame_step: int  # a segment starts on a multiple of this many samples
    reference: "Resolution | None"

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve, (self.request,)  # features are looked up again, not copied

    @property
    def with_reference(self) -> list["Resolution"]:
        """This resolution, and that of the reference clips if there are any."""
        return [self, self.reference] if self.reference else [self]

    def has(self, name: str) -> bool:
        """Tell whether the utterances themselves get the built-in key of this name."""
        return any(feature.name == name for feature in self.features)

    def needs(self, feature: Feature) -> bool:
        """Tell whether anything in the batch, references included, is made from this feature."""
        return any(feature in dependencies(each.features, each.request.recipe) for each in self.with_reference)

    @property
    def reads(self) -> Reads:
        """What must be fetched for the whole batch."""
        request = self.request
        if request.users_features:  # a function of the user's may ask for anything but a column on request
            unasked = [name for name, column in request.columns.items() if not column.on_request]
            return Reads.everything(self.fetched_columns.union(unasked))
        reads_audio = bool(self._transforms)
        for each in self.with_reference:
            recipe = each.request.recipe
            needed = dependencies(each.features, recipe, given=[PITCH])
            tracks_repeats = PITCH in needed and recipe.segment.short == "repeat"  # no stored f0 covers the seams
            reads_audio = reads_audio or WAVEFORM in needed or tracks_repeats
        cached = [kind for kind, feature in (("f0", PITCH), ("phonemes", SPELLING)) if self.needs(feature)]
        return Reads(reads_audio, frozenset(cached), self.fetched_columns)

    @property
    def fetched_columns(self) -> frozenset[str]:
        """The user's columns that the batch holds, for any kind of clip, or is planned by."""
        held = {name for each in self.with_reference for name in each.columns}
        return frozenset(held | self._columns_planned_by)

    @property
    def named_columns(self) -> set[str]:
        """The fetched columns that a setting names. Rows that lack those are an error, where others are left out."""
        recipe = self.request.recipe
        names = [*(recipe.batch.fields or ()), *(recipe.reference.fields or ()), *(recipe.batch.pad or ())]
        return set(_among(self.fetched_columns, names)) | self._columns_planned_by

    @property
    def _columns_planned_by(self) -> set[str]:
        return self.request.columns.keys() & {term.source for term in self.request.length_terms}

    @property
    def sent_to_device(self) -> list[Feature]:
        """The features that the host puts into a raw batch, from which a device makes the others.

        Whatever the layout, a raw batch has the lengths, and by default all that only the host can make.
        """
        recipe, names = self.request.recipe, [LENGTHS["frames"], LENGTHS["samples"]]
        if recipe.batch.fields is None:
            names += [name for name in DEFAULT if FEATURES[name].on_device is None]
        if not self.has("input_lengths"):  # a batch without tokens must not pay for them
            names = [name for name in names if name not in ("text", "input_lengths")]
        return _host_inputs([*(FEATURES[name] for name in names), *self.features], recipe)

    @cached_property
    def aligns(self) -> bool:
        """Whether the model aligns the tokens with the frames, which takes at least a frame for each token."""
        has_frames = self.has("mel") or self.has("spec")
        by_blanks = self.request.recipe.text.blanks and has_frames  # only a monotonic aligner needs blanks
        aligns_text = self.has("text") and (self.request.layout_aligns or by_blanks)
        return self.has("attn_prior") or aligns_text or bool(self.reference and self.reference.aligns)

    @property
    def tells_speakers_apart(self) -> bool:
        """Whether the batch would be another if two voices had one name."""
        if self.reference or self.request.users_features or self.request.is_packed:
            return True
        return "speaker" in columns_of(self.features, self.request.recipe)

    @property
    def demands_text(self) -> bool:
        return "text" in columns_of(self.demanded)

    @property
    def demands_statistics(self) -> bool:
        return any(STATISTICS in dependencies(each.demanded, each.request.recipe) for each in self.with_reference)

    def least_bytes(self, lengths: Mapping[Axis, Any]) -> Any:
        """Return what a finished row of these lengths takes at least. They may be arrays."""
        counts = Counter(feature.axes for feature in self.features)
        return sum(math.prod([4.0 * count, *(lengths[axis] for axis in axes)]) for axes, count in counts.items())

    def setup(self, frontend: Frontend, user: UserCode | None = None, seed: int = 0) -> Setup:
        """Return what makes the `Utterance`s of such a batch."""
        setup = Setup(
            recipe=self.request.recipe,
            frontend=frontend,
            user=user or UserCode(),
            seed=seed,
            features=public_features(),
            columns=self.request.columns,
            transforms=self._transforms,
            frame_step=self.frame_step,
            aligns=self.aligns,
            of_references=None,
            without_audio=self.request.without_audio,
        )
        if self.reference is None:
            return setup
        theirs = replace(setup, recipe=self.reference.request.recipe, frame_step=self.reference.frame_step)
        return replace(setup, of_references=theirs)

    @property
    def _transforms(self) -> tuple[Any, ...]:
        transforms = [transform.apply for transform in TRANSFORMS if transform.is_on(self.request.recipe)]
        if self.request.has_audio_hook:
            transforms.append(run_audio_hook)
        return tuple(transforms)


def resolve(request: BatchRequest) -> Resolution:
    """Decide what a batch holds, and so what is fetched and computed for it.

    Raises:
        SettingsError: A name is unknown or taken, or the batch would hold something that does not match its audio.
    """
    recipe = request.recipe
    _check_names(request)
    keys, demanded = _choose_features(request)
    _check_text(request, demanded)
    features = tuple(feature for feature in keys if feature.is_on(recipe))
    _check_audio(request, features)
    if recipe.batch.fields is None:
        columns = _choose_layouts_columns(request)
        users_features = request.users_features
    else:
        columns = _among(request.columns, recipe.batch.fields)
        users_features = _among(request.users_features, recipe.batch.fields)
    if request.is_packed:  # `build` reads what it is planned by
        counted = {term.source for term in request.length_terms if not term.is_reference}
        columns = _among(request.columns, {*columns, *counted})
    _check_arrays_follow_audio(request, columns)
    return Resolution(
        request=request,
        keys=keys,
        demanded=demanded,
        features=features,
        columns=columns,
        users_features=users_features,
        frame_step=_choose_frame_step(request, features, columns),
        reference=_resolve_reference(request),
    )


def _resolve_reference(request: BatchRequest) -> Resolution | None:
    settings = request.recipe.reference
    if settings.fields:
        recipe = request.recipe.of_references()
        return resolve(replace(request, recipe=recipe, layout_fields=(), layout_aligns=False, is_reference=True))
    for key, value in settings.model_dump().items():
        if value:
            raise SettingsError(f'reference.{key} is set, but no reference.fields. Name some, such as ["mel"].')
    return None


def _choose_features(request: BatchRequest) -> tuple[tuple[Feature, ...], tuple[Feature, ...]]:
    """Return the batch's built-in keys, and those of them that were asked for by name."""
    recipe, usual = request.recipe, set(request.layout_fields)
    if recipe.batch.fields is not None:
        demanded = set(recipe.batch.fields) & public_features().keys()
        names = demanded | (usual - public_features().keys())  # a layout always gets its private ones
    else:
        demanded, names = usual, set(usual)
        if usual.issuperset(DEFAULT):  # the default batch demands nothing: it has whatever the recipe and dataset give
            demanded = set()
            if recipe.segment.samples:
                names.add("segment_start")
            if not request.has_any_audio:
                names = {name for name in names if not _needs_audio(FEATURES[name])}
        if recipe.batch.audio:
            names.add("audio")
    if request.is_packed and any(term.name == TEXT for term in request.length_terms):
        names.add(TEXT)
    names.update(ALWAYS)
    names.update([LENGTHS[axis] for name in names for axis in FEATURES[name].axes])
    names -= {
        name for name in (*request.columns, *request.users_features) if name in names and FEATURES[name].gives_way
    }
    keys = tuple(feature for name, feature in FEATURES.items() if name in names)
    return keys, tuple(feature for feature in keys if feature.name in demanded)


def _choose_layouts_columns(request: BatchRequest) -> tuple[str, ...]:
    """Return the columns that a layout gets unasked. A trainer's own layout is not sent arrays that cost a request."""
    offered = {
        name: column for name, column in request.columns.items() if not (column.on_request or name in request.left_out)
    }
    if request.is_packed:  # a packed column would bring its audio along
        return tuple(name for name, column in offered.items() if column.is_derived)
    if not request.layout_takes_columns:
        return ()
    is_default_batch = set(request.layout_fields).issuperset(DEFAULT)
    names = []
    for name, column in offered.items():
        is_derived_array = column.kind == "array" and column.is_derived
        if is_default_batch or not is_derived_array:
            names.append(name)
    return tuple(names)


def _host_inputs(features: Iterable[Feature], recipe: Recipe) -> list[Feature]:
    """Return each feature that only the host can make, and in place of the others the host-made inputs they need."""
    found = []
    for feature in features:
        if feature.is_on(recipe):
            found += [feature] if feature.on_device is None else _host_inputs(feature.inputs, recipe)
    return list(dict.fromkeys(found))


def _among(names: Iterable[str], fields: Collection[str]) -> tuple[str, ...]:
    """Return the names that `fields` asks for, itself or as NAME_shape."""
    return tuple(name for name in names if name in fields or f"{name}_shape" in fields)


def _check_names(request: BatchRequest) -> None:
    """Refuse a setting that names something unknown, and a feature of the user's whose name is taken."""
    batch, public, own = request.recipe.batch, public_features(), request.users_features
    for name in own:
        is_ours = name in FEATURES and not FEATURES[name].gives_way
        if is_ours or name in (f"{other}_shape" for other in own):
            raise SettingsError(f"Hooks.features has {name!r}, which is a key of the batch already. Rename it.")
        if request.columns.keys() & {name, name.removesuffix("_shape"), f"{name}_shape"}:
            raise SettingsError(f"Hooks.features has {name!r}, which a stored column of the dataset takes. Rename it.")
    pads = () if request.is_packed else batch.pad or ()  # a pack's arrays are not known before they are built
    for name in pads:
        if name in public and not (public[name].axes or public[name].gives_way):
            raise SettingsError(f"batch.pad names {name!r}, which has one value a row and no padding. Remove it.")
    users_names = [*request.columns, *own]
    known = {*public, *users_names, *(f"{name}_shape" for name in users_names)}
    settings = dict.fromkeys(batch.fields or (), request.asker) | dict.fromkeys(pads, "batch.pad")
    for name, setting in settings.items():
        if name not in known:
            message = (
                f"{setting} names {name!r}, which is no key of the default batch, no column of the dataset and "
                f"none of Hooks.features. {suggest(name, [*users_names, *public])}"
            )
            if name in MEASURED:
                message += " --derive measures adds the measures to a dataset."
            if name.startswith(REFERENCE):
                message += " reference.fields chooses a reference's, and batch.pad goes by their plain names."
            raise SettingsError(message)


def require_text(who: str, without_text: str | None) -> None:
    """Refuse to give text to `who`, if the dataset at this URL has none."""
    if without_text:
        raise SettingsError(
            f"{who} asks for text, but {without_text} was converted with --no-text. Load it for a vocoder or "
            'a codec, as with config="hifigan" and that layout, or convert the corpus with its transcripts.'
        )


def _check_text(request: BatchRequest, demanded: Collection[Feature]) -> None:
    """Refuse a demand for text that the recipe cannot meet."""
    texts = sorted(each.name for each in demanded if "text" in columns_of([each]) and not each.name.startswith("_"))
    if texts:
        require_text(request.asker, request.without_text)
    if texts and request.recipe.segment.samples:
        raise SettingsError(
            f"{request.asker} asks for {some(texts)}, but {request.cutter} cuts the audio, and nothing says which "
            f"words are left. Ask for no text, or make {request.cutter} null."
        )
    if TOKENS in demanded and request.recipe.text.symbols == "none":
        raise SettingsError(
            f"{request.asker} asks for token ids, but text.symbols is none. "
            "Choose a table such as corpus, or a tokenizer."
        )


def _check_audio(request: BatchRequest, features: Iterable[Feature]) -> None:
    """Refuse a demand for audio that a dataset cannot meet."""
    if not request.without_audio:
        return
    if names := sorted(each.name.lstrip("_") for each in features if _needs_audio(each)):
        require_audio(f"{request.asker} asks for {some(names)}, which", request.without_audio)
    if request.has_audio_hook or (request.recipe.augment.changes and not request.is_reference):
        require_audio("Hooks.audio" if request.has_audio_hook else "augment.changes", request.without_audio)


def _needs_audio(feature: Feature) -> bool:
    """Tell whether a feature is made from the audio, or is of use only with the mel."""
    return "frames" in feature.axes or not {WAVEFORM, STATISTICS}.isdisjoint(dependencies([feature]))


def _check_arrays_follow_audio(request: BatchRequest, columns: Iterable[str]) -> None:
    """Refuse an array that runs along time, or may do so, if it cannot follow a cut or a change of speed."""
    recipe = request.recipe
    for name in columns:
        column = request.columns[name]
        if not column.may_follow_time:
            continue
        declare = f"ttsstream-shard URL --out URL --frame-rate {name}="
        leave_out = f"leave it out with {'reference' if request.is_reference else 'batch'}.fields"
        if request.trains and recipe.augment.changes_length:
            raise SettingsError(
                f"The batch holds the array {name!r}, which cannot follow a change of duration or speed in "
                f"augment.changes. Remove that change, or {leave_out}. If none of its axes is time, say so: "
                f"{declare}none"
            )
        if recipe.segment.length(request.trains) and not column.frame_rate:
            raise SettingsError(
                f"{request.cutter} cuts the audio, but the array {name!r} has no frame rate to be cut by. Declare "
                f"its frames a second, as in `{declare}75`, or with {name}=none that it has no time axis. "
                f"Or {leave_out}."
            )


def _choose_frame_step(request: BatchRequest, features: Iterable[Feature], columns: Iterable[str]) -> int:
    """Return the samples between the frames that the batch's f0 and columns share, or refuse too many."""
    recipe, sample_rate = request.recipe, request.recipe.audio.sample_rate
    if not recipe.segment.samples:
        return 1
    declared = {name: column.frame_rate for name, column in request.columns.items() if column.frame_rate}
    frame_rates = {name: declared[name] for name in columns if name in declared}
    # A reference starts on a mel frame in any case, unless its columns have frames of their own.
    if PITCH in dependencies(features, recipe) or (request.is_reference and not frame_rates):
        frame_rates["f0"] = sample_rate / recipe.mel.hop_length
    step = shared_frame_step(sample_rate, frame_rates.values())
    if step > MAX_FRAME_STEP * sample_rate and recipe.segment.length(request.trains):
        rates = " and ".join(f"{name} at {rate:g} Hz" for name, rate in frame_rates.items())
        raise SettingsError(
            f"{request.cutter} cuts the audio, but at {sample_rate:,} Hz the frames of {rates} start together only "
            f"every {step / sample_rate:,.2f} s, and the limit is {MAX_FRAME_STEP} s. Leave one of them out of the "
            "batch, or choose an audio.sample_rate and a mel.hop_length that their frames line up with."
        )
    if request.users_features:  # those may read the other columns too
        step_of_all = shared_frame_step(sample_rate, (frame_rates | declared).values())
        if step_of_all <= MAX_FRAME_STEP * sample_rate:
            return step_of_all
    return step
