"""The Layout seam: a batch as one trainer expects it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.utils.data._utils.collate import default_collate_fn_map

from ttsstream.errors import SettingsError, counted
from ttsstream.features.feature import Axis

LAST = ("keys", "valid")


@dataclass(frozen=True)
class Layout:
    """Which features a trainer takes, and how it wants them arranged."""

    name: str
    fields: tuple[str, ...]  # the features that it arranges. `batch.fields` can take any away, and add others
    arrange: Callable[[dict[str, Any]], Any]  # from padded features, on whichever device they are
    own_names: Collection[str] = ()  # what it calls them, which no feature of a user's may be called
    uses_tokenizers_pad: bool = False
    sorted_by: Axis | None = "tokens"  # the longest first; else as planned
    takes_columns: bool = True  # also those that `batch.fields` does not name
    aligns: bool = False  # its model aligns tokens with frames, even without a prior


class WholeBatch(dict[str, Any]):
    """A dict whose type tells a DataLoader that it is a whole batch already."""


class Paths(list[str]):
    """FastPitch's list of paths. It also carries the batch's further fields, since a DataLoader copies a list whole."""

    more: Mapping[str, Any] = {}  # before 2.3, torch builds a list anew too when it pins or converts it

    def to(self, *arguments: Any, **options: Any) -> "Paths":
        """Accelerate and Lightning move whatever has this method, and would make any other list anew."""
        return self.map_tensors(lambda tensor: tensor.to(*arguments, **options))

    def map_tensors(self, change: Callable[[Tensor], Any]) -> "Paths":
        paths = Paths(self)
        paths.more = {name: change(value) if isinstance(value, Tensor) else value for name, value in self.more.items()}
        return paths


def other_fields(batch: dict[str, Any], arranged: Collection[str] = ()) -> dict[str, Any]:
    """Return what a layout has no place of its own for, and must pass on."""
    names = sorted((name for name in batch if name not in arranged and name[0] != "_"), key=LAST.__contains__)
    return {name: batch[name] for name in names}


def plain(batch: Any) -> Any:
    """Return a batch as the trainer gets it: a dict is no longer marked as whole."""
    return dict(batch) if isinstance(batch, WholeBatch) else batch


def keep_whole(kind: type) -> None:
    """Make a forgotten `batch_size=None` harmless: DataLoader's default of 1 would add an axis to every tensor."""
    default_collate_fn_map[kind] = _only_batch


def _only_batch(batches: list[Any], **_: Any) -> Any:
    if len(batches) > 1:
        raise SettingsError(
            f"The DataLoader tried to stack {counted(len(batches), 'batch', 'batches')}, but a TTSDataset yields "
            "whole batches. Give batch_size to the TTSDataset, and batch_size=None to the DataLoader."
        )
    return plain(batches[0])


keep_whole(WholeBatch)
