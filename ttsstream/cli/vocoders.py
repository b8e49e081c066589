"""What the commands turn a mel into sound with: Griffin-Lim, a TorchScript file, or a function."""

import io
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ttsstream.errors import DataError, SettingsError, import_extra

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from ttsstream.recipe.model import Recipe

GRIFFIN_LIM = "griffin-lim"
CHOICES = (
    f"Give {GRIFFIN_LIM}, a TorchScript file, or MODULE:FUNCTION. {GRIFFIN_LIM} needs the extra `librosa`. A "
    "TorchScript model or a function gets a tensor [1, n_mels, frames] on the CPU. It must return one row of "
    "audio at the recipe's sample rate, with full scale at 1."
)


class Vocoder:
    """Turns mels into audio. It loads its model at once, so that a wrong name is refused before any work."""

    def __init__(self, name: str, recipe: "Recipe") -> None:
        from ttsstream.dsp.mel import griffin_lim

        self._name, self.sample_rate = name, recipe.audio.sample_rate
        self._run: Callable[[Any], Any]
        if name == GRIFFIN_LIM:
            import_extra("librosa", "librosa", "Griffin-Lim")
            self._run = partial(griffin_lim, sample_rate=self.sample_rate, settings=recipe.mel)
        else:
            self._run = partial(self._run_users, _load(name))

    def __call__(self, mel: "NDArray[np.float32]") -> "NDArray[np.float32]":
        """Return [samples] for [n_mels, frames]. What would clip is turned down."""
        import numpy as np

        if not np.isfinite(mel).all():
            raise DataError("The mel is not finite, so it has no sound. Use an earlier checkpoint.")
        audio = self._run(mel)
        return np.asarray(audio / max(1, np.abs(audio).max()), np.float32)

    def wav(self, mel: "NDArray[np.float32]") -> bytes:
        import soundfile

        from ttsstream.dsp.waveform import to_int16

        soundfile.write(file := io.BytesIO(), to_int16(self(mel)), self.sample_rate, format="WAV")
        return file.getvalue()

    def _run_users(self, function: Callable[[Any], Any], mel: "NDArray[np.float32]") -> Any:
        """Call a user's vocoder, and refuse a result that is not one row of audio."""
        import torch

        given = torch.tensor(mel)[None]
        try:
            with torch.no_grad():
                audio = torch.as_tensor(function(given)).detach().cpu()
        except Exception as error:  # it is the user's code
            cause = str(error).strip().rpartition("\n")[2]  # TorchScript's traceback comes first
            raise SettingsError(
                f"The vocoder {self._name} failed on a mel of {list(given.shape)}: {type(error).__name__}: {cause}. "
                "Give one that was trained on this recipe's mel, and that returns audio alone."
            ) from None
        if audio.squeeze().ndim != 1 or not (audio.numel() and audio.is_floating_point() and audio.isfinite().all()):
            raise SettingsError(
                f"The vocoder {self._name} returned {audio.dtype} {list(audio.shape)}. It must return one row of "
                "finite floats, with full scale at 1."
            )
        return audio.float().flatten().numpy()


def _load(name: str) -> Any:
    import torch

    from ttsstream.audio.user_code import imported

    if not os.path.isfile(name):
        if ":" not in name or "://" in name:
            raise SettingsError(f"--vocoder {name}: there is no such local file. {CHOICES}")
        return imported(name, "a mel")
    try:
        return torch.jit.load(name, map_location="cpu").eval()
    except (RuntimeError, ValueError):
        raise SettingsError(
            f"--vocoder {name} is no TorchScript file. Save the model with torch.jit.save, or load its checkpoint in "
            "a function of your own, and give MODULE:FUNCTION."
        ) from None
