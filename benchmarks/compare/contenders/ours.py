"""ttsstream with its default settings, but for the peers' interpolated prior."""

from itertools import islice
from typing import Any

from benchmarks.compare.setups import Setup
from benchmarks.corpus import BATCH_SIZE
from ttsstream import Sampling, Storage, TTSDataset, TTSLoader

RESUMES_BY = "the loader's state"
ENDLESS_STEPS = 100_000  # an epoch of these is a window that walks on through the data


def loader(setup: Setup, endless: bool) -> TTSLoader:
    contender, corpus = setup.contender, setup.corpus
    data = TTSDataset(
        corpus.folder / "ours" if contender.source == "disk" else corpus.s3_url,
        batch_size=BATCH_SIZE,
        features="device" if contender.on_device else "host",
        overrides={} if contender.variant == "exact" else {"prior.kind": "radmmm"},
        sampling=Sampling(steps_per_epoch=ENDLESS_STEPS if endless else None, run_length=contender.run_length),
        storage=Storage(cache_dir=corpus.folder / "cache" if contender.source == "cache" else None),
    )
    return TTSLoader(data, num_workers=contender.workers)


def state_after(setup: Setup, steps: int) -> Any:
    batches = loader(setup, endless=False)
    for _ in islice(batches, steps):
        pass
    return batches.state_dict()


def resumed(setup: Setup, state: Any) -> TTSLoader:
    batches = loader(setup, endless=False)
    batches.load_state_dict(state)
    return batches
