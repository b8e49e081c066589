"""ttsstream with its default settings, but for the peers' interpolated prior."""

from dataclasses import replace
from itertools import islice
from typing import Any

from benchmarks.compare.setups import Setup
from benchmarks.corpus import BATCH_SIZE
from ttsstream import Sampling, Storage, TTSDataset, TTSLoader

RESUMES_BY = "the loader's state"
BATCHES_AHEAD = 10
ENDLESS_STEPS = 100_000  # an epoch of these is a window that walks on through the data
RECIPES: dict[str, dict[str, Any]] = {  # of the workloads. Audio was indexed under `f5`.
    "f5": {},
    "vocos": {"config": "vocos"},
    "tokens": {"overrides": {"batch.fields": ["text", "codes"]}},
}


def loader(setup: Setup, endless: bool) -> TTSLoader:
    contender, corpus = setup.contender, setup.corpus
    storage = Storage(
        options={"endpoint_url": endpoint} if (endpoint := corpus.endpoints.get(contender.source)) else {},
        cache_dir=corpus.folder / "cache" if contender.source == "cache" else None,
    )
    if corpus.workload:
        recipe = RECIPES[corpus.workload.task]
    else:
        recipe = {} if contender.variant == "exact" else {"overrides": {"prior.kind": "radmmm"}}
    data = TTSDataset(
        setup.place("packed" if contender.variant == "packed" else "ours"),
        batch_size=BATCH_SIZE,
        features="device" if contender.on_device else "host",
        sampling=Sampling(steps_per_epoch=ENDLESS_STEPS if endless else None, run_length=contender.run_length),
        storage=replace(storage, hedge_share=0) if contender.variant == "unhedged" else storage,
        **recipe,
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
