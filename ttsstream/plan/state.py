"""A place in the stream of batches, and the plain JSON that it is saved as."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, ValidationError, field_serializer, field_validator

from ttsstream.errors import StateError
from ttsstream.format.manifest import VERSION_PATTERN
from ttsstream.plan.hashing import key_of
from ttsstream.plan.options import PlanOptions, Sampling
from ttsstream.plan.sizing import Sizing
from ttsstream.plan.widths import TEXTS
from ttsstream.recipe.load import explain
from ttsstream.recipe.model import Recipe, Section

FORMAT_VERSION = 2
LABEL_LENGTH, RECIPE_LENGTH = 34, 27  # the most that keeps any state under 1 KB
WHOLE_BUCKETS = {"buckets": "whole"}  # the setting of a run whose plan does not split wasteful buckets
RUNS_BY_LENGTH = {"runs": "sorted"}  # the setting of a run whose plan has `runs_by_length`
SELECTION = "rows"  # the setting that holds the population's fingerprint

Natural = Annotated[int, Field(ge=0, lt=2**48)]


def _check_sizes(sizing: Sizing | None) -> Sizing | None:
    if sizing and not (any(sizing[:2]) and all(value is None or 0 < value < 2**62 for value in sizing)):
        raise ValueError("these are not the sizes of a batch")
    return sizing


class Cursors(Section):
    """How far the queues had been used at the last change of global batch."""

    epoch: Natural
    step: Natural
    sweep: Natural
    sizing: Sizing  # the one that set the buckets' edges
    cursors: tuple[Natural, ...]  # one for each bucket; none at the start of a sweep

    _check_sizing = field_validator("sizing")(_check_sizes)

    # As hexadecimal text, 64 cursors keep the state under 1 KB.
    @field_serializer("cursors")
    def _write_cursors(self, cursors: tuple[int, ...]) -> str:
        return " ".join(f"{cursor:x}" for cursor in cursors)

    @field_validator("cursors", mode="before")
    @classmethod
    def _read_cursors(cls, cursors: Any) -> Any:
        return [int(cursor, 16) for cursor in cursors.split()] if isinstance(cursors, str) else cursors


class Position(Section):
    """A place in the stream of batches."""

    epoch: Natural = 0
    step: Natural = 0  # optimizer steps done in this epoch
    micro_step: Natural = 0  # batches done in the next step
    # What those two count in. None until a plan has taken the position over.
    sizing: Sizing | None = None
    layout: tuple[Natural, Natural] | None = None  # world size and accumulation
    origin: Cursors | None = None

    _check_sizing = field_validator("sizing")(_check_sizes)


class State(Position):
    format_version: int
    version: str = Field(pattern=rf"^{VERSION_PATTERN}(\+{VERSION_PATTERN})*$")
    settings: dict[str, str]


def describe_settings(
    split: str, recipe: Recipe, options: PlanOptions, lengths: Sequence[str], label_length: int = LABEL_LENGTH
) -> dict[str, str]:
    """Return the settings that a state is only good for, short enough to be saved in it.

    `lengths` says what gives other frames or tokens than the dataset's own recipe does.
    """
    default = vars(Sampling())
    groups = {
        "select": recipe.select.model_dump(mode="json", exclude_none=True, exclude={"skip_keys", "skip_steps"}),
        "sampling": {name: value for name, value in vars(options.sampling).items() if value != default[name]},
    }
    settings = {"split": split} | {name: str(getattr(options, name)) for name in ("seed", "shuffle", "drop_last")}
    if options.max_frames and recipe.batch.length_weights.keys() & TEXTS:  # their padding then sizes the batches
        lengths = [*lengths, f"{options.shapes.token_multiple}/{options.shapes.max_tokens or 0}"]
    if lengths:
        settings["recipe"] = _shorten_label(ascii(" ".join(lengths))[1:-1].replace("\\", ""), RECIPE_LENGTH)
    if options.pack_length:
        settings["packing"] = f"length={options.pack_length} extra={options.pack_extra}"
    if recipe.augment.stretch != 1:
        settings["the longest stretch"] = f"{recipe.augment.stretch:g}"
    settings |= {
        name: " ".join(f"{key}={value!a}" for key, value in sorted(group.items())).replace("\\", "")
        for name, group in groups.items()
        if group
    }
    return {name: _shorten_label(label, label_length) for name, label in settings.items()}


def _shorten_label(label: str, length: int) -> str:
    return label if len(label) <= length else f"{label[: length - 11]}...{key_of(label) % 2**32:08x}"


def encode_state(position: Position, version: str, settings: Mapping[str, str]) -> dict[str, Any]:
    saved = position.model_dump(mode="json", exclude_none=True)
    return {"format_version": FORMAT_VERSION, "version": version, "settings": dict(settings), **saved}


def check_format_version(what: str, saved: Any, newest: int) -> None:
    """Refuse a state that a later release has saved."""
    number = saved.get("format_version") if isinstance(saved, Mapping) else None
    if isinstance(number, int) and number > newest:
        raise StateError(
            f"{what} has format version {number}, and this ttsstream reads up to {newest}. Upgrade ttsstream."
        )


def decode_state(saved: Any) -> State:
    check_format_version("The loader state", saved, FORMAT_VERSION)
    try:
        return State.model_validate(saved)
    except ValidationError as error:
        raise damaged_state(explain(error)) from None


def position_of(state: State, settings: Mapping[str, str]) -> Position:
    """Return the state's position, if it was saved under these settings."""
    names = sorted((state.settings.keys() | settings.keys()) - {SELECTION})
    explained = {"recipe": "the rate/hop, segments, text pipeline or batch.length_of: recipe"}
    differences = [
        f"{explained.get(name, name)} was {state.settings.get(name, 'not set')} "
        f"and is now {settings.get(name, 'not set')}"
        for name in names
        if state.settings.get(name) != settings.get(name)
    ]
    if not differences and state.settings.get(SELECTION) != settings.get(SELECTION):
        differences = [
            "other utterances are selected now, or have other lengths, as happens when a stored filter is lifted, when "
            "spaces, BOS or EOS move a text across a bound on tokens, when only one of the two batches aligns text and "
            "audio, or when references that batch.length_of counts are chosen or cropped otherwise"
        ]
    if differences:
        skipping = ""
        if state.settings.get("select") != settings.get("select"):
            skipping = ", with select.skip_keys or select.skip_steps to go on without some utterances"
        raise StateError(
            f"The loader state was saved under other settings: {'; '.join(differences)}. Use the old settings"
            f"{skipping}, or leave the state out and start an epoch afresh with set_epoch({state.epoch})."
        )
    return Position(**{name: getattr(state, name) for name in Position.model_fields})


def damaged_state(cause: str) -> StateError:
    return StateError(f"The loader state is damaged: {cause}. Pass what TTSLoader.state_dict() returned, unchanged.")
