"""Checkpoints: single files of tensors and plain data, which appear whole or not at all."""

import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import torch

from ttsstream import DataError, Frontend, SettingsError, StorageError
from ttsstream.errors import MissingFileError
from ttsstream.storage.store import Store
from ttsstream_train.folder import RECORD, remove_unfinished, store_and_name
from ttsstream_train.model.fastpitch import FastPitch
from ttsstream_train.presets import Size

FORMAT_VERSION = 1
NAME = re.compile(r"checkpoints/step-(\d+)\.pt")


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

    def encode(self) -> bytes:
        buffer = io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION, **vars(self)}, buffer)
        return buffer.getvalue()

    @classmethod
    def decode(cls, content: bytes, url: str = "The checkpoint") -> "Checkpoint":
        """Return the checkpoint in these bytes, or refuse a damaged or a newer one."""
        try:
            # torch writes a CRC for each part of its zip file, and never checks one.
            if zipfile.ZipFile(io.BytesIO(content)).testzip():
                raise ValueError("a checksum does not match")
            saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
            if saved["format_version"] <= FORMAT_VERSION:
                return cls(**{field.name: saved[field.name] for field in fields(cls) if field.name in saved})
        except Exception as error:  # wrong bytes can raise nearly anything
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise DataError(f"{url} is damaged, or no checkpoint of ttsstream-train ({cause:.80}).") from None
        raise SettingsError(
            f"{url} has format version {saved['format_version']}, and this ttsstream reads up to {FORMAT_VERSION}. "
            "Upgrade ttsstream."
        )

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


def save(run: Store, checkpoint: Checkpoint, keep: int, warn: Callable[[str], None]) -> None:
    remove_unfinished(run, "checkpoints", r"step-\d+\.pt")  # first, since the disk may be full of them
    remove_unfinished(run, "", re.escape(RECORD))
    run.write(f"checkpoints/step-{checkpoint.step:08d}.pt", checkpoint.encode())
    # One with a later step was passed over as damaged, and must not push a sound one out.
    try:
        for name in [name for step, name in _newest_first(run) if step <= checkpoint.step][keep:]:
            run.remove(name)
    except StorageError as error:
        warn(f"Older checkpoints stay, since they cannot be deleted. {error}")


def read_newest(run: Store, warn: Callable[[str], None]) -> bytes:
    """Return a run's newest sound checkpoint, or nothing if it never had one."""
    found = _newest_first(run)
    for _, name in found:
        try:
            return _read(run, name)
        except DataError as error:
            warn(f"{error} Trying the one before.")
    if found:
        raise DataError(f"{run.url_of('checkpoints')} holds only damaged files. Restore one, or delete them all.")
    return b""


def read_given(url: str, warn: Callable[[str], None]) -> bytes:
    """Return the checkpoint that a user named: a .pt file, or a run's newest."""
    try:
        content = _read(*store_and_name(url)) if url.endswith(".pt") else read_newest(Store(url), warn)
    except MissingFileError:
        content = b""
    if not content:
        raise SettingsError(f"There is no checkpoint at {url}. Give a run's folder, or a .pt file in its checkpoints/.")
    return content


def load_model(url: str, warn: Callable[[str], None]) -> tuple[FastPitch, Frontend]:
    """Return the model that a user named, ready to speak."""
    saved = Checkpoint.decode(read_given(url, warn))
    frontend = Frontend.from_state_dict(saved.frontend)
    return saved.model(frontend).eval(), frontend


def _read(store: Store, name: str) -> bytes:
    content = store.read(name)
    Checkpoint.decode(content, store.url_of(name))
    return content


def _newest_first(run: Store) -> list[tuple[int, str]]:
    matches = map(NAME.fullmatch, run.sizes("checkpoints"))
    return sorted(((int(match[1]), match[0]) for match in matches if match), reverse=True)
