"""What a checkpoint of this trainer holds, and the model that it gives."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch

from ttsstream import Checkpoints, DataError, Frontend, SettingsError
from ttsstream_train.model.fastpitch import FastPitch
from ttsstream_train.presets import Size

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    step: int
    settings: dict[str, Any]
    size: dict[str, Any]
    weights: dict[str, torch.Tensor]
    moments: dict[str, torch.Tensor]  # the optimizer's
    loader: dict[str, Any]
    frontend: dict[str, Any]
    scaler: dict[str, Any] | None = None  # float16's

    def as_state(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **vars(self)}

    @classmethod
    def from_state(cls, saved: Mapping[str, Any], url: str) -> "Checkpoint":
        """Return the checkpoint that was loaded from `url`, or refuse a newer one or another trainer's."""
        if saved.get("format_version", 0) > FORMAT_VERSION:
            raise SettingsError(
                f"The checkpoint in {url} has format version {saved['format_version']}, and this ttsstream reads up "
                f"to {FORMAT_VERSION}. Upgrade ttsstream."
            )
        try:
            return cls(**{field.name: saved[field.name] for field in fields(cls) if field.name in saved})
        except TypeError:
            raise DataError(f"{url} holds no checkpoint of ttsstream-train. Give a run of this trainer.") from None

    def model(self, frontend: Frontend) -> FastPitch:
        """Return the saved model, grown to the frontend's tables. A new speaker starts as the known ones' mean."""
        model = new_model(Size(**self.size), frontend, energy=self.settings["energy"])
        weights, fresh = dict(self.weights), model.state_dict()
        fresh["speakers.weight"][:] = weights["speakers.weight"].mean(0)
        for name in ("symbols.weight", "speakers.weight"):
            weights[name] = torch.cat([weights[name], fresh[name][len(weights[name]) :]])
        model.load_state_dict(weights)
        return model


def new_model(size: Size, frontend: Frontend, *, energy: bool) -> FastPitch:
    symbols, n_mels = len(frontend.symbols), frontend.recipe.mel.n_mels
    return FastPitch(size, symbols=symbols, speakers=frontend.num_speakers, n_mels=n_mels, energy=energy)


def load_given(url: str) -> Checkpoint:
    """Return the checkpoint that a user named: a .pt file, or a run's newest."""
    saved = Checkpoints.load_file(url) if url.endswith(".pt") else Checkpoints(url).load()
    if saved is None:
        raise SettingsError(f"There is no checkpoint at {url}. Give a run's folder, or a .pt file in its checkpoints/.")
    return Checkpoint.from_state(saved, url)


def load_model(url: str) -> tuple[FastPitch, Frontend]:
    """Return the model that a user named, ready to speak."""
    saved = load_given(url)
    frontend = Frontend.from_state_dict(saved.frontend)
    return saved.model(frontend).eval(), frontend
