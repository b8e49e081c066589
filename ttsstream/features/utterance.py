"""Utterance: one row of a dataset, whose features are made on demand."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.audio.encoded import UndecodableError
from ttsstream.audio.segment import choose_span, cut_frames, load_span
from ttsstream.audio.user_code import UserCode, as_array, seeded
from ttsstream.dsp.waveform import to_float
from ttsstream.errors import SettingsError, suggest
from ttsstream.features.audio import WAVEFORM
from ttsstream.features.feature import Feature, columns_of
from ttsstream.format.columns import Column, batch_type
from ttsstream.format.manifest import require_audio
from ttsstream.format.sample import Sample
from ttsstream.frontend.frontend import Frontend
from ttsstream.plan.hashing import key_of
from ttsstream.recipe.model import Recipe

REFERENCE = "reference_"  # begins the keys of a reference clip
BEING_MADE = object()


class FeatureError(SettingsError):
    """A user's feature failed."""


class UnknownKeyError(SettingsError, KeyError):
    """An utterance was asked for a name that it does not have."""

    __str__ = SettingsError.__str__  # KeyError's would put the message in quotes


class Signal(NamedTuple):
    """An utterance's audio on its way through the transforms."""

    audio: NDArray[Any]  # int16 as stored, or float32. A transform always gets float32, with a gain of 1
    gain: float  # brings the audio to the recipe's level
    has_new_pitch: bool = False  # so the stored f0 no longer describes it
    change: int | None = 0  # the entry of `augment.changes` that was applied; None for one that failed


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What the utterances of one stream share. `Resolution.setup` makes it."""

    recipe: Recipe
    frontend: Frontend
    user: UserCode
    seed: int
    features: Mapping[str, Feature]  # those that a user can ask for, by name
    columns: Mapping[str, Column]  # the user's
    transforms: tuple[Callable[[Signal, "Utterance"], Signal], ...]
    frame_step: int  # a segment starts on a multiple of this many samples
    aligns: bool  # the model needs at least a frame for each token
    of_references: "Setup | None"
    without_audio: str | None = None  # the URL of a dataset that has no audio


class Utterance(Mapping[str, Any]):
    """One row of a dataset, with its audio, its text and its features.

    `TTSDataset.utterance` returns an Utterance. The functions that you give to `Hooks.features`, `Packing` and `derive`
    each receive an Utterance as their argument.

    Read an Utterance like a dict. It has the keys of the default `Batch`, whatever `batch.fields` says, and also your
    own columns and features. A value has no batch axis and no padding, so `utterance["mel"]` is a NumPy array [n_mels,
    frames]. Other values are numbers or strings. A feature that the recipe turns off is None.

    Each feature is computed when you first ask for it, and only once. The arrays are copies, so changing an array does
    not change the batch.

    Attributes:
        key: The key that names the utterance in the dataset.
        sample_rate: The sample rate of `audio`, in Hz. It is the recipe's `audio.sample_rate`.

    Raises:
        KeyError: You asked for a name that the utterance does not have. This error is also a `SettingsError`.

    Example:
        >>> data = TTSDataset("data/multi", batch_size=8)
        >>> utterance = data.utterance(data.catalog["key"][0].as_py())
        >>> utterance["mel"].shape == (80, 1 + len(utterance.audio) // 256)
        True
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # a Mapping's would make and compare every feature

    def __init__(
        self,
        sample: Sample,
        setup: Setup,
        sweep: int = 0,
        *,
        reference: Sample | None = None,
        owner: "Utterance | None" = None,
    ) -> None:
        # `sweep` counts the passes through the data. `owner` is the utterance whose reference clip this is.
        self.sample, self.setup, self.recipe = sample, setup, setup.recipe
        self.key: str = sample.key
        self.sample_rate: int = setup.recipe.audio.sample_rate
        self.idx: int = sample.details["idx"]
        self.columns_read: set[str] = set()  # by the user's code
        self.rooms: Mapping[str, NDArray[Any]] = {}  # by key: its row of the batch, in which that feature may be made
        self._computed: dict[Feature, Any] = {}
        self._users_features: dict[str, Any] = {}
        self._loaded: Signal | None = None
        self._signal: Signal | None = None
        self._copies: dict[str, Any] = {}  # that the user's code has been given

        # A reference draws as its owner does. A held-out owner may have one from the train split.
        self.draw: tuple[int, int, int] = owner.draw if owner is not None else (setup.seed, sweep, self.idx)
        self.trains: bool = owner.trains if owner is not None else sample.details.get("split", "train") == "train"
        self._role = "reference " if owner is not None else ""

        clip_length = sample.length_at(self.sample_rate)
        self.span = choose_span(
            clip_length, self.recipe, trains=self.trains, step=setup.frame_step, key=self.random_key
        )
        self.samples = self.span.length  # transforms see these lengths, and may change them
        self.frames: int = self.recipe.frames(self.samples)
        if setup.transforms:
            self.samples = len(self.signal.audio)
            self.frames = self.recipe.frames(self.samples)
        self.reference: Utterance | None = None
        if reference and setup.of_references:
            self.reference = Utterance(reference, setup.of_references, owner=self)

    # What a user's function reads.

    @property
    def text(self) -> str:
        """The text as written, before any cleaning. For the token ids, read `utterance["text"]`."""
        self.columns_read.add("text")
        return self.sample.text

    @property
    def speaker(self) -> str:
        """The speaker's name, as the source listed it. For the id, read `utterance["speaker_ids"]`."""
        self.columns_read.add("speaker")
        return str(self.sample.details["speaker"])

    @property
    def language(self) -> str:
        """The utterance's language, such as "en_US"."""
        self.columns_read.add("language")
        return str(self.sample.details["language"])

    @property
    def audio(self) -> NDArray[np.float32]:
        """The waveform, as a float32 NumPy array [samples] with full scale at 1.

        The recipe's resampling, gain, segment and augmentation have been applied, and so has `Hooks.audio`.
        """
        return np.asarray(self["audio"][0])

    def __getitem__(self, name: str) -> Any:
        if name not in self._copies:
            value = self._look_up(name)
            self._copies[name] = value.copy() if isinstance(value, np.ndarray) else value
        return self._copies[name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.setup.features, *self.sample.columns, *self.setup.user.hooks.features]))

    def __contains__(self, name: object) -> bool:
        return name in list(iter(self))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        text = self.sample.text if len(self.sample.text) <= 60 else self.sample.text[:60] + "..."
        seconds, speaker = self.samples / self.sample_rate, self.sample.details["speaker"]
        return f"Utterance({self.key!r}, {seconds:.2f} s, speaker={speaker!r}, text={text!r})"

    # What features, transforms and collating use. The reference leaves out what is marked as internal.

    def compute(self, feature: Feature) -> Any:
        """Internal: return a feature's value, which is made once. The caller must not change it."""
        if feature not in self._computed:
            self._computed[feature] = feature.on_host(self)
        return self._computed[feature]

    def random_key(self, purpose: str) -> int:
        """Internal: return 64 random bits that depend on their purpose, the seed, the sweep and `idx` alone."""
        return key_of(self._role + purpose, *self.draw)

    @property
    def loaded(self) -> Signal:
        """Internal: the span's audio at the recipe's rate, before any transform."""
        if self._loaded is None:
            if not (len(self.sample.audio) or self.sample.encoded):
                require_audio(f"A function of {self.key}", self.setup.without_audio)
                raise SettingsError(f"The audio of {self.key} was not fetched. Name what needs it in batch.fields.")
            audio, gain = load_span(self.sample, self.span, self.recipe, trains=self.trains, key=self.random_key)
            self._loaded = Signal(audio, gain)
        return self._loaded

    @property
    def signal(self) -> Signal:
        """Internal: the audio that features are made from."""
        if self._signal is None:
            signal = self.loaded
            if self.setup.transforms:
                signal = Signal(to_float(signal.audio, signal.gain), 1.0)
            for transform in self.setup.transforms:
                signal = transform(signal, self)
            self._signal = signal
        return self._signal

    def column(self, name: str) -> Any:
        """Internal: return a user's column, as a text or an array. One with a frame rate is cut with the audio."""
        value = self.sample.columns[name]
        if isinstance(value, str):
            return value
        column = self.setup.columns[name]
        if not column.shape:
            return np.asarray(value, column.dtype)
        try:
            if self.samples != self.span.length and column.may_follow_time:
                raise ValueError("the audio's length was changed")
            return cut_frames(value, column.frame_rate, self.span, self.recipe) if column.frame_rate else value
        except ValueError as error:
            raise SettingsError(
                f"The column {name!r} would not line up with the audio of {self.key}: {error}. Leave the column out, "
                "or load it without that cut or change."
            ) from None

    def compute_users_feature(self, name: str) -> NDArray[Any] | str:
        """Internal: return what a function of `Hooks.features` makes of this utterance. It runs once."""
        if self._users_features.get(name) is BEING_MADE:
            raise SettingsError(f"it needs {name!r}, which is still being made. No feature can depend on itself")
        if name not in self._users_features:
            self._users_features[name] = BEING_MADE
            callers_copies, self._copies = self._copies, {}  # each function gets copies of its own
            try:
                result = self._run_users_feature(name)
            finally:
                self._copies = callers_copies
                del self._users_features[name]
            self._users_features[name] = result
        return self._users_features[name]  # type: ignore[no-any-return]

    def call_users_function(self, function: Callable[["Utterance"], Any], who: str) -> Any:
        """Internal: return what a function makes of this utterance, or raise an error that names both."""
        try:
            return function(self)
        except (FeatureError, UndecodableError):
            raise  # it names the feature that this one asked for, or is the sample's fault
        except Exception as error:
            raise FeatureError(
                f"{who} failed on {self.key} ({self.sample.details['audio']}): {type(error).__name__}: "
                f"{str(error).rstrip('.')}. Fix the function, or leave the utterance out with select.exclude_keys."
            ) from error

    def forget_reads(self) -> None:
        """Internal: prepare for another function of the user's, which gets its own copies and has read nothing yet."""
        self._copies, self.columns_read = {}, set()

    def forget(self, features: Iterable[Feature]) -> None:
        """Internal: drop these features and the user's, which are computed again if they are asked for."""
        self._users_features, self.rooms = {}, {}
        for feature in features:
            self._computed.pop(feature, None)

    def forget_audio(self) -> None:
        """Internal: drop the audio, which is loaded again if it is asked for. That of transforms stays."""
        if not self.setup.transforms:
            self._loaded = self._signal = None
            self._computed.pop(WAVEFORM, None)

    def _look_up(self, name: str) -> Any:
        """Return the value that a user asks for by name, and note the columns that it is made from."""
        if name in self.sample.columns:  # a stored column wins over a key of ours with its name
            self.columns_read.add(name)
            value = self.column(name)
            return value if isinstance(value, str) else value.astype(batch_type(value.dtype), copy=False)
        if name in self.setup.user.hooks.features:
            return self.compute_users_feature(name)
        if feature := self.setup.features.get(name):
            self.columns_read |= columns_of([feature], self.recipe)
            return self.compute(feature) if feature.is_on(self.recipe) else None
        if self.reference is not None and str(name).startswith(REFERENCE):
            return self.reference[name.removeprefix(REFERENCE)]
        array = str(name).removesuffix("_shape")
        if array in self and array not in self.setup.features:
            return np.array(np.shape(self[array]), np.int64)
        if name in self.setup.columns:
            raise UnknownKeyError(
                f"{self.key} lacks the column {name!r}, or it was not fetched. Name it in batch.fields."
            )
        raise UnknownKeyError(f"An utterance has no {name!r}. {suggest(str(name), self)}")

    def _run_users_feature(self, name: str) -> NDArray[Any] | str:
        """Call a function of `Hooks.features`, and check what it returns."""
        with seeded(self.random_key(f"feature {name}")):
            result = self.call_users_function(self.setup.user.hooks.features[name], f"The feature {name!r}")
        if isinstance(result, str):
            return result
        array = as_array(result)
        if array.dtype.kind not in "biuf":
            raise FeatureError(
                f"The feature {name!r} returned {result!r:.80} for {self.key}. "
                "It must return a number, a text, or an array or a tensor of real numbers."
            )
        return array.astype(batch_type(array.dtype))  # a copy, since the function may fill one array again and again


def compute_all(utterances: Sequence[Utterance], feature: Feature) -> list[Any]:
    """Return a feature's value for each utterance. Numbers and texts are not worth keeping for other features."""
    if not feature.axes:
        return list(map(feature.on_host, utterances))
    lacking = [each for each in utterances if feature not in each._computed] if feature.on_rows else []  # noqa: SLF001
    if lacking and feature.on_rows:
        for utterance, value in zip(lacking, feature.on_rows(lacking), strict=True):
            utterance._computed[feature] = value  # noqa: SLF001
    return [each.compute(feature) for each in utterances]
