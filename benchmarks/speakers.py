"""Start-up time and memory with very many speakers, beside the same made-up index with one.

python -m benchmarks.speakers [SPEAKERS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.made_up import made_up_index, publish_made_up
from benchmarks.scale import BATCH_SIZE, READABLE, in_new_process, seconds_to_batch, steady_memory
from ttsstream.plan.buckets import Population
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.state import Position
from ttsstream.recipe.model import Recipe


def build(folder: Path, utterances: int, speakers: int) -> None:
    index = made_up_index(np.random.default_rng(1).uniform(1, 10, utterances))
    batches = Plan(Population(index, Recipe(), None), PlanOptions(batch_size=BATCH_SIZE, max_frames=None)).batches(
        Position(), 0
    )
    publish_made_up(folder, index, [idx for _ in range(READABLE) for idx in next(batches).records["idx"]], speakers)


def main(many: int) -> None:
    memory = {}
    for speakers in (1, many):
        with tempfile.TemporaryDirectory() as name:
            in_new_process(build, Path(name), many, speakers)
            seconds = sorted(in_new_process(seconds_to_batch, Path(name), 0, 0, None) for _ in range(3))
            memory[speakers] = in_new_process(steady_memory, Path(name), 0, None)
            print(
                f"{many:,} utterances by {speakers:,}: first batch {seconds[1]:.2f} s "
                f"({seconds[0]:.2f} to {seconds[2]:.2f}), "
                f"{memory[speakers] / 1e6:,.0f} MB, a manifest of {Path(name, 'manifest.json').stat().st_size:,} B"
            )
    print(f"{(memory[many] - memory[1]) / many:.0f} B for each speaker")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500_000)
