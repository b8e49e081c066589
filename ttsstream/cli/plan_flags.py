"""The flags with which `plan`, `show` and `bench` describe a job's batches."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ttsstream.errors import SettingsError, suggest

if TYPE_CHECKING:
    from ttsstream.plan.options import PlanOptions

BATCHES, ORDER, DATA = "Batch size", "Order of the utterances", "Data and recipe"

BatchSize = Annotated[
    int | None,
    Option(
        metavar="N",
        rich_help_panel=BATCHES,
        help="Put up to N utterances into each batch. A batch is what one rank gets in one micro-step.",
    ),
]
MaxFrames = Annotated[
    int | None,
    Option(
        metavar="N",
        rich_help_panel=BATCHES,
        help="Fill each batch with up to N mel frames, padding included. You can combine this limit with --batch-size.",
    ),
]
WorldSize = Annotated[
    int,
    Option(
        metavar="N",
        rich_help_panel=BATCHES,
        help="Divide the data among N ranks. A rank is one training process, usually on one GPU.",
    ),
]
Accumulation = Annotated[
    int,
    Option(
        metavar="N",
        rich_help_panel=BATCHES,
        help="Accumulate N batches on each rank for one optimizer step. Each of those batches is a micro-step.",
    ),
]
DropLast = Annotated[
    bool,
    Option(
        "--drop-last",
        rich_help_panel=BATCHES,
        help="Leave out the step of an epoch that has too few utterances to be full.",
    ),
]
Seed = Annotated[
    int,
    Option(
        metavar="N",
        rich_help_panel=ORDER,
        help="Use this random seed. Give the seed of your training job to get its batches.",
    ),
]
Epoch = Annotated[
    int,
    Option(
        min=0, max=10**9, metavar="N", rich_help_panel=ORDER, help="Use the order of this epoch. The first epoch is 0."
    ),
]
Shuffle = Annotated[
    bool | None,
    Option(
        rich_help_panel=ORDER, help="Shuffle the utterances, or do not. By default only the train split is shuffled."
    ),
]
Split = Annotated[
    str, Option(metavar="NAME", rich_help_panel=DATA, help="Read this split of the dataset: train, val, test or all.")
]
Config = Annotated[
    str | None,
    Option(
        metavar="PRESET|FILE",
        rich_help_panel=DATA,
        help="Load the dataset with this recipe, which is the name of a preset or a YAML file. The default is "
        "the recipe that the dataset was converted with.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        rich_help_panel=DATA,
        help="Change one key of the recipe, as in select.max_seconds=10. You can also set a field of Sampling "
        "or Shapes, as in sampling.by=speaker, sampling.weights.NAME=2 or shapes.max_shapes=4. You can "
        "repeat this option.",
    ),
]


def plan_options(flags: dict[str, Any], groups: dict[str, Any]) -> "PlanOptions":
    """Return the plan's options from a command's parameters by name, and from `take_groups`."""
    from ttsstream.plan.options import PlanOptions, is_shuffled

    names = "batch_size", "max_frames", "accumulation", "world_size", "seed", "drop_last"
    shuffle = is_shuffled(flags["split"], flags["shuffle"])
    return PlanOptions(**{name: flags[name] for name in names}, shuffle=shuffle, **groups)


def take_groups(overrides: dict[str, Any]) -> dict[str, Any]:
    """Build `sampling` and `shapes` from the assignments that start with those names, and take those out."""
    from ttsstream.plan.options import Sampling, Shapes

    return {"sampling": _take_group(Sampling, overrides), "shapes": _take_group(Shapes, overrides)}


def _take_group(group: Any, overrides: dict[str, Any]) -> Any:
    """Build a Sampling or a Shapes from the overrides with its prefix, and take those out."""
    from dataclasses import fields

    from pydantic import TypeAdapter, ValidationError

    from ttsstream.recipe.load import explain

    prefix, known = f"{group.__name__.lower()}.", [field.name for field in fields(group)]
    values: dict[str, Any] = {}
    for key in [key for key in overrides if key.startswith(prefix)]:
        name, _, entry = key.removeprefix(prefix).partition(".")
        if name not in known:
            raise SettingsError(f"--set {key}: {group.__name__} has no such field. {suggest(name, known)}")
        value = overrides.pop(key)
        earlier = values.get(name)
        entries = earlier if isinstance(earlier, dict) else {}
        values[name] = entries | {entry: value} if entry else value
    try:
        return TypeAdapter(group).validate_python(values)
    except ValidationError as error:
        raise SettingsError(f"--set {prefix}*: {explain(error)}") from None
