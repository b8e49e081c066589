"""DeviceFeatures: finishes the raw batches of `features="device"` on an accelerator."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from ttsstream.dataset import TTSDataset
from ttsstream.dsp import batched
from ttsstream.errors import SettingsError
from ttsstream.layouts.layout import plain
from ttsstream.runtime.transfer import moved

WITH_FFT = ("cpu", "cuda")


class DeviceFeatures(torch.nn.Module):
    """Turns a raw batch into the batch that `features="host"` gives. It has no weights, and never waits for its device.

    `real_only` avoids FFTs and complex numbers. By default it is on for all devices but CPUs and CUDA's.
    """

    def __init__(self, data: TTSDataset, *, real_only: bool | None = None) -> None:
        super().__init__()
        if not isinstance(data, TTSDataset) or data._features != "device":
            raise SettingsError('DeviceFeatures finishes raw batches. Give it a TTSDataset(..., features="device").')
        self._layout, self._real_only = data._pipeline.layout, real_only
        self._marker = torch.empty(0)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "DeviceFeatures":
        """Follow `to(device)` without a buffer, which DistributedDataParallel would broadcast at each step."""
        self._marker = fn(self._marker)
        return self

    def forward(self, batch: Mapping[str, Any]) -> Any:
        """Compute on this module's device; or, while that is the CPU, on the batch's."""
        self._check(batch)
        device = batch["audio"].device if self._marker.is_cpu else self._marker.device
        raw = moved(dict(batch), device)
        with _in_float32(device):
            features = self._features(raw, device.type not in WITH_FFT if self._real_only is None else self._real_only)
        finished = {name: value for name, value in raw.items() if name not in ("audio", "audio_lengths")} | features
        return plain(self._layout.arrange(finished))

    def _check(self, batch: Any) -> None:
        if not isinstance(batch, Mapping) or "_made_for" not in batch:
            raise SettingsError(
                'DeviceFeatures needs a whole raw batch of a TTSDataset(..., features="device"), with the entries that '
                "start with _. This one is finished already, or has lost some."
            )
        if batch["_made_for"] != self._layout.fingerprint:
            raise SettingsError(
                "This batch comes from a dataset with other features or another layout than DeviceFeatures was made "
                "for. Make one for each dataset, after any load_state_dict."
            )
        if batch["_gain"].dtype != torch.float32:
            raise SettingsError(
                f"The raw batch was cast to {batch['_gain'].dtype}, which would spoil the features. "
                'Call DeviceFeatures before the cast, train under autocast, or use features="host".'
            )

    def _features(self, raw: dict[str, Any], real_only: bool) -> dict[str, Tensor]:
        recipe, lengths = self._layout.recipe, raw["output_lengths"]
        audio = raw["audio"].float() * raw["_gain"][:, None]
        mel = batched.log_mel(audio, raw["audio_lengths"], recipe.audio.sample_rate, recipe.mel, real_only)
        for row, (key, frames, level) in enumerate(raw.get("_noise", ())):
            generator = torch.Generator(mel.device).manual_seed(key)  # a row's own, so its batch makes no difference
            mel[row, :, :frames] += mel.new_empty(len(mel[row]), frames).normal_(std=level, generator=generator)
        by_frame = {"mel": mel} | self._contours(raw, mel)
        features = {name: batched.masked(values, lengths) for name, values in by_frame.items()}
        if recipe.prior.kind != "none":
            features["attn_prior"] = self._prior(raw, (mel.shape[2], raw["text"].shape[1]))
        if self._layout.has_audio:
            features |= {"audio": audio[:, None], "audio_lengths": raw["audio_lengths"]}
        return features

    def _contours(self, raw: dict[str, Any], mel: Tensor) -> dict[str, Tensor]:
        recipe, contours = self._layout.recipe, {}
        if recipe.f0.scale != "none":
            hertz, contours["p_voiced"] = raw["_pitch"].unbind(1)
            contours["f0"] = batched.scaled_f0(hertz, recipe.f0, mean=raw["_f0_mean"], std=raw["_f0_std"])
            contours["voiced_mask"] = (hertz > 0).float()
        if recipe.energy.kind != "none":
            contours["energy_avg"] = energy = batched.energy(mel, recipe.energy.kind)
            if recipe.energy.standardize:
                mean, std = raw["speaker_energy_mean"], raw["speaker_energy_std"]
                contours["energy_avg"] = batched.standardized(energy, mean, std, raw["_pitch"][:, 0] > 0)
        return contours

    def _prior(self, raw: dict[str, Any], size: tuple[int, int]) -> Tensor:
        settings, frames, tokens = self._layout.recipe.prior, raw["output_lengths"], raw["input_lengths"]
        if settings.kind == "exact":
            prior = batched.beta_binomial(frames, tokens - 1, settings.scaling, size)
        else:
            coarse = raw["_coarse_frames"], raw["_coarse_tokens"]
            prior = batched.interpolated_prior(settings.kind, coarse, (frames, tokens), size)
        if settings.kind == "fastpitch":
            prior, frames = batched.masked(prior, raw["_kept_tokens"]), raw["_kept_frames"]
        return batched.masked(prior, frames, axis=1).contiguous()


@contextmanager
def _in_float32(device: torch.device) -> Iterator[None]:
    """Suspend autocast, and the TF32 or bfloat16 that a trainer may have allowed in float32's matrix products."""
    with ExitStack() as stack:
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        backends: Any = torch.backends
        for backend in (backends.cuda.matmul, backends.mkldnn.matmul) if hasattr(backends, "fp32_precision") else ():
            stack.callback(_restore_precision, backend, backend.fp32_precision)
        try:
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        except RuntimeError:  # it was set for single backends, as torch allows from 2.9 on
            backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "ieee"
        yield


def _restore_precision(backend: Any, precision: str) -> None:
    backend.fp32_precision = "none"  # inherits it, as it may have done before
    if backend.fp32_precision != precision:
        backend.fp32_precision = precision
