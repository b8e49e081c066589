"""From a mel back to audio without a model, after Griffin and Lim 1984. librosa does the work."""

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.mel import filterbank, hann_window
from ttsstream.errors import import_extra
from ttsstream.recipe.model import Mel

ROUNDS = 60
LOUDEST = 1e12  # far above any recording; a diverging model's mel would overflow float32


def griffin_lim(mel: NDArray[np.float32], sample_rate: int, settings: Mel) -> NDArray[np.float32]:
    """Return audio [samples] whose mel is close to `mel` [n_mels, frames], which is as a batch has it."""
    librosa = import_extra("librosa", "librosa", "Griffin-Lim")
    bands = mel.astype(np.float64) * settings.std + settings.mean
    if settings.compression != "none":
        bands = np.exp(bands.clip(max=np.log(LOUDEST))) - (settings.compression == "log1p")
    # The filters are the recipe's own, so least squares serves every scale and norm.
    spectrum = np.linalg.pinv(filterbank(sample_rate, settings), 1e-4) @ bands
    magnitudes = spectrum.clip(0, LOUDEST).astype(np.float32) ** (1 / settings.power)
    framing = {"n_fft": settings.n_fft, "hop_length": settings.hop_length, "window": hann_window(settings)}
    # Silent frames at both ends give the first and the last samples as many windows as all others have.
    edge = -(-settings.n_fft // settings.hop_length)
    padded = np.pad(magnitudes, ((0, 0), (edge, edge)))
    audio = librosa.griffinlim(padded, n_iter=ROUNDS, center=False, random_state=0, **framing)
    start = edge * settings.hop_length + settings.margin
    return np.asarray(audio[start : start + mel.shape[1] * settings.hop_length], np.float32)
