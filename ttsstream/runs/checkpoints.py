"""Checkpoints: single files of tensors and plain data, which appear whole or not at all."""

import io
import logging
import os
import pickle
import re
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from ttsstream.errors import DataError, MissingFileError, SettingsError, StorageError
from ttsstream.loading.trainers import rank_and_world_size
from ttsstream.plan.options import whole_number
from ttsstream.runs.files import CHECKPOINTS, remove_unfinished, store_and_name
from ttsstream.runs.ranks import share
from ttsstream.storage.failures import without_secrets
from ttsstream.storage.store import Storage, Store

NAME = r"step-(\d+)\.pt"
logger = logging.getLogger("ttsstream.checkpoints")


class _File(NamedTuple):
    """A checkpoint that was read and found intact."""

    content: bytes
    state: dict[str, Any]


class Checkpoints:
    """Saves and loads the checkpoints of one training run, in a folder or a bucket.

    A checkpoint is written atomically. If the process is killed while it saves, no partial checkpoint appears.

    Each checkpoint is one file that `torch.load` can read. The checkpoint of step 1,000 is
    `checkpoints/step-00001000.pt` under `url`. Only rank 0 reads and writes the files. A rank that saves or loads needs
    enough memory for two copies of the checkpoint.

    Args:
        url: The run's folder or URL, such as "s3://bucket/runs/name". Only one run may use a `url` at a time.
        keep: The number of newest checkpoints to keep. Keep at least two, so that the run can fall back to an older
            checkpoint if the newest is damaged.
        storage: A `Storage` object with the credentials and the retry settings for `url`.

    Example:
        >>> import torch
        >>> loader, model = TTSLoader(TTSDataset("data/multi", batch_size=8)), torch.nn.Linear(80, 1)
        >>> checkpoints = Checkpoints("data/run")
        >>> checkpoints.load() is None
        True
        >>> checkpoints.save(100, {"step": 100, "model": model.state_dict(), "loader": loader.state_dict()})
        >>> saved = checkpoints.load()
        >>> saved["step"], saved["model"]["weight"].shape
        (100, torch.Size([1, 80]))
    """

    def __init__(self, url: str | os.PathLike[str], *, keep: int = 5, storage: Storage | None = None) -> None:
        self._store, self._keep = Store(url, storage), whole_number("keep", keep)
        self._damaged: set[str] = set()  # what `load` has passed over

    def __repr__(self) -> str:
        return f"Checkpoints({self._store.url!r}, keep={self._keep})"

    def save(self, step: int, state: Mapping[str, Any]) -> None:
        """Write a checkpoint, and delete the oldest checkpoints beyond `keep`.

        Only rank 0 writes. On any other rank, the call does nothing.

        Args:
            step: The number of steps that the run has taken. The checkpoint with the highest step counts as the newest.
                Saving the same step again replaces its file.
            state: The dict to save. It may hold tensors, numbers and strings, nested in dicts, lists and tuples, as
                `state_dict()` methods return them. Only the state of rank 0 is saved, so gather the state of a sharded
                model first.

        Raises:
            SettingsError: `state` holds an object that `torch.load(weights_only=True)` refuses, or the run already has
                a checkpoint of a later step.
            StorageError: The file cannot be written. The earlier checkpoints are kept.
        """
        step = whole_number("step", step, least=0, most=2**63)
        rank, _ = rank_and_world_size(None, None)
        if rank != 0:
            return
        content = _encode(state)
        found, own_name = self._newest_first(), f"{CHECKPOINTS}/step-{step:08d}.pt"
        self._refuse_to_go_back(step, found)
        remove_unfinished(self._store, CHECKPOINTS, NAME)  # first, since the disk may be full of them
        self._store.write(own_name, content)
        # One with a later step is damaged, and must not push a sound one out.
        older = [name for number, name in found if number <= step and name != own_name]
        try:
            for name in older[self._keep - 1 :]:
                self._store.remove(name)
        except StorageError as error:
            logger.warning(f"Older checkpoints stay, since they cannot be deleted. {error}")

    def load(self) -> dict[str, Any] | None:
        """Return the state in the newest intact checkpoint, or None if the run has no checkpoint yet.

        All ranks must call this method together. On GPUs, call `torch.cuda.set_device` first. Rank 0 reads the file and
        sends it to the other ranks. The tensors arrive on the CPU.

        If the newest checkpoint is damaged, the method logs a warning and tries the previous checkpoint. Loading never
        runs code from a file.

        Raises:
            DataError: The run has checkpoints, but all of them are damaged.
            StorageError: The store cannot be read.
        """
        return _share_state(self._read_newest)

    @staticmethod
    def load_file(url: str | os.PathLike[str], *, storage: Storage | None = None) -> dict[str, Any]:
        """Return the state in one checkpoint file, such as a checkpoint of another run that you want to fine-tune.

        As with `load`, all ranks must call this method together, and the tensors arrive on the CPU.

        Args:
            url: The path or URL of the `.pt` file.
            storage: A `Storage` object with the credentials and the retry settings for `url`.

        Raises:
            DataError: The file is damaged.
            SettingsError: The file does not exist.
        """
        store, name = store_and_name(os.fspath(url), storage)

        def read() -> _File:
            try:
                return _read_checked(store, name)
            except MissingFileError:
                raise SettingsError(
                    f"There is no checkpoint at {without_secrets(os.fspath(url))}. "
                    f"Give a .pt file in a run's {CHECKPOINTS}/."
                ) from None

        state = _share_state(read)
        assert state is not None
        return state

    def _read_newest(self) -> _File | None:
        found = self._newest_first()
        for _, name in found:
            try:
                return _read_checked(self._store, name)
            except DataError as error:
                logger.warning(f"{error} Trying the one before.")
                self._damaged.add(name)
        if found:
            folder = self._store.url_of(CHECKPOINTS)
            raise DataError(f"{folder} holds only damaged files. Restore one, or delete them all.")
        return None

    def _refuse_to_go_back(self, step: int, found: list[tuple[int, str]]) -> None:
        """Refuse a checkpoint that `load` would never return, because the run has a later one."""
        for number, name in found:
            if number > step and name not in self._damaged:
                raise SettingsError(
                    f"Step {step:,} cannot be saved, because a resume would take {self._store.url_of(name)} in its "
                    "place. Call load() at the start and count on from its step, or give a new run another folder."
                )

    def _newest_first(self) -> list[tuple[int, str]]:
        matches = (re.fullmatch(f"{CHECKPOINTS}/{NAME}", name) for name in self._store.sizes(CHECKPOINTS))
        return sorted(((int(match[1]), match[0]) for match in matches if match), reverse=True)


def _encode(state: Mapping[str, Any]) -> bytes:
    """Return a state's file. What could not be loaded is refused now, and not after the first preemption."""
    if not isinstance(state, Mapping):
        raise SettingsError(f"The checkpoint's state is a {type(state).__name__}. Give a dict.")
    torch.save(dict(state), file := io.BytesIO())
    content = file.getvalue()
    try:
        _decode(content)
    except pickle.UnpicklingError as error:
        raise SettingsError(
            f"The checkpoint's state holds {_name_unsafe_class(error)}, which torch.load(weights_only=True) refuses. "
            "Save tensors and plain data, such as model.state_dict(), vars(arguments), str(path) or float(number)."
        ) from None
    return content


def _decode(content: bytes) -> dict[str, Any]:
    return dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))


def _share_state(read: Callable[[], _File | None]) -> dict[str, Any] | None:
    """Return on every rank the state in the file that rank 0 reads. Rank 0 has decoded that file in checking it."""
    file: _File | None = None

    def read_content() -> bytes:
        nonlocal file
        file = read()
        return file.content if file else b""

    content = share(read_content)
    if file:
        return file.state
    return _decode(content) if content else None


def _read_checked(store: Store, name: str) -> _File:
    """Return a checkpoint's file, or raise a DataError if it cannot be loaded."""
    content = store.read(name)
    try:
        # torch writes a CRC for each part of its zip file, and never checks one.
        if zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise ValueError("a checksum does not match")
        return _File(content, _decode(content))
    except MemoryError:
        raise
    except Exception as error:  # wrong bytes can raise nearly anything
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        if isinstance(error, pickle.UnpicklingError):
            cause = f"it holds {_name_unsafe_class(error)}"
        raise DataError(f"{store.url_of(name)} is damaged, or no checkpoint ({cause:.80}).") from None


def _name_unsafe_class(error: pickle.UnpicklingError) -> str:
    """Find the class in torch's long message."""
    named = re.search(r"(?:GLOBAL|Unsupported class) ([\w.]+)", str(error))
    return named[1] if named else "an object"
