"""Gives a tuple or a bare tensor the attributes `keys` and `valid`, so that a trainer can tell a filler in any layout.

A DataLoader, pinning, Lightning and Accelerate all build a tuple anew from its items. So the attributes travel inside
one item, a MarkedTensor, and the tuple looks them up there.
"""

from collections import namedtuple
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ttsstream.layouts.layout import LAST, keep_whole, others


class MarkedTensor(Tensor):
    """A tensor with a batch's `keys` and `valid`. Moving it keeps them, and any computation gives a plain tensor."""

    __torch_function__ = torch.nn.Parameter.__torch_function__  # which is turned off
    keys: list[str]
    valid: Tensor

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "MarkedTensor":
        """Return it after a change of device or memory, which `valid` follows."""
        return marked(change(self.as_subclass(Tensor)), self.keys, change(self.valid))

    def to(self, *arguments: Any, **options: Any) -> "MarkedTensor":
        moved = self.as_subclass(Tensor).to(*arguments, **options)
        return marked(moved, self.keys, self.valid.to(moved.device, non_blocking=options.get("non_blocking", False)))

    def cuda(self, *arguments: Any, **options: Any) -> "MarkedTensor":
        return self.mapped(lambda tensor: tensor.cuda(*arguments, **options))

    def pin_memory(self, *arguments: Any, **options: Any) -> "MarkedTensor":
        return self.mapped(lambda tensor: tensor.pin_memory(*arguments, **options))

    def __deepcopy__(self, memo: dict[int, Any]) -> "MarkedTensor":
        return self.mapped(Tensor.clone)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return marked, (self.as_subclass(Tensor), self.keys, self.valid)  # plain tensors go through shared memory


keep_whole(MarkedTensor)


def marked(tensor: Tensor, keys: list[str], valid: Tensor) -> MarkedTensor:
    result = tensor.as_subclass(MarkedTensor)
    result.keys, result.valid = keys, valid
    return result


class MarkedTuple(tuple[Any, ...]):
    """A named tuple whose `keys` and `valid` are those of its MarkedTensor, or of the dict that it ends in."""

    __slots__ = ()
    _fields: tuple[str, ...]

    def __getattr__(self, name: str) -> Any:
        if name in ("keys", "valid"):
            for item in self:
                if isinstance(item, MarkedTensor):
                    return getattr(item, name)
            if self and isinstance(self[-1], Mapping) and name in self[-1]:
                return self[-1][name]
        raise AttributeError(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _named_tuple, (self._fields, tuple(self))


def trainers_tuple(items: Mapping[str, Any], batch: dict[str, Any], arranged: Collection[str]) -> MarkedTuple:
    """Return a layout's items. If the user has asked for more than the `arranged` features, a dict of that follows."""
    more = others(batch, [*arranged, "idx"])
    has_a_carrier = any(isinstance(item, Tensor) for item in items.values())
    if more.keys() - LAST or not has_a_carrier:
        return marked_tuple({**items, "more": more}, batch)
    return marked_tuple(items, batch)


def marked_tuple(items: Mapping[str, Any], batch: Mapping[str, Any]) -> MarkedTuple:
    """Return the items by name as a tuple that has the batch's `keys` and `valid`. Its smallest tensor carries them."""
    values = dict(items)
    tensors = [name for name, value in items.items() if type(value) is Tensor]
    if tensors:
        carrier = min(tensors, key=lambda name: items[name].numel())
        values[carrier] = marked(items[carrier], batch["keys"], batch["valid"])
    return _named_tuple(tuple(values), tuple(values.values()))


def _named_tuple(names: tuple[str, ...], items: Sequence[Any]) -> MarkedTuple:
    return _type_for(names)(*items)


@cache
def _type_for(names: tuple[str, ...]) -> type[MarkedTuple]:
    """A DataLoader turns any tuple but a named one into a list."""
    kind = type("TupleBatch", (MarkedTuple, namedtuple("TupleBatch", names)), {"__slots__": ()})
    keep_whole(kind)
    return kind
