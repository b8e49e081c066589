"""The lengths that a batch is padded to."""

from collections.abc import Sequence

from ttsstream.errors import DataError, SettingsError
from ttsstream.features.feature import Axis
from ttsstream.loading.collate import Lengths, Row
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import Shape, Shapes
from ttsstream.plan.sizing import round_up
from ttsstream.recipe.model import Recipe


def longest(rows: Sequence[Row]) -> Lengths:
    return {axis: max(row.lengths[axis] for row in rows) for axis in rows[0].lengths}


def name_longest(rows: Sequence[Row], axis: Axis) -> str:
    row = max(rows, key=lambda row: row.lengths[axis])
    return f"{row.key} ({row.audiopath})"


def padded_lengths(rows: Sequence[Row], shape: Shape | None, plan: Plan) -> Lengths:
    """Refuse a row that the user's code has made longer than the plan has room for."""
    options, most = plan.options, longest(rows)
    frames = round_up(most["frames"], options.shapes.frame_multiple)
    budget = None if plan.population.recipe.batch.length_of else options.max_frames
    if frames > (room := shape.frames if shape else (budget or 2**62) // len(rows)):
        raise SettingsError(
            f"Hooks.audio made {name_longest(rows, 'frames')} {frames:,} frames long, but its batch has room for "
            f"{room:,}. Size batches by batch_size alone, or stretch clips with augment.changes, which the plan "
            "allows for."
        )
    if shape and most["tokens"] > shape.tokens:
        raise DataError(
            f"{name_longest(rows, 'tokens')} has {most['tokens']} tokens, but Shapes.max_tokens is "
            f"{options.shapes.max_tokens}. Raise it, or leave the utterance out with select.exclude_keys."
        )
    return _rounded(most, shape, options.shapes, plan.population.recipe)


def reference_lengths(rows: Sequence[Row], plan: Plan) -> Lengths | None:
    """Under fixed shapes they get the most that there is, since any clip of the speaker may come."""
    if not (references := [row.reference for row in rows if row.reference]):
        return None
    multiples, shape = plan.options.shapes, None
    if plan.shapes:
        shape = plan.shapes[-1]._replace(frames=round_up(plan.most_reference_frames, multiples.frame_multiple))
    return _rounded(longest(references), shape, multiples, plan.population.recipe.of_references())


def _rounded(most: Lengths, shape: Shape | None, multiples: Shapes, recipe: Recipe) -> Lengths:
    frames = max(shape.frames if shape else 0, round_up(most["frames"], multiples.frame_multiple))
    tokens = max(shape.tokens if shape else 0, round_up(most["tokens"], multiples.token_multiple))
    # The audio's padded length gives that many frames too, for models that make their own mel from it.
    are_segments = most["samples"] == recipe.segment.samples and recipe.segment.short != "keep"
    is_tight = frames == most["frames"] and (are_segments or (not shape and multiples.frame_multiple == 1))
    samples = most["samples"] if is_tight else recipe.mel.most_samples(frames)
    return {"frames": frames, "tokens": tokens, "samples": samples}
