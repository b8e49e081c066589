"""The user's tokenizer and hooks, run under generators that are seeded for each utterance."""

import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ttsstream.errors import SettingsError

if TYPE_CHECKING:
    from torch import Tensor


class TextProcessor(Protocol):
    """A tokenizer in RAD-MMM's form."""

    def encode_text(self, text: str, *, language: str, is_phonemized: bool) -> Any: ...


Tokenizer = Callable[[str], Any] | TextProcessor


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Your own transforms and features, which the loader runs on each utterance.

    Pass a Hooks object to `TTSDataset(hooks=...)`. The hooks run on every split, so leave your augmentations out of the
    validation dataset.

    Before a hook runs, the loader seeds the global random generators of Python, NumPy and torch from the dataset's
    seed, the epoch and the utterance. A random hook therefore gives the same result after a resume. If your workers are
    spawned and not forked, the hooks must be picklable, so they cannot be lambdas.

    Args:
        audio: A function that changes the waveform. It takes a float32 tensor [samples], after the recipe's gain and
            augmentation, and returns a tensor or an array [samples]. The function may change the length. It is an error
            if the clip then exceeds `max_frames` or a fixed shape.
        mel: A function that changes the mel. It takes a float32 tensor [n_mels, frames], and returns a tensor or an
            array of the same shape. It runs after `mel.noise` is added and after the energy is computed. It cannot be
            used with `features="device"`.
        track_f0: Whether to track f0 again after the `audio` hook. Set it to True if your hook changes the pitch. If
            the hook changes the clip's length, f0 is always tracked again.
        features: A dict from names to functions, each of which adds a key to the batch. A function takes an
            `Utterance`, and returns an array, a tensor, a number or a string. The batch holds the arrays under `NAME`,
            as float32, int64 or bool, and padded on every axis. `NAME_shape` [rows, axes] holds their shapes without
            padding. The functions always run on the CPU. So if a function reads the mel, the CPU computes that mel even
            with `features="device"`.

    Raises:
        SettingsError: A hook is not callable. During iteration, this error is raised if a hook returns the wrong type
            or shape, or if a function in `features` fails.

    Example:
        >>> def flux(utterance):  # how much the mel changes from each frame to the next
        ...     return abs(utterance["mel"][:, 1:] - utterance["mel"][:, :-1]).mean(0)
        >>> data = TTSDataset("data/multi", batch_size=8, hooks=Hooks(features={"flux": flux}))
        >>> batch = next(iter(data))
        >>> batch["flux_shape"][:, 0].equal(batch["output_lengths"] - 1)
        True
    """

    audio: "Callable[[Tensor], Any] | None" = None
    mel: "Callable[[Tensor], Any] | None" = None
    track_f0: bool = False
    features: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in ("audio", "mel"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise SettingsError(f"Hooks.{name} is {getattr(self, name)!r:.80}. Give a callable on a tensor.")
        if not isinstance(self.features, Mapping | None):
            raise SettingsError(f'Hooks.features is {self.features!r:.80}. Give a dict, such as {{"flux": function}}.')
        object.__setattr__(self, "features", dict(self.features or {}))
        for name, function in self.features.items():
            if not isinstance(name, str) or name[:1] in ("", "_") or not callable(function):
                raise SettingsError(
                    f"Hooks.features has {name!r}: {function!r:.80}. "
                    "Give a name that does not start with _, and a callable on an Utterance."
                )


class UserCode:
    """Runs a tokenizer and hooks with seeded generators, and checks what they return."""

    def __init__(self, tokenizer: Tokenizer | None = None, hooks: Hooks | None = None) -> None:
        if not (tokenizer is None or callable(tokenizer) or hasattr(tokenizer, "encode_text")):
            raise SettingsError(
                f"tokenizer is {tokenizer!r:.80}. Give a callable on text, or an object with encode_text."
            )
        self.tokenizer: Any = tokenizer
        self.hooks = hooks or Hooks()
        self.changes_audio = self.hooks.audio is not None or self.hooks.track_f0
        self.runs = tokenizer is not None or self.hooks != Hooks()
        self.pad = pad if isinstance(pad := getattr(tokenizer, "pad", 0), int) else 0

    def tokens(self, text: str, language: str, phonemized: bool, name: str, key: int) -> NDArray[np.int64]:
        """Return the tokenizer's ids for the text of the utterance `name`, with the generators seeded by `key`."""
        with seeded(key):
            if hasattr(self.tokenizer, "encode_text"):
                result = self.tokenizer.encode_text(text, language=language, is_phonemized=phonemized)
            else:
                result = self.tokenizer(text)
        tokens = as_array(list(result) if isinstance(result, bytes) else result)
        if tokens.ndim != 1 or not len(tokens) or tokens.dtype.kind not in "iu":
            raise SettingsError(
                f"The tokenizer returned {result!r:.80} for {name}, {text!r:.80}. "
                "It must return a flat sequence of one or more integer ids."
            )
        return tokens.astype(np.int64)

    def run_hook(self, place: str, values: NDArray[np.float32], name: str, key: int) -> NDArray[np.float32]:
        """Return what the "audio" or the "mel" hook makes of an utterance's values, or those if there is no hook."""
        if (hook := getattr(self.hooks, place)) is None:
            return values
        import torch  # late: the commands run no user code, and start without it

        with seeded(key):
            changed = as_array(hook(torch.tensor(values)))
        if changed.ndim > values.ndim and len(changed) == 1:  # a batch of one, or a single channel
            changed = changed[0]
        if place == "mel":
            fits, wanted = changed.shape == values.shape, str(list(values.shape))
        else:
            fits, wanted = changed.ndim == 1 and len(changed) > 1, "[samples]"
        if not fits or changed.dtype.kind != "f" or not np.isfinite(changed).all():
            raise SettingsError(
                f"Hooks.{place} returned {changed.dtype} {list(changed.shape)} for {name}. "
                f"It must return finite floats of the shape {wanted}."
            )
        return np.array(changed, np.float32, order="C")  # a copy, since the hook may fill one array again and again


@contextmanager
def seeded(key: int) -> Iterator[None]:
    """Seed the global generators, and put them back: neither the trainer nor a feature around this one may notice."""
    with generators_restored():
        seed_generators(key)
        yield


def seed_generators(key: int) -> None:
    random.seed(key)
    np.random.seed(divmod(key, 2**32))
    if torch := sys.modules.get("torch"):  # the converter has it only if the user's code does
        torch.default_generator.manual_seed(key)


@contextmanager
def generators_restored() -> Iterator[None]:
    """Put the global generators back afterwards. That takes longer than seeding them."""
    torch = sys.modules.get("torch")
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)


def as_array(result: Any) -> NDArray[Any]:
    """Return a tensor, a list or a number as an array. What is ragged gives an empty array of objects."""
    if hasattr(result, "detach"):
        result = result.detach().cpu()
        result = result.float() if result.is_floating_point() else result  # NumPy has no bfloat16
    try:
        return np.asarray(result)
    except ValueError:
        return np.empty(0, object)


def imported(name: str, argument: str) -> Any:
    """Return the function that a flag names as MODULE:FUNCTION. `argument` says what it is to take."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # as `python -m` has it
    try:
        function = resolve_name(name)
    except Exception as error:  # importing runs the user's code
        raise SettingsError(
            f"Cannot import {name}: {type(error).__name__}: {error}. "
            "Give MODULE:FUNCTION, of a module that is installed or in this folder."
        ) from None
    if not callable(function):
        raise SettingsError(f"{name} is no function. Give one that takes {argument}.")
    return function
