"""Utterance: one utterance as a user sees it, and the features that users make from one."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.audio.user_code import as_array, seeded
from ttsstream.errors import SettingsError, suggest
from ttsstream.features.example import Example
from ttsstream.features.feature import Feature
from ttsstream.features.table import FEATURES, PUBLIC

BEING_MADE, REFERENCE = object(), "reference_"


class FeatureError(SettingsError):
    """A user's feature failed."""


class UnknownKeyError(SettingsError, KeyError):
    __str__ = SettingsError.__str__  # KeyError's would put the message in quotes


class Utterance(Mapping[str, Any]):
    """One utterance, as `TTSDataset.utterance` returns it and as a function of `Hooks.features` gets it.

    `utterance[name]` is its own, unpadded value for any key of the default batch, whatever `batch.fields` says: a NumPy
    array without the batch's axis, a number, a text, or None for a feature that the recipe turns off. Your columns and
    your other features are there too. Each is made when it is first asked for, and at most once. The arrays are your
    own copies, so changing one does not change the batch.

    Attributes:
        key: Its name in the dataset.
        sample_rate: In Hz.
        text: As written. `utterance["text"]` is the token ids.
        speaker: The name as listed. `utterance["speaker_ids"]` is the id.
        language: Such as "en_US".

    Raises:
        KeyError: No such name; it is a SettingsError too.

    Example:
        >>> data = TTSDataset("data/multi", batch_size=8)
        >>> utterance = data.utterance(data.catalog["key"][0].as_py())
        >>> utterance["mel"].shape == (80, 1 + len(utterance.audio) // 256)
        True
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # a Mapping's would make and compare every feature

    def __init__(self, example: Example) -> None:
        self.key: str = example.key
        self.sample_rate: int = example.recipe.audio.sample_rate
        self.text: str = example.sample.text
        self.speaker: str = example.details["speaker"]
        self.language: str = example.details["language"]
        self._example = example
        self._copies: dict[str, Any] = {}

    @cached_property
    def audio(self) -> NDArray[np.float32]:
        """float32 [samples], after the recipe's rate, level, segment and augmentation, and `Hooks.audio`."""
        return np.asarray(self["audio"][0])

    def __getitem__(self, name: str) -> Any:
        if name not in self._copies:
            value = self._value(name)
            self._copies[name] = value.copy() if isinstance(value, np.ndarray) else value
        return self._copies[name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*PUBLIC, *self._example.columns, *self._example.user.hooks.features]))

    def __contains__(self, name: object) -> bool:
        return name in list(iter(self))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        seconds, text = len(self._example.audio) / self.sample_rate, self.text[:60] + "..." * (len(self.text) > 60)
        return f"Utterance({self.key!r}, {seconds:.2f} s, speaker={self.speaker!r}, text={text!r})"

    def _value(self, name: str) -> Any:
        example = self._example
        if name in example.columns:
            value = example.columns[name]
            return value if isinstance(value, str) else value.astype(batch_type(value.dtype), copy=False)
        if name in example.user.hooks.features:
            return own_value(example, name)
        if name in PUBLIC:
            return example[FEATURES[name]] if FEATURES[name].is_on(example.recipe) else None
        if example.reference and str(name).startswith(REFERENCE):
            return Utterance(example.reference)[name.removeprefix(REFERENCE)]
        if (array := str(name).removesuffix("_shape")) in self and array not in PUBLIC:
            return np.array(np.shape(self[array]), np.int64)
        raise UnknownKeyError(f"An utterance has no {name!r}. {suggest(str(name), self)}")


def batch_type(dtype: np.dtype[Any]) -> type:
    """The type that an array of a user's has in a batch."""
    return {"b": np.bool_, "f": np.float32}.get(dtype.kind, np.int64)


def own_value(example: Example, name: str) -> NDArray[Any] | str:
    """Return what a function of `Hooks.features` makes of this utterance."""
    value = example[_own_feature(name)]
    if value is BEING_MADE:
        raise SettingsError(f"it needs {name!r}, which is still being made. No feature can depend on itself")
    return value  # type: ignore[no-any-return]


@cache
def _own_feature(name: str) -> Feature:
    def on_host(example: Example) -> NDArray[Any] | str:
        example.made[feature] = BEING_MADE
        try:
            with seeded(example.random_key(f"feature {name}")):
                result = example.user.hooks.features[name](Utterance(example))
        except FeatureError:
            raise  # it names the feature that this one asked for
        except Exception as error:
            raise FeatureError(
                f"The feature {name!r} failed on {example.key} ({example.details['audio']}): {type(error).__name__}: "
                f"{str(error).rstrip('.')}. Mend it, or leave the utterance out with select.exclude_keys."
            ) from error
        finally:
            del example.made[feature]
        if isinstance(result, str):
            return result
        if (array := as_array(result)).dtype.kind not in "biuf":
            raise FeatureError(
                f"The feature {name!r} returned {result!r:.80} for {example.key}. "
                "It must return a number, a text, or an array or a tensor of real numbers."
            )
        return array.astype(batch_type(array.dtype))  # a copy, since the function may fill one array again and again

    feature = Feature(name, on_host)
    return feature
