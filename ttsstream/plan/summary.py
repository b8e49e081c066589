"""Figures about an epoch over all ranks."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from ttsstream.format.records import Index, ranges_of
from ttsstream.plan.epochs import Plan, PlannedBatch
from ttsstream.plan.options import Shape, round_up
from ttsstream.plan.partition import Integers
from ttsstream.plan.state import Position
from ttsstream.plan.widths import LENGTH, padded_sum


def every_batch(plan: Plan, epoch: int, step: int = 0) -> Iterator[PlannedBatch]:
    """Yield all ranks' batches from a step on: by step, then micro-step, then rank."""
    # One rank that accumulates them all has the same slots in the same order.
    alone = plan.with_options(world_size=1, accumulation=plan.options.slots)
    return alone.batches(Position(epoch=epoch, step=step), rank=0)


def summarize(plan: Plan, epoch: int) -> dict[str, Any]:
    """Return the figures of an epoch that `ttsstream plan` prints: its steps, padding, reads and buckets."""
    totals: Counter[str] = Counter()
    shapes: set[Shape] = set()
    batches = every_batch(plan, epoch)
    while step := list(islice(batches, plan.options.slots)):
        longest = 0
        for batch in step:
            records, valid, recipe = batch.records, batch.valid, plan.population.recipe
            frames = records["length"] if recipe.batch.length_of else recipe.frames(recipe.samples_of(records))
            ranges = ranges_of(batch.fetched)
            shape = plan.budgeted_shape(batch.fixed) if batch.fixed else _shape_of(records, frames, plan)
            shapes.add(shape)
            longest = max(longest, shape.frames)
            totals.update(
                utterances=valid,
                fillers=len(records) - valid,
                frames=int(frames[:valid].sum()),
                padded=shape.utterances * shape.frames,
                speakers=len(np.unique(records["speaker"])),
                fetched=len(np.unique(batch.fetched["idx"])),
                requests=len(ranges),
                bytes=sum(end - start for _, start, end in ranges),
            )
        totals["padded_to_step"] += longest * sum(len(batch.records) for batch in step)
    return {
        "epoch": epoch,
        "selected": len(plan.population.index),
        **{name: totals[name] for name in ("utterances", "fillers", "requests", "bytes")},
        "steps": plan.steps,
        "batches_per_rank": plan.batches_per_epoch,
        "padding": 1 - totals["frames"] / totals["padded"],
        "step_padding": 1 - totals["frames"] / totals["padded_to_step"],
        "distinct_shapes": len(shapes),
        "largest_shape": max(shapes, key=lambda shape: (shape.utterances * shape.frames, shape.tokens)),
        "fixed_shapes": plan.shapes,
        "speakers_per_batch": totals["speakers"] / (plan.steps * plan.options.slots),
        "mean_run": totals["fetched"] / totals["requests"],
        "buckets": [
            {"max_frames": int(edge), "utterances": int(count), "global_batch": int(size)}
            for edge, count, size in zip(plan.buckets.edges, plan.buckets.counts, plan.global_batches, strict=True)
        ],
    }


def _shape_of(records: Index, frames: Integers, plan: Plan) -> Shape:
    """Return what a batch without a fixed shape is padded to, with the frames that the budget counts."""
    shapes, weights = plan.options.shapes, plan.population.recipe.batch.length_weights
    padded = round_up(frames.max(), shapes.frame_multiple)
    if weights:
        padded = padded_sum({name: records[LENGTH + name].max() for name in weights}, weights, shapes)
    return Shape(len(records), int(padded), round_up(int(records["tokens"].max()), shapes.token_multiple))
