"""The flags with which `plan`, `show` and `bench` describe a job's batches."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ttsstream.errors import SettingsError, suggest

if TYPE_CHECKING:
    from ttsstream.plan.options import PlanOptions

BatchSize = Annotated[int | None, Option(help="Utterances per rank and micro-step.")]
MaxFrames = Annotated[int | None, Option(help="Padded mel frames per rank and micro-step.")]
WorldSize = Annotated[int, Option(help="The number of ranks.")]
Accumulation = Annotated[int, Option(help="Micro-steps per optimizer step.")]
Split = Annotated[str, Option(help="train, val, test or all.")]
Epoch = Annotated[int, Option(min=0, max=10**9, help="Counted from 0.")]
Seed = Annotated[int, Option(help="The job's.")]
Shuffle = Annotated[bool | None, Option(help="Default: only the train split.", show_default=False)]
DropLast = Annotated[bool, Option("--drop-last", help="Leave out the short step.")]
Config = Annotated[
    str | None, Option(metavar="PRESET|FILE", help="The recipe to load with. Default: the one that the dataset has.")
]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="A recipe override, or a field of Sampling or Shapes: select.max_seconds=10, shapes.max_shapes=4, "
        "sampling.by=speaker, sampling.weights.NAME=2. May be repeated.",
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
