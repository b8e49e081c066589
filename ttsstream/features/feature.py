"""The Feature seam: one key of a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ttsstream.recipe.model import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from ttsstream.features.device_batch import DeviceBatch
    from ttsstream.features.example import Example

Axis = Literal["frames", "tokens", "samples"]
LENGTHS: dict[Axis, str] = {"frames": "output_lengths", "tokens": "input_lengths", "samples": "audio_lengths"}


@dataclass(frozen=True, eq=False)
class Feature:
    """Either form gets another feature's value, which is made once, as `example[OTHER]` or `batch[OTHER]`."""

    name: str  # one that starts with _ only serves other features or a layout, and reaches no trainer
    on_host: Callable[["Example"], Any]  # one utterance's: arrays are padded, numbers stacked, and the rest listed
    axes: tuple[Axis, ...] = ()  # an array's last axes, on which it is padded
    on_device: "Callable[[DeviceBatch], Tensor] | None" = None  # a batch's, with anything beyond a row's lengths
    needs: tuple["Feature", ...] = ()  # what the device form reads
    is_on: Callable[[Recipe], bool] = lambda recipe: True  # a batch has None for a feature that is off
    on_request: bool = False  # the default batch lacks it

    def sent(self, recipe: Recipe) -> list["Feature"]:
        """Return what the host must put into a raw batch for this feature to be had on the device."""
        if not self.is_on(recipe):
            return []
        return [self] if self.on_device is None else [sent for needed in self.needs for sent in needed.sent(recipe)]
