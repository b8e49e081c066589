"""Makes sure that a contender does the same work as ttsstream's host path."""

from collections.abc import Mapping
from typing import Any

import soundfile
import torch

from benchmarks.compare.setups import Setup

MEL_TOLERANCE, TOLERANCE = 5e-3, 1e-4  # the log enlarges the rounding errors of the quietest bands


def check(batch: Mapping[str, Any], setup: Setup) -> None:
    """Raise unless each row, with its padding, equals the host path's. A raw batch must hold each clip's samples."""
    expected = torch.load(setup.corpus.folder / "expected.pt", weights_only=True)
    for row, idx in enumerate(batch["idx"].tolist()):
        item = expected[idx % len(expected)]
        item = item | {"output_lengths": torch.tensor(len(item["f0"]))}
        if setup.contender.variant == "exact":
            del item["attn_prior"]
        elif setup.contender.on_device:
            audio = torch.from_numpy(soundfile.read(setup.corpus.rows[idx].path, dtype="int16")[0])
            item = {"audio": audio, "text": item["text"], "output_lengths": item["output_lengths"]}
        for name, tensor in item.items():
            padded = torch.zeros_like(batch[name][row])
            padded[tuple(map(slice, tensor.shape))] = tensor
            if not torch.allclose(batch[name][row], padded, rtol=0, atol=MEL_TOLERANCE if name == "mel" else TOLERANCE):
                raise ValueError(f"{setup.contender.label}: {name} of row {idx} differs from the host path's.")
