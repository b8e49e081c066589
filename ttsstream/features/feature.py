"""Feature: one value of an utterance, with what it is made from."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from ttsstream.recipe.model import Recipe

Axis = Literal["frames", "tokens", "samples"]
LENGTHS: dict[Axis, str] = {"frames": "output_lengths", "tokens": "input_lengths", "samples": "audio_lengths"}


@dataclass(frozen=True, eq=False)
class Feature:
    """One key of a batch, or a step on the way to one.

    `inputs`, `column` and `settings` declare all that it depends on. What a batch fetches, and whether a cached column
    is valid for a recipe, follow from those three alone.

    Attributes:
        name: The batch's key. A name that starts with _ only serves other features or a layout.
        on_host: Makes the value of one `Utterance`, and gets each input as `utterance.compute(INPUT)`.
        inputs: The features that it reads.
        column: The column of the dataset that it reads itself, such as "audio" or "text".
        settings: The recipe keys that it reads itself. Those of random draws are left out, as nothing cached has any.
        axes: An array's last axes, on which a batch pads it. Numbers are stacked, and other values listed.
        on_rows: Makes the values of several utterances at once, where that is quicker than `on_host` for each.
        on_device: Makes the tensor of a whole `DeviceBatch`, and gets each input as `batch.compute(INPUT)`.
        is_on: Whether a recipe has it. A batch has None for a feature that is off.
        on_request: The default batch lacks it.
        gives_way: A column or a feature of the user's may have its name, and then takes its place.
    """

    name: str
    on_host: Callable[[Any], Any]
    _: KW_ONLY
    inputs: tuple["Feature", ...] = ()
    column: str | None = None
    settings: tuple[str, ...] = ()
    axes: tuple[Axis, ...] = ()
    on_rows: Callable[[Sequence[Any]], list[Any]] | None = None
    on_device: Callable[[Any], Any] | None = None
    is_on: Callable[[Recipe], bool] = lambda recipe: True
    on_request: bool = False
    gives_way: bool = False


def dependencies(
    features: Iterable[Feature], recipe: Recipe | None = None, *, given: Collection[Feature] = ()
) -> list[Feature]:
    """Return the features and all that they are made from, each once.

    With a recipe, those that it turns off are left out. The inputs of the features that are `given` are left out too.
    """
    found: dict[Feature, None] = {}
    for feature in features:
        if recipe is None or feature.is_on(recipe):
            found[feature] = None
            if feature not in given:
                found |= dict.fromkeys(dependencies(feature.inputs, recipe, given=given))
    return list(found)


def settings_of(*features: Feature) -> tuple[str, ...]:
    """Return the recipe keys that these features depend on, themselves or through their inputs."""
    return tuple(sorted({key for feature in dependencies(features) for key in feature.settings}))


def columns_of(features: Iterable[Feature], recipe: Recipe | None = None) -> set[str]:
    """Return the columns that these features are made from, themselves or through their inputs."""
    return {feature.column for feature in dependencies(features, recipe) if feature.column}
