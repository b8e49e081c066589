"""The lengths that a batch is padded to."""

from collections.abc import Sequence

from ttsstream.errors import DataError, SettingsError
from ttsstream.features.feature import Axis
from ttsstream.features.length_terms import TEXT, Term, padded_axis
from ttsstream.features.resolve import Resolution
from ttsstream.features.utterance import REFERENCE, Utterance
from ttsstream.loading.padding import ArrayWidth, ArrayWidths, Lengths, RowLengths
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import FixedShape, Shape, Shapes, round_up
from ttsstream.recipe.model import Recipe


def longest(lengths: RowLengths) -> Lengths:
    """Return the greatest length on each axis."""
    return {axis: max(each) for axis, each in lengths.items()}


def name_longest(rows: Sequence[Utterance], lengths: RowLengths, axis: Axis) -> str:
    """Name the row that is the longest on an axis, for a message."""
    row = rows[lengths[axis].index(max(lengths[axis]))]
    return f"{row.key} ({row.sample.details['audio']})"


def padded_lengths(rows: Sequence[Utterance], lengths: RowLengths, shape: Shape | None, plan: Plan) -> Lengths:
    """Return what these rows are padded to, or refuse one that the user's code has made too long for the plan."""
    options, recipe, most = plan.options, plan.population.recipe, longest(lengths)
    frames = round_up(most["frames"], options.shapes.frame_multiple)
    room = frames
    if shape:
        room = shape.frames
    elif options.max_frames and not recipe.batch.length_of:
        room = options.max_frames // len(rows)
    if frames > room:
        raise SettingsError(
            f"Hooks.audio made {name_longest(rows, lengths, 'frames')} {frames:,} frames long, but its batch has room "
            f"for {room:,}. Size batches by batch_size alone, or stretch clips with augment.changes, which the plan "
            "allows for."
        )
    if shape and most["tokens"] > shape.tokens:
        raise DataError(
            f"{name_longest(rows, lengths, 'tokens')} has {most['tokens']} tokens, but Shapes.max_tokens is "
            f"{options.shapes.max_tokens}. Raise it, or leave the utterance out with select.exclude_keys."
        )
    return round_lengths(most, shape, options.shapes, recipe)


def padded_reference_lengths(lengths: RowLengths, fixed: FixedShape | None, plan: Plan) -> Lengths:
    """Return what reference clips are padded to. Under fixed shapes that is the most there is, since any may come."""
    multiples, shape = plan.options.shapes, None
    if fixed:
        frames = round_up(plan.most_reference_frames, multiples.frame_multiple)
        tokens = fixed.widths.get(REFERENCE + TEXT, plan.fixed[-1].shape.tokens)
        shape = fixed.shape._replace(frames=frames, tokens=tokens)
    return round_lengths(longest(lengths), shape, multiples, plan.population.recipe.of_references())


class ArrayPadding:
    """Says what `Shapes` pads the user's arrays to under `batch.length_of`, or refuses one that it cannot fix."""

    def __init__(self, resolution: Resolution, shapes: Shapes) -> None:
        self._multiple, self._axes = shapes.frame_multiple, dict[Term, int]()
        counted = {term.name for term in resolution.request.length_terms}
        if not (counted and (shapes.max_shapes or shapes.frame_multiple > 1)):
            return
        # Arrays that are not counted get the multiple too, so that labels stay as long as their inputs.
        for prefix, each in zip(("", REFERENCE), resolution.with_reference, strict=False):
            for source in each.columns:
                name, column = prefix + source, each.request.columns[source]
                if name not in counted and None not in column.shape:
                    continue
                if name not in counted and shapes.max_shapes:
                    raise SettingsError(
                        f"Shapes.max_shapes cannot fix the shape of {name!r}, which batch.length_of does not name. "
                        "Add it there, if only with a weight of 0, or leave it out of the batch."
                    )
                self._axes[Term(name, source)] = padded_axis(source, column)

    def widths(self, fixed: FixedShape | None, *, of_references: bool = False) -> ArrayWidths:
        return {
            term.source: ArrayWidth(axis, fixed.widths[term.name] if fixed else 0, self._multiple)
            for term, axis in self._axes.items()
            if term.is_reference == of_references
        }


def round_lengths(most: Lengths, shape: Shape | None, multiples: Shapes, recipe: Recipe) -> Lengths:
    """Round the longest rows' lengths up to the batch's shape, or to the multiples that were asked for."""
    frames = round_up(most["frames"], multiples.frame_multiple)
    tokens = round_up(most["tokens"], multiples.token_multiple)
    if shape:
        frames, tokens = max(frames, shape.frames), max(tokens, shape.tokens)

    # Under Shapes the audio must not add shapes of its own, so it is padded to the most samples that give those frames.
    # Segments that are all of one length, and get no further frames, add no shape as they are.
    are_equal_segments = most["samples"] == recipe.segment.samples and recipe.segment.short != "keep"
    samples_vary = not are_equal_segments or frames > most["frames"]
    samples = most["samples"]
    if (shape or multiples.frame_multiple > 1) and samples_vary:
        samples = recipe.mel.most_samples(frames)
    return {"frames": frames, "tokens": tokens, "samples": samples}
