"""One utterance, ready to be padded into a batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Utterance:
    key: str
    idx: int
    audiopath: str
    text_raw: str
    language: str
    corpus: str
    speaker_id: int
    accent_id: int
    statistics: dict[str, float]  # the speaker's, under the batch's names
    tokens: NDArray[np.int64]  # [P]
    audio: NDArray[np.float32]  # [samples]; empty if the batch has no place for it
    mel: NDArray[np.float32]  # [n_mels, T]
    contours: dict[str, NDArray[np.float32]]  # each [T], under the batch's names
    prior: NDArray[np.float32] | None  # [T, P]
    extras: dict[str, str | NDArray[Any]]  # the user's own columns
    augmentation_failed: bool
