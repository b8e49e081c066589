"""The user's tokenizer and hooks, run under generators that are seeded for each utterance."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from ttsstream.errors import SettingsError
from ttsstream.features.featurizer import NoUserCode


class TextProcessor(Protocol):
    def encode_text(self, text: str, *, language: str, is_phonemized: bool) -> Any: ...


Tokenizer = Callable[[str], Any] | TextProcessor


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Callables from a float32 tensor to a tensor or an array, which run on each utterance."""

    audio: Callable[[torch.Tensor], Any] | None = None  # on [samples], before the mel is made
    mel: Callable[[torch.Tensor], Any] | None = None  # on [n_mels, frames], after energy is taken
    track_f0: bool = False  # again after the audio hook; a change of length always does that

    def __post_init__(self) -> None:
        for name in ("audio", "mel"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise SettingsError(f"Hooks.{name} is {getattr(self, name)!r:.80}. Give a callable on a tensor.")


class UserCode(NoUserCode):
    def __init__(self, tokenizer: Tokenizer | None, hooks: Hooks | None = None) -> None:
        if not (tokenizer is None or callable(tokenizer) or hasattr(tokenizer, "encode_text")):
            raise SettingsError(
                f"tokenizer is {tokenizer!r:.80}. Give a callable on text, or an object with encode_text."
            )
        self.tokenizer, self._hooks = tokenizer, hooks or Hooks()
        self.track_f0 = self._hooks.track_f0
        self.changes_audio = self._hooks.audio is not None or self.track_f0
        self.seeds_generators = tokenizer is not None or self._hooks != Hooks()
        self.pad = pad if isinstance(pad := getattr(tokenizer, "pad", 0), int) else 0

    @contextmanager
    def generators_kept(self) -> Iterator[None]:
        """Without workers, the trainer's own draws must not notice the seeding."""
        if not self.seeds_generators:
            yield
            return
        python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            torch.set_rng_state(torch_state)

    def tokens(self, text: str, language: str, phonemized: bool, name: str, key: int) -> NDArray[np.int64] | None:
        if self.tokenizer is None:
            return None
        _seed(key)
        if hasattr(self.tokenizer, "encode_text"):
            result = self.tokenizer.encode_text(text, language=language, is_phonemized=phonemized)
        else:
            result = self.tokenizer(text)
        tokens = _array(list(result) if isinstance(result, bytes) else result)
        if tokens.ndim != 1 or not len(tokens) or tokens.dtype.kind not in "iu":
            raise SettingsError(
                f"The tokenizer returned {result!r:.80} for {name}, {text!r:.80}. "
                "It must return a flat sequence of one or more integer ids."
            )
        return tokens.astype(np.int64)

    def hooked(self, place: str, values: NDArray[np.float32], name: str, key: int) -> NDArray[np.float32]:
        if (hook := getattr(self._hooks, place)) is None:
            return values
        _seed(key)
        result = hook(torch.tensor(values))
        changed = _array(result)
        changed = changed[0] if changed.shape[:1] == (1,) and changed.ndim > values.ndim else changed
        fits = changed.shape == values.shape if place == "mel" else changed.ndim == 1 and len(changed) > 1
        if not fits or changed.dtype.kind != "f" or not np.isfinite(changed).all():
            wanted = list(values.shape) if place == "mel" else "[samples]"
            raise SettingsError(
                f"Hooks.{place} returned {changed.dtype} {list(changed.shape)} for {name}. "
                f"It must return finite floats of the shape {wanted}."
            )
        return np.ascontiguousarray(changed, np.float32)


def _seed(key: int) -> None:
    random.seed(key)
    np.random.seed(divmod(key, 2**32))
    torch.default_generator.manual_seed(key)


def _array(result: Any) -> NDArray[Any]:
    try:
        return np.asarray(result.detach().cpu() if torch.is_tensor(result) else result)
    except ValueError:  # ragged
        return np.empty(0, object)
