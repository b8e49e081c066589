"""One utterance, ready for its features to be made on the host or on a device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = dict[str, Any]  # one row's arrays and numbers, under the batch's names


@dataclass(frozen=True, kw_only=True)
class Utterance:
    key: str
    idx: int
    sweep: int  # with `idx`, it keys the random draws
    audiopath: str
    text_raw: str
    language: str
    corpus: str
    voice: str  # the speaker's name in the frontend
    speaker_id: int
    accent_id: int
    statistics: dict[str, float]  # the speaker's, under the batch's names
    tokens: NDArray[np.int64]
    audio: NDArray[np.int16] | NDArray[np.float32]  # as stored, unless augmentation or a hook may have changed it
    gain: float  # brings the audio to the recipe's level, within [-1, 1]
    frames: int
    pitch: NDArray[np.float32]  # [2, frames]: Hz with 0 for unvoiced, and the probability of voicing
    extras: dict[str, str | NDArray[Any]]  # the user's own columns
    augmentation_failed: bool
