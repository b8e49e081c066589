"""What the ranks measure in a step or a validation, and its total over all of them."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ttsstream.errors import some
from ttsstream_train.model.fastpitch import FastPitch


@dataclass
class Measures:
    """Sums over utterances, without the fillers that only keep the ranks in step."""

    sums: dict[str, float] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)
    non_finite: list[str] = field(default_factory=list)  # keys

    def count(self, batch: Mapping[str, Any], values: Mapping[str, torch.Tensor]) -> None:
        """Add a batch's real rows. Each of the values is [batch]."""
        columns = {"frames": batch["output_lengths"].float(), **values}
        rows = torch.stack(list(columns.values()), dim=1).tolist()
        for key, valid, row in zip(batch["keys"], batch["valid"].tolist(), rows, strict=True):
            if valid:
                non_finite = [] if math.isfinite(sum(row)) else [key]
                self.add(Measures(dict(zip(columns, row, strict=True)), [key], non_finite))

    def add(self, other: "Measures") -> None:
        for name, value in other.sums.items():
            self.sums[name] = self.sums.get(name, 0) + value
        self.keys += other.keys
        self.non_finite += other.non_finite

    def means(self) -> dict[str, float]:
        return {name: total / len(self.keys) for name, total in self.sums.items() if name != "frames"}

    def suspects(self) -> str:
        """Name the utterances whose loss was not finite, or all of them if only the gradient was not."""
        return some(self.non_finite or self.keys)

    def digest(self) -> str:
        """Return a hash of the utterances' keys, which does not depend on how the ranks shared them."""
        return hashlib.sha256("\n".join(sorted(self.keys)).encode()).hexdigest()[:16]


class Example(NamedTuple):
    """One utterance of a validation, to look at and to listen to."""

    key: str
    alignment: NDArray[np.float32]  # [frames, tokens]
    true_mel: NDArray[np.float32]  # [n_mels, frames]
    spoken_mel: NDArray[np.float32]  # from the text alone

    @classmethod
    def of(cls, batch: Mapping[str, Any], alignments: torch.Tensor, model: FastPitch) -> "Example":
        """Take the batch's first row."""
        frames, tokens = batch["output_lengths"][0], batch["input_lengths"][0]
        spoken = model.synthesize(batch["text"][0, :tokens], int(batch["speaker_ids"][0]))
        tensors = alignments[0, :frames, :tokens], batch["mel"][0, :, :frames], spoken
        return cls(batch["keys"][0], *(tensor.float().cpu().numpy() for tensor in tensors))
