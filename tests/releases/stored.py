"""Opens the datasets under format-2/ as its expected.json describes, and sums up their batches for comparison."""

from pathlib import Path

import numpy as np
import torch

from ttsstream import Sampling, Storage, TTSDataset, TTSLoader

FOLDER = Path(__file__).parent / "format-2"
TARS_WERE_AT = "/tmp/tars"  # when they were indexed
PARTS = 6


def open_dataset(options, **more):
    """Return the TTSDataset for JSON options, whose `data` is a dataset's folder, or a list or a dict of them."""
    options = dict(options, **more)
    data = options.pop("data")
    if isinstance(data, dict):
        url = {name: FOLDER / folder for name, folder in data.items()}
    elif isinstance(data, list):
        url = [FOLDER / folder for folder in data]
    else:
        url = FOLDER / data
    options["sampling"] = Sampling(**options.get("sampling", {}))
    return TTSDataset(url, storage=Storage(mirrors={TARS_WERE_AT: str(FOLDER / "tars")}), **options)


def open_loader(options, state=None, **more):
    loader = TTSLoader(open_dataset(options, **more))
    if state:
        loader.load_state_dict(state)
    return loader


def summarize(batch):
    """Return a batch's texts, ids and shapes as they are, and for each float tensor the means of six parts of it."""
    exact, close = {}, {}
    for name, value in batch.items():
        if name == "corpus":  # which the released batches do not have
            continue
        if not torch.is_tensor(value):
            exact[name] = value
        elif value.is_floating_point():
            exact[f"shape of {name}"] = list(value.shape)
            numbers = value.abs().double().flatten().numpy()
            close[name] = [round(part.mean(), 5) for part in np.array_split(numbers, min(PARTS, len(numbers)))]
        else:
            exact[name] = value.tolist()
    return {"exact": exact, "close": close}
