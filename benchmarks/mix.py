"""Start-up time and memory of a mix of five made-up datasets.

python -m benchmarks.mix [UTTERANCES]
"""

import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.made_up import made_up_index, publish_made_up
from benchmarks.scale import BASELINE, BATCH_SIZE, READABLE, in_new_process, seconds_to_batch, steady_memory
from ttsstream.data.open import open_dataset
from ttsstream.data.selection import Selection
from ttsstream.data.view import View
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.state import Position

DATASETS = 5


def build(folder: Path, each: int) -> dict[str, Path]:
    """One folder stands for all five, which are read and held each by itself."""
    index, urls = made_up_index(np.random.default_rng(1).uniform(1, 10, each)), dict.fromkeys("abcde", folder)
    publish_made_up(folder, index)
    plan = Selection(View(open_dataset(urls)), "train").plan(PlanOptions(batch_size=BATCH_SIZE, max_frames=None))
    wanted = [idx % each for batch in islice(plan.batches(Position(), 0), READABLE) for idx in batch.records["idx"]]
    publish_made_up(folder, index, [index["idx"][0], *wanted])
    return urls


def main(utterances: int) -> None:
    memory: dict[int, int] = {}
    for count in (BASELINE, utterances):
        with tempfile.TemporaryDirectory() as name:
            urls = in_new_process(build, Path(name), count // DATASETS)
            seconds = sorted(in_new_process(seconds_to_batch, urls, 0, 0, None) for _ in range(3 if memory else 1))
            memory[count] = in_new_process(steady_memory, urls, 0, None)
            times = ", ".join(f"{each:.1f}" for each in seconds)
            print(f"{count:,} utterances: first batch in {times} s, {memory[count] / 1e6:,.0f} MB", flush=True)
    print(f"{(memory[utterances] - memory[BASELINE]) / (utterances - BASELINE):.1f} B for each further utterance")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000_000)
