"""Copies batches to a device, each while the one before it trains."""

from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch

from ttsstream.errors import SettingsError
from ttsstream.layouts.marks import map_tensors

Tag = TypeVar("Tag")


def streams_of(device: torch.device) -> Any:
    """Return torch.cuda, torch.npu or the like; None for a device that cannot copy beside its work."""
    backend = getattr(torch, device.type, None)
    return backend if device.type != "cpu" and hasattr(backend, "Stream") else None


def check_device(device: torch.device | str | int) -> torch.device:
    """Return the device, or refuse one that torch cannot use."""
    try:
        torch.empty(0, device=device)
    except Exception as error:  # each backend has its own way to say that it is absent
        raise SettingsError(
            f"device is {device!r}, which torch cannot use: {str(error).splitlines()[0].partition('. ')[0]:.200}. "
            'Give one that this machine has, such as "cuda:0"; for an NPU, import torch_npu first.'
        ) from None
    return torch.device(device)


def pinning_options(device: torch.device | None, wanted: bool) -> dict[str, Any]:
    """Return a DataLoader's options for batches that go to that device."""
    if not (device and wanted and streams_of(device)):
        return {}
    must_be_named = device.type != "cuda" and torch.__version__ < "2.7"  # until then, torch pins for CUDA by default
    return {"pin_memory": True} | ({"pin_memory_device": device.type} if must_be_named else {})


def on_device(device: torch.device | None) -> AbstractContextManager[Any]:
    """Make the device current, since a DataLoader's thread pins memory for the one that is current when it starts."""
    return backend.device(device) if device and (backend := streams_of(device)) else nullcontext()


def device_setter(device: torch.device | None) -> Callable[[], object]:
    """Return what makes a new thread pin memory for this device, and not for the first one."""
    if device is None or not (backend := streams_of(device)):
        return lambda: None
    return partial(backend.set_device, backend.current_device() if device.index is None else device.index)


def move_batch(batch: Any, device: torch.device) -> Any:
    ordered = streams_of(device) is not None  # without a stream, nothing puts the copy before what follows
    return map_tensors(batch, lambda tensor: tensor.to(device, non_blocking=ordered))


class CopyStream:
    """A loader's one stream for copies to its device.

    The allocator reuses a block only on the stream that it was made on, so a new stream in each epoch would strand
    the blocks of the earlier ones.
    """

    def __init__(self) -> None:
        self._stream: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return CopyStream, ()  # a stream cannot be pickled, so a copy of the loader makes its own

    def on(self, device: torch.device) -> Any:
        if self._stream is None:
            self._stream = streams_of(device).Stream(device)
        return self._stream


def copy_ahead(
    batches: Iterable[tuple[Any, Tag]], device: torch.device, stream: CopyStream
) -> Generator[tuple[Any, Tag], None, None]:
    """Start each batch's copy on that stream, before handing out the batch that precedes it."""
    backend = streams_of(device)
    if backend is None:
        yield from ((move_batch(batch, device), tag) for batch, tag in batches)
        return
    side = stream.on(device)

    def start(batch: Any, tag: Tag) -> tuple[Any, Tag, Any]:
        with backend.stream(side):
            return move_batch(batch, device), tag, side.record_event()

    def finish(batch: Any, tag: Tag, copied: Any) -> tuple[Any, Tag]:
        current = backend.current_stream(device)
        current.wait_event(copied)  # the device waits, not the host

        def keep(tensor: torch.Tensor) -> torch.Tensor:
            tensor.record_stream(current)  # or a later copy might get its memory too soon
            return tensor

        map_tensors(batch, keep)
        return batch, tag

    started = []
    try:
        for pair in batches:
            started.append(start(*pair))
            if len(started) > 1:
                yield finish(*started.pop(0))
    except Exception:
        yield from (finish(*each) for each in started)  # an error comes in its own batch's turn
        raise
    yield from (finish(*each) for each in started)
