"""Gives a tuple or a bare tensor the attributes `keys` and `valid`, so that a trainer can tell a filler in any layout.

A DataLoader builds a tuple anew from its items. So the two marks are attributes of the tuple's tensors, where the tuple
looks them up. Those stay plain tensors, because torch.compile and torch.load do not take every subclass.
"""

from collections import namedtuple
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from copy import copy
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, NamedTuple

from torch import Tensor

from ttsstream.layouts.layout import LAST, Paths, keep_whole, other_fields


class Marks(NamedTuple):
    """A batch's `keys` and `valid`, which tell its real rows from fillers."""

    keys: list[str]
    valid: Tensor

    @classmethod
    def of(cls, batch: Any) -> "Marks | None":
        """Return the marks on a tensor, or on a tuple's first marked tensor. Any other batch gives None."""
        items = batch if isinstance(batch, tuple) else [batch]
        for item in items:
            if isinstance(item, Tensor) and "valid" in vars(item):
                return cls(vars(item)["keys"], vars(item)["valid"])
        return None

    def put_on(self, batch: Any) -> Any:
        """Mark a tensor, or a tuple's tensors, in place, and return the batch."""
        items = batch if isinstance(batch, tuple) else [batch]
        for item in items:
            if isinstance(item, Tensor) and item is not self.valid:
                vars(item).update(self._asdict())
        return batch


class MarkedTuple(tuple[Any, ...]):
    """A named tuple whose `keys` and `valid` are those of its tensors, or of the dict that it ends in."""

    __slots__ = ()
    _fields: tuple[str, ...]

    def __getattr__(self, name: str) -> Any:
        if name in Marks._fields:
            if marks := Marks.of(self):
                return getattr(marks, name)
            if self and isinstance(self[-1], Mapping) and name in self[-1]:
                return self[-1][name]
        raise AttributeError(name)

    def to(self, *arguments: Any, **options: Any) -> Any:
        """Accelerate and Lightning move whatever has this method, and would otherwise drop the marks."""
        return map_tensors(self, lambda tensor: tensor.to(*arguments, **options))

    def pin_memory(self) -> Any:
        return map_tensors(self, lambda tensor: tensor.pin_memory())

    def __reduce__(self) -> tuple[Any, ...]:
        return _named_tuple, (self._fields, tuple(self))


def trainers_tuple(items: Mapping[str, Any], batch: dict[str, Any], arranged: Collection[str]) -> MarkedTuple:
    """Return a layout's items. If the user has asked for more than the `arranged` features, a dict of that follows."""
    more = other_fields(batch, [*arranged, "idx"])
    has_a_tensor = any(isinstance(item, Tensor) for item in items.values())
    if more.keys() - LAST or not has_a_tensor:
        return marked_tuple({**items, "more": more}, batch)
    return marked_tuple(items, batch)


def marked_tuple(items: Mapping[str, Any], batch: Mapping[str, Any]) -> MarkedTuple:
    """Return the items by name as a tuple that has the batch's `keys` and `valid`."""
    result = _named_tuple(tuple(items), tuple(items.values()))
    Marks(batch["keys"], batch["valid"]).put_on(result)
    return result


def map_tensors(batch: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Apply `change` to each tensor in nested mappings, dataclasses, tuples and lists, and keep any marks."""
    marks, changed = Marks.of(batch), _map_tensors(batch, change)
    return Marks(marks.keys, change(marks.valid)).put_on(changed) if marks else changed


def _map_tensors(batch: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(batch, Tensor):
        return change(batch)
    if isinstance(batch, Paths):
        return batch.map_tensors(change)
    if isinstance(batch, MutableMapping):
        changed = copy(batch)
        changed.update({name: _map_tensors(value, change) for name, value in batch.items()})
        return changed
    if is_dataclass(batch) and not isinstance(batch, type):
        twin = copy(batch)
        for field in fields(batch):
            object.__setattr__(twin, field.name, _map_tensors(getattr(batch, field.name), change))  # it may be frozen
        return twin
    if isinstance(batch, tuple | list):
        return getattr(batch, "_make", type(batch))([_map_tensors(value, change) for value in batch])
    return batch


def _named_tuple(names: tuple[str, ...], items: Sequence[Any]) -> MarkedTuple:
    return _type_for(names)(*items)


@cache
def _type_for(names: tuple[str, ...]) -> type[MarkedTuple]:
    """Return a named MarkedTuple with these fields. A DataLoader turns any other tuple into a list."""
    kind = type("TupleBatch", (MarkedTuple, namedtuple("TupleBatch", names)), {"__slots__": ()})
    keep_whole(kind)
    return kind
