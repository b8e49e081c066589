"""Which device this rank takes, and the precision that it computes in."""

import importlib
import importlib.util
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from ttsstream import SettingsError, TTSStreamError
from ttsstream.cli.console import say
from ttsstream.errors import counted
from ttsstream.runs.ranks import gather

DRIVERS = {"npu": "/dev/davinci_manager", "cuda": "/dev/nvidiactl"}  # each is there if the node has such devices


def take_device(wanted: str, local_rank: int, local_ranks: int) -> torch.device:
    """Return this rank's device of the `wanted` kind, or for "auto" of the first kind that works."""
    if wanted in ("auto", "npu") and importlib.util.find_spec("torch_npu"):
        importlib.import_module("torch_npu")  # this adds torch.npu
    for kind in DRIVERS:
        devices: Any = getattr(torch, kind, None)
        if wanted in ("auto", kind) and devices and devices.is_available():
            if local_ranks > devices.device_count():
                raise SettingsError(
                    f"This node has {counted(devices.device_count(), f'{kind} device')} for {local_ranks} ranks. "
                    "Lower --processes."
                )
            devices.set_device(local_rank)
            if kind == "npu":
                devices.set_compile_mode(jit_compile=False)  # or each new batch shape would be compiled
            elif hasattr(torch.backends.cuda, "enable_cudnn_sdp"):  # torch 2.1 has no attention by cuDNN
                torch.backends.cuda.enable_cudnn_sdp(False)  # on H100 and B200 it plans each new shape for a second
            return torch.device(kind, local_rank)
    if wanted in DRIVERS:  # no SettingsError, since another node may do
        raise TTSStreamError(f"--device {wanted}: {_why_not(wanted)}. Fix that, or pass --device cpu.")
    present = [kind for kind, driver in DRIVERS.items() if os.path.exists(driver)]
    if wanted == "auto" and local_rank == 0 and (present or os.environ.get("NUM_GPUS")):
        sign = f"this node has a driver for {present[0]}" if present else "NUM_GPUS is set"
        kind = present[0] if present else "cuda"
        say(
            f"warning: Training on the CPU, although {sign}: {_why_not(kind)}. "
            f"--device {kind} makes that an error, and --device cpu is silent."
        )
    return torch.device("cpu")


def _why_not(kind: str) -> str:
    try:
        getattr(torch, kind).init()
    except AttributeError:
        return f"torch_{kind} is not installed"
    except Exception as error:  # each backend has its own way to say that it is absent
        return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
    return "torch finds no such device"


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":  # is_bf16_supported() also counts an emulation, which is slow
        return bool(torch.version.hip or torch.cuda.get_device_capability()[0] >= 8)
    return device.type == "cpu" or bool(getattr(torch, device.type).is_bf16_supported())


class Precision:
    """float32, bfloat16, or float16 with a loss that is scaled so that small gradients do not vanish.

    All ranks take the same, or scaled gradients would be averaged with plain ones.
    """

    def __init__(self, device: torch.device, amp: bool, saved: dict[str, Any] | None) -> None:
        self._kind = device.type
        self._dtype = None
        if amp:
            self._dtype = torch.bfloat16 if all(gather(has_bfloat16(device))) else torch.float16
        self._scaler: Any = None
        if self._dtype == torch.float16:
            # torch.amp has one from 2.3 on, but not for NPUs.
            general = self._kind != "npu" and getattr(torch.amp, "GradScaler", None)
            self._scaler = general(self._kind) if general else getattr(torch, self._kind).amp.GradScaler()
            if saved:
                self._scaler.load_state_dict(saved)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self._kind, self._dtype) if self._dtype else nullcontext()

    def backward(self, loss: torch.Tensor) -> None:
        (self._scaler.scale(loss) if self._scaler else loss).backward()

    def unscale(self, optimizer: object) -> bool:
        """Bring the gradients to their true size. Return whether they overflowed, and a lower scale may cure that."""
        if not self._scaler:
            return False
        before = self._scaler.get_scale()
        self._scaler.unscale_(optimizer)
        self._scaler.update()
        return bool(1 <= self._scaler.get_scale() < before)

    def state_dict(self) -> dict[str, Any] | None:
        return dict(self._scaler.state_dict()) if self._scaler else None
